"""Which part of each epoch is this process's."""

import collections
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from forebay import _checks, _launcher, _native

MAX_RANKS = 2**20

_comparisons: collections.Counter[Hashable] = collections.Counter()


@dataclass(frozen=True)
class Part:
    rank: int = 0
    nodes: tuple[int, ...] = (0,)
    """For each rank, the number of its node."""


def numbered(nodes: Sequence[Hashable]) -> tuple[int, ...]:
    """Numbers the nodes by their first ranks. A rank whose node is None is taken to be alone."""
    first: dict[Hashable, int] = {}
    return tuple(
        rank if node is None else first.setdefault(node, rank) for rank, node in enumerate(nodes)
    )


@dataclass(frozen=True)
class Sharing:
    """A loader's arguments on the matter."""

    shuffle: bool
    split: bool | Literal["uneven"] | None
    group: Any
    rank: int | None
    world_size: int | None
    nodes: Sequence[Hashable] | None

    def part(self, may_be_early: bool) -> Part:
        """`may_be_early` allows for a process group that the job has yet to set up."""
        rank, size = _launcher.rank_and_size()
        is_told = any(it is not None for it in (self.group, self.rank, self.world_size, self.nodes))
        if self.split is False:
            return Part()
        if self.split is None and size > 1 and not (self.shuffle or is_told):
            raise ValueError(
                f"this job has {size} ranks, so an unshuffled loader must be told: split=True "
                'gives each rank a part, split="uneven" too but with steps that may differ by '
                "one, and split=False gives each rank everything"
            )
        if self.group is not None:
            rank, size = self._in_group()
        elif self.world_size is not None or self.nodes is not None:
            given = len(self.nodes or ()) if self.world_size is None else self.world_size
            if given != size:
                rank, size = (
                    (0 if given == 1 else None),
                    _checks.integer("world_size", given, 1, MAX_RANKS),
                )
        if self.rank is not None:
            rank = _checks.integer(f"rank, with a world_size of {size},", self.rank, 0, size - 1)
        if rank is None:
            if may_be_early and not is_told:
                return Part()
            raise ValueError(
                f"cannot tell which of {size} ranks this is; "
                "set up torch.distributed, or pass rank="
            )
        return Part(rank, self._nodes(size, is_told))

    def _in_group(self) -> tuple[int, int]:
        if self.rank is not None or self.world_size is not None:
            raise ValueError("pass either group, or rank and world_size")
        _checks.group(self.group)
        return self.group.rank(), self.group.size()

    def _nodes(self, size: int, is_told: bool) -> tuple[int, ...]:
        if self.nodes is not None:
            if isinstance(self.nodes, str) or len(self.nodes) != size:
                raise ValueError(
                    f"nodes must name the node of each of {size} ranks, not {self.nodes!r:.80}"
                )
            return numbered(self.nodes)
        count = _launcher.node_count()
        # Groups may lie differently across the nodes, yet tensor-parallel peers need equal batches.
        if count != 1 and (is_told or not count):
            count = size
        return numbered([rank * count // size for rank in range(size)])

    def compare(self, part: Part, batch_size: int, ours: str) -> None:
        """Raises if another rank has described its loader differently."""
        module = _launcher.distributed()
        group = self.group or (module and module.group.WORLD)
        if (
            len(part.nodes) == 1
            or not group
            or (group.rank(), group.size()) != (part.rank, len(part.nodes))
        ):
            return
        kind = (group.group_name, self.shuffle, batch_size)
        _comparisons[kind] += 1
        first = _launcher.first_said(group, f"{kind}/{_comparisons[kind]}", f"{part.rank} {ours}")
        rank, theirs = first.split(" ", 1)
        if theirs != ours:
            raise _native.DatasetError(
                f"the ranks would repeat some samples and lose others: rank {part.rank} has "
                f"{ours}, but rank {rank} has {theirs}. Give all ranks one seed, and pin a "
                "dataset that is changing with save_index"
            )
