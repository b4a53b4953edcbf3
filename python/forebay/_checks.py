"""Checks of arguments, with messages that name them."""

import math
import operator
from collections.abc import Collection
from typing import Any, TypeVar

T = TypeVar("T")

MAX_SEED = 2**64 - 1


def integer(name: str, value: Any, low: int, high: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not low <= number <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {number}")
    return number


def real(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, not {number}")
    if not low <= number <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {number}")
    return number


def one_of(name: str, value: T, choices: Collection[T]) -> T:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def group(value: Any) -> None:
    """torch gives a rank that is not in a new group a mere number."""
    if value is not None and not hasattr(value, "rank"):
        raise TypeError(f"group must be a process group that has this rank, not {value!r}")


def weights(name: str, given: Any, count: int) -> Any:
    """As an array of floats."""
    import numpy as np

    values = np.ascontiguousarray(given, np.float64)
    if values.shape != (count,):
        raise ValueError(f"{name} must be {count} numbers, but has the shape {values.shape}")
    if not (np.all(values >= 0) and 0 < values.sum() < math.inf):
        raise ValueError(f"{name} must be finite and not negative, and not all zero")
    return values


def items(name: str, value: Any, lengths: Collection[int]) -> list[Any]:
    """The items of a sequence, array or tensor; a single value counts as one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    found = list(value) if isinstance(value, list | tuple) else [value]
    if len(found) not in lengths:
        raise ValueError(f"{name} must have {' or '.join(map(str, lengths))} values, not {value!r}")
    return found
