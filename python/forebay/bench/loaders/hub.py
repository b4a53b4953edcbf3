"""Hub 2."""

from pathlib import Path

from forebay.bench.case import Batches, Case
from forebay.bench.loaders import activeloop
from forebay.bench.workloads import Workload

hub = activeloop.import_quietly("hub")


def write(workload: Workload, folder: Path, form: str, to: Path) -> None:
    activeloop.write(hub, workload, folder, to)


def load(case: Case) -> Batches:
    return activeloop.load(hub, case, tobytes=["file"])
