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

checkpoint, step = options.output / "last.pt", 0
if checkpoint.exists():
    state = torch.load(checkpoint)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    loader.load_state_dict(state["loader"])
    step = state["step"]

for _ in range(loader.epoch, EPOCHS):
    for images, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        step += 1
        crash_if(step == options.crash_at)
        # The loader's state is equal on every rank, so one saves it.
        if step % SAVE_EVERY == 0 and dist.get_rank() == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save({**state, "loader": loader.state_dict()}, options.output / "next.pt")
            (options.output / "next.pt").replace(checkpoint)

if dist.get_rank() == 0:
    torch.save(model.module.state_dict(), options.output / "weights.pt")
dist.destroy_process_group()
