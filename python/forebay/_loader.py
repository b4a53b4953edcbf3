"""The loader."""

import functools
import logging
import operator
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

from forebay import _checks, _fields, _launcher, _native, _state
from forebay._callables import PythonSteps
from forebay._dataset import Dataset
from forebay._ingest import Shard
from forebay._output import NumpyOutput, TorchOutput
from forebay._position import Position
from forebay._split import Part, Sharing
from forebay._stats import Stats
from forebay._steps import compile_steps
from forebay.transforms import Compose, Step

_logger = logging.getLogger("forebay")

_MAX_COUNT = 2**31 - 1
_MAX_THREADS = 1024


class Loader:
    """Iterates over a dataset in batches, which native threads prepare ahead of the loop.

    Order and augmentation depend only on the dataset, the seed, the epoch and the position. Each
    new iteration starts the next epoch. A batch that you keep is never overwritten.

    Args:
        dataset: The samples. A shard is never split again, and a whole one stays whole.
        batch_size: Samples in a batch of one rank.
        shuffle: Whether each epoch has its own random order.
        seed: Fixes the orders and the augmentations.
        transform: A list of `forebay.transforms` and Python callables.
        fields: What a batch holds, from `dataset.fields`. By default the format's usual ones.
        as_dict: Whether a batch is a dict by field, rather than a tuple.
        drop_last: Whether a short last batch is left out.
        split: Whether ranks share each epoch. In a distributed job a shuffled loader does, and
            an unshuffled one must be told. "uneven" lets their steps differ by one.
        group: The data-parallel process group, if that is not the whole job.
        rank: With `world_size`, overrides what torch.distributed or the launcher says.
        nodes: For each rank, any name for its node. All ranks must pass the same list.
        threads: By default, this process's share of the cores.
        on_error: "skip" logs and counts bad samples. A shuffled loader puts another sample in the
            place of each, and an unshuffled one gives a shorter batch.
        decode: "fast" lets the JPEG decoder scale down, which changes pixels a little.
        decoded_cache: "auto" keeps decoded pixels if they fit a quarter of this rank's memory.
        device: Where batches are delivered, such as "cuda".
        output: The library of the batches.
        channels_last: Whether images lie in memory as NHWC. Their shape stays NCHW.
        apply_exif_orientation: Whether images are turned upright.
        prefetch: Batches made ahead. By default three, and more of small ones.
        masks: Whether detection targets have masks.
        crowds: Whether detection targets keep crowds, which evaluation needs and training does not.
    """

    def __init__(
        self,
        dataset: Dataset | Shard,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        transform: Step | Sequence[Step] | None = None,
        fields: Sequence[str] | None = None,
        as_dict: bool = False,
        drop_last: bool = False,
        split: bool | Literal["uneven"] | None = None,
        group: Any = None,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        decode: Literal["exact", "fast"] = "exact",
        decoded_cache: bool | Literal["auto"] = "auto",
        device: Any = None,
        output: Literal["torch", "numpy"] = "torch",
        *,
        nodes: Sequence[Hashable] | None = None,
        channels_last: bool = False,
        apply_exif_orientation: bool = False,
        prefetch: int | None = None,
        masks: bool = False,
        crowds: bool = False,
    ) -> None:
        self._is_uneven = _checks.one_of("split", split, (None, True, False, "uneven")) == "uneven"
        self._sharing = Sharing(bool(shuffle), split, group, rank, world_size, nodes)
        if isinstance(dataset, Shard):
            self._sharing = Sharing(bool(shuffle), True, None, dataset.rank, None, dataset.nodes)
            dataset = dataset.dataset
        if not isinstance(dataset, Dataset):
            raise TypeError(
                f"dataset must be a forebay.Dataset or Shard, not a {type(dataset).__name__}"
            )
        self._dataset = dataset
        self._batch_size = _checks.integer("batch_size", batch_size, 1, _MAX_COUNT)
        self._seed = _checks.integer("seed", seed, 0, _checks.MAX_SEED)
        self._fields = _fields.check(fields, dataset._native)
        if masks and "target" not in self._fields:
            raise ValueError(
                f'masks=True needs the field "target", but the fields are {self._fields}'
            )
        self._as_dict = as_dict
        is_torch = _checks.one_of("output", output, ("torch", "numpy")) == "torch"
        arrays = (TorchOutput if is_torch else NumpyOutput)(channels_last)
        steps: Sequence[Any] = [] if transform is None else Compose(transform).transforms
        self._device = None
        if device is not None and str(device) != "cpu":
            if not is_torch:
                raise ValueError(f'device={device!r} needs output="torch"')
            from forebay._device import Device

            self._device = Device(device, steps, self._fields)
            steps = self._device.cpu_steps
        self._steps = compile_steps(steps, dataset._native, self._fields, arrays)
        self._position = Position()
        self._reported_rows: set[int] = set()

        _checks.one_of("decoded_cache", decoded_cache, ("auto", True, False))
        if threads is not None:
            threads = _checks.integer("threads", threads, 1, _MAX_THREADS)
        if prefetch is not None:
            prefetch = _checks.integer("prefetch", prefetch, 1, _MAX_COUNT)
        self._build = functools.partial(
            _native.Loader,
            dataset._native,
            # The collector cannot see native references, and a callable may refer to this loader.
            [weakref.proxy(it) if isinstance(it, PythonSteps) else it for it in self._steps],
            self._fields,
            batch_size=self._batch_size,
            shuffle=bool(shuffle),
            seed=self._seed,
            drop_last=bool(drop_last),
            threads=threads,
            prefetch=prefetch,
            skip_bad_samples=_checks.one_of("on_error", on_error, ("raise", "skip")) == "skip",
            fast_decode=_checks.one_of("decode", decode, ("exact", "fast")) == "fast",
            decoded_cache=None if decoded_cache == "auto" else bool(decoded_cache),
            apply_exif=bool(apply_exif_orientation),
            channels_last=bool(channels_last),
            masks=bool(masks),
            crowds=bool(crowds),
        )
        self._take(self._sharing.part(may_be_early=True))
        ends_in_python = self._steps and isinstance(self._steps[-1], PythonSteps)
        self._makers = [
            arrays.collate
            if kind == "images" and ends_in_python
            else _fields.maker(field, kind, dataset._native, arrays)
            for field, kind in zip(self._fields, self._native.field_kinds, strict=True)
        ]

    def _take(self, part: Part) -> None:
        split = _native.Split(part.rank, part.nodes, self._is_uneven)
        self._native = self._build(split=split, local_ranks=_launcher.local_ranks())
        self._part, self._job, self._is_compared = part, _launcher.rank_and_size(), False
        self._check_rest(0)

    def _follow_job(self, may_be_early: bool = False) -> None:
        """Trainers often set up the process group only after the loader has been made."""
        job = _launcher.rank_and_size()
        if job != self._job or job[0] is None:
            if (part := self._sharing.part(may_be_early)) != self._part:
                self._take(part)
            self._job = job

    def _check_rest(self, handed_out: int) -> None:
        steps, _, left_out = self._native.steps(handed_out)
        ranks, rest = len(self._part.nodes), len(self._dataset) - handed_out
        size = self._batch_size
        cause = f"{rest} samples do not give {ranks} ranks equal steps at a batch size of {size}"
        if left_out and not self._sharing.shuffle:
            raise ValueError(f'{cause}; pass split="uneven"')
        if left_out and not steps:
            _logger.warning("%s, so the epoch ends without them", cause)

    @property
    def dataset(self) -> Dataset:
        return self._dataset

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def fields(self) -> list[str]:
        return list(self._fields)

    @property
    def epoch(self) -> int:
        """The epoch of the latest iteration, or the one that has been set or restored since."""
        return self._position.epoch

    @property
    def sampler(self) -> Self:
        """The loader itself, for code that calls `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration run this epoch: from a position restored in it, or whole."""
        self._position.set_epoch(_checks.integer("epoch", epoch, 0, _state.MAX_EPOCH))

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed out so far, as plain values equal on every rank."""
        return _state.write(self._identity(), self._position.now)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from there, with any ranks and any batch size."""
        mark = _state.read(self._identity(), state_dict)
        self._position.restore(mark, is_finished=0 < mark.samples == len(self._dataset))

    def _identity(self) -> dict[str, Any]:
        return _state.identity(
            self._seed, self._sharing.shuffle, self._dataset._fingerprint, len(self._dataset)
        )

    def stats(self) -> Stats:
        """Where the time went, and how long the loop waited."""
        return Stats(**self._native.stats())

    def __len__(self) -> int:
        """This rank's steps in a whole epoch."""
        self._follow_job(may_be_early=True)
        return self._native.steps(0)[0]

    def __iter__(self) -> Iterator[Any]:
        batches = self._batches()
        # Starts the threads, and ensures that dropping the iterator runs its `finally`.
        next(batches)
        return batches

    def _batches(self) -> Iterator[Any]:
        self._follow_job()
        position, epoch = self._position, None
        iteration = position.begin(is_distributed=max(self._job[1], len(self._part.nodes)) > 1)
        try:
            if iteration.start.samples or not self._sharing.shuffle:
                self._check_rest(iteration.start.samples)
            epoch = self._native.start(*iteration.start)
            deliveries = self._deliveries(epoch)
            yield None
            if iteration.is_outdated:
                # As with DataLoader, an epoch that is set before the first batch still counts.
                epoch.close()
                yield from self
                return
            for values, samples in self._device.ahead(deliveries) if self._device else deliveries:
                position.advance(iteration, samples)
                if not self._is_compared and iteration.counts:
                    self._compare_with_other_ranks()
                yield (
                    dict(zip(self._fields, values, strict=True)) if self._as_dict else tuple(values)
                )
            position.finish(iteration, len(self._dataset))
            if failure := self._native.take_cache_failure():
                _logger.warning("%s; what it lacks is fetched again", failure)
            if not self._is_compared:
                self._compare_with_other_ranks()
        finally:
            position.drop(iteration)
            if epoch:
                epoch.close()

    def _deliveries(self, epoch: _native.Epoch) -> Iterator[tuple[list[Any], int]]:
        # A rank that passed over an empty batch would fall out of step.
        keeps_empty = len(self._part.nodes) > 1 and not self._is_uneven
        # A `for` loop would take a transform's StopIteration for the end of the epoch.
        while delivery := epoch.next():
            values, count, skipped, samples = delivery
            for row, message in skipped:
                if row not in self._reported_rows:
                    self._reported_rows.add(row)
                    _logger.warning("skipping a sample: %s", message)
            if count or keeps_empty:
                yield list(map(operator.call, self._makers, values)), samples

    def _compare_with_other_ranks(self) -> None:
        """Not for a peek, which one rank may take alone."""
        self._is_compared = True
        if len(self._part.nodes) > 1 and _launcher.distributed():
            text = "{length} samples with fingerprint {fingerprint}, and seed {seed}"
            ours = text.format_map(self._identity())
            self._sharing.compare(self._part, self._batch_size, ours)
