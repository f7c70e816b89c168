"""A job that fails, or is interrupted, names the cause and leaves every file as it was."""

import os
import pty
import resource
import signal
import subprocess

import numpy as np
import pytest
from binding import BUILD
from cli_support import blobs, normal, save_graph, write_blobs
from onnx.helper import make_node

PRUNE = ("prune", "net.onnx", "--data", "data.npz", "--sparsity", "0.5", "-o", "out.onnx")


@pytest.fixture(autouse=True)
def folder(thinnet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    thinnet("new", "--input", 40, "--layers", "dense:64,relu,dense:4", "-o", "net.onnx")
    write_blobs(tmp_path / "data.npz")
    (tmp_path / "out.onnx").write_text("an earlier result")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def message(thinnet, folder):
    def of_failed_prune(*flags, status=1):
        before = contents(folder)
        done = thinnet(*PRUNE, *flags, "--json", status=status)
        assert contents(folder) == before
        assert not done.stdout
        return done.stderr

    return of_failed_prune


def test_truncated_model(message, folder):
    os.truncate(folder / "net.onnx", 5000)
    text = message()
    assert "net.onnx" in text and "truncated" in text


def test_not_a_model(message, folder):
    (folder / "net.onnx").write_text("Dear reader, this is a letter.\n")
    assert "not an ONNX" in message()


def test_unsupported_operators_come_together_and_before_the_data(thinnet, folder):
    nodes = [
        make_node("Warp", ["x"], ["a"], domain="example"),
        make_node("Relu", ["a"], ["b"]),
        make_node("Weft", ["b"], ["y"], domain="example"),
    ]
    save_graph("net.onnx", nodes, {"x": ["n", 40]}, {"y": ["n", 4]})
    (folder / "data.npz").unlink()
    text = thinnet("train", "net.onnx", "--data", "data.npz", "-o", "out.onnx", status=1).stderr
    assert "Warp" in text and "Weft" in text and "data.npz" not in text
    assert len(thinnet.json("inspect", "net.onnx")["unsupported"]) == 2


def test_data_that_does_not_fit(message):
    np.savez("data.npz", x=normal(16, 39), y=np.zeros(16, int))
    text = message()
    assert "39" in text and "40" in text


@pytest.mark.parametrize("label", [47, -3])
@pytest.mark.parametrize("split", ["y_train", "y_test"])
def test_label_out_of_range(message, split, label):
    arrays = dict(np.load("data.npz"))
    arrays[split][100] = label
    np.savez("data.npz", **arrays)
    text = message().splitlines()[-1]
    assert "label" in text and str(label) in text


def test_loss_that_turns_nan(message):
    x, y = blobs(64)
    np.savez("data.npz", x=x * 1e6, y=y)
    text = message("--optimizer", "sgd", "--lr", "1e30").lower()
    assert "nan" in text or "finite" in text


def test_sparsity_of_one(message):
    assert "no weights" in message("--sparsity", 1, status=2)


def test_schedule_longer_than_the_run(message):
    assert "500" in message("--steps", 10, "--end-step", 500, status=2)


@pytest.mark.parametrize("flag", ["--freeze", "--include", "--exclude"])
def test_pattern_that_matches_nothing(message, flag):
    assert "nowhere*" in message(flag, "nowhere*", status=2)


def test_data_flags_that_do_not_suit_the_data(thinnet, message):
    assert "no table" in message("--label", "price", status=2)
    assert "no images" in thinnet(*PRUNE, "--steps", 1, "--augment", "flip").stderr


def test_unwritable_output_comes_before_the_model(message, folder):
    (folder / "net.onnx").unlink()
    assert "absent/out.onnx" in message("-o", "absent/out.onnx")


# Permissions would not stop root.
UNWRITABLE = "data.npz/below.npy"
ENDLESS = ("net.onnx", "--data", "data.npz", "--steps", 100_000_000)


@pytest.mark.parametrize(
    "call",
    [
        ("train", *ENDLESS, "-o"),
        ("train", *ENDLESS, "-o", "out.onnx", "--report"),
        ("train", *ENDLESS, "-o", "out.onnx", "--checkpoint"),
        ("train", *ENDLESS, "-o", "out.onnx", "--log-dir"),
        ("quantize", *ENDLESS, "-o", "out.onnx", "--encodings"),
        ("quantize", *ENDLESS, "-o", "out.onnx", "--log-dir"),
        ("lottery", *ENDLESS, "--rounds", 1, "-o"),
        ("lottery", *ENDLESS, "--rounds", 1, "-o", "rounds", "--checkpoint"),
        ("lottery", *ENDLESS, "--rounds", 1, "-o", "rounds", "--log-dir"),
        ("compress", "absent.onnx", "--data", "data.npz", "--max-drop", 1, "-o"),
        ("predict", "absent.onnx", "data.npz", "-o"),
    ],
    ids=lambda call: call[0] + call[-1],
)
def test_each_unwritable_path_comes_before_training(thinnet, folder, call):
    before = contents(folder)
    assert "data.npz" in thinnet(*call, UNWRITABLE, status=1).stderr.splitlines()[-1]
    assert before.items() <= contents(folder).items()


@pytest.mark.parametrize("logs", ["new.onnx", "./new.onnx", "new.onnx/", "new.onnx/logs"])
def test_the_logs_do_not_take_the_place_of_the_output(message, logs):
    assert "both name" in message("-o", "new.onnx", "--log-dir", logs, status=2)


def test_an_output_may_lie_in_a_folder_that_the_job_makes(thinnet, folder):
    job = "net.onnx", "--data", "data.npz", "--steps", 2
    thinnet("train", *job, "--log-dir", "run/", "-o", "run/net.onnx", "--checkpoint", "run/state")
    thinnet("lottery", *job, "--rounds", 0, "-o", "rounds", "--report", "rounds/all.html")
    assert {"run/net.onnx", "run/state", "rounds/all.html"} <= {
        str(path.relative_to(folder)) for path in contents(folder)
    }


def test_so_does_the_path_of_external_data(message, folder):
    (folder / "net.onnx").unlink()
    assert "both name" in message("--external-data", "--report", "out.onnx.data", status=2)
    assert "no external data" in message("--external-data", "-o", "/dev/null")
    (folder / "out.onnx.data").mkdir()
    assert "out.onnx.data" in message("--external-data")


def with_room(folder, room, *flags):
    """Gives the errors of a `prune` that cannot write more than `room` bytes to any file."""
    before = sorted(folder.rglob("*")), contents(folder)
    done = subprocess.run(
        [BUILD / "thinnet", *PRUNE, *flags],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        env={**os.environ, "TMPDIR": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and (sorted(folder.rglob("*")), contents(folder)) == before
    return done.stderr


@pytest.mark.parametrize(("room", "trains"), [(0, False), (1000, True)])
def test_a_full_disk(folder, room, trains):
    errors = with_room(folder, room, "--steps", "5")
    assert "cannot write out.onnx" in errors and ("training on" in errors) == trains


def test_a_finished_run_outlives_a_failed_write(thinnet, folder, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder))
    errors = thinnet(*PRUNE, "--steps", 5, "-o", "/dev/full", status=1).stderr
    (rescued,) = folder.glob("thinnet-*/*.onnx")
    assert "No space left" in errors and str(rescued) in errors
    thinnet(*PRUNE, "--steps", 5)
    assert rescued.read_bytes() == (folder / "out.onnx").read_bytes()


@pytest.mark.parametrize("flag", ["-o", "--report", "--checkpoint"])
@pytest.mark.parametrize("output", ["net.onnx", "./net.onnx", "link", "twin", "data.npz"])
def test_an_input_is_never_the_output(message, folder, flag, output):
    (folder / "link").symlink_to("net.onnx")
    (folder / "twin").hardlink_to("net.onnx")
    assert "is the input" in message(flag, output, status=2)


def test_nor_does_external_data_replace_one(message, folder):
    (folder / "out.onnx.data").symlink_to("data.npz")
    assert "is the input" in message("--external-data", status=2)


@pytest.mark.parametrize("output", ["old.onnx.data", "old.onnx"])
def test_nor_is_its_external_data(thinnet, message, folder, output):
    thinnet("train", "net.onnx", "--epochs", 0, "--external-data", "-o", "old.onnx")
    (folder / "old.onnx").replace("net.onnx")
    assert "old.onnx.data" in message("-o", output, "--external-data", status=2)


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_interrupting_the_bar_on_a_terminal(folder, sent, status):
    before = contents(folder)
    screen, terminal = pty.openpty()
    command = [BUILD / "thinnet", *PRUNE, "--steps", "100000000"]
    process = subprocess.Popen(command, stderr=terminal, env={**os.environ, "TERM": "xterm"})
    os.close(terminal)
    try:
        shown = b""
        while b" left" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(sent)
        assert process.wait(60) == status
    finally:
        process.kill()
        os.close(screen)
    bar = next(line for line in shown.split(b"\r") if b" left" in line)
    assert b"loss" in bar and b"sparsity" in bar
    (checkpoint,) = folder.glob("*.checkpoint")
    checkpoint.unlink()
    assert contents(folder) == before
