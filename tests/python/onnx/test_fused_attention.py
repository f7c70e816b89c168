"""ONNX Runtime's attention operators and its rotary embedding."""

import numpy as np
import pytest
from channel_support import assert_removal_matches_masking
from fused_graphs import MICROSOFT, Draw, Fed, assert_expands, model_of, one_node, port
from onnx import helper, numpy_helper
from quantizers import quantizers

SEEDS = range(24)
LOWEST = float(np.finfo(np.float32).min)


def tokens_of(draw, *shape):
    """The file shows the width of some only."""
    return Fed(draw(*shape), draw.one_of((0, 1), (0, 1, 2)))


def mask_of(draw, batch, tokens, keys, starts=False):
    ends = draw.integers(np.int32, batch, least=1, most=keys)
    flags = [
        draw.integers(np.int32, batch, *rows, keys, least=0, most=1) for rows in ([], [tokens])
    ]
    masks = [None, Fed(ends), *(Fed(each, (0, 1, 2)) for each in flags)]
    for each in flags:
        each[..., 0] = 1
    return draw.one_of(*masks, *[Fed(np.concatenate([ends, ends // 2]))] * starts)


def bias_of(draw, batch, count, tokens, keys):
    shape = draw.one_of(1, batch), draw.one_of(1, count), tokens, keys
    return draw.maybe(Fed(draw(*shape), (0, 2, 3)))


def settings(draw):
    return {
        "scale": draw.maybe(0.3),
        "unidirectional": draw.maybe(1),
        "mask_filter_value": draw.one_of(None, -2.0, -1e6),
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_attention(seed, tmp_path):
    draw = Draw(seed)
    batch, tokens, count, size = (draw.number(1, 4) for _ in range(4))
    earlier = draw.one_of(0, 0, 3)
    widths = [count * size] * 2 + [count * (size if earlier else draw.number(1, 4))]
    keys = earlier + tokens
    operands = [
        tokens_of(draw, batch, tokens, 7),
        draw(7, sum(widths)) / 2,
        draw(sum(widths)),
        mask_of(draw, batch, tokens, keys, starts=True),
        Fed(draw(2, batch, count, earlier, size), (1, 3)) if earlier else None,
        None if earlier else bias_of(draw, batch, count, tokens, keys),
    ]
    case = one_node(
        "Attention",
        operands,
        ["y", "present"][: 1 + bool(earlier)],
        num_heads=count,
        qkv_hidden_sizes=widths if widths[2] != widths[0] else draw.maybe(widths),
        **settings(draw),
    )
    assert_expands(case, tmp_path)


@pytest.mark.parametrize("seed", SEEDS[:12])
def test_quantized_attention(seed, tmp_path):
    draw = Draw(seed)
    batch, tokens, earlier, each = 2, draw.number(1, 5), draw.one_of(0, 2), draw.one_of([], [24])
    dtype, is_dynamic = draw.one_of(np.int8, np.uint8), seed % 2
    w_scale = draw.scales(*each, about=0.01)
    operands = {
        "x": Fed(draw(batch, tokens, 8)),
        "w": draw.integers(dtype, 8, 24, least=-60 if dtype == np.int8 else 0, most=60),
        "bias": np.round(3000 * draw(24)) * (0.02 * w_scale),  # A fixed range rounds it so.
        "w_scale": w_scale,
        "w_zero": draw.integers(dtype, *each, least=0, most=30),
        "mask": mask_of(draw, batch, tokens, earlier + tokens),
        "past": Fed(draw(2, batch, 2, earlier, 4), (1, 3)) if earlier else None,
        **({} if is_dynamic else {"scale": np.float32(0.02), "zero": np.uint8(120)}),
    }
    operands = {name: x for name, x in operands.items() if x is not None}
    mask, past = (name if name in operands else "" for name in ("mask", "past"))
    inputs = ["codes", "w", "bias", "scale", "w_scale", mask, "zero", "w_zero", past]
    outputs = ["y", "present"][: 1 + bool(earlier)]
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["x"], ["codes", "scale", "zero"])
        if is_dynamic
        else helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["codes"]),
        helper.make_node("QAttention", inputs, outputs, domain=MICROSOFT, num_heads=2),
    ]
    model, _ = assert_expands(model_of(nodes, operands, outputs), tmp_path)
    assert len(quantizers(model)) == 2


@pytest.mark.parametrize("seed", range(40))
def test_multi_head_attention(seed, tmp_path):
    draw = Draw(seed)
    batch, tokens, count, size = (draw.number(1, 4) for _ in range(4))
    form = draw.one_of("self", "cross", "cache", "in heads")
    new = tokens if form in ("self", "cache") else draw.number(2, 6)
    earlier = draw.number(0, 3) if form == "cache" else 0
    sizes = [size, size if form in ("cache", "in heads") else draw.number(1, 4)]
    given = [
        Fed(draw(batch, count, new, each), (0, 2))
        if form == "in heads"
        else tokens_of(draw, batch, new, count * each)
        for each in sizes
    ]
    operands = [
        tokens_of(draw, batch, tokens, count * size),
        *given,
        draw.maybe(draw(count * (size + sum(sizes)))),
        mask_of(draw, batch, tokens, earlier + new),
        bias_of(draw, batch, count, tokens, earlier + new),
        *(Fed(draw(batch, count, earlier, size), (0, 2)) for _ in range(2 * (form == "cache"))),
    ]
    outputs = ["y", "keys", "values"][: 3 if form == "cache" else draw.one_of(1, 3)]
    case = one_node("MultiHeadAttention", operands, outputs, num_heads=count, **settings(draw))
    assert_expands(case, tmp_path)


def test_a_row_that_sees_only_padding_is_as_in_onnx_runtime(tmp_path):
    draw = Draw(0)
    operands = [*(Fed(draw(1, 4, 6)) for _ in range(3)), None, Fed(np.int32([[0, 0, 1, 1]]))]
    attributes = {"num_heads": 2, "unidirectional": 1, "mask_filter_value": LOWEST}
    assert_expands(one_node("MultiHeadAttention", operands, **attributes), tmp_path)


def angles(draw, count):
    turns = draw(32, count)
    return np.cos(turns), np.sin(turns)


@pytest.mark.parametrize("seed", SEEDS)
def test_rotary_embedding(seed, tmp_path):
    draw = Draw(seed)
    batch, tokens, count = (draw.number(1, 4) for _ in range(3))
    rotated = draw.one_of(8, 4)
    x = draw.one_of(
        tokens_of(draw, batch, tokens, count * 8), Fed(draw(batch, count, tokens, 8), (0, 2))
    )
    positions = draw.integers(np.int64, *draw.one_of([1], [batch, tokens]), least=0, most=20)
    is_stated = rotated < 8 or draw.maybe(True)
    case = one_node(
        "RotaryEmbedding",
        [x, Fed(positions, (0, 1)), *angles(draw, rotated // 2)],
        interleaved=draw.maybe(1),
        **({"rotary_embedding_dim": rotated, "num_heads": count} if is_stated else {}),
    )
    model, _ = assert_expands(case, tmp_path)
    assert not model.parameters()


def test_tables_of_angles_may_come_from_a_branch(tmp_path):
    """As in models that have other angles for long texts."""
    draw, branches = Draw(0), {}
    for name in "then_branch", "else_branch":
        tables = [numpy_helper.from_array(x, f"{name}{i}") for i, x in enumerate(angles(draw, 4))]
        nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in tables]
        results = [helper.make_tensor_value_info(t.name, t.FLOAT, [32, 4]) for t in tables]
        branches[name] = helper.make_graph(nodes, name, [], results)
    operands = {"x": Fed(draw(2, 3, 16)), "long": Fed(np.array(True)), "first": np.int64([5])}
    nodes = [
        helper.make_node("If", ["long"], ["cos", "sin"], **branches),
        helper.make_node("RotaryEmbedding", ["x", "first", "cos", "sin"], ["y"], domain=MICROSOFT),
    ]
    model, _ = assert_expands(model_of(nodes, operands, ["y"]), tmp_path)
    assert not model.parameters()


def group_query_case(draw, step):
    """`step` is the prompt, which may be padded; one more token; or several."""
    key_heads, group, size = draw.number(1, 3), draw.number(1, 3), draw.one_of(16, 32)
    batch = 1 if step == "several" else draw.number(1, 3)
    tokens = 1 if step == "one" else draw.number(2, 5)
    total = tokens + (0 if step == "prompt" else draw.number(1, 6))
    lengths = draw.integers(np.int32, batch, least=1, most=total)
    lengths[0] = total
    cached = draw.one_of(total - tokens, total + 3, *[None] * (step == "prompt"))
    counts = [key_heads * group, key_heads, key_heads]
    parts = [tokens_of(draw, batch, tokens, count * size) for count in counts]
    packed = [tokens_of(draw, batch, tokens, sum(counts) * size), None, None]
    rotates = draw.maybe(1)
    positions = draw.integers(np.int64, batch, 1, least=0, most=9) + np.arange(tokens)
    operands = [
        *draw.one_of(parts, packed),
        *(
            None if cached is None else Fed(draw(batch, key_heads, cached, size), (0, 2))
            for _ in range(2)
        ),
        Fed(lengths - 1),
        draw.one_of(np.int32(total), np.int32([total])),
        *(angles(draw, draw.one_of(size // 2, 8)) if rotates else [None, None]),
        draw.maybe(Fed(positions, (0, 1))) if rotates else None,
        bias_of(draw, batch, counts[0], tokens, total),
        draw.one_of(None, None, draw(counts[0])),
    ]
    return one_node(
        "GroupQueryAttention",
        operands,
        ["y", "keys", "values"],
        num_heads=counts[0],
        kv_num_heads=key_heads,
        do_rotary=rotates,
        rotary_interleaved=draw.maybe(1),
        scale=draw.maybe(0.3),
        softcap=draw.maybe(2.0),
        smooth_softmax=draw.one_of(None, None, 1),
        **draw.one_of({}, {}, {"local_window_size": draw.number(1, 4)}, {"causal": 0}),
    )


@pytest.mark.parametrize("step", ["prompt", "one", "several"])
@pytest.mark.parametrize("seed", SEEDS)
def test_group_query_attention(seed, step, tmp_path):
    assert_expands(group_query_case(Draw(seed), step), tmp_path)


def block_with(op_type, draw):
    """Four heads of 16 features between layers."""
    operands = {"x": Fed(draw(2, 5, 12)), "out": draw(64, 12)}
    if op_type == "Attention":
        operands |= {"w": draw(12, 192) / 4, "b": draw(192), "mask": Fed(np.int32([5, 3]))}
        layers, inputs, more = [], ["x", "w", "b", "mask"], {}
    else:
        width = 64 if op_type == "MultiHeadAttention" else 32
        operands |= {"wq": draw(12, 64) / 4, "wk": draw(12, width) / 4, "wv": draw(12, width)}
        layers = [helper.make_node("MatMul", ["x", f"w{part}"], [part]) for part in "qkv"]
        inputs, more = ["q", "k", "v", "b"], {}
        if op_type == "MultiHeadAttention":
            operands["b"] = draw(192)
        else:
            operands |= {"lengths": Fed(np.int32([4, 2])), "total": np.int32(5)}
            inputs, more = ["q", "k", "v", "", "", "lengths", "total"], {"kv_num_heads": 2}
    fused = helper.make_node(op_type, inputs, ["a"], domain=MICROSOFT, num_heads=4, **more)
    nodes = [*layers, fused, helper.make_node("MatMul", ["a", "out"], ["y"])]
    model, fed = model_of(nodes, operands, ["y"])
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, [None, None, 12]))
    return model, fed


@pytest.mark.parametrize("op_type", ["Attention", "MultiHeadAttention", "GroupQueryAttention"])
def test_heads_can_be_removed(op_type, tmp_path):
    original, inputs = block_with(op_type, Draw(0))
    thin, _ = assert_removal_matches_masking(original, inputs, tmp_path, sparsity=0.5)
    assert thin.values("out").shape == (32, 12)


def test_query_heads_can_be_removed_beside_a_cache(tmp_path):
    draw = Draw(0)
    original, inputs = block_with("GroupQueryAttention", draw)
    fused = original.graph.node[3]
    fused.input[3:5] = ["past_keys", "past_values"]
    fused.input.extend(["cos", "sin"])
    fused.attribute.append(helper.make_attribute("do_rotary", 1))
    for name, table in zip(fused.input[7:], angles(draw, 8), strict=True):
        original.graph.initializer.append(numpy_helper.from_array(table, name))
    for name in fused.input[3:5]:
        inputs[name] = draw(2, 2, 7, 16)
        original.graph.input.append(port(name, Fed(inputs[name])))
    thin, _ = assert_removal_matches_masking(original, inputs, tmp_path, sparsity=0.5)
    assert thin.values("out").shape == (32, 12)
