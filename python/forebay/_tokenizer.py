"""A user's tokenizer, and the field that it is for."""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_TEXTS = ("txt", "text", "caption")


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


class Tokenizer:
    """Calls the user's tokenizer with the texts of a batch."""

    def __init__(
        self, tokenizer: Callable[[list[str]], Any], field: str, seconds: dict[str, float]
    ) -> None:
        self._tokenizer, self._field, self._seconds = tokenizer, field, seconds
        self.make_list: Callable[[Any], Any] = list
        # Hugging Face's tokenizers fail if two threads set their padding at once.
        # A forked child takes a lock of its own.
        self._turns: dict[int, threading.Lock] = {}
        seconds["tokenizer"] = 0.0

    def run(self, value: Any) -> Any:
        texts = [
            it.decode("utf-8-sig") if type(it) is bytes else it for it in self.make_list(value)
        ]
        for text in texts:
            if not isinstance(text, str):
                raise TypeError(
                    f"the tokenizer needs one text for each sample, but a {self._field} is "
                    f"{text!r:.60}; leave such samples out with filter"
                )
        with self._turns.setdefault(os.getpid(), threading.Lock()):
            start = time.perf_counter()
            tokens = self._tokenizer(texts)
            self._seconds["tokenizer"] += time.perf_counter() - start
        return dict(tokens) if isinstance(tokens, Mapping) else tokens
