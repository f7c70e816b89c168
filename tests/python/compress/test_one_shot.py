"""Pruning at once from samples, judged by least squares in NumPy and by ONNX Runtime."""

import numpy as np
import onnx
import pytest
from cli_support import initializers, normal, runtime_outputs, save_graph
from onnx import helper

ONCE = ("--epochs", 0, "--threads", 1)


def correlated(count, shape, seed, noise=0.2):
    """Samples whose channels are mostly mixtures of a few causes, and lie away from zero."""
    random, channels = np.random.default_rng(seed), shape[0]
    mixing = np.random.default_rng(0).normal(size=(channels, channels // 4))
    causes = random.normal(size=(count, channels // 4, *shape[1:]))
    own = noise * random.normal(size=(count, *shape))
    return np.float32(np.einsum("ck,nk...->nc...", mixing, causes) + own + 1)


def gemm(path):
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["y"], transB=1)]
    ports = {"x": ["n", 64]}, {"y": ["n", 48]}
    return save_graph(path, nodes, *ports, w=normal(48, 64), b=normal(48)), (64,)


def bare_matmul(path):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    return save_graph(path, nodes, {"x": ["n", 64]}, {"y": ["n", 48]}, w=normal(64, 48)), (64,)


def convolution(kind, **attributes):
    def build(path):
        nodes = [helper.make_node(kind, ["x", "w", "b"], ["y"], **attributes)]
        ports = {"x": ["n", 32, 6, 6]}, {"y": ["n", 32, "h", "w"]}
        weights = normal(32, 32 // attributes.get("group", 1), 3, 3)
        return save_graph(path, nodes, *ports, w=weights, b=normal(32)), (32, 6, 6)

    return build


def normalized(path):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"]),
        helper.make_node("BatchNormalization", ["c", "scale", "shift", "mean", "var"], ["y"]),
    ]
    norm = {name: 1 + normal(32) + i for i, name in enumerate(("scale", "shift", "mean", "var"))}
    ports = {"x": ["n", 32, 6, 6]}, {"y": ["n", 32, 4, 4]}
    return save_graph(path, nodes, *ports, w=normal(32, 32, 3, 3), **norm), (32, 6, 6)


LAYERS = {
    "gemm": gemm,
    "matmul": bare_matmul,
    "strided": convolution("Conv", strides=[2, 2], pads=[1, 1, 1, 1]),
    "grouped": convolution("Conv", group=2),
    "transposed": convolution("ConvTranspose", group=2, strides=[2, 2]),
    "batch norm": normalized,
}


def prune(thinnet, model, x, *flags):
    data, out = model.with_name("x.npy"), model.with_name("out.onnx")
    np.save(data, x)
    thinnet("prune", model, "--data", data, "--held-out", 0, *ONCE, *flags, "-o", out)
    return out


def error(model, other, x):
    return np.mean((runtime_outputs(model, x) - runtime_outputs(other, x)) ** 2)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("pattern", ["unstructured", "block:4x1", "2:4"])
def test_it_loses_far_less_than_magnitudes(thinnet, tmp_path, layer, pattern):
    model, shape = LAYERS[layer](tmp_path / "m.onnx")
    flags = "--pattern", pattern, "--sparsity", 0.5
    thinnet("prune", model, *ONCE, *flags, "-o", tmp_path / "plain.onnx")
    out = prune(thinnet, model, correlated(600, shape, 1), *flags)

    unseen = correlated(200, shape, 2)
    assert np.mean(initializers(out)["w"] == 0) == 0.5
    assert error(model, out, unseen) < 0.35 * error(model, tmp_path / "plain.onnx", unseen)


def test_patterns_hold(thinnet, tmp_path):
    model, shape = gemm(tmp_path / "m.onnx")
    x = correlated(200, shape, 1)
    kept = initializers(prune(thinnet, model, x, "--pattern", "1:4"))["w"] != 0
    assert np.all(kept.reshape(48, 16, 4).sum(2) == 1)
    flags = "--pattern", "block:4x2", "--sparsity", 0.75
    kept = initializers(prune(thinnet, model, x, *flags))["w"] != 0
    assert set(kept.reshape(12, 4, 32, 2).sum((1, 3)).flat) == {0, 8} and kept.mean() == 0.25


def test_survivors_are_nearly_the_least_squares_fit(thinnet, tmp_path):
    model, shape = gemm(tmp_path / "m.onnx")
    x = correlated(4000, shape, 1, noise=1.5)  # Well above what damping adds.
    out, wanted = prune(thinnet, model, x, "--sparsity", 0.8), runtime_outputs(model, x)
    least = 0
    for kept, column in zip(initializers(out)["w"] != 0, wanted.T, strict=True):
        inputs = np.c_[x[:, kept], np.ones(len(x))]
        least += np.linalg.lstsq(inputs, column)[1][0] / wanted.size
    assert least <= error(model, out, x) < 1.15 * least


def two_layers(path):
    """The second output hardly reads its layer."""
    nodes = [
        helper.make_node("MatMul", ["x", "loud"], ["a"]),
        helper.make_node("MatMul", ["x", "quiet"], ["b"]),
        helper.make_node("Mul", ["b", "small"], ["c"]),
        helper.make_node("Add", ["a", "c"], ["d"]),
        helper.make_node("MatMul", ["d", "last"], ["y"]),
    ]
    weights = {"loud": normal(64, 48), "quiet": 10 * normal(64, 48), "last": normal(48, 3)}
    ports = {"x": ["n", 64]}, {"y": ["n", 3]}
    return save_graph(path, nodes, *ports, **weights, small=np.float32([0.01]))


def test_one_threshold_goes_by_what_the_outputs_care_about(thinnet, tmp_path):
    model = two_layers(tmp_path / "m.onnx")
    out = prune(thinnet, model, correlated(400, (64,), 1), "--scope", "global", "--sparsity", 0.6)
    found = initializers(out)
    loud, quiet = (np.mean(found[name] == 0) for name in ("loud", "quiet"))
    assert loud < 0.4 < 0.8 < quiet and loud + quiet == pytest.approx(1.2, abs=1e-3)
    np.testing.assert_array_equal(found["last"], initializers(model)["last"])


def test_earlier_zeros_stay(thinnet, tmp_path):
    model, shape = gemm(tmp_path / "m.onnx")
    thinnet("prune", model, *ONCE, "--sparsity", 0.3, "-o", tmp_path / "first.onnx")
    model = tmp_path / "first.onnx"
    out = prune(thinnet, model, correlated(200, shape, 1), "--sparsity", 0.5)
    before, after = (initializers(path)["w"] == 0 for path in (model, out))
    assert after[before].all() and after.mean() == 0.5


@pytest.mark.parametrize("layer", ["gemm", "matmul", "grouped"])
@pytest.mark.parametrize("kind", ["single", "constant", "zeros", "repeated channels"])
def test_singular_statistics_give_a_sound_model(thinnet, tmp_path, layer, kind):
    model, shape = LAYERS[layer](tmp_path / "m.onnx")
    x = correlated(40, shape, 1)
    samples = {
        "single": x[:1],
        "constant": np.full_like(x, 3),
        "zeros": 0 * x,
        "repeated channels": np.repeat(x[:, :1], shape[0], 1),
    }[kind]
    weights = initializers(prune(thinnet, model, samples, "--sparsity", 0.5))["w"]
    assert np.mean(weights == 0) == 0.5
    assert np.linalg.norm(weights) < 2 * np.linalg.norm(initializers(model)["w"])


def test_a_fixed_batch_gives_the_same_weights(thinnet, tmp_path):
    model, x = two_layers(tmp_path / "m.onnx"), correlated(300, (64,), 1)
    free = error(model, prune(thinnet, model, x, "--include", "*", "--sparsity", 0.5), x)
    fixed = onnx.load(model)
    for port in (*fixed.graph.input, *fixed.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(fixed, model)
    found = error(model, prune(thinnet, model, x, "--include", "*", "--sparsity", 0.5), x)
    assert found == pytest.approx(free, rel=0.2)


def test_fine_tuning_starts_from_the_solver(thinnet, tmp_path):
    model, shape = gemm(tmp_path / "m.onnx")
    x, tuned = correlated(600, shape, 1), tmp_path / "tuned.onnx"
    solved = error(model, prune(thinnet, model, x, "--sparsity", 0.7), x)
    flags = "--sparsity", 0.7, "--schedule", "constant", "--steps", 1, "--lr", 1e-9, "--held-out", 0
    thinnet("prune", model, "--data", tmp_path / "x.npy", *flags, "-o", tuned)
    assert error(model, tuned, x) < 1.2 * solved


def test_rows_that_lie_across_the_product_are_refitted_alike(thinnet, tmp_path):
    """The second layer makes up for the first, whichever way round it takes its input."""
    x, errors = correlated(600, (64,), 1), []
    weights = {"first": normal(64, 48), "second": normal(48, 40), "b": normal(40)}
    for turns in (0, 1):
        nodes = [
            helper.make_node("MatMul", ["x", "first"], ["a"]),
            helper.make_node("Transpose", ["a"], ["t"], perm=[turns, 1 - turns]),
            helper.make_node("Gemm", ["t", "second", "b"], ["y"], transA=turns),
        ]
        ports = {"x": ["n", 64]}, {"y": ["n", 40]}
        model = save_graph(tmp_path / "m.onnx", nodes, *ports, **weights)
        flags = "--include", "*", "--scope", "layer", "--sparsity", 0.8
        errors.append(error(model, prune(thinnet, model, x, *flags), x))
    assert errors[1] == pytest.approx(errors[0], rel=0.02)


def test_a_frozen_bias_stays(thinnet, tmp_path):
    model, shape = gemm(tmp_path / "m.onnx")
    data, out = tmp_path / "x.npy", tmp_path / "out.onnx"
    np.save(data, correlated(200, shape, 1))
    flags = "--sparsity", 0.5, "--schedule", "constant", "--steps", 1, "--freeze", "b"
    thinnet("prune", model, "--data", data, *flags, "-o", out)
    np.testing.assert_array_equal(initializers(out)["b"], initializers(model)["b"])


@pytest.mark.parametrize("pattern", ["unstructured", "channels"])
def test_a_quantized_layer_keeps_its_mean(thinnet, tmp_path, pattern):
    """Its grid clips and rounds the refitted weights, and its inputs lie far from zero."""
    nodes = [
        helper.make_node("Gemm", ["x", "first", "far"], ["a"]),
        helper.make_node("Gemm", ["a", "w", "b"], ["y"]),
    ]
    weights = {"first": normal(64, 48), "far": 10 + normal(48), "w": normal(48, 40)}
    ports = {"x": ["n", 64]}, {"y": ["n", 40]}
    model = save_graph(tmp_path / "m.onnx", nodes, *ports, **weights, b=normal(40))
    x, rounded = correlated(600, (64,), 1), tmp_path / "rounded.onnx"
    np.save(tmp_path / "x.npy", x)
    flags = "--data", tmp_path / "x.npy", "--weight-bits", 6, "--activations", "float"
    thinnet("quantize", model, *flags, "-o", rounded)
    out = prune(thinnet, rounded, x, "--pattern", pattern, "--sparsity", 0.5)
    errors = runtime_outputs(out, x) - runtime_outputs(rounded, x)
    assert np.mean(errors.mean(0) ** 2) < 0.05 * errors.var(0).mean()
