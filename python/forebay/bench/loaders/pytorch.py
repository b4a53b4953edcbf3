"""DataLoader over loose files, which s3torchconnector fetches if they are remote."""

import os
from collections.abc import Callable
from typing import Any

from torch.utils.data import Dataset, DistributedSampler

from forebay.bench import records
from forebay.bench.case import Batches, Case
from forebay.bench.loaders import samples

# Each waits for one remote file at a time, so it takes many.
_REMOTE_FACTOR = 8


def _connector(source: str, keys: list[str]) -> Callable[[int], bytes]:
    from s3torchconnector import S3ClientConfig, S3MapDataset

    endpoint = os.environ.get("AWS_ENDPOINT_URL")
    objects = S3MapDataset.from_objects(
        [f"{source}/{key}" for key in keys],
        region=records.s3_client().meta.region_name,
        endpoint=endpoint,
        s3client_config=S3ClientConfig(force_path_style=bool(endpoint)),
    )
    return lambda number: objects[number].read()


class _Files(Dataset[Any]):
    def __init__(self, case: Case) -> None:
        listed = records.listed(case.workload, case.source, bool(case.condition))
        keys, self._notes = map(list, zip(*listed, strict=True))
        if case.is_remote:
            self._read = _connector(case.source, keys)
        else:
            read = records.reader(case.source)
            self._read = lambda number: read(keys[number])
        self._make = samples.maker(case.workload)

    def __len__(self) -> int:
        return len(self._notes)

    def __getitem__(self, number: int) -> Any:
        return self._make(self._read(number), self._notes[number])


def load(case: Case) -> Batches:
    files = _Files(case)
    return samples.data_loader(
        files,
        case.batch_size,
        case.workers * (_REMOTE_FACTOR if case.is_remote else 1),
        collate_fn=samples.collate,
        sampler=DistributedSampler(files) if case.ranks > 1 else None,
    )
