"""Each command's result, and commands on each other's files."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from binding import BUILD
from cli_support import (
    COLOURS,
    assert_pruned,
    blobs,
    initializers,
    normal,
    runtime_accuracy,
    runtime_outputs,
    save_graph,
    save_headless,
    write_blobs,
    write_photos,
)
from onnx.helper import make_node

LAYERS = "dense:64,relu,dropout:0.1,dense:32,relu,dense:4"
WEIGHTS = 40 * 64 + 64 * 32 + 32 * 4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("commands")


@pytest.fixture(scope="module")
def data(folder):
    return write_blobs(folder / "blobs.npz")


@pytest.fixture(scope="module")
def fresh(thinnet, folder):
    thinnet("new", "--input", 40, "--layers", LAYERS, "-o", folder / "fresh.onnx")
    return folder / "fresh.onnx"


@pytest.fixture(scope="module")
def trained(thinnet, folder, fresh, data):
    thinnet("train", fresh, "--data", data, "-o", folder / "trained.onnx")
    return folder / "trained.onnx"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


def test_train_learns_and_reports(thinnet, fresh, data, out):
    done = thinnet("train", fresh, "--data", data, "--json", "-o", out)
    result = json.loads(done.stdout)
    before, after = result["before"], result["after"]
    assert before["accuracy"] < 0.6 and after["loss"] < before["loss"]
    assert after["accuracy"] == runtime_accuracy(out, *blobs(128, 2)) > 0.95
    assert (before["bytes"], after["bytes"]) == (fresh.stat().st_size, out.stat().st_size)
    assert before["sparsity"] == after["sparsity"] == 0
    assert "epoch" in done.stderr and "\r" not in done.stderr and "chance" not in done.stderr
    assert len(done.stderr.splitlines()) < 25


@pytest.mark.parametrize(
    ("samples", "flags", "steps"),
    [
        (1, "--epochs 1", 1),
        (7, "--batch 64 --epochs 2", 2),
        (100, "--batch 33 --epochs 3", 12),
        (50, "--batch 1 --epochs 1", 50),
        (64, "--batch 16 --steps 7", 7),
        (64, "--batch 16 --steps 70 --epochs 2", 8),
        (80, "--batch 16 --accumulate 2 --epochs 2", 6),
        (64, "--batch 16 --epochs 2 --scope global", 8),
        (64, "--steps 9 --schedule constant --begin-step 8 --frequency 100", 9),
        (64, "--steps 20 --initial-sparsity 0.5 --begin-step 3 --end-step 17 --frequency 5", 20),
    ],
)
def test_any_run_meets_the_target(thinnet, trained, tmp_path, out, samples, flags, steps):
    data = write_blobs(tmp_path / "few.npz", train=samples)
    call = ("prune", trained, "--data", data, "--sparsity", 0.87, *flags.split(), "-o", out)
    result = thinnet.json(*call, "--held-out", 0)
    assert result["steps"] == steps
    assert_pruned(out, result, 0.87)
    assert result["after"]["accuracy"] == runtime_accuracy(out, *blobs(128, 2))


@pytest.mark.parametrize(
    "flags",
    [
        "--seed 1",
        "--optimizer rmsprop",
        "--optimizer adamw",
        "--momentum 0.9 --nesterov",
        "--lr 0.002",
        "--weight-decay 0.1",
        "--clip-norm 0.001",
        "--lr-schedule step --decay-steps 2 --decay-factor 0.5",
        "--warmup-steps 4",
        "--no-dropout",
        "--label-smoothing 0.1",
        "--class-weights 1,2,3,4",
        "--scale 1/2",
    ],
)
def test_runs_repeat_and_each_flag_changes_them(thinnet, fresh, data, out, flags):
    def weights(*extra):
        thinnet("train", fresh, "--data", data, "--steps", 6, *extra, "-o", out)
        return b"".join(array.tobytes() for array in initializers(out).values())

    assert weights(*flags.split()) == weights(*flags.split()) != weights()


def test_selection_is_explained(thinnet, trained, out):
    call = ("prune", trained, "--sparsity", 0.5, "--epochs", 0, "-o", out)
    result = thinnet.json(*call)
    first, second = (tensor["name"] for tensor in result["selected"])
    (small,) = result["left_dense"]
    text = thinnet(*call).stdout
    assert f"{small['reason']}   {small['name']}" in text
    assert "none: the layers are as large as they were" in text and "only with --packed" in text

    result = thinnet.json(*call, "--include", small["name"], "--exclude", first)
    assert [tensor["name"] for tensor in result["selected"]] == [second, small["name"]]
    assert_pruned(out, result, 0.5)
    assert initializers(out)[first].all()


def test_zeros_survive_training_unless_dropped(thinnet, trained, data, tmp_path, out):
    thin = tmp_path / "thin.onnx"
    pruned = thinnet.json("prune", trained, "--sparsity", 0.8, "--epochs", 0, "-o", thin)
    call = ("train", thin, "--data", data, "--steps", 10, "-o", out)
    thinnet(*call)
    for name, array in initializers(out).items():
        np.testing.assert_array_equal(array == 0, initializers(thin)[name] == 0)
    assert thinnet.json("inspect", out)["sparsity"] == pruned["after"]["sparsity"] > 0.7
    assert thinnet.json(*call, "--drop-masks")["after"]["sparsity"] < 0.4


def test_freezing(thinnet, fresh, data, out):
    before = initializers(fresh)
    last = thinnet.json("inspect", fresh)["tensors"][-1]["name"]
    flags = ("--steps", 3, "--freeze", "*", "--unfreeze", last)
    thinnet("train", fresh, "--data", data, *flags, "-o", out)
    assert [name for name, w in initializers(out).items() if (w != before[name]).any()] == [last]


def test_early_stopping_ignores_the_test_split(thinnet, fresh, data, tmp_path, out):
    def run(path):
        flags = ("--epochs", 50, "--patience", 2, "--min-delta", 0.05)
        assert thinnet.json("train", fresh, "--data", path, *flags, "-o", out)["stopped_early"]
        return out.read_bytes()

    arrays = dict(np.load(data))
    np.savez(tmp_path / "spoilt.npz", **{**arrays, "y_test": np.roll(arrays["y_test"], 1)})
    assert run(data) == run(tmp_path / "spoilt.npz")


def test_a_teacher_stands_in_for_labels(thinnet, fresh, trained, tmp_path, out):
    np.savez(tmp_path / "bare.npz", x=blobs(256)[0])
    thinnet("train", fresh, "--data", tmp_path / "bare.npz", "--teacher", trained, "-o", out)
    assert runtime_accuracy(out, *blobs(128, 2)) > 0.9


def test_regression_on_a_table(thinnet, tmp_path, out):
    x = normal(200, 3) * 10
    y = x @ np.float32([1, -2, 0.5])
    table, line = tmp_path / "table.csv", tmp_path / "line.onnx"
    np.savetxt(table, np.c_[y, x], delimiter=",", header="price,a,b,c", comments="")
    thinnet("new", "--input", 3, "--layers", "dense:1", "-o", line)
    flags = ("--data", table, "--label", "price")
    thinnet("train", line, *flags, "--lr", 0.02, "--epochs", 8, "-o", out)
    result = thinnet.json("eval", out, *flags)
    errors = runtime_outputs(out, x)[:, 0] - y
    assert (result["samples"], result["accuracy"]) == (200, None)
    assert result["loss"] == pytest.approx(np.mean(errors**2), rel=1e-2, abs=1e-8)
    assert result["mean_absolute_error"] < 0.3

    np.savetxt(table, np.c_[y, x[:, ::-1]], delimiter=",", header="price,c,b,a", comments="")
    assert thinnet.json("eval", out, "--data", table)["loss"] == result["loss"]


def test_predict_on_arrays(thinnet, trained, tmp_path):
    x = blobs(30)[0]
    inputs = tmp_path / "a.npy", tmp_path / "b.npy"
    np.save(inputs[0], x[:29])
    np.save(inputs[1], x[29])
    expected = runtime_outputs(trained, x)
    thinnet("predict", trained, *inputs, "--batch", 8, "-o", tmp_path / "y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-4)

    found = thinnet.json("predict", trained, *inputs, "--top", 9)["predictions"]
    assert [[place["class"] for place in p["top"]] for p in found] == np.argsort(-expected).tolist()
    softmax = np.exp(expected) / np.exp(expected).sum(1, keepdims=True)
    np.testing.assert_allclose([p["probability"] for p in found], softmax.max(1), atol=1e-4)
    assert (found[-1]["input"], found[-2]["index"]) == (str(inputs[1]), 28)


def test_a_new_head_learns_photos_and_names_them(thinnet, tmp_path, out):
    photos, head = tmp_path / "photos", tmp_path / "head.onnx"
    write_photos(photos / "train", 8)
    write_photos(photos / "val", 2)
    (photos / "train" / "red" / "broken.jpg").write_bytes(b"\xff\xd8\xff\xe0 no photo")
    base = save_headless(tmp_path / "base.onnx")
    flags = ("--input-shape", "3x16x16", "--preprocess", "inception")
    thinnet("new", "--from", base, "--layers", "gap,dense:3", *flags, "-o", head)
    flags = ("--lr", 0.01, "--epochs", 15, "--augment", "flip,crop")
    done = thinnet("train", head, "--data", photos, *flags, "-o", out)
    assert "no effect" not in done.stderr
    assert "broken.jpg" in done.stderr and "skipped 1 photo" in done.stderr
    assert "6 validation samples" in done.stdout

    files = [photos / "val" / name / "1.png" for name in COLOURS]
    found = thinnet.json("predict", out, *files)["predictions"]
    assert [p["name"] for p in found] == list(COLOURS)
    rows = thinnet("predict", out, *files).stdout.splitlines()[1:]
    assert [row.split()[:2] for row in rows] == [[str(f), f.parent.name] for f in files]
    assert thinnet.json("inspect", out)["macs"] == 16 * 8 * 48 + 4 * 16 * 72 + 16 * 3


@pytest.mark.parametrize("mode", ["rmsprop", "freeze"])
def test_the_example_prunes_under_a_new_head(tmp_path, out, mode):
    base, photos = save_headless(tmp_path / "base.onnx"), write_photos(tmp_path / "photos", 3)
    command = [BUILD / "prune_new_head", base, photos, out, "5", mode]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    stated_bytes = 1e6 * float(done.stdout.split()[3])
    assert stated_bytes > 16 * 3 * 299 * 299 * 4
    assert runtime_outputs(out, normal(2, 3, 32, 32)).shape == (2, 3)
    weights = initializers(out)
    assert [np.mean(w == 0) for w in weights.values() if w.ndim > 1] == [0, 0.75, 0.75, 0.75]
    assert np.array_equal(weights["stem"], initializers(base)["stem"]) == (mode == "freeze")


def test_inspect(thinnet, fresh):
    result = thinnet.json("inspect", fresh)
    assert (result["parameters"], result["macs"]) == (WEIGHTS + 64 + 32 + 4, WEIGHTS)
    assert result["bytes"] == fresh.stat().st_size
    assert result["unsupported"] == result["no_gradient"] == []
    assert sum(layer["parameters"] for layer in result["layers"]) == result["parameters"]
    large, larger = (thinnet.json("inspect", fresh, "--batch", size) for size in (4096, 8192))
    assert larger["training_bytes"] > large["training_bytes"] + 4096 * 64 * 4
    assert f"{result['parameters']:,}" in thinnet("inspect", fresh).stdout


def test_odd_names_stay_text(thinnet, out):
    node = make_node("MatMul", ["x", "w"], ["y"], name="é\x1b[2J\n\x9bXX")
    save_graph(out, [node], {"x": ["n", 2]}, {"y": ["n", 2]}, w=normal(2, 2))
    out.write_bytes(out.read_bytes().replace(b"XX", b"\xff\xc0"))
    assert r"é\x1b[2J\x0a\xc2\x9b\xff\xc0" in thinnet("inspect", out).stdout
    assert thinnet.json("inspect", out)["layers"][0]["name"] == "é\x1b[2J\n\x9b\ufffd\ufffd"


def test_nan_is_null(thinnet, out, tmp_path):
    save_graph(out, [make_node("Sqrt", ["x"], ["y"])], {"x": ["n", 2]}, {"y": ["n", 2]})
    np.save(tmp_path / "x.npy", np.float32([[-1, 4]]))
    (found,) = thinnet.json("predict", out, tmp_path / "x.npy")["predictions"]
    assert found["outputs"] == {"y": [None, 2]}


@pytest.mark.parametrize("mode", [(), ("--train",), ("--train", "--optimizer", "adam")])
def test_bench_draws_valid_indices(thinnet, out, mode):
    nodes = [
        make_node("Gather", ["table", "ids"], ["vectors"]),
        make_node("MatMul", ["vectors", "w"], ["y"]),
    ]
    ports = {"ids": ["n", "tokens"]}, {"y": ["n", "tokens", 3]}
    save_graph(out, nodes, *ports, table=normal(5, 8), w=normal(8, 3))
    call = ("bench", out, *mode, "--batch", 4, "--steps", 3, "--threads", 1)
    assert "--input-shape" in thinnet(*call, status=1).stderr
    result = thinnet.json(*call, "--input-shape", 50)
    assert (result["threads"], result["steps"]) == (1, 3)
    assert result["median_ms"] > 0 and result["peak_bytes"] > 1e6 and result["kernels"]


def test_bench_names_the_sparse_kernels(thinnet, tmp_path, out):
    dense = tmp_path / "dense.onnx"
    thinnet("new", "--input", "32x8x8", "--layers", "conv:64:3,gap,dense:4", "-o", dense)
    thinnet("prune", dense, "--sparsity", 0.95, "--epochs", 0, "-o", out)
    flags = ("--train", "--batch", 16, "--steps", 1)
    kernels = [" ".join(thinnet.json("bench", m, *flags)["kernels"]) for m in (dense, out)]
    assert ["sparse" in names for names in kernels] == [False, True]


def test_external_data(thinnet, trained, out):
    flags = ("--sparsity", 0.5, "--epochs", 0, "--external-data")
    result = thinnet.json("prune", trained, *flags, "-o", out)
    onnx.checker.check_model(str(out))
    assert result["after"]["bytes"] == sum(file.stat().st_size for file in out.parent.iterdir())
    assert out.stat().st_size < 4 * WEIGHTS / 2


def test_quiet(thinnet, fresh, data, out):
    done = thinnet("train", fresh, "--data", data, "--steps", 2, "--quiet", "-o", out)
    assert not done.stderr and "Accuracy" in done.stdout
