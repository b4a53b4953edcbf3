"""WebDataset, which streams remote shards through signed URLs."""

import json
from typing import Any

import webdataset

from forebay.bench import records
from forebay.bench.case import Batches, Case
from forebay.bench.loaders import samples


def _urls(case: Case) -> list[str]:
    keys = sorted(records.keys(case.source))
    if not case.is_remote:
        return [f"{case.source}/{key}" for key in keys]
    client, (bucket, prefix) = records.s3_client(), records.bucket_and_prefix(case.source)
    places = ({"Bucket": bucket, "Key": prefix + key} for key in keys)
    return [client.generate_presigned_url("get_object", it) for it in places]


def load(case: Case) -> Batches:
    urls, make = _urls(case), samples.maker(case.workload)

    def note(sample: dict[str, bytes]) -> Any:
        return json.loads(sample["json"]) if case.workload.has_boxes else int(sample["cls"])

    stream = webdataset.WebDataset(
        urls, shardshuffle=len(urls), empty_check=False, nodesplitter=webdataset.split_by_node
    )
    if case.condition:
        stream = stream.select(lambda it: case.workload.keeps(note(it)))
    stream = stream.shuffle(samples.SHUFFLE_BUFFER).map(lambda it: make(it["jpg"], note(it)))
    return samples.data_loader(stream, case.batch_size, case.workers, collate_fn=samples.collate)
