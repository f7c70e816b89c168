"""Models of one of ONNX Runtime's own operators, held against its kernel for the CPU."""

from dataclasses import dataclass

import numpy as np
import onnx
from binding import Model
from onnx import helper, numpy_helper
from onnx_files import checked_save, session

MICROSOFT = "com.microsoft"


@dataclass
class Fed:
    """An input of the graph. Its `open` axes have no size in the file."""

    array: np.ndarray
    open: tuple = (0,)


class Draw:
    """Seeded operands."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def number(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def one_of(self, *choices):
        return choices[self.number(0, len(choices) - 1)]

    def maybe(self, operand):
        return self.one_of(operand, None)

    def integers(self, dtype, *shape, least=None, most=None):
        least = np.iinfo(dtype).min if least is None else least
        most = np.iinfo(dtype).max if most is None else most
        return np.asarray(self.rng.integers(least, most + 1, shape), dtype)

    def scales(self, *shape, about=0.02):
        return np.asarray(about * self.rng.uniform(0.5, 1.5, shape), np.float32)


def port(name, fed):
    shape = [None if axis in fed.open else size for axis, size in enumerate(fed.array.shape)]
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(fed.array.dtype), shape
    )


def model_of(nodes, operands, outputs, opset=17):
    """The model and its inputs. `operands` has those and the initializers, by name."""
    inputs = {name: x for name, x in operands.items() if isinstance(x, Fed)}
    stored = [
        x if isinstance(x, onnx.TensorProto) else numpy_helper.from_array(np.asarray(x), name)
        for name, x in operands.items()
        if name not in inputs
    ]
    ports = [port(name, x) for name, x in inputs.items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    imports = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    graph = helper.make_graph(nodes, "g", ports, results, stored)
    model = helper.make_model(graph, ir_version=10, opset_imports=imports)
    return model, {name: x.array for name, x in inputs.items()}


def one_node(op_type, operands, outputs=("y",), domain=MICROSOFT, opset=17, **attributes):
    """An operand or an attribute that is None is left out, as is an output that is empty."""
    names = ["" if x is None else getattr(x, "name", f"x{i}") for i, x in enumerate(operands)]
    given = {name: x for name, x in zip(names, operands, strict=True) if name}
    attributes = {name: x for name, x in attributes.items() if x is not None}
    node = helper.make_node(op_type, names, outputs, "fused", domain=domain, **attributes)
    return model_of([node], given, [name for name in outputs if name], opset)


def declare_outputs(model, arrays):
    for output, array in zip(model.graph.output, arrays, strict=True):
        output.CopyFrom(port(output.name, Fed(array, range(array.ndim))))


def assert_near(actual, expected, tolerance):
    """Integers may differ by a step where a rounding tips, in a `tolerance` of their elements."""
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.itemsize == 1:
            steps = np.abs(got.astype(int) - wanted)
            assert steps.max() <= 1 and steps.sum() <= max(1, tolerance * steps.size)
        elif wanted.dtype.kind == "i":
            np.testing.assert_array_equal(got, wanted)
        else:
            most = tolerance * max(1, float(np.abs(wanted).max()))
            np.testing.assert_allclose(got, wanted, rtol=0, atol=most)


def assert_expands(case, folder, tolerance=2e-5):
    """thinnet runs it as ONNX Runtime does, and saves it as standard operators that do the same.
    Gives the model and the file."""
    original, inputs = case
    expected = session(original).run(None, inputs)
    declare_outputs(original, expected)
    model = Model(original, threads=1)
    widened = [x.astype(np.float32) if x.dtype == np.float16 else x for x in expected]
    assert_near(model.run(inputs).values(), widened, tolerance)
    saved = checked_save(model, folder / "saved.onnx")
    assert [entry.domain for entry in saved.opset_import] == [""]
    assert_near(session(saved).run(None, inputs), expected, tolerance)
    return model, saved
