"""A large batch norm's result is computed again in the backward pass, and not kept."""

import numpy as np
import pytest
from binding import TARGET, Model, Trainer, kernel_uses, lib
from onnx_files import normal, parse

GRAPH = """(float[N, 32] x) => (float[N, 8] y) {
    s = MatMul(x, v)  n = BatchNormalization(s, gain, shift, mean, variance)  r = Relu(n)
    y = MatMul(r, w) }"""


@pytest.mark.parametrize("rows", [64, 4096])
def test_the_next_layer_gets_the_same_gradient(rows):
    sizes = dict.fromkeys(["gain", "shift", "mean", "variance"], (64,))
    model = Model(parse(GRAPH, v=(32, 64), w=(64, 8), **sizes))
    uses = kernel_uses(model.inspect(batch=rows), "training")
    assert any(name.startswith("affine") for name in uses) == (rows == 4096)

    x, target = normal(rows, 32) + 3, normal(rows, 8)
    trainer = Trainer(model, loss={"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR})
    trainer.backward({"x": x, TARGET: target})
    s = np.float64(x) @ model.values("v")
    n = (s - s.mean(0)) / np.sqrt(s.var(0) + 1e-5)
    r = np.maximum(n * model.values("gain") + model.values("shift"), 0)
    wanted = r.T @ (r @ model.values("w") - target) * 2 / target.size
    np.testing.assert_allclose(trainer.gradient("w"), wanted, atol=1e-4 * np.abs(wanted).max())
