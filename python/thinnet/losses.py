"""The library's losses, distillation, and losses that are Python functions."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ._structs import Struct
from ._tensors import Array, copy_batch, floats_for, tensor_view, view
from .errors import ArgumentError, refuse_unused
from .model import Model

LossFunction = Callable[[Array, dict[str, Array]], tuple[float, Array]]
KINDS = {  # Keras's names.
    "mse": "mean_squared_error",
    "binary_crossentropy": "binary_cross_entropy",
    "categorical_crossentropy": "cross_entropy",
    "sparse_categorical_crossentropy": "cross_entropy",
}


def wrap(function: LossFunction) -> Callable[..., None]:
    def call(tensor: Any, batch: Any, loss: Any, gradient: Any) -> None:
        values = tensor_view(tensor).copy()
        result = function(values, copy_batch(batch))
        if not isinstance(result, tuple):
            raise ArgumentError("a loss function must give the mean loss and its gradient")
        loss[0], slope = result
        if gradient:
            out = view(gradient, np.float32, values.shape)
            out[...] = floats_for(slope, "the loss's gradient", values.shape)

    return call


@dataclass
class Loss:
    """`kind` is "cross_entropy", "binary_cross_entropy", "mean_squared_error" (or "mse"), None to
    choose from the output and the labels, or a function of the tensor and the batch that gives the
    mean loss and its gradient. `tensor` is any tensor of the graph; by default the main output."""

    kind: str | LossFunction | None = None
    _: KW_ONLY
    tensor: str | None = None
    target: str | None = None
    weight: float = 1
    class_weights: Sequence[float] | None = None
    label_smoothing: float = 0
    ignored_label: int | None = None
    teacher: Model | None = None
    teacher_share: float | None = None
    temperature: float | None = None

    def _options(self) -> Struct:
        given = vars(self) | {"teacher": self.teacher._handle if self.teacher else None}
        if callable(self.kind):
            given |= {"kind": None, "function": wrap(self.kind)}
        elif self.kind in KINDS:
            given["kind"] = KINDS[self.kind]
        if self.teacher is None:
            unused = {"teacher_share": self.teacher_share, "temperature": self.temperature}
            refuse_unused("without a teacher", **unused)
        if self.class_weights is not None:
            given["class_count"] = len(self.class_weights)
        return Struct("tn_loss_options", **given)


LossLike = Loss | str | LossFunction | None


def loss_options(loss: LossLike) -> Struct:
    return (loss if isinstance(loss, Loss) else Loss(loss))._options()
