import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from images import encode, photo, write


def forebay(*arguments, **options):
    command = [Path(sys.executable).with_name("forebay"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def test_info(photos_folder):
    assert "samples   30" in forebay("info", photos_folder).stdout
    report = json.loads(forebay("info", photos_folder, "--json").stdout)
    assert report["bytes"] == sum(path.stat().st_size for path in photos_folder.rglob("*.jpg"))
    assert report["classes"] == [{"label": n, "name": f"class{n}", "samples": 10} for n in range(3)]
    assert report["survey"]["formats"] == {"JPEG": 30}
    assert report["survey"]["sizes"][0] == [50, 48]


def test_check_lists_every_bad_file_and_says_so_in_its_exit_code(tmp_path, photos_folder):
    good = encode(photo(64, 64))
    write(tmp_path, {"a/good.jpg": good, "a/half.jpg": good[:-300], "b/\x1b[2Jempty.png": b""})
    result = forebay("check", tmp_path)
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        f"{tmp_path}/a/half.jpg: bad JPEG: the file is cut short",
        f"{tmp_path}/b/\\u{{1b}}[2Jempty.png: the file is empty",
        "3 checked, 2 bad",
    ]
    assert [
        bad["row"] for bad in json.loads(forebay("check", tmp_path, "--json").stdout)["bad"]
    ] == [1, 2]
    assert forebay("check", photos_folder).returncode == 0


def test_show_draws_the_samples_and_replaces_no_file_unasked(tmp_path):
    colours = {"red": (255, 0, 0), "blue": (0, 0, 255)}
    files = {
        f"data/{name}/1.png": encode(Image.new("RGB", (40, 20), name), "PNG") for name in colours
    }
    write(tmp_path, {**files, "data/red/bad.png": b""})
    result = forebay("show", "data", "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["keys"] == ["blue/1.png", "red/1.png"]
    assert "bad.png: the file is empty" in result.stderr
    with Image.open(tmp_path / "contact-sheet.png") as sheet:
        assert [(np.asarray(sheet) == colour).all(2).sum() for colour in colours.values()] == [
            160 * 80
        ] * 2
    again = forebay("show", "data", cwd=tmp_path)
    assert (again.returncode, "--force" in again.stderr) == (2, True)
    assert forebay("show", "data", "--force", cwd=tmp_path).returncode == 0


def test_a_missing_folder_is_one_line(tmp_path):
    result = forebay("info", tmp_path / "missing")
    assert result.returncode == 2
    assert (
        result.stderr
        == f"error: cannot list {tmp_path}/missing: No such file or directory (os error 2)\n"
    )


def test_completions():
    assert "check" in forebay("completions", "bash").stdout
