"""The storage layer of a machine-learning training job."""

from forebay import transforms
from forebay._callables import sample_seed
from forebay._dataset import Dataset
from forebay._ingest import Ingest, Shard, Worker
from forebay._loader import Loader
from forebay._native import VERSION as __version__  # noqa: N811
from forebay._native import DatasetError, ForebayError, SampleError, StoreError
from forebay._stats import Stats

__all__ = [
    "Dataset",
    "DatasetError",
    "ForebayError",
    "Ingest",
    "Loader",
    "SampleError",
    "Shard",
    "Stats",
    "StoreError",
    "Worker",
    "__version__",
    "sample_seed",
    "transforms",
]
