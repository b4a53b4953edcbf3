"""Runs the `forebay` command."""

import json
import subprocess
import sys

FOREBAY = [sys.executable, "-m", "forebay"]


def command(*arguments, status=0):
    """Runs `forebay`, and returns its JSON report or, if it failed, its message."""
    done = subprocess.run(
        [*FOREBAY, *map(str, arguments), "--json"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == status, done.stderr
    return done.stderr if status == 2 else json.loads(done.stdout)
