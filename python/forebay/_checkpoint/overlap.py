"""Which tensors may be copied while the next forward and backward pass runs."""

import functools
import weakref
from typing import TYPE_CHECKING, Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from forebay import _native
from forebay._checkpoint import staging
from forebay._native import CheckpointError

if TYPE_CHECKING:
    from forebay._checkpoint.saver import Saver

_copying: "weakref.WeakSet[Saver]" = weakref.WeakSet()


def hold_steps_for(saver: "Saver") -> None:
    """Makes the step of any optimizer wait until the saver has finished its copy."""
    _install_hook()
    _copying.add(saver)


@functools.cache
def _install_hook() -> None:
    def finish(*_: Any) -> None:
        while _copying:
            _copying.pop().finish()

    register_optimizer_step_pre_hook(torch.compiler.disable(finish))


class Late:
    """The tensors that only an optimizer's step changes. Buffers, frozen weights, averages of
    weights and all else may change sooner."""

    def __init__(self, objects: list[Any]) -> None:
        self._modules = [it for it in objects if isinstance(it, torch.nn.Module)]
        optimizers = [it for it in objects if isinstance(it, torch.optim.Optimizer)]
        tensors = [it for own in optimizers for group in own.param_groups for it in group["params"]]
        if not optimizers:
            tensors = [it for module in self._modules for it in module.parameters()]
        # An embedding with `max_norm` rescales its rows as it looks them up.
        layers = (layer for module in self._modules for layer in module.modules())
        rescaled = {
            id(it.weight)
            for it in layers
            if vars(it).get("max_norm") is not None and hasattr(it, "weight")
        }
        tensors = [it for it in tensors if it.requires_grad and id(it) not in rescaled]
        tensors += [
            it
            for own in optimizers
            for state in own.state.values()
            if isinstance(state, dict)
            for it in state.values()
        ]
        plain = (torch.Tensor, torch.nn.Parameter)
        self._tensors = [it for it in tensors if type(it) in plain and it.layout == torch.strided]
        self.addresses = {tensor.data_ptr() for tensor in self._tensors}
        self._versions = [tensor._version for tensor in self._tensors]
        self._probes: list[tuple[int, bytes]] = []

    def watch(self, snapshot: _native.Snapshot) -> None:
        self._probes, self._on_gpus = snapshot.probe(), snapshot.wanted(True, False)
        self._gpu_probes = staging.probe(self._on_gpus)

    def check(self, snapshot: _native.Snapshot, tag: str) -> None:
        """Called once they are copied."""
        addresses = {address for address, _ in set(self._probes) - set(snapshot.probe())}
        changed = [
            tensor
            for tensor, version in zip(self._tensors, self._versions, strict=True)
            if tensor._version != version or (addresses and tensor.data_ptr() in addresses)
        ]
        now = staging.probe(self._on_gpus)
        if (
            changed
            or addresses
            or not all(map(torch.equal, now.values(), self._gpu_probes.values()))
        ):
            weights = (pair for module in self._modules for pair in module.named_parameters())
            names = (name for name, it in weights if any(it is tensor for tensor in changed))
            raise CheckpointError(
                f"step {tag} was not saved: {next(names, 'a tensor')} changed "
                "before the optimizer's step, while it was being copied; change it before save, "
                "or pass overlap=False"
            )
