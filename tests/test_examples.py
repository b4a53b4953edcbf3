"""What the README and the manual tell a newcomer to run."""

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


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(("page", "count"), [("README.md", 1), ("docs/from-dataloader.md", None)])
def test_a_page_s_examples_run(tmp_path, photos_folder, page, count):
    (tmp_path / "imagenet").mkdir()
    for split in ("train", "val"):
        (tmp_path / "imagenet" / split).symlink_to(photos_folder)
    output = run("-c", "".join(snippets(page)[:count]), cwd=tmp_path)
    assert "30 samples in 1 batches" in output
    assert "in Python: nothing" in output


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]


def test_every_link_in_the_manual_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"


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
