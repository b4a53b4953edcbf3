"""Real jobs of several processes, killed and resumed."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from forebay.bench.servers import free_port
from images import dataset_of, encode, photo
from sources import samples

pytestmark = pytest.mark.usefixtures("node")

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(*command, fails=False):
    variables = {
        **os.environ,
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }
    # Each process would otherwise compile the frameworks anew.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    done = subprocess.run(
        [sys.executable, *map(str, command)],
        env=variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert bool(done.returncode) == fails, done.stdout[-3000:] + done.stderr[-6000:]
    return done.stdout + done.stderr


def torchrun(ranks, *command, **options):
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    return run(
        "-m", "torch.distributed.run", "--nproc-per-node", ranks, *address, *command, **options
    )


def script(folder, code):
    prelude = "import json, os, sys, torch, torch.distributed as dist, forebay\n"
    (folder / "job.py").write_text(prelude + textwrap.dedent(code))
    return folder / "job.py"


def assert_same_weights(one, other):
    torch.testing.assert_close(
        *(torch.load(it / "weights.pt") for it in (one, other)), rtol=0, atol=0
    )


@pytest.mark.parametrize("framework", ["torchrun", "lightning", "accelerate", "transformers"])
def test_a_killed_job_ends_with_the_weights_of_an_uninterrupted_one(
    photos_folder, tmp_path, framework
):
    example, whole, killed = (
        EXAMPLES / f"with_{framework}.py",
        tmp_path / "whole",
        tmp_path / "killed",
    )
    whole.mkdir(), killed.mkdir()
    torchrun(2, example, photos_folder, whole)
    # An epoch has four steps, so one checkpoint is at the end of an epoch and one in the middle.
    for step in (5, 7):
        assert "SIGKILL" in torchrun(
            2, example, photos_folder, killed, "--crash-at", step, fails=True
        )
    torchrun(2, example, photos_folder, killed)
    assert_same_weights(whole, killed)


def test_three_ranks_see_exactly_what_two_have_left(photos, photos_folder, tmp_path):
    torchrun(2, EXAMPLES / "with_torchrun.py", photos_folder, tmp_path, "--crash-at", 3, fails=True)
    code = f"""
        dist.init_process_group("gloo")
        loader = forebay.Loader(forebay.Dataset("{photos_folder}"), 2, shuffle=True, fields=["row"])
        loader.load_state_dict(forebay.Checkpointer("{tmp_path}/checkpoints").load()["loader"])
        if dist.get_rank() == 0:
            next(iter(loader))
        seen = []
        for (rows,) in loader:
            parts = [None] * 3
            dist.all_gather_object(parts, rows.tolist())
            seen += sum(parts, [])
        # Ranks 0 and 1 share a model, so only 0 and 2 share the data.
        group = dist.new_group([0, 2])
        if dist.get_rank() != 1:
            loader = forebay.Loader(loader.dataset, 4, fields=["row"], group=group)
            own = torch.cat([rows for (rows,) in loader]).tolist()
            assert own == list(range(dist.get_rank() // 2, 30, 2)), own
        json.dump(seen, open(f"{tmp_path}/{{dist.get_rank()}}.json", "w"))
        dist.destroy_process_group()
    """
    torchrun(3, script(tmp_path, code))
    assert sorted(json.loads((tmp_path / "0.json").read_text())) == sorted(
        samples(photos, ["row"], shuffle=True)[0][16:]
    )


def test_ranks_that_see_different_versions_get_an_error(tmp_path):
    for rank in range(2):
        dataset_of(tmp_path / str(rank), *[encode(photo(8, 8))] * (8 + rank))
    code = f"""
        dist.init_process_group("gloo")
        list(forebay.Loader(forebay.Dataset(f"{tmp_path}/{{dist.get_rank()}}"), 2, shuffle=True))
        dist.barrier()
    """
    output = torchrun(2, script(tmp_path, code), fails=True)
    assert "rank 0 has 8 samples" in output
    assert "rank 1 has 9 samples" in output


RAY_JOB = """
    import runpy
    from forebay.bench.ray_cluster import ray_cluster

    def by_class(datasets, workers):
        usual = forebay.Ingest(datasets).assign(workers)
        own = [datasets["own"].filter(f"label = {{worker.rank}}") for worker in workers]
        return [entry | {{"own": it}} for entry, it in zip(usual, own)]

    def work():
        seen, get = {{}}, ray.train.get_dataset_shard
        for name in ("train", "val", "own"):
            loader = forebay.Loader(get(name), 4, shuffle=True, fields=["row"])
            seen[name] = sorted(row for (rows,) in loader for row in rows.tolist())
        seen["ray"] = [row["id"] for row in get("ray").iter_rows()]
        seen["nodes"] = get("train").nodes
        with open(f"{out}/{{ray.train.get_context().get_world_rank()}}.json", "w") as file:
            json.dump(seen, file)

    with ray_cluster(nodes=2, cpus_per_node=2):
        import ray.data, ray.train.torch, forebay.ray

        datasets = dict.fromkeys(["train", "val", "own"], forebay.Dataset("{data}"))
        ingest = forebay.Ingest(datasets, by_class)
        scaling = ray.train.ScalingConfig(num_workers=2, placement_strategy="STRICT_SPREAD")
        ray.train.torch.TorchTrainer(
            work,
            datasets={{**ingest.datasets, "ray": ray.data.range(10)}},
            dataset_config=forebay.ray.DataConfig(ingest, datasets_to_split=["ray"]),
            scaling_config=scaling,
            run_config=ray.train.RunConfig(storage_path="{out}"),
        ).fit()
        sys.path.insert(0, "{examples}")
        for arguments in (["{out}/whole"], ["{out}/killed", "--crash-at", "7"]):
            sys.argv = ["", "{data}", *arguments]
            runpy.run_path("{examples}/with_ray.py", run_name="__main__")
"""


@pytest.mark.timeout(900)
def test_ray_train_on_two_nodes(photos_folder, tmp_path):
    output = run(
        script(tmp_path, RAY_JOB.format(data=photos_folder, out=tmp_path, examples=EXAMPLES))
    )
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first["nodes"] == [0, 1]
    assert (
        sorted(first["train"] + second["train"]) == first["val"] == second["val"] == list(range(30))
    )
    assert (first["own"], second["own"]) == (list(range(10)), list(range(10, 20)))
    assert sorted(first["ray"] + second["ray"]) == list(range(10))
    assert "RETRY" in output
    assert_same_weights(tmp_path / "whole", tmp_path / "killed")
