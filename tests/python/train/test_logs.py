"""Logs, as TensorBoard's reader sees them."""

import json
import resource
import signal

import numpy as np
import pytest
from binding import ThinnetError, floats, lib
from event_files import read_events, read_scalars
from training import Loader, Network, Trainer, blobs

DATA = blobs(50)


def start(folder, **fields):
    model = Network((40,), "dense:32,relu,dense:4")
    trainer = Trainer(model, log_dir=str(folder), **fields)
    return trainer, Loader(model, DATA, batch=10, shuffle=True)


def assert_histogram(logged, values):
    values = np.float64(values).ravel()
    assert (logged.min, logged.max, logged.num) == (values.min(), values.max(), values.size)
    assert logged.sum == pytest.approx(values.sum())
    assert logged.sum_squares == pytest.approx((values**2).sum())
    assert list(logged.bucket) == list(np.histogram(values, [logged.min, *logged.bucket_limit])[0])


def test_ones_own_loop_logs_what_happened(tmp_path):
    folder = tmp_path / "made" / "here"
    trainer, _ = start(folder, optimizer={"learning_rate": 0.01}, log_gradients=True, log_every=2)
    trainer.prune(sparsity=0.5, begin_step=3, end_step=3)
    seen = {}
    for step in range(1, 7):
        mask = trainer.model.mask("fc1.weight")
        loss = trainer.backward(DATA)
        gradient = trainer.gradient("fc1.weight")[mask]
        trainer.call("update")
        seen[step] = (
            loss,
            trainer.state.batch.accuracy,
            gradient,
            trainer.model.values("fc1.weight"),
        )

    scalars, events = read_scalars(folder), read_events(folder)
    assert [step for step, _ in scalars["loss"]] == [2, 4, 6]
    for i, step in enumerate((2, 4, 6)):
        loss, accuracy, gradient, weights = seen[step]
        survivors = weights[weights != 0]
        expected = {
            "loss": loss,
            "accuracy": accuracy,
            "learning_rate": 0.01,
            "sparsity/fc1.weight": 0.5 * (step > 2),
            "threshold/fc1.weight": abs(survivors).min() * (step > 2),
            "sparsity/fc2.weight": 0,
        }
        assert {tag: scalars[tag][i][1] for tag in expected} == pytest.approx(expected)
        assert_histogram(events.Histograms("gradients/fc1.weight")[i].histogram_value, gradient)
        assert_histogram(events.Histograms("weights/fc1.weight")[i].histogram_value, survivors)
    assert len(events.Tags()["histograms"]) == 8


def test_fit_adds_epochs_and_validation(tmp_path):
    trainer, loader = start(tmp_path)
    result = trainer.fit(loader, epochs=5, validation=Loader(trainer.model, DATA))
    scalars = read_scalars(tmp_path)
    assert [step for step, _ in scalars["loss"]] == [*range(1, 11), 20, 25]
    assert [step for step, _ in scalars["epoch/accuracy"]] == [5, 10, 15, 20, 25]
    assert min(loss for _, loss in scalars["validation/loss"]) == pytest.approx(result.best.loss)
    assert not read_events(tmp_path).Tags()["histograms"]


def test_any_tag_and_any_number_stay_valid(tmp_path):
    trainer, _ = start(tmp_path)
    tags = [b'quote" \\ \n\t', "<b>层</b> 😀".encode(), b"\xff\xc0\xaf a\xe2\x82", b"x" * 70000]
    for tag, number in zip(tags, (np.nan, np.inf, 1e300, -1e-7), strict=True):
        trainer.call("log_scalar", tag, number)
    for name, values in {"some": [1, np.nan, -np.inf, 3], "same": [2, 2], "none": [np.nan]}.items():
        trainer.call("log_histogram", name.encode(), floats(np.float32(values)), len(values))
    assert read_scalars(tmp_path) == {
        tags[0].decode(): [(0, None)],
        tags[1].decode(): [(0, None)],
        "\ufffd\ufffd\ufffd a\ufffd\ufffd": [(0, None)],
        tags[3].decode(): [(0, float(np.float32(-1e-7)))],
    }
    events = read_events(tmp_path)
    assert_histogram(events.Histograms("some")[0].histogram_value, [1, 3])
    assert list(events.Histograms("same")[0].histogram_value.bucket) == [2]
    assert events.Histograms("none")[0].histogram_value.num == 0


def test_resuming_drops_only_its_own_later_points(tmp_path):
    def fit(folder, stop=None, **fields):
        trainer, loader = start(tmp_path / folder, log_every=1)
        trainer.fit(loader, lambda p: p.step == stop and lib.TN_ERROR_IO, epochs=3, **fields)

    kept = {"checkpoint": str(tmp_path / "c"), "checkpoint_every": 4, "resume": True}
    for stop in (3, 7):
        with pytest.raises(ThinnetError):
            fit("broken", stop, **kept)
    lines = tmp_path / "broken" / "scalars.jsonl"
    other = json.dumps({"run": "other", "step": 9, "tag": "loss", "value": 1}) + "\n"
    lines.write_text(lines.read_text() + other + '{"run":"cut sho')
    fit("broken", **kept)
    fit("whole")
    assert lines.read_text().count(other) == 1
    lines.write_text(lines.read_text().replace(other, ""))
    assert read_scalars(tmp_path / "broken") == read_scalars(tmp_path / "whole")


def test_a_failing_log_never_costs_the_run(tmp_path):
    trainer, loader = start(tmp_path, log_every=1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        steps = trainer.fit(loader, epochs=4).steps
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert steps == 20
    assert sum("without logs" in line for line in trainer.model.context.messages) == 1
    assert [json.loads(line) for line in (tmp_path / "scalars.jsonl").read_text().splitlines()]


def test_a_folder_that_cannot_be_made_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ThinnetError, match="a file has that name"):
        start(tmp_path / "file" / "logs")
