"""Dynamic int8, weights in blocks and embedding tables: what ONNX Runtime makes of their files, and
what thinnet reads back."""

import numpy as np
import onnx
import pytest
from binding import Model, lib
from forms import dynamic, in_blocks, rounded_weight
from onnx import numpy_helper
from onnx_files import checked_save, normal, opset_of, parse, session
from onnxruntime.quantization import QuantType, quantize_dynamic
from qdq_files import FLOAT_LAYERS, as_runtime, by_default, optimized_operators
from quantizers import quantizers, set_quantizer, track

K, N, WORDS = 80, 24, 160
SYMMETRIES = [lib.TN_SYMMETRIC, lib.TN_ASYMMETRIC]
SAVINGS = [{}, {"packed": True}, {"simulation": True}]
# Each makes y of x and of the weight w, whose inputs are along the axis given.
LAYERS = {
    "matmul": ("p = MatMul(x, w)  y = Add(p, b)", 0),
    "transposed weight": ("t = Transpose(w)  y = MatMul(x, t)", 1),
    "gemm": ("y = Gemm(x, w, b)", 0),
    "linear": ("y = Gemm<transB = 1>(x, w, b)", 1),
}
ODD_GEMMS = {
    "scaled": ("y = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(x, w, b)", 1),
    "transposed input": ("t = Transpose(x)  y = Gemm<transA = 1>(t, w)", 0),
}


def layer(name):
    body, axis = (LAYERS | ODD_GEMMS)[name]
    w = normal(K, N) / 9
    graph = f"(float[n, {K}] x) => (float[n, {N}] y) {{ {body} }}"
    return Model(parse(graph, w=w.T if axis else w, b=(N,)), 1), axis, {"x": normal(1, K) ** 3}


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=2e-5 * abs(expected).max())


def encodings(model):
    """All but the kind of range, which an integer file fixes."""
    return {name: {**q, "range": 0} for name, q in quantizers(model).items()}


def assert_round_trip(model, inputs, folder, weights=("w",), **saving):
    """The file computes what the model does, and reads back as that model."""
    first, second = folder / "first.onnx", folder / "second.onnx"
    checked_save(model, first, **saving)
    expected = model.run(inputs)["y"]
    assert_close(session(first).run(None, inputs)[0], expected)
    again = Model(first, 1)
    assert_close(again.run(inputs)["y"], expected)
    for name in weights:
        assert encodings(again)[name] == encodings(model)[name]
        np.testing.assert_array_equal(rounded_weight(again, name), rounded_weight(model, name))
        np.testing.assert_array_equal(again.mask(name) <= model.mask(name), True)
    again.save(second, **saving)
    return again, first.read_bytes() == second.read_bytes()


def stored_bytes(path):
    return sum(len(tensor.raw_data) for tensor in onnx.load(path).graph.initializer)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("symmetry", SYMMETRIES)
@pytest.mark.parametrize(("bits", "size"), [(2, 32), (3, 16), (4, 32), (4, 128), (6, 64), (8, 32)])
def test_blocks_reach_matmul_nbits(name, symmetry, bits, size, tmp_path):
    model, axis, inputs = layer(name)
    in_blocks(model, "w", axis, size, bits=bits, symmetry=symmetry)
    _, same_bytes = assert_round_trip(model, inputs, tmp_path)
    assert same_bytes
    (codes,) = (t for t in onnx.load(tmp_path / "first.onnx").graph.initializer if K in t.dims)
    assert len(codes.raw_data) * 8 == K * N * {2: 2, 3: 4, 4: 4, 6: 8, 8: 8}[bits]
    assert set(optimized_operators(tmp_path / "first.onnx")) - {"Add"} == {"MatMulNBits"}
    assert_close(as_runtime(model, inputs), by_default(model, inputs, tmp_path))


@pytest.mark.parametrize("name", LAYERS | ODD_GEMMS)
@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize(("across", "size"), [(False, 32), (False, 24), (True, 16)])
def test_any_blocks_of_a_pruned_weight(name, saving, across, size, tmp_path):
    model, axis, inputs = layer(name)
    model.set_mask("w", abs(model.values("w")) > 0.1)
    in_blocks(model, "w", axis ^ across, size, symmetry=lib.TN_ASYMMETRIC)
    assert_round_trip(model, inputs, tmp_path, **saving)
    if not saving.get("simulation"):
        assert "DequantizeLinear" not in optimized_operators(tmp_path / "first.onnx")
        assert_close(as_runtime(model, inputs), by_default(model, inputs, tmp_path, **saving))


@pytest.mark.parametrize("product", ["h = Gemm(x, w, b)", "p = MatMul(x, w)  h = Add(p, b)"])
@pytest.mark.parametrize("after", ["Relu(h)", "Clip(h, low)", "Transpose<perm = [0, 1]>(h)"])
@pytest.mark.parametrize("quantized", ["", "x", "h", "r", "xr"])
def test_blocks_beside_clamps_and_quantizers(product, after, quantized, tmp_path):
    graph = f"(float[n, {K}] x) => (float[n, {N}] y) {{ {product}  r = {after}  y = Tanh(r) }}"
    model = Model(parse(graph, w=normal(K, N) / 9, b=(N,), low=np.float32(0)), 1)
    inputs = {"x": normal(4, K) ** 3 / 4}
    in_blocks(model, "w", 0, 32, bits=8)
    for name in quantized:
        set_quantizer(model, name, 1 / 16, 128)
    assert assert_round_trip(model, inputs, tmp_path)[1] or quantized
    assert ("MatMulNBits" in optimized_operators(tmp_path / "first.onnx")) != ("x" in quantized)
    assert (
        np.mean(abs(as_runtime(model, inputs) - by_default(model, inputs, tmp_path)) > 1e-4) < 0.03
    )


@pytest.mark.parametrize("transposed", [0, 1])
def test_scales_that_are_halves_are_stored_so(transposed, tmp_path):
    graph = f"(float[n, {K}] x) => (float[n, {K}] y) {{ y = Gemm<transB = {transposed}>(x, w) }}"
    model = Model(parse(graph, w=(K, K)), 1)
    in_blocks(model, "w", transposed, 16)
    fields = {"bits": 4, "symmetry": lib.TN_SYMMETRIC, "block_size": 16, "axis": transposed}
    set_quantizer(model, "w", np.float16(quantizers(model)["w"]["scale"]), **fields)
    assert assert_round_trip(model, {"x": normal(1, K)}, tmp_path)[1]
    assert stored_bytes(tmp_path / "first.onnx") == K * K * 5 / 8
    assert set(optimized_operators(tmp_path / "first.onnx")) == {"MatMulNBits"}


@pytest.mark.parametrize("name", LAYERS | ODD_GEMMS)
@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize(
    ("bits", "symmetry", "each_channel"),
    [
        (7, lib.TN_SYMMETRIC_STRICT, True),
        (4, lib.TN_SYMMETRIC, False),
        (2, lib.TN_ASYMMETRIC, True),
        (8, lib.TN_ASYMMETRIC, True),
    ],
)
def test_dynamic_layers(name, saving, bits, symmetry, each_channel, tmp_path):
    model, axis, inputs = layer(name)
    track(model, "w", 1 - axis if each_channel else None, bits=bits, symmetry=symmetry)
    dynamic(model, "t" if name == "transposed input" else "x")
    again, same_bytes = assert_round_trip(model, inputs, tmp_path, **saving)
    assert [q["range"] for q in quantizers(again).values()].count(lib.TN_RANGE_DYNAMIC) == 1
    assert same_bytes or name in ODD_GEMMS or saving
    if not saving.get("simulation"):
        operators = optimized_operators(tmp_path / "first.onnx")
        assert operators["DynamicQuantizeMatMul"] == 1
        assert_close(as_runtime(model, inputs), by_default(model, inputs, tmp_path, **saving))


def attention():
    graph = f"""(int64[n, t] ids) => (float[n, t, {K}] y) {{
        x = Gather(table, ids)  h = Tanh(x)
        q = MatMul(h, wq)  k = MatMul(h, wk)  v = MatMul(h, wv)
        keys = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(q, keys)  p = Softmax(s)
        a = MatMul(p, v)  y = Add(a, h) }}"""
    weights = {name: normal(K, K, 3)[..., i] / 9 for i, name in enumerate(["wq", "wk", "wv"])}
    return parse(graph, table=(WORDS, K), **weights), {"ids": np.int64([[3, 159, -2, 0, 3]])}


def test_layers_share_a_dynamic_quantizer(tmp_path):
    proto, inputs = attention()
    model = Model(proto, 1)
    for name in ("wq", "wk", "wv"):
        track(model, name, 1, bits=7)
    dynamic(model, "h")
    again, same_bytes = assert_round_trip(model, inputs, tmp_path, ("wq", "wk", "wv"))
    assert same_bytes and encodings(again) == encodings(model)
    operators = optimized_operators(tmp_path / "first.onnx")
    assert (operators["DynamicQuantizeLinear"], operators["MatMulIntegerToFloat"]) == (1, 3)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("weight_type", [QuantType.QInt8, QuantType.QUInt8])
def test_reading_what_onnx_runtime_quantized(per_channel, weight_type, tmp_path):
    proto, inputs = attention()
    path = tmp_path / "theirs.onnx"
    quantize_dynamic(
        proto, path, per_channel=per_channel, weight_type=weight_type, reduce_range=True
    )
    model = Model(path, 1)
    assert set(quantizers(model)) == {"table", "h", "wq", "wk", "wv"}
    assert_close(model.run(inputs)["y"], session(path).run(None, inputs)[0])
    assert_round_trip(model, inputs, tmp_path, ("table", "wq"))


@pytest.mark.parametrize("axis", [0, -1])
def test_reading_another_tools_blocks(axis, tmp_path):
    blocks = (3, N) if axis == 0 else (K, 1)
    codes, zeros = (np.random.default_rng(0).integers(-8, 8, shape) for shape in ((K, N), blocks))
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    proto = parse(
        f"""(float[n, {K}] x) => (float[n, {N}] y) {{
            w = DequantizeLinear<axis = {axis}, block_size = 32>(c, s, z)  y = MatMul(x, w) }}""",
        21,
        c=codes.astype(int4),
        s=abs(normal(*blocks)),
        z=zeros.astype(int4),
    )
    model, inputs = Model(proto, 1), {"x": normal(2, K)}
    assert quantizers(model)["w"]["block_size"] == 32
    assert_close(model.run(inputs)["y"], session(proto).run(None, inputs)[0])
    assert_round_trip(model, inputs, tmp_path)


GRANULARITIES = {
    "tensor": lambda model, name, axis, **fields: track(model, name, **fields),
    "rows": lambda model, name, axis, **fields: track(model, name, 1 - axis, **fields),
    "columns": lambda model, name, axis, **fields: track(model, name, axis, **fields),
    "blocks": lambda model, name, axis, **fields: in_blocks(model, name, axis, 32, **fields),
}


def expanded_bytes(path):
    """What the weights take once ONNX Runtime has loaded the file."""
    operators = optimized_operators(path)
    graph = onnx.load(f"{path}.optimized", format="protobuf").graph
    return operators, sum(numpy_helper.to_array(tensor).nbytes for tensor in graph.initializer)


@pytest.mark.parametrize("granularity", GRANULARITIES)
@pytest.mark.parametrize("symmetry", SYMMETRIES)
@pytest.mark.parametrize(("bits", "stored_bits"), [(2, 2), (3, 4), (4, 4), (8, 8), (12, 16)])
def test_tables_are_gathered_first(granularity, symmetry, bits, stored_bits, tmp_path):
    ids = np.int64(7 if bits == 3 else [[3, 999, -2], [0, 3, 5]])
    rows, width, dims = 1000, 256, "n, t" if ids.ndim else ""
    given, result = (f"[{dims}]", f"[{dims}, ?]") if dims else ("", "[?]")
    graph = f"(int64{given} ids) => (float{result} y) {{ y = Gather(w, ids) }}"
    model = Model(parse(graph, w=(rows, width)), 1)
    GRANULARITIES[granularity](model, "w", 1, bits=bits, symmetry=symmetry)
    assert assert_round_trip(model, {"ids": np.asarray(ids)}, tmp_path)[1]
    each = len(quantizers(model)["w"]["scale"])
    most = rows * width * stored_bits / 8 + each * (4 + max(stored_bits, 8) / 8) + 3000
    _, loaded = expanded_bytes(tmp_path / "first.onnx")
    assert stored_bytes(tmp_path / "first.onnx") < most and loaded < most + 4 * width
    nodes = onnx.load(tmp_path / "first.onnx").graph.node
    assert nodes[0].op_type == "Gather"


@pytest.mark.parametrize("saving", SAVINGS[1:])
@pytest.mark.parametrize("granularity", GRANULARITIES)
def test_pruned_tables(saving, granularity, tmp_path):
    proto, inputs = attention()
    model = Model(proto, 1)
    model.set_mask("table", abs(model.values("table")) > 1)
    GRANULARITIES[granularity](model, "table", 1, bits=4, symmetry=lib.TN_ASYMMETRIC)
    assert_round_trip(model, inputs, tmp_path, ("table",), **saving)


@pytest.mark.parametrize("twice", [False, True])
@pytest.mark.parametrize("symmetry", SYMMETRIES)
@pytest.mark.parametrize(
    ("granularity", "bits", "kernel"),
    [
        ("blocks", 4, "MatMulNBits"),
        ("blocks", 8, "MatMulNBits"),
        ("blocks", 2, "MatMulNBits"),
        ("rows", 4, "MatMulNBits"),
        ("rows", 7, "DynamicQuantizeMatMul"),
    ],
)
def test_a_tied_table_is_stored_once(twice, symmetry, granularity, bits, kernel, tmp_path):
    view = "" if twice else "head = Transpose(w)"
    graph = f"""(int64[n, t] ids) => (float[n, t, {WORDS}] y) {{
        x = Gather(w, ids)  h = Tanh(x)  {view}  y = MatMul(h, head) }}"""
    copies = {"head": normal(WORDS, K).T} if twice else {}
    model, inputs = Model(parse(graph, w=(WORDS, K), **copies), 1), {"ids": np.int64([[3, 159]])}
    for name, axis in [("w", 1), ("head", 0)][: 1 + twice]:
        GRANULARITIES[granularity](model, name, axis, bits=bits, symmetry=symmetry)
    if kernel != "MatMulNBits":
        dynamic(model, "h")
    again, same_bytes = assert_round_trip(model, inputs, tmp_path)
    assert list(again.parameters()) == ["w"] and (same_bytes or twice)
    assert stored_bytes(tmp_path / "first.onnx") < WORDS * K * (0.75 if bits <= 4 else 1.25)
    operators = optimized_operators(tmp_path / "first.onnx")
    assert operators[kernel] == 1 and "DequantizeLinear" not in operators
    assert_close(as_runtime(model, inputs), by_default(model, inputs, tmp_path))


def convolution():
    graph = "(float[n, 40, 5, 5] x) => (float[n, 8, 3, 3] y) { y = Conv(x, w, b) }"
    return Model(parse(graph, w=normal(8, 40, 3, 3) / 19, b=(8,)), 1), {"x": normal(2, 40, 5, 5)}


@pytest.mark.parametrize("granularity", ["tensor", "rows", "blocks"])
@pytest.mark.parametrize("symmetry", SYMMETRIES)
def test_a_convolution_of_floats_has_its_weights_expanded_once(granularity, symmetry, tmp_path):
    model, inputs = convolution()
    GRANULARITIES[granularity](model, "w", 1, bits=4, symmetry=symmetry)
    assert assert_round_trip(model, inputs, tmp_path)[1]
    assert stored_bytes(tmp_path / "first.onnx") < 0.75 * model.values("w").size
    operators = optimized_operators(tmp_path / "first.onnx")
    assert set(operators) <= {"Conv", "ReorderInput", "ReorderOutput"}


@pytest.mark.parametrize("bits", [3, 4])
def test_narrow_weights_reach_the_integer_convolution(bits, tmp_path):
    model, inputs = convolution()
    track(model, "w", 0, bits=bits)
    for name in "xy":
        set_quantizer(model, name, 1 / 32, 128)
    saved = checked_save(model, tmp_path / "saved.onnx")
    assert onnx.TensorProto.INT4 in {tensor.data_type for tensor in saved.graph.initializer}
    operators = optimized_operators(tmp_path / "saved.onnx")
    assert operators["QLinearConv"] == 1 and not operators.keys() & FLOAT_LAYERS
    assert encodings(Model(tmp_path / "saved.onnx", 1))["w"] == encodings(model)["w"]
    assert np.mean(as_runtime(model, inputs) != by_default(model, inputs, tmp_path)) < 0.02


@pytest.mark.parametrize(
    ("form", "needs", "shown"),
    [
        ("dynamic", (13, "1.6", "1.6"), "7, dynamic input"),
        ("matmul", (21, "1.19", "1.25"), "4, blocks of 32"),
        ("linear", (21, "1.23", "1.25"), "4, blocks of 32"),
    ],
)
def test_jobs_name_what_a_form_needs_and_inspect_shows_it(form, needs, shown, thinnet, tmp_path):
    model, axis, _ = layer("matmul" if form == "dynamic" else form)
    if form == "dynamic":
        track(model, "w", 1, bits=7)
        dynamic(model, "x")
    else:
        in_blocks(model, "w", axis, 32)
    source, result = tmp_path / "source.onnx", tmp_path / "result.onnx"
    model.save(source)
    pruning = ["prune", source, "--sparsity", 0.5, "--epochs", 0, "--include", "w", "-o", result]
    assert tuple(thinnet.json(*pruning)["needs"].values()) == needs
    assert f"needs opset {needs[0]}: ONNX Runtime {needs[1]} or later" in thinnet(*pruning).stdout
    assert opset_of(onnx.load(result)) == needs[0]
    assert not optimized_operators(result).keys() & FLOAT_LAYERS
    assert shown in thinnet("inspect", result).stdout


@pytest.mark.parametrize("form", ["dynamic", "blocks"])
def test_removing_channels_keeps_the_form(form, thinnet, tmp_path):
    graph = f"""(float[n, {K}] x) => (float[n, {N}] y) {{
        p = MatMul(x, w)  h = Relu(p)  y = Gemm<transB = 1>(h, v) }}"""
    model = Model(parse(graph, w=normal(K, 128) / 9, v=normal(N, 128) / 9), 1)
    for name, source, axis in [("w", "x", 0), ("v", "h", 1)]:
        if form == "blocks":
            in_blocks(model, name, axis, 32, bits=8, symmetry=lib.TN_ASYMMETRIC)
        else:
            track(model, name, 1 - axis, bits=7)
            dynamic(model, source)
    source, result = tmp_path / "source.onnx", tmp_path / "result.onnx"
    model.save(source)
    thinnet(
        "prune", source, "--pattern", "channels", "--sparsity", 0.4, "--epochs", 0, "-o", result
    )
    before, after = Model(source, 1), Model(result, 1)
    w, v = before.values("w"), before.values("v")
    kept = [int(np.flatnonzero((column == w.T).all(1))[0]) for column in after.values("w").T]
    assert 64 < len(kept) < 96
    x = normal(1, K)
    expected = np.maximum(x @ w[:, kept], 0) @ v[:, kept].T
    np.testing.assert_allclose(after.run({"x": x})["y"], expected, atol=abs(expected).max() / 50)
    assert not optimized_operators(result).keys() & FLOAT_LAYERS
