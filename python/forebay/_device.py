"""Moves batches to an accelerator, one ahead of the loop."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import Any

import torch

from forebay import _native
from forebay._callables import Untranslated
from forebay._output import dtype_name
from forebay._steps import Recipe
from forebay.transforms import Normalize, ToDtype
from forebay.transforms._base import walk

Delivery = tuple[list[Any], int]


def _map(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, list | tuple):
        items = [_map(item, change) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if isinstance(value, MutableMapping):
        value = copy.copy(value)
        for key, item in value.items():
            value[key] = _map(item, change)
    return value


class Device:
    """Takes over the end of a recipe if it can: bytes then travel, and become floats here."""

    def __init__(self, device: Any, recipe: Recipe, fields: Sequence[str]) -> None:
        self._device = torch.device(device)
        self._stream = None
        if self._device.type == "cuda":
            if not torch.cuda.is_available():
                raise ValueError(f"device is {device!r}, but torch finds no CUDA device")
            self._stream = torch.cuda.Stream(self._device)
            # A plain "cuda" has now been bound to the current device.
            self._device = self._stream.device
        self._images = [number for number, field in enumerate(fields) if field == "image"]
        steps, self._affine = recipe.views[0], None
        tail = list(itertools.takewhile(_makes_floats, reversed(steps)))[::-1]
        is_shared = not recipe.mixing and all(it[-len(tail) :] == tail for it in recipe.views)
        heads = [it[: len(it) - len(tail)] for it in recipe.views]
        if tail and is_shared and all(_keeps_bytes(it) for head in heads for it in walk(head)):
            recipe.views = heads
            channels, dtype = _native.affine([step._compile() for step in tail])
            scale, bias = torch.tensor(
                channels, dtype=torch.float32, device=self._device
            ).T.reshape(2, 3, 1, 1)
            self._affine = (scale, bias, getattr(torch, dtype))

    def ahead(self, deliveries: Iterator[Delivery]) -> Iterator[Delivery]:
        """Each batch's copy is started before the one before it is handed out."""
        waiting: list[tuple[list[Any], int, Any]] = []
        try:
            for values, samples in deliveries:
                with torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
                    values = _map(values, self._send)
                waiting.append((values, samples, self._stream and self._stream.record_event()))
                if len(waiting) > 1:
                    yield self._receive(*waiting.pop(0))
        except Exception:
            # An error comes in its batch's turn.
            yield from itertools.starmap(self._receive, waiting)
            raise
        yield from itertools.starmap(self._receive, waiting)

    def _send(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._stream and tensor.is_cpu:
            # torch reuses pinned memory once the copy from it is done.
            return tensor.pin_memory().to(self._device, non_blocking=True)
        return tensor.to(self._device)

    def _receive(self, values: list[Any], samples: int, copied: Any) -> Delivery:
        if copied:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(copied)
            # Or the side stream could reuse the memory while the step still reads it.
            _map(values, lambda tensor: tensor.record_stream(stream))  # type: ignore[arg-type,return-value]
        if self._affine:
            scale, bias, dtype = self._affine
            for number in self._images:
                values[number] = _map(
                    values[number], lambda it: torch.addcmul(bias, it, scale).to(dtype)
                )
        return values, samples


def _makes_floats(step: Any) -> bool:
    return isinstance(step, Normalize) or (
        isinstance(step, ToDtype) and dtype_name(step.dtype) != "uint8"
    )


def _keeps_bytes(step: Any) -> bool:
    return not isinstance(step, Normalize | ToDtype | Untranslated)
