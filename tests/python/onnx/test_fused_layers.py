"""ONNX Runtime's fused layer norms, activations and layers, and the nodes that are not expanded."""

import numpy as np
import onnx
import pytest
from binding import Model, ThinnetError, lib
from fused_graphs import (
    MICROSOFT,
    Draw,
    Fed,
    assert_expands,
    declare_outputs,
    model_of,
    one_node,
)
from onnx import helper

SEEDS = range(8)


@pytest.mark.parametrize("simplified", ["", "Simplified"])
@pytest.mark.parametrize("seed", SEEDS)
def test_skip_layer_normalization(seed, simplified, tmp_path):
    draw = Draw(seed)
    skip = draw.one_of(Fed(draw(2, 3, 8)), draw(1, 3, 8), draw(3, 8))
    stored = [draw(8), *(draw.maybe(draw(8)) for _ in range(1 if simplified else 2))]
    case = one_node(
        f"Skip{simplified}LayerNormalization",
        [Fed(draw(2, 3, 8)), skip, *stored],
        draw.one_of(["y"], ["y", "", "", "sum"]),
        epsilon=draw.maybe(0.1),
    )
    assert_expands(case, tmp_path)


@pytest.mark.parametrize("op_type", ["LayerNormalization", "SimplifiedLayerNormalization"])
@pytest.mark.parametrize("axis", [None, 1])
def test_layer_normalization_at_an_opset_that_lacks_it(op_type, axis, tmp_path):
    draw = Draw(0)
    operands = [Fed(draw(2, 3, 8)), draw(3, 8) if axis else draw(8)]
    case = one_node(op_type, operands, domain="", opset=11, axis=axis, epsilon=0.1, stash_type=1)
    assert_expands(case, tmp_path)


def token_ids(draw, most, batch=2):
    return Fed(draw.integers(np.int32, batch, 5, least=0, most=most), (0, 1))


@pytest.mark.parametrize("seed", SEEDS)
def test_embed_layer_normalization(seed, tmp_path):
    draw = Draw(seed)
    segments = draw.maybe(token_ids(draw, 1))
    operands = [token_ids(draw, 19), segments, draw(20, 8), draw(9, 8), segments and draw(2, 8)]
    operands += [draw(8), draw(8), draw.maybe(token_ids(draw, 1))]
    operands += [draw.maybe(token_ids(draw, 8, draw.one_of(1, 2)))]
    outputs = ["y", "lengths", "sum"][: draw.number(2, 3)]
    assert_expands(one_node("EmbedLayerNormalization", operands, outputs, epsilon=0.1), tmp_path)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("has_segments", [False, True])
def test_quantized_embed_layer_normalization(dtype, has_segments, tmp_path):
    draw = Draw(0)
    shapes = [(20, 8), (9, 8), has_segments and (2, 8), (8,), (8,)]
    operands = [token_ids(draw, 19), token_ids(draw, 1) if has_segments else None]
    operands += [draw.integers(dtype, *shape) if shape else None for shape in shapes]
    operands += [token_ids(draw, 1), *(draw.scales() if shape else None for shape in shapes)]
    operands += [draw.integers(dtype) if shape else None for shape in shapes]
    case = one_node("QEmbedLayerNormalization", operands, ["y", "lengths"])
    _, saved = assert_expands(case, tmp_path)
    assert all(t.data_type != t.FLOAT for t in saved.graph.initializer if len(t.dims) == 2)


@pytest.mark.parametrize(
    ("op_type", "has_bias", "attributes"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_gelu(op_type, has_bias, attributes, tmp_path):
    draw = Draw(0)
    operands = [Fed(2 * draw(2, 3, 8)), *[draw(8)] * has_bias]
    assert_expands(one_node(op_type, operands, **attributes), tmp_path)


@pytest.mark.parametrize("seed", range(16))
def test_fused_matmul(seed, tmp_path):
    draw = Draw(seed)
    stack = draw.one_of([], [2], [2, 6])
    operands, attributes = [], {"alpha": draw.maybe(0.3)}
    for name, matrix in ("A", [3, 4]), ("B", [4, 5]):
        swaps, rows_first = draw.number(0, 1), draw.number(0, 1) if stack else 0
        rows, columns = matrix[::-1] if swaps else matrix
        operands.append(Fed(draw(*([rows, *stack] if rows_first else [*stack, rows]), columns), ()))
        attributes |= {f"trans{name}": swaps, f"transBatch{name}": rows_first}
    assert_expands(one_node("FusedMatMul", operands, **attributes), tmp_path)


@pytest.mark.parametrize(
    ("activation", "numbers"),
    [
        ("Relu", {}),
        ("Tanh", {}),
        ("Softplus", {}),
        ("LeakyRelu", {"alpha": 0.3}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("Selu", {"alpha": 0.3, "gamma": 0.4}),
    ],
)
def test_fused_gemm(activation, numbers, tmp_path):
    draw = Draw(0)
    operands = [Fed(draw(3, 4)), draw(5, 4), draw(5)]
    attributes = {f"activation_{name}": number for name, number in numbers.items()}
    case = one_node("FusedGemm", operands, activation=activation, transB=1, beta=0.5, **attributes)
    assert_expands(case, tmp_path)


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize(
    ("activation", "numbers"),
    [
        (None, None),
        ("Relu", None),
        ("Sigmoid", None),
        ("LeakyRelu", [0.3]),
        ("Clip", [-0.5, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_fused_conv(activation, numbers, adds, tmp_path):
    draw = Draw(0)
    operands = [Fed(draw(2, 4, 6, 6)), draw(6, 2, 3, 3), draw(6), *[Fed(draw(2, 6, 3, 3))] * adds]
    attributes = {"group": 2, "pads": [1] * 4, "strides": [2, 2], "activation_params": numbers}
    assert_expands(one_node("FusedConv", operands, activation=activation, **attributes), tmp_path)


def test_float16_stays_float16(tmp_path):
    draw = Draw(0)
    operands = [Fed(draw(2, 3, 8).astype(np.float16)) for _ in range(3)]
    operands += [draw(24).astype(np.float16), Fed(np.int32([[1, 1, 0], [1, 1, 1]]))]
    case = one_node("MultiHeadAttention", operands, num_heads=2, unidirectional=1)
    assert_expands(case, tmp_path, tolerance=3e-3)


def test_nodes_in_a_branch_are_expanded(tmp_path):
    draw = Draw(0)

    def branch(name, **attributes):
        node = helper.make_node(
            "MultiHeadAttention", ["x"] * 3, [name], domain=MICROSOFT, num_heads=2, **attributes
        )
        result = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 3)
        return helper.make_graph([node], name, [], [result])

    branches = {"then_branch": branch("a", unidirectional=1), "else_branch": branch("b")}
    for flag in True, False:
        operands = {"x": Fed(draw(2, 3, 8)), "flag": Fed(np.array(flag), ())}
        choice = helper.make_node("If", ["flag"], ["y"], **branches)
        assert_expands(model_of([choice], operands, ["y"]), tmp_path)


X = Fed(np.ones((1, 3, 8), np.float32))
WEIGHT, ROW = np.ones((8, 24), np.float32), np.ones(8, np.float32)
BLOCKS = {"K": 8, "N": 2, "block_size": 16}
PACKED = [X, np.ones((2, 1, 8), np.uint8), np.ones(2, np.float32)]


@pytest.mark.parametrize(
    ("reason", "op_type", "operands", "attributes"),
    [
        ("do_rotary=1", "Attention", [X, WEIGHT], {"num_heads": 2, "do_rotary": 1}),
        ('attribute "novelty"', "Attention", [X, WEIGHT], {"num_heads": 2, "novelty": 1}),
        ("packed in one input", "MultiHeadAttention", [X], {"num_heads": 2}),
        ("an input 2", "BiasGelu", [X, ROW, ROW], {}),
        ("an output 1", "SkipLayerNormalization", [X, X, ROW], {"outputs": ["y", "mean"]}),
        ('activation "ScaledTanh"', "FusedGemm", [X, WEIGHT], {"activation": "ScaledTanh"}),
        ("zero point 0.5", "MatMulNBits", [*PACKED, np.float32([0.5, 1])], BLOCKS),
        ("3 bits", "MatMulNBits", PACKED, BLOCKS | {"bits": 3}),
    ],
)
def test_a_variant_that_is_not_covered_stays(reason, op_type, operands, attributes, tmp_path):
    original, inputs = one_node(op_type, operands, **attributes)
    declare_outputs(original, [X.array] * len(original.graph.output))
    model = Model(original, threads=1)
    with pytest.raises(ThinnetError, match=reason) as refusal:
        model.run(inputs)
    assert refusal.value.status == lib.TN_ERROR_UNSUPPORTED
    model.save(tmp_path / "saved.onnx")
    saved = onnx.load(tmp_path / "saved.onnx").graph
    assert list(saved.node) == list(original.graph.node)
    assert {t.name for t in saved.initializer} == {t.name for t in original.graph.initializer}


@pytest.mark.parametrize(
    ("message", "op_type", "operands", "attributes"),
    [
        ("lacks its input 1", "Attention", [X], {"num_heads": 2}),
        ('needs a "num_heads"', "Attention", [X, WEIGHT], {}),
        ('"num_heads" of the wrong type', "Attention", [X, WEIGHT], {"num_heads": 2.0}),
        ("8 features into 3 heads", "Attention", [X, WEIGHT], {"num_heads": 3}),
        ("add up to 6", "Attention", [X, WEIGHT], {"num_heads": 2, "qkv_hidden_sizes": [2] * 3}),
        ("too few for three parts", "MultiHeadAttention", [X, X, X, ROW], {"num_heads": 2}),
        ("no multiple of its 3", "GroupQueryAttention", [X], {"num_heads": 4, "kv_num_heads": 3}),
        ('needs 3 by 8 elements in "x1"', "MatMulNBits", PACKED, BLOCKS | {"N": 3}),
        ("power of two", "MatMulNBits", PACKED, BLOCKS | {"block_size": 24}),
        ("too few", "FusedConv", [X, WEIGHT], {"activation": "Clip", "activation_params": [0.0]}),
        ("three inputs for each", "QLinearConcat", [ROW, ROW, X], {"axis": 0}),
    ],
)
def test_a_malformed_node_is_refused(message, op_type, operands, attributes):
    with pytest.raises(ThinnetError, match=f'{op_type} "fused" .*{message}') as refusal:
        Model(one_node(op_type, operands, **attributes)[0])
    assert refusal.value.status == lib.TN_ERROR_FORMAT


OPERATORS = """Attention QAttention MultiHeadAttention GroupQueryAttention RotaryEmbedding
    SkipLayerNormalization SkipSimplifiedLayerNormalization EmbedLayerNormalization
    QEmbedLayerNormalization BiasGelu QuickGelu FusedMatMul FusedGemm FusedConv MatMulNBits
    GatherBlockQuantized QuantizeLinear QLinearConv QGemm QLinearAdd QLinearLeakyRelu QLinearSoftmax
    QLinearAveragePool QLinearGlobalAveragePool NhwcMaxPool QLinearConcat QLinearWhere
    DynamicQuantizeMatMul MatMulIntegerToFloat .QLinearMatMul .MatMulInteger .ConvInteger
    .SimplifiedLayerNormalization"""
NEEDED = {
    "Attention": ["num_heads"],
    "GroupQuery": ["kv_num_heads", "do_rotary", "local_window_size"],
    "Rotary": ["num_heads", "rotary_embedding_dim"],
    "FusedMatMul": ["transA", "transBatchB"],
    "NBits": ["K", "N", "block_size", "bits"],
    "Block": ["block_size", "bits", "gather_axis", "quantize_axis"],
    "Softmax": ["opset", "axis"],
    "Pool": ["channels_last"],
    "QLinearConv": ["channels_last"],
    "Concat": ["axis"],
}


@pytest.mark.parametrize("name", OPERATORS.split())
def test_random_operands_give_a_result_or_an_error(name):
    draw = Draw(list(name.encode()))

    def operand():
        shape = [draw.one_of(0, 1, 2, 2, 4, 16) for _ in range(draw.number(0, 4))]
        array = np.ones(shape, draw.one_of(np.float32, np.float16, np.uint8, np.int32, np.int64))
        return draw.one_of(array, array, array, Fed(array), Fed(array, range(4)), None)

    names = [each for part, group in NEEDED.items() if part in name for each in group]
    for _ in range(60):
        numbers = {
            each: draw.one_of(0, 1, 1, 2, 2, 4, 16, -1, 2**31 - 1, -(2**63)) for each in names
        }
        first = draw.one_of(X, operand())
        operands = [first, *(operand() for _ in range(draw.one_of(1, 2, 3, 4, 6, 8, 17)))]
        outputs = ["y", "a", "b"][: draw.one_of(1, 1, 3)]
        domain = "" if name[0] == "." else MICROSOFT
        model, inputs = one_node(name.lstrip("."), operands, outputs, domain, **numbers)
        try:
            Model(model, threads=1).run(inputs)
        except ThinnetError as error:
            assert error.status != lib.TN_ERROR_MEMORY and str(error)
