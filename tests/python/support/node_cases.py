"""ONNX's own test cases, whether the onnx package stores them or makes them when asked."""

import functools
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests


def as_array(tensor):
    """Sequences and empty optionals stay as they are."""
    if isinstance(tensor, onnx.TensorProto):
        return numpy_helper.to_array(tensor)
    return np.asarray(tensor) if isinstance(tensor, np.generic) else tensor


def read_tensors(folder, prefix):
    count = len(list(folder.glob(f"{prefix}_*.pb")))
    return [onnx.load_tensor(folder / f"{prefix}_{i}.pb") for i in range(count)]


@dataclass
class NodeCase:
    name: str
    model: onnx.ModelProto
    source: object

    def data_sets(self):
        """Pairs of inputs and expected outputs, both by name."""
        graph = self.model.graph
        stored = {tensor.name for tensor in graph.initializer}
        inputs = [port.name for port in graph.input if port.name not in stored]
        outputs = [port.name for port in graph.output]
        pairs = self.source.data_sets or [
            (read_tensors(folder, "input"), read_tensors(folder, "output"))
            for folder in sorted(Path(self.source.model_dir).glob("test_data_set_*"))
        ]
        for fed, expected in pairs:
            yield (
                dict(zip(inputs, map(as_array, fed), strict=True)),
                dict(zip(outputs, map(as_array, expected), strict=True)),
            )


@functools.cache
def node_cases(suite="node"):
    with warnings.catch_warnings(action="ignore"):  # Some overflow on purpose.
        sources = sorted(load_model_tests(kind=suite), key=lambda source: source.name)
    return [
        NodeCase(s.name, s.model or onnx.load(Path(s.model_dir) / "model.onnx"), s) for s in sources
    ]
