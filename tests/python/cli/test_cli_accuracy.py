"""What three epochs with default flags make of real models, on the full data."""

import numpy as np
import onnx
import pytest
from cli_support import REAL_MODELS, assert_pruned, read_idx, runtime_accuracy, runtime_outputs
from onnx import numpy_helper


def prune(thinnet, source, data, sparsity, folder, flags, prepare):
    thin = folder / "thin.onnx"
    result = thinnet.json(
        "prune", source, "--data", data, "--sparsity", sparsity, "--epochs", 3, *flags, "-o", thin
    )
    assert_pruned(thin, result, sparsity)
    pixels, labels = read_idx(data, "t10k")
    accuracy = runtime_accuracy(thin, prepare(pixels), labels)
    assert result["after"]["accuracy"] == pytest.approx(accuracy, abs=2.001e-4)
    return accuracy


def fold(source, path):
    """Folds each batch norm, and the division by 255, into the convolutions."""
    model = onnx.load(source)
    graph = model.graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    convolutions = {node.output[0]: node for node in graph.node if node.op_type == "Conv"}
    first = next(iter(convolutions.values())).input[1]
    arrays[first] = arrays[first] / 255
    for norm in [node for node in graph.node if node.op_type == "BatchNormalization"]:
        conv = convolutions[norm.input[0]]
        scale, shift, mean, variance = (arrays[name] for name in norm.input[1:])
        epsilon = next((a.f for a in norm.attribute if a.name == "epsilon"), 1e-5)
        factor = scale / np.sqrt(variance + epsilon)
        bias = arrays[conv.input[2]] if len(conv.input) > 2 else 0
        arrays[conv.input[1]] = arrays[conv.input[1]] * factor[:, None, None, None]
        arrays[norm.input[2]] = (bias - mean) * factor + shift
        conv.input[2:] = [norm.input[2]]
        conv.output[0] = norm.output[0]
        graph.node.remove(norm)
    used = {name for node in graph.node for name in node.input}
    del graph.initializer[:]
    graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in arrays.items() if name in used
    )
    onnx.save(model, path)
    return path


def raw(pixels):
    return pixels.astype(np.float32)


def test_fashion_keeps_its_accuracy_at_90_percent(thinnet, shared, fashion, tmp_path):
    model = REAL_MODELS["torch"]
    assert prune(thinnet, model.path(shared), fashion, 0.9, tmp_path, (), model.prepare) >= 0.905


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL_MODELS)
def test_80_percent_costs_a_point_at_most(thinnet, shared, fashion, tmp_path, name):
    model = REAL_MODELS[name]
    source, data = model.path(shared), model.data(shared, fashion)
    accuracy = prune(thinnet, source, data, 0.8, tmp_path, model.flags, model.prepare)
    assert accuracy >= model.accuracy - 0.01


@pytest.mark.slow
def test_the_default_rate_suits_a_folded_model(thinnet, shared, fashion, tmp_path):
    model = REAL_MODELS["torch"]
    folded = fold(model.path(shared), tmp_path / "folded.onnx")
    pixels = read_idx(fashion, "t10k")[0][:50]
    expected = runtime_outputs(model.path(shared), model.prepare(pixels))
    np.testing.assert_allclose(runtime_outputs(folded, raw(pixels)), expected, atol=1e-3)

    accuracy = prune(thinnet, folded, fashion, 0.8, tmp_path, ("--preprocess", "raw"), raw)
    assert accuracy >= model.accuracy - 0.01
