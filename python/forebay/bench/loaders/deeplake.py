"""Deep Lake 3's open loader."""

from pathlib import Path

from forebay.bench.case import Batches, Case
from forebay.bench.loaders import activeloop
from forebay.bench.workloads import Workload

deeplake = activeloop.import_quietly("deeplake")


def write(workload: Workload, folder: Path, form: str, to: Path) -> None:
    activeloop.write(deeplake, workload, folder, to)


def load(case: Case) -> Batches:
    return activeloop.load(deeplake, case, decode_method={"file": "tobytes"})
