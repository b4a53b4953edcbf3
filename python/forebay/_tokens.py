"""Files of token ids as a dataset."""

import json
from collections.abc import Sequence
from typing import Any

from forebay import _checks
from forebay._dataset import Dataset, Url
from forebay._output import dtype_name

_LONGEST_WINDOW = 2**24
_DTYPES = ("uint16", "uint32", "uint8", "int16", "int32", "int64")


class Tokens(Dataset):
    """Windows of a fixed number of tokens. A batch holds them as int64.

    Args:
        source: Flat files, .npy files or Megatron's .bin with its .idx, in any store: a file, a
            folder, a pattern, a list, or Megatron's prefix.
        window: The tokens of a sample.
        dtype: What a flat file holds, such as "uint16". The other formats say it themselves.
        stride: From one window's start to the next's; by default `window`. For inputs and targets
            of n tokens, pass a window of n + 1 and a stride of n.
        eos: The id that ends each document. It adds the fields "positions" and "documents".
        documents: Whether Megatron's .idx gives those fields instead.
        cache: Whether windows go through the node cache. By default remote ones do.
    """

    def __init__(
        self,
        source: Url | Sequence[Url],
        window: int,
        dtype: Any = None,
        *,
        stride: int | None = None,
        eos: int | None = None,
        documents: bool = False,
        cache: bool | None = None,
    ) -> None:
        window = _checks.integer("window", window, 1, _LONGEST_WINDOW)
        boundaries: Any = "Indexed" if documents else None
        if eos is not None:
            boundaries = {"After": _checks.integer("eos", eos, 0, 2**32 - 1)}
        cut = {
            "window": window,
            "stride": window if stride is None else _checks.integer("stride", stride, 1, 2**40),
            "dtype": None if dtype is None else _checks.one_of("dtype", dtype_name(dtype), _DTYPES),
            "boundaries": boundaries,
        }
        self._open(source, "tokens", None, None, cache, json.dumps(cut))
