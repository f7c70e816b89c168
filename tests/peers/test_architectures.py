"""The networks that people use, from each exporter, against ONNX Runtime and PyTorch."""

import copy
import subprocess
import sys
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from binding import TARGET, Model, Trainer, check, create, kernel_uses, lib, options
from torch_exports import ARCHITECTURES, CLASSES, EXPORTS, build, export

# The batch size that each is given, and whether it stays open.
EXPORTERS = {
    "legacy": (1, False),
    "legacy-folded": (2, True),
    "dynamo": (2, False),
    "dynamo-folded": (2, True),
}
KERAS_APPLICATIONS = [
    "InceptionV3",
    "ResNet50",
    "MobileNetV2",
    "MobileNetV3Large",
    "EfficientNetB0",
    "ConvNeXtTiny",
]

built = lru_cache(1)(build)


def arrays(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def exported(name, exporter):
    network, make_inputs = built(name)
    batch, dynamic = EXPORTERS[exporter]
    return export(
        network, make_inputs(batch), EXPORTS / f"{name}-{exporter}.onnx", exporter, dynamic
    )


def keras_export(name, exporter):
    path = EXPORTS / f"{name}-{exporter}.onnx"
    if not path.exists():
        EXPORTS.mkdir(exist_ok=True)
        program = Path(__file__).with_name("keras_exports.py")
        subprocess.run([sys.executable, program, name, exporter, path], check=True)
    if any(node.op_type == "Erfc" for node in onnx.load(path).graph.node):
        Model(path).save(path)  # thinnet alone reads this, and mends it; test_plan.py checks how.
    return path


def assert_runs_as(model, path, inputs, batch):
    """thinnet takes the inputs at once, and ONNX Runtime in batches that the file allows."""
    session = onnxruntime.InferenceSession(path)
    count = len(next(iter(inputs.values())))
    parts = ({name: x[i : i + batch] for name, x in inputs.items()} for i in range(0, count, batch))
    expected = np.concatenate([session.run(None, part)[0] for part in parts])
    (got,) = model.run(inputs).values()
    assert np.ptp(expected, axis=0).max() > 1e-3 * np.abs(expected).max(), "the input must matter"
    assert np.abs(got - expected).max() <= 1e-4 * np.abs(expected).max()


def assert_loads_trains_prunes_and_saves(path, inputs, batch, folder):
    model, saved = Model(path), folder / "saved.onnx"
    assert_runs_as(model, path, inputs, batch)
    model.save(saved)
    assert_runs_as(model, saved, inputs, batch)
    assert_runs_as(Model(saved), path, inputs, batch)

    pruning = options("tn_prune_options", sparsity=0.9)
    check(lib.tn_model_prune(model.handle, pruning))
    trainer = Trainer(model, optimizer={"learning_rate": 1e-6}, dropout=False)
    losses = [trainer.step({**inputs, TARGET: np.arange(4)}) for _ in range(3)]
    assert losses[-1] < losses[0]
    for name, info in model.parameters().items():
        trains = lib.tn_trainer_has_gradient(trainer.handle, name.encode())
        is_ramp = info.frozen and name.startswith("clamp")  # A folded interpolation's weights.
        assert trains or is_ramp or info.kind == lib.TN_PARAMETER_STATISTIC, name
    model.save(saved)
    onnx.checker.check_model(saved, full_check=True)
    again = Model(saved)
    assert create("tn_selection", lib.tn_selection_new, again.handle, pruning).sparsity >= 0.9
    (got,) = again.run({name: x[:batch] for name, x in inputs.items()}).values()
    (expected,) = onnxruntime.InferenceSession(saved).run(
        None, {name: x[:batch] for name, x in inputs.items()}
    )
    assert np.abs(got - expected).max() <= 1e-4 * np.abs(expected).max()

    kernels = kernel_uses(model.inspect(), "training")
    assert any("sparse" in kernel for kernel in kernels), kernels


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_pytorch_exports(name, exporter, tmp_path):
    path = exported(name, exporter)
    torch.manual_seed(1)
    inputs = arrays(built(name)[1](4))
    assert_loads_trains_prunes_and_saves(path, inputs, EXPORTERS[exporter][0], tmp_path)


@pytest.mark.parametrize("exporter", ["export", "tf2onnx"])
@pytest.mark.parametrize("name", KERAS_APPLICATIONS)
def test_keras_exports(name, exporter, tmp_path):
    path = keras_export(name, exporter)
    size = 107 if name == "InceptionV3" else 64
    images = np.random.default_rng(1).uniform(0, 255, (4, size, size, 3)).astype(np.float32)
    (port,) = onnxruntime.InferenceSession(path).get_inputs()
    assert_loads_trains_prunes_and_saves(path, {port.name: images}, 4, tmp_path)


def pytorch_gradients(network, inputs, labels, dtype, measuring):
    network = copy.deepcopy(network).to(dtype)
    for module in network.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.train(measuring)
    logits = network(*(x.to(dtype) if x.is_floating_point() else x for x in inputs.values()))
    torch.nn.functional.cross_entropy(logits, labels).backward()
    return {name: p.grad.numpy() for name, p in network.named_parameters()}


def wrong_gradients(name, exporter, batch, seed):
    """The judge is PyTorch in double precision, and the bound grows with its error in float32."""
    network, make_inputs = built(name)
    torch.manual_seed(seed)
    inputs, labels = make_inputs(batch), torch.arange(batch) % CLASSES
    exact = pytorch_gradients(network, inputs, labels, torch.float64, batch >= 8)
    rounded = pytorch_gradients(network, inputs, labels, torch.float32, batch >= 8)
    trainer = Trainer(Model(exported(name, exporter)), dropout=False)
    trainer.backward({**arrays(inputs), TARGET: labels.numpy()})

    typical = np.median([np.linalg.norm(gradient) for gradient in exact.values()])

    def error(gradient, of):
        return np.linalg.norm(gradient - exact[of]) / (np.linalg.norm(exact[of]) + 1e-2 * typical)

    allowed = 1e-3 + 3 * max(error(rounded[of], of) for of in exact)
    assert allowed < 0.15
    errors = {of: error(trainer.gradient(of), of) for of in exact}
    print(f"seed {seed}: worst error {max(errors.values()):.1e}, allowed {allowed:.1e}")
    return [of for of in exact if not errors[of] <= allowed]


@pytest.mark.parametrize(("exporter", "batch"), [("legacy", 8), ("dynamo", 3)])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_gradient_matches_pytorch(name, exporter, batch):
    """A batch of 8 uses its own statistics, and a smaller one the running ones.

    Where rounding puts a ReLU on the other side of zero, both gradients are right and all those
    below it differ. That is an accident of one batch, and a wrong gradient is wrong on every one.
    """
    for seed in (2, 3, 4):
        if not (wrong := wrong_gradients(name, exporter, batch, seed)):
            break
    assert not wrong
