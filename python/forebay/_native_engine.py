"""Makes the batches of a dataset or a mix, on the native loader's threads."""

import contextlib
import functools
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from forebay import _fields, _launcher, _native
from forebay._dataset import Dataset
from forebay._epochs import Deliveries, logger
from forebay._mix import Mix, datasets_in
from forebay._output import NumpyOutput
from forebay._position import Mark
from forebay._stats import Stats
from forebay._steps import Compiled, Recipe
from forebay._tokenizer import Tokenizer, text_among

if TYPE_CHECKING:
    from forebay._device import Device


class NativeEngine:
    """`options` go to the native loader as they are."""

    def __init__(
        self,
        source: Dataset | Mix,
        course: _native.Course,
        fields: Sequence[str],
        as_dict: bool,
        recipe: Recipe,
        tokenizer: Callable[[list[str]], Any] | None,
        output: NumpyOutput,
        device: "Device | None",
        options: Mapping[str, Any],
    ) -> None:
        datasets = [it._native for it in datasets_in(source)]
        self._compiled = Compiled(recipe, datasets[0], fields, output)
        self._device = device
        self._as_batch: Callable[[list[Any]], Any] = (
            (lambda values: dict(zip(fields, values, strict=True))) if as_dict else tuple
        )
        self._reported: set[str] = set()
        self._text = None
        if tokenizer is not None:
            text = text_among(fields)
            self._text = fields.index(text)
            self._tokenizer = Tokenizer(tokenizer, text, self._compiled.seconds)
        self._build: Callable[..., _native.Loader] = functools.partial(
            _native.Loader,
            datasets,
            fields=fields,
            is_mix=isinstance(source, Mix),
            views=self._compiled.views,
            mixing=self._compiled.mixing,
            tokenizer=None if self._text is None else (self._text, weakref.proxy(self._tokenizer)),
            **options,
        )
        self._follow(course)
        kinds = zip(fields, self._native.field_kinds, strict=True)
        self._makers = [_fields.maker(field, kind, datasets, output) for field, kind in kinds]
        if self._text is not None:
            self._tokenizer.make_list = self._makers[self._text]

    def _follow(self, course: _native.Course) -> None:
        self._native = self._build(course, local_ranks=_launcher.local_ranks())
        self._course = course

    def stats(self) -> Stats:
        return Stats(**self._native.stats(), python_steps=dict(self._compiled.seconds))

    @contextlib.contextmanager
    def start(self, course: _native.Course, mark: Mark, keeps_empty: bool) -> Iterator[Deliveries]:
        """The course is a new one if the job has set up its ranks since the last time."""
        if course is not self._course:
            self._follow(course)
        with contextlib.closing(self._native.start(*mark)) as epoch:
            if self._device:
                sent = self._device.ahead(self._deliveries(epoch, keeps_empty, list))
                yield ((self._as_batch(values), samples) for values, samples in sent)
            else:
                yield self._deliveries(epoch, keeps_empty, self._as_batch)

    def _deliveries(
        self, epoch: _native.Epoch, keeps_empty: bool, as_batch: Callable[[list[Any]], Any]
    ) -> Deliveries:
        # A `for` loop would take a transform's StopIteration for the end of the epoch.
        while delivery := epoch.next():
            values, tokens, count, skipped, samples = delivery
            for message in skipped:
                if message not in self._reported:
                    self._reported.add(message)
                    logger.warning("skipping a sample: %s", message)
            if count or keeps_empty:
                values = list(map(operator.call, self._makers, values))
                if self._text is not None and count:
                    values[self._text] = tokens
                yield as_batch(values), samples
        if failure := self._native.take_cache_failure():
            logger.warning("%s; what it lacks is fetched again", failure)
