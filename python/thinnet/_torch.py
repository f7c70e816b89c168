"""PyTorch's side of from_torch()."""

import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from inspect import Parameter, signature
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import onnx
import torch
from onnx.helper import make_node
from torch.utils._pytree import tree_leaves

from ._layouts import transposes_of
from ._places import Export, Padding
from ._tensors import Array
from ._torch_dropout import dropping
from ._torch_weights import as_floats, in_mode, plain_weights
from .errors import UnsupportedError


def constant(name: str, values: Any) -> Any:
    return make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(np.array(values)))


def look_up_around(lookup: Any, index: int, row: Any) -> list[Any]:
    """Nodes that take one row from a constant, so that neither training nor pruning reaches it."""
    result = lookup.output[0]
    ids, at, axis, fixed, found, column, rest = (
        f"{result}/padding/{part}"
        for part in ("ids", "index", "axis", "row", "found", "column", "others")
    )
    return [
        make_node("Gather", lookup.input, [rest], lookup.name),
        constant(at, np.int64(index)),
        constant(axis, np.array([-1], np.int64)),
        constant(fixed, row if row.any() else row[0]),
        make_node("Cast", lookup.input[1:], [ids], to=onnx.TensorProto.INT64),
        make_node("Equal", [ids, at], [found]),
        make_node("Unsqueeze", [found, axis], [column]),
        make_node("Where", [column, fixed, rest], [result], f"{lookup.name}/padding"),
    ]


def keep_padding_rows(module: Any, graph: Any) -> Padding:
    """A table that another layer shares is left as it is, since that layer trains the row."""
    others = (node for node in graph.node if node.op_type not in ("Gather", "Identity", "Shape"))
    shared = {name for node in others for name in node.input}
    tables = {
        f"{name}.weight".lstrip("."): part
        for name, part in module.named_modules(remove_duplicate=False)
        if isinstance(part, torch.nn.Embedding)
        if part.padding_idx is not None and part.weight.requires_grad
    }
    nodes, padding = [], {}
    for node in graph.node:
        if node.op_type == "Gather" and (name := node.input[0]) in tables.keys() - shared:
            index = tables[name].padding_idx
            row = tables[name].weight[index]
            nodes += look_up_around(node, index, row.numpy(force=True))
            padding[name] = index, as_floats(row)
        else:
            nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
    return padding


def arguments_of(module: Any) -> Mapping[str, Parameter]:
    try:
        return signature(module.forward).parameters
    except ValueError:  # A traced module has none.
        return {}


def as_arguments(module: Any, inputs: dict[str, Array]) -> Any:
    """By keyword if the module knows the names, and else in order."""
    device = next((parameter.device for parameter in module.parameters()), None)
    tensors = {name: torch.as_tensor(array, device=device) for name, array in inputs.items()}
    is_known = tensors.keys() <= arguments_of(module).keys()
    return tensors if is_known else tuple(tensors.values())


class Inputs(NamedTuple):
    placed: tuple[Any, ...]
    named: dict[str, Any]
    names: list[str]  # Of the export's inputs.


def inputs_of(module: Any, example: Any) -> Inputs:
    named = dict(example) if isinstance(example, Mapping) else {}
    placed = () if named else tuple(example) if isinstance(example, tuple | list) else (example,)
    accepted = arguments_of(module)
    declared = [name for name, p in accepted.items() if p.kind == p.POSITIONAL_OR_KEYWORD]
    if not named:
        names = [declared[i] if i < len(declared) else f"input_{i}" for i in range(len(placed))]
        return Inputs(placed, {}, names)
    names = [name for name in declared if name in named]  # Tracing orders them as forward() does.
    names += [name for name in named if name not in names]
    return Inputs((), {name: named[name] for name in names}, names)


def trace(module: Any, inputs: Inputs, path: Path) -> None:
    """Folding constants would merge batch norm into the convolutions and lose the names."""
    torch.onnx.export(
        module,
        inputs.placed,
        path,
        kwargs=inputs.named,
        input_names=inputs.names,
        dynamic_axes={name: {0: "batch"} for name in inputs.names},
        dynamo=False,
        do_constant_folding=False,
        training=torch.onnx.TrainingMode.PRESERVE,
    )


def capture(module: Any, inputs: Inputs, path: Path) -> None:
    """With the dynamo exporter, whose optimizer would also fold. It takes a batch of one to be
    fixed, which thinnet can still run at any size."""
    batches = torch.export.ShapesCollection()
    for tensor in tree_leaves((inputs.placed, inputs.named)):
        if isinstance(tensor, torch.Tensor) and tensor.ndim:
            batches[tensor] = {0: torch.export.Dim.AUTO}
    program = torch.export.export(module, inputs.placed, inputs.named, dynamic_shapes=batches)
    torch.onnx.export(program, f=path, input_names=inputs.names, optimize=False, verbose=False)


def write(module: Any, inputs: Inputs, path: Path) -> None:
    """Tracing is many times quicker. But it lacks the newer operators, such as RMSNorm's, and it
    breaks code that takes sizes for integers."""
    # Its log would print the whole graph with the failure.
    no_log = patch.object(torch._C, "_jit_set_onnx_log_enabled", create=True)
    try:
        with no_log, dropping(module, inputs.placed, inputs.named):
            trace(module, inputs, path)
        return
    except Exception as error:
        failure = error
    with in_mode(module, training=False), torch.no_grad():
        module(*inputs.placed, **inputs.named)  # A module or example that is at fault says so here.
    if not find_spec("onnxscript"):
        raise UnsupportedError(
            f"PyTorch cannot trace this module: {failure}\n"
            "  Its other exporter may manage, and needs `pip install onnxscript`."
        ) from failure
    with dropping(module, inputs.placed, inputs.named):
        capture(module, inputs, path)


def export(module: Any, example: Any, path: Path) -> Export:
    with plain_weights(module), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        write(module, inputs_of(module, example), path)
        proto = onnx.load(path, load_external_data=False)
        padding = keep_padding_rows(module, proto.graph)
    proto.producer_name = "thinnet"  # Tensors that layers share are then taken as shared.
    onnx.save(proto, path)
    return Export(transposes_of(proto.graph), padding)
