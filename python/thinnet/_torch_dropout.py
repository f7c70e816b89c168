"""Puts dropout into a trace that is otherwise one of inference.

A module in training mode may do anything, and in evaluation mode it often passes 0 for its rate. So
the rates come from a rehearsal in training mode, and are used when the same calls are traced.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch.nn import functional
from torch.nn.modules import module as modules
from torch.nn.modules.batchnorm import _NormBase

from ._torch_weights import in_mode

# A module, a function, and how many times that module has called that function before.
Call = tuple[Any, str, int]
# Given a function's name, the rate that it was passed and whether it was told to drop, the rate.
Choice = Callable[[str, float, bool], float]

ATTENTION = functional.scaled_dot_product_attention


def drop_elements(
    choose: Choice, input: Any, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    rate = choose("elements", p, training)
    drop = torch.dropout_ if inplace else torch.dropout
    return drop(input, rate, True) if rate else input


def drop_channels(
    choose: Choice,
    unbatched_rank: int,
    input: Any,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
) -> Any:
    """ONNX drops only elements, so it is given one for each channel."""
    rate = choose("channels", p, training)
    if not rate:
        return input
    axes = 1 if input.dim() == unbatched_rank else 2
    sizes = [input.size(axis) if axis < axes else 1 for axis in range(input.dim())]
    factors = torch.dropout(input.new_ones(sizes), rate, True)
    return input.mul_(factors) if inplace else input * factors


def attend(
    choose: Choice,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0,
    *placed: Any,
    **named: Any,
) -> Any:
    rate = choose("attention", dropout_p, True)
    return ATTENTION(query, key, value, attn_mask, rate, *placed, **named)


@contextmanager
def rates_chosen_by(rate_of: Callable[[Call, float, bool], float]) -> Iterator[None]:
    running: list[Any] = []
    counts: Counter[tuple[Any, str]] = Counter()

    def choose(function: str, rate: float, drops: bool) -> float:
        caller = running[-1] if running else None
        counts[caller, function] += 1
        return rate_of((caller, function, counts[caller, function] - 1), rate, drops)

    def leave(*_: Any) -> None:
        running.pop()

    stand_ins: dict[str, Any] = {
        "dropout": partial(drop_elements, choose),
        "dropout1d": partial(drop_channels, choose, 2),
        "dropout2d": partial(drop_channels, choose, 0),  # It takes any input for a batch.
        "dropout3d": partial(drop_channels, choose, 4),
        "scaled_dot_product_attention": partial(attend, choose),
    }
    with (
        modules.register_module_forward_pre_hook(lambda part, _: running.append(part)),
        modules.register_module_forward_hook(leave, always_call=True),
        patch.multiple(functional, **stand_ins),
    ):
        yield


def rehearse(module: Any, placed: tuple[Any, ...], named: dict[str, Any]) -> dict[Call, float]:
    rates = {}

    def note(call: Call, rate: float, drops: bool) -> float:
        rates[call] = rate if drops else 0
        return 0

    with ExitStack() as undo:
        undo.enter_context(in_mode(module, training=True))
        for part in module.modules():
            if isinstance(part, _NormBase):  # It would refuse a batch of one.
                part.training = False
            if not isinstance(part, torch.jit.ScriptModule):
                copies = {name: b.clone() for name, b in part._buffers.items() if b is not None}
                undo.enter_context(patch.dict(part._buffers, copies))
        # A module may need more to train, such as targets. Its rates are then those it passes.
        with rates_chosen_by(note), torch.no_grad(), suppress(Exception):
            module(*placed, **named)
    return rates


def drops_only_in_training_mode(part: Any) -> bool:
    """For modules that reach no stand-in in evaluation mode."""
    is_compiled_dropout = (
        isinstance(part, torch.jit.ScriptModule) and part.original_name == "Dropout"
    )
    return type(part) is torch.nn.MultiheadAttention or is_compiled_dropout


@contextmanager
def dropping(module: Any, placed: tuple[Any, ...], named: dict[str, Any]) -> Iterator[None]:
    """Puts the module into evaluation mode, but for its dropout."""
    with torch.random.fork_rng(devices=[]):
        rates = rehearse(module, placed, named)
        with (
            in_mode(module, training=False),
            rates_chosen_by(lambda call, rate, _: rates.get(call, rate)),
        ):
            for part in module.modules():
                part.training = drops_only_in_training_mode(part)
            yield
