"""Takes storages into a snapshot. Those on a GPU pass through a little pinned memory."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from forebay import _native

# Two of these take turns: one is filled over PCIe while the other is copied on.
HALF = 32 * _native.PIECE

Wanted = tuple[int, torch.UntypedStorage, int, int]
_Load = list[tuple[int, int, torch.Tensor, int]]
"""What fills a half: each a storage's number, an offset in it, those bytes and their place."""


def as_bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def mark(snapshot: _native.Snapshot, late: bool) -> dict[torch.device, Any]:
    """An event for each GPU, which comes once the work that is queued now has been done."""
    devices = {storage.device for _, storage, _, _ in snapshot.wanted(late, False)}
    return {it: torch.cuda.current_stream(it).record_event() for it in devices if it.type == "cuda"}


def take(
    snapshot: _native.Snapshot, late: bool, marks: dict[torch.device, Any] | None = None
) -> None:
    marks = mark(snapshot, late) if marks is None else marks
    snapshot.take(late)
    elsewhere = snapshot.wanted(late, False)
    for device in dict.fromkeys(storage.device for _, storage, _, _ in elsewhere):
        stage(snapshot, [it for it in elsewhere if it[1].device == device], marks.get(device))


def keep_copies(snapshot: _native.Snapshot) -> None:
    """Of the early storages that are still wanted, so that they can be taken later."""
    for number, storage, start, end in snapshot.wanted(False, True) + snapshot.wanted(False, False):
        snapshot.replace(number, as_bytes(storage)[start:end].to("cpu", copy=True))


def probe(wanted: list[Wanted]) -> dict[torch.device, torch.Tensor]:
    """Some bytes from all over each storage, gathered on its own device."""
    samples: dict[torch.device, list[torch.Tensor]] = {}
    for _, storage, start, end in wanted:
        # An odd step, so that it meets every byte of a number.
        samples.setdefault(storage.device, []).append(
            as_bytes(storage)[start : end : (end - start) // 128 | 1]
        )
    return {device: torch.cat(own) for device, own in samples.items()}


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def stage(snapshot: _native.Snapshot, wanted: list[Wanted], ready: Any = None) -> None:
    """The storages lie on one device. On a GPU, the copies start when the event `ready` comes."""
    stream = _side_stream(wanted[0][1].device) if ready is not None else None
    if stream:
        stream.wait_event(ready)
    # torch keeps pinned memory for the next save.
    halves = torch.empty(2, HALF, dtype=torch.uint8, device="cpu", pin_memory=bool(stream))
    filling: list[tuple[torch.Tensor, list[tuple[int, int, int, int]], Any]] = []

    def drain() -> None:
        half, pieces, filled = filling.pop(0)
        if filled is not None:
            filled.synchronize()
        snapshot.feed(half, pieces)

    for turn, load in enumerate(_loads(wanted)):
        half, pieces = halves[turn % 2], []
        with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
            for number, offset, source, at in load:
                half[at : at + len(source)].copy_(source, non_blocking=bool(stream))
                pieces.append((number, offset, at, at + len(source)))
        filling.append((half, pieces, stream.record_event() if stream else None))
        if len(filling) == 2:
            drain()
    while filling:
        drain()


def _loads(wanted: list[Wanted]) -> Iterator[_Load]:
    load: _Load = []
    used = 0
    for number, storage, start, end in wanted:
        source, offset = as_bytes(storage)[start:end], 0
        while offset < len(source):
            left, room = len(source) - offset, HALF - used
            size = left if left <= room else room - room % _native.PIECE
            if size == 0:
                yield load
                load, used = [], 0
                continue
            load.append((number, offset, source[offset : offset + size], used))
            offset, used = offset + size, used + size
    yield load
