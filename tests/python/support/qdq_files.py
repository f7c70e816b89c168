"""What ONNX Runtime makes of a quantized file."""

from collections import Counter

import onnx
import onnxruntime
from binding import Batch, check, ffi, lib, to_arrays
from onnx import numpy_helper

FLOAT_LAYERS = {"Conv", "FusedConv", "NhwcFusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}
READERS = {"Cast", "DequantizeLinear", "Gather", "Transpose"}


def as_runtime(model, inputs):
    batch, outputs = Batch(inputs), ffi.new("const tn_batch **")
    check(lib.tn_model_run_as_runtime(model.handle, batch.handle, outputs))
    return to_arrays(outputs[0])["y"]


def by_default(model, inputs, folder, **saving):
    model.save(folder / "saved.onnx", **saving)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(folder / "saved.onnx", settings).run(None, inputs)[0]


def optimized_operators(path):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    settings.optimized_model_filepath = f"{path}.optimized"
    onnxruntime.InferenceSession(path, settings)
    graph = onnx.load(settings.optimized_model_filepath, format="protobuf").graph
    return Counter(node.op_type for node in graph.node)


def assert_runs_in_integers(path):
    operators = optimized_operators(path)
    assert not operators.keys() & FLOAT_LAYERS, operators
    return operators


def integer_weights(path):
    """The integers of each quantized tensor that has more than one axis, in the graph's order."""
    graph = onnx.load(path).graph
    tensors = {t.name: t for t in graph.initializer if len(t.dims) > 1 and t.data_type != t.FLOAT}
    names = [node.input[0] for node in graph.node if node.op_type in READERS]
    return [numpy_helper.to_array(tensors[name]).astype(int) for name in names if name in tensors]
