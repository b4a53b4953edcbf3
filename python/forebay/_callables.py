"""Users' own transforms, which the loader's threads call."""

import atexit
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from forebay import _native
from forebay._output import NumpyOutput, TorchOutput, dtype_name

atexit.register(_native.stop_callbacks)
os.register_at_fork(after_in_child=_native.forget_callbacks)

_MOVES_PIXELS = re.compile(
    r"flip|crop|resize|rotat|affine|perspective|elastic|\bpad\b|zoom|scalejitter|shortest|augment|augmix|boundingbox",
    re.IGNORECASE,
)
_LIBRARIES = ("torchvision.", "timm.")
BOXES_STAY = "and boxes cannot follow it; use crops, pads, resizes and flips that run natively"

ImageKind: TypeAlias = Literal["array", "tensor", "image", "pil"]
"""An array is of the loader's own library, and an image is torchvision's `tv_tensors.Image`."""


def sample_seed() -> int:
    """Inside a Python transform or a wrapped dataset, the seed of the sample at hand.

    It is below 2**63 and depends only on the loader's seed, the epoch and the position, so a
    generator made from it draws the same on any number of threads.
    """
    seed = _native.sample_seed()
    if seed is None:
        raise RuntimeError("sample_seed() works only inside a transform that a Loader is running")
    return seed


@dataclass(frozen=True)
class ImageType:
    """What a step is given."""

    kind: ImageKind
    dtype: str


@dataclass(frozen=True)
class Untranslated:
    """A step that runs in Python."""

    step: Callable[[Any], Any]
    before: ImageType
    after: ImageType
    """What the native steps after it were chosen for."""
    rest: Sequence[Callable[[Any], Any]] | None
    """All steps after it as they were given, if those can run in Python too."""


def _is_pil(value: Any) -> bool:
    return (pil := sys.modules.get("PIL.Image")) is not None and isinstance(value, pil.Image)


def _name(step: Any) -> str:
    return str(getattr(step, "__name__", type(step).__name__))


class PythonSteps:
    """Neighbouring callables of a transform list. Anything may pass between them."""

    def __init__(
        self,
        run: Sequence[Untranslated],
        output: NumpyOutput,
        has_boxes: bool,
        seconds: dict[str, float],
    ) -> None:
        self._steps = [it.step for it in run]
        for step in self._steps:
            # A flip keeps the size, so only its name gives it away.
            known = [it for it in type(step).__mro__ if it.__module__.startswith(_LIBRARIES)]
            if (
                has_boxes
                and known
                and _MOVES_PIXELS.search(f"{step!r} {[it.__name__ for it in known]}")
            ):
                raise ValueError(f"the transform {step!r} runs in Python, {BOXES_STAY}")
            seconds.setdefault(_name(step), 0.0)
        self._kind, self._after = run[0].before.kind, run[-1].after
        # In Python, the rest would move the pixels without the boxes.
        self._rest = None if has_boxes else run[-1].rest
        self._has_boxes, self._seconds = has_boxes, seconds
        self._output = output if self._kind == "array" else TorchOutput(False)

    def run(self, array: Any, is_last: bool) -> tuple[Any, str | None]:
        """The sample's result and None, or else contiguous planes and the type they count as."""
        value = self._apply(self._steps, self._as_expected(array))
        if self._rest and not self._is_as_planned(value):
            value, is_last = self._apply(self._rest, value), True
        if _is_pil(value):
            import numpy as np

            value = self._output.adopt(np.atleast_3d(np.array(value)).transpose(2, 0, 1))
        if self._has_boxes:
            size, shape = array.shape[1:], tuple(getattr(value, "shape", array.shape))
            if size not in (shape[-2:], shape[:2]):
                raise ValueError(
                    f"a Python transform turned the shape {array.shape} into {shape}, {BOXES_STAY}"
                )
        return (value, None) if is_last else self._planes(value)

    def _as_expected(self, array: Any) -> Any:
        if self._kind == "pil":
            from PIL import Image

            return Image.merge("RGB", [Image.fromarray(it) for it in array])
        if self._kind == "image":
            from torchvision import tv_tensors

            return tv_tensors.Image(self._output.wrap(array))
        return self._output.wrap(array)

    def _apply(self, steps: Sequence[Callable[[Any], Any]], value: Any) -> Any:
        for step in steps:
            name, start = _name(step), time.perf_counter()
            value = step(value)
            seconds = time.perf_counter() - start
            self._seconds[name] = self._seconds.setdefault(name, 0.0) + seconds
            if value is None:
                raise TypeError(f"the transform {step!r} returned None")
        return value

    def _is_as_planned(self, value: Any) -> bool:
        if self._after.kind == "pil":
            return _is_pil(value) and value.mode == "RGB"
        is_tensor = hasattr(value, "is_cpu") and value.ndim == 3 and len(value) == 3
        return is_tensor and dtype_name(value.dtype) == self._after.dtype

    def _planes(self, image: Any) -> tuple[Any, str]:
        import numpy as np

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
