"""Every loader that is measured, each in the fastest set-up that we found for it.

An adapter is a module with `load(case)`. One that reads a form of its own also has
`write(workload, folder, form, to)`. Only its own process imports it.
"""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from forebay.bench.case import Batches, Case
from forebay.bench.workloads import Workload


@dataclass(frozen=True)
class Adapter:
    module: str
    package: str
    """Whose version is recorded."""
    form: str = "files"
    like: str | None = None
    """For a peer, the set-up of Forebay that does the same job."""
    lacks: Mapping[str, str] = field(default_factory=dict)
    """Why it cannot do "boxes", "detector", "remote" or "filtering"."""
    has_ranks: bool = True


_FFCV = {"boxes": "its crops do not move boxes", "remote": "it reads only a local file"}
LOADERS = {
    "forebay": Adapter("own", "forebay"),
    "forebay-tars": Adapter("own", "forebay", "tars"),
    "forebay-pack": Adapter("own", "forebay", "pack"),
    "forebay-pack-90": Adapter("own", "forebay", "pack-90"),
    "forebay-cached": Adapter("own", "forebay", "decoded"),
    "pytorch": Adapter("pytorch", "torch", like="forebay"),
    "torchdata": Adapter("torchdata", "torchdata", like="forebay"),
    "dali": Adapter(
        "dali",
        "nvidia-dali-cuda120",
        like="forebay",
        lacks={"detector": "it lacks this crop, and our stand-in for it moves no boxes"},
    ),
    "ray": Adapter("ray", "ray", like="forebay", has_ranks=False),
    "webdataset": Adapter("webdataset", "webdataset", "tars", "forebay-pack"),
    "squirrel": Adapter("squirrel", "squirrel-core", "squirrel", "forebay-pack"),
    "litdata": Adapter(
        "litdata", "litdata", "litdata", "forebay-pack", {"filtering": "it has no filter"}
    ),
    "hub": Adapter("hub", "hub", "hub", "forebay-pack"),
    "deeplake": Adapter("deeplake", "deeplake", "deeplake", "forebay-pack"),
    "ffcv": Adapter("ffcv", "ffcv", "ffcv", "forebay-pack-90", _FFCV),
    "ffcv-raw": Adapter("ffcv", "ffcv", "ffcv-raw", "forebay-cached", _FFCV),
}
PEERS = [name for name, it in LOADERS.items() if it.like]


def start(module: str, case: Case) -> None:
    """Starts what a job would find running, for the adapters that need any."""
    getattr(importlib.import_module(f"{__name__}.{module}"), "start", lambda _: None)(case)


def load(module: str, case: Case) -> Batches:
    batches: Batches = importlib.import_module(f"{__name__}.{module}").load(case)
    return batches


def write(module: str, workload: Workload, folder: Path, form: str, to: Path) -> None:
    importlib.import_module(f"{__name__}.{module}").write(workload, folder, form, to)
