"""Locations whose files have plain names, and so may also have been written by other programs."""

from collections.abc import Callable
from typing import TypeVar

from forebay import _native
from forebay._checkpoint.finder import find
from forebay._checkpoint.run import Save
from forebay._checkpoint.team import Team, those_who_come

T = TypeVar("T")


def with_foreign(run: _native.Run, saves: list[Save], tag: str | None) -> list[Save]:
    """The saves of `tag`, or else those that `latest` is for, the one to resume from first.

    What another program has written counts too, and so does a user's change to `latest`.
    """
    named = run.latest() if tag is None else tag
    own = [save for save in saves if save.tag == named]
    if named and not own and not named.startswith("_forebay/"):
        text = run.plain(named)
        if text is None and tag is None and not saves:
            raise _native.DamagedCheckpointError(
                f"{run.url}/latest names {named}, which is missing"
            )
        own = [Save(run, text)] if text else []
    if tag is not None:
        return own
    saves = [save for save in saves if save.sets_latest]
    unpublished = next((place for place, it in enumerate(saves) if it.is_published), len(saves))
    return list(dict.fromkeys(saves[:unpublished] + own + saves[unpublished:]))


def fetch_share(save: Save, team: Team, prefix: str = "") -> dict[str, _native.Archive]:
    """Each file is verified by one rank, and kept, as that rank is likely to load it."""
    return {
        name: save.read(name).fetched()
        for name, owner in save.owners.items()
        if owner % team.size == team.rank and name.startswith(prefix)
    }


def read_file(run: _native.Run, name: str, load: Callable[[_native.Archive], T]) -> T:
    """Loads the last version of a file that is saved under its own name as the tag."""
    if found := find(run, those_who_come(run), lambda save: load(save.read(name)), name):
        return found[1]
    if archive := run.single_file(name):
        return load(archive)
    raise FileNotFoundError(f"there is no checkpoint {run.url}/{name}")
