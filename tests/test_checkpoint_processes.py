"""Exits, signals, restarts and many ranks."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
import safetensors.torch
import torch

from commands import command
from forebay import Checkpointer, CheckpointError
from nodes import PRELUDE, eventually, flip_bit

KILLED = -signal.SIGKILL


def is_committed(url, step):
    return (url / f"step-{step}/manifest.json").exists()


SAVE = """
    checkpoints = forebay.Checkpointer(url, persist_interval=3600)
    checkpoints.save(1, {"a": torch.ones(10**6)})
"""


def test_a_script_that_ends_has_made_its_saves_durable_and_freed_the_memory(job, url, node):
    code = """
    import multiprocessing
    def work():
        global checkpoints
        checkpoints = forebay.Checkpointer(url + "-child", persist_interval=3600)
        checkpoints.save(2, {})
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start(), child.join()
    assert os.path.exists(url + "-child/step-2/manifest.json")
    if not os.fork():
        sys.exit()
    os.wait()
    assert checkpoints.restore({"a": None}) == 1 and checkpoints.durable_step is None
    """
    job(SAVE + code, url).end()
    assert is_committed(url, 1)
    assert not node.buffers()
    eventually(node.is_clean)


def test_a_last_save_that_fails_sets_the_exit_code_and_waits_for_the_next_job(job, url, node):
    url.mkdir(), (url / "step-1").symlink_to("step-1")
    output = job(SAVE + '    log = open(url + "/log", "w"); log.write("kept")', url).end(1)
    assert "a checkpoint has failed: step 1 is not durable" in output
    assert "Too many levels of symbolic links" in output
    assert (url / "log").read_text() == "kept"
    node.kill_persisters(), (url / "step-1").unlink()
    assert Checkpointer(url).load()["a"].all()
    eventually(lambda: is_committed(url, 1))


def test_the_persister_outlives_its_trainers_whole_tree_then_frees_the_memory(url, node):
    node.configure(grace=0.5)
    code = PRELUDE + "if True:" + SAVE + "    os.killpg(0, signal.SIGKILL)"
    assert subprocess.run([sys.executable, "-c", code, url], process_group=0).returncode == KILLED
    eventually(node.is_clean)
    assert is_committed(url, 1)


def test_a_restart_finds_the_memory_of_a_killed_job_unless_the_location_is_deleted(job, url, node):
    code = SAVE + '    checkpoints.save(2, {"a": 2}, persist=False); die()'
    job(code, url).end(KILLED)
    assert Checkpointer(url).load() == {"a": 2}
    eventually(lambda: is_committed(url, 1))
    for path in url.glob("*"):
        shutil.rmtree(path)
    with Checkpointer(url) as checkpoints:
        assert checkpoints.restore({}) is None
        checkpoints.save(0, {})
    assert checkpoints.list() == [0]
    eventually(node.is_clean)


@pytest.mark.parametrize("has_handler", [False, True])
def test_sigterm_starts_the_work_and_then_has_its_usual_effect(job, url, has_handler):
    handler = (
        '    signal.signal(signal.SIGTERM, lambda *_: print("handled"))' if has_handler else ""
    )
    ranks = job(handler + SAVE + '    print("saved"); time.sleep(600)', url)
    eventually(lambda: "saved" in ranks.output())
    ranks.processes[0].terminate()
    if has_handler:
        eventually(lambda: is_committed(url, 1) and "handled" in ranks.output())
    else:
        ranks.end(-signal.SIGTERM)
        assert is_committed(url, 1)


def test_a_job_that_is_taken_over_gets_an_error_and_deletes_nothing(job, url):
    old = Checkpointer(url, keep=1)
    old.save(1, {"a": "old"}), old.wait()
    job('forebay.Checkpointer(url).save(2, {"a": "new"})', url).end()
    with pytest.raises(CheckpointError, match="another job has taken over"):
        old.save(2, {"a": "old"}), old.save(3, {"a": "old"}), old.wait()
    assert Checkpointer(url).load() == {"a": "new"}
    assert is_committed(url, 1)


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("unshare"), reason="needs to mount")
def test_a_64_mb_shm_and_a_full_disk(url, node, tmp_path):
    node.config.write_text('[tiers]\ncheckpoint = { path = "disk" }')
    code = """if True:
        checkpoints = forebay.Checkpointer(url, keep=1)
        for step, size in enumerate([10**6, 10**7, 10**7, 3 * 10**7, 3 * 10**7]):
            checkpoints.save(step, {"a": torch.full((size,), 1.0 * step)})
        checkpoints.wait()
        open(url + "/filler", "wb").write(bytes(100 * 10**6))
        checkpoints.save(5, {"a": torch.ones(3 * 10**7)})
        try:
            checkpoints.wait()
        except forebay.CheckpointError as error:
            print(error, sorted(os.listdir(url)))
        os.remove(url + "/filler")
        checkpoints.close()
        print(checkpoints.list(), checkpoints.load()["a"].min())
    """
    url.mkdir()
    mounts = f"mount -t tmpfs -o size=64m none /dev/shm && mount -t tmpfs -o size=300m none {url}"
    shell = ["unshare", "--mount", "sh", "-c", f'{mounts} || exit 77; exec "$@"', "sh"]
    done = subprocess.run(
        [*shell, sys.executable, "-c", PRELUDE + code, url], capture_output=True, text=True
    )
    if done.returncode == 77 or "unshare failed" in done.stderr:
        pytest.skip("may not mount")
    assert done.returncode == 0, done.stderr
    assert "No space left on device" in done.stdout
    assert "'step-4'" in done.stdout
    assert "[5] tensor(1.)" in done.stdout


def test_sigkills_at_random_moments_lose_nothing_and_leak_nothing(tmp_path):
    script = os.path.join(os.path.dirname(__file__), "kills.py")
    printed = subprocess.check_output([sys.executable, script, tmp_path, "1", "16"], text=True)
    assert printed == "16 kills lost nothing\n"


STATE = """
    def state_at(step):
        torch.manual_seed(step)
        model = torch.nn.Sequential(torch.nn.Linear(500, 500), torch.nn.BatchNorm1d(5))
        model[1].running_mean += rank
        own = torch.full((1000,), step + rank / 2)
        model.own = torch.nn.Parameter(own)
        optimizer = torch.optim.SGD(model.parameters())
        return {"model": model, "optimizer": optimizer, "seed": rank, "step": step}
    def assert_restores(step, **options):
        state = state_at(0)
        assert forebay.Checkpointer(url).restore(state, **options) == step == state["step"]
        weights = [it["model"].state_dict() for it in (state, state_at(step))]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
        assert state["seed"] == rank
"""


def test_ranks_store_shared_tensors_once_and_restore_on_any_number(job, url, nodes):
    code = """
    for step, overlap in ((1, False), (2, True)):
        with forebay.Checkpointer(url, overlap=overlap) as checkpoints:
            state = state_at(step)
            checkpoints.save(step, state)
            state["model"][1].running_mean += 7
            state["optimizer"].step()
            state["model"].own.data += 7
        assert checkpoints.durable_step == step
        assert_restores(step)
    with forebay.Checkpointer(url + "-equal") as checkpoints:
        checkpoints.save(3, {"a": torch.ones(9), "b": [1.5]})
    """
    job(STATE + code, url, nodes).end()
    for step in (1, 2):
        first, second = sorted(url.glob(f"step-{step}/*/*.pt"))
        assert second.stat().st_size < 10_000 < 10**6 < first.stat().st_size
        own = torch.load(second, weights_only=True)["model"]
        assert own["0.weight"].is_meta
        assert own["own"][0] == step + 0.5
        assert torch.equal(
            Checkpointer(second).load()["model"]["0.weight"], torch.load(first)["model"]["0.weight"]
        )
    assert Checkpointer(f"{url}-equal").restore({"a": None, "b": None}) == 3
    assert Checkpointer(url).restore({"step": None}) == 2
    names = r"state\['model'\]\['own'\], state\['model'\]\['1.running_mean'\], state\['seed'\]"
    with pytest.raises(
        CheckpointError, match=f"2 ranks on 1: ranks 0 and 1 differ in {names}.*take_rank_0"
    ):
        Checkpointer(url).restore(dict.fromkeys(["model", "seed"]))
    code = """
    checkpoints, state = forebay.Checkpointer(url), {"seed": None}
    try:
        checkpoints.restore(state)
    except forebay.CheckpointError as error:
        print(error)
    assert checkpoints.restore(state, take_rank_0=True) == 2 and state["seed"] == 0
    """
    assert job(code, url, [*nodes, nodes[0]]).end().count("differ in state['seed']") == 3
    flip_bit(*url.glob("step-2/*/rank-1.pt"))
    assert "rank-1.pt is damaged" in job(STATE + "    assert_restores(1)", url, nodes).end()


@pytest.mark.parametrize(("is_lost", "step"), [(False, 2), (True, 1)])
def test_ranks_agree_on_a_save_that_only_memory_holds(job, url, nodes, is_lost, step):
    code = """
    checkpoints = forebay.Checkpointer(url, persist_interval=3600, keep_in_memory=3)
    checkpoints.save(1, state_at(1)), checkpoints.wait()
    checkpoints.save(2, state_at(2))
    print("saved"), time.sleep(600)
    """
    ranks = job(STATE + code, url, nodes)
    eventually(lambda: ranks.output().count("saved") == 2)
    for node, process in zip(nodes, ranks.processes, strict=True):
        (
            node.signal_persisters(signal.SIGSTOP),
            process.kill(),
            process.wait(),
            node.kill_persisters(),
        )
    if is_lost:
        nodes[1].lose()
    # Each rank comes back on the other's node.
    job(STATE + f"    assert_restores({step})", url, nodes[::-1]).end()
    assert eventually(lambda: is_committed(url, step))
    assert is_committed(url, 2) != is_lost


def test_a_rank_that_stays_away_is_an_error_unless_there_is_a_single_writer(job, url, nodes):
    nodes[0].configure(rank_timeout=0.5)
    code = """
    alone = forebay.Checkpointer(url + "-alone", single_writer=True)
    if rank == 1:
        alone.save(1, {"a": 1}, persist=False), alone.save(2, {"a": 2})
    dist.barrier()
    assert alone.restore({"a": None}) == 2
    if rank == 0:
        try:
            forebay.Checkpointer(url).save(0, {})
        except forebay.CheckpointError as error:
            print("at the first save:", error)
    dist.barrier()
    checkpoints = forebay.Checkpointer(url)
    checkpoints.save(0, {})
    if rank == 0:
        checkpoints.save(1, {})
        try:
            checkpoints.save(2, {})
        except forebay.CheckpointError as error:
            print("at the next save:", error)
        checkpoints.save(3, {})
    dist.barrier()
    """
    output = job(code, url, nodes).end(1, 0)
    assert "at the first save: rank 1 did not come to save" in output
    assert "at the next save: rank 1 did not save 1" in output
    assert "has failed: rank 1 did not save 3" in output
    assert Checkpointer(url).list() == [0]


def test_one_ranks_wait_hurries_the_others_and_a_late_step_loses_nothing(job, url, nodes):
    for node in nodes:
        node.configure(outage=3, rank_timeout=3)
    code = """
    checkpoints = forebay.Checkpointer(url, persist_interval=3600)
    checkpoints.save(1, state_at(1))
    if rank == 0:
        checkpoints.wait()
    dist.barrier()
    checkpoints = forebay.Checkpointer(url, overlap=True)
    checkpoints.save(2, state := state_at(2))
    time.sleep(4.5), state["optimizer"].step()
    """
    job(STATE + code, url, nodes).end()
    assert Checkpointer(url).list() == [1, 2]


@pytest.mark.parametrize("failing", [0, 1])
def test_a_save_that_fails_on_one_rank_fails_on_all_and_the_next_works(job, url, nodes, failing):
    code = f"""
    checkpoints = forebay.Checkpointer(url)
    for step, value in ((1, print if rank == {failing} else 1), (2 + rank, 2)):
        try:
            checkpoints.save(step, {{"a": value}}), checkpoints.wait()
        except (TypeError, forebay.CheckpointError) as error:
            print("failed:", error)
    checkpoints.save(4, {{"a": 4}})
    """
    output = job(code, url, nodes).end()
    assert output.count("cannot save state['a']") == 2
    assert output.count("rank 1 saves 3, but rank 0 saves 2") == 2
    assert [path.name for path in url.glob("step-*")] == ["step-4"]


FSDP = """
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
    from torch.distributed.fsdp import fully_shard
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh(), torch.nn.Linear(7, 1))
    fully_shard(model, mesh=dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    class Training:
        def state_dict(self):
            return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)))
        def load_state_dict(self, state):
            set_state_dict(
                model, optimizer,
                model_state_dict=state["model"], optim_state_dict=state["optimizer"]
            )
    def train():
        optimizer.zero_grad(), model(torch.eye(5)).square().sum().backward(), optimizer.step()
        return {name: it.full_tensor() for name, it in model.state_dict().items()}
    checkpoints = forebay.Checkpointer(url)
"""


def test_fsdp_resumes_on_another_number_of_ranks(job, url, nodes, tmp_path):
    code = """
    assert forebay.dcp.restore(checkpoints, {}) is None is forebay.dcp.Reader(checkpoints).step
    for step in (1, 2, 3):
        torch.save(train(), f"{url}-{step}-{rank}.pt")
        writer = forebay.dcp.Writer(checkpoints, step)
        dcp.save({"all": Training(), "epoch": step}, storage_writer=writer)
    try:
        forebay.dcp.save(checkpoints, 4, {"all": Training(), "code": print})
    except forebay.CheckpointError as error:
        print(error)
    try:
        checkpoints.close()
    except forebay.CheckpointError:
        pass
    """
    assert job(FSDP + code, url, nodes).end().count("loading code would run code") == 2
    command("checkpoint", "export", url, tmp_path / "model", "--key", "all.model")
    torch.testing.assert_close(
        safetensors.torch.load_file(tmp_path / "model"), torch.load(f"{url}-3-0.pt"), rtol=0, atol=0
    )
    flip_bit(*url.glob("step-3/*/rank-1.pt"))
    code = """
    state = {"all": Training(), "epoch": 0}
    assert forebay.dcp.restore(checkpoints, state) == 2 == state["epoch"]
    torch.testing.assert_close(train(), torch.load(f"{url}-3-0.pt"))
    dcp.load(state, storage_reader=forebay.dcp.Reader(checkpoints, step=1))
    torch.testing.assert_close(train(), torch.load(f"{url}-2-0.pt"))
    """
    assert "rank-1.pt is damaged" in job(FSDP + code, url, [*nodes, nodes[0]]).end()
