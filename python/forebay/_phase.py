"""Marks the phases of a job for `forebay trace`."""

from forebay import _native

_LONGEST = 200


class Phase:
    """A phase that has begun. At the end of a `with` block, the one before it goes on."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _native.mark_phase(self._name, False)


def phase(name: str) -> Phase:
    """Begins a phase for all processes of the traced job. Outside a trace it does nothing."""
    if not (isinstance(name, str) and 0 < len(name) <= _LONGEST and name.isprintable()):
        raise ValueError(f"a phase's name is one line of up to {_LONGEST} letters: {name!r:.60}")
    _native.mark_phase(name, True)
    return Phase(name)
