"""The loader."""

import itertools
import logging
import operator
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from forebay import _checks, _fields, _launcher, _native
from forebay._callables import PythonSteps, dtype_name
from forebay._dataset import Dataset
from forebay._output import NumpyOutput, TorchOutput
from forebay._stats import Stats
from forebay.transforms import Compose, RandomSizedBBoxSafeCrop, Step, ToDtype, Transform

_logger = logging.getLogger("forebay")

_MAX_COUNT = 2**31 - 1
_MAX_THREADS = 1024


class Loader:
    """Iterates over a dataset in batches, which native threads prepare ahead of the loop.

    Order and augmentation depend only on the dataset, the seed, the epoch and the position. Each
    new iteration starts the next epoch. A batch that you keep is never overwritten.

    Args:
        dataset: The samples.
        batch_size: Samples in a batch.
        shuffle: Whether each epoch has its own random order.
        seed: Fixes the orders and the augmentations.
        transform: A list of `forebay.transforms` and Python callables.
        fields: What a batch holds, from `dataset.fields`. By default the format's usual ones.
        as_dict: Whether a batch is a dict by field, rather than a tuple.
        drop_last: Whether a short last batch is left out.
        threads: By default, this process's share of the cores.
        on_error: "skip" logs and counts bad samples. A shuffled loader puts another sample in the
            place of each, and an unshuffled one gives a shorter batch.
        decode: "fast" lets the JPEG decoder scale down, which changes pixels a little.
        decoded_cache: "auto" keeps decoded pixels if they fit a quarter of this rank's memory.
        output: The library of the batches.
        channels_last: Whether images lie in memory as NHWC. Their shape stays NCHW.
        apply_exif_orientation: Whether images are turned upright.
        prefetch: Batches made ahead. By default three, and more of small ones.
        masks: Whether detection targets have masks.
        crowds: Whether detection targets keep crowds, which evaluation needs and training does not.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        transform: Step | Sequence[Step] | None = None,
        fields: Sequence[str] | None = None,
        as_dict: bool = False,
        drop_last: bool = False,
        *,
        threads: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        decode: Literal["exact", "fast"] = "exact",
        decoded_cache: bool | Literal["auto"] = "auto",
        output: Literal["torch", "numpy"] = "torch",
        channels_last: bool = False,
        apply_exif_orientation: bool = False,
        prefetch: int | None = None,
        masks: bool = False,
        crowds: bool = False,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise TypeError(f"dataset must be a forebay.Dataset, not a {type(dataset).__name__}")
        self._dataset = dataset
        self._batch_size = _checks.integer("batch_size", batch_size, 1, _MAX_COUNT)
        self._fields = _fields.check(fields, dataset._native)
        if masks and "target" not in self._fields:
            raise ValueError(
                f'masks=True needs the field "target", but the fields are {self._fields}'
            )
        self._as_dict = as_dict
        is_torch = _checks.one_of("output", output, ("torch", "numpy")) == "torch"
        self._output = (TorchOutput if is_torch else NumpyOutput)(channels_last)
        self._steps = self._compile([] if transform is None else Compose(transform).transforms)
        self._epoch = 0
        self._epoch_has_started = False
        self._reported_rows: set[int] = set()

        _checks.one_of("decoded_cache", decoded_cache, ("auto", True, False))
        if threads is not None:
            threads = _checks.integer("threads", threads, 1, _MAX_THREADS)
        if prefetch is not None:
            prefetch = _checks.integer("prefetch", prefetch, 1, _MAX_COUNT)
        self._native = _native.Loader(
            dataset._native,
            # The collector cannot see native references, and a callable may refer to this loader.
            [weakref.proxy(it) if isinstance(it, PythonSteps) else it for it in self._steps],
            self._fields,
            batch_size=self._batch_size,
            shuffle=bool(shuffle),
            seed=_checks.integer("seed", seed, 0, _checks.MAX_SEED),
            drop_last=bool(drop_last),
            threads=threads,
            prefetch=prefetch,
            skip_bad_samples=_checks.one_of("on_error", on_error, ("raise", "skip")) == "skip",
            fast_decode=_checks.one_of("decode", decode, ("exact", "fast")) == "fast",
            decoded_cache=None if decoded_cache == "auto" else bool(decoded_cache),
            apply_exif=bool(apply_exif_orientation),
            channels_last=bool(channels_last),
            local_ranks=_launcher.local_ranks(),
            masks=bool(masks),
            crowds=bool(crowds),
        )
        ends_in_python = self._steps and isinstance(self._steps[-1], PythonSteps)
        self._makers = [
            self._output.collate
            if kind == "images" and ends_in_python
            else _fields.maker(field, kind, dataset._native, self._output)
            for field, kind in zip(self._fields, self._native.field_kinds, strict=True)
        ]

    def _compile(self, steps: Sequence[Any]) -> list[_native.Transform | PythonSteps]:
        wants_bfloat16 = any(
            isinstance(it, ToDtype) and dtype_name(it.dtype) == "bfloat16" for it in steps
        )
        if wants_bfloat16 and not isinstance(self._output, TorchOutput):
            raise ValueError('NumPy has no bfloat16; use float16, or output="torch"')
        if steps and "image" not in self._dataset.fields:
            raise ValueError(
                f"transforms are for images, but the fields are {self._dataset.fields}"
            )
        uses_boxes = "target" in self._fields or any(
            isinstance(it, RandomSizedBBoxSafeCrop) for it in steps
        )
        has_boxes = uses_boxes and self._dataset._native.has_boxes
        compiled: list[_native.Transform | PythonSteps] = []
        for is_native, run in itertools.groupby(steps, lambda step: isinstance(step, Transform)):
            if is_native:
                compiled.extend(step._compile() for step in run)
            else:
                compiled.append(PythonSteps(list(run), self._output, has_boxes))
        return compiled

    @property
    def dataset(self) -> Dataset:
        return self._dataset

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def epoch(self) -> int:
        """The epoch of the latest iteration, or the one that `set_epoch` has chosen since."""
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration run this epoch."""
        self._epoch = _checks.integer("epoch", epoch, 0, 2**63 - 1)
        self._epoch_has_started = False

    def stats(self) -> Stats:
        """Where the time went, and how long the loop waited."""
        return Stats(**self._native.stats())

    def __len__(self) -> int:
        return len(self._native)

    def __iter__(self) -> Iterator[Any]:
        self._epoch += self._epoch_has_started
        self._epoch_has_started = True
        return self._batches(self._native.start(self._epoch))

    def _batches(self, epoch: _native.Epoch) -> Iterator[Any]:
        try:
            # A `for` loop would take a transform's StopIteration for the end of the epoch.
            while delivery := epoch.next():
                values, skipped = delivery
                for row, message in skipped:
                    if row not in self._reported_rows:
                        self._reported_rows.add(row)
                        _logger.warning("skipping a sample: %s", message)
                if values:
                    batch = map(operator.call, self._makers, values)
                    yield (
                        dict(zip(self._fields, batch, strict=True))
                        if self._as_dict
                        else tuple(batch)
                    )
        finally:
            epoch.close()
