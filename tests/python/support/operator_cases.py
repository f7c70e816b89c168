"""Small models around one operator, for the tests of operators and their gradients."""

import numpy as np
from binding import lib, text
from onnx import helper, numpy_helper

OPERATORS = [text(lib.tn_operator_name(i)) for i in range(lib.tn_operator_count())]
OPSET = 24


def ints(*numbers):
    return np.array(numbers, np.int64)


def reals(*numbers):
    return np.array(numbers, np.float32)


def make_model(nodes, inputs, initializers, outputs):
    """`inputs` and `initializers` map names to arrays; the outputs' types are left open."""
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    graph = helper.make_graph(
        nodes,
        "case",
        ports,
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in initializers.items()],
    )
    imports = [helper.make_opsetid("", OPSET)]
    if any(node.domain == "ai.onnx.ml" for node in nodes):
        imports.append(helper.make_opsetid("ai.onnx.ml", 1))
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


class Case:
    """One node. An operand of None is left out."""

    def __init__(self, op, *operands, outputs=1, **attributes):
        self.op, self.attributes = op, attributes
        self.names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
        self.operands = {name: x for name, x in zip(self.names, operands, strict=True) if name}
        self.outputs = [f"y{i}" for i in range(outputs)]

    def __repr__(self):
        return "-".join([self.op, *(f"{key}={item}" for key, item in self.attributes.items())])

    def node(self):
        domain, _, op_type = self.op.rpartition(".")
        outputs = self.outputs + ["indices"] * (op_type == "TopK" and len(self.outputs) == 1)
        return helper.make_node(op_type, self.names, outputs, "it", None, domain, **self.attributes)

    def model(self, fed=1):
        """The model and its inputs, which are the first `fed` operands."""
        operands = [(name, np.asarray(x)) for name, x in self.operands.items()]
        inputs = dict(operands[:fed])
        return make_model([self.node()], inputs, dict(operands[fed:]), self.outputs), inputs
