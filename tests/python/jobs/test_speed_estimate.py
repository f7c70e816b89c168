"""The work that the estimate of speed counts, against the kernels that ONNX Runtime picks."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from binding import ROOT

sys.path.append(str(ROOT / "bench"))
from speed import synthetic
from speed.synthetic import Network

KERNELS = {
    "blocked_product": {"Conv"},
    "integer_convolution_product": {"QLinearConv"},
    "integer_dense_product": {"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QLinearMatMul"},
    "8_bit_product": {"MatMulNBits"},
    "4_bit_product": {"MatMulNBits"},
}


@pytest.fixture
def compare(thinnet, tmp_path):
    def run(original, other, *flags):
        paths = tmp_path / "original.onnx", tmp_path / "other.onnx"
        for network, path in zip((original, other), paths, strict=True):
            onnx.save(network.model(), path)
        np.savez(tmp_path / "data.npz", **other.feed)
        words = "compare", *paths, "--data", tmp_path / "data.npz", "--metric", "snr"
        return thinnet(*words).stdout if flags else thinnet.json(*words)["speed"]

    return run


def runtime_operators(network, folder):
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath, settings.log_severity_level = str(folder / "fused.onnx"), 3
    onnxruntime.InferenceSession(network.model().SerializeToString(), settings)
    return {node.op_type for node in onnx.load(folder / "fused.onnx").graph.node}


def text_layer(form, width=256, positions=64):
    n = Network(0, form)
    tokens = n.input("input_ids", np.ones((1, 5), np.int64), ["length"])
    x = n.node("Gather", n.constant(n.floats(30, width)), tokens)
    end = n.indexed("Gather", n.node("Shape", tokens), [1])
    table, start = n.constant(n.floats(positions, width)), n.constant([0], np.int64)
    x = n.node("Add", x, n.node("Slice", table, start, end))
    n.outputs.append(n.dense(x, width, 512))
    return n


def convolution(form, channels, side, shape=()):
    n = Network(0, form)
    x = n.input("x", n.floats(1, channels, side, side), shape)
    n.outputs.append(n.convolve(x, channels, max(channels, 8), [3, 3], "Relu"))
    return n


@pytest.mark.parametrize(
    ("form", "unit"),
    [
        ("static", "integer_dense_product"),
        ("dynamic", "integer_dense_product"),
        ("8 bits", "8_bit_product"),
        ("4 bits", "4_bit_product"),
    ],
)
def test_a_layer_is_priced_on_its_kernel_at_32_tokens(compare, tmp_path, form, unit):
    speed = compare(text_layer("float"), text_layer(form))
    assert (speed["batch"], speed["tokens"], speed["decodes"]) == (1, 32, False)
    assert {u: n for u, n in speed["work"].items() if "product" in u} == {unit: 32 * 256 * 512}
    assert KERNELS[unit] & runtime_operators(text_layer(form), tmp_path)
    assert speed["speedup"] == pytest.approx(speed["before_seconds"] / speed["after_seconds"])


@pytest.mark.parametrize(
    ("form", "unit"), [("float", "blocked_product"), ("static", "integer_convolution_product")]
)
def test_the_data_gives_an_image_its_open_size(compare, tmp_path, form, unit):
    network = convolution(form, 32, 10, [32, "height", "width"])
    assert compare(network, network)["work"][unit] == 10 * 10 * 9 * 32 * 32
    assert KERNELS[unit] & runtime_operators(network, tmp_path)


def test_a_layer_without_an_integer_kernel_pays_for_its_weights(compare, tmp_path):
    speed = compare(text_layer("float"), text_layer("unfused"))
    assert speed["work"]["dequantized_matrix_weight"] == 256 * 512 and speed["speedup"] < 1
    assert {"DequantizeLinear", "MatMul"} <= runtime_operators(text_layer("unfused"), tmp_path)


def test_a_model_with_few_positions_is_priced_at_the_datas_length(compare):
    network = text_layer("float", positions=8)
    assert compare(network, network)["work"]["dense_product"] == 5 * 256 * 512


def test_a_decoder_with_a_cache_is_priced_for_one_token(compare):
    networks = [synthetic.grow(synthetic.decoder, 3, form) for form in ("float", "4 bits")]
    weights = sum(np.prod(t.dims) for t in networks[1].constants if t.data_type == t.INT4)
    speed = compare(*networks)
    assert speed["decodes"] and speed["work"]["4_bit_product"] == weights


def test_int8_slows_a_thin_convolution_and_speeds_up_a_wide_one(compare, monkeypatch):
    monkeypatch.setenv("THINNET_ISA", "portable")
    thin, wide = (
        compare(convolution("float", *sizes), convolution("static", *sizes), "summary")
        for sizes in ((1, 28), (128, 14))
    )
    assert "times as slow at batch 1, as estimated for a CPU without VNNI" in thin
    assert "times as fast at batch 1" in wide


def test_a_tiny_model_is_promised_no_more_than_a_call_allows(thinnet, tmp_path):
    model = tmp_path / "new.onnx"
    thinnet("new", "--input", 6, "--layers", "dense:32,relu,dense:32,relu,dense:1", "-o", model)
    flags = "--pattern", "channels", "--sparsity", 0.75, "--epochs", 0, "-o", tmp_path / "thin.onnx"
    assert 1 < thinnet.json("prune", model, *flags)["speed"]["speedup"] < 1.1
