"""Ways to save a checkpoint, each in its fastest documented set-up."""

import contextlib
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

import forebay
from forebay.bench.servers import LOOPBACK, free_port

REGION = "us-east-1"
WRITER_THREADS = 4


class Job:
    """A model of tensors of these shapes, with Adam's state."""

    def __init__(self, shapes: list[tuple[int, ...]]) -> None:
        noise = torch.rand(max(torch.Size(shape).numel() for shape in shapes))
        make = [noise[: torch.Size(shape).numel()].view(shape) for shape in shapes]
        self.model = torch.nn.ParameterList([it + place for place, it in enumerate(make)])
        self.optimizer = torch.optim.Adam(self.model.parameters())
        for weight in self.model:
            moments = {"exp_avg": weight.detach() * 2, "exp_avg_sq": weight.detach() * 3}
            self.optimizer.state[weight] = {"step": torch.tensor(1.0), **moments}
        self.state: dict[str, Any] = {"model": self.model, "optimizer": self.optimizer}

    def state_dicts(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self.state.items()}

    def tensors(self) -> dict[str, torch.Tensor]:
        moments = self.optimizer.state_dict()["state"].items()
        flat = {f"{number}.{name}": it for number, own in moments for name, it in own.items()}
        return {**self.model.state_dict(), **flat}


class Saver:
    """`save` returns when training may go on, and `before_step` when the weights may change."""

    def __init__(self, job: Job, url: str) -> None:
        self.job, self.url, self.is_remote = job, url, "://" in url
        if not self.is_remote:
            Path(url).mkdir(parents=True)

    def save(self, step: int) -> None:
        raise NotImplementedError

    def before_step(self) -> None:
        pass

    def wait(self) -> None:
        pass

    def leave_memory(self) -> None:
        """So that the next load comes from storage."""

    def load(self, step: int) -> None:
        raise NotImplementedError


def _s3_options() -> dict[str, Any]:
    from s3torchconnector import S3ClientConfig

    return {"region": REGION, "s3client_config": S3ClientConfig(force_path_style=True)}


class Copy(Saver):
    """No checkpoint, but the floor for one that is made by torch."""

    copies: list[torch.Tensor] | None = None

    def save(self, step: int) -> None:
        tensors = self.job.tensors().values()
        self.copies = self.copies or [torch.empty_like(it) for it in tensors]
        for copy, tensor in zip(self.copies, tensors, strict=True):
            copy.copy_(tensor)

    def load(self, step: int) -> None:
        for copy, tensor in zip(self.copies or (), self.job.tensors().values(), strict=True):
            tensor.copy_(copy)


class OneFile(Saver):
    def path(self, step: int) -> str:
        self.last = f"{self.url}/{step}"
        return self.last

    def wait(self) -> None:
        for path in () if self.is_remote else (self.last, self.url):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    def bucket(self) -> Any:
        from s3torchconnector import S3Checkpoint

        return S3Checkpoint(**_s3_options())

    def fill(self, saved: dict[str, torch.Tensor]) -> None:
        for name, tensor in self.job.tensors().items():
            tensor.copy_(saved[name])


class TorchSave(OneFile):
    def save(self, step: int) -> None:
        path = self.path(step)
        with self.bucket().writer(path) if self.is_remote else contextlib.nullcontext(path) as to:
            torch.save(self.job.tensors(), to)

    def load(self, step: int) -> None:
        path = self.path(step)
        self.fill(
            torch.load(self.bucket().reader(path))
            if self.is_remote
            else torch.load(path, mmap=True)
        )


class Safetensors(OneFile):
    def save(self, step: int) -> None:
        import safetensors.torch

        if self.is_remote:
            with self.bucket().writer(self.path(step)) as file:
                file.write(safetensors.torch.save(self.job.tensors()))
        else:
            safetensors.torch.save_file(self.job.tensors(), self.path(step))

    def load(self, step: int) -> None:
        import safetensors.torch

        if self.is_remote:
            self.fill(safetensors.torch.load(self.bucket().reader(self.path(step)).read()))
        else:
            self.fill(safetensors.torch.load_file(self.path(step)))


class AsyncSave(Saver):
    def __init__(self, job: Job, url: str) -> None:
        super().__init__(job, url)
        warnings.simplefilter("ignore")

        os.environ |= {
            "MASTER_ADDR": LOOPBACK,
            "MASTER_PORT": str(free_port()),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        torch.distributed.init_process_group("gloo", rank=0, world_size=1)
        self.options: dict[str, Any] = {}

    def save(self, step: int) -> None:
        path = f"{self.url}/{step}"
        if self.is_remote:
            from s3torchconnector.dcp import S3StorageWriter

            writer = S3StorageWriter(path=path, thread_count=WRITER_THREADS, **_s3_options())
        else:
            writer = dcp.FileSystemWriter(path, thread_count=WRITER_THREADS)
        self.pending: Any = dcp.async_save(
            self.job.state_dicts(), storage_writer=writer, **self.options
        )

    def before_step(self) -> None:
        if staged := getattr(self.pending, "staging_completion", None):
            staged.result()

    def wait(self) -> None:
        getattr(self.pending, "upload_completion", self.pending).result()

    def load(self, step: int) -> None:
        path = f"{self.url}/{step}"
        if self.is_remote:
            from s3torchconnector.dcp import S3StorageReader

            reader = S3StorageReader(path=path, **_s3_options())
        else:
            reader = dcp.FileSystemReader(path)
        dcp.load(self.job.state_dicts(), storage_reader=reader)


class TunedAsyncSave(AsyncSave):
    """A stager that is reused, and a process that writes."""

    overlaps = False

    def __init__(self, job: Job, url: str) -> None:
        super().__init__(job, url)
        stager = DefaultStager(StagingOptions(False, True, self.overlaps, False))
        self.options = {
            "async_stager": stager,
            "async_checkpointer_type": AsyncCheckpointerType.PROCESS,
        }


class OverlappedAsyncSave(TunedAsyncSave):
    overlaps = True


class Forebay(Saver):
    overlaps = False

    def __init__(self, job: Job, url: str) -> None:
        super().__init__(job, url)
        self.checkpoints = forebay.Checkpointer(url, overlap=self.overlaps)
        self.stand_in = torch.optim.SGD([torch.zeros(1)])

    def save(self, step: int) -> None:
        self.checkpoints.save(step, self.job.state)

    def before_step(self) -> None:
        self.stand_in.step()

    def wait(self) -> None:
        self.checkpoints.wait()

    def leave_memory(self) -> None:
        self.checkpoints.close()

    def load(self, step: int) -> None:
        assert self.checkpoints.restore(self.job.state) == step


class OverlappedForebay(Forebay):
    overlaps = True


SAVERS: dict[str, Callable[[Job, str], Saver]] = {
    "forebay": Forebay,
    "forebay-overlap": OverlappedForebay,
    "copy_": Copy,
    "torch.save": TorchSave,
    "safetensors": Safetensors,
    "async_save": AsyncSave,
    "async_save-tuned": TunedAsyncSave,
    "async_save-overlap": OverlappedAsyncSave,
}
