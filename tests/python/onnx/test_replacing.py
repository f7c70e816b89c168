"""A path holds one whole model at every moment, whoever else writes and wherever a kill falls.

The programs run a system call at a time, in an order that the test chooses.
"""

import itertools
import os
import random
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from binding import BUILD, Model
from cli_support import save_graph
from onnx.helper import make_node

OUT = Path("out/m.onnx")
PAIR = ["m.onnx", "m.onnx.data"]
X = np.ones((1, 32), np.float32)


@pytest.fixture(scope="module")
def preload(tmp_path_factory):
    library = tmp_path_factory.mktemp("stepping") / "stepping.so"
    source = Path(__file__).with_name("stepping.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", source, "-o", library], check=True)
    return library


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    """Model k gives k * k * k, with a factor in the graph's file and two in the external data."""
    monkeypatch.chdir(tmp_path)
    OUT.parent.mkdir()
    np.save("x.npy", X)
    for k in 2, 3, 5:
        nodes = [make_node("MatMul", ["x", "a"], ["h"]), make_node("MatMul", ["h", "b"], ["g"])]
        nodes.append(make_node("Mul", ["g", "c"], ["y"]))
        square = np.full((32, 32), k / 32, np.float32)
        ports = {"x": ["n", 32]}, {"y": ["n", 32]}
        save_graph(f"{k}.onnx", nodes, *ports, a=square, b=square, c=np.float32(k))


class Stepper:
    def __init__(self, arguments, environment):
        command = [BUILD / "thinnet", *map(str, arguments), "--threads", "1", "-q"]
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        self.wait()

    def wait(self):
        event = os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self.runs = event.si_code == os.CLD_STOPPED
        assert self.runs or self.process.wait() == 0

    def step(self, count=10_000):
        """Whether there are steps left."""
        for _ in range(count):
            if self.runs:
                self.process.send_signal(signal.SIGCONT)
                self.wait()
        return self.runs

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.runs = False


@pytest.fixture(params=[{}, {"WITHOUT_TMPFILE": "1"}], ids=["nameless", "named"])
def start(preload, request):
    started = []
    environment = os.environ | request.param | {"LD_PRELOAD": str(preload)}

    def program(*arguments):
        started.append(Stepper(arguments, environment))
        return started[-1]

    yield program
    for stepper in started:
        stepper.kill()


def saving(k, external=True):
    return "train", f"{k}.onnx", "--epochs", 0, "-o", OUT, *["--external-data"] * external


def which_model(output):
    (k,) = (k for k in (2, 3, 5) if np.all(output == k**3))
    return k


def model_at_the_path():
    onnx.checker.check_model(OUT, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return which_model(onnxruntime.InferenceSession(OUT, options).run(None, {"x": X})[0])


def begin_with(k, external=True):
    for file in OUT.parent.iterdir():
        file.unlink()
    if k:
        Model(f"{k}.onnx").save(OUT, external_data=external)


def files():
    return sorted(os.listdir(OUT.parent))


@pytest.mark.parametrize(
    ("old", "was_external", "external"),
    [(2, True, True), (2, False, True), (2, True, False), (None, False, True)],
)
def test_a_kill_at_each_call(start, old, was_external, external):
    seen = set()
    for steps in itertools.count():
        begin_with(old, was_external)
        writer = start(*saving(3, external))
        if not writer.step(steps):
            break
        writer.kill()
        seen.add(model_at_the_path() if OUT.exists() else None)
        start(*saving(5, external)).step()
        assert (model_at_the_path(), files()) == (5, PAIR)
    assert (seen, model_at_the_path(), files()) == ({old, 3}, 3, PAIR)


@pytest.mark.parametrize("seed", range(8))
def test_writers_in_any_order(start, seed):
    """Some are killed, so that others find what they left."""
    draw = random.Random(seed)
    begin_with(2)
    waiting = [saving(draw.choice([2, 3, 5]), draw.random() < 0.8) for _ in range(6)]
    writers = []
    while waiting or writers:
        while waiting and len(writers) < 3:
            writers.append(start(*waiting.pop()))
        writer = draw.choice(writers)
        writer.step(draw.randint(1, 4))
        if draw.random() < 0.03:
            writer.kill()
        writers = [writer for writer in writers if writer.runs]
        model_at_the_path()
    start(*saving(3)).step()
    assert model_at_the_path() == 3
    assert [name for name in files() if not name.endswith(".tmp")] == PAIR


def test_a_reader_never_pairs_one_model_with_the_weights_of_another(start):
    seen = set()
    for steps in itertools.count():
        begin_with(2)
        reader = start("predict", OUT, "x.npy", "-o", "y.npy")
        if not reader.step(steps):
            break
        Model("3.onnx").save(OUT, external_data=True)
        reader.step()
        seen.add(which_model(np.load("y.npy")))
    assert seen == {2, 3}


def test_the_interim_copy_is_as_private_as_the_data(start):
    begin_with(2)
    for file in OUT.parent.iterdir():
        file.chmod(0o600)
    writer, modes = start(*saving(3)), {}
    while writer.step(1):
        modes |= {file.name: file.stat().st_mode & 0o777 for file in OUT.parent.glob("m.*")}
    assert len(modes) == 3 and set(modes.values()) == {0o600}
