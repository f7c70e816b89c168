"""The five jobs in Python, at a small size."""

import os
import subprocess
import sys

import numpy as np
import pytest
from binding import ROOT
from PIL import Image

import thinnet as tn

EXAMPLES = ROOT / "examples" / "python"


def run(name, *arguments):
    assert len((EXAMPLES / name).read_text().splitlines()) < 40
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def accuracy(printed):
    return float(printed.lower().split("accuracy ")[-1].split("%")[0])


@pytest.fixture
def digits(tmp_path):
    """Each class lights up a row of its own."""
    labels = np.arange(600) % 10
    images = np.random.default_rng(0).integers(0, 100, (600, 28, 28), np.uint8)
    images[np.arange(600), 2 * labels] = 255
    np.savez(tmp_path / "digits.npz", x=images, y=labels)
    return tmp_path / "digits.npz"


def saved(folder, layers, shape):
    tn.new(layers, shape).save(folder / "net.onnx")
    return folder / "net.onnx"


def test_prune_new_head(tmp_path):
    for i, colour in enumerate(["red", "green", "blue"] * 6):
        (tmp_path / "photos" / colour).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 20), colour).save(tmp_path / "photos" / colour / f"{i}.png")
    base = saved(tmp_path, "conv:16:3,relu,gap,dense:10", (3, 12, 12))
    assert accuracy(run("prune_new_head.py", base, tmp_path / "photos", tmp_path, 80)) == 100
    thin = tn.load(tmp_path / "thin.onnx")
    assert thin.classes == ["blue", "green", "red"] and thin.sparsity > 0.7
    assert list((tmp_path / "logs").glob("*tfevents*"))


def test_lottery_tickets(digits):
    printed = run("lottery_tickets.py", digits, 3)
    assert "Round 2: 64.1% of the weights" in printed and accuracy(printed) > 95


def test_log_gradients(digits, tmp_path):
    assert accuracy(run("log_gradients.py", digits, tmp_path / "logs")) > 80
    (events,) = (tmp_path / "logs").glob("*tfevents*")
    assert b"whole_set/conv1.weight" in events.read_bytes()


def test_prune_own_loop(digits, tmp_path):
    model = saved(tmp_path, "flatten,dense:10", (1, 28, 28))
    run("prune_own_loop.py", model, digits, tmp_path / "thin.onnx")
    assert tn.load(tmp_path / "thin.onnx").sparsity == 0.8


def test_tune_simulation(digits, shared, tmp_path):
    model = tn.new("conv:8:3,bn,relu,flatten,dense:10", (1, 28, 28))
    tn.Trainer(model).fit(digits, epochs=2)
    model.save(tmp_path / "net.onnx")
    config = shared / "aimet-configs" / "default_config.json"
    run("tune_simulation.py", "make", tmp_path / "net.onnx", digits, tmp_path, config)
    assert accuracy(run("tune_simulation.py", "tune", tmp_path, digits, 20)) > 95
    assert (tmp_path / "int8.onnx").stat().st_size < 0.4 * (tmp_path / "net.onnx").stat().st_size
