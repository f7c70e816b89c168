"""The programs in examples/, at a small size."""

import re
import subprocess

import numpy as np
import pytest
from binding import BUILD
from cli_support import initializers, runtime_accuracy, save_headless, write_photos
from event_files import read_events, read_scalars


def make_digits(count):
    """Each class is a bright row on noise."""
    labels = np.arange(count) % 10
    pixels = np.random.default_rng(count).integers(64, size=(count, 28, 28), dtype=np.uint8)
    pixels[np.arange(count), 2 * labels + 4] = 255
    return pixels, labels


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    path, (x, y) = tmp_path_factory.mktemp("digits") / "digits.npz", make_digits(400)
    np.savez(path, x=x, y=y)
    return path


def run(name, *arguments):
    command = [BUILD / name, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def accuracy(path):
    pixels, labels = make_digits(100)
    return runtime_accuracy(path, pixels / np.float32(255), labels)


def test_prune_new_head_logs_its_sparsity(tmp_path):
    base, photos = save_headless(tmp_path / "base.onnx"), write_photos(tmp_path / "photos", 1)
    run("prune_new_head", base, photos, tmp_path / "out.onnx", 5, "freeze")
    scalars = read_scalars(tmp_path / "out.onnx.logs")
    assert scalars["sparsity/body"][-1][1] == 0.75


def test_lottery_own_loop(digits, tmp_path):
    out = tmp_path / "out.onnx"
    rounds = run("lottery_own_loop", digits, out, 2, 50, 30).split("round ")[1:]
    counts = [[int(n) for n in re.findall(r"non-zero (\d+)", lines)] for lines in rounds]
    assert [set(c) for c in counts] == [{266_200 // share + 410} for share in (1, 2, 4)]
    assert 3 < len(counts[0]) < 30  # It stopped early.
    assert (
        sum(np.count_nonzero(a) for a in initializers(out).values() if a.dtype == "f4")
        == (counts[-1][-1])
    )
    assert accuracy(out) > 0.9


def test_log_gradients(digits, tmp_path):
    out, logs = tmp_path / "out.onnx", tmp_path / "logs"
    run("log_gradients", digits, logs, out, 2)
    events = read_events(logs)
    parameters = {name: a for name, a in initializers(out).items() if a.dtype == "f4"}
    assert len(parameters) == 4
    for name, values in parameters.items():
        logged = events.Histograms(f"whole_set/{name}")
        assert [event.step for event in logged] == [0, 13, 26]
        assert all(event.histogram_value.num == values.size for event in logged)
    first, *_, last = (e.histogram_value for e in events.Histograms("whole_set/fc1.weight"))
    assert 0 < last.sum_squares < first.sum_squares
    assert accuracy(out) > 0.9


def test_prune_own_loop(thinnet, digits, tmp_path):
    fresh, out = tmp_path / "fresh.onnx", tmp_path / "out.onnx"
    thinnet("new", "--arch", "lenet-300-100", "-o", fresh)
    printed = run("prune_own_loop", fresh, digits, out, 8)
    sparsities = [float(s) for s in re.findall(r"sparsity (\S+)", printed)]
    assert 0.5 <= sparsities[0] < 0.8 and sparsities == sorted(sparsities)
    assert [np.mean(w == 0) for w in initializers(out).values() if w.ndim == 2] == [0.8, 0.8, 0]
    assert accuracy(out) > 0.9
