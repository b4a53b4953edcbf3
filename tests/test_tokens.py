"""Windows of tokens from flat files, .npy and Megatron's pairs."""

import pickle
import struct

import numpy as np
import pytest
import torch

import forebay
from commands import command
from images import assert_same, write
from sources import npy, samples

RANDOM = np.random.default_rng(0)
IDS, LARGE_IDS = RANDOM.integers(0, 50_257, 5000), RANDOM.integers(0, 200_000, 5000)


def windows(ids, window, stride=None):
    return list(np.lib.stride_tricks.sliding_window_view(ids, window)[:: stride or window])


def megatron(documents, dtype):
    """Each document is a list of sequences."""
    sequences = [np.asarray(it, dtype) for document in documents for it in document]
    lengths = np.array([len(it) for it in sequences], "<i4")
    pointers = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    firsts = np.cumsum([0, *map(len, documents)], dtype="<i8")
    header = struct.pack("<QBQQ", 1, {"<u2": 8, "<i4": 4}[dtype], len(lengths), len(firsts))
    index = b"MMIDIDX\0\0" + header + lengths.tobytes() + pointers.tobytes() + firsts.tobytes()
    return {"text_document.bin": np.concatenate(sequences).tobytes(), "text_document.idx": index}


def llm_c(date, ids):
    return np.array([date, 1, len(ids), *[0] * 253], "<i4").tobytes() + ids.tobytes()


FORMS = {
    "uint16": ({"a.bin": IDS.astype("<u2").tobytes()}, np.uint16, IDS),
    "uint32": ({"a.bin": LARGE_IDS.astype("<u4").tobytes()}, torch.uint32, LARGE_IDS),
    "npy": ({"a.npy": npy(LARGE_IDS.astype("<u4"))}, None, LARGE_IDS),
    "npy-rows": ({"a.npy": npy(LARGE_IDS.reshape(50, 100) - 100)}, None, LARGE_IDS - 100),
    "llm.c": ({"a.bin": llm_c(20240520, IDS.astype("<u2"))}, "uint16", IDS),
    "llm.c-32": ({"a.bin": llm_c(20240801, LARGE_IDS.astype("<u4"))}, None, LARGE_IDS),
    "megatron": (megatron([[IDS[:70]], [IDS[70:]]], "<u2"), None, IDS),
    "megatron-32": (megatron([[LARGE_IDS]], "<i4"), None, LARGE_IDS),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("window", "stride"), [(64, None), (65, 64), (5000, None), (7, 100)])
def test_every_form_gives_the_same_windows(tmp_path, form, window, stride):
    files, dtype, ids = FORMS[form]
    tokens = forebay.Tokens(write(tmp_path, files), window, dtype, stride=stride)
    assert_same(samples(tokens)[0], windows(ids, window, stride))


@pytest.mark.parametrize("name", ["text_document", "text_document.bin", "text_document.idx", "*"])
def test_a_megatron_pair_goes_by_any_of_its_names(tmp_path, name):
    assert len(forebay.Tokens(write(tmp_path, FORMS["megatron"][0]) / name, 100)) == 50


def test_windows_are_rows_like_any_others(tmp_path):
    files = {"0.npy": npy(IDS[:250]), "1.npy": npy(IDS[:99]), "2.npy": npy(IDS[250:])}
    with pytest.warns(UserWarning, match=r"shorter than a window, and left out: 1, such as 1\.npy"):
        tokens = forebay.Tokens(write(tmp_path, files), 100)
    expected = windows(IDS[:250], 100) + windows(IDS[250:], 100)
    assert tokens.index["key"].to_pylist()[1:4] == ["0.npy#100", "2.npy#0", "2.npy#100"]
    train, held_out = pickle.loads(pickle.dumps(tokens.filter("row > 0").random_split([40, 8])))
    rows, found = samples(train, ["row", "tokens"], shuffle=True)
    assert sorted(rows + held_out.index["row"].to_pylist()) == [*range(1, 49)]
    assert_same(found, [expected[it] for it in rows])
    with pytest.raises(ValueError, match="windows of tokens are computed"):
        tokens.save_index(tmp_path / "index.parquet")


@pytest.mark.parametrize("how", [{"eos": 0}, {"documents": True}])
def test_documents_are_told_apart(tmp_path, how):
    lengths = [*np.random.default_rng(1).integers(1, 50, 60), 1, 1, 200]
    documents = [[[5] * (it // 2), [*[6] * (it - it // 2 - 1), 0]] for it in lengths]
    tokens = forebay.Tokens(write(tmp_path, megatron(documents, "<u2")), 33, stride=32, **how)
    assert forebay.Loader(tokens, 1).fields == ["tokens", "positions"]
    numbers = windows(np.repeat(np.arange(len(lengths)), lengths), 33, 32)
    positions, found = samples(tokens, ["positions", "documents"])
    assert_same(found, [it - it[0] for it in numbers])
    assert_same(positions, [np.arange(33) - np.searchsorted(it, it) for it in numbers])


def test_a_file_over_4_gib(tmp_path):
    count = 2**32 + 5000
    with open(tmp_path / "a.bin", "wb") as file:
        file.seek(2 * (count - 5000))
        file.write(IDS.astype("<u2").tobytes())
    tokens = forebay.Tokens(tmp_path / "a.bin", 2, "uint16", stride=1)
    assert len(tokens) == count - 1 > 2**32
    loader = forebay.Loader(tokens, 1000, fields=["row", "tokens"])
    loader.load_state_dict(loader.state_dict() | {"samples": count - 5000})
    rows, found = map(torch.cat, zip(*loader, strict=True))
    assert (rows[0], found[:, 0].tolist()) == (2**32, IDS[:-1].tolist())


@pytest.mark.parametrize(("window", "stride"), [(65, 64), (9, 8), (512, 128)])
def test_remote_windows_are_fetched_once(tmp_path, relay, upload, window, stride):
    tokens = forebay.Tokens(
        f"{upload(write(tmp_path, FORMS['megatron'][0]))}/text_document", window, stride=stride
    )
    loader = forebay.Loader(tokens, 16, True, fields=["row", "tokens"], output="numpy")
    expected, fetched = windows(IDS, window, stride), []
    for _ in range(2):
        for rows, found in loader:
            assert_same(found, [expected[it] for it in rows])
        fetched.append(loader.stats().bytes_fetched)
    assert fetched[0] == fetched[1] > 0


def test_a_mix_of_types_splits_and_resumes(tmp_path):
    write(tmp_path, {"web.bin": IDS.astype("<u2").tobytes(), "code.npy": npy(LARGE_IDS[:500])})
    web, code = (
        forebay.Tokens(tmp_path / "web.bin", 10, "uint16"),
        forebay.Tokens(tmp_path / "code.npy", 10),
    )

    def loader(size, **ranks):
        return forebay.Loader(forebay.mix([web, code], [0.75, 0.25]), size, True, **ranks)

    whole = loader(8)
    stream = [(sorted(tokens.tolist()), whole.state_dict()) for (tokens,) in whole]
    ranks = [loader(4, rank=it, world_size=2) for it in range(2)]
    for it in ranks:
        it.load_state_dict(stream[9][1])
    rest = [sorted(one[0].tolist() + other[0].tolist()) for one, other in zip(*ranks, strict=True)]
    assert rest == [it[0] for it in stream[10:]]
    with pytest.raises(ValueError, match="differ in their type or length"):
        forebay.Loader(forebay.mix([web, forebay.Tokens(tmp_path / "code.npy", 11)]), 2)
    other = forebay.Tokens(tmp_path / "web.bin", 9, "uint16", stride=10)
    with pytest.raises(ValueError, match="saved with fingerprint"):
        forebay.Loader(other, 1).load_state_dict(forebay.Loader(web, 1).state_dict())


PAIR = FORMS["megatron"][0]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (FORMS["uint16"][0], {}, 'a.bin: a flat file does not say its type; pass dtype="uint16"'),
        (FORMS["uint16"][0], {"dtype": "uint32"}, "it likely holds uint16"),
        (FORMS["uint32"][0], {"dtype": "uint16"}, "it holds 32-bit ids, not uint16"),
        ({"a.bin": bytes(201)}, {"dtype": "uint16"}, "201 bytes are not whole uint16 tokens"),
        (
            {"a.bin": bytes(100)},
            {"dtype": "uint16"},
            "longest file has 50 tokens, and a window has 64",
        ),
        ({"a.bin": b""}, {"dtype": "uint16"}, "longest file has 0 tokens"),
        ({"a.npy": npy(IDS.astype("f4"))}, {}, "its type is <f4"),
        ({"a.npy": npy(IDS)[:-9]}, {}, "cut short"),
        (
            {"a.npy": npy(IDS), "b.npy": npy(IDS.astype("u2"))},
            {},
            "a.npy holds int64, but b.npy holds uint16",
        ),
        ({"train.npy": npy(IDS), "val.npy": npy(IDS)}, {}, "several splits"),
        ({"a.bin": FORMS["llm.c"][0]["a.bin"][:-2]}, {}, "its header promises 5000 tokens"),
        (FORMS["npy"][0], {"documents": True}, "no .idx that tells its documents"),
        (PAIR, {"dtype": "uint32"}, "it holds uint16, not uint32"),
        (
            PAIR | {"text_document.bin": bytes(500)},
            {},
            "it has 500 bytes, but its .idx is for 10000",
        ),
        (PAIR | {"text_document.idx": PAIR["text_document.idx"][:-1]}, {}, "its .idx is cut short"),
        (PAIR | {"text_document.idx": b"TNTIDX\0\0" + bytes(99)}, {}, "not Megatron's"),
    ],
)
def test_bad_files_are_named(tmp_path, files, options, message):
    with pytest.raises(forebay.DatasetError, match=message):
        forebay.Tokens(write(tmp_path, files), 64, **options)


def test_remote_windows_at_every_offset_pass_the_cache_by(tmp_path, relay, upload):
    tokens = forebay.Tokens(upload(write(tmp_path, FORMS["npy"][0])), 1025, stride=1)
    rows, found = samples(tokens, ["row", "tokens"], shuffle=True, samples_per_epoch=20)
    assert_same(found, [LARGE_IDS[it : it + 1025] for it in rows])
    assert command("cache", "status")["files"] == 0
