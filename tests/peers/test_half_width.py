"""Half the channels of real architectures, from each exporter, against the masked model."""

import numpy as np
import onnxruntime
import pytest
import torch
from channel_support import assert_removal_matches_masking, parameter_count
from test_architectures import EXPORTERS, KERAS_APPLICATIONS, arrays, built, exported, keras_export
from torch_exports import ARCHITECTURES

# Halving both sides of every layer leaves a quarter. Where a normalization across the channels
# pins the main stream, only the feed-forward layers and the heads shrink.
MOST_KEPT = {"convnext": 0.6, "ConvNeXtTiny": 0.6, "vit": 0.65, "distilbert": 0.75, "unet1d": 0.5}


def assert_halves(name, path, inputs, folder):
    thin, masked = assert_removal_matches_masking(path, inputs, folder, sparsity=0.5)
    assert parameter_count(thin) <= MOST_KEPT.get(name, 0.3) * parameter_count(masked)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_pytorch_exports(name, exporter, tmp_path):
    path = exported(name, exporter)
    torch.manual_seed(1)
    assert_halves(name, path, arrays(built(name)[1](EXPORTERS[exporter][0])), tmp_path)


@pytest.mark.parametrize("exporter", ["export", "tf2onnx"])
@pytest.mark.parametrize("name", KERAS_APPLICATIONS)
def test_keras_exports(name, exporter, tmp_path):
    path = keras_export(name, exporter)
    (port,) = onnxruntime.InferenceSession(path).get_inputs()
    images = np.random.default_rng(1).uniform(0, 255, (2, *port.shape[1:])).astype(np.float32)
    assert_halves(name, path, {port.name: images}, tmp_path)
