"""Every operator's gradient against central differences, through the public trainer."""

import numpy as np
import pytest
from binding import Batch, Model, check, create, ffi, floats, lib, options, to_array
from onnx import TensorProto, helper
from operator_cases import OPERATORS, Case, ints, make_model, reals

STEP = 2.0**-9
PROBES = 24  # Elements tried in each operand.

NO_GRADIENT = {
    *("And", "Or", "Xor", "Not", "IsInf", "IsNaN"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "ArgMax", "ArgMin"),
    *("Floor", "Ceil", "Round", "Sign", "QuantizeLinear", "DequantizeLinear"),
    "DynamicQuantizeLinear",
    *("Constant", "ConstantOfShape", "OneHot", "Range", "Shape", "Size"),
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


SIGNED = ["Neg", "Abs", "Exp", "Erf", "Sin", "Cos", "Relu", "LeakyRelu", "ThresholdedRelu", "Elu"]
SIGNED += ["Selu", "Sigmoid", "HardSigmoid", "HardSwish", "Swish", "Mish", "Gelu", "Tanh"]
SIGNED += ["Softplus", "Softsign", "Identity", "Flatten", "Transpose"]
REDUCTIONS = ["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"]
FLOAT = np.float32

ELEMENTWISE = [
    *(Case(op, X(2, 3, 4, low=-4, high=4)) for op in SIGNED),
    *(Case(op, positive(3, 4)) for op in ["Sqrt", "Log", "Reciprocal"]),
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
    Case("Gather", X(5, 3), ints(0, 4, 4, -1, 2, 0).reshape(2, 3)),
    Case("Gather", X(2, 4, 3), np.int64(1), axis=1),
    Case("GatherElements", X(3, 4), ints(0, 0, 3, -1, 2, 1).reshape(2, 3), axis=1),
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
    # A batch of 8 is normalized by its own statistics, and a smaller one by the running ones.
    *(batch_norm(batch, *shape) for batch in [2, 8] for shape in [(3,), (3, 2, 2)]),
    Case("LayerNormalization", X(2, 3, 5), X(5), X(5)),
    Case("LayerNormalization", X(2, 3, 4), X(3, 4), axis=1),
    Case("RMSNormalization", X(2, 3, 4), X(3, 4), axis=1),
    Case("Attention", X(2, 4, 3, 2), X(2, 2, 5, 2), X(2, 2, 5, 3), is_causal=1),
    Case("Attention", *[X(2, 3, 4)] * 3, np.eye(3) == 0, q_num_heads=2, kv_num_heads=2),
    Case("InstanceNormalization", image(), X(4), X(4)),
    Case("GroupNormalization", image(), X(4), X(4), num_groups=2),
    Case("LRN", image(), size=3, alpha=0.5),
    Case("Dropout", X(4, 6), FLOAT(0.4), np.bool_(True)),
]

CASES = ELEMENTWISE + ALONG_AXES + MOVEMENT + LAYERS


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
    checked = {case.op for case in CASES}
    assert not checked & NO_GRADIENT
    assert checked | NO_GRADIENT == set(OPERATORS)
