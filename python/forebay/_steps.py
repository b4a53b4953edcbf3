"""Turns a transform list into what the native loader runs."""

import itertools
from collections.abc import Sequence
from typing import Any

from forebay import _native
from forebay._callables import PythonSteps, dtype_name
from forebay._output import NumpyOutput, TorchOutput
from forebay.transforms import RandomSizedBBoxSafeCrop, ToDtype, Transform


def compile_steps(
    steps: Sequence[Any], dataset: _native.Dataset, fields: Sequence[str], output: NumpyOutput
) -> list[_native.Transform | PythonSteps]:
    wants_bfloat16 = any(
        isinstance(it, ToDtype) and dtype_name(it.dtype) == "bfloat16" for it in steps
    )
    if wants_bfloat16 and not isinstance(output, TorchOutput):
        raise ValueError('NumPy has no bfloat16; use float16, or output="torch"')
    if steps and "image" not in dataset.fields:
        raise ValueError(f"transforms are for images, but the fields are {dataset.fields}")
    uses_boxes = "target" in fields or any(isinstance(it, RandomSizedBBoxSafeCrop) for it in steps)
    compiled: list[_native.Transform | PythonSteps] = []
    for is_native, run in itertools.groupby(steps, lambda step: isinstance(step, Transform)):
        if is_native:
            compiled.extend(step._compile() for step in run)
        else:
            compiled.append(PythonSteps(list(run), output, uses_boxes and dataset.has_boxes))
    return compiled
