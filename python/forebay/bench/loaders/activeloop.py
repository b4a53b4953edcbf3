"""What Hub and its successor Deep Lake have in common."""

import importlib
import itertools
import json
import os
import sys
from pathlib import Path
from typing import Any
from unittest import mock

from forebay.bench import records
from forebay.bench.case import Batches, Case
from forebay.bench.loaders import samples
from forebay.bench.workloads import Workload


def import_quietly(name: str) -> Any:
    """Without its check for updates, its usage reports, and its files in the user's home."""
    os.environ["BUGGER_OFF"] = "true"
    sys.modules[f"{name}.util.check_latest_version"] = mock.Mock()
    with mock.patch.dict(os.environ, HOME=os.getcwd()):
        importlib.import_module(f"{name}.integrations.pytorch.dataset")
    return sys.modules[name]


def write(library: Any, workload: Workload, folder: Path, to: Path) -> None:
    shards = list(records.shards(workload, folder))
    size = sum(path.stat().st_size for path, _ in shards[0])
    codec = "png" if workload.codec == "png" else "jpeg"
    with library.empty(str(to)) as dataset:
        # Workers are dealt whole chunks, so a small dataset needs smaller ones than the default.
        chunk = min(8 << 20, max(size, 4 * max(it.stat().st_size for it, _ in shards[0])))
        dataset.create_tensor("file", "image", sample_compression=codec, max_chunk_size=2 * chunk)
        dataset.create_tensor("note", "text" if workload.has_boxes else "class_label")
        for path, note in itertools.chain(*shards):
            stored = json.dumps(note) if workload.has_boxes else note
            dataset.append({"file": library.read(str(path)), "note": stored})


def load(library: Any, case: Case, **options: Any) -> Batches:
    """`dataset.pytorch` shuffles by passing each sample between processes, which is slower than
    its own iterable in a plain DataLoader."""
    make, endpoint = samples.maker(case.workload), os.environ.get("AWS_ENDPOINT_URL")
    keys = {"creds": {"endpoint_url": endpoint}} if case.is_remote and endpoint else {}
    dataset = library.load(case.source, read_only=True, verbose=False, **keys)

    def note(stored: Any) -> records.Note:
        value = stored if isinstance(stored, str) else stored[0]
        return json.loads(value) if case.workload.has_boxes else int(value)

    if case.condition:
        notes = map(note, dataset.note.numpy(aslist=True))
        dataset = dataset[[row for row, it in enumerate(notes) if case.workload.keeps(it)]]
    stream = library.integrations.pytorch.dataset.TorchDataset(
        dataset,
        tensors=["file", "note"],
        transform=lambda it: make(it["file"], note(it["note"])),
        num_workers=case.workers,
        shuffle=True,
        **options,
    )
    return samples.data_loader(stream, case.batch_size, case.workers, collate_fn=samples.collate)
