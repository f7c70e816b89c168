"""Q/DQ and packed files, with ONNX's checker and ONNX Runtime as their judges."""

import json
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from binding import TARGET, Model, ThinnetError, Trainer, lib, text
from onnx_files import checked_save, normal, opset_of, parse, session
from onnxruntime import quantization
from qdq_files import optimized_operators
from quantizers import quantizers, set_quantizer, track

FLOAT_LAYERS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}
X = {"x": normal(16, 4, 6, 6)}

PLAIN = """(float[N, 4, 6, 6] x) => (float[N, 10] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w, b)  r = Relu(a)
    p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)  f = Flatten(p)
    y = Gemm <transB = 1> (f, v, c) }"""
KERAS = """(float[N, 4, 6, 6] x) => (float[N, 10] y) {
    z = Pad(x, pads)  a = Conv <pads = [1, 0, 0, 0]> (z, w)  t = Transpose <perm = [0, 2, 3, 1]> (a)
    k = Cast <to = 1> (t)  s = Add(k, b)  r = Relu(s)  u = Transpose <perm = [0, 3, 1, 2]> (r)
    p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (u)  f = Flatten(p)
    m = MatMul(f, v)  n = Cast <to = 1> (m)  y = Add(n, c) }"""
CNTK = """(float[N, 4, 6, 6] x) => (float[N, 10] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w)  s = Add(a, b)  r = Clip(s, low, high)
    p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)  f = Flatten(p)
    matrix = Reshape(v, shape)  m = MatMul(f, matrix)  y = Add(m, c) }"""
CNTK_CONSTANTS = {"low": np.float32(0), "high": np.float32(6), "shape": np.int64([-1, 10])}
PADS = np.int64([0, 0, 0, 1, 0, 0, 1, 1])
NETWORKS = {  # The graph, its initializers, and the axis of v's output channels.
    "plain": (PLAIN, {"b": (32,), "v": (10, 288), "c": (10,)}, 0),
    "keras": (KERAS, {"b": (1, 1, 1, 32), "v": (288, 10), "c": (10,), "pads": PADS}, 1),
    "cntk": (CNTK, {"b": (32, 1, 1), "v": (32, 3, 3, 10), "c": (1, 10), **CNTK_CONSTANTS}, 3),
}


def network(name="plain"):
    graph, initializers, _ = NETWORKS[name]
    return parse(graph, w=normal(32, 4, 3, 3) / 3, **initializers)


def quantized(name="plain", weight_bits=7, bits=8, sparsity=0, relu_zero=0, **of_weights):
    model = Model(network(name), threads=1)
    if sparsity:
        size = np.abs(model.values("v"))
        model.set_mask("v", size > np.quantile(size, sparsity))
    track(model, "w", 0, bits=weight_bits, **of_weights)
    track(model, "v", NETWORKS[name][2], bits=weight_bits, **of_weights)
    levels = 2**bits - 1
    set_quantizer(model, "x", 6.1 / levels, levels // 2, bits=bits)
    set_quantizer(model, "r", 6.001 / levels, relu_zero, bits=bits)
    return model


def optimized(path, inputs=X):
    """ONNX Runtime's output, and the operators that it really ran."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = f"{path}.optimized"
    output = onnxruntime.InferenceSession(path, settings).run(None, inputs)[0]
    return output, Counter(node.op_type for node in onnx.load(f"{path}.optimized").graph.node)


def assert_alike(actual, expected):
    """Sums in another order may tip a rare activation into the next integer."""
    error = np.abs(actual - expected) / np.abs(expected).max()
    assert np.median(error) < 1e-5 and error.max() < 0.03


def check_file(model, path, inputs=X, **options):
    saved = checked_save(model, path, **options)
    expected = model.run(inputs)["y"]
    assert_alike(session(saved).run(None, inputs)[0], expected)
    output, operators = optimized(path, inputs)
    assert_alike(output, expected)
    again = Model(path, threads=1)
    assert_alike(again.run(inputs)["y"], expected)
    assert set(again.parameters()) >= {n for n in model.parameters() if ".range_" not in n}
    return saved, operators, again


def operators_of(model):
    found = model.inspect()
    return {text(found.layers[i].op_type) for i in range(found.layer_count)}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("relu_zero", [0, 9])
@pytest.mark.parametrize("name", NETWORKS)
def test_every_layer_runs_in_integers(name, relu_zero, packed, tmp_path):
    model = quantized(name, sparsity=0.8, relu_zero=relu_zero)
    saved, operators, again = check_file(model, tmp_path / "q.onnx", packed=packed)
    assert not FLOAT_LAYERS & set(operators) and opset_of(saved) == 13
    assert relu_zero or not {"Relu", "Clip", "Pad"} & set(operators)
    assert not {"QuantizeLinear", "DequantizeLinear"} & operators_of(again)
    assert np.array_equal(again.mask("v"), model.mask("v")) and again.mask("w").all()
    assert quantizers(again)["v"] == {**quantizers(model)["v"], "range": lib.TN_RANGE_FIXED}
    assert not FLOAT_LAYERS & set(check_file(again, tmp_path / "r.onnx", packed=packed)[1])


@pytest.mark.parametrize("form", ["integers", "simulation", "packed"])
@pytest.mark.parametrize("symmetry", ["ASYMMETRIC", "SYMMETRIC", "SYMMETRIC_STRICT"])
@pytest.mark.parametrize(("weight_bits", "bits"), [(2, 3), (4, 4), (5, 11), (12, 8), (16, 16)])
def test_any_width_is_exact_and_remembered(weight_bits, bits, symmetry, form, tmp_path):
    model = quantized("plain", weight_bits, bits, 0.5, symmetry=getattr(lib, f"TN_{symmetry}"))
    options = {} if form == "integers" else {form: True}
    saved, _, again = check_file(model, tmp_path / "q.onnx", **options)
    assert sorted(q["bits"] for q in quantizers(again).values()) == sorted([weight_bits, bits] * 2)
    found = again.inspect()
    assert {found.layers[i].weight_bits for i in range(found.layer_count)} == {0, weight_bits}
    assert {found.layers[i].output_bits for i in range(found.layer_count)} == {0, bits}
    assert again.mask("w").all(), "zeros from rounding were taken for pruning"
    if form == "integers":
        (stored,) = (t for t in saved.graph.initializer if t.name == "v_quantized")
        width = {2: 2, 4: 4, 5: 8, 12: 16, 16: 16}[weight_bits]
        assert len(stored.raw_data) == 2880 * width // 8


@pytest.mark.parametrize("packed", [False, True])
def test_a_simulation_loses_nothing(packed, tmp_path):
    model = quantized("keras", sparsity=0.8)
    set_quantizer(model, "x", 0.03, 100, range=lib.TN_RANGE_LEARNED)
    set_quantizer(model, "p", 6.001 / 255)
    set_quantizer(model, "b", 0.02, symmetry=lib.TN_SYMMETRIC)
    trainer = Trainer(model, loss={"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR})
    for _ in range(3):
        trainer.step({**X, TARGET: normal(16, 10)})
    again = check_file(model, tmp_path / "s.onnx", simulation=True, packed=packed)[2]
    assert "x.range_zero" in again.parameters()
    for name in model.parameters():
        assert np.array_equal(again.values(name), model.values(name)), name
        assert np.array_equal(again.mask(name), model.mask(name)), name
    theirs, ours = quantizers(again), quantizers(model)
    assert sorted(map(str, theirs.values())) == sorted(map(str, ours.values()))
    assert packed or theirs == ours


def test_a_bias_beside_tiny_weights_does_not_overflow(tmp_path):
    model = quantized()
    weights, bias = model.values("w"), model.values("b")
    weights[3] *= 1e-9
    bias[3] = 5.9
    model.set_values("w", weights)
    model.set_values("b", bias)
    set_quantizer(model, "x", 1e-3, 128)
    assert not FLOAT_LAYERS & set(check_file(model, tmp_path / "q.onnx")[1])


@pytest.mark.parametrize("axis", [0, 1])
def test_shared_and_transposed_weights_keep_their_axis(axis, tmp_path):
    graph = """(float[N, 8] x) => (float[N, 8] y) {
        a = Gemm(x, w, b)  t = Transpose(w)  c = MatMul(a, t)  y = Gemm(c, w, b) }"""
    model = Model(parse(graph, w=(8, 8), b=(8,)))
    track(model, "w", axis, bits=7)
    for name, scale in {"x": 0.03, "a": 0.07, "c": 0.3, "y": 1.1}.items():
        set_quantizer(model, name, scale, 128)
    again = check_file(model, tmp_path / "q.onnx", {"x": normal(64, 8)})[2]
    assert set(quantizers(again)) == set(quantizers(model))


def test_a_quantizer_behind_a_reshape_still_stores_integers(tmp_path):
    model = quantized("cntk")
    scales = quantizers(model)["v"]["scale"]
    set_quantizer(model, "v", enabled=False)
    set_quantizer(model, "matrix", scales, axis=1, bits=7, symmetry=lib.TN_SYMMETRIC)
    saved, operators, _ = check_file(model, tmp_path / "q.onnx")
    assert not FLOAT_LAYERS & set(operators) and saved.ByteSize() < 8000


@pytest.mark.parametrize("axis", [None, 0])
def test_a_float_convolutions_integers_are_folded_at_load(axis, tmp_path):
    text = "(float[N, 4, 6, 6] x) => (float[N, 16, 4, 4] y) { y = Conv(x, w) }"
    model, path = Model(parse(text, w=(16, 4, 3, 3))), tmp_path / "out.onnx"
    track(model, "w", axis)
    saved = checked_save(model, path)
    assert [t.data_type for t in saved.graph.initializer if len(t.raw_data) > 64] == [3]
    assert optimized_operators(path).keys() <= {"Conv", "ReorderInput", "ReorderOutput"}
    np.testing.assert_allclose(session(path).run(None, X)[0], model.run(X)["y"], atol=1e-4)
    assert quantizers(Model(path))["w"] == {**quantizers(model)["w"], "range": lib.TN_RANGE_FIXED}


def test_float16_stays_at_the_ports(tmp_path):
    graph = "(float16[N, 8] x) => (float16[N, 8] y) { a = MatMul(x, w)  y = Relu(a) }"
    model = Model(parse(graph, w=normal(8, 8, dtype=np.float16)))
    track(model, "w", 1, bits=7)
    set_quantizer(model, "x", 1 / 32, 128)
    set_quantizer(model, "y", 1 / 16)
    operators = check_file(model, tmp_path / "q.onnx", {"x": normal(64, 8, dtype=np.float16)})[1]
    assert not FLOAT_LAYERS & set(operators)


def packing_case(rng):
    shape = [(64, 96), (40, 8, 3, 3), (3, 1001), (160, 200)][rng.integers(4)]
    weights = rng.standard_normal(shape).astype(np.float32)
    clusters = rng.choice([0, 0, 1, 3, 16, 200])
    if clusters:
        weights = rng.choice(weights.ravel()[:clusters], shape)
    if rng.random() < 0.4:
        axis = rng.choice([0, len(shape) - 1])
        along = [size if i == axis else 1 for i, size in enumerate(shape)]
        weights = weights * rng.uniform(1, 2, along).astype(np.float32)
    mask = rng.random(shape) < rng.choice([1, 0.6, 0.1, 0.02, 0.001, 0])
    if rng.random() < 0.5:  # Survivors in crowds.
        mask &= rng.random(shape[:1] + (1,) * (len(shape) - 1)) < 0.5
    weights.ravel()[rng.integers(weights.size)] = 0  # A survivor, perhaps.
    return weights.astype(rng.choice([np.float32, np.float32, np.float16])), mask


@pytest.mark.parametrize("seed", range(60))
def test_packing_changes_no_bit(seed, tmp_path):
    rng = np.random.default_rng(seed)
    weights, mask = packing_case(rng)
    kind = "float" if weights.dtype == np.float32 else "float16"
    port = f"{kind}{list(weights.shape)}"
    model = Model(parse(f"({port} x) => ({port} y) {{ y = Mul(x, w) }}", w=weights), threads=1)
    model.set_mask("w", mask)
    if seed % 2:
        symmetry = rng.choice([lib.TN_ASYMMETRIC, lib.TN_SYMMETRIC_STRICT])
        track(model, "w", 0, bits=rng.integers(2, 13), symmetry=symmetry)
    plain = checked_save(model, tmp_path / "plain.onnx")
    packed = checked_save(model, tmp_path / "packed.onnx", packed=True)
    ones = {"x": np.ones_like(weights)}
    assert (
        session(packed).run(None, ones)[0].tobytes() == session(plain).run(None, ones)[0].tobytes()
    )
    assert packed.ByteSize() < plain.ByteSize() + 600
    ours, theirs = Model(plain, threads=1), Model(packed, threads=1)
    assert theirs.values("w").tobytes() == ours.values("w").tobytes()
    assert np.array_equal(theirs.mask("w"), ours.mask("w"))
    assert quantizers(theirs) == quantizers(ours)
    assert operators_of(theirs) == operators_of(ours)


@pytest.mark.parametrize(
    ("density", "clusters", "bits", "bits_per_weight"),
    [(0.1, 0, 0, 4), (0.1, 0, 7, 1.4), (0.03, 0, 3, 0.4), (1, 16, 0, 4.1), (1, 16, 8, 4.3),
     (1, 0, 3, 3), (1, 0, 5, 5.5), (0.5, 0, 4, 3.2)],
)  # fmt: skip
def test_packed_sizes(density, clusters, bits, bits_per_weight, tmp_path):
    rng = np.random.default_rng(0)
    weights = rng.choice(normal(clusters), (4096, 32)) if clusters else normal(4096, 32)
    model = Model(parse("(float[N, 4096] x) => (float[N, 32] y) { y = MatMul(x, w) }", w=weights))
    model.set_mask("w", rng.random(weights.shape) < density)
    if bits:
        track(model, "w", 1, bits=bits)
    saved = checked_save(model, tmp_path / "packed.onnx", packed=True)
    assert 8 * saved.ByteSize() / weights.size < bits_per_weight


@pytest.mark.parametrize("bits", [0, 5])
def test_survivors_in_crowds_cost_less_than_scattered_ones(bits, tmp_path):
    rng = np.random.default_rng(0)
    sizes, x = [], {"x": np.eye(512, dtype=np.float32)}
    for chance in np.full((512, 1), 0.1), np.where(rng.random((512, 1)) < 0.25, 0.4, 0):
        model = Model(
            parse("(float[N, 512] x) => (float[N, 200] y) { y = MatMul(x, w) }", w=(512, 200))
        )
        model.set_mask("w", rng.random((512, 200)) < chance)
        if bits:
            track(model, "w", bits=bits)
        plain = checked_save(model, tmp_path / "plain.onnx")
        packed = checked_save(model, tmp_path / "packed.onnx", packed=True)
        assert np.array_equal(session(packed).run(None, x), session(plain).run(None, x))
        assert np.array_equal(Model(packed).values("w"), Model(plain).values("w"))
        sizes.append(8 * packed.ByteSize() / model.mask("w").sum())
    assert sizes[1] < sizes[0] - 0.5


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([X])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize(
    ("name", "activations", "weights", "extra"),
    [
        ("plain", "QUInt8", "QInt8", {}),
        ("plain", "QInt8", "QInt8", {"AddQDQPairToWeight": True, "DedicatedQDQPair": True}),
        ("plain", "QUInt16", "QInt4", {}),
        ("keras", "QInt8", "QInt8", {"ActivationSymmetric": True}),
    ],
)
def test_onnx_runtimes_own_files(name, activations, weights, extra, tmp_path):
    source = network(name)
    del source.opset_import[1]
    source.opset_import[0].version = 21
    (pruned,) = (t for t in source.graph.initializer if t.name == "v")
    values = onnx.numpy_helper.to_array(pruned)
    values = values * (np.abs(values) > 1.3)
    pruned.raw_data = values.tobytes()
    theirs = tmp_path / "theirs.onnx"
    quantization.quantize_static(
        source, theirs, Samples(), per_channel=True, reduce_range=weights == "QInt8",
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights], extra_options=extra,
    )  # fmt: skip
    model = Model(theirs, threads=1)
    assert not {"QuantizeLinear", "DequantizeLinear"} & operators_of(model)
    assert_alike(model.run(X)["y"], session(theirs).run(None, X)[0])
    assert np.array_equal(model.mask("v"), values != 0) and model.mask("w").all()

    trainer = Trainer(model, loss={"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR})
    losses = [trainer.step({**X, TARGET: normal(16, 10)}) for _ in range(10)]
    assert losses[-1] < losses[0]
    check_file(model, tmp_path / "ours.onnx")


def test_a_tflite_model_with_integer_ports(shared, tmp_path):
    path = shared / "models" / "kws_dscnn_mlperf_int8.onnx"
    model = Model(path, threads=1)
    checked_save(model, tmp_path / "again.onnx")
    (port,) = session(path).get_inputs()
    x = {port.name: np.clip(normal(32, *port.shape[1:]) * 8 + 83, -128, 127).astype(np.int8)}

    def judged(judge):
        return np.concatenate([judge.run(None, {port.name: [one]})[0] for one in x[port.name]])

    operators = optimized(tmp_path / "again.onnx", {port.name: x[port.name][:1]})[1]
    assert not FLOAT_LAYERS & set(operators) and len(model.parameters()) == 20
    (ours,) = model.run(x).values()
    for output in ours, judged(session(tmp_path / "again.onnx")):
        assert output.dtype == np.int8 and np.mean(output != judged(session(path))) < 0.1
    trainer = Trainer(model)
    losses = [trainer.step({**x, TARGET: np.arange(32) % 12}) for _ in range(4)]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"version": 2}, "use a newer thinnet"),
        ({"version": 1, "groups": [{"bits": 40, "tensors": []}]}, r"groups\[0\]: has 40 bits"),
        ({"version": 1, "groups": [{"bits": 4, "range": "x", "tensors": []}]}, 'range "x"'),
        ({"version": 1, "groups": [{"bits": 4, "tensors": 3}]}, "a list of names"),
        ({"version": 1, "groups": [{"bits": 2, "tensors": ["w", "x_dequantized"]}]}, None),
    ],
)
def test_notes_that_are_wrong(entry, message, tmp_path):
    model = quantized()
    saved = checked_save(model, tmp_path / "q.onnx")
    onnx.helper.set_model_props(saved, {"thinnet.quantizers": json.dumps(entry)})
    if message:
        with pytest.raises(ThinnetError, match=f"thinnet.quantizers.*{message}"):
            Model(saved)
    else:  # What the tensors do not bear out is passed over.
        assert_alike(Model(saved).run(X)["y"], model.run(X)["y"])
