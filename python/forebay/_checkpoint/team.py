"""The little that ranks tell each other.

It goes through the process group's key-value store, so that no message can be mistaken for one of
the job's own collectives, and every wait has an end.
"""

import collections
import json
import os
import time
from collections.abc import Callable, Hashable
from typing import Any

from forebay import _launcher, _native
from forebay._native import CheckpointError

# How much longer than `rank_timeout` a rank waits where the others may well be busy.
_PATIENCE = 10

_uses: collections.Counter[Hashable] = collections.Counter()


def wait_until(is_done: Callable[[], object], seconds: float = float("inf")) -> bool:
    start = time.monotonic()
    while not is_done():
        waited = time.monotonic() - start
        if waited > seconds:
            return False
        time.sleep(min(max(waited / 50, 0.0002), 0.05))
    return True


def _namespace(group: Any, *names: str) -> str:
    """Equal on ranks that ask in the same order, and new in a job that torchrun has restarted."""
    kind = (group.group_name, *names)
    _uses[kind] += 1
    return f"forebay/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{kind}/{_uses[kind]}/"


def whole_job(group: Any = None) -> Any:
    """`group`, or else the default one. None in a job of one process."""
    module = _launcher.distributed()
    group = module.group.WORLD if group is None and module else group
    return group if group is not None and group.size() > 1 else None


def first_answer(question: tuple[str, ...], answer: str) -> str:
    """The answer of whichever rank has asked first. Nobody waits, and nobody has to ask."""
    group = whole_job()
    if group is None:
        return answer
    key = _namespace(group, *question)
    return str(group.get_group_store().compare_set(key, "", f"={answer}").decode()[1:])


def insist_on_one_writer(group: Any, url: str, remedy: str) -> None:
    """Two would take the location from each other."""
    if group := whole_job(group):
        key, own = _namespace(group, url, "writer"), str(group.rank())
        first = group.get_group_store().compare_set(key, "", own).decode()
        if first != own:
            raise CheckpointError(f"ranks {first} and {own} both save to {url}; {remedy}")


class Team:
    """The ranks of `group`, or without one this process alone."""

    def __init__(self, run: _native.Run, group: Any = None, purpose: str = "") -> None:
        self.rank: int = group.rank() if group else 0
        self.size: int = group.size() if group else 1
        self.timeout = run.rank_timeout
        self._url, self._exchanges = run.url, 0
        self._store = group and group.get_group_store()
        self._prefix = _namespace(group, run.url, purpose) if group else ""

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
