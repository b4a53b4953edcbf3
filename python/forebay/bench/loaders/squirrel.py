"""Squirrel's messagepack shards, without the gzip that would gain nothing on JPEGs."""

from pathlib import Path

from squirrel.driver import MessagepackDriver
from squirrel.iterstream.torch_composables import SplitByRank, SplitByWorker, TorchIterable

from forebay.bench import records
from forebay.bench.case import Batches, Case
from forebay.bench.loaders import samples
from forebay.bench.workloads import Workload


def write(workload: Workload, folder: Path, form: str, to: Path) -> None:
    store = MessagepackDriver(str(to)).store
    for number, shard in enumerate(records.shards(workload, folder)):
        items = [{"file": path.read_bytes(), "note": note} for path, note in shard]
        store.set(items, f"{number:06}", compression=None)


def load(case: Case) -> Batches:
    make = samples.maker(case.workload)
    stream = MessagepackDriver(case.source).get_iter(
        # So that the workers need not list them.
        keys_iterable=sorted(it.removesuffix(".gz") for it in records.keys(case.source)),
        key_hooks=[SplitByRank, SplitByWorker],
        max_workers=4 if case.is_remote else 1,
        shuffle_item_buffer=samples.SHUFFLE_BUFFER,
        get_kwargs={"compression": None},
    )
    if case.condition:
        stream = stream.filter(lambda it: case.workload.keeps(it["note"]))
    stream = stream.map(lambda it: make(it["file"], it["note"]))
    stream = stream.compose(TorchIterable, enforce_rank_check=False, enforce_worker_check=False)
    return samples.data_loader(stream, case.batch_size, case.workers, collate_fn=samples.collate)
