"""Plans with weights in blocks and with dynamic ranges, against NumPy."""

import numpy as np
import pytest
from binding import TARGET, Model, ThinnetError, Trainer, lib
from forms import dynamic, in_blocks, rounded_dynamically, rounded_weight
from onnx_files import normal, parse
from qdq_files import as_runtime
from quantizers import quantizers, set_quantizer, track

K, N = 40, 24


def product(batch="n"):
    graph = f"""(float[{batch}, 3, {K}] x) => (float[{batch}, 3, {N}] y, float[{batch}, 3, {K}] z)
        {{ h = Tanh(x)  y = MatMul(h, w)  z = Neg(h) }}"""
    return Model(parse(graph, w=(K, N)), 1), normal(4, 3, K) * np.float32([[[1]], [[0.1]]] * 2)


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("symmetry", [lib.TN_SYMMETRIC, lib.TN_ASYMMETRIC])
@pytest.mark.parametrize(("axis", "size"), [(0, 16), (0, 1), (0, 64), (1, 8), (1, 7), (1, 24)])
def test_each_block_has_its_own_range(axis, size, symmetry, pruned):
    model, x = product()
    if pruned:
        model.set_mask("w", normal(K, N, 2)[..., 0] > 0)
    in_blocks(model, "w", axis, size, symmetry=symmetry)
    w, rounded = model.values("w"), rounded_weight(model, "w")
    largest = np.maximum.reduceat(abs(w), np.arange(0, w.shape[axis], size), axis)
    assert (abs(rounded - w) <= largest.take(np.arange(w.shape[axis]) // size, axis) / 13).all()
    np.testing.assert_allclose(model.run({"x": x})["y"], np.tanh(x) @ rounded, atol=1e-4)


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_gradients_pass_through_blocks(axis, pruned):
    graph = f"(float[n, {K}] x) => (float[n, {N}] y) {{ y = MatMul(x, w) }}"
    model, twin = (Model(parse(graph, w=(K, N)), 1) for _ in range(2))
    for each in (model, twin) if pruned else ():
        each.set_mask("w", normal(K, N, 2)[..., 0] > 0)
    in_blocks(model, "w", axis, 16)
    twin.set_values("w", rounded_weight(model, "w"))
    batch, gradients = {"x": normal(8, K), TARGET: normal(8, N)}, []
    for each in (model, twin):
        trainer = Trainer(each, loss={"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR})
        trainer.backward(batch)
        gradients.append(trainer.gradient("w"))
    np.testing.assert_allclose(*gradients, atol=1e-5)


def test_gradients_pass_through_a_dynamic_range():
    graph = f"(float[n, {K}] x) => (float[n, {N}] y) {{ h = MatMul(x, v)  y = MatMul(h, w) }}"
    model, x, target = Model(parse(graph, v=(K, K), w=(K, N)), 1), normal(8, K), normal(8, N)
    track(model, "w", 1)
    dynamic(model, "h")
    trainer = Trainer(model, loss={"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR})
    trainer.backward({"x": x, TARGET: target})
    h, w = rounded_dynamically(x @ model.values("v")), rounded_weight(model, "w")
    dy = 2 * (h @ w - target) / target.size
    for name, expected in [("w", h.T @ dy), ("v", x.T @ dy @ w.T)]:
        np.testing.assert_allclose(trainer.gradient(name), expected, atol=abs(expected).max() / 1e3)


def assert_mostly_close(got, expected):
    """An input at a half step may be tipped, and takes its row along."""
    assert np.mean(abs(got - expected) > 1e-4) < 0.1


@pytest.mark.parametrize("batch", ["n", 1])
def test_a_dynamic_range_spans_the_call_and_for_scores_the_sample(batch):
    model, x = product(batch)
    track(model, "w", 1)
    dynamic(model, "h")
    h, w = np.tanh(x), rounded_weight(model, "w")
    by_sample = np.stack([rounded_dynamically(each) for each in h]) @ w
    got = model.run({"x": x})
    assert_mostly_close(got["y"], by_sample if batch == 1 else rounded_dynamically(h) @ w)
    assert_mostly_close(as_runtime(model, {"x": x}), by_sample)
    np.testing.assert_allclose(got["z"], -h, atol=1e-6)


def test_a_layer_that_cannot_multiply_integers_reads_floats():
    model, x = product()
    dynamic(model, "h")
    in_blocks(model, "w", 0, 16)
    expected = np.tanh(x) @ rounded_weight(model, "w")
    np.testing.assert_allclose(model.run({"x": x})["y"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("tensor", "fields", "message"),
    [
        ("h", {"block_size": 8}, "only a weight's"),
        ("w", {"block_size": 16, "scale": [1] * 24}, "has 72 blocks of 16 along axis 0"),
        ("w", {"block_size": 16, "axis": 2}, "axis 2"),
        ("w", {"block_size": 16, "range": lib.TN_RANGE_LEARNED}, "cannot be learned"),
        ("w", {"range": lib.TN_RANGE_DYNAMIC}, "only an activation's"),
        ("h", {"range": lib.TN_RANGE_DYNAMIC, "bits": 4}, "8 asymmetric bits"),
    ],
)
def test_refusals(tensor, fields, message):
    model, _ = product()
    with pytest.raises(ThinnetError, match=message):
        set_quantizer(model, tensor, **fields)
    assert not quantizers(model)
