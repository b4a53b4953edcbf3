"""torchrun --nproc-per-node 2 with_lightning.py DATA OUTPUT"""

from typing import Any

import lightning
import torch
from common import EPOCHS, SAVE_EVERY, arguments, crash_if, small_model, train_loader

import forebay
from forebay.lightning import CheckpointIO

options = arguments()
loader = train_loader(forebay.Dataset(options.data))


class Classifier(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = small_model(len(loader.dataset.classes))

    def training_step(self, batch: Any) -> torch.Tensor:
        crash_if(self.global_step + 1 == options.crash_at)
        images, labels = batch
        return torch.nn.functional.cross_entropy(self.model(images), labels)

    # Lightning does this too, but forgets to in the epoch after a resume from a last batch.
    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["loader"] = loader.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        loader.load_state_dict(checkpoint["loader"])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)


saver = lightning.pytorch.callbacks.ModelCheckpoint(
    options.output, "last", every_n_train_steps=SAVE_EVERY, enable_version_counter=False
)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    max_epochs=EPOCHS,
    callbacks=[saver],
    plugins=[CheckpointIO()],
    logger=False,
)
classifier, checkpoint = Classifier(), options.output / "last.ckpt"
trainer.fit(classifier, loader, ckpt_path=checkpoint if checkpoint.exists() else None)
if trainer.is_global_zero:
    torch.save(classifier.model.state_dict(), options.output / "weights.pt")
