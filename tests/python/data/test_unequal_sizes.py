"""Photos and arrays at sizes of their own, for models that leave sizes open."""

import json

import numpy as np
import onnx
import pytest
from onnx_files import parse, session
from PIL import Image

import thinnet as tn

SAME = "pads = [1, 1, 1, 1]"
ANY_SIZE = f"""(float[N, 3, H, W] x) => (float[N, 4] y) {{
    h = Conv<{SAME}>(x, a) r = Relu(h) g = Conv<{SAME}>(r, b)
    p = GlobalAveragePool(g) y = Flatten(p)
}}"""
# Its sides must be multiples of 4.
U_NET = f"""(float[N, 3, H, W] x) => (float[N, 4, H, W] y) {{
    h = Conv<{SAME}>(x, a) d = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(h)
    u = Resize(d, , scales) s = Add(h, u) y = Conv<{SAME}>(s, b)
}}"""
SOUND = """(float[N, T] x) => (float[N, 4, S] y) {
    u = Unsqueeze(x, one) h = Conv<strides = [4]>(u, a) r = Relu(h) y = Conv(r, b)
}"""
GRAPHS = {
    "any size": lambda: parse(ANY_SIZE, a=(32, 3, 3, 3), b=(4, 32, 3, 3)),
    "u-net": lambda: parse(
        U_NET, a=(32, 3, 3, 3), b=(4, 32, 3, 3), scales=np.float32([1, 1, 4, 4])
    ),
    "sound": lambda: parse(SOUND, a=(32, 1, 8), b=(4, 32, 9), one=np.array([1])),
}


def load(graph, **preprocess):
    model = tn.load((GRAPHS[graph]() if isinstance(graph, str) else graph).SerializeToString())
    if preprocess:
        model.set_preprocess("raw", **preprocess)
    return model


def write_photos(folder, sizes):
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    photos = [Image.fromarray(random.integers(0, 256, (*size, 3), "u1")) for size in sizes]
    for i, photo in enumerate(photos):
        photo.save(folder / f"{i:03}.png")
    return photos


def clips(count, seed=0):
    random = np.random.default_rng(seed)
    return [np.float32(random.normal(size=n)) for n in 4 * random.integers(16, 28, count)]


def samples_of(model, data, **options):
    loader = tn.Dataset(data, model=model).loader(model, **{"shuffle": False} | options)
    return [sample for batch in loader for sample in batch["x"]]


@pytest.mark.parametrize(("graph", "multiple"), [("any size", 1), ("u-net", 4)])
def test_photos_keep_their_pixels_and_are_padded_as_the_model_needs(graph, multiple, tmp_path):
    photos = write_photos(tmp_path, [(9, 14), (9, 14), (16, 8), (10, 13), (21, 5)])
    for photo, got in zip(photos, samples_of(load(graph, resize="none"), tmp_path), strict=True):
        padding = [(0, -photo.height % multiple), (0, -photo.width % multiple), (0, 0)]
        np.testing.assert_array_equal(
            got.transpose(1, 2, 0), np.pad(photo, padding, constant_values=114)
        )


def test_photos_fit_within_a_shorter_and_a_longer_side(tmp_path):
    photos = write_photos(tmp_path, [(40, 50), (50, 40), (20, 100), (8, 8)])
    got = samples_of(load("any size", resize="fit", size=(20, 30)), tmp_path)
    assert [x.shape[1:] for x in got] == [(20, 25), (25, 20), (6, 30), (20, 20)]
    for photo, x in zip(photos, got, strict=True):
        expected = photo.resize(x.shape[:0:-1], Image.Resampling.BILINEAR)
        np.testing.assert_allclose(x.transpose(1, 2, 0), expected, atol=1)


def test_a_fixed_side_sets_the_scale_and_two_refuse_own_sizes(tmp_path):
    write_photos(tmp_path, [(16, 50), (4, 9)])
    weights = {"a": (32, 3, 3, 3), "b": (4, 32, 3, 3)}
    lines = load(parse(ANY_SIZE.replace("H, W", "8, W"), **weights), resize="fit")
    assert [x.shape for x in samples_of(lines, tmp_path)] == [(3, 8, 25), (3, 8, 18)]
    with pytest.raises(tn.ArgumentError, match="takes only 6 x 8 pixels"):
        samples_of(
            load(parse(ANY_SIZE.replace("H, W", "8, 6"), **weights), resize="none"), tmp_path
        )


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_sizes_are_upright_and_a_broken_photo_is_skipped(suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (30, 10)).save(tmp_path / f"a.{suffix}", exif=exif, icc_profile=bytes(200_000))
    (tmp_path / f"b.{suffix}").write_bytes((tmp_path / f"a.{suffix}").read_bytes()[:30])
    with pytest.warns(UserWarning, match=f"b.{suffix}"):
        assert [x.shape for x in samples_of(load("any size", resize="none"), tmp_path)] == [
            (3, 30, 10)
        ]


@pytest.mark.parametrize("seed", range(4))
def test_an_epoch_has_each_sample_once_with_its_label_in_batches_of_one_size(seed):
    data, model = clips(90, seed), load("sound")
    dataset = tn.Dataset((data, np.arange(90.0)[:, None]))
    loader = dataset.loader(model, batch=4, seed=seed)
    for _ in range(2):
        seen = [pair for b in loader for pair in zip(b["x"], b[tn.TARGET].ravel(), strict=True)]
        assert sorted(label for _, label in seen) == list(range(90))
        assert all(np.array_equal(x, data[int(label)]) for x, label in seen)
    assert len(loader) < 40


def test_large_samples_come_in_small_batches():
    data = [np.zeros(400_000, np.float32)] * 5 + [np.zeros(2_000_000, np.float32)] * 2
    loader = tn.Dataset(data).loader(load("sound"), shuffle=False)
    assert [len(batch["x"]) for batch in loader] == [2, 2, 1, 1, 1]


@pytest.mark.parametrize("form", ["folder", "archive", "files", "list"])
def test_predictions_on_clips_are_the_runtimes(form, thinnet, tmp_path):
    data, graph, folder = clips(7), GRAPHS["sound"](), tmp_path / "clips"
    onnx.save(graph, tmp_path / "m.onnx")
    folder.mkdir()
    for i, clip in enumerate(data):
        np.save(folder / f"{i} test data.npy", clip)
    np.savez(tmp_path / "clips.npz", *data)
    paths = {"folder": [folder], "archive": [tmp_path / "clips.npz"]}
    if form == "list":
        got = tn.predict(load(graph), data)
    else:
        inputs = paths.get(form) or sorted(folder.iterdir())
        thinnet("predict", tmp_path / "m.onnx", *inputs, "-o", tmp_path / "y.npy")
        got = np.load(tmp_path / "y.npy")
    for clip, row in zip(data, got, strict=True):
        (expected,) = session(graph).run(None, {"x": clip[None]})[0]
        np.testing.assert_allclose(row[:, : expected.shape[1]], expected, atol=1e-4)
        assert not row[:, expected.shape[1] :].any()


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (np.zeros((2, 80), np.float32), r"b\.npy has the shape \[2, 80\], which is not one sample"),
        (np.zeros(80, np.int16), r"b\.npy holds int16"),
        (np.zeros(0, np.float32), r"b\.npy is empty"),
        (np.full(80, np.nan, np.float32), r"b\.npy: it holds NaN"),
    ],
)
def test_an_odd_clip_is_named(odd, message, tmp_path):
    np.save(tmp_path / "a.npy", clips(1)[0])
    np.save(tmp_path / "b.npy", odd)
    with pytest.raises(tn.Error, match=message):
        samples_of(load("sound"), tmp_path)


def test_a_detector_gets_its_mask_and_its_processors_sizes(thinnet, tmp_path):
    graph = parse(
        f"""(int64[N, H, W] pixel_mask, float[N, 3, H, W] x) => (float[N, 4, H, W] y) {{
            c = Cast<to = 1>(pixel_mask) m = Unsqueeze(c, one) p = Mul(x, m) y = Conv<{SAME}>(p, a)
        }}""",
        a=(4, 3, 3, 3),
        one=np.array([1]),
    )
    onnx.save(graph, tmp_path / "m.onnx")
    processor = {"size": {"shortest_edge": 20, "longest_edge": 30}, "do_rescale": True}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    (photo,) = write_photos(tmp_path / "photos", [(25, 20)])
    thinnet("predict", tmp_path / "m.onnx", tmp_path / "photos", "-o", tmp_path / "y.npy")
    x = np.float32(photo).transpose(2, 0, 1)[None] / 255
    (expected,) = session(graph).run(None, {"x": x, "pixel_mask": np.ones((1, 25, 20), np.int64)})
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-4)


JOBS = {
    "quantize": ("quantize", "--sensitivity"),
    "adaround": ("quantize", "--adaround", "--adaround-iterations", 10),
    "prune": ("prune", "--sparsity", 0.3, "--epochs", 0),
    "channels": ("prune", "--sparsity", 0.25, "--pattern", "channels", "--epochs", 1),
    "compress": ("compress", "--max-drop", 5),
}


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("job", JOBS)
def test_jobs_take_unequal_sizes(job, graph, thinnet, tmp_path):
    model, data, out = tmp_path / "m.onnx", tmp_path / "data", tmp_path / "out.onnx"
    onnx.save(GRAPHS[graph](), model)
    flags = ["--data", data, "--threads", 1]
    if graph == "sound":
        data.mkdir()
        for i, clip in enumerate(clips(60)):
            np.save(data / f"clip{i}.npy", clip)
        x = clips(1, seed=9)[0][None]
    else:
        write_photos(data, np.random.default_rng(1).integers(9, 18, (60, 2)))
        flags += ["--resize", "none", "--preprocess", "unit"]
        x = np.random.default_rng(2).random((1, 3, 20, 12), np.float32)
    command, *own = JOBS[job]
    assert thinnet.json(command, model, *own, *flags, "-o", out)["fidelity"]["samples"]
    before, after = (session(path).run(None, {"x": x})[0] for path in (model, out))
    assert np.linalg.norm(after - before) < 0.35 * np.linalg.norm(before)
    assert thinnet.json("compare", model, out, *flags)["fidelity"]["samples"] == 60
    assert tn.load(out).preprocess.resize == ("crop" if graph == "sound" else "none")


def test_threads_change_no_batch(tmp_path):
    write_photos(tmp_path, np.random.default_rng(3).integers(9, 12, (30, 2)))
    model, epochs = load("u-net", resize="none", mean=[1, 2, 3]), []
    for threads in 1, 3:
        loader = tn.Dataset(tmp_path, context=tn.Context(threads=threads)).loader(model, flip=True)
        epochs.append([batch["x"] for _ in range(2) for batch in loader])
    assert all(np.array_equal(*pair) for pair in zip(*epochs, strict=True))


def test_python_quantizes_on_a_list_of_clips():
    model = load("sound")
    assert tn.quantize(model, clips(40), weight_bits=8).fidelity.samples
    assert all(block.most_bits == 8 for block in model.inspect().blocks)
