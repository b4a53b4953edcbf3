"""What a process uses, and what makes one contender's run like the next one's (Linux)."""

import contextlib
import subprocess
import sys
from pathlib import Path

import psutil

_PRIVATE = ("Pss_Anon:", "Pss_Shmem:")


def touch_free_memory(size: int) -> None:
    """A virtual machine hands idle memory back to its host, and whoever touches it next pays
    seconds for that. Done in another process, so that it is not counted as the contender's."""
    subprocess.run([sys.executable, "-c", f"import numpy; numpy.ones({size}, 'u1')"], check=True)


def cpu_seconds(process: psutil.Process) -> float:
    """With that of the children that it has waited for."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return float(sum(process.cpu_times()[:4]))
    return 0


def private_bytes(process: psutil.Process) -> float:
    """Its share of anonymous and shared memory. Files in the page cache count for nobody."""
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
        return sum(1024 * int(it.split()[1]) for it in lines if it.startswith(_PRIVATE))
    return 0


def megabytes(field: str) -> float:
    """A field of this process's status, such as VmRSS."""
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6
