"""What takes the batches: nothing, a model, or a sleep. Each checks what it is given."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from forebay.bench.case import Batches, Case
from forebay.bench.contender import Consumer
from forebay.bench.host import CannotRunError
from forebay.bench.workloads import Workload

SLOW_SAMPLES_PER_SECOND = 1000
_COCO_CATEGORIES = 91

Step = Callable[[Any, Any], object]


def prepare(kind: str, case: Case, meeting: Path) -> Consumer:
    """Ranks find each other through the file `meeting`."""
    import torch

    if case.ranks > 1:
        torch.distributed.init_process_group(
            "gloo", meeting.as_uri(), rank=case.rank, world_size=case.ranks
        )
    step: Step | None = None
    around_epoch: Callable[[], Any] = contextlib.nullcontext
    if kind == "slow":
        step = _sleep
    if kind == "model":
        step, around_epoch = _training(case)
    shape, float32 = (3, case.workload.side, case.workload.side), torch.float32

    def consume(batches: Batches) -> list[int]:
        seen: list[int] = []
        with around_epoch():
            for images, labels in batches:
                own = [it["image_id"] for it in labels] if type(labels) is list else labels.tolist()
                if images.shape != (len(own), *shape) or images.dtype is not float32:
                    raise CannotRunError(f"it delivered {images.dtype} of {tuple(images.shape)}")
                seen += own
                if step:
                    step(images, labels)
        return seen

    return consume


def _sleep(images: Any, _: Any) -> None:
    time.sleep(len(images) / SLOW_SAMPLES_PER_SECOND)


def _model(workload: Workload) -> Any:
    from torchvision import models

    if not workload.has_boxes:
        return models.resnet18(num_classes=workload.classes)
    return models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=_COCO_CATEGORIES, min_size=2 * workload.side
    )


def _training(case: Case) -> tuple[Step, Callable[[], Any]]:
    import torch

    gpus = torch.cuda.device_count()
    device = torch.device("cuda", case.rank % gpus) if gpus else torch.device("cpu")
    torch.manual_seed(0)
    model = _model(case.workload).to(device)
    # A batch of one, at 1 x 1 after the last stage, has no statistics.
    for module in model.modules():
        module.train(not isinstance(module, torch.nn.BatchNorm2d))
    if case.ranks > 1:
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def target(objects: dict[str, Any]) -> dict[str, Any]:
        boxes = torch.as_tensor(objects["boxes"], dtype=torch.float32, device=device)
        labels = torch.as_tensor(objects["labels"], device=device)
        return {"boxes": boxes.reshape(-1, 4), "labels": labels.long()}

    def step(images: Any, labels: Any) -> None:
        # Else the layout that a loader happens to deliver would choose the model's kernels.
        images = images.to(device).contiguous()
        if case.workload.has_boxes:
            loss = torch.stack([*model(images, list(map(target, labels))).values()]).sum()
        else:
            loss = torch.nn.functional.cross_entropy(model(images), labels.to(device).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

    # Some peers give their ranks unequal numbers of batches.
    return step, model.join if case.ranks > 1 else contextlib.nullcontext
