"""Removing the hidden units and the inputs of recurrent layers."""

import numpy as np
import onnx
import pytest
from binding import Model
from channel_support import assert_removal_matches_masking, groups
from onnx_files import normal, parse
from recurrent_graphs import GATES


def weights(op, directions, **sizes):
    """For each layer's name, its inputs and units."""
    found = {}
    for name, (inputs, units) in sizes.items():
        rows = GATES[op] * units
        found[f"w{name}"] = normal(directions, rows, inputs) / 4
        found[f"r{name}"] = -normal(directions, rows, units) / 4
        found[f"b{name}"] = normal(directions, 2 * rows)
    return found


def stack(op, directions):
    """Two layers as PyTorch exports them, with their zero states cut from one tensor."""
    direction = ["forward", "bidirectional"][directions - 1]
    attributes = f'hidden_size = 24, direction = "{direction}"'
    return parse(
        f"""(float[T, N, 10] x) => (float[T, N, 5] y) {{
            embedded = MatMul(x, first)
            samples = Shape <start = 1, end = 2> (x)
            sizes = Concat <axis = 0> (all, samples, units)
            zeros = ConstantOfShape(sizes)
            za = Slice(zeros, none, half)
            zb = Slice(zeros, half, all)
            a = {op} <{attributes}> (embedded, wa, ra, ba, "", za)
            at = Transpose <perm = [0, 2, 1, 3]> (a)
            between = Reshape(at, joined)
            b = {op} <{attributes}> (between, wb, rb, bb, "", zb)
            bt = Transpose <perm = [0, 2, 1, 3]> (b)
            features = Reshape(bt, joined)
            y = MatMul(features, last)
        }}""",
        first=(10, 32),
        last=(24 * directions, 5),
        none=np.array([0]),
        half=np.array([directions]),
        all=np.array([2 * directions]),
        units=np.array([24]),
        joined=np.array([0, 0, -1]),
        **weights(op, directions, a=(32, 24), b=(24 * directions, 24)),
    )


@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize("op", GATES)
def test_each_layer_loses_units_of_its_own(tmp_path, op, directions):
    source = stack(op, directions)
    free = {name: count for name, (count, why) in groups(Model(source)).items() if not why}
    assert free == {"first": 32, "wa": 24, "wb": 24}
    thin, _ = assert_removal_matches_masking(
        source, {"x": normal(4, 3, 10)}, tmp_path, sparsity=0.5
    )
    assert thin.values("wa").shape == (directions, GATES[op] * 8, 16)
    assert thin.values("rb").shape == (directions, GATES[op] * 8, 8)
    assert "ConstantOfShape" not in {
        n.op_type for n in onnx.load(tmp_path / "thin.onnx").graph.node
    }


def with_states(ports, **stored):
    return parse(
        f"""(float[T, 2, 10] x {ports}) => (float[1, 2, 5] y) {{
            "", h, c = LSTM <hidden_size = 24> (x, wa, ra, ba, "", h0, c0, peepholes)
            both = Add(h, c)
            y = MatMul(both, last)
        }}""",
        last=(24, 5),
        c0=(1, 2, 24),
        peepholes=(1, 72),
        **stored,
        **weights("LSTM", 1, a=(10, 24)),
    )


def test_learned_states_and_peepholes_go_with_their_units(tmp_path):
    source, inputs = with_states("", h0=-normal(1, 2, 24)), {"x": normal(4, 2, 10)}
    thin, _ = assert_removal_matches_masking(source, inputs, tmp_path, sparsity=0.3)
    assert thin.values("peepholes").shape == (1, 48)


def test_a_state_that_the_caller_carries_keeps_its_units():
    assert groups(Model(with_states(", float[1, 2, 24] h0")))["wa"] == (
        24,
        "they are tied to an input of the model",
    )
