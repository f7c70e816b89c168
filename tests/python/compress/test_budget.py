"""Whether a budget that `compress` reports as met holds on many samples that it never saw."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import tasks
from cli_support import normal, runtime_outputs, save_graph
from onnx import helper

import thinnet as tn

UNSEEN = 40_000


def compress(thinnet, model, data, budget, out, *flags):
    quick = "--effort", 0.001, "--threads", 1
    flags = "--data", data, "--max-drop", budget, *quick, *flags
    return thinnet.json("compress", model, *flags, "-o", out)


def pretrained(thinnet, folder, task, samples=6000, steps=600):
    data = tasks.save(folder / "original.npz", *task.make(samples, 10**6))
    return tasks.train(thinnet, folder, task, data, steps)


def true_drop(task, model, out):
    x, y = task.make(UNSEEN, 10**6 + 1)
    return task.drop(runtime_outputs(model, x), runtime_outputs(out, x), y)


TEN_CLASSES = tasks.classes([0.1] * 10, noise=1.1)


@pytest.fixture(scope="module")
def accurate(thinnet, tmp_path_factory):
    """It makes no error on most small sets."""
    return pretrained(thinnet, tmp_path_factory.mktemp("accurate"), TEN_CLASSES)


@pytest.mark.parametrize("count", [20, 50, 200])
@pytest.mark.parametrize("seed", range(3))
def test_few_samples_without_an_error_prove_little(thinnet, accurate, tmp_path, count, seed):
    data, out = tasks.save(tmp_path / "d.npz", *TEN_CLASSES.make(count, seed)), tmp_path / "o.onnx"
    result = compress(thinnet, accurate, data, 1, out)
    assert true_drop(TEN_CLASSES, accurate, out) <= 1
    assert count > 20 or not result["budget_met"]


@pytest.mark.parametrize(
    ("task", "count", "budget"),
    [
        (TEN_CLASSES, 20, 1),
        (TEN_CLASSES, 60, 0.2),
        (tasks.classes([0.95, 0.05]), 120, 1),
        (tasks.regression([1]), 12, 5),
    ],
)
@pytest.mark.parametrize("flag", ["--data", "--val"])
def test_too_few_samples_are_said_first_with_a_number_that_does(
    thinnet, tmp_path, task, count, budget, flag
):
    model, out = pretrained(thinnet, tmp_path, task), tmp_path / "o.onnx"

    def attempt(samples):
        given = tasks.save(tmp_path / "d.npz", *task.make(samples, 1))
        data = ("--data", tmp_path / "original.npz") * (flag == "--val")
        quick = "--effort", 0.0002, "--threads", 1, "--json"
        done = thinnet(
            "compress", model, *data, flag, given, "--max-drop", budget, *quick, "-o", out
        )
        return json.loads(done.stdout), done.stderr

    result, said = attempt(count)
    needed = result["samples_needed"]
    assert not result["budget_met"] and len(result["trials"]) == 1 and result["steps"] == 0
    assert needed > count and f"{count} " in said and f"takes {needed:,} samples" in said
    result, _ = attempt(needed)
    assert result["samples_needed"] is None and result["budget_met"]


def test_unsplit_data_is_reported_on_samples_that_were_not_trained_on(thinnet, tmp_path):
    """The search learns these few noisy samples by heart."""
    task, out = tasks.classes([0.25] * 4, noise=4), tmp_path / "o.onnx"
    model, (x, y) = pretrained(thinnet, tmp_path, task), task.make(300, 1)
    result = compress(thinnet, model, tasks.save(tmp_path / "d.npz", x, y), 30, out)
    assert (result["split"], result["fidelity"]["samples"]) == ("validation", 100)

    on_all = task.drop(runtime_outputs(model, x), runtime_outputs(out, x), y)
    found, true = result["fidelity"], true_drop(task, model, out)
    assert on_all < true - 5  # So the trap is there.
    assert on_all < found["drop"] and true <= found["drop"] + found["margin"]


@pytest.mark.parametrize("present", [1, 5, 9])
@pytest.mark.parametrize("labelled", [True, False])
def test_classes_that_the_data_lacks_are_protected(thinnet, accurate, tmp_path, present, labelled):
    x, y = TEN_CLASSES.make(10_000 // present, 0)
    x, y = x[y < present], y[y < present]
    data, out = tasks.save(tmp_path / "d.npz", x, y if labelled else None), tmp_path / "o.onnx"
    result = compress(thinnet, accurate, data, 1, out)
    # Without labels, a few errors in favour of the one absent class look just like a rare class.
    assert result["samples_needed"] if (present, labelled) == (9, False) else result["budget_met"]
    assert true_drop(TEN_CLASSES, accurate, out) <= 1


@pytest.mark.parametrize("shares", [(0.992, 0.008), (0.5, 0.3, 0.192, 0.008)])
def test_a_rare_class_keeps_its_recall(thinnet, tmp_path, shares):
    task, out = tasks.classes(shares), tmp_path / "o.onnx"
    model = pretrained(thinnet, tmp_path, task, 20_000)
    data = tasks.save(tmp_path / "d.npz", *task.make(20_000, 1))
    assert compress(thinnet, model, data, 2, out)["budget_met"]
    assert true_drop(task, model, out) <= 2


@pytest.mark.parametrize("labelled", [True, False])
def test_many_rare_tags_keep_their_f1(thinnet, tmp_path, labelled):
    task, out = tasks.tags(200, 2), tmp_path / "o.onnx"
    model = pretrained(thinnet, tmp_path, task, steps=1500)
    x, y = task.make(4000, 1)
    assert tasks.tag_f1(runtime_outputs(model, x), y) > 0.45
    data = tasks.save(tmp_path / "d.npz", x, y if labelled else None)
    assert compress(thinnet, model, data, 2, out)["budget_met"]
    assert true_drop(task, model, out) <= 2


@pytest.mark.parametrize("sizes", [(1e5, 1), (1e-3, 1, 50)])
def test_each_target_keeps_its_own_error(thinnet, tmp_path, sizes):
    task, out = tasks.regression(sizes), tmp_path / "o.onnx"
    model = pretrained(thinnet, tmp_path, task)
    x, y = task.make(6000, 1)
    assert np.all(tasks.errors(runtime_outputs(model, x), y) < 0.4 * y.std(0))
    compress(thinnet, model, tasks.save(tmp_path / "d.npz", x, y), 3, out)
    assert true_drop(task, model, out) <= 3
    assert out.stat().st_size < model.stat().st_size / 5


def with_ending(path, out, operators):
    """Appends nodes to the model's output. A Squeeze or a Reshape takes its numbers along."""
    model = onnx.load(path)
    name = model.graph.output.pop().name
    for i, (operator, *numbers) in enumerate(operators):
        inputs = [name, *[f"numbers{i}"] * bool(numbers)]
        if numbers:
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(np.int64(numbers), inputs[1])
            )
        model.graph.node.append(helper.make_node(operator, inputs, [name := f"end{i}"]))
    model.graph.output.append(helper.make_value_info(name, onnx.TypeProto()))
    onnx.save(onnx.shape_inference.infer_shapes(model), out)
    return out


@pytest.mark.parametrize(
    ("outputs", "activation", "views"),
    [
        (1, "Sigmoid", [("Squeeze", 1)]),
        (1, "Sigmoid", [("Reshape", -1)]),
        (1, "Sigmoid", [("Unsqueeze", 1), ("Flatten",), ("Identity",)]),
        (4, "Softmax", [("Reshape", -1, 4)]),
        (4, "Softmax", [("Unsqueeze", 1), ("Squeeze", 1)]),
        (4, "LogSoftmax", [("Reshape", -1, 4, 1, 1)]),
    ],
)
def test_a_view_behind_the_activation_changes_nothing(
    thinnet, tmp_path, outputs, activation, views
):
    count = max(outputs, 2)
    task = tasks.classes([1 / count] * count, noise=2.2)._replace(outputs=outputs)
    logits = pretrained(thinnet, tmp_path, task)
    x, y = task.make(2000, 1)
    data, found = tasks.save(tmp_path / "d.npz", x, y), []
    for name, ending in ("plain", []), ("viewed", views):
        model = with_ending(logits, tmp_path / f"{name}.onnx", [(activation,), *ending])
        scored = thinnet.json("eval", model, "--data", data)
        first_trials = compress(thinnet, model, data, 2, tmp_path / "o.onnx")["trials"][:3]
        found.append([scored["accuracy"], scored["loss"], *(t["drop"] for t in first_trials)])
    assert found[1] == pytest.approx(found[0], abs=1e-5)

    def accuracy(path):
        x, y = task.make(UNSEEN, 2)
        given = runtime_outputs(path, x).reshape(len(x), -1)
        return np.mean((given.argmax(1) if outputs > 1 else given[:, 0] > 0.5) == y)

    assert found[1][0] == pytest.approx(accuracy(model), abs=0.03)
    assert accuracy(tmp_path / "o.onnx") >= accuracy(model) - 0.02


def save_encoder(path):
    """Token 0, the padding, has features that any rounding upsets."""
    table = 10 * normal(50, 32)
    table[0] = 0
    table[0, 0] = 1e-3
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["e"]),
        helper.make_node("MatMul", ["e", "w"], ["h"]),
        helper.make_node("LayerNormalization", ["h", "scale"], ["states"], epsilon=1e-12),
    ]
    ports = {"ids": ["n", "t"], "ids_mask": ["n", "t"]}, {"states": ["n", "t", 48]}
    weights = {"table": table, "w": normal(32, 48), "scale": np.ones(48, np.float32)}
    return save_graph(path, nodes, *ports, **weights)


def sentences(count, seed, length=24):
    random = np.random.default_rng(seed)
    mask = np.int64(np.arange(length) < random.integers(3, 12, (count, 1)))
    return {"ids": random.integers(1, 50, mask.shape) * mask, "ids_mask": mask}


@pytest.mark.parametrize("lengths", [[24], [16, 30, 12, 21]])
def test_padding_does_not_count_against_the_budget(tmp_path, lengths):
    model, out = save_encoder(tmp_path / "m.onnx"), tmp_path / "o.onnx"
    batches = [sentences(32, seed, lengths[seed % len(lengths)]) for seed in range(10, 30)]
    original = tn.load(model, context=tn.Context(threads=1))
    found = tn.compress(original, batches[6:], 1, validation=batches[:6], effort=0.001, output=out)
    assert found.best.index > 0 and found.details["steps"] > 0

    feed = sentences(4000, 2)
    was, now = (onnxruntime.InferenceSession(path).run(None, feed)[0] for path in (model, out))
    mask = feed["ids_mask"][..., None]
    assert tasks.cosine((was * mask).sum(1), (now * mask).sum(1)) >= 0.99
    assert tasks.cosine(was.sum(1), now.sum(1)) < 0.9


@pytest.mark.parametrize("box_size", [1e-2, 1, 1e3])
def test_a_teacher_teaches_every_output(thinnet, tmp_path, box_size):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["h"]),
        helper.make_node("Relu", ["h"], ["r"]),
        helper.make_node("MatMul", ["r", "u"], ["logits"]),
        helper.make_node("Sigmoid", ["logits"], ["scores"]),
        helper.make_node("MatMul", ["r", "v"], ["boxes"]),
    ]
    ports = {"x": ["n", 8]}, {"scores": ["n", 6], "boxes": ["n", 4]}
    weights = {"w": 4 * normal(8, 128), "u": 3 * normal(128, 6), "v": box_size * normal(128, 4)}
    model, out = save_graph(tmp_path / "m.onnx", nodes, *ports, **weights), tmp_path / "o.onnx"
    x = np.float32(np.random.default_rng(0).normal(size=(4000, 8)))
    flags = "--teacher", model, "--sparsity", 0.6, "--steps", 600, "--threads", 1
    thinnet("prune", model, "--data", tasks.save(tmp_path / "x.npz", x[:2000]), *flags, "-o", out)

    was, now = (onnxruntime.InferenceSession(p).run(None, {"x": x[2000:]}) for p in (model, out))
    for original, pruned in zip(was, now, strict=True):
        assert np.sqrt(np.mean((pruned - original) ** 2) / original.var(0).mean()) < 0.25


KINDS = {
    "balanced": tasks.classes([1 / 6] * 6),
    "rare class": tasks.classes([0.5, 0.3, 0.17, 0.03]),
    "multi-label": tasks.tags(12, 1),
    "regression": tasks.regression([1e5, 1]),
}
COUNTS = 10, 30, 60, 120, 250, 500, 500, 1000, 1000, 2000, 2000


@pytest.mark.slow
def test_19_in_20_budgets_that_are_reported_as_met_hold(thinnet, tmp_path):
    """Every fourth search is of a model that was trained on just the samples that it is given."""
    held = {name: [] for name in KINDS}
    for name, task in KINDS.items():
        (folder := tmp_path / name).mkdir()
        general, out = pretrained(thinnet, folder, task), tmp_path / "o.onnx"
        for seed in range(4 * len(COUNTS)):
            count, budget = COUNTS[seed % len(COUNTS)], (1, 2, 5)[seed % 3]
            x, y = task.make(count, seed)
            is_unlabelled = seed % 4 == 2 and name != "regression"  # Its budget is of noise then.
            data = tasks.save(tmp_path / "d.npz", x, None if is_unlabelled else y)
            is_own = seed % 4 == 1
            model = tasks.train(thinnet, tmp_path, task, data, 300, seed) if is_own else general
            if compress(thinnet, model, data, budget, out, "--seed", seed)["budget_met"]:
                held[name].append(true_drop(task, model, out) <= budget)
        print(f"{name}: {sum(held[name])} of {len(held[name])} held, in {seed + 1} searches")
    assert min(map(len, held.values())) >= 15
    assert np.mean(np.concatenate(list(held.values()))) >= 0.95
