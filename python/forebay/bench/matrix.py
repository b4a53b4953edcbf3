"""Samples per second beside the peers: whole epochs, taken in turn, after one to warm up."""

import contextlib
import functools
import importlib.util
import statistics
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import forebay
from forebay.bench.case import Batches, Case
from forebay.bench.contender import Contender
from forebay.bench.forms import Form, stored
from forebay.bench.node import Node, node
from forebay.bench.peers import OPENERS, PEERS, write_ffcv
from forebay.bench.workloads import CIFAR10, COCO, PHOTOS, RANDOM, Data, Workload


@dataclass(frozen=True)
class Row:
    workload: Workload
    target: float | None
    rivals: tuple[str, ...]
    """Peers that do the same job, or Forebay itself as "local", "unfiltered" or "single"."""
    form: Form = "files"
    decoded: bool = False
    place: Literal["local", "cold", "warm"] = "local"
    filtered: bool = False
    ranks: int = 1


IN_PLACE = ("pytorch", "dali")
ROWS = {
    "photos": Row(PHOTOS, 1.7, IN_PLACE),
    "photos-pack": Row(PHOTOS, 2.1, ("dali",), "pack"),
    "photos-pack-90": Row(PHOTOS, 2.4, ("ffcv",), "pack-90"),
    "photos-cached": Row(PHOTOS, 3.0, ("ffcv",), decoded=True),
    "cifar10": Row(CIFAR10, 2.0, IN_PLACE),
    "cifar10-pack-90": Row(CIFAR10, 1.4, ("ffcv", "ffcv-1-worker"), "pack-90"),
    "cifar10-cached": Row(CIFAR10, 2.5, ("ffcv", "ffcv-1-worker"), decoded=True),
    "random": Row(RANDOM, 1.25, IN_PLACE),
    "random-cached": Row(RANDOM, 2.5, ("ffcv",), decoded=True),
    "coco": Row(COCO, 2.5, IN_PLACE),
    "two-ranks": Row(PHOTOS, 0.9, ("single",), ranks=2),
    "two-ranks-ray": Row(PHOTOS, 2.0, ("ray",), ranks=2),
    "remote-tars": Row(PHOTOS, 2.0, ("webdataset",), "tars", place="cold"),
    "remote-files": Row(PHOTOS, 2.0, ("s3torchconnector",), place="cold"),
    "warm-tars": Row(PHOTOS, 0.95, ("local",), "tars", place="warm"),
    "warm-files": Row(PHOTOS, 0.95, ("local",), place="warm"),
    "warm-cifar10-pack": Row(CIFAR10, 0.95, ("local",), "pack-90", place="warm"),
    "filter-photos": Row(PHOTOS, 0.95, ("unfiltered",), filtered=True),
    "filter-cifar10": Row(CIFAR10, 0.95, ("unfiltered",), filtered=True),
    "filter-random": Row(RANDOM, 0.95, ("unfiltered",), filtered=True),
    "filter-remote-pack": Row(PHOTOS, None, (), "pack", place="cold", filtered=True),
    "remote-pack": Row(PHOTOS, None, (), "pack", place="cold"),
}


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    with node(data) as here:
        for name in arguments.rows:
            row = ROWS[name]
            for batch_size in arguments.batch_sizes or row.workload.batch_sizes:
                yield {
                    "row": name,
                    "batch_size": batch_size,
                    **_run_row(data, here, row, batch_size, arguments),
                }


def _run_row(
    data: Data, here: Node, row: Row, batch_size: int, arguments: Namespace
) -> dict[str, Any]:
    peers = {rival: rival.split("-")[0] for rival in row.rivals}
    wanted = [it for it in row.rivals if peers[it] in arguments.peers or peers[it] not in PEERS]
    missing = [it for it in wanted if not all(map(is_installed, PEERS.get(peers[it], ())))]
    names = ["forebay", *(it for it in wanted if it not in missing)]
    cases = {name: _case(data, here, row, name, batch_size) for name in names}
    whole = forebay.Dataset(stored(data, row.workload, "files"))
    runs: dict[str, list[float]] = {name: [] for name in names}
    fetched = {}
    with contextlib.ExitStack() as stack:
        contenders = {
            name: stack.enter_context(_contender(name, it, _labels(whole, it)))
            for name, it in cases.items()
        }
        for _ in range(1 + arguments.repeats):
            for name, contender in contenders.items():
                if row.place == "cold":
                    here.empty_cache()
                before = here.bytes_served
                # As many samples as the unfiltered turn has, or noise would drown a few percent.
                epochs = 10 if cases[name].condition and row.place == "local" else 1
                runs[name].append(contender.run(epochs))
                fetched[name] = here.bytes_served - before
    medians = {name: statistics.median(rates[1:]) for name, rates in runs.items()}
    rival = max(names[1:], key=medians.__getitem__, default=None)
    size = sum(it.stat().st_size for it in stored(data, row.workload, row.form).rglob("*.*"))
    return {
        "data": data.origin(row.workload),
        "samples": len(whole),
        "samples_per_second": medians,
        "runs": {name: rates[1:] for name, rates in runs.items()},
        "share_fetched": None if row.place == "local" else fetched["forebay"] / size,
        "not_installed": missing,
        "fastest_rival": rival,
        "ratio": medians["forebay"] / medians[rival] if rival else None,
        "target": row.target,
    }


def _case(data: Data, here: Node, row: Row, name: str, batch_size: int) -> Case:
    source = stored(data, row.workload, "files" if name in IN_PLACE else row.form)
    if name.startswith("ffcv"):
        folder = data.folder(row.workload)
        own = f"{folder.name}-ffcv-{'raw' if row.decoded else 'jpeg'}"
        source = data.prepared(own, functools.partial(write_ffcv, folder, row.decoded))
    url = str(source) if row.place == "local" or name == "local" else here.serve(source)
    condition = row.workload.tenth if row.filtered and name != "unfiltered" else None
    return Case(
        row.workload,
        url,
        batch_size,
        row.decoded,
        condition,
        row.place == "cold",
        ranks=row.ranks if name == "forebay" else 1,
    )


def _contender(name: str, case: Case, labels: Counter[int]) -> Contender:
    ranks = [functools.partial(OPENERS[name], replace(case, rank=it)) for it in range(case.ranks)]
    tally = functools.partial(_epoch, side=case.workload.side)
    return Contender(name, ranks, tally, labels, case.is_cold)


def _epoch(batches: Batches, side: int) -> list[int]:
    """The labels, or the image ids of targets."""
    seen: list[int] = []
    for images, labels in batches:  # noqa: B007
        seen += [it["image_id"] for it in labels] if type(labels) is list else labels.tolist()
    if images.shape != (len(labels), 3, side, side) or str(images.dtype) != "torch.float32":
        raise ValueError(f"the last batch is {images.dtype} of shape {images.shape}")
    return seen


def _labels(whole: forebay.Dataset, case: Case) -> Counter[int]:
    index = (whole.filter(case.condition) if case.condition else whole).index
    return Counter(index["image_id" if case.workload.has_boxes else "label"].to_pylist())


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def describe(result: dict[str, Any]) -> str:
    rates = [f"{name} {rate:,.0f}/s" for name, rate in result["samples_per_second"].items()]
    rates += [f"{name} is not installed" for name in result["not_installed"]]
    line = f"{result['row']} ({result['data']}), batch {result['batch_size']}: {', '.join(rates)}"
    if result["share_fetched"] is not None:
        line += f"; fetched {result['share_fetched']:.1%} of the bytes"
    if result["ratio"] is None:
        return line
    verdict = "met" if result["ratio"] >= result["target"] else "MISSED"
    ratio = f"{result['ratio']:.2f}x {result['fastest_rival']}"
    return f"{line}; {ratio}, target {result['target']}x {verdict}"
