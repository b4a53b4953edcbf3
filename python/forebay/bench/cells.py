"""A cell is one loader in one setting. The cells that are compared run side by side."""

import contextlib
import functools
import importlib.metadata
import sys
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from forebay.bench import consumers, loaders, records
from forebay.bench.case import Case, cores
from forebay.bench.contender import Consumer, Contender, Rank, Timing, compare
from forebay.bench.data import Data
from forebay.bench.forms import COMMON_FORMS, stored
from forebay.bench.host import CannotRunError, Host
from forebay.bench.loaders import LOADERS, Adapter
from forebay.bench.node import Node, node
from forebay.bench.workloads import Workload

EVERY_TENTH = "row % 10 = 0"
OWN_ENVIRONMENTS = Path(sys.prefix, "peers")
"""Holds a folder of packages for each peer whose versions clash with the others'."""


@dataclass(frozen=True)
class Setting:
    workload: Workload
    batch_size: int
    workers: int | None = None
    """Of each rank. By default its share of the cores."""
    place: Literal["local", "cold", "warm"] = "local"
    condition: str | None = None
    ranks: int = 1
    consumer: str = "none"

    @property
    def worker_count(self) -> int:
        return -(-cores() // self.ranks) if self.workers is None else self.workers

    def needs(self) -> list[str]:
        """In the words of `Adapter.lacks`."""
        needs = {
            "boxes": self.workload.has_boxes,
            "detector": self.workload.has_boxes and self.consumer == "model",
            "remote": self.place != "local",
            "filtering": self.condition,
        }
        return [name for name, is_needed in needs.items() if is_needed]


Cell = tuple[str, Setting]


def _prepare(module: str, consumer: str, case: Case, meeting: Path) -> Consumer:
    loaders.start(module, case)
    return consumers.prepare(consumer, case, meeting)


class Bench:
    def __init__(self, data: Data, here: Node, timing: Timing) -> None:
        self._data, self._here, self._timing = data, here, timing
        self._hosts: dict[str, Host] = {}
        self._versions: dict[str, str] = {}

    def close(self) -> None:
        for host in self._hosts.values():
            host.close()

    def run(self, cells: Sequence[Cell]) -> list[dict[str, Any]]:
        results = [{"loader": name} for name, _ in cells]
        running = []
        for result, (name, setting) in zip(results, cells, strict=True):
            try:
                running.append((result, self._contender(LOADERS[name], setting)))
                result["version"] = self._version(LOADERS[name])
            except (CannotRunError, FileNotFoundError) as error:
                result["why_not"] = str(error)
        measured = compare([it for _, it in running], self._here, self._timing)
        for (result, _), figures in zip(running, measured, strict=True):
            result.update(figures)
        return results

    def _host(self, module: str) -> Host:
        if module not in self._hosts:
            own = OWN_ENVIRONMENTS / module
            self._hosts[module] = Host(
                f"{loaders.__name__}.{module}", self._data.log, own if own.is_dir() else None
            )
        return self._hosts[module]

    def _version(self, adapter: Adapter) -> str:
        if adapter.package not in self._versions:
            host = self._host(adapter.module)
            self._versions[adapter.package] = "unknown"
            with contextlib.suppress(CannotRunError):
                version = host.call(importlib.metadata.version, adapter.package)
                self._versions[adapter.package] = version
        return self._versions[adapter.package]

    def _source(self, adapter: Adapter, workload: Workload) -> Path:
        if adapter.form in COMMON_FORMS:
            return stored(self._data, workload, adapter.form)
        folder, host = self._data.folder(workload), self._host(adapter.module)
        write = (loaders.write, adapter.module, workload, folder, adapter.form)
        return self._data.prepared(
            f"{folder.name}-{adapter.form}", lambda to: host.call(*write, to)
        )

    def _contender(self, adapter: Adapter, setting: Setting) -> Contender:
        for need in setting.needs():
            if need in adapter.lacks:
                raise CannotRunError(adapter.lacks[need])
        if not adapter.has_ranks:
            setting = replace(setting, workers=setting.worker_count * setting.ranks, ranks=1)
        source = self._source(adapter, setting.workload)
        case = Case(
            setting.workload,
            str(source) if setting.place == "local" else self._here.serve(source),
            adapter.form,
            setting.batch_size,
            setting.worker_count,
            setting.condition,
            self._here.cache,
            ranks=setting.ranks,
        )
        meeting = self._here.home / f"meeting-{uuid.uuid4()}"
        ranks = [
            Rank(
                functools.partial(loaders.load, adapter.module, it),
                functools.partial(_prepare, adapter.module, setting.consumer, it, meeting),
            )
            for it in (replace(case, rank=rank) for rank in range(setting.ranks))
        ]
        host, is_cold = self._host(adapter.module), setting.place == "cold"
        return Contender(host, ranks, self._labels(setting), bool(adapter.like), is_cold)

    def _labels(self, setting: Setting) -> Counter[int]:
        """From the files themselves, and not from any contender."""
        workload, condition = setting.workload, setting.condition
        folder = str(self._data.folder(workload))
        listed = records.listed(workload, folder, condition == workload.condition)
        notes = [note for _, note in listed[:: 10 if condition == EVERY_TENTH else 1]]
        return Counter(it["image_id"] for it in notes) if workload.has_boxes else Counter(notes)


@contextlib.contextmanager
def bench(data: Data, timing: Timing) -> Iterator[Bench]:
    with node(data) as here:
        # Hosts keep the variables that they start with.
        if not data.bucket:
            with contextlib.suppress(FileNotFoundError):
                here.server()
        with contextlib.closing(Bench(data, here, timing)) as it:
            yield it


def describe(cell: dict[str, Any]) -> str:
    if "why_not" in cell:
        return f"  {cell['loader']:<16} cannot run: {cell['why_not']}"
    return (
        "  {loader:<16} {samples_per_second:>9,.0f}/s   first batch {first_batch_seconds:5.2f} s   "
        "CPU {cpu_seconds:6.2f} s   {peak_megabytes:5.0f} MB".format(**cell)
        + (f"   fetched {cell['bytes_fetched'] / 1e6:,.1f} MB" if cell["bytes_fetched"] else "")
    )
