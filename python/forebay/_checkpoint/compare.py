"""Finds what two ranks have saved differently."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from forebay._checkpoint.decode import Reader
from forebay._checkpoint.encode import name_of
from forebay._native import StoredTensor


def differences(first: Reader, other: Reader, keys: Iterable[Any]) -> Iterator[str]:
    """Names the values under `keys` in which another rank's part differs from rank 0's."""

    def compare(ours: Any, theirs: Any, trail: tuple[Any, ...]) -> Iterator[str]:
        if isinstance(theirs, StoredTensor) and other.is_borrowed(theirs):
            return
        ours = first.tensors([ours])[0] if isinstance(ours, StoredTensor) else ours
        theirs = other.tensors([theirs])[0] if isinstance(theirs, StoredTensor) else theirs
        if type(ours) is not type(theirs):
            yield name_of(trail)
        elif isinstance(ours, dict) and ours.keys() == theirs.keys():
            for key, item in ours.items():
                yield from compare(item, theirs[key], (*trail, key))
        elif isinstance(ours, list | tuple) and len(ours) == len(theirs):
            if any(any(compare(*pair, trail)) for pair in zip(ours, theirs, strict=True)):
                yield name_of(trail)
        elif not _is_equal(ours, theirs):
            yield name_of(trail)

    for key in keys:
        yield from compare(first.outline.get(key), other.outline.get(key), (key,))


def _is_equal(ours: Any, theirs: Any) -> bool:
    if type(ours) in (torch.Tensor, torch.nn.Parameter) and ours.layout == torch.strided:
        content = [it.detach().contiguous().view(-1).view(torch.uint8) for it in (ours, theirs)]
        return ours.shape == theirs.shape and torch.equal(*content)
    if isinstance(ours, np.ndarray):
        return np.array_equal(ours, theirs)
    if isinstance(ours, torch.Tensor | dict | list | tuple):
        return False
    # Not-a-number is no difference.
    return bool(ours == theirs) or repr(ours) == repr(theirs) == "nan"
