"""Training of recurrent layers against PyTorch's."""

import io

import numpy as np
import onnx
import pytest
import torch
from binding import Model, lib
from torch import nn
from torch.nn import functional
from training import Trainer, all_values, blobs

BATCHES = [blobs(16, (12, 20), classes=5, seed=seed) for seed in range(10)]


class Classifier(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layers = layer(20, 24, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(48, 5)

    def forward(self, x):
        return self.head(self.layers(x)[0].mean(1))


@pytest.mark.filterwarnings("ignore")  # The exporter's, about its own tracing.
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_ten_steps_give_pytorchs_weights(layer):
    """Without constant folding the file has PyTorch's own parameters, and reorders their gates."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    module, file = Classifier(layer), io.BytesIO()
    example = (torch.zeros(1, 12, 20),)
    torch.onnx.export(
        module, example, file, input_names=["input"], dynamo=False, do_constant_folding=False
    )
    model = Model(onnx.load_from_string(file.getvalue()), threads=2)
    start, optimizer = all_values(model), torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)
    trainer = Trainer(model, {"kind": lib.TN_OPTIMIZER_SGD, "learning_rate": 0.1, "momentum": 0.9})
    for batch in BATCHES:
        inputs, labels = map(torch.from_numpy, batch.values())
        optimizer.zero_grad()
        loss = functional.cross_entropy(module(inputs), labels)
        loss.backward()
        optimizer.step()
        assert trainer.step(batch) == pytest.approx(loss.item(), rel=1e-4)
    ours, theirs = all_values(model), module.state_dict()
    assert ours.keys() == theirs.keys()
    for name, wanted in theirs.items():
        error, moved = (np.linalg.norm(x - wanted.numpy()) for x in (ours[name], start[name]))
        assert error <= 1e-3 * moved, name
