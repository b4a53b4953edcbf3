"""What makes one contender's run like the next one's."""

import subprocess
import sys


def touch_free_memory(size: int) -> None:
    """A virtual machine hands idle memory back to its host, and whoever touches it next pays
    seconds for that. Done in another process, so that it is not counted as the contender's."""
    subprocess.run([sys.executable, "-c", f"import numpy; numpy.ones({size}, 'u1')"], check=True)
