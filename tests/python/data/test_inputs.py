"""Preprocessing is known, measured or asked for."""

import json

import numpy as np
import onnx
import pytest
from cli_support import REAL_MODELS, normal, read_idx, runtime_accuracy, runtime_outputs, save_graph
from onnx import helper
from pixel_models import (
    NAMES,
    ONE_THREAD,
    RECIPES,
    SIDE,
    pixels,
    prepare,
    runner,
    save_classifier,
    stored,
    true_accuracy,
    write_arrays,
    write_photos,
)

import thinnet as tn


@pytest.fixture
def run(thinnet, tmp_path):
    return runner(thinnet, tmp_path)


@pytest.mark.parametrize(
    "recipe, channels, planar",
    [(recipe, 3, True) for recipe in [*RECIPES, "own"]]
    + [("caffe", 3, False), ("imagenet", 3, False), ("own", 1, True), ("inception", 1, False)],
)
def test_labels_choose_the_preprocessing(run, tmp_path, recipe, channels, planar):
    model = save_classifier(tmp_path / "m.onnx", recipe, channels, planar=planar)
    done = run("quantize", model, write_arrays(tmp_path / "d.npz", channels))
    assert true_accuracy(tmp_path / "out.onnx", recipe, channels, planar) > 0.97
    line = next(line for line in done.stdout.splitlines() if line.startswith("Input: "))
    assert ("the data's own" if recipe == "own" else recipe) in line and "labelled samples" in line
    assert "warning" not in done.stderr

    # The written model knows it, with no labels and no flags.
    x = pixels(12, channels, seed=2)[0]
    found = tn.predict(tn.load(tmp_path / "out.onnx", context=ONE_THREAD), x)
    wanted = runtime_outputs(tmp_path / "out.onnx", prepare(x, recipe, planar))
    assert np.array_equal(found.argmax(1), wanted.argmax(1))
    assert stored(tmp_path / "out.onnx").scale == pytest.approx(RECIPES.get(recipe, [1 / 255])[0])


@pytest.mark.parametrize("command", ["train", "prune", "cluster", "compress", "eval", "compare"])
def test_every_job_lets_the_labels_choose(run, tmp_path, command):
    model = save_classifier(tmp_path / "m.onnx", "imagenet")
    result = json.loads(run(command, model, write_photos(tmp_path / "d"), "--json").stdout)
    assert result["preprocessing"].startswith("imagenet (")
    assert result["labels"] == "the folders, in sorted order: ant, bee, cat and 3 more"
    assert result.get("before", result)["accuracy"] == 1
    if command not in ("eval", "compare"):
        assert stored(tmp_path / "out.onnx").std == pytest.approx(RECIPES["imagenet"][2])


def test_large_photos_under_a_short_time_limit(thinnet, tmp_path):
    """They then come one at a time."""
    small = onnx.load(save_classifier(tmp_path / "m.onnx", "imagenet"))
    pool = helper.make_node(
        "AveragePool", ["x"], ["small"], kernel_shape=[28, 28], strides=[28, 28]
    )
    small.graph.node[0].input[0] = "small"
    small.graph.node.insert(0, pool)
    for size in small.graph.input[0].type.tensor_type.shape.dim[2:]:
        size.dim_value = 28 * SIDE
    onnx.save(small, tmp_path / "m.onnx")
    x, y = pixels(48)
    np.savez(tmp_path / "d.npz", x=x.repeat(28, 1).repeat(28, 2), y=y)
    flags = "--data", tmp_path / "d.npz", "--max-drop", 30, "-o", tmp_path / "out.onnx"
    result = thinnet.json("compress", tmp_path / "m.onnx", *flags, "--time-limit", 0.5)
    assert result["preprocessing"].startswith("imagenet (")


def test_python_chooses_alike(run, tmp_path):
    path, data = save_classifier(tmp_path / "m.onnx", "inception"), write_arrays(tmp_path / "d.npz")
    run("quantize", path, data)
    model = tn.load(path, context=ONE_THREAD)
    tn.quantize(model, data, output=tmp_path / "python.onnx")
    assert (tmp_path / "python.onnx").read_bytes() == (tmp_path / "out.onnx").read_bytes()
    assert tn.evaluate(tn.load(path, context=ONE_THREAD), pixels(60)).accuracy == 1


def test_the_default_wins_a_tie(run, tmp_path):
    """A layer norm in front makes the model blind to scale and mean."""
    front = [helper.make_node("LayerNormalization", ["x", "ones"], ["scaled"], axis=1)]
    random = np.random.default_rng(0)
    shapes = random.uniform(40, 200, (4, 64)) + 40 * (np.arange(64) % 2)
    y = np.arange(200) % 4
    x = np.clip(shapes[y] + random.normal(0, 60, (200, 64)), 0, 255).astype(np.uint8)
    weights = (shapes - shapes.mean()) / 400 + 0.5 * np.sign(normal(64))
    nodes = [*front, helper.make_node("Gemm", ["scaled", "w"], ["y"], transB=1)]
    values = {"w": weights.astype(np.float32), "ones": np.ones(64, np.float32)}
    model = save_graph(tmp_path / "m.onnx", nodes, {"x": ["n", 64]}, {"y": ["n", 4]}, **values)
    np.savez(tmp_path / "d.npz", x=x, y=y)
    assert "Input: unit (scale 1/255), which did" in run("eval", model, tmp_path / "d.npz").stdout


def noisy_task(tmp_path, count, seed):
    """A model for imagenet that is only somewhat worse under the other presets."""
    random = np.random.default_rng(0)
    shapes = random.normal(0, 10, (4, SIDE, SIDE, 3))
    rows = shapes.transpose(0, 3, 1, 2).reshape(4, -1) / 100
    rows += random.normal(0, 0.015, (4, 1)) + 0.2 * np.sign(normal(rows.shape[1]))
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("Gemm", ["flat", "w"], ["y"], transB=1),
    ]
    ports = {"x": ["n", 3, SIDE, SIDE]}, {"y": ["n", 4]}
    model = save_graph(tmp_path / "m.onnx", nodes, *ports, w=rows.astype(np.float32))
    y = np.arange(count) % 4
    x = 114 + shapes[y] + np.random.default_rng(seed).normal(0, 55, (count, SIDE, SIDE, 3))
    return model, (np.clip(x, 0, 255).astype(np.uint8), y)


@pytest.mark.filterwarnings("ignore:the preprocessing is a guess")
def test_an_open_race_is_no_tie(tmp_path):
    found = []
    for seed in range(20):
        path, data = noisy_task(tmp_path, 16, seed)
        model = tn.load(path, context=ONE_THREAD)
        tn.evaluate(model, data)
        found.append(json.loads(model.metadata("thinnet.preprocess") or "{}"))
    assert sum(len(one.get("std", [])) == 3 for one in found) >= 18
    assert sum(one.get("guess", False) for one in found) >= 10


def test_a_guess_is_stored_as_one(run, tmp_path):
    model, (x, y) = noisy_task(tmp_path, 2000, 1)
    np.savez(tmp_path / "few.npz", x=x[:12], y=y[:12])
    np.savez(tmp_path / "many.npz", x=x, y=y)
    done = run("quantize", model, tmp_path / "few.npz")
    assert "a guess from 12" in done.stdout and "is a guess" in done.stderr
    done = run("eval", tmp_path / "out.onnx", tmp_path / "few.npz", "--crop", 0.9)
    assert "an earlier job's guess" in done.stdout
    line = run("eval", tmp_path / "out.onnx", tmp_path / "many.npz").stdout
    assert "Input: imagenet" in line and "which did" in line


def test_labels_that_are_numbers_choose_too(run, tmp_path):
    model = save_classifier(tmp_path / "m.onnx", "inception")
    x = pixels(100)[0]
    np.savez(tmp_path / "d.npz", x=x, y=runtime_outputs(model, prepare(x, "inception")))
    assert "Input: inception" in run("eval", model, tmp_path / "d.npz").stdout


def test_the_test_split_does_not_choose(run, tmp_path):
    """Its pixels are such that another preprocessing would suit them."""
    model, (x, y) = save_classifier(tmp_path / "m.onnx", "unit"), pixels(120)
    np.savez(tmp_path / "d.npz", x_val=x, y_val=y, x_test=x // 2 + 128, y_test=y)
    assert "Input: unit" in run("eval", model, tmp_path / "d.npz").stdout
    assert "Input: unit" in run("quantize", model, tmp_path / "d.npz").stdout
    np.savez(tmp_path / "d.npz", x_test=x // 2 + 128, y_test=y)
    assert "Input: inception" in run("eval", model, tmp_path / "d.npz").stdout


@pytest.mark.parametrize("command", ["quantize", "prune", "cluster", "compress", "compare"])
@pytest.mark.parametrize("channels", [1, 3])
def test_without_labels_it_asks(run, tmp_path, command, channels):
    model = save_classifier(tmp_path / "m.onnx", "inception", channels)
    data = write_arrays(tmp_path / "d.npz", channels, labelled=False)
    message = run(command, model, data, status=2).stderr
    assert "--preprocess" in message and all(name in message for name in RECIPES)
    assert not (tmp_path / "out.onnx").exists()
    done = run(command, model, data, "--preprocess", "inception")
    assert "Input: inception (scale 1/255, mean 0.5, std 0.5), as given." in done.stdout


def test_a_model_too_small_to_look_trained_is_asked_about(run, tmp_path):
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["y"])]
    values = {"w": 10 * normal(49, 10), "b": normal(10)}
    model = save_graph(tmp_path / "m.onnx", nodes, {"x": ["n", 49]}, {"y": ["n", 10]}, **values)
    np.savez(tmp_path / "d.npz", x=pixels(40, 1)[0][:, :7, :7].reshape(40, 49))
    assert "--preprocess" in run("quantize", model, tmp_path / "d.npz", status=2).stderr


def test_a_question_leaves_the_model_as_it_was(tmp_path):
    model = tn.load(save_classifier(tmp_path / "m.onnx", "inception"), context=ONE_THREAD)
    with pytest.raises(tn.ArgumentError, match="set_preprocess"):
        tn.quantize(model, pixels(40)[0])
    tn.predict(model, pixels(4)[0])
    assert model.metadata("thinnet.preprocess") is None


def test_predict_asks_only_for_colour_photos(thinnet, tmp_path):
    colour, grey = (save_classifier(tmp_path / f"{c}.onnx", "unit", c) for c in (3, 1))
    photo = write_photos(tmp_path / "colour", names=None, count=1) / "0.png"
    assert "--preprocess" in thinnet("predict", colour, photo, status=2).stderr
    with pytest.raises(tn.ArgumentError, match="--preprocess"):
        tn.predict(tn.load(colour, context=ONE_THREAD), photo)
    thinnet("predict", colour, photo, "--preprocess", "unit")
    thinnet("predict", grey, write_photos(tmp_path / "grey", 1, None, 1) / "0.png")
    thinnet("predict", colour, write_arrays(tmp_path / "d.npz", labelled=False))


@pytest.mark.parametrize("sign", ["its classes", "its network"])
def test_a_model_that_thinnet_trained_with_the_default_is_not_asked_about(thinnet, tmp_path, sign):
    """Release 0.1.0 stored no preprocessing unless it was given one."""
    if sign == "its classes":
        model = tn.load(save_classifier(tmp_path / "m.onnx", "unit"), context=ONE_THREAD)
        model.classes = NAMES
    else:
        model = tn.new("flatten,dense:16,relu,dense:6", [3, SIDE, SIDE], context=ONE_THREAD)
        tn.Trainer(model).fit(pixels(240), steps=200)
        model.set_metadata("thinnet.preprocess", None)
    model.save(tmp_path / "own.onnx")
    photos = write_photos(tmp_path / "d", names=None, count=12)
    thinnet("predict", tmp_path / "own.onnx", photos / "0.png")
    done = thinnet("quantize", tmp_path / "own.onnx", "--data", photos, "-o", tmp_path / "q.onnx")
    assert "unit (scale 1/255), the default, with which thinnet made the model" in done.stdout


@pytest.mark.parametrize("initializer", ["pytorch", "he_normal", "glorot_uniform", "zeros"])
def test_an_untrained_model_needs_none_of_this(run, tmp_path, initializer):
    layers = "conv:8:3,relu,flatten,dense:32,relu,dense:6"
    tn.new(layers, [3, SIDE, SIDE], initializer=initializer).save(tmp_path / "m.onnx")
    exported = onnx.load(tmp_path / "m.onnx")
    exported.producer_name = "pytorch"
    onnx.save(exported, tmp_path / "m.onnx")
    for command, labelled in ("train", True), ("quantize", False):
        data = write_arrays(tmp_path / "d.npz", labelled=labelled)
        done = run(command, tmp_path / "m.onnx", data)
        assert "the default, as the model is untrained" in done.stdout
        assert "warning" not in done.stderr


@pytest.mark.parametrize(
    "operator, number, recipe, scale",
    [("Mul", 1 / 255, "unit", 1), ("Div", 255, "unit", 1), ("Div", 255, "inception", 1)],
)
@pytest.mark.parametrize("labelled", [True, False])
def test_a_model_that_rescales_by_itself(run, tmp_path, operator, number, recipe, scale, labelled):
    _, mean, std = RECIPES[recipe]
    front = [
        helper.make_node("Cast", ["x"], ["cast"], to=onnx.TensorProto.FLOAT),
        helper.make_node(operator, ["cast", "number"], ["unit"]),
        helper.make_node("Sub", ["unit", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "std"], ["scaled"]),
    ]
    constants = {"number": np.float32(number), "mean": np.float32(mean), "std": np.float32(std)}
    model = save_classifier(tmp_path / "m.onnx", recipe, planar=False, front=front, **constants)
    done = run("quantize", model, write_arrays(tmp_path / "d.npz", labelled=labelled))
    assert "raw (scale 1), as the model rescales its input itself" in done.stdout
    assert stored(tmp_path / "out.onnx").scale == scale
    assert true_accuracy(tmp_path / "out.onnx", "raw", planar=False) > 0.97


@pytest.mark.parametrize("labelled", [True, False])
def test_bytes_of_zero_and_one(run, tmp_path, labelled):
    random = np.random.default_rng(0)
    odds = np.clip(random.uniform(0, 0.6, 96) + random.normal(0, 0.2, (5, 96)), 0.05, 0.95)
    y = np.arange(300) % 5
    x = (random.random((300, 96)) < odds[y]).astype(np.uint8)
    values = {"w": np.log(odds / (1 - odds)), "b": np.log(1 - odds).sum(1)}
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["y"], transB=1)]
    ports = {"x": ["n", 96]}, {"y": ["n", 5]}
    values = {name: array.astype(np.float32) for name, array in values.items()}
    model = save_graph(tmp_path / "m.onnx", nodes, *ports, **values)
    np.savez(tmp_path / "d.npz", x=x, **({"y": y} if labelled else {}))
    assert "as the bytes are all 0 or 1" in run("quantize", model, tmp_path / "d.npz").stdout
    assert stored(tmp_path / "out.onnx").scale == 1
    assert runtime_accuracy(tmp_path / "out.onnx", x.astype(np.float32), y) > 0.95


@pytest.mark.parametrize("top", [1, 5, 255])
def test_a_model_trained_on_floats_has_no_past_with_bytes(run, tmp_path, top):
    random = np.random.default_rng(0)
    x = random.integers(0, top + 1, (600, 40)).astype(np.uint8)
    y = ((x - top / 2) @ random.normal(size=(40, 3))).argmax(1)
    model = tn.new("dense:64,relu,dense:3", [40], context=ONE_THREAD)
    floats = np.float32(x / 255 if top == 255 else x)
    tn.Trainer(model).fit((floats, y), steps=400)
    if top < 255:  # The bytes alone must tell.
        model.set_metadata("thinnet.values", None)
    model.save(tmp_path / "m.onnx")
    np.savez(tmp_path / "d.npz", x=x)
    if top > 1:
        done = run("quantize", tmp_path / "m.onnx", tmp_path / "d.npz", status=2)
        assert "--preprocess" in done.stderr
        np.savez(tmp_path / "d.npz", x=x, y=y)
    run("quantize", tmp_path / "m.onnx", tmp_path / "d.npz")
    original = runtime_accuracy(tmp_path / "m.onnx", floats, y)
    assert runtime_accuracy(tmp_path / "out.onnx", floats, y) > original - 0.03 > 0.8


@pytest.mark.parametrize("form", ["int64", "int16", "table"])
@pytest.mark.parametrize("recipe", ["unit", "raw", "inception"])
def test_pixels_in_wider_integers_and_in_tables(run, tmp_path, form, recipe):
    model, (x, y) = save_classifier(tmp_path / "m.onnx", recipe, 1), pixels(240, 1)
    data = tmp_path / ("d.csv" if form == "table" else "d.npz")
    if form == "table":
        header = ",".join(["label", *(f"pixel{i}" for i in range(SIDE * SIDE))])
        np.savetxt(data, np.c_[y, x.reshape(240, -1)], "%d", ",", header=header, comments="")
    else:
        np.savez(data, x=x.astype(form))
        assert "--preprocess" in run("quantize", model, data, status=2).stderr
        np.savez(data, x=x.astype(form), y=y)
    assert f"Input: {recipe}" in run("quantize", model, data).stdout
    assert true_accuracy(tmp_path / "out.onnx", recipe, 1) > 0.97
    assert json.loads(run("eval", tmp_path / "out.onnx", data, "--json").stdout)["accuracy"] > 0.97


@pytest.mark.parametrize("recipe", ["unit", "caffe"])
def test_float_arrays_are_ready_whatever_was_found_for_pixels(run, tmp_path, recipe):
    model, (x, y) = save_classifier(tmp_path / "m.onnx", recipe), pixels(120)
    np.savez(tmp_path / "floats.npz", x=prepare(x, recipe), y=y)
    run("train", model, write_arrays(tmp_path / "d.npz"))
    model = (tmp_path / "out.onnx").rename(tmp_path / "first.onnx")
    run("train", model, tmp_path / "floats.npz", "--crop", 0.9)
    for data in "floats.npz", "d.npz":
        result = json.loads(run("eval", tmp_path / "out.onnx", tmp_path / data, "--json").stdout)
        assert result["accuracy"] == 1
        assert (result["preprocessing"] == "the values as they are") == (data == "floats.npz")

    # Flags are for any data, and take the place of all that was found.
    np.savez(tmp_path / "floats.npz", x=prepare(x, recipe) + 3, y=y)
    done = run("eval", tmp_path / "out.onnx", tmp_path / "floats.npz", "--mean", 3, "--json")
    assert json.loads(done.stdout)["accuracy"] == 1


def test_a_configuration_beside_the_model(run, tmp_path):
    model = save_classifier(tmp_path / "m.onnx", "inception")
    settings = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": SIDE}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    done = run("quantize", model, write_photos(tmp_path / "d", names=None))
    assert "preprocessor_config.json has it" in done.stdout
    assert true_accuracy(tmp_path / "out.onnx", "inception") > 0.97
    x, y = pixels(60)
    np.savez(tmp_path / "floats.npz", x=prepare(x, "inception"), y=y)
    assert json.loads(run("eval", model, tmp_path / "floats.npz", "--json").stdout)["accuracy"] == 1


def test_a_trunks_features_choose_for_a_new_head(thinnet, run, tmp_path):
    """The trunk's probabilities tell the classes apart only under the right preprocessing."""
    trunk = onnx.load(save_classifier(tmp_path / "m.onnx", "caffe"))
    trunk.graph.node[-1].output[0] = "logits"
    trunk.graph.node.append(helper.make_node("Softmax", ["logits"], ["shares"]))
    trunk.graph.node.append(helper.make_node("Relu", ["shares"], ["y"]))
    onnx.save(trunk, tmp_path / "m.onnx")
    head = tmp_path / "head.onnx"
    thinnet("new", "--from", tmp_path / "m.onnx", "--cut", "y", "--layers", "dense:6", "-o", head)
    done = run("train", head, write_photos(tmp_path / "d"))
    assert "Input: caffe" in done.stdout and "warning" not in done.stderr


# The order of classes


@pytest.mark.parametrize("name", ["rten", "burn", "espdl"])
def test_real_models_of_digits(run, shared, tmp_path, name):
    real, (x, y) = REAL_MODELS[name], read_idx(shared / "mnist", "t10k")
    np.savez(tmp_path / "d.npz", x=x[:1500], y=y[:1500])
    run("quantize", real.path(shared), tmp_path / "d.npz")
    x, y = real.prepare(x[5000:7000]), y[5000:7000]
    original = runtime_accuracy(real.path(shared), x, y)
    assert runtime_accuracy(tmp_path / "out.onnx", x, y) > original - 0.01


def test_a_real_detector_is_asked_about(run, shared):
    photos = shared / "photos" / "calibration"
    message = run("quantize", shared / "models" / "yolox_nano.onnx", photos, status=2).stderr
    assert "--preprocess" in message and "--bgr" in message
