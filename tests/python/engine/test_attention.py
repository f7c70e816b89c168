"""Attention as exporters spell it, against ONNX Runtime's unfused nodes."""

import numpy as np
import onnxruntime
import pytest
from binding import Model, kernel_uses
from onnx_files import parse

HEADS = """qh = Transpose <perm = [0, 2, 1, 3]> (q)  kh = Transpose <perm = [0, 2, 3, 1]> (k)
    vh = Transpose <perm = [0, 2, 1, 3]> (v)  half = Constant <value_float = 0.5> ()
    zero = Constant <value_float = 0.0> ()  low = Constant <value_float = -1e30> ()"""
PRODUCT = "raw = MatMul(qh, kh)"
SOFTMAX = "p = Softmax <axis = -1> (s)"
JOIN = "o = MatMul(p, vh)  y = Transpose <perm = [0, 2, 1, 3]> (o)"
FUSED = {
    "plain": f"s = MatMul(qh, kh) {SOFTMAX} {JOIN}",
    "guarded": f"""a = Mul(qh, half)  b = Mul(half, kh)  raw = MatMul(a, b)  s = Add(raw, bias)
        e = Softmax <axis = -1> (s)  n = IsNaN(e)  p = Where(n, zero, e) {JOIN}""",
    "bias first": f"{PRODUCT} d = Div(raw, half)  s = Add(bias, d) {SOFTMAX} {JOIN}",
    "filled": f"{PRODUCT} s = Where(mask, low, raw) {SOFTMAX} {JOIN}",
    "kept": f"{PRODUCT} d = Add(raw, bias)  s = Where(mask, d, low) {SOFTMAX} {JOIN}",
    "heads apart": f"s = MatMul(qh, kh) {SOFTMAX} y = MatMul(p, vh)",
    "turned": f"s = MatMul(qh, kh) {SOFTMAX} o = MatMul(p, vh)  y = Transpose(o)",
    "scaled values": f"s = MatMul(qh, kh) {SOFTMAX} w = Mul(vh, half)  y = MatMul(p, w)",
}
UNFUSED = {
    "scaled bias": f"{PRODUCT} d = Add(raw, bias)  s = Mul(d, half) {SOFTMAX} {JOIN}",
    "reciprocal": f"{PRODUCT} s = Div(half, raw) {SOFTMAX} {JOIN}",
    "logarithm": f"s = MatMul(qh, kh)  p = LogSoftmax <axis = -1> (s) {JOIN}",
    "other axis": f"s = MatMul(qh, kh)  p = Softmax <axis = 2> (s) {JOIN}",
    "read twice": f"""s = MatMul(qh, kh) {SOFTMAX} o = MatMul(p, vh)
        m = ReduceMax(p)  y = Add(o, m)""",
}


@pytest.mark.parametrize("sizes", [(3, 9, 7, 5, 3), (2, 26, 70, 36, 40), (1, 1, 33, 16, 64)])
@pytest.mark.parametrize("form", [*FUSED, *UNFUSED])
def test_attention_matches_onnx_runtime(form, sizes):
    heads, rows, columns, depth, width = sizes
    shapes = {
        "q": (rows, heads, depth),
        "k": (columns, heads, depth),
        "v": (columns, heads, width),
        "bias": (1, rows, columns),
    }
    ports = ", ".join(f"float[N, {str(shape)[1:-1]}] {name}" for name, shape in shapes.items())
    proto = parse(
        f"""({ports}, bool[N, 1, 1, {columns}] mask) => (float[A, B, C, D] y)
        {{ {HEADS} {(FUSED | UNFUSED)[form]} }}"""
    )
    rng = np.random.default_rng(0)
    inputs = {name: np.float32(rng.normal(0, 1, (2, *shape))) for name, shape in shapes.items()}
    inputs["mask"] = rng.random((2, 1, 1, columns)) < 0.4
    if form == "reciprocal":
        inputs["q"], inputs["k"] = np.abs(inputs["q"]), np.abs(inputs["k"])
    if form == "guarded":
        inputs["bias"][1, 0, 0] = -np.inf  # A row that is hidden altogether.

    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    (wanted,) = onnxruntime.InferenceSession(proto.SerializeToString(), settings).run(None, inputs)
    model = Model(proto, threads=3)
    np.testing.assert_allclose(model.run(inputs)["y"], wanted, rtol=1e-4, atol=2e-4)
    uses = kernel_uses(model.inspect(batch=2), "inference")
    assert any(name.startswith("attention") for name in uses) == (form in FUSED), uses
