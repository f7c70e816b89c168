"""One kernel makes both gradients of a sparse layer."""

import numpy as np
from binding import TARGET, Model, Trainer, kernel_uses, lib
from onnx_files import normal, parse

# The gradient of `a` waits for that of Tanh, and the two gradients of w are added meanwhile.
GRAPH = """(float[N, 16] x) => (float[N, 128] y) {
    a = MatMul(x, v)  t = Tanh(a)  b = MatMul(a, w)  c = MatMul(b, w)  y = Add(c, t) }"""


def test_a_layer_that_is_used_twice_beside_a_branch():
    w = normal(128, 128) * (np.random.default_rng(0).random((128, 128)) < 0.05)
    model = Model(parse(GRAPH, v=(16, 128), w=w))
    uses = kernel_uses(model.inspect(batch=256), "training")
    assert [uses[name] for name in uses if name.startswith("sparse_conv_grad")] == [2]

    x, target = normal(256, 16), normal(256, 128)
    trainer = Trainer(model, loss={"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR})
    trainer.backward({"x": x, TARGET: target})
    a = np.float64(x) @ model.values("v")
    dy = (a @ w @ w + np.tanh(a) - target) * 2 / target.size
    db = dy @ w.T
    wanted = {
        "w": ((a @ w).T @ dy + a.T @ db) * (w != 0),
        "v": x.T @ (db @ w.T + dy * (1 - np.tanh(a) ** 2)),
    }
    for name, gradient in wanted.items():
        tolerance = 1e-4 * np.abs(gradient).max()
        np.testing.assert_allclose(trainer.gradient(name), gradient, atol=tolerance)
