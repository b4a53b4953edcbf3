"""`forebay place` on traces whose answers are known."""

import json
import subprocess
import tomllib

import pytest

from commands import FOREBAY, command

GB, TB, DAY = 4096 * 250_000, 4096 * 250_000_000, 86400


def file(path, size, born, died=None, **more):
    return {"path": path, "size": size, "born": born, "died": died, **more}


def saves(size, count):
    """Spread over a day, with two kept."""
    times = [DAY * it / count for it in range(count)] + [None, None]
    return [file(f"/run/{it}.ckpt", size, times[it], times[it + 2]) for it in range(count)]


@pytest.fixture
def stored(tmp_path):
    def store(files, **more):
        files = sorted(files, key=lambda it: it["born"])
        document = {"version": 1, "duration": DAY, "files": files, **more}
        (tmp_path / "trace.json").write_text(json.dumps(document, sort_keys=True))
        return tmp_path / "trace.json"

    return store


JOB = [
    file("/data/a.tar", 5 * TB, 0),
    file("/tmp/part", GB, 1, 2),
    file("/dev/shm/batch", GB, 1, 2, medium="memory"),
    file("/run/state.db", 4096, 3, syncs=1_000_001),
    *saves(100 * GB, 24),
]


def devices_of(advice):
    return {it["class"]: it["device"] for it in advice["classes"]}


def test_each_class_gets_its_device_and_the_wear_follows(stored):
    advice = command("place", stored(JOB))
    flash = {"dataset": "qlc", "cache": "qlc", "checkpoint": "tlc", "metadata": "slc", "log": "slc"}
    assert devices_of(advice) == {**flash, "scratch": "memory"}
    _, tlc, slc, memory = advice["devices"]
    assert (tlc["bytes_per_day"], tlc["peak_live_bytes"]) == (2400 * GB, 200 * GB)
    assert tlc["years"] == pytest.approx(5 * 3 * 8e12 / (2400 * GB))
    assert slc["bytes_per_day"] == 4096 * 1_000_001
    assert (memory["years"], memory["peak_live_bytes"]) == (None, 2 * GB)
    assert advice["variables"]["HF_HOME"] == "/mnt/qlc/huggingface"


def test_what_stays_is_not_written_again_by_each_run(stored):
    qlc, tlc, *_ = command("place", stored(JOB), "--runs-per-day", 4)["devices"]
    assert (qlc["bytes_per_day"], tlc["bytes_per_day"]) == (5 * TB, 4 * 2400 * GB)


def test_a_class_moves_on_if_its_device_is_too_small_or_would_wear_out(stored):
    devices = ["memory,capacity=1.5GB", "TLC, endurance=600 TBW", "slc", "qlc"]
    advice = command("place", stored(JOB), *(f"--device={it}" for it in devices))
    assert (devices_of(advice)["checkpoint"], devices_of(advice)["scratch"]) == ("slc", "slc")
    alone = "--device=qlc,capacity=1TB,bandwidth=1MB/s"
    problems = command("place", stored(JOB), alone, status=1)["problems"]
    assert [it.split()[3] for it in problems] == ["needs", "must", "wears"]


def test_the_printed_settings_can_be_pasted(stored):
    path = '/mnt/my "disk" $HOME'
    line = [*FOREBAY, "place", stored(JOB), "--device", f"tlc,capacity=30TB,path={path}"]
    text = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    tiers, variables = text.split("# forebay.toml")[1].split("# The job's environment")
    expected = dict.fromkeys(["cache", "checkpoint", "metadata", "scratch"], f"{path}/forebay")
    assert {name: it["path"] for name, it in tomllib.loads(tiers)["tiers"].items()} == expected
    shell = ["sh", "-c", variables.replace("mkdir -p", "echo")]
    assert subprocess.check_output(shell, text=True) == f"{path}/tmp\n"
    assert "Simulated write amplification" in text


def test_separating_helps_only_where_lifetimes_are_interleaved(stored):
    large = command("place", stored(saves(100 * GB, 24)))["write_amplification"]
    assert large["simulated"]
    assert (large["mixed"], large["separated"]) == pytest.approx((1, 1), abs=0.01)
    brief = [file(f"/tmp/{it}", GB // 10, it * 40, it * 40 + 50) for it in range(2000)]
    growing = file("/data/a.tar", 50 * GB, 0, modified=80_000)
    both = command("place", stored([growing, *brief]))["write_amplification"]
    assert both["mixed"] > 1.5
    assert both["separated"] == pytest.approx(1, abs=0.01)
    synced = file("/run/state.db", 16384, 0, modified=80_000, syncs=20_000_000)
    assert command("place", stored([growing, synced]))["write_amplification"]["mixed"] > 1.5
    assert command("place", stored([]))["write_amplification"] is None


def test_rules_override_the_stored_classes(stored):
    trace = stored([file("/a/b", GB, 0, **{"class": "log"})])
    for rules, name in ([], "log"), (["--class", "cache=/a"], "cache"):
        classes = command("place", trace, *rules)["classes"]
        assert [it["class"] for it in classes if it["peak_live_bytes"]] == [name]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"version": 2}, [], "it has version 2, and this release reads version 1"),
        ({"duration": 1}, [], "does not live within the job"),
        ({}, ["--device", "hdd"], "must begin with qlc, tlc, slc or memory"),
        ({}, ["--device", "tlc,capacity=4"], 'the capacity "4" is no size such as 4TB'),
        ({}, ["--device", "tlc,endurance=3"], "neither like 3DWPD nor like 600TBW"),
        ({}, ["--device", "tlc,size=4TB"], '"size=4TB" is not capacity='),
        ({}, ["--device", "memory"], "name a flash device too"),
        ({}, ["--runs-per-day", "0"], "above zero"),
    ],
)
def test_mistakes_are_named(stored, change, options, message):
    assert message in command("place", stored(JOB, **change), *options, status=2)


def test_a_trace_that_is_cut_short_is_refused(stored):
    trace = stored(JOB)
    trace.write_text(trace.read_text()[:500])
    assert "trace.json: it is no whole trace" in command("place", trace, status=2)
