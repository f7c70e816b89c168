"""ONNX Runtime's quantized operators come in as quantizers, and go out as standard ONNX."""

import numpy as np
import onnx
import pytest
from binding import TARGET, Model, Trainer, lib
from fused_graphs import MICROSOFT, Draw, Fed, assert_expands, model_of, one_node
from onnx import helper
from onnx_files import normal, parse, session
from onnxruntime import quantization
from qdq_files import assert_runs_in_integers, optimized_operators
from quantizers import quantizers

SEEDS = range(8)
WEIGHT = lib.TN_PARAMETER_WEIGHT
TIPPED = 0.02  # The share of results that may lie on the other side of a rounding.


def encoding(draw, dtype, about=0.02):
    middle = 0 if dtype == np.int8 else 128
    return [draw.scales(about=about), draw.integers(dtype, least=middle - 20, most=middle + 20)]


def activation(draw, dtype, *shape):
    return [Fed(draw.integers(dtype, *shape)), *encoding(draw, dtype)]


def weight(draw, *shape, axis=None):
    """Seven bits, whose sums do not saturate on any processor."""
    each = [] if axis is None else draw.one_of([], [shape[axis]])
    codes = draw.integers(np.int8, *shape, least=-63, most=63)
    return [codes, draw.scales(*each, about=0.004), np.zeros(each, np.int8)]


def bias(draw, count):
    return draw.maybe(draw.integers(np.int32, count, least=-5000, most=5000))


@pytest.mark.parametrize("seed", SEEDS)
def test_qlinear_conv(seed, tmp_path):
    draw = Draw(seed)
    dtype, last = draw.one_of(np.int8, np.uint8), draw.maybe(1)
    operands = activation(draw, dtype, *((2, 6, 6, 4) if last else (2, 4, 6, 6)))
    operands += [*weight(draw, 6, 2, 3, 3, axis=0), *encoding(draw, dtype), bias(draw, 6)]
    attributes = {"group": 2, "pads": [1] * 4, "channels_last": last}
    case = one_node("QLinearConv", operands, domain=MICROSOFT if last else "", **attributes)
    model, _ = assert_expands(case, tmp_path, TIPPED)
    assert any(q["bits"] == 8 for q in quantizers(model).values())


@pytest.mark.parametrize("seed", SEEDS)
def test_qlinear_matmul(seed, tmp_path):
    draw = Draw(seed)
    second = draw.one_of(weight(draw, 8, 6, axis=1), activation(draw, np.uint8, 2, 8, 6))
    operands = [*activation(draw, np.uint8, 2, 9, 8), *second, *encoding(draw, np.uint8, 0.05)]
    assert_expands(one_node("QLinearMatMul", operands, domain=""), tmp_path, TIPPED)


@pytest.mark.parametrize("seed", SEEDS)
def test_qgemm(seed, tmp_path):
    draw = Draw(seed)
    trans_a, trans_b, result = draw.maybe(1), draw.maybe(1), draw.maybe(encoding(draw, np.uint8))
    operands = activation(draw, np.uint8, *((8, 9) if trans_a else (9, 8)))
    operands += weight(draw, 6, 8, axis=0) if trans_b else weight(draw, 8, 6, axis=1)
    operands += [bias(draw, 6), *(result or [])]
    case = one_node("QGemm", operands, transA=trans_a, transB=trans_b, alpha=draw.maybe(0.5))
    assert_expands(case, tmp_path, TIPPED if result else 2e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("name", ["Add", "Mul", "LeakyRelu", "Sigmoid"])
def test_qlinear_elementwise(name, dtype, tmp_path):
    draw = Draw(0)
    second = [draw.integers(dtype, 16), *encoding(draw, dtype)] if name in ("Add", "Mul") else []
    operands = [*activation(draw, dtype, 9, 16), *second, *encoding(draw, dtype, 0.03)]
    if name == "LeakyRelu":
        operands[2] = operands[4] = None
    alpha = 0.3 if name == "LeakyRelu" else None
    assert_expands(one_node(f"QLinear{name}", operands, alpha=alpha), tmp_path, TIPPED)


@pytest.mark.parametrize(("opset", "axis"), [(13, 1), (13, -1), (11, 1), (11, 2)])
def test_qlinear_softmax(opset, axis, tmp_path):
    operands = [*activation(Draw(0), np.uint8, 4, 5, 6), np.float32(1 / 256), np.uint8(0)]
    model, inputs = one_node("QLinearSoftmax", operands, axis=axis)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    assert_expands((model, inputs), tmp_path, TIPPED)


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("window", [None, [3, 2]])
def test_qlinear_pools(window, last, tmp_path):
    draw = Draw(0)
    operands = [*activation(draw, np.uint8, 3, 5, 6, 7), *encoding(draw, np.uint8, 0.01)]
    name = "QLinearAveragePool" if window else "QLinearGlobalAveragePool"
    case = one_node(
        name, operands, channels_last=last, kernel_shape=window, pads=window and [1] * 4
    )
    assert_expands(case, tmp_path, TIPPED)


def test_max_pool_with_channels_last(tmp_path):
    operands = {"x": Fed(Draw(0)(2, 6, 5, 3)), "scale": np.float32(0.02), "zero": np.uint8(99)}
    window = {"kernel_shape": [2, 3], "strides": [2, 1]}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        helper.make_node("NhwcMaxPool", ["q"], ["p"], domain=MICROSOFT, **window),
        helper.make_node("DequantizeLinear", ["p", "scale", "zero"], ["y"]),
    ]
    assert_expands(model_of(nodes, operands, ["y"]), tmp_path)


def test_qlinear_concat_and_where(tmp_path):
    draw = Draw(0)
    parts = [x for _ in range(2) for x in activation(draw, np.uint8, 6, 9)]
    result = encoding(draw, np.uint8)
    assert_expands(one_node("QLinearConcat", result + parts, axis=-1), tmp_path, TIPPED)
    assert_expands(
        one_node("QLinearWhere", [Fed(draw(6, 9) > 0), *parts, *result]), tmp_path, TIPPED
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_converters_of_the_vendor(dtype, tmp_path):
    draw = Draw(0)
    operands = {"x": Fed(draw(4, 6)), "scale": draw.scales(6), "zero": np.full(6, 99, dtype)}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"], domain=MICROSOFT, axis=1),
        helper.make_node(
            "DequantizeLinear", ["q", "scale", "zero"], ["y"], domain=MICROSOFT, axis=1
        ),
    ]
    model, _ = assert_expands(model_of(nodes, operands, ["y"]), tmp_path)
    assert [q["bits"] for q in quantizers(model).values()] == [8 * np.dtype(dtype).itemsize]


@pytest.mark.parametrize("seed", SEEDS)
def test_dynamic_quantize_matmul(seed, tmp_path):
    draw = Draw(seed)
    codes, scale, zero_point = weight(draw, 8, 6, axis=1)
    operands = [Fed(draw(2, 3, 8)), codes, scale, draw.maybe(zero_point), draw.maybe(draw(6))]
    model, _ = assert_expands(one_node("DynamicQuantizeMatMul", operands), tmp_path)
    assert lib.TN_RANGE_DYNAMIC in [q["range"] for q in quantizers(model).values()]
    assert optimized_operators(tmp_path / "saved.onnx")["DynamicQuantizeMatMul"] == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_matmul_integer_to_float(seed, tmp_path):
    draw = Draw(seed)
    a = activation(draw, np.uint8, 2, 3, 8)
    b = draw.one_of(weight(draw, 8, 6, axis=1), activation(draw, np.uint8, 2, 8, 6))
    operands = [a[0], b[0], a[1], b[1], draw.maybe(a[2]), draw.maybe(b[2]), draw.maybe(draw(6))]
    assert_expands(one_node("MatMulIntegerToFloat", operands), tmp_path)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op_type", ["MatMulInteger", "ConvInteger"])
def test_sums_that_stay_integers_are_exact(op_type, seed, tmp_path):
    draw = Draw(seed)
    convolves = op_type == "ConvInteger"
    shapes = [(2, 28, 5, 5), (3, 28, 3, 3)] if convolves else [(2, 3, 258), (258, 4)]
    a, b = (draw.integers(np.uint8, *shape, least=240) for shape in shapes)
    each = [] if convolves else draw.one_of([], [4])
    zero_points = [draw.maybe(draw.integers(np.uint8, *shape, most=9)) for shape in ([], each)]
    operands = [Fed(a), draw.one_of(b, Fed(b, ())), *zero_points]
    pads = [1] * 4 if convolves else None
    assert_expands(one_node(op_type, operands, domain="", pads=pads), tmp_path)


def pack(numbers, bits):
    """Along the last axis, with the low bits first."""
    spare = -numbers.shape[-1] % (8 // bits)
    numbers = np.pad(numbers, [(0, 0)] * (numbers.ndim - 1) + [(0, spare)])
    digits = numbers.reshape(*numbers.shape[:-1], -1, 8 // bits)
    return (digits << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


def block_scales(draw, *shape):
    """As from ONNX Runtime's quantizer, some are negative or zero."""
    return (draw.scales(*shape) * draw.rng.choice([1, 1, -1, 0], shape)).astype(np.float32)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("seed", SEEDS)
def test_matmul_nbits(seed, bits, tmp_path):
    draw = Draw(seed)
    inputs, outputs, block = draw.one_of(16, 48, 70, 96), draw.one_of(5, 70), draw.one_of(16, 32)
    blocks, most = -(-inputs // block), 2**bits - 1
    zeros = draw.integers(np.uint8, outputs, blocks, most=most)
    operands = [
        Fed(draw(2, 3, inputs)),
        pack(draw.integers(np.uint8, outputs, blocks, block, most=most), bits),
        block_scales(draw, outputs, blocks),
        draw.one_of(None, pack(zeros, bits), *[zeros.astype(np.float32)] * (bits == 4)),
        None,
        draw.maybe(draw(outputs)),
    ]
    case = one_node("MatMulNBits", operands, K=inputs, N=outputs, bits=bits, block_size=block)
    model, _ = assert_expands(case, tmp_path)
    assert [(name, q["bits"]) for name, q in quantizers(model).items()] == [("x1", bits)]
    assert optimized_operators(tmp_path / "saved.onnx")["MatMulNBits"] == 1


def test_matmul_nbits_of_float16(tmp_path):
    draw = Draw(0)
    x, scales = draw(2, 64).astype(np.float16), draw.scales(8, 2).astype(np.float16)
    operands = [Fed(x), draw.integers(np.uint8, 8, 2, 16), scales]
    case = one_node("MatMulNBits", operands, K=64, N=8, block_size=32)
    model, _ = assert_expands(case, tmp_path, 3e-3)
    assert quantizers(model)["x1"]["block_size"] == 32


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("form", [2, 4, 8, "INT4", "UINT4"])
def test_gather_block_quantized(form, has_zero_points, tmp_path):
    draw = Draw(0)
    bits = form if isinstance(form, int) else 4

    def stored(name, *shape):
        numbers = draw.integers(np.uint8, *shape, most=2**bits - 1)
        if form == bits:
            return pack(numbers, bits)
        raw = pack(numbers.reshape(-1), 4).tobytes()
        return helper.make_tensor(name, getattr(onnx.TensorProto, form), shape, raw, raw=True)

    indices = Fed(draw.integers(np.int64, 2, 5, least=-9, most=8))
    operands = [stored("x0", 9, 48), indices, block_scales(draw, 9, 3)]
    operands += [stored("x3", 9, 3)] * has_zero_points
    case = one_node("GatherBlockQuantized", operands, opset=21, bits=bits, block_size=16)
    model, _ = assert_expands(case, tmp_path)
    assert [(name, q["bits"]) for name, q in quantizers(model).items()] == [("x0", bits)]


def test_a_table_that_is_tied_to_a_layer_is_saved_once(tmp_path):
    draw = Draw(0)
    operands = {
        "ids": Fed(draw.integers(np.int64, 2, 5, least=0, most=255)),
        "w": draw.integers(np.uint8, 256, 4, 16),
        "scales": draw.scales(256, 4),
        "shape": np.int64([256, 64]),
    }
    settings = {"domain": MICROSOFT, "block_size": 32}
    nodes = [
        helper.make_node("Reshape", ["w", "shape"], ["table"]),
        helper.make_node("GatherBlockQuantized", ["table", "ids", "scales"], ["x"], **settings),
        helper.make_node("MatMulNBits", ["x", "w", "scales"], ["y"], K=128, N=256, **settings),
    ]
    original, inputs = model_of(nodes, operands, ["y"])
    _, saved = assert_expands((original, inputs), tmp_path)
    assert saved.ByteSize() < 1.3 * original.ByteSize()


# Between its layers are the operators that ONNX Runtime's quantizer leaves on integers.
NETWORK = """(float[n, 3, 8, 8] x) => (float[n, 10] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  r = Relu(a)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    left, right = Split<axis = 1>(p)
    c = Conv(left, w2, b2)  s = Sigmoid(c)  m = Mul(c, s)  j = Add(m, right)
    k = Concat<axis = 1>(j, left)
    u = Resize<mode = "nearest">(k, , twice)  d = Pad(u, border)
    e = Conv(d, w3)  g = GlobalAveragePool(e)  f = Flatten(g)
    y = Gemm<transB = 1>(f, w4, b4)
}"""


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": normal(16, 3, 8, 8)}])

    def get_next(self):
        return next(self.batches, None)


def quantized_network(folder, is_dynamic):
    shapes = {"w1": (32, 3, 3, 3), "w2": (16, 16, 1, 1), "w3": (64, 32, 3, 3), "w4": (10, 64)}
    weights = {name: normal(*shape) / np.float32(shape[1]) for name, shape in shapes.items()}
    settings = {"twice": np.float32([1, 1, 2, 2]), "border": np.int64([0, 0, 1, 1] * 2)}
    source, path = folder / "float.onnx", folder / "quantized.onnx"
    model = parse(NETWORK, 13, b1=(32,), b2=(16,), b4=(10,), **weights, **settings)
    del model.opset_import[1]
    onnx.save(model, source)
    if is_dynamic:
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    else:
        quantization.quantize_static(
            source,
            path,
            Samples(),
            quantization.QuantFormat.QOperator,
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    return path


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_network_from_onnx_runtimes_quantizer(is_dynamic, tmp_path):
    path, inputs = quantized_network(tmp_path, is_dynamic), {"x": normal(4, 3, 8, 8)}
    model, saved = Model(path, threads=1), tmp_path / "saved.onnx"
    model.save(saved)
    (expected,) = session(path).run(None, inputs)
    for got in model.run(inputs)["y"], session(saved).run(None, inputs)[0]:
        np.testing.assert_allclose(got, expected, atol=np.ptp(expected) / 200)
    weights = [name for name, info in model.parameters().items() if info.kind == WEIGHT]
    assert len(weights) == 4 and set(weights) <= quantizers(model).keys()
    assert saved.stat().st_size < 1.2 * path.stat().st_size
    if not is_dynamic:
        assert_runs_in_integers(saved)
        trainer = Trainer(model, loss={"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR})
        trainer.backward({**inputs, TARGET: -expected})
        assert all(trainer.gradient(name).any() for name in weights)
