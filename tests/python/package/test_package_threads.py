"""Threads in Python: runs of one model overlap, and any other sharing waits or raises."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice

import numpy as np
import onnxruntime
import pytest
from binding import ROOT
from PIL import Image
from pixel_models import pixels, save_classifier

import thinnet as tn
from thinnet import _claims, _native, _network

LAYERS = "dense:64,bn,relu,dense:32,relu,dense:4"
CONTEXT = tn.Context(threads=1)
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(128, 40)).astype(np.float32), RANDOM.integers(4, size=128)
BATCH = X[:16], Y[:16]
LIMIT = 60  # Seconds, after which a test has hung.


def fresh(seed=0):
    return tn.new(LAYERS, [40], seed=seed, context=CONTEXT)


def weights(model):
    return {name: parameter.values.tobytes() for name, parameter in model.parameters.items()}


@pytest.fixture
def start():
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit


def until(condition):
    deadline = time.monotonic() + LIMIT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def waiters():
    return sum(not claim.is_held for claim in _claims.live_claims())


@pytest.fixture
def paused_fit(start, monkeypatch):
    """Another thread stands in the middle of a fit for as long as the block lasts."""
    monkeypatch.setattr(_claims, "PATIENCE", LIMIT)

    @contextmanager
    def paused(trainer, data=(X, Y)):
        inside, go_on = threading.Event(), threading.Event()

        def pause(_progress):
            inside.set()
            assert go_on.wait(LIMIT)

        fit = start(trainer.fit, data, steps=3, callbacks=[pause])
        try:
            until(lambda: inside.is_set() or fit.done())
            yield
        finally:
            go_on.set()
            fit.result(LIMIT)

    return paused


def test_a_teacher_that_is_added_later_is_claimed_too(paused_fit, start):
    teacher, trainer = fresh(1), tn.Trainer(fresh())
    trainer.add_loss(tn.Loss(teacher=teacher))
    with paused_fit(trainer):
        cut = start(teacher.cut)
        until(lambda: waiters() or cut.done())
        assert not cut.done()
    cut.result(LIMIT)


USES = {
    "run": lambda o: o["model"](X),
    "predict": lambda o: tn.predict(o["model"], X),
    "read": lambda o: o["model"].parameters,
    "save": lambda o: o["model"].save(o["folder"] / "saved.onnx"),
    "prune": lambda o: tn.prune(o["model"], 0.5),
    "new trainer": lambda o: tn.Trainer(o["model"]),
    "as a teacher": lambda o: tn.Trainer(fresh(), loss=tn.Loss(teacher=o["model"])),
    "as the other of two": lambda o: tn.compare(fresh(), o["model"], X),
    "step": lambda o: o["trainer"].step(BATCH),
    "state": lambda o: o["trainer"].state,
    "teacher": lambda o: o["teacher"].cut(),
    "loader": lambda o: list(o["loader"]),
    "data set": lambda o: o["dataset"].cut_validation(),
}


@pytest.mark.parametrize("use", USES)
def test_all_that_a_fit_uses_waits_for_its_end(use, paused_fit, start, tmp_path):
    model, teacher, dataset = fresh(), fresh(1), tn.Dataset((X, Y), context=CONTEXT)
    trainer = tn.Trainer(model, loss=tn.Loss(teacher=teacher))
    loader = dataset.loader(model, batch=16)
    objects = {"model": model, "teacher": teacher, "trainer": trainer, "folder": tmp_path}
    with paused_fit(trainer, loader):
        used = start(USES[use], objects | {"dataset": dataset, "loader": loader})
        until(lambda: waiters() or used.done())
        assert not used.done()
    used.result(LIMIT)


def test_other_objects_do_not_wait(paused_fit):
    with paused_fit(tn.Trainer(fresh())):
        assert tn.Trainer(fresh()).fit((X, Y), steps=2).steps == 2


def test_a_run_that_waited_sees_the_trained_weights(paused_fit, start):
    model = fresh()
    with paused_fit(tn.Trainer(model)):
        answer = start(model, X)
        until(waiters)
    np.testing.assert_array_equal(answer.result(LIMIT), model(X))


@pytest.mark.parametrize("run", [lambda m: m(X), lambda m: tn.predict(m, X, batch=16)])
def test_answers_come_from_before_a_change_or_after_it(run, start):
    model, done = fresh(), threading.Event()
    states = [tn.Snapshot(model)]
    expected = [run(model).tobytes()]
    tn.prune(model, 0.9)
    states.append(tn.Snapshot(model))
    expected.append(run(model).tobytes())

    def answer():
        seen = set()
        while not done.is_set():
            seen.add(run(model).tobytes())
        return seen

    answers = start(answer)
    try:
        for turn in range(100):
            model.restore(states[turn % 2])
            time.sleep(0.0005)
    finally:
        done.set()
    assert answers.result(LIMIT) == set(expected)


def test_readers_survive_edits_of_the_graph(start):
    model, done = fresh(), threading.Event()

    def read():
        while not done.is_set():
            assert model(X).shape in ((128, 4), (128, 32))
            assert model.inputs[0].shape == (None, 40)
            for parameter in model.parameters.values():
                with suppress(tn.ArgumentError):  # It was cut off meanwhile.
                    assert np.isfinite(parameter.values).all()

    reader = start(read)
    try:
        for _ in range(50):
            model.cut()
            model.add_layers("dense:4")
    finally:
        done.set()
    reader.result(LIMIT)


def test_steps_from_four_threads_equal_those_from_one(start):
    shared, alone = tn.Trainer(fresh(), tn.SGD(0.01)), tn.Trainer(fresh(), tn.SGD(0.01))
    steps = [start(shared.step, BATCH) for _ in range(60)]
    losses = [alone.step(BATCH) for _ in range(60)]
    assert sorted(step.result(LIMIT) for step in steps) == sorted(losses)
    assert weights(shared.model) == weights(alone.model)


def test_backward_never_takes_another_threads_forward(start):
    trainer = tn.Trainer(fresh())
    trainer.forward(BATCH)
    start(trainer.forward, (X[16:32], Y[16:32])).result(LIMIT)
    with pytest.raises(tn.BusyError, match="forward"):
        trainer.backward()
    trainer.forward(BATCH)
    start(trainer.step, BATCH).result(LIMIT)
    with pytest.raises(tn.Error):
        trainer.backward()


def test_a_pass_may_be_handed_to_another_thread(start):
    trainer = tn.Trainer(fresh())
    trainer.forward(BATCH)
    start(trainer.backward).result(LIMIT)
    assert trainer.gradients()


def test_an_epoch_is_whole_or_an_error(start):
    loader = tn.Dataset((X, Y), context=CONTEXT).loader(fresh(), batch=16, shuffle=False)
    epoch = iter(loader)
    handed_over = [next(epoch), start(next, epoch).result(LIMIT), *epoch]
    np.testing.assert_array_equal(np.concatenate([b[tn.TARGET] for b in handed_over]), Y)

    epoch = iter(loader)
    next(epoch)
    assert len(start(list, loader).result(LIMIT)) == 8
    with pytest.raises(tn.BusyError, match="a loader of its own"):
        next(epoch)


def test_a_callback_uses_the_model_while_others_wait(start):
    model, answers, others = fresh(), [], []

    def look(_progress):
        if not others:
            others.append(start(model.freeze))
            until(waiters)
        answers.append(tn.predict(model, X))

    tn.Trainer(model).fit([BATCH], steps=3, callbacks=[look])
    others[0].result(LIMIT)
    np.testing.assert_array_equal(answers[-1], tn.predict(model, X))


def test_a_callback_that_waits_for_another_thread_gets_an_error(start, monkeypatch):
    monkeypatch.setattr(_claims, "PATIENCE", 0.05)
    model = fresh()
    with pytest.raises(tn.BusyError, match="use it in the callback itself"):
        tn.Trainer(model).fit([BATCH], callbacks=[lambda _: start(model, X).result(LIMIT)])
    assert start(model, X).result(LIMIT).shape == (128, 4)


def test_callbacks_that_wait_for_each_other_get_an_error(start, monkeypatch):
    monkeypatch.setattr(_claims, "PATIENCE", LIMIT)
    models, both = [fresh(), fresh()], threading.Barrier(2)

    def fit(own, other):
        def cross(progress):
            if progress.event == "step":
                both.wait(LIMIT)
                other(X)

        tn.Trainer(own).fit([BATCH], steps=1, callbacks=[cross])

    fits = [start(fit, *models), start(fit, *models[::-1])]
    errors = [error for one in fits if (error := one.exception(LIMIT))]
    assert errors
    assert all("waits for something that this one is using" in str(error) for error in errors)


def test_a_collected_trainer_is_freed_after_the_fit_that_holds_its_model(paused_fit):
    model = fresh()
    gc.collect()
    old = tn.Trainer(model, loss=tn.Loss(teacher=fresh(1)))
    old.step(BATCH)
    with paused_fit(tn.Trainer(model)):
        handles = len(_native.resources)
        del old
        gc.collect()
        assert len(_native.resources) == handles
        assert [resource.kind for resource in _claims.garbage.values()] == ["trainer"]
    model(X)
    assert not _claims.garbage


def test_ctrl_c_ends_a_wait(paused_fit, start, ctrl_c):
    model = fresh()

    def interrupt():
        until(waiters)
        os.kill(os.getpid(), signal.SIGINT)

    with paused_fit(tn.Trainer(model)):
        for call in (lambda: model(X), lambda: tn.prune(model, 0.5)):
            start(interrupt)
            with pytest.raises(KeyboardInterrupt):
                call()
    assert model.sparsity == 0


def test_an_interrupt_at_any_moment_leaves_nothing_claimed():
    model = fresh()
    gc.collect()  # A finalizer would swallow the exception.
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in RANDOM.uniform(1e-6, 1e-4, 3000):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    assert model.metadata("absent") is None and model.sparsity == 0
            except KeyboardInterrupt:
                assert not _claims.live_claims()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def holds_in_child(condition):
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(LIMIT)
        try:
            os._exit(0 if condition() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_refuses_only_what_was_being_changed(paused_fit, start):
    training, reading, inside, go_on = fresh(), fresh(), threading.Event(), threading.Event()
    expected = reading(X)

    def read():
        with _native.reading(reading._handle):
            inside.set()
            go_on.wait(LIMIT)

    def in_child():
        with pytest.raises(tn.BusyError, match="forked"):
            training(X)
        reading.freeze()
        return np.array_equal(reading(X), expected)

    start(read)
    with paused_fit(tn.Trainer(training)):
        inside.wait(LIMIT)
        held = holds_in_child(in_child)
        go_on.set()
    assert held


def test_the_interpreter_ends_while_a_daemon_thread_trains():
    program = """
import threading, numpy as np, thinnet as tn
model, inside = tn.new("dense:4", [8], context=tn.Context(threads=1)), threading.Event()
old, batch = tn.Trainer(model), (np.ones((4, 8), np.float32), np.zeros(4, np.int64))
settings = {"steps": 10**9, "callbacks": [lambda _: inside.set()]}
threading.Thread(target=tn.Trainer(model).fit, args=[[batch]], kwargs=settings, daemon=True).start()
inside.wait()
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    call = [sys.executable, "-c", program]
    done = subprocess.run(call, env=environment, capture_output=True, text=True, timeout=LIMIT)
    assert (done.returncode, done.stderr) == (0, "")


def test_lent_memory_cannot_be_read_without_a_claim():
    model = fresh()
    with pytest.raises(AssertionError, match="inside a claim"):
        _native.lib.tn_model_input(model._handle, 0)


def test_four_threads_get_onnx_runtimes_answers_and_the_bytes_of_one(start, tmp_path):
    model = fresh()
    tn.prune(model, 0.9)
    model.save(tmp_path / "net.onnx")
    runtime = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    inputs = [X[i : i + 1 + i % 7] for i in range(100)]
    expected = [model(x) for x in inputs]
    for x, y in zip(inputs, expected, strict=True):
        np.testing.assert_allclose(y, runtime.run(None, {model.inputs[0].name: x})[0], atol=1e-5)

    def answer(run):
        return [run(x).tobytes() for x in inputs * 3]

    ways = model, model, lambda x: tn.predict(model, x), lambda x: tn.predict(model, [x])
    for answers in [start(answer, way) for way in ways]:
        assert answers.result(LIMIT) == [y.tobytes() for y in expected * 3]


@pytest.mark.parametrize(
    "run", [lambda model, x: model(x), lambda model, x: tn.predict(model, [x])]
)
def test_runs_overlap(run, start, monkeypatch):
    """No thread copies its outputs until all four have run."""
    model, inputs, all_four = fresh(), np.split(X, 4), threading.Barrier(4)
    expected, copy_batch = [model(x) for x in inputs], _network.copy_batch

    def copy_late(batch):
        all_four.wait(LIMIT)
        return copy_batch(batch)

    monkeypatch.setattr(_network, "copy_batch", copy_late)
    answers = [start(run, model, x) for x in inputs]
    np.testing.assert_array_equal([answer.result(LIMIT) for answer in answers], expected)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("taken", [0, 1, 2])
def test_a_forked_child_goes_on_with_a_loader_of_photos(taken, tmp_path):
    """They take long enough to decode for the fork to come in the middle of a batch."""
    for i in range(24):
        (tmp_path / str(i % 2)).mkdir(exist_ok=True)
        photo = np.random.default_rng(i).integers(256, size=(300, 300, 3), dtype=np.uint8)
        Image.fromarray(photo).save(tmp_path / str(i % 2) / f"{i}.jpg")
    context = tn.Context(threads=3)
    model = tn.new("flatten,dense:2", [3, 8, 8], context=context)
    dataset, name = tn.Dataset(tmp_path, context=context), model.inputs[0].name

    def read(batches):
        return [batch[name].tobytes() for batch in batches]

    def begin():
        epoch = iter(dataset.loader(model, batch=6, shuffle=False))
        read(islice(epoch, taken))
        return epoch

    expected = read(begin())
    unused, used = [begin()], begin()

    def in_child():
        unused.clear()
        gc.collect()
        return read(used) == read(begin()) == expected

    assert holds_in_child(in_child)
    assert read(used) == expected


@pytest.mark.parametrize("kind", ["floats", "bytes", "flags", "configured"])
def test_predict_has_the_model_alone_only_to_store_something(kind, start, tmp_path):
    """Bytes that are all 0 or 1 are not scaled, which the model then has to store."""
    model = tn.load(save_classifier(tmp_path / "m.onnx", "unit"), context=CONTEXT)
    x = pixels(6)[0]
    x = {"floats": x / np.float32(255), "flags": x % 2}.get(kind, x)
    if kind == "configured":
        (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.5}')
    stores = kind in ("flags", "configured")

    with _native.reading(model._handle):
        first = start(tn.predict, model, x)
        until(lambda: waiters() or first.done())
        assert first.done() != stores
        assert model.metadata("thinnet.preprocess") is None
    expected = first.result(LIMIT)
    assert (model.metadata("thinnet.preprocess") is not None) == stores
    with _native.reading(model._handle):
        np.testing.assert_array_equal(start(tn.predict, model, x).result(LIMIT), expected)


def test_predict_keeps_what_earlier_runs_left(start):
    """A thread's outputs are dropped only with the prepared weights."""
    model, lib, ffi = fresh(), _native.lib, _native.ffi
    inputs, outputs = _native.create("tn_batch", lib.tn_batch_new), ffi.new("const tn_batch **")
    shape, data = {"rank": 2, "dims": X.shape}, ffi.from_buffer(X)
    tensor = ffi.new("tn_tensor *", {"dtype": lib.TN_FLOAT32, "shape": shape, "data": data})
    _native.check(lib.tn_batch_set(inputs, model.inputs[0].name.encode(), tensor))
    _native.check(lib.tn_model_run(model._handle, inputs, outputs))
    before = _network.copy_batch(outputs[0])
    start(tn.predict, model, X[:3]).result(LIMIT)
    np.testing.assert_equal(_network.copy_batch(outputs[0]), before)
