"""Plain copies of what the library reports. The C headers describe the fields."""

from dataclasses import dataclass, field
from typing import Any

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Port:
    """An input or output. An open size is None."""

    name: str
    dtype: str
    shape: Shape


@dataclass(frozen=True)
class Preprocess:
    """The keywords of `Model.set_preprocess`. None leaves the choice to the data or the model."""

    scale: float | None
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool
    size: tuple[int, int] | None
    resize: str
    filter: str
    crop: float


@dataclass(frozen=True)
class Metrics:
    """Means over the samples. A figure that does not apply is None."""

    samples: int
    loss: float
    accuracy: float | None
    mean_absolute_error: float | None
    root_mean_squared_error: float | None
    # From `evaluate`: the metric that suits the model and its data, and its value.
    metric: str | None = field(default=None, compare=False)
    score: float | None = field(default=None, compare=False)


@dataclass(frozen=True)
class TargetError:
    before: float
    after: float
    drop: float


@dataclass(frozen=True)
class Fidelity:
    """How far a model is from its original, in the points of `max_drop`."""

    output: str
    metric: str
    labelled: bool
    samples: int
    drop: float
    margin: float
    not_finite: int
    before: float | None
    after: float | None
    agreement: float | None
    targets: list[TargetError]
    outputs: list["Fidelity"]


@dataclass(frozen=True, kw_only=True)
class Result:
    """Of a whole job. `summary` and `details` are what the command line prints, the latter with
    --json. `fidelity` is None if nothing was measured."""

    fidelity: Fidelity | None = field(default=None, compare=False)
    kept_start: bool = field(default=False, compare=False)  # Training did not beat it.
    summary: str = field(default="", compare=False, repr=False)
    details: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class Finding:
    name: str
    reason: str


@dataclass(frozen=True)
class Layer:
    name: str
    op_type: str
    output: str
    shape: Shape
    parameters: int
    weights: int
    zeros: int
    macs: int
    weight_bits: int
    output_bits: int
    block_size: int = 0
    has_dynamic_input: bool = False
    module: str | None = None
    bytes: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Block:
    """Layers whose names differ only in their numbers. `name` is a pattern that matches them."""

    name: str
    op_type: str
    layers: int
    parameters: int
    weights: int
    zeros: int
    bytes: int
    seconds: float
    fewest_bits: int
    most_bits: int


@dataclass(frozen=True)
class KernelUse:
    name: str
    nodes: int


@dataclass(frozen=True)
class Inspection:
    """Printing it gives `summary`, which is what `thinnet inspect` shows."""

    parameters: int
    sparsity: float
    shapes_unknown: str | None
    macs: int
    effective_macs: int
    inference_bytes: int
    training_bytes: int
    layers: list[Layer]
    unsupported: list[Finding]
    no_gradient: list[Finding]
    inference_kernels: list[KernelUse]
    training_kernels: list[KernelUse]
    description: str = ""
    seconds: float = 0.0
    call: str | None = None
    blocks: list[Block] = field(default_factory=list)
    suggestion: str | None = field(default=None, compare=False)
    summary: str = field(default="", compare=False, repr=False)

    def __str__(self) -> str:
        return self.summary


@dataclass(frozen=True)
class KernelTime:
    layer: str
    op_type: str
    kernel: str
    phase: str
    calls: int
    seconds: float
    least_seconds: float
    macs: int
    bytes: int
    share_of_peak: float


@dataclass(frozen=True)
class Profile:
    float_peak: float
    integer_peak: float
    kernels: list[KernelTime]


@dataclass(frozen=True)
class SelectedTensor:
    name: str
    count: int
    zeros: int
    threshold: float


@dataclass(frozen=True)
class Selection:
    sparsity: float
    tensors: list[SelectedTensor]
    left_dense: list[Finding]


@dataclass(frozen=True)
class ChannelGroup:
    name: str
    channels: int
    step: int
    fewest: int
    parameters: int
    pinned: str | None
    weights: list[str]
    heads: int = 0


@dataclass(frozen=True)
class TrainerState:
    step: int
    batch: Metrics
    gradient_norm: float
    learning_rate: float
    sparsity: float
    pruning: bool


@dataclass(frozen=True)
class Progress:
    """What a callback of `fit` gets. The event is "step", "validation" or "epoch"."""

    event: str
    step: int
    steps: int
    epoch: int
    epochs: int
    loss: float
    accuracy: float | None
    trainer: TrainerState
    validation: Metrics | None


@dataclass(frozen=True)
class FitResult(Result):
    steps: int
    epochs: int
    stopped_early: bool
    best_step: int
    best: Metrics
