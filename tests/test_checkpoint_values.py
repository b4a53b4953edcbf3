"""What a checkpoint holds, and who can read it."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import os
import pathlib
import random
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import forebay
from commands import command
from forebay import CheckpointError
from forebay._checkpoint import staging


def part(url, step=1):
    (path,) = url.glob(f"step-{step}/*/rank-0.pt")
    return path


def saved(url, state, **options):
    with forebay.Checkpointer(url, **options) as checkpoints:
        checkpoints.save(1, state)
    return forebay.Checkpointer(url, **options)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        assert (ours.dtype, ours.shape, ours.requires_grad) == (
            theirs.dtype,
            theirs.shape,
            theirs.requires_grad,
        )
        dense = [it.detach().to_dense().resolve_conj().resolve_neg().cpu() for it in (ours, theirs)]
        assert torch.equal(
            *(it.flatten().contiguous().view(torch.uint8) for it in dense if it.numel())
            if ours.numel()
            else dense
        )
    elif isinstance(ours, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    elif isinstance(ours, dict):
        assert list(ours) == list(theirs)
        for key in ours:
            assert_same(ours[key], theirs[key])
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs or ours != ours


def tensors():
    buffer, matrix = torch.arange(1000.0), torch.rand(700, 900)
    kinds = (
        "bfloat16 float16 float64 int64 int16 int8 bool complex64 float8_e4m3fn float8_e5m2 uint16"
    )
    return {
        **{kind: (torch.rand(5, 3) * 9).to(getattr(torch, kind)) for kind in kinds.split()},
        "slices": [buffer[101:200], buffer[150:300:2], buffer[8:16].view(torch.uint8)],
        "tied": (matrix, matrix, matrix.T),
        "empty": [torch.empty(0), torch.empty(3, 0), buffer[5:5]],
        "scalar": torch.tensor(3.5),
        "expanded": torch.arange(3).expand(4, 3),
        "channels_last": torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "parameters": [torch.nn.Parameter(torch.rand(3)), torch.nn.Parameter(torch.rand(3), False)],
        "tracked": torch.rand(3, requires_grad=True),
    }


PLAIN = {
    "numbers": [
        0,
        -1,
        255,
        256,
        2**31,
        -(2**63),
        2**64,
        -(2**200),
        0.1,
        float("nan"),
        1j,
        True,
        None,
    ],
    "text": ["", "né\n\U0001f30a", b"", b"\xff\x00"],
    "of numpy": [collections.Counter(np.array([2, 3])), {np.int64(1)}],
    "keys": {1: 2, (3, "a"): 4, None: 5, np.int64(6): 7},
    "containers": [(), [[]], {1, 2}, frozenset({3}), collections.Counter("aab"), range(2, 9, 3)],
    "more": [
        collections.deque([1], 5),
        collections.defaultdict(list, a=[1]),
        argparse.Namespace(lr=0.1),
    ],
    "stamps": [pathlib.Path("/a"), datetime.datetime(2020, 1, 2, 3), decimal.Decimal("1.10")],
    "torch": [torch.Size([2]), torch.bfloat16, torch.device("cpu")],
    "arrays": [
        np.arange(6).reshape(2, 3).T,
        np.array(["a", "bc"]),
        np.zeros((0, 2)),
        np.array(1.5),
        np.zeros(2, "i2,>f4"),
    ],
    "scalars": [
        np.float64(0.1),
        np.float32(2),
        np.bool_(True),
        np.datetime64("2020-01-02"),
        np.str_("x"),
    ],
    "random": [
        random.getstate(),
        np.random.get_state(),
        np.random.default_rng(1).bit_generator.state,
    ],
}
RARE = {
    "sparse": torch.eye(3).to_sparse(),
    "conjugate": torch.rand(3, dtype=torch.complex64).conj(),
    "surrogate": "\udc80",
    "bytes": bytearray(b"ab"),
}


@pytest.mark.parametrize("more", [{}, RARE], ids=["plain", "rare"])
def test_whatever_is_saved_comes_back(url, more):
    state = {**tensors(), **PLAIN, **more}
    checkpoints = saved(url, state)
    loaded, filled = checkpoints.load(), dict.fromkeys(state)
    assert checkpoints.restore(filled) == 1
    for back in (loaded, filled):
        assert_same(back, state)
        back["tied"][0].fill_(7), back["slices"][0].fill_(8)
        assert back["tied"][1][5, 6] == back["tied"][2][6, 5] == 7
        assert back["slices"][1][0] == 8


@pytest.mark.filterwarnings("ignore:Validating sparse")
@pytest.mark.parametrize("mmap", [False, True])
def test_torch_and_zipfile_read_the_files(url, mmap):
    state = tensors() | RARE
    saved(url, state | PLAIN)
    loaded = torch.load(part(url), weights_only=True, mmap=mmap)
    assert_same({key: loaded[key] for key in state}, state)
    with zipfile.ZipFile(part(url)) as archive:
        assert archive.testzip() is None


@pytest.mark.timeout(600)
def test_torch_alone_opens_a_tensor_of_over_4_gib(url):
    large = torch.empty(2**32 + 4096, dtype=torch.uint8)
    large[-3:] = torch.tensor([1, 2, 3])
    checkpoints = saved(url, {"large": large, "after": torch.arange(3), **PLAIN}, keep_in_memory=1)
    large[-3:] = 0
    checkpoints.restore({"large": large})
    assert large[-3:].tolist() == [1, 2, 3]
    del large
    code = f"""if True:
        import sys, torch
        sys.modules["forebay"] = None
        state = torch.load("{part(url)}", weights_only=True)
        print(len(state["large"]), state["large"][-3:].tolist(), state["after"].tolist())
    """
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    part(url).unlink()
    assert printed == f"{2**32 + 4096} [1, 2, 3] [0, 1, 2]\n"


def test_a_slice_does_not_drag_its_buffer_along(url):
    saved(url, {"slice": torch.zeros(10**6)[500_000:500_010]})
    assert part(url).stat().st_size < 2000


def training():
    model = torch.nn.Sequential(
        torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 8)
    )
    model[2].weight = model[0].weight
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])
    generators = [random, np.random, np.random.default_rng(), torch.default_generator]
    return {
        "parts": (model, optimizer, schedule),
        "rng": generators,
        "losses": [],
        "sum": torch.zeros(1),
    }


def train(state, steps):
    model, optimizer, schedule = state["parts"]
    for _ in range(steps):
        noise = random.random() + np.random.random() + state["rng"][2].random()
        loss = model(torch.rand(4, 8) + noise).square().mean()
        optimizer.zero_grad(), loss.backward(), optimizer.step(), schedule.step()
        state["losses"].append(loss.item())
        state["sum"] += loss.detach()


@pytest.mark.parametrize("is_fresh", [True, False])
@pytest.mark.parametrize("overlap", [False, True])
def test_training_goes_on_from_the_values_at_the_call(url, is_fresh, overlap):
    state, checkpoints = training(), forebay.Checkpointer(url, overlap=overlap)
    train(state, 3)
    checkpoints.save(3, state)
    train(state, 3)
    expected = (state["losses"].copy(), state["sum"].clone())
    state = training() if is_fresh else state
    losses = state["losses"]
    assert checkpoints.restore(state) == 3
    assert len(losses) == 3
    train(state, 3)
    assert (losses, state["sum"]) == expected


def test_tensors_are_filled_whatever_their_layout(url):
    matrix = torch.rand(4, 4)
    checkpoints = saved(
        url, {"a": matrix, "b": matrix, "c": matrix + 1, "d": matrix + 2, "e": np.ones(2)}
    )
    state = {"a": torch.zeros(5, 4)[1:], "b": torch.zeros(4, 4), "c": torch.zeros(4, 4).T}
    state |= {"d": torch.zeros(4, 4, dtype=torch.float64), "e": np.zeros(2)}
    before = dict(state)
    checkpoints.restore(state)
    for key, offset in zip("abcd", (0, 0, 1, 2), strict=True):
        assert torch.equal(before[key].float(), matrix + offset)
    assert before["e"].all()
    assert all(state[key] is before[key] for key in state)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"absent": 0}, r"state\['absent'\].*not saved; there are 'a', 'b'"),
        ({"b": [torch.zeros(3)]}, r"state\['b'\]\[0\].*shape is \(3,\), but was \(2,\)"),
        ({"b": [torch.zeros(2)] * 2}, "has 2 items, but 1 were saved"),
        ({"b": torch.zeros(2)}, "it is a tensor, but was saved as"),
        (
            {"b": [torch.zeros(2, dtype=torch.int64)]},
            "it is of torch.int64, but was of torch.float32",
        ),
    ],
)
def test_a_state_that_does_not_match_is_refused_untouched(url, more, message):
    checkpoints = saved(url, {"a": torch.ones(2), "b": [torch.ones(2)]})
    state = {"a": torch.zeros(2), **more}
    with pytest.raises(CheckpointError, match=message):
        checkpoints.restore(state)
    assert not state["a"].any()


def test_containers_keep_their_identity_and_aliases_are_kept_apart(url):
    def state_of(value):
        model, pair = torch.nn.LazyLinear(1), collections.namedtuple("Pair", "model count")
        if value:
            model(torch.ones(1))
        shared = torch.full((1,), 1.0 * value)
        return {
            "history": collections.defaultdict(list, loss=[value]),
            "seen": {value},
            "options": argparse.Namespace(scale=torch.tensor(value)),
            "pair": pair(model, value),
            "by_class": {np.int64(1): torch.tensor(value)},
            "now": shared,
            "best": shared + 1 if value else shared,
        }

    original, state = state_of(1), state_of(0)
    losses, seen, scale, model = (
        state["history"]["loss"],
        state["seen"],
        state["options"].scale,
        state["pair"].model,
    )
    saved(url, original).restore(state)
    assert (losses, seen, scale, state["pair"].count, state["by_class"][1]) == ([1], {1}, 1, 1, 1)
    assert (model.weight, state["now"], state["best"]) == (original["pair"].model.weight, 1, 2)


def test_a_probe_of_a_device_sees_a_change():
    weights = torch.rand(1000, 1000)
    wanted = [(0, weights.untyped_storage(), 0, weights.nbytes)]
    (before,) = staging.probe(wanted).values()
    weights.data[500:] *= 0.999
    assert not torch.equal(before, *staging.probe(wanted).values())


def test_what_is_left_out_of_a_restore_is_reported(url, caplog):
    checkpoints = saved(url, {"model": torch.nn.Linear(2, 2), "optimizer": 1})
    checkpoints.restore({"model": torch.nn.Linear(2, 2)})
    assert "also holds state['optimizer']" in caplog.text
    with pytest.raises(RuntimeError, match=r"Unexpected key.*bias"):
        checkpoints.restore({"model": torch.nn.Linear(2, 2, bias=False)})


@dataclasses.dataclass
class Settings:
    weights: torch.Tensor


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_objects_need_the_users_consent_to_save_and_to_load(url, tmp_path):
    state = {"a": [{"b": Settings(torch.ones(2))}]}
    with pytest.raises(TypeError, match=r"state\['a'\]\[0\]\['b'\].*Settings.*allow_pickle"):
        saved(url, state)
    with torch.serialization.safe_globals([Settings]):
        assert saved(url, state).load()["a"][0]["b"].weights.tolist() == [1, 1]
    trusting = saved(url, {"a": MakesFolder(tmp_path / "ran")}, allow_pickle=True)
    with pytest.raises(CheckpointError, match="allow_pickle=True"):
        forebay.Checkpointer(url).load()
    assert not (tmp_path / "ran").exists()
    trusting.load()
    assert (tmp_path / "ran").exists()


def test_what_cannot_be_saved_is_named_and_spoils_nothing(url):
    checkpoints, circle, freed = forebay.Checkpointer(url), [], torch.ones(3)
    circle.append(circle), freed.untyped_storage().resize_(0)
    checkpoints.save(1, {"a": 1})
    for value, message in [(circle, "holds itself"), (lambda: 0, "lambda"), (freed, "freed")]:
        with pytest.raises((TypeError, ValueError), match=rf"state\['a'\].*{message}"):
            checkpoints.save(2, {"a": value})
    checkpoints.save(3, {"a": 3})
    checkpoints.wait()
    assert checkpoints.list() == [1, 3]


@pytest.mark.parametrize("is_old", [False, True])
def test_plain_torch_files_load(tmp_path, node, is_old):
    model, state = torch.nn.Linear(2, 2), tensors()
    # torch.save refuses two types on one storage, and its old format newer types.
    state = {key: state[key] for key in ("bfloat16", "tied", "empty", "parameters", "scalar")}
    torch.save(
        {**state, "model": model.state_dict(), "step": 7},
        tmp_path / "a.pt",
        _use_new_zipfile_serialization=not is_old,
    )
    filled = {**dict.fromkeys(state), "model": torch.nn.Linear(2, 2)}
    assert forebay.Checkpointer(tmp_path / "a.pt", allow_pickle=is_old).restore(filled) == 7
    assert torch.equal(filled.pop("model").weight, model.weight)
    assert_same(filled, state)


@pytest.mark.parametrize("keep", [0.5, 0])
def test_a_plain_file_that_is_cut_short_is_an_error(tmp_path, node, keep):
    torch.save({"a": torch.ones(1000)}, path := tmp_path / "a.pt")
    os.truncate(path, int(keep * path.stat().st_size))
    with pytest.raises(forebay.DamagedCheckpointError, match="cut short"):
        forebay.Checkpointer(path).load()


def test_staging_gives_the_same_file_as_a_direct_copy(url, monkeypatch):
    """The path of CUDA tensors, less the streams."""
    state = {"large": torch.rand(3_000_001), **tensors(), "last": torch.rand(1_500_000)}
    direct = part(url) if saved(url, state) else None
    content = direct.read_bytes()
    monkeypatch.setattr(staging, "HALF", 2 * forebay._native.PIECE)
    monkeypatch.setattr(staging, "take", lambda it, late: staging.stage(it, it.wanted(late, True)))
    saved(url, state)
    assert part(url) != direct
    assert part(url).read_bytes() == content


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("overlap", [False, True])
def test_cuda_tensors_are_saved_without_more_gpu_memory(url, overlap):
    model = torch.nn.Linear(8192, 8192, device="cuda")
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(8192, device="cuda")).sum().backward(), optimizer.step()
    state, expected = {"model": model, "optimizer": optimizer}, model.weight.cpu()
    torch.cuda.reset_peak_memory_stats()
    checkpoints = forebay.Checkpointer(url, overlap=overlap)
    checkpoints.save(1, state), checkpoints.list()
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
    optimizer.step()
    checkpoints.restore(state)
    assert torch.equal(model.weight.cpu(), expected)


def test_export_writes_what_safetensors_reads(url, tmp_path):
    state = tensors()
    saved(url, {"model": state, "step": 3})
    command("checkpoint", "export", url, tmp_path / "all")
    command("checkpoint", "export", part(url), tmp_path / "model", "--key", "model")
    flat = {}
    for key, value in state.items():
        flat |= (
            {key: value}
            if torch.is_tensor(value)
            else {f"{key}.{n}": it for n, it in enumerate(value)}
        )
    for name, prefix in (("all", "model."), ("model", "")):
        exported = safetensors.torch.load_file(tmp_path / name)
        assert len(exported) == len(flat)
        for key, tensor in flat.items():
            assert_same(exported[prefix + key], tensor.detach())
