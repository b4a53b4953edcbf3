"""Common values that `torch.load(weights_only=True)` would refuse, as tuples that it takes.

Each becomes `("__forebay__", KIND, PLAIN)`.
"""

import argparse
import collections
import datetime
import decimal
import fractions
import pathlib
import types
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

MARK = "__forebay__"

_FACTORIES: dict[str, Any] = {it.__name__: it for it in (list, dict, set, int, float, str, bool)}


def _from_array(array: Any) -> Any:
    dense = np.require(array, requirements=["C", "W"]).reshape(-1)
    content = (
        torch.from_numpy(dense.view(np.uint8))
        if dense.nbytes
        else torch.empty(0, dtype=torch.uint8)
    )
    return np.lib.format.dtype_to_descr(array.dtype), array.shape, content


def _dtype(description: Any) -> Any:
    dtype = np.lib.format.descr_to_dtype(description)
    if dtype.hasobject:
        raise ValueError("an array in the checkpoint claims to hold Python objects")
    return dtype


def _to_array(plain: Any) -> Any:
    description, shape, content = plain
    if not isinstance(content, torch.Tensor):
        # In an outline it has not been read yet.
        return plain
    return np.ndarray(shape, _dtype(description), content.numpy(force=True))


def _to_scalar(plain: Any) -> Any:
    return np.ndarray((), _dtype(plain[0]), bytearray.fromhex(plain[1]))[()]


def _by_text(kind: type) -> tuple[type, Callable[[Any], Any], Callable[[Any], Any]]:
    return kind, str, getattr(kind, "fromisoformat", kind)


_KINDS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "ndarray": (np.ndarray, _from_array, _to_array),
    "scalar": (np.generic, lambda it: (it.dtype.str, np.asarray(it).tobytes().hex()), _to_scalar),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "set": (set, list, set),
    "Counter": (collections.Counter, dict, collections.Counter),
    "frozenset": (frozenset, tuple, frozenset),
    "range": (range, lambda it: (it.start, it.stop, it.step), lambda it: range(*it)),
    "slice": (slice, lambda it: (it.start, it.stop, it.step), lambda it: slice(*it)),
    "deque": (
        collections.deque,
        lambda it: (list(it), it.maxlen),
        lambda it: collections.deque(*it),
    ),
    "defaultdict": (
        collections.defaultdict,
        lambda it: (it.default_factory.__name__, dict(it)),
        lambda it: collections.defaultdict(_FACTORIES[it[0]], it[1]),
    ),
    "Namespace": (argparse.Namespace, vars, lambda it: argparse.Namespace(**it)),
    "SimpleNamespace": (types.SimpleNamespace, vars, lambda it: types.SimpleNamespace(**it)),
    "timedelta": (
        datetime.timedelta,
        lambda it: (it.days, it.seconds, it.microseconds),
        lambda it: datetime.timedelta(*it),
    ),
    "Path": _by_text(pathlib.PosixPath),
    "date": _by_text(datetime.date),
    "datetime": _by_text(datetime.datetime),
    "Decimal": _by_text(decimal.Decimal),
    "Fraction": _by_text(fractions.Fraction),
    "UUID": _by_text(uuid.UUID),
}
_NAMES = {kind: name for name, (kind, _, _) in _KINDS.items()}


def mark(value: Any) -> tuple[str, str, Any] | None:
    """None for a value that has no such form."""
    name = "scalar" if isinstance(value, np.generic) else _NAMES.get(type(value))
    match name:
        case "ndarray" | "scalar":
            # Types from outside NumPy, such as bfloat16, would come back as mere bytes.
            dtype = value.dtype
            fits = (
                not dtype.hasobject
                and dtype.isbuiltin != 2
                and (name == "ndarray" or not dtype.names)
            )
        case "bytes":
            # Python's pickle names a function for these that torch does not allow.
            fits = not value
        case "set" | "Counter":
            fits = not all(type(it) in (int, float, str) for it in value)
        case "defaultdict":
            fits = value.default_factory in _FACTORIES.values()
        case _:
            fits = True
    return (MARK, name, _KINDS[name][1](value)) if name and fits else None


def revive(value: Any) -> Any:
    kind = type(value)
    if kind is tuple and len(value) == 3 and type(value[0]) is str and value[0] == MARK:
        return _KINDS[value[1]][2](revive(value[2]))
    if kind in (list, tuple):
        return kind(map(revive, value))
    if kind in (dict, collections.OrderedDict):
        items = [(revive(key), revive(item)) for key, item in value.items()]
        value.clear()
        value.update(items)
    return value
