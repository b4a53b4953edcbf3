"""Images with captions: a filter on their JSON, and a tokenizer for each batch."""

import json

import pytest
import torch

import forebay
from commands import command
from forebay import transforms as T
from images import encode, photo, write
from sources import samples, tar

CAPTIONS = [f"a photo of {it} größe" for it in range(12)]


def shard(numbers, change=None):
    members = {}
    for it in numbers:
        notes = {"similarity": it / 10 if it >= 6 else 0, "NSFW": "UNLIKELY" if it % 2 else "NSFW"}
        notes |= {
            "key": str(it),
            "label": it,
            "face": {"count": it},
            "tags": [1],
            "exif": "x" * 99_999,
        }
        notes["caption"] = CAPTIONS[it]
        notes |= {"late": True} if it == 11 else {}
        members[f"{it}.jpg"] = encode(photo(16, 16, it))
        members |= {f"{it}.txt": CAPTIONS[it].encode(), f"{it}.json": json.dumps(notes).encode()}
    return tar({name: it for name, it in (members | (change or {})).items() if it is not None})


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    files = {"0.tar": shard(range(6)), "1.tar": shard(range(6, 12))}
    return forebay.Dataset(write(tmp_path_factory.mktemp("pairs"), files))


def test_json_fields_are_columns_to_filter_by(pairs, tmp_path):
    kept = pairs.filter("similarity > 0.65 AND nsfw = 'UNLIKELY' AND face_count < 11")
    assert samples(kept, ["key_", "label_"]) == [["7", "9"], [7, 9]]
    assert pairs.index["late"].to_pylist() == [None] * 11 + [True]
    assert not {"exif", "tags", "label"} & set(pairs.fields)
    command("pack", pairs._native.url, tmp_path / "pack")
    assert len(forebay.Dataset(tmp_path / "pack").filter("similarity > 0.65")) == 5


def test_json_that_is_damaged_gives_a_warning_and_no_values(tmp_path):
    change = {"1.json": b"{", "2.json": b'\xef\xbb\xbf{"similarity": "high"}'}
    with pytest.warns(UserWarning, match=r"no JSON.*: 1, such as 1\.json"):
        dataset = forebay.Dataset(write(tmp_path, {"0.tar": shard(range(3), change)}))
    assert dataset.index["similarity"].to_pylist() == ["0", None, "high"]


def test_the_tokenizer_is_called_once_for_each_batch(pairs):
    calls = []

    def tokenize(texts):
        calls.append(texts)
        return torch.tensor([CAPTIONS.index(it) for it in texts])

    options = {"fields": ["image", "txt", "row"], "transform": T.CenterCrop(8), "threads": 4}
    loader = forebay.Loader(pairs, 5, True, tokenizer=tokenize, **options)
    assert all(torch.equal(tokens, rows) for _, tokens, rows in loader)
    assert sorted(map(len, calls)) == [2, 5, 5]
    assert "tokenizer" in loader.stats().python_steps
    assert forebay.Loader(pairs, 5, tokenizer=tokenize).fields == ["image", "txt"]


def test_a_hugging_face_tokenizer_on_a_manifest(tmp_path):
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "cat": 1, "dog": 2}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?")
    files = {
        "a.jpg": encode(photo(8, 8)),
        "all.csv": b"path,caption\n" + b"a.jpg,cat dog\na.jpg,dog\n" * 50,
    }
    loader = forebay.Loader(
        forebay.Dataset(write(tmp_path, files) / "all.csv"),
        2,
        tokenizer=lambda texts: tokenizer(texts, padding=True, return_tensors="pt"),
        threads=4,
        as_dict=True,
    )
    assert [it["caption"]["input_ids"].tolist() for it in loader] == [[[1, 2], [2, 0]]] * 50


@pytest.mark.parametrize(("caption", "cause"), [(None, "it has no txt"), (b"\xff", "not UTF-8")])
def test_a_sample_without_a_good_caption_is_a_bad_sample(tmp_path, caption, cause):
    dataset = forebay.Dataset(write(tmp_path, {"0.tar": shard(range(4), {"2.txt": caption})}))
    with pytest.raises(forebay.SampleError, match=rf"2 in .*0\.tar: .*{cause}"):
        samples(dataset, tokenizer=list)
    assert samples(dataset, tokenizer=list, on_error="skip")[1] == [*CAPTIONS[:2], CAPTIONS[3]]


def test_an_exception_of_the_tokenizer_reaches_the_loop(pairs, photos):
    with pytest.raises(ZeroDivisionError):
        samples(pairs, tokenizer=lambda _: 1 / 0, on_error="skip")
    with pytest.raises(ValueError, match="a tokenizer needs exactly one of the fields"):
        forebay.Loader(photos, 1, tokenizer=list)
