"""Tensors that are marked as fixed, locked or learned, to be as they are in their framework."""

import numpy as np
import pytest
from cli_support import save_graph
from onnx.helper import make_node

import thinnet as tn
from thinnet._native import check, lib

LAYERS = "dense:48,relu,dense:48,relu,dense:48,relu,dense:48,relu,dense:48"
FIXED, LOCKED = "fc1.weight", "fc2.weight"


@pytest.fixture(params=["marked", "cloned", "saved"])
def model(request, tmp_path):
    made = tn.new(LAYERS, [48])
    check(lib.tn_model_fix(made._handle, FIXED.encode()))
    check(lib.tn_model_lock(made._handle, LOCKED.encode()))
    made.save(tmp_path / "m.onnx")
    return {"marked": made, "cloned": made.clone(), "saved": tn.load(tmp_path / "m.onnx")}[
        request.param
    ]


def train(model):
    x = np.random.default_rng(0).normal(size=(48, 48)).astype(np.float32)
    tn.Trainer(model, tn.SGD(0.1), steps=1).step((x, np.arange(48)))


CHANGES = {
    "train": train,
    "prune": lambda model: tn.prune(model, 0.5),
    "channels": lambda model: tn.prune(model, tn.Pruning(0.5, pattern="channels")),
    "cluster": lambda model: tn.cluster(model, 4),
}


def spared_by(change, model):
    before = {name: p.values for name, p in model.parameters.items() if p.kind == "weight"}
    CHANGES[change](model)
    return {n for n, old in before.items() if np.array_equal(model.parameters[n].values, old)}


@pytest.mark.parametrize("change", CHANGES)
def test_neither_changes(model, change):
    assert spared_by(change, model) == {FIXED, LOCKED}


@pytest.mark.parametrize("change", CHANGES)
def test_a_wildcard_thaws_only_what_is_locked(model, change):
    model.unfreeze("*")
    assert spared_by(change, model) == {FIXED}


def test_a_lock_that_was_ended_is_not_saved(model, tmp_path):
    model.unfreeze(LOCKED)
    model.freeze(LOCKED)
    model.save(tmp_path / "thawed.onnx")
    assert not tn.load(tmp_path / "thawed.onnx").parameters[LOCKED].frozen


@pytest.mark.parametrize("mark", [lib.tn_model_fix, lib.tn_model_lock])
def test_an_unknown_name_is_refused(mark):
    with pytest.raises(tn.Error, match='no parameter "c"'):
        check(mark(tn.new(LAYERS, [48])._handle, b"c"))


def test_what_is_marked_as_learned_trains(tmp_path):
    nodes = [make_node("MatMul", ["x", "eye"], ["h"]), make_node("Mul", ["h", "gain"], ["y"])]
    tensors = {"eye": np.eye(48, dtype=np.float32), "gain": np.float32(2)}
    made = tn.load(
        save_graph(tmp_path / "m.onnx", nodes, {"x": ["n", 48]}, {"y": ["n", 48]}, **tensors)
    )
    assert made.parameters.keys() == {"eye"} and made.parameters["eye"].frozen
    before = made(np.eye(48))
    for name in tensors:
        check(lib.tn_model_mark_learned(made._handle, name.encode()))
    made.clone().save(tmp_path / "m.onnx")
    for model in made, tn.load(tmp_path / "m.onnx"):
        np.testing.assert_array_equal(model(np.eye(48)), before)
        train(model)
        assert all((model.parameters[name].values != old).all() for name, old in tensors.items())
    for name in b"x", b"h", b"absent":
        with pytest.raises(tn.ArgumentError, match="no float initializer"):
            check(lib.tn_model_mark_learned(made._handle, name))
