"""Forebay."""

import torch  # noqa: F401  Like every peer, it has its imports behind it when the clock starts.

import forebay
from forebay.bench.case import Batches, Case
from forebay.bench.workloads import INSTANCES


def load(case: Case) -> Batches:
    is_coco = case.workload.has_boxes and case.form in ("files", "decoded")
    dataset = forebay.Dataset(f"{case.source}/{INSTANCES}" if is_coco else case.source)
    return forebay.Loader(
        dataset.filter(case.condition) if case.condition else dataset,
        case.batch_size,
        shuffle=True,
        transform=case.workload.transform(),
        decoded_cache=case.form == "decoded",
        threads=case.threads,
    )
