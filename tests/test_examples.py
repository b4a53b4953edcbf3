"""What the README tells a newcomer to run."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from coco import write_coco
from images import encode, photo, write
from sources import tar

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


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("imagenet", "photos", r"epoch 0: 176 pixels, loss \d.*\nepoch 1: 224 pixels"),
        ("timm_recipe", "photos", r"\(14, 3, 224, 224\) \(14, 3\)"),
        ("two_views", "photos", r"\(14, 3, 224, 224\) \(14, 3, 224, 224\)"),
        (
            "detection",
            "coco",
            r"multiscale: \d\d+ boxes\nlarge-scale jitter: \d\d+ boxes\nssd: \d\d",
        ),
        ("clip", "captions", r"\(3, 3, 224, 224\) \(3, 77\)"),
        ("language", "tokens", r"(loss \d+\.\d+\n){3}12 samples"),
    ],
)
def test_each_recipe_runs_natively(
    name, data, expected, photos_folder, tmp_path, monkeypatch, capsys
):
    kinds = {
        f"{it}.{kind}": content
        for it in range(4)
        for kind, content in {
            "jpg": encode(photo(30, 20)),
            "txt": b"a cat",
            "json": b'{"similarity": %d}' % it,
        }.items()
    }
    ids = np.random.default_rng(0).integers(50_200, 50_257, 2000, "<u2").tobytes()
    arguments = {
        "photos": lambda: [photos_folder],
        "coco": lambda: [write_coco(tmp_path)],
        "captions": lambda: [write(tmp_path, {"0.tar": tar(kinds)})],
        "tokens": lambda: [write(tmp_path, {"ids.bin": ids})] * 2,
    }
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments[data]())])
    runpy.run_path(str(ROOT / f"examples/recipes/{name}.py"))
    output = capsys.readouterr().out
    assert re.search(expected, output), output
    assert f"in Python: {'tokenizer' if name == 'clip' else 'nothing'}" in output
