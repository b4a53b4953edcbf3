"""Whole training recipes beside the peers that can run them, timed as the loader's rows are."""

import contextlib
import dataclasses
import functools
import statistics
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from forebay.bench import recipe_images as images
from forebay.bench import recipe_text as text
from forebay.bench.case import Batches
from forebay.bench.contender import Contender
from forebay.bench.forms import stored
from forebay.bench.matrix import is_installed
from forebay.bench.workloads import COCO, PHOTOS, Data

TARGET = 2.0
MODULES = {"dali": "nvidia.dali", "litdata": "litdata", "webdataset": "webdataset"}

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
    return stored(data, dataclasses.replace(COCO, samples=600), "files"), data.count(600)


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


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    for name in (it for it in ROWS if it in (arguments.only or ROWS)):
        row = ROWS[name]
        source, samples = row.prepare(data)
        names = [
            it for it in row.contenders if is_installed(MODULES.get(it.split("-")[0], "torch"))
        ]
        runs: dict[str, list[float]] = {it: [] for it in names}
        with contextlib.ExitStack() as stack:
            openers = ([functools.partial(row.contenders[it], source)] for it in names)
            started = [
                stack.enter_context(Contender(it, ranks, _count, Counter({0: samples})))
                for it, ranks in zip(names, openers, strict=True)
            ]
            for _ in range(1 + arguments.repeats):
                for rates, contender in zip(runs.values(), started, strict=True):
                    rates.append(contender.run(1))
        medians = {it: statistics.median(rates[1:]) for it, rates in runs.items()}
        rival = max(
            (it for it in names if not it.startswith("forebay")),
            key=medians.__getitem__,
            default=None,
        )
        yield {
            "row": name,
            "samples_per_second": medians,
            "not_installed": [it for it in row.contenders if it not in names],
            "fastest_rival": rival,
            "ratio": rival and medians["forebay"] / medians[rival],
            "target": row.target,
        }


def describe(result: dict[str, Any]) -> str:
    rates = [f"{name} {rate:,.0f}/s" for name, rate in result["samples_per_second"].items()]
    rates += [f"{name} is not installed" for name in result["not_installed"]]
    line = f"{result['row']}: {', '.join(rates)}"
    if result["ratio"]:
        line += f"; {result['ratio']:.2f}x {result['fastest_rival']}"
    if result["ratio"] and result["target"]:
        verdict = "met" if result["ratio"] >= result["target"] else "MISSED"
        line += f", target {result['target']}x {verdict}"
    return line
