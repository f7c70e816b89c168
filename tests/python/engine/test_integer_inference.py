"""Quantized models on the integer kernels, against ONNX Runtime's floats. Every scale is a power of
two, so those floats are exact and the results must be equal."""

import numpy as np
import onnxruntime
import pytest
from binding import Model, kernel_uses, lib
from onnx_files import parse
from quantizers import set_quantizer


def reference(model, path, inputs):
    model.save(path)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(path, settings)
    return dict(
        zip((o.name for o in runtime.get_outputs()), runtime.run(None, inputs), strict=True)
    )


def quantize_weight(model, rng, name, axis, bits=8, **fields):
    """Random integers that reach both ends of the grid."""
    shape = model.values(name).shape
    scale = 2.0 ** -rng.integers(bits + 1, bits + 3, 1 if axis is None else shape[axis])
    steps = np.clip(rng.normal(0, 2 ** (bits - 2), shape), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    along = [-1 if i == axis else 1 for i in range(len(shape))]
    model.set_values(name, np.float32(np.rint(steps) * scale.reshape(along)))
    fields = {"symmetry": lib.TN_SYMMETRIC, **fields}
    set_quantizer(model, name, scale, axis=axis or 0, bits=bits, **fields)


def check(model, rng, folder, shape, **expected):
    """`expected` counts the kernels whose names start in each way."""
    inputs = {"x": np.float32(rng.normal(0, 2, shape))}
    outputs = model.run(inputs)
    for name, wanted in reference(model, folder / "q.onnx", inputs).items():
        assert len(np.unique(wanted)) > 8
        np.testing.assert_array_equal(outputs[name], wanted, err_msg=name)
    uses = kernel_uses(model.inspect(batch=shape[0]), "inference")
    for prefix, count in expected.items():
        assert sum(n for name, n in uses.items() if name.startswith(prefix)) == count, uses


RESIDUAL = """(float[N, 3, 20, 20] x) => (float[N, 10] y) {
    a = Conv <pads = [2, 2, 2, 2], strides = [2, 2]> (x, stem, b)  r = Relu(a)
    p = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]> (r)
    d = Conv <pads = [1, 1, 1, 1], group = 32> (p, depthwise, b)  e = Relu(d)
    c = Conv <pads = [1, 1, 1, 1]> (e, w, b)  s = Add(c, p)  t = Relu(s)
    m = AveragePool <kernel_shape = [2, 2]> (t)
    f = Flatten(m)  y = Gemm <transB = 1> (f, head) }"""


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("bits", [4, 7, 8])
@pytest.mark.parametrize("mask", [None, "blocks", "single"])
def test_a_residual_network_stays_in_bytes(tmp_path, mask, bits, threads):
    rng = np.random.default_rng(bits)
    shapes = {"stem": (32, 3, 5, 5), "depthwise": (32, 1, 3, 3), "w": (32, 32, 3, 3)}
    shapes["head"] = (10, 512)
    model = Model(parse(RESIDUAL, b=(32,), **shapes), threads=threads)
    model.set_values("b", np.float32(rng.integers(-8, 8, 32) / 8))
    for name in shapes:
        quantize_weight(model, rng, name, 0, bits)
    if mask:
        kept = rng.random((32, 8 if mask == "blocks" else 32, 3, 3)) < 0.1
        model.set_mask("w", np.repeat(kept, 32 // kept.shape[1], axis=1))
    set_quantizer(model, "x", 1 / 32, 117)
    set_quantizer(model, "c", 1 / 64, 131)
    for name in "retm":
        set_quantizer(model, name, 1 / 32)
    dense = 2 if mask else 3
    expected = {"integer_conv": dense, "sparse_integer_conv": 3 - dense, "integer_depthwise": 2}
    check(model, rng, tmp_path, (3, 3, 20, 20), integer_max_pool=1, encode=2, decode=1, **expected)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("axis", [None, 1])
def test_asymmetric_weights_and_signed_activations(tmp_path, axis, signed):
    rng = np.random.default_rng(1)
    graph = "(float[N, 5, 50] x) => (float[N, 5, 21] y) { y = MatMul(x, w) }"
    model = Model(parse(graph, w=(50, 21)))
    quantize_weight(model, rng, "w", axis)
    model.set_values("w", 4 * model.values("w"))
    zero_point = 30 if axis is None else rng.integers(0, 256, 21)
    set_quantizer(model, "w", np.full(np.size(zero_point), 1 / 256), zero_point, axis=axis or 0)
    for name, scale in ("x", 1 / 32), ("y", 1 / 4):
        if signed:
            set_quantizer(model, name, scale, symmetry=lib.TN_SYMMETRIC)
        else:
            set_quantizer(model, name, scale, 101)
    check(model, rng, tmp_path, (4, 5, 50), integer_conv=1)


@pytest.mark.parametrize("quantized", ["x", "xy", "xsy"])
def test_a_sum_with_any_of_its_quantizers(tmp_path, quantized):
    rng = np.random.default_rng(2)
    graph = """(float[N, 18, 9] x) => (float[N, 18, 9] y) {
        s = Conv <pads = [2, 2], dilations = [2], group = 3> (x, w)  t = Add(x, s)  y = Relu(t) }"""
    model = Model(parse(graph, w=(18, 6, 3)))
    quantize_weight(model, rng, "w", 0)
    for name, scale in zip(quantized, (1 / 32, 1 / 16, 1 / 8), strict=False):
        set_quantizer(model, name, scale, 90)
    check(model, rng, tmp_path, (2, 18, 9), integer_conv=1)


@pytest.mark.parametrize(
    ("channels", "scale", "decodes"), [(8, 1 / 16, 0), (6, 1 / 16, 2), (8, 1 / 8, 2)]
)
def test_branches_on_one_grid_are_joined_as_bytes(tmp_path, channels, scale, decodes):
    rng = np.random.default_rng(4)
    graph = """(float[N, 8, 5, 5] x) => (float[N, 7, 5, 5] y) {
        a = Conv(x, u)  b = Conv(x, v)  j = Concat <axis = 1> (a, b)  y = Conv(j, w) }"""
    shapes = {"u": (12, 8, 1, 1), "v": (channels, 8, 1, 1), "w": (7, 12 + channels, 1, 1)}
    model = Model(parse(graph, **shapes))
    for name in shapes:
        quantize_weight(model, rng, name, 0)
    for name in "xaj":
        set_quantizer(model, name, 1 / 16, 120)
    set_quantizer(model, "b", scale, 120)
    check(model, rng, tmp_path, (2, 8, 5, 5), integer_conv=3, concat=1, decode=decodes)


@pytest.mark.parametrize("misfit", ["wide weights", "wide input", "input axis", "each channel"])
def test_what_bytes_cannot_hold_stays_in_floats(tmp_path, misfit):
    rng = np.random.default_rng(3)
    graph = "(float[N, 16] x) => (float[N, 16] y) { y = Gemm <transB = 1> (x, w) }"
    model = Model(parse(graph, w=(16, 16)))
    quantize_weight(
        model, rng, "w", int(misfit == "input axis"), 9 if misfit == "wide weights" else 8
    )
    scale = 2.0 ** -rng.integers(4, 6, 16 if misfit == "each channel" else 1)
    set_quantizer(model, "x", scale, 128, axis=1, bits=9 if misfit == "wide input" else 8)
    assert not any("integer" in name for name in kernel_uses(model.inspect(), "inference"))
    x = np.float32(rng.normal(0, 2, (4, 16)))
    steps = np.clip(np.rint(x / scale), -128, 383 if misfit == "wide input" else 127)
    np.testing.assert_array_equal(model.run({"x": x})["y"], steps * scale @ model.values("w").T)
