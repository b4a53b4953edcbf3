"""Small jobs that prepare data, train and predict as their frameworks' guides do, to be traced.

Each runs in an empty folder, and is given the size of its model and of its data, from 1 up.
"""

import json
import logging
import os
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import forebay

SIDE, BATCH, EPOCHS, KEPT = 96, 32, 4, 2
TEXTS, TOKENS = 256, 64
Batches = Iterable[tuple[torch.Tensor, torch.Tensor]]


def _classifier(size: int) -> nn.Module:
    """About 2.4 million weights for each unit of size."""
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 64, 3, 2, 1), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(6), nn.Flatten()),
        *(nn.Linear(64 * 36, 1024 * size), nn.ReLU(), nn.Linear(1024 * size, 10)),
    )


def _train(model: Any, batches: Batches, save: Callable[[int, dict[str, Any]], None]) -> None:
    forebay.phase("training")
    logging.basicConfig(filename="train.log", level=logging.INFO)
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(EPOCHS):
        for images, labels in batches:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            logging.info("loss %f", loss.item())
        save(epoch, {"model": model, "optimizer": optimizer})


def _torch_save(epoch: int, state: dict[str, Any]) -> None:
    torch.save({name: it.state_dict() for name, it in state.items()}, f"epoch-{epoch}.pt")
    Path(f"epoch-{epoch - KEPT}.pt").unlink(missing_ok=True)


@torch.no_grad()
def _predict(model: Any, batches: Batches) -> None:
    forebay.phase("inference")
    labels = torch.cat([model(images).argmax(1) for images, _ in batches])
    np.savetxt("predictions.csv", labels.numpy(), "%d")


def _noise(data: int) -> Batches:
    return [(torch.rand(BATCH, 3, SIDE, SIDE), torch.zeros(BATCH).long())] * 2 * data


def dataloader(size: int, photos: Path) -> None:
    from PIL import Image
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import RandomResizedCrop, v2

    for path in photos.glob("*/*"):
        (folder := Path("data", path.parent.name)).mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            image.thumbnail((256, 256))
            image.save(folder / path.name, "JPEG")
    steps = [RandomResizedCrop(SIDE), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    batches = torch.utils.data.DataLoader(
        ImageFolder("data", v2.Compose(steps)), BATCH, shuffle=True, num_workers=2
    )
    _train(model := _classifier(size), batches, _torch_save)
    _predict(model, batches)


def dali(size: int, photos: Path) -> None:
    from nvidia.dali import fn, pipeline_def, types

    paths = sorted(photos.glob("*/*"))
    with tarfile.open("shard.tar", "w", dereference=True) as shard:
        for number, path in enumerate(paths):
            shard.add(path, f"{number}.jpg")
    indexer = Path(sys.executable).with_name("wds2idx")
    subprocess.run([indexer, "shard.tar", "shard.idx"], check=True)

    def images() -> Any:
        files = fn.readers.webdataset(paths="shard.tar", index_paths="shard.idx", ext="jpg")
        crops = fn.resize(fn.decoders.image_random_crop(files), size=(SIDE, SIDE))
        return fn.crop_mirror_normalize(crops, dtype=types.FLOAT, std=255.0)

    pipeline = pipeline_def(images)(batch_size=BATCH, num_threads=2, device_id=None)

    class Epoch:
        def __iter__(self) -> Any:
            for _ in range(len(paths) // BATCH):
                yield torch.from_numpy(pipeline.run()[0].as_array()), torch.zeros(BATCH).long()

    _train(model := _classifier(size), Epoch(), _torch_save)
    _predict(model, Epoch())


def transformers(size: int, data: int) -> None:
    import datasets
    import transformers as hf

    letters = np.random.default_rng(0).integers(97, 123, (TEXTS * data, TOKENS), np.uint8)
    lines = (json.dumps({"text": it.tobytes().decode()}) + "\n" for it in letters)
    Path("texts.jsonl").write_text("".join(lines))
    texts = datasets.load_dataset("json", data_files="texts.jsonl", split="train")
    texts = texts.map(lambda it: {key: [*it["text"].encode()] for key in ("input_ids", "labels")})
    shape = {"vocab_size": 128, "n_positions": TOKENS, "bos_token_id": 0, "eos_token_id": 0}
    config = hf.GPT2Config(n_embd=128, n_head=4, n_layer=2 * size, **shape)
    hf.GPT2LMHeadModel(config).save_pretrained("huggingface/base")

    forebay.phase("training")
    arguments = hf.TrainingArguments(
        "out", num_train_epochs=EPOCHS, save_strategy="epoch", save_total_limit=KEPT, use_cpu=True
    )
    model = hf.GPT2LMHeadModel.from_pretrained("huggingface/base")
    trainer = hf.Trainer(model, arguments, train_dataset=texts)
    trainer.train()
    trainer.save_model("final")

    forebay.phase("inference")
    model = hf.GPT2LMHeadModel.from_pretrained("final")

    def next_token(rows: dict[str, Any]) -> dict[str, Any]:
        return {"next": model(torch.tensor(rows["input_ids"])).logits[:, -1].argmax(1).tolist()}

    texts.map(next_token, batched=True, batch_size=BATCH)


def deepspeed(size: int, data: int) -> None:
    """One of two ranks."""
    import deepspeed as ds

    # Its faster all-reduce between CPU ranks is nothing that a job on GPUs would compile.
    sys.modules["deepspeed.comm.torch"].__dict__["build_shm_op"] = lambda: None
    ds.init_distributed("gloo")
    torch.distributed.barrier()
    forebay.phase("training")
    model = _classifier(size)
    zero = {"stage": 2, "reduce_bucket_size": 1 << 20, "allgather_bucket_size": 1 << 20}
    config = {"train_micro_batch_size_per_gpu": BATCH, "zero_optimization": zero}
    optimizer = torch.optim.Adam(model.parameters())
    engine = ds.initialize(model=model, optimizer=optimizer, config=config)[0]
    for _ in range(EPOCHS):
        for images, labels in _noise(data):
            engine.backward(nn.functional.cross_entropy(engine(images), labels))
            engine.step()
        engine.save_checkpoint("out")
    if engine.global_rank == 0:
        from deepspeed.utils.zero_to_fp32 import convert_zero_checkpoint_to_fp32_state_dict

        forebay.phase("inference")
        convert_zero_checkpoint_to_fp32_state_dict("out", "final", safe_serialization=True)
        _predict(model, _noise(data))


def compiled(size: int, data: int) -> None:
    model = torch.compile(_classifier(size))
    _train(model, _noise(data), lambda *_: None)
    _predict(model, _noise(data))


def with_forebay(size: int, photos: Path) -> None:
    from forebay import transforms as T

    subprocess.run([sys.executable, "-m", "forebay", "pack", photos, "pack"], check=True)
    transform = [T.RandomResizedCrop(SIDE), T.Normalize((0.5,) * 3, (0.25,) * 3)]
    batches = forebay.Loader(forebay.Dataset("pack"), BATCH, shuffle=True, transform=transform)
    with forebay.Checkpointer("run", keep=KEPT) as checkpoints:
        _train(model := _classifier(size), batches, checkpoints.save)
    _predict(model, batches)


if __name__ == "__main__":
    name, size, data, photos = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
    if name == "DeepSpeed" and "RANK" not in os.environ:
        launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        subprocess.run(
            [sys.executable, *launch, "-m", "forebay.bench.jobs", *sys.argv[1:]], check=True
        )
    else:
        jobs: dict[str, Callable[[], None]] = {
            "DataLoader": lambda: dataloader(size, photos),
            "DALI": lambda: dali(size, photos),
            "Transformers": lambda: transformers(size, data),
            "DeepSpeed": lambda: deepspeed(size, data),
            "torch.compile": lambda: compiled(size, data),
            "Forebay": lambda: with_forebay(size, photos),
        }
        jobs[name]()
