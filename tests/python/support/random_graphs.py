"""Seeded random networks that mix what the planner moves, fuses and overwrites."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class GraphBuilder:
    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.initializers = [], []

    def constant(self, array):
        name = f"c{len(self.initializers)}"
        array = np.asarray(array)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def normal(self, *shape, mean=0.0, deviation=0.3):
        return self.constant(self.random.normal(mean, deviation, shape))

    def weight(self, *shape):
        return self.normal(*shape, deviation=np.prod(shape[1:]) ** -0.5)

    def op(self, op_type, *inputs, **attributes):
        name = f"{op_type}{len(self.nodes)}"
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def conv(self, x, inputs, outputs, kernel=3, **attributes):
        weight = self.weight(outputs, inputs // attributes.get("group", 1), kernel, kernel)
        return self.op("Conv", x, weight, pads=[kernel // 2] * 4, **attributes)

    def batch_norm(self, x, channels):
        variance = self.constant(self.random.uniform(0.5, 2, channels))
        scale, shift = self.normal(channels, mean=1), self.normal(channels)
        return self.op("BatchNormalization", x, scale, shift, self.normal(channels), variance)

    def model(self, input_shape, *outputs):
        graph = helper.make_graph(
            self.nodes,
            "graph",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self.initializers,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model, data_prop=True)


class RandomNetwork(GraphBuilder):
    """Each block takes a channels-first tensor and its channel count, and gives another pair."""

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def layer(self, x, channels):
        outputs = self.pick(channels, 5, 8, 19)
        group = self.pick(1, 1, channels) if outputs == channels else 1
        x = self.conv(x, channels, outputs, self.pick(1, 3), group=group)
        for _ in range(self.random.integers(3)):
            x, _ = self.pick(self.norm, self.per_channel, self.activation)(x, outputs)
        return x, outputs

    def norm(self, x, channels):
        return self.batch_norm(x, channels), channels

    def per_channel(self, x, channels):
        kind = self.pick("Add", "Sub", "Mul", "Div")
        shape = self.pick((channels, 1, 1), (1, channels, 1, 1), ())
        operands = [x, self.constant(self.random.uniform(0.7, 1.4, shape))]
        return self.op(
            kind, *(operands if kind == "Div" else self.pick(operands, operands[::-1]))
        ), channels

    def activation(self, x, channels):
        def gelu():
            gate = self.op("Add", self.op("Erf", self.op("Div", x, 2**0.5)), 1.0)
            return self.op("Mul", self.op("Mul", x, gate), 0.5)

        return self.pick(
            lambda: self.op("Relu", x),
            lambda: self.op("Clip", x, -0.5, 1.5),
            lambda: self.op("Tanh", x),
            lambda: self.op("Mul", x, self.op("Sigmoid", x)),
            lambda: self.op("Mul", self.op("HardSigmoid", x, alpha=1 / 6), x),
            gelu,
        )(), channels

    def residual(self, x, channels):
        branch, depth = x, self.random.integers(3)
        if depth > 0:
            branch = self.conv(branch, channels, channels, self.pick(1, 3))
        if depth > 1:
            branch = self.batch_norm(branch, channels)
        total = self.op("Add", *self.pick([x, branch], [branch, x]))
        return self.pick(self.activation, self.layer)(total, channels)

    def joined(self, x, channels):
        branch, count = self.pick(self.layer, self.activation)(x, channels)
        return self.op("Concat", branch, x, axis=1), count + channels

    def squeeze_excite(self, x, channels):
        gate = self.op("Sigmoid", self.conv(self.op("GlobalAveragePool", x), channels, channels, 1))
        return self.op("Mul", x, gate), channels

    def shuffled(self, x, channels):
        order = [0, *map(int, self.random.permutation([1, 2, 3]))]
        x = self.op("Transpose", x, perm=order)
        axis = int(self.random.integers(1, 4))
        pads = np.zeros((2, 4), np.int64)
        pads[0, axis] = 1
        x = self.pick(
            lambda: self.op("Softmax", x, axis=axis),
            lambda: self.op("Sub", x, self.op("ReduceMean", x, [axis])),
            lambda: self.op("Slice", self.op("Pad", x, pads.ravel()), [0], [-1], [axis]),
            lambda: self.op("Squeeze", self.op("Neg", self.op("Unsqueeze", x, [axis])), [axis]),
        )()
        return self.op("Transpose", x, perm=np.argsort(order).tolist()), channels

    def dense(self, x, channels):
        x = self.op("Transpose", x, perm=[0, 2, 3, 1])
        x = self.op("MatMul", x, self.op("Transpose", self.weight(12, channels)))
        return self.op("Transpose", self.op("Add", x, self.normal(12)), perm=[0, 3, 1, 2]), 12


def random_network(seed):
    """Its input is [1, 6, 5, 4], with the batch size baked in."""
    net = RandomNetwork(seed)
    blocks = [net.layer, net.residual, net.joined, net.squeeze_excite, net.shuffled, net.dense]
    x, channels = net.layer("x", 6)
    for _ in range(net.random.integers(2, 6)):
        x, channels = net.pick(*blocks)(x, channels)
    x = net.op(
        "Gemm", net.op("Reshape", x, [1, -1]), net.weight(3, channels * 20), net.normal(3), transB=1
    )
    return net.model([1, 6, 5, 4], x)


class TangledNetwork(RandomNetwork):
    """Each step takes any earlier image, so tensors have several readers and shapes vary."""

    def __init__(self, seed):
        super().__init__(seed)
        sample = [self.pick(1, 3, 8, 17), self.between(3, 12), self.between(3, 12)]
        self.input_shape = [self.pick(1, "batch"), *sample]
        self.shapes = {"x": sample}

    def between(self, least, most):
        return int(self.random.integers(least, most + 1))

    def window(self, sides, dilated):
        kernel = [self.between(1, min(side, 4)) for side in sides]
        spread = [
            2 if dilated and 2 * k <= side else 1 for k, side in zip(kernel, sides, strict=True)
        ]
        window = {"kernel_shape": kernel, "strides": [self.pick(1, 1, 2, 3) for _ in sides]}
        window["pads"] = [self.between(0, k - 1) for k in 2 * kernel]
        return window | ({"dilations": spread} if dilated else {})

    def windowed(self, x, c, h, w):
        window = self.window((h, w), self.pick(False, False, True))
        group = self.pick(1, 1, c, *(g for g in (2, 3, 4) if c % g == 0))
        outputs = group * (self.pick(4, 7, 16, 32, 40) if group == 1 else self.between(1, 2))
        weight = self.weight(outputs, c // group, *window["kernel_shape"])
        bias = [self.normal(outputs)] * self.between(0, 1)
        x = self.op("Conv", x, weight, *bias, group=group, **window)
        return self.pick(self.norm, self.activation, self.per_channel)(x, outputs)[0]

    def pooled(self, x, c, h, w):
        window = self.window((h, w), False)
        if self.between(0, 1):
            return self.op("MaxPool", x, **window)
        return self.op("AveragePool", x, count_include_pad=self.between(0, 1), **window)

    def enlarged(self, x, c, h, w):
        if h * w > 64:
            return self.op("GlobalMaxPool", x)
        if self.between(0, 1):
            return self.op("Resize", x, "", [1.0, 1, 2, 2], mode=self.pick("nearest", "linear"))
        weight = self.normal(c, self.pick(3, 16), 3, 2, deviation=c**-0.5)
        return self.op("ConvTranspose", x, weight, strides=[2, self.pick(1, 2)], pads=[1, 0, 0, 0])

    def met(self, x, c, h, w):
        """With another image, which is brought to its shape."""
        other = self.pick(*self.shapes)
        channels, *sides = self.shapes[other]
        if sides == [h, w] and self.between(0, 1) and c + channels < 100:
            return self.op("Concat", other, x, axis=1)
        if sides != [h, w]:
            other = self.op("GlobalAveragePool", other)
        if channels != c:
            other = self.conv(other, channels, c, 1)
        kind = self.pick("Add", "Add", "Sub", "Mul", "Max")
        other = self.op("Tanh", other) if kind == "Mul" else other
        return self.op(kind, *self.pick((x, other), (other, x)))

    def tied(self, x, c, h, w):
        """Two layers share a weight."""
        weight = self.weight(c, c, 1, 1)
        return self.op("Conv", self.op("LeakyRelu", self.op("Conv", x, weight)), weight)

    def attended(self, x, c, h, w):
        tokens = self.op("Transpose", self.op("Reshape", x, [0, c, -1]), perm=[0, 2, 1])
        q, v = (self.op("MatMul", tokens, self.normal(c, 8, deviation=c**-0.5)) for _ in range(2))
        scores = self.op("MatMul", q, self.op("Transpose", self.op("Tanh", v), perm=[0, 2, 1]))
        mixed = self.op("MatMul", self.op("Softmax", self.op("Mul", scores, 0.3)), v)
        mixed = self.op("Add", mixed, self.normal(8, deviation=1))
        mixed = self.op("LayerNormalization", mixed, self.normal(8, mean=1), self.normal(8))
        return self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1]), [0, 8, h, w])

    def cut(self, x, c, h, w):
        axis = self.between(1, 3)
        first = self.between(0, (c, h, w)[axis - 1] // 2)
        return self.op("Slice", x, [first], [99], [axis], [self.pick(1, 2)])

    def block(self, x, c, h, w):
        blocks = self.layer, self.residual, self.squeeze_excite, self.shuffled, self.dense
        return self.pick(*blocks)(x, c)[0]

    def grow(self):
        x = self.pick(*[list(self.shapes)[-1]] * 2 * len(self.shapes), *self.shapes)
        steps = [self.windowed, self.block, self.met] * 2
        steps += [self.pooled, self.enlarged, self.tied, self.attended, self.cut]
        y = self.pick(*steps)(x, *self.shapes[x])
        dims = self.model(self.input_shape, y).graph.output[0].type.tensor_type.shape.dim
        self.shapes[y] = [dim.dim_value for dim in dims[1:]]


def tangled_network(seed):
    """It has one or two outputs, and may have branches that lead to neither."""
    net = TangledNetwork(seed)
    for _ in range(net.between(3, 10)):
        net.grow()
    *inner, last = list(net.shapes)[1:]
    weight = net.weight(5, int(np.prod(net.shapes[last])))
    scores = net.op("Gemm", net.op("Flatten", last), weight, net.normal(5), transB=1)
    return net.model(net.input_shape, scores, *[net.pick(*inner)] * net.between(0, 1))
