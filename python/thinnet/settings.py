"""The keywords that whole jobs share. The names are the command line's."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from ._native import StrPath
from ._tensors import Array
from .records import Progress

# From a model's outputs, the original's and the batch to each sample's score. Higher is better.
MetricFunction = Callable[[dict[str, Array], dict[str, Array], dict[str, Array]], Any]


class FitSettings(TypedDict, total=False):
    """Of the training loop. Those with no remark are the fields of tn_fit_options."""

    epochs: int
    steps: int
    batch: int  # For data that does not come in batches.
    accumulate: int
    validation: Any  # By default a data set's own split, or samples that are held out.
    validate_every: int
    validate_first: bool
    monitor: str
    patience: int
    min_delta: float
    restore_best: bool
    callbacks: Sequence[Callable[[Progress], object]]  # An exception from one ends the run.
    checkpoint: StrPath
    checkpoint_every: int
    resume: bool
    overwrite: bool
    progress: bool  # Whether to show a bar.


class MeasureSettings(TypedDict, total=False):
    metric: str | MetricFunction
    no_labels: bool
    input_shape: Sequence[int]
    tokenizer: StrPath  # For text; by default the tokenizer.json beside or above the model.
    report: StrPath  # An HTML page.


class OutputSettings(MeasureSettings, total=False):
    held_out: float
    augment: str
    output: StrPath  # With it, the file is what is measured. The next three are `Model.save`'s.
    packed: bool
    simulation: bool
    external_data: bool


class JobSettings(FitSettings, OutputSettings, total=False):
    pass
