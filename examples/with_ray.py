"""python with_ray.py DATA OUTPUT

After the loss of a worker, Ray starts the function again, which goes on from the last checkpoint.
"""

import tempfile
from pathlib import Path

import common
import ray.train.torch
import torch

import forebay
from forebay.ray import DataConfig

options = common.arguments()


def work() -> None:
    shard = ray.train.get_dataset_shard("train")
    loader, network = common.train_loader(shard), common.small_model(class_count)
    model = ray.train.torch.prepare_model(network)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    step, is_first_rank = 0, ray.train.get_context().get_world_rank() == 0
    if restored := ray.train.get_checkpoint():
        with restored.as_directory() as folder:
            state = torch.load(Path(folder, "state.pt"))
        step = state.pop("step")
        for name, part in parts.items():
            part.load_state_dict(state[name])

    for _ in range(loader.epoch, common.EPOCHS):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            step += 1
            common.crash_if(step == options.crash_at and not (restored or is_first_rank))
            if step % common.SAVE_EVERY == 0:
                with tempfile.TemporaryDirectory() as folder:
                    state = {name: part.state_dict() for name, part in parts.items()}
                    torch.save({**state, "step": step}, Path(folder, "state.pt"))
                    checkpoint = ray.train.Checkpoint.from_directory(folder)
                    ray.train.report({}, checkpoint if is_first_rank else None)

    steps = [forebay.transforms.Resize((32, 32)), forebay.transforms.Normalize(0.5, 0.25)]
    val = forebay.Loader(ray.train.get_dataset_shard("val"), 64, transform=steps)
    right = sum(int((network(images).argmax(1) == labels).sum()) for images, labels in val)
    if is_first_rank:
        print(f"{right} of {len(val.dataset)} right")
        torch.save(network.state_dict(), options.output / "weights.pt")


ray.cloudpickle.register_pickle_by_value(common)
train, val = forebay.Dataset(options.data).random_split([0.9, 0.1])
class_count = len(train.classes)
ray.train.torch.TorchTrainer(
    work,
    datasets={"train": train, "val": val},
    dataset_config=DataConfig(split="train"),
    scaling_config=ray.train.ScalingConfig(num_workers=2),
    run_config=ray.train.RunConfig(
        storage_path=str(options.output.absolute()), failure_config=ray.train.FailureConfig(1)
    ),
).fit()
