"""A simulation with AIMET's default configuration, saved by one process and tuned by another."""

import numpy as np
import pytest
import timm
import torch
from binding import Model, lib
from loading import Dataset, Loader
from onnx_files import session
from refining import job_5
from test_architectures import keras_export
from torch_exports import EXPORTS, export


@pytest.fixture
def wrap_and_tune(shared, tmp_path):
    def both(model, data, steps):
        simulation, tuned = tmp_path / "simulation.onnx", tmp_path / "tuned.onnx"
        config = shared / "aimet-configs" / "default_config.json"
        first = job_5("wrap", model, data, simulation, config)
        second = job_5("tune", simulation, data, tuned, steps)
        print(f"float {first['loaded']}, calibrated {first['saved']}, tuned {second['saved']}")
        assert second["loaded"] == first["saved"]
        wrapped = Model(simulation)
        kinds = [info.kind for info in wrapped.parameters().values()]
        assert kinds.count(lib.TN_PARAMETER_SCALE) == 53
        assert tuned.stat().st_size < 0.3 * simulation.stat().st_size
        return first["loaded"], first["saved"], second["saved"], tuned

    return both


def test_keras_resnet50(wrap_and_tune, tmp_path):
    images = np.random.default_rng(1).uniform(0, 255, (7, 64, 64, 3)).astype(np.float32)
    np.savez(tmp_path / "data.npz", x=images, y=np.arange(7))
    model = keras_export("ResNet50", "export")
    _, calibrated, after, tuned = wrap_and_tune(model, tmp_path / "data.npz", 28)
    assert after.loss < 0.8 * calibrated.loss
    runtime = session(tuned)
    (y,) = runtime.run(None, {runtime.get_inputs()[0].name: images})
    assert -np.log(np.diag(y)).mean() < 0.9 * calibrated.loss


def test_pretrained_resnet50_with_a_flowers_head(wrap_and_tune, thinnet, shared, tmp_path):
    network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    example = {"image": torch.zeros(1, 3, 160, 160)}
    pretrained = export(network, example, EXPORTS / "resnet50-a1.onnx", "legacy")
    headed, trained = tmp_path / "headed.onnx", tmp_path / "trained.onnx"
    thinnet("new", "--from", pretrained, "--layers", "gap,dense:5", "-o", headed)
    recipe = ["--preprocess", "imagenet", "--epochs", 3, "--batch", 16, "--lr", 0.01]
    recipe += ["--freeze", "conv1*", "--freeze", "bn1*", "--freeze", "layer*"]
    thinnet("train", headed, "--data", shared / "flowers", *recipe, "-o", trained)

    exact, _, after, tuned = wrap_and_tune(trained, shared / "flowers", 400)
    assert exact.accuracy > 0.8
    assert after.accuracy >= exact.accuracy - 0.02
    runtime = session(tuned)
    photos = Loader(Dataset(shared / "flowers" / "val"), Model(tuned), batch=1)
    right = [runtime.run(None, {"image": b["image"]})[0].argmax() == b["@target"] for b in photos]
    assert np.mean(right) >= exact.accuracy - 0.02
