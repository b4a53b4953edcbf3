"""The benchmarks' machinery, on a few samples. No test looks at a speed."""

import contextlib
import csv
import functools
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from commands import FOREBAY, command
from forebay.bench.contender import Contender, Rank, Timing, compare
from forebay.bench.data import Data
from forebay.bench.host import Host
from forebay.bench.node import node
from mounts import require

TINY = ["--scale", "0.002", "--turn-seconds", "0.01", "--epoch-limit", "120"]


def bench(*arguments):
    return command("bench", *TINY, *arguments)["results"]


def test_every_mode_is_measured_reported_and_continued(tmp_path):
    arguments = ["--workloads", "cifar10", "--peers", "webdataset", "--out", tmp_path, "--modes"]
    (first,) = bench(*arguments, "default")
    assert first["data"] == "generated stand-ins"
    rest = bench(*arguments, "default", "remote", "filtering", "multi-rank")
    assert [it["mode"] for it in rest] == ["remote", "filtering", "multi-rank"]

    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [it["loader"] for it in rows] == ["forebay", "forebay-pack", "webdataset"] * 4
    for row in rows:
        assert row["samples"] == ("18" if row["mode"] == "filtering" else "90"), row["why_not"]
        assert (float(row["bytes_fetched"]) > 0) == (row["mode"] == "remote")
    stored = json.loads((tmp_path / "results.json").read_text())["results"]
    assert [it["cells"] for it in stored] == [it["cells"] for it in (first, *rest)]
    page = (tmp_path / "report.html").read_text()
    for title in ("Support", "Local against remote", "Filtering", "One rank against two"):
        assert f"<h2>{title}" in page


def test_a_model_trains_on_boxes_and_a_cell_that_cannot_run_says_why():
    (result,) = bench("--workloads", "coco", "--consumers", "model", "--peers", "pytorch", "ffcv")
    outcomes = {it["loader"]: it.get("samples") or it["why_not"] for it in result["cells"]}
    assert outcomes == {"forebay": 2, "pytorch": 2, "ffcv": "its crops do not move boxes"}


def test_a_given_bucket_takes_the_remote_data(minio, monkeypatch):
    for name, value in minio.variables().items():
        monkeypatch.setenv(name, value)
    minio.client().create_bucket(Bucket="given")
    (result,) = bench("--workloads=photos", "--modes=remote", "--bucket=s3://given/x", "--peers")
    assert result["cells"][0]["samples"] == 8
    listed = minio.client().list_objects_v2(Bucket="given", Prefix="x/photos-8/")
    assert listed["KeyCount"] == 8


def test_a_target_gets_a_verdict():
    (result,) = bench(
        "targets", "--only", "filter-remote-pack", "--repeats", "1", "--scale", "0.02"
    )
    (verdict,) = result["verdicts"]
    assert 0.08 < verdict["figure"] < 0.15
    assert verdict["is_met"]


def test_a_foreign_results_file_is_left_alone(tmp_path):
    (tmp_path / "results.json").write_text("[1]")
    done = subprocess.run([*FOREBAY, "bench", "--out", tmp_path], capture_output=True, text=True)
    assert "is not from forebay bench" in done.stderr
    assert (tmp_path / "results.json").read_text() == "[1]"


@pytest.mark.parametrize(
    ("opener", "why_not"),
    [
        (functools.partial(list, [0, 1, 1]), "it delivered 3 samples for 3: 1 missing and 1 too"),
        (functools.partial(int, "x"), "it failed with ValueError: invalid literal"),
        (functools.partial(__import__, "absent"), "absent is not installed"),
        (functools.partial(os._exit, 1), "its process died"),
        (functools.partial(map, time.sleep, [600]), "an epoch took more than 2 s"),
    ],
)
def test_a_contenders_failure_is_its_result(tmp_path, monkeypatch, opener, why_not):
    limit = 2 if "epoch" in why_not else 60
    monkeypatch.setattr("forebay.bench.contender._OPENING_SECONDS", limit)
    data = Data(tmp_path, {}, 1)
    with node(data) as here, contextlib.closing(Host("os", data.log)) as host:
        contender = Contender(
            host, [Rank(opener, functools.partial(type, []))], Counter([0, 1, 2]), is_peer=True
        )
        (result,) = compare([contender], here, Timing(1, 0.001, limit))
    assert result["why_not"].startswith(why_not)


def test_a_short_soak_finds_no_wrong_byte(tmp_path):
    require(os.access("/dev/fuse", os.R_OK | os.W_OK), "/dev/fuse")
    line = [sys.executable, Path(__file__).with_name("soak.py"), tmp_path, "8"]
    # It is too short to tell growth from warming up, so its exit code says nothing.
    done = subprocess.run(line, capture_output=True, text=True)
    assert "no wrong byte" in done.stdout, done.stderr
    assert "'restores': " in done.stdout
