"""Exports a PyTorch module or a Keras model as a network.

The frameworks are optional and slow to import, so their modules are imported where they are used.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ._network import Network
from ._origin import Origin, adopt
from ._places import Place, is_keras
from ._tensors import Array
from .context import Context
from .errors import ArgumentError, UnsupportedError

Result = TypeVar("Result")


def places_of(original: Any) -> dict[str, Place]:
    if is_keras(original):
        from ._keras import keras_places

        return keras_places(original)
    if hasattr(original, "state_dict"):
        from ._torch_weights import torch_places

        return torch_places(original)
    raise ArgumentError(f"{type(original).__name__} is neither a PyTorch module nor a Keras model")


def exported(write: Callable[[Path], Result], context: Context | None) -> tuple[Network, Result]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "export.onnx"
        result = write(path)
        return Network._load(path, context), result


def export_torch(module: Any, example: Any, context: Context | None) -> tuple[Network, Origin]:
    from ._torch import export

    network, uses = exported(lambda path: export(module, example, path), context)
    return network, adopt(network, module, places_of(module), uses)


def export_keras(model: Any, example: Any, context: Context | None) -> tuple[Network, Origin]:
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
    network, uses = exported(lambda path: export(model, example, path), context)
    return network, adopt(network, model, places_of(model), uses)


def export_on(original: Any, inputs: dict[str, Array], context: Context) -> tuple[Network, Origin]:
    """Of either framework, with an example that goes by the names of a network's inputs."""
    if not is_keras(original):
        from ._torch import as_arguments

        return export_torch(original, as_arguments(original, inputs), context)
    arrays = list(inputs.values())
    given = arrays[0] if len(arrays) == 1 else arrays
    return export_keras(original, None if getattr(original, "inputs", None) else given, context)
