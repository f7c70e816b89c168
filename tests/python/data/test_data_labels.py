"""Labels in the forms that people store them in: black and white masks, and numbers as names."""

import numpy as np
import pandas as pd
import pytest
from cli_support import save_graph
from numpy.testing import assert_array_equal
from onnx import helper

import thinnet as tn

ONE_THREAD = tn.Context(threads=1)
PICTURES = np.random.default_rng(0).integers(0, 2, (12, 1, 8, 8), np.uint8) * 255


def labels_of(data, model, split="train", **options):
    dataset = data if isinstance(data, tn.Dataset) else tn.Dataset(data, context=ONE_THREAD)
    (batch,) = dataset.loader(model, split, batch=1000, shuffle=False, **options)
    return batch["@target"]


def pixel_model(path, gain, offset, channels=1):
    return save_graph(
        path,
        [helper.make_node("Conv", ["x", "w", "b"], ["map"])],
        {"x": ["n", 1, 8, 8]},
        {"map": ["n", channels, 8, 8]},
        w=np.full((channels, 1, 1, 1), gain, np.float32),
        b=np.full(channels, offset, np.float32),
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
@pytest.mark.parametrize(
    "gain, offset, channels, white",
    [
        (9, -4, 1, 1),
        (90, -45, 1, 1),
        (9, -4, 2, 1),
        (240, 5, 1, 255),
        (1, 0, 1, 255),
        (1, 0, 256, 255),
    ],
)
def test_white_is_one_unless_the_output_reaches_it(tmp_path, dtype, gain, offset, channels, white):
    model = tn.load(pixel_model(tmp_path / "m.onnx", gain, offset, channels), context=ONE_THREAD)
    for exact in (False, True):
        found = labels_of((PICTURES, PICTURES.astype(dtype)), model, float64_targets=exact)
        assert_array_equal(found, PICTURES // 255 * white)


def test_grey_in_any_split_makes_pictures_of_all(tmp_path):
    model = tn.load(pixel_model(tmp_path / "m.onnx", 9, -4), context=ONE_THREAD)
    dataset = tn.Dataset((PICTURES, PICTURES), test=(PICTURES, PICTURES // 2), context=ONE_THREAD)
    assert_array_equal(labels_of(dataset, model), PICTURES)


def test_black_and_white_masks_score_as_zeros_and_ones(thinnet, tmp_path):
    model = pixel_model(tmp_path / "m.onnx", 9, -4)
    reports = []
    for masks in (PICTURES // 255, PICTURES):
        np.savez(tmp_path / "set.npz", images=PICTURES, masks=masks)
        done = thinnet("eval", model, "--data", tmp_path / "set.npz")
        reports.append(done.stdout)
    assert reports[0] == reports[1]


def table(path, labels):
    """The first column tells the classes apart."""
    rows = np.random.default_rng(1).normal(0, 0.1, (len(labels), 2))
    rows[:, 0] += np.unique(labels, return_inverse=True)[1]
    np.savetxt(path, np.c_[rows, labels], "%g", ",", header="a,b,label", comments="")
    return path


def dense(outputs):
    return tn.new(f"dense:{outputs}", [2], context=ONE_THREAD)


@pytest.mark.parametrize("numbers", [[1, 2, 3], [-1, 1], [2, 4], [-10, -9, 2, 10]])
def test_numbers_that_are_no_indices_are_names(tmp_path, numbers):
    classes = np.random.default_rng(2).permutation(40) % len(numbers)
    y, x = np.take(numbers, classes), np.zeros((40, 2), np.float32)
    model = dense(len(numbers))
    for data in ((x, y), (x, y.astype(np.float32)[:, None]), table(tmp_path / "t.csv", y)):
        assert_array_equal(labels_of(data, model), classes, strict=True)
    model.classes = [str(number) for number in reversed(numbers)]
    assert_array_equal(labels_of((x[:1], y[:1]), model), len(numbers) - 1 - classes[:1])
    with pytest.raises(tn.MismatchError, match="sample 1: the class 77 is not among the model's"):
        labels_of((x[:2], np.array([y[0], 77])), model)


def test_numbers_that_stay_what_they_are(tmp_path):
    x, y = np.zeros((4, 2), np.float32), np.array([1, 2, 2, 1])
    assert_array_equal(labels_of((x, y), dense(3)), y)
    assert_array_equal(labels_of((x, y), dense(1)), y.astype(np.float32), strict=True)
    with pytest.raises(tn.MismatchError, match="out of range"):
        labels_of((x, y * 2), dense(3))
    named = dense(3)
    named.classes = ["1", "2", "3"]
    assert_array_equal(labels_of((x, np.arange(4) % 3), named), np.arange(4) % 3)


def test_one_score_decides_between_two_numbers(tmp_path):
    x, y = np.zeros((4, 2), np.float32), np.array([1, -1, -1, 1])
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["z"]),
        helper.make_node("Sigmoid", ["z"], ["p"]),
    ]
    path = save_graph(tmp_path / "m.onnx", nodes, {"x": ["n", 2]}, {"p": ["n", 1]}, w=x[:2, :1])
    named = dense(1)
    named.classes = ["-1", "1"]
    for model in (tn.load(path, context=ONE_THREAD), named):
        assert_array_equal(labels_of((x, y), model), [1, 0, 0, 1])


@pytest.mark.parametrize("flags", [[], ["--class-names", "1,2,3"]])
def test_a_trained_model_remembers_its_numbers(thinnet, tmp_path, flags):
    fresh, trained, y = tmp_path / "fresh.onnx", tmp_path / "trained.onnx", np.arange(90) % 3 + 1
    dense(3).save(fresh)
    data = table(tmp_path / "t.csv", y)
    data.write_text(data.read_text() + "0.5,0.5,\n")
    thinnet("train", fresh, "--data", data, "--epochs", 1, "-o", trained, *flags)
    model = tn.load(trained, context=ONE_THREAD)
    assert model.classes == ["1", "2", "3"]
    assert_array_equal(labels_of(table(tmp_path / "few.csv", [2, 1]), model), [1, 0])


@pytest.mark.parametrize("frame", [False, True])
@pytest.mark.parametrize(
    "form", [np.array, lambda y: np.array(y, object), pd.Series, pd.Categorical]
)
def test_words_in_an_array(frame, form):
    x = np.random.default_rng(3).normal(size=(4, 2)).astype(np.float32)
    rows = pd.DataFrame(x, columns=["a", "b"]) if frame else x
    y = form(["dog", "cat", "dog", "ant"])
    dataset, model = tn.Dataset((rows, y), test=(rows[:1], y[:1]), context=ONE_THREAD), dense(3)
    assert dataset.classes == ["ant", "cat", "dog"]
    (batch,) = dataset.loader(model, shuffle=False)
    assert_array_equal(batch[model.inputs[0].name], x)
    assert_array_equal(batch["@target"], [2, 1, 2, 0])
    assert_array_equal(labels_of(dataset, model, "test"), [2])


def test_numbers_in_an_array_of_objects_are_no_words():
    x, y = np.zeros((3, 2), np.float32), np.array([0.5, 7, 2], object)
    assert_array_equal(labels_of((x, y), dense(1)), [0.5, 7, 2])


def test_a_mapping_with_splits(tmp_path):
    x, y = np.zeros((9, 2), np.float32), np.arange(9)
    np.savez(tmp_path / "set.npz", x_train=x[:6], y_train=y[:6], X_test=x[6:], Y_test=y[6:])
    with np.load(tmp_path / "set.npz") as arrays:
        dataset = tn.Dataset(dict(arrays), validation=(x[:1], y[:1]), context=ONE_THREAD)
    for split, expected in {"train": y[:6], "validation": y[:1], "test": y[6:]}.items():
        assert_array_equal(labels_of(dataset, dense(9), split), expected)
