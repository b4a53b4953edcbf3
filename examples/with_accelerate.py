"""torchrun --nproc-per-node 2 with_accelerate.py DATA OUTPUT

`prepare` passes the loader through, so it is split once.
On a GPU, give it `device=accelerator.device`.
"""

import accelerate
import torch
from common import EPOCHS, SAVE_EVERY, arguments, crash_if, small_model, train_loader

import forebay

options = arguments()
accelerator = accelerate.Accelerator(cpu=True)
loader = train_loader(forebay.Dataset(options.data))
model = small_model(len(loader.dataset.classes))
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
accelerator.register_for_checkpointing(loader)

step = max((int(it.name) for it in options.output.glob("[0-9]*")), default=0)
if step:
    accelerator.load_state(options.output / str(step))

for _ in range(loader.epoch, EPOCHS):
    for images, labels in loader:
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.cross_entropy(model(images), labels))
        optimizer.step()
        step += 1
        crash_if(step == options.crash_at)
        if step % SAVE_EVERY == 0:
            accelerator.save_state(options.output / str(step))

accelerator.save(accelerator.unwrap_model(model).state_dict(), options.output / "weights.pt")
accelerator.end_training()
