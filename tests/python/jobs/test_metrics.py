"""Each metric, through `compare`, against NumPy on what ONNX Runtime computes."""

import numpy as np
import onnxruntime
import pytest
import tasks
from cli_support import normal, runtime_outputs, save_graph
from onnx import helper

import thinnet as tn

node = helper.make_node
ONE_THREAD = tn.Context(threads=1)


def random(*shape, seed=0):
    return np.float32(np.random.default_rng([seed, *shape]).normal(size=shape))


def save_pair(folder, nodes, inputs, outputs, noise=0.2, **weights):
    """The second model has noise on each weight whose name starts with "w"."""
    noisy = {
        name: w + noise * w.std() * random(*w.shape, seed=9) if name[0] == "w" else w
        for name, w in weights.items()
    }
    return [
        save_graph(folder / f"{name}.onnx", nodes, inputs, outputs, **own)
        for name, own in (("original", weights), ("other", noisy))
    ]


def linear_pair(folder, w, *endings, bias=0, **more):
    names = ["h", *(f"e{i}" for i in range(len(endings)))]
    names[-1] = "y"
    nodes = [node("Gemm", ["x", "w", "b"], names[:1])]
    nodes += [node(kind, [names[i]], [names[i + 1]]) for i, kind in enumerate(endings)]
    ports = {"x": ["n", len(w)]}, {"y": ["n", w.shape[1]]}
    return save_pair(folder, nodes, *ports, w=w, b=np.float32(bias + np.zeros(w.shape[1])), **more)


@pytest.fixture
def compare(thinnet, tmp_path):
    def run(pair, *flags, **arrays):
        np.savez(tmp_path / "data.npz", **{k: v for k, v in arrays.items() if v is not None})
        flags = "--data", tmp_path / "data.npz", "--threads", 1, *flags
        return thinnet.json("compare", *pair, *flags)["fidelity"]

    return run


def both(pair, x):
    return [runtime_outputs(path, x) for path in pair]


def all_outputs(pair, feed):
    return [onnxruntime.InferenceSession(path).run(None, feed) for path in pair]


def assert_figures(found, metric, before, after):
    assert found["metric"] == metric
    assert (found["before"], found["after"]) == pytest.approx((before, after), abs=1e-4)
    assert found["drop"] == pytest.approx(100 * (before - after), abs=0.01)
    assert found["drop"] > 0.1 and found["margin"] > 0


def macro_f1(scores, labels):
    said, kinds = scores.argmax(-1), np.unique(labels) if scores.shape[-1] > 2 else [1]
    hits = [np.sum((said == k) & (labels == k)) for k in kinds]
    return np.mean(2 * np.array(hits) / [np.sum(said == k) + np.sum(labels == k) for k in kinds])


OF_CLASSES = {
    "accuracy": tasks.accuracy,
    "balanced-accuracy": tasks.balanced_accuracy,
    "f1": macro_f1,
}


def classified(folder, classes, *endings, bias=0, count=1000):
    w, x = random(12, classes), random(count, 12)
    labels = (x @ w + bias + 0.5 * random(count, classes, seed=1)).argmax(1)
    return linear_pair(folder, w, *endings, bias=bias), x, labels


@pytest.mark.parametrize("metric", OF_CLASSES)
@pytest.mark.parametrize(("classes", "endings"), [(2, []), (5, ["Softmax"]), (5, ["LogSoftmax"])])
@pytest.mark.parametrize("one_hot", [False, True])
def test_classes_with_labels(compare, tmp_path, metric, classes, endings, one_hot):
    pair, x, labels = classified(tmp_path, classes, *endings)
    found = compare(pair, "--metric", metric, x=x, y=np.eye(classes)[labels] if one_hot else labels)
    was, now = both(pair, x)
    assert_figures(found, metric, *(OF_CLASSES[metric](scores, labels) for scores in (was, now)))
    assert found["labelled"] and found["samples"] == len(x)
    assert found["agreement"] == pytest.approx(np.mean(was.argmax(1) == now.argmax(1)))


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(("bias", "metric"), [(0, "accuracy"), (-5, "balanced-accuracy")])
def test_a_rare_class_makes_the_default_balanced(compare, tmp_path, bias, metric, labelled):
    pair, x, labels = classified(tmp_path, 4, "Softmax", bias=np.array([0, 0, 0, bias]))
    assert compare(pair, x=x, y=labels if labelled else None)["metric"] == metric


@pytest.mark.parametrize("endings", [[], ["Sigmoid"]])
def test_one_score_is_two_classes(compare, tmp_path, endings):
    w, x = random(12, 1), random(1000, 12)
    pair, labels = linear_pair(tmp_path, w, *endings), np.int64(x @ w > 0.3)[:, 0]
    accuracies = (np.mean((s[:, 0] > 0.5 * len(endings)) == labels) for s in both(pair, x))
    assert_figures(compare(pair, x=x, y=labels), "accuracy", *accuracies)


def test_without_labels_the_originals_odds_are_the_truth(compare, tmp_path):
    pair = linear_pair(tmp_path, 2 * random(12, 5), "Softmax")
    x = random(1000, 12)
    was, now = both(pair, x)
    rows, (second, best) = np.arange(len(x)), was.argsort(1)[:, -2:].T
    kept = np.where(np.isin(now.argmax(1) - best, 0) | (now.argmax(1) == second), 1, 0)
    lost = was[rows, best] - kept * was[rows, now.argmax(1)]
    found = compare(pair, x=x)
    assert (found["metric"], found["labelled"]) == ("accuracy", False)
    expected = 100 * np.mean(lost / (was[rows, best] + was[rows, second]))
    assert found["drop"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("confidence", [1, 0.3, 0.01])
def test_the_estimate_without_labels_is_near_the_true_drop(compare, tmp_path, confidence):
    """The labels are drawn from the odds of the model whose confidence is 1."""
    w, x = 1.5 * random(12, 6), random(20_000, 12)
    labels = (x @ w + np.random.default_rng(0).gumbel(size=(len(x), 6))).argmax(1)
    pair = linear_pair(tmp_path, confidence * w, "Softmax")
    true = tasks.in_points(tasks.accuracy)(*both(pair, x), labels)
    assert true / 1.6 < compare(pair, x=x[:2000])["drop"] < 1.6 * true


@pytest.mark.parametrize("endings", [[], ["Sigmoid"]])
@pytest.mark.parametrize("labelled", [True, False])
def test_tags(compare, tmp_path, endings, labelled):
    w, x = random(12, 200), random(500, 12)
    pair = linear_pair(tmp_path, w, *endings, bias=-6)
    was, now = (scores - 0.5 * len(endings) for scores in both(pair, x))
    tags = np.float32(x @ w + random(500, 200) > 6 if labelled else was > 0)
    found = compare(pair, x=x, y=tags if labelled else None)
    assert_figures(found, "f1", tasks.tag_f1(was, tags), tasks.tag_f1(now, tags))


@pytest.mark.parametrize(
    ("task", "metric"),
    [
        *((tasks.classes([1 / count] * count, noise=1), "accuracy") for count in (2, 3, 10, 40)),
        (tasks.tags(50, 1), "f1"),
        *((tasks.regression([3] * count), "snr") for count in (1, 2, 12)),
    ],
)
def test_a_bare_layers_values_say_what_it_was_trained_for(thinnet, compare, tmp_path, task, metric):
    data = tasks.save(tmp_path / "training.npz", *task.make(3000, 1))
    model = tasks.train(thinnet, tmp_path, task, data, 400)
    assert compare([model, model], x=task.make(300, 2)[0])["metric"] == metric


@pytest.mark.parametrize("offset", [0, 1e3])
def test_each_target_has_its_own_error(compare, tmp_path, offset):
    w, x = random(12, 3) * np.float32([1e5, 1, 1e-2]), random(500, 12)
    ports = {"x": ["n", 12]}, {"y": ["n", 3]}
    nodes, b = [node("Gemm", ["x", "a", "b"], ["y"])], np.float32([0, offset, 0])
    pair = [
        save_graph(tmp_path / f"{i}.onnx", nodes, *ports, a=w * np.float32(factors), b=b)
        for i, factors in enumerate([1, [1.01, 1.1, 1]])
    ]
    y = x @ w + b + random(500, 3) * w.std(0)
    found = compare(pair, x=x, y=y)
    was, now = (tasks.errors(given, y) for given in both(pair, x))
    assert found["metric"] == "rmse"
    assert [t["before"] for t in found["targets"]] == pytest.approx(was, rel=1e-3)
    assert [t["after"] for t in found["targets"]] == pytest.approx(now, rel=1e-3)
    assert found["drop"] == pytest.approx(100 * (now[1] / was[1] - 1), rel=1e-2)


@pytest.mark.parametrize("columns", [1, 3, 64])
def test_signal_to_noise(compare, tmp_path, columns):
    """Offsets are no signal. Of a few columns the worst decides."""
    pair = linear_pair(tmp_path, 100 * random(12, columns), bias=1e3 * np.arange(columns))
    x = random(300, 12)
    was, now = np.float64(both(pair, x))
    noise, signal = np.mean((now - was) ** 2, 0), was.var(0)
    share = np.max(noise / signal) if columns <= 32 else noise.sum() / signal.sum()
    found = compare(pair, x=x)
    assert found["metric"] == "snr"
    assert (found["drop"], found["after"]) == pytest.approx(
        (100 * share, -10 * np.log10(share)), rel=1e-3
    )


def test_embeddings(compare, tmp_path):
    pair, x = linear_pair(tmp_path, 0.2 * random(12, 32), "Tanh"), random(200, 12)
    assert_figures(compare(pair, x=x), "cosine", 1, tasks.cosine(*both(pair, x)))


def sentences(count, length=16, vocabulary=40, seed=0):
    """Each token is mostly followed by the next."""
    chance = np.random.default_rng(seed)
    steps = np.where(chance.random((count, length)) < 0.7, 1, chance.integers(39, size=(count, 1)))
    mask = np.int64(np.arange(length) < chance.integers(2, length + 1, (count, 1)))
    return (1 + steps.cumsum(1) % (vocabulary - 1)) * mask, mask


def token_pair(folder, w, ending="Identity", masked=True):
    table = np.linalg.qr(random(48, 48))[0][:40]
    nodes = [
        node("Gather", ["table", "ids"], ["e"]),
        node("MatMul", ["e", "w"], ["h"]),
        node(ending, ["h"], ["y"]),
    ]
    inputs, more = {"ids": ["n", "t"], "ids_mask": ["n", "t"]}, {}
    if not masked:  # It finds the padding itself.
        del inputs["ids_mask"]
        nodes[-1:] = [
            node("Equal", ["ids", "pad"], ["is_pad"]),
            node("Unsqueeze", ["is_pad", "last"], ["wide"]),
            node("Where", ["wide", "h", "h"], ["g"]),
            node(ending, ["g"], ["y"]),
        ]
        more = {"pad": np.array(0), "last": np.array([-1])}
    outputs = {"y": ["n", "t", w.shape[1]]}
    return save_pair(folder, nodes, inputs, outputs, table=table, w=np.float32(table.T @ w), **more)


@pytest.mark.parametrize("masked", [True, False])
def test_embeddings_are_pooled_over_real_tokens(compare, tmp_path, masked):
    pair, (ids, mask) = token_pair(tmp_path, random(40, 32), "Tanh", masked), sentences(100)
    feed = {"ids": ids} | ({"ids_mask": mask} if masked else {})
    pooled = [(y * mask[..., None]).sum(1) for (y,) in all_outputs(pair, feed)]
    assert_figures(compare(pair, **feed), "cosine", 1, tasks.cosine(*pooled))


@pytest.mark.parametrize("padding_label", [-100, 0])
def test_a_class_for_each_real_token(compare, tmp_path, padding_label):
    w, (ids, mask) = random(40, 4), sentences(300)
    pair, feed, real = token_pair(tmp_path, w), {"ids": ids, "ids_mask": mask}, mask == 1
    labels = np.where(real, w.argmax(1)[ids], padding_label)
    accuracies = (tasks.accuracy(y[real], labels[real]) for (y,) in all_outputs(pair, feed))
    found = compare(pair, "--metric", "accuracy", **feed, y=labels)
    assert_figures(found, "accuracy", *accuracies)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_number_for_each_real_token(compare, tmp_path, labelled):
    nodes = [node("Gather", ["w", "ids"], ["y"])]
    ports = {"ids": ["n", "t"], "ids_mask": ["n", "t"]}, {"y": ["n", "t"]}
    pair, (ids, mask) = save_pair(tmp_path, nodes, *ports, w=random(40)), sentences(100)
    feed, real = {"ids": ids, "ids_mask": mask}, mask == 1
    (was,), (now,) = all_outputs(pair, feed)
    y = (was + random(*was.shape)) * mask
    noise = 100 * np.mean((now - was)[real] ** 2) / was[real].var()
    expected = tasks.error_growth(was[real], now[real], y[real]) if labelled else noise
    found = compare(pair, **feed, y=y if labelled else None)
    assert found["drop"] == pytest.approx(expected, rel=1e-3)


def log_softmax(logits):
    return logits - np.log(np.exp(np.float64(logits)).sum(-1, keepdims=True))


@pytest.mark.parametrize("labels", ["none", "the tokens", "the next tokens"])
def test_perplexity(compare, tmp_path, labels):
    pair, (ids, mask) = token_pair(tmp_path, 4 * np.roll(np.eye(40), 1, 1)), sentences(100)
    feed, follows = {"ids": ids, "ids_mask": mask}, mask[:, 1:] == 1
    given = np.where(mask, ids, -100)
    shifted = np.c_[given[:, 1:], np.full(len(ids), -100)]
    y = {"none": None, "the tokens": given, "the next tokens": shifted}[labels]
    before, after = (
        np.exp(
            -np.take_along_axis(log_softmax(logits[:, :-1]), ids[:, 1:, None], 2)[follows].mean()
        )
        for (logits,) in all_outputs(pair, feed)
    )
    found = compare(pair, **feed, y=y)
    assert found["metric"] == "perplexity"
    assert (found["before"], found["after"]) == pytest.approx((before, after), rel=1e-4)
    assert found["drop"] == pytest.approx(100 * (after / before - 1), abs=0.01)


def test_perplexity_of_a_model_that_does_not_predict_the_next_token(compare, tmp_path):
    pair, (ids, mask) = token_pair(tmp_path, 4 * np.eye(40)), sentences(100)
    feed = {"ids": ids, "ids_mask": mask}
    was, now = (log_softmax(y)[mask == 1] for (y,) in all_outputs(pair, feed))
    divergence = (np.exp(was) * (was - now)).sum(1).mean()
    assert compare(pair, **feed)["drop"] == pytest.approx(100 * np.expm1(divergence), rel=1e-3)


def mean_overlap(said, right):
    """Both have a mask for each class on axis 1."""
    return np.mean((said & right).sum((0, 2, 3)) / (said | right).sum((0, 2, 3)))


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(("classes", "ending"), [(4, "Softmax"), (1, "Sigmoid"), (3, "Sigmoid")])
def test_masks(compare, tmp_path, labelled, classes, ending):
    along = {"axis": 1} if ending == "Softmax" else {}
    nodes = [node("Conv", ["x", "w"], ["h"], pads=[1] * 4), node(ending, ["h"], ["y"], **along)]
    ports = {"x": ["n", 2, 12, 12]}, {"y": ["n", classes, 12, 12]}
    pair = save_pair(tmp_path, nodes, *ports, w=6 * random(classes, 2, 3, 3))
    x = random(40, 2, 12, 12)

    def masks(scores):
        return scores == scores.max(1, keepdims=True) if along else scores > 0.5

    was, now = both(pair, x)
    right = masks(was + 0.2 * labelled * random(*was.shape))
    labels = right.argmax(1) if along else np.float32(right)
    found = compare(pair, x=x, y=labels if labelled else None)
    assert_figures(found, "iou", mean_overlap(masks(was), right), mean_overlap(masks(now), right))


def save_detector(path, source, layout):
    """It reads its rows of a centre, a size and 3 scores off one channel of the picture."""
    nodes = [node("Gather", ["x", "source"], ["rows"], axis=1)]
    outputs = {"y": ["n", 20, 7]}
    if layout == "apart":
        nodes.append(node("Split", ["rows", "parts"], ["boxes", "scores"], axis=2))
        outputs = {"boxes": ["n", 20, 4], "scores": ["n", 20, 3]}
    elif layout == "columns":
        nodes.append(node("Transpose", ["rows"], ["y"], perm=[0, 2, 1]))
        outputs = {"y": ["n", 7, 20]}
    else:
        nodes.append(node("Identity", ["rows"], ["y"]))
    numbers = {"source": np.array(source), "parts": np.array([4, 3])}
    return save_graph(path, nodes, {"x": ["n", 2, 20, 7]}, outputs, **numbers)


@pytest.mark.parametrize("layout", ["rows", "columns", "apart"])
@pytest.mark.parametrize("labelled", [True, False])
def test_detections(compare, tmp_path, layout, labelled):
    rows = np.zeros((10, 20, 7), np.float32)
    rows[..., :2], rows[..., 2:4] = 30 + 100 * np.arange(20)[:, None], 40
    rows[:, [0, 1, 2], [4, 5, 6]] = 0.9  # 30 objects.
    rows[:, 3] = rows[:, 0] + [2, 2, 0, 0, -0.2, 0, 0]  # Each picture's first is seen twice.
    other = rows.copy()
    other[0, 1, 5] = 0  # Lost.
    other[1, 1, 0] += 30  # Moved: lost, and new.
    other[2, 1, 4:] = 0, 0, 0.9  # Of another class: likewise.
    other[3, 9, 4] = 0.8  # New.
    other[4, 1, 5] = 0.2  # Fainter, but there.
    other[5, 1, 0] += 5  # Moved a little.
    corners = np.c_[
        rows[:, :3, :2] - 20, rows[:, :3, :2] + 20, np.tile([[0], [1], [2]], (10, 1, 1))
    ]
    pair = [save_detector(tmp_path / f"{i}.onnx", i, layout) for i in range(2)]
    found = compare(pair, x=np.stack([rows, other], 1), y=corners if labelled else None)
    assert_figures(found, "detections", 1, 27 / 33)
    assert len(found["outputs"]) == 1 and found["labelled"] == labelled


def test_every_output_is_judged_and_the_worst_leads(compare, tmp_path):
    nodes = [
        node("MatMul", ["x", "u"], ["h"]),
        node("Softmax", ["h"], ["kind"]),
        node("MatMul", ["x", "w"], ["size"]),
        node("MatMul", ["x", "w2"], ["g"]),
        node("Tanh", ["g"], ["vector"]),
    ]
    ports = {"x": ["n", 12]}, {"kind": ["n", 4], "size": ["n", 1], "vector": ["n", 32]}
    weights = {"u": random(12, 4), "w": random(12, 1), "w2": normal(12, 32)}
    pair, x = save_pair(tmp_path, nodes, *ports, **weights), random(500, 12)
    was, now = all_outputs(pair, {"x": x})
    sizes = was[1] + random(500, 1)
    found = compare(pair, x=x, y=was[0].argmax(1), size=sizes)
    drops = [
        0,
        tasks.error_growth(was[1], now[1], sizes),
        100 * (1 - tasks.cosine(was[2], now[2])),
    ]
    each = found["outputs"]
    assert [(o["name"], o["metric"]) for o in each] == [
        ("kind", "accuracy"),
        ("size", "rmse"),
        ("vector", "cosine"),
    ]
    assert [o["drop"] for o in each] == pytest.approx(drops, abs=0.01)
    assert found["drop"] == pytest.approx(max(drops), abs=0.01)
    bound = max(o["drop"] + o["margin"] for o in each)
    assert found["drop"] + found["margin"] == pytest.approx(bound)


def test_outputs_of_changing_size(tmp_path):
    pair = token_pair(tmp_path, random(40, 32), "Tanh")
    feeds = [
        dict(zip(("ids", "ids_mask"), sentences(8, t, seed=t), strict=True)) for t in (5, 30, 9)
    ]
    pooled = [
        [(y * feed["ids_mask"][..., None]).sum(1) for (y,) in all_outputs(pair, feed)]
        for feed in feeds
    ]
    found = tn.compare(*(tn.load(path, context=ONE_THREAD) for path in pair), feeds).fidelity
    assert (found.metric, found.samples) == ("cosine", 24)
    assert found.after == pytest.approx(tasks.cosine(*np.concatenate(pooled, 1)), abs=1e-5)


@pytest.mark.parametrize("count", [5, 50, 1000])
def test_no_error_seen_leaves_the_margin_of_the_binomial_bound(compare, tmp_path, count):
    """Clopper and Pearson's, which is exceeded once in 40."""
    (original, _), x, labels = classified(tmp_path, 2, count=count)
    found = compare([original, original], x=x, y=labels)
    exact = 100 * (1 - 0.025 ** (1 / count))
    assert found["drop"] == 0 and exact <= found["margin"] <= min(2 * exact, 100)


@pytest.mark.parametrize("kind", ["classes", "tags", "numbers", "noise", "embeddings"])
@pytest.mark.parametrize("count", [30, 300])
def test_a_margin_is_exceeded_about_once_in_40(tmp_path, kind, count):
    w, x = random(12, 20 if kind == "embeddings" else 3), random(200 * count, 12)
    endings = {"classes": ["Softmax"], "tags": ["Sigmoid"], "embeddings": ["Tanh"]}.get(kind, [])
    pair = linear_pair(tmp_path, w * (100 if kind == "noise" else 1), *endings)
    noisy = x @ w + random(len(x), w.shape[1], seed=1)
    y = {"classes": noisy.argmax(1), "tags": np.float32(noisy > 0), "numbers": noisy}.get(kind)
    models = [tn.load(path, context=ONE_THREAD) for path in pair]

    def measure(part):
        return tn.compare(*models, x[part] if y is None else (x[part], y[part])).fidelity

    true = measure(slice(None)).drop
    found = [measure(slice(i, i + count)) for i in range(0, len(x), count)]
    assert np.mean([true > f.drop + f.margin for f in found]) <= 0.05
    assert np.mean([f.margin for f in found]) < 6 * np.std([f.drop for f in found])


@pytest.mark.parametrize("endings", [[], ["Softmax"], ["Tanh"]])
def test_a_nan_fails_any_budget(compare, tmp_path, endings):
    w, x = random(12, 20), random(200, 12)
    original, _ = linear_pair(tmp_path, w, *endings)
    (tmp_path / "nan").mkdir()
    bias = np.where(np.arange(20) == 3, np.nan, 0)
    found = compare([original, linear_pair(tmp_path / "nan", w, *endings, bias=bias)[0]], x=x)
    assert found["not_finite"] >= len(x) and found["drop"] + found["margin"] >= 100


def test_a_function_of_ones_own(tmp_path):
    pair, x, labels = classified(tmp_path, 6)

    def is_among_best_two(scores, labels):
        return (scores.argsort(1)[:, -2:] == labels[:, None]).any(1)

    def metric(outputs, original, batch):
        np.testing.assert_allclose(original["y"], batch["x"] @ random(12, 6), atol=1e-4)
        return is_among_best_two(outputs["y"], batch[tn.TARGET])

    models = [tn.load(path, context=ONE_THREAD) for path in pair]
    found = tn.compare(*models, (x, labels), metric=metric).fidelity
    before, after = (is_among_best_two(scores, labels).mean() for scores in both(pair, x))
    assert found.metric == "custom"
    assert (found.before, found.after) == pytest.approx((before, after))
    with pytest.raises(ZeroDivisionError):
        tn.compare(*models, x, metric=lambda *_: 1 / 0)


@pytest.mark.parametrize(
    ("metric", "need"), [("f1", "labels that are classes"), ("detections", "rows of a box")]
)
def test_a_metric_that_does_not_fit_is_refused(thinnet, tmp_path, metric, need):
    pair = linear_pair(tmp_path, random(12, 2))
    data = tasks.save(tmp_path / "d.npz", random(50, 12), random(50, 2))
    done = thinnet("compare", *pair, "--data", data, "--metric", metric, status=1)
    assert f"the metric {metric} needs {need}" in done.stderr
