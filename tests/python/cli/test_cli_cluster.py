"""`thinnet cluster`, and what later commands leave of its clusters."""

import numpy as np
import onnx
import pytest
from cli_support import REAL_MODELS, initializers, read_idx, runtime_accuracy, runtime_outputs


def layer_weights(path):
    """Each layer's weights as the file stores them, with a row for each of their scales."""
    nodes, arrays = onnx.load(path).graph.node, initializers(path)
    producers = {node.output[0]: node for node in nodes}
    for layer in (node for node in nodes if node.op_type in ("Conv", "Gemm", "MatMul")):
        source = producers.get(layer.input[1])
        if not source:
            yield arrays[layer.input[1]], arrays[layer.input[1]].reshape(1, -1)
            continue
        weights, scale = (arrays[name] for name in source.input[:2])
        assert source.op_type == "DequantizeLinear" and weights.dtype == np.int8
        axis = next((a.i for a in source.attribute if a.name == "axis"), 1)
        yield weights, np.moveaxis(weights, axis, 0).reshape(scale.size, -1)


def assert_kept(path, pruned, clusters):
    pairs = list(zip(layer_weights(path), layer_weights(pruned), strict=True))
    assert any((before == 0).any() for _, (before, _) in pairs)
    for (weights, rows), (before, _) in pairs:
        assert not weights[before == 0].any()
        assert 1 < max(len(np.unique(row)) for row in rows) <= clusters


@pytest.fixture(scope="module")
def folder(thinnet, tmp_path_factory):
    """With data.npz, pruned.onnx and clustered.onnx."""
    folder, random = tmp_path_factory.mktemp("cluster"), np.random.default_rng(0)
    labels = random.integers(3, size=128)
    images = random.normal(size=(3, 5, 6, 6))[labels] + random.normal(size=(128, 5, 6, 6))
    np.savez(folder / "data.npz", x=np.float32(images), y=labels)
    layers = "conv:24:3,bn,relu,flatten,dense:16,relu,dense:3"
    thinnet("new", "--input", "5x6x6", "--layers", layers, "-o", folder / "new.onnx")
    tune(thinnet, folder, "prune", "new", "pruned", "--sparsity", 0.75)
    tune(thinnet, folder, "cluster", "pruned", "clustered", "--clusters", 6)
    return folder


def tune(thinnet, folder, command, source, output, *flags):
    data = "--data", folder / "data.npz", "--steps", 20, "--threads", 1
    paths = folder / f"{source}.onnx", "-o", folder / f"{output}.onnx"
    return thinnet.json(command, *paths, *data, *flags)


@pytest.mark.parametrize(
    "commands",
    [
        [["train"]],
        [["prune", "--sparsity", 0.9]],
        [["train", "--packed"], ["train"]],
        [["quantize"], ["train"]],
        [["quantize", "--learn-ranges", "--simulation"], ["train"]],
    ],
    ids=str,
)
def test_zeros_and_clusters_survive(commands, thinnet, folder):
    source = "clustered"
    for i, (command, *flags) in enumerate(commands):
        assert tune(thinnet, folder, command, source, f"next{i}", *flags)["after"]["accuracy"] > 0.9
        source = f"next{i}"
    assert_kept(folder / f"{source}.onnx", folder / "pruned.onnx", 6)


def test_the_result_and_the_packed_file(thinnet, folder):
    flags = "--clusters", 4, "--centroids", "density", "--exclude", "fc2*"
    plain = tune(thinnet, folder, "cluster", "new", "plain", *flags)
    packed = tune(thinnet, folder, "cluster", "new", "packed", *flags, "--packed")
    assert [(t["name"], t["clusters"]) for t in plain["clustered"]] == [
        ("conv1.weight", 4),
        ("fc1.weight", 4),
    ]
    assert [t["name"] for t in plain["unclustered"]] == ["fc2.weight"]
    assert packed["after"]["bytes"] < plain["after"]["bytes"] / 4
    images = np.load(folder / "data.npz")["x"]
    outputs = [runtime_outputs(folder / f"{name}.onnx", images) for name in ("plain", "packed")]
    assert np.array_equal(*outputs)


@pytest.mark.slow
def test_pruned_clustered_and_quantized_within_a_point(thinnet, shared, fashion, tmp_path):
    model = REAL_MODELS["torch"]
    pruned, clustered, small = (tmp_path / f"{name}.onnx" for name in "abc")
    data = "--data", fashion, "--steps", 250, "--threads", 1
    thinnet("prune", model.path(shared), *data, "--sparsity", 0.75, "-o", pruned)
    thinnet("cluster", pruned, *data, "--clusters", 16, "-o", clustered)
    thinnet("quantize", clustered, *data, "-o", small)
    assert_kept(small, pruned, 16)
    pixels, labels = read_idx(fashion, "t10k")
    assert runtime_accuracy(small, model.prepare(pixels), labels) > model.accuracy - 0.01


def test_zero_is_named_only_where_it_is_one_of_the_values(thinnet, folder):
    flags = "--epochs", 0, "--clusters", 4, "-o", folder / "four.onnx"
    assert "zero included" in thinnet("cluster", folder / "pruned.onnx", *flags).stdout
    assert "zero included" not in thinnet("cluster", folder / "new.onnx", *flags).stdout
