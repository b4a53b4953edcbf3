"""Finds the newest save that every rank can read."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from forebay import _native
from forebay._checkpoint.run import Save, logger
from forebay._checkpoint.team import Team
from forebay._native import CheckpointError, DamagedCheckpointError, GoneError

T = TypeVar("T")

# A job that is still saving may prune each save before it is read.
_MOST_LISTINGS = 20


def find(
    run: _native.Run,
    team: Team,
    attempt: Callable[[Save], T],
    tag: str | None = None,
    choose: Callable[[list[Save]], Iterable[Save]] = list,
) -> tuple[Save, T] | None:
    """None only if nothing was ever saved, or nothing under `tag`.

    `choose` picks and orders the saves, on rank 0.
    """
    saves: Iterator[Save] = iter(())
    damage: list[str] = []

    def next_save() -> str | None:
        if save := next(saves, None):
            return save.text
        if damage:
            causes = "; ".join(damage[:5])
            raise DamagedCheckpointError(f"no checkpoint of {run.url} can be read: {causes}")
        return None

    def report(message: str) -> None:
        damage.append(message)
        logger.warning("passing over a checkpoint: %s", message)

    def first_save(surveys: list[str]) -> str | None:
        nonlocal saves
        found, damaged = run.candidates(surveys)
        for message in (message for its_tag, message in damaged if tag in (None, its_tag)):
            report(message)
        chosen = choose([Save(run, text) for text in found])
        saves = (save for save in chosen if tag in (None, save.tag))
        return next_save()

    def judge(failures: list[Any]) -> tuple[str, str | None]:
        failed = [(rank, it[0], it[1]) for rank, it in enumerate(failures) if it]
        for rank, kind, message in failed:
            if kind == "error":
                return kind, f"rank {rank} cannot restore: {message}"
        if any(kind == "gone" for _, kind, _ in failed):
            return "gone", None
        if not failed:
            return "read", None
        report(failed[0][2])
        return "next", next_save()

    for _ in range(_MOST_LISTINGS):
        verdict, text = "next", team.exchange(run.survey(), first_save)
        while verdict == "next" and text:
            save, start, failure, result = Save(run, text), time.monotonic(), None, []
            try:
                result.append(attempt(save))
            except (DamagedCheckpointError, GoneError) as error:
                failure = ("gone" if isinstance(error, GoneError) else "damaged", str(error))
            except Exception as error:
                team.exchange(("error", str(error)), judge, time.monotonic() - start)
                raise
            verdict, text = team.exchange(failure, judge, time.monotonic() - start)
        if verdict == "error":
            raise CheckpointError(text)
        if verdict != "gone":
            return (save, result[0]) if verdict == "read" else None
    raise CheckpointError(f"the checkpoints of {run.url} are replaced faster than they can be read")
