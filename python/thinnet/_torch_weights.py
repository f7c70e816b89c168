"""A PyTorch module's tensors, also those that weight_norm, prune or parametrize compute."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import _WeightNorm
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from ._places import Mask, Place
from ._tensors import Floats

TOLERANCE = 16  # In units of the last place.


@contextmanager
def in_mode(module: Any, *, training: bool) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.train(training)
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def as_floats(tensor: Any) -> Floats:
    return np.array(tensor.detach().float().cpu().numpy(), np.float32)


def hook_target(hook: Any) -> str | None:
    """The name of the tensor that a forward pre-hook computes."""
    if isinstance(hook, BasePruningMethod):
        return str(hook._tensor_name)
    return str(hook.name) if isinstance(hook, WeightNorm | SpectralNorm) else None


class Stored(Place):
    def __init__(self, tensor: Any) -> None:
        self.tensor, self.shape, self.trains = tensor, tuple(tensor.shape), tensor.requires_grad
        self.is_buffer = not isinstance(tensor, torch.nn.Parameter)

    def read(self) -> Floats:
        return as_floats(self.tensor)

    def assign(self, values: Floats, mask: Mask) -> None:
        with torch.no_grad():
            self.tensor.copy_(torch.from_numpy(values))


class Computed(Place):
    """By a hook, or by a parametrization if there is none."""

    def __init__(self, part: Any, name: str, hook: Any = None) -> None:
        self.part, self.name, self.hook = part, name, hook
        tensor = self.compute()
        self.shape, self.trains = tuple(tensor.shape), tensor.requires_grad
        if isinstance(hook, BasePruningMethod):
            self.mask = as_floats(self.source("mask")) != 0

    def source(self, suffix: str) -> Any:
        return getattr(self.part, f"{self.name}_{suffix}")

    def compute(self) -> Any:
        """A later hook may compute what an earlier one reads."""
        with in_mode(self.part, training=False), torch.inference_mode(False), torch.enable_grad():
            for hook in reversed(self.part._forward_pre_hooks.values()):
                if hook_target(hook):
                    hook(self.part, ())
            return getattr(self.part, self.name)

    def read(self) -> Floats:
        return as_floats(self.compute())

    def invert(self, weight: Any, mask: Mask) -> None:
        steps = None if self.hook else self.part.parametrizations[self.name]
        if isinstance(self.hook, BasePruningMethod):
            self.source("mask").copy_(torch.from_numpy(mask))
            self.source("orig").copy_(weight.where(self.source("mask") != 0, self.source("orig")))
        elif isinstance(self.hook, WeightNorm):
            split_norm(weight, self.hook.dim, self.source("g"), self.source("v"))
        elif self.hook:
            self.source("orig").copy_(weight)
        elif steps is not None and [type(step) for step in steps] == [_WeightNorm]:
            split_norm(weight, steps[0].dim, steps.original0, steps.original1)
        else:
            setattr(self.part, self.name, weight)

    def assign(self, values: Floats, mask: Mask) -> None:
        old = self.compute()
        if self.mask is None and np.array_equal(as_floats(old), values):
            return
        with in_mode(self.part, training=False), torch.no_grad():
            self.invert(torch.tensor(values).to(old), mask)
        self.compute()

    def takes(self, values: Floats, mask: Mask) -> bool:
        """Only a trial tells, as most constraints hold for few values."""
        state = copy.deepcopy(self.part.state_dict())
        try:
            self.assign(values, mask)
            result = self.compute()
        except (RuntimeError, ValueError):  # What a right_inverse() raises.
            return False
        finally:
            self.part.load_state_dict(state)
            self.compute()
        slack = TOLERANCE * torch.finfo(result.dtype).eps * np.abs(values).max()
        return bool(np.abs(as_floats(result) - values).max() <= slack)


def split_norm(weight: Any, axis: int, length: Any, direction: Any) -> None:
    """A filter of zeros keeps its direction, which would otherwise be 0 / 0."""
    norm = torch.norm_except_dim(weight, 2, axis)
    length.copy_(norm)
    direction.copy_(weight.where(norm > 0, direction))


def computed_tensors(part: Any) -> list[Computed]:
    hooks = {hook_target(hook): hook for hook in part._forward_pre_hooks.values()}
    found = [Computed(part, name, hook) for name, hook in hooks.items() if name]
    if parametrize.is_parametrized(part):
        found += [Computed(part, name) for name in part.parametrizations]
    return found


def torch_places(module: Any) -> dict[str, Place]:
    tensors = [
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    ]
    places: dict[str, Place] = {name: Stored(tensor) for name, tensor in tensors}
    for path, part in module.named_modules(remove_duplicate=False):
        places |= {f"{path}.{c.name}" if path else c.name: c for c in computed_tensors(part)}
    return places


@contextmanager
def plain_weights(module: Any) -> Iterator[None]:
    """Has parameters stand in for computed tensors. PyTorch's own ways to do so are for good."""
    with ExitStack() as undo:
        for part, computed in [(part, computed_tensors(part)) for part in module.modules()]:
            if not computed:
                continue
            plain = {c.name: torch.nn.Parameter(c.compute().detach(), c.trains) for c in computed}
            state = {key: kept for key, kept in vars(part).items() if key not in plain}
            state["_parameters"] = part._parameters | plain
            state["_forward_pre_hooks"] = {
                key: hook for key, hook in part._forward_pre_hooks.items() if not hook_target(hook)
            }
            kind = parametrize.type_before_parametrizations(part)
            for key, stand_in in ("__dict__", state), ("__class__", kind):
                undo.callback(object.__setattr__, part, key, getattr(part, key))
                object.__setattr__(part, key, stand_in)
        yield
