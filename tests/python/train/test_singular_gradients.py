"""A finite loss has finite gradients, also where an operator's own slope is not finite."""

import numpy as np
import onnx
import pytest
from binding import TARGET, Model, Trainer, lib
from numpy.testing import assert_allclose
from onnx_files import normal, parse, session

NUMBERS = {"zero": 0, "one": 1, "third": 1 / 3, "low": -3, "many": 200}
NUMBERS = {name: np.float32(number) for name, number in NUMBERS.items()}
# Each makes y of h, whose first row is zero, and of r, its Relu.
BODIES = {
    "root": "y = Sqrt(r)",
    "cube root": "s = Mul(h, h)  y = Pow(s, third)",
    "norm": "n = ReduceL2<axes=[1]>(h)  y = Add(h, n)",
    "norm spelled out": "s = ReduceSumSquare<axes=[1]>(h)  n = Sqrt(s)  y = Add(h, n)",
    "deviation": "m = ReduceMean<axes=[1]>(h)  d = Sub(h, m)  s = Mul(d, d)"
    "  v = ReduceMean<axes=[1]>(s)  n = Sqrt(v)  y = Add(h, n)",
    "signed root": "a = Abs(h)  q = Sqrt(a)  s = Sign(h)  y = Mul(q, s)",
    "clipped logarithm": "s = Mul(h, h)  l = Log(s)  y = Clip(l, low)",
    "logarithm with a floor": "l = Log(r)  y = Max(l, low)",
    "power by logarithm": "s = Mul(h, h)  l = Log(s)  t = Mul(l, third)  y = Exp(t)",
    "guarded root": "t = Sqrt(h)  y = Where(on, t, zero)",
    "guarded power": "t = Pow(h, third)  y = Where(on, t, zero)",
    "guarded entropy": "l = Log(h)  t = Mul(h, l)  y = Where(on, t, zero)",
    "guarded quotient": "s = Sin(h)  t = Div(s, r)  y = Where(on, t, one)",
    "guarded reciprocal": "i = Reciprocal(r)  t = Tanh(i)  y = Where(on, t, one)",
    "guarded wave": "q = Sqrt(h)  c = Cos(q)  t = Sigmoid(c)  y = Where(on, t, one)",
    "guarded softplus": "s = Mul(h, many)  e = Exp(s)  a = Add(e, one)  l = Log(a)"
    "  t = Div(l, many)  y = Where(on, h, t)",
}


@pytest.mark.parametrize("case", BODIES)
def test_the_gradient_is_that_of_the_other_elements(case):
    """ONNX Runtime's differences judge it. No step in w moves the zeros."""
    graph = f"""(float[n, 3] x) => (float[n, 4] y) {{
        h = MatMul(x, w)  r = Relu(h)  on = Greater(h, zero)  {BODIES[case]} }}"""
    w = np.float32([[1, -2, 0.5, -1], [0.7, 1, -1.5, -0.6], [-0.4, 0.3, 2, 0.9]])
    x, target = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]), normal(4, 4)

    def loss(weights):
        (y,) = session(parse(graph, w=weights, **NUMBERS)).run(None, {"x": x})
        return np.mean((np.float64(y) - target) ** 2)

    steps = np.eye(12, dtype=np.float32).reshape(12, 3, 4) / 256
    expected = [(loss(w + step) - loss(w - step)) * 128 for step in steps]
    model = Model(parse(graph, w=w, **NUMBERS), 1)
    trainer = Trainer(model, loss={"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR})
    trainer.backward({"x": x, TARGET: target})
    assert_allclose(trainer.gradient("w").ravel(), expected, 1e-3, 1e-4, equal_nan=False)


def test_deviation_pooling_trains_through_quantizers(thinnet, tmp_path):
    """Some channels are dead, and rounding makes others constant."""
    proto = parse(
        """(float[n, 2, 24] x) => (float[n, 2] y) { c = Conv(x, k, b)  r = Relu(c)
            m = ReduceMean<axes=[2]>(r)  d = Sub(r, m)  s = Mul(d, d)
            v = ReduceMean<axes=[2], keepdims=0>(s)  q = Sqrt(v)  y = Gemm(q, w, shift) }""",
        k=normal(16, 2, 3) / 3,
        b=np.linspace(-9, 1, 16, dtype=np.float32),
        w=normal(16, 2) / 99,
        shift=np.zeros(2, np.float32),
    )
    labels = np.arange(256) % 2
    x = normal(256, 2, 24) * np.float32([[1, 0.1], [0.1, 1]])[labels, :, None]
    source, data, out = tmp_path / "in.onnx", tmp_path / "data.npz", tmp_path / "out.onnx"
    onnx.save(proto, source)
    np.savez(data, x=x, y=labels)
    job = "--data", data, "--epochs", 30, "--lr", 0.02, "--threads", 1, "-o", out
    thinnet("quantize", source, "--weight-bits", 8, *job)
    assert (session(out).run(None, {"x": x})[0].argmax(1) == labels).all()
