"""Files that earlier releases wrote still open whole. A failure here is never the files' fault."""

import shutil

import numpy as np
import onnx
import pytest
import released_files as jobs
from numpy.testing import assert_allclose, assert_array_equal

import thinnet as tn


@pytest.fixture(params=sorted(jobs.RELEASED.iterdir()), ids=lambda path: path.name)
def folder(request, tmp_path):
    """A copy, since resuming writes."""
    return shutil.copytree(request.param, tmp_path / "copy")


def expected(folder, part):
    with np.load(folder / "expected.npz") as stored:
        return {key.split("|")[1]: stored[key] for key in stored if key.startswith(f"{part}|")}


def assert_recorded(found, recorded, atol=0):
    assert found.keys() == recorded.keys() and recorded
    for name, wanted in recorded.items():
        if wanted.dtype.kind == "f":
            assert_allclose(found[name], wanted, rtol=1e-5, atol=atol, err_msg=name)
        else:
            assert_array_equal(found[name], wanted, name)


def test_this_release_has_its_files():
    assert (jobs.RELEASED / tn.__version__).is_dir()


@pytest.mark.parametrize("form", jobs.FORMS)
def test_a_model(folder, form):
    model = jobs.load(folder, form)
    assert_recorded(jobs.state_of(model), expected(folder, form))
    assert model.classes == ["red", "grün", "青"]
    assert model.preprocess.std == pytest.approx((0.229, 0.224, 0.225))
    assert model.preprocess.crop == 0.875
    weight = model.parameters["fc1.weight"]
    assert weight.clusters == 8 and weight.survivors <= 0.3 * weight.values.size

    # The outputs are ONNX Runtime's. Another order of sums may tip a rounding of six bits.
    output = expected(folder, f"{form} run")["output"]
    errors = np.abs(tn.predict(model, jobs.pixels_of(folder)) - output) / np.ptp(output)
    assert np.median(errors) < 1e-4
    assert errors.max() < (0.04 if tn.quantizers(model) else 1e-4)


def test_long_names_come_back_from_their_aliases(folder):
    assert max(len(node.name) for node in onnx.load(folder / "aliases_packed.onnx").graph.node) < 9
    layer = jobs.load(folder, "aliases_packed").parameters["fc1.weight"].layer
    assert layer.startswith("/backbone/stages/") and layer.endswith("/branch/fc1")


def test_a_checkpoint_of_ones_own_loop(folder):
    trainer, loader = jobs.own_loop(folder)
    trainer.load_checkpoint(folder / "loop.checkpoint", loader)
    assert trainer.state.step == jobs.SAVED_STEP and trainer.state.pruning
    assert_recorded(jobs.state_of(trainer.model), expected(folder, "loop"))
    updated = jobs.update_with_known_gradients(trainer, loader)
    assert_recorded(updated, expected(folder, "loop update"), atol=1e-7)
    trainer.fit(loader)
    assert trainer.state.step == 20 and trainer.state.sparsity == pytest.approx(0.8, abs=0.01)


def test_a_checkpoint_of_fit(folder):
    model, result = jobs.fit_with_channels(folder)
    assert model.parameters["conv1.weight"].shape == (4, 3, 3, 3)
    assert_recorded(jobs.state_of(model), expected(folder, "fit"))
    best = {"best_step": result.best_step, "loss": result.best.loss}
    assert_recorded(best, expected(folder, "fit result"))
    longer = jobs.fit_with_channels(folder, steps=15)[1]
    assert longer.steps == 15 and longer.best.loss <= result.best.loss


def test_a_lotterys_folder(folder):
    *kept, added = jobs.lottery_rounds(folder, 3)
    for finished in kept:
        assert not finished.trained
        assert_recorded(jobs.state_of(finished.model), expected(folder, f"round {finished.index}"))
    assert added.trained and added.remaining == 0.25


@pytest.mark.parametrize(
    "call",
    [
        "prune --sparsity 0.5 --end-step 4 --steps 9 --checkpoint prune.checkpoint",
        "quantize --steps 9 --checkpoint quantize.checkpoint",
        "lottery --rounds 2 --steps 6",
    ],
)
def test_the_first_releases_commands_resume(thinnet, tmp_path, monkeypatch, call):
    """They held no samples out, and took the model's fixed DFT for learned. Their runs had 6 steps,
    and the lottery 1 round."""
    shutil.copytree(jobs.RELEASED / "0.1.0" / "commands", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    command, *flags = call.split()
    flags += "--data", "data.npz", "--resume", "-o", command
    said = [thinnet(command, "net.onnx", *flags).stderr for _ in range(2)]
    if command == "lottery":
        assert [each.count("from an earlier run") for each in said] == [2, 3]
    else:
        assert "going on from step 6" in said[0] and "going on from step 9" in said[1]
