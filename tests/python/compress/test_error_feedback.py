"""`thinnet quantize` rounds with error feedback. The oracle is GPTQ as its paper states it, in
NumPy and float64, and ONNX Runtime runs the files."""

import numpy as np
import onnx
import pytest
from binding import Model, check, lib
from mpirun import PROGRAM, finish, launch, needs_mpi
from onnx_files import normal, parse, session
from quantizers import quantizers

import thinnet as package

FLOAT = "--activations", "float"


def correlated(samples, *shape, seed=0):
    """Elements share a few sources, and have unequal sizes and means."""
    random, size = np.random.default_rng(seed), int(np.prod(shape))
    mixing = np.random.default_rng(size).normal(size=(max(size // 4, 1), size))
    x = random.normal(size=(samples, len(mixing))) @ mixing / np.sqrt(len(mixing))
    x += 0.2 * random.normal(size=x.shape) + 0.5
    return np.float32(x * np.linspace(0.5, 2, size)[::-1]).reshape(samples, *shape)


def damped(rows, centred):
    rows = np.float64(rows) - centred * rows.mean(0)
    h = rows.T @ rows / len(rows)
    h += np.diag(np.diag(h) * 0.3 * len(h) / len(rows))
    return h + np.diag(0.01 * (np.diag(h) + 0.1 * np.diag(h).mean()))


def nearest(w, scale, zero, q):
    return (np.clip(np.rint(w / scale) + zero, q["lowest"], q["highest"]) - zero) * scale


def gptq(w, h, scale, zero, q):
    """All but `h` and `q` are [output, column]."""
    order = np.argsort(-np.diag(h), kind="stable")
    u = np.linalg.cholesky(np.linalg.inv(h[np.ix_(order, order)])).T
    left, rounded = np.float64(w[:, order]), np.zeros(w.shape)
    for k, j in enumerate(order):
        rounded[:, j] = nearest(left[:, k], scale[:, j], zero[:, j], q) * (w[:, j] != 0)
        left[:, k:] -= np.outer((left[:, k] - rounded[:, j]) / u[k, k], u[k, k:])
    return rounded


def losses(w, rounded, h):
    return np.einsum("ij,jk,ik->i", rounded - w, h, rounded - w)


def encodings(q, shape):
    """The scale and the zero point of each element."""
    axis, size = q["axis"], q["block_size"]

    def spread(each):
        if not size:
            each = each.reshape([-1 if i == axis else 1 for i in range(len(shape))])
            return np.broadcast_to(each, shape)
        blocks = each.reshape([-1 if i == axis else n for i, n in enumerate(shape)])
        return blocks.take(np.arange(shape[axis]) // size, axis)

    return spread(np.float64(q["scale"])), spread(np.float64(q["zero_point"]))


class Job:
    def __init__(self, thinnet, folder):
        self.thinnet = thinnet
        self.source, self.out, self.data = (folder / n for n in ("in.onnx", "out.onnx", "x.npz"))

    def use(self, model, x):
        onnx.save(model, self.source)
        np.savez(self.data, x_train=x, x_test=x[:8])

    def call(self, *flags):
        data = "--data", self.data, "--metric", "snr", "--preprocess", "raw"
        return "quantize", self.source, *data, *flags, "-o", self.out

    def quantize(self, *flags):
        self.result = self.thinnet.json(*self.call(*flags))
        return Model(self.out)

    def error(self, x):
        before, after = (session(str(p)).run(None, {"x": x})[0] for p in (self.source, self.out))
        return after - before


@pytest.fixture
def job(thinnet, tmp_path):
    return Job(thinnet, tmp_path)


def dense(inputs, outputs, bias=True, transposed=False, w=None):
    w = normal(outputs, inputs) if w is None else w
    body = f"y = Gemm<transB={int(transposed)}>(x, w{', b' * bias})"
    parameters = {"w": w if transposed else w.T.copy(), **({"b": (outputs,)} if bias else {})}
    text = f"(float[n, {inputs}] x) => (float[n, {outputs}] y) {{ {body} }}"
    return parse(text, **parameters), w


def assert_is_gptq(rounded, w, h, scale, zero, q):
    """One integer that tips the other way changes the rest of its row, but hardly its loss."""
    candidates = gptq(w, h, scale, zero, q), nearest(w, scale, zero, q)
    expected = np.where(np.less_equal(*(losses(w, c, h) for c in candidates))[:, None], *candidates)
    assert np.mean(np.isclose(rounded, expected, rtol=1e-5).all(1)) >= 0.8
    assert losses(w, rounded, h).sum() == pytest.approx(losses(w, expected, h).sum(), rel=0.03)
    return losses(w, rounded, h).sum() / losses(w, candidates[1], h).sum()


@pytest.mark.parametrize(
    "inputs, outputs, bias, transposed, flags",
    [
        (40, 30, True, False, ("--weight-bits", 4)),
        (300, 21, False, True, ("--weight-bits", 3)),
        (24, 400, True, True, ("--weight-bits", 8)),
        (40, 30, True, False, ("--weight-bits", 5, "--per-tensor")),
        (150, 20, True, False, ("--weight-bits", 4, "--block-size", 32)),
        (150, 20, False, True, ("--weight-bits", 2, "--block-size", 16)),
    ],
)
def test_a_dense_layer_is_rounded_as_by_gptq(job, inputs, outputs, bias, transposed, flags):
    model, w = dense(inputs, outputs, bias, transposed)
    x = correlated(400, inputs)
    job.use(model, x)
    found = job.quantize(*FLOAT, *flags)
    q, values = quantizers(found)["w"], found.values("w")
    rounded, scale, zero = (a if transposed else a.T for a in (values, *encodings(q, values.shape)))
    assert assert_is_gptq(rounded, w, damped(x, bias), scale, zero, q) < 0.5
    assert job.result["rounded_layers"] == 1
    if bias:
        error = job.error(x)
        assert abs(error.mean(0)).max() < 0.01 * error.std()


@pytest.mark.parametrize("groups, outputs", [(1, 20), (2, 20), (6, 6), (6, 12)])
def test_each_group_of_a_convolution_has_its_own_statistics(job, groups, outputs):
    w, x = normal(outputs, 6 // groups, 3, 3), correlated(100, 6, 4, 4)
    text = f"""(float[n, 6, 4, 4] x) => (float[n, {outputs}, 2, 2] y) {{
        y = Conv<group={groups}, pads=[1, 1, 1, 1], strides=[2, 2]>(x, w, b) }}"""
    job.use(parse(text, w=w, b=(outputs,)), x)
    found = job.quantize(*FLOAT, "--weight-bits", 4)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    patches = patches.transpose(0, 2, 3, 1, 4, 5).reshape(400, groups, -1)
    q = quantizers(found)["w"]
    arrays = found.values("w"), w, *encodings(q, w.shape)
    for group in range(groups):
        rounded, own, scale, zero = (
            a.reshape(groups, outputs // groups, -1)[group] for a in arrays
        )
        assert_is_gptq(rounded, own, damped(patches[:, group], True), scale, zero, q)


def test_a_transposed_convolution_gains_too(job):
    text = """(float[n, 8, 3, 3] x) => (float[n, 6, 7, 7] y) {
        y = ConvTranspose<group=2, strides=[2, 2]>(x, w, b) }"""
    job.use(parse(text, w=(8, 3, 3, 3), b=(6,)), correlated(200, 8, 3, 3) + 2)
    unseen, errors = correlated(200, 8, 3, 3, seed=1) + 2, []
    for flags in ((), ("--round-to-nearest",)):
        job.quantize(*FLOAT, "--weight-bits", 4, *flags)
        errors.append(np.mean(job.error(unseen) ** 2))
    assert errors[0] < 0.7 * errors[1]


def test_the_clip_search_counts_columns_by_their_inputs(job):
    """The largest weights read an input that hardly varies, so they are the ones to clip."""
    w, x = normal(10, 64), normal(300, 64)
    w[:, 0], x[:, 0] = 12, x[:, 0] / 100
    job.use(dense(64, 10, transposed=True, w=w)[0], x)
    q = quantizers(job.quantize(*FLOAT, "--weight-bits", 4))["w"]
    power = np.diag(damped(x, True))

    def error(scale):
        return (nearest(w, scale, 0, q) - w) ** 2 @ power

    tried = [error(12 / 7 * step / 32) for step in range(1, 33)]
    assert error(np.float64(q["scale"])[:, None]) == pytest.approx(np.min(tried, 0), rel=1e-3)
    assert max(q["scale"]) < 12 / 7 / 2
    spanning = quantizers(job.quantize(*FLOAT, "--weight-bits", 4, "--scheme", "min_max"))["w"]
    assert spanning["scale"] == pytest.approx([12 / 7] * 10)


@pytest.mark.parametrize("share", [0.3, 0.9])
def test_zeros_stay_zero_and_nothing_is_worse_than_nearest(job, share):
    w, x = normal(40, 100), correlated(300, 100)
    w[np.random.default_rng(0).random(w.shape) < share] = 0
    job.use(dense(100, 40, transposed=True, w=w)[0], x)
    found = job.quantize(*FLOAT, "--weight-bits", 4)
    q, rounded, h = quantizers(found)["w"], found.values("w"), damped(x, True)
    scale, zero = encodings(q, w.shape)
    assert not rounded[w == 0].any()
    assert_is_gptq(rounded, w, h, scale, zero, q)
    assert (losses(w, rounded, h) <= 1.001 * losses(w, nearest(w, scale, zero, q), h)).all()


def test_clusters_stay(job):
    job.use(dense(64, 32)[0], correlated(100, 64))
    job.thinnet("cluster", job.source, "--clusters", 4, "--epochs", 0, "-o", job.out)
    job.out.replace(job.source)
    assert len(np.unique(job.quantize(*FLOAT).values("w"))) == 4
    assert job.result["rounded_layers"] == 0


@pytest.mark.parametrize("frozen", ["w", "b"])
def test_what_is_frozen_is_not_fitted(job, frozen):
    source, w = dense(40, 30, transposed=True)
    job.use(source, x := correlated(300, 40))
    model = package.load(job.source)
    bias = model.parameters["b"].values
    check(lib.tn_model_set_frozen(model._handle, frozen.encode(), True))
    package.quantize(model, x, weight_bits=4, activations="float", metric="snr")
    assert np.array_equal(model.parameters["b"].values, bias)
    assert np.array_equal(model.parameters["w"].values, w) == (frozen == "w")


@pytest.mark.parametrize("kind", ["one sample", "constant", "zeros", "copies", "huge"])
@pytest.mark.parametrize("flags", [(), ("--activations", "dynamic"), ("--weight-bits", 4, *FLOAT)])
def test_singular_statistics_give_a_sound_model(job, kind, flags):
    x = {
        "one sample": normal(1, 48),
        "constant": np.ones((40, 48)),
        "zeros": np.zeros((40, 48)),
        "copies": np.tile(normal(40, 1), 48),
        "huge": normal(40, 48) * 1e25,
    }[kind]
    model, w = dense(48, 16, transposed=True)
    job.use(model, np.float32(x))
    job.quantize(*flags)
    assert np.isfinite(job.error(np.float32(x))).all()
    if flags:
        unseen = normal(50, 48)
        assert job.error(unseen).std() < 0.3 * (unseen @ w.T).std()


def test_threads_do_not_change_the_file(job):
    job.use(dense(200, 150)[0], correlated(200, 200))
    files = []
    for threads in (1, 3):
        job.quantize(*FLOAT, "--weight-bits", 4, "--threads", threads)
        files.append(job.out.read_bytes())
    assert files[0] == files[1]


@needs_mpi
def test_ranks_share_the_layers(job, tmp_path):
    text = """(float[n, 32] x) => (float[n, 8] y) {
        a = Gemm(x, u) b = Gemm(a, v) y = Gemm(b, w) }"""
    job.use(parse(text, u=(32, 32), v=(32, 32), w=(32, 8)), x := correlated(300, 32))
    flags = *FLOAT, "--weight-bits", 4
    job.quantize(*flags)
    alone = job.error(x).std()
    ranks = launch([tmp_path / "rank0", tmp_path / "rank1"], PROGRAM, *job.call(*flags))
    errors = finish(ranks)[1]
    assert ranks.returncode == 0, errors
    assert job.error(x).std() == pytest.approx(alone, rel=0.15)
