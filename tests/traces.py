"""Runs programs under `forebay trace`."""

import json
import subprocess
import sys
import textwrap

from commands import FOREBAY


def python(code):
    prelude = "import ctypes, mmap, os, shutil, signal, subprocess, sys, tempfile, time\n"
    return [sys.executable, "-B", "-u", "-c", prelude + textwrap.dedent(code)]


class Trace:
    """Runs a command in `folder`, and keeps its document beside that."""

    def __init__(self, folder, command, *options, status=0, **arguments):
        self.folder, self.path = folder, folder.with_suffix(".json")
        line = [*FOREBAY, "trace", "--json", self.path, *options, "--", *command]
        done = subprocess.run(line, cwd=folder, capture_output=True, text=True, **arguments)
        assert done.returncode == status, done.stderr
        self.output, self.table = done.stdout, done.stderr
        self.document = json.loads(self.path.read_text())
        self.files = self.document["files"]

    def sizes(self):
        """Each life's name, size and end."""
        inside = f"{self.folder}/"
        return [(it["path"].removeprefix(inside), it["size"], it["end"]) for it in self.files]

    def __getitem__(self, name):
        (file,) = (it for it in self.files if it["path"] == str(self.folder / name))
        return file
