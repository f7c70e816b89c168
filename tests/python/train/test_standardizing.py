"""Columns and targets of any size, with default flags."""

import numpy as np
import onnx
import pytest
from cli_support import runtime_accuracy, runtime_outputs, save_graph
from onnx import helper

import thinnet as tn

ONE_THREAD = tn.Context(threads=1)
MEANS = np.array([40, 0.3, 0, 0.05, 9e4, 10, 650, 1.7e6])
DEVIATIONS = np.array([12, 0.1, 1, 0.02, 3e4, 4, 200, 500])
STANDARD = np.random.default_rng(0).normal(size=(1600, 8))
X = (STANDARD * DEVIATIONS + MEANS).astype(np.float32)
Y = (STANDARD[:, [1, 3, 4, 7]].sum(1) > 0).astype(np.int64)
FITTED, UNSEEN = slice(0, 1000), slice(1000, None)


@pytest.fixture
def data(tmp_path):
    np.savez(tmp_path / "d.npz", x=X[FITTED], y=Y[FITTED])
    return tmp_path / "d.npz"


def unseen_accuracy(path):
    return runtime_accuracy(path, X[UNSEEN], Y[UNSEEN])


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.fixture(scope="module")
def layers():
    """Trained on standard columns, and with the scaler then folded into the first."""
    model = tn.new("dense:160,relu,dense:2", [8], context=ONE_THREAD)
    tn.Trainer(model).fit((STANDARD[FITTED].astype(np.float32), Y[FITTED]), steps=300)
    w, b, last, last_bias = (p.values for p in model.parameters.values())
    return w / DEVIATIONS, b - w @ (MEANS / DEVIATIONS), last, last_bias


def save_folded(path, layers, form="Gemm"):
    w, b, last, last_bias = layers
    first = {
        "Gemm": [helper.make_node("Gemm", ["x", "w", "b"], ["h"], transB=1)],
        "scaled Gemm": [helper.make_node("Gemm", ["x", "w", "b"], ["h"], alpha=0.5, beta=2.0)],
        "MatMul": [
            helper.make_node("Cast", ["x"], ["c"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Transpose", ["w"], ["t"]),
            helper.make_node("MatMul", ["c", "t"], ["p"]),
            helper.make_node("Add", ["b", "p"], ["h"]),
        ],
    }[form]
    if form == "scaled Gemm":
        w, b = 2 * w.T, b / 2
    rest = [
        helper.make_node("Relu", ["h"], ["r"]),
        helper.make_node("Gemm", ["r", "last", "last_bias"], ["y"], transB=1),
    ]
    values = {"w": w, "b": b, "last": last, "last_bias": last_bias}
    values = {name: array.astype(np.float32) for name, array in values.items()}
    return save_graph(path, first + rest, {"x": ["n", 8]}, {"y": ["n", 2]}, **values)


def test_unscaled_columns_into_a_fresh_network(thinnet, tmp_path):
    table = np.c_[X[FITTED], Y[FITTED]]
    header = ",".join([*"abcdefgh", "label"])
    np.savetxt(tmp_path / "d.csv", table, "%.9g", ",", header=header, comments="")
    fresh, trained, again = (tmp_path / f"{name}.onnx" for name in "abc")
    thinnet("new", "--input", 8, "--layers", "dense:32,relu,dense:2", "-o", fresh)
    done = thinnet("train", fresh, "--data", tmp_path / "d.csv", "-o", trained, "--threads", 1)
    assert "standardized inside the model" in done.stdout
    assert 'Labels: the column "label"' in done.stdout
    assert unseen_accuracy(trained) > 0.98

    done = thinnet("train", trained, "--data", tmp_path / "d.csv", "--steps", 5, "-o", again)
    assert "standardized" not in done.stdout and operators(again) == operators(trained)
    assert tn.load(again).parameters.keys() == tn.load(fresh).parameters.keys()


def test_a_callers_trainer_goes_on(tmp_path):
    model = tn.new("dense:160,relu,dense:2", [8], context=ONE_THREAD)
    start, trainer = tn.Snapshot(model), tn.Trainer(model)
    trainer.prune(0.5)
    trainer.fit((X[FITTED], Y[FITTED]), steps=300)
    trainer.fit((X[FITTED], Y[FITTED]), steps=50)
    model.save(tmp_path / "m.onnx")
    assert unseen_accuracy(tmp_path / "m.onnx") > 0.97
    model.rewind(start)


@pytest.mark.parametrize(
    "job",
    [
        ["train"],
        ["prune", "--sparsity", 0.5],
        ["prune", "--sparsity", 0.5, "--pattern", "channels"],
        ["cluster", "--clusters", 16],
        ["quantize"],
        ["quantize", "--epochs", 1],
        ["compress", "--effort", 0.02, "--max-drop", 3],
    ],
    ids=lambda job: " ".join(map(str, job)),
)
def test_a_trained_model_with_unlike_columns(thinnet, tmp_path, layers, data, job):
    model, out = save_folded(tmp_path / "m.onnx", layers), tmp_path / "out.onnx"
    result = thinnet.json(job[0], model, *job[1:], "--data", data, "-o", out, "--threads", 1)
    assert unseen_accuracy(out) > unseen_accuracy(model) - 0.03
    assert not result.get("kept_start")
    if job[0] == "compress":
        assert out.stat().st_size < model.stat().st_size / 2


@pytest.mark.parametrize("form", ["Gemm", "scaled Gemm", "MatMul"])
def test_the_outputs_stay_the_same(thinnet, tmp_path, layers, data, form):
    model, out = save_folded(tmp_path / "m.onnx", layers, form), tmp_path / "out.onnx"
    thinnet("train", model, "--data", data, "--steps", 1, "--lr", 1e-12, "-o", out)
    assert operators(out).count("Sub") == 1
    before = runtime_outputs(model, X)
    assert np.abs(runtime_outputs(out, X) - before).max() < 0.002 * np.abs(before).max()


def test_a_layer_without_a_bias_is_only_scaled(thinnet, tmp_path):
    weights = (np.random.default_rng(1).normal(size=(8, 3)) / DEVIATIONS[:, None]).astype(
        np.float32
    )
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    model = save_graph(tmp_path / "m.onnx", nodes, {"x": ["n", 8]}, {"y": ["n", 3]}, w=weights)
    x = (STANDARD * DEVIATIONS).astype(np.float32)
    np.savez(tmp_path / "d.npz", x=x)
    thinnet("quantize", model, "--data", tmp_path / "d.npz", "-o", tmp_path / "out.onnx")
    assert "Sub" not in operators(tmp_path / "out.onnx")
    assert np.std(runtime_outputs(tmp_path / "out.onnx", x) - x @ weights) < 0.03 * np.std(
        x @ weights
    )


@pytest.mark.parametrize("kind", ["standard", "flags", "pixels", "frozen"])
def test_nothing_is_added_for(kind):
    random = np.random.default_rng(0)
    x = {
        "standard": STANDARD,
        "flags": np.c_[STANDARD[:, :4], random.random((1600, 4)) < 0.02],
        "pixels": random.random((1600, 100)) * (np.arange(100) > 20) + 1e-3 * STANDARD[:, :1],
        "frozen": X,
    }[kind].astype(np.float32)
    model = tn.new("dense:16,relu,dense:2", [x.shape[1]], context=ONE_THREAD)
    if kind == "frozen":
        model.freeze("fc1.*")
    before = model(x)
    tn.Trainer(model, tn.SGD(1e-30)).fit((x, Y), steps=1)
    np.testing.assert_array_equal(model(x), before)


def test_a_snapshot_from_before_is_refused(tmp_path, layers):
    model = tn.load(save_folded(tmp_path / "m.onnx", layers), context=ONE_THREAD)
    before = tn.Snapshot(model)
    tn.Trainer(model).fit((X, Y), steps=1)
    with pytest.raises(tn.MismatchError, match="standardized since the snapshot"):
        model.restore(before)
    model.restore(tn.Snapshot(model))


def test_a_search_leaves_the_callers_model_alone(tmp_path, layers):
    model = tn.load(save_folded(tmp_path / "m.onnx", layers), context=ONE_THREAD)
    weights = model.parameters["w"].values
    tn.compress(model, (X, Y), effort=0.002, max_drop=5)
    np.testing.assert_array_equal(model.parameters["w"].values, weights)


@pytest.mark.parametrize(
    "means, deviations", [([3e5, 2], [1e5, 0.7]), ([1.7e9, 0], [2e4, 1e-3])], ids=["1e5", "1.7e9"]
)
@pytest.mark.parametrize(
    "job", [["train"], ["prune", "--sparsity", 0.7], ["cluster", "--clusters", 32]], ids=str
)
def test_each_target_is_learnt_and_kept(thinnet, tmp_path, means, deviations, job):
    signal = np.c_[STANDARD[:, 0] + STANDARD[:, 4], STANDARD[:, 1] - STANDARD[:, 3]] / 1.3
    targets = signal * deviations + means
    np.savez(tmp_path / "d.npz", x=X[FITTED], y=targets[FITTED])
    model, flags = tmp_path / "m.onnx", ("--data", tmp_path / "d.npz", "--threads", 1)
    thinnet("new", "--input", 8, "--layers", "dense:512,relu,dense:2", "-o", tmp_path / "new.onnx")
    thinnet("train", tmp_path / "new.onnx", *flags, "-o", model)
    if job != ["train"]:
        thinnet(job[0], model.rename(tmp_path / "first.onnx"), *job[1:], *flags, "-o", model)
    errors = runtime_outputs(model, X[UNSEEN]) - targets[UNSEEN]
    assert (np.sqrt(np.mean(errors**2, 0)) / deviations).tolist() == pytest.approx([0, 0], abs=0.1)


@pytest.mark.parametrize("job", [["train"], ["prune", "--sparsity", 0.5], ["quantize"]], ids=str)
def test_the_real_table(thinnet, shared, tmp_path, job):
    folder = shared.parent / "faults" / "table_folded"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    out, arrays = tmp_path / "out.onnx", np.load(folder / "data.npz")
    flags = "--data", folder / "data.npz", "-o", out, "--threads", 1
    thinnet(job[0], folder / "model.onnx", *job[1:], *flags)
    assert runtime_accuracy(out, arrays["x_test"], arrays["y_test"]) >= 0.93
