"""Becomes a persister: python persister.py NATIVE-MODULE SESSION

It is run as a script, so that it starts without importing the package.
"""

import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec


def main(module_path: str, session: str) -> int:
    # Launchers kill a trainer's process group, or all its descendants.
    if os.fork():
        return 0
    os.setsid()
    # A port that the trainer listened on must be free for the next job.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    loader = ExtensionFileLoader("_native", module_path)
    native = loader.create_module(ModuleSpec(loader.name, loader, origin=module_path))
    loader.exec_module(native)
    return int(native.run_command(["forebay", "checkpoint", "persist", session], sys.executable))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
