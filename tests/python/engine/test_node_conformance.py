"""ONNX's own test cases, for every operator that thinnet has."""

import re

import numpy as np
import onnx
import pytest
from binding import Model, ThinnetError, check, lib
from node_cases import node_cases
from onnx import TensorProto, numpy_helper
from operator_cases import OPERATORS

SUITES = ["node", "simple"]
OLDEST_OPSET = 7

TYPES = {
    getattr(TensorProto, name)
    for name in ["FLOAT", "DOUBLE", "FLOAT16", "BOOL"]
    + [f"{sign}INT{bits}" for sign in ["", "U"] for bits in [8, 16, 32, 64]]
}

# Cases beyond a limit that docs/operators.md states. Each must be refused as unsupported.
REFUSED = {
    r"test_scan_sum": "form that ONNX dropped",
    r"test_maxpool_2d_uint8": "only in float32",
    r"test_(flexattention_double|groupedmatmul_float64)\w*": "only in float32",
    r"test_maxunpool_export_4d": "1 to 3 spatial axes",
    r"test_scatter\w+_mean_integer": 'reduction "mean"',
}

# Cases whose expected numbers thinnet does not aim for.
DIFFERENT = {
    r"test_resize_downsample_scales_\w+_align_corners": "aligns to a fractional output size",
    r"test_training_dropout(_default)?(_mask)?": "drops in inference, by NumPy's random numbers",
    r"test_averagepool_3d_dilations_large_\w+_1_ceil_mode_is_True": "ONNX Runtime differs too",
    r"test_causal_conv\w+_l0_k3": "convolves an empty signal, which Conv refuses",
    r"test_bernoulli\w*": "expects NumPy's random numbers",
}

# These have no case with numbers to match, and tests of their own.
WITHOUT_CASE = {"Bernoulli", "Multinomial"} | {o for o in OPERATORS if o.startswith("Random")}
WITHOUT_CASE |= {f"ai.onnx.ml.{name}" for name in ["Scaler", "Normalizer", "Imputer", "ZipMap"]}
WITHOUT_CASE |= {"ai.onnx.ml.FeatureVectorizer", "ai.onnx.ml.OneHotEncoder"}

# Read as graphs of other operators.
EXPANDED = {"CausalConvWithState", "Expm1", "GeGLU", "GroupedMatMul", "Log1p", "SwiGLU"}
EXPANDED |= {"ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"}
KNOWN = set(OPERATORS) | EXPANDED


def matches(rules, name):
    return next((reason for pattern, reason in rules.items() if re.fullmatch(pattern, name)), None)


def element_types(graph):
    for port in [*graph.input, *graph.output]:
        yield port.type.tensor_type.elem_type  # Undefined for sequences and optionals.
    for node in graph.node:
        yield from (a.i for a in node.attribute if a.name == "to")
        yield from (a.t.data_type for a in node.attribute if a.HasField("t"))


def operators_of(model):
    return {f"{node.domain}.{node.op_type}".lstrip(".") for node in model.graph.node}


def is_beyond_thinnet(model):
    too_old = any(e.version < OLDEST_OPSET for e in model.opset_import if e.domain == "")
    return too_old or not set(element_types(model.graph)) <= TYPES


OURS = [c for suite in SUITES for c in node_cases(suite) if operators_of(c.model) <= KNOWN]
BEYOND = [case for case in OURS if is_beyond_thinnet(case.model)]
CASES = [case for case in OURS if not is_beyond_thinnet(case.model)]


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


def run_case(case, stored):
    graph = case.model.graph
    for inputs, expected in case.data_sets():
        constants = {name: inputs.pop(name) for name in list(inputs)[1:] if stored}
        outputs = Model(with_initializers(case.model, constants), threads=1).run(inputs)
        for name, wanted in expected.items():
            compare(outputs[name], wanted, TensorProto.FLOAT16 in element_types(graph))


@pytest.mark.parametrize("stored", [False, True], ids=["fed", "stored"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, stored):
    """Operands after the first are fed as inputs, or stored in the file as weights are."""
    if reason := matches(DIFFERENT, case.name):
        pytest.skip(reason)
    if message := matches(REFUSED, case.name):
        with pytest.raises(ThinnetError, match=message) as refusal:
            run_case(case, stored)
        assert refusal.value.status == lib.TN_ERROR_UNSUPPORTED
    else:
        run_case(case, stored)


@pytest.mark.parametrize("case", BEYOND, ids=lambda case: case.name)
def test_another_type_or_an_older_opset_is_refused(case):
    with pytest.raises(ThinnetError) as refusal:
        model = Model(case.model)
        check(lib.tn_model_check(model.handle))
    assert refusal.value.status == lib.TN_ERROR_UNSUPPORTED


def test_every_operator_has_a_case_that_must_pass():
    held = [case for case in CASES if not matches(REFUSED | DIFFERENT, case.name)]
    covered = set().union(*(operators_of(case.model) for case in held))
    assert covered == KNOWN - WITHOUT_CASE


@pytest.mark.parametrize("pattern", REFUSED | DIFFERENT)
def test_every_exception_is_needed(pattern):
    assert any(re.fullmatch(pattern, case.name) for case in CASES)
