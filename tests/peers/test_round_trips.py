"""Models go from their framework into thinnet, are pruned, and get their weights back."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from binding import ROOT
from torch_exports import CLASSES, build

import thinnet as tn


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3", "distilbert"])
def test_pytorch(name):
    module, make_inputs = build(name)
    inputs, example = make_inputs(16), make_inputs(2)
    before = {key: tensor.clone() for key, tensor in module.state_dict().items()}
    model = tn.from_torch(module.train(), example if name == "distilbert" else example["image"])
    assert module.training

    data = torch.utils.data.TensorDataset(*inputs.values(), torch.arange(16) % CLASSES)
    trainer = tn.Trainer(model, tn.Adam(1e-4), steps=4)
    trainer.prune(0.6)
    trainer.fit(torch.utils.data.DataLoader(data, batch_size=8, shuffle=True), epochs=2)
    assert model.copy_weights_to(module) == []

    expected = module.eval()(*inputs.values())
    scale = expected.abs().max().item()
    np.testing.assert_allclose(model(*inputs.values()), expected.detach(), atol=1e-4 * scale)
    after = module.state_dict()
    assert not [k for k in before if "running" in k and torch.equal(before[k], after[k])]
    assert max((p == 0).float().mean() for p in module.parameters()) >= 0.6


def test_what_cannot_be_placed_is_named():
    layers = [torch.nn.Linear(8, 32), torch.nn.BatchNorm1d(32), torch.nn.ReLU()]
    module = torch.nn.Sequential(*layers, torch.nn.Linear(32, 2))
    model = tn.from_torch(module, torch.zeros(2, 8))
    model.parameters["3.bias"].values = [5, 5]
    tn.fold_batch_norm(model)
    tn.prune(model, tn.Pruning(0.5, pattern="channels"))
    with pytest.raises(tn.MismatchError, match=r"(?s)0\.weight: it is \(16, 8\).*1\.running_var"):
        model.copy_weights_to(module)
    assert {"3.weight", "3.bias"} <= set(model.copy_weights_to(module, strict=False))
    assert module[3].bias[0] != 5


@pytest.mark.parametrize("name", ["keras_round_trip.py", "keras_training.py"])
def test_keras(name):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    subprocess.run([sys.executable, Path(__file__).with_name(name)], check=True, env=environment)
