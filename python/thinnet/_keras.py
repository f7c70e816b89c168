"""Keras's side of from_keras() and copy_weights_to().

A plain export folds and transposes the weights and drops their names. So the graph is traced with
the weights as inputs, which nothing can fold, and those then become initializers.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from ._layouts import transposes_of
from ._places import Export, Mask, Place
from ._tensors import Floats
from .context import warn
from .errors import UnsupportedError

# tf2onnx has no dropout. A leaky ReLU with a slope from here down comes through in its place.
FIRST_MARKER = -4096
PENALTIES = keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2


def named_weights(model: Any) -> dict[str, Any]:
    seen: Counter[str] = Counter()
    weights = {}
    for weight in model.weights:
        seen[weight.path] += 1
        weights[weight.path + (f"#{seen[weight.path]}" if seen[weight.path] > 1 else "")] = weight
    return weights


class Weight(Place):
    def __init__(self, weight: Any, is_buffer: bool) -> None:
        self.weight, self.shape, self.trains = weight, tuple(weight.shape), weight.trainable
        self.is_buffer = is_buffer and not self.trains
        if type(weight.regularizer) in PENALTIES:
            self.l1, self.l2 = (float(getattr(weight.regularizer, n, 0)) for n in ("l1", "l2"))

    def read(self) -> Floats:
        return np.array(self.weight.numpy(), np.float32)

    def assign(self, values: Floats, mask: Mask) -> None:
        self.weight.assign(values)


def keras_places(model: Any) -> dict[str, Place]:
    buffers = {id(w) for layer in model._flatten_layers() for w in layer._non_trainable_variables}
    return {name: Weight(w, id(w) in buffers) for name, w in named_weights(model).items()}


def warn_of_lost_terms(model: Any) -> None:
    lost = [
        f"the {kind} of {weight.path}"
        for weight in model.trainable_weights
        for kind in ("regularizer", "constraint")
        if getattr(weight, kind) is not None and type(getattr(weight, kind)) not in PENALTIES
    ]
    lost += [
        f"the activity regularizer of {layer.name}"
        for layer in model._flatten_layers()
        if layer.activity_regularizer is not None
    ]
    if lost:
        names = ", ".join(lost)
        warn(f"thinnet has only L1 and L2 penalties on weights, so it trains without {names}")


def is_dropout(layer: Any) -> bool:
    return type(layer).call in (keras.layers.Dropout.call, keras.layers.SpatialDropout1D.call)


def marked_dropout(layer: Any, slope: int, inputs: Any, training: Any = None) -> Any:
    """ONNX drops only elements, so it is given one for each that the noise has."""
    is_spatial = hasattr(layer, "_get_noise_shape")
    noise = layer._get_noise_shape(inputs) if is_spatial else layer.noise_shape
    if noise is None:
        return tf.nn.leaky_relu(inputs, slope)
    whole = keras.ops.shape(inputs)[-len(noise) :]
    sizes = [own if size is None else size for size, own in zip(noise, whole, strict=True)]
    # Made with channels first, as ONNX has images, so that the Transposes around it can cancel.
    order = [0, len(sizes) - 1, *range(1, len(sizes) - 1)][: len(sizes)]
    factors = tf.nn.leaky_relu(tf.ones([sizes[axis] for axis in order], inputs.dtype), slope)
    return inputs * tf.transpose(factors, np.argsort(order))


def place_dropout(graph: Any, rates: dict[int, float]) -> None:
    for node in graph.node:
        if node.op_type == "LeakyRelu" and node.attribute and node.attribute[0].f in rates:
            rate = np.array(rates[node.attribute.pop().f], np.float32)
            node.op_type = "Dropout"
            node.input.append(f"{node.output[0]}/rate")
            graph.initializer.append(onnx.numpy_helper.from_array(rate, node.input[1]))


def fused_batch_norm(layer: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    """Becomes ONNX's BatchNormalization, where Keras's own arithmetic would hide the statistics."""
    channels = inputs.shape[-1]
    added = list(range(1, 5 - len(inputs.shape)))
    for axis in added:
        inputs = tf.expand_dims(inputs, axis)
    outputs, _, _ = tf.compat.v1.nn.fused_batch_norm(
        inputs,
        layer.gamma.value if layer.scale else tf.ones(channels),
        layer.beta.value if layer.center else tf.zeros(channels),
        layer.moving_mean.value,
        layer.moving_variance.value,
        layer.epsilon,
        is_training=False,
    )
    return tf.squeeze(outputs, added) if added else outputs


@contextmanager
def traceable(model: Any) -> Iterator[dict[int, float]]:
    """Gives the rate of dropout for each slope that marks one."""
    rates: dict[int, float] = {}
    with ExitStack() as undo:
        for layer in model._flatten_layers():
            if layer.activity_regularizer is not None:  # Its loss would dangle in the graph.
                undo.enter_context(patch.object(layer, "activity_regularizer", None))
            if type(layer) is keras.layers.BatchNormalization:
                rank = layer.input_spec.ndim
                if rank <= 4 and layer.axis % rank == rank - 1:
                    undo.enter_context(
                        patch.object(layer, "call", partial(fused_batch_norm, layer))
                    )
            elif is_dropout(layer) and layer.rate > 0:
                slope = FIRST_MARKER - len(rates)
                rates[slope] = layer.rate
                undo.enter_context(
                    patch.object(layer, "call", partial(marked_dropout, layer, slope))
                )
            elif isinstance(layer, keras.layers.Normalization):
                # As tensors, these two would become inputs of the model.
                for name in ("mean", "variance"):
                    undo.enter_context(patch.object(layer, name, np.array(getattr(layer, name))))
        # Grouped convolutions would stay behind a call that ONNX cannot express.
        undo.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
        tf.config.run_functions_eagerly(True)
        yield rates


def name_kernel_transposes(graph: Any, weights: Iterable[str]) -> None:
    """tf2onnx numbers them otherwise in each export, and a saved model must find its own again."""
    paths = {name: name for name in weights}
    seen: Counter[str] = Counter()
    for node in graph.node:
        if node.op_type in ("Reshape", "Transpose") and node.input[0] in paths:
            path = f"{paths[node.input[0]]}/{node.op_type}"
            seen[path] += 1
            node.name = paths[node.output[0]] = f"{path}_{seen[path]}"


def export(model: Any, example: Any, path: Path) -> Export:
    if keras.backend.backend() != "tensorflow":
        raise UnsupportedError("from_keras() needs KERAS_BACKEND=tensorflow")
    like = model.inputs if example is None else keras.tree.flatten(example)
    inputs = [
        tf.TensorSpec((None, *x.shape[1:]), x.dtype, getattr(x, "name", f"input_{i}"))
        for i, x in enumerate(like)
    ]
    structure = example if example is not None else getattr(model, "_inputs_struct", like[0])
    weights = named_weights(model)
    stand_ins = [tf.TensorSpec(w.shape, w.dtype, f"w_{i}") for i, w in enumerate(weights.values())]

    def call(*tensors: Any) -> Any:
        mapping = list(zip(weights.values(), tensors[len(inputs) :], strict=True))
        with keras.StatelessScope(mapping):
            given = keras.tree.pack_sequence_as(structure, tensors[: len(inputs)])
            return model(given, training=False)

    with traceable(model) as rates:
        function = tf.function(call, autograph=False)
        proto, _ = tf2onnx.convert.from_function(function, [*inputs, *stand_ins], opset=17)

    graph = proto.graph
    place_dropout(graph, rates)
    names = dict(zip((spec.name for spec in stand_ins), weights, strict=True))
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for port in [port for port in graph.input if port.name in names]:
        graph.input.remove(port)
    name_kernel_transposes(graph, weights)
    used = {name for node in graph.node for name in node.input}
    graph.initializer.extend(
        onnx.numpy_helper.from_array(np.array(w), name)
        for name, w in weights.items()
        if name in used
    )
    proto.producer_name = "thinnet"  # Tensors that layers share are then taken as shared.
    onnx.save(proto, path)
    return Export(transposes_of(graph), {})
