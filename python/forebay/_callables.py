"""Users' own transforms, which the loader's threads call."""

import atexit
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from forebay import _native
from forebay._output import NumpyOutput

atexit.register(_native.stop_callbacks)
os.register_at_fork(after_in_child=_native.forget_callbacks)

_MOVES_PIXELS = re.compile(
    r"flip|crop|resize|rotat|affine|perspective|elastic|\bpad\b|zoom|scalejitter|shortest|augment|augmix",
    re.IGNORECASE,
)
_BOXES_STAY = "and boxes cannot follow it; use Forebay's own transforms for whatever moves pixels"


def sample_seed() -> int:
    """Inside a Python transform, the seed of the sample that it is working on.

    It is below 2**63 and depends only on the loader's seed, the epoch and the position, so a
    generator made from it draws the same on any number of threads.
    """
    seed = _native.sample_seed()
    if seed is None:
        raise RuntimeError("sample_seed() works only inside a transform that a Loader is running")
    return seed


def dtype_name(dtype: Any) -> str:
    """The plain name of a torch or NumPy type."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


class PythonSteps:
    """Neighbouring callables of a transform list. Anything may pass between them."""

    def __init__(
        self, steps: Sequence[Callable[[Any], Any]], output: NumpyOutput, has_boxes: bool
    ) -> None:
        for step in steps if has_boxes else ():
            # A flip keeps the size, so only its name gives it away.
            if getattr(step, "__module__", "").startswith("torchvision") and _MOVES_PIXELS.search(
                repr(step)
            ):
                raise ValueError(f"the transform {step!r} runs in Python, {_BOXES_STAY}")
        self._has_boxes = has_boxes
        self._steps = steps
        self._output = output

    def finish(self, array: Any) -> Any:
        value = self._output.wrap(array)
        for step in self._steps:
            value = step(value)
            if value is None:
                raise TypeError(f"the transform {step!r} returned None")
        if self._has_boxes:
            size, shape = array.shape[1:], tuple(getattr(value, "shape", array.shape))
            if size not in (shape[-2:], shape[:2]):
                raise ValueError(
                    f"a Python transform turned the shape {array.shape} into {shape}, {_BOXES_STAY}"
                )
        return value

    def map(self, array: Any) -> tuple[Any, str]:
        """The result as contiguous uint8 or float32 planes, and the type that it counts as."""
        import numpy as np

        image = self.finish(array)
        shape = tuple(getattr(image, "shape", ()))
        dtype = dtype_name(getattr(image, "dtype", "")).replace("float64", "float32")
        is_image = len(shape) == 3 and shape[0] == 3 and 0 not in shape
        if not is_image or dtype not in ("uint8", "float32", "float16", "bfloat16"):
            found = f"{dtype} of shape {shape}" if shape else f"a {type(image).__name__}"
            raise TypeError(
                f"the transform {self._steps[-1]!r} returned {found}, but the Forebay transform "
                "after it needs uint8 or floats of shape (3, height, width)"
            )
        if dtype == "bfloat16":
            image = image.float()
        return np.ascontiguousarray(image, np.uint8 if dtype == "uint8" else np.float32), dtype
