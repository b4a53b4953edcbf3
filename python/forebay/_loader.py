"""The loader."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal

from forebay import _checks, _fields
from forebay._dataset import Dataset
from forebay._epochs import MAX_COUNT, Deliveries, Epochs
from forebay._ingest import Shard
from forebay._mix import Mix
from forebay._native_engine import NativeEngine
from forebay._output import NumpyOutput, TorchOutput
from forebay._position import Mark
from forebay._sampling import Weights
from forebay._source import Source
from forebay._stats import Stats
from forebay._steps import Recipe
from forebay._wrapped import Wrapped
from forebay._wrapped_engine import WrappedEngine
from forebay.transforms._base import Steps

if TYPE_CHECKING:
    from forebay._device import Device

_MAX_THREADS = 1024


class Loader(Epochs):
    """Iterates over a dataset in batches, which native threads prepare ahead of the loop.

    Order and augmentation depend only on the dataset, the seed, the epoch and the position. Each
    new iteration starts the next epoch. A batch that you keep is never overwritten.

    Args:
        dataset: The samples. A shard is never split again, and a whole one stays whole.
        batch_size: Samples in a batch of one rank.
        shuffle: Whether each epoch has its own random order.
        seed: Fixes the orders and the augmentations.
        transform: A list of `forebay.transforms`, torchvision's and other callables, or a Compose.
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
        tokenizer: Is called with the texts of each batch, and its result takes their place.
        weights: One for each sample, or "balanced" for the classes. Samples are then drawn by them.
        repeats: Each sample that is drawn comes this often in a row, each time augmented anew.
        samples_per_epoch: By default the dataset's length.
        aspect_groups: Each step holds images of one group of aspect ratios, of 2 * this + 2.
    """

    def __init__(
        self,
        dataset: Source | Shard,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        transform: Steps | None = None,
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
        tokenizer: Callable[[list[str]], Any] | None = None,
        weights: Weights | None = None,
        repeats: int = 1,
        samples_per_epoch: int | None = None,
        aspect_groups: int | None = None,
    ) -> None:
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            seed,
            drop_last,
            split,
            group,
            rank,
            world_size,
            nodes=nodes,
            weights=weights,
            repeats=repeats,
            samples_per_epoch=samples_per_epoch,
            aspect_groups=aspect_groups,
        )
        source = self._dataset
        is_torch = _checks.one_of("output", output, ("torch", "numpy")) == "torch"
        arrays = (TorchOutput if is_torch else NumpyOutput)(channels_last)
        is_skipping = _checks.one_of("on_error", on_error, ("raise", "skip")) == "skip"
        if threads is not None:
            threads = _checks.integer("threads", threads, 1, _MAX_THREADS)
        if prefetch is not None:
            prefetch = _checks.integer("prefetch", prefetch, 1, MAX_COUNT)
        self._engine: NativeEngine | WrappedEngine
        self._fields: list[str] = []
        if isinstance(source, Wrapped):
            if any([transform, fields, as_dict, tokenizer, is_skipping, masks, crowds]):
                raise ValueError(
                    "a wrapped dataset makes its own samples, so the loader takes no transform, "
                    "fields, as_dict, tokenizer, on_error, masks or crowds"
                )
            target = _device(device, is_torch, Recipe(None), [])
            self._engine = WrappedEngine(source, arrays.collate, target, threads, prefetch)
            return

        assert isinstance(source, Dataset | Mix)
        fields = self._fields = _fields.choose(source, fields, tokenizer is not None)
        if masks and "target" not in fields:
            raise ValueError(f'masks=True needs the field "target", but the fields are {fields}')
        _checks.one_of("decoded_cache", decoded_cache, ("auto", True, False))
        options = {
            "threads": threads,
            "prefetch": prefetch,
            "skip_bad_samples": is_skipping,
            "fast_decode": _checks.one_of("decode", decode, ("exact", "fast")) == "fast",
            "decoded_cache": None if decoded_cache == "auto" else bool(decoded_cache),
            "apply_exif": bool(apply_exif_orientation),
            "channels_last": bool(channels_last),
            "masks": bool(masks),
            "crowds": bool(crowds),
        }
        recipe = Recipe(transform)
        # Before the recipe is compiled, as a device may take over its end.
        target = _device(device, is_torch, recipe, fields)
        self._engine = NativeEngine(
            source, self._course, fields, as_dict, recipe, tokenizer, arrays, target, options
        )

    @property
    def fields(self) -> list[str]:
        return list(self._fields)

    def stats(self) -> Stats:
        """Where the time went, and how long the loop waited."""
        return self._engine.stats()

    def __iter__(self) -> Iterator[Any]:
        return self._iterate(self._start)

    def _start(self, mark: Mark) -> AbstractContextManager[Deliveries]:
        if isinstance(self._engine, WrappedEngine):
            return self._engine.start(self._course.rest(*mark))
        # A rank that passed over an empty batch would fall out of step.
        keeps_empty = len(self._part.nodes) > 1 and not self._is_uneven
        return self._engine.start(self._course, mark, keeps_empty)


def _device(device: Any, is_torch: bool, recipe: Recipe, fields: Sequence[str]) -> "Device | None":
    if device is None or str(device) == "cpu":
        return None
    if not is_torch:
        raise ValueError(f'device={device!r} needs output="torch"')
    from forebay._device import Device

    return Device(device, recipe, fields)
