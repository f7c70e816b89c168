"""tn_model_run_as_runtime() gives what ONNX Runtime, with its defaults, gives of the saved file."""

import numpy as np
import pytest
from binding import Model
from onnx_files import normal, parse
from qdq_files import as_runtime, by_default
from quantizers import set_quantizer, track
from test_fixed_batch import BODIES, exported, run_by_run

K, N = 80, 24
# Each makes h of x and of the weight w, whose outputs are along the axis given.
LAYERS = {
    "matmul": ("h = MatMul(x, w)", 1),
    "matmul and bias": ("p = MatMul(x, w)  h = Add(p, b)", 1),
    "bias first": ("p = MatMul(x, w)  h = Add(b, p)", 1),
    "matmul and a row": ("p = MatMul(x, w)  h = Add(p, row)", 1),
    "residual": ("p = MatMul(x, w)  s = MatMul(x, other)  t = Tanh(s)  h = Add(p, t)", 1),
    "transposed weight": ("t = Transpose(w)  h = MatMul(x, t)", 0),
    "shared weight": ("p = MatMul(x, w)  a = Abs(x)  q = MatMul(a, w)  h = Max(p, q)", 1),
}
GEMMS = {
    "gemm": ("h = Gemm(x, w)", 1),
    "gemm and bias": ("h = Gemm(x, w, b)", 1),
    "gemm and a row": ("h = Gemm(x, w, row)", 1),
    "scaled gemm": ("h = Gemm<alpha = 0.5>(x, w, b)", 1),
    "linear": ("h = Gemm<transB = 1>(x, w, b)", 0),
    "transposed twice": ("t = Transpose(x)  h = Gemm<transA = 1>(t, w, b)", 1),
}
SHAPES = {"rows": ("n", K), "tokens": ("n", 5, K), "fixed tokens": (16, 5, K)}
CASES = [(layer, shape) for layer in LAYERS for shape in SHAPES] + [(g, "rows") for g in GEMMS]


def assert_agrees(model, inputs, folder, **saving):
    """Sums in another order can tip a few elements to the next step."""
    got, expected = as_runtime(model, inputs), by_default(model, inputs, folder, **saving)
    assert got.shape == expected.shape
    assert np.mean(abs(got - expected) > 1e-4 * abs(expected).max()) < 0.005


def dense(layer, shape):
    (body, axis), dims = (LAYERS | GEMMS)[layer], SHAPES[shape]
    given, rest = ", ".join(map(str, dims)), ", ".join(map(str, dims[:-1]))
    w = normal(K, N) / 9
    proto = parse(
        f"(float[{given}] x) => (float[{rest}, {N}] y) {{ {body}  y = Softsign(h) }}",
        w=w if axis else w.T,
        b=(N,),
        row=(1, N),
        other=w[::-1],
    )
    return Model(proto, 1), axis, {"x": normal(16, *dims[1:]) ** 3 / 4}


@pytest.mark.parametrize(("layer", "shape"), CASES)
@pytest.mark.parametrize("bits", [3, 4, 8, 12])
@pytest.mark.parametrize("each_channel", [False, True])
def test_weights_alone(layer, shape, bits, each_channel, tmp_path):
    model, axis, inputs = dense(layer, shape)
    track(model, "w", axis if each_channel else None, bits=bits)
    assert_agrees(model, inputs, tmp_path)
    assert_agrees(model, inputs, tmp_path, packed=True)


@pytest.mark.parametrize(("layer", "shape"), CASES)
@pytest.mark.parametrize("weights", [None, 7])
@pytest.mark.parametrize(("before", "after"), [(8, 0), (16, 0), (0, 8), (0, 16), (8, 8), (16, 16)])
def test_quantizers_around_the_layer(layer, shape, weights, before, after, tmp_path):
    model, axis, inputs = dense(layer, shape)
    if weights:
        track(model, "w", axis, bits=weights)
    for tensor, bits in [("x", before), ("h", after)]:
        if bits:
            set_quantizer(model, tensor, 16 / 2**bits, 2 ** (bits - 1), bits=bits)
    got, expected = as_runtime(model, inputs), by_default(model, inputs, tmp_path)
    assert np.mean(abs(got - expected) > 1e-5) < 0.02


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_a_float_convolution_between_quantizers(operator, tmp_path):
    graph = f"(float[n, 6, 9] x) => (float[n, 6, ?] y) {{ h = {operator}(x, w, b)  y = Relu(h) }}"
    model = Model(parse(graph, w=normal(6, 6, 3) ** 3 / 9, b=(6,)), 1)
    set_quantizer(model, "x", 1 / 16, 128)
    set_quantizer(model, "y", 1 / 16)
    inputs = {"x": normal(16, 6, 9) / 2}
    assert_agrees(model, inputs, tmp_path)
    assert np.mean(as_runtime(model, inputs) != model.run(inputs)["y"]) > 0.02


def test_a_filter_bank_before_a_logarithm(tmp_path):
    """Rounding zeroes the quiet bands beside a loud one, and the noise of the sums is left."""
    centres, bins = np.linspace(2, K - 3, N), np.arange(K)[:, None]
    proto = parse(
        f"""(float[n, 7, {K}] x) => (float[n, 7, {N}] y) {{
            m = MatMul(x, w)  s = Add(m, floor)  y = Log(s) }}""",
        w=np.float32(np.maximum(0, 1 - abs(bins - centres) / 3)),
        floor=np.float32(1e-6),
    )
    model, inputs = Model(proto, 1), {"x": np.exp(4 * normal(64, 7, K))}
    track(model, "w", 1)
    got, expected = as_runtime(model, inputs), by_default(model, inputs, tmp_path)
    assert np.isfinite(model.run(inputs)["y"]).all()
    assert 0.5 < np.isnan(got).sum() / np.isnan(expected).sum() < 2
    loud = expected > 5
    np.testing.assert_allclose(got[loud], expected[loud], atol=0.03)


def test_float16_outputs_are_rounded(tmp_path):
    graph = f"(float16[n, {K}] x) => (float16[n, {N}] y) {{ y = MatMul(x, w) }}"
    model = Model(parse(graph, w=normal(K, N, dtype=np.float16)), 1)
    assert_agrees(model, {"x": normal(16, K, dtype=np.float16)}, tmp_path)


def test_a_changed_quantizer_is_noticed(tmp_path):
    model, axis, inputs = dense("matmul", "rows")
    np.testing.assert_array_equal(as_runtime(model, inputs), model.run(inputs)["y"])
    track(model, "w", axis)
    assert_agrees(model, inputs, tmp_path)
    assert np.mean(abs(as_runtime(model, inputs) - model.run(inputs)["y"]) > 1e-4) > 0.5


@pytest.mark.parametrize("case", BODIES)
@pytest.mark.parametrize("count", [1, 3])
def test_samples_come_first_in_a_fixed_batch(case, count):
    proto, x = exported(BODIES[case], 1), normal(count, 6, 4)
    got = as_runtime(Model(proto, 1), {"x": x})
    np.testing.assert_allclose(got, run_by_run(proto, x, 1), atol=1e-4, strict=True)


def test_a_fixed_batch_is_rounded_as_its_runs_are(tmp_path):
    graph = f"(float[1, {K}] x) => (float[{N}] y) {{ s = Squeeze(x)  y = MatMul(s, w) }}"
    model, x = Model(parse(graph, w=(K, N)), 1), normal(5, K)
    track(model, "w", 1)
    expected = [by_default(model, {"x": sample[None]}, tmp_path) for sample in x]
    np.testing.assert_allclose(as_runtime(model, {"x": x}), expected, atol=1e-4)
