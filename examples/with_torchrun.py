"""torchrun --nproc-per-node 2 with_torchrun.py DATA OUTPUT"""

import torch
import torch.distributed as dist
from common import EPOCHS, SAVE_EVERY, arguments, crash_if, small_model, train_loader

import forebay

options = arguments()
dist.init_process_group("gloo")
loader = train_loader(forebay.Dataset(options.data))
model = torch.nn.parallel.DistributedDataParallel(small_model(len(loader.dataset.classes)))
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

checkpoints = forebay.Checkpointer(options.output / "checkpoints", keep=2, overlap=True)
state = {"model": model, "optimizer": optimizer, "loader": loader}
step = checkpoints.restore(state) or 0

for _ in range(loader.epoch, EPOCHS):
    for images, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        step += 1
        crash_if(step == options.crash_at)
        if step % SAVE_EVERY == 0:
            checkpoints.save(step, state)

checkpoints.close()
if dist.get_rank() == 0:
    torch.save(model.module.state_dict(), options.output / "weights.pt")
dist.destroy_process_group()
