"""The random operators: their distributions, and that runs repeat."""

import math

import numpy as np
import pytest
from binding import Model
from onnx import TensorProto, helper
from operator_cases import Case, make_model, reals

COUNT = 20000
LIKE = np.zeros((100, COUNT // 100), np.float32)


def draw(case):
    return Model(case.model()[0], threads=1).run(case.model()[1])["y0"]


def normal(x):
    return 0.5 + 0.5 * np.vectorize(math.erf)((x - 3) / 0.5 / math.sqrt(2))


@pytest.mark.parametrize(
    ("case", "cdf"),
    [
        (Case("RandomNormal", shape=LIKE.shape, mean=3.0, scale=0.5), normal),
        (Case("RandomNormalLike", LIKE, mean=3.0, scale=0.5), normal),
        (Case("RandomUniform", shape=LIKE.shape, low=-1.0, high=3.0), lambda x: (x + 1) / 4),
        (Case("RandomUniformLike", LIKE.astype(np.int64), dtype=TensorProto.DOUBLE), lambda x: x),
    ],
    ids=lambda case: getattr(case, "op", ""),
)
def test_distribution(case, cdf):
    """By Kolmogorov and Smirnov, at the level 0.001."""
    y = draw(case)
    assert y.shape == LIKE.shape
    assert y.dtype == (np.float64 if "dtype" in case.attributes else np.float32)
    gaps = cdf(np.sort(y, axis=None)) - np.arange(COUNT) / COUNT
    assert np.abs(gaps).max() < 1.95 / math.sqrt(COUNT)


def test_bernoulli_is_true_as_often_as_it_is_told():
    chances = reals(0, 0.1, 0.5, 1)
    y = draw(Case("Bernoulli", np.tile(chances, (COUNT, 1)), dtype=TensorProto.BOOL))
    assert y.dtype == bool and not y[:, 0].any() and y[:, 3].all()
    np.testing.assert_allclose(y.mean(axis=0), chances, atol=0.015)


def test_multinomial_takes_logits():
    chances = np.array([[0.1, 0.2, 0.7], [0.5, 0, 0.5]], np.float32)
    with np.errstate(divide="ignore"):
        y = draw(Case("Multinomial", np.log(chances) + 50, sample_size=COUNT))
    assert y.dtype == np.int32 and 1 not in y[1]
    np.testing.assert_allclose([np.bincount(row) / COUNT for row in y], chances, atol=0.015)


def test_runs_repeat_and_nodes_differ_unless_they_share_a_seed(tmp_path):
    seeds = {"a": {}, "b": {}, "c": {"seed": 1.0}, "d": {"seed": 1.0}, "e": {"seed": 2.0}}
    nodes = [helper.make_node("RandomNormalLike", ["x"], [y], **seed) for y, seed in seeds.items()]
    inputs = {"x": LIKE}
    model = Model(make_model(nodes, inputs, {}, seeds), threads=1)
    first = model.run(inputs)
    model.save(tmp_path / "saved.onnx")
    for again in (model.run(inputs), Model(tmp_path / "saved.onnx", threads=2).run(inputs)):
        assert all(np.array_equal(first[name], again[name]) for name in seeds)
    alike = np.abs(np.corrcoef([y.ravel() for y in first.values()])) > 0.03
    assert np.argwhere(np.triu(alike, 1)).tolist() == [[2, 3]]


def test_each_run_of_a_fixed_batch_has_its_own_noise():
    nodes = [
        helper.make_node("RandomNormalLike", ["x"], ["noise"]),
        helper.make_node("Add", ["x", "noise"], ["y"]),
    ]
    y = Model(make_model(nodes, {"x": LIKE[:1]}, {}, ["y"]), threads=1).run({"x": LIKE[:3]})["y"]
    assert len(np.unique(y)) == y.size
