"""Models with several outputs or inputs, and targets that are pictures."""

import numpy as np
import onnx
import onnxruntime
import pytest
from binding import TARGET, Model
from cli_support import blobs, normal, save_graph, write_blobs
from loading import Dataset, Loader, ports
from onnx import TensorProto, helper

import thinnet as tn


def save_with_outputs(path, names):
    nodes = [
        helper.make_node("MatMul", ["x", "w1"], ["hidden"]),
        helper.make_node("Identity", ["hidden"], ["features"]),
        helper.make_node("MatMul", ["hidden", "w2"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["shares"]),
        helper.make_node("ArgMax", ["shares"], ["ids"], axis=1, keepdims=0),
    ]
    shapes = {"features": ["n", 32], "logits": ["n", 4], "shares": ["n", 4], "ids": ["n"]}
    outputs = {name: shapes[name] for name in names}
    return save_graph(path, nodes, {"x": ["n", 40]}, outputs, w1=normal(40, 32), w2=normal(32, 4))


def runtime(path, name, **inputs):
    return onnxruntime.InferenceSession(path).run([name], inputs)[0]


@pytest.mark.parametrize("names", ["features logits", "ids shares", "ids features shares logits"])
def test_labels_are_for_the_output_with_the_scores(thinnet, tmp_path, names):
    model, out = save_with_outputs(tmp_path / "in.onnx", names.split()), tmp_path / "out.onnx"
    data, (x, y) = write_blobs(tmp_path / "data.npz"), blobs(128, 2)
    result = thinnet.json("prune", model, "--data", data, "--sparsity", 0.5, "-o", out)
    classes = runtime(out, names.split()[-1], x=x).argmax(1)
    assert result["after"]["accuracy"] == pytest.approx(np.mean(classes == y))
    assert result["after"]["accuracy"] > 0.95
    assert [port.name for port in onnx.load(out).graph.output] == names.split()

    np.save(tmp_path / "x.npy", x)
    found = thinnet.json("predict", out, tmp_path / "x.npy")["predictions"]
    assert [row["class"] for row in found] == classes.tolist()
    main = "logits" if names == "features logits" else "shares"
    thinnet("predict", out, tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    loaded = tn.load(out)
    assert loaded.main_output.name == main
    for scores in np.load(tmp_path / "y.npy"), tn.predict(loaded, x), loaded(x):
        np.testing.assert_allclose(scores, runtime(out, main, x=x), atol=1e-4)
    student = save_with_outputs(tmp_path / "student.onnx", ["logits"])
    thinnet("train", student, "--data", data, "--teacher", out, "--steps", 2, "-o", tmp_path / "s")
    thinnet("bench", out, "--train", "--steps", 1)
    head = thinnet.json("new", "--from", model, "--layers", "dense:2", "-o", out)
    assert head["parameters"] == 40 * 32 + 32 * 2 + 2


def test_lists_of_numbers_have_any_length(thinnet, tmp_path):
    model, out, ramp = tmp_path / "in.onnx", tmp_path / "out.onnx", np.arange(1.0, 201)
    listed = ",".join(map(str, ramp))
    thinnet("new", "--input", 200, "--layers", "dense:200", "--mean", listed, "-o", model)
    x = normal(200, 200)
    np.savez(tmp_path / "d.npz", x=x, y=np.arange(200))
    flags = "--std", listed, "--class-weights", listed, "--steps", 1
    thinnet("train", model, "--data", tmp_path / "d.npz", *flags, "-o", out)
    expected = runtime(out, "output", input=((x - ramp) / ramp).astype(np.float32))
    np.testing.assert_allclose(tn.predict(tn.load(out), x), expected, atol=1e-4)


@pytest.mark.parametrize("files", [("a", "b"), ("right", "left")])
def test_predict_takes_a_file_for_each_input(thinnet, tmp_path, files):
    nodes = [helper.make_node("Sub", ["left", "right"], ["y"])]
    model = save_graph(
        tmp_path / "m.onnx", nodes, {"left": ["n", 3], "right": ["n", 3]}, {"y": ["n", 3]}
    )
    paths = [tmp_path / f"{name}.npy" for name in files]
    arrays = normal(5, 3), np.ones((5, 3), np.float32)
    for path, array in zip(paths, arrays, strict=True):
        np.save(path, array)
    thinnet("predict", model, *paths, "-o", tmp_path / "y.npy")
    left, right = arrays if files[0] == "a" else arrays[::-1]
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), left - right)

    np.save(paths[1], arrays[1][:4])
    assert paths[1].name in thinnet("predict", model, *paths, status=1).stderr


def test_predict_passes_over_a_column_of_words(thinnet, tmp_path):
    nodes = [helper.make_node("Neg", ["x"], ["y"])]
    model = save_graph(tmp_path / "m.onnx", nodes, {"x": ["n", 2]}, {"y": ["n", 2]})
    (tmp_path / "t.csv").write_text("length,species,width\n1,cat,2\n3,dog,4\n")
    thinnet("predict", model, tmp_path / "t.csv", "-o", tmp_path / "y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == [[-1, -2], [-3, -4]]


def test_preprocessing_of_integers_is_not_dropped_in_silence(thinnet, tmp_path):
    nodes = [helper.make_node("Cast", ["ids"], ["y"], to=TensorProto.FLOAT)]
    model = save_graph(tmp_path / "m.onnx", nodes, {"ids": ["n", 2]}, {"y": ["n", 2]})
    np.save(tmp_path / "x.npy", np.ones((3, 2), np.int64))
    assert "no effect" in thinnet("predict", model, tmp_path / "x.npy", "--mean", 2).stderr


@pytest.mark.parametrize("wanted", [(6, None), (6, 33), (None, 6), (33, 6)])
def test_a_signals_channels_move(tmp_path, wanted):
    stored = normal(4, 33, 6) if wanted[0] == 6 else normal(4, 6, 33)
    np.savez(tmp_path / "d.npz", x=stored, y=np.zeros(4, int))
    x, _ = Dataset(tmp_path / "d.npz").load(ports(wanted))
    np.testing.assert_array_equal(x, stored.transpose(0, 2, 1))


@pytest.mark.parametrize("kind", ["mask", "picture", "larger picture"])
def test_a_map_of_the_pixels_moves_with_them(tmp_path, kind):
    image = ["n", 3, "h", "w"]
    path = save_graph(
        tmp_path / "m.onnx", [helper.make_node("Relu", ["x"], ["z"])], {"x": image}, {"z": image}
    )
    scale = 2 if kind == "larger picture" else 1
    pixels = normal(20, 16, 24, 3)
    targets = pixels[..., 1] if kind == "mask" else pixels.repeat(scale, 1).repeat(scale, 2)
    np.savez(tmp_path / "d.npz", x=pixels, y=targets)
    epoch = Loader(Dataset(tmp_path / "d.npz"), Model(path), flip=True, random_crop=True).epoch()
    x = epoch["x"]
    assert not np.array_equal(x, pixels.transpose(0, 3, 1, 2))
    expected = x[:, 1] if kind == "mask" else x.repeat(scale, 2).repeat(scale, 3)
    np.testing.assert_array_equal(epoch[TARGET], expected)


def test_compress_packs_the_fastest_model_on_request(thinnet, tmp_path):
    model, out = tmp_path / "net.onnx", tmp_path / "out.onnx"
    thinnet("new", "--input", 40, "--layers", "dense:64,relu,dense:4", "-o", tmp_path / "new.onnx")
    thinnet("prune", tmp_path / "new.onnx", "--sparsity", 0.9, "--epochs", 0, "-o", model)
    flags = "--data", write_blobs(tmp_path / "data.npz"), "--max-drop", 1, "--time-limit", 0.01
    result = thinnet.json("compress", model, *flags, "--goal", "speed", "--packed", "-o", out)
    assert result["after"]["bytes"] < result["before"]["bytes"] / 2
