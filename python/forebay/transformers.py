"""Hugging Face's Trainer, fed and resumed by a Loader."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import transformers

from forebay._loader import Loader

_STATE = "forebay.Loader"


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """Takes a `Loader` as `train_dataset`, and keeps its position in `trainer_state.json`.

    Args:
        names: What the model calls the loader's fields. By default "image" is "pixel_values" and
            "label" is "labels".
    """

    def __init__(
        self, *arguments: Any, names: Mapping[str, str] | None = None, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        if not isinstance(self.train_dataset, Loader):
            raise TypeError(
                f"train_dataset must be a forebay.Loader, not {self.train_dataset!r:.80}"
            )
        usual = {"image": "pixel_values", "label": "labels"}
        self._batches = _Batches(self.train_dataset, usual if names is None else names)
        self.add_callback(_KeepPosition(self.train_dataset))

    def get_train_dataloader(self) -> Any:
        return self._batches

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """The loader has been restored, so nothing is read only to be skipped."""
        return dataloader


class _Batches:
    def __init__(self, loader: Loader, names: Mapping[str, str]) -> None:
        self._loader, self._names = loader, [names.get(it, it) for it in loader.fields]
        self.dataset, self.set_epoch = loader.dataset, loader.set_epoch

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._loader:
            yield dict(
                zip(self._names, batch.values() if isinstance(batch, dict) else batch, strict=True)
            )


class _KeepPosition(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step and not args.ignore_data_skip:
            if _STATE not in state.stateful_callbacks:
                raise ValueError(
                    "the checkpoint has no position of a forebay.Loader; "
                    "set ignore_data_skip to start its epoch again"
                )
            saved = state.stateful_callbacks[_STATE]
            # The Trainer works out the epoch from its count of steps.
            if saved["steps"] != self._steps(args):
                raise ValueError(
                    f"an epoch had {saved['steps']} steps and now has {self._steps(args)}; resume "
                    "at the same global batch size, or set ignore_data_skip"
                )
            self._loader.load_state_dict(saved)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.stateful_callbacks[_STATE] = {**self._loader.state_dict(), "steps": self._steps(args)}

    def _steps(self, args: Any) -> int:
        return math.ceil(len(self._loader) / int(args.gradient_accumulation_steps))
