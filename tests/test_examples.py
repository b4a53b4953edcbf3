"""What the README tells a newcomer to run."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def run(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_demo_is_killed_resumes_and_learns():
    output = run(ROOT / "examples/demo.py")
    assert "SIGKILL at step 155\nresumed at step 150" in output
    scores = re.findall(r"([\d.]+)% right", output)
    assert float(scores[0]) < 50
    assert float(scores[-1]) > 90


def test_the_readme_example_runs(tmp_path, photos_folder):
    (tmp_path / "imagenet").mkdir()
    for split in ("train", "val"):
        (tmp_path / "imagenet" / split).symlink_to(photos_folder)
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert "30 samples in 1 batches" in run("-c", code, cwd=tmp_path)
