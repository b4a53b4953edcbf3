"""Ray Data on a cluster of one node. It is spared splitting: one consumer takes everything."""

import contextlib
import json
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from forebay.bench import records
from forebay.bench.case import Batches, Case
from forebay.bench.loaders import samples
from forebay.bench.ray_cluster import ray_cluster
from forebay.bench.servers import LOOPBACK

_CLUSTER = contextlib.ExitStack()


def start(case: Case) -> None:
    _CLUSTER.enter_context(ray_cluster(1, case.threads))
    import ray.data

    ray.init(_node_ip_address=LOOPBACK, logging_level="ERROR", log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    logging.getLogger("ray.data").setLevel("ERROR")


class _Epochs:
    def __init__(self, case: Case) -> None:
        import ray.data

        workload, source, self._case = case.workload, case.source, case
        notes = dict(records.listed(workload, source, bool(case.condition)))

        def make_batch(batch: dict[str, Any]) -> dict[str, Any]:
            make, keys = samples.maker(workload), (it.split("/")[-2:] for it in batch["path"])
            made = map(make, batch["bytes"], (notes["/".join(it)] for it in keys))
            images, own = samples.collate(list(made))
            own = np.array(list(map(json.dumps, own))) if workload.has_boxes else own.numpy()
            return {"image": images.numpy(), "note": own}

        files = ray.data.read_binary_files(
            [f"{source}/{key}" for key in notes] if case.condition else f"{source}/",
            include_paths=True,
            file_extensions=["jpg", "jpeg", "png"],
            shuffle="files",
            override_num_blocks=8 * case.threads,
        )
        self._dataset = files.map_batches(make_batch, batch_size=max(64, case.batch_size))

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        has_boxes = self._case.workload.has_boxes
        for batch in self._dataset.iter_batches(batch_size=self._case.batch_size):
            notes = list(map(json.loads, batch["note"])) if has_boxes else batch["note"]
            yield torch.from_numpy(batch["image"]), notes if has_boxes else torch.tensor(notes)


def load(case: Case) -> Batches:
    return _Epochs(case)
