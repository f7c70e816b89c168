"""The search, judged by ONNX Runtime on the file as written and on samples that it never saw."""

import os
import signal
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from binding import BUILD
from cli_support import (
    REAL_MODELS,
    blobs,
    initializers,
    normal,
    read_idx,
    runtime_accuracy,
    runtime_outputs,
    save_graph,
    write_photos,
)
from onnx import helper

import thinnet as tn

QUICK = ("--effort", 0.001, "--threads", 1)
WIDE = "dense:256,relu,dense:128,relu"


def save_splits(path, make, **counts):
    arrays = {}
    for seed, (split, count) in enumerate(counts.items(), 1):
        arrays[f"x_{split}"], arrays[f"y_{split}"] = make(count, seed)
    np.savez(path, **arrays)
    return path


def overlapping(count, seed):
    """Blobs with so much noise that a tenth of them cannot be told apart."""
    x, y = blobs(count, seed)
    return x + np.random.default_rng(seed + 99).normal(0, 2.2, x.shape).astype(np.float32), y


def wave(count, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 40)).astype(np.float32)
    y = 50 * (np.sin(x[:, :1]) + x[:, 1:2] + random.normal(0, 0.5, (count, 1)))
    return x, y.astype(np.float32)


def train(thinnet, folder, make, outputs, *flags):
    data = save_splits(folder / "data.npz", make, train=4000, test=4000)
    fresh, model = folder / "fresh.onnx", folder / "model.onnx"
    thinnet("new", "--input", 40, "--layers", f"{WIDE},dense:{outputs}", "-o", fresh)
    thinnet("train", fresh, "--data", data, "--epochs", 2, "--threads", 1, *flags, "-o", model)
    return model, data


@pytest.fixture(scope="module")
def classifier(thinnet, tmp_path_factory):
    return train(thinnet, tmp_path_factory.mktemp("classifier"), overlapping, 4)


@pytest.mark.parametrize("goal", ["size", "speed"])
def test_the_best_trial_is_written_and_holds_on_unseen_samples(thinnet, classifier, tmp_path, goal):
    (model, data), out = classifier, tmp_path / "out.onnx"
    flags = ("--data", data, "--max-drop", 3, "--goal", goal, *QUICK)
    result = thinnet.json("compress", model, *flags, "-o", out)

    x, y = overlapping(4000, 2)
    accuracy = runtime_accuracy(out, x, y)
    assert result["after"]["accuracy"] == pytest.approx(accuracy, abs=0.003)
    assert accuracy >= runtime_accuracy(model, x, y) - 0.03
    trials, best = result["trials"], result["trials"][result["best"]]
    assert all(t["within_budget"] == (t["drop"] + t["margin"] <= 3) for t in trials)
    assert best["bytes"] == result["after"]["bytes"] == out.stat().st_size
    allowed = [t for t in trials if t["within_budget"]]
    if goal == "size":
        assert best["bytes"] == min(t["bytes"] for t in allowed) < model.stat().st_size / 15
    else:
        assert best["speedup"] == max(t["speedup"] for t in allowed) > 1.1  # Most is the call.
        assert thinnet.json("inspect", out)["macs"] < thinnet.json("inspect", model)["macs"] / 2


def test_the_test_split_decides_nothing_and_a_run_repeats(thinnet, classifier, tmp_path):
    model, data = classifier
    arrays = dict(np.load(data))
    np.savez(tmp_path / "other.npz", **arrays | {"y_test": (arrays["y_test"] + 1) % 4})
    for name, source in (("a", data), ("b", tmp_path / "other.npz")):
        flags = ("--data", source, "--max-drop", 3, "--effort", 0.0004, "--threads", 1)
        thinnet("compress", model, *flags, "-o", tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_drop_and_margin_are_the_paired_statistics(thinnet, classifier, tmp_path):
    (model, data), out, held_out = classifier, tmp_path / "out.onnx", tmp_path / "val.npz"
    x, y = overlapping(1500, 7)
    np.savez(held_out, x=x, y=y)
    flags = ("--data", data, "--val", held_out, "--max-drop", 3, "--goal", "speed", *QUICK)
    result = thinnet.json("compress", model, *flags, "-o", out)

    right = [runtime_outputs(path, x).argmax(1) == y for path in (model, out)]
    lost = 100 * (right[0].astype(float) - right[1])
    best = result["trials"][result["best"]]
    assert best["inflation"] == 0
    assert best["drop"] == pytest.approx(lost.mean(), abs=0.14)
    assert best["margin"] == pytest.approx(3 * lost.std(ddof=1) / np.sqrt(len(y)), rel=0.1)


def test_regression_keeps_its_error(thinnet, tmp_path):
    model, data = train(thinnet, tmp_path, wave, 1, "--lr", 0.01)
    out = tmp_path / "out.onnx"
    thinnet("compress", model, "--data", data, "--max-drop", 5, *QUICK, "-o", out)
    x, y = wave(4000, 2)
    before, after = (np.sqrt(np.mean((runtime_outputs(p, x) - y) ** 2)) for p in (model, out))
    assert after <= 1.05 * before
    assert out.stat().st_size < model.stat().st_size / 6


@pytest.mark.parametrize("metric", [(), ("--metric", "f1")])
def test_without_labels_every_output_keeps_its_answers(thinnet, tmp_path, metric):
    """F1 counts each changed answer. Accuracy weighs them, though this model is never confident."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["h"]),
        helper.make_node("Relu", ["h"], ["r"]),
        helper.make_node("MatMul", ["r", "u"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["classes"]),
        helper.make_node("MatMul", ["x", "v"], ["box"]),
    ]
    ports = {"x": ["n", 40]}, {"classes": ["n", 4], "box": ["n", 64]}
    weights = {"w": normal(40, 128), "u": normal(128, 4), "v": normal(40, 64) / 1000}
    model, out = save_graph(tmp_path / "m.onnx", nodes, *ports, **weights), tmp_path / "out.onnx"
    np.savez(tmp_path / "x.npz", x=blobs(4000)[0])
    flags = ("--data", tmp_path / "x.npz", "--max-drop", 3, *metric, *QUICK)
    assert thinnet.json("compress", model, *flags, "-o", out)["budget_met"]

    feed = {"x": blobs(4000, 5)[0]}
    was, now = (onnxruntime.InferenceSession(path).run(None, feed) for path in (model, out))
    doubt = 0 if metric else np.random.default_rng(0).gumbel(size=was[0].shape) / 8
    labels = (np.log(was[0]) + doubt).argmax(1)
    before, after = (np.mean(scores[0].argmax(1) == labels) for scores in (was, now))
    assert before > 0.75 and before - after <= 0.03
    assert np.mean((was[1] - now[1]) ** 2) <= 0.03 * was[1].var(0).mean()


def lost_variance(model, out, x):
    was, now = (runtime_outputs(path, x) for path in (model, out))
    return np.mean((was - now) ** 2) / was.var(0).mean()


def test_offsets_between_outputs_do_not_widen_the_budget(thinnet, tmp_path):
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["y"])]
    ports = {"x": ["n", 40]}, {"y": ["n", 64]}
    weights = {"w": normal(40, 64), "b": 1000 * normal(64)}
    model, out = save_graph(tmp_path / "m.onnx", nodes, *ports, **weights), tmp_path / "out.onnx"
    np.savez(tmp_path / "x.npz", x=blobs(2000)[0])
    flags = ("--data", tmp_path / "x.npz", "--max-drop", 3, *QUICK)
    assert thinnet.json("compress", model, *flags, "-o", out)["budget_met"]
    assert lost_variance(model, out, blobs(2000, 5)[0]) <= 0.03


def test_a_denoiser_does_not_learn_to_copy_its_input(thinnet, tmp_path):
    basis = np.linalg.qr(normal(40, 40))[0][:, :8]
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    ports = {"x": ["n", 40]}, {"y": ["n", 40]}
    model = save_graph(tmp_path / "m.onnx", nodes, *ports, w=np.float32(basis @ basis.T))
    random, out = np.random.default_rng(1), tmp_path / "out.onnx"
    x = np.float32(2 * random.normal(size=(4000, 8)) @ basis.T + random.normal(size=(4000, 40)))
    np.savez(tmp_path / "x.npz", x=x[:2000])
    flags = ("--data", tmp_path / "x.npz", "--max-drop", 3, *QUICK)
    assert thinnet.json("compress", model, *flags, "-o", out)["budget_met"]

    unseen = x[2000:]
    assert lost_variance(model, out, unseen) <= 0.03
    was, now = (np.sqrt(np.mean((runtime_outputs(p, unseen) - unseen) ** 2)) for p in (model, out))
    assert now <= 1.03 * was


def test_a_few_photos(thinnet, tmp_path):
    photos, out = write_photos(tmp_path / "photos", 12), tmp_path / "out.onnx"
    fresh, model = tmp_path / "fresh.onnx", tmp_path / "model.onnx"
    layers = "conv:16:3,bn,relu,maxpool:2,conv:32:3,bn,relu,gap,dense:3"
    thinnet("new", "--input", "3x16x16", "--layers", layers, "-o", fresh)
    thinnet("train", fresh, "--data", photos, "--steps", 100, "--threads", 1, "-o", model)
    flags = ("--data", photos, "--augment", "flip,crop", "--max-drop", 5, *QUICK)
    result = thinnet.json("compress", model, *flags, "-o", out)
    assert result["budget_met"]
    assert result["after"]["accuracy"] == 1
    assert thinnet.json("inspect", out)["classes"] == ["blue", "green", "red"]


def test_it_says_when_nothing_met_the_budget(thinnet, tmp_path):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    ports = {"x": ["n", 40]}, {"y": ["n", 64]}
    model, out = save_graph(tmp_path / "m.onnx", nodes, *ports, w=normal(40, 64)), tmp_path / "o"
    x = blobs(400)[0]
    np.savez(tmp_path / "x.npz", x=x)
    flags = ("--data", tmp_path / "x.npz", "--max-drop", 0, *QUICK)
    done = thinnet("compress", model, *flags, "--quiet", "-o", out)
    assert "no smaller model met the budget" in done.stderr
    assert "Nothing met the budget" in done.stdout
    np.testing.assert_array_equal(runtime_outputs(out, x), runtime_outputs(model, x))


def test_the_time_limit_cuts_an_endless_search_short(thinnet, classifier, tmp_path):
    (model, data), out = classifier, tmp_path / "out.onnx"
    flags = ("--data", data, "--max-drop", 3, "--effort", 1e5, "--time-limit", 1.5, "--threads", 1)
    assert thinnet.json("compress", model, *flags, "-o", out)["out_of_time"]
    onnx.checker.check_model(out)


def test_the_original_is_a_trial_however_short_the_time(thinnet, classifier, tmp_path):
    (model, data), out = classifier, tmp_path / "out.onnx"
    flags = ("--data", data, "--max-drop", 3, "--time-limit", 1e-3, "--threads", 1)
    result = thinnet.json("compress", model, *flags, "-o", out)
    assert result["out_of_time"] and not result["budget_met"]
    (original,) = result["trials"]
    assert result["best"] == 0 and original["drop"] == 0 and original["accuracy"] > 0.5

    with pytest.warns(tn.errors.ThinnetWarning, match="no smaller model"):
        found = tn.compress(tn.load(model), data, time_limit=1e-9)
    assert found.ending == "out_of_time" and found.trials == [found.best]


@pytest.mark.parametrize("after_a_best", [False, True])
def test_ctrl_c_in_python_gives_the_best_so_far(classifier, tmp_path, ctrl_c, after_a_best):
    out, sent = tmp_path / "out.onnx", []

    def score_and_interrupt(outputs, _, batch):
        if not sent and out.exists() == after_a_best:
            sent.append(os.kill(os.getpid(), signal.SIGINT))
        (scores,) = outputs.values()
        return scores.argmax(1) == batch[tn.TARGET]

    model, data = tn.load(classifier[0], context=tn.Context(threads=1)), classifier[1]
    settings = {"metric": score_and_interrupt, "output": out}
    if not after_a_best:
        with pytest.raises(KeyboardInterrupt):
            tn.compress(model, data, 3, **settings)
        return
    with pytest.warns(tn.errors.ThinnetWarning, match="best model so far"):
        found = tn.compress(model, data, 3, **settings)
    assert found.ending == "cancelled" and found.best == found.trials[-1]
    assert found.best.within_budget and found.best.bytes < found.trials[0].bytes / 3
    assert tn.evaluate(found.model, data).accuracy >= tn.evaluate(model, data).accuracy - 0.03


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_the_best_so_far(classifier, tmp_path, sent):
    (model, data), out = classifier, tmp_path / "out.onnx"
    flags = ["--data", data, "--max-drop", "3", "--effort", "1e5", "--threads", "1", "-o", out]
    command = [BUILD / "thinnet", "compress", model, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("best so far" in line for line in process.stderr)
        process.send_signal(sent)
        assert sent == signal.SIGKILL or "best model so far" in process.stderr.read()
    assert process.returncode == (130 if sent == signal.SIGINT else -sent)
    assert out.stat().st_size < model.stat().st_size / 3
    x, y = overlapping(4000, 2)
    assert runtime_accuracy(out, x, y) >= runtime_accuracy(model, x, y) - 0.03


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models_shrink_within_a_point(thinnet, shared, fashion, tmp_path, name):
    model, out = REAL_MODELS[name], tmp_path / "out.onnx"
    data = model.data(shared, fashion)
    # The default's work, which a busy machine must not cut short.
    usual = ("--effort", 1, "--time-limit", 1700, "--threads", 1)
    flags = ("--data", data, "--max-drop", 1, *usual, *model.flags)
    before = thinnet.json("compress", model.path(shared), *flags, "-o", out)["before"]["bytes"]

    pixels, labels = read_idx(data, "t10k")
    assert runtime_accuracy(out, model.prepare(pixels), labels) >= model.accuracy - 0.01
    assert before / out.stat().st_size >= (100 if name == "torch" else 6 if before > 1e5 else 1)


def test_narrow_dense_layers_stay_float_for_speed(thinnet, tmp_path):
    """ONNX Runtime takes about twice as long for them in int8."""
    x = np.float32(np.random.default_rng(0).normal(size=(200, 6)))
    data, model = tmp_path / "data.npz", tmp_path / "new.onnx"
    np.savez(data, x=x, y=x[:, :1])
    thinnet("new", "--input", 6, "--layers", "dense:8,relu,dense:8,relu,dense:1", "-o", model)
    flags = "--goal", "speed", "--max-drop", 50, "--effort", 0.0005, "--threads", 1
    result = thinnet.json("compress", model, "--data", data, *flags, "-o", tmp_path / "fast.onnx")
    assert result["trials"] and not any(trial["integer"] for trial in result["trials"])


def test_a_tiny_model_is_promised_no_more_than_a_call_allows(thinnet, tmp_path):
    """ONNX Runtime spends longer on the call than on this network's 1,700 multiply-adds."""
    x = np.float32(np.random.default_rng(0).normal(size=(400, 6)))
    data, model = tmp_path / "data.npz", tmp_path / "new.onnx"
    np.savez(data, x=x, y=x[:, :1])
    thinnet("new", "--input", 6, "--layers", "dense:32,relu,dense:32,relu,dense:1", "-o", model)
    flags = "--goal", "speed", "--max-drop", 50, "--effort", 0.0005, "--threads", 1
    result = thinnet.json("compress", model, "--data", data, *flags, "-o", tmp_path / "fast.onnx")
    narrowest = min(result["trials"], key=lambda trial: trial["channels"])
    assert narrowest["channels"] < 0.5 and 1 < narrowest["speedup"] < 1.5


def test_narrow_convolutions_lose_channels_in_fours(thinnet, tmp_path):
    x = normal(200, 1, 12, 12)
    data, model, out = tmp_path / "data.npz", tmp_path / "new.onnx", tmp_path / "fast.onnx"
    np.savez(data, x=x, y=x[:, 0, 0, :2])
    layers = "conv:16:3,relu,conv:16:3,relu,flatten,dense:2"
    thinnet("new", "--input", "1x12x12", "--layers", layers, "-o", model)
    flags = "--goal", "speed", "--max-drop", 100, "--effort", 0.001, "--threads", 1
    result = thinnet.json("compress", model, "--data", data, *flags, "-o", out)
    widths = [len(w) for w in initializers(out).values() if w.ndim == 4]
    assert len(widths) == 2 and set(widths) <= {4, 8}
    assert 1.3 < result["trials"][result["best"]]["speedup"] < 4


def test_an_int8_original_is_narrowed_in_int8(thinnet, tmp_path):
    """Each hidden channel has a twin."""
    nodes = [
        helper.make_node("MatMul", ["x", "up"], ["a"]),
        helper.make_node("Relu", ["a"], ["r"]),
        helper.make_node("MatMul", ["r", "down"], ["y"]),
    ]
    weights = {"up": np.tile(normal(128, 128), 2), "down": normal(256, 128)}
    ports = {"x": ["n", 16, 128]}, {"y": ["n", 16, 128]}
    model = save_graph(tmp_path / "float.onnx", nodes, *ports, **weights)
    data, int8 = tmp_path / "x.npy", tmp_path / "int8.onnx"
    np.save(data, normal(150, 16, 128))
    thinnet("quantize", model, "--data", data, "--activations", "dynamic", "-o", int8)
    flags = "--goal", "speed", "--max-drop", 1, "--effort", 0.0002, "--threads", 1
    result = thinnet.json("compress", int8, "--data", data, *flags, "-o", tmp_path / "fast.onnx")
    best = result["trials"][result["best"]]
    assert best["integer"] and best["channels"] < 0.8 and best["speedup"] > 1.2


def test_it_is_never_worse_than_quantize(thinnet, classifier, tmp_path):
    """With so small a budget, only the rule of `quantize` allows anything."""
    (model, data), out = classifier, tmp_path / "out.onnx"
    flags = "--data", data, "--max-drop", 0.5, "--threads", 1, "-o", out
    quantized = thinnet.json("quantize", model, *flags)["after"]["bytes"]
    result = thinnet.json("compress", model, *flags, "--effort", 0.0002)
    assert result["budget_met"] and result["after"]["bytes"] <= quantized


def test_the_path_and_a_larger_budget_are_shown(thinnet, classifier, tmp_path):
    (model, data), out, page = classifier, tmp_path / "out.onnx", tmp_path / "report.html"
    flags = "--data", data, "--max-drop", 2, *QUICK, "--report", page, "-o", out
    result = thinnet.json("compress", model, *flags)
    drops, sizes = ([point[key] for point in result["path"]] for key in ("drop", "bytes"))
    assert drops == sorted(drops) and sizes == sorted(sizes, reverse=True)
    assert drops[0] < 2 < drops[-1] and len(drops) > 8
    larger = result["larger_budget"]
    assert larger["drop"] > 2 and larger["bytes"] < result["after"]["bytes"]
    assert "Drop against size" in page.read_text()


@pytest.mark.parametrize("goal", ["size", "speed"])
@pytest.mark.parametrize("stop_after", [2, 5])
def test_a_resumed_search_ends_as_an_unbroken_one(classifier, tmp_path, goal, stop_after):
    model, data = tn.load(classifier[0], context=tn.Context(threads=1)), classifier[1]
    checkpoint, kept, seen = tmp_path / "search.checkpoint", tmp_path / "kept", set()

    def keep_an_early_checkpoint(outputs, _, batch):
        if checkpoint.exists() and len(seen) < stop_after:
            seen.add(content := checkpoint.read_bytes())
            kept.write_bytes(content)
        (scores,) = outputs.values()
        return scores.argmax(1) == batch[tn.TARGET]

    settings = {"goal": goal, "effort": 0.001, "metric": keep_an_early_checkpoint}
    whole = tn.compress(model, data, 3, checkpoint=checkpoint, output=tmp_path / "a", **settings)
    checkpoint.unlink()
    resumed = tn.compress(
        model, data, 3, checkpoint=kept, resume=True, output=tmp_path / "b", **settings
    )
    assert [t.bytes for t in resumed.trials] == [t.bytes for t in whole.trials]
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    with pytest.raises(tn.errors.Error, match=r"cannot resume.*budget"):
        tn.compress(model, data, 4, checkpoint=kept, resume=True, **settings)


def test_an_infinite_weight_is_named_and_not_blamed_on_the_data(classifier):
    model = tn.load(classifier[0])
    weight = list(model.parameters.values())[-2]
    weight.values = np.full(weight.shape, np.inf, np.float32)
    with pytest.raises(tn.errors.Error, match=f'"{weight.name}" holds a NaN or an infinity'):
        tn.compress(model, blobs(400, 1)[0], 3)


def test_samples_that_are_all_the_same_are_refused(classifier):
    with pytest.raises(tn.errors.Error, match="all the same"):
        tn.compress(tn.load(classifier[0]), np.ones((400, 40), np.float32), 3)
