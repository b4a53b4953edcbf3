"""The fields of a batch, and how the native module's values become the user's."""

from collections.abc import Callable, Sequence
from typing import Any

from forebay import _checks, _native
from forebay._output import NumpyOutput

Maker = Callable[[Any], Any]


_TEXTS = ("txt", "text", "caption")


def check(fields: Sequence[str] | None, natural: list[str], offered: Sequence[str]) -> list[str]:
    if fields is None:
        return natural
    if isinstance(fields, str) or not fields:
        raise TypeError(f"fields must be a list of one or more names, not {fields!r}")
    return [_checks.one_of("each field", field, offered) for field in fields]


def texts(fields: Sequence[str]) -> list[str]:
    return [it for it in fields if it.rsplit(".", 1)[-1].lower() in _TEXTS]


def text_among(fields: Sequence[str]) -> str:
    """The field that a tokenizer is for."""
    found = texts(fields)
    if len(found) != 1:
        raise ValueError(
            f"a tokenizer needs exactly one of the fields {_TEXTS}, but they are {list(fields)}"
        )
    return found[0]


def maker(field: str, kind: str, datasets: Sequence[_native.Dataset], output: NumpyOutput) -> Maker:
    wrap, dataset = output.wrap, datasets[0]

    def view(images: Any) -> Any:
        if type(images) is not list:
            return wrap(images)
        # A tuple holds what a Python transform has returned.
        samples = [it[0] if type(it) is tuple else wrap(it) for it in images]
        return output.collate(samples) if tuple in map(type, images) else samples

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
        "images": lambda views: list(map(view, views)) if views[1:] else view(views[0]),
        "numbers": wrap,
        "list": list,
        "targets": targets,
        "array": array,
    }
    return makers.get(kind) or _column_maker(any(it.has_gaps(field) for it in datasets), output)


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
