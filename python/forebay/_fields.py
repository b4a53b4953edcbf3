"""The fields of a batch, and how the native module's values become the user's."""

from collections.abc import Callable, Sequence
from typing import Any

from forebay import _checks, _native, _tokenizer
from forebay._dataset import Dataset
from forebay._mix import Mix, datasets_in
from forebay._output import NumpyOutput

Maker = Callable[[Any], Any]


def choose(source: Dataset | Mix, given: Sequence[str] | None, has_tokenizer: bool) -> list[str]:
    first, offered = datasets_in(source)[0]._native, source.fields
    if given is None:
        fields = first.natural_fields
        if has_tokenizer and "image" in fields:
            # img2dataset writes each caption twice: as a member, and within the JSON.
            stored = _tokenizer.texts(first.stored_fields)
            fields = ["image", _tokenizer.text_among(stored or offered)]
    elif isinstance(given, str) or not given:
        raise TypeError(f"fields must be a list of one or more names, not {given!r}")
    else:
        fields = [_checks.one_of("each field", field, offered) for field in given]
    if isinstance(source, Mix):
        source._check(fields)
    return fields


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
