"""Every target that Forebay sets itself, each as a ratio to its rivals in the same run."""

import functools
import statistics
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from forebay.bench import cells, checkpoints, mounts, tracing
from forebay.bench.cells import EVERY_TENTH, Bench, Cell, Setting
from forebay.bench.contender import Timing
from forebay.bench.data import Data
from forebay.bench.forms import stored
from forebay.bench.loaders import LOADERS
from forebay.bench.workloads import CIFAR10, COCO, PHOTOS, RANDOM, Workload

Result = dict[str, Any]

_MOST_FETCHED = 0.15


@dataclass(frozen=True)
class Row:
    loader: str
    setting: Setting
    target: float | None
    rivals: list[Cell]


def _verdict(name: str, figure: float | None, target: float, is_most: bool = False) -> Result:
    is_met = figure is not None and (figure <= target if is_most else figure >= target)
    return {"name": name, "figure": figure, "target": target, "is_most": is_most, "is_met": is_met}


def _rows() -> Iterator[tuple[str, Row]]:
    def local(
        workload: Workload, loader: str, target: float, *peers: str
    ) -> Iterator[tuple[str, Row]]:
        for size in (64,) if workload is PHOTOS else workload.batch_sizes:
            setting = Setting(workload, size)
            rivals = [(it, setting) for it in peers]
            if workload is CIFAR10:
                # On thumbnails, handing work to threads can cost a peer more than they gain.
                rivals.append((peers[0], replace(setting, workers=1)))
            name = f"{loader.replace('forebay', workload.name)}, batch {size}"
            yield name, Row(loader, setting, target, rivals)

    in_place = ("dali", "pytorch")
    yield from local(PHOTOS, "forebay", 2, *in_place)
    yield from local(PHOTOS, "forebay-pack", 2.1, "dali")
    yield from local(PHOTOS, "forebay-pack-90", 2.4, "ffcv")
    yield from local(PHOTOS, "forebay-cached", 3, "ffcv-raw")
    yield from local(CIFAR10, "forebay", 2, *in_place)
    yield from local(CIFAR10, "forebay-pack-90", 1.4, "ffcv")
    yield from local(CIFAR10, "forebay-cached", 2.5, "ffcv-raw")
    yield from local(RANDOM, "forebay", 1.25, *in_place)
    yield from local(RANDOM, "forebay-cached", 2.5, "ffcv-raw")
    yield from local(COCO, "forebay", 2.5, *in_place, "torchdata")

    photos, cifar10, noise = (Setting(it, 64) for it in (PHOTOS, CIFAR10, RANDOM))
    cold = replace(photos, place="cold")
    yield "remote-tars", Row("forebay-tars", cold, 2, [("webdataset", cold)])
    yield "remote-files", Row("forebay", cold, 2, [("pytorch", cold)])
    for name, loader, whole in (
        ("warm-tars", "forebay-tars", photos),
        ("warm-files", "forebay", photos),
        ("warm-cifar10-pack", "forebay-pack-90", cifar10),
    ):
        yield name, Row(loader, replace(whole, place="warm"), 0.95, [(loader, whole)])
    for whole in (photos, cifar10, noise):
        tenth = replace(whole, condition=EVERY_TENTH)
        yield f"filter-{whole.workload.name}", Row("forebay", tenth, 0.95, [("forebay", whole)])
    yield "filter-remote-pack", Row("forebay-pack", replace(cold, condition=EVERY_TENTH), None, [])
    two = replace(photos, ranks=2)
    yield "two-ranks", Row("forebay", two, 0.9, [("forebay", photos)])
    yield "two-ranks-ray", Row("forebay", two, 2, [("ray", two)])


def _loader(bench: Bench, data: Data, name: str, row: Row) -> Result:
    own, *rivals = results = bench.run([(row.loader, row.setting), *row.rivals])
    rival = max((it.get("samples_per_second", 0) for it in rivals), default=0)
    if row.target:
        ratio = own["samples_per_second"] / rival if rival and "why_not" not in own else None
        verdict = _verdict(name, ratio, row.target)
    else:
        files = stored(data, row.setting.workload, LOADERS[row.loader].form).iterdir()
        size = sum(it.stat().st_size for it in files)
        share = None if "why_not" in own else own["bytes_fetched"] / size
        verdict = _verdict(f"{name}, share of the bytes", share, _MOST_FETCHED, is_most=True)
    return {"data": data.origin(row.setting.workload), "cells": results, "verdicts": [verdict]}


def _checkpoints(row: str, data: Data, arguments: Namespace) -> Result:
    # Each process times three saves, which take long to a bucket.
    repeats = 1 if row.endswith("s3") else arguments.repeats
    results = list(checkpoints.run(data, Namespace(only=[row], repeats=repeats)))
    savers = {it["saver"]: it for it in results}
    peers = [it for name, it in savers.items() if not name.startswith(("forebay", "copy_"))]
    # One that stages beside the next pass is no rival of a save that does not.
    plain = [it for it in peers if not it["saver"].endswith("overlap")]

    def share(name: str, saver: str, key: str, rivals: list[Result], most: float) -> Result:
        figure = savers[saver][key] / min(it[key] for it in rivals)
        return _verdict(f"{row}, {name}", figure, most, is_most=True)

    verdicts = [
        share("stall against the best peer", "forebay", "stall", plain, 0.5),
        share("stall with overlap against the same", "forebay-overlap", "stall", plain, 0.1),
        share("first stall against the best peer", "forebay", "first_stall", peers, 1),
        share("until durable against the best peer", "forebay", "durable", peers, 1),
    ]
    if "copy_" in savers:
        dcp = [it for it in peers if it["saver"].startswith("async_save")]
        verdicts.append(share("stall against copy_", "forebay", "stall", [savers["copy_"]], 1))
        verdicts.append(share("load against dcp.load", "forebay", "load", dcp, 1 / 3))
    return {
        "lines": list(map(checkpoints.describe, results)),
        "figures": results,
        "verdicts": verdicts,
    }


def _mounts(row: str, data: Data, arguments: Namespace) -> Result:
    only = Namespace(only=[row, "forebay", "rclone"], repeats=arguments.repeats)
    results = list(mounts.run(replace(data, bucket=None), only))
    rates = {(it["reader"], it["state"]): it["rate"] for it in results}
    verdicts = [
        _verdict(f"mount, {row}, {state}", rates["forebay", state] / rates["rclone", state], target)
        for state, target in zip(
            ("cold", "warm"), (10, 7) if row == "small" else (2, 2), strict=True
        )
    ]
    if row == "large" and not verdicts[0]["is_met"]:
        share = rates["forebay", "cold"] / rates["bare download", "cold"]
        verdicts[0]["is_met"] = share >= 0.9
    return {"lines": list(map(mounts.describe, results)), "figures": results, "verdicts": verdicts}


def _trace(data: Data, arguments: Namespace) -> Result:
    only = Namespace(only=["overhead", "forebay", "strace"], repeats=arguments.repeats)
    (result,) = tracing.run(data, only)
    share = statistics.mean(traced / plain for plain, traced in result["seconds"]["forebay"])
    verdict = _verdict("trace, a job's time against the untraced", share, 1.02, is_most=True)
    return {
        "lines": tracing.describe(result).splitlines(),
        "figures": [result],
        "verdicts": [verdict],
    }


_OTHERS: dict[str, Callable[[Data, Namespace], Result]] = {
    "checkpoint-disk": functools.partial(_checkpoints, "gpt2-disk"),
    "checkpoint-s3": functools.partial(_checkpoints, "gpt2-s3"),
    "mount-small": functools.partial(_mounts, "small"),
    "mount-large": functools.partial(_mounts, "large"),
    "trace": _trace,
}


def run(data: Data, arguments: Namespace) -> Iterator[Result]:
    rows = dict(_rows())
    names = [*dict.fromkeys(it.partition(",")[0] for it in [*rows, *_OTHERS])]
    if unknown := set(arguments.only or ()) - {*names}:
        raise ChildProcessError(f"--only takes {', '.join(names)}, not {unknown.pop()}")

    def is_due(step: str) -> bool:
        return step not in arguments.done and step.partition(",")[0] in (arguments.only or names)

    with cells.bench(data, Timing.of(arguments)) as bench:
        for step in filter(is_due, rows):
            yield {"step": step, **_loader(bench, data, step, rows[step])}
    for step in filter(is_due, _OTHERS):
        yield {"step": step, **_OTHERS[step](data, arguments)}


def wording(verdict: Result) -> tuple[str, str, str]:
    """Its figure, its target, and the outcome."""
    target = f"{'at most' if verdict['is_most'] else 'at least'} {verdict['target']:.3g}x"
    if verdict["figure"] is None:
        return "none", target, "NOT MEASURED"
    return f"{verdict['figure']:.3g}x", target, "met" if verdict["is_met"] else "MISSED"


def describe(result: Result) -> str:
    lines = ["{}: {}, target {}, {}".format(it["name"], *wording(it)) for it in result["verdicts"]]
    lines += map(cells.describe, result.get("cells", ()))
    return "\n".join([*lines, *(f"  {it}" for it in result.get("lines", ()))])
