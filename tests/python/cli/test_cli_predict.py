"""`predict` on many samples, and on outputs that are not simply a row for each."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from binding import BUILD
from cli_support import normal, save_graph
from onnx import TensorProto
from onnx.helper import make_node

PEAK = """
import os, sys
child = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:])
_, status, usage = os.wait4(child, 0)
print(status, 1024 * usage.ru_maxrss, file=sys.stderr)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_model(tail, declared, classes=4, **constants):
    """A dense layer gives "h", and the nodes of `tail` make "y" of that."""
    nodes = [make_node("MatMul", ["x", "w"], ["h"]), *tail]
    save_graph("m.onnx", nodes, {"x": ["n", 4]}, {"y": declared}, w=normal(4, classes), **constants)


def save_samples(count, name="x.npy"):
    np.save(name, x := 10 * normal(count, 4))
    return x


def runtime(x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession("m.onnx", options).run(None, {"x": x})[0]


def peak_bytes(count, *flags):
    """A process starts from its parent's peak, so a small one comes between."""
    save_samples(count)
    call = [BUILD / "thinnet", "predict", "m.onnx", "x.npy", "--threads", "1", "-q", *flags]
    with open("printed", "w") as out:
        done = subprocess.run(
            [sys.executable, "-S", "-c", PEAK, *call], stdout=out, stderr=subprocess.PIPE
        )
    status, peak = map(int, done.stderr.split())
    assert status == 0
    return peak


@pytest.mark.parametrize(
    ("flags", "copies"), [((), 0), (("--json",), 0), (("-o", "y.npy"), 1)], ids=str
)
def test_memory_does_not_grow_with_what_is_printed(flags, copies):
    count = 100_000
    save_model([make_node("Identity", ["h"], ["y"])], ["n", 12], classes=12)
    growth = peak_bytes(count, *flags) - peak_bytes(2000, *flags)
    assert growth < count * 4 * (4 + copies * 12) + 2e6


def test_long_listings_are_whole(thinnet):
    save_model([make_node("Softmax", ["h"], ["y"])], ["n", 4])
    counts = {"a.npy": 333, "b.npy": 1, "c.npy": 2100}  # The first page ends at an edge of files.
    expected = runtime(np.concatenate([save_samples(n, name) for name, n in counts.items()]))
    sources = [(name, i) for name, n in counts.items() for i in range(n)]

    result = thinnet.json("predict", "m.onnx", *counts)
    found = result.pop("predictions")
    assert result == {"samples": len(sources), "skipped": 0, "path": None}
    assert [(p["input"], p["index"]) for p in found] == sources
    assert found[0].keys() == {"input", "index", "class", "name", "probability", "outputs"}
    np.testing.assert_allclose([p["outputs"]["y"] for p in found], expected, atol=1e-6)

    for top, batch in (3, 1), (1, 256):
        table = thinnet("predict", "m.onnx", *counts, "--top", top, "--batch", batch).stdout
        heading, *lines = table.splitlines()
        assert heading.split() == ["Input", "Class", "Probability"]
        assert [line.split()[:2] for line in lines[::top]] == [
            [name if name == "b.npy" else f"{name}[{i}]", str(best)]
            for (name, i), best in zip(sources, expected.argmax(1), strict=True)
        ]
        assert {len(line) for line in lines[:990]} == {len(heading)}


TAILS = {
    "squeeze": [make_node("Squeeze", ["p"], ["y"])],
    "reshape": [make_node("Reshape", ["p", "shape"], ["y"])],
    "several": [
        make_node("Flatten", ["p"], ["f"]),
        make_node("Cast", ["f"], ["c"], to=TensorProto.FLOAT),
        make_node("Reshape", ["c", "shape"], ["y"]),
    ],
}


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize(
    ("activation", "classes"), [("Sigmoid", 1), ("Sigmoid", 3), ("Softmax", 3)]
)
def test_probabilities_are_known_behind_a_change_of_shape(thinnet, tail, activation, classes):
    shape = np.array([-1] if classes == 1 else [-1, classes, 1])
    save_model([make_node(activation, ["h"], ["p"]), *TAILS[tail]], None, classes, shape=shape)
    shares = runtime(save_samples(9)).reshape(9, -1)
    shares = np.hstack([1 - shares, shares]) if classes == 1 else shares
    found = thinnet.json("predict", "m.onnx", "x.npy", "--batch", 4)["predictions"]
    assert [p["class"] for p in found] == shares.argmax(1).tolist()
    np.testing.assert_allclose([p["probability"] for p in found], shares.max(1), atol=1e-6)


def test_logits_that_happen_to_sum_to_one_stay_logits(thinnet):
    save_graph("m.onnx", [make_node("Relu", ["x"], ["y"])], {"x": ["n", 2]}, {"y": ["n", 2]})
    np.save("x.npy", np.float32([[3, 1], [0.25, 0.75]]))
    found = thinnet.json("predict", "m.onnx", "x.npy", "--batch", 1)["predictions"]
    assert found[1]["probability"] == pytest.approx(1 / (1 + np.exp(-0.5)))


ROWLESS = {
    "flat": ([make_node("Reshape", ["h", "flat"], ["y"])], ["m"]),
    "scalar": ([make_node("ReduceSum", ["h"], ["y"], keepdims=0)], []),
    "as long as the batch": ([make_node("ReduceSum", ["h", "zero"], ["y"], keepdims=0)], [4]),
}


@pytest.mark.parametrize("kind", ROWLESS)
def test_an_output_without_a_batch_axis_gets_one(thinnet, kind):
    save_model(*ROWLESS[kind], flat=np.array([-1]), zero=np.array([0]))
    expected = np.stack([runtime(row[None]) for row in save_samples(9)])
    thinnet("predict", "m.onnx", "x.npy", "--batch", 4, "-o", "y.npy")
    assert np.load("y.npy").shape == expected.shape
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-5)
    found = thinnet.json("predict", "m.onnx", "x.npy", "--batch", 4)["predictions"]
    printed = [p["outputs"]["y"] for p in found]
    np.testing.assert_allclose(printed, expected.reshape(9, -1), atol=1e-5)

    alone = runtime(save_samples(1))
    thinnet("predict", "m.onnx", "x.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), alone, atol=1e-5, strict=True)


def test_an_output_whose_size_changes(thinnet, tmp_path):
    save_model([make_node("Einsum", ["h", "h"], ["y"], equation="ik,jk->ij")], ["n", "n"])
    x = save_samples(7)
    expected = [*runtime(x[:4]), *runtime(x[4:])]
    found = thinnet.json("predict", "m.onnx", "x.npy", "--batch", 4)["predictions"]
    for row, values in zip(found, expected, strict=True):
        np.testing.assert_allclose(row["outputs"]["y"], values, atol=1e-5)
    assert len(thinnet("predict", "m.onnx", "x.npy", "--batch", 4).stdout.splitlines()) == 8

    done = thinnet("predict", "m.onnx", "x.npy", "--batch", 4, "--json", "-o", "y.npy", status=1)
    assert "4x4 and then 3x3" in done.stderr and not (tmp_path / "y.npy").exists()
    with pytest.raises(json.JSONDecodeError):
        json.loads(done.stdout)


@pytest.mark.parametrize("seed", range(8))
def test_a_tables_incomplete_rows_keep_their_places(thinnet, tmp_path, seed):
    random = np.random.default_rng(seed)
    cells = random.integers(1, 99, (3 + 4 * seed, 2)) / 4
    cells[:-1][random.random(cells[:-1].shape) < 0.4] = np.nan
    cells[seed % 2] = np.nan
    rows = (",".join("" if np.isnan(cell) else str(cell) for cell in row) for row in cells)
    table = tmp_path / "table.csv"
    table.write_text("a,b\n" + "\n".join(rows) + "\n,\n")
    nodes = [make_node("Neg", ["x"], ["y"]), make_node("Relu", ["x"], ["z"])]
    ports = {"y": ["n", 2], "z": ["n", 2]}
    model = save_graph(tmp_path / "m.onnx", nodes, {"x": ["n", 2]}, ports)

    complete = ~np.isnan(cells).any(1)
    expected = np.where(complete[:, None], cells, np.nan)
    done = thinnet("predict", model, table, "-o", tmp_path / "out.npz", "--batch", 3, "--json")
    assert "photo" not in done.stderr
    listed = [row["index"] for row in json.loads(done.stdout)["predictions"]]
    assert listed == list(np.flatnonzero(complete))
    with np.load(tmp_path / "out.npz") as written:
        np.testing.assert_array_equal(written["y"], -expected)
        np.testing.assert_array_equal(written["z"], expected)
