"""Sparse layers take the sums of the batch norms next to them."""

import numpy as np
import pytest
from binding import TARGET, Model, Trainer, kernel_uses, lib
from onnx_files import normal, parse

WIDTH = 64
NORMS = "abcdz"


def norm(name, x):
    return f"BatchNormalization({x}, {name}_scale, {name}_shift, {name}_mean, {name}_variance)"


# Norms with a Relu, of another norm, with a Clip, with a residual and no clamp, and with both.
GRAPH = f"""(float[N, {WIDTH}, 12, 12] x) => (float[N, {WIDTH}, 6, 6] y) {{
    z0 = Conv(x, wa)  z1 = {norm("z", "z0")}  z = Relu(z1)
    a1 = {norm("a", "z")}  a = Relu(a1)
    b0 = Conv<pads = [1, 1, 1, 1]>(a, wb, bias)  b1 = {norm("b", "b0")}  b = Clip(b1, low, high)
    c0 = Conv(b, wc)  c1 = {norm("c", "c0")}  c = Add(c1, b)
    d0 = Conv(c, wd)  d1 = {norm("d", "d0")}  d2 = Add(d1, c)  d = Relu(d2)
    y = Conv<strides = [2, 2]>(d, we) }}"""


def network(pruned_to):
    """With zeros its layers are sparse. Anything else leaves them to the dense kernels."""
    rng = np.random.default_rng(0)

    def draw(*shape):
        return rng.normal(size=shape).astype(np.float32)

    tensors = {"bias": draw(WIDTH), "low": np.float32(-0.5), "high": np.float32(1)}
    for name, taps in {"wa": 1, "wb": 3, "wc": 1, "wd": 1, "we": 1}.items():
        weights = draw(WIDTH, WIDTH, taps, taps)
        survives = (rng.random(weights.shape) < 0.04) | np.eye(WIDTH, dtype=bool)[..., None, None]
        tensors[name] = np.where(survives, weights, np.float32(pruned_to))
    for name in NORMS:
        tensors |= {f"{name}_{part}": draw(WIDTH) for part in ("scale", "shift", "mean")}
        tensors[f"{name}_variance"] = np.ones(WIDTH, np.float32)
    return Model(parse(GRAPH, **tensors))


def count(model, kernel, batch):
    uses = kernel_uses(model.inspect(batch=batch), "training")
    return sum(uses[name] for name in uses if name.rpartition("_")[0] == kernel)


@pytest.mark.parametrize("batch", [9, 32])  # The larger one's tensors are recomputed.
def test_gradients_are_those_of_the_dense_kernels(batch):
    sparse, dense = network(0), network(1e-20)
    assert count(sparse, "batch_norm", batch) == 1
    assert count(dense, "batch_norm", batch) == len(NORMS)

    arrays = {"x": normal(batch, WIDTH, 12, 12), TARGET: normal(batch, WIDTH, 6, 6)}
    loss = {"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR}
    fused, plain = Trainer(sparse, loss=loss), Trainer(dense, loss=loss)
    assert fused.backward(arrays) == pytest.approx(plain.backward(arrays), rel=1e-5)
    learned = [f"{name}_{part}" for name in NORMS for part in ("scale", "shift")]
    for name in [*learned, "wa", "wb", "wc", "wd", "we"]:
        wanted = plain.gradient(name) * (sparse.values(name) != 0)
        # An element within rounding of a clamp may fall on either side.
        assert np.linalg.norm(fused.gradient(name) - wanted) < 5e-3 * np.linalg.norm(wanted), name
