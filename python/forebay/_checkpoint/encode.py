"""Makes a snapshot of a tree of values."""

import io
import pickle
import re
from collections.abc import Container, Sequence
from typing import Any, Literal

import torch

from forebay import _native
from forebay._checkpoint import decode, staging, values

# "safe" refuses what would need code to load, "pickle" takes that too, and "plain" leaves every
# value as torch.save would, for files that other programs load.
Mode = Literal["safe", "pickle", "plain"]

_KNOWN_TO_LOAD = (bytes, complex, torch.Size, torch.dtype, torch.device)


def name_of(trail: Sequence[Any]) -> str:
    return "state" + "".join(f"[{key!r}]" for key in trail[:12])


def snapshot(
    run: _native.Run,
    tree: Any,
    mode: Mode,
    late: Container[int] | None = None,
    wants_digests: bool = False,
) -> _native.Snapshot:
    """`late` holds the addresses of the tensors that are taken in the second round."""
    others = _Others(mode)
    try:
        return _native.Snapshot(tree, others, others.whole, late, wants_digests, run.threads)
    except (TypeError, ValueError, AttributeError, pickle.PicklingError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"cannot save {name_of(getattr(error, 'trail', []))}: {error}") from None


class _Others:
    """Pickles the values that the native pickler does not know."""

    def __init__(self, mode: Mode) -> None:
        self._mode = mode
        self._keys: dict[int, str] = {}
        self._storages: dict[str, torch.UntypedStorage] = {}
        self.whole: list[tuple[str, torch.Tensor]] = []

    def __call__(self, value: Any) -> bytes | list[Any]:
        if self._mode != "plain" and (marked := values.mark(value)):
            return [marked]
        pickler = _Pickler(file := io.BytesIO(), protocol=2)
        pickler.others = self
        pickler.dump(value)
        if self._mode == "safe" and type(value) not in _KNOWN_TO_LOAD:
            try:
                decode.unpickle(file.getvalue(), self._storages.__getitem__, allow_pickle=False)
            except pickle.UnpicklingError as error:
                named = re.search(r"GLOBAL (\S+)", str(error))
                culprit = named[1] if named else type(value).__qualname__
                raise TypeError(
                    f"loading {culprit} would run code from the "
                    "file. Save plain values instead, name its classes to "
                    "torch.serialization.add_safe_globals, or pass allow_pickle=True"
                ) from None
        return file.getvalue()

    def describe(self, storage: Any) -> tuple[str, Any, str, str, int]:
        """As torch.save does, but for the device."""
        is_typed = isinstance(storage, torch.TypedStorage)
        untyped = storage._untyped_storage if is_typed else storage
        key = self._keys.setdefault(untyped._cdata, f"whole-{len(self._keys)}")
        if key not in self._storages:
            self._storages[key] = untyped
            self.whole.append((key, staging.as_bytes(untyped)))
        if not is_typed:
            return "storage", torch.UntypedStorage, key, "cpu", untyped.nbytes()
        return (
            "storage",
            getattr(torch, storage._pickle_storage_type()),
            key,
            "cpu",
            storage._size(),
        )


class _Pickler(pickle.Pickler):
    others: _Others

    def persistent_id(self, value: Any) -> Any:
        is_storage = isinstance(value, torch.TypedStorage | torch.UntypedStorage)
        return self.others.describe(value) if is_storage else None
