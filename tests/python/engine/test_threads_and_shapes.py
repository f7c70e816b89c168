"""Sequences of changing length, and threads under the limits and forks that deployments have."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from binding import ROOT
from onnx_files import normal, parse, session

import thinnet as tn

CORES = len(os.sched_getaffinity(0))
WIDTH = 96

ENCODER = """
(int64[N, L] ids) => (float[N, L, 96] y) {
    shape = Shape<start = 1>(ids)
    places = Slice(positions, zero, shape, zero)
    words = Gather(table, ids)
    x = Add(words, places)
    q = MatMul(x, wq)
    k = MatMul(x, wk)
    kt = Transpose<perm = [0, 2, 1]>(k)
    scores = MatMul(q, kt)
    odds = Sigmoid(scores)
    mixed = MatMul(odds, x)
    normed = LayerNormalization(mixed, gain)
    up = MatMul(normed, w1)
    active = Relu(up)
    y = MatMul(active, w2)
}"""


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("form", ["dense", "pruned", "quantized", "pruned and quantized"])
def test_a_length_gets_the_same_answer_whatever_came_before(form, threads, tmp_path):
    sizes = {"wq": (WIDTH, WIDTH), "wk": (WIDTH, WIDTH), "w1": (WIDTH, 400), "w2": (400, WIDTH)}
    proto = parse(
        ENCODER,
        table=normal(50, WIDTH),
        positions=normal(150, WIDTH),
        gain=normal(WIDTH),
        zero=np.zeros(1, np.int64),
        **{name: normal(*size) / 10 for name, size in sizes.items()},
    )
    random, context = np.random.default_rng(0), tn.Context(threads=threads)
    model = tn.load(proto.SerializeToString(), context=context)
    if "pruned" in form:
        tn.prune(model, 0.9)
    if "quantized" in form:
        tn.quantize(model, {"ids": random.integers(50, size=(64, 40))}, activation_bits=8)
    model.save(path := tmp_path / "encoder.onnx")
    model, runtime = tn.load(path, context=context), session(path)
    for length in random.permutation([1, 2, 7, 8, 9, 17, 33, 40, 57, 64, 65, 100, 150] * 2):
        ids = random.integers(50, size=(random.integers(1, 3), length))
        y, (expected,) = model(ids), runtime.run(None, {"ids": ids})
        assert y.tobytes() == tn.load(path, context=context)(ids).tobytes()
        error = np.linalg.norm(y - expected) / np.linalg.norm(expected)
        assert error < (0.02 if "quantized" in form else 1e-5)


def python(program, **variables):
    """Runs it in a process whose OpenMP settings are only those given."""
    kept = {name: text for name, text in os.environ.items() if "OMP_" not in name}
    preamble = """
        import numpy as np, thinnet as tn
        random = np.random.default_rng(0)
        x, y = random.random((64, 1, 28, 28), np.float32), random.integers(10, size=64)

        def trained(threads=2):
            model = tn.new("small-cnn", context=tn.Context(threads=threads))
            tn.prune(model, tn.Pruning(0.9, include="conv*"))
            trainer = tn.Trainer(model, tn.SGD(0.01))
            for _ in range(2):
                trainer.step((x, y))
            return model
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(preamble) + textwrap.dedent(program)],
        env=kept | variables | {"PYTHONPATH": str(ROOT / "python")},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("variables", "most"),
    [
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "1,4"}, 1),
        ({"OMP_THREAD_LIMIT": "1", "OMP_NUM_THREADS": "2"}, 1),
        ({"OMP_NUM_THREADS": "4000"}, CORES),
        ({"OMP_NUM_THREADS": "many"}, CORES),
        ({"OMP_PROC_BIND": "true"}, CORES),
    ],
)
def test_the_default_thread_count_heeds_openmps_limits(variables, most):
    program = "print(tn.Context().threads)"
    assert int(python(program, **variables)) == min(most, int(python(program)))


def test_the_default_thread_count_heeds_the_allowed_cores():
    program = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(tn.Context().threads)
    """
    assert python(program) == "1"


@pytest.mark.parametrize("variables", [{"OMP_THREAD_LIMIT": "1"}, {"OMP_DYNAMIC": "true"}])
def test_openmps_limits_do_not_change_what_training_gives(variables):
    program = "print(trained()(x).tobytes().hex())"
    assert python(program, **variables) == python(program)


def test_the_child_of_a_fork_runs_and_trains_as_its_parent_does():
    program = """
        import multiprocessing
        model = trained()
        expected = model(x).tobytes()

        def work(_):
            return model(x).tobytes() == trained()(x).tobytes() == expected

        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(work, range(2)), work(0))
    """
    assert python(program) == "[True, True] True"


def test_a_fork_may_come_while_other_threads_schedule_and_run():
    program = """
        import os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        model, going = trained(), True
        expected = trained()(x[:3]).tobytes()

        def keep_busy():
            while going:
                other = tn.new("small-cnn")
                for size in np.random.randint(1, 64, 4):
                    other(x[:size]), model(x[:size])

        threads = [threading.Thread(target=keep_busy) for _ in range(2)]
        for thread in threads:
            thread.start()
        statuses = set()
        for _ in range(20):
            if (child := os.fork()) == 0:
                os._exit(model(x[:3]).tobytes() != expected or len(model(x[:20])) != 20)
            statuses.add(os.waitpid(child, 0)[1])
        print(statuses, all(thread.is_alive() for thread in threads))
        going = False
    """
    assert python(program) == "{0} True"


def test_there_is_one_pool_and_its_idle_threads_sleep():
    """Threads that spin for long starve a second job on the same cores."""
    program = """
        import os, time
        from pathlib import Path

        def others():
            return [t for t in Path("/proc/self/task").iterdir() if t.name != str(os.getpid())]

        def states():
            return [(t / "stat").read_text().rpartition(")")[2].split()[0] for t in others()]

        trained(threads=3)(x)
        while set(states()) != {"S"}:
            time.sleep(0.01)
        print(len(others()))
    """
    assert python(program, OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="active") == "2"


def test_a_pinned_caller_does_not_pin_the_pool():
    program = """
        import os, threading, time
        cores = os.sched_getaffinity(0)

        def pinned():
            os.sched_setaffinity(0, [min(cores)])
            trained()

        thread = threading.Thread(target=pinned)
        thread.start()
        thread.join()
        while len(tasks := os.listdir("/proc/self/task")) > 2:
            time.sleep(0.01)
        print([os.sched_getaffinity(int(task)) == cores for task in tasks])
    """
    assert python(program, OPENBLAS_NUM_THREADS="1") == "[True, True]"
