"""python with_ray.py DATA OUTPUT

Ray's checkpoints only name a step of Forebay's. After the loss of a worker, Ray starts the function
again, which goes on from there.
"""

import tempfile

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
    checkpoints = forebay.Checkpointer(options.output / "checkpoints")
    state = {"model": model, "optimizer": optimizer, "loader": loader}
    step, is_first_rank = 0, ray.train.get_context().get_world_rank() == 0
    if restored := ray.train.get_checkpoint():
        step = restored.get_metadata()["step"]
        checkpoints.restore(state, step)
    reported, is_first_attempt = checkpoints.durable_step, not checkpoints.list()

    def report() -> None:
        """Ray is told of each step once it is durable. Every rank must call it."""
        nonlocal reported
        with tempfile.TemporaryDirectory() as folder:
            pointer, durable = None, checkpoints.durable_step
            if is_first_rank and durable != reported:
                pointer, reported = ray.train.Checkpoint.from_directory(folder), durable
                pointer.set_metadata({"step": durable})
            ray.train.report({"step": step}, pointer)

    for _ in range(loader.epoch, common.EPOCHS):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            step += 1
            common.crash_if(step == options.crash_at and is_first_attempt and not is_first_rank)
            if step % common.SAVE_EVERY == 0:
                report()
                checkpoints.save(step, state)
    checkpoints.close()
    report()

    steps = [forebay.transforms.Resize((32, 32)), forebay.transforms.Normalize(0.5, 0.25)]
    val = forebay.Loader(ray.train.get_dataset_shard("val"), 64, transform=steps)
    right = sum(int((network(images).argmax(1) == labels).sum()) for images, labels in val)
    if is_first_rank:
        print(f"{right} of {len(val.dataset)} right")
        torch.save(network.state_dict(), options.output / "weights.pt")


ray.cloudpickle.register_pickle_by_value(common)
train, val = forebay.Dataset(options.data).random_split([0.9, 0.1])
# Within `work`, the name `classes` would make Ray try to pickle `torch.classes`, and fail.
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
