"""Tiers, retention, damage and takeover, in one process."""

import json
import shutil
import signal
import subprocess
import threading

import pytest
import torch

import forebay
from forebay import Checkpointer, CheckpointError, DamagedCheckpointError
from nodes import eventually, flip_bit


def state_of(value, size=100_000):
    return {"weights": torch.full((size,), float(value)), "value": value}


def save_all(url, steps, **options):
    with Checkpointer(url, **options) as checkpoints:
        for step in steps:
            checkpoints.save(step, state_of(step))


def restored(url, size=100_000, **options):
    state = state_of(-1, size)
    step = Checkpointer(url).restore(state, **options)
    assert (state["weights"] == state["value"]).all()
    return step, state["value"]


def command(*arguments):
    done = subprocess.run(
        ["forebay", "checkpoint", *map(str, arguments)], capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


@pytest.fixture(params=["disk", "s3", "azure"])
def any_url(request, url, monkeypatch):
    if request.param == "azure":
        from azure.storage.blob import BlobServiceClient

        connection = request.getfixturevalue("azurite")
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
        with BlobServiceClient.from_connection_string(connection) as client:
            client.create_container(name := f"run-{abs(hash(url))}")
        return f"az://{name}/run"
    return request.getfixturevalue("s3_url") if request.param == "s3" else url


def test_saves_outlast_the_memory_tier(any_url, node):
    checkpoints = Checkpointer(any_url, keep=2)
    assert (checkpoints.restore({}), checkpoints.load(), checkpoints.list()) == (None, None, [])
    for step, value in [(9900, 1), (10000, 2), (10100, 3), (10100, 4)]:
        checkpoints.save(step, state_of(value, 5_000_000))
    checkpoints.wait()
    assert (checkpoints.durable_step, checkpoints.list()) == (10100, [10000, 10100])
    assert len(node.buffers()) == 2
    checkpoints.close()
    eventually(node.is_clean)
    assert restored(any_url, 5_000_000) == (10100, 4)
    assert restored(any_url, 5_000_000, step=10000) == (10000, 2)
    with pytest.raises(CheckpointError, match=r"no step 9900; its last are \[10000, 10100\]"):
        restored(any_url, step=9900)
    assert command("verify", any_url)[0] == 0


def test_a_job_that_only_reads_leaves_no_trace(url, node):
    assert Checkpointer(url).restore({}) is None
    assert not url.exists()
    assert node.is_clean()


def test_the_last_save_wins_over_higher_steps_and_foreign_files_stay(url):
    save_all(url, [500, 600])
    (folder,) = url.glob("step-500/*-*")
    foreign = [
        url / "notes",
        url / "step-500/notes",
        folder / "notes",
        url / "step-7/manifest.json",
    ]
    for path in foreign:
        path.parent.mkdir(exist_ok=True), path.write_text("{}")
    assert restored(url, step=500) == (500, 500)
    save_all(url, [510], keep=1)
    assert restored(url) == (510, 510)
    assert Checkpointer(url).list() == [510]
    assert list(url.rglob("*.pt")) == list(url.glob("step-510/*/rank-0.pt"))
    with pytest.raises(CheckpointError, match=r"step 7 was not saved.*some other program's file"):
        save_all(url, [7])
    assert all(path.read_text() == "{}" for path in foreign)


@pytest.mark.parametrize(("best", "kept"), [("min", [2, 4, 7, 8, 9]), ("max", [1, 4, 6, 8, 9])])
def test_round_and_best_steps_are_spared(url, best, kept):
    metrics = [9, 1, float("nan"), 5, None, torch.tensor(8.0, requires_grad=True), 2, 6, 7]
    for steps in (range(1, 5), range(5, 10)):
        with Checkpointer(url, keep=1, keep_every=4, keep_best=2, best=best) as checkpoints:
            for step in steps:
                checkpoints.save(step, {}, metric=metrics[step - 1])
    assert checkpoints.list() == kept


def test_a_step_that_is_copied_elsewhere_restores_there_and_is_then_followed(url, tmp_path):
    save_all(url, [1]), save_all(url, [2])
    shutil.copytree(url / "step-2", tmp_path / "other/step-2")
    assert restored(tmp_path / "other") == (2, 2)
    save_all(tmp_path / "other", [1])
    assert restored(tmp_path / "other") == (1, 1)


DAMAGE = {
    "flipped": lambda step: flip_bit(*step.glob("*/*.pt")),
    "flipped header": lambda step: flip_bit(*step.glob("*/*.pt"), 0),
    "cut": lambda step: next(step.glob("*/*.pt")).write_bytes(b"PK"),
    "missing": lambda step: next(step.glob("*/*.pt")).unlink(),
    "manifest": lambda step: flip_bit(step / "manifest.json"),
    "empty manifest": lambda step: (step / "manifest.json").write_text(""),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_reported_and_the_step_before_is_used(url, damage, caplog):
    save_all(url, [1, 2])
    DAMAGE[damage](url / "step-2")
    assert restored(url) == (1, 1)
    assert f"{url}/step-2" in caplog.text
    code, printed = command("verify", url, "--json")
    assert (code, len(json.loads(printed)["damaged"])) == (1, 1)
    with pytest.raises(DamagedCheckpointError, match="step-2"):
        restored(url, step=2)
    DAMAGE[damage](url / "step-1")
    state = state_of(-1)
    with pytest.raises(DamagedCheckpointError, match=r"no checkpoint .* can be read"):
        Checkpointer(url).restore(state)
    assert (state["weights"] == -1).all()


def test_damage_in_a_bucket_is_found_too(s3_url, minio):
    save_all(s3_url, [1, 2])
    client, bucket = minio.client(), s3_url.split("/")[2]
    key = client.list_objects_v2(Bucket=bucket, Prefix="run/step-2/0")["Contents"][0]["Key"]
    content = bytearray(client.get_object(Bucket=bucket, Key=key)["Body"].read())
    content[200_000] ^= 1
    client.put_object(Bucket=bucket, Key=key, Body=content)
    assert restored(s3_url) == (1, 1)
    assert command("verify", s3_url)[0] == 1


def test_a_later_format_is_refused_rather_than_passed_over(url):
    save_all(url, [1, 2])
    manifest = url / "step-2/manifest.json"
    manifest.write_text(manifest.read_text().replace('"version":1', '"version":2'))
    with pytest.raises(CheckpointError, match=r"version 2 .* newer Forebay"):
        restored(url)


def test_restore_takes_the_memory_tier_unless_that_is_damaged(url, node):
    checkpoints = Checkpointer(url, keep_in_memory=1)
    checkpoints.save(1, state_of(1)), checkpoints.wait()
    for damaged in (*url.glob("step-1/*/*.pt"), *node.buffers()):
        flip_bit(damaged)
        assert restored(url) == (1, 1)
        flip_bit(damaged)


def test_damaged_memory_is_never_committed(url, node):
    save_all(url, [1])
    checkpoints = Checkpointer(url, keep=1, keep_in_memory=1)
    checkpoints.save(1, state_of(1)), checkpoints.wait()
    node.signal_persisters(signal.SIGSTOP)
    checkpoints.save(2, state_of(2))
    flip_bit(*node.buffers())
    node.signal_persisters(signal.SIGCONT)
    with pytest.raises(
        CheckpointError, match=r"step 2 was not saved: rank-0.pt in memory is damaged"
    ):
        checkpoints.wait()
    assert restored(url) == (1, 1)


def test_a_save_that_is_not_persisted_lives_in_memory_only(url):
    with Checkpointer(url) as checkpoints:
        checkpoints.save(1, state_of(1))
        for step in (2, 3, 4):
            checkpoints.save(step, state_of(step), persist=False)
        checkpoints.wait()
        assert (checkpoints.durable_step, restored(url)) == (1, (4, 4))
    assert restored(url) == (1, 1)


def test_the_interval_holds_a_save_back_until_the_memory_is_full(url):
    checkpoints = Checkpointer(url, keep_in_memory=3, persist_interval=3600)
    checkpoints.save(1, state_of(1)), checkpoints.save(2, state_of(2))
    assert (restored(url), checkpoints.durable_step) == ((2, 2), None)
    checkpoints.save(3, state_of(3))
    eventually(lambda: checkpoints.durable_step == 2)
    checkpoints = Checkpointer(url, persist_interval=0.2)
    checkpoints.save(4, state_of(4))
    eventually(lambda: checkpoints.durable_step == 4)
    assert checkpoints.list() == [1, 2, 3, 4]


def test_save_waits_and_says_so_when_storage_is_down_then_loses_nothing(
    s3_url, relay, node, caplog
):
    node.configure(retry_for=0.1)
    checkpoints = Checkpointer(s3_url)
    checkpoints.save(1, state_of(1)), checkpoints.wait()
    relay.fault = lambda request: 503
    checkpoints.save(2, state_of(2)), checkpoints.save(3, state_of(3))

    def recover():
        eventually(lambda: "has fallen behind" in caplog.text and "trying again" in caplog.text)
        relay.fault = lambda request: None

    threading.Thread(target=recover).start()
    checkpoints.save(4, state_of(4))
    checkpoints.close()
    assert [restored(s3_url, step=step)[1] for step in (1, 2, 3, 4)] == [1, 2, 3, 4]


def test_a_long_outage_is_an_error_but_the_save_is_still_delivered(s3_url, relay, node):
    node.configure(retry_for=0.1, outage=0.3)
    checkpoints = Checkpointer(s3_url)
    checkpoints.save(1, state_of(1)), checkpoints.wait()
    relay.fault = lambda request: 503
    checkpoints.save(2, state_of(2))
    with pytest.raises(CheckpointError, match=r"step 2 is not durable.*503.*still in memory"):
        checkpoints.wait()
    with pytest.raises(forebay.StoreError, match="503"):
        restored(s3_url)
    with pytest.raises(CheckpointError, match="step 2 is not durable"):
        checkpoints.save(3, state_of(3))
    relay.fault = lambda request: None
    checkpoints.close()
    assert checkpoints.list() == [1, 2, 3]


def test_requests_whose_replies_are_lost_are_harmless(s3_url, relay):
    seen = set()

    def lose_first_reply(request):
        is_first = request.command != "GET" and (request.command, request.path) not in seen
        seen.add((request.command, request.path))
        return "reset" if is_first and "uploadId" not in request.path else None

    relay.fault = lose_first_reply
    save_all(s3_url, [1, 2, 2, 3], keep=2)
    assert (Checkpointer(s3_url).list(), restored(s3_url)) == ([2, 3], (3, 3))


def test_a_missing_bucket_does_not_look_like_a_fresh_start(s3_url):
    with pytest.raises(ValueError, match="no such bucket"):
        restored("s3://not-there/run")


def test_a_persister_that_dies_is_started_again(url, node):
    checkpoints = Checkpointer(url)
    for step in (1, 2, 3):
        checkpoints.save(step, state_of(step))
        eventually(node.persisters)
        node.signal_persisters(signal.SIGKILL)
    checkpoints.wait()
    assert checkpoints.list() == [1, 2, 3]


@pytest.mark.parametrize(("limit", "in_memory", "on_disk"), [("6MB", 1, 0), ("2MB", 0, 2)])
def test_a_small_memory_tier_only_slows_saving(url, node, limit, in_memory, on_disk):
    node.configure(limit=limit)
    with Checkpointer(url) as checkpoints:
        for step in range(4):
            checkpoints.save(step, state_of(step, 10**6))
        assert (len(node.buffers()), len(node.spilled())) == (in_memory, on_disk)
    assert (checkpoints.list(), restored(url, 10**6)) == ([0, 1, 2, 3], (3, 3))
    eventually(node.is_clean)


def test_a_state_that_fits_no_tier_is_an_error_that_names_both(url, node):
    node.configure(limit="2MB", disk_limit="3MB")
    with pytest.raises(
        CheckpointError, match=r"4.0 MB fit neither the scratch tier .* its limit is 3.0 MB"
    ):
        Checkpointer(url).save(1, state_of(1, 10**6))


def test_a_state_that_grows_gets_larger_buffers(url, node):
    with Checkpointer(url) as checkpoints:
        for step, size in enumerate([10, 10**6, 3 * 10**6, 10, 10, 10]):
            checkpoints.save(step, state_of(step, size))
            assert restored(url, size) == (step, step)
        assert sum(path.stat().st_size for path in node.buffers()) < 10**5


def test_a_checkpointer_that_is_dropped_finishes_and_frees_its_memory(url, node):
    Checkpointer(url, persist_interval=3600).save(1, state_of(1))
    eventually(node.is_clean)
    assert restored(url) == (1, 1)


@pytest.mark.parametrize("change", [lambda it: it.add_(1), lambda it: it.data.add_(1)])
def test_a_weight_that_changes_during_an_overlapped_copy_fails_that_save(url, change, monkeypatch):
    from forebay._checkpoint import staging

    take, is_changed = staging.take, threading.Event()
    monkeypatch.setattr(
        staging, "take", lambda it, late, *rest: (late and is_changed.wait(), take(it, late, *rest))
    )
    model = torch.nn.Sequential(torch.nn.Embedding(4, 4, max_norm=0.1), torch.nn.BatchNorm1d(4))
    state = {"model": model, "optimizer": torch.optim.SGD(model.parameters())}
    checkpoints, before = (
        Checkpointer(url, overlap=True),
        torch.nn.utils.parameters_to_vector(model.parameters()),
    )
    checkpoints.save(1, state)
    model(torch.arange(4)).square().sum().backward()
    is_changed.set(), state["optimizer"].step(), is_changed.clear()
    checkpoints.save(2, state)
    with torch.no_grad():
        change(model[1].weight)
    is_changed.set()
    with pytest.raises(CheckpointError, match=r"step 2 was not saved: 1.weight changed before"):
        checkpoints.wait()
    assert checkpoints.restore(state) == 1
    assert torch.equal(torch.nn.utils.parameters_to_vector(model.parameters()), before)
    assert model[1].num_batches_tracked == 0


@pytest.mark.parametrize(
    "options",
    [
        {"keep": 0},
        {"keep_in_memory": 0},
        {"persist_interval": -1},
        {"keep_every": 5},
        {"best": "top"},
    ],
)
def test_bad_options_are_named(url, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Checkpointer(url, **options)


def test_the_command_lists_and_explains(url, tmp_path):
    with Checkpointer(url) as checkpoints:
        checkpoints.save(20, state_of(1), metric=0.5), checkpoints.save(10, state_of(2))
    rows = json.loads(command("list", url, "--json")[1])["checkpoints"]
    assert [(it["step"], it["metric"], it["ranks"]) for it in rows] == [(10, None, 1), (20, 0.5, 1)]
    assert "kB  0.5" in command("list", url, "--step", 20)[1]
    (tmp_path / "taken").touch()
    for arguments, message in [
        (("verify", tmp_path / "nothing"), "holds no committed checkpoint"),
        (("export", url, tmp_path / "taken"), "--force"),
        (("export", url, tmp_path / "new", "--key", "model"), 'the keys are ["weights"]'),
    ]:
        code, printed = command(*arguments)
        assert (code, message in printed) == (2, True), printed


def test_a_save_from_a_signal_handler_replaces_the_one_that_it_interrupts(url):
    class Interrupting(torch.nn.Module):
        def state_dict(self):
            checkpoints.save(11, state_of(11))
            return {}

    with Checkpointer(url) as checkpoints:
        checkpoints.save(10, {"model": Interrupting()})
    assert (checkpoints.list(), restored(url)) == ([11], (11, 11))


def test_a_file_in_the_way_of_one_step_does_not_hold_up_the_next(url):
    url.mkdir(), (url / "step-1").touch()
    with pytest.raises(CheckpointError, match=r"step 1 was not saved.*Not a directory"):
        save_all(url, [1])
    save_all(url, [2])
    assert restored(url) == (2, 2)


def test_saving_goes_on_after_the_memory_tier_was_emptied(url, node):
    with Checkpointer(url) as checkpoints:
        checkpoints.save(1, state_of(1)), checkpoints.wait()
        shutil.rmtree(*node.memory.iterdir())
        checkpoints.wait(), checkpoints.save(2, state_of(2))
    assert checkpoints.list() == [1, 2]
