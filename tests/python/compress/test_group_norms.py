"""Removing channels through group normalization, in each spelling."""

import numpy as np
import onnx
import pytest
from binding import TARGET, Model, lib
from channel_support import groups, remove
from onnx_files import parse, session
from training import Loader, Trainer

GROUPS, CHANNELS, SIDE = 4, 32, 6
INSTANCE = "n = InstanceNormalization(r, ones, zeros)"
AFFINE = "m = Mul(u, gamma) z = Add(beta, m)"
SPELLINGS = {
    "operator": (21, "z = GroupNormalization<num_groups = 4>(h, gamma, beta)"),
    "torch": (17, f"r = Reshape(h, open) {INSTANCE} s = Shape(h) u = Reshape(n, s) {AFFINE}"),
    "folded": (17, f"r = Reshape(h, fixed) {INSTANCE} u = Reshape(n, whole) {AFFINE}"),
}


def network(spelling, first, gamma, beta, second):
    opset, norm = SPELLINGS[spelling]
    channels, trailing = len(first), (1, 1) if spelling != "operator" else ()
    tensors = {
        "a": first,
        "b": second,
        "gamma": gamma.reshape(channels, *trailing),
        "beta": beta.reshape(channels, *trailing),
        "ones": np.ones(GROUPS, np.float32),
        "zeros": np.zeros(GROUPS, np.float32),
        "open": np.array([0, GROUPS, -1]),
        "fixed": np.array([-1, GROUPS, channels // GROUPS * SIDE * SIDE]),
        "whole": np.array([-1, channels, SIDE, SIDE]),
    }
    text = f"""(float[N, 3, {SIDE}, {SIDE}] x) => (float[N, 5, {SIDE}, {SIDE}] y)
        {{h = Conv(x, a) {norm} y = Conv(z, b)}}"""
    return parse(text, opset, **{k: v for k, v in tensors.items() if len(k) == 1 or k in text})


def weights(seed):
    random = np.random.default_rng(seed)
    shapes = (CHANNELS, 3, 1, 1), CHANNELS, CHANNELS, (5, CHANNELS, 1, 1)
    data = {"x": np.float32(random.normal(1, size=(64, 3, SIDE, SIDE)))}
    return [np.float32(random.normal(size=shape)) for shape in shapes], data


def run(model, data, folder):
    model.save(folder / "thin.onnx")
    onnx.checker.check_model(folder / "thin.onnx", full_check=True)
    return session(folder / "thin.onnx").run(None, data)[0]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_group_loses_its_weakest_places(spelling, tmp_path):
    (first, gamma, beta, second), data = weights(0)
    stays = np.tile([True, False, False, True, True, False, True, False], GROUPS)
    gamma = np.float32(gamma * np.where(stays, 1, 0.01))
    model = Model(network(spelling, first, gamma, beta, second), threads=1)
    remove(model, sparsity=0.5)
    onnx.save(
        network(spelling, first[stays], gamma[stays], beta[stays], second[:, stays]),
        tmp_path / "expected.onnx",
    )
    (expected,) = session(tmp_path / "expected.onnx").run(None, data)
    np.testing.assert_allclose(run(model, data, tmp_path), expected, atol=1e-4)
    again = Model(tmp_path / "thin.onnx", threads=1)
    remove(again, sparsity=0.5)
    assert groups(again)["a"][0] == 8 and run(again, data, tmp_path).shape == expected.shape


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_scales_make_up_for_the_new_statistics(spelling, tmp_path):
    """The channels that go are loud, so they set the variance, but nothing reads them."""
    (first, gamma, beta, second), data = weights(1)
    goes = np.arange(CHANNELS) % 2 == 1
    first[goes] = 5 * first[~goes]
    second[:, goes] = 0
    graph = network(spelling, first, gamma, beta, second)
    expected, errors = Model(graph, threads=1).run(data)["y"], []
    for calibrated in False, True:
        model = Model(graph, threads=1)
        remove(model, sparsity=0.5, calibration=calibrated and Loader(model, data))
        errors.append(np.std(run(model, data, tmp_path) - expected) / np.std(expected))
    assert errors[0] > 0.4 and errors[1] < errors[0] / 10


def test_the_old_operator_with_a_scale_for_each_group(tmp_path):
    graph = parse(
        """(float[N, 3, 6, 6] x) => (float[N, 5, 6, 6] y)
        {h = Conv(x, a) z = GroupNormalization<num_groups = 4>(h, gamma, beta) y = Conv(z, b)}""",
        18,
        a=(CHANNELS, 3, 1, 1),
        b=(5, CHANNELS, 1, 1),
        gamma=(4,),
        beta=(4,),
    )
    model, (_, data) = Model(graph, threads=1), weights(2)
    remove(model, sparsity=0.5)
    assert groups(model)["a"][0] == 16
    np.testing.assert_allclose(run(model, data, tmp_path), model.run(data)["y"], atol=1e-4)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_groups_shrink_in_stages_while_they_train(spelling, tmp_path):
    tensors, data = weights(3)
    model = Model(network(spelling, *tensors), threads=1)
    target = model.run(data)["y"].copy()
    trainer = Trainer(model, steps=8)
    trainer.prune(pattern=lib.TN_PRUNE_CHANNELS, sparsity=0.75, channel_multiple=1)
    for _ in range(8):
        trainer.step({**data, TARGET: target})
    assert groups(model)["a"][0] == 8
    np.testing.assert_allclose(run(model, data, tmp_path), model.run(data)["y"], atol=1e-4)
