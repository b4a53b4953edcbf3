"""The loader as a part of a process: forks, signals, abandoned epochs and exit."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import forebay
from forebay import transforms as T
from images import repeated


@pytest.mark.parametrize("extra", ["", "lambda image: image"])
def test_read_fork_and_read_again(run_script, extra):
    code = f"""
        import hashlib, warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        def digest(batches):
            return hashlib.sha256(b"".join(images.tobytes() for images, _ in batches)).digest()

        def make():
            steps = [T.RandomResizedCrop(16), {extra}]
            many = photos.select(list(range(30)) * 5)
            return forebay.Loader(many, 4, True, 0, steps, output="numpy")

        reference = make()
        rest, next_epoch = digest(list(reference)[1:]), digest(reference)
        for _ in range(25):
            loader = make()
            batches = iter(loader)
            kept = next(batches)
            child = os.fork()
            del kept
            assert (digest(batches), digest(loader)) == (rest, next_epoch)
            if child == 0:
                assert len(forebay.Dataset(photos._native.url)) == 30
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        print("done")
    """
    assert run_script(code) == "done"


@pytest.mark.parametrize("extra", ["", "lambda image: image"])
def test_a_thousand_abandoned_epochs_leave_nothing_behind(run_script, extra):
    code = f"""
        loader = forebay.Loader(photos, 2, True, 0, [T.Resize((256, 256)), {extra}], output="numpy")

        def peek(times):
            for _ in range(times):
                next(iter(loader))
                iter(loader)
            time.sleep(0.2)
            pages = int(open("/proc/self/statm").read().split()[1])
            return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), pages

        before, after = peek(100), peek(1000)
        assert after[:2] == before[:2], (before, after)
        # One batch leaked each time would be 390 MB.
        assert (after[2] - before[2]) * os.sysconf("SC_PAGE_SIZE") < 50e6, (before, after)
        print("done")
    """
    assert run_script(code) == "done"


@pytest.mark.parametrize("step", ["T.Resize((900, 900))", "lambda image: time.sleep(1000)"])
def test_ctrl_c_ends_the_loop_even_if_a_transform_is_stuck(script, step):
    process = script(f"""
        many = photos.select(list(range(30)) * 10**5)
        loader = forebay.Loader(many, 8, transform={step}, output="numpy")
        batches = iter(loader)
        try:
            print("running")
            for batch in batches:
                pass
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60) == ("interrupted\n", "")
    assert process.returncode == 0


def test_exit_is_clean_while_threads_are_inside_torch(run_script):
    code = """
        import torch
        def heavy(image):
            return torch.rand(600, 600).matmul(torch.rand(600, 600))
        many = photos.select(list(range(30)) * 99)
        batches = iter(forebay.Loader(many, 2, transform=heavy, prefetch=500))
        print(len(next(batches)[0]))
    """
    assert run_script(code) == "2"


def test_other_python_threads_run_while_the_loop_waits(photos):
    """The transform can finish only once another thread has run, while the loop is waiting."""
    released = threading.Event()
    loader = forebay.Loader(photos, 1, transform=lambda _: released.wait(60))
    threading.Timer(0.2, released.set).start()
    assert next(iter(loader))[0].tolist() == [True]


def test_threads_stop_at_the_prefetch_depth(photos):
    calls, fifteenth = [], threading.Event()

    def count(image):
        calls.append(None)
        if len(calls) >= 15:
            fifteenth.set()
        return image

    batches = iter(
        forebay.Loader(repeated(photos, 100), 5, transform=[count, T.CenterCrop(4)], prefetch=2)
    )
    next(batches)
    assert fifteenth.wait(60)
    threading.Event().wait(0.3)
    assert len(calls) == 15


def test_the_import_is_light():
    code = "import sys, forebay; sys.exit([*{'torch', 'numpy', 'pyarrow'} & {*sys.modules}] or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_numpy_output_needs_no_torch_and_loading_changes_nothing_around_it(run_script, tmp_path):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        sys.modules["torch"] = None
        loader = forebay.Loader(photos, 30, transform=T.Resize((8, 8)), output="numpy")
        for images, labels in loader:
            print(type(images).__name__, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    """
    assert (
        run_script(code, cwd=tmp_path, env={**os.environ, "HOME": str(tmp_path)}) == "ndarray 256"
    )
    assert list(Path(tmp_path).iterdir()) == []
