"""ONNX's own test cases, for every operator that thinnet has."""

import functools
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from binding import Model, ThinnetError, check, lib
from onnx import TensorProto, numpy_helper
from operator_cases import OPERATORS

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
SUITES = ["node", "pytorch-converted", "pytorch-operator", "simple"]
OLDEST_OPSET = 7

TYPES = {
    getattr(TensorProto, name)
    for name in ["FLOAT", "DOUBLE", "FLOAT16", "BOOL"]
    + [f"{sign}INT{bits}" for sign in ["", "U"] for bits in [8, 16, 32, 64]]
}

# The operands that thinnet needs while planning. The cases feed them, so they become initializers.
STATIC = {
    "ConstantOfShape": [0],
    "CumSum": [1],
    "Dropout": [1, 2],
    "Expand": [1],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "Unsqueeze": [1],
} | {name: [1] for name in OPERATORS if name.startswith("Reduce")}

# Cases beyond a limit that docs/operators.md states. Each must be refused as unsupported.
REFUSED = {
    r"test_attention_\w*(past|padded_kv|qk_matmul|softcap)\w*(?<!_expanded)": "cache|score|cap",
    r"test_maxpool_2d_uint8": "only in float32",
    r"test_maxpool_with_argmax_\w+": "[Ii]ndices",
}

# Cases whose expected numbers thinnet does not aim for.
DIFFERENT = {
    r"test_resize_downsample_scales_\w+_align_corners": "aligns to a fractional output size",
    r"test_training_dropout(_default)?(_mask)?": "drops in inference, by NumPy's random numbers",
}


def matches(rules, name):
    return next((reason for pattern, reason in rules.items() if re.fullmatch(pattern, name)), None)


def element_types(graph):
    for port in [*graph.input, *graph.output]:
        yield port.type.tensor_type.elem_type  # Undefined for sequences and optionals.
    for node in graph.node:
        yield from (a.i for a in node.attribute if a.name == "to")
        yield from (a.t.data_type for a in node.attribute if a.HasField("t"))


def operators_of(model):
    return {node.op_type if node.domain == "" else node.domain for node in model.graph.node}


def is_beyond_thinnet(model):
    opset = max(entry.version for entry in model.opset_import if entry.domain == "")
    return opset < OLDEST_OPSET or not set(element_types(model.graph)) <= TYPES


@functools.cache
def load(folder):
    return onnx.load(folder / "model.onnx")


FOLDERS = [path.parent for suite in SUITES for path in sorted((DATA / suite).glob("*/model.onnx"))]
OURS = [folder for folder in FOLDERS if operators_of(load(folder)) <= set(OPERATORS)]
BEYOND = [folder for folder in OURS if is_beyond_thinnet(load(folder))]
CASES = sorted(set(OURS) - set(BEYOND))


def read_tensors(folder, prefix, names):
    paths = {name: folder / f"{prefix}_{i}.pb" for i, name in enumerate(names)}
    return {name: numpy_helper.to_array(onnx.load_tensor(path)) for name, path in paths.items()}


def static_tensors(graph):
    names = set()
    for node in reversed(graph.node):
        if names & set(node.output) and node.op_type not in ("Shape", "Size"):
            names |= set(node.input)
        names |= {name for i, name in enumerate(node.input) if i in STATIC.get(node.op_type, [])}
    return names


def with_initializers(model, arrays):
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    del changed.graph.input[:]
    changed.graph.input.extend(port for port in model.graph.input if port.name not in arrays)
    changed.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    return changed


def compare(actual, expected, half):
    """`half` says that the expected numbers went through float16, which thinnet widens."""
    assert actual.shape == expected.shape
    assert actual.dtype == (np.float32 if expected.dtype == np.float16 else expected.dtype)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3 if half else 1e-5)


def run_case(folder, stored):
    model = load(folder)
    graph = model.graph
    initializers = {tensor.name for tensor in graph.initializer}
    names = [port.name for port in graph.input if port.name not in initializers]
    fixed = static_tensors(graph) | set(names[1:] if stored else [])
    for data in sorted(folder.glob("test_data_set_*")):
        inputs = read_tensors(data, "input", names)
        constants = {name: inputs.pop(name) for name in names if name in fixed}
        outputs = Model(with_initializers(model, constants), threads=1).run(inputs)
        for name, expected in read_tensors(data, "output", [o.name for o in graph.output]).items():
            compare(outputs[name], expected, TensorProto.FLOAT16 in element_types(graph))


@pytest.mark.parametrize("stored", [False, True], ids=["fed", "stored"])
@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(folder, stored):
    """Operands after the first are fed as inputs, or stored in the file as weights are."""
    if reason := matches(DIFFERENT, folder.name):
        pytest.skip(reason)
    if message := matches(REFUSED, folder.name):
        with pytest.raises(ThinnetError, match=message) as refusal:
            run_case(folder, stored)
        assert refusal.value.status == lib.TN_ERROR_UNSUPPORTED
    else:
        run_case(folder, stored)


@pytest.mark.parametrize("folder", BEYOND, ids=lambda folder: folder.name)
def test_another_type_or_an_older_opset_is_refused(folder):
    with pytest.raises(ThinnetError) as refusal:
        model = Model(folder / "model.onnx")
        check(lib.tn_model_check(model.handle))
    assert refusal.value.status == lib.TN_ERROR_UNSUPPORTED


def test_every_operator_has_a_case_that_must_pass():
    held = [folder for folder in CASES if not matches(REFUSED | DIFFERENT, folder.name)]
    assert set().union(*(operators_of(load(folder)) for folder in held)) == set(OPERATORS)


@pytest.mark.parametrize("pattern", REFUSED | DIFFERENT)
def test_every_exception_is_needed(pattern):
    assert any(re.fullmatch(pattern, folder.name) for folder in CASES)
