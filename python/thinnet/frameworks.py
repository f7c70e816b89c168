"""Models from PyTorch and Keras. `Model.copy_weights_to` brings the tuned weights back."""

from pathlib import Path
from typing import Any

from ._exporting import export_keras, export_torch, exported
from ._network import Network
from ._origin import Origin
from ._places import unwrapped
from .context import Context
from .errors import ArgumentError
from .model import Model, load


def with_origin(network: Network, origin: Origin | None) -> Model:
    model = Model(network._handle, network.context)
    model._origin = origin
    return model


def from_torch(module: Any, example: Any, *, context: Context | None = None) -> Model:
    """Exports a module so that it trains as it does in PyTorch, with its batch norm, dropout and
    frozen weights. `example` is one batch of its inputs: a tensor, a tuple, or a mapping of
    keywords."""
    return with_origin(*export_torch(unwrapped(module), example, context))


def from_keras(model: Any, example: Any = None, *, context: Context | None = None) -> Model:
    """Exports a Keras 3 model so that it trains as it does in Keras, with its batch norm, dropout,
    frozen weights and regularizers. A subclassed model needs an `example` batch."""
    return with_origin(*export_keras(model, example, context))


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
        network, _ = exported(lambda path: path.write_bytes(model.SerializeToString()), None)
        return with_origin(network, None)
    raise ArgumentError(f"{type(model).__name__} is not a model that thinnet knows")
