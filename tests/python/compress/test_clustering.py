"""Clustering: the first centroids, their training, and what the constraint survives."""

import numpy as np
import onnx
import pytest
from binding import Model, ThinnetError, check, create, lib
from training import Loader, Network, Trainer, blobs, custom_sgd, evaluate, prune, settings

DATA = blobs(100, spread=2.5)
NAME = "fc1.weight"
METHODS = range(lib.TN_CENTROIDS_RANDOM + 1)


def cluster(model, clusters, **fields):
    keep = []
    chosen = settings("tn_cluster_options", keep, clusters=clusters, **fields)
    check(lib.tn_model_cluster(model.handle, chosen))
    return model


def network(sparsity=0, seed=0):
    model = Network((40,), "dense:32,relu,dense:4")
    model.set_values(NAME, np.random.default_rng(seed).normal(0.02, 0.1, (32, 40)))
    if sparsity:
        prune(model, sparsity=sparsity)
    return model


def distinct(model):
    return len(np.unique(model.values(NAME)))


def nearest(weights, centroids):
    return centroids[abs(weights[..., None] - centroids).argmin(-1)]


def train(model, steps=10, sparsity=0, **fields):
    trainer = Trainer(model, steps=steps, **fields)
    if sparsity:
        trainer.prune(sparsity=sparsity)
    for _ in range(steps):
        trainer.step(DATA)
    return model


def test_the_first_centroids_follow_their_formulas():
    weights = network().values(NAME)
    low, high = float(weights.min()), float(weights.max())
    found = [cluster(network(), 8, centroids=method).values(NAME) for method in METHODS]
    for clustered in found:
        assert np.array_equal(clustered, nearest(weights, np.unique(clustered)))
    kmeans, seeded, linear, density, random = found

    assert np.allclose(linear, nearest(weights, np.linspace(low, high, 8)), atol=1e-7)
    points = np.linspace(low - 0.01, high + 0.01, 30)
    below = (weights[..., None] <= points).mean((0, 1))
    chosen = np.minimum(np.searchsorted(below, np.linspace(0.01, 1, 8), "right"), 29)
    assert np.allclose(density, nearest(weights, points[chosen]), atol=1e-7)
    assert np.isin(seeded, weights).all() and len(np.unique(seeded)) == 8
    assert low <= random.min() < random.max() <= high and not np.isin(random, weights).any()
    for centroid in np.unique(kmeans):
        assert weights[kmeans == centroid].mean() == pytest.approx(centroid, abs=1e-6)
    assert np.argmin([((weights - each) ** 2).sum() for each in found]) == 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(3))
def test_training_keeps_the_zeros_and_the_count(method, seed):
    random = np.random.default_rng([method, seed])
    clusters, model = int(random.integers(3, 20)), network(random.uniform(0.1, 0.95), seed)
    zeros = model.values(NAME) == 0
    before = np.unique(cluster(model, clusters, centroids=method, seed=seed).values(NAME))
    after = train(model, optimizer={"kind": int(random.integers(4))}).values(NAME)
    assert len(before) <= clusters >= distinct(model)
    assert np.array_equal(after == 0, zeros)
    assert not np.isin(after[~zeros], before).any()


@pytest.mark.parametrize("optimizer", [{"kind": lib.TN_OPTIMIZER_SGD}, custom_sgd(0)])
def test_steps_match_numpy(optimizer):
    model = network()
    latent = model.values(NAME)
    centroids = np.unique(cluster(model, 6).values(NAME))
    trainer, first = Trainer(model, optimizer | {"learning_rate": 0.5}), model.values(NAME)
    for _ in range(4):
        members = [model.values(NAME) == c for c in np.unique(model.values(NAME))]
        trainer.backward(DATA)
        gradient = trainer.gradient(NAME)
        trainer.call("update")
        latent -= 0.5 * gradient
        centroids -= 0.5 * np.float32([gradient[each].mean() for each in members])
        assert np.allclose(model.values(NAME), nearest(latent, centroids), atol=1e-6)
    assert (abs(model.values(NAME) - first) > 0.03).any(), "no weight changed its cluster"


def test_training_wins_back_what_two_clusters_lose():
    model = train(network(), 60)
    loader = Loader(model, DATA)
    lost = evaluate(cluster(model, 2), loader).loss
    assert evaluate(train(model, 60), loader).loss < lost / 2 and distinct(model) == 2


def reloaded(model, path):
    model.save(path)
    return Model(path, threads=1)


def cloned(model, _):
    twin = network()
    twin.handle = create("tn_model", lib.tn_model_clone, model.handle)
    return twin


def restored(model, _):
    other = network(seed=1)
    snapshot = create("tn_snapshot", lib.tn_snapshot_new, model.handle)
    check(lib.tn_model_restore(other.handle, snapshot))
    return other


@pytest.mark.parametrize("carry", [reloaded, cloned, restored])
@pytest.mark.parametrize("sparsity", [0, 0.6])
def test_clusters_survive(carry, sparsity, tmp_path):
    model = train(cluster(network(sparsity), 8))
    other = carry(model, tmp_path / "m.onnx")
    assert np.array_equal(other.values(NAME), model.values(NAME))
    assert distinct(train(other)) == other.parameters()[NAME].clusters == 8


@pytest.mark.parametrize(("clusters", "most"), [(8, 8), (3, 3), (2, 3)])
@pytest.mark.parametrize("sparsity", [0.02, 0.7])
def test_zero_takes_a_centroids_place_when_pruning_follows(clusters, most, sparsity):
    gradual, sudden = cluster(network(), clusters), cluster(network(), clusters)
    train(gradual, sparsity=sparsity)
    prune(sudden, sparsity=sparsity)
    for model in (gradual, sudden):
        assert 3 <= distinct(model) <= most == model.parameters()[NAME].clusters
        assert (model.values(NAME) == 0).mean() == pytest.approx(sparsity, abs=0.001)


@pytest.mark.parametrize("axis", [0, 1])
def test_channels_that_are_scaled_apart_stay_clustered(axis, tmp_path):
    model = cluster(network(0.3), 4)
    factors = np.random.default_rng(0).normal(size=(32, 40)[axis])
    model.set_values(NAME, model.values(NAME) * np.expand_dims(factors, 1 - axis))
    weights = train(reloaded(model, tmp_path / "m.onnx")).values(NAME)
    assert max(len(np.unique(row)) for row in np.moveaxis(weights, axis, 0)) == 4


def test_other_values_end_the_constraint_aloud(tmp_path):
    model, path = cluster(network(), 4), tmp_path / "m.onnx"
    model.save(path)
    edited, noise = onnx.load(path), network(seed=3).values(NAME)
    next(t for t in edited.graph.initializer if t.name == NAME).raw_data = noise.tobytes()
    model.set_values(NAME, noise)
    for each in (model, Model(edited)):
        assert np.array_equal(each.values(NAME), noise) and not each.parameters()[NAME].clusters
        assert "no longer clustered" in each.context.messages[-1]


def test_selection_and_lifting():
    def clustered(**fields):
        model = Network((3, 8, 8), "conv:8:3,conv:8:3:groups=8,flatten,dense:4")
        return [name for name, p in cluster(model, 4, **fields).parameters().items() if p.clusters]

    assert clustered() == ["conv1.weight", "fc1.weight"]
    assert clustered(include=["conv2*"], exclude=["fc*"]) == ["conv1.weight", "conv2.weight"]
    assert distinct(train(cluster(cluster(network(), 4), 0))) > 100


@pytest.mark.parametrize(
    ("clusters", "fields", "reason"),
    [
        (1, {}, "from 2 to 256"),
        (257, {}, "from 2 to 256"),
        (2, {}, "at least 3"),
        (4, {"exclude": ["*"]}, "nothing to cluster"),
        (4, {"include": ["nope"]}, "matches no"),
    ],
)
def test_wrong_calls_change_nothing(clusters, fields, reason):
    model = network(0.5)
    with pytest.raises(ThinnetError, match=reason):
        cluster(model, clusters, **fields)
    assert not any(p.clusters for p in model.parameters().values())
