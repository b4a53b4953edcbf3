"""Reads the values of an archive. Nothing in the file is run unless `allow_pickle` says so."""

import codecs
import collections
import io
import pickle
from collections.abc import Callable, Iterable
from typing import Any, cast

import torch
from torch import _weights_only_unpickler

from forebay import _native
from forebay._checkpoint import values
from forebay._native import CheckpointError, DamagedCheckpointError, StoredTensor

_PICKLE, _BORROWING_PICKLE = "data.pkl", "borrowing.pkl"

# A part of what `torch.load(weights_only=True)` allows. The rest goes to torch's unpickler.
_PLAIN: dict[str, Any] = {
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    "__builtin__.set": set,
    "__builtin__.complex": complex,
    "_codecs.encode": codecs.encode,
    "torch.Size": torch.Size,
    "torch.device": torch.device,
    **{str(it): it for it in vars(torch).values() if type(it) is torch.dtype},
}


def unpickle(
    content: bytes, storage_of: Callable[[str], torch.UntypedStorage], allow_pickle: bool
) -> Any:
    def persistent_load(description: tuple[str, Any, str, str, int]) -> Any:
        _, kind, key, _, _ = description
        dtype = torch.uint8 if kind is torch.UntypedStorage else kind._dtype
        return torch.TypedStorage(wrap_storage=storage_of(key), dtype=dtype, _internal=True)

    base: Any = pickle.Unpickler if allow_pickle else _weights_only_unpickler.Unpickler
    kind = type("Unpickler", (base,), {"persistent_load": staticmethod(persistent_load)})
    value = kind(io.BytesIO(content), encoding="utf-8").load()
    # Wrong indices in a sparse tensor could reach any memory.
    with torch.sparse.check_sparse_tensor_invariants():
        torch._utils._validate_loaded_sparse_tensors()
    return value


class Reader:
    """`outline` is the saved tree, in which tensors may be `StoredTensor`s that are not read yet.

    `lender` opens rank 0's archive, if this one has left storages to it.
    """

    def __init__(
        self,
        archive: _native.Archive,
        allow_pickle: bool,
        lender: Callable[[], _native.Archive] | None = None,
    ) -> None:
        self._archives = [archive]
        self._pickle: _native.Pickle | None = None
        self._is_marked = False
        try:
            self.outline = self._revived(self._outline(allow_pickle, lender))
        except pickle.UnpicklingError as error:
            remedy = "" if allow_pickle else "; if you trust the file, pass allow_pickle=True"
            raise CheckpointError(f"cannot load {archive.url}: {error}{remedy}") from None

    def _outline(self, allow_pickle: bool, lender: Callable[[], _native.Archive] | None) -> Any:
        (archive,) = self._archives
        name = _PICKLE if archive.size_of(_BORROWING_PICKLE) is None else _BORROWING_PICKLE
        if archive.size_of(name) is None:
            # torch.save's format from before it wrote archives.
            file = io.BytesIO(archive.fetched().whole())
            return torch.load(file, "cpu", weights_only=not allow_pickle)
        if name == _BORROWING_PICKLE:
            if lender is None:
                raise CheckpointError(f"{archive.url} is whole only with the rank-0.pt beside it")
            self._archives.append(lender())
        content = archive.record(name)
        self._is_marked = values.MARK.encode() in content
        if parsed := _native.Pickle.parse(content):
            self._stored = parsed.tensors()
            try:
                outline = parsed.build(self._stored, _PLAIN)
            except NotImplementedError:
                pass
            else:
                self._pickle = parsed
                return outline
        storages: dict[str, torch.UntypedStorage] = {}

        def storage_of(key: str) -> torch.UntypedStorage:
            if key not in storages:
                content = self._empty(f"data/{key}")
                self._read([(f"data/{key}", content, True)])
                storages[key] = content.untyped_storage()
            return storages[key]

        return unpickle(content, storage_of, allow_pickle)

    def is_borrowed(self, stored: StoredTensor) -> bool:
        return self._archives[0].size_of(stored.record) is None

    def load(self, targets: Iterable[tuple[StoredTensor, torch.Tensor]] = ()) -> Any:
        """The saved tree. Where it can, it reads into the targets, and has them in the tree."""
        if self._pickle is None:
            return self.outline
        return self._revived(self._pickle.build(self.tensors(self._stored, targets), _PLAIN))

    def _revived(self, tree: Any) -> Any:
        return values.revive(tree) if self._is_marked else tree

    def tensors(
        self, wanted: list[StoredTensor], targets: Iterable[tuple[StoredTensor, torch.Tensor]] = ()
    ) -> list[torch.Tensor]:
        if self._pickle is None:
            # The outline already has the tensors.
            return cast(list[torch.Tensor], wanted)
        # What has not been verified yet must not reach a live tensor.
        is_verified = not any(archive.is_remote for archive in self._archives)
        offered = [(it, live, self._size(it.record)) for it, live in targets if is_verified]
        fitting = _native.Pickle.fitting(offered)
        made = {stored.number: live for stored, live in fitting}
        reads = {stored.record: (stored.record, live, False) for stored, live in fitting}
        for stored in wanted:
            if stored.number in made:
                continue
            record = stored.record
            size = self._size(record)
            if not stored.lies_within(size):
                raise DamagedCheckpointError(
                    f"{self._archives[0].url} is damaged: {record} is short"
                )
            if record not in reads and stored.fills(size):
                tensor = torch.empty_strided(
                    stored.shape, stored.strides, dtype=stored.dtype, device="cpu"
                )
                reads[record] = (record, tensor, True)
            else:
                if record not in reads:
                    reads[record] = (record, self._empty(record), True)
                tensor = _view(reads[record][1], stored)
            if stored.is_parameter:
                tensor = torch.nn.Parameter(tensor, stored.requires_grad)
            elif stored.requires_grad:
                tensor.requires_grad_()
            made[stored.number] = tensor
        self._read(list(reads.values()))
        torch.autograd.graph.increment_version([live for _, live in fitting])
        return [made[stored.number] for stored in wanted]

    def _size(self, record: str) -> int:
        for archive in self._archives:
            if (size := archive.size_of(record)) is not None:
                return size
        raise DamagedCheckpointError(f"{self._archives[0].url} is damaged: it lacks {record}")

    def _empty(self, record: str) -> torch.Tensor:
        return torch.empty(self._size(record), dtype=torch.uint8, device="cpu")

    def _read(self, reads: list[tuple[str, torch.Tensor, bool]]) -> None:
        own, *lenders = self._archives
        for lender in lenders:
            lender.read([it for it in reads if own.size_of(it[0]) is None])
            reads = [it for it in reads if own.size_of(it[0]) is not None]
        own.read(reads)


def _view(record: torch.Tensor, stored: StoredTensor) -> torch.Tensor:
    """`record` may itself begin somewhere within its storage."""
    start = record.storage_offset() * record.element_size() // stored.dtype.itemsize
    empty = torch.empty(0, dtype=stored.dtype, device="cpu")
    return empty.set_(record.untyped_storage(), start + stored.offset, stored.shape, stored.strides)


def moved(tree: Any, map_location: Any) -> Any:
    """Moves the tensors of a loaded tree, which are all on the CPU, as torch.load would have."""
    if map_location is None:
        return tree
    if callable(map_location):
        # One storage is asked about, as all come from the CPU and look alike to a callable.
        asked = map_location(torch.UntypedStorage(0), "cpu")
        map_location = "cpu" if asked is None else asked.device
    device = map_location.get("cpu", "cpu") if isinstance(map_location, dict) else map_location
    if torch.device(device).type == "cpu":
        return tree
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda it: it.to(device), tree)
