"""Copies one rank's part of a step, less the tensors that equal rank 0's.

There are two rounds: the early tensors at once, and with overlap the late ones on a thread. Ranks
talk only on the trainer's own thread, after each round.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch

from forebay import _native
from forebay._checkpoint import encode, overlap, staging
from forebay._checkpoint.saver import Draft


def file_name(rank: int) -> str:
    return f"rank-{rank}.pt"


class Part:
    def __init__(self, draft: Draft, shares: bool) -> None:
        self._draft, self._team = draft, draft.saver.team
        self._lends = shares and self._team.rank == 0
        self._borrows = shares and self._team.rank > 0

    def copy(self, gather: Callable[[list[Any]], Any], mode: encode.Mode, overlaps: bool) -> None:
        saver = self._draft.saver
        objects: list[Any] = []
        try:
            tree = gather(objects)
            late = overlap.Late(objects) if overlaps else None
            addresses = late.addresses if late else None
            self._snapshot = snapshot = encode.snapshot(
                saver.run, tree, mode, addresses, self._team.size > 1
            )
            if not self._borrows:
                self._draft.place(snapshot)
            staging.take(snapshot, late=False)
        except BaseException:
            self._lend_nothing(False, True)
            raise
        self._talk(late=False)
        if late is None:
            self._end(lambda: None)
            return
        if self._borrows:
            staging.keep_copies(snapshot)
        self._start(late)

    def _start(self, late: overlap.Late) -> None:
        snapshot, failures = self._snapshot, []
        marks = staging.mark(snapshot, late=True)
        late.watch(snapshot)

        def check() -> None:
            late.check(snapshot, self._draft.tag)

        def in_background() -> None:
            try:
                for device in marks:
                    # A new thread is on GPU 0, where every rank would then open a context.
                    torch.cuda.set_device(device)
                staging.take(snapshot, True, marks)
                if not self._borrows:
                    self._end(check)
            except BaseException as error:
                failures.append(error)

        def finish() -> None:
            thread.join()
            with self._draft:
                if failures:
                    self._lend_nothing(True)
                    raise failures[0]
                self._talk(late=True)
                if self._borrows:
                    self._end(check, marks)

        thread = threading.Thread(target=in_background, name="forebay-copy")
        thread.start()
        self._draft.saver.unfinished = finish
        overlap.hold_steps_for(self._draft.saver)

    def _talk(self, late: bool) -> None:
        key = self._draft.key(f"digests-{late}")
        if self._lends:
            self._team.post(key, self._snapshot.digests())
        elif self._borrows:
            self._snapshot.borrow(self._team.fetch(key) or b"")

    def _lend_nothing(self, *rounds: bool) -> None:
        for late in rounds if self._lends else ():
            self._team.post(self._draft.key(f"digests-{late}"), b"-")

    def _end(self, check: Callable[[], None], marks: Any = None) -> None:
        snapshot: _native.Snapshot = self._snapshot
        if self._borrows:
            # So far it has only summed.
            self._draft.place(snapshot)
            staging.take(snapshot, late=False)
            staging.take(snapshot, True, marks)
        check()
        self._draft.add_taken(file_name(self._team.rank), snapshot)
        self._draft.seal()
