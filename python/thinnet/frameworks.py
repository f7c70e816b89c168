"""Models from PyTorch and Keras. `Model.copy_weights_to` brings the tuned weights back."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ._origin import adopt
from ._places import unwrapped
from .context import Context
from .errors import ArgumentError, UnsupportedError
from .model import Model, load

Result = TypeVar("Result")


def exported(write: Callable[[Path], Result], context: Context | None) -> tuple[Model, Result]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "export.onnx"
        result = write(path)
        return load(path, context=context), result


def from_torch(module: Any, example: Any, *, context: Context | None = None) -> Model:
    """Exports a module so that it trains as it does in PyTorch, with its batch norm, dropout and
    frozen weights. `example` is one batch of its inputs: a tensor, a tuple, or a mapping of
    keywords."""
    from ._torch import export

    module = unwrapped(module)
    ours, uses = exported(lambda path: export(module, example, path), context)
    adopt(ours, module, uses)
    return ours


def from_keras(model: Any, example: Any = None, *, context: Context | None = None) -> Model:
    """Exports a Keras 3 model so that it trains as it does in Keras, with its batch norm, dropout,
    frozen weights and regularizers. A subclassed model needs an `example` batch."""
    if not hasattr(model, "stateless_call"):
        raise UnsupportedError(
            "from_keras() needs Keras 3; convert a model of tf_keras with tf2onnx, and load that"
        )
    if example is None and not getattr(model, "inputs", None):
        raise ArgumentError(
            f"this {type(model).__name__} has no inputs: give a whole, built model, "
            "or give from_keras() an example batch"
        )
    from ._keras import export, warn_of_lost_terms

    warn_of_lost_terms(model)
    ours, uses = exported(lambda path: export(model, example, path), context)
    adopt(ours, model, uses)
    return ours


def as_model(model: Any, example: Any = None) -> Model:
    """Takes what TFMOT's and AIMET's functions do, and paths."""
    if isinstance(model, Model):
        return model
    if isinstance(model, str | Path):
        return load(model)
    if hasattr(model, "trainable_weights"):
        return from_keras(model)
    if hasattr(model, "state_dict"):
        if example is None:
            raise ArgumentError("a PyTorch module needs an example input; see from_torch()")
        return from_torch(model, example)
    if hasattr(model, "SerializeToString"):
        return exported(lambda path: path.write_bytes(model.SerializeToString()), None)[0]
    raise ArgumentError(f"{type(model).__name__} is not a model that thinnet knows")
