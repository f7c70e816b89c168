"""Small ONNX models for tests, and ONNX's checker and ONNX Runtime as their judges."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from binding import Model
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(4)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def parse(graph, opset=17, functions="", **initializers):
    """A model from ONNX's text syntax. An initializer is an array, or a shape to fill at random."""
    imports = f'"" : {opset}, "local" : 1'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> g {graph} {functions}"
    )
    for name, contents in initializers.items():
        array = normal(*contents) if isinstance(contents, tuple) else contents
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def session(source):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    is_proto = isinstance(source, onnx.ModelProto)
    return onnxruntime.InferenceSession(
        source.SerializeToString() if is_proto else source, settings
    )


def random_inputs(model, batch=2, size=32):
    """Open sizes become `batch` on the first axis and `size` on the others."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = {}
    for port in model.graph.input:
        kind = port.type.tensor_type
        shape = [dim.dim_value or (size if i else batch) for i, dim in enumerate(kind.shape.dim)]
        if port.name not in weights:
            inputs[port.name] = normal(
                *shape, dtype=helper.tensor_dtype_to_np_dtype(kind.elem_type)
            )
    return inputs


def checked_save(model, path, **options):
    model.save(path, **options)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def assert_all_close(actual, expected, tolerance=1e-5):
    for got, wanted in zip(actual, expected, strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def round_trip(original, folder, tolerance=1e-5):
    """Loads and saves a model, and checks that ONNX Runtime gets the same from both files."""
    saved = checked_save(Model(original, threads=1), folder / "saved.onnx")
    inputs = random_inputs(original)
    assert_all_close(
        session(saved).run(None, inputs), session(original).run(None, inputs), tolerance
    )
    return saved


def opset_of(model):
    (only,) = (entry for entry in model.opset_import if not entry.domain)
    return only.version
