import subprocess
import sys
import textwrap

import pytest

import forebay
from images import encode, photo, write

pytest_plugins = ["stores", "nodes", "mounts"]


@pytest.fixture(scope="session")
def photos_folder(tmp_path_factory):
    """Thirty JPEGs of many sizes and three samplings, in three classes."""
    files = {
        f"class{n % 3}/{n:02}.jpg": encode(
            photo(50 + 17 * n % 230, 48 + 41 * n % 190, n), quality=90, subsampling=n // 3 % 3
        )
        for n in range(30)
    }
    return write(tmp_path_factory.mktemp("photos"), files)


@pytest.fixture(scope="session")
def photos(photos_folder):
    return forebay.Dataset(photos_folder)


@pytest.fixture
def script(photos_folder):
    """Starts code in a fresh interpreter in which `photos` is the dataset."""
    started = []

    def start(code, **options):
        prelude = (
            "import os, signal, sys, time, forebay\n"
            # A shell starts background jobs, such as a test run, with Ctrl-C ignored.
            "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
            "from forebay import transforms as T\n"
            f"photos = forebay.Dataset({str(photos_folder)!r})\n"
        )
        command = [sys.executable, "-u", "-c", prelude + textwrap.dedent(code)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def run_script(script):
    """Runs such code to a clean end, and returns what it printed."""

    def run(code, **options):
        process = script(code, **options)
        output, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
        return output.strip()

    return run
