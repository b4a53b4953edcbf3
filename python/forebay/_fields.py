"""The fields of a batch, and how the native module's values become the user's."""

from collections.abc import Callable, Sequence
from typing import Any

from forebay import _checks, _native
from forebay._output import NumpyOutput

Maker = Callable[[Any], Any]


def check(fields: Sequence[str] | None, dataset: _native.Dataset) -> list[str]:
    if fields is None:
        return dataset.natural_fields
    if isinstance(fields, str) or not fields:
        raise TypeError(f"fields must be a list of one or more names, not {fields!r}")
    return [_checks.one_of("each field", field, dataset.fields) for field in fields]


def maker(field: str, kind: str, dataset: _native.Dataset, output: NumpyOutput) -> Maker:
    wrap = output.wrap

    def targets(targets: list[dict[str, Any]]) -> Any:
        return [
            {key: it if key == "image_id" else wrap(it) for key, it in target.items()}
            for target in targets
        ]

    def array(stored: Any) -> Any:
        assert dataset.array_type is not None
        dtype, shape = dataset.array_type
        samples = stored.view(dtype).reshape(-1, *shape)
        return output.adopt(samples.astype(samples.dtype.newbyteorder("="), copy=False))

    makers: dict[str, Maker] = {
        "images": lambda images: list(map(wrap, images)) if type(images) is list else wrap(images),
        "numbers": wrap,
        "list": list,
        "targets": targets,
        "array": array,
    }
    return makers.get(kind) or _column_maker(dataset.has_gaps(field), output)


def _column_maker(has_gaps: bool, output: NumpyOutput) -> Maker:
    """The type of a field depends on its whole column, never on the batch at hand."""
    import pyarrow
    from pyarrow import types

    def column(table: _native.Table) -> Any:
        values = pyarrow.RecordBatchReader.from_stream(table).read_next_batch().column(0)
        is_whole = types.is_integer(values.type) or types.is_boolean(values.type)
        if types.is_floating(values.type) or (is_whole and not has_gaps):
            # torch can do little with unsigned integers.
            values = values.cast("int64") if types.is_unsigned_integer(values.type) else values
            return output.adopt(values.to_numpy(zero_copy_only=False, writable=True))
        return values.to_pylist()

    return column
