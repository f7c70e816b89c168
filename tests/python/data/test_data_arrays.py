"""IDX, .npy and .npz against NumPy, and what a loader does with arrays."""

import gzip
import os
import struct
import zipfile

import numpy as np
import pytest
from binding import TARGET, Batch, Context, Model, ThinnetError, check, create, ffi, lib, options
from loading import TEST, VALIDATION, Dataset, Loader, ports, preprocess
from numpy.testing import assert_allclose, assert_array_equal

import thinnet as tn

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(1, 256, (20, 8, 16, 3), np.uint8)
GREY = IMAGES[..., 0].copy()
LABELS = np.arange(20) % 10
TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]


@pytest.fixture
def npz(tmp_path):
    def write(**arrays):
        np.savez(tmp_path / "set.npz", **arrays)
        return Dataset(tmp_path / "set.npz")

    return write


def idx(array):
    code = {"u1": 8, "i2": 11, "f4": 13}[array.dtype.str[1:]]
    header = struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


@pytest.mark.parametrize("code", TYPES)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_type_byte_order_and_memory_order(tmp_path, code, save):
    model = preprocess(ports([8, 16]), "raw")
    for byte_order, order in ["<C", ">C", "<F", ">F"]:
        x = np.array(GREY % 100, byte_order + code, order=order)
        y = LABELS.astype(byte_order + code)
        save(tmp_path / "set.npz", x=x, y=y)
        inputs, labels = Dataset(tmp_path / "set.npz").load(model, batch=7)
        assert_array_equal(inputs, x.astype(np.float32), strict=True)
        assert_array_equal(labels, y.astype(np.int64), strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_zip64(tmp_path, monkeypatch, save):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)  # As if each size and offset were above 4 GiB.
    save(tmp_path / "set.npz", x=GREY, y=LABELS)
    assert b"PK\6\6" in (tmp_path / "set.npz").read_bytes()
    inputs, labels = Dataset(tmp_path / "set.npz").load(preprocess(ports([8, 16]), "raw"))
    assert_array_equal(inputs, GREY)
    assert_array_equal(labels, LABELS)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_pairs_and_folders(tmp_path, version):
    files = {
        "X_train": GREY,
        "y_train": LABELS,
        "test_images": GREY[:5],
        "test_labels": LABELS[5:10],
    }
    for name, array in files.items():
        with open(tmp_path / f"{name}.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
    assert Dataset(tmp_path).counts() == [20, 0, 5]
    inputs, labels = Dataset(tmp_path / "test_images.npy").load(ports([8, 16]))
    assert_allclose(inputs, GREY[:5] / 255, rtol=1e-6)
    assert_array_equal(labels, LABELS[5:10])


@pytest.mark.parametrize("pack, suffix", [(bytes, ""), (gzip.compress, ".gz")])
@pytest.mark.parametrize("dash", "-.")
def test_idx_folder_and_single_file(tmp_path, pack, suffix, dash):
    parts = {"train": GREY.astype(np.int16), "t10k": GREY[:4].astype(np.float32)}
    for split, x in parts.items():
        y = LABELS[: len(x)].astype(np.uint8)
        (tmp_path / f"{split}-images{dash}idx3-ubyte{suffix}").write_bytes(pack(idx(x)))
        (tmp_path / f"{split}-labels{dash}idx1-ubyte{suffix}").write_bytes(pack(idx(y)))
    model = ports([1, 8, 16])
    assert_array_equal(Dataset(tmp_path).load(model)[0][:, 0], GREY)
    single = Dataset(test_path=tmp_path / f"t10k-images{dash}idx3-ubyte{suffix}")
    assert single.counts() == [0, 0, 4]
    assert_array_equal(single.load(model, split=TEST)[1], LABELS[:4])


def test_fashion_mnist(fashion):
    dataset = Dataset(fashion)
    assert dataset.counts() == [60000, 0, 10000]
    raw = gzip.decompress((fashion / "t10k-images-idx3-ubyte.gz").read_bytes())
    inputs, labels = dataset.load(ports([784]), split=TEST, batch=999)
    assert_allclose(inputs.ravel(), np.frombuffer(raw, np.uint8, offset=16) / 255, rtol=1e-6)
    assert_array_equal(np.bincount(labels), [1000] * 10)


def test_splits_by_name_and_other_arrays_are_left_alone(npz):
    dataset = npz(
        x_train=GREY, y_train=LABELS, valid_x=GREY[:3], valid_y=LABELS[:3], Xtest=GREY[:2],
        ytest=LABELS[:2], class_names=np.array(["a", "b"]),
    )  # fmt: skip
    assert dataset.counts() == [20, 3, 2]
    assert lib.tn_dataset_eval_split(dataset.handle) == TEST
    assert_array_equal(dataset.load(ports([128]), split=VALIDATION)[1], LABELS[:3])


@pytest.mark.parametrize(
    "stored, shape, expected",
    [
        (GREY, [1, 8, 16], GREY[:, None]),
        (GREY, [8, 16, 1], GREY[..., None]),
        (GREY, [1, None, None], GREY[:, None]),
        (GREY[..., None], [1, 8, 16], GREY[:, None]),
        (GREY, [128], GREY.reshape(20, 128)),
        (GREY.reshape(20, 128), [1, 8, 16], GREY[:, None]),
        (IMAGES, [3, 8, 16], IMAGES.transpose(0, 3, 1, 2)),
        (IMAGES, [3, None, None], IMAGES.transpose(0, 3, 1, 2)),
        (IMAGES.transpose(0, 3, 1, 2), [8, 16, 3], IMAGES),
    ],
)
def test_arrays_are_fitted_to_the_layout(npz, stored, shape, expected):
    inputs, _ = npz(x=stored).load(preprocess(ports(shape), "raw"))
    assert_array_equal(inputs, expected)


def test_presets_in_both_layouts(npz):
    expected = {
        "imagenet": (IMAGES / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
        "inception": IMAGES / 127.5 - 1,
        "caffe": IMAGES[..., ::-1] - np.array([103.939, 116.779, 123.68]),
    }
    dataset = npz(x=IMAGES)
    for preset, values in expected.items():
        assert_allclose(dataset.load(preprocess(ports([8, 16, 3]), preset))[0], values, atol=1e-5)
        planar, _ = dataset.load(preprocess(ports([3, 8, 16]), preset))
        assert_allclose(planar, values.transpose(0, 3, 1, 2), atol=1e-5)


def test_preprocessing_is_saved_with_the_model(shared, tmp_path):
    model = preprocess(Model(shared / "models" / "mnist_espdl.onnx"), "imagenet", crop=0.875)
    model.save(tmp_path / "model.onnx")
    before = options("tn_preprocess", crop=0.875)
    check(lib.tn_preprocess_preset(before, b"imagenet"))
    reloaded = Model(tmp_path / "model.onnx")
    after = create("tn_preprocess", lib.tn_preprocess_new, reloaded.handle)
    for field in ["scale", "crop", "mean_count"]:
        assert getattr(after, field) == getattr(before, field)
    assert list(after.std[0:3]) == list(before.std[0:3])


@pytest.mark.parametrize(
    "stored, width, expected",
    [
        (LABELS[:, None].astype(np.uint8), 10, LABELS),
        (np.eye(10, dtype=np.uint8)[LABELS], 10, np.eye(10, dtype=np.float32)[LABELS]),
        (LABELS % 2, 1, LABELS % 2),
        (LABELS * 100, 1, (LABELS * 100).astype(np.float32)),
        (LABELS[:, None] / 4, 1, (LABELS[:, None] / 4).astype(np.float32)),
    ],
)
def test_kinds_of_label(npz, stored, width, expected):
    assert_array_equal(npz(x=GREY, y=stored).load(ports([128], width))[1], expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_float64_targets_are_not_rounded(npz, tmp_path, dtype):
    seconds = (1.7e9 + 100 * RANDOM.random(20)).astype(dtype)
    np.savetxt(tmp_path / "table.csv", np.column_stack([LABELS, seconds]))
    for dataset in npz(x=LABELS[:, None], y=seconds), Dataset(tmp_path / "table.csv"):
        _, targets = dataset.load(ports([1], 1), float64_targets=True)
        assert_array_equal(targets, seconds.astype(np.float64), strict=True)


def test_several_inputs_and_outputs(npz):
    ids = RANDOM.integers(0, 999, (20, 6), np.int32)
    arrays = {"input_ids": ids, "mask": ids > 99, "kind": LABELS, "price": LABELS / 3}
    dataset = npz(**{f"{name}_test": array for name, array in arrays.items()})
    inputs = {"input_ids": ([None], np.int64), "mask": ([None], np.float32)}
    epoch = Loader(dataset, ports(inputs, {"kind": 10, "price": 1}), split=TEST).epoch()
    types = {"input_ids": np.int64, "mask": np.float32, "kind": np.int64, "price": np.float32}
    assert epoch.keys() == types.keys()
    for name, dtype in types.items():
        assert_array_equal(epoch[name], arrays[name].astype(dtype), strict=True)


@pytest.mark.parametrize(
    "images, masks",
    [("images", "masks"), ("x", "Mask"), ("train_x", "train_masks"), ("x_train", "segmentation")],
)
def test_masks_are_the_labels_of_a_map(npz, images, masks):
    dataset = npz(**{images: IMAGES, masks: GREY % 2})
    assert_array_equal(dataset.load(ports([3, 8, 16], [2, 8, 16]))[1], GREY % 2)


@pytest.mark.parametrize(
    "arrays, outputs, unused, output",
    [
        ({"masks": GREY}, 10, "masks", "scores"),
        ({"depth": GREY}, [1, 8, 16], "depth", "scores"),
        ({"fine_labels": LABELS, "coarse_labels": LABELS}, 10, "fine_labels", "scores"),
        ({"kind": LABELS, "cost": LABELS}, {"kind": 10, "price": 1}, "cost", "price"),
    ],
)
def test_an_unused_array_is_an_error(npz, tmp_path, arrays, outputs, unused, output):
    dataset, model = npz(images=IMAGES, **arrays), ports([3, 8, 16], outputs)
    with pytest.raises(ThinnetError, match=f'"{unused}" is not used, and the output "{output}"'):
        dataset.load(model)
    assert dataset.load(model, without_labels=True)[1] is None


def test_arrays_that_can_be_no_labels_are_passed_over(npz):
    model = ports({"input": ([16], np.int64)})
    dataset = npz(input=GREY[:, 0], token_type_ids=GREY[:, 0], mean=np.zeros(16))
    assert dataset.load(model)[1] is None
    assert_array_equal(npz(input=GREY[:, 0], y=LABELS, ids=LABELS + 1).load(model)[1], LABELS)


def test_an_array_can_be_ignored(tmp_path):
    np.savez(tmp_path / "set.npz", x_train=GREY, ids_train=LABELS, x_test=GREY, ids_test=LABELS)
    model = tn.new("dense:10", [128])
    assert not tn.Dataset(tmp_path / "set.npz", ignore="ids").loader(model, "test").has_labels
    with pytest.raises(tn.ArgumentError, match='no column or array "id" to ignore'):
        tn.Dataset(tmp_path / "set.npz", ignore="id")


def spoiled(array, index, value):
    array = array.astype(type(value))
    array[index] = value
    return array


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"x": IMAGES}, r'set.npz: array "x" has the shape \[20, 8, 16, 3\].*\[\?, 8, 16\]'),
        ({"x": GREY.transpose(0, 2, 1)}, "does not fit"),
        ({"x": spoiled(GREY, (13, 2, 2), np.nan)}, "sample 13: it holds NaN"),
        ({"x": spoiled(GREY, (4, 0, 0), -np.inf)}, "sample 4: it holds infinity"),
        ({"x": GREY, "y": spoiled(LABELS, 7, 10)}, "set.npz.*label 10 of sample 7 is out of range"),
        ({"x": GREY, "y": spoiled(LABELS, 0, -1)}, "label -1 of sample 0"),
        ({"x": GREY, "y": LABELS[1:]}, "has 19 samples, but the inputs have 20"),
        ({"x": GREY[:0]}, "is empty"),
        ({"x": np.array([{}, {}])}, "pickled Python objects"),
        ({"a": GREY, "b": GREY}, 'no array for the model.s input "input"; it has "a", "b"'),
        ({"x_test": GREY}, "has no training split"),
    ],
)
def test_refusals_name_the_cause(npz, arrays, message):
    with pytest.raises(ThinnetError, match=message):
        npz(**arrays).load(ports([8, 16]))


def test_integer_inputs_are_not_rounded(npz):
    with pytest.raises(ThinnetError, match=r"sample 0: it holds 0\.5"):
        npz(x=np.full((2, 3), 0.5)).load(ports({"input": ([3], np.int64)}))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_flipped_bit_in_an_archive_is_found(tmp_path, compression):
    path = tmp_path / "set.npz"
    with zipfile.ZipFile(path, "w", compression) as archive, archive.open("x.npy", "w") as member:
        np.save(member, IMAGES)
    raw = bytearray(path.read_bytes())
    raw[len(raw) // 2] ^= 1
    path.write_bytes(raw)
    with pytest.raises(ThinnetError, match=r"set\.npz.*damaged"):
        Dataset(path)


def test_epochs_are_permutations_and_seeking_repeats_them(npz):
    dataset, model = npz(x=IMAGES, y=np.arange(20)), ports([3, 8, 16], 20)
    fields = {"batch": 6, "shuffle": True, "flip": True, "random_crop": True, "seed": 5}
    loader = Loader(dataset, model, **fields)
    first, second = loader.epoch(), loader.epoch()
    assert sorted(first[TARGET]) == sorted(second[TARGET]) == list(range(20))
    assert list(first[TARGET]) != list(second[TARGET])
    resumed = Loader(dataset, model, **fields)
    check(lib.tn_loader_seek(resumed.handle, 1, 2))
    assert_array_equal(resumed.epoch()["input"], second["input"][12:])
    whole = Loader(dataset, model, drop_last=True, **fields)
    assert lib.tn_loader_sample_count(whole.handle) == len(whole.epoch()[TARGET]) == 18


def test_augmentation_only_mirrors_and_shifts(npz):
    model = preprocess(ports([8, 16, 3]), "raw")
    inputs, _ = npz(x=IMAGES).load(model, flip=True, random_crop=True)
    seen = set()
    for stored, moved in zip(IMAGES, inputs, strict=True):
        padded = np.pad(stored, [(1, 1), (2, 2), (0, 0)])
        (move,) = (
            (y, x, step)
            for y, x in np.ndindex(3, 5)
            for step in (1, -1)
            if np.array_equal(padded[y : y + 8, x : x + 16][:, ::step], moved)
        )
        seen.add(move)
    assert len(seen) > 8 and {step for *_, step in seen} == {1, -1}


def test_the_validation_cut_is_a_seeded_partition(npz):
    def cut(seed):
        dataset = npz(x=GREY, y=np.arange(20))
        for _ in range(2):
            check(lib.tn_dataset_cut_validation(dataset.handle, 0.25, seed))
        assert dataset.counts() == [15, 5, 0]
        return [list(dataset.load(ports([128], 20), split=split)[1]) for split in range(2)]

    train, validation = cut(1)
    assert sorted(train + validation) == list(range(20))
    assert cut(1)[1] == validation != cut(2)[1]


def test_arrays_in_memory():
    context, batch, dataset = (
        Context(1),
        Batch({"x": GREY, TARGET: LABELS}),
        Dataset.__new__(Dataset),
    )
    arguments = context.handle, batch.handle, ffi.NULL, ffi.NULL
    dataset.handle = create("tn_dataset", lib.tn_dataset_new, *arguments)
    inputs, labels = dataset.load(ports([8, 16]))
    assert_allclose(inputs, GREY / 255, rtol=1e-6)
    assert_array_equal(labels, LABELS)


def test_inputs_with_and_without_a_batch_axis(tmp_path):
    np.save(tmp_path / "one.npy", GREY[0])
    np.savez(tmp_path / "more.npz", x=GREY[1:4] / 255)
    dataset = Dataset(inputs=[tmp_path / "one.npy", tmp_path / "more.npz"])
    loader = Loader(dataset, ports([1, 8, 16]), split=TEST)
    assert_allclose(next(iter(loader))["input"][:, 0], GREY[:4] / 255, rtol=1e-6)
    index = ffi.new("size_t *")
    assert ffi.string(lib.tn_loader_source(loader.handle, 3, index)).endswith(b"more.npz")
    assert index[0] == 2


def test_numpy_reads_what_is_written(tmp_path):
    arrays = {f"t/{code}": GREY.astype(code) for code in TYPES}
    arrays |= {"scalar": np.array(1.5), "größe": np.zeros((0, 3), np.float32)}
    batch = Batch(arrays)
    check(lib.tn_batch_save_npz(batch.handle, bytes(tmp_path / "all.npz")))
    with np.load(tmp_path / "all.npz") as saved:
        for name, array in arrays.items():
            assert_array_equal(saved[name], array, strict=True)
            tensor = lib.tn_batch_get(batch.handle, name.encode())
            check(lib.tn_tensor_save_npy(tensor, bytes(tmp_path / "one.npy")))
            assert_array_equal(np.load(tmp_path / "one.npy"), array, strict=True)


def save_idx(path, x):
    path.write_bytes(idx(x))


SAVERS = {"x.npz": lambda path, x: np.savez(path, x=x), "x.npy": np.save, "x-ubyte": save_idx}
CHANGES = {
    "emptied": lambda path, *_: path.write_bytes(b""),
    "shorter": lambda path, save, x: save(path, x[:1]),
    "as long": lambda path, save, x: save(path, x[::-1]),
}


@pytest.fixture(scope="module")
def large():
    """Too large to be read into memory."""
    return np.random.default_rng(1).integers(0, 256, (65, 1 << 20), np.uint8)


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_large_file_that_changes_stops_the_run(tmp_path, large, name, change):
    path = tmp_path / name
    SAVERS[name](path, large)
    model = ports({"input": ([1 << 20], np.uint8)})
    loader = Loader(Dataset(path), model, batch=2)
    check(lib.tn_loader_seek(loader.handle, 0, 30))
    batches = iter(loader)
    assert_array_equal(next(batches)["input"], large[60:62])
    CHANGES[change](path, SAVERS[name], large)
    with pytest.raises(ThinnetError, match=f"{name}: the file changed while it was being read"):
        next(batches)
    path.unlink()


def test_a_large_file_may_be_replaced_by_renaming(tmp_path, large):
    np.savez(tmp_path / "set.npz", y=np.arange(65), x=large)
    model = ports({"input": ([1 << 20], np.uint8)}, 65)
    loader = Loader(Dataset(tmp_path / "set.npz"), model, shuffle=True)
    np.savez(tmp_path / "new.npz", x=GREY)
    (tmp_path / "new.npz").replace(tmp_path / "set.npz")
    for batch in loader:
        assert np.array_equal(batch["input"], large[batch[TARGET]])


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("change", ["emptied", "shorter"])
def test_a_small_file_that_changes_costs_nothing(tmp_path, name, change):
    SAVERS[name](tmp_path / name, GREY)
    dataset = Dataset(tmp_path / name)
    loader = Loader(dataset, preprocess(ports([8, 16]), "raw"))
    CHANGES[change](tmp_path / name, SAVERS[name], GREY)
    for _ in range(2):
        assert_array_equal(loader.epoch()["input"], GREY)
    (message,) = dataset.context.messages
    assert f"{name} has changed" in message


@pytest.mark.parametrize("name", SAVERS)
def test_a_pipe(tmp_path, name):
    SAVERS[name](tmp_path / name, GREY)
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb") as pipe:
            pipe.write((tmp_path / name).read_bytes())
        dataset = Dataset(inputs=[f"/dev/fd/{reader}"])
    assert_array_equal(dataset.load(preprocess(ports([8, 16]), "raw"), split=TEST)[0], GREY)
