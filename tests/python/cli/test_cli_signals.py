"""A closed terminal or pipe costs no work. The Python package's command behaves as the program."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from binding import BUILD, ROOT
from cli_support import blobs, write_blobs

TRAIN = ("train", "net.onnx", "--data", "data.npz", "--threads", "1")


@pytest.fixture(params=["program", "package"])
def command(request, thinnet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    thinnet("new", "--input", 40, "--layers", "dense:16,relu,dense:4", "-o", "net.onnx")
    write_blobs(tmp_path / "data.npz")
    return [BUILD / "thinnet"] if request.param == "program" else [sys.executable, "-m", "thinnet"]


@pytest.fixture
def unread():
    """A pipe whose reader has gone."""
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(("inherited", "status"), [(signal.SIG_DFL, 129), (signal.SIG_IGN, 143)])
def test_a_hangup_is_as_sigterm_unless_ignored(command, tmp_path, inherited, status):
    endless = "--steps", "100000000", "--checkpoint", "state", "-o", "out.onnx"
    with subprocess.Popen(
        [*command, *TRAIN, *endless],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, inherited),
    ) as process:
        try:
            while process.poll() is None and not (tmp_path / "state").exists():
                os.sched_yield()
            if inherited == signal.SIG_IGN:  # The last signal to be heeded gives the status.
                process.send_signal(signal.SIGTERM)
            process.send_signal(signal.SIGHUP)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == status and "--resume" in errors


def test_training_outlives_its_reader(command, thinnet, tmp_path, unread):
    steps = "--steps", "20"
    done = subprocess.run([*command, *TRAIN, *steps, "-o", "a.onnx"], stdout=unread, stderr=unread)
    thinnet(*TRAIN, *steps, "-o", "b.onnx")
    assert done.returncode == 0
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_predict_ends_with_its_reader(command, flags):
    np.save("x.npy", blobs(20_000)[0])
    call = [*command, "predict", "net.onnx", "x.npy", *flags]
    with subprocess.Popen(call, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", -signal.SIGPIPE)


def test_predict_still_writes_its_file(command, unread):
    np.save("x.npy", blobs(2000)[0])
    call = [*command, "predict", "net.onnx", "x.npy", "--json", "-o", "y.npy"]
    done = subprocess.run(call, stdout=unread, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr, np.load("y.npy").shape) == (0, b"", (2000, 4))


def test_any_other_failure_to_print_is_an_error(command):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*command, "inspect", "net.onnx"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 1 and "standard output" in done.stderr
