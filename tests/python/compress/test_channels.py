"""Removing channels. ONNX Runtime must get the same from the smaller model as from a masked one."""

import numpy as np
import onnx
import pytest
from binding import TARGET, Model, ThinnetError, check, ffi, lib, options
from channel_graphs import FOLLOWED, PINNING, channel_graph
from channel_support import (
    assert_removal_matches_masking,
    groups,
    mask,
    parameter_count,
    prune,
    pruning,
    remove,
)
from cli_support import initializers, runtime_outputs, write_blobs
from onnx_files import parse, random_inputs, session
from training import Loader, Network, Trainer, all_values, blobs, same_values, weight_names

MLP = "dense:64,relu,dense:48,relu,dense:4"
CNN = "conv:32:3,bn,relu,maxpool:2,conv:24:3,bn,relu,flatten,dense:40,relu,dense:4"


def widths(model):
    return [channels for channels, _ in groups(model).values()]


@pytest.mark.parametrize("block", FOLLOWED)
def test_channels_are_followed_through(block, tmp_path):
    graph = channel_graph([block])
    thin, masked = assert_removal_matches_masking(
        graph, random_inputs(graph), tmp_path, sparsity=0.5, channel_multiple=1
    )
    *inner, (_, last) = groups(masked, channel_multiple=1).values()
    assert "output" in last and not any(pinned for _, pinned in inner)
    assert all(
        after <= before * 2 // 3
        for after, before in zip(widths(thin)[:-1], widths(masked)[:-1], strict=True)
    )


@pytest.mark.parametrize("block", PINNING)
def test_an_operator_that_cannot_be_followed_pins_only_its_group(block, tmp_path):
    graph = channel_graph([block, "plain"])
    thin, _ = assert_removal_matches_masking(
        graph, random_inputs(graph), tmp_path, sparsity=0.5, channel_multiple=1
    )
    reasons = [pinned for _, pinned in groups(thin, channel_multiple=1).values() if pinned]
    assert len(reasons) == 2 and reasons[0].startswith(f'{PINNING[block]} "')


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed, tmp_path):
    random = np.random.default_rng(seed)
    graph = channel_graph(random.choice([*FOLLOWED, *PINNING], random.integers(2, 7)), seed)
    data = {"x": random.normal(size=(24, 3, 4, 4)).astype(np.float32)}
    fields = {"channel_multiple": int(random.choice([1, 2, 4])), "scope": seed % 2}

    def calibrated(model):
        return {"calibration": Loader(model, data, batch=8)} if seed % 3 == 0 else {}

    assert_removal_matches_masking(graph, data, tmp_path, calibrated, sparsity=0.3, **fields)
    once = onnx.load(tmp_path / "thin.onnx")
    if any(not pinned for _, pinned in groups(Model(once), channel_multiple=1).values()):
        assert_removal_matches_masking(once, data, tmp_path, sparsity=0.6, channel_multiple=1)


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_shrink_in_stages_while_they_train(seed, tmp_path):
    random = np.random.default_rng(seed)
    graph = channel_graph(random.choice(FOLLOWED, 5), seed)
    model, at_once = Model(graph, threads=1), Model(graph, threads=1)
    data = {"x": random.normal(size=(8, 3, 4, 4)).astype(np.float32)}
    fields = {"sparsity": 0.6, "channel_multiple": 1}
    trainer = Trainer(model, steps=8)
    trainer.prune(pattern=lib.TN_PRUNE_CHANNELS, **fields)
    sizes = []
    for _ in range(8):
        trainer.step({**data, TARGET: np.arange(8) % 5})
        sizes.append(parameter_count(model))
    remove(at_once, **fields)
    assert sizes[0] > sizes[1] > sizes[-1] == parameter_count(at_once)
    assert not trainer.state.pruning and trainer.state.sparsity > 0.5
    model.save(tmp_path / "thin.onnx")
    (got,) = model.run(data).values()
    np.testing.assert_allclose(got, runtime_outputs(tmp_path / "thin.onnx", data["x"]), atol=1e-4)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"sparsity": 0.5}, [32, 24]),
        ({"sparsity": 0.3}, [40, 32]),
        ({"sparsity": 0.3, "channel_multiple": 1}, [44, 33]),
        ({"sparsity": 0.99}, [8, 8]),
        ({"sparsity": 0}, [64, 48]),
    ],
)
def test_kept_counts_round_down_to_the_multiple(fields, expected):
    model = Network((40,), MLP)
    remove(model, **fields)
    assert widths(model) == [*expected, 4]


def test_targets_and_patterns_choose_groups():
    model = Network((40,), MLP)
    _, second, last = groups(model)
    remove(model, sparsity=0, channel_multiple=1, targets={second: 7 / 48})
    assert widths(model) == [64, 41, 4]
    assert groups(model, exclude=[second])[second] == (41, "excluded")
    remove(model, sparsity=0.5, exclude=[second])
    assert widths(model) == [32, 41, 4]
    with pytest.raises(ThinnetError, match="cannot go: they are an output"):
        remove(model, targets={last: 0.5})
    with pytest.raises(ThinnetError, match="no channels can be removed"):
        remove(model, exclude=["*"])
    with pytest.raises(ThinnetError, match="matches no weight"):
        remove(model, targets={"nothing": 0.5})


def two_layers(first, second):
    graph = "(float[N, 6] x) => (float[N, 3] y) {h = MatMul(x, a) r = Relu(h) y = MatMul(r, b)}"
    return Model(parse(graph, a=np.float32(first), b=np.float32(second)), threads=1)


def test_without_data_the_weakest_paths_go_however_they_are_scaled():
    random = np.random.default_rng(0)
    weak, scales = random.permutation(16) < 8, 10 ** random.uniform(-2, 2, 16)
    first = random.normal(size=(6, 16)) * scales * np.where(weak, 1e-2, 1)
    second = random.normal(size=(16, 3)) / scales[:, None]
    model, masked = two_layers(first, second), two_layers(first, second)
    remove(model, sparsity=0.5)
    mask(masked, sparsity=0.5)
    np.testing.assert_array_equal(model.values("a"), np.float32(first[:, ~weak]))
    np.testing.assert_array_equal(model.values("b"), np.float32(second[~weak]))
    np.testing.assert_array_equal(masked.values("b"), np.float32(second * ~weak[:, None]))


def test_with_data_a_channel_that_repeats_another_goes_at_no_cost():
    random = np.random.default_rng(1)
    first = random.normal(size=(6, 8)).repeat(2, axis=1) * random.uniform(0.5, 2, 16)
    second = random.normal(size=(16, 3))
    data = {"x": random.normal(size=(512, 6)).astype(np.float32)}
    expected = np.maximum(data["x"] @ first, 0) @ second
    errors = []
    for calibrated in False, True:
        model = two_layers(first, second)
        remove(model, sparsity=0.5, calibration=calibrated and Loader(model, data))
        errors.append(np.linalg.norm(model.run(data)["y"] - expected) / np.linalg.norm(expected))
    assert errors[1] < 0.02 and errors[0] > 0.2


def test_a_frozen_layer_is_not_refitted():
    random = np.random.default_rng(2)
    model = two_layers(random.normal(size=(6, 16)), random.normal(size=(16, 3)))
    before = model.values("b")
    check(lib.tn_model_set_frozen(model.handle, b"b", True))
    remove(model, calibration=Loader(model, {"x": np.float32(random.normal(size=(64, 6)))}))
    assert model.values("b").shape == (8, 3) and np.isin(model.values("b"), before).all()


def test_open_sizes_need_no_shape(tmp_path):
    graph = parse(
        """(float[N, 3, H, W] x) => (float[N, 2, P, Q] y)
        {h = Conv(x, a) r = Relu(h) y = Conv<strides = [2, 2]>(r, b)}""",
        a=(16, 3, 3, 3),
        b=(2, 16, 3, 3),
    )
    assert_removal_matches_masking(graph, random_inputs(graph, size=9), tmp_path)


def test_constant_nodes_shrink_in_a_file_that_takes_only_one_sample(tmp_path):
    gains = ", ".join(str(1.0 + i) for i in range(16))
    graph = parse(
        f"""(float[N, 6] x) => (float[1, 3] y) {{
            gains = Constant<value_floats = [{gains}]>()
            shifts = Constant<value = float[1, 16] {{{gains}}}>()
            target = Constant<value_ints = [1, 16]>()
            h = MatMul(x, a) g = Mul(h, gains) s = Add(g, shifts) r = Reshape(s, target)
            y = MatMul(r, b)
        }}""",
        a=(6, 16),
        b=(16, 3),
    )
    assert_removal_matches_masking(graph, random_inputs(graph, batch=1), tmp_path)


def test_clusters_follow():
    model, data = Network((40,), MLP), blobs(16)
    name = weight_names(model)[1]
    check(lib.tn_model_cluster(model.handle, options("tn_cluster_options", clusters=4)))
    centroids = np.unique(model.values(name))
    remove(model, calibration=Loader(model, data))
    np.testing.assert_array_equal(np.unique(model.values(name)), centroids)
    Trainer(model).step(data)
    assert model.values(name).shape == (24, 32) and len(np.unique(model.values(name))) == 4


def hang_quantizer(model, tensor, channels, axis, kind):
    scales = ffi.new("float[]", list(np.linspace(0.002, 0.01, channels)))
    fields = {"channels": channels, "axis": axis, "scale": scales, "range": kind}
    quantizer = options("tn_quantizer", symmetry=lib.TN_SYMMETRIC, **fields)
    check(lib.tn_model_set_quantizer(model.handle, tensor.encode(), quantizer))


@pytest.mark.parametrize("kind", [lib.TN_RANGE_FIXED, lib.TN_RANGE_LEARNED])
def test_masks_and_quantizers_follow(kind):
    models = Network((1, 8, 8), CNN), Network((1, 8, 8), CNN)
    name = weight_names(models[0])[1]
    for model, shrink in zip(models, (remove, mask), strict=True):
        prune(model, sparsity=0.5)
        hang_quantizer(model, name, 24, 0, kind)
        shrink(model, sparsity=0.5)
    thin, masked = models
    rows, columns = masked.mask(name).any((1, 2, 3)), masked.mask(name).any((0, 2, 3))
    np.testing.assert_array_equal(thin.mask(name), masked.mask(name)[rows][:, columns])
    quantizer = lib.tn_model_find_quantizer(thin.handle, name.encode())
    np.testing.assert_allclose(
        list(quantizer.scale[0 : quantizer.channels]), np.linspace(0.002, 0.01, 24)[rows], 1e-6
    )
    data = {"input": blobs(4, (1, 8, 8))["input"]}
    np.testing.assert_allclose(*(next(iter(m.run(data).values())) for m in models), atol=1e-5)


def test_the_optimizers_state_follows():
    """With the channels that go already silent, removing them must change no later step."""
    data, results = blobs(16), []
    for removes in False, True:
        model = Network((40,), MLP)
        mask(model, sparsity=0.5)
        trainer = Trainer(model, optimizer={"learning_rate": 1e-2})
        if removes:
            trainer.prune(
                pattern=lib.TN_PRUNE_CHANNELS, schedule=lib.TN_PRUNE_CONSTANT, begin_step=3
            )
        results.append([trainer.step(data) for _ in range(8)])
    assert widths(model) == [32, 24, 4]
    np.testing.assert_allclose(*results, rtol=1e-3)


@pytest.mark.parametrize("stop", [3, 9])
def test_a_checkpoint_brings_back_the_same_channels(stop, tmp_path):
    data, path = blobs(16, (1, 8, 8)), bytes(tmp_path / "run.ckpt")

    def start():
        model = Network((1, 8, 8), CNN)
        trainer = Trainer(model, steps=12)
        fields = {"pattern": lib.TN_PRUNE_CHANNELS, "sparsity": 0.7}
        trainer.call("prune", pruning(trainer.keep, calibration=Loader(model, data), **fields))
        return model, trainer

    (whole, first), (resumed, second) = start(), start()
    for step in range(12):
        if step == stop:
            check(lib.tn_checkpoint_save(first.handle, ffi.NULL, path))
        first.step(data)
    check(lib.tn_checkpoint_load(second.handle, ffi.NULL, path))
    for _ in range(stop, 12):
        second.step(data)
    assert widths(resumed) == [8, 8, 8, 4]
    assert same_values(all_values(whole), all_values(resumed))


@pytest.mark.parametrize(
    "file",
    [
        "fashion_cnn_torch.onnx",
        "fashion_cnn_keras.onnx",
        "mnist_zoo8_cntk.onnx",
        "mnist_burn_torch.onnx",
        "mnist_rten_external/mnist.onnx",
        "mnist_espdl.onnx",
        "vww_mobilenetv1_mlperf.onnx",
        "ad_autoencoder_mlperf.onnx",
    ],
)
def test_real_models(file, shared, tmp_path):
    path = shared / "models" / file
    _, masked = assert_removal_matches_masking(path, random_inputs(onnx.load(path)), tmp_path)
    reasons = [pinned for _, pinned in groups(masked, channel_multiple=1).values() if pinned]
    assert len(reasons) == 1


def test_the_command(thinnet, tmp_path):
    data, model, thin = write_blobs(tmp_path / "d.npz"), tmp_path / "m.onnx", tmp_path / "t.onnx"
    thinnet("new", "--input", 40, "--layers", MLP, "-o", model)
    call = "prune", model, "--pattern", "channels", "--threads", 1, "-o", thin
    result = thinnet.json(*call, "--sparsity", 0.75, "--data", data, "--steps", 60)
    assert [(g["channels"], g["kept"]) for g in result["groups"]] == [(64, 16), (48, 8), (4, 4)]
    assert result["selected_sparsity"] == pytest.approx(88 / 112)
    assert result["after"]["accuracy"] > 0.95
    assert sum(w.size for w in initializers(thin).values()) == 41 * 16 + 17 * 8 + 9 * 4
    assert session(thin).get_outputs()[0].shape[1] == 4

    done = thinnet(*call, "--sparsity", 0.99, "--epochs", 0)
    assert "they are an output of the model" in done.stdout
    assert "fewer multiply-adds" in done.stdout and "--channel-multiple" in done.stderr
