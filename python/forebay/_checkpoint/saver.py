"""One rank's saves: files go into the memory tier under a tag, and a persister takes them on."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, Self

from forebay import _native
from forebay._checkpoint import staging
from forebay._checkpoint.ending import Ending
from forebay._checkpoint.run import logger, order_of
from forebay._checkpoint.team import Team, wait_until
from forebay._native import CheckpointError

MOST_IN_MEMORY = 1000
LONGEST_INTERVAL = 365 * 24 * 3600
# A shorter wait for storage is not worth a message.
_NOTICEABLE = 0.05


@dataclass(frozen=True)
class Policy:
    keep_in_memory: int = 2
    persist_interval: float = 0
    retention: dict[str, Any] = field(
        default_factory=lambda: {"best": 0, "higher_is_better": False}
    )
    memory_limit: int | None = None


class Saver:
    """Every rank of the team makes the same calls."""

    def __init__(self, run: _native.Run, team: Team, policy: Policy) -> None:
        self.run, self.team, self._policy = run, team, policy
        self._writer: _native.Writer | None = None
        self._claim: tuple[int, int] | None = None
        self._sequence, self._process = 0, os.getpid()
        self._durable: str | None = None
        self._warning: str | None = None
        self._why_closed: str | None = None
        # The last save, until rank 0 has seen that every rank came to it.
        self._unconfirmed: Draft | None = None
        # Ends a save that is still being copied.
        self.unfinished: Callable[[], None] | None = None
        self._failure: Exception | None = None
        self._ending = Ending(self, handles_sigterm=policy.persist_interval > 0)

    @property
    def writer(self) -> _native.Writer:
        assert self._writer, "only a draft asks"
        return self._writer

    @property
    def durable(self) -> str | None:
        """The tag of the last save that is committed."""
        return self._writer.durable() if self._writer else self._durable

    @property
    def is_spent(self) -> bool:
        return self._why_closed is not None or self._process != os.getpid()

    def begin(self, tag: str | None, persist: bool = True, **header: Any) -> "Draft":
        """A rank other than 0 may leave the tag to rank 0."""
        if self._process != os.getpid():
            raise CheckpointError(f"a forked child cannot save to its parent's {self.run.url}")
        if self._why_closed:
            raise CheckpointError(f"cannot save to {self.run.url}: {self._why_closed}")
        self.finish()
        self._recover()
        self._sequence += 1
        (generation, token), leading_tag = (
            self._lead(str(tag)) if self.team.rank == 0 else self._follow(tag or "this checkpoint")
        )
        if self._writer is None:
            policy = self._policy
            self._writer = self.run.writer(
                (generation, token),
                self.team.rank,
                policy.keep_in_memory,
                policy.persist_interval,
                json.dumps(policy.retention),
                policy.memory_limit,
            )
        self._ending.watch()
        header["id"] = {"generation": generation, "sequence": self._sequence, "token": token}
        header |= {"tag": leading_tag, "ranks": self.team.size, "time": int(time.time())}
        draft = self._unconfirmed = Draft(
            self, self._sequence, leading_tag, json.dumps(header), persist
        )
        self.team.arrive(draft.key("arrivals"))
        if tag not in (None, leading_tag):
            with draft:
                raise CheckpointError(
                    f"rank {self.team.rank} saves {tag}, but rank 0 saves {leading_tag}; "
                    "every rank must make the same saves"
                )
        return draft

    def _recover(self) -> None:
        if self._writer and self._writer.is_deleted():
            try:
                self._writer.is_settled()
            except CheckpointError as error:
                self._failure = error
            self._writer.close(False)
            self._writer = None
        elif self._unconfirmed and self._unconfirmed.is_open:
            # A signal handler is saving in the middle of a save.
            self._unconfirmed.abandon(CheckpointError("a later save has interrupted it"))

    def _lead(self, tag: str) -> tuple[tuple[int, int], str]:
        key = f"{self._sequence}/start"
        try:
            self._confirm()
            if self._claim is None:
                self._ending.displace_others()
                self._claim = self.run.claim()
        except BaseException as error:
            self.team.post(key, json.dumps([None, f"rank 0 cannot save: {error}"]))
            raise
        self.team.post(key, json.dumps([self._claim, tag]))
        # Every rank has begun the last save, and so is done with the one before.
        old = ("start", "arrivals", "digests-False", "digests-True")
        self.team.forget(*(f"{self._sequence - 2}/{it}" for it in old))
        return self._claim, tag

    def _follow(self, tag: str) -> tuple[tuple[int, int], str]:
        if self._writer is None:
            self._ending.displace_others()
        start = self.team.fetch(f"{self._sequence}/start")
        claim, text = json.loads(start) if start else (None, self._stayed_away("rank 0", tag))
        if claim is None:
            raise CheckpointError(text)
        return (claim[0], claim[1]), text

    def _confirm(self) -> None:
        draft, self._unconfirmed = self._unconfirmed, None
        if draft and self.team.rank == 0:
            absent = self.team.absent(draft.key("arrivals"), self.team.timeout)
            if absent:
                with draft:
                    raise CheckpointError(self._stayed_away(absent, draft.tag))

    def _stayed_away(self, ranks: str, tag: str) -> str:
        return (
            f"{ranks} did not save {tag} to {self.run.url}, so it is not committed; call save on "
            "every rank, or on one with single_writer=True"
        )

    def finish(self) -> None:
        """A failure is kept for the next `check`."""
        unfinished, self.unfinished = self.unfinished, None
        if unfinished and self._process == os.getpid():
            try:
                unfinished()
            except Exception as error:
                logger.error("%s", error)
                self._failure = error

    def check(self) -> None:
        """Raises what has gone wrong in the background."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure
        if self._writer:
            self._writer.check()
            self._warn()

    def _warn(self) -> None:
        last, self._warning = self._warning, self.writer.warning()
        if self._warning not in (None, last):
            logger.warning("%s", self._warning)

    def await_storage(self, is_done: Callable[[], object], says: str | None = None) -> None:
        def look() -> object:
            if is_done():
                return True
            # Raises if waiting is in vain.
            self.writer.is_settled()
            self._warn()
            return False

        self.writer.hurry()
        if not wait_until(look, _NOTICEABLE):
            if says:
                logger.warning("%s", says)
            wait_until(look)

    def hurry(self, seconds: float = 0) -> None:
        """For a signal handler, which must neither talk to other ranks nor raise."""
        try:
            if self._writer and self._process == os.getpid():
                self._writer.hurry()
                wait_until(self._writer.is_settled, seconds)
        except (OSError, _native.ForebayError) as error:
            logger.error("%s", error)

    def wait(self) -> None:
        if self._process != os.getpid():
            return
        self.finish()
        try:
            self._confirm()
        finally:
            if self._writer:
                self.await_storage(self._writer.is_settled)
        self.check()

    def close(self, frees: bool = True, because: str = "it is closed") -> None:
        """Unless it `frees` the memory, that stays for a restart."""
        try:
            if frees or self.team.size == 1:
                self.wait()
            else:
                # After a crash the other ranks may be stuck until this one is gone.
                self.hurry(self.team.timeout)
        finally:
            self._durable, self._why_closed = self.durable, self._why_closed or because
            writer, self._writer = self._writer, None
            if writer and self._process == os.getpid():
                writer.close(frees)
            self._ending.forget()


class Draft:
    """A save under way. An exception that leaves a `with` gives it up, on every rank."""

    def __init__(self, saver: Saver, sequence: int, tag: str, header: str, persist: bool) -> None:
        self.saver, self.tag, self.order = saver, tag, order_of(json.loads(header))
        self._sequence, self._header, self._persist = sequence, header, persist
        self._has_room, self.is_open, self.is_abandoned = False, True, False

    def key(self, name: str) -> str:
        return f"{self._sequence}/{name}"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is not None:
            self.abandon(error)

    def abandon(self, cause: BaseException) -> None:
        self.is_open, self.is_abandoned = False, True
        self.saver.writer.abandon(self._header, str(cause) or repr(cause))

    def _await_room(self, is_found: Callable[[], bool]) -> None:
        says = f"saving {self.tag} waits: storage at {self.saver.run.url} has fallen behind"
        for is_done in (is_found,) if self._has_room else (self.saver.writer.make_room, is_found):
            if not is_done():
                self.saver.await_storage(is_done, says)
        self._has_room = True

    def place(self, snapshot: _native.Snapshot) -> None:
        size = snapshot.plan()
        self._await_room(lambda: self.saver.writer.place(snapshot, size))

    def add(self, name: str, snapshot: _native.Snapshot) -> None:
        """Copies a snapshot that has nothing late."""
        self.place(snapshot)
        staging.take(snapshot, late=False)
        self.add_taken(name, snapshot)

    def add_taken(self, name: str, snapshot: _native.Snapshot) -> None:
        if self.is_open:
            self.saver.writer.add(name, snapshot)

    def add_bytes(self, name: str, content: bytes) -> None:
        self._await_room(lambda: self.saver.writer.add_bytes(name, content))

    def seal(self) -> None:
        if self.is_open:
            self._await_room(lambda: True)
            self.saver.writer.seal(self._header, self._persist)
            self.is_open = False

    def remove_tag(self) -> None:
        """In place of a save, deletes its tag once all saves before are durable."""
        self.saver.writer.remove(self._header)
        self.is_open = False
