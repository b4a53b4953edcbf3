"""DALI's CPU pipeline, which decodes only the crop. Its batches reach torch without a copy."""

from collections.abc import Iterator
from typing import Any

from nvidia.dali import Pipeline, fn, math, types
from torch.utils.dlpack import from_dlpack

from forebay.bench import records
from forebay.bench.case import Batches, Case
from forebay.bench.workloads import EROSION


class _Epochs:
    def __init__(self, case: Case) -> None:
        workload, self._batch_size = case.workload, case.batch_size
        listed = records.listed(workload, case.source, bool(case.condition))
        self._samples = len(listed) // case.ranks
        self._pipeline = Pipeline(case.batch_size, case.threads, device_id=None, seed=0)
        keys, notes = map(list, zip(*listed, strict=True))
        with self._pipeline:
            outputs: Any = fn.readers.file(
                file_root=case.source,
                files=keys,
                labels=[it["image_id"] for it in notes] if workload.has_boxes else notes,
                shuffle_after_epoch=True,
                pad_last_batch=True,
                dont_use_mmap=True,
                shard_id=case.rank,
                num_shards=case.ranks,
            )
            files, labels = outputs
            if workload.has_boxes:
                images = _safe_crops(files, labels, notes)
            elif workload.crops:
                images = fn.decoders.image_random_crop(
                    files,
                    random_area=[0.08, 1.0],
                    random_aspect_ratio=[3 / 4, 4 / 3],
                    num_attempts=10,
                )
            else:
                images = fn.decoders.image(files)
            if workload.crops:
                images = fn.resize(
                    images, size=[workload.side] * 2, interp_type=types.INTERP_LINEAR
                )
            images = fn.crop_mirror_normalize(
                images,
                dtype=types.FLOAT,
                output_layout="CHW",
                mean=[255 * value for value in workload.mean],
                std=[255 * value for value in workload.std],
                mirror=fn.random.coin_flip(),
            )
            self._pipeline.set_outputs(images, labels)
        self._pipeline.build()

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for left in range(self._samples, 0, -self._batch_size):
            images, labels = (from_dlpack(output.as_tensor()) for output in self._pipeline.run())
            yield images[:left], labels[:left, 0]


def _safe_crops(files: Any, image_ids: Any, notes: list[records.Note]) -> Any:
    """DALI has no such crop, so arithmetic makes one. It is spared moving the boxes."""

    def edge(side: int, outermost: Any) -> Any:
        values = [
            outermost((box[side] / it["size"][side % 2] for box in it["boxes"]), default=side // 2)
            for it in notes
        ]
        keys = [it["image_id"] for it in notes]
        return math.clamp(fn.lookup_table(image_ids, keys=keys, values=values), 0.0, 1.0)

    start, end = fn.cat(edge(0, min), edge(1, min)), fn.cat(edge(2, max), edge(3, max))
    margin = (end - start) * (EROSION / 2)
    start = (start + margin) * fn.random.uniform(range=(0, 1), shape=2)
    end = 1 - (1 - end + margin) * fn.random.uniform(range=(0, 1), shape=2)
    return fn.decoders.image_slice(files, start, end - start)


def load(case: Case) -> Batches:
    return _Epochs(case)
