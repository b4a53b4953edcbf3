"""Nebula's settings, from its arguments and its variables."""

import os
from typing import Any

from forebay import _checks
from forebay._checkpoint.saver import LONGEST_INTERVAL, MOST_IN_MEMORY, Policy


def _number(variable: str) -> float | None:
    text = os.environ.get(variable, "").strip()
    try:
        return _checks.real(variable, float(text), 0) if text else None
    except ValueError:
        raise ValueError(
            f"{variable} must be a number that is not negative, not {text!r}"
        ) from None


def storage_path(given: Any) -> str:
    path = given or os.environ.get("NEBULA_PERSISTENT_STORAGE_PATH")
    if not path:
        raise ValueError("set persistent_storage_path, or NEBULA_PERSISTENT_STORAGE_PATH")
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"persistent_storage_path must be a path or a URL, not {path!r}")
    return str(os.fspath(path))


def policy(interval: Any, versions: Any) -> Policy:
    """What is given comes before the variables."""
    interval = _number("NEBULA_PERSISTENT_TIME_INTERVAL") if interval is None else interval
    limit = _number("NEBULA_MEMORY_BUFFER_SIZE")
    return Policy(
        _checks.integer(
            "num_of_version_in_retention", 2 if versions is None else versions, 1, MOST_IN_MEMORY
        ),
        _checks.real(
            "persistent_time_interval", 100 if interval is None else interval, 0, LONGEST_INTERVAL
        ),
        memory_limit=None if limit is None else int(limit),
    )
