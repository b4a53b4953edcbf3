"""Between a job's live objects and the tree of plain values and tensors that is saved."""

import argparse
import collections
import copy
import random
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from forebay._checkpoint.encode import name_of
from forebay._native import CheckpointError, StoredTensor

DICTS = (dict, collections.OrderedDict, collections.defaultdict)
_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
_PLAIN = frozenset({int, float, str, bool, type(None)})
_LEAVES = _PLAIN | {torch.Tensor, torch.nn.Parameter}
_DEEPEST = 100

Trail = tuple[Any, ...]
Target = tuple[StoredTensor, torch.Tensor]


def _accessors(value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """How to get and set the state of an object that has one."""
    if type(value) in _LEAVES or isinstance(value, type):
        return None
    if callable(getattr(value, "state_dict", None)):
        return value.state_dict, lambda state: value.load_state_dict(state)
    if value is random or isinstance(value, random.Random):
        return value.getstate, value.setstate
    if value is np.random or isinstance(value, np.random.RandomState | torch.Generator):
        return value.get_state, value.set_state
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return lambda: bits.state, lambda state: setattr(bits, "state", state)
    return None


def _slots(value: Any) -> Any:
    """What holds a container's items by key."""
    return vars(value) if type(value) in _NAMESPACES else value


def _items(value: Any) -> Any:
    """Of the containers that are looked into; none for any other value."""
    if type(value) in DICTS or type(value) in _NAMESPACES:
        return _slots(value).items()
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_make")
    return enumerate(value) if is_named_tuple or type(value) in (list, tuple) else ()


def gather(value: Any, objects: list[Any], trail: Trail = ()) -> Any:
    """Puts each object's state in its place, and adds the objects to `objects`."""
    if len(trail) > _DEEPEST:
        raise ValueError(f"cannot save {name_of(trail)}: it holds itself, or is nested too deeply")
    if accessors := _accessors(value):
        if hasattr(value, "state_dict") and not hasattr(value, "load_state_dict"):
            raise TypeError(f"cannot save {name_of(trail)}: it has no load_state_dict")
        objects.append(value)
        return accessors[0]()
    count = len(objects)
    inner = [(key, it) for key, it in _items(value) if type(it) not in _LEAVES]
    inner = [(key, gather(it, objects, (*trail, key))) for key, it in inner]
    if len(objects) == count:
        return value
    twin = list(value) if isinstance(value, tuple) else copy.copy(value)
    for key, item in inner:
        _slots(twin)[key] = item
    return tuple(twin) if isinstance(value, tuple) else twin


def _is_live(value: Any) -> bool:
    """Whether it is or holds a tensor or an object with a state."""
    if isinstance(value, torch.Tensor) or _accessors(value):
        return True
    return any(type(it) not in _PLAIN and _is_live(it) for _, it in _items(value))


def _current(get_state: Callable[[], Any]) -> Any:
    """None for an object that has no state to show yet, such as a sharded optimizer."""
    try:
        return get_state()
    except Exception:
        return None


class Match:
    """Checks a saved outline against the live state, before anything is changed."""

    def __init__(self, state: Mapping[Any, Any], outline: Any, source: str) -> None:
        self.targets: list[Target] = []
        self.unused: list[str] = []
        self._source = source
        self._tensors: list[tuple[Trail, torch.Tensor, Any]] = []
        self._container(dict(state), outline, ())
        # Tensors that share memory now, but were saved apart, cannot all be filled.
        self._replaced: set[Trail] = set()
        owners = {
            _address(live): _source_of(saved) for saved, live in self.targets if self._tensors
        }
        for trail, live, saved in self._tensors:
            if owners.setdefault(_address(live), _source_of(saved)) != _source_of(saved):
                self._replaced.add(trail)
            elif isinstance(saved, StoredTensor):
                self.targets.append((saved, live))

    def _refuse(self, trail: Trail, cause: str) -> CheckpointError:
        return CheckpointError(f"cannot restore {name_of(trail)} from {self._source}: {cause}")

    def _container(self, live: Any, saved: Any, trail: Trail) -> None:
        ours, theirs = _slots(live), _slots(saved)
        if isinstance(ours, dict) and isinstance(theirs, dict):
            if missing := [key for key in ours if key not in theirs]:
                keys = ", ".join(map(repr, list(theirs)[:20]))
                raise self._refuse((*trail, missing[0]), f"it was not saved; there are {keys}")
            self.unused += [name_of((*trail, key)) for key in theirs if key not in ours]
        elif isinstance(ours, dict) or not isinstance(saved, list | tuple):
            raise self._refuse(
                trail, f"it is a {type(live).__name__}, but was saved as {saved!r:.60}"
            )
        elif len(live) != len(saved):
            raise self._refuse(trail, f"it has {len(live)} items, but {len(saved)} were saved")
        for key, item in _items(live):
            self._value(item, theirs[key], (*trail, key))

    def _value(self, live: Any, saved: Any, trail: Trail) -> None:
        if isinstance(live, torch.Tensor):
            if not isinstance(saved, StoredTensor | torch.Tensor):
                raise self._refuse(trail, f"it is a tensor, but was saved as {saved!r:.60}")
            if saved.shape != live.shape:
                shapes = f"its shape is {tuple(live.shape)}, but was {tuple(saved.shape)}"
                raise self._refuse(trail, shapes)
            if saved.dtype != live.dtype and not torch.can_cast(saved.dtype, live.dtype):
                raise self._refuse(trail, f"it is of {live.dtype}, but was of {saved.dtype}")
            self._tensors.append((trail, live, saved))
        elif isinstance(live, torch.nn.Module | torch.optim.Optimizer):
            # Only these are known to own the tensors of their state, and only if all is alike.
            targets: list[Target] = []
            if _is_alike(_current(live.state_dict), saved, targets):
                self.targets += targets
        elif not _accessors(live) and _is_live(live):
            self._container(live, saved, trail)

    def fill(self, live: Any, saved: Any, trail: Trail) -> Any:
        """Returns what is to stand in the place of `live`: itself, wherever it can be changed."""
        if live is saved:
            return live
        if isinstance(live, torch.Tensor):
            with torch.no_grad():
                return saved.to(live.device) if trail in self._replaced else live.copy_(saved)
        if accessors := _accessors(live):
            is_own = isinstance(live, torch.nn.Module | torch.optim.Optimizer)
            if torch.cuda.is_initialized() and not is_own:
                saved = _on_same_devices(saved, _current(accessors[0]))
            try:
                accessors[1](saved)
            except Exception as error:
                error.add_note(f"raised while restoring {name_of(trail)}")
                raise
            return live
        if not _is_live(live):
            return _refill(live, saved)
        filled = {key: self.fill(it, _slots(saved)[key], (*trail, key)) for key, it in _items(live)}
        if isinstance(live, tuple):
            return getattr(live, "_make", tuple)(filled.values())
        for key, item in filled.items():
            _slots(live)[key] = item
        return live


def _address(tensor: torch.Tensor) -> int:
    is_plain = type(tensor) in _LEAVES and tensor.layout == torch.strided
    return (is_plain and tensor.data_ptr()) or id(tensor)


def _source_of(saved: Any) -> Any:
    return (saved.record, saved.offset) if isinstance(saved, StoredTensor) else _address(saved)


def _is_alike(live: Any, saved: Any, targets: list[Target]) -> bool:
    if type(saved) is StoredTensor:
        targets.append((saved, live))
        return type(live) in (torch.Tensor, torch.nn.Parameter) and live.shape == saved.shape
    if isinstance(live, dict) and isinstance(saved, dict):
        return live.keys() == saved.keys() and all(
            _is_alike(it, saved[key], targets) for key, it in live.items()
        )
    return True


def _refill(live: Any, saved: Any) -> Any:
    """Plain containers keep their identity, as the script may know them by another name."""
    kind, ours, theirs = type(live), _slots(live), _slots(saved)
    if kind is not type(saved):
        return saved
    if isinstance(ours, dict):
        # One container may stand under many keys, as after `dict.fromkeys(keys, [])`.
        children = {id(it): key for key, it in ours.items()}
        own = {key for key in children.values() if key in theirs}
        content = {key: _refill(ours[key], it) if key in own else it for key, it in theirs.items()}
        ours.clear()
        for key, item in content.items():
            ours[key] = item
    elif kind is set:
        live.clear(), live.update(saved)
    elif kind is list or (kind is collections.deque and live.maxlen == saved.maxlen):
        live.clear(), live.extend(saved)
    elif (
        kind is np.ndarray
        and live.flags.writeable
        and (live.shape, live.dtype) == (saved.shape, saved.dtype)
    ):
        live[...] = saved
    else:
        return saved
    return live


def _on_same_devices(saved: Any, live: Any) -> Any:
    """Moves each tensor to where the object now has the tensor of that name."""
    if isinstance(saved, torch.Tensor) and isinstance(live, torch.Tensor):
        return saved.to(live.device)
    if type(saved) is type(live) and type(saved) in DICTS:
        saved.update(
            {key: _on_same_devices(it, live[key]) for key, it in saved.items() if key in live}
        )
    elif type(saved) is type(live) and type(saved) in (list, tuple) and len(saved) == len(live):
        return type(saved)(map(_on_same_devices, saved, live))
    return saved
