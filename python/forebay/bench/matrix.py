"""Every loader over workloads, modes, batch sizes, workers and consumers."""

import itertools
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from forebay.bench import cells
from forebay.bench.case import cores
from forebay.bench.cells import Setting
from forebay.bench.contender import Timing
from forebay.bench.data import Data
from forebay.bench.loaders import LOADERS, PEERS
from forebay.bench.workloads import (
    CIFAR10,
    COCO,
    MODES,
    PHOTOS,
    RANDOM,
    UNUSUAL,
    WORKLOADS,
    Workload,
)

_MAIN = (CIFAR10, RANDOM, COCO, PHOTOS)
_IN_PLACE = ["pytorch", "dali"]

Plan = Iterator[tuple[Setting, list[str]]]
"""Settings, and the peers for each unless the user names them."""


def _setting(
    workload: Workload,
    mode: str = "default",
    batch_size: int | None = None,
    workers: int | None = None,
    consumer: str = "none",
) -> Setting:
    if consumer == "model":
        workload = replace(workload, samples=workload.model_samples)
    return Setting(
        workload,
        batch_size or workload.batch_size,
        workers,
        "cold" if mode == "remote" else "local",
        workload.condition if mode == "filtering" else None,
        2 if mode == "multi-rank" else 1,
        consumer,
    )


def _sweeps(workload: Workload) -> Iterator[Setting]:
    """One axis at a time."""
    yield from (_setting(workload, mode) for mode in MODES)
    yield from (_setting(workload, batch_size=it) for it in workload.batch_sizes)
    yield from (_setting(workload, workers=it) for it in (0, 1, 2, 4, 8, 16) if it < cores())


def _quick() -> Plan:
    # Ray's cluster alone takes half a minute to start, and DALI fetches one file at a time.
    yield _setting(CIFAR10), [it for it in PEERS if it != "ray"]
    yield from ((_setting(it), _IN_PLACE) for it in _MAIN)
    yield _setting(PHOTOS, "remote"), ["pytorch", "webdataset"]
    yield from ((it, _IN_PLACE) for it in _sweeps(PHOTOS))


def _whole() -> Plan:
    yield from ((_setting(it, mode), PEERS) for it in _MAIN for mode in MODES)
    yield from ((_setting(PHOTOS, batch_size=it), [*_IN_PLACE, "ffcv"]) for it in (1, 1024))
    yield _setting(PHOTOS, consumer="slow"), _IN_PLACE
    # Any container would hold the same files, and FFCV would convert them.
    yield from ((_setting(it), _IN_PLACE) for it in UNUSUAL)
    yield from ((it, PEERS) for workload in _MAIN for it in _sweeps(workload))
    yield from ((_setting(it, consumer="model"), PEERS) for it in _MAIN)


def _plan(arguments: Namespace) -> Plan:
    workloads = [WORKLOADS[it] for it in arguments.workloads or ()]
    axes = [arguments.modes, arguments.batch_sizes, arguments.workers, arguments.consumers]
    if any(axes):
        defaults = (["default"], [None], [None], ["none"])
        chosen = [given or default for given, default in zip(axes, defaults, strict=True)]
        return ((_setting(*it), PEERS) for it in itertools.product(workloads or _MAIN, *chosen))
    plan = _quick() if arguments.suite == "quick" else _whole()
    return (it for it in plan if it[0].workload.name in (arguments.workloads or WORKLOADS))


def _axes(setting: Setting) -> dict[str, Any]:
    is_on = (True, setting.place == "cold", setting.condition, setting.ranks > 1)
    return {
        "workload": setting.workload.name,
        "mode": [*itertools.compress(MODES, is_on)][-1],
        "batch_size": setting.batch_size,
        "workers": setting.worker_count,
        "consumer": setting.consumer,
    }


def base_axes(workload: str) -> dict[str, Any]:
    return _axes(_setting(WORKLOADS[workload]))


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    done = set(arguments.done)
    with cells.bench(data, Timing.of(arguments)) as bench:
        for setting, usual in _plan(arguments):
            axes = _axes(setting)
            step = "{workload}, {mode}, batch {batch_size}, {workers} workers".format(**axes)
            step += f", {setting.consumer} consumer" * (setting.consumer != "none")
            if step in done:
                continue
            done.add(step)
            peers = usual if arguments.peers is None else arguments.peers
            likes = {
                LOADERS[it].like for it in peers if not LOADERS[it].lacks.keys() & setting.needs()
            }
            names = [it for it in LOADERS if it in {"forebay", *likes, *peers}]
            results = bench.run([(name, setting) for name in names])
            rates = {it["loader"]: it.get("samples_per_second") for it in results}
            for it in results:
                own, theirs = rates.get(LOADERS[it["loader"]].like), rates[it["loader"]]
                it["forebay_ratio"] = own / theirs if own and theirs else None
            yield {"step": step, **axes, "data": data.origin(setting.workload), "cells": results}


def closest(result: dict[str, Any]) -> dict[str, Any] | None:
    """The peer that Forebay leads by least, like with like."""
    compared = (it for it in result["cells"] if it.get("forebay_ratio"))
    return min(compared, key=lambda it: it["forebay_ratio"], default=None)


def describe(result: dict[str, Any]) -> str:
    title = f"{result['step']} ({result['data']})"
    if peer := closest(result):
        title += f": {peer['forebay_ratio']:.2f}x {peer['loader']}"
    return "\n".join([title, *map(cells.describe, result["cells"])])
