"""Targets of any size, with the automatic learning rate."""

import numpy as np
import pytest
from cli_support import normal, save_graph
from onnx import helper

import thinnet as tn

ONE_THREAD = tn.Context(threads=1)
X = np.random.default_rng(0).normal(size=(1024, 6)).astype(np.float32)
SIGNAL = np.c_[X[:, 0] + X[:, 1] * X[:, 2], np.abs(X[:, 3]) - X[:, 4]] / 1.4


def fresh():
    return tn.new("dense:32,relu,dense:2", [6], context=ONE_THREAD)


def error_after_fit(model, x, y):
    tn.Trainer(model).fit((x, y), steps=500)
    return tn.evaluate(model, (x, y)).root_mean_squared_error


@pytest.mark.parametrize(
    "mean, deviation", [(3, 1), (100, 10), (0, 300), (3e5, 1e5), (2000, 1), ([-50, 900], 20)]
)
def test_large_targets_fit_as_standardized_ones_do(mean, deviation):
    standard = error_after_fit(fresh(), X, SIGNAL)
    assert standard < 0.2
    assert error_after_fit(fresh(), X, SIGNAL * deviation + mean) / deviation < 1.5 * standard


def errors_in_deviations(model, y):
    return np.sqrt(np.mean((model(X) - y) ** 2, 0)) / y.std(0)


@pytest.mark.parametrize("sizes", [(1e5, 1), (1, 300), (1, 1e-4), (20, 1e7)])
def test_targets_of_unlike_sizes_each_fit_and_survive_more_training(sizes):
    standard, model, y = fresh(), fresh(), (SIGNAL + 2) * sizes
    error_after_fit(standard, X, SIGNAL)
    allowed = 1.5 * errors_in_deviations(standard, SIGNAL)
    error_after_fit(model, X, y)
    assert np.all(errors_in_deviations(model, y) < allowed)
    error_after_fit(model, X, y)
    assert np.all(errors_in_deviations(model, y) < allowed)


def test_a_linear_model_too_small_to_look_untrained():
    assert error_after_fit(tn.new("dense:2", [6], context=ONE_THREAD), X, X[:, :2] / 2) < 0.05


def test_a_matmul_and_an_add_at_the_output(tmp_path):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Add", "bh", ["y"])]
    values = {"w": normal(6, 2) / 4, "b": np.zeros(2, np.float32)}
    path = save_graph(tmp_path / "m.onnx", nodes, {"x": ["n", 6]}, {"y": ["n", 2]}, **values)
    assert error_after_fit(tn.load(path, context=ONE_THREAD), X, X[:, :2] * 50 + 700) < 5


def test_a_convolution_at_the_output():
    x = X.reshape(-1, 2, 4, 4)
    y = x * 30 + np.float32([200, -600])[:, None, None]
    assert error_after_fit(tn.new("conv:2:1", [2, 4, 4], context=ONE_THREAD), x, y) < 3


@pytest.mark.parametrize("reason", ["an explicit rate", "an outlier", "it fits already"])
def test_nothing_is_scaled_with(reason):
    model, y = fresh(), SIGNAL * 10 + 100
    if reason != "an explicit rate":
        error_after_fit(model, X, y)
        y[0] = 1e6 if reason == "an outlier" else y[0]
    before = model(X)
    optimizer = tn.Adam(0.001 if reason == "an explicit rate" else None)
    tn.Trainer(model, optimizer).fit([(X[:16], y[:16])], steps=1)
    assert np.abs(model(X) - before).mean() < 10
