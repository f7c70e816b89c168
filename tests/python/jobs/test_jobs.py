"""What every job does: it measures the written file, holds samples out, and needs no labels."""

import json
import signal
import subprocess
import time

import numpy as np
import onnx
import onnxruntime
import pytest
from binding import ffi, lib
from cli_support import blobs, initializers, normal, runtime_outputs, save_graph
from onnx import helper

import thinnet as tn
from thinnet._library import NATIVE
from thinnet._native import check
from thinnet._structs import Struct

CONTEXT = tn.Context(threads=1)
CHANGES = {
    "train": ("--steps", 20),
    "prune": ("--sparsity", 0.8, "--steps", 60),
    "cluster": ("--clusters", 4, "--steps", 20),
    "quantize": ("--weight-bits", 3),
    "compress": ("--max-drop", 5, "--effort", 0.002),
}


def hard_blobs(count, seed):
    """Noisy enough that a changed model changes some answers."""
    x, y = blobs(count, seed)
    return x + np.random.default_rng(seed).normal(0, 2.5, x.shape).astype(np.float32), y


@pytest.fixture(scope="module")
def home(tmp_path_factory, thinnet):
    folder = tmp_path_factory.mktemp("jobs")
    (x, y), (x_test, y_test) = hard_blobs(1500, 1), hard_blobs(1000, 2)
    np.savez(folder / "split.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    np.savez(folder / "whole.npz", x=x, y=y)
    np.savez(folder / "unlabelled.npz", x=x)
    np.savez(folder / "earlier.npz", **dict(zip("xy", hard_blobs(4000, 3), strict=True)))
    thinnet("new", "--input", 40, "--layers", "dense:64,relu,dense:4", "-o", folder / "fresh.onnx")
    run(thinnet, "train", folder / "fresh.onnx", folder / "earlier.npz", folder / "net.onnx")
    return folder


def run(thinnet, command, model, data, out, *flags):
    return thinnet.json(command, model, "--data", data, "-o", out, "--threads", 1, *flags)


def answers(path, x):
    return runtime_outputs(path, x).argmax(1)


@pytest.mark.parametrize("command", CHANGES)
def test_the_drop_is_onnx_runtimes(thinnet, home, tmp_path, command):
    out, (x, y) = tmp_path / "out.onnx", hard_blobs(1000, 2)
    flags = *CHANGES[command], "--metric", "accuracy"
    found = run(thinnet, command, home / "net.onnx", home / "split.npz", out, *flags)["fidelity"]
    drop = 100 * np.mean((answers(home / "net.onnx", x) == y) * 1.0 - (answers(out, x) == y))
    assert found["drop"] == pytest.approx(drop, abs=0.21)
    assert (found["metric"], found["samples"], found["labelled"]) == ("accuracy", 1000, True)
    assert 0 < found["margin"] < 5
    assert [each["drop"] for each in found["outputs"]] == [found["drop"]]
    again = thinnet.json("compare", home / "net.onnx", out, "--data", home / "split.npz")
    assert again["fidelity"]["drop"] == pytest.approx(found["drop"])


@pytest.mark.parametrize("command", CHANGES)
@pytest.mark.parametrize("data", ["split", "unlabelled"])
def test_the_summary_leads_with_the_drop(thinnet, home, tmp_path, command, data):
    arguments = home / "net.onnx", "--data", home / f"{data}.npz", "-o", tmp_path / "out.onnx"
    first = thinnet(command, *arguments, *CHANGES[command]).stdout.splitlines()[0]
    assert first.startswith("Drop: ") and " ± " in first
    assert ("original's answers" in first) == (data == "unlabelled")


def test_without_data_nothing_was_measured(thinnet, home, tmp_path):
    call = "prune", home / "net.onnx", "--sparsity", 0.5, "--epochs", 0, "-o", tmp_path / "out.onnx"
    assert thinnet(*call).stdout.startswith("Nothing was measured")
    assert thinnet.json(*call)["fidelity"] is None
    assert tn.prune(tn.load(home / "net.onnx"), 0.5).fidelity is None


def test_figures_are_of_samples_that_it_did_not_fit(thinnet, home, tmp_path):
    """Random labels can be learnt by heart, and say nothing of other samples."""
    random = np.random.default_rng(99)
    np.savez(tmp_path / "noise.npz", x=blobs(200)[0], y=random.integers(4, size=200))
    job = thinnet, "train", home / "fresh.onnx", tmp_path / "noise.npz", tmp_path / "out.onnx"
    held = run(*job, "--lr", 0.01)
    assert (held["split"], held["after"]["samples"]) == ("validation", 40)
    assert held["after"]["accuracy"] < 0.5
    assert run(*job, "--lr", 0.01, "--held-out", 0)["after"]["accuracy"] > 0.9
    seen = thinnet(job[1], job[2], "--data", job[3], "-o", job[4], "--held-out", 0, "--steps", 1)
    assert "that it was fitted to" in seen.stdout


def test_a_job_leaves_the_data_set_as_it_was(home):
    data = tn.Dataset(home / "whole.npz")
    result = tn.quantize(tn.load(home / "net.onnx"), data)
    assert 0 < result.fidelity.samples < 1500
    assert (data.count("train"), data.count("validation")) == (1500, 0)


def python_jobs():
    def prune_with_trainer(model, data):
        trainer = tn.Trainer(model, seed=7)
        trainer.prune(0.8)
        return trainer.fit(data)

    return [
        (("train",), lambda model, data: tn.Trainer(model, seed=7).fit(data)),
        (("prune", "--sparsity", 0.8), prune_with_trainer),
        (("prune", "--sparsity", 0.8), lambda model, data: tn.prune(model, 0.8, data, seed=7)),
        (
            ("prune", "--sparsity", 0.5, "--pattern", "channels", "--epochs", 0),
            lambda model, data: tn.prune(
                model, tn.Pruning(0.5, pattern="channels"), data, seed=7, epochs=0
            ),
        ),
        (("cluster", "--clusters", 4), lambda model, data: tn.cluster(model, 4, data, seed=7)),
        (("quantize",), lambda model, data: tn.quantize(model, data, seed=7)),
        (
            ("quantize", "--weight-bits", 3, "--epochs", 2),
            lambda model, data: tn.quantize(model, data, weight_bits=3, epochs=2, seed=7),
        ),
        (
            ("compress", "--max-drop", 5, "--effort", 0.002),
            lambda model, data: tn.compress(model, data, 5, effort=0.002, seed=7),
        ),
    ]


@pytest.mark.filterwarnings("ignore:training did not beat")
@pytest.mark.parametrize("data", ["split", "whole", "unlabelled"])
@pytest.mark.parametrize(("call", "job"), python_jobs())
def test_the_same_bytes_from_python(thinnet, home, tmp_path, call, job, data):
    path, out = home / f"{data}.npz", tmp_path / "program.onnx"
    said = run(thinnet, call[0], home / "net.onnx", path, out, *call[1:], "--seed", 7)
    model = tn.load(home / "net.onnx", context=CONTEXT)
    result = job(model, path)
    is_search = call[0] == "compress"
    (result.model if is_search else model).save(tmp_path / "python.onnx", packed=is_search)
    assert (tmp_path / "python.onnx").read_bytes() == out.read_bytes()
    assert result.fidelity.drop == pytest.approx(said["fidelity"]["drop"], abs=0.3)
    assert result.details["steps"] == said["steps"]


def test_the_same_lottery_from_python(thinnet, home, tmp_path):
    flags = "--rounds", 1, "--steps", 10
    run(thinnet, "lottery", home / "fresh.onnx", home / "whole.npz", tmp_path / "program", *flags)
    model = tn.load(home / "fresh.onnx", context=CONTEXT)
    result = tn.find_tickets(model, home / "whole.npz", 1, steps=10, output=tmp_path / "python")
    last = [(tmp_path / side / "round-01.onnx").read_bytes() for side in ("program", "python")]
    assert last[0] == last[1]
    assert [each["round"] for each in result.details["rounds"]] == [0, 1]


def test_a_report_from_python(home, tmp_path):
    result = tn.quantize(tn.load(home / "net.onnx"), home / "split.npz", report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert f"{result.fidelity.margin:.2f} points of accuracy" in page and "Layers" in page


@pytest.mark.parametrize(
    "call", [("prune", "--sparsity", 0.9), ("cluster", "--clusters", 2), ("lottery", "--rounds", 0)]
)
def test_the_original_teaches_where_there_are_no_labels(thinnet, home, tmp_path, call):
    x = hard_blobs(2000, 9)[0]
    wanted = answers(home / "net.onnx", x)
    job = thinnet, call[0], home / "net.onnx", home / "unlabelled.npz"
    run(*job, tmp_path / "taught", *call[1:])
    if call[0] == "lottery":
        assert np.mean(answers(tmp_path / "taught" / "round-00.onnx", x) == wanted) > 0.95
        return
    run(*job, tmp_path / "at_once", *call[1:], "--epochs", 0)
    changed = [np.mean(answers(tmp_path / name, x) != wanted) for name in ("taught", "at_once")]
    assert changed[0] < 0.7 * changed[1]


def test_unlabelled_batches_are_taught_too(home):
    x = hard_blobs(1024, 4)[0]
    original, model, at_once = (tn.load(home / "net.onnx") for _ in range(3))
    tn.prune(at_once, 0.9)
    stream = (x[i % 32 * 32 :][:32] for i in range(300))
    tn.prune(model, 0.9, stream, steps=300)
    assert next(stream, None) is None
    errors = [np.abs(each(x) - original(x)).mean() for each in (model, at_once)]
    assert errors[0] < 0.7 * errors[1]


def save_two_heads(path):
    """Scores of about 1, and lengths of about 1,000."""
    nodes = [
        helper.make_node("MatMul", ["x", "trunk"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("MatMul", ["b", "classifier"], ["logits"]),
        helper.make_node("MatMul", ["b", "regressor"], ["lengths"]),
    ]
    weights = {"classifier": 10 * normal(64, 4), "regressor": 1000 * normal(64, 3)}
    outputs = {"logits": ["n", 4], "lengths": ["n", 3]}
    return save_graph(path, nodes, {"x": ["n", 40]}, outputs, trunk=normal(40, 64), **weights)


@pytest.mark.parametrize("has_labels", [False, True])
def test_every_output_is_taught(thinnet, tmp_path, has_labels):
    net, x = save_two_heads(tmp_path / "net.onnx"), blobs(1000)[0]

    def outputs(path):
        return onnxruntime.InferenceSession(path).run(None, {"x": x})

    labels = {"y": outputs(net)[0].argmax(1)} if has_labels else {}
    np.savez(tmp_path / "data.npz", x=x, **labels)
    job = thinnet, "prune", net, tmp_path / "data.npz"
    result = run(*job, tmp_path / "taught.onnx", "--sparsity", 0.7)
    thinnet("prune", net, "--sparsity", 0.7, "--epochs", 0, "-o", tmp_path / "at_once.onnx")
    assert [each["name"] for each in result["fidelity"]["outputs"]] == ["logits", "lengths"]
    taught, at_once = (outputs(tmp_path / f"{name}.onnx") for name in ("taught", "at_once"))
    assert np.std(taught[1] - outputs(net)[1]) < 0.7 * np.std(at_once[1] - outputs(net)[1])
    wanted = outputs(net)[0].argmax(1)
    assert np.mean(taught[0].argmax(1) == wanted) > np.mean(at_once[0].argmax(1) == wanted)


@pytest.mark.parametrize("channels_first", [False, True])
def test_small_channels_are_taught_beside_large_ones(thinnet, tmp_path, channels_first):
    """As a detector has them: four numbers in the hundreds, and two near one."""
    nodes = [
        helper.make_node("MatMul", ["x", "trunk"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("MatMul", ["b", "head"], ["c"]),
        helper.make_node("Mul", ["c", "units"], ["d"]),
        helper.make_node(
            "Transpose", ["d"], ["y"], perm=[0, 2, 1] if channels_first else [0, 1, 2]
        ),
    ]
    units = np.float32([300, 300, 300, 300, 1, 1])
    ports = {"x": ["n", 9, 40]}, {"y": ["n", 6, 9] if channels_first else ["n", 9, 6]}
    weights = {"trunk": normal(40, 64), "head": normal(64, 6), "units": units}
    net, x = save_graph(tmp_path / "net.onnx", nodes, *ports, **weights), blobs(4500)[0]
    np.savez(tmp_path / "x.npz", x=x.reshape(-1, 9, 40))

    def small_error(*flags):
        thinnet("prune", net, "--sparsity", 0.6, *flags, "-o", tmp_path / "out.onnx")
        error = runtime_outputs(tmp_path / "out.onnx", x) - runtime_outputs(net, x)
        return np.std(error[:, 4:] if channels_first else error[..., 4:])

    assert small_error("--data", tmp_path / "x.npz") < 0.6 * small_error("--epochs", 0)


def test_a_model_that_only_has_its_inputs_shape_does_not_learn_to_copy(thinnet, tmp_path):
    x = blobs(600)[0]
    np.savez(tmp_path / "pairs.npz", x=x, y=-x)
    np.savez(tmp_path / "x.npz", x=x)
    fresh, net, out = (tmp_path / f"{name}.onnx" for name in ("fresh", "net", "out"))
    thinnet("new", "--input", 40, "--layers", "dense:96,relu,dense:40", "-o", fresh)
    run(thinnet, "train", fresh, tmp_path / "pairs.npz", net)
    stripped = onnx.load(net)
    del stripped.metadata_props[:]
    onnx.save(stripped, net)
    run(thinnet, "train", net, tmp_path / "x.npz", out)
    assert np.std(runtime_outputs(out, x) + x) < 1.05 * np.std(runtime_outputs(net, x) + x)


@pytest.fixture(scope="module")
def misleading(home):
    """Training samples whose labels are shuffled, and sound ones to validate on."""
    (x, y), (x_val, y_val) = hard_blobs(600, 5), hard_blobs(600, 6)
    wrong = np.where(np.arange(600) % 2, y, np.random.default_rng(0).permutation(y))
    np.savez(home / "misleading.npz", x_train=x, y_train=wrong, x_val=x_val, y_val=y_val)
    return home / "misleading.npz"


@pytest.mark.parametrize(
    "call", [("train",), ("prune", "--sparsity", 0.2), ("cluster", "--clusters", 32)]
)
def test_default_training_never_ends_worse(thinnet, home, misleading, tmp_path, call):
    job = thinnet, call[0], home / "net.onnx", misleading
    kept = run(*job, tmp_path / "kept.onnx", *call[1:])
    run(*job, tmp_path / "start.onnx", *call[1:], "--epochs", 0)
    assert kept["kept_start"] and kept["steps"] > 100
    start, found = (initializers(tmp_path / f"{name}.onnx") for name in ("start", "kept"))
    assert all(np.array_equal(start[name], found[name]) for name in start)

    asked = run(*job, tmp_path / "asked.onnx", *call[1:], "--lr", 0.003)
    assert not asked["kept_start"] and asked["fidelity"]["drop"] > 5


@pytest.mark.filterwarnings("ignore:training did not beat")
def test_validating_first_keeps_the_guard(home, misleading):
    assert tn.Trainer(tn.load(home / "net.onnx")).fit(misleading, validate_first=True).kept_start


def test_the_test_split_decides_nothing(thinnet, home, tmp_path):
    written = []
    for seed in 11, 12:
        np.savez(tmp_path / "test.npz", x=seed * hard_blobs(80, seed)[0])
        splits = "--val", home / "unlabelled.npz", "--test", tmp_path / "test.npz"
        thinnet("quantize", home / "net.onnx", *splits, "-o", tmp_path / "out.onnx")
        written.append((tmp_path / "out.onnx").read_bytes())
    assert written[0] == written[1]


def test_samples_that_calibrated_or_chose_are_called_so(home):
    result = tn.quantize(tn.load(home / "net.onnx"), validation=hard_blobs(120, 1))
    assert "fitted to" in result.summary.splitlines()[0]
    result = tn.quantize(tn.load(home / "net.onnx"), home / "whole.npz", weight_bits=2, epochs=1)
    assert "chosen by" in result.summary.splitlines()[0]


def test_a_budget_is_never_passed_over(home):
    model = tn.load(home / "net.onnx")
    with pytest.raises(tn.ArgumentError, match="needs data"):
        tn.quantize(model, activation_bits=32, weight_bits=2, max_drop=0.1)
    tn.quantize(model, home / "split.npz", weight_bits=2)
    assert (
        tn.quantize(model, home / "split.npz", keep_quantizers=True, max_drop=1).fidelity.drop < 1
    )
    assert all(q.bits == 8 for q in tn.quantizers(model).values())


def test_an_autoencoders_lottery_resumes(thinnet, home, tmp_path):
    thinnet("new", "--input", 40, "--layers", "dense:32,relu,dense:40", "-o", tmp_path / "m.onnx")
    job = thinnet, "lottery", tmp_path / "m.onnx", home / "unlabelled.npz", tmp_path / "rounds"
    first = run(*job, "--rounds", 0, "--steps", 20)["rounds"]
    assert run(*job, "--rounds", 1, "--steps", 20, "--resume")["rounds"][0] == first[0]


def test_a_run_on_batches_is_measured_on_those(home):
    x, y = hard_blobs(640, 4)
    batches = list(zip(np.split(x, 20), np.split(y, 20), strict=True))
    trainer = tn.Trainer(tn.load(home / "net.onnx"))
    trainer.prune(0.9)
    result = trainer.fit(batches, epochs=8)
    assert result.fidelity.samples == 640 and "fitted to" in result.summary
    hits = [each(x).argmax(1) == y for each in (tn.load(home / "net.onnx"), trainer.model)]
    assert result.fidelity.drop == pytest.approx(100 * (hits[0].mean() - hits[1].mean()))


@pytest.mark.parametrize(
    "call",
    [("prune", "--sparsity", 0.5), ("cluster", "--clusters", 8), ("quantize", "--epochs", 20)],
)
def test_classes_that_the_data_lacks_are_kept(thinnet, home, tmp_path, call):
    (x, y), (x_test, y_test) = hard_blobs(3000, 7), hard_blobs(2000, 8)
    np.savez(tmp_path / "some.npz", x=x[y < 2], y=y[y < 2])
    net, out = home / "net.onnx", tmp_path / "out.onnx"
    run(thinnet, call[0], net, tmp_path / "some.npz", out, *call[1:])
    before, after = (np.mean(answers(path, x_test) == y_test) for path in (net, out))
    assert after > before - 0.02


@pytest.mark.parametrize("rare", [0, 4])
def test_a_class_that_hardly_occurs_calls_for_balance(home, rare):
    model, x = tn.load(home / "net.onnx"), blobs(1200, 3)[0]
    is_last = model(x).argmax(1) == 3
    x = np.r_[x[~is_last], x[is_last][:rare]]
    assert tn.compare(model, model.clone(), x).fidelity.metric == "balanced-accuracy"


def test_a_new_network_needs_labels_to_train(thinnet, home, tmp_path):
    data = "--data", home / "unlabelled.npz", "-o", tmp_path / "out.onnx"
    assert "no labels" in thinnet("train", home / "fresh.onnx", *data, status=1).stderr


def test_one_default_length_for_large_samples():
    """The step count is taken from the first event, so that nothing has to train."""
    x = np.zeros((64, 3, 128, 128), np.float32)
    model = tn.new("gap,dense:2", (3, 128, 128))
    planned = []

    def stop(progress):
        planned.append(progress.steps)
        raise InterruptedError

    with pytest.raises(InterruptedError):
        tn.Trainer(model).fit((x, np.arange(64) % 2), callbacks=[stop])
    assert 450 <= planned[0] <= 500


@pytest.mark.parametrize("patience", [0, 3])
def test_a_checkpoint_of_plain_fit_is_resumed(thinnet, home, tmp_path, patience):
    """As 0.1.0 wrote them: on all the samples or nine tenths, and at a batch of its own."""

    def plain_fit(checkpoint, stop_at):
        model, data = tn.load(home / "net.onnx", context=CONTEXT), tn.Dataset(home / "whole.npz")
        if patience:
            data.cut_validation()
        loader, trainer = data.loader(model, batch=32), tn.Trainer(model)
        held_out = data.loader(model, "validation", batch=256) if patience else None
        options = Struct(
            "tn_fit_options",
            steps=40,
            patience=patience,
            validation=held_out and held_out._handle,
            checkpoint=checkpoint,
            callback=lambda now: lib.TN_CANCELLED if now.step == stop_at else lib.TN_OK,
        )
        status = lib.tn_fit(trainer._handle, loader._handle, options.pointer, ffi.NULL)
        check(lib.TN_OK if status == lib.TN_CANCELLED else status)
        return model

    plain_fit(tmp_path / "run", 15)
    whole = plain_fit(None, None)
    flags = "--steps", 40, "--checkpoint", tmp_path / "run", "--resume"
    flags += ("--patience", patience) if patience else ()
    run(thinnet, "train", home / "net.onnx", home / "whole.npz", tmp_path / "out.onnx", *flags)
    found = initializers(tmp_path / "out.onnx")
    assert all(np.array_equal(p.values, found[name]) for name, p in whole.parameters.items())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_adaround_leaves_its_best_model_so_far(home, tmp_path, number):
    out = tmp_path / "out.onnx"
    flags = "--weight-bits", "4", "--adaround", "--adaround-iterations", "1000000000", "-o", out
    call = NATIVE / "thinnet", "quantize", home / "net.onnx", "--data", home / "split.npz", *flags
    with subprocess.Popen(call, stderr=subprocess.PIPE, text=True) as process:
        while not out.exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        process.send_signal(number)
        said = process.stderr.read()
    assert number == signal.SIGKILL or (process.returncode == 130 and "best model so far" in said)
    x = hard_blobs(500, 2)[0]
    assert np.mean(answers(out, x) == answers(home / "net.onnx", x)) > 0.85
    assert any(node.op_type == "DequantizeLinear" for node in onnx.load(out).graph.node)


def test_compare_takes_a_file_of_onnx_runtimes(thinnet, home, tmp_path):
    from onnxruntime.quantization import quantize_static

    x, y = hard_blobs(1000, 2)
    name = onnx.load(home / "net.onnx").graph.input[0].name
    batches = iter([{name: 0.2 * x[:64]}])  # Too narrow a range, so that there is a loss.
    reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
    quantize_static(home / "net.onnx", tmp_path / "theirs.onnx", reader)
    call = "compare", home / "net.onnx", tmp_path / "theirs.onnx", "--data", home / "split.npz"
    found = json.loads(thinnet(*call, "--json").stdout)["fidelity"]
    accuracies = [np.mean(answers(path, x) == y) for path in call[1:3]]
    assert found["drop"] == pytest.approx(100 * (accuracies[0] - accuracies[1]), abs=0.31)
    assert found["drop"] > 1
    models = (tn.load(path) for path in call[1:3])
    assert tn.compare(*models, home / "split.npz").fidelity.drop == pytest.approx(found["drop"])


def test_eval_without_labels_points_to_compare(thinnet, home):
    done = thinnet("eval", home / "net.onnx", "--data", home / "unlabelled.npz", status=1)
    assert "no labels" in done.stderr and "compare" in done.stderr
