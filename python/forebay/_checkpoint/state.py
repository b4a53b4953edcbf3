"""Between a job's live objects and the tree of plain values and tensors that is saved."""

import collections
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from forebay._checkpoint.decode import Reader
from forebay._checkpoint.encode import name_of
from forebay._native import CheckpointError, StoredTensor

DICTS = (dict, collections.OrderedDict)
_SEQUENCES = (list, tuple)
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


def _items(value: Any) -> Any:
    """Of the containers that are looked into; None for any other value."""
    if type(value) in DICTS:
        return value.items()
    return enumerate(value) if type(value) in _SEQUENCES else None


def gather(value: Any, objects: list[Any], trail: Trail = ()) -> Any:
    """Puts each object's state in its place, and adds the objects to `objects`."""
    if len(trail) > _DEEPEST:
        raise ValueError(f"cannot save {name_of(trail)}: it holds itself, or is nested too deeply")
    if accessors := _accessors(value):
        if hasattr(value, "state_dict") and not hasattr(value, "load_state_dict"):
            raise TypeError(
                f"cannot save {name_of(trail)}: it has state_dict but no load_state_dict"
            )
        objects.append(value)
        return accessors[0]()
    items = _items(value)
    inner = [(key, it) for key, it in items or () if type(it) not in _LEAVES]
    if not inner:
        return value
    copy = list(value) if type(value) is tuple else value.copy()
    if type(value) is collections.OrderedDict:
        vars(copy).update(vars(value))
    for key, item in inner:
        copy[key] = gather(item, objects, (*trail, key))
    return tuple(copy) if type(value) is tuple else copy


def _is_live(value: Any) -> bool:
    """Whether it is or holds something that is filled rather than replaced."""
    if isinstance(value, torch.Tensor) or _accessors(value):
        return True
    return any(type(it) not in _PLAIN and _is_live(it) for _, it in _items(value) or ())


class Match:
    """Checks a saved outline against the live state, before anything is changed."""

    def __init__(self, state: Mapping[Any, Any], outline: Any, source: str) -> None:
        self.targets: list[Target] = []
        self.unused: list[str] = []
        self._source = source
        self._container(dict(state), outline, ())

    def _refuse(self, trail: Trail, cause: str) -> CheckpointError:
        return CheckpointError(f"cannot restore {name_of(trail)} from {self._source}: {cause}")

    def _container(self, live: Any, saved: Any, trail: Trail) -> None:
        if isinstance(live, dict) and isinstance(saved, dict):
            if missing := [key for key in live if key not in saved]:
                keys = ", ".join(map(repr, list(saved)[:20]))
                raise self._refuse((*trail, missing[0]), f"it was not saved; there are {keys}")
            self.unused += [name_of((*trail, key)) for key in saved if key not in live]
        elif isinstance(live, dict) or type(saved) not in _SEQUENCES:
            raise self._refuse(
                trail, f"it is a {type(live).__name__}, but was saved as {saved!r:.60}"
            )
        elif len(live) != len(saved):
            raise self._refuse(trail, f"it has {len(live)} items, but {len(saved)} were saved")
        for key, item in _items(live):
            self._value(item, saved[key], (*trail, key))

    def _value(self, live: Any, saved: Any, trail: Trail) -> None:
        if isinstance(live, torch.Tensor):
            if not isinstance(saved, StoredTensor | torch.Tensor):
                raise self._refuse(trail, f"it is a tensor, but was saved as {saved!r:.60}")
            if saved.shape != live.shape:
                shapes = f"its shape is {tuple(live.shape)}, but was {tuple(saved.shape)}"
                raise self._refuse(trail, shapes)
            if isinstance(saved, StoredTensor):
                self.targets.append((saved, live))
        elif isinstance(live, torch.nn.Module | torch.optim.Optimizer):
            # Only these are known to own the tensors of their state, and only if all is alike.
            targets: list[Target] = []
            if _is_alike(live.state_dict(), saved, targets):
                self.targets += targets
        elif not _accessors(live) and _is_live(live):
            self._container(live, saved, trail)


def _is_alike(live: Any, saved: Any, targets: list[Target]) -> bool:
    if type(saved) is StoredTensor:
        targets.append((saved, live))
        return isinstance(live, torch.Tensor) and live.shape == saved.shape
    if isinstance(live, dict) and isinstance(saved, dict):
        return live.keys() == saved.keys() and all(
            _is_alike(it, saved[key], targets) for key, it in live.items()
        )
    return True


def fill(live: Any, saved: Any, trail: Trail = ()) -> Any:
    """Returns what is to stand in the place of `live`: itself, wherever it can be changed."""
    if live is saved:
        return live
    if isinstance(live, torch.Tensor):
        with torch.no_grad():
            return live.copy_(saved)
    if accessors := _accessors(live):
        if not isinstance(live, torch.nn.Module | torch.optim.Optimizer):
            saved = _on_same_devices(saved, accessors[0]) if torch.cuda.is_initialized() else saved
        try:
            accessors[1](saved)
        except Exception as error:
            error.add_note(f"raised while restoring {name_of(trail)}")
            raise
        return live
    if _is_live(live):
        filled = [(key, fill(it, saved[key], (*trail, key))) for key, it in _items(live)]
        if type(live) is tuple:
            return tuple(item for _, item in filled)
        for key, item in filled:
            live[key] = item
        return live
    if type(live) is type(saved) is np.ndarray:
        if (live.shape, live.dtype) != (saved.shape, saved.dtype) or not live.flags.writeable:
            return saved
        live[...] = saved
    elif type(live) is type(saved) is list:
        live[:] = saved
    elif type(live) is type(saved) is dict:
        live.clear()
        live.update(saved)
    else:
        return saved
    return live


def _on_same_devices(saved: Any, current_state: Callable[[], Any]) -> Any:
    """Moves each tensor to where the object now has the tensor of that name."""

    def move(saved: Any, live: Any) -> Any:
        if isinstance(saved, torch.Tensor) and isinstance(live, torch.Tensor):
            return saved.to(live.device)
        if type(saved) is type(live) and type(saved) in DICTS:
            saved.update({key: move(it, live[key]) for key, it in saved.items() if key in live})
        elif type(saved) is type(live) and type(saved) in _SEQUENCES and len(saved) == len(live):
            return type(saved)(map(move, saved, live))
        return saved

    return move(saved, current_state())


def differences(first: Reader, other: Reader, keys: Any) -> Iterator[str]:
    """Names the values under `keys` that another rank has saved differently from rank 0."""

    def compare(ours: Any, theirs: Any, trail: Trail) -> Iterator[Trail]:
        if isinstance(theirs, StoredTensor) and other.is_borrowed(theirs):
            return
        ours = first.tensors([ours])[0] if isinstance(ours, StoredTensor) else ours
        theirs = other.tensors([theirs])[0] if isinstance(theirs, StoredTensor) else theirs
        if type(ours) is not type(theirs):
            yield trail
        elif isinstance(ours, dict) and ours.keys() == theirs.keys():
            for key, item in ours.items():
                yield from compare(item, theirs[key], (*trail, key))
        elif type(ours) in _SEQUENCES and len(ours) == len(theirs):
            pairs = zip(ours, theirs, strict=True)
            if any(any(True for _ in compare(*pair, trail)) for pair in pairs):
                yield trail
        elif not _is_equal(ours, theirs):
            yield trail

    for key in keys:
        ours, theirs = first.outline.get(key), other.outline.get(key)
        yield from map(name_of, compare(ours, theirs, (key,)))


def _is_equal(ours: Any, theirs: Any) -> bool:
    if type(ours) in (torch.Tensor, torch.nn.Parameter) and ours.layout == torch.strided:
        content = [it.detach().contiguous().view(-1).view(torch.uint8) for it in (ours, theirs)]
        return ours.shape == theirs.shape and torch.equal(*content)
    if isinstance(ours, torch.Tensor | dict | list | tuple):
        return False
    # Not-a-number is no difference.
    return bool(np.all(ours == theirs)) or repr(ours) == repr(theirs) == "nan"
