"""Undoes the transposes by which quantizing stores a weight as its layer reads it."""

from collections.abc import Container
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

# For a weight, the name and the order of axes of each Transpose on the way to its layer.
Transposes = dict[str, list[tuple[str, list[int]]]]
Element = TypeVar("Element", bound=np.generic)


def transposes_of(graph: Any) -> Transposes:
    weights = {tensor.name: tensor.name for tensor in graph.initializer}
    found: Transposes = {}
    for node in graph.node:
        weight = weights.get(node.input[0]) if node.input else None
        if weight and node.op_type in ("Transpose", "Reshape", "Squeeze", "Unsqueeze"):
            weights[node.output[0]] = weight
            steps = found.setdefault(weight, [])
            if node.op_type == "Transpose" and node.attribute:
                steps.append((node.name, list(node.attribute[0].ints)))
    return found


def as_exported(
    array: NDArray[Element],
    steps: list[tuple[str, list[int]]],
    nodes: Container[str],
    shape: tuple[int, ...],
) -> NDArray[Element]:
    """Undoes the Transposes that are no longer among `nodes`, and any Reshape."""
    for name, order in reversed(steps):
        if name not in nodes and len(order) == array.ndim:
            array = array.transpose(np.argsort(order))
    return np.ascontiguousarray(array).reshape(shape)
