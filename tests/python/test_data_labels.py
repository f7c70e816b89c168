"""Labels in the forms that people store them in: black and white masks, and numbers as names."""

import numpy as np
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
