"""Labels are checked against the model's classes and their order."""

import json
import shlex

import numpy as np
import pytest
from cli_support import normal, runtime_accuracy, runtime_outputs, save_graph
from onnx import helper
from PIL import Image
from pixel_models import (
    NAMES,
    ONE_THREAD,
    pixels,
    prepare,
    runner,
    save_classifier,
    write_arrays,
    write_photos,
)

import thinnet as tn


@pytest.fixture
def run(thinnet, tmp_path):
    return runner(thinnet, tmp_path)


def advised_order(message):
    return shlex.split(message[message.index("--class-names") :].splitlines()[0])[1]


def write_table(path, names):
    x, y = pixels(120, 1)
    rows = prepare(x, "unit").reshape(len(x), -1)
    lines = [",".join([*(f"p{i}" for i in range(rows.shape[1])), "kind"])]
    lines += [",".join([*map(str, row), f'"{names[label]}"']) for row, label in zip(rows, y)]  # noqa: B905
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("order", [[0, 1, 4, 3, 2, 5], [3, 0, 5, 4, 1, 2]], ids=["two", "all"])
@pytest.mark.parametrize("form", ["folders", "words", "numbers", "numbered folders"])
def test_classes_in_another_order_stop_a_job(run, tmp_path, order, form):
    names = [*map(str, range(6))] if "number" in form else NAMES
    if form == "words":
        names = ["an ant", "bee, big", "cat's", "dog", "eel", "fox"]
        data = write_table(tmp_path / "d.csv", names)
    elif form == "numbers":
        data = write_arrays(tmp_path / "d.npz", 1)
    else:
        data = write_photos(tmp_path / "d", 1, names)
    recipe = "unit" if form == "words" else "inception"
    model = save_classifier(tmp_path / "m.onnx", recipe, 1, order)
    message = run("prune", model, data, status=1).stderr
    assert "training on" not in message and not (tmp_path / "out.onnx").exists()
    for command in "eval", "compare":
        assert advised_order(run(command, model, data).stderr) == advised_order(message)

    done = run("prune", model, data, "--class-names", advised_order(message), "--json")
    result = json.loads(done.stdout)
    assert result["before"]["accuracy"] == 1 and "in the model's order" in result["labels"]
    assert tn.load(tmp_path / "out.onnx").classes == [names[label] for label in order]
    x, y = pixels(300, 1, seed=1)
    answers = runtime_outputs(tmp_path / "out.onnx", prepare(x, recipe)).argmax(1)
    assert np.mean(np.array(order)[answers] == y) > 0.9


@pytest.mark.parametrize("command", ["train", "quantize", "cluster", "compress", "lottery"])
def test_every_job_that_changes_a_model_stops(run, tmp_path, command):
    model = save_classifier(tmp_path / "m.onnx", "unit", order=[1, 0, 2, 3, 4, 5])
    message = run(command, model, write_photos(tmp_path / "d"), status=1).stderr
    assert advised_order(message) == "bee,ant,cat,dog,eel,fox"


@pytest.mark.parametrize("seed", range(3))
def test_probabilities_that_no_softmax_made(tmp_path, seed):
    """The weights are so few that only sure answers show that they were trained."""
    x = np.random.default_rng(seed).normal(size=(200, 5)).astype(np.float32)
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["score"]),
        helper.make_node("Sigmoid", ["score"], ["yes"]),
        helper.make_node("Sub", ["one", "yes"], ["no"]),
        helper.make_node("Concat", ["no", "yes"], ["y"], axis=1),
    ]
    values = {"w": np.float32([[4], [-3], [0.5], [2], [1]]), "one": np.float32(1)}
    path = save_graph(tmp_path / "m.onnx", nodes, {"x": ["n", 5]}, {"y": ["n", 2]}, **values)
    y = (x @ values["w"] < 0).astype(np.int64).ravel()
    with pytest.raises(tn.MismatchError, match="--class-names 1,0\n"):
        tn.Trainer(tn.load(path, context=ONE_THREAD)).fit((x, y), steps=1)


@pytest.mark.filterwarnings("ignore:training did not beat")
def test_the_first_batch_of_the_callers_loader_is_checked(tmp_path):
    model = tn.load(save_classifier(tmp_path / "m.onnx", "unit"), context=ONE_THREAD)
    x, y = pixels(120)

    def batches(labels):
        return [(prepare(x[i : i + 40], "unit"), labels[i : i + 40]) for i in (0, 40, 80)]

    with pytest.raises(tn.MismatchError, match=r"(?s)first batch.*output 0 has the label 1;"):
        tn.prune(model, 0.02, batches((y + 1) % 6))
    tn.Trainer(model).fit(batches(y), steps=1)


def test_two_classes_behind_one_score(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 5)).astype(np.float32)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    weights = np.float32([[4], [-3], [0.5], [2], [1]])
    path = save_graph(tmp_path / "m.onnx", nodes, {"x": ["n", 5]}, {"y": ["n", 1]}, w=weights)
    model, y = tn.load(path, context=ONE_THREAD), (x @ weights < 0).astype(np.int64).ravel()
    with pytest.raises(tn.MismatchError, match="--class-names 1,0\n"):
        tn.Trainer(model).fit((x, y), steps=1)
    model.classes = ["1", "0"]
    assert tn.evaluate(model, (x, y)).accuracy == 1


@pytest.mark.parametrize("layers", ["dense:3", "dense:8,relu,dense:3", "dense:200,relu,dense:3"])
def test_small_trained_networks_are_told_from_fresh_ones(layers):
    y = np.arange(300) % 3
    x = (10 * normal(300, 4) + 3 * np.eye(4)[y]).astype(np.float32)
    for seed in range(5):
        model = tn.new(layers, [4], seed=seed, context=ONE_THREAD)
        tn.Trainer(model).fit((x, y), steps=300)
        with pytest.raises(tn.MismatchError, match="--class-names 0,2,1"):
            tn.Trainer(model).fit((x, np.array([0, 2, 1])[y]), steps=1)


def test_a_missing_folder_shifts_the_others(run, tmp_path):
    data = write_photos(tmp_path / "d")
    for photo in (data / "bee").iterdir():
        photo.unlink()
    (data / "bee").rmdir()
    model = save_classifier(tmp_path / "m.onnx", "unit")
    order = advised_order(run("prune", model, data, status=1).stderr)
    assert order == "ant,other5,cat,dog,eel,fox"
    result = json.loads(run("eval", model, data, "--class-names", order, "--json").stdout)
    assert result["accuracy"] == 1


def test_a_model_that_takes_one_class_for_another_is_in_order(run, tmp_path):
    x, y = pixels(240)
    np.savez(
        tmp_path / "d.npz", x=np.where((y == 1)[:, None, None, None], np.roll(x, 1, 0), x), y=y
    )
    done = run("train", save_classifier(tmp_path / "m.onnx", "unit"), tmp_path / "d.npz")
    assert "warning" not in done.stderr


@pytest.mark.parametrize("initializer", ["pytorch", "he_normal"])
def test_fresh_networks_that_sort_clusters_by_luck_are_not_stopped(initializer):
    y = np.arange(100) % 2
    x = (normal(100, 20) + 2 * (y[:, None] - 0.5) * normal(20) * 10).astype(np.float32)
    for seed in range(30):
        options = {"initializer": initializer, "seed": seed, "context": ONE_THREAD}
        tn.Trainer(tn.new("dense:16,relu,dense:2", [20], **options)).fit((x, y), steps=1)


def test_class_names_are_checked(run, tmp_path):
    model, data = save_classifier(tmp_path / "m.onnx", "unit"), write_photos(tmp_path / "d")
    assert "has 2 names" in run("eval", model, data, "--class-names", "a,b", status=1).stderr
    assert '"a" twice' in run("eval", model, data, "--class-names", "a,b,a", status=2).stderr
    message = run("eval", model, data, "--class-names", "ant,bee,cat,dog,eel,fix", status=1).stderr
    assert '"fox" is not among' in message


def write_other_classes(folder):
    """Two folders of what the model takes for its classes 2 to 5."""
    x, y = pixels(180)
    for i in np.flatnonzero(y > 1):
        place = folder / ("rose" if y[i] % 2 else "tulip")
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[i]).save(place / f"{i}.png")
    return folder


@pytest.mark.parametrize("command", ["quantize", "prune", "cluster", "compress", "compare"])
def test_other_classes_leave_the_original_as_the_judge(run, tmp_path, command):
    model, data = save_classifier(tmp_path / "m.onnx", "unit"), write_other_classes(tmp_path / "d")
    done = run(command, model, data, "--preprocess", "unit", "--json")
    assert "are not the model's" in done.stderr and "near chance" not in done.stderr
    assert json.loads(done.stdout)["before"]["accuracy"] is None
    if command != "compare":
        assert tn.load(tmp_path / "out.onnx").classes == []
        x, y = pixels(300, seed=1)
        assert runtime_accuracy(tmp_path / "out.onnx", prepare(x[y > 1], "unit"), y[y > 1]) > 0.8


def test_train_learns_other_classes(run, tmp_path):
    model, data = save_classifier(tmp_path / "m.onnx", "unit"), write_other_classes(tmp_path / "d")
    done = run("train", model, data, "--preprocess", "unit")
    assert "warning" not in done.stderr
    assert tn.load(tmp_path / "out.onnx").classes == ["rose", "tulip"]


@pytest.mark.parametrize("command", ["eval", "quantize", "train"])
def test_a_trained_model_near_chance_gets_a_warning(run, tmp_path, command):
    x, y = pixels(240)
    np.savez(tmp_path / "d.npz", x=prepare(x, "raw"), y=y)
    done = run(command, save_classifier(tmp_path / "m.onnx", "unit"), tmp_path / "d.npz")
    assert done.stderr.count("near chance") == 1


@pytest.mark.parametrize("task", ["regression", "autoencoder"])
def test_a_fresh_model_is_not_held_to_its_first_answers(tmp_path, task):
    """Pruning without labels would else have the fresh model teach itself."""
    random = np.random.default_rng(0)
    x = (random.normal(size=(600, 3)) @ random.normal(size=(3, 32))).astype(np.float32)
    target = x if task == "autoencoder" else x[:, :2] + 1
    model = tn.new(f"dense:64,relu,dense:{target.shape[1]}", [32], context=ONE_THREAD)
    trainer = tn.Trainer(model)
    trainer.prune(0.5)
    trainer.fit(x if task == "autoencoder" else (x, target), steps=400)
    model.save(tmp_path / "m.onnx")
    assert np.mean((runtime_outputs(tmp_path / "m.onnx", x) - target) ** 2) < 0.05 * target.var()


# Real models
