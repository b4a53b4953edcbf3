"""torchrun --nproc-per-node 2 with_transformers.py DATA OUTPUT"""

from typing import Any

import torch
import transformers
from common import EPOCHS, SAVE_EVERY, arguments, crash_if, small_model, train_loader

import forebay
from forebay.transformers import Trainer

options = arguments()
loader = train_loader(forebay.Dataset(options.data))


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = small_model(len(loader.dataset.classes))

    def forward(self, pixel_values: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": torch.nn.functional.cross_entropy(self.model(pixel_values), labels)}


class Crash(transformers.TrainerCallback):  # type: ignore[misc]
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        crash_if(state.global_step == options.crash_at)


settings = transformers.TrainingArguments(
    options.output,
    num_train_epochs=EPOCHS,
    save_steps=SAVE_EVERY,
    use_cpu=True,
    ddp_backend="gloo",
    report_to=[],
)
model = Classifier()
trainer = Trainer(model, settings, train_dataset=loader, callbacks=[Crash()])
trainer.train(resume_from_checkpoint=any(options.output.glob("checkpoint-*")))
if trainer.is_world_process_zero():
    torch.save(model.state_dict(), options.output / "weights.pt")
