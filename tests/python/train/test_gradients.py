"""Every operator's gradient against central differences, through the public trainer."""

from itertools import product

import numpy as np
import pytest
from binding import Batch, Model, check, create, ffi, floats, lib, options, to_array
from onnx import TensorProto, helper
from operator_cases import OPERATORS, Case, ints, make_model, reals
from recurrent_graphs import random_case

STEP = 2.0**-9
PROBES = 24  # Elements tried in each operand.

NO_GRADIENT = {
    *("And", "Or", "Xor", "Not", "IsInf", "IsNaN"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "ArgMax", "ArgMin"),
    *("Floor", "Ceil", "Round", "Sign", "QuantizeLinear", "DequantizeLinear"),
    "DynamicQuantizeLinear",
    *("Constant", "ConstantOfShape", "OneHot", "Range", "Shape", "Size"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial", "NonZero", "NonMaxSuppression", "Hardmax", "EyeLike"),
    *("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"),
    *("BitCast", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"),
    *("ai.onnx.ml.Binarizer", "ai.onnx.ml.OneHotEncoder"),
}


class X:
    """An operand to differentiate. Its elements are distinct, so that no extreme is a near tie."""

    def __init__(self, *shape, low=-2.0, high=2.0, zeros=()):
        self.shape, self.low, self.high, self.zeros = shape, low, high, list(zeros)

    def draw(self, rng):
        count = int(np.prod(self.shape))
        places = (rng.permutation(count) + rng.uniform(0.3, 0.7)) / count
        values = (self.low + (self.high - self.low) * places).astype(np.float32)
        values[self.zeros] = 0
        return values.reshape(self.shape)


def positive(*shape):
    return X(*shape, low=0.5, high=2.5)


def image():
    return X(2, 4, 5, 6)


def resize(mode, mapping, sizes, **attributes):
    attributes |= {"mode": mode, "coordinate_transformation_mode": mapping}
    roi = reals(0, 0, -0.2, 0.1, 1, 1, 0.9, 1.3) if mapping == "tf_crop_and_resize" else None
    return Case("Resize", image(), roi, None, ints(2, 4, *sizes), **attributes)


def batch_norm(*shape):
    channels = shape[1]
    mean, variance = np.linspace([-1, 0.5], [1, 2], channels, dtype=np.float32).T
    return Case("BatchNormalization", X(*shape), X(channels), X(channels), mean, variance)


def recurrent(seed):
    case = random_case(seed, smooth=True, units=3, samples=3)
    for name, x in case.operands.items():
        if x.dtype == np.float32:
            case.operands[name] = X(*x.shape, low=-0.6, high=0.6)
    return case


SIGNED = ["Neg", "Abs", "Exp", "Erf", "Sin", "Cos", "Relu", "LeakyRelu", "ThresholdedRelu", "Elu"]
SIGNED += ["Selu", "Sigmoid", "HardSigmoid", "HardSwish", "Swish", "Mish", "Gelu", "Tanh"]
SIGNED += [
    "Softplus",
    "Softsign",
    "Identity",
    "Flatten",
    "Transpose",
    "Atan",
    "Sinh",
    "Cosh",
    "Asinh",
]
REDUCTIONS = ["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"]
FLOAT = np.float32

ELEMENTWISE = [
    *(Case(op, X(2, 3, 4, low=-4, high=4)) for op in SIGNED),
    *(Case(op, positive(3, 4)) for op in ["Sqrt", "Log", "Reciprocal"]),
    *(Case(op, X(3, 4, low=-0.8, high=0.8)) for op in ["Tan", "Asin", "Acos", "Atanh"]),
    Case("Acosh", X(3, 4, low=1.2, high=3)),
    Case("Shrink", X(3, 4), bias=0.3),
    Case("Gelu", X(3, 5), approximate="tanh"),
    Case("Celu", X(3, 4), alpha=2.0),
    Case("Elu", X(3, 4), alpha=0.5),
    Case("Swish", X(3, 4), alpha=1.7),
    Case("Clip", X(3, 4), FLOAT(-1), FLOAT(1)),
    Case("PRelu", image(), X(4, 1, 1)),
    *(
        Case(op, X(*left), positive(*right))
        for op in ["Add", "Sub", "Mul", "Div", "Min", "Max"]
        for left, right in [((3, 4), (3, 4)), ((2, 3, 4, 2), (3, 1, 1)), ((2, 1, 4), (5, 1))]
    ),
    Case("Sum", X(2, 3), X(3), X(2, 1)),
    Case("Mean", X(2, 3), X(3), X(2, 1)),
    *(Case("Pow", positive(3, 4), FLOAT(exponent)) for exponent in [0.5, 1, 2, 3, -1.5]),
    Case("Pow", X(3, 4, zeros=range(4)), reals(0, 1, 2, 4)),
    Case("Mod", X(3, 4), reals(0.7, -0.9, 1.1, 1.3), fmod=1),
    Case("Where", np.arange(12).reshape(3, 4) % 3 == 0, X(2, 3, 4), X(4)),
    Case("Cast", X(3, 4), to=TensorProto.FLOAT16),
    Case("CastLike", X(3, 4), FLOAT(0)),
]

ALONG_AXES = [
    *(Case(op, image(), axis=axis) for op in ["Softmax", "LogSoftmax"] for axis in [1, 2, -1]),
    *(Case(f"Reduce{op}", image(), ints(2, 3)) for op in REDUCTIONS),
    *(Case(f"Reduce{op}", X(3, 4, 2), ints(0, -1), keepdims=0) for op in REDUCTIONS),
    Case("ReduceLogSum", positive(3, 4), ints(1)),
    Case("ReduceProd", X(4, 3, zeros=[0, 3, 4]), ints(1)),
    Case("ReduceL2", X(3, 2, zeros=[0, 1]), ints(1)),
    *(Case("LpNormalization", image(), axis=1, p=p) for p in [1, 2]),
    *(Case("CumSum", image(), np.int64(1), exclusive=e, reverse=e) for e in [0, 1]),
    *(
        Case("CumProd", X(3, 4, zeros=[1, 6]), np.int64(1), exclusive=e, reverse=r)
        for e, r in product([0, 1], repeat=2)
    ),
    Case("MeanVarianceNormalization", image()),
    *(Case("TopK", image(), ints(2), axis=axis, largest=axis % 2) for axis in [1, 2, -1]),
]

MOVEMENT = [
    Case("Reshape", X(2, 3, 4), ints(0, 2, -1)),
    Case("Squeeze", X(2, 1, 4), ints(1)),
    Case("Unsqueeze", X(2, 4), ints(1, -1)),
    Case("Transpose", image(), perm=[0, 2, 3, 1]),
    Case("Concat", image(), X(2, 1, 5, 6), X(2, 3, 5, 6), axis=1),
    Case("Split", image(), ints(1, 3, 2), axis=3, outputs=3),
    Case("Slice", image(), ints(1, -1), ints(4, 0), ints(1, 3), ints(2, -2)),
    Case("Expand", X(2, 3, 1, 2), ints(1, 4, 1)),
    Case("Expand", X(3, 1), ints(2, 1, 4)),
    Case("Tile", X(2, 3, 2, 2), ints(1, 2, 1, 3)),
    *(
        Case("Pad", image(), ints(0, 1, 2, -1, 0, 0, 1, 3), mode=mode)
        for mode in ["constant", "reflect", "edge", "wrap"]
    ),
    Case("Pad", image(), ints(1, 0, 2, 1), FLOAT(0.5), ints(3, 1)),
    Case("Trilu", X(2, 3, 4), np.int64(1), upper=0),
    *(Case("DepthToSpace", X(2, 8, 2, 3), blocksize=2, mode=mode) for mode in ["DCR", "CRD"]),
    Case("SpaceToDepth", X(2, 2, 4, 6), blocksize=2),
    Case("SpaceToDepth", X(2, 2, 4, 6), blocksize=2, mode="CRD"),
    Case("CenterCropPad", image(), ints(2, 9), axes=[2, 3]),
    Case("ReverseSequence", X(4, 3, 2), ints(4, 1, 3)),
    Case("TensorScatter", X(2, 4, 3), X(2, 2, 3), ints(3, 1), mode="circular"),
    Case("Col2Im", X(2, 8, 12), ints(3, 4), ints(2, 2), pads=[1, 0, 0, 1]),
    Case("MaxUnpool", X(1, 2, 2), ints(1, 2, 4, 7).reshape(1, 2, 2), kernel_shape=[2], strides=[2]),
    Case("Gather", X(5, 3), ints(0, 4, 4, -1, 2, 0).reshape(2, 3)),
    Case("Gather", X(2, 4, 3), np.int64(1), axis=1),
    Case("GatherElements", X(3, 4), ints(0, 0, 3, -1, 2, 1).reshape(2, 3), axis=1),
    Case("Compress", image(), np.array([True, False, True]), axis=2),
    Case("GatherND", X(2, 3, 4), ints(1, 1, 0, 2).reshape(2, 2, 1), batch_dims=1),
    Case("ScatterND", X(3, 2, 2), ints(2, 1, 0, 0).reshape(2, 2), X(2, 2)),
    Case("ScatterND", X(3, 2), ints(2, 2).reshape(2, 1), X(2, 2), reduction="add"),
    Case("ScatterElements", X(3, 4), ints(0, 2, 3, 1).reshape(2, 2), X(2, 2), axis=1),
    resize("nearest", "asymmetric", (10, 9), nearest_mode="floor"),
    resize("linear", "half_pixel", (9, 4)),
    resize("linear", "align_corners", (7, 11)),
    resize("linear", "tf_crop_and_resize", (6, 6)),
    resize("cubic", "pytorch_half_pixel", (3, 8), antialias=1, exclude_outside=1),
]

WINDOWS = [
    {"kernel_shape": [2, 2], "strides": [2, 2]},
    {"kernel_shape": [3, 3], "strides": [2, 1], "pads": [1, 0, 1, 2]},
    {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [2, 2], "dilations": [2, 2], "pads": [1, 1, 1, 1]},
    {"kernel_shape": [3, 2], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
]

ANGLES = np.random.default_rng(0).uniform(-1, 1, (2, 7, 3)).astype(np.float32)
GATES = X(2, 3, 2, low=-1, high=0), X(2, 3, 1, low=0, high=0.5)
HEADS = {"q_num_heads": 4, "kv_num_heads": 2}
PARTLY_INTERLEAVED = {"rotary_embedding_dim": 6, "interleaved": 1}

LAYERS = [
    Case("Conv", image(), X(3, 4, 3, 3), X(3), pads=[1, 1, 1, 1]),
    Case("Conv", image(), X(3, 4, 3, 2), strides=[2, 3], pads=[0, 1, 2, 0]),
    Case("Conv", image(), X(6, 2, 2, 2), X(6), group=2, dilations=[2, 3]),
    Case("Conv", image(), X(4, 1, 3, 3), X(4), group=4, strides=[2, 2], auto_pad="SAME_UPPER"),
    Case("Conv", X(2, 3, 9), X(4, 3, 3), X(4), strides=[2]),
    Case("ConvTranspose", image(), X(4, 3, 2, 2), X(3), strides=[2, 2]),
    Case("ConvTranspose", image(), X(4, 2, 3, 2), group=2, dilations=[1, 2], pads=[1, 0, 0, 1]),
    Case("ConvTranspose", X(2, 3, 4), X(3, 2, 3), X(2), strides=[3], output_padding=[1]),
    Case("Gemm", X(3, 4), X(5, 4), X(5), transB=1),
    Case("Gemm", X(4, 3), X(4, 5), X(3, 1), transA=1, alpha=0.5, beta=2.0),
    *(
        Case("MatMul", X(*left), X(*right))
        for left, right in [
            ((3, 4), (4, 5)),
            ((2, 3, 4), (4, 5)),
            ((2, 1, 3, 4), (3, 4, 2)),
            ((3, 4), (4,)),
            ((4,), (2, 4, 3)),
        ]
    ),
    *(Case(op, image(), **window) for op in ["MaxPool", "AveragePool"] for window in WINDOWS),
    *(Case("AveragePool", image(), count_include_pad=1, **window) for window in WINDOWS[1:3]),
    *(Case(op, X(2, 3, 7), kernel_shape=[3], strides=[2]) for op in ["MaxPool", "AveragePool"]),
    Case("Einsum", X(2, 3, 4), X(4, 2, 3), equation="abc,cde->abde"),
    Case("Einsum", X(2, 3, 2, 4), X(2, 5, 2, 4), equation="aecd,abcd->acbe"),
    Case("Einsum", X(2, 3, 3), X(4), equation="...ii,j->j..."),
    Case("GlobalAveragePool", image()),
    Case("GlobalMaxPool", image()),
    Case("GlobalLpPool", image(), p=3),
    *(Case("LpPool", image(), **window) for window in WINDOWS[1:3]),
    # A batch of 8 is normalized by its own statistics, and a smaller one by the running ones.
    *(batch_norm(batch, *shape) for batch in [2, 8] for shape in [(3,), (3, 2, 2)]),
    Case("LayerNormalization", X(2, 3, 5), X(5), X(5)),
    Case("LayerNormalization", X(2, 3, 4), X(3, 4), axis=1),
    Case("RMSNormalization", X(2, 3, 4), X(3, 4), axis=1),
    Case("Attention", X(2, 4, 3, 2), X(2, 2, 5, 2), X(2, 2, 5, 3), is_causal=1),
    Case("Attention", *[X(2, 3, 4)] * 3, np.eye(3) == 0, q_num_heads=2, kv_num_heads=2),
    Case("Attention", *[X(2, 2, 3, 2)] * 3, None, *[X(2, 2, 4, 2)] * 2, softcap=2.0, outputs=4),
    Case("LinearAttention", X(2, 3, 8), *[X(2, 3, 4)] * 2, None, *GATES, **HEADS, outputs=2),
    Case("RotaryEmbedding", image(), *ANGLES, ints(*range(10)).reshape(2, 5) % 7),
    Case("RotaryEmbedding", X(1, 7, 16), *ANGLES[:, None], num_heads=2, **PARTLY_INTERLEAVED),
    Case("InstanceNormalization", image(), X(4), X(4)),
    Case("GroupNormalization", image(), X(4), X(4), num_groups=2),
    Case("LRN", image(), size=3, alpha=0.5),
    *map(recurrent, range(45)),
    Case("Dropout", X(4, 6), FLOAT(0.4), np.bool_(True)),
]

REGIONS = reals(0.3, 1, 9, 7.5, -3, -2, 5, 14, 4, 4, 4.5, 5).reshape(3, 4)

SAMPLING = [
    *(
        Case("GridSample", image(), X(2, 3, 2, 2, low=-1.3, high=1.4), **settings)
        for settings in [
            {},
            {"padding_mode": "border", "align_corners": 1},
            {"padding_mode": "reflection", "mode": "cubic"},
        ]
    ),
    Case("GridSample", X(1, 2, 3, 2, 4), X(1, 2, 1, 2, 3, low=-0.9, high=0.8)),
    Case("GridSample", image(), ANGLES[:, :6].reshape(2, 3, 3, 2), mode="nearest"),
    Case("AffineGrid", X(2, 2, 3), ints(2, 1, 3, 4)),
    *(
        Case("RoiAlign", image(), REGIONS, ints(1, 0, 1), spatial_scale=0.5, **settings)
        for settings in [{"output_height": 2}, {"output_width": 3, "sampling_ratio": 2}]
    ),
    Case("DFT", X(2, 6, 2), np.int64(37)),
    Case("DFT", X(2, 6, 3, 1), None, np.int64(1), onesided=1),
    Case("DFT", X(2, 4, 2), inverse=1, onesided=1),
    Case("STFT", X(2, 20, 1), np.int64(3), reals(0.2, 0.7, 1, 0.9, 0.5, 0.1)),
]

TABLES = [
    Case("ai.onnx.ml.Scaler", X(3, 2), offset=[1.0, -2.0], scale=[0.5, 3.0]),
    *(Case("ai.onnx.ml.Normalizer", X(3, 4, low=-1), norm=norm) for norm in ["MAX", "L1", "L2"]),
    Case("ai.onnx.ml.Imputer", X(3, 2), imputed_value_floats=[1.0], replaced_value_float=np.nan),
    Case("ai.onnx.ml.ArrayFeatureExtractor", X(3, 4), ints(3, 0, 3)),
    Case("ai.onnx.ml.FeatureVectorizer", X(3, 4), X(3, 1), inputdimensions=[3, 2]),
    Case("ai.onnx.ml.ZipMap", X(3, 2), classlabels_int64s=[0, 1]),
]

CASES = ELEMENTWISE + ALONG_AXES + MOVEMENT + LAYERS + SAMPLING + TABLES


class Probe:
    """The loss is a fixed random combination of the elements of the case's outputs.

    The first operand to differentiate is a parameter plus an input of zeros, so that the operator
    sees an activation. With `convolved` it then goes through a convolution, which changes its
    layout in memory.
    """

    def __init__(self, case, convolved):
        rng = np.random.default_rng(0)
        drawn = {name: x.draw(rng) for name, x in case.operands.items() if isinstance(x, X)}
        constants = {name: np.asarray(x) for name, x in case.operands.items() if name not in drawn}
        first = next(iter(drawn))
        self.values = {name.replace(first, "offset"): x for name, x in drawn.items()}
        inputs = {"zeros": np.zeros_like(drawn[first])}
        # An Add here could be taken for the input's normalization, which does not train.
        nodes = [helper.make_node("Sum", ["zeros", "offset"], ["sum" if convolved else first])]
        if convolved:
            channels = drawn[first].shape[1]
            constants["identity"] = np.eye(channels, dtype=np.float32)[:, :, None, None]
            nodes.append(helper.make_node("Conv", ["sum", "identity"], [first]))
        graph = make_model([*nodes, case.node()], inputs, self.values | constants, case.outputs)
        self.model, self.batch = Model(graph, threads=1), Batch(inputs)

        self.function = ffi.callback("tn_loss_function", combine_elements)
        names = [ffi.new("char[]", name.encode()) for name in case.outputs]
        losses = [options("tn_loss_options", function=self.function, tensor=n) for n in names]
        chosen = options("tn_trainer_options", loss=losses[0], steps=1)
        self.trainer = create("tn_trainer", lib.tn_trainer_new, self.model.handle, chosen)
        for loss in losses[1:]:
            check(lib.tn_trainer_add_loss(self.trainer, loss))

    def loss(self):
        loss = ffi.new("double *")
        check(lib.tn_trainer_forward(self.trainer, self.batch.handle, loss))
        return loss[0]

    def gradients(self):
        self.loss()
        check(lib.tn_trainer_backward(self.trainer))
        found = {name: np.empty_like(x) for name, x in self.values.items()}
        for name, out in found.items():
            check(lib.tn_trainer_get_gradient(self.trainer, name.encode(), floats(out), out.size))
        # Dropout draws a new mask for each batch that is waiting for an update.
        check(lib.tn_trainer_clear_gradients(self.trainer))
        return found

    def slope(self, name, index):
        losses = []
        for step in (STEP, -STEP):
            moved = self.values[name].copy()
            moved.flat[index] += step
            self.model.set_values(name, moved)
            losses.append(self.loss())
        self.model.set_values(name, self.values[name])
        return (losses[0] - losses[1]) / (2 * STEP)


def combine_elements(tensor, _batch, loss, gradient, _payload):
    elements = to_array(tensor).ravel()
    weights = np.random.default_rng(1).standard_normal(elements.size, np.float32)
    loss[0] = elements.astype(np.float64) @ weights
    if gradient:
        ffi.memmove(gradient, weights, weights.nbytes)
    return lib.TN_OK


def check_gradients(case, convolved):
    probe = Probe(case, convolved)
    for name, gradient in probe.gradients().items():
        # Half of the probes are where the gradient is largest, since most of it may be zero.
        largest = np.argsort(-np.abs(gradient), axis=None)[: PROBES // 2]
        anywhere = np.random.default_rng(2).permutation(gradient.size)[: PROBES // 2]
        indices = np.union1d(largest, anywhere) if gradient.size > PROBES else range(gradient.size)
        slopes = np.array([probe.slope(name, index) for index in indices])
        assert slopes.any(), f"the loss does not depend on {name}"
        tolerance = 1e-3 * np.abs(slopes).max()
        np.testing.assert_allclose(gradient.flat[indices], slopes, 1e-3, tolerance, err_msg=name)


def takes_an_image(case):
    first = case.operands["x0"]
    return isinstance(first, X) and len(first.shape) == 4


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_gradient(case):
    check_gradients(case, convolved=False)


@pytest.mark.parametrize("case", list(filter(takes_an_image, CASES)), ids=repr)
def test_gradient_after_a_convolution(case):
    check_gradients(case, convolved=True)


def test_every_operator_is_checked_or_has_no_gradient():
    checked = {case.op for case in CASES} | {"If", "Loop", "Scan"}  # In test_control_flow.py.
    assert not checked & NO_GRADIENT
    assert checked | NO_GRADIENT == set(OPERATORS)
