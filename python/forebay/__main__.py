"""The `forebay` command."""

import signal
import sys

from forebay import _native


def main() -> None:
    # Python's handler would only run once the native command has finished.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_command(["forebay", *sys.argv[1:]], sys.executable))


if __name__ == "__main__":
    main()
