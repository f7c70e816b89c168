"""Embedding tables are pruned only on request, and by the runs that began so."""

import numpy as np
import onnx
import pytest
from cli_support import initializers
from numpy.testing import assert_array_equal
from onnx_files import normal, parse

import thinnet as tn

CONTEXT = tn.Context(threads=1)
IDS = np.random.default_rng(0).integers(64, size=(32, 5))
DATA = IDS, IDS[:, 0] % 4
MODEL = parse(
    """(int64[n, 5] x) => (float[n, 4] y) { e = Gather(table, x)  h = MatMul(e, w)  r = Relu(h)
        m = ReduceMean<axes=[1], keepdims=0>(r)  y = MatMul(m, head) }""",
    table=normal(64, 32) / 3,
    w=normal(32, 48) / 6,
    head=normal(48, 4) / 7,
)


@pytest.fixture
def source(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def load(source):
    return tn.load(source, context=CONTEXT)


def zeros(model):
    return [np.mean(model.parameters[name].values == 0) for name in ("table", "w")]


@pytest.mark.parametrize("pattern", ["unstructured", "block:1x4", "2:4"])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, 0),
        ({"scope": "global"}, 0),
        ({"embeddings": True}, 0.5),
        ({"include": "tab*"}, 0.5),
        ({"embeddings": True, "exclude": "table"}, 0),
    ],
)
def test_a_table_is_pruned_on_request(source, pattern, fields, expected):
    model = load(source)
    tn.prune(model, tn.Pruning(0.5, pattern=pattern, **fields))
    assert zeros(model) == [expected, 0.5]


def test_a_table_is_still_clustered(source):
    model = load(source)
    tn.cluster(model, 8)
    assert len(np.unique(model.parameters["table"].values)) == 8


def test_the_commands(thinnet, source, tmp_path):
    out, data = tmp_path / "out.onnx", tmp_path / "data.npz"
    call = "prune", source, "--sparsity", 0.5, "--epochs", 0, "-o", out
    reasons = {entry["name"]: entry["reason"] for entry in thinnet.json(*call)["left_dense"]}
    assert "embedding" in reasons["table"] and initializers(out)["table"].all()
    thinnet(*call, "--embeddings")
    assert np.mean(initializers(out)["table"] == 0) == 0.5

    np.savez(data, x=DATA[0], y=DATA[1])
    call = "lottery", source, "--data", data, "--steps", 1, "--rounds", 1, "--threads", 1
    for name, flags in ("without", ()), ("with", ("--embeddings",)):
        thinnet(*call, *flags, "-o", tmp_path / name)
        assert initializers(tmp_path / name / "round-01.onnx")["table"].all() != bool(flags)


def start(source, **fields):
    trainer = tn.Trainer(load(source), steps=12)
    trainer.prune(tn.Pruning(0.5, end_step=9, frequency=3, **fields))
    return trainer, tn.Dataset(DATA, context=CONTEXT).loader(trainer.model, batch=8)


@pytest.mark.parametrize("fields", [{}, {"scope": "global"}, {"pattern": "block:1x4"}])
def test_a_checkpoint_goes_on_pruning_its_tables(source, tmp_path, fields):
    path = tmp_path / "run.checkpoint"
    whole, loader = start(source, embeddings=True, **fields)
    whole.fit(loader, steps=4)
    whole.save_checkpoint(path, loader)
    whole.fit(loader, steps=4)
    whole.fit(loader, steps=4)
    for _ in range(2):
        resumed, loader = start(source, **fields)
        resumed.load_checkpoint(path, loader)
        resumed.fit(loader, steps=4)
        resumed.save_checkpoint(path, loader)
    assert zeros(whole.model)[0] > 0.2
    for name, p in whole.model.parameters.items():
        assert_array_equal(resumed.model.parameters[name].values, p.values)


def test_so_does_a_checkpoint_of_fit_each_time(source, tmp_path):
    settings = {"checkpoint": tmp_path / "run.checkpoint", "resume": True}
    for steps, asks in (10, True), (11, False), (12, False):
        trainer, loader = start(source, embeddings=asks)
        trainer.fit(loader, steps=steps, **settings)
        assert zeros(trainer.model) == [0.5, 0.5]


def test_a_refused_checkpoint_selects_nothing(source, tmp_path):
    other = tn.Trainer(load(source), steps=12, seed=1)
    other.prune(tn.Pruning(0.5, end_step=9, frequency=3, embeddings=True))
    other.save_checkpoint(tmp_path / "run.checkpoint")
    trainer, loader = start(source)
    with pytest.raises(tn.MismatchError, match="its seed was 1"):
        trainer.load_checkpoint(tmp_path / "run.checkpoint")
    trainer.fit(loader, steps=12)
    assert zeros(trainer.model) == [0, 0.5]


@pytest.mark.parametrize("began_with", [False, True])
def test_a_lottery_goes_on_as_it_began(source, tmp_path, began_with):
    def rounds(count, **fields):
        lottery = tn.Lottery(load(source), rate=0.5, **fields)
        settings = {"folder": tmp_path / "rounds", "steps": 2, "batch": 8, "resume": True}
        return [lottery.next(DATA, **settings) for _ in range(count)]

    rounds(2, embeddings=began_with)
    _, kept, added = rounds(3)
    assert not kept.trained and added.remaining == 0.25
    assert zeros(added.model) == [0.75 * began_with, 0.75]
