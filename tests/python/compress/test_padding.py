"""Padded tokens, and the samples that fill up a fixed batch, are left out of all statistics."""

import numpy as np
import onnx
import pytest
from binding import Batch, Model, check, create, ffi, lib, options
from onnx_files import normal, parse, session
from quantizers import quantizers
from refining import quantize, refine, sensitivity

WIDTH, HIDDEN, LONGEST = 8, 24, 6


def encoder(length="t", batch="n"):
    """One block of attention. The padding's own token, 0, has by far the largest embedding."""
    table = normal(30, WIDTH)
    table[0] *= 20
    graph = f"""(int64[{batch},{length}] ids, int64[{batch},{length}] attention_mask)
            => (float[{batch},{length},{WIDTH}] y) {{
        x = Gather(table, ids)
        q = MatMul(x, wq)
        k = MatMul(x, wk)
        kt = Transpose<perm=[0,2,1]>(k)
        scores = MatMul(q, kt)
        real = Cast<to=1>(attention_mask)
        padded = Sub(one, real)
        barred = Mul(padded, low)
        keys = Unsqueeze(barred, second)
        masked = Add(scores, keys)
        shares = Softmax(masked)
        mixed = MatMul(shares, x)
        sum = Add(mixed, x)
        product = MatMul(sum, up)
        wide = Add(product, up_bias)
        hidden = Relu(wide)
        narrow = MatMul(hidden, down)
        y = Add(narrow, down_bias)
    }}"""
    return parse(
        graph,
        table=table,
        wq=normal(WIDTH, WIDTH) / 4,
        wk=normal(WIDTH, WIDTH).T / 4,
        up=(WIDTH, HIDDEN),
        up_bias=(HIDDEN,),
        down=(HIDDEN, WIDTH),
        down_bias=(WIDTH,),
        one=np.float32(1),
        low=np.float32(-1e9),
        second=np.int64([1]),
    )


def sentences(length, count=40, on_the_left=False):
    rng = np.random.default_rng(0)
    ids = np.zeros((count, length), np.int64)
    for row in ids:
        words = rng.integers(1, 30, rng.integers(2, LONGEST))
        row[: len(words)] = words
        row[:] = np.roll(row, -len(words) if on_the_left else 0)
    return {"ids": ids, "attention_mask": (ids > 0).astype(np.int64)}


def loaded(source, arrays, batch=16):
    model, kept = Model(source, threads=1), Batch(arrays)

    def new(out, kept):
        return lib.tn_dataset_new(out, model.context.handle, kept.handle, ffi.NULL, ffi.NULL)

    data, chosen = create("tn_dataset", new, kept), options("tn_loader_options", batch=batch)
    return model, create("tn_loader", lib.tn_loader_new, data, model.handle, chosen)


def with_outputs(source, names):
    source.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in names)
    return session(source)


def min_max_scales(source, arrays):
    model, loader = loaded(source, arrays)
    found = quantizers(quantize(model, loader, weight_bits=lib.TN_STAY_FLOAT))
    return {name: q["scale"][0] for name, q in found.items()}


def assert_ranges_are_of_real_tokens(scales, arrays, names):
    """ONNX Runtime sees each sentence alone, at its own length."""
    runtime, seen = with_outputs(encoder(), names), []
    for row in arrays["ids"]:
        words = row[row > 0][None]
        seen.append(runtime.run(names, {"ids": words, "attention_mask": np.ones_like(words)}))
    for name, tensors in zip(names, zip(*seen, strict=True), strict=True):
        values = np.concatenate([tensor.ravel() for tensor in tensors] + [[0]])
        assert scales[name] == pytest.approx(np.ptp(values) / 255, rel=1e-4), name


@pytest.mark.parametrize("on_the_left", [False, True])
@pytest.mark.parametrize("length", [LONGEST, WIDTH, 11])
def test_ranges_are_those_of_the_sentences_without_padding(length, on_the_left):
    """At a length of WIDTH, the features are as many as the tokens."""
    arrays = sentences(length, on_the_left=on_the_left)
    scales = min_max_scales(encoder(), arrays)
    names = sorted(scales.keys() - {"y", "table"} | {"sum", "hidden"})
    assert_ranges_are_of_real_tokens(scales, arrays, names)


@pytest.mark.parametrize("batch", ["n", 1, 4])
def test_so_are_those_of_a_model_that_takes_one_length(batch):
    scales = min_max_scales(encoder(11, batch), sentences(11))
    assert_ranges_are_of_real_tokens(scales, sentences(11), ["sum", "hidden"])


@pytest.mark.parametrize("on_the_left", [False, True])
@pytest.mark.parametrize("name", ["padding_mask", "mask"])
@pytest.mark.parametrize("pad", [0, 1])
def test_the_samples_tell_which_side_of_a_mask_is_padding(pad, name, on_the_left):
    """PyTorch's key_padding_mask is 1 for padding, and Keras's padding_mask is 0."""
    source, arrays = encoder(), sentences(11, on_the_left=on_the_left)
    arrays["ids"][arrays["ids"] > 0] = np.arange(arrays["attention_mask"].sum()) % 29 + 1
    cast, subtract = source.graph.node[5:7]
    source.graph.input[1].name = cast.input[0] = name
    if pad:
        subtract.CopyFrom(onnx.helper.make_node("Mul", subtract.input, subtract.output))
    scales = min_max_scales(source, {"ids": arrays["ids"], name: arrays["attention_mask"] ^ pad})
    expected = min_max_scales(encoder(), arrays)
    for tensor in ("sum", "hidden"):
        assert scales[tensor] == pytest.approx(expected[tensor], rel=1e-4)


def percentile_ranges(model, loader):
    chosen = options("tn_calibration_options", scheme=lib.TN_SCHEME_PERCENTILE, percentile=90)
    check(lib.tn_model_calibrate(quantize(model, loader).handle, loader, chosen))
    return np.concatenate([q["scale"] for q in quantizers(model).values()])


def corrected_biases(model, loader):
    assert refine("correct_biases", quantize(model, weight_bits=3), loader)
    return np.concatenate([model.values("up_bias"), model.values("down_bias")])


def rounded_weights(model, loader):
    assert refine("adaround", quantize(model, weight_bits=3), loader, iterations=50)
    return np.concatenate([model.values(name).ravel() for name in ("wq", "up", "down")])


def refitted_weights(model, loader):
    chosen = options(
        "tn_prune_options",
        pattern=lib.TN_PRUNE_CHANNELS,
        sparsity=0.5,
        channel_multiple=1,
        calibration=loader,
    )
    check(lib.tn_model_prune(model.handle, chosen))
    assert model.values("down").shape == (HIDDEN // 2, WIDTH)
    return model.values("down")


def noise_ratios(model, loader):
    found = sensitivity(quantize(model, weight_bits=4), loader)
    return [found.layers[i].sqnr for i in range(found.layer_count)]


@pytest.mark.parametrize(
    "measure",
    [percentile_ranges, corrected_biases, rounded_weights, refitted_weights, noise_ratios],
)
def test_more_padding_changes_nothing(measure):
    short, long = (measure(*loaded(encoder(), sentences(length))) for length in (LONGEST, 13))
    np.testing.assert_allclose(long, short, rtol=1e-3, atol=1e-5)


def test_the_copies_that_fill_up_a_fixed_batch_do_not_count():
    """The maximum mixes the samples, so the model runs only on whole batches, of 4."""

    def corrected(batch, mixing):
        graph = f"""(float[{batch},6] x) => (float[{batch},5] y) {{
            most = {mixing}(x)
            none = Mul(most, zero)
            same = Add(x, none)
            y = Gemm(same, w, b)
        }}"""
        source = parse(graph, zero=np.float32(0), w=(6, 5), b=(5,))
        model, loader = loaded(source, {"x": normal(5, 6)}, batch=5)
        assert refine("correct_biases", quantize(model, weight_bits=2), loader) == 1
        return model.values("b")

    expected = corrected("n", "Identity")
    np.testing.assert_allclose(corrected(4, "ReduceMax<axes=[0]>"), expected, rtol=1e-5)
    np.testing.assert_allclose(corrected(4, "Identity"), expected, rtol=1e-5)
