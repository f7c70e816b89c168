"""Quantizing real models, with ONNX Runtime on the written file as the judge."""

import numpy as np
import pytest
from cli_support import REAL_MODELS, initializers, read_idx, runtime_accuracy, runtime_outputs
from onnx_files import normal
from qdq_files import assert_runs_in_integers, integer_weights

TORCH = REAL_MODELS["torch"]


def assert_integer_and_small(path, result):
    assert_runs_in_integers(path)
    before, after = result["before"]["bytes"], path.stat().st_size
    assert after == result["after"]["bytes"] and (before < 1e6 or after <= 0.3 * before)


def judged_accuracy(path, result, real, data):
    pixels, labels = read_idx(data, "t10k")
    accuracy = runtime_accuracy(path, real.prepare(pixels), labels)
    assert result["after"]["accuracy"] == pytest.approx(accuracy, abs=0.002)
    return accuracy


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[pytest.mark.slow] * (n in ("burn", "rten", "torch")))
        for n in REAL_MODELS
    ],
)
def test_default_int8_loses_at_most_half_a_point(name, thinnet, shared, fashion, tmp_path):
    real, out = REAL_MODELS[name], tmp_path / "int8.onnx"
    data = real.data(shared, fashion)
    result = thinnet.json("quantize", real.path(shared), "--data", data, *real.flags, "-o", out)
    assert_integer_and_small(out, result)
    accuracy = judged_accuracy(out, result, real, data)
    assert accuracy >= real.accuracy - 0.005


@pytest.mark.parametrize(
    "name, shape", [("vww_mobilenetv1_mlperf", (96, 96, 3)), ("ad_autoencoder_mlperf", (640,))]
)
def test_models_without_labelled_data(name, shape, thinnet, shared, tmp_path):
    source, out = shared / "models" / f"{name}.onnx", tmp_path / "int8.onnx"
    x = np.abs(normal(32, *shape)) / 3
    np.savez(tmp_path / "x.npz", x=x)
    flags = "--data", tmp_path / "x.npz", "--weight-bits", 8  # Noise is nothing to budget by.
    result = thinnet.json("quantize", source, *flags, "-o", out)
    assert_integer_and_small(out, result)
    expected = runtime_outputs(source, x)
    assert np.linalg.norm(runtime_outputs(out, x) - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.slow
def test_a_pruned_model_keeps_its_zeros_and_accuracy(thinnet, shared, fashion, tmp_path):
    pruned, out, training = tmp_path / "pruned.onnx", tmp_path / "int8.onnx", ("--epochs", 1)
    training += "--data", fashion
    start = thinnet.json("prune", TORCH.path(shared), "--sparsity", 0.9, *training, "-o", pruned)
    result = thinnet.json("quantize", pruned, *training, "-o", out)
    floats = [w for w in initializers(pruned).values() if w.ndim > 1]
    for before, after in zip(floats, integer_weights(out), strict=True):
        assert not after[before == 0].any()
    accuracy = judged_accuracy(out, result, TORCH, fashion)
    assert accuracy >= start["after"]["accuracy"] - 0.003


@pytest.mark.slow
def test_three_bit_weights_train_back(thinnet, shared, fashion, tmp_path):
    flags = "--weight-bits", 3, "--scheme", "min_max", "--epochs", 1, "--data", fashion
    result = thinnet.json("quantize", TORCH.path(shared), *flags, "-o", tmp_path / "int3.onnx")
    assert all(-4 <= w.min() <= w.max() <= 3 for w in integer_weights(tmp_path / "int3.onnx"))
    accuracy = judged_accuracy(tmp_path / "int3.onnx", result, TORCH, fashion)
    assert accuracy >= 0.895
