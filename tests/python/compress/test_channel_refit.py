"""Which channels go with data, and the refit of their readers, against NumPy."""

import numpy as np
import pytest
from attention_graphs import SPELLINGS, inputs_for, transformer
from binding import Model, check, lib
from channel_support import groups, prune, remove
from forms import in_blocks, rounded_weight
from numpy.lib.stride_tricks import sliding_window_view
from onnx_files import parse, session
from training import Loader

INPUTS = 12


class Chain:
    """Two convolutions along one axis. The second reads `taps` columns of each channel."""

    def __init__(self, channels, outputs, taps=1, bias=True, samples=300, seed=0):
        random = np.random.default_rng(seed)
        self.first = np.float32(random.normal(size=(channels, INPUTS, 1)) / 3)
        self.second = np.float32(random.normal(size=(outputs, channels, taps)))
        self.bias = np.float32(random.normal(size=outputs)) if bias else None
        self.x = np.float32(random.normal(size=(samples, INPUTS, taps + 1)))

    def model(self, threads=1):
        outputs, _, taps = self.second.shape
        bias = {} if self.bias is None else {"c": self.bias}
        graph = f"""(float[N, {INPUTS}, {taps + 1}] x) => (float[N, {outputs}, 2] y)
            {{h = Conv(x, a) r = Relu(h) y = Conv(r, b{", c" * len(bias)})}}"""
        return Model(parse(graph, a=self.first, b=self.second, **bias), threads=threads)

    def thin(self, model, **fields):
        """Gives the channels that stay."""
        remove(model, calibration=Loader(model, {"x": self.x}), channel_multiple=1, **fields)
        return np.flatnonzero(np.isin(self.first[:, 0, 0], model.values("a")[:, 0, 0]))

    def moments(self):
        """The damped H and the mean, of columns that go channel by channel."""
        hidden = np.maximum(np.einsum("ci,nil->ncl", self.first[..., 0], self.x, dtype=float), 0)
        rows = sliding_window_view(hidden, self.second.shape[2], 2).swapaxes(1, 2)
        rows = rows.reshape(-1, self.second[0].size)
        centred = rows if self.bias is None else rows - rows.mean(0)
        h = centred.T @ centred / len(rows)
        diagonal = np.diag(h) * (1 + 0.3 * len(h) / len(rows))
        np.fill_diagonal(h, 1.01 * diagonal + 0.001 * diagonal.mean())
        return h, rows.mean(0)

    def columns(self, channels):
        taps = self.second.shape[2]
        return (np.asarray(channels)[:, None] * taps + np.arange(taps)).ravel()

    def refit(self, h, kept):
        """The weights that stay, and their squared error."""
        w, stay = self.second.reshape(len(self.second), -1).astype(float), self.columns(kept)
        v = np.linalg.solve(h[np.ix_(stay, stay)], h[stay] @ w.T).T
        return v, np.trace(w @ h @ w.T) - np.trace(v @ h[stay] @ w.T)

    def greedy(self, h, count):
        """The Optimal Brain Surgeon, a channel at a time, for one output."""
        kept, w, inverse = list(range(len(self.first))), self.second.ravel() * 1.0, np.linalg.inv(h)
        while len(kept) > count:
            own = self.columns(kept).reshape(len(kept), -1)
            blocks = inverse[own[:, :, None], own[:, None]]
            costs = np.sum(w[own] * np.linalg.solve(blocks, w[own][..., None])[..., 0], 1)
            for column in self.columns([kept.pop(np.argmin(costs))]):
                step = inverse[column] / inverse[column, column]
                w, inverse = w - w[column] * step, inverse - np.outer(inverse[column], step)
        return kept


# With one output its sensitivity has no bearing on the order.
@pytest.mark.parametrize(("taps", "bias"), [(1, True), (1, False), (3, True)])
def test_the_cheapest_channel_goes_first(taps, bias):
    chain = Chain(24, 1, taps, bias, seed=taps)
    assert list(chain.thin(chain.model())) == chain.greedy(chain.moments()[0], 12)


@pytest.mark.parametrize(("channels", "taps"), [(280, 1), (70, 3)])
def test_many_at_a_time_do_about_as_well_as_one(channels, taps):
    chain = Chain(channels, 1, taps, samples=900)
    h, _ = chain.moments()
    kept = chain.thin(chain.model(), sparsity=0.7)
    assert chain.refit(h, kept)[1] <= 1.1 * chain.refit(h, chain.greedy(h, len(kept)))[1]
    assert list(chain.thin(chain.model(threads=3), sparsity=0.7)) == list(kept)


@pytest.mark.parametrize(("taps", "bias"), [(1, True), (1, False), (3, True)])
def test_the_reader_gets_the_least_squares_fit(taps, bias):
    chain = Chain(40, 5, taps, bias)
    model, (h, mean) = chain.model(), chain.moments()
    kept = chain.thin(model)
    v, _ = chain.refit(h, kept)
    np.testing.assert_allclose(model.values("b").reshape(v.shape), v, atol=2e-3)
    if bias:
        shift = chain.second.reshape(5, -1) @ mean - v @ mean[chain.columns(kept)]
        np.testing.assert_allclose(model.values("c"), chain.bias + shift, atol=2e-3)


def test_a_masked_reader_gets_the_best_fit_under_its_mask():
    chain = Chain(32, 6)
    model = chain.model()
    prune(model, sparsity=0.5, include=["b"])
    chain.second = model.values("b")
    kept, (h, _) = chain.thin(model), chain.moments()
    for before, after in zip(chain.second[..., 0], model.values("b")[..., 0], strict=True):
        free = kept[before[kept] != 0]
        np.testing.assert_array_equal(after != 0, before[kept] != 0)
        best = np.linalg.solve(h[np.ix_(free, free)], h[free] @ before)
        np.testing.assert_allclose(after[after != 0], best, atol=0.01)


def test_a_frozen_reader_keeps_its_weights_and_its_mean():
    chain = Chain(32, 6)
    model, before = chain.model(), chain.model().run({"x": chain.x})["y"]
    check(lib.tn_model_set_frozen(model.handle, b"b", True))
    kept = chain.thin(model)
    np.testing.assert_array_equal(model.values("b"), chain.second[:, kept])
    after = model.run({"x": chain.x})["y"]
    np.testing.assert_allclose(after.mean((0, 2)), before.mean((0, 2)), atol=1e-3)


@pytest.mark.parametrize("kind", [lib.TN_RANGE_TRACKED, lib.TN_RANGE_FIXED])
def test_weights_in_blocks_stay_so(kind, tmp_path):
    random = np.random.default_rng(0)
    a, b = np.float32(random.normal(size=(32, 64))), np.float32(random.normal(size=(64, 8)))
    data = {"x": np.float32(random.normal(size=(400, 32)))}
    graph = "(float[N, 32] x) => (float[N, 8] y) {h = MatMul(x, a) r = Relu(h) y = MatMul(r, b)}"
    model = Model(parse(graph, a=a, b=b), threads=1)
    for name, blocks in ("a", 128), ("b", 32):
        in_blocks(model, name, 0, 16, range=kind, scale=random.uniform(0.5, 0.6, blocks))
    before = rounded_weight(model, "a")
    remove(model, sparsity=0.375, calibration=Loader(model, data))
    first, second = rounded_weight(model, "a"), rounded_weight(model, "b")
    np.testing.assert_array_equal(first, before[:, np.isin(a[0], model.values("a")[0])])
    assert second.shape == (40, 8)
    assert np.abs(second - model.values("b")).max() < np.abs(second).max() / 6
    model.save(tmp_path / "thin.onnx")
    (got,) = session(tmp_path / "thin.onnx").run(None, data)
    wanted = np.maximum(data["x"] @ first, 0) @ second
    assert np.linalg.norm(got - wanted) < 0.02 * np.linalg.norm(wanted)


def test_both_of_two_twins_never_go_for_nothing():
    chain = Chain(128, 16)
    chain.first[64:] = chain.first[:64] * 1.001
    kept = chain.thin(chain.model(), sparsity=0.25)
    assert len(set(kept % 64)) == 64


@pytest.mark.parametrize("data", ["one sample", "constant", "zeros", "huge", "dead channels"])
def test_degenerate_samples_leave_a_sound_model(data):
    chain = Chain(40, 5, 3, samples=1 if data == "one sample" else 20)
    probe = {"x": chain.x.copy()}
    chain.x[:] = {"constant": 1, "zeros": 0, "huge": chain.x * 1e6}.get(data, chain.x)
    if data == "dead channels":
        chain.x, chain.first[::2] = np.abs(chain.x), -np.abs(chain.first[::2])
    model = chain.model()
    kept = chain.thin(model, sparsity=0.25)
    assert len(kept) == 30
    assert np.abs(model.run(probe)["y"]).max() < 1e8
    assert np.abs(model.values("b")).max() < 5 * np.abs(chain.second).max()
    if data == "dead channels":  # They may just be rare, so those that stay keep their weights.
        assert set(kept) >= set(range(1, 40, 2))
        dead = kept % 2 == 0
        np.testing.assert_allclose(model.values("b")[:, dead], chain.second[:, kept[dead]])


def test_the_global_scope_takes_what_saves_the_most_multiply_adds():
    """Two branches are alike, but one reads many more inputs to get the same."""
    random = np.random.default_rng(0)
    a, b = np.float32(random.normal(size=(40, 32))), np.float32(random.normal(size=(32, 8)))
    graph = """(float[N, 40] x) => (float[N, 8] y) {
        many = Tile(x, repeats) p = MatMul(many, dear) q = Relu(p) u = MatMul(q, b)
        r = MatMul(x, cheap) s = Relu(r) v = MatMul(s, c) y = Add(u, v)}"""
    weights = {"cheap": a, "dear": np.tile(a, (20, 1)) / 20, "b": b, "c": b * np.float32(0.9)}
    model = Model(parse(graph, repeats=np.array([1, 20]), **weights), threads=1)
    loader = Loader(model, {"x": np.float32(random.normal(size=(500, 40)))})
    remove(model, sparsity=0.25, scope=lib.TN_PRUNE_GLOBAL, channel_multiple=1, calibration=loader)
    assert (groups(model)["dear"][0], groups(model)["cheap"][0]) == (16, 32)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_data_keeps_a_transformer_closer(spelling):
    source = transformer(spelling, spelling)
    data, held_out = inputs_for(source, 200, 6), inputs_for(source, 50, 6, seed=1)
    wanted, errors = next(iter(Model(source).run(held_out).values())), []
    for calibrated in False, True:
        model = Model(source, threads=1)
        remove(model, sparsity=0.3, calibration=calibrated and Loader(model, data))
        errors.append(np.linalg.norm(next(iter(model.run(held_out).values())) - wanted))
    assert errors[1] < 0.95 * errors[0]
