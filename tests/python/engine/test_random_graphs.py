"""Random graphs are run, saved, pruned and quantized, with ONNX Runtime as the judge of each step.

THINNET_TEST_SEEDS=2000 tries that many graphs.
"""

import os

import numpy as np
import onnxruntime
import pytest
from binding import Model, check, lib, options
from channel_support import groups, mask, prune, remove
from flow_graphs import flow_network, initializers_of
from onnx import numpy_helper
from onnx_files import checked_save, session
from random_graphs import tangled_network
from training import Loader

SAMPLES = 6
# The bits of weights and of activations, and how far they may move the outputs.
WIDTHS = [(8, 8, 0.15), (8, 8, 0.15), (4, 32, 0.7), (16, 16, 0.001)]


class Trial:
    def __init__(self, network, seed, folder):
        self.random = np.random.default_rng(seed)
        self.proto, self.path = network(seed), folder / "saved.onnx"
        self.model = Model(self.proto, threads=1 + seed % 2)
        dims = self.proto.graph.input[0].type.tensor_type.shape.dim[1:]
        shape = [SAMPLES, *(dim.dim_value for dim in dims)]
        self.x = self.random.standard_normal(shape, np.float32)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def in_runtime(self, proto):
        """All outputs, in a row for each sample."""
        runtime = session(proto)
        return np.vstack([rows(runtime.run(None, {"x": sample[None]})) for sample in self.x])

    def in_thinnet(self, model):
        return rows(model.run({"x": self.x}).values())

    def assert_all_give(self, expected, tolerance, **saving):
        """The model, its file in ONNX Runtime, and that file loaded again."""
        saved = checked_save(self.model, self.path, **saving)
        assert distance(self.in_thinnet(self.model), expected) < tolerance
        assert distance(self.in_runtime(saved), expected) < tolerance
        assert distance(self.in_thinnet(Model(self.path, threads=1)), expected) < tolerance


def rows(outputs):
    return np.hstack([output.reshape(len(output), -1) for output in outputs])


def distance(got, expected):
    assert got.shape == expected.shape
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def check_pruning(trial):
    """The judge is the original graph, with zeros where the masks have them."""
    fields = trial.pick({}, {"scope": lib.TN_PRUNE_GLOBAL}, {"pattern": lib.TN_PRUNE_BLOCKS})
    sparsity = trial.pick(0.3, 0.6, 0.9)
    prune(trial.model, sparsity=sparsity, include=["*"], **fields)
    kinds = lib.TN_PARAMETER_WEIGHT, lib.TN_PARAMETER_EMBEDDING
    weights = [info for info in trial.model.parameters().values() if info.kind in kinds]
    if "scope" in fields:
        assert lib.tn_model_sparsity(trial.model.handle) >= sparsity
    else:  # A layer keeps its last weight, or its last block.
        last = 4 if fields else 1
        assert all(0 < w.survivors <= max((1 - sparsity) * w.count + 1e-9, last) for w in weights)
    for tensor in initializers_of(trial.proto.graph):
        if tensor.name in trial.model.parameters():
            masked = numpy_helper.to_array(tensor) * trial.model.mask(tensor.name)
            tensor.CopyFrom(numpy_helper.from_array(masked, tensor.name))
    trial.assert_all_give(trial.in_runtime(trial.proto), 1e-4, packed=trial.pick(False, True))


def check_channel_removal(trial):
    """The judge is the original graph, with the same channels masked."""
    fields = {"sparsity": trial.pick(0.3, 0.6), "channel_multiple": trial.pick(1, 4)}
    if all(pinned for _, pinned in groups(trial.model, **fields).values()):
        return
    masked = Model(trial.proto, threads=1)
    mask(masked, **fields)
    remove(trial.model, **fields)
    trial.assert_all_give(trial.in_runtime(checked_save(masked, trial.path)), 1e-4)
    trial.proto = checked_save(trial.model, trial.path)


def check_quantization(trial):
    """Sums in another order may round to the next integer, which is less than all rounding does."""
    floats = trial.in_runtime(trial.proto)
    bits, activation_bits, most_noise = trial.pick(*WIDTHS)
    calibration = options("tn_calibration_options", scheme=lib.TN_SCHEME_MIN_MAX)
    chosen = options(
        "tn_quantize_options",
        weight_bits=bits,
        activation_bits=activation_bits,
        per_tensor=trial.pick(False, False, True),
        calibration=calibration,
    )
    loader = Loader(trial.model, {"x": trial.x}, batch=4)
    check(lib.tn_model_quantize(trial.model.handle, loader.handle, chosen))
    expected = trial.in_runtime(checked_save(trial.model, trial.path))
    onnxruntime.InferenceSession(trial.path)  # Its fusions must take the file too.
    noise = distance(expected, floats)
    assert noise < most_noise and lib.tn_model_quantizer_count(trial.model.handle)
    tolerance = 1e-4 if activation_bits == 32 else 1e-4 + noise
    trial.assert_all_give(expected, tolerance, packed=trial.pick(False, True))


@pytest.mark.parametrize("seed", range(int(os.environ.get("THINNET_TEST_SEEDS", 60))))
@pytest.mark.parametrize("network", [tangled_network, flow_network])
def test_a_random_graph_agrees_with_onnx_runtime(network, seed, tmp_path):
    trial = Trial(network, seed, tmp_path)
    trial.assert_all_give(trial.in_runtime(trial.proto), 1e-4)
    if trial.pick(False, True):
        check_channel_removal(trial)
    if trial.pick(False, True):
        check_pruning(trial)
    check_quantization(trial)
