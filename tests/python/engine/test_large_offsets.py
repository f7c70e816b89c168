"""Outputs far from zero, such as times in seconds, are as exact as float32 allows."""

import numpy as np
import onnx
import pytest
from binding import Model
from onnx_files import normal, parse, session

OFFSET, HALF_STEP = np.float32(1.7e9), 64
# The shapes of a sample, the weight and the bias.
LAYERS = {
    "y = Gemm(x, w, b)": ((128,), (128, 1), (1,)),
    "y = Gemm<transB = 1>(x, w, b)": ((128,), (40, 128), (40,)),
    "p = MatMul(x, w)  y = Add(p, b)": ((7, 128), (128, 24), (24,)),
    "p = MatMul(x, w)  s = Add(p, p)  y = Add(s, b)": ((128,), (128, 5), (5,)),
    "y = Conv(x, w, b)": ((128, 6, 6), (32, 128, 1, 1), (32,)),
    "y = Conv<pads = [1, 1, 1, 1]>(x, w, b)": ((16, 8, 8), (19, 16, 3, 3), (19,)),
    "y = Conv<group = 16>(x, w, b)": ((16, 8, 8), (16, 1, 3, 3), (16,)),
    "y = Conv<group = 2>(x, w, b)": ((32, 8, 8), (16, 16, 3, 3), (16,)),
    "y = ConvTranspose(x, w, b)": ((16, 6, 6), (16, 8, 3, 3), (8,)),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("batch", [1, 64])
@pytest.mark.parametrize("density", [1, 0.1])
def test_a_large_bias_loses_no_products(layer, batch, density):
    sample, weight, bias = LAYERS[layer]
    kept = np.random.default_rng(0).random(weight) < density
    graph = f"(float[n, {', '.join(map(str, sample))}] x) => (float[] y) {{ {layer} }}"
    w, x = 30 * normal(*weight) * kept, normal(batch, *sample)
    (sums,) = session(parse(graph, w=w, b=np.zeros(bias, np.float32))).run(None, {"x": x})
    got = Model(parse(graph, w=w, b=np.full(bias, OFFSET)), 1).run({"x": x})["y"]
    assert abs(got - OFFSET - sums).max() < HALF_STEP + 0.01


def test_eval_gives_the_error_that_onnx_runtime_has(thinnet, tmp_path):
    graph = "(float[n, 128] x) => (float[n, 1] y) { p = MatMul(x, w)  y = Add(p, b) }"
    w, x = 30 * normal(128, 1), normal(500, 128)
    proto, targets = parse(graph, w=w, b=[OFFSET]), x @ w + 40 * normal(500, 1) + OFFSET
    onnx.save(proto, tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=x, y=targets)
    found = thinnet.json("eval", tmp_path / "model.onnx", "--data", tmp_path / "data.npz")
    errors = np.float64(session(proto).run(None, {"x": x})[0]) - targets
    assert found["mean_absolute_error"] == pytest.approx(abs(errors).mean(), rel=0.02)
