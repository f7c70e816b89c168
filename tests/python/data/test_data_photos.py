"""Photos against Pillow, and folders as people keep them."""

from fractions import Fraction

import numpy as np
import PIL
import pytest
from binding import TARGET, ThinnetError, check, lib
from loading import TEST, VALIDATION, Dataset, Loader, class_names, ports, preprocess, with_classes
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, save
from PIL import Image, ImageOps, UnidentifiedImageError

import thinnet as tn

FILTERS = [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC]
needs_pillow_13 = pytest.mark.skipif(
    int(PIL.__version__.split(".")[0]) < 13, reason="older ones order the two passes differently"
)


def load(path, shape, **fields):
    model = preprocess(ports(shape), "raw", **fields)
    return Dataset(inputs=[path]).load(model, split=TEST)[0][0]


def noise(seed, height, width):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))


def fill(root, folders):
    """Each photo is plain, in a shade of its own."""
    shade = 0
    for folder, names in folders.items():
        (root / folder).mkdir(parents=True)
        for name in names:
            shade += 1
            Image.new("RGB", (6, 5), (shade,) * 3).save(root / folder / name, "PNG")


@pytest.mark.filterwarnings("ignore:Palette images")
def test_every_sample_decodes_as_in_pillow(shared):
    paths = [path for path in (shared / "images").rglob("*") if path.suffix in (".jpg", ".png")]
    assert len(paths) > 150
    for path in paths:
        try:
            upright = ImageOps.exif_transpose(Image.open(path))
        except UnidentifiedImageError:
            with pytest.raises(ThinnetError, match=path.name):
                load(path, [8, 8, 3])
            continue
        if path.name == "tm3n3p02.png":  # All blue, in four degrees of opacity.
            assert len(upright.convert("RGB").getcolors()) == 1
            with pytest.raises(ThinnetError, match="alpha"):
                load(path, [8, 8, 3])
            continue
        if upright.mode == "I;16":
            upright = Image.fromarray(np.round(np.asarray(upright) / 257).astype("u1"))
        for mode in ["RGB", "L"]:
            expected = np.atleast_3d(upright.convert(mode)).transpose(2, 0, 1)
            assert_array_equal(load(path, expected.shape), expected, f"{path} as {mode}")


@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_deep_grey_is_scaled_from_the_sets_range(tmp_path, white):
    pixels = np.random.default_rng(0).integers(0, white + 1, (6, 5, 7)).astype("u2")
    pixels[:5] //= 20  # On their own, these would pass for a smaller range.
    for i, one in enumerate(pixels):
        Image.fromarray(one).save(tmp_path / f"{i}.png")
    expected, model = np.round(pixels / white * 255), preprocess(ports([5, 7]), "raw")
    loader = Loader(Dataset(tmp_path), model)
    assert_array_equal(loader.epoch()["input"], expected)
    check(lib.tn_model_remember_names(model.handle, loader.handle))
    alone, _ = Dataset(inputs=[tmp_path / "0.png"]).load(model, split=TEST)
    assert_array_equal(alone, expected[:1])


def save_drawing(path, mode):
    alpha = noise(0, 5, 6).convert("L")
    if mode == "P":
        alpha.putpalette([0] * 768)
        alpha.save(path, transparency=bytes(range(256)))
    else:
        Image.merge(mode, [Image.new("L", alpha.size)] * (len(mode) - 1) + [alpha]).save(path)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_drawings_in_the_alpha_channel_are_named(tmp_path, mode):
    fill(tmp_path, {"photos": ["1.png", "2.png"], "drawings": ["blank.png"]})
    for name in "photos/icon.png", "drawings/a.png", "drawings/c.png":
        save_drawing(tmp_path / name, mode)
    with pytest.raises(ThinnetError, match=r"a\.png: the picture is only in the alpha channel"):
        Dataset(tmp_path / "drawings")
    dataset = Dataset(tmp_path / "photos")
    assert len(dataset.load(ports([4, 4]))[0]) == 2
    (message,) = dataset.context.messages
    assert "icon.png" in message and "alpha" in message


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations(tmp_path, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    noise(0, 9, 14).save(tmp_path / "photo", kind, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "photo")))
    assert_array_equal(load(tmp_path / "photo", expected.shape), expected)


@needs_pillow_13
@pytest.mark.parametrize("seed", range(40))
def test_stretching_is_pillows_resize(tmp_path, seed):
    height, width, rows, columns = map(int, np.random.default_rng(seed).integers(5, 120, 4))
    photo = noise(seed, height, width)
    photo.save(tmp_path / "a.png")
    got = load(
        tmp_path / "a.png", [rows, columns, 3], resize=lib.TN_RESIZE_STRETCH, filter=seed % 2
    )
    assert_array_equal(got, photo.resize((columns, rows), FILTERS[seed % 2]))


@needs_pillow_13
@pytest.mark.parametrize("seed", range(30))
def test_cropping_is_torchvisions_resize_and_centre_crop(tmp_path, seed):
    height, width, side, margin = map(int, np.random.default_rng(seed).integers(8, 90, 4))
    short = side + margin % 8
    photo = noise(seed, height, width)
    photo.save(tmp_path / "a.png")
    size = [short * length // min(photo.size) for length in photo.size]
    left, top = (round((length - side) / 2) for length in size)
    expected = photo.resize(size, FILTERS[0]).crop((left, top, left + side, top + side))
    got = load(tmp_path / "a.png", [3, None, None], height=side, width=side, crop=side / short)
    assert_array_equal(got.transpose(1, 2, 0), expected)


@needs_pillow_13
@pytest.mark.parametrize("seed", range(20))
def test_a_letterbox_is_yoloxs(tmp_path, seed):
    height, width, rows, columns = map(int, np.random.default_rng(seed).integers(12, 120, 4))
    photo = noise(seed, height, width)
    photo.save(tmp_path / "a.png")
    ratio = min(Fraction(rows, height), Fraction(columns, width))
    expected = Image.new("RGB", (columns, rows), (114,) * 3)
    expected.paste(photo.resize((int(width * ratio), int(height * ratio)), FILTERS[0]))
    got = load(tmp_path / "a.png", [3, rows, columns], resize=lib.TN_RESIZE_LETTERBOX)
    assert_array_equal(got.transpose(1, 2, 0), expected)


def test_a_folder_as_people_keep_it(tmp_path):
    fill(tmp_path, {
        "train/ant": ["a.JPG", "no extension", "._a.JPG"], "train/train": ["b.png"],
        "train/zébu rouge": ["é 1.Png"], "train/zébu rouge/more": ["c.jpeg"],
        "train/.ipynb_checkpoints": ["x.png"], "val/zébu rouge": ["d.png"], "elsewhere": ["e.png"],
    })  # fmt: skip
    for litter in ["train/.DS_Store", "train/ant/Thumbs.db", "train/ant/notes.txt", "README"]:
        (tmp_path / litter).write_text("litter")
    (tmp_path / "val" / "ant").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "train" / "ant" / "loop").symlink_to(tmp_path / "train")
    dataset, model = Dataset(tmp_path), preprocess(ports([4, 4], 3), "raw")
    assert dataset.classes() == ["ant", "train", "zébu rouge"]
    inputs, labels = dataset.load(model)
    assert list(zip(inputs[:, 0, 0], labels, strict=True)) == [
        (1, 0),
        (2, 0),
        (4, 1),
        (6, 2),
        (5, 2),
    ]
    assert list(dataset.load(model, split=VALIDATION)[1]) == [0, 2]
    (message,) = dataset.context.messages
    assert "elsewhere is not used" in message
    assert Dataset(tmp_path / "train").counts() == [5, 0, 0]


def test_a_class_that_training_lacks_shifts_nothing(tmp_path):
    fill(tmp_path, {"train/b": ["1.png"], "train/c": ["2.png"], "test/a": ["3.png"]})
    fill(tmp_path, {"test/c": ["4.png"], "train/__MACOSX/b": ["._1.png"]})
    dataset, model = Dataset(tmp_path), ports([4, 4], 3)
    assert list(dataset.load(model)[1]) == [1, 2]
    assert list(dataset.load(model, split=TEST)[1]) == [0, 2]
    assert not dataset.context.messages


UNLABELLED = {
    "flat": ({"set": ["1.png", "2.png"]}, [[1, 2], [], []]),
    "flat beside notes": ({"set": ["1.png"], "set/labels": []}, [[1], [], []]),
    "flat splits": ({"set/train": ["1.png", "2.png"], "set/val": ["3.png"]}, [[1, 2], [3], []]),
    "coco": ({"set/train2017": ["1.png"], "set/val2017": ["2.png"], "set/annotations": []},
             [[1], [2], []]),
    "yolo": ({"set/images": ["1.png", "2.png"], "set/labels": []}, [[1, 2], [], []]),
    "masks": ({"set/images": ["1.png"], "set/masks": ["1.png"]}, [[1], [], []]),
    "yolo in parts": ({"set/images/a": ["1.png"], "set/images/b": ["2.png"], "set/labels/a": []},
                      [[1, 2], [], []]),
    "yolo with splits inside": (
        {"set/images/train": ["1.png"], "set/images/val": ["2.png"], "set/labels/train": []},
        [[1], [2], []]),
    "yolo with splits outside": (
        {"set/train/images": ["1.png"], "set/train/labels": [], "set/valid/images": ["2.png"],
         "set/valid/labels": [], "set/test/images": ["3.png"]}, [[1], [2], [3]]),
}  # fmt: skip


@pytest.mark.parametrize("form", UNLABELLED)
def test_photos_without_labels(tmp_path, form):
    folders, shades = UNLABELLED[form]
    fill(tmp_path, folders)
    for folder, names in folders.items():
        if not names:
            (tmp_path / folder / "1.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    dataset, model = Dataset(tmp_path / "set"), preprocess(ports([4, 4], 2), "raw")
    assert dataset.counts() == [len(split) for split in shades] and not dataset.classes()
    for split in np.flatnonzero(dataset.counts()):
        loader = Loader(dataset, model, split=split)
        epoch = loader.epoch()
        assert list(epoch) == ["input"] and not lib.tn_loader_has_labels(loader.handle)
        assert list(epoch["input"][:, 0, 0]) == shades[split]


def test_a_configuration_does_not_scale_for_a_model_of_bytes(thinnet, tmp_path):
    fill(tmp_path, {"a": ["1.png"]})
    (tmp_path / "preprocessor_config.json").write_text('{"size": 4, "image_mean": [0.5, 0.5, 0.5]}')
    x = helper.make_tensor_value_info("x", TensorProto.UINT8, ["n", 3, 4, 4])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 3, 4, 4])
    cast = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.FLOAT)
    graph, opsets = helper.make_graph([cast], "g", [x], [y]), [helper.make_opsetid("", 17)]
    save(helper.make_model(graph, opset_imports=opsets), tmp_path / "m.onnx")
    done = thinnet("predict", tmp_path / "m.onnx", tmp_path / "a", "-o", tmp_path / "y.npy")
    assert "warning" not in done.stderr and (np.load(tmp_path / "y.npy") == 1).all()


def test_one_photo_is_a_data_set(tmp_path):
    fill(tmp_path, {"a": ["1.png"]})
    assert Dataset(tmp_path / "a" / "1.png").load(ports([4, 4]))[0].shape == (1, 4, 4)


@pytest.mark.parametrize("name", ["images", "train"])
def test_a_class_may_have_the_name_of_a_part(tmp_path, name):
    fill(tmp_path, {name: ["1.png"], "zebra": ["2.png"]})
    assert Dataset(tmp_path).classes() == [name, "zebra"]


def test_labels_that_do_not_fit_can_be_left_out(tmp_path):
    fill(tmp_path, {"a": ["1.png"], "b": ["2.png"], "c": ["3.png"]})
    dataset = Dataset(tmp_path)
    for width in (2, 1000):
        loader = Loader(dataset, ports([4, 4], width), without_labels=True)
        assert list(loader.epoch()) == ["input"] and not lib.tn_loader_has_labels(loader.handle)
    assert not dataset.context.messages
    assert lib.tn_loader_has_labels(Loader(dataset, ports([4, 4], 3)).handle)


def test_what_is_left_out_is_named(tmp_path):
    fill(tmp_path, {"train": ["loose.png"], "train/a": ["1.png"], "train/b": ["2.png"]})
    fill(tmp_path, {"holdout/a": ["3.png"], "test": ["4.png"]})
    (tmp_path / "train" / "c").symlink_to("moved")
    (tmp_path / "train" / "a" / "more").symlink_to("moved")
    said = "\n".join(Dataset(tmp_path).context.messages)
    assert "2 links that lead nowhere" in said
    assert "in no class's folder" in said and "loose.png" in said
    assert "holdout is not used" in said and "test is not used" in said


def test_one_folder_too_many_is_looked_through(tmp_path):
    fill(tmp_path, {"pets/cat": ["1.png"], "pets/dog": ["2.png"]})
    assert Dataset(tmp_path).classes() == ["cat", "dog"]
    (tmp_path / "pets" / "dog").rename(tmp_path / "dog")
    assert Dataset(tmp_path / "pets").classes() == ["cat"]


def test_links_cannot_multiply_a_folder_without_end(tmp_path):
    fill(tmp_path, {"set/a": ["1.png"]} | {str(level): [] for level in range(13)})
    (tmp_path / "set" / "b").symlink_to(tmp_path / "0")
    for level in range(12):
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(tmp_path / str(level + 1))
    with pytest.raises(ThinnetError, match="in more than 64 ways"):
        Dataset(tmp_path / "set")


def test_the_models_class_names_decide(tmp_path):
    fill(tmp_path, {"Cat": ["a.png"], "ze\u0301bu": ["b.png", "c.png"]})
    model = with_classes(ports([4, 4], 3), ["z\u00e9bu", "bird", "cat"])
    loader = Loader(Dataset(tmp_path), model)
    assert list(loader.epoch()[TARGET]) == [2, 0, 0]
    assert class_names(lib.tn_loader_classes(loader.handle)) == ["z\u00e9bu", "bird", "cat"]
    fill(tmp_path, {"eel": ["d.png", "e.png"]})
    with pytest.raises(ThinnetError, match=r'eel/d\.png: the class "eel" is not among'):
        Dataset(tmp_path).load(model)
    with pytest.raises(ThinnetError, match=r'"Cat" is the rarest of 3 classes.*room for 2'):
        Dataset(tmp_path).load(ports([4, 4], 2))


@pytest.mark.parametrize(
    "folders, width, stored, expected",
    [
        (["0", "17", "3", "998"], 1000, [], [0, 17, 3, 998]),
        (["00001", "00012"], 43, [], [1, 12]),
        (["1"], 1, [], [1]),
        (["0", "2"], 3, ["ant", "bee", "cat"], [0, 2]),
        (sorted(map(str, range(12))), 12, [], [0, 1, 10, 11, *range(2, 10)]),
        # These are names.
        (sorted(map(str, range(1, 11))), 10, [], list(range(10))),
        (["2", "4"], 5, ["4", "3", "2", "1", "0"], [2, 0]),
        (["1", "2"], 3, ["10", "20", "30"], [0, 1]),
        (["1", "3", "other"], 5, [], [0, 1, 2]),
    ],
)
def test_folders_named_by_index(tmp_path, folders, width, stored, expected):
    fill(tmp_path, {name: ["a.png"] for name in folders})
    dataset = Dataset(tmp_path)
    model = with_classes(ports([4, 4], width), stored)
    for _ in range(2):
        loader = Loader(dataset, model)
        assert list(loader.epoch()[TARGET]) == expected
        check(lib.tn_model_remember_names(model.handle, loader.handle))
    assert not dataset.context.messages


def test_real_folders_named_by_index(shared):
    labels = Dataset(shared / "photos" / "test").load(ports([3, 8, 8], 1000))[1]
    photos = sorted(map(str, (shared / "photos" / "test").glob("*/*")))
    assert list(labels) == [int(photo.split("/")[-2]) for photo in photos]


@pytest.mark.parametrize("threads, batch", [(1, 1), (3, 1), (3, 4)])
def test_broken_photos_are_named_once_and_skipped(tmp_path, threads, batch):
    fill(tmp_path, {"a": ["1.png", "3.png"], "b": ["5.png", "7.png"]})
    cut = tmp_path / "a" / "2.jpg"
    noise(0, 64, 64).save(cut)
    cut.write_bytes(cut.read_bytes()[:-500])
    (tmp_path / "b" / "6.png").touch()
    (tmp_path / "b" / "8.jpg").symlink_to("gone")
    dataset = Dataset(tmp_path, threads=threads)
    loader = Loader(dataset, preprocess(ports([4, 4], 2), "raw"), batch=batch)
    for _ in range(2):
        epoch = loader.epoch()
        assert list(epoch["input"][:, 0, 0]) == [1, 2, 3, 4]
        assert list(epoch[TARGET]) == [0, 0, 1, 1]
    assert lib.tn_loader_skipped_count(loader.handle) == 3
    for name, message in zip(["2.jpg", "6.png", "8.jpg"], dataset.context.messages, strict=True):
        assert name in message


def test_threads_and_seeking_change_no_byte(tmp_path):
    for seed in range(12):
        (tmp_path / str(seed % 3)).mkdir(exist_ok=True)
        noise(seed, 40 + seed, 50).save(tmp_path / str(seed % 3) / f"{seed}.jpg")
    model = ports([3, 16, 16], 3)
    fields = {"batch": 5, "flip": True, "random_crop": True, "seed": 3}
    alone = Loader(Dataset(tmp_path), model, **fields)
    first, second = alone.epoch()["input"], alone.epoch()["input"]
    assert all((a != b).any() for a, b in zip(first, second, strict=True))
    crowd = Loader(Dataset(tmp_path, threads=4), model, **fields)
    assert_array_equal(crowd.epoch()["input"], first)
    check(lib.tn_loader_seek(crowd.handle, 1, 1))
    assert_array_equal(crowd.epoch()["input"], second[5:])


@pytest.mark.parametrize(
    "images, masks",
    [("images", "masks"), ("images/train", "masks/train"), ("train/images", "train/labels")],
)
def test_a_folder_of_masks_is_not_passed_over(tmp_path, images, masks):
    fill(tmp_path, {images: ["1.png"], masks: ["1.png"]})
    name, model = "masks" if "masks" in masks else "labels", ports([3, 4, 4], [1, 4, 4])
    with pytest.raises(ThinnetError, match=f"{name} is not used.*--ignore {name}$"):
        Loader(Dataset(tmp_path), model)
    assert Loader(Dataset(tmp_path), model, without_labels=True).epoch()
    assert Loader(Dataset(tmp_path), ports([3, 4, 4], [6, 20])).epoch()
    segmenter = tn.new("conv:1:1", [3, 4, 4])
    assert not tn.Dataset(tmp_path, ignore=name).loader(segmenter).has_labels
