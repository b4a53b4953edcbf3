"""Samples per second beside the peers: whole epochs, taken in turn, after one to warm up."""

import contextlib
import functools
import importlib.util
import statistics
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import forebay
from forebay.bench.contender import Contender
from forebay.bench.peers import PEERS, Case, write_ffcv
from forebay.bench.workloads import CIFAR10, PHOTOS, RANDOM, Data, Workload


@dataclass(frozen=True)
class Row:
    workload: Workload
    decoded: bool
    target: float

    @property
    def rivals(self) -> tuple[str, ...]:
        """The peers that do the same job. FFCV cannot read files in place, and only it caches."""
        return ("ffcv", "ffcv-1-worker") if self.decoded else ("pytorch", "dali")


ROWS = {
    "photos": Row(PHOTOS, False, 1.7),
    "photos-cached": Row(PHOTOS, True, 3.0),
    "cifar10": Row(CIFAR10, False, 2.0),
    "cifar10-cached": Row(CIFAR10, True, 2.5),
    "random": Row(RANDOM, False, 1.25),
    "random-cached": Row(RANDOM, True, 2.5),
}


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    for name in arguments.rows:
        row = ROWS[name]
        wanted = [peer for peer in arguments.peers if peer in (*row.rivals, "ffcv")]
        missing = [peer for peer in wanted if not _is_installed(PEERS[peer])]
        peers = [peer for peer in wanted if peer not in missing]
        for batch_size in arguments.batch_sizes or row.workload.batch_sizes:
            case = Case(row.workload, data.folder(row.workload), batch_size, row.decoded)
            runs = _measure(data, case, peers, arguments.repeats)
            medians = {name: statistics.median(rates) for name, rates in runs.items()}
            rival = max(
                medians.keys() & row.rivals,
                key=medians.__getitem__,
                default=None,
            )
            yield {
                "row": name,
                "data": data.origin(row.workload),
                "samples": data.count(row.workload.samples),
                "batch_size": batch_size,
                "samples_per_second": medians,
                "runs": runs,
                "not_installed": missing,
                "fastest_rival": rival,
                "ratio": medians["forebay"] / medians[rival] if rival else None,
                "target": row.target,
            }


def _measure(data: Data, case: Case, peers: list[str], repeats: int) -> dict[str, list[float]]:
    cases = dict.fromkeys(["forebay", *peers], case)
    if "ffcv" in peers:
        name = f"{case.source.name}-ffcv-{'raw' if case.decoded else 'jpeg'}"
        own_file = data.prepared(name, functools.partial(write_ffcv, case.source, case.decoded))
        cases["ffcv"] = replace(case, source=own_file)
        if case.workload is CIFAR10:
            cases["ffcv-1-worker"] = cases["ffcv"]
    labels = Counter(forebay.Dataset(case.source).index["label"].to_pylist())
    with contextlib.ExitStack() as stack:
        contenders = {
            name: stack.enter_context(Contender(name, its, labels)) for name, its in cases.items()
        }
        rounds = [{name: it.epoch() for name, it in contenders.items()} for _ in range(1 + repeats)]
    return {name: [rates[name] for rates in rounds[1:]] for name in cases}


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def describe(result: dict[str, Any]) -> str:
    rates = [f"{name} {rate:,.0f}/s" for name, rate in result["samples_per_second"].items()]
    rates += [f"{name} is not installed" for name in result["not_installed"]]
    line = f"{result['row']} ({result['data']}), batch {result['batch_size']}: {', '.join(rates)}"
    if result["ratio"] is None:
        return line
    verdict = "met" if result["ratio"] >= result["target"] else "MISSED"
    ratio = f"{result['ratio']:.2f}x {result['fastest_rival']}"
    return f"{line}; {ratio}, target {result['target']}x {verdict}"
