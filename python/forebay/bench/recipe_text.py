"""Recipes with text: images and captions, tokens, and a dataset that is all Python."""

import functools
import importlib.util
import json
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import forebay
from forebay.bench.case import Batches, cores
from forebay.bench.data import Data
from forebay.bench.forms import write_tar
from forebay.bench.loaders.samples import data_loader, decode
from forebay.bench.workloads import PHOTOS

BATCH, CONTEXT, LEAST_SIMILARITY, SHARDS = 64, 77, 0.25, 8
WINDOW, WINDOWS, TOKEN_BATCH, VOCABULARY = 2048, 250_000, 32, 50_257
LINES = 20_000


def prepare_captions(data: Data) -> tuple[Path, int]:
    folder = data.folder(PHOTOS)
    paths = sorted(folder.glob("*/*"))

    def members(first: int) -> Iterator[tuple[str, bytes]]:
        for number in range(first, len(paths), SHARDS):
            yield f"{number}.jpg", paths[number].read_bytes()
            yield f"{number}.txt", b"photo %d of a thing that lies in the sun" % number
            yield f"{number}.json", json.dumps({"similarity": number // SHARDS % 4 / 4}).encode()

    def write(to: Path) -> None:
        for first in range(SHARDS):
            write_tar(to / f"{first}.tar", members(first))

    kept = sum(it // SHARDS % 4 / 4 >= LEAST_SIMILARITY for it in range(len(paths)))
    return data.prepared(f"{folder.name}-captions", write), kept


def _tokenize(texts: list[str]) -> Any:
    """Stands in for a tokenizer that is written in Python, as CLIP's is."""
    import torch

    ids = [[zlib.crc32(word.encode()) % VOCABULARY for word in it.split()] for it in texts]
    return torch.tensor([it + [0] * (CONTEXT - len(it)) for it in ids])


def _clip_transform() -> Any:
    import torch
    from torchvision.transforms import InterpolationMode, v2

    crop = v2.RandomResizedCrop(224, (0.9, 1.0), interpolation=InterpolationMode.BICUBIC)
    normalize = v2.Normalize(PHOTOS.mean, PHOTOS.std, inplace=True)
    return v2.Compose([crop, v2.ToDtype(torch.float32, scale=True), normalize])


def _captions_forebay(source: Path) -> Batches:
    pairs = forebay.Dataset(source).filter(f"similarity >= {LEAST_SIMILARITY}")
    return forebay.Loader(
        pairs, BATCH, True, transform=_clip_transform(), tokenizer=_tokenize, decoded_cache=False
    )


def _captions_webdataset(source: Path) -> Batches:
    import torch
    import webdataset

    transform = _clip_transform()

    def collate(samples: list[dict[str, bytes]]) -> Any:
        images = torch.stack([transform(decode(it["jpg"])) for it in samples])
        return images, _tokenize([it["txt"].decode() for it in samples])

    shards = webdataset.WebDataset([*map(str, source.glob("*.tar"))], shardshuffle=SHARDS)
    kept = shards.select(lambda it: json.loads(it["json"])["similarity"] >= LEAST_SIMILARITY)
    return data_loader(kept.shuffle(200), BATCH, cores(), collate_fn=collate)


CAPTIONS: dict[str, Callable[[Path], Batches]] = {
    "forebay": _captions_forebay,
    "webdataset": _captions_webdataset,
}


def _litdata() -> Any:
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    import litdata

    return litdata


def prepare_tokens(data: Data) -> tuple[Path, int]:
    windows = data.count(WINDOWS)

    def write(to: Path) -> None:
        ids = np.random.default_rng(0).integers(0, VOCABULARY, (windows, WINDOW), np.uint16)
        ids.tofile(to / "tokens.bin")
        if importlib.util.find_spec("litdata"):
            streaming = _litdata().streaming
            cache = streaming.Cache(
                str(to / "litdata"),
                chunk_size=WINDOW * 16_384,
                item_loader=streaming.TokensLoader(),
            )
            for number, window in enumerate(ids):
                cache[number] = window
            cache.done()
            cache.merge()

    return data.prepared(f"tokens-{windows}", write), windows


def _tokens_forebay(source: Path) -> Batches:
    return forebay.Loader(
        forebay.Tokens(source / "tokens.bin", WINDOW, "uint16"), TOKEN_BATCH, True
    )


class _Memmap:
    """One indexing for a whole batch, which is the fastest way. nanoGPT takes a slice for each."""

    def __init__(self, slices: bool, source: Path) -> None:
        self._ids = np.asarray(np.memmap(source / "tokens.bin", np.uint16, "r")).reshape(-1, WINDOW)
        self._slices, self._random = slices, np.random.default_rng(0)

    def __iter__(self) -> Iterator[Any]:
        import torch

        order = self._random.permutation(len(self._ids))
        for start in range(0, len(order), TOKEN_BATCH):
            rows = order[start : start + TOKEN_BATCH]
            if self._slices:
                yield (
                    torch.stack([torch.from_numpy(self._ids[it].astype(np.int64)) for it in rows]),
                )
            else:
                yield (torch.from_numpy(self._ids[rows].astype(np.int64)),)


def _tokens_litdata(workers: int, source: Path) -> Batches:
    import torch

    litdata = _litdata()
    windows = litdata.StreamingDataset(
        str(source / "litdata"),
        item_loader=litdata.streaming.TokensLoader(WINDOW),
        shuffle=True,
        drop_last=False,
    )
    loader: Batches = litdata.StreamingDataLoader(
        windows,
        batch_size=TOKEN_BATCH,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
        collate_fn=lambda it: (torch.from_numpy(np.array(it, np.int64)),),
    )
    return loader


TOKENS: dict[str, Callable[[Path], Batches]] = {
    "forebay": _tokens_forebay,
    "memmap": functools.partial(_Memmap, False),
    "memmap-slices": functools.partial(_Memmap, True),
    "litdata": functools.partial(_tokens_litdata, 0),
    "litdata-workers": functools.partial(_tokens_litdata, cores()),
}


def prepare_lines(data: Data) -> tuple[Path, int]:
    count = data.count(LINES)
    folder = data.prepared(
        f"lines-{count}", lambda to: (to / "lines").write_text(f"{'some words ' * 300}\n" * count)
    )
    return folder / "lines", count


class _Lines:
    """Each sample holds the GIL for about a tenth of a millisecond."""

    def __init__(self, source: Path) -> None:
        self._lines = source.read_text().splitlines()

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, number: int) -> tuple[Any, int]:
        ids = [zlib.crc32(word.encode()) % VOCABULARY for word in self._lines[number].split()]
        return np.array(ids), number


def _lines_wrapped(source: Path) -> Batches:
    return forebay.Loader(forebay.wrap(_Lines(source)), BATCH, True)


class _LinesSampled:
    def __init__(self, source: Path) -> None:
        from torch.utils.data import DataLoader

        lines: Any = _Lines(source)
        self._sampler = forebay.BatchSampler(lines, BATCH, True)
        self._loader = DataLoader(
            lines,
            batch_sampler=self._sampler,
            num_workers=cores(),
            persistent_workers=True,
            multiprocessing_context="fork",
        )

    def __iter__(self) -> Iterator[Any]:
        return self._sampler.follow(self._loader)


def _lines_pytorch(source: Path) -> Batches:
    return data_loader(_Lines(source), BATCH, cores())


HOLDS_THE_GIL: dict[str, Callable[[Path], Batches]] = {
    "forebay": _lines_wrapped,
    "forebay-sampler": _LinesSampled,
    "pytorch": _lines_pytorch,
}
