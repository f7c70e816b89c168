"""The networks in PyTorch. As a program, `NETWORK PATH` exports one."""

import sys
from typing import Any

import torch
from torch import nn

from .cases import NETWORKS, Network
from .samples import draw_inputs


class Logits(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.inner(input_ids=input_ids, attention_mask=attention_mask).logits


class LastStep(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, features: int, units: int, classes: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(features, units, batch_first=True)
        self.head = nn.Linear(units, classes)

    def forward(self, steps: torch.Tensor) -> Any:
        return self.head(self.lstm(steps)[0][:, -1])


def conv_block(inputs: int, outputs: int) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1)
    return [conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True), nn.MaxPool2d(2)]


def classifier(*widths: int) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten(), nn.Linear(widths[0], widths[1])]
    for i in range(2, len(widths)):
        layers += [nn.ReLU(inplace=True), nn.Linear(widths[i - 1], widths[i])]
    return layers


# The libraries are imported late, so that a network is charged only for the memory of its own.
def distilbert() -> nn.Module:
    import transformers

    config = transformers.DistilBertConfig(
        dropout=0.0, attention_dropout=0.0, seq_classif_dropout=0.0
    )
    return Logits(transformers.DistilBertForSequenceClassification(config))


def from_timm(name: str) -> nn.Module:
    import timm

    return timm.create_model(name, pretrained=True)


def from_torchvision(network: Network) -> nn.Module:
    from torchvision import models

    if network.name == "inception-v3":
        return models.inception_v3(aux_logits=False, init_weights=False, dropout=0)
    if network.name == "mobilenet-v2":
        return models.mobilenet_v2(dropout=0)
    model = models.get_model(network.name.replace("-", ""), num_classes=network.classes)
    if network.name == "resnet-18":
        model.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        model.maxpool = nn.Identity()
    return model


def build(network: Network) -> nn.Module:
    if network.name == "lenet-300-100":
        return nn.Sequential(*classifier(784, 300, 100, 10))
    if network.name == "small-cnn":
        return nn.Sequential(*conv_block(1, 32), *conv_block(32, 64), *classifier(3136, 128, 10))
    if network.name == "lstm-256":
        return LastStep(network.input_shape[-1], 256, network.classes)
    if network.name == "distilbert":
        return distilbert()
    return from_timm(network.pretrained) if network.pretrained else from_torchvision(network)


def condition(model: nn.Module, example: tuple[torch.Tensor, ...]) -> None:
    """Gives an untrained network the value ranges of a trained one, so that outputs compare."""
    for name, parameter in model.named_parameters():
        if name.endswith("bn3.weight"):  # At full strength, residual branches amplify rounding.
            parameter.data /= 4
        if parameter.ndim == 1:  # The exporter would merge equal tensors.
            parameter.data += 0.01 * torch.randn_like(parameter)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        model.train()(*example)


def export(network: Network, path: str) -> None:
    torch.manual_seed(0)
    model, inputs = build(network), draw_inputs(network, 2)
    if network.vocabulary:  # Or the trace would leave the mask out.
        inputs["attention_mask"][1, -1] = 0
    example = tuple(map(torch.from_numpy, inputs.values()))
    if not network.pretrained:
        condition(model, example)
    torch.onnx.export(
        model.eval(),
        example,
        path,
        dynamo=False,
        do_constant_folding=bool(network.vocabulary),  # It would fold batch norm too.
        input_names=list(inputs),
        output_names=["logits"],
        dynamic_axes={name: {0: "batch"} for name in (*inputs, "logits")},
    )


if __name__ == "__main__":
    export(NETWORKS[sys.argv[1]], sys.argv[2])
