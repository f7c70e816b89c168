"""Small transformers, with attention spelled as each exporter and architecture spells it."""

import numpy as np
import onnx
from onnx import TensorProto, helper
from random_graphs import GraphBuilder

HEADS, SIZE, KEY_HEADS = 6, 4, 2
WIDTH = HEADS * SIZE
BATCH_FIRST, HEADS_FIRST = [0, 2, 1, 3], [0, 1, 3, 2]


class AttentionGraph(GraphBuilder):
    """A spelling takes [batch, length, WIDTH], and gives the heads' outputs side by side."""

    def __init__(self, seed=0):
        super().__init__(seed)
        self.inputs = {"x": ["batch", "length", WIDTH], "mask": ["batch", "keys"]}
        self.outputs, self.shared = {}, {}

    def once(self, op_type, *inputs, **attributes):
        """Exporters share what is computed twice, also between layers."""
        key = repr((op_type, inputs, attributes))
        if key not in self.shared:
            self.shared[key] = self.op(op_type, *inputs, **attributes)
        return self.shared[key]

    def size(self, x, axis):
        return self.once("Gather", self.once("Shape", x), [axis])

    def sizes(self, *items):
        if not any(isinstance(item, str) for item in items):
            return self.once("Identity", list(items))
        return self.once("Concat", *(i if isinstance(i, str) else [i] for i in items), axis=0)

    def reshape(self, x, *items):
        return self.op("Reshape", x, self.sizes(*items))

    def turn(self, x, *order):
        return self.op("Transpose", x, perm=order)

    def split(self, x, count, axis):
        parts = [f"{x}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node("Split", [x], parts, axis=axis, num_outputs=count))
        return parts

    def linear(self, x, outputs=WIDTH, inputs=WIDTH):
        weight = self.normal(inputs, outputs, deviation=inputs**-0.5)
        return self.op("Add", self.normal(outputs), self.op("MatMul", x, weight))

    def into_heads(self, x, heads=HEADS, size=SIZE):
        return self.turn(
            self.reshape(x, self.size(x, 0), self.size(x, 1), heads, size), *BATCH_FIRST
        )

    def attend(self, q, k, v, bias=None):
        scores = self.op("Div", self.op("MatMul", q, self.turn(k, *HEADS_FIRST)), SIZE**0.5)
        scores = self.op("Add", scores, bias or self.op("Unsqueeze", "mask", [1, 2]))
        return self.op("MatMul", self.op("Softmax", scores), v)

    def merged(self, x, *sizes):
        return self.reshape(self.turn(x, *BATCH_FIRST), *(sizes or (0, 0, WIDTH)))

    def bert(self, x):
        return self.merged(self.attend(*(self.into_heads(self.linear(x)) for _ in "qkv")))

    def constant_sizes(self, x):
        parts = [self.op("Reshape", self.linear(x), [0, 0, HEADS, -1]) for _ in "qkv"]
        return self.merged(self.attend(*(self.turn(p, *BATCH_FIRST) for p in parts)), 0, 0, -1)

    def timm(self, x):
        batch, length, width = (self.size(x, axis) for axis in range(3))
        fused = self.reshape(self.linear(x, 3 * WIDTH), batch, length, 3, HEADS, SIZE)
        parts = self.split(self.turn(fused, 2, 0, 3, 1, 4), 3, 0)
        heads = self.attend(*(self.op("Squeeze", part, [0]) for part in parts))
        return self.merged(heads, batch, length, width)

    def neox(self, x):
        fused = self.into_heads(self.linear(x, 3 * WIDTH), -1, 3 * SIZE)
        q, k, v = (self.op("Slice", fused, [i * SIZE], [(i + 1) * SIZE], [3]) for i in range(3))
        return self.merged(self.attend(self.rotated(q), self.rotated(k), v))

    def gpt2(self, x):
        rows = self.reshape(x, -1, self.size(x, 2))
        fused = self.op("Gemm", rows, self.normal(WIDTH, 3 * WIDTH), self.normal(3 * WIDTH))
        fused = self.reshape(fused, self.size(x, 0), self.size(x, 1), 3 * WIDTH)
        return self.merged(self.attend(*map(self.into_heads, self.split(fused, 3, 2))))

    def torch(self, x):
        """torch.nn.MultiheadAttention, which stacks the heads of all samples on one axis."""
        x = self.turn(x, 1, 0, 2)
        length, batch = self.size("x", 1), self.size("x", 0)
        stack = self.once("Mul", batch, [HEADS])
        fused = self.turn(self.reshape(self.linear(x, 3 * WIDTH), 0, 0, 3, WIDTH), 2, 0, 1, 3)
        parts = [self.reshape(self.op("Gather", fused, i), length, stack, SIZE) for i in range(3)]
        q, k, v = (self.turn(part, 1, 0, 2) for part in parts)
        mask = self.op("Expand", self.op("Unsqueeze", "mask", [1, 2]), [1, HEADS, 1, 1])
        scores = self.op("MatMul", q, self.turn(k, 0, 2, 1))
        scores = self.op("Add", scores, self.reshape(mask, stack, 1, length))
        heads = self.turn(self.op("MatMul", self.op("Softmax", scores), v), 1, 0, 2)
        return self.turn(self.reshape(heads, length, batch, WIDTH), 1, 0, 2)

    def bart(self, x):
        batch, length = self.size(x, 0), self.size(x, 1)
        stack = self.once("Mul", batch, [HEADS])
        q, k, v = (self.reshape(self.into_heads(self.linear(x)), stack, -1, SIZE) for _ in "qkv")
        scores = self.reshape(self.op("MatMul", q, self.turn(k, 0, 2, 1)), batch, HEADS, length, -1)
        scores = self.op("Add", scores, self.op("Unsqueeze", "mask", [1, 2]))
        weights = self.op("Softmax", self.reshape(scores, stack, length, -1))
        return self.merged(self.reshape(self.op("MatMul", weights, v), batch, HEADS, length, SIZE))

    def einsum(self, x):
        q, k, v = (self.reshape(self.linear(x), 0, 0, HEADS, SIZE) for _ in "qkv")
        weights = self.op("Softmax", self.op("Einsum", q, k, equation="bqhd,bkhd->bhqk"))
        return self.reshape(self.op("Einsum", weights, v, equation="bhqk,bkhd->bqhd"), 0, 0, WIDTH)

    def keras(self, x):
        """It also has the last layer, as that sums over two axes."""
        q, k, v = (
            self.op("Einsum", x, self.normal(WIDTH, HEADS, SIZE), equation="abc,cde->abde")
            for _ in "qkv"
        )
        q = self.op("Add", q, self.normal(HEADS, SIZE))
        weights = self.op("Softmax", self.op("Einsum", k, q, equation="aecd,abcd->acbe"))
        heads = self.op("Einsum", weights, v, equation="acbe,aecd->abcd")
        return self.op("Einsum", heads, self.normal(HEADS, SIZE, WIDTH), equation="abcd,cde->abe")

    def cross(self, x):
        self.inputs["memory"] = ["batch", "keys", 10]
        k, v = (self.into_heads(self.linear("memory", inputs=10)) for _ in "kv")
        return self.merged(self.attend(self.into_heads(self.linear(x)), k, v))

    def biased(self, x):
        """A learned bias for each head, from a table, as in T5 and Swin."""
        buckets = self.op("Cast", self.op("Less", "mask", -1.0), to=TensorProto.INT64)
        bias = self.turn(self.op("Gather", self.normal(2, HEADS), buckets), 0, 2, 1)
        parts = (self.into_heads(self.linear(x)) for _ in "qkv")
        return self.merged(self.attend(*parts, self.op("Unsqueeze", bias, [2])))

    def rotated(self, x):
        half = self.op("Div", self.size(x, 3), [2])
        first, second = self.op("Slice", x, [0], half, [3]), self.op("Slice", x, half, [99], [3])
        turned = self.op("Concat", self.op("Neg", second), first, axis=-1)
        return self.op("Add", self.op("Mul", x, 0.8), self.op("Mul", turned, 0.6))

    def rotary(self, x):
        """With ONNX's own operator."""
        angles = self.random.normal(size=(16, SIZE // 2))
        length = self.op("Squeeze", self.size(x, 1))
        sizes = self.sizes(self.size(x, 0), self.size(x, 1))
        places = self.op("Expand", self.op("Range", 0, length, 1), sizes)
        q, k, v = (self.into_heads(self.linear(x)) for _ in "qkv")
        q, k = (
            self.op("RotaryEmbedding", y, np.cos(angles), np.sin(angles), places) for y in (q, k)
        )
        return self.merged(self.attend(q, k, v))

    def repeated(self, x):
        batch, heads, length, size = (self.size(x, axis) for axis in range(4))
        repeats = HEADS // KEY_HEADS
        wanted = self.sizes(batch, heads, repeats, length, size)
        wanted = self.op("Where", self.op("Equal", wanted, [-1] * 5), [1] * 5, wanted)
        x = self.op("Expand", self.op("Unsqueeze", x, [2]), wanted)
        return self.reshape(x, batch, self.op("Mul", heads, [repeats]), length, size)

    def grouped(self, x, remember=lambda x: x):
        k, v = (self.into_heads(self.linear(x, KEY_HEADS * SIZE), -1) for _ in "kv")
        k, v = self.repeated(remember(self.rotated(k))), self.repeated(remember(v))
        return self.merged(self.attend(self.rotated(self.into_heads(self.linear(x), -1)), k, v))

    def one_key(self, x):
        k, v = (self.into_heads(self.linear(x, SIZE), 1) for _ in "kv")
        return self.merged(self.attend(self.into_heads(self.linear(x)), k, v))

    def cached(self, x, heads=KEY_HEADS):
        past = f"past{len(self.outputs)}"
        self.inputs[past] = ["batch", heads, "past", SIZE]
        present = self.op("Concat", past, x, axis=2)
        self.outputs[present] = ["batch", heads, "keys", SIZE]
        return present

    def grouped_with_cache(self, x):
        return self.grouped(x, self.cached)

    def with_cache(self, x):
        q, k, v = (self.into_heads(self.linear(x)) for _ in "qkv")
        return self.merged(self.attend(q, self.cached(k, HEADS), self.cached(v, HEADS)))

    def averaged(self, x):
        """The mean of the heads' weights is an output, as torch.nn.MultiheadAttention gives it."""
        q, k, v = (self.into_heads(self.linear(x)) for _ in "qkv")
        weights = self.op("Softmax", self.op("MatMul", q, self.turn(k, *HEADS_FIRST)))
        self.outputs[self.op("ReduceMean", weights, [1], keepdims=0)] = ["batch", "length", "keys"]
        return self.merged(self.op("MatMul", weights, v))

    def block(self, x, spelling):
        x = self.op("Add", x, self.linear(getattr(self, spelling)(x)))
        x = self.op("LayerNormalization", x, self.normal(WIDTH, mean=1), self.normal(WIDTH))
        gate, units = self.linear(x, 32), self.linear(x, 32)
        units = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), units)
        return self.op("Add", x, self.linear(units, inputs=32))


# What a group of heads counts: heads, key heads with their queries, or queries of each key head.
SPELLINGS = dict.fromkeys(
    [
        "bert",
        "constant_sizes",
        "timm",
        "neox",
        "gpt2",
        "torch",
        "bart",
        "einsum",
        "cross",
        "biased",
        "one_key",
        "rotary",
    ],
    HEADS,
) | {"grouped": KEY_HEADS, "grouped_with_cache": HEADS // KEY_HEADS}


def transformer(*spellings, seed=0):
    graph, x = AttentionGraph(seed), "x"
    for spelling in spellings:
        x = graph.block(x, spelling)
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in ports]
        for ports in (graph.inputs.items(), ({x: graph.inputs["x"]} | graph.outputs).items())
    )
    whole = helper.make_graph(graph.nodes, "graph", inputs, outputs, graph.initializers)
    opset = helper.make_opsetid("", 23 if "rotary" in spellings else 18)
    model = helper.make_model(whole, opset_imports=[opset], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    return model


def inputs_for(model, batch, length, seed=0):
    past = 3 * any(port.name.startswith("past") for port in model.graph.input)
    sizes = {"batch": batch, "length": length, "past": past, "keys": past + length}
    random = np.random.default_rng(seed)
    return {
        port.name: random.normal(
            size=[sizes.get(d.dim_param, d.dim_value) for d in port.type.tensor_type.shape.dim]
        ).astype(np.float32)
        for port in model.graph.input
    }
