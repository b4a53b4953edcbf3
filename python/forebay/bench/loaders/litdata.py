"""LitData's chunks, which hold the files as they are."""

import itertools
import json
import os
from pathlib import Path

from forebay.bench import records
from forebay.bench.case import Batches, Case
from forebay.bench.loaders import samples
from forebay.bench.workloads import Workload

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
import litdata

# Its client has no setting for a server without TLS, as MinIO is here.
if os.environ.get("AWS_ENDPOINT_URL", "").startswith("http:"):
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True


def write(workload: Workload, folder: Path, form: str, to: Path) -> None:
    shards = list(records.shards(workload, folder))
    cache = litdata.streaming.Cache(str(to), chunk_size=len(shards[0]))
    for number, (path, note) in enumerate(itertools.chain(*shards)):
        cache[number] = path.read_bytes(), json.dumps(note)
    cache.done()
    cache.merge()


def load(case: Case) -> Batches:
    make = samples.maker(case.workload)
    stream = litdata.StreamingDataset(
        case.source,
        cache_dir=str(case.cache / "litdata") if case.is_remote else None,
        shuffle=True,
        drop_last=False,
        max_pre_download=8,
        transform=lambda it: make(it[0], json.loads(it[1])),
    )
    loader: Batches = litdata.StreamingDataLoader(
        stream,
        batch_size=case.batch_size,
        num_workers=case.workers,
        persistent_workers=case.workers > 0,
        collate_fn=samples.collate,
    )
    return loader
