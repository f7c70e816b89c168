"""Removing attention heads, in each spelling, against ONNX Runtime on the masked model."""

import numpy as np
import onnxruntime
import pytest
from attention_graphs import HEADS, SPELLINGS, WIDTH, inputs_for, transformer
from binding import Model
from channel_support import assert_removal_matches_masking, groups, heads, remove
from onnx_files import session
from training import Loader


def assert_same_at_other_sizes(source, thin, folder):
    """With all of ONNX Runtime's fusions, too."""
    fused = onnxruntime.InferenceSession(folder / "thin.onnx", providers=["CPUExecutionProvider"])
    masked = session(folder / "masked.onnx")
    for batch, length in (1, 1), (1, 7), (4, HEADS):
        inputs = inputs_for(source, batch, length)
        expected = masked.run(None, inputs)
        for outputs in fused.run(None, inputs), thin.run(inputs).values():
            for got, wanted in zip(outputs, expected, strict=True):
                np.testing.assert_allclose(got, wanted, atol=1e-4)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_layers_lose_different_numbers_of_heads(spelling, tmp_path):
    source, count = transformer(spelling, spelling), SPELLINGS[spelling]
    first, second = heads(Model(source))
    assert heads(Model(source)) == {first: count, second: count}
    targets = {first: 1 / count, second: (count - 1) / count}
    thin, _ = assert_removal_matches_masking(
        source, inputs_for(source, 2, 5), tmp_path, sparsity=0.5, targets=targets
    )
    assert_same_at_other_sizes(source, thin, tmp_path)
    assert groups(thin)[first][0] * count == WIDTH * (count - 1) or count == 2
    shapes = [tuple(info.shape.dims[0:2]) for info in thin.parameters().values()]
    assert (WIDTH // count, WIDTH) in shapes
    assert shapes.count((WIDTH, 16)) >= 4  # Both halves of the gated units.


@pytest.mark.parametrize("seed", range(10))
def test_mixed_spellings_shrink_twice(seed, tmp_path):
    random = np.random.default_rng(seed)
    source = transformer(*random.choice([s for s in SPELLINGS if "grouped" not in s], 3), seed=seed)
    once = Model(source)
    remove(once, sparsity=0.15)
    once.save(tmp_path / "once.onnx")
    thin, _ = assert_removal_matches_masking(
        tmp_path / "once.onnx", inputs_for(source, 2, 5), tmp_path, sparsity=0.4
    )
    assert list(heads(once).values()) == [5] * 3
    assert list(heads(thin).values()) == [3] * 3
    assert_same_at_other_sizes(source, thin, tmp_path)


@pytest.mark.parametrize(
    ("spelling", "reason"), [("with_cache", "of the model"), ("averaged", "ReduceMean")]
)
def test_heads_that_show_outside_stay(spelling, reason, tmp_path):
    source = transformer(spelling)
    assert not heads(Model(source))
    channels, pinned = next(iter(groups(Model(source)).values()))
    assert channels == WIDTH
    assert reason in pinned
    assert_removal_matches_masking(source, inputs_for(source, 2, 5), tmp_path, sparsity=0.5)


def test_the_channel_multiple_is_not_for_heads():
    model = Model(transformer("bert"))
    remove(model, sparsity=0.1, channel_multiple=16)
    assert list(heads(model).values()) == [HEADS - 1]


@pytest.mark.parametrize("with_data", [False, True])
def test_weights_with_an_axis_of_heads(with_data, tmp_path):
    source = transformer("keras")
    data = inputs_for(source, 8, 5)
    thin, _ = assert_removal_matches_masking(
        source, data, tmp_path, lambda model: {"calibration": with_data and Loader(model, data)}
    )
    ((name, count),) = heads(thin).items()
    assert (count, groups(thin)[name][0]) == (HEADS // 2, WIDTH // 2)
    assert_same_at_other_sizes(source, thin, tmp_path)


def test_an_input_without_a_batch_does_not_fix_that_of_the_others(tmp_path):
    source = transformer("bart")
    source.graph.input[1].type.tensor_type.shape.dim[0].dim_value = 1
    thin, _ = assert_removal_matches_masking(source, inputs_for(source, 2, 5), tmp_path)
    assert list(heads(thin).values()) == [HEADS // 2]
    assert_same_at_other_sizes(source, thin, tmp_path)
