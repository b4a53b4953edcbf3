"""Turns a transform list into the trees that the native loader runs."""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

from forebay import _native
from forebay import transforms as T
from forebay._callables import BOXES_STAY, PythonSteps, Untranslated
from forebay._output import NumpyOutput, TorchOutput, dtype_name
from forebay._translate import translate
from forebay.transforms._augment import BatchMix
from forebay.transforms._base import Container, Leaf, Steps, walk
from forebay.transforms._colour import Effect

_NEED_BOXES = T.RandomSizedBBoxSafeCrop | T.RandomIoUCrop


class Recipe:
    """A transform list, translated: its views, and its steps for batches."""

    def __init__(self, transform: Steps | None) -> None:
        steps = [] if transform is None else T.Compose(transform).transforms
        views = steps.pop(0).views if steps and isinstance(steps[0], T.Views) else [[]]
        self.views = [translate(it + steps) for it in views]
        self.mixing: list[Any] = []
        while len(views) == 1 and self.views[0] and _mixes(self.views[0][-1]):
            self.mixing.insert(0, self.views[0].pop())
        for step in self.all():
            if isinstance(step, T.Views):
                raise ValueError("Views must come first in the transform list, and only there")
            if isinstance(step, BatchMix):
                raise ValueError(f"{step!r} mixes batches, so it must end a list that has no Views")
        if self.mixing and not all(map(_is_native, walk(self.views[0]))):
            # Mixing works in the batch's own memory, where only a native step puts an image.
            # This one changes no pixel.
            self.views[0].append(T.Pad(0))

    def all(self) -> list[Any]:
        return [step for view in self.views for step in walk(view)]


def _is_native(step: Any) -> bool:
    return not isinstance(step, Untranslated)


def _mixes(step: Any) -> bool:
    leaves = [it for it in walk([step]) if not isinstance(it, Container)]
    return bool(leaves) and all(isinstance(it, BatchMix) for it in leaves)


class Compiled:
    """The native loader holds its callables only weakly, so this must live as long."""

    def __init__(
        self, recipe: Recipe, dataset: _native.Dataset, fields: Sequence[str], output: NumpyOutput
    ) -> None:
        steps = recipe.all()
        needs_boxes = next((it for it in steps if isinstance(it, _NEED_BOXES)), None)
        self._has_boxes = dataset.has_boxes and ("target" in fields or needs_boxes is not None)
        if (steps or recipe.mixing or recipe.views[1:]) and "image" not in dataset.fields:
            raise ValueError(f"transforms are for images, but the fields are {dataset.fields}")
        if isinstance(needs_boxes, T.RandomIoUCrop) and not dataset.has_boxes:
            raise ValueError("RandomIoUCrop needs a dataset with boxes")
        if self._has_boxes and recipe.views[1:]:
            raise ValueError(
                "boxes cannot follow several Views; leave the target out of the fields"
            )
        for step in steps:
            if self._has_boxes and isinstance(step, Effect) and step.moves_pixels:
                raise ValueError(
                    f"a transform would {step.name.split('_')[0]} the image, {BOXES_STAY}"
                )
            is_bfloat16 = isinstance(step, T.ToDtype) and dtype_name(step.dtype) == "bfloat16"
            if is_bfloat16 and not isinstance(output, TorchOutput):
                raise ValueError('NumPy has no bfloat16; use float16, or output="torch"')
        self.seconds: dict[str, float] = {}
        self._output = output
        self._callables: list[PythonSteps] = []
        self.views = [self._tree(it) for it in recipe.views]
        self.mixing = None
        if recipe.mixing:
            self.mixing = self._tree(recipe.mixing), _count_classes(recipe.mixing, dataset, fields)

    def _tree(self, steps: Sequence[Any]) -> tuple[str, list[tuple[float, Any]]]:
        nodes: list[Any] = []
        for is_native, run in itertools.groupby(steps, _is_native):
            if is_native:
                nodes.extend(map(self._node, run))
            else:
                self._callables.append(
                    PythonSteps(list(run), self._output, self._has_boxes, self.seconds)
                )
                # The collector cannot see native references, and a step may refer to the loader.
                nodes.append(weakref.proxy(self._callables[-1]))
        return "all", [(0, it) for it in nodes]

    def _node(self, step: Any) -> Any:
        if isinstance(step, Container):
            kind, branches = step._branches()
            return kind, [(key, self._tree(branch)) for key, branch in branches]
        return step._compile() if isinstance(step, Leaf) else step


def _count_classes(mixing: Sequence[Any], dataset: _native.Dataset, fields: Sequence[str]) -> int:
    if not ({"image", "label"} <= set(fields) and dataset.classes):
        raise ValueError(
            f"MixUp and CutMix need images and class labels, but the fields are {fields}"
        )
    counts = {
        it.num_classes or len(dataset.classes) for it in walk(mixing) if isinstance(it, BatchMix)
    }
    if len(counts) > 1:
        raise ValueError(f"MixUp and CutMix disagree on the number of classes: {sorted(counts)}")
    return counts.pop()
