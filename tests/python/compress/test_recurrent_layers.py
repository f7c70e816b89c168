"""Compressing LSTM, GRU and RNN, judged by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from binding import Model
from cli_support import initializers, runtime_outputs, save_graph
from onnx import helper, numpy_helper
from onnxruntime import quantization
from quantizers import quantizers
from recurrent_graphs import GATES

UNITS, FEATURES, STEPS = 64, 64, 6
KINDS = [("LSTM", 1), ("LSTM", 2), ("GRU", 2), ("RNN", 1)]
each_kind = pytest.mark.parametrize(("op", "directions"), KINDS)


def drawn(seed, *shape):
    return np.float32(np.random.default_rng(seed).normal(0, 0.7 * shape[-1] ** -0.5, shape))


def network(path, op, directions):
    """Gives the last hidden states, and leaves the sequence out."""
    rows = GATES[op] * UNITS
    attributes = {"hidden_size": UNITS, "direction": ["forward", "bidirectional"][directions - 1]}
    if op == "GRU":
        attributes["linear_before_reset"] = 1
    nodes = [
        helper.make_node("Transpose", ["x"], ["steps"], perm=[1, 0, 2]),
        helper.make_node(op, ["steps", "w", "r", "b"], ["", "last"], "layer", **attributes),
        helper.make_node("Transpose", ["last"], ["both"], perm=[1, 0, 2]),
        helper.make_node("Flatten", ["both"], ["y"]),
    ]
    return save_graph(
        path,
        nodes,
        {"x": ["n", STEPS, FEATURES]},
        {"y": ["n", directions * UNITS]},
        w=drawn(1, directions, rows, FEATURES),
        r=drawn(2, directions, rows, UNITS),
        b=drawn(3, directions, 2 * rows),
    )


def samples(count, seed):
    """Mostly mixtures of a few causes, which a solver can make use of."""
    random = np.random.default_rng(seed)
    mixed = random.normal(size=(count, STEPS, 6)) @ drawn(0, 6, FEATURES)
    return np.float32(4 * mixed + 0.05 * random.normal(size=mixed.shape))


UNSEEN = samples(50, 2)


def error(model, other):
    wanted = runtime_outputs(model, UNSEEN)
    return np.linalg.norm(runtime_outputs(other, UNSEEN) - wanted) / np.linalg.norm(wanted)


@pytest.fixture
def job(thinnet, tmp_path):
    np.save(tmp_path / "x.npy", samples(300, 1))

    def run(command, model, *flags, data=True):
        out = tmp_path / f"out{len(list(tmp_path.iterdir()))}.onnx"
        given = ("--data", tmp_path / "x.npy") if data else ()
        thinnet(command, model, *given, *flags, "--threads", 1, "-o", out)
        return out

    return run


def operators_as_run(path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(path, options)
    return [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]


def assert_runs_as_the_runtime(path, tolerance=1e-5):
    ours = Model(path, 1).run({"x": UNSEEN})["y"]
    np.testing.assert_allclose(ours, runtime_outputs(path, UNSEEN), atol=tolerance)


@each_kind
@pytest.mark.parametrize("flags", [(), ("--packed",)], ids=["plain", "packed"])
def test_quantizing_leaves_the_runtime_the_same_work(job, tmp_path, op, directions, flags):
    model = network(tmp_path / "net.onnx", op, directions)
    out = job("quantize", model, *flags)
    assert out.stat().st_size < 0.3 * model.stat().st_size
    assert operators_as_run(out) == operators_as_run(model)
    assert error(model, out) < 0.01
    assert_runs_as_the_runtime(out)
    forms = [(q["bits"], len(q["scale"])) for q in quantizers(Model(out)).values()]
    assert forms == [(8, GATES[op] * UNITS)] * 2


@each_kind
def test_error_feedback_beats_the_nearest_integers(job, tmp_path, op, directions):
    model = network(tmp_path / "net.onnx", op, directions)
    fed_back = job("quantize", model, "--weight-bits", 4)
    nearest = job("quantize", model, "--weight-bits", 4, "--round-to-nearest")
    assert error(model, fed_back) < 0.6 * error(model, nearest)
    assert [q["block_size"] for q in quantizers(Model(fed_back)).values()] == [32, 32]
    assert_runs_as_the_runtime(fed_back)


@each_kind
@pytest.mark.parametrize("weight", ["w", "r"])
def test_samples_prune_better_than_magnitudes(job, tmp_path, op, directions, weight):
    model = network(tmp_path / "net.onnx", op, directions)
    flags = ("--sparsity", 0.6, "--epochs", 0, "--exclude", "wr".replace(weight, ""))
    solved, plain = job("prune", model, *flags), job("prune", model, *flags, data=False)
    for out in solved, plain:
        assert np.mean(initializers(out)[weight] == 0) == pytest.approx(0.6, abs=0.002)
        assert_runs_as_the_runtime(out)
    assert error(model, solved) < 0.7 * error(model, plain)


@pytest.mark.parametrize("data", [False, True])
def test_two_of_four_go_along_the_inputs(job, tmp_path, data):
    model = network(tmp_path / "net.onnx", "GRU", 2)
    weights = initializers(job("prune", model, "--pattern", "2:4", "--epochs", 0, data=data))
    assert all(((weights[name].reshape(-1, 4) != 0).sum(1) == 2).all() for name in "wr")


def test_zeros_and_clusters_outlast_quantizing(job, tmp_path):
    model = network(tmp_path / "net.onnx", "LSTM", 2)
    pruned = job("prune", model, "--sparsity", 0.5, "--steps", 10)
    clustered = job("cluster", pruned, "--clusters", 16, "--steps", 10)
    out = Model(job("quantize", clustered))
    for name in "wr":
        assert not out.values(name)[initializers(pruned)[name] == 0].any()
        assert len(np.unique(out.values(name))) <= 17


@pytest.mark.parametrize(("op", "directions"), KINDS[1:3])
def test_the_search_stores_both_matrices_in_few_bits(job, tmp_path, op, directions):
    model = network(tmp_path / "net.onnx", op, directions)
    out = job("compress", model, "--max-drop", 1, "--time-limit", 5)
    assert out.stat().st_size < 0.2 * model.stat().st_size
    assert operators_as_run(out) == operators_as_run(model)
    assert error(model, out) < 0.15


def test_gates_that_two_layers_reorder_alike_are_stored_once(job, tmp_path):
    """As PyTorch exports an LSTMCell, with its weights in Constant nodes."""
    nodes = [helper.make_node("Transpose", ["x"], ["steps"], perm=[1, 0, 2])]
    for name, seed in ("w", 1), ("r", 2):
        stored = numpy_helper.from_array(drawn(seed, 4 * UNITS, UNITS))
        nodes.append(helper.make_node("Constant", [], [name], value=stored))
    for i, direction in enumerate(["forward", "reverse"]):
        for name in "wr":
            own = f"{name}{i}"
            nodes += [
                helper.make_node("Slice", [name, "zero", "cut"], [f"{own}a"]),
                helper.make_node("Slice", [name, "cut", "end"], [f"{own}b"]),
                helper.make_node("Concat", [f"{own}b", f"{own}a"], [f"{own}c"], axis=0),
                helper.make_node("Unsqueeze", [f"{own}c", "zero"], [own]),
            ]
        operands = ["steps", f"w{i}", f"r{i}"], ["", f"h{i}"]
        nodes.append(helper.make_node("LSTM", *operands, hidden_size=UNITS, direction=direction))
    nodes += [
        helper.make_node("Add", ["h0", "h1"], ["sum"]),
        helper.make_node("Squeeze", ["sum", "zero"], ["y"]),
    ]
    ports = {"x": ["n", STEPS, FEATURES]}, {"y": ["n", UNITS]}
    bounds = {"zero": np.array([0]), "cut": np.array([UNITS]), "end": np.array([4 * UNITS])}
    model = save_graph(tmp_path / "net.onnx", nodes, *ports, **bounds)
    out = job("quantize", model)
    assert out.stat().st_size < 0.3 * model.stat().st_size
    assert error(model, out) < 0.02


@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("kind", ["QInt8", "QUInt8"])
def test_the_runtimes_own_integer_lstm_is_read(job, tmp_path, directions, per_channel, kind):
    model, theirs = network(tmp_path / "net.onnx", "LSTM", directions), tmp_path / "theirs.onnx"
    if per_channel and kind == "QUInt8":
        pytest.skip("ONNX Runtime cannot run what it writes for these")
    quantization.quantize_dynamic(
        model,
        theirs,
        per_channel=per_channel,
        reduce_range=True,
        weight_type=quantization.QuantType[kind],
    )
    assert "DynamicQuantizeLSTM" in [node.op_type for node in onnx.load(theirs).graph.node]
    assert_runs_as_the_runtime(theirs, 0.03)  # It also rounds the inputs and the states.
    assert quantizers(Model(theirs)).keys() == {"w", "r"}

    saved = tmp_path / "saved.onnx"
    Model(theirs).save(saved)
    assert error(model, saved) < error(model, theirs)
    assert operators_as_run(saved) == operators_as_run(model)
    assert_runs_as_the_runtime(job("prune", theirs, "--sparsity", 0.5, "--epochs", 0))
