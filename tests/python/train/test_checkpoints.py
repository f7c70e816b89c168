"""Checkpoints: a run that goes on from one ends on the same bytes as an unbroken run."""

import struct
import zlib
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from binding import TARGET, Batch, ThinnetError, check, create, ffi, lib, options
from training import Loader, Network, Trainer, all_values, blobs, custom_sgd, same_values

DATA = blobs(50)
# The more a network learns of DATA, the worse it does on this.
CONTRARY = DATA | {TARGET: (DATA[TARGET] + 1) % 4}
LAYERS = "dense:32,bn,relu,dropout:0.2,dense:4"


def quantize(model, scale=0.05):
    """A learned range on the first weight, and a fixed one on the input."""
    for tensor, kind in (("fc1.weight", lib.TN_RANGE_LEARNED), ("input", lib.TN_RANGE_FIXED)):
        scales = ffi.new("float[]", [scale])
        chosen = options("tn_quantizer", symmetry=lib.TN_SYMMETRIC, range=kind, scale=scales)
        check(lib.tn_model_set_quantizer(model.handle, tensor.encode(), chosen))


def cluster(model):
    check(lib.tn_model_cluster(model.handle, options("tn_cluster_options", clusters=5)))


class Run:
    def __init__(self, layers=LAYERS, data=DATA, batch=10, prepare=None, sparsity=0.8, **fields):
        self.model = Network((40,), layers, fields.pop("threads", 1), fields.pop("weights", 0))
        if prepare:
            prepare(self.model)
        pattern = fields.pop("pattern", lib.TN_PRUNE_UNSTRUCTURED)
        self.trainer = Trainer(self.model, **fields)
        if sparsity:
            self.trainer.prune(sparsity=sparsity, pattern=pattern)
        self.loader = Loader(self.model, data, batch=batch, shuffle=True)

    def fit(self, cancel_at=None, **fields):
        """`cancel_at` counts the calls of the callback."""
        self.events = []

        def watch(p):
            self.events.append((p.event, p.step, p.epoch, p.loss, bool(p.validation)))
            return len(self.events) == cancel_at and lib.TN_CANCELLED

        fields = {"epochs": 4} | fields
        if "checkpoint" in fields:
            fields["checkpoint"] = str(fields["checkpoint"])
        if fields.get("patience"):
            fields["validation"] = Loader(self.model, CONTRARY)
        try:
            return self.trainer.fit(self.loader, watch, **fields)
        except ThinnetError as error:
            if error.status != lib.TN_CANCELLED:
                raise

    def steps(self, steps):
        batch = ffi.new("const tn_batch **")
        for _ in range(steps):
            while lib.tn_loader_next(self.loader.handle, batch) == lib.TN_END:
                pass
            self.trainer.call("step", batch[0], ffi.NULL)

    def save(self, path):
        check(lib.tn_checkpoint_save(self.trainer.handle, self.loader.handle, bytes(path)))

    def load(self, path):
        check(lib.tn_checkpoint_load(self.trainer.handle, self.loader.handle, bytes(path)))

    def same_as(self, other):
        return same_values(all_values(self.model), all_values(other.model))


SETUPS = {
    "adam": ({}, {}),
    "two threads": ({"threads": 2}, {"accumulate": 2}),
    "custom optimizer": ({"optimizer": custom_sgd(0.9)}, {}),
    "clusters": ({"prepare": cluster}, {}),
    "channels": ({"pattern": lib.TN_PRUNE_CHANNELS, "sparsity": 0.5}, {}),
    "blocks": ({"pattern": lib.TN_PRUNE_BLOCKS}, {}),
    "quantizers": ({"prepare": quantize, "sparsity": 0}, {}),
    "early stopping": ({"sparsity": 0}, {"patience": 3, "validate_every": 2, "epochs": 20}),
}


@pytest.mark.parametrize("name", SETUPS)
def test_a_fit_goes_on_from_any_call_of_its_callback(name, tmp_path):
    setup, fields = SETUPS[name]
    whole = Run(**setup)
    expected = whole.fit(**fields)
    assert expected.stopped_early == ("patience" in fields)
    for stop in range(1, len(whole.events) + 1, 1 if "patience" in fields else 3):
        kept = fields | {"checkpoint": tmp_path / f"{stop}", "checkpoint_every": -1, "resume": True}
        first, second = Run(**setup), Run(**setup)
        assert first.fit(stop, **kept) is None
        result = second.fit(**kept)
        assert first.events + second.events == whole.events
        assert (result.steps, result.best_step) == (expected.steps, expected.best_step)
        assert second.same_as(whole)


@pytest.mark.parametrize("stop", [0, 3, 5])
def test_a_loader_that_cancels_leaves_a_checkpoint_too(stop, tmp_path):
    def fit(cancel_at=None, **fields):
        run, batch, served = Run(), Batch(CONTRARY), count()

        @ffi.callback("tn_status(uint64_t, size_t, const tn_batch **, void *)")
        def get(_epoch, _index, out, _):
            out[0] = batch.handle
            return lib.TN_CANCELLED if next(served) == cancel_at else lib.TN_OK

        table = options("tn_custom_loader", get=get, batch=50, batch_count=2)
        run.loader = SimpleNamespace(
            handle=create("tn_loader", lib.tn_loader_new_custom, run.model.context.handle, table)
        )
        return run, run.fit(validation=run.loader, validate_first=True, restore_best=True, **fields)

    kept = {"checkpoint": tmp_path / "c", "checkpoint_every": -1, "resume": True}
    assert fit(stop, **kept)[1] is None and (tmp_path / "c").exists()
    (resumed, result), (whole, expected) = fit(**kept), fit()
    assert resumed.same_as(whole) and result.best_step == expected.best_step


def test_ones_own_loop_goes_on_and_can_go_back(tmp_path):
    def start(scale):
        return Run(steps=20, prepare=lambda model: (cluster(model), quantize(model, scale)))

    whole, other = start(0.05), start(0.07)
    whole.steps(7)
    check(lib.tn_model_set_frozen(whole.model.handle, b"fc2*", True))
    whole.save(tmp_path / "c")
    whole.steps(13)
    other.load(tmp_path / "c")
    other.steps(13)
    assert other.same_as(whole)
    other.load(tmp_path / "c")
    assert other.trainer.state.step == 7 and not other.same_as(whole)
    other.steps(13)
    assert other.same_as(whole)


def test_the_loss_that_the_first_batch_chose_is_kept(tmp_path):
    whole, other = (Run("dense:8,relu,dense:1", sparsity=0) for _ in range(2))
    inputs = {"input": DATA["input"][:2]}
    whole.trainer.step(inputs | {TARGET: np.float32([[0.5], [3]])})
    whole.save(tmp_path / "c")
    other.load(tmp_path / "c")
    looks_binary = inputs | {TARGET: np.float32([[0], [1]])}
    assert other.trainer.step(looks_binary) == whole.trainer.step(looks_binary)


def test_a_run_can_be_made_longer_but_not_shorter(tmp_path):
    setup = {"sparsity": 0, "optimizer": {"learning_rate": 0.01}}
    kept = {"checkpoint": tmp_path / "c", "resume": True, "epochs": 0}
    whole, longer = Run(**setup), Run(**setup)
    whole.fit()
    Run(**setup).fit(steps=7, **kept)
    assert longer.fit(steps=20, **kept).steps == 20 and longer.same_as(whole)
    with pytest.raises(ThinnetError, match="20 steps, and this one 7"):
        Run(**setup).fit(steps=7, **kept)


@pytest.mark.parametrize(
    ("setup", "fields", "reason"),
    [
        ({"layers": LAYERS.replace("32", "33")}, {}, "network"),
        ({"weights": 1}, {}, "starting weights"),
        ({"seed": 5}, {}, "seed was 0, and is 5"),
        ({"optimizer": {"kind": lib.TN_OPTIMIZER_SGD}}, {}, "optimizer was adam, and is sgd"),
        ({"optimizer": {"learning_rate": 0.1}}, {}, "rate was automatic, and is 0.1"),
        ({"loss": {"label_smoothing": 0.1}}, {}, "loss"),
        ({"sparsity": 0.5}, {}, "sparsity was 0.8, and is 0.5"),
        ({"prepare": cluster}, {}, "clusters was 0, and is 5"),
        ({"batch": 5}, {}, "at batch 10, and is 50 samples at batch 5"),
        ({"data": CONTRARY}, {}, "content or preprocessing of the training data"),
        ({}, {"patience": 2}, "patience"),
    ],
)
def test_another_run_is_refused_with_the_reason(setup, fields, reason, tmp_path):
    path = tmp_path / "c"
    Run().fit(5, checkpoint=path)
    before, run = path.read_bytes(), Run(**setup)
    with pytest.raises(ThinnetError, match=f"of another run: its .*{reason}") as error:
        run.fit(checkpoint=path, resume=True, **fields)
    assert error.value.status == lib.TN_ERROR_MISMATCH
    assert path.read_bytes() == before and run.same_as(Run(**setup))


def sealed(body):
    return body + struct.pack("<Q", zlib.crc32(body))


def test_damage_is_refused_and_changes_nothing(tmp_path):
    path, run, untouched = tmp_path / "c", Run(steps=20), Run(steps=20)
    saver = Run(steps=20)
    saver.steps(5)
    saver.save(path)
    good, random = path.read_bytes(), np.random.default_rng(0)
    cases = [(b"", "not a thinnet checkpoint"), (good + b"x", "checksum")]
    cases += [(good[:size], "cut short") for size in (8, 23, 24, 1000, len(good) - 1)]
    for at in random.integers(16, len(good), 20):
        cases.append((good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :], "checksum"))
    cases += [
        (sealed(good[:8] + struct.pack("<Q", 2) + good[16:-8]), "format version 2"),
        (sealed(good[:-8] + struct.pack("<8sQ", b"FUTURE", 0)), 'section "FUTURE"'),
        (sealed(good[:-8].replace(b"WEIGHTS", b"weights")), 'no section "WEIGHTS"'),
        (sealed(good[:-16]), "runs past its end"),
    ]
    for content, reason in cases:
        path.write_bytes(content)
        with pytest.raises(ThinnetError, match=f"{path}.*{reason}"):
            run.load(path)
    assert run.same_as(untouched) and run.trainer.state.step == 0
    path.write_bytes(sealed(good[:-8] + struct.pack("<8sQ8x", b"future", 8)))
    run.load(path)
    assert run.same_as(saver)


def test_no_earlier_file_is_lost(tmp_path):
    path = tmp_path / "c"
    path.write_text("notes")
    with pytest.raises(ThinnetError, match="is not a checkpoint"):
        Run().fit(checkpoint=path)
    assert path.read_text() == "notes"
    path.unlink()
    Run().fit(5, checkpoint=path)
    first = path.read_bytes()
    Run().fit(checkpoint=path)
    assert (tmp_path / "c.old").read_bytes() == first != path.read_bytes()


def test_a_checkpoint_that_cannot_be_written_does_not_cost_the_run(tmp_path):
    folder, run = tmp_path / "folder", Run()
    folder.mkdir()

    def watch(progress):
        if (progress.event, progress.step) == (lib.TN_FIT_STEP, 2):
            folder.rename(tmp_path / "gone")

    fields = {"checkpoint": str(folder / "c"), "checkpoint_every": 1}
    assert run.trainer.fit(run.loader, watch, epochs=2, **fields).steps == 10
    assert sum("goes on without" in line for line in run.model.context.messages) == 1
