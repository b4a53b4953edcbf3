"""DeepSpeed with a "nebula" block, on its newest release and on the last that had Nebula."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch

from nodes import eventually

RELEASES = {"newest": "", "0.19.6": str(Path(sys.prefix, "deepspeed-0.19.6"))}

JOB = """
    import copy, deepspeed, importlib, shutil
    assert (deepspeed.__version__ == "0.19.6") == ("0.19.6" in os.environ["PYTHONPATH"])
    # It would compile a faster all-reduce.
    importlib.import_module("deepspeed.comm.torch").build_shm_op = lambda: None
    os.chdir(os.environ["WORK"])
    def start(stage, **nebula):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(8, 9), torch.nn.Tanh(), torch.nn.Linear(9, 1))
        zero = {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
        # Otherwise 0.19.6 awaits only the last of its gathers, which gloo may finish out of order.
        zero["stage3_allgather_sequential"] = True
        config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": zero}
        if nebula:
            config["nebula"] = {"enabled": True, **nebula}
        with open(path := f"ds_config-{rank}.json", "w") as file:
            json.dump(config, file)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        return deepspeed.initialize(model=model, optimizer=optimizer, config=path)[0]
    def train(engine):
        engine.backward(engine(torch.rand(2, 8) + rank).square().mean()), engine.step()
    def state_of(engine):
        with deepspeed.zero.GatheredParameters(list(engine.module.parameters())):
            weights = {name: it.detach().clone() for name, it in engine.module.named_parameters()}
        adam = copy.deepcopy(list(engine.optimizer.optimizer.state.values()))
        return {"weights": weights, "adam": adam, "steps": engine.global_steps}
    def assert_loads(engine, expected, *where):
        path, client_state = engine.load_checkpoint(*where)
        expected = torch.load(f"{expected}-{rank}") if isinstance(expected, str) else expected
        torch.testing.assert_close(state_of(engine), expected, rtol=0, atol=0)
        return client_state
"""


@pytest.fixture(params=RELEASES)
def deepspeed_job(request, job, tmp_path, nodes):
    variables = {
        "PYTHONPATH": RELEASES[request.param],
        "DS_ACCELERATOR": "cpu",
        "WORK": str(tmp_path),
    }
    variables |= {
        "TRITON_CACHE_DIR": str(tmp_path / "triton"),
        "TORCH_COMPILE_DISABLE": "1",
    }

    def start(code, url, **more):
        return job(JOB + code, url, nodes, **variables, **more)

    return start


@pytest.mark.timeout(600)
def test_zero_is_saved_to_s3_and_resumed_on_empty_disks_and_by_stock_deepspeed(
    deepspeed_job, s3_url, minio, nodes, tmp_path
):
    code = """
    forebay.deepspeed.install()
    for stage in (1, 2, 3):
        held_back = {"persistent_time_interval": 3600, "num_of_version_in_retention": 3}
        engine = start(stage, persistent_storage_path=f"{url}/{stage}", **held_back)
        assert engine.load_checkpoint(f"local/{stage}") == (None, None)
        for step in (1, 2):
            train(engine)
            engine.save_checkpoint(f"local/{stage}", client_state={"rows": range(step)})
        torch.save(state_of(engine), f"expected-{stage}-{rank}")
        train(engine)
    die()
    """
    for node in nodes:
        node.configure(grace=0.1)
    deepspeed_job(code, s3_url).end(-signal.SIGKILL)
    eventually(lambda: all(node.is_clean() for node in nodes))
    shutil.rmtree(tmp_path / "local")
    client, bucket = minio.client(), s3_url.split("/")[2]
    for key in (it["Key"] for it in client.list_objects_v2(Bucket=bucket)["Contents"]):
        if "_forebay" not in key:
            (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / key).write_bytes(client.get_object(Bucket=bucket, Key=key)["Body"].read())
        assert "_forebay" not in key or not key.endswith(".pt")
    code = """
    for stage in (1, 2, 3):
        assert_loads(start(stage), f"expected-{stage}", f"run/{stage}")
    forebay.deepspeed.install()
    for stage in (1, 2, 3):
        engine = start(stage, persistent_storage_path="other", nebula_load_path=f"{url}/{stage}")
        assert assert_loads(engine, f"expected-{stage}", f"local/{stage}")["rows"] == range(2)
        train(engine)
    if rank == 0:
        import runpy
        for stage in (1, 2, 3):
            script = runpy.run_path(f"run/{stage}/zero_to_fp32.py")
            weights = script["get_fp32_state_dict_from_zero_checkpoint"](f"run/{stage}")
            expected = torch.load(f"expected-{stage}-0")["weights"]
            torch.testing.assert_close(dict(weights), expected, rtol=0, atol=0)
    """
    deepspeed_job(code, s3_url).end()


def test_tags_folders_damage_and_the_variables(deepspeed_job, url, nodes, tmp_path):
    code = """
    from nodes import flip_bit
    stock = start(2)
    train(stock), stock.save_checkpoint("stock")
    forebay.deepspeed.install()
    engine, states = start(2, enable_nebula_load=True), []
    for folder in ("a.ckpt", "b.ckpt", "a.ckpt", url, url):
        tag = None if folder == url else "checkpoint"
        train(engine), engine.save_checkpoint(folder, tag), states.append(state_of(engine))
        if rank == 0 and len(states) < 3:
            shutil.copytree(folder, f"copy-of-{folder}")
    try:
        engine.load_checkpoint("copy-of-a.ckpt")
    except forebay.CheckpointError as error:
        print(error)
    assert_loads(engine, states[1], "copy-of-b.ckpt")
    engine.save_checkpoint(url, "best", save_latest=False)
    engine.save_16bit_model("export")
    assert_loads(engine, states[1], "b.ckpt")
    assert_loads(engine, states[2], "a.ckpt", "checkpoint")
    assert_loads(engine, states[4], url)
    assert_loads(engine, states[3], url, "global_step4")
    engine.checkpoint_engine.wait()
    assert open(f"{url}/latest").read() == "global_step5"
    assert_loads(start(2, enable_nebula_load=False), state_of(stock), "stock")
    assert_loads(start(2, nebula_load_path="stock"), state_of(stock), "empty")
    dist.barrier()
    if rank == 0:
        flip_bit(f"{url}/global_step5/zero_pp_rank_1_mp_rank_00_optim_states.pt", 0.1)
    dist.barrier()
    engine.checkpoint_engine._saver.close()
    dist.barrier()
    assert_loads(start(2, enable_nebula_load=True), states[3], "empty")
    try:
        start(2, persistent_time=1)
    except ValueError as error:
        print(error)
    """
    variables = {"NEBULA_PERSISTENT_STORAGE_PATH": str(url), "NEBULA_PERSISTENT_TIME_INTERVAL": "0"}
    code = f"    sys.path.append({os.path.dirname(__file__)!r})" + code
    output = deepspeed_job(code, url, NEBULA_MEMORY_BUFFER_SIZE="1000000000", **variables).end()
    assert "optim_states.pt is damaged" in output
    assert output.count("has been replaced since") == 2
    assert "has no key 'persistent_time'" in output
    assert "0.weight" in torch.load(tmp_path / "export/pytorch_model.bin")
    assert (url / "b.ckpt/checkpoint/mp_rank_00_model_states.pt").exists()
