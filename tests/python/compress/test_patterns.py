"""Block and N:M masks against NumPy, in every layout that a weight may have."""

import numpy as np
import pytest
from binding import Model, ThinnetError, lib
from channel_support import prune, pruning
from cli_support import initializers, write_blobs
from onnx_files import parse
from training import Network, Trainer, blobs, weight_names

OUT, IN = 7, 10
VECTOR, IMAGE = f"float[N, {IN}] x", f"float[N, {IN}, 4, 4] x"
# The input, the nodes, the weight's shape, and the axes that give [output, taps..., input].
LAYOUTS = {
    "gemm": (VECTOR, "y = Gemm<transB = 1>(x, w)", (OUT, IN), (0, 1)),
    "matmul": (VECTOR, "y = MatMul(x, w)", (IN, OUT), (1, 0)),
    "transposed": (VECTOR, "t = Transpose(w) y = MatMul(x, t)", (OUT, IN), (0, 1)),
    "left": (VECTOR, "t = Transpose(x) y = MatMul(w, t)", (OUT, IN), (0, 1)),
    "einsum": (VECTOR, 'y = Einsum<equation = "bi,io->bo">(x, w)', (IN, OUT), (1, 0)),
    "conv": (IMAGE, "y = Conv(x, w)", (OUT, IN, 3, 2), (0, 2, 3, 1)),
    "keras": (
        IMAGE,
        "t = Transpose<perm = [3, 2, 0, 1]>(w) y = Conv(x, t)",
        (3, 2, IN, OUT),
        (3, 0, 1, 2),
    ),
    "deconv": (IMAGE, "y = ConvTranspose(x, w)", (IN, OUT, 3, 2), (1, 2, 3, 0)),
}


def pruned(layout, **fields):
    """The magnitudes before and the mask after, as [output, tap, input]."""
    port, nodes, shape, axes = LAYOUTS[layout]
    model = Model(parse(f"({port}) => (float[] y) {{{nodes}}}", w=shape), threads=1)
    magnitudes = abs(model.values("w"))
    prune(model, include=["w"], **fields)
    return (a.transpose(axes).reshape(OUT, -1, IN) for a in (magnitudes, model.mask("w")))


def blocks(shape, outputs, inputs):
    for o in range(0, shape[0], outputs):
        for tap in range(shape[1]):
            for i in range(0, shape[2], inputs):
                yield np.s_[o : o + outputs, tap, i : i + inputs]


@pytest.mark.parametrize(("outputs", "inputs"), [(1, 4), (4, 1), (3, 3)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_blocks_of_least_mean_magnitude_go(layout, outputs, inputs):
    magnitudes, mask = pruned(
        layout,
        pattern=lib.TN_PRUNE_BLOCKS,
        block_outputs=outputs,
        block_inputs=inputs,
        sparsity=0.6,
    )
    expected = np.ones_like(mask)
    for block in sorted(blocks(mask.shape, outputs, inputs), key=lambda b: magnitudes[b].mean()):
        if (~expected).mean() < 0.6:
            expected[block] = False
    np.testing.assert_array_equal(mask, expected)


@pytest.mark.parametrize(("n", "m"), [(2, 4), (1, 3), (3, 8)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_n_largest_of_every_m_inputs_stay(layout, n, m):
    magnitudes, mask = pruned(layout, pattern=lib.TN_PRUNE_N_OF_M, n=n, m=m)
    for block in blocks(mask.shape, 1, m):
        ranks = np.argsort(np.argsort(-magnitudes[block][0]))
        np.testing.assert_array_equal(mask[block][0], ranks < n)


def network():
    model = Network((40,), "dense:48,relu,dense:64,relu,dense:4")
    return model, weight_names(model)[:2]


def kept_of_four(model, name):
    return model.mask(name).reshape(-1, 4).sum(1)


@pytest.mark.parametrize("scope", [lib.TN_PRUNE_PER_LAYER, lib.TN_PRUNE_GLOBAL])
@pytest.mark.parametrize(
    ("pattern", "on_the_way", "at_last"),
    [(lib.TN_PRUNE_BLOCKS, {0, 4}, {0, 4}), (lib.TN_PRUNE_N_OF_M, {2, 3, 4}, {2})],
)
def test_patterns_follow_the_schedule(pattern, on_the_way, at_last, scope):
    model, names = network()
    trainer = Trainer(model)
    trainer.prune(pattern=pattern, scope=scope, end_step=8, frequency=2)
    for step in range(1, 11):
        trainer.step(blobs(8))
        due = 0.5 * (1 - (1 - min(step // 2 * 2, 8) / 8) ** 3)
        kept = np.concatenate([kept_of_four(model, name) for name in names])
        assert due <= 1 - kept.mean() / 4 < due + 0.003
        assert set(kept) <= on_the_way and trainer.state.pruning == (step < 8)
    assert set(kept) == at_last


@pytest.mark.parametrize("pattern", [lib.TN_PRUNE_BLOCKS, lib.TN_PRUNE_N_OF_M])
def test_earlier_zeros_stay_and_do_not_pass_for_the_pattern(pattern):
    model, (name, _) = network()
    prune(model, sparsity=0.55)
    before = model.mask(name)
    prune(model, pattern=pattern)
    assert not (model.mask(name) & ~before).any()
    kept = kept_of_four(model, name)
    assert (kept == 0).mean() == 0.5 if pattern == lib.TN_PRUNE_BLOCKS else kept.max() == 2


def test_global_blocks_leave_a_faint_layer_some():
    model, names = network()
    model.set_values(names[0], model.values(names[0]) * 1e-4)
    prune(model, pattern=lib.TN_PRUNE_BLOCKS, scope=lib.TN_PRUNE_GLOBAL, sparsity=0.8)
    kept = [kept_of_four(model, name) for name in names]
    assert kept[0].mean() > 0.2 and set(np.concatenate(kept)) == {0, 4}
    assert 0.8 <= 1 - np.concatenate(kept).mean() / 4 < 0.803


PATTERNS = {
    "weights": {},
    "1:1024": {"pattern": lib.TN_PRUNE_N_OF_M, "n": 1, "m": 1024},
    **{
        f"{o}x{i}": {"pattern": lib.TN_PRUNE_BLOCKS, "block_outputs": o, "block_inputs": i}
        for o, i in [(128, 128), (32, 32), (47, 39), (1, 1024), (1024, 1)]
    },
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("scope", [lib.TN_PRUNE_PER_LAYER, lib.TN_PRUNE_GLOBAL])
@pytest.mark.parametrize("sparsity", [0.01, 0.5, 0.9, 0.99999])
@pytest.mark.parametrize("gradually", [False, True])
def test_no_layer_is_erased(pattern, scope, sparsity, gradually):
    model = Network((40,), "dense:48,relu,dense:130,relu,dense:130,relu,dense:4")
    fields = {"scope": scope, "sparsity": sparsity, "include": ["*"], **PATTERNS[pattern]}
    if gradually:
        trainer = Trainer(model)
        trainer.call("prune", pruning(trainer.keep, end_step=3, frequency=1, **fields))
        for _ in range(4):
            trainer.step(blobs(8))
        assert not trainer.state.pruning
    else:
        prune(model, **fields)
    least = 0 if pattern == "1:1024" else (1 - sparsity) / 10
    for name in weight_names(model):
        mask = model.mask(name)
        assert mask.sum() >= max(1, int(least * mask.size))


def test_other_layers_make_up_for_one_that_is_a_single_block():
    def pruned_in(scope):
        model = Network((40,), "dense:48,relu,dense:512,relu,dense:512")
        prune(model, scope=scope, **PATTERNS["128x128"])
        return [model.mask(name) for name in weight_names(model)], model.context.messages

    masks, (message,) = pruned_in(lib.TN_PRUNE_PER_LAYER)
    assert [mask.mean() for mask in masks] == [1, 0.5, 0.5] and "smaller blocks" in message
    masks, _ = pruned_in(lib.TN_PRUNE_GLOBAL)
    assert masks[0].all() and 0.44 < np.concatenate(masks, None).mean() <= 0.5


@pytest.mark.parametrize("pattern", [lib.TN_PRUNE_UNSTRUCTURED, lib.TN_PRUNE_BLOCKS])
@pytest.mark.parametrize("scope", [lib.TN_PRUNE_PER_LAYER, lib.TN_PRUNE_GLOBAL])
def test_each_tensor_reaches_its_own_target_on_one_schedule(pattern, scope):
    model, _ = network()
    first, second, small = weight_names(model)
    trainer = Trainer(model)
    fields = {"pattern": pattern, "scope": scope, "end_step": 4, "frequency": 2, "power": 1}
    targets = {first: 0.9, small: 0.25}
    trainer.call("prune", pruning(trainer.keep, targets, sparsity=0.5, **fields))
    for share in 0.5, 1:
        trainer.step(blobs(8))
        trainer.step(blobs(8))
        for name, target in (targets | {second: 0.5}).items():
            zeros = ~model.mask(name)
            assert -1e-9 <= zeros.mean() - share * target <= 4 / zeros.size
    assert not trainer.state.pruning


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"pattern": 9}, "unknown pruning pattern"),
        ({"pattern": lib.TN_PRUNE_BLOCKS, "block_inputs": 0}, "each side"),
        ({"pattern": lib.TN_PRUNE_N_OF_M, "n": 4}, "N < M"),
        ({"pattern": lib.TN_PRUNE_N_OF_M, "targets": {"*": 0.5}}, "fixes the sparsity"),
        ({"pattern": lib.TN_PRUNE_CHANNELS, "channel_multiple": 0}, "at least 1"),
        ({"targets": {"*": 1}}, "below 1"),
        ({"targets": {"nothing": 0.5}}, "matches no weight"),
    ],
)
def test_wrong_options_are_refused(fields, message):
    with pytest.raises(ThinnetError, match=message):
        prune(network()[0], **fields)


def test_the_command(thinnet, tmp_path):
    data, model, thin = write_blobs(tmp_path / "d.npz"), tmp_path / "m.onnx", tmp_path / "t.onnx"
    thinnet("new", "--input", 40, "--layers", "dense:48,relu,dense:4", "-o", model)
    call = "prune", model, "--threads", 1, "-o", thin
    for flags, kept in (("2:4",), {2}), (("block:1x4", "--sparsity", 0.75), {0, 4}):
        result = thinnet.json(*call, "--data", data, "--steps", 20, "--pattern", *flags)
        weight = initializers(thin)[result["selected"][0]["name"]]
        assert set((weight != 0).reshape(-1, 4).sum(1)) == kept and result["pattern"] == flags[0]
    for flags, message in [
        (("--pattern", "4:2"), "N below M"),
        (("--pattern", "block:0x4", "--sparsity", 0.5), "block:OUTxIN"),
        (("--pattern", "2:4", "--sparsity", 0.9), "its --sparsity is 0.5"),
        (("--pattern", "block:1x4"), "needs --sparsity"),
        (("--pattern", "2:4", "--channel-multiple", 4), "no effect"),
    ]:
        assert message in thinnet(*call, "--epochs", 0, *flags, status=2).stderr
