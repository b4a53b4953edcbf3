"""The array libraries that batches are delivered in."""

from collections.abc import Sequence
from typing import Any


def dtype_name(dtype: Any) -> str:
    """The plain name of a torch or NumPy type."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


class NumpyOutput:
    def __init__(self, channels_last: bool) -> None:
        import numpy

        self._numpy = numpy
        self._channels_last = channels_last

    def wrap(self, array: Any) -> Any:
        """What the user gets for an array of the native module. It shares the memory."""
        return array

    def collate(self, samples: Sequence[Any]) -> Any:
        """Makes a batch of what a Python transform returned for each sample."""
        if not samples:
            return []
        first = samples[0]
        is_array = hasattr(first, "shape") and not isinstance(first, self._numpy.number)
        if not all(hasattr(it, "shape") if is_array else type(it) is type(first) for it in samples):
            return list(samples)
        if isinstance(first, dict) and all(sample.keys() == first.keys() for sample in samples):
            return {key: self.collate([sample[key] for sample in samples]) for key in first}
        if type(first) in (tuple, list) and all(len(sample) == len(first) for sample in samples):
            return type(first)(self.collate(column) for column in zip(*samples, strict=True))
        if isinstance(first, int | float | self._numpy.number):
            return self.adopt(self._numpy.asarray(samples))
        if not hasattr(first, "shape"):
            return list(samples)
        arrays = [self.adopt(sample) for sample in samples]
        if len({(array.shape, array.dtype) for array in arrays}) > 1:
            return arrays
        return self._stack(arrays, self._channels_last and len(first.shape) == 3)

    def adopt(self, array: Any) -> Any:
        """The same for any other array."""
        return self._numpy.asarray(array)

    def _stack(self, arrays: list[Any], channels_last: bool) -> Any:
        shape = (len(arrays), *arrays[0].shape)
        if channels_last:
            out = self._numpy.empty((shape[0], *shape[2:], shape[1]), arrays[0].dtype)
            return self._numpy.stack(arrays, out=out.transpose(0, 3, 1, 2))
        return self._numpy.stack(arrays, out=self._numpy.empty(shape, arrays[0].dtype))


class TorchOutput(NumpyOutput):
    def __init__(self, channels_last: bool) -> None:
        super().__init__(channels_last)
        try:
            import torch
        except ModuleNotFoundError as error:
            error.add_note('Install torch, or pass output="numpy" to the Loader.')
            raise
        self._torch = torch

    def wrap(self, array: Any) -> Any:
        tensor = self._torch.from_numpy(array)
        # NumPy has no bfloat16, so the native module passes it as uint16.
        return tensor.view(self._torch.bfloat16) if array.dtype.char == "H" else tensor

    def adopt(self, array: Any) -> Any:
        if isinstance(array, self._torch.Tensor):
            return array.as_subclass(self._torch.Tensor)
        # torch takes neither negative strides nor read-only memory.
        return self._torch.from_numpy(self._numpy.require(array, requirements="CW"))

    def _stack(self, arrays: list[Any], channels_last: bool) -> Any:
        layout = self._torch.channels_last if channels_last else self._torch.contiguous_format
        return self._torch.stack(arrays).contiguous(memory_format=layout)
