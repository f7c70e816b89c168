"""Each change between opsets, in both directions, judged by ONNX Runtime."""

import re

import numpy as np
import onnx
import pytest
from binding import Model, ThinnetError, lib
from node_cases import node_cases
from onnx_files import (
    assert_all_close,
    checked_save,
    opset_of,
    parse,
    random_inputs,
    round_trip,
    session,
)

OPERANDS = {
    "one": np.array([1]),
    "three": np.array([3]),
    "halves": np.array([2, 2]),
    "flat": np.array([2, -1]),
    "pads": np.array([0, 0, 1, 0, 0, 0, 0, 2]),
    "nothing": np.zeros(0, np.float32),
    "grow": np.array([1, 1, 2, 1.5], np.float32),
    "shrink": np.array([1, 1, 0.7, 0.6], np.float32),
    "sizes": np.array([2, 4, 7, 8]),
    "even": np.array([1, 5, 4, 6]),
    "low": np.float32(-0.5),
    "c": (4,),
    "v": np.array([1, 2, 3, 4], np.float32),
    "g": (2,),
}
NEAREST_TF = 'coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor"'

# The opsets to read at, the body from x[2, 4, 3, 5] to y, the rank of y, and the opset written.
CASES = [
    ((7, 8), "y = BatchNormalization<spatial=1>(x, c, c, c, v)", 4, 13),
    ((9, 13), "y = BatchNormalization(x, c, c, c, v)", 4, 13),
    ((14, 15), "y = BatchNormalization<training_mode=0>(x, c, c, c, v)", 4, 13),
    ((7, 8), "y = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)", 4, 13),
    ((9,), 'y = Upsample<mode="linear">(x, grow)', 4, 13),
    ((10,), "y = Resize(x, grow)", 4, 13),
    ((10,), "y = Resize(x, shrink)", 4, 13),
    ((10,), 'y = Resize<mode="linear">(x, shrink)', 4, 13),
    ((11, 12), "y = Resize(x, nothing, nothing, sizes)", 4, 13),
    ((11, 12), f"y = Resize<{NEAREST_TF}>(x, nothing, grow)", 4, 13),
    ((18, 19), 'y = Resize<antialias=0, keep_aspect_ratio_policy="stretch">(x, , grow)', 4, 13),
    ((7, 9), "y = Slice<starts=[1, 0], ends=[3, -1], axes=[1, 3]>(x)", 4, 13),
    ((9,), "y = Slice<starts=[1], ends=[2]>(x)", 4, 13),
    ((10,), "y = Slice(x, one, three, one)", 4, 13),
    ((7, 10), "y = Clip<min=-0.5, max=0.25>(x)", 4, 13),
    ((10,), "y = Clip<max=0.25>(x)", 4, 13),
    (
        (10,),
        "r = Floor(x) d = Cast<to=10>(r) e = Clip<min=0.5, max=1.0>(d) y = Cast<to=1>(e)",
        4,
        13,
    ),
    ((11,), "y = Clip(x, low)", 4, 13),
    ((7, 10), "y = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], value=1.5>(x)", 4, 13),
    ((11, 18), "y = Pad(x, pads, low)", 4, 13),
    ((18,), "y = Pad(x, halves, low, three)", 4, 18),
    ((19,), 'y = Pad<mode="wrap">(x, pads)', 4, 19),
    ((7, 11), "y, mask = Dropout<ratio=0.3>(x)", 4, 13),
    ((12,), "y = Dropout(x)", 4, 13),
    ((7, 12, 13), "y = Softmax(x)", 4, 13),
    ((11, 12, 13), "y = LogSoftmax<axis=-2>(x)", 4, 13),
    ((12,), "y = Softmax<axis=3>(x)", 4, 13),
    ((7, 12), "u = Unsqueeze<axes=[0, 5]>(x) y = Squeeze<axes=[5]>(u)", 5, 13),
    ((13,), "u = Unsqueeze(x, one) y = Squeeze(u)", 4, 13),
    ((7, 12), "z, y = Split<axis=1, split=[1, 3]>(x)", 4, 13),
    ((7, 13, 17), "z, y = Split<axis=1>(x)", 4, 13),
    ((18,), "z, y = Split<axis=3, num_outputs=2>(x)", 4, 18),
    ((7, 12), "y = ReduceSum<axes=[1], keepdims=0>(x)", 3, 13),
    ((13,), "y = ReduceSum(x, one)", 4, 13),
    ((7, 17), "y = ReduceMean<axes=[2, 3]>(x)", 4, 13),
    ((17, 18), "y = ReduceMax(x)", 4, 13),
    ((18, 20), "y = ReduceMean<noop_with_empty_axes=0>(x, one)", 4, 13),
    ((18,), "a = Constant<value_ints=[2, 3]>() y = ReduceMean(x, a)", 4, 13),
    ((18,), "a = Add(one, one) y = ReduceMean(x, a)", 4, 18),
    ((18,), "y = ReduceMean<noop_with_empty_axes=1>(x)", 4, 18),
    ((14,), "y = Reshape<allowzero=0>(x, flat)", 2, 13),
    ((14,), "y = Reshape<allowzero=1>(x, flat)", 2, 14),
    ((14, 22), "y = HardSwish(x)", 4, 14),
    ((14,), "i = Cast<to=6>(x) r = Relu(i) y = Cast<to=1>(r)", 4, 14),
    ((15,), "s = Shape<start=1>(x) y = Cast<to=1>(s)", 1, 15),
    ((19,), "y = AveragePool<kernel_shape=[2, 2], dilations=[1, 1]>(x)", 4, 13),
    ((19,), "y = AveragePool<kernel_shape=[2, 2], dilations=[1, 2]>(x)", 4, 19),
    ((19, 21), "y = Cast<to=1, saturate=1>(x)", 4, 13),
    ((20,), "y = Gelu(x)", 4, 20),
    ((18, 20), "y = GroupNormalization<num_groups=2>(x, g, g)", 4, 21),
    ((21,), "y = GroupNormalization<num_groups=2>(x, c, v)", 4, 21),
    ((7, 9), "y, i = TopK<k=2>(x)", 4, 13),
    ((12, 13), "y = Hardmax(x)", 4, 13),
    ((16,), 'p = Slice(x, one, three, three) y = GridSample<mode="bicubic">(x, p)', 4, 20),
    ((27, 28), "y = Relu(x)", 4, 13),
    ((28,), 'r = Reshape(x, even) y = SpaceToDepth<blocksize=2, mode="DCR">(r)', 4, 13),
    ((28,), 'r = Reshape(x, even) y = SpaceToDepth<blocksize=2, mode="CRD">(r)', 4, 28),
    ((28,), "y = Mod<fmod=1>(x, low)", 4, 13),
    ((28,), "y = Mod(x, low)", 4, 28),
]
# Saved like the others, though thinnet may not run them.
SAVED_ONLY = [
    (
        (9, 10),
        "i = ArgMax<axis=1>(x) u = ReduceMin<axes=[1]>(x) y = Scatter<axis=1>(x, i, u)",
        4,
        13,
    ),
]


def each_opset(cases):
    return [(opset, *rest) for opsets, *rest in cases for opset in opsets]


def model_of(body, opset, rank=4):
    output = ", ".join("?" * rank)
    return parse(f"(float[2, 4, 3, 5] x) => (float[{output}] y) {{ {body} }}", opset, **OPERANDS)


@pytest.mark.parametrize(("opset", "body", "rank", "written"), each_opset(CASES + SAVED_ONLY))
def test_saved_at_the_lowest_opset_with_the_same_meaning(opset, body, rank, written, tmp_path):
    saved = round_trip(model_of(body, opset, rank), tmp_path)
    assert opset_of(saved) == written
    assert saved.ir_version == onnx.helper.find_min_ir_version_for(saved.opset_import)


@pytest.mark.parametrize(("opset", "body", "rank"), [case[:3] for case in each_opset(CASES)])
def test_runs_with_the_meaning_of_its_opset(opset, body, rank):
    model = model_of(body, opset, rank)
    inputs = random_inputs(model)
    assert_all_close(Model(model, 1).run(inputs).values(), session(model).run(None, inputs), 1e-4)


def test_equal_split_gets_its_count_where_the_opset_demands_it(tmp_path):
    body = "a, b = Split<axis=1>(x) y = GridSample(a, p) p = Slice(x, one, three, three)"
    saved = checked_save(Model(model_of(body, 16)), tmp_path / "saved.onnx")
    assert "num_outputs" in [attribute.name for attribute in saved.graph.node[0].attribute]


def test_old_softmax_on_a_matrix_stays_one_node(tmp_path):
    model = parse("(float[N, 5] x) => (float[N, 5] y) { r = Relu(x) y = Softmax(r) }", 9)
    assert [n.op_type for n in round_trip(model, tmp_path).graph.node] == ["Relu", "Softmax"]


def test_batch_norm_with_training_outputs_keeps_training_mode(tmp_path):
    model = model_of("y, m, s, sm, sv = BatchNormalization(x, c, c, c, v)", 12)
    (node,) = checked_save(Model(model), tmp_path / "saved.onnx").graph.node
    assert (len(node.output), onnx.helper.get_node_attr_value(node, "training_mode")) == (3, 1)


@pytest.mark.parametrize(("opset", "words"), [(6, "opset 6.* too old"), (30, "opset 30.* too new")])
def test_other_opsets_are_refused(opset, words):
    with pytest.raises(ThinnetError, match=words):
        Model(model_of("y = Relu(x)", opset))


def checkers_complaint(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return None


# What thinnet runs and no older opset can say. ONNX Runtime loads it neither before nor after.
ONLY_NEWEST = re.compile(r"test_(linear_attention|scatter\w+_mean_integer)")
NEWEST_LOADED = 28


def test_every_operator_in_onnxs_own_tests_is_written_validly(tmp_path):
    written = 0
    for case in node_cases():
        if "_expanded" in case.name:
            continue
        try:
            model = Model(case.model, 1)
            model.save(tmp_path / "saved.onnx")
        except ThinnetError as error:
            assert error.status == lib.TN_ERROR_UNSUPPORTED, f"{case.name}: {error}"
            continue
        saved = onnx.load(tmp_path / "saved.onnx")
        assert not checkers_complaint(saved) or checkers_complaint(case.model), case.name
        if opset_of(saved) > NEWEST_LOADED and not ONLY_NEWEST.match(case.name):
            assert lib.tn_model_check(model.handle) == lib.TN_ERROR_UNSUPPORTED, case.name
        written += 1
    assert written > 800


@pytest.mark.parametrize(
    "prefix",
    ["causal_conv", "expm1", "geglu", "gemm", "groupedmatmul", "hamming", "log1p", "mvn", "swiglu"],
)
def test_the_newest_operators_are_written_so_that_onnxruntime_runs_them(prefix, tmp_path):
    cases = [
        (case, *next(case.data_sets()))
        for case in node_cases()
        if case.name.startswith(f"test_{prefix}") and "_expanded" not in case.name
    ]
    cases = [c for c in cases if all(y.dtype == np.float32 and y.size for y in c[2].values())]
    assert cases
    for case, inputs, expected in cases:
        saved = checked_save(Model(case.model, 1), tmp_path / "saved.onnx")
        for y, wanted in zip(session(saved).run(None, inputs), expected.values(), strict=True):
            np.testing.assert_allclose(y, wanted, 1e-3, 1e-5, err_msg=case.name)


@pytest.mark.parametrize(("op", "exact"), [("Log1p", np.log1p), ("Expm1", np.expm1)])
def test_small_arguments_keep_their_digits(op, exact):
    x = np.outer([-0.999, 1], np.logspace(-20, 0, 41)).astype(np.float32)
    model = parse(f"(float[2, 41] x) => (float[2, 41] y) {{ y = {op}(x) }}", 29)
    np.testing.assert_allclose(Model(model, 1).run({"x": x})["y"], exact(x), rtol=1e-5)
