"""How an epoch is drawn: each sample once, by weight, in repeats, or in groups."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from forebay import _checks, _native
from forebay._mix import Mix, datasets_in
from forebay._source import Source, digest
from forebay._state import EACH_ONCE

Weights: TypeAlias = Sequence[float] | Literal["balanced"] | Any

_MOST_SAMPLES = 2**62
# Grouping keeps a table of the epoch.
_MOST_GROUPED = 2**28
_MOST_GROUP_FACTOR = 100


class Sampling:
    """`description` is equal for arguments that draw alike, on any machine."""

    def __init__(
        self,
        source: Source,
        shuffle: bool,
        weights: Weights | None,
        repeats: int,
        samples_per_epoch: int | None,
        aspect_groups: int | None,
    ) -> None:
        samples = self.length = len(source)
        repeats = _checks.integer("repeats", repeats, 1, 2**20)
        if not shuffle and (weights is not None or repeats > 1 or aspect_groups is not None):
            raise ValueError("weights, repeats and aspect_groups need shuffle=True")
        if samples_per_epoch is not None:
            self.length = _checks.integer("samples_per_epoch", samples_per_epoch, 1, _MOST_SAMPLES)
            if not samples:
                raise ValueError(f"cannot draw {self.length} samples from an empty dataset")
        parts = None
        if isinstance(source, Mix) and source.weights:
            if weights is not None:
                raise ValueError("a mix that has weights takes none for its samples")
            parts = list(zip(map(len, source.datasets), source.weights, strict=True))
        elif weights is not None:
            is_named = isinstance(weights, str) and _checks.one_of("weights", weights, ["balanced"])
            weights = _checks.weights(
                "weights", _balanced(source) if is_named else weights, samples
            )
        elif self.length != samples:
            parts = [(samples, 1.0)]
        groups = None
        if aspect_groups is not None:
            _checks.integer(
                "with aspect_groups, the samples of an epoch", self.length, 0, _MOST_GROUPED
            )
            groups = _groups(
                source, _checks.integer("aspect_groups", aspect_groups, 0, _MOST_GROUP_FACTOR)
            )
        self.is_grouped = groups is not None
        self.native = _native.Sampling(
            samples, len=self.length, repeats=repeats, weights=weights, parts=parts, groups=groups
        )
        described: dict[str, Any] = {
            "weights": None if weights is None else digest(weights.astype("<f8").tobytes()),
            "shares": parts and [it[1] for it in parts],
            "repeats": repeats > 1 and repeats,
            "groups": groups and digest(groups),
        }
        self.description = (
            ", ".join(f"{key} {it}" for key, it in described.items() if it) or EACH_ONCE
        )


def _columns(source: Source, names: Sequence[str], purpose: str) -> list[Any]:
    """As floats, with NaN where a sample has no value."""
    import numpy as np

    datasets = datasets_in(source)
    for name in names:
        lacking = (
            it for it in datasets if name not in it.fields or name in it._native.stored_fields
        )
        if (culprit := next(lacking, None) if datasets else source) is not None:
            raise ValueError(f"{purpose} needs the column {name!r}, which {culprit!r} lacks")
    indexes = (it.index for it in datasets)
    parts = [[index[name].cast("float64").to_numpy() for name in names] for index in indexes]
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _balanced(source: Source) -> Any:
    import numpy as np

    (labels,) = _columns(source, ["label"], 'weights="balanced"')
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return np.where(np.isnan(labels), 0, 1 / counts[classes])


def _groups(source: Source, factor: int) -> bytes:
    """torchvision's: the limits lie evenly, on a log scale, from a ratio of 1/2 to 2."""
    import numpy as np

    width, height = _columns(source, ["width", "height"], "aspect_groups")
    limits = 2 ** np.linspace(-1, 1, 2 * factor + 1) if factor else [1.0]
    return bytes(np.searchsorted(limits, width / np.maximum(height, 1), "right").astype(np.uint8))
