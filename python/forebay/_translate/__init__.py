"""Turns torchvision's and timm's transforms into native ones, where those do just the same.

The libraries are never imported here: a step is known by the name of its exact class.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from forebay import transforms as T
from forebay._callables import ImageType, Untranslated
from forebay._output import dtype_name
from forebay._translate import timm, torchvision
from forebay.transforms._augment import BatchMix
from forebay.transforms._base import Branching, Compose, Container, walk

_FROM_PIL = {"ToTensor", "PILToTensor", "ToImage"}
_OF_TENSORS = {"ToPILImage", "ToDtype", "ConvertImageDtype", "Normalize", "RandomErasing"}


def translate(steps: Sequence[Any], start: ImageType | None = None) -> list[Any]:
    """Forebay's own transforms, and an `Untranslated` for each step that runs in Python."""
    flat = list(_flattened(steps))
    image = start if start and start.kind != "array" else _expected(steps, flat, start)
    done: list[Any] = []
    for number, step in enumerate(flat):
        native, after = _native(step, image)
        if native is None:
            # What mixes batches cannot run on one sample, and stays native.
            rest = [it for it in flat[number + 1 :] if not _is_for_batches(it, image)]
            can_go_on = start is None and not any(isinstance(it, T.Transform) for it in rest)
            done.append(Untranslated(step, image, after, rest if can_go_on else None))
        elif native or (done and isinstance(done[-1], Untranslated)):
            # Even a step that does nothing here must keep its neighbours in Python apart.
            done.extend(native or [Branching(("all", []))])
        image = after
    return done


def _is_for_batches(step: Any, image: ImageType) -> bool:
    return any(isinstance(it, BatchMix) for it in walk(_native(step, image)[0] or []))


def _flattened(steps: Sequence[Any]) -> Iterator[Any]:
    for step in steps:
        if torchvision.name_of(type(step)) == "Compose":
            yield from _flattened(step.transforms)
        elif torchvision.is_sequential(step):
            yield from _flattened(list(step))
        else:
            yield step


def _expected(steps: Sequence[Any], flat: list[Any], start: ImageType | None) -> ImageType:
    """What the list was written for. Its first conversion tells, or else its version."""
    dtype = start.dtype if start else "uint8"
    classes = [{torchvision.name_of(it) for it in type(step).__mro__} - {None} for step in flat]
    telling = next((it for it in classes if it & (_FROM_PIL | _OF_TENSORS)), set())
    # After a step of the user's own, a need for tensors tells nothing: that step may make them.
    is_telling_first = telling in itertools.takewhile(lambda it: it and "Lambda" not in it, classes)
    is_v1 = any(torchvision.is_v1(it) for it in steps if torchvision.name_of(type(it)) == "Compose")
    if dtype == "uint8" and (telling & _FROM_PIL or (is_v1 and not is_telling_first)):
        return ImageType("pil", dtype)
    is_torchs = any(classes) or list(steps) != flat
    return ImageType("tensor" if is_torchs else "array", dtype)


def _native(step: Any, image: ImageType) -> tuple[list[Any] | None, ImageType]:
    """The native steps, if there are such, and the image's type after them."""
    name = torchvision.name_of(type(step))
    if isinstance(step, T.Transform):
        return [_own(step, image)], _after([step], image)
    try:
        if name in ("RandomApply", "RandomChoice", "RandomOrder"):
            return _container(name, step, image), image
        native, kind = (torchvision if name else timm).native(step, image)
    except (ValueError, TypeError):
        # An argument that we do not implement.
        native, kind = None, image.kind
    if native is None:
        return None, ImageType("pil", "uint8") if name == "ToPILImage" else image
    return native, replace(_after(native, image), kind=kind)


def _own(step: T.Transform, image: ImageType) -> T.Transform:
    """A container of ours may hold anything."""
    if not (isinstance(step, Container) and any(map(callable, walk([step])))):
        return step
    kind, branches = step._branches()
    return Branching((kind, [(key, translate(branch, image)) for key, branch in branches]))


def _container(name: str, step: Any, image: ImageType) -> list[Any] | None:
    """Only as a whole, and only if every branch leaves the image's type as it is."""
    branches = []
    for inner in step.transforms:
        parts = [_native(it, image) for it in _flattened([inner])]
        if any(native is None or after != image for native, after in parts):
            return None
        branches.append(Compose([native or [] for native, _ in parts]))
    return [
        T.RandomOrder(branches) if name == "RandomOrder" else getattr(T, name)(branches, step.p)
    ]


def _after(steps: Sequence[Any], image: ImageType) -> ImageType:
    dtype = image.dtype
    for step in walk(steps):
        if isinstance(step, T.ToDtype):
            dtype = dtype_name(step.dtype)
        elif isinstance(step, T.Normalize) and dtype == "uint8":
            dtype = "float32"
    return ImageType("tensor" if image.kind == "pil" and dtype != "uint8" else image.kind, dtype)
