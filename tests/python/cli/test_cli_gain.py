"""What a summary says about where the gain shows."""

import pytest


@pytest.fixture(scope="module")
def model(thinnet, tmp_path_factory):
    """Its convolution has the multiply-adds, and its dense layers have the parameters."""
    path = tmp_path_factory.mktemp("gain") / "new.onnx"
    layers = "conv:16:3,relu,gap,dense:512,relu,dense:10"
    thinnet("new", "--input", "3x64x64", "--layers", layers, "-o", path)
    return path


def prune(thinnet, source, output, *flags):
    return thinnet("prune", source, "--epochs", 0, "--threads", 1, "-o", output, *flags)


def test_narrower_layers_count_though_the_work_stays(thinnet, model, tmp_path):
    flags = "--pattern", "channels", "--sparsity", 0.5, "--exclude", "conv1*"
    summary = prune(thinnet, model, tmp_path / "narrow.onnx", *flags).stdout
    assert "times fewer parameters, but about as many multiply-adds" in summary


def test_a_file_that_grew_is_called_larger(thinnet, model, tmp_path):
    packed = tmp_path / "packed.onnx"
    assert "--packed" not in prune(thinnet, model, packed, "--sparsity", 0.8, "--packed").stderr
    summary = prune(thinnet, packed, tmp_path / "plain.onnx", "--sparsity", 0.9).stdout
    assert "times as large without --packed" in summary


def test_packing_a_dense_model_promises_nothing(thinnet, model, tmp_path):
    flags = "--pattern", "channels", "--sparsity", 0.5, "--packed"
    assert "with --packed" not in prune(thinnet, model, tmp_path / "narrow.onnx", *flags).stdout
