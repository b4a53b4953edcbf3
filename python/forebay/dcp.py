"""torch.distributed.checkpoint over a Checkpointer's tiers, for FSDP2 and other DTensors."""

import io
import os
import pickle
from collections import defaultdict
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadItemType, ReadItem
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from forebay._checkpoint import decode, encode
from forebay._checkpoint.checkpointer import Checkpointer
from forebay._checkpoint.part import file_name
from forebay._checkpoint.run import Save, logger
from forebay._checkpoint.saver import Draft
from forebay._native import CheckpointError, DamagedCheckpointError, GoneError
from forebay._output import dtype_name

__all__ = ["Reader", "Writer", "restore", "save"]

_METADATA = ".metadata.pt"


def save(checkpoints: Checkpointer, step: int, state: dict[str, Any], **options: Any) -> None:
    """`dcp.save` with a `Writer`, which takes the `options`."""
    writer = Writer(checkpoints, step, **options)
    try:
        dcp.save(state, storage_writer=writer, **_group_of(checkpoints))
    except dcp.CheckpointException as error:
        raise writer._give_up(_first_cause(error)) from error


def restore(
    checkpoints: Checkpointer, state: dict[str, Any], step: int | None = None
) -> int | None:
    """`dcp.load` from the last whole save, or from `step`. Returns its step, or else None."""
    passed_over: dict[tuple[int, int], DamagedCheckpointError | GoneError] = {}
    while True:
        reader = Reader(checkpoints, step, _passed_over=passed_over)
        if reader.step is None:
            return None
        try:
            dcp.load(state, storage_reader=reader, **_group_of(checkpoints))
        except dcp.CheckpointException as error:
            cause = _first_cause(error)
            if not isinstance(cause, DamagedCheckpointError | GoneError):
                raise cause from error
            passed_over[reader._save.order] = cause
        else:
            _report_unread(reader, state)
            return reader.step


def _report_unread(reader: "Reader", state: dict[str, Any]) -> None:
    """torch only reads what the state already has."""
    paths = (reader._index["planner"] or {}).values()
    for key, value in state.items():
        is_fresh = isinstance(value, torch.optim.Optimizer) and not value.state
        if is_fresh and any(path[:2] == (key, "state") for path in paths):
            raise CheckpointError(
                f"cannot restore state[{key!r}], which has taken no step yet; use "
                "torch.distributed.checkpoint.state_dict.get_state_dict and set_state_dict"
            )
    if unread := {path[0] for path in paths} - set(map(str, state)):
        logger.warning("step %d also holds %s, which is not restored", reader.step, sorted(unread))


def _group_of(checkpoints: Checkpointer) -> dict[str, Any]:
    return {"process_group": checkpoints._group, "no_dist": checkpoints._process_group() is None}


def _first_cause(error: Any) -> BaseException:
    """Every rank gets the failures of all."""
    causes: list[BaseException] = [cause for cause, _ in error.failures.values()]
    return min(causes, key=lambda it: isinstance(it, DamagedCheckpointError | GoneError))


def _done(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future


def _check_loads(checkpoints: Checkpointer, name: str, content: io.BytesIO) -> None:
    """torch's planner would unpickle whatever the bytes say."""
    try:
        if not checkpoints._allow_pickle:
            torch.load(io.BytesIO(content.getvalue()), "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise CheckpointError(
            f"loading {name} would run code from the file; save plain values and tensors, or give "
            "the Checkpointer allow_pickle=True"
        ) from None


class _Plain:
    """What torch asks of both a writer and a reader, and neither needs."""

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id is not None:
            raise ValueError("the Checkpointer and the step name the checkpoint, not checkpoint_id")

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return False

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan

    def prepare_global_plan(self, plans: Any) -> Any:
        return plans


class Writer(_Plain, dcp.StorageWriter):
    """For one `dcp.save`, which returns once every rank's shards are in memory."""

    def __init__(
        self,
        checkpoints: Checkpointer,
        step: int,
        *,
        persist: bool = True,
        metric: float | None = None,
    ) -> None:
        if checkpoints._single_writer:
            raise ValueError("every rank writes its own shards, so single_writer must be False")
        self._checkpoints, self._arguments = checkpoints, (step, persist, metric)
        self._draft: Draft | None = None
        self._is_coordinator = False

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("forebay.dcp.Writer needs use_collectives=True")
        self._is_coordinator = is_coordinator

    def write_data(self, plan: Any, planner: Any) -> Future[list[WriteResult]]:
        part: dict[str, Any] = {}
        with self._checkpoints._begin(*self._arguments, is_sharded=True) as draft:
            for item in plan.items:
                name, data = item.index.fqn, planner.resolve_data(item)
                if isinstance(data, io.BytesIO):
                    _check_loads(self._checkpoints, name, data)
                    part[name] = [torch.frombuffer(data.getbuffer(), dtype=torch.uint8)]
                else:
                    _, shards = part.setdefault(name, (tuple(item.tensor_data.size), {}))
                    shards[tuple(item.tensor_data.chunk.offsets)] = data.detach()
            rank = draft.saver.team.rank
            draft.add(file_name(rank), encode.snapshot(draft.saver.run, part, "safe"))
            if self._is_coordinator:
                self._draft = draft
            else:
                draft.seal()
        if not self._is_coordinator:
            draft.saver.check()
        return _done([WriteResult(item.index, 0, rank) for item in plan.items])

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        draft, self._draft = self._draft, None
        assert draft, "torch calls write_data first"
        owners = {
            (it.index.fqn, tuple(it.index.offset or ())): it.storage_data
            for own in results
            for it in own
        }

        def describe(name: str, entry: Any) -> Any:
            if isinstance(entry, BytesStorageMetadata):
                return owners[name, ()]
            corners = ((tuple(it.offsets), tuple(it.sizes)) for it in entry.chunks)
            shards = [(corner, size, owners.get((name, corner))) for corner, size in corners]
            return dtype_name(entry.properties.dtype), tuple(entry.size), shards

        with draft:
            entries = {
                name: describe(name, it) for name, it in metadata.state_dict_metadata.items()
            }
            plain = {"entries": entries, "planner": metadata.planner_data}
            draft.add(
                f"rank-{draft.saver.team.rank}{_METADATA}",
                encode.snapshot(draft.saver.run, plain, "safe"),
            )
            draft.seal()
        draft.saver.check()

    def _give_up(self, cause: BaseException) -> BaseException:
        if self._draft:
            self._draft.abandon(cause)
        return cause


class Reader(_Plain, dcp.StorageReader):
    """For `dcp.load` from the last save, or from `step`. Every rank makes one.

    Its `step` is None if nothing was saved yet. Unlike `restore` it cannot go back to an earlier
    step when a shard turns out to be damaged, and raises.
    """

    def __init__(
        self, checkpoints: Checkpointer, step: int | None = None, *, _passed_over: Any = ()
    ) -> None:
        def read_index(save: Save) -> Any:
            if save.order in _passed_over:
                raise _passed_over[save.order]
            name = next((it for it in save.owners if it.endswith(_METADATA)), None)
            if name is None:
                raise CheckpointError(
                    f"step {save.tag} of {save.run.url} is not sharded; read it with restore"
                )
            return decode.Reader(save.read(name), False).load()

        self._checkpoints, self.step = checkpoints, None
        if found := checkpoints._find(checkpoints._team, read_index, step):
            self._save, self._index = found
            self.step = int(self._save.tag)

    def read_metadata(self) -> Metadata:
        if self.step is None:
            raise CheckpointError(
                f"{self._checkpoints} holds no checkpoint; look at the Reader's step first"
            )
        entries: dict[str, Any] = {}
        self._owners: dict[tuple[str, tuple[int, ...]], int] = {}
        for name, entry in self._index["entries"].items():
            if isinstance(entry, int):
                entries[name], self._owners[name, ()] = BytesStorageMetadata(), entry
                continue
            dtype, size, shards = entry
            chunks = [
                ChunkStorageMetadata(torch.Size(corner), torch.Size(its))
                for corner, its, _ in shards
            ]
            entries[name] = TensorStorageMetadata(
                TensorProperties(getattr(torch, dtype)), torch.Size(size), chunks
            )
            self._owners |= {(name, corner): rank for corner, _, rank in shards}
        return Metadata(entries, self._index["planner"], version="1.0.0")

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        pass

    def read_data(self, plan: Any, planner: Any) -> Future[None]:
        by_owner: dict[int, list[ReadItem]] = defaultdict(list)
        for item in plan.items:
            index = item.storage_index
            by_owner[self._owners[index.fqn, tuple(index.offset or ())]].append(item)
        for rank, items in by_owner.items():
            self._read_part(decode.Reader(self._save.read(file_name(rank)), False), items, planner)
        return _done(None)

    def _read_part(self, part: decode.Reader, items: list[ReadItem], planner: Any) -> None:
        wanted = []
        targets: list[Any] = []
        for item in items:
            entry, corner = (
                part.outline[item.storage_index.fqn],
                tuple(item.storage_index.offset or ()),
            )
            is_bytes = item.type == LoadItemType.BYTE_IO
            wanted.append(entry[0] if is_bytes else entry[1][corner])
            targets.append(None if is_bytes else planner.resolve_tensor(item).detach())
        offered = [pair for pair in zip(wanted, targets, strict=True) if pair[1] is not None]
        for item, tensor, target in zip(items, part.tensors(wanted, offered), targets, strict=True):
            if target is None:
                content = io.BytesIO(tensor.numpy().data)
                _check_loads(self._checkpoints, item.storage_index.fqn, content)
                planner.load_bytes(item, content)
                continue
            if tensor is not target:
                for axis, (start, length) in enumerate(
                    zip(item.storage_offsets, item.lengths, strict=True)
                ):
                    tensor = tensor.narrow(axis, start, length)
                target.copy_(tensor)
            planner.commit_tensor(item, target)
