"""Checks of the arguments that several transforms share."""

from typing import Any

from forebay import _checks

MAX_SIDE = 65_535
_PIL_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}


def sides(given: Any) -> list[int]:
    return [_checks.integer("size", it, 1, MAX_SIDE) for it in _checks.items("size", given, (1, 2))]


def size(given: Any) -> tuple[int, int]:
    lengths = sides(given)
    return lengths[0], lengths[-1]


def channels(name: str, values: Any) -> list[float]:
    numbers = [_checks.real(name, value) for value in _checks.items(name, values, (1, 3))]
    return numbers * (3 // len(numbers))


def span(name: str, given: Any, low: float, high: float) -> tuple[float, float]:
    start, end = (
        _checks.real(name, value, low, high) for value in _checks.items(name, given, (2,))
    )
    if start > end:
        raise ValueError(f"{name} must be (least, most), not {given!r}")
    return start, end


def ratio(given: Any) -> tuple[float, float]:
    return span("ratio", given, 1e-6, 1e6)


def interpolation(given: Any, antialias: bool | None) -> tuple[str, bool]:
    value = getattr(given, "value", given)
    return str(_PIL_FILTERS.get(value, value)).lower(), antialias is None or bool(antialias)


def padding(given: Any) -> list[int]:
    """Left, top, right and bottom."""
    widths = [
        _checks.integer("padding", it, 0, MAX_SIDE)
        for it in _checks.items("padding", given, (1, 2, 4))
    ]
    return widths * (4 // len(widths))


def probability(given: Any) -> float:
    return _checks.real("p", given, 0, 1)
