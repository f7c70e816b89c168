"""Tensors that were designed are told from those that were learned, and then left as they are."""

import json

import numpy as np
import onnx
import pytest
from binding import TARGET, Model, ThinnetError, Trainer, check, lib
from channel_support import groups, prune, remove
from cli_support import initializers
from onnx_files import normal, parse, session
from training import Network, all_values, select, settings

KEY = "thinnet.parameters"


def fixed(source):
    model = source if isinstance(source, Model) else Model(source, 1)
    return {name for name, info in model.parameters().items() if info.fixed_reason}


def build(body, **tensors):
    arrays = {k: v if isinstance(v, tuple) else np.float32(v) for k, v in tensors.items()}
    return parse(f"(float[N, ?] x) => (float[N, ?] y) {{ {body} }}", **arrays)


def between_layers(node, t):
    body = f"a = MatMul(x, first)  b = {node}  y = MatMul(b, last)"
    return build(body, t=t, first=(8, 8), last=(8, 9))


def angles(size):
    return 2 * np.pi * np.outer(np.arange(size // 2 + 1), np.arange(size)) / size


def dft(size, window=np.hanning):
    return (np.concatenate([np.cos(angles(size)), -np.sin(angles(size))]) * window(size))[:, None]


def dct(count, size):
    basis = np.cos(np.pi / size * np.outer(np.arange(count), np.arange(size) + 0.5))
    return basis * np.sqrt(np.where(np.arange(count), 2, 1) / size)[:, None]


def mel(bands, bins):
    edges = 700 * (10 ** (np.linspace(0, 2840, bands + 2)[:, None] / 2595) - 1)
    at, low, peak, high = np.linspace(0, 8000, bins), edges[:-2], edges[1:-1], edges[2:]
    triangles = np.minimum((at - low) / (peak - low), (high - at) / (high - peak))
    return np.maximum(triangles, 0) * 2 / (high - low)


def positions(places, width, interleaved=True):
    phase = np.float32(places)[:, None] * np.float32(1e4 ** -np.linspace(0, 1, width // 2))
    return np.stack([np.sin(phase), np.cos(phase)], 2 if interleaved else 1).reshape(-1, width)


def cells(side):
    return np.stack(np.meshgrid(np.arange(side), np.arange(side)), -1)


def depthwise(kernel, channels=8):
    return np.tile(kernel, (channels, 1, 1, 1))


def priors():
    centres = np.repeat((cells(19).reshape(-1, 2) + 0.5) / 19, 3, 0)
    return np.hstack([centres, np.tile(0.2 * np.sqrt([[1, 1], [2, 0.5], [0.5, 2]]), (361, 1))])


SOBEL = np.outer([1, 2, 1], [1, 0, -1])
GAUSS = np.exp(-np.add.outer(*[np.arange(-2, 3) ** 2] * 2) / 3.1)
YUV = np.array([[0.299, 0.587, 0.114], [-0.14713, -0.28886, 0.436], [0.615, -0.51499, -0.10001]])
CONV, MATMUL, ADD, MUL = "Conv(a, t)", "MatMul(a, t)", "Add(a, t)", "Mul(a, t)"
ANYWHERE = {
    "hann dft": (CONV, dft(400)),
    "small dft": (CONV, dft(16, np.ones)),
    "dft with a lopsided window": (CONV, dft(64, lambda n: 0.2 + abs(normal(n)))),
    "dft as a matrix": (MATMUL, dft(128, np.hamming)[:, 0].T),
    "dft in pairs": (CONV, np.stack(np.split(dft(64), 2), 1).reshape(-1, 1, 64)),
    "dft in float16": (CONV, np.float16(dft(512))),
    "dct": (MATMUL, dct(13, 40).T),
    "jpeg's dct": (CONV, np.einsum("ai,bj->abij", dct(8, 8), dct(8, 8)).reshape(64, 1, 8, 8)),
    "mel": (MATMUL, mel(80, 201).T),
    "mel with empty bands": (CONV, mel(128, 129)[..., None]),
    "bells": (MATMUL, 1 / (1 + np.subtract.outer(np.arange(64), 1.3 ** np.arange(15)) ** 2)),
    "blur": (CONV, depthwise(GAUSS / GAUSS.sum())),
    "blur behind a batch norm": (CONV, depthwise(GAUSS) * normal(8, 1, 1, 1)),
    "box": (CONV, depthwise(np.full((3, 3), 1 / 9))),
    "sobel": (CONV, np.stack([SOBEL, SOBEL.T])[:, None]),
    "low pass": (CONV, (np.sinc(np.arange(-6, 6) / 2 + 0.25) * np.kaiser(12, 5))[None, None]),
    "bilinear": ("ConvTranspose(a, t)", np.eye(5)[..., None, None] * np.outer(*[[1, 3, 3, 1]] * 2)),
    "nearest": ("ConvTranspose(a, t)", np.ones((8, 1, 2, 2))),
    "grey": (CONV, YUV[:1, ::-1, None, None] / 255),
    "to yuv": (MATMUL, YUV.T),
    "from yuv": (CONV, np.linalg.inv(YUV).round(5)[..., None, None]),
    "identity": (MATMUL, np.eye(40)),
    "permutation": (MATMUL, np.eye(40)[np.argsort(normal(40))]),
    "space to depth": (CONV, np.eye(12).reshape(12, 3, 2, 2)),
    "mean": (MATMUL, np.full((49, 1), 1 / 49)),
    "means of threes": (MATMUL, np.repeat(np.eye(7), 3, 0) / 3),
    "one-hot table": ("Gather(t, a)", np.eye(9)),
    "positions": (ADD, positions(np.arange(5000), 64)[None]),
    "positions to look up": ("Gather(t, a)", positions(np.arange(100), 384, False)),
    "positions of patches": (
        ADD,
        np.hstack([positions(c, 96) for c in cells(14).reshape(-1, 2).T]),
    ),
    "coordinates": ("Concat<axis=1>(a, t)", cells(7).transpose(2, 0, 1)[None] / 3 - 1),
    "window": (MUL, np.hanning(401)[:-1]),
}
DECODERS = {
    "anchors": (MUL, np.reshape([10, 13, 16, 30, 33, 23], (1, 3, 1, 1, 2))),
    "typed anchors": (MUL, [[0.57273, 0.677385], [1.87446, 2.06253]]),
    "cells": (ADD, cells(20)[None, None] - 0.5),
    "points": (ADD, np.hstack([cells(n).reshape(-1, 2).T for n in (8, 4, 2)])[None] + 0.5),
    "strides": (MUL, np.repeat([8, 16, 32], [64, 16, 4])[None]),
    "one stride": (MUL, np.full((1, 64), 8)),
    "priors": (MUL, priors()[None]),
    "bins": (CONV, np.arange(16).reshape(1, 16, 1, 1)),
    "ages": (MATMUL, np.linspace(0.3, 99.1, 60)),
}


@pytest.mark.parametrize("case", ANYWHERE)
def test_designed_values_are_fixed_anywhere(case):
    assert fixed(between_layers(*ANYWHERE[case])) == {"t"}


@pytest.mark.parametrize("case", DECODERS)
def test_a_decoders_tables_are_fixed(case):
    node, t = DECODERS[case]
    assert fixed(build(f"h = MatMul(x, w)  a = Softmax(h)  y = {node}", w=(8, 8), t=t)) == {"t"}


def test_a_kernel_with_its_window_first():
    body = "k = Transpose<perm=[3, 2, 0, 1]>(t)  a = Conv(x, k)  y = MatMul(a, w)"
    assert fixed(build(body, t=depthwise(GAUSS).transpose(2, 3, 1, 0), w=(8, 8))) == {"t"}


def test_less_evidence_will_do_in_a_front_end():
    front = {"emphasis": [[[-0.97, 1]]], "dft": dft(32), "chroma": abs(normal(34, 12))}
    body = "a = Conv({}, emphasis)  b = Conv(a, dft)  c = MatMul(b, chroma)  y = MatMul(c, w)"
    assert fixed(build(body.format("x"), **front, w=(12, 4))) == set(front)
    later = build("h = MatMul(x, v) " + body.format("h"), **front, w=(12, 4), v=(9, 9))
    assert fixed(later) == {"dft"}


def test_a_fixed_layers_bias_is_fixed_unless_it_was_learned():
    body = "a = Conv(x, t, b)  y = MatMul(a, w)"
    assert fixed(build(body, t=dft(32), b=np.zeros(34), w=(8, 8))) == {"t", "b"}
    assert fixed(build(body, t=dft(32), b=(34,), w=(8, 8))) == {"t"}
    assert fixed(build(body, t=YUV[..., None, None], b=[0, 0.5, 0.5], w=(8, 8))) == {"t", "b"}


def test_what_a_fresh_network_starts_from_trains():
    model = build(
        """a = Add(x, table)  b = Gemm(a, dirac, zeros)  c = Mul(b, layer_scale)
           d = MatMul(c, nothing)  e = MatMul(d, w)  f = Add(e, prior)
           g = LayerNormalization(f, gamma, beta)  h = Mul(g, ones)  y = Add(h, shift)""",
        table=np.zeros((5, 8)),
        dirac=np.eye(8),
        layer_scale=np.full(8, 1e-5),
        nothing=np.zeros((8, 8)),
        w=(8, 8),
        prior=np.arange(8),
        gamma=np.full(8, 2),
        ones=np.ones(8),
        **{name: np.zeros(8) for name in ("zeros", "beta", "shift")},
    )
    assert len(Model(model).parameters()) == 11 and not fixed(model)
    for init in ("pytorch", "he_normal", "zeros"):
        assert not fixed(Network((1, 8, 8), f"conv:4:3:init={init},bn,dense:3:init={init}"))


def test_a_small_model_with_typed_weights_trains():
    layers = {"v": [[0.15, 0.2], [0.25, 0.3]], "w": [[1], [2]], "b": [0.5]}
    assert not fixed(build("h = MatMul(x, v)  g = MatMul(h, w)  y = Add(g, b)", **layers))


def compressed(rng, shape):
    """Random weights, as any tool may have pruned, clustered or rounded them."""
    values = rng.standard_normal(shape) if rng.integers(2) else rng.uniform(-1, 1, shape)
    if rng.integers(4) == 0:
        values = values.cumsum(rng.integers(len(shape)))
    values *= 10 ** rng.uniform(-3, 0)
    if rng.integers(2):
        values *= abs(values) > np.quantile(abs(values), rng.choice([0.5, 0.9, 0.98]))
    levels = rng.choice([1, 2, 3, 7, 127])
    step = abs(values).max() / levels
    return [
        values,
        np.round(values / step) * step,
        np.sign(values),
        np.float16(values),
        (np.float32(values).view(np.uint32) & 0xFFFF0000).view(np.float32),
    ][rng.integers(5)]


@pytest.mark.parametrize("seed", range(8))
def test_learned_values_are_never_fixed(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        outputs, inputs = rng.choice([8, 10, 16, 33, 64], 2)
        node, shape = [
            (CONV, (outputs, inputs, 3, 3)),
            (CONV, (outputs, 1, 3, 3)),
            (CONV, (outputs, inputs, 1, 1)),
            (CONV, (outputs, 1, 31)),
            (MATMUL, (inputs, outputs)),
            ("Gather(t, a)", (inputs, outputs)),
            (ADD, (1, inputs, outputs)),
        ][rng.integers(7)]
        t = compressed(rng, shape)
        assert not fixed(between_layers(node, t)), (node, t)


def test_of_real_models_only_a_fourier_basis_is_fixed(shared):
    paths = [path for path in (shared / "models").rglob("*.onnx") if "zoo1" not in path.name]
    bases = {f"{rate}/stft.forward_basis_buffer" for rate in ("8k", "16k")}
    assert {path.name: fixed(path) for path in paths if fixed(path)} == {"silero_vad.onnx": bases}


def listener():
    """A log-mel front end, a small network and a decoder."""
    return parse(
        """(float[N, 1, 256] x) => (float[N, 1, 3] y) {
            [stft] s = Conv<strides=[64]>(x, dft)  p = Mul(s, s)  [bank] m = Conv(p, mel)
            raised = Add(m, floor)  log = Log(raised)  h = Conv(log, w1)  r = Relu(h)
            z = Conv(r, w2)  q = Softmax<axis=1>(z)  e = Conv(q, bins)  y = Mul(e, strides) }""",
        dft=np.float32(dft(128)),
        mel=np.float32(np.tile(mel(32, 65), 2)[..., None] * (np.arange(130) < 65)[:, None]),
        floor=np.float32(1e-3),
        w1=normal(64, 32, 1) / 20,
        w2=normal(16, 64, 1) / 8,
        bins=np.float32(np.arange(16)).reshape(1, 16, 1),
        strides=np.float32([8, 16, 32]),
    )


DESIGNED = {"dft", "mel", "bins", "strides"}


def train(model):
    trainer = Trainer(model, {"learning_rate": 0.01, "weight_decay": 0.1}, steps=3)
    for _ in range(3):
        trainer.step({"x": normal(4, 1, 256), TARGET: normal(4, 1, 3)})


def cluster(model, **fields):
    keep = []
    check(lib.tn_model_cluster(model.handle, settings("tn_cluster_options", keep, **fields)))


def changed_by(work):
    model = Model(listener(), 1)
    before = all_values(model)
    work(model)
    assert not model.context.messages
    return {name for name in before if not np.array_equal(before[name], model.values(name))}


def thaw_and_train(glob):
    return lambda model: (
        check(lib.tn_model_set_frozen(model.handle, glob.encode(), False)),
        train(model),
    )


@pytest.mark.parametrize(
    "work",
    [
        train,
        thaw_and_train("*"),
        prune,
        lambda model: prune(model, include=["*"]),
        lambda model: prune(model, targets={"*": 0.7}),
        cluster,
        lambda model: cluster(model, include=["*"]),
        remove,
    ],
)
def test_only_what_was_learned_changes(work):
    assert changed_by(work) == {"w1", "w2"}


@pytest.mark.parametrize("taught", [False, True], ids=["by labels", "by itself"])
def test_default_training_harms_neither_end(thinnet, tmp_path, taught):
    """A filter bank that moves turns negative before its logarithm, and bins move every box."""
    source, data, out = tmp_path / "in.onnx", tmp_path / "data.npz", tmp_path / "out.onnx"
    onnx.save(listener(), source)
    x = normal(64, 1, 256) * np.logspace(-3, 1, 64, dtype=np.float32)[:, None, None]
    (before,) = session(source).run(None, {"x": x})
    np.savez(data, x=x, **({} if taught else {"y": 1.1 * before}))
    flags = ("--teacher", source) * taught
    thinnet("train", source, "--data", data, *flags, "--threads", 1, "-o", out)
    (after,) = session(out).run(None, {"x": x})
    error = np.linalg.norm(after - (before if taught else 1.1 * before)) / np.linalg.norm(before)
    assert error < (0.005 if taught else 0.05)
    for name in DESIGNED:
        np.testing.assert_array_equal(initializers(out)[name], initializers(source)[name])


def test_a_name_in_full_changes_a_fixed_tensor():
    assert changed_by(thaw_and_train("bins")) == {"w1", "w2", "bins"}
    assert changed_by(lambda model: prune(model, include=["stft"])) == {"w1", "w2", "dft"}
    assert changed_by(lambda model: cluster(model, include=["mel"])) == {"w1", "w2", "mel"}
    for work in thaw_and_train("df*"), lambda model: prune(model, include=["df*"]):
        with pytest.raises(ThinnetError, match=r'"dft" is a fixed basis.*name in full'):
            changed_by(work)


def test_the_reasons_are_given():
    model = Model(listener(), 1)
    assert groups(model)["mel"] == (32, "they are tied to a fixed tensor")
    _, reasons = select(model)
    assert reasons["mel"] == "a fixed filter bank" and reasons.keys() == DESIGNED - {"strides"}
    check(lib.tn_model_set_frozen(model.handle, b"mel", False))
    assert groups(model)["mel"] == (32, None)


@pytest.mark.parametrize("packed", [False, True])
def test_they_stay_fixed_in_a_file_whatever_became_of_their_values(tmp_path, packed):
    model = Model(listener(), 1)
    prune(model, include=["dft"])
    cluster(model, include=["mel"], clusters=4)
    model.set_values("strides", normal(3))
    model.save(tmp_path / "saved.onnx", packed=packed)
    loaded = Model(tmp_path / "saved.onnx")
    assert fixed(loaded) == DESIGNED
    assert {name for name, info in loaded.parameters().items() if info.frozen} == DESIGNED


def test_one_that_was_thawed_and_trained_is_learned_from_then_on(tmp_path):
    model = Model(listener(), 1)
    thaw_and_train("bins")(model)
    model.set_values("bins", normal(1, 16, 1))
    model.save(tmp_path / "saved.onnx")
    (entry,) = [e.value for e in onnx.load(tmp_path / "saved.onnx").metadata_props if e.key == KEY]
    assert set(json.loads(entry)["fixed"]) == fixed(tmp_path / "saved.onnx") == DESIGNED - {"bins"}


def test_a_pruned_weight_that_looks_designed_is_not_fixed(tmp_path):
    model = Model(between_layers(MATMUL, abs(normal(32, 32))))
    model.set_mask("t", np.eye(32))
    model.save(tmp_path / "saved.onnx")
    assert not fixed(tmp_path / "saved.onnx")
