"""Seeded random networks that mix everything that channels are followed through, or are not."""

import numpy as np
from onnx import TensorProto, helper
from random_graphs import GraphBuilder

SIDE = 4


class ChannelGraph(GraphBuilder):
    """A block takes an NCHW tensor and its channels, and gives the same two."""

    def width(self):
        return int(self.random.choice([6, 8, 12, 16]))

    def plain(self, x, c, width=None):
        width = width or self.width()
        x = self.op("Conv", x, self.weight(width, c, 1, 1), self.normal(width))
        return self.op(self.random.choice(["Relu", "Sigmoid", "Softplus", "HardSwish"]), x), width

    def normalized(self, x, c):
        return self.op("PRelu", self.batch_norm(x, c), self.normal(c, 1, 1)), c

    def instance(self, x, c):
        return self.op("InstanceNormalization", x, self.normal(c, mean=1), self.normal(c)), c

    def residual(self, x, c):
        return self.op("Add", x, self.conv(*self.plain(x, c), c)), c

    def dense_block(self, x, c):
        grown, width = self.plain(x, c)
        return self.op("Concat", grown, x, axis=1), c + width

    def doubled(self, x, c):
        return self.op("Concat", x, self.op("Neg", x), x, axis=-3), 3 * c

    def depthwise(self, x, c):
        outputs = c * int(self.random.integers(1, 3))
        return self.conv(x, c, outputs, group=c), outputs

    def grouped(self, x, c):
        return self.conv(*self.plain(x, c, 12), 18, group=int(self.random.choice([2, 3]))), 18

    def excite(self, x, c):
        mean = self.op("ReduceMean", x, [2, 3], keepdims=0)
        hidden = self.op("Relu", self.op("Gemm", mean, self.weight(8, c), transB=1))
        gate = self.op("Sigmoid", self.op("Gemm", hidden, self.weight(8, c), self.normal(c)))
        return self.op("Mul", x, self.op("Reshape", gate, [-1, c, 1, 1])), c

    def keras(self, x, c):
        width = self.width()
        kernel = self.op("Transpose", self.weight(1, 1, c, width), perm=[3, 2, 0, 1])
        x = self.op("Transpose", self.op("Conv", x, kernel), perm=[0, 2, 3, 1])
        for step in ("Sub", "Mul", "Add"):
            x = self.op(step, x, self.normal(1, 1, 1, width, mean=1))
        return self.op("Transpose", x, perm=[0, 3, 1, 2]), width

    def feed_forward(self, x, c):
        x = self.op("Transpose", x, perm=[0, 2, 3, 1])
        hidden = self.op("Add", self.op("MatMul", x, self.weight(c, 16)), self.normal(16))
        x = self.op("Add", x, self.op("MatMul", self.op("Erf", hidden), self.weight(16, c)))
        return self.op("Transpose", x, perm=[0, 3, 1, 2]), c

    def split(self, x, c):
        x, _ = self.plain(x, c, 16)
        parts = [f"{x}_{i}" for i in range(2)]
        if self.random.integers(2):
            self.nodes.append(helper.make_node("Split", [x], parts, axis=1, num_outputs=2))
            return self.op("Mul", *parts), 8
        self.nodes.append(helper.make_node("Split", [x, self.constant([6, 10])], parts, axis=1))
        return self.op("Concat", self.plain(parts[1], 10, 8)[0], parts[0], axis=1), 14

    def chunk(self, x, c):
        """As PyTorch writes it, with bounds computed from the shape."""
        x, _ = self.plain(x, c, 16)
        half = self.op("Div", self.op("Gather", self.op("Shape", x), [1]), [2])
        first, second = self.op("Slice", x, [0], half, [1]), self.op("Slice", x, half, [99], [1])
        return self.op("Concat", second, self.plain(first, 8, 6)[0], axis=1), 14

    def shortcut(self, x, c):
        padded = self.op("Pad", x, [0, 4, 1, 1, 0, 6, 1, 1])
        pooled = self.op("MaxPool", padded, kernel_shape=[3, 3])
        return self.op("Add", pooled, self.conv(x, c, c + 10)), c + 10

    def resized(self, x, c):
        leading = self.op("Slice", self.op("Shape", x), [0], [2])
        sizes = self.op("Concat", leading, [2, 2], axis=0)
        small = self.op("Resize", x, "", "", sizes)
        width = self.width()
        return self.op("ConvTranspose", small, self.weight(c, width, 2, 2), strides=[2, 2]), width

    def restored(self, x, c):
        tokens = self.op("Tanh", self.op("Reshape", x, [0, c, -1]))
        return self.op("Reshape", tokens, self.op("Shape", x)), c

    def offset(self, x, c):
        ones = self.op("Expand", np.float32(0.5), self.op("Shape", x))
        return self.op("Add", x, ones), c

    def gathered(self, x, c):
        rows = self.op("Transpose", x, perm=[2, 0, 1, 3])
        rows = self.op("GatherND", rows, [[3], [1], [1], [0]])
        return self.op(
            "Gather", self.op("Transpose", rows, perm=[1, 2, 0, 3]), [1, 0, 2, 2], axis=3
        ), c

    def tiled(self, x, c):
        return self.op("Tile", x, [1, 2, 1, 1]), 2 * c

    def mixing(self, x, c):
        return self.op("Softmax", x, axis=1), c

    def counting(self, x, c):
        count = self.op("Gather", self.op("Shape", x), 1)
        return self.op("Div", x, self.op("Sqrt", self.op("Cast", count, to=TensorProto.FLOAT))), c

    def rearrange(self, x, split, order, joined):
        x = self.op("Transpose", self.op("Reshape", x, split), perm=order)
        return self.op("Reshape", x, joined)

    def spread(self, x, c):
        x = self.op("Reshape", self.plain(x, c, 8)[0], [-1, 2, 4, SIDE, SIDE])
        return self.op("Reshape", self.op("Tanh", x), [-1, 8, SIDE, SIDE]), 8

    def shuffled(self, x, c):
        groups = int(self.random.choice([2, 3, 4]))
        split = [-1, groups, 24 // groups, SIDE, SIDE]
        x = self.rearrange(self.plain(x, c, 24)[0], split, [0, 2, 1, 3, 4], [-1, 24, SIDE, SIDE])
        return self.conv(x, 24, 12, 1, group=int(self.random.choice([1, 2]))), 12

    def shuffle_units(self, x, c):
        """ShuffleNetV2's, with sizes computed from the shape."""
        x, _ = self.plain(x, c, 32)
        for _ in range(2):
            parts = [f"{x}_{i}" for i in range(2)]
            self.nodes.append(helper.make_node("Split", [x], parts, axis=1, num_outputs=2))
            x = self.op("Concat", parts[0], self.plain(parts[1], 16, 16)[0], axis=1)
            shape = self.op("Shape", x)
            half = self.op("Div", self.op("Gather", shape, [1]), [2])
            split = self.op("Concat", self.op("Gather", shape, [0]), [2], half, [-1], axis=0)
            x = self.rearrange(x, split, [0, 2, 1, 3], shape)
        return x, 32

    def picked(self, x, c):
        x, _ = self.plain(x, c, 24)
        indices = self.random.permutation(24)[:18] - 12
        return self.op("Gather", x, np.int32(np.concatenate([indices, indices[:6]])), axis=-3), 24

    def depth_to_space(self, x, c, mode="DCR"):
        x = self.op("DepthToSpace", self.plain(x, c, 24)[0], blocksize=2, mode=mode)
        return self.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), 6

    def pixel_shuffle(self, x, c):
        return self.depth_to_space(x, c, "CRD")

    def space_to_depth(self, x, c):
        large = self.op("ConvTranspose", x, self.weight(c, 6, 2, 2), strides=[2, 2])
        return self.op("SpaceToDepth", large, blocksize=2), 24

    def spelled_pixel_shuffles(self, x, c):
        """To twice the size and back, each with the channels as the outer or the inner factor."""
        up = [([6, 2, 2], [0, 1, 4, 2, 5, 3]), ([2, 2, 6], [0, 3, 4, 1, 5, 2])]
        down = [[0, 1, 3, 5, 2, 4], [0, 3, 5, 1, 2, 4]]
        factors, order = up[self.random.integers(2)]
        x, _ = self.plain(x, c, 24)
        x = self.rearrange(x, [-1, *factors, SIDE, SIDE], order, [-1, 6, 2 * SIDE, 2 * SIDE])
        split, order = [-1, 8, SIDE, 2, SIDE, 2], down[self.random.integers(2)]
        return self.rearrange(self.conv(x, 6, 8), split, order, [-1, 32, SIDE, SIDE]), 32

    def head(self, x, c):
        features, form = c * SIDE * SIDE, self.random.integers(4)
        batch = self.op("Gather", self.op("Shape", x), [0])
        if self.random.integers(2):
            x = self.op("Transpose", x, perm=[0, 2, 3, 1])
        if form == 0:
            x = self.op("Flatten", x)
        elif form == 1:
            x = self.op("Reshape", x, [-1, features])
        elif form == 2:
            x = self.op("Reshape", x, self.op("Concat", batch, [features], axis=0))
        else:
            product = self.op("ReduceProd", self.op("Shape", x, start=1))
            x = self.op("Reshape", x, self.op("Concat", batch, product, axis=0))
        return self.op("MatMul", x, self.normal(features, 5, deviation=features**-0.5))


FOLLOWED = [
    "plain",
    "normalized",
    "instance",
    "residual",
    "dense_block",
    "doubled",
    "depthwise",
    "grouped",
    "excite",
    "keras",
    "feed_forward",
    "split",
    "chunk",
    "shortcut",
    "resized",
    "restored",
    "offset",
    "gathered",
    "tiled",
    "shuffled",
    "shuffle_units",
    "picked",
    "depth_to_space",
    "pixel_shuffle",
    "space_to_depth",
    "spelled_pixel_shuffles",
]
PINNING = {"mixing": "Softmax", "counting": "Shape", "spread": "Reshape"}


def channel_graph(blocks, seed=0):
    """The blocks stand between two layers whose channels can always go."""
    graph = ChannelGraph(seed)
    x, c = graph.plain(*graph.plain("x", 3, 12), 16)
    for block in blocks:
        x, c = getattr(graph, block)(x, c)
    model = graph.model(["batch", 3, SIDE, SIDE], graph.head(x, c))
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info(model.graph.output[0].name, TensorProto.FLOAT, ["batch", 5])
    )
    return model
