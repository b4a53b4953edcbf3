"""Azure's Python API, and Lightning's plugin: files that end up under their plain names."""

import importlib
import signal

import pytest
import torch

import forebay.nebula
from forebay import CheckpointError
from nodes import eventually, flip_bit


@pytest.fixture
def nm(node):
    return importlib.reload(forebay.nebula)


def save(nm, tag, **files):
    checkpoint = nm.Checkpoint(tag, len(files))
    for name, value in files.items():
        checkpoint.save(name, {"value": torch.full((10_000,), value)})


def value_of(checkpoint, name):
    return int(checkpoint.load(name)["value"][0])


def test_checkpoints_load_from_memory_and_become_plain_files(nm, url):
    nm.init(url, 3600)
    assert nm.get_latest_checkpoint() is nm.get_checkpoint("a") is None
    save(nm, "b", model=1, optimizer=2)
    assert value_of(nm.get_latest_checkpoint(), "optimizer") == 2
    assert not (url / "b").exists()
    checkpoint = nm.Checkpoint("a", -2)
    checkpoint.save("model", {"value": [3]}), checkpoint.commit()
    assert [it.tag for it in nm.list_checkpoints()] == ["b", "a"]
    save(nm, "b", model=4)
    nm.flush_persistence()
    assert torch.load(url / "b/model")["value"][0] == value_of(nm.get_checkpoint("b"), "model") == 4
    assert [path.name for path in (url / "b").iterdir()] == ["model"]
    assert (url / "latest").read_text() == "b"
    with pytest.raises(FileNotFoundError, match="b has no file optimizer"):
        nm.get_checkpoint("b").load("optimizer")


def test_a_damaged_checkpoint_is_passed_over_and_one_of_another_program_is_found(nm, url):
    nm.init(url)
    save(nm, "1", model=1), save(nm, "2", model=2)
    nm.init(url)
    flip_bit(url / "2/model")
    assert nm.get_latest_checkpoint().tag == "1"
    (url / "3").mkdir(), torch.save({"value": [3]}, url / "3/model")
    assert value_of(nm.get_checkpoint(3), "model") == 3
    (url / "latest").write_text("3\r\n")
    assert nm.get_latest_checkpoint().tag == "3"


def test_the_variables_set_it_up(nm, url, node, monkeypatch):
    with pytest.raises(ValueError, match="NEBULA_PERSISTENT_STORAGE_PATH"):
        nm.init()
    monkeypatch.setenv("NEBULA_PERSISTENT_STORAGE_PATH", str(url))
    monkeypatch.setenv("NEBULA_PERSISTENT_TIME_INTERVAL", "0.1")
    monkeypatch.setenv("NEBULA_MEMORY_BUFFER_SIZE", "1000")
    save(nm, "a", model=1)
    eventually((url / "a/model").exists)
    assert (len(node.buffers()), len(node.spilled())) == (0, 1)
    monkeypatch.setenv("NEBULA_MEMORY_BUFFER_SIZE", "1GB")
    with pytest.raises(ValueError, match="NEBULA_MEMORY_BUFFER_SIZE must be a number"):
        nm.init()


def test_a_checkpoint_that_lacks_a_file_is_an_error_and_invisible(nm, url):
    nm.init(url)
    nm.Checkpoint("a", 2).save("model", 1)
    with pytest.raises(CheckpointError, match="a was left after 1 files"):
        nm.flush_persistence()
    assert nm.list_checkpoints() == []
    for tag, name in [("../a", "b"), ("a", "../b"), ("_forebay", "b")]:
        with pytest.raises(ValueError, match="cannot be the name"):
            nm.Checkpoint(tag).save(name, 1)


def test_ranks_save_a_file_each_and_survive_being_killed(job, url, nodes):
    code = """
    import forebay.nebula as nm
    nm.init(url)
    if latest := nm.get_latest_checkpoint():
        assert [latest.load(f"part-{it}") for it in range(2)] == [0, 1]
    else:
        nm.Checkpoint("a", 2).save(f"part-{rank}", rank), die()
    """
    job(code, url, nodes).end(-signal.SIGKILL)
    job(code, url, nodes).end()
    eventually((url / "latest").exists)


def test_lightning_removes_a_file_only_once_its_successor_is_durable(url, node):
    io = forebay.lightning.CheckpointIO()
    io.save_checkpoint({"epoch": 1}, url / "1.ckpt")
    eventually((url / "1.ckpt").exists)
    node.signal_persisters(signal.SIGSTOP)
    io.save_checkpoint({"epoch": 2}, url / "2.ckpt"), io.remove_checkpoint(url / "1.ckpt")
    assert io.load_checkpoint(url / "2.ckpt") == {"epoch": 2}
    assert [path.name for path in url.glob("*.ckpt")] == ["1.ckpt"]
    node.signal_persisters(signal.SIGCONT)
    io.teardown()
    assert [torch.load(path) for path in url.glob("*.ckpt")] == [{"epoch": 2}]
    io.save_checkpoint({}, url / "after-fit.ckpt")
    assert (url / "after-fit.ckpt").exists()
    io.teardown()
    torch.save({"epoch": "by torch"}, url / "2.ckpt")
    assert io.load_checkpoint(url / "2.ckpt") == {"epoch": "by torch"}
    (url / "2.ckpt").unlink()
    with pytest.raises(FileNotFoundError, match=r"2\.ckpt"):
        io.load_checkpoint(url / "2.ckpt")


def test_lightning_replaces_a_file_in_a_bucket(s3_url):
    io = forebay.lightning.CheckpointIO()
    for epoch in (1, 2):
        io.save_checkpoint({"weights": torch.full((20 << 20,), 1.0 * epoch)}, f"{s3_url}/last.ckpt")
    io.teardown()
    assert (forebay.Checkpointer(f"{s3_url}/last.ckpt").load()["weights"] == 2).all()
