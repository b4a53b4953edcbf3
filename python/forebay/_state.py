"""A loader's state, as users' checkpoints hold it."""

from collections.abc import Mapping
from typing import Any

from forebay import _checks
from forebay._position import Mark

VERSION = 1
EACH_ONCE = "each once"
"""The sampling of a state that names none."""
MAX_EPOCH = 2**63 - 1


def write(ours: Mapping[str, Any], mark: Mark) -> dict[str, Any]:
    """`ours` is all that fixes the order of every epoch."""
    return {"version": VERSION, **ours, **mark._asdict()}


def read(ours: Mapping[str, Any], state: Mapping[str, Any]) -> Mark:
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError(
            f"cannot resume: this is not the state of a forebay.Loader: {state!r:.200}"
        )
    if state["version"] != VERSION:
        raise ValueError(
            f"cannot resume: the state has version {state['version']!r}, "
            f"and this Forebay reads up to {VERSION}; upgrade it"
        )
    state = {"sampling": EACH_ONCE, **state}
    if missing := [key for key in (*ours, *Mark._fields) if key not in state]:
        raise ValueError(f"cannot resume: the state lacks {', '.join(missing)}")
    epoch = _checks.integer("the state's epoch", state["epoch"], 0, MAX_EPOCH)
    if differing := [key for key in ours if state[key] != ours[key]]:
        saved, own = (", ".join(f"{key} {it[key]}" for key in differing) for it in (state, ours))
        way = (
            "open the index that save_index pinned for that run"
            if "fingerprint" in differing
            else "give the loader the saved arguments"
        )
        raise ValueError(
            f"cannot resume: the state was saved with {saved}, but this loader has {own}. "
            f"Either {way}, or start the next epoch with loader.set_epoch({epoch + 1}) instead"
        )
    return Mark(epoch, _checks.integer("the state's samples", state["samples"], 0, ours["length"]))
