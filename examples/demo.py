"""Draws a dataset of shapes, trains a small network on it, kills the training and resumes it."""

import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import nn

import forebay
from forebay import transforms as T

SHAPES = ("circle", "cross", "square", "triangle")
MEAN, STD = (0.4, 0.4, 0.4), (0.25, 0.25, 0.25)
EPOCHS = 6
SAVE_EVERY = 10
KILLED_AT = 155


def draw_dataset(folder: Path, count: int) -> None:
    chance = random.Random(folder.name)
    for number in range(count):
        shape = SHAPES[number % len(SHAPES)]
        dark, light = (tuple(chance.randrange(low, low + 100) for _ in "rgb") for low in (0, 150))
        image = Image.new("RGB", (128, 96), dark)
        pen = ImageDraw.Draw(image)
        x, y, radius = chance.randint(48, 80), chance.randint(38, 58), chance.randint(20, 34)
        if shape == "circle":
            pen.circle((x, y), radius, light)
        elif shape == "cross":
            pen.line((x - radius, y, x + radius, y), light, width=radius // 2)
            pen.line((x, y - radius, x, y + radius), light, width=radius // 2)
        else:
            corners = 4 if shape == "square" else 3
            pen.regular_polygon((x, y, radius), corners, chance.randint(-15, 15), light)
        (folder / shape).mkdir(parents=True, exist_ok=True)
        image.save(folder / shape / f"{number}.jpg", quality=90)


def make_model(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, classes))


@torch.inference_mode()
def accuracy(model: nn.Module, loader: forebay.Loader) -> float:
    model.eval()
    right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in loader)
    return right / len(loader.dataset)


def train(root: Path, killed_at: int | None = None) -> float:
    train_set = forebay.Dataset(root / "train")
    validation_set = forebay.Dataset(root / "val", classes=train_set.classes)
    augment = [T.RandomResizedCrop(32, scale=(0.6, 1)), T.RandomHorizontalFlip()]
    loader = forebay.Loader(
        train_set, batch_size=64, shuffle=True, transform=[*augment, T.Normalize(MEAN, STD)]
    )
    validation = forebay.Loader(
        validation_set, 256, transform=[T.Resize(32), T.CenterCrop(32), T.Normalize(MEAN, STD)]
    )

    torch.manual_seed(0)
    model = make_model(len(train_set.classes))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, EPOCHS * len(loader))
    checkpoints = forebay.Checkpointer(root / "checkpoints", keep=2)
    state = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": loader}
    step = checkpoints.restore(state) or 0
    print(f"{f'resumed at step {step}' if step else 'before training'}: ", end="")
    print(f"{accuracy(model, validation):.1%} right")
    for _ in range(loader.epoch, EPOCHS):
        model.train()
        start, samples, stall = time.perf_counter(), 0, 0.0
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
            step, samples = step + 1, samples + len(labels)
            if step % SAVE_EVERY == 0:
                before = time.perf_counter()
                checkpoints.save(step, state)
                stall = time.perf_counter() - before
            if step == killed_at:
                print(f"SIGKILL at step {step}", flush=True)
                os.kill(os.getpid(), signal.SIGKILL)
        rate = samples / (time.perf_counter() - start)
        score = accuracy(model, validation)
        print(
            f"epoch {loader.epoch}: {score:.1%} right, {rate:,.0f} samples/s with the model, "
            f"{1000 * stall:.1f} ms for a checkpoint"
        )
    checkpoints.close()
    print(loader.stats())

    start = time.perf_counter()
    samples = sum(len(labels) for _, labels in loader)
    print(f"the loader alone: {samples / (time.perf_counter() - start):,.0f} samples/s")
    return score


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="forebay-demo-") as name:
        draw_dataset(Path(name, "train"), 4000)
        draw_dataset(Path(name, "val"), 500)
        doomed = multiprocessing.get_context("spawn").Process(
            target=train, args=(Path(name), KILLED_AT)
        )
        doomed.start()
        doomed.join()
        if train(Path(name)) < 0.9:
            sys.exit("the model has not learned the shapes")
