"""What quantizers do to outputs and gradients, against the formulas written out in NumPy."""

import numpy as np
import pytest
from binding import TARGET, Model, ThinnetError, Trainer, kernel_uses, lib
from onnx_files import normal, parse
from quantizers import quantizers, set_quantizer, track

DENSE = "(float[N, 96] x) => (float[N, 37] y) { s = Gemm <transB = %d> (x, w, b)  y = Relu(s) }"


def rounded(x, q):
    """The result, where the gradient passes, and the slopes for the scale and the zero point."""
    shape = [-1 if axis == q["axis"] else 1 for axis in range(x.ndim)]
    scale, zero = (np.float32(q[key]).reshape(shape) for key in ("scale", "zero_point"))
    nearest = np.rint(x / scale)
    steps = np.clip(nearest, q["lowest"] - zero, q["highest"] - zero)
    inside = steps == nearest
    return steps * scale, inside, np.where(inside, steps - x / scale, steps), ~inside * -scale


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("density", [1, 0.1])
@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("kind", ["FIXED", "LEARNED", "TRACKED"])
def test_outputs_and_gradients(kind, transposed, density, threads):
    rng = np.random.default_rng(1)
    shape, axis = ((37, 96), 0) if transposed else ((96, 37), 1)
    model = Model(parse(DENSE % transposed, w=shape, b=(37,)), threads=threads)
    mask = rng.random(shape) < density
    model.set_mask("w", mask)
    learned = kind == "LEARNED"
    of_data = lib.TN_RANGE_LEARNED if learned else lib.TN_RANGE_FIXED
    set_quantizer(model, "x", 0.125, 13, bits=5, range=of_data)
    set_quantizer(model, "y", 0.0731, 0, bits=6, range=of_data)
    if kind == "TRACKED":
        track(model, "w", axis, bits=4)
    else:
        set_quantizer(model, "w", rng.uniform(0.1, 0.3, 37), 7, bits=4, axis=axis, range=of_data)
    q = quantizers(model)

    x, target = normal(1000, 96), normal(1000, 37)
    xq = rounded(x, q["x"])[0]
    wq, w_inside, w_scale_slope, w_zero_slope = rounded(model.values("w"), q["w"])
    step = np.float32(q["w"]["scale"]) * np.float32(0.125)
    s = xq @ (wq.T if transposed else wq) + np.rint(model.values("b") / step) * step
    y, y_inside, y_scale_slope, _ = rounded(np.maximum(s, 0), q["y"])
    assert np.mean(np.abs(model.run({"x": x})["y"] - y) > 1e-5) < 1e-3

    # Sums that are exactly zero could fall on either side of the Relu, so they get no gradient.
    target = np.where(np.abs(s) < 1e-4, y, target)
    trainer = Trainer(model, loss={"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR})
    trainer.backward({"x": x, TARGET: target})
    dy = 2 * (y - target) / y.size
    ds = dy * y_inside * (s > 0)
    dw = ds.T @ xq if transposed else xq.T @ ds
    expected = {"b": ds.sum(0), "w": dw * mask * (w_inside | (kind == "TRACKED"))}
    if learned:
        expected["y.range_width"] = [np.sum(dy * y_scale_slope) / 64]
        expected["w.range_width"] = np.sum(dw * w_scale_slope, 1 - axis) / 16
        expected["w.range_zero"] = np.sum(dw * w_zero_slope, 1 - axis) * 16
    for name, wanted in expected.items():
        tolerance = 2e-3 * np.abs(wanted).max()
        np.testing.assert_allclose(trainer.gradient(name), wanted, atol=tolerance, err_msg=name)


def test_pruned_weights_keep_their_kernels_and_images_their_layout():
    graph = """(float[N, 32, 8, 8] x) => (float[N, 32, 8, 8] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, v)  r = Relu(a)
        y = Conv <pads = [1, 1, 1, 1]> (r, w) }"""
    model = Model(parse(graph, v=(32, 32, 3, 3), w=(32, 32, 3, 3)), threads=1)
    model.set_mask("w", normal(32, 32, 3, 3) > 1.5)

    def kernels(prefix):
        uses = kernel_uses(model.inspect(batch=16), "training")
        return sum(count for name, count in uses.items() if name.startswith(prefix))

    before = kernels("sparse"), kernels("transpose")
    track(model, "w", 0)
    set_quantizer(model, "r", np.full(32, 0.1), axis=1)
    assert before[0] > 0
    assert (kernels("sparse"), kernels("transpose")) == before


def test_a_changed_quantizer_takes_effect_and_a_misfit_is_named():
    model = Model(parse("(float[N, 3] x) => (float[N, 3] y) { r = Abs(x)  y = Neg(r) }"))
    x = {"x": np.float32([[0.5, 1.5, 300]])}
    assert model.run(x)["y"].tolist() == [[-0.5, -1.5, -300]]
    set_quantizer(model, "r")
    assert model.run(x)["y"].tolist() == [[0, -2, -255]]
    set_quantizer(model, "r", enabled=False)
    assert model.run(x)["y"].tolist() == [[-0.5, -1.5, -300]]
    set_quantizer(model, "r", [1, 1], axis=1)
    with pytest.raises(ThinnetError, match='2 channels on axis 1 of "r"'):
        model.run(x)
