"""What the framework examples share: a small model, its loader and a command line."""

import argparse
import os
import signal
from pathlib import Path

import torch

import forebay
from forebay import transforms as T

EPOCHS = 3
SAVE_EVERY = 2


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", help="an image folder, or any dataset with labels")
    parser.add_argument("output", type=Path, help="where checkpoints go; run it again to resume")
    parser.add_argument("--crash-at", type=int, help="dies at this step, to show the resume")
    return parser.parse_args()


def crash_if(is_due: bool) -> None:
    if is_due:
        os.kill(os.getpid(), signal.SIGKILL)


def train_loader(dataset: forebay.Dataset | forebay.Shard) -> forebay.Loader:
    steps = [T.RandomResizedCrop(32), T.RandomHorizontalFlip(), T.Normalize(0.5, 0.25)]
    return forebay.Loader(dataset, batch_size=4, shuffle=True, transform=steps)


def small_model(classes: int) -> torch.nn.Module:
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, 8, stride=8), torch.nn.ReLU(), torch.nn.Flatten()
    return torch.nn.Sequential(*layers, torch.nn.Linear(8 * 4 * 4, classes))
