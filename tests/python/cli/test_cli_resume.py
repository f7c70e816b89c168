"""The program's logs and checkpoints, with runs that are really killed."""

import random
import signal
import struct
import subprocess
import time

import pytest
from binding import BUILD
from cli_support import write_blobs
from event_files import read_events, read_scalars

STEPS = 600
COMMANDS = {
    "train": ["--patience", 500],
    "prune": ["--sparsity", 0.8, "--optimizer", "sgd", "--momentum", 0.9],
    "cluster": ["--clusters", 8],
    "quantize": ["--learn-ranges"],
}


def call(*arguments):
    return [str(word) for word in (BUILD / "thinnet", *arguments)]


@pytest.fixture(scope="module")
def job(thinnet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    layers = "dense:64,bn,relu,dropout:0.2,dense:4"
    thinnet("new", "--input", 40, "--layers", layers, "-o", folder / "net.onnx")
    return (
        folder / "net.onnx",
        "--data",
        write_blobs(folder / "blobs.npz"),
        "--batch",
        16,
        "--threads",
        1,
    )


def signal_when(arguments, is_time, number):
    """Gives the exit status and standard error."""
    with subprocess.Popen(call(*arguments), stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not is_time():
            time.sleep(0.001)
        process.send_signal(number)
        errors = process.communicate(timeout=300)[1]
        return process.returncode, errors


def size_of(path):
    return path.stat().st_size if path.exists() else 0


def saved_step(path):
    content = path.read_bytes()
    return struct.unpack_from("<q", content, content.index(b"STEP\0\0\0\0") + 16)[0]


@pytest.mark.parametrize("command", COMMANDS)
def test_killed_at_random_moments_it_writes_the_same_bytes(command, thinnet, job, tmp_path):
    def arguments(name):
        places = "--log-dir", tmp_path / name, "-o", tmp_path / f"{name}.onnx"
        return command, *job, *COMMANDS[command], "--steps", STEPS, "--log-gradients", *places

    thinnet(*arguments("whole"))
    checkpoint, lines = tmp_path / "run.ckpt", tmp_path / "broken" / "scalars.jsonl"
    kept = [*arguments("broken"), "--checkpoint", checkpoint, "--checkpoint-every", 37, "--resume"]
    marks = random.Random(command).sample(range(size_of(tmp_path / "whole" / lines.name)), 4)
    reached = set()
    for mark in sorted(marks):
        status, errors = signal_when(kept, lambda at=mark: size_of(lines) > at, signal.SIGKILL)
        assert status in (-signal.SIGKILL, 0), errors
        reached.add(saved_step(checkpoint))
    assert reached - {0, STEPS}, "no kill fell within the run"
    assert "going on from step" in thinnet(*kept).stderr

    assert (tmp_path / "broken.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()
    assert read_scalars(tmp_path / "broken") == read_scalars(tmp_path / "whole")
    broken, whole = (
        [(e.step, e.histogram_value) for e in events.Histograms("gradients/fc1.weight")]
        for events in (read_events(tmp_path / name) for name in ("broken", "whole"))
    )
    assert broken == whole


@pytest.mark.parametrize(("number", "named"), [(signal.SIGINT, False), (signal.SIGTERM, True)])
def test_a_signal_writes_a_checkpoint(number, named, thinnet, job, tmp_path):
    output, lines = tmp_path / "out.onnx", tmp_path / "logs" / "scalars.jsonl"
    checkpoint = tmp_path / ("mine" if named else "out.onnx.checkpoint")
    common = ["prune", *job, "--sparsity", 0.5, "--steps", 10 * STEPS]
    arguments = [*common, "--log-dir", lines.parent, "-o", output]
    arguments += ["--checkpoint", checkpoint] * named
    status, errors = signal_when(arguments, lambda: size_of(lines), number)
    assert status == 128 + number and not output.exists()
    assert str(checkpoint) in errors and "--resume" in errors and saved_step(checkpoint) > 0

    refusal = thinnet(*arguments, "--resume", "--seed", 1, status=1).stderr
    assert "of another run: its seed was 0, and is 1 now" in refusal
    good = checkpoint.read_bytes()
    checkpoint.write_bytes(good[:-100])
    assert "damaged" in thinnet(*arguments, "--resume", status=1).stderr
    checkpoint.write_bytes(good)

    step = saved_step(checkpoint)
    thinnet(*arguments, "--resume", "--report", tmp_path / "run.html")
    assert f"resumed after {step:,} step" in (tmp_path / "run.html").read_text()
    thinnet(*common, "-o", tmp_path / "whole.onnx")
    assert output.read_bytes() == (tmp_path / "whole.onnx").read_bytes()
    assert checkpoint.exists() == named
