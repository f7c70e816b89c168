"""What ONNX's own cases leave out: odd shapes, integer corners, bad nodes and the manual's page."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from binding import BUILD, ROOT, Model, ThinnetError, lib
from onnx import TensorProto, helper
from operator_cases import OPERATORS, Case, ints, make_model, reals

LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
MAPPINGS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
PADDINGS = ["zeros", "border", "reflection"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def run(model, inputs):
    return Model(model, threads=1).run(inputs)


def assert_matches_onnxruntime(model, inputs):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    expected = session.run(None, inputs)
    for actual, wanted in zip(run(model, inputs).values(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4, strict=True)


def random_resize(rng, x):
    attributes = {
        "mode": rng.choice(["nearest", "linear", "cubic"]),
        "nearest_mode": rng.choice(ROUNDINGS),
        "coordinate_transformation_mode": rng.choice(MAPPINGS),
    }
    if rng.random() < 0.5:
        scales = reals(1, 1, *rng.choice([0.5, 0.7, 1.5, 2, 3], 2))
        return Case("Resize", x, None, scales, **attributes)
    return Case("Resize", x, None, None, ints(*x.shape[:2], *rng.integers(2, 15, 2)), **attributes)


def random_slice(rng, x):
    starts, ends = rng.choice([LOWEST, HIGHEST - 1, *range(-7, 8)], (2, 2))
    steps = rng.choice([-100, -2, -1, 1, 1, 2, 100], 2)
    return Case("Slice", x, starts, ends, rng.permutation(4)[:2], steps)


def random_pad(rng, x):
    mode = rng.choice(["constant", "reflect", "edge", "wrap"])
    pads = rng.integers(-1 if mode == "constant" else 0, 3, 4)
    return Case(
        "Pad", x, pads, np.float32(rng.choice([0, 3])), 1 + rng.permutation(3)[:2], mode=mode
    )


def random_reduction(rng, x):
    op = rng.choice(["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"])
    axes = rng.permutation(4)[: rng.integers(1, 5)]
    return Case(f"Reduce{op}", x, axes, keepdims=int(rng.integers(2)))


def random_broadcast(rng, x):
    shape = [rng.choice([1, size]) for size in x.shape[rng.integers(5) :]]
    other = rng.uniform(0.5, 2, shape).astype(np.float32)
    return Case(rng.choice(["Add", "Sub", "Mul", "Div", "Min", "Max", "Less", "PRelu"]), x, other)


def random_along_an_axis(rng, x):
    axis = int(rng.integers(-4, 4))
    indices = rng.integers(-x.shape[axis], x.shape[axis], x.shape)
    cases = [
        *(Case(op, x, axis=axis) for op in ["Softmax", "LogSoftmax", "ArgMax", "ArgMin"]),
        Case("Concat", x, x + 1, axis=axis),
        Case("CumSum", x, np.int64(axis)),
        Case("Gather", x, indices[0, 0], axis=axis),
        Case("GatherElements", x, indices, axis=axis),
        Case("Transpose", x, perm=rng.permutation(4).tolist()),
        Case("TopK", x, ints(rng.integers(3)), axis=axis, largest=axis % 2, outputs=2),
    ]
    return cases[rng.integers(len(cases))]


def random_grid_sample(rng, x):
    grid = rng.uniform(-3, 3, (2, 3, 4, 2)).astype(np.float32)
    mode, padding = rng.choice(["linear", "nearest", "cubic"]), rng.choice(PADDINGS)
    corners = int(rng.integers(2))
    return Case("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners)


def random_roi_align(rng, x):
    regions = np.sort(rng.uniform(-30, 40, (5, 2, 2)), axis=1).reshape(5, 4).astype(np.float32)
    return Case(
        "RoiAlign",
        *(x, regions, rng.integers(0, 2, 5)),
        mode=rng.choice(["avg", "max"]),
        coordinate_transformation_mode=rng.choice(["half_pixel", "output_half_pixel"]),
        output_height=int(rng.integers(1, 4)),
        output_width=int(rng.integers(1, 4)),
        sampling_ratio=int(rng.integers(3)),
        spatial_scale=float(rng.choice([0.25, 1, 3])),
    )


def random_pool(rng, x):
    window = {"kernel_shape": [2, 3], "strides": rng.integers(1, 3, 2).tolist()}
    window |= {"pads": rng.integers(0, 2, 4).tolist(), "ceil_mode": int(rng.integers(2))}
    if rng.random() < 0.5:
        return Case("LpPool", x, p=int(rng.integers(1, 4)), **window)
    return Case("MaxPool", x, storage_order=int(rng.integers(2)), outputs=2, **window)


@pytest.mark.parametrize("convolved", [False, True], ids=["alone", "after-a-convolution"])
@pytest.mark.parametrize(
    "make",
    [
        random_resize,
        random_slice,
        random_pad,
        random_reduction,
        random_broadcast,
        random_along_an_axis,
        random_grid_sample,
        random_roi_align,
        random_pool,
    ],
)
def test_random_cases_match_onnxruntime(make, convolved):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((2, *rng.integers(3, 8, 3)), np.float32)
        case = make(rng, x)
        model, inputs = case.model()
        if convolved:
            inputs = {"image": x}
            constants = {name: np.asarray(operand) for name, operand in case.operands.items()}
            del constants["x0"]
            constants["kernel"] = rng.standard_normal((x.shape[1], x.shape[1], 1, 1), np.float32)
            nodes = [helper.make_node("Conv", ["image", "kernel"], ["x0"]), case.node()]
            model = make_model(nodes, inputs, constants, case.outputs)
        if case.op == "RoiAlign":  # ONNX Runtime has no kernel for it at later opsets.
            model.opset_import[0].version = 21
        print(seed, case)
        assert_matches_onnxruntime(model, inputs)


@pytest.mark.parametrize("length", [*range(1, 41), 64, 74, 400, 961, 1009])
def test_fourier_transforms_match_numpy(length):
    x = np.random.default_rng(length).standard_normal((2, 50, 3, 2))
    z, n, axis = x @ [1, 1j], np.int64(length), np.int64(1)
    for case, expected in [
        (Case("DFT", x, n, axis), np.fft.fft(z, length, 1)),
        (Case("DFT", x, n, axis, inverse=1), np.fft.ifft(z, length, 1)),
        (Case("DFT", x[..., :1], n, axis, onesided=1), np.fft.rfft(z.real, length, 1)),
        (Case("DFT", x, n, axis, onesided=1, inverse=1), np.fft.irfft(z, length, 1)),
    ]:
        y = run(*case.model())["y0"]
        np.testing.assert_allclose(y @ [1, 1j][: y.shape[-1]], expected, atol=1e-11)


def test_top_k_sorts_as_numpy_does():
    """The first of equals comes first, and NaN is the largest."""
    x = np.random.default_rng(0).choice(reals(np.nan, -np.inf, 0, 1, 2, 3), (20, 50))
    for k in (0, 1, 7, 50):
        for largest, keys in [(0, x), (1, -np.nan_to_num(x, nan=9))]:
            found = run(*Case("TopK", x, ints(k), largest=largest, outputs=2).model())
            np.testing.assert_array_equal(found["y1"], np.argsort(keys, kind="stable")[:, :k])


def test_suppression_matches_onnxruntime():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        centered = seed % 2
        boxes = rng.uniform(0, 10, (2, 60, 4)).astype(np.float32)
        scores = rng.integers(0, 20, (2, 3, 60)).astype(np.float32)  # With many ties.
        most = ints(rng.choice([0, 1, 5, HIGHEST]))
        limits = [reals(rng.uniform()), reals(rng.integers(25))][: rng.integers(3)]
        case = Case("NonMaxSuppression", boxes, scores, most, *limits, center_point_box=centered)
        assert_matches_onnxruntime(*case.model(fed=2))


@pytest.mark.parametrize("shape", [(), (0, 3), (9,), (3, 4, 5)])
@pytest.mark.parametrize("share", [0, 0.4, 1])
def test_non_zero_matches_onnxruntime(shape, share):
    x = np.where(np.random.default_rng(0).random(shape) < share, -0.25, 0).astype(np.float32)
    assert_matches_onnxruntime(*Case("NonZero", x).model())


def test_wild_coordinates_end_at_once():
    wild = reals(np.nan, np.inf, -np.inf, 3e38, -3e38, 1e12, -1e12, 0)
    rows = np.random.default_rng(0).choice(wild, (200, 4))
    x = np.ones((1, 1, 3, 3), np.float32)
    assert not (run(*Case("RoiAlign", x, rows, np.zeros(200, np.int64)).model())["y0"] > 1).any()
    for padding in PADDINGS:
        case = Case("GridSample", x, rows.reshape(1, -1, 2, 2), padding_mode=padding)
        assert not (run(*case.model())["y0"] > 1).any()


TABLE = np.array([[0, 0, 0], [-1, -2.5, -4], [3, 0.5, 2], [1, 7, -9]], np.float32)
COLUMNS = [
    Case("ai.onnx.ml.Scaler", TABLE, offset=[1.0, 2.0, 3.0], scale=[0.5, -1.0, 4.0]),
    Case("ai.onnx.ml.Scaler", TABLE.astype(np.int64), offset=[1.5], scale=[2.0]),
    Case("ai.onnx.ml.Scaler", TABLE.astype(np.float64), offset=[1.5], scale=[2.0]),
    *(Case("ai.onnx.ml.Normalizer", TABLE, norm=norm) for norm in ["MAX", "L1", "L2"]),
    Case("ai.onnx.ml.Binarizer", TABLE, threshold=0.5),
    Case("ai.onnx.ml.Imputer", TABLE, imputed_value_floats=[4.0, 5.0, 6.0]),
    Case(
        "ai.onnx.ml.Imputer",
        np.where(TABLE < 0, np.nan, TABLE),
        imputed_value_floats=[4.0],
        replaced_value_float=np.nan,
    ),
    Case("ai.onnx.ml.Imputer", ints(1, 2)[None], imputed_value_int64s=[7], replaced_value_int64=2),
    Case("ai.onnx.ml.ArrayFeatureExtractor", TABLE, ints(2, 0)),
    Case("ai.onnx.ml.ArrayFeatureExtractor", ints(5, 6, 7), ints(2, 0, 2)[:, None]),
    Case("ai.onnx.ml.FeatureVectorizer", TABLE, TABLE + 1, inputdimensions=[2, 5]),
    Case("ai.onnx.ml.OneHotEncoder", TABLE, cats_int64s=[0, 7, -4]),
]


@pytest.mark.parametrize("case", COLUMNS, ids=repr)
def test_operators_on_columns_match_onnxruntime(case):
    assert_matches_onnxruntime(*case.model())


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_random_equations_match_numpy(dtype):
    for seed in range(150):
        rng = np.random.default_rng(seed)
        sizes = dict(zip("abcdE", rng.integers(1, 4, 5), strict=True))
        terms = [
            "".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 4))
        ]
        ellipsis = rng.choice(["", "..."])
        stacks = [[(), (2,), (3, 1), (3, 2)][rng.integers(4)] if ellipsis else () for _ in terms]
        operands = [
            rng.integers(-3, 4, [*stack, *(sizes[label] for label in term)]).astype(dtype)
            for stack, term in zip(stacks, terms, strict=True)
        ]
        equation = ", ".join(ellipsis + term for term in terms)
        if rng.random() < 0.7:
            kept = rng.permutation(sorted(set("".join(terms))))[: rng.integers(4)]
            equation += " -> " + "".join(kept) + ellipsis
        outputs = run(*Case("Einsum", *operands, equation=equation).model())
        expected = np.einsum(equation, *operands)
        np.testing.assert_array_equal(outputs["y0"], expected, equation, strict=True)


@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_arithmetic_on_each_integer_type_matches_numpy(dtype):
    """The types that packed files are unpacked in have loops of their own."""
    limits = np.iinfo(dtype)
    a = np.random.default_rng(0).integers(limits.min, limits.max, (40, 1), dtype, endpoint=True)
    b = np.array([1, 2, 7, 64, limits.max, limits.min + 3], dtype)
    for case, expected in [
        (Case("Add", a, b), a + b),
        (Case("Mul", a, b), a * b),
        (Case("Div", a, b), (a - np.fmod(a, b)) // b),
        (Case("Mod", a, b), a % b),
        (Case("Less", a, b), a < b),
        (Case("CumSum", a, np.int64(0)), a.cumsum(0, dtype)),
        (Case("Gather", b, ints(5, 0, 3)), b[[5, 0, 3]]),
        (Case("Cast", a, to=TensorProto.INT16), a.astype(np.int16)),
    ]:
        np.testing.assert_array_equal(run(*case.model())["y0"], expected, case.op, strict=True)


def unsigned(*numbers):
    return np.array(numbers, np.uint64)


EMPTY = np.zeros((2, 0, 3), np.float32)
EXACT = [
    (Case("Add", ints(2**53, HIGHEST), ints(1, 1)), ints(2**53 + 1, LOWEST)),
    (Case("Mul", ints(2**62, 3**20), ints(4, 3**19)), ints(0, 3**39)),
    (Case("Div", ints(LOWEST, -7, 5), ints(-1, 2, 0)), ints(LOWEST, -3, 0)),
    (Case("Div", unsigned(2**64 - 1), unsigned(2)), unsigned(2**63 - 1)),
    (Case("Mod", ints(LOWEST, -7, 7, 5), ints(-1, 2, -2, 0)), ints(0, 1, -1, 0)),
    (Case("Pow", ints(3, 2, -1, 2), ints(39, -1, -3, HIGHEST)), ints(3**39, 0, -1, 0)),
    (Case("Abs", ints(LOWEST, -HIGHEST)), ints(LOWEST, HIGHEST)),
    (Case("Abs", unsigned(2**64 - 1)), unsigned(2**64 - 1)),
    (Case("Max", unsigned(2**63), unsigned(1)), unsigned(2**63)),
    (Case("Equal", ints(2**53), ints(2**53 + 1)), np.array([False])),
    (Case("ReduceSum", ints(2**53, 1, 1, 1)), ints(2**53 + 3)),
    (Case("Cast", reals(np.nan, 1e30, -2.7), to=TensorProto.INT64), ints(0, HIGHEST, -2)),
    (Case("Slice", ints(1, 2, 3), ints(HIGHEST), ints(LOWEST), ints(0), ints(LOWEST)), ints(3)),
    (Case("Range", *ints(LOWEST, HIGHEST, HIGHEST)), ints(LOWEST, -1, HIGHEST - 1)),
    (Case("Relu", reals(np.nan, -np.inf)), reals(np.nan, 0)),
    (Case("Softplus", reals(-200, 200)), reals(0, 200)),
    (Case("Softmax", reals(-np.inf, 3e38)), reals(0, 1)),
    (Case("ReduceLogSumExp", reals(-np.inf, -np.inf)), reals(-np.inf)),
    (Case("ReduceMax", np.zeros(0, np.int8)), np.array([-128], np.int8)),
    (Case("ReduceSum", EMPTY, ints(1)), np.zeros((2, 1, 3), np.float32)),
    (Case("Pad", EMPTY, ints(0, 1, 0, 0, 1, 0)), np.zeros((2, 2, 3), np.float32)),
    (Case("Concat", EMPTY, np.ones((2, 1, 3), np.float32), axis=1), np.ones((2, 1, 3), np.float32)),
    (Case("Add", EMPTY, reals(1, 2, 3)), EMPTY),
    (Case("Softmax", EMPTY, axis=1), EMPTY),
    (Case("Gather", np.ones((2, 4, 3), np.float32), ints(), axis=1), EMPTY),
]


@pytest.mark.parametrize(("case", "expected"), EXACT, ids=[repr(case) for case, _ in EXACT])
def test_corner(case, expected):
    outputs = run(*case.model(fed=0 if case.op == "Range" else 1))
    np.testing.assert_array_equal(outputs["y0"], expected, strict=True)


M = np.ones((2, 3), np.float32)
BAD = [
    (Case("Add", M, reals(1, 2)), "cannot broadcast"),
    (Case("Add", M, ints(1)), "two types, float32 and int64"),
    (Case("And", M, M), "not a bool one"),
    (Case("ArgMax", EMPTY, axis=1), "axis 1, which is empty"),
    (Case("Clip", M, reals(1, 2)), "2 values for its lower bound"),
    (Case("Concat", M, M.T, axis=1), r"cannot join the shapes \[2, 3\] and \[3, 2\]"),
    (Case("Concat", M, None, M, axis=1), "lacks its input 1"),
    (Case("DFT", M), "not 1 .real. or 2 .complex."),
    (Case("DFT", M.T, np.int64(0)), "impossible length 0"),
    (Case("GridSample", M[None], M[None]), "cannot sample"),
    (Case("RoiAlign", M[None, None], np.ones((1, 4), np.float32), ints(1)), "index 1 is out of"),
    (Case("RotaryEmbedding", M.T[None, None], M[None], M[None]), "has angles of shape"),
    (Case("STFT", M, np.int64(1), None, np.int64(4)), "frames of 4 samples, but a signal of 3"),
    (Case("DepthToSpace", M[None, None], blocksize=2**40), "block size"),
    *(
        (Case("Einsum", M, equation=e), "malformed")
        for e in ["i", "ij,k", "ij->ii", "ij->k", "i.j"]
    ),
    (Case("Einsum", M, M, equation="ij,jk"), "sizes 3 and 2"),
    (Case("Exp", ints(1)), "only for floats"),
    (Case("Expand", M, ints(HIGHEST, 1, 1)), "impossible shape"),
    (Case("Flatten", M, axis=3), "names axis 3"),
    (Case("Gather", M, reals(0)), "float32 indices"),
    (Case("Gather", M, ints(2)), "index 2 is out of range for an axis of size 2"),
    (Case("GatherElements", M, ints(3)[None], axis=1), "index 3 is out of range"),
    (Case("GatherElements", M, np.zeros((3, 1), np.int64), axis=1), "do not fit"),
    (Case("GatherND", M, ints(0, 0, 0)), "do not fit"),
    (Case("OneHot", ints(0), np.int64(-1), reals(0, 1)), "impossible shape"),
    (Case("Pad", M, ints(0, LOWEST, 0, 0)), "impossible amount"),
    (Case("Pad", M, ints(0, -2, 0, -2)), "crops more than"),
    (Case("Pad", M, ints(1, 1)), "2 values for its pads, not 4"),
    (Case("Pad", EMPTY, ints(0, 1, 0, 0, 0, 0), mode="reflect"), "empty axis 1"),
    (Case("Pad", M, ints(0, 0, 0, 0), mode="mirror"), 'unknown mode "mirror"'),
    (Case("ReduceSum", M, ints(1, -1)), "names axis 1 twice"),
    (Case("Reshape", M, ints(2, -1, -1)), "cannot give a tensor of shape"),
    (Case("Reshape", M, ints(2, HIGHEST, HIGHEST)), "cannot give a tensor of shape"),
    (Case("Reshape", M, ints(2, 3, 0)), "copies the size of axis 2"),
    (Case("Resize", M, None, reals(1, np.nan)), "impossible scale"),
    (Case("Resize", M, None, None, ints(2, HIGHEST)), "too many"),
    (Case("Resize", M), "either scales or sizes"),
    (Case("ScatterND", M, ints(0)[None], M), "updates of shape"),
    (Case("ScatterND", M, ints(-3)[None], M[:1]), "index -3 is out of range"),
    (Case("Slice", M, ints(0), ints(1), ints(0), ints(0)), "step of 0"),
    (Case("Softmax", np.float32(1)), "names axis -1"),
    (Case("Split", M, ints(HIGHEST, HIGHEST), axis=1, outputs=2), "do not add up"),
    (Case("Squeeze", M, ints(1)), "whose size is 3"),
    (Case("Tile", M, ints(1, HIGHEST)), "impossible shape"),
    (Case("TopK", M, ints(4)), "takes 4 elements from axis 1, which has 3"),
    (Case("Transpose", M, perm=[0, 0]), "names axis 0 twice"),
    (Case("Unsqueeze", M, np.arange(7)), "9 axes; the limit is 8"),
]


@pytest.mark.parametrize(("case", "message"), BAD, ids=[repr(case) for case, _ in BAD])
def test_a_bad_node_is_named_with_the_cause(case, message):
    with pytest.raises(ThinnetError, match=f'{case.op} "it".*{message}'):
        run(*case.model())


def test_the_list_of_operators_is_sorted_and_ends():
    assert sorted(set(OPERATORS)) == OPERATORS
    assert not lib.tn_operator_name(len(OPERATORS))
    assert not lib.tn_operator_limits(len(OPERATORS))


def test_the_manual_lists_the_operators_as_they_are():
    command = [sys.executable, ROOT / "scripts" / "operator_table.py", BUILD / "libthinnet.so"]
    page = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert (ROOT / "docs" / "operators.md").read_text() == page
