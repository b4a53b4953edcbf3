"""Where Forebay's own files go, as a trace shows it, and what a tier that fails leads to."""

import logging
import os
import re

import pytest

import forebay
from commands import command
from images import encode, photo
from sources import samples
from traces import Trace, python

HINTS = {"scratch": 2, "metadata": 3, "checkpoint": 4, "cache": 5}
KINDS = {
    "cache": r"/(pieces/../|blobs/|holds/)[^/]+$",
    "metadata": r"/(ledger|turns/\w+|leases/[^/]+)$",
    "checkpoint": r"/run/(step-\d+/|_forebay/)",
    "scratch": r"/sessions/[^/]+/(buffer-\d+|[\w.-]+\.(json|lock|log))$",
}


def test_the_loader_writes_nothing_but_its_index(tmp_path, photos_folder, configure):
    code = f"""
    import forebay, torch
    forebay.phase("load")
    photos = forebay.Dataset({str(photos_folder)!r})
    loader = forebay.Loader(photos, 4, True, transform=[forebay.transforms.Resize((8, 8))])
    assert sum(len(labels) for _ in range(3) for _, labels in loader) == 90
    """
    files = [it for it in Trace(tmp_path, python(code)).files if it["phase"] == "load"]
    assert all(it["path"].startswith(f"{configure()}/") for it in files), files
    assert {it["medium"] for it in files} == {"disk"}
    assert [it["path"] for it in files if it["died"] and "/leases/" not in it["path"]] == []
    assert sum("/blobs/" in it["path"] for it in files) == 1


def test_each_class_lies_on_its_own_tier(tmp_path, relay, upload, photos_folder, monkeypatch):
    tiers = "".join(f'{name} = {{ path = "{name}-device" }}\n' for name in HINTS)
    (tmp_path / "forebay.toml").write_text(f"[tiers]\n{tiers}")
    monkeypatch.setenv("FOREBAY_CONFIG", str(tmp_path / "forebay.toml"))
    code = f"""
    import forebay, torch
    forebay.phase("train")
    photos = forebay.Dataset({upload(photos_folder)!r})
    loader = forebay.Loader(photos, 10, transform=[forebay.transforms.Resize((8, 8))])
    with forebay.Checkpointer("checkpoint-device/run", keep=1) as checkpoints:
        for step, (images, _) in enumerate(loader):
            checkpoints.save(step, {{"images": images, "loader": loader}})
    """
    traced = Trace(tmp_path, python(code), env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    files = [it for it in traced.files if it["phase"] == "train"]
    for file in files:
        name = next((it for it in KINDS if re.search(KINDS[it], file["path"])), file)
        assert file["path"].startswith(f"{tmp_path}/{name}-device/")
        assert (file["class"], file["hint"]) == (name, HINTS[name]), file
    assert {it["class"] for it in files} == set(HINTS)
    assert command("place", traced.path, "--runs-per-day=1")["problems"] == []


@pytest.mark.parametrize("tier", ["cache", "metadata"])
def test_a_missing_tier_is_named_and_costs_only_fetches(
    tier, relay, upload, photos_folder, configure
):
    missing = "/dev/null/gone"
    if tier == "cache":
        configure(cache=missing)
    else:
        configure(f'metadata = {{ path = "{missing}" }}')
    with pytest.warns(UserWarning, match=f"cannot use the {tier} .*in {missing}"):
        dataset = forebay.Dataset(upload(photos_folder))
    assert len(samples(dataset, ["label", "image"])[0]) == 30


def test_a_tier_that_fails_later_is_named(relay, upload, photos_folder, configure, caplog):
    cache = configure()
    dataset = forebay.Dataset(upload(photos_folder))
    (next(cache.glob("*/1")) / "pieces").touch()
    with caplog.at_level(logging.WARNING):
        assert len(samples(dataset, ["label", "image"])[0]) == 30
    assert f"cannot write to the cache in {cache}" in caplog.text


def test_the_limit_holds_when_the_books_move(relay, upload, tmp_path, configure):
    for name in range(12):
        (tmp_path / "class").mkdir(exist_ok=True)
        (tmp_path / "class" / f"{name}.jpg").write_bytes(encode(photo(9, 9, 0)) + bytes(500_000))
    for books in ("", 'metadata = { path = "slc" }') * 2:
        configure(books, limit="14MB")
        assert len(samples(forebay.Dataset(upload(tmp_path)), ["image"])[0]) == 12
        assert 5e6 < command("cache", "status")["bytes"] <= 14e6
