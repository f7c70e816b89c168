"""What `inspect` says that a step takes, against the peak of a process that takes it."""

import subprocess
import sys

import numpy as np
import pytest
from binding import BUILD
from cli_support import assert_memory_is_foretold


@pytest.mark.parametrize(
    ("architecture", "sparsity", "batch"),
    [
        ("lenet-300-100", 0, 60),
        ("small-cnn", 0, 128),
        ("small-cnn", 0.9, 128),
        ("resnet-18", 0.9, 1),
    ],
)
def test_the_estimate_is_near_the_peak(thinnet, tmp_path, architecture, sparsity, batch):
    dense, thin = tmp_path / "dense.onnx", tmp_path / "thin.onnx"
    thinnet("new", "--arch", architecture, "-o", dense)
    if sparsity:
        thinnet("prune", dense, "--sparsity", sparsity, "--epochs", 0, "-o", thin)
    assert_memory_is_foretold(thinnet, thin if sparsity else dense, batch)


def peak_of(*arguments):
    """By way of a small parent, as a child's figure starts from what its parent held."""
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", script, BUILD / "thinnet", *map(str, arguments)]
    return 1024 * int(subprocess.check_output(command))


def test_validation_does_not_come_on_top_of_a_step(thinnet, tmp_path):
    model, data = tmp_path / "model.onnx", tmp_path / "data.npz"
    layers = "conv:32:1,relu,conv:32:1,relu,gap,dense:2"
    thinnet("new", "--input", "3x128x128", "--layers", layers, "-o", model)
    x, y = np.ones((16, 3, 128, 128), np.uint8), np.arange(16) % 2
    np.savez(data, x_train=x, y_train=y, x_val=x, y_val=y)
    step = (model, "--batch", 16, "--threads", 2)
    estimate = thinnet.json("inspect", *step)["training_bytes"]
    peak = peak_of("train", *step, "--data", data, "--epochs", 2, "-o", tmp_path / "out.onnx")
    assert abs(estimate - peak) <= 0.15 * peak
