"""Convolutions over sequences, whose length differs from batch to batch."""

import numpy as np
import pytest
from cli_support import initializers
from onnx_files import normal, parse
from text_models import VOCABULARY, alone, save, sequences, write_lines

LAYERS = {
    "padded": "Conv<pads=[2,2], dilations=[2]>",
    "same": 'Conv<strides=[2], auto_pad="SAME_LOWER">',
    "transposed": "ConvTranspose<strides=[2], pads=[1,0]>",
}
ROWS = sequences(300, longest=30)


def save_text_network(folder, layer):
    graph = f"""(int64[N,L] input_ids) => (float[N,32] y) {{
        words = Gather(table, input_ids)
        x = Transpose<perm=[0,2,1]>(words)
        c = {LAYERS[layer]}(x, w, b)
        y = ReduceMean<axes=[2], keepdims=0>(c)
    }}"""
    table = normal(VOCABULARY, 4) @ normal(4, 32) + 0.1 * normal(VOCABULARY, 32) + 3
    model = save(parse(graph, table=table, w=(32, 32, 3), b=(32,)), folder / "m.onnx")
    return model, write_lines(folder / "tokens.jsonl", ROWS)


def error(model, other):
    return np.mean((np.array(alone(model, ROWS)) - alone(other, ROWS)) ** 2)


@pytest.mark.parametrize("layer", LAYERS)
def test_pruning_measures_the_windows_of_each_length(thinnet, tmp_path, layer):
    model, data = save_text_network(tmp_path, layer)
    flags = "--sparsity", 0.7, "--epochs", 0, "--threads", 1
    thinnet("prune", model, *flags, "-o", tmp_path / "plain.onnx")
    thinnet("prune", model, "--data", data, *flags, "-o", tmp_path / "solved.onnx")
    assert np.mean(initializers(tmp_path / "solved.onnx")["w"] == 0) == pytest.approx(0.7, abs=1e-3)
    assert error(model, tmp_path / "solved.onnx") < 0.1 * error(model, tmp_path / "plain.onnx")


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("way", ["feedback", "biases", "adaround"])
def test_rounding_does_too(thinnet, tmp_path, layer, way):
    model, data = save_text_network(tmp_path, layer)
    flags = "--weight-bits", 3, "--activations", "float", "--exclude", "table", "--threads", 1
    ways = {
        "nearest": ["--round-to-nearest"],
        "feedback": [],
        "biases": ["--round-to-nearest", "--correct-biases"],
        "adaround": ["--adaround", "--adaround-iterations", 100],
    }
    for name in ("nearest", way):
        thinnet("quantize", model, "--data", data, *flags, *ways[name], "-o", tmp_path / name)
    assert error(model, tmp_path / way) < 0.7 * error(model, tmp_path / "nearest")
