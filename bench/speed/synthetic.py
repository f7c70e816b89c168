"""Random networks of the usual families, in each form that ONNX Runtime has kernels for."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .samples import Array

WEIGHT_FORMS = {"8 bits": TensorProto.INT8, "4 bits": TensorProto.INT4}
CONVOLUTION_FORMS = ("float", "static", "unfused")
DENSE_FORMS = ("float", "static", "dynamic", *WEIGHT_FORMS)
WIDTHS = (4, 8, 12, 16, 20, 24, 32, 40, 48, 64, 96, 128)
TOKENS = 32

Choice = TypeVar("Choice")


class Network:
    """A graph under construction. One seed gives the same layers in every form."""

    def __init__(self, seed: int, form: str) -> None:
        self.random, self.noise = np.random.default_rng(seed), np.random.default_rng(0)
        self.form, self.block = form, self.pick(16, 32, 32, 64, 128)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[str] = []
        self.feed: dict[str, Array] = {}
        self.rounded: dict[str, str] = {}
        self.ranged: dict[str, list[str]] = {}

    def pick(self, *choices: Choice) -> Choice:
        return choices[self.random.integers(len(choices))]

    def input(self, name: str, values: Array, shape: Sequence[int | str] = ()) -> str:
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        self.inputs.append(
            helper.make_tensor_value_info(name, kind, ["batch", *(shape or values.shape[1:])])
        )
        self.feed[name] = values
        return name

    def floats(self, *shape: int) -> Array:
        return self.noise.random(shape, np.float32) - np.float32(0.5)

    def constant(self, values: Any, kind: Any = np.float32) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, kind), name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def indexed(self, operator: str, x: str, *lists: Any) -> str:
        return self.node(operator, x, *(self.constant(numbers, np.int64) for numbers in lists))

    def on_grid(self, x: str, enters_layer: bool = False) -> str:
        is_rounded = self.form == "static" or (self.form == "unfused" and enters_layer)
        if is_rounded and x not in self.rounded:
            grid = self.constant(0.05), self.constant(0, np.uint8)
            y = self.node("DequantizeLinear", self.node("QuantizeLinear", x, *grid), *grid)
            self.rounded[x] = self.rounded[y] = y
        return self.rounded.get(x, x)

    def codes(self, shape: Sequence[int], kind: Any = np.int8) -> str:
        return self.constant(self.noise.integers(-63, 64, shape, kind), kind)

    def weight(self, shape: Sequence[int], axis: int) -> str:
        """`axis` counts the outputs."""
        size = (shape[axis] / np.prod(shape)) ** 0.5
        if self.form == "float":
            return self.constant(self.floats(*shape) * np.float32(size))
        if self.form in ("static", "unfused"):
            kind = np.int8 if self.form == "static" else np.int16  # No kernel takes the second.
            codes = self.codes(shape, kind)
            grid = np.full(shape[axis], size / 128), np.zeros(shape[axis])
            scale, zero = self.constant(grid[0]), self.constant(grid[1], kind)
            return self.node("DequantizeLinear", codes, scale, zero, axis=axis)
        bits, name = int(self.form[0]), f"c{len(self.constants)}"
        packed = self.noise.bytes(-(-shape[0] * shape[1] * bits // 8))
        self.constants.append(
            helper.make_tensor(name, WEIGHT_FORMS[self.form], shape, packed, True)
        )
        scale = self.constant(np.full((-(-shape[0] // self.block), shape[1]), size / 2**bits))
        return self.node("DequantizeLinear", name, scale, axis=0, block_size=self.block)

    def dynamic_product(self, x: str, inputs: int, outputs: int) -> str:
        if x not in self.ranged:
            self.ranged[x] = [f"{x}_{part}" for part in ("codes", "scale", "zero")]
            self.nodes.append(helper.make_node("DynamicQuantizeLinear", [x], self.ranged[x]))
        codes, scale, zero = self.ranged[x]
        sums = self.node("MatMulInteger", codes, self.codes((inputs, outputs)), zero)
        scales = self.node("Mul", scale, self.constant(np.full(outputs, inputs**-0.5 / 128)))
        return self.node("Mul", self.node("Cast", sums, to=TensorProto.FLOAT), scales)

    def dense(self, x: str, inputs: int, outputs: int, has_bias: bool = True) -> str:
        if self.form == "dynamic":
            y = self.dynamic_product(x, inputs, outputs)
        else:
            y = self.node("MatMul", self.on_grid(x, True), self.weight((inputs, outputs), 1))
        return self.node("Add", y, self.constant(self.floats(outputs))) if has_bias else y

    def convolve(
        self, x: str, inputs: int, outputs: int, window: Sequence[int], after: str = "", **more: Any
    ) -> str:
        weight = self.weight((outputs, inputs // more.get("group", 1), *window), 0)
        y = self.node(
            "Conv", self.on_grid(x, True), weight, pads=[w // 2 for w in window] * 2, **more
        )
        if after == "Relu":
            return self.on_grid(self.node("Relu", y))
        y = self.on_grid(y)
        if after == "Swish":
            return self.on_grid(self.node("Mul", y, self.on_grid(self.node("Sigmoid", y))))
        return self.on_grid(self.node(after, y)) if after else y

    def model(self) -> onnx.ModelProto:
        outputs = [helper.make_tensor_value_info(y, TensorProto.FLOAT, None) for y in self.outputs]
        graph = helper.make_graph(self.nodes, "random", self.inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def perceptron(n: Network) -> str:
    width, rows = n.pick(6, 16, 40, 128, 784), n.pick(1, 1, 1, 4, 64)
    x, widest = n.input("x", n.floats(1, rows, width)), n.pick(16, 64, 256, 1024)
    for _ in range(n.pick(1, 2, 4, 8)):
        outputs = widest // n.pick(1, 1, 2)
        x, width = n.node("Relu", n.dense(x, width, outputs)), outputs
    return x


def plain_convolutions(n: Network) -> str:
    side, width = n.pick(14, 28, 28, 32, 64), n.pick(1, 3)
    x = n.input("x", n.floats(1, width, side, side))
    for _ in range(n.pick(1, 2, 3, 4)):
        outputs = n.pick(*WIDTHS, 6, 10, 30)
        x, width = n.convolve(x, width, outputs, [n.pick(1, 3, 3, 5)] * 2, "Relu"), outputs
        if side >= 8 and n.pick(True, True, False):
            x, side = n.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), side // 2
    return n.on_grid(x)


def stem(n: Network, width: int, side: int, after: str) -> str:
    x = n.input("x", n.floats(1, 3, 2 * side, 2 * side))
    return n.convolve(x, 3, width, [n.pick(3, 3, 7)] * 2, after, strides=[2, 2])


def residual_convolutions(n: Network) -> str:
    width, side = n.pick((32, 56), (64, 56), (96, 28), (160, 14), (256, 14), (384, 7), (640, 7))
    x, inner, is_bottleneck = stem(n, width, side, "Relu"), width // n.pick(1, 2), n.pick(0, 1)
    for _ in range(n.pick(1, 2, 3)):
        y = n.convolve(x, width, inner, [1 if is_bottleneck else 3] * 2, "Relu")
        y = n.convolve(y, inner, inner, [3, 3], "Relu") if is_bottleneck else y
        y = n.convolve(y, inner, width, [1 if is_bottleneck else 3] * 2)
        x = n.on_grid(n.node("Relu", n.node("Add", x, y)))
    return n.node("GlobalAveragePool", x)


def separable_convolutions(n: Network) -> str:
    width, side = n.pick((16, 96), (24, 48), (32, 48), (48, 24), (64, 24), (96, 12), (176, 6))
    after, inner = n.pick("Relu", "Swish", "HardSwish"), width * n.pick(1, 2, 4, 6)
    x, is_gated = stem(n, width, side, after), n.pick(True, False)
    for _ in range(n.pick(2, 3, 4)):
        y = n.convolve(x, width, inner, [1, 1], after)
        y = n.convolve(y, inner, inner, [n.pick(3, 5)] * 2, after, group=inner)
        if is_gated:
            gate = n.convolve(n.node("GlobalAveragePool", y), inner, 8, [1, 1], "Relu")
            y = n.on_grid(n.node("Mul", y, n.convolve(gate, 8, inner, [1, 1], "Sigmoid")))
        x = n.on_grid(n.node("Add", x, n.convolve(y, inner, width, [1, 1])))
    return n.node("GlobalAveragePool", x)


def signal_convolutions(n: Network) -> str:
    width = n.pick(16, 64, 192)
    x = n.input("x", n.floats(1, width, n.pick(50, 200, 1000)))
    for _ in range(2):
        x = n.convolve(x, width, width, [n.pick(1, 3, 7)], "Relu")
    return x


def split_heads(n: Network, x: str, heads: int, size: int, order: Sequence[int]) -> str:
    """With the sizes computed, as exporters leave them."""
    sizes = [n.indexed("Gather", n.node("Shape", x), axis) for axis in (0, 1)]
    leading = [n.indexed("Unsqueeze", length, [0]) for length in sizes]
    shape = n.node("Concat", *leading, n.constant([heads, size], np.int64), axis=0)
    return n.node("Transpose", n.node("Reshape", x, shape), perm=order)


def attend(n: Network, q: str, k: str, v: str, is_guarded: bool, is_integer: bool = False) -> str:
    operand = n.on_grid if is_integer else str
    scores = n.node("Mul", n.node("MatMul", operand(q), operand(k)), n.constant(0.125))
    shares = n.node("Softmax", scores)
    if is_guarded:
        shares = n.node("Where", n.node("IsNaN", shares), n.constant(0), shares)
    mixed = n.node("Transpose", n.node("MatMul", operand(shares), operand(v)), perm=[0, 2, 1, 3])
    return n.indexed("Reshape", mixed, [0, 0, -1])


def root_mean_square_norm(n: Network, x: str, width: int) -> str:
    mean = n.indexed("ReduceMean", n.node("Pow", x, n.constant(2)), [-1])
    root = n.node("Sqrt", n.node("Add", mean, n.constant(1e-5)))
    return n.node("Mul", n.node("Div", x, root), n.constant(n.floats(width)))


def layer_norm(n: Network, x: str, width: int, is_spelled_out: bool) -> str:
    bias = n.constant(n.floats(width))
    if not is_spelled_out:
        return n.node("LayerNormalization", x, n.constant(n.floats(width)), bias)
    centred = n.node("Sub", x, n.indexed("ReduceMean", x, [-1]))
    return n.node("Add", root_mean_square_norm(n, centred, width), bias)


def gelu(n: Network, x: str) -> str:
    curve = n.node("Add", n.node("Erf", n.node("Div", x, n.constant(2**0.5))), n.constant(1))
    return n.node("Mul", n.node("Mul", x, curve), n.constant(0.5))


def encoder(n: Network) -> str:
    width, rows, layers = n.pick(
        (128, 400, 1), (128, TOKENS, 4), (256, 150, 1), (320, TOKENS, 3), (512, 8, 5),
        (512, TOKENS, 3), (896, TOKENS, 2),
    )  # fmt: skip
    size, units = n.pick(32, 64), width * n.pick(1, 2, 8, 8) // 2
    heads = max(width // size // n.pick(1, 1, 2, 4), 1)
    is_spelled_out, is_guarded, is_integer = (n.pick(True, False) for _ in range(3))
    x = n.input("x", n.floats(1, rows, width))
    for _ in range(layers):
        q, k, v = (
            split_heads(n, n.dense(x, width, heads * size), heads, size, order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        y = n.dense(attend(n, q, k, v, is_guarded, is_integer), heads * size, width)
        x = layer_norm(n, n.node("Add", x, y), width, is_spelled_out)
        y = n.dense(gelu(n, n.dense(x, width, units)), units, width)
        x = layer_norm(n, n.node("Add", x, y), width, is_spelled_out)
    return x


def rotate(n: Network, x: str, size: int) -> str:
    low, high = (n.indexed("Slice", x, [a], [a + size // 2], [-1]) for a in (0, size // 2))
    turned = n.node("Concat", n.node("Neg", high), low, axis=-1)
    return n.node("Add", *(n.node("Mul", y, n.constant(n.floats(size))) for y in (x, turned)))


def decoder(n: Network) -> str:
    """One step, with a cache."""
    width, layers, size = *n.pick((128, 8), (256, 6), (512, 6), (768, 4), (1024, 4)), 64
    heads, units, words = width // size, width * n.pick(2, 3), n.pick(1000, 8000)
    tokens = n.input("tokens", np.ones((1, 1), np.int64), ["length"])
    x = n.node("Gather", n.constant(n.floats(100, width)), tokens)
    for layer in range(layers):
        y = root_mean_square_norm(n, x, width)
        q, k, v = (
            split_heads(n, n.dense(y, width, width, False), heads, size, [0, 2, 1, 3])
            for _ in range(3)
        )
        for name, new in (("key", rotate(n, k, size)), ("value", v)):
            past = n.input(
                f"past_{name}{layer}", n.floats(1, heads, TOKENS, size), [heads, "past", size]
            )
            n.outputs.append(n.node("Concat", past, new, axis=2))
        k, v = n.node("Transpose", n.outputs[-2], perm=[0, 1, 3, 2]), n.outputs[-1]
        y = attend(n, rotate(n, q, size), k, v, True)
        x = n.node("Add", x, n.dense(y, width, width, False))
        y = root_mean_square_norm(n, x, width)
        gate, up = (n.dense(y, width, units, False) for _ in range(2))
        y = n.node("Mul", n.node("Mul", gate, n.node("Sigmoid", gate)), up)
        x = n.node("Add", x, n.dense(y, units, width, False))
    return n.dense(x, width, words, False)


def repeat_heads(n: Network, x: str) -> str:
    """As grouped-query attention does, with sizes that the runtime computes in every call."""
    sizes = [n.indexed("Gather", n.node("Shape", x), axis) for axis in range(4)]
    shape = n.node("Concat", *(n.indexed("Unsqueeze", size, [0]) for size in sizes), axis=0)
    is_open = n.node("Equal", shape, n.constant(-1, np.int64))
    return n.node("Expand", x, n.node("Where", is_open, n.constant(1, np.int64), shape))


def gives_output(n: Network, x: str) -> str:
    n.outputs.append(n.node("Neg", x))
    return n.node("Abs", x)


def one_operator(n: Network) -> str:
    """These tell apart the rates of operators that always come together in a whole network."""
    side = n.pick(4, 32, 96)
    steps: list[Callable[[str], str]] = [
        lambda x: n.node("Mul", x, x),
        lambda x: n.node("Tanh", x),
        lambda x: n.node("Softmax", x),
        lambda x: layer_norm(n, x, side, False),
        lambda x: n.node("Where", n.node("IsNaN", x), n.constant(0), x),
        lambda x: n.node("Softmax", n.node("Transpose", x, perm=[0, 1, 3, 2])),
        lambda x: repeat_heads(n, x),
        lambda x: gives_output(n, x),
    ]
    step, x = n.pick(*steps), n.input("x", n.floats(1, min(side, 8), side, side))
    for _ in range(n.pick(4, 16)):
        x = step(n.on_grid(x) if step in steps[:2] else x)  # Only those stand between quantizers.
    return x


Family = Callable[[Network], str]

# Each with its forms, and how many networks are drawn.
FAMILIES: dict[Family, tuple[Sequence[str], int]] = {
    one_operator: (("float", "static"), 48),
    perceptron: ((*DENSE_FORMS, "unfused"), 14),
    plain_convolutions: (CONVOLUTION_FORMS, 30),
    residual_convolutions: (CONVOLUTION_FORMS, 14),
    separable_convolutions: (CONVOLUTION_FORMS, 22),
    signal_convolutions: (CONVOLUTION_FORMS, 5),
    encoder: (DENSE_FORMS, 16),
    decoder: (DENSE_FORMS, 6),
}


def grow(family: Family, seed: int, form: str) -> Network:
    network = Network(seed, form)
    result = family(network)
    network.outputs.insert(0, result)
    return network
