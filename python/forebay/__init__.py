"""The storage layer of a machine-learning training job."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from forebay import transforms
from forebay._callables import sample_seed
from forebay._dataset import Dataset
from forebay._ingest import Ingest, Shard, Worker
from forebay._loader import Loader
from forebay._mix import Mix, mix
from forebay._native import VERSION as __version__  # noqa: N811
from forebay._native import (
    CheckpointError,
    DamagedCheckpointError,
    DatasetError,
    ForebayError,
    SampleError,
    StoreError,
)
from forebay._phase import phase
from forebay._sampler import BatchSampler
from forebay._stats import Stats
from forebay._tokens import Tokens
from forebay._wrapped import Wrapped, wrap

if TYPE_CHECKING:
    from forebay._checkpoint.checkpointer import Checkpointer

__all__ = [
    "BatchSampler",
    "CheckpointError",
    "Checkpointer",
    "DamagedCheckpointError",
    "Dataset",
    "DatasetError",
    "ForebayError",
    "Ingest",
    "Loader",
    "Mix",
    "SampleError",
    "Shard",
    "Stats",
    "StoreError",
    "Tokens",
    "Worker",
    "Wrapped",
    "__version__",
    "mix",
    "phase",
    "sample_seed",
    "transforms",
    "wrap",
]


def __getattr__(name: str) -> Any:
    """What needs torch or another framework is imported when it is first used."""
    if name == "Checkpointer":
        return import_module("forebay._checkpoint.checkpointer").Checkpointer
    if name in ("dcp", "deepspeed", "lightning", "nebula", "ray", "transformers"):
        return import_module(f"forebay.{name}")
    raise AttributeError(f"module 'forebay' has no attribute {name!r}")
