"""The program under a real mpirun, on this machine."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from binding import BUILD, ROOT
from cli_support import (
    assert_pruned,
    blobs,
    initializers,
    runtime_accuracy,
    runtime_outputs,
    write_blobs,
    write_photos,
)
from mpirun import PROGRAM, finish, launch, needs_mpi
from pixel_models import save_classifier, write_arrays

SGD = ("--optimizer", "sgd", "--lr", 0.05, "--momentum", 0.9)


class Job:
    def __init__(self, folder, thinnet):
        self.folders = [folder / f"rank{rank}" for rank in range(3)]
        self.home = self.folders[0]
        self.home.mkdir()
        self.data = write_blobs(folder / "blobs.npz", train=203, test=61)
        self.thinnet = thinnet
        self.new("dense:192,relu,dense:128,relu,dense:4")

    def new(self, layers, shape=40):
        self.thinnet("new", "--input", shape, "--layers", layers, "-o", self.home / "net.onnx")

    def start(self, command, *flags, ranks=2, model="net.onnx"):
        call = (command, model, "--data", self.data, *flags, "--threads", 1, "--json")
        return launch(self.folders[:ranks], PROGRAM, *call)

    def run(self, *arguments, **where):
        job = self.start(*arguments, **where)
        output, self.errors = finish(job)
        assert job.returncode == 0, self.errors
        assert not [file for other in self.folders[1:] for file in other.glob("*")]
        return json.loads(output)

    def alone(self, command, *flags):
        model = self.home / "net.onnx"
        return self.thinnet.json(command, model, "--data", self.data, *flags, "--threads", 1)

    def accuracy(self, name):
        return runtime_accuracy(self.home / name, *blobs(61, 2))

    def assert_close(self, first, second, tolerance=1e-4):
        ours, theirs = initializers(self.home / first), initializers(self.home / second)
        assert ours.keys() == theirs.keys()
        for name in ours:
            np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=tolerance)


@pytest.fixture
def job(tmp_path, thinnet):
    return Job(tmp_path, thinnet)


@needs_mpi
@pytest.mark.parametrize(("ranks", "batch"), [(2, 8), (3, 16)], ids=["uneven", "empty"])
def test_ranks_match_one_process(job, ranks, batch):
    flags = ("--epochs", 2, *SGD)
    alone = job.alone("train", *flags, "--batch", ranks * batch, "-o", job.home / "one.onnx")
    extras = ("--log-dir", "logs", "--report", "report.html")
    shared = job.run("train", *flags, *extras, "--batch", batch, "-o", "many.onnx", ranks=ranks)
    job.assert_close("one.onnx", "many.onnx")
    assert shared["steps"] == alone["steps"] and shared["distributed"]["ranks"] == ranks
    assert shared["after"]["samples"] == 61
    assert shared["after"]["accuracy"] == pytest.approx(job.accuracy("many.onnx"))
    assert job.errors.count("training on") == 1
    assert len(list((job.home / "logs").glob("events*"))) == 1
    assert not list(job.home.glob("*.checkpoint"))


@needs_mpi
def test_only_survivors_travel(job):
    flags = ("--epochs", 1, "--batch", 8)
    dense = job.run("train", *flags, "-o", "dense.onnx")["distributed"]
    result = job.run(
        "prune", *flags, "--sparsity", 0.9, "--schedule", "constant", "-o", "thin.onnx"
    )
    assert_pruned(job.home / "thin.onnx", result, 0.9)
    assert dense["step_bytes"] == sum(
        w.nbytes for w in initializers(job.home / "net.onnx").values()
    )
    assert dense["step_buckets"] > 1
    assert result["distributed"]["step_bytes"] <= 0.15 * dense["step_bytes"]
    assert result["distributed"]["gradient_bytes"] <= 0.15 * dense["gradient_bytes"]


@needs_mpi
@pytest.mark.parametrize(
    "call",
    [
        ("prune", "--sparsity", 0.5, "--pattern", "channels", "--epochs", 3),
        ("prune", "--pattern", "2:4", "--epochs", 3, "--accumulate", 2),
        ("cluster", "--clusters", 8, "--epochs", 9, "--patience", 1),
        ("quantize", "--epochs", 2, "--learn-ranges", "--encodings", "out.json"),
    ],
    ids=lambda call: f"{call[0]}{call[2]}",
)
def test_commands(job, call):
    job.new("dense:32,bn,relu,dense:4")
    job.alone("train", "--epochs", 3, "-o", job.home / "trained.onnx")
    result = job.run(*call, "-o", "out.onnx", model="trained.onnx")
    assert result["distributed"]["step_bytes"] > 0
    assert "take those of rank 0" not in job.errors
    assert result["after"]["accuracy"] == pytest.approx(job.accuracy("out.onnx"), abs=0.02)
    assert result["after"]["accuracy"] > 0.7


@needs_mpi
@pytest.mark.parametrize(
    "call",
    [("prune", "--sparsity", 0.7, "--epochs", 0), ("quantize", "--weight-bits", 3)],
    ids=lambda call: call[0],
)
def test_ranks_share_the_samples_and_layers_of_a_solver(job, call):
    job.alone("train", "--epochs", 3, "-o", job.home / "trained.onnx")
    (job.home / "trained.onnx").replace(job.home / "net.onnx")
    alone = job.alone(*call, "--batch", 16, "-o", job.home / "one.onnx")
    shared = job.run(*call, "--batch", 16, "-o", "many.onnx", ranks=3)
    x = blobs(61, 2)[0]
    original, one, many = (
        runtime_outputs(job.home / f"{n}.onnx", x) for n in ("net", "one", "many")
    )
    assert np.mean((many - original) ** 2) < 1.5 * np.mean((one - original) ** 2)
    assert shared["after"]["bytes"] == pytest.approx(alone["after"]["bytes"], rel=0.01)


@needs_mpi
@pytest.mark.parametrize("goal", ["size", "speed"])
def test_ranks_search_together(job, goal):
    x, y = blobs(1500)
    np.savez(job.data, x=x + np.float32(np.random.default_rng(0).normal(0, 2.2, x.shape)), y=y)
    job.alone("train", "--epochs", 3, "-o", job.home / "trained.onnx")
    flags = "--max-drop", 3, "--goal", goal, "--effort", 0.001
    result = job.run("compress", *flags, "-o", "out.onnx", model="trained.onnx")
    assert result["budget_met"] and "take those of rank 0" not in job.errors
    assert goal == "speed" or result["distributed"]["step_bytes"] > 0
    assert job.accuracy("out.onnx") > 0.9


@needs_mpi
def test_ranks_scale_a_regression_alike(job):
    x = blobs(203)[0]
    np.savez(job.data, x=x, y=x[:, :4] * 50 + 900)
    result = job.run("train", "--steps", 150, "-o", "out.onnx")
    assert result["after"]["mean_absolute_error"] < 15 and "standardized" in result["labels"]
    result = job.run("lottery", "--rounds", 0, "--steps", 150, "-o", "rounds")
    assert result["rounds"][0]["mean_absolute_error"] < 25 and "far larger" in job.errors


@needs_mpi
def test_ranks_find_the_preprocessing_and_the_order_alike(job):
    write_arrays(job.data)
    save_classifier(job.home / "net.onnx", "imagenet", order=[0, 1, 3, 2, 4, 5])
    flags = "--steps", 2, "-o", "out.onnx"
    stopped = job.start("train", *flags)
    assert finish(stopped)[1].count("--class-names 0,1,3,2,4,5") == 1 and stopped.returncode
    result = job.run("train", *flags, "--class-names", "0,1,3,2,4,5")
    assert result["preprocessing"].startswith("imagenet") and result["before"]["accuracy"] == 1


@needs_mpi
def test_lottery(job):
    flags = ("--rounds", 1, "--epochs", 2, "--rewind-step", 2, *SGD)
    job.alone("lottery", *flags, "--batch", 32, "-o", job.home / "one")
    first = job.run("lottery", *flags, "--batch", 16, "-o", "many")
    job.assert_close("one/round-00.onnx", "many/round-00.onnx")
    again = job.run("lottery", *flags, "--batch", 16, "-o", "many", "--resume")
    assert again["rounds"] == first["rounds"] and again["distributed"]["step_bytes"] == 0


@needs_mpi
def test_broken_photos_leave_a_rank_without_samples(job):
    job.data = write_photos(job.home.parent / "photos", 3)
    for name in ("0.jpg", "1.png"):
        (job.data / "red" / name).write_bytes(b"no photo")
    job.new("gap,dense:3", "3x8x8")
    result = job.run("train", "--epochs", 2, "--batch", 1, "-o", "out.onnx")
    assert result["after"]["samples"] == 7 and np.isfinite(result["after"]["loss"])


def rank_process(launcher, folder):
    children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
    return next(int(pid) for pid in children if Path(f"/proc/{pid}/cwd").resolve() == folder)


@needs_mpi
@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_a_stopped_rank_ends_the_job_and_resume_goes_on(job, number):
    job.new("dense:32,bn,relu,dense:4")
    flags = ("prune", "--sparsity", 0.8, "--steps", 3000, "--batch", 8, "--checkpoint-every", 50)
    job.run(*flags, "-o", "whole.onnx")
    running = job.start(*flags, "-o", "out.onnx")
    checkpoint, versions = job.home / "out.onnx.checkpoint", set()
    while len(versions) < 2 and running.poll() is None:
        if checkpoint.exists():
            versions.add(checkpoint.stat().st_mtime_ns)
        time.sleep(0.001)
    os.kill(rank_process(running, job.folders[1].resolve()), number)
    output, errors = finish(running)
    assert running.returncode == 128 + number and not output, errors
    assert not (job.home / "out.onnx").exists()
    job.run(*flags, "-o", "out.onnx", "--resume")
    assert "going on from step" in job.errors and "from step 0 " not in job.errors
    job.assert_close("whole.onnx", "out.onnx", tolerance=0)


@needs_mpi
def test_resume_on_another_number_of_ranks(job):
    flags = ("prune", "--sparsity", 0.5, "--begin-step", 0, "--end-step", 8, *SGD)
    flags += ("--checkpoint", "run")
    job.run(*flags, "--steps", 30, "--batch", 12, "-o", "whole.onnx")
    job.run(*flags, "--steps", 13, "--batch", 12, "-o", "part.onnx")
    job.run(*flags, "--steps", 30, "--batch", 8, "-o", "out.onnx", "--resume", ranks=3)
    assert "going on from step 13" in job.errors
    job.assert_close("whole.onnx", "out.onnx")


@needs_mpi
def test_a_failing_rank_is_named(job):
    write_blobs(job.home / "own.npz")
    job.data = "own.npz"
    running = job.start("train", "-o", "out.onnx")
    output, errors = finish(running)
    assert running.returncode != 0 and not output
    assert "rank 1: " in errors and "own.npz" in errors
    assert not (job.home / "out.onnx").exists()


SCRIPT = """
import sys
import numpy as np
import thinnet as tn

context = tn.Context(threads=1)
model, data = tn.load("net.onnx", context=context), tn.Dataset(sys.argv[1], context=context)
trainer, batch = tn.Trainer(model, tn.SGD(0.05)), 24 // context.ranks
trainer.fit(data, epochs=1, batch=batch)
for part in data.loader(model, batch=batch):
    trainer.step(part)
model.save(f"ranks{context.ranks}.onnx")
assert tn.predict(model, data).shape == (61, 4)
assert context.on_any_rank(context.rank == context.ranks - 1) and not context.on_any_rank(False)

second = tn.Context(threads=1)
if context.rank == 1:
    sys.exit(3)
tn.evaluate(model, data)
"""


@needs_mpi
def test_python(job, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("THINNET_BUILD", str(BUILD))
    program = (sys.executable, "-c", SCRIPT, job.data)
    subprocess.run(program, cwd=job.home, check=True)
    running = launch(job.folders[:2], *program)
    errors = finish(running)[1]
    job.assert_close("ranks1.onnx", "ranks2.onnx")
    assert running.returncode != 0 and "rank 1 is leaving the job" in errors, errors


def test_ranks_that_accumulate_differently_fail_and_do_not_hang(job, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("THINNET_BUILD", str(BUILD))
    script = (
        "import numpy as np, thinnet as tn; model = tn.new('dense:4', [9]); "
        "data = np.ones((64, 9)), np.arange(64) % 4; "
        "tn.Trainer(model).fit(data, batch=8, accumulate=1 + model.context.rank)"
    )
    running = launch(job.folders[:2], sys.executable, "-c", script)
    assert "accumulates other batches" in finish(running)[1] and running.returncode != 0


def test_a_launcher_without_the_module_is_refused(job, thinnet, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    monkeypatch.setenv("THINNET_MPI_MODULE", str(job.home / "absent.so"))
    call = ("train", job.home / "net.onnx", "--data", job.data, "--steps", 1, "-o", job.home / "o")
    assert "MPI module cannot be loaded" in thinnet(*call, status=1).stderr
    assert not (job.home / "o").exists()
    monkeypatch.setenv("THINNET_MPI", "0")
    assert "distributed" not in thinnet.json(*call)
