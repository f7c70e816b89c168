"""Pruning of weights, blocks and channels, at once or on a schedule while training."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from typing_extensions import Unpack

from ._jobs import plain_result
from ._loading import as_loader
from ._native import changing, check, create, lib
from ._structs import Struct, patterns, read
from ._tuning import TuningSettings, tune
from .errors import ArgumentError, refuse_unused
from .model import Model
from .optimizers import Schedule, schedule_fields
from .records import ChannelGroup, Result, Selection

CALIBRATION_SAMPLES = 1024
TIMING = ("schedule", "initial_sparsity", "begin_step", "end_step", "frequency", "power")


def pattern_fields(pattern: str) -> dict[str, Any]:
    if match := re.fullmatch(r"block:(\d+)x(\d+)", pattern):
        return {"pattern": "blocks", "block_outputs": int(match[1]), "block_inputs": int(match[2])}
    if match := re.fullmatch(r"(\d+):(\d+)", pattern):
        return {"pattern": "n_of_m", "n": int(match[1]), "m": int(match[2])}
    if pattern in ("unstructured", "channels"):
        return {"pattern": pattern}
    raise ArgumentError(
        f"the pattern is {pattern!r}; it must be unstructured, channels, or like block:1x4 or 2:4"
    )


@dataclass
class Pruning:
    """What to prune, and when. The names are the command line's.

    `schedule` is "polynomial", "constant", or a function from the step to the sparsity. `targets`
    gives the tensors that a pattern matches a sparsity of their own. `calibration` is data, by
    which channels are chosen and the next layers refitted.
    """

    sparsity: float = 0.5
    _: KW_ONLY
    pattern: str = "unstructured"
    scope: str | None = None
    include: str | Sequence[str] = ()
    exclude: str | Sequence[str] = ()
    embeddings: bool = False
    targets: Mapping[str, float] = field(default_factory=dict)
    schedule: str | Schedule | None = None
    initial_sparsity: float | None = None
    begin_step: int | None = None
    end_step: int | None = None
    frequency: int | None = None
    power: float | None = None
    channel_multiple: int | None = None
    calibration: Any = None
    input_shape: Sequence[int] | None = None

    def _options(self, model: Model) -> Struct:
        if self.pattern != "channels":
            unused = {"calibration": self.calibration, "channel_multiple": self.channel_multiple}
            refuse_unused('without pattern="channels"', **unused)
        given = vars(self) | patterns(self.include, self.exclude) | pattern_fields(self.pattern)
        given |= {"schedule": None} | schedule_fields(self.schedule)
        given |= {
            "scope": "per_layer" if self.scope == "layer" else self.scope,
            "targets": [{"glob": glob, "sparsity": share} for glob, share in self.targets.items()],
            "target_count": len(self.targets),
        }
        loader = None
        if self.calibration is not None:
            loader = as_loader(model, self.calibration, "train", samples=CALIBRATION_SAMPLES)
            given["calibration"] = loader._handle
        options = Struct("tn_prune_options", **given)
        options.keep(loader)
        return options


def as_pruning(pruning: Pruning | float) -> Pruning:
    return pruning if isinstance(pruning, Pruning) else Pruning(pruning)


def at_once(model: Model, pruning: Pruning) -> Struct:
    refuse_unused("without training", **{name: vars(pruning)[name] for name in TIMING})
    return pruning._options(model)


def prune(
    model: Model,
    pruning: Pruning | float,
    data: Any = None,
    *,
    seed: int = 0,
    **settings: Unpack[TuningSettings],
) -> Result:
    """With data it fine-tunes while pruning, as `thinnet prune` does. Without, or with `epochs=0`,
    it prunes at once."""
    chosen = as_pruning(pruning)
    trains = data is not None and 0 not in (settings.get("epochs"), settings.get("steps"))
    method = chosen._options(model) if trains else at_once(model, chosen)
    return tune(lib.tn_job_prune, model, method, data, seed, settings, plain_result)


def mask_channels(model: Model, pruning: Pruning | float) -> None:
    """Masks the channels that pattern="channels" would remove. Shapes stay as they are."""
    options = at_once(model, replace(as_pruning(pruning), pattern="channels"))
    check(lib.tn_model_mask_channels(model._handle, options.pointer))


def selection(model: Model, pruning: Pruning | None = None) -> Selection:
    """The tensors that would be pruned, and why the other weights stay dense."""
    options = (pruning or Pruning())._options(model)
    with changing(model._handle, options.pointer):
        found = create("tn_selection", lib.tn_selection_new, model._handle, options.pointer)
        result: Selection = read(Selection, found)
    return result


def channel_groups(model: Model, pruning: Pruning | None = None) -> list[ChannelGroup]:
    """The channels that can only be removed together."""
    options = replace(pruning or Pruning(), pattern="channels")._options(model)
    with changing(model._handle, options.pointer):
        found = create(
            "tn_channel_groups", lib.tn_channel_groups_new, model._handle, options.pointer
        )
        return [read(ChannelGroup, found.groups[i]) for i in range(found.count)]
