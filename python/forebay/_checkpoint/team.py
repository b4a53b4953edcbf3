"""The little that ranks tell each other.

It goes through the process group's key-value store, so that no message can be mistaken for one of
the job's own collectives, and every wait has an end.
"""

import json
import time
import uuid
from collections.abc import Callable
from typing import Any

from forebay import _launcher, _native
from forebay._checkpoint.run import logger
from forebay._native import CheckpointError

# How much longer than `rank_timeout` a rank waits where the others may well be busy.
_PATIENCE = 10


def wait_until(is_done: Callable[[], object], seconds: float = float("inf")) -> bool:
    start = time.monotonic()
    while not is_done():
        waited = time.monotonic() - start
        if waited > seconds:
            return False
        time.sleep(min(max(waited / 50, 0.0002), 0.05))
    return True


def whole_job(group: Any = None) -> Any:
    """`group`, or else the default one. None in a job of one process."""
    module = _launcher.distributed()
    group = module.group.WORLD if group is None and module else group
    return group if group is not None and group.size() > 1 else None


def insist_on_one_writer(group: Any, url: str, remedy: str) -> None:
    """Two would take the location from each other."""
    if group := whole_job(group):
        own = str(group.rank())
        first = _launcher.first_said(group, f"{url}/writer", own)
        if first != own:
            raise CheckpointError(f"ranks {first} and {own} both save to {url}; {remedy}")


class AbsentError(CheckpointError):
    """Some ranks have not come."""


class Team:
    """The ranks of `group`, or without one this process alone. Every rank must make it."""

    def __init__(
        self, run: _native.Run, group: Any = None, purpose: str = "", is_patient: bool = True
    ) -> None:
        self.rank: int = group.rank() if group else 0
        self.size: int = group.size() if group else 1
        self.timeout = run.rank_timeout
        self._url, self._exchanges = run.url, 0
        self._store = group and group.get_group_store()
        if group:
            # Rank 0 is the one that is late, with its logs and its validation.
            is_patient = is_patient or (self.rank > 0 and purpose == "save")
            self._meet(purpose, (_PATIENCE if is_patient else 1) * self.timeout)

    def _meet(self, purpose: str, seconds: float) -> None:
        """Agrees on a new prefix, as the store may hold keys from before a restart."""
        place, own = f"forebay/{self._url}/{purpose}/", uuid.uuid4().hex
        self._prefix = f"{place}{own}/"
        if self.rank == 0:
            self._store.set(place, own)
            self.arrive("meeting")
            absent = self.absent("meeting", seconds)
            self.post("met", "" if absent else self._store.get(self._prefix + "names"))
        else:
            absent = "" if wait_until(lambda: self._has_met(place, own), seconds) else "rank 0"
        if absent:
            raise AbsentError(
                f"{absent} did not come to {purpose} {self._url}; every rank of the "
                "group must, but for a save with single_writer=True"
            )

    def _has_met(self, place: str, own: str) -> bool:
        leader = self._store.get(place).decode() if self._store.check([place]) else None
        met = self._prefix + "met"
        if self._store.check([met]) and own.encode() in self._store.get(met):
            return True
        if leader and self._prefix != f"{place}{leader}/":
            self._prefix = f"{place}{leader}/"
            self._store.append(self._prefix + "names", own)
            self.arrive("meeting")
        return False

    def post(self, key: str, value: bytes | str) -> None:
        if self.size > 1:
            self._store.set(self._prefix + key, value)

    def fetch(self, key: str, more_seconds: float = 0) -> bytes | None:
        """None if nobody posts it in time."""
        key, seconds = self._prefix + key, _PATIENCE * self.timeout + more_seconds
        is_there = wait_until(lambda: self._store.check([key]), seconds)
        return self._store.get(key) if is_there else None

    def forget(self, *keys: str) -> None:
        for key in keys if self.size > 1 else ():
            self._store.delete_key(self._prefix + key)

    def arrive(self, key: str) -> None:
        if self.size > 1:
            self._store.append(self._prefix + key, f"{self.rank} ")

    def absent(self, key: str, seconds: float) -> str:
        """Names the ranks that have not arrived in time, this one having done so."""

        def missing() -> list[int]:
            there = set(map(int, self._store.get(self._prefix + key).split()))
            return [rank for rank in range(self.size) if rank not in there]

        ranks = [] if self.size == 1 or wait_until(lambda: not missing(), seconds) else missing()
        names = ", ".join(map(str, ranks[:16])) + (" and more" if ranks[16:] else "")
        return names and f"rank{'s' if ranks[1:] else ''} {names}"

    def exchange(self, own: Any, decide: Callable[[list[Any]], Any], busy_for: float = 0) -> Any:
        """Rank 0 decides on what all have given, and all get its answer or its error.

        The others may need several times the seconds that this rank has just been `busy_for`.
        """
        if self.size == 1:
            return decide([own])
        self._exchanges += 1
        key, more_seconds = f"exchange-{self._exchanges}", _PATIENCE * busy_for
        self.post(f"{key}/{self.rank}", json.dumps(own))
        self.arrive(key)
        stayed_away = f"did not take part in restoring {self._url}; every rank of the group must"
        if self.rank > 0:
            reply = self.fetch(f"{key}/answer", more_seconds + self.timeout)
            answer, error = json.loads(reply) if reply else (None, f"rank 0 {stayed_away}")
            if error:
                raise CheckpointError(error)
            return answer
        try:
            if absent := self.absent(key, _PATIENCE * self.timeout + more_seconds):
                raise CheckpointError(f"{absent} {stayed_away}")
            given = self._store.multi_get([f"{self._prefix}{key}/{it}" for it in range(self.size)])
            answer = decide([json.loads(it) for it in given])
        except BaseException as error:
            self.post(f"{key}/answer", json.dumps([None, str(error) or repr(error)]))
            raise
        self.post(f"{key}/answer", json.dumps([answer, None]))
        return answer


def those_who_come(run: _native.Run) -> Team:
    """For a framework that usually loads on every rank, but does not promise to."""
    try:
        return Team(run, whole_job(), "load", is_patient=False)
    except AbsentError:
        logger.warning("the other ranks are not loading from %s; going on alone", run.url)
        return Team(run)
