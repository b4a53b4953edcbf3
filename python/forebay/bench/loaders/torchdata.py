"""torchdata's nodes over loose files, on threads, which were faster than its processes."""

from typing import Any

from torch.utils.data import DistributedSampler
from torchdata import nodes

from forebay.bench import records
from forebay.bench.case import Batches, Case
from forebay.bench.loaders import samples

_DOWNLOADS = 32


def load(case: Case) -> Batches:
    listed: Any = records.listed(case.workload, case.source, bool(case.condition))
    read, make = records.reader(case.source), samples.maker(case.workload)

    def fetch(number: int) -> tuple[bytes, records.Note]:
        return read(listed[number][0]), listed[number][1]

    def batch_of(items: list[Any]) -> Any:
        return samples.collate(
            [make(*it) for it in (items if case.is_remote else map(fetch, items))]
        )

    node = nodes.SamplerWrapper(DistributedSampler(listed, case.ranks, case.rank))
    if case.is_remote:
        node = nodes.ParallelMapper(node, fetch, _DOWNLOADS, in_order=False)
    node = nodes.Batcher(node, case.batch_size, drop_last=False)
    loader: Batches = nodes.Loader(
        nodes.ParallelMapper(node, batch_of, case.workers, in_order=False)
    )
    return loader
