"""What all transforms are, and the containers that choose among them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from forebay import _checks, _native
from forebay.transforms import _arguments

Branches: TypeAlias = tuple[
    Literal["all", "shuffled", "one_of", "by_epoch"], list[tuple[float, list[Any]]]
]
"""How a container chooses, and each list of steps with its weight or its first epoch."""

_LAST_EPOCH = 2**53


class Transform(ABC):
    """A transform that runs natively."""

    @abstractmethod
    def __post_init__(self) -> None:
        """Checks the arguments, so that a wrong one is reported on the line that gave it."""


class Leaf(Transform):
    def __post_init__(self) -> None:
        self._compile()

    @abstractmethod
    def _compile(self) -> Any: ...


class Container(Transform):
    """Stands for other steps."""

    def __post_init__(self) -> None:
        self._branches()

    @abstractmethod
    def _branches(self) -> Branches: ...


class Compose:
    """Several steps as one. A plain list does the same."""

    def __init__(self, transforms: "Steps") -> None:
        self.transforms: list[Any] = []
        if isinstance(transforms, Compose):
            self.transforms = list(transforms.transforms)
        elif isinstance(transforms, list | tuple):
            self.transforms = [step for part in transforms for step in Compose(part).transforms]
        elif isinstance(transforms, type) and issubclass(transforms, Transform):
            raise TypeError(f"a transform must be an instance: write {transforms.__name__}(...)")
        elif isinstance(transforms, Transform | _native.Transform) or callable(transforms):
            self.transforms = [transforms]
        else:
            raise TypeError(
                f"a transform must be one of Forebay's or a callable, not {transforms!r}"
            )

    def __repr__(self) -> str:
        return f"Compose({self.transforms!r})"


Step: TypeAlias = Transform | Compose | Callable[[Any], Any]
Steps: TypeAlias = Step | Sequence["Steps"]


def sometimes(p: float, *steps: Any) -> Branches:
    chance = _arguments.probability(p)
    return "one_of", [(chance, Compose(steps).transforms), (1 - chance, [])]


def walk(steps: Sequence[Any]) -> Iterator[Any]:
    """The steps, and all that they stand for."""
    for step in steps:
        yield step
        if isinstance(step, Container):
            for _, branch in step._branches()[1]:
                yield from walk(branch)


@dataclass
class Branching(Container):
    """A container that is no user's."""

    branches: Branches

    def _branches(self) -> Branches:
        return self.branches


@dataclass
class RandomApply(Container):
    """Applies all `transforms` with probability `p`."""

    transforms: Steps
    p: float = 0.5

    def _branches(self) -> Branches:
        return sometimes(self.p, self.transforms)


@dataclass
class RandomChoice(Container):
    """Applies one of `transforms`, by the weights `p` if they are given."""

    transforms: Sequence[Steps]
    p: Sequence[float] | None = None

    def _branches(self) -> Branches:
        count = len(self.transforms)
        weights = _checks.weights("p", [1] * count if self.p is None else self.p, count).tolist()
        options = zip(weights, self.transforms, strict=True)
        return "one_of", [(weight, Compose(it).transforms) for weight, it in options if weight]


@dataclass
class RandomOrder(Container):
    """Applies all `transforms` in a random order."""

    transforms: Sequence[Steps]

    def _branches(self) -> Branches:
        return "shuffled", [(0, Compose(it).transforms) for it in self.transforms]


@dataclass
class ByEpoch(Container):
    """Takes the transforms of the last stage that has begun, as in `{0: small, 20: large}`."""

    stages: Mapping[int, Steps]

    def _branches(self) -> Branches:
        if not isinstance(self.stages, Mapping) or 0 not in self.stages:
            raise ValueError(
                f"stages must be a dict by first epoch, from 0, not {self.stages!r:.80}"
            )
        epochs = sorted(_checks.integer("an epoch", it, 0, _LAST_EPOCH) for it in self.stages)
        return "by_epoch", [(it, Compose(self.stages[it]).transforms) for it in epochs]


@dataclass(init=False)
class Views(Transform):
    """Makes several images of each sample from one decode. A batch then holds a list of them.

    It comes first in its list, and the steps after it are applied to each view.
    """

    views: list[list[Any]]

    def __init__(self, *views: Steps) -> None:
        self.views = [Compose(it).transforms for it in views]
        self.__post_init__()

    def __post_init__(self) -> None:
        if len(self.views) < 2:
            raise ValueError("Views takes each view as an argument, and at least two")
