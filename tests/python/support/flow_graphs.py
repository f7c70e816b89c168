"""Seeded random networks with their layers in branches and loops, which nest."""

from onnx import TensorProto, helper
from random_graphs import TangledNetwork


def initializers_of(graph):
    """With those of its subgraphs."""
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            yield from initializers_of(attribute.g)


class FlowNetwork(TangledNetwork):
    """No condition depends on which samples a batch has, so each gives what it would alone."""

    def __init__(self, seed):
        super().__init__(seed)
        self.serial = self.depth = 0

    def name(self, stem):
        self.serial += 1
        return f"{stem}{self.serial}"

    def constant(self, array):
        super().constant(array)
        self.initializers[-1].name = self.name("c")
        return self.initializers[-1].name

    def op(self, op_type, *inputs, outputs=None, **attributes):
        super().op(op_type, *inputs, **attributes)
        node = self.nodes[-1]
        node.output[:] = [self.name(op_type) for _ in range(outputs or 1)]
        node.name = node.output[0]
        return list(node.output) if outputs else node.name

    def subgraph(self, build, *arguments):
        """`arguments` are pairs of a type and a shape. The weights lie inside or outside."""
        nodes, stored = len(self.nodes), len(self.initializers)
        ports = [helper.make_tensor_value_info(self.name("a"), *kind) for kind in arguments]
        self.depth += 1
        results = [helper.make_empty_tensor_value_info(x) for x in build(*(p.name for p in ports))]
        self.depth -= 1
        stored = self.pick(stored, len(self.initializers))
        graph = helper.make_graph(
            self.nodes[nodes:], self.name("g"), ports, results, self.initializers[stored:]
        )
        del self.nodes[nodes:], self.initializers[stored:]
        return graph

    def alike(self, x, c, h, w):
        """Some layers that give the shape back, and that a loop can repeat without growing."""
        if self.depth < 3 and self.between(0, 3) == 0:
            x = self.pick(self.branched, self.looped, self.scanned)(x, c, h, w)
        y, channels = self.pick(self.layer, self.residual, self.dense, self.shuffled)(x, c)
        return self.op("Tanh", self.conv(y, channels, c, 1))

    def condition(self, x, h):
        if self.input_shape[0] == 1 or self.between(0, 1):
            return self.op(
                "Less", self.op("Gather", self.op("Shape", x), 2), h + self.between(0, 1)
            )
        least = self.op("ReduceMin", self.op("Abs", x), keepdims=0)
        return self.op(self.pick("Less", "Greater"), least, -1.0)

    def branched(self, x, c, h, w):
        def branch():
            return [self.op("Identity", x) if self.between(0, 3) == 0 else self.alike(x, c, h, w)]

        condition = self.condition(x, h)
        return self.op(
            "If", condition, then_branch=self.subgraph(branch), else_branch=self.subgraph(branch)
        )

    def looped(self, x, c, h, w):
        def body(trip, _, state):
            state = self.alike(self.pick(state, self.op("Add", state, x)), c, h, w)
            return self.op("Less", trip, self.between(0, 3)), state, self.op("Neg", state)

        ports = (
            (TensorProto.INT64, []),
            (TensorProto.BOOL, []),
            (TensorProto.FLOAT, [None, c, h, w]),
        )
        limits = self.pick([self.between(1, 3), True], ["", True])
        last, every = self.op("Loop", *limits, x, body=self.subgraph(body, *ports), outputs=2)
        return self.pick(last, self.op("ReduceMean", every, [0], keepdims=0))

    def scanned(self, x, c, h, w):
        """A recurrent cell, along the rows or the columns of the image."""

        def body(state, line):
            mixed = self.op("Conv", self.op("Add", state, line), self.weight(c, c, 1))
            state = self.op("Tanh", mixed)
            return state, self.op("Add", state, line)

        axis = self.pick(2, 3, -1)
        return self.op(
            "Scan",
            self.op("ReduceMean", x, [axis], keepdims=0),
            x,
            body=self.subgraph(body, *[(TensorProto.FLOAT, [None, c, w if axis == 2 else h])] * 2),
            num_scan_inputs=1,
            scan_input_axes=[axis],
            scan_output_axes=[axis],
            scan_input_directions=[self.between(0, 1)],
            scan_output_directions=[self.between(0, 1)],
            outputs=2,
        )[1]


def flow_network(seed):
    net = FlowNetwork(seed)
    x, (c, h, w) = "x", net.shapes["x"]
    for _ in range(net.between(1, 3)):
        x, c = net.pick(net.layer, net.activation)(x, c)
        x = net.pick(net.branched, net.branched, net.looped, net.scanned)(x, c, h, w)
    scores = net.op("Gemm", net.op("Flatten", x), net.weight(5, c * h * w), net.normal(5), transB=1)
    model = net.model(net.input_shape, scores)
    shape = [net.input_shape[0], 5]
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(scores, TensorProto.FLOAT, shape))
    return model
