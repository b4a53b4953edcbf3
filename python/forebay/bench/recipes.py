"""Whole training recipes beside the peers that can run them, timed as the loader's rows are."""

import contextlib
import dataclasses
import functools
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from forebay.bench import cells
from forebay.bench import recipe_images as images
from forebay.bench import recipe_text as text
from forebay.bench.case import Batches
from forebay.bench.contender import Consumer, Contender, Rank, Timing, compare
from forebay.bench.data import Data
from forebay.bench.host import Host
from forebay.bench.node import node
from forebay.bench.workloads import COCO, INSTANCES, PHOTOS

TARGET = 2.0

Openers = dict[str, Callable[[Path], Batches]]


@dataclasses.dataclass(frozen=True)
class Row:
    prepare: Callable[[Data], tuple[Path, int]]
    """Returns the data, and the samples of an epoch."""
    contenders: Openers
    target: float | None = TARGET


def _photos(samples: int, data: Data) -> tuple[Path, int]:
    return data.folder(dataclasses.replace(PHOTOS, samples=samples)), data.count(samples)


def _coco(data: Data) -> tuple[Path, int]:
    return data.folder(dataclasses.replace(COCO, samples=600)) / INSTANCES, data.count(600)


def _of_images(recipe: str, *names: str) -> Openers:
    return {it: functools.partial(images.OPENERS[it], recipe) for it in ("forebay", *names)}


_TORCHVISION = ("pytorch", "pytorch-pil")
ROWS = {
    "imagenet": Row(
        functools.partial(_photos, 2048), _of_images("imagenet", *_TORCHVISION, "dali")
    ),
    "timm": Row(functools.partial(_photos, 2048), _of_images("timm", "pytorch-pil", "dali")),
    "two-views": Row(
        functools.partial(_photos, 1024), _of_images("two-views", *_TORCHVISION, "dali")
    ),
    "multiscale": Row(_coco, _of_images("multiscale", *_TORCHVISION)),
    "large-scale-jitter": Row(_coco, _of_images("large-scale-jitter", *_TORCHVISION)),
    "ssd": Row(_coco, _of_images("ssd", *_TORCHVISION)),
    "clip": Row(text.prepare_captions, text.CAPTIONS),
    "tokens": Row(text.prepare_tokens, text.TOKENS),
    "python": Row(text.prepare_lines, text.HOLDS_THE_GIL, None),
}


def _count(batches: Batches) -> list[int]:
    """The last field has an entry for each sample."""
    return [0] * sum(len(batch[-1]) for batch in batches)


def _counter() -> Consumer:
    return _count


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    with node(data) as here, contextlib.closing(Host(__name__, data.log)) as host:
        for name in (it for it in ROWS if it in (arguments.only or ROWS)):
            row = ROWS[name]
            source, samples = row.prepare(data)
            contenders = [
                Contender(
                    host,
                    [Rank(functools.partial(opener, source), _counter)],
                    Counter({0: samples}),
                    is_peer=not it.startswith("forebay"),
                )
                for it, opener in row.contenders.items()
            ]
            results = compare(contenders, here, Timing.of(arguments))
            rival = max(it.rate() for it in contenders if it.is_peer)
            yield {
                "row": name,
                "cells": [
                    {"loader": name, **it} for name, it in zip(row.contenders, results, strict=True)
                ],
                "ratio": contenders[0].rate() / rival if rival else None,
                "target": row.target,
            }


def describe(result: dict[str, Any]) -> str:
    title = result["row"]
    if result["ratio"]:
        title += f": {result['ratio']:.2f}x the fastest peer"
    if result["ratio"] and result["target"]:
        verdict = "met" if result["ratio"] >= result["target"] else "MISSED"
        title += f", target {result['target']}x {verdict}"
    return "\n".join([title, *map(cells.describe, result["cells"])])
