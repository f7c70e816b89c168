"""Standardized columns and targets go back into the layers, as judged by ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from cli_support import normal, save_graph
from onnx.helper import make_node

import thinnet as tn
from thinnet._native import check, lib

SIZES = np.float32([1e4, 1, 0.01, 30])


def dense(kind, name, x, y):
    w, b, product = f"{name}_w", f"{name}_b", f"{name}_product"
    add = make_node("Add", [b, product], [y])
    turn = make_node("Transpose", [w], [f"{w}_turned"])
    return {
        "Gemm": [make_node("Gemm", [x, w, b], [y])],
        "transB": [make_node("Gemm", [x, w, b], [y], transB=1)],
        "MatMul": [make_node("MatMul", [x, w], [product]), add],
        "Transpose": [turn, make_node("MatMul", [x, turn.output[0]], [product]), add],
        "no bias": [make_node("MatMul", [x, w], [y])],
    }[kind]


def constant(name, values):
    return make_node("Constant", [], [name], value_floats=values.tolist())


def run(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


@pytest.mark.parametrize("kind", ["Gemm", "transB", "MatMul", "Transpose", "no bias"])
def test_outputs_and_parameters_stay(tmp_path, kind):
    def save(name, before, after):
        nodes = [
            *before,
            *dense(kind, "first", "standard" if before else "x", "h"),
            constant("own", SIZES[::-1] ** 0.1),
            make_node("Mul", ["h", "own"], ["scaled"], "own"),
            make_node("Tanh", ["scaled"], ["t"]),
            *dense(kind, "last", "t", "z" if after else "y"),
            *after,
        ]
        w, b = normal(2, 4, 4), normal(2, 4)
        tensors = {"first_w": w[0], "last_w": w[1], "first_b": b[0], "last_b": b[1]}
        return tn.load(
            save_graph(tmp_path / name, nodes, {"x": ["n", 4]}, {"y": ["n", 4]}, **tensors)
        )

    before = [
        constant("sizes", SIZES),
        make_node("Sub", ["x", "sizes"], ["centred"], "centre"),
        make_node("Div", ["centred", "sizes"], ["standard"], "shrink"),
    ]
    after = [
        make_node("Mul", ["sizes", "z"], ["wide"]),
        make_node("Add", ["wide", "sizes"], ["y"], "shift"),
    ]
    original, model = save("original.onnx", [], []), save("scaled.onnx", before, after)
    model.parameters["first_w"].mask = mask = np.tri(4, dtype=bool)
    model.save(tmp_path / "scaled.onnx")
    check(lib.tn_model_fold_scaling(model._handle, original._handle))
    model.save(tmp_path / "folded.onnx")

    x = (normal(32, 4) + 1) * SIZES
    expected = run(tmp_path / "scaled.onnx", x) / SIZES
    np.testing.assert_allclose(run(tmp_path / "folded.onnx", x) / SIZES, expected, atol=1e-4)
    assert model.parameters.keys() == original.parameters.keys()
    np.testing.assert_array_equal(model.parameters["first_w"].mask, mask)
    arithmetic = [x for x in model.inspect().layers if x.op_type in ("Add", "Sub", "Mul", "Div")]
    left = {x.name for x in arithmetic} - {x.name for x in original.inspect().layers} - {"z"}
    assert left == ({"centre", "shift"} if kind == "no bias" else set())
    assert "own" in {x.name for x in arithmetic}
