"""One network in every spelling of a matrix product gives the same layers, masks and scales."""

import functools
import re
from itertools import pairwise

import numpy as np
import onnxruntime
import pytest
from binding import Model, ThinnetError, check, ffi, kernel_uses, lib, options
from channel_support import assert_removal_matches_masking, groups, prune
from onnx_files import checked_save, normal, parse, session
from qdq_files import assert_runs_in_integers
from quantizers import quantizers, set_quantizer
from refining import loader_of, quantize, refine, relative_error
from training import Loader

WIDTHS = (48, 64, 40, 56)
SIZES = list(pairwise(WIDTHS))
RNG = np.random.default_rng(14)
# As [outputs, inputs], with rows of unlike sizes.
WEIGHTS = [
    np.float32(RNG.normal(0, i**-0.5, (o, i)) * RNG.uniform(0.3, 3, (o, 1))) for i, o in SIZES
]
BIASES = [np.float32(RNG.normal(0, 0.3, o)) for _, o in SIZES]


def einsum(equation, operands):
    return f'Einsum<equation = "{equation}">({operands})'


# The node, and which of the weight, the input and the product have their channels first, where the
# weight's are its outputs. A node without `b` gets an Add.
MATRICES = {
    "x w": ("MatMul(x, w)", ""),
    "w x": ("MatMul(w, x)", "wxy"),
    "gemm x w": ("Gemm(x, w, b)", ""),
    "gemm x w'": ("Gemm<transB = 1>(x, w, b)", "w"),
    "gemm x' w": ("Gemm<transA = 1>(x, w, b)", "x"),
    "gemm x' w'": ("Gemm<transA = 1, transB = 1>(x, w, b)", "wx"),
    "gemm w x": ("Gemm(w, x, b)", "wxy"),
    "gemm w x'": ("Gemm<transB = 1>(w, x, b)", "wy"),
    "gemm w' x": ("Gemm<transA = 1>(w, x, b)", "xy"),
    "gemm w' x'": ("Gemm<transA = 1, transB = 1>(w, x)", "y"),
    "bi,io->bo": (einsum("bi,io->bo", "x, w"), ""),
    "bi,oi->bo": (einsum("bi,oi->bo", "x, w"), "w"),
    "oi,bi->bo": (einsum("oi,bi->bo", "w, x"), "w"),
    "io,ib->ob": (einsum("io,ib->ob", "w, x"), "xy"),
    "ij, kj": (einsum("ij, kj", "x, w"), "w"),
}
SEQUENCES = {
    "tokens w": ("MatMul(x, w)", ""),
    "w tokens": ("MatMul(w, x)", "wxy"),
    "bsi,io->bso": (einsum("bsi,io->bso", "x, w"), ""),
    "oi,...i->...o": (einsum("oi,...i->...o", "w, x"), "w"),
    "bis,oi->bos": (einsum("bis,oi->bos", "x, w"), "wxy"),
}
SPELLINGS = MATRICES | SEQUENCES
every_spelling = pytest.mark.parametrize("spelling", SPELLINGS)


def plain(spelling):
    return "x w" if spelling in MATRICES else "tokens w"


def samples(spelling):
    return normal(64, WIDTHS[0]) if spelling in MATRICES else normal(64, 5, WIDTHS[0])


def network(spelling):
    product, flipped = SPELLINGS[spelling]
    flip = "Transpose" if spelling in MATRICES else "Transpose<perm = [0, 2, 1]>"
    lines, tensors = [], {}
    for k, (w, b) in enumerate(zip(WEIGHTS, BIASES, strict=True)):
        tensors[f"w{k}"] = w if "w" in flipped else w.T
        tensors[f"b{k}"] = b[:, None] if "y" in flipped else b
        steps = [f"{flip}(x)"] if "x" in flipped else []
        steps += [product] if product.endswith("b)") else [product, "Add(x, b)"]
        steps += ["Relu(x)"] if k < len(WEIGHTS) - 1 else []
        steps += [f"{flip}(x)"] if "y" in flipped else []
        names = [f"x{k}", *(f"h{k}_{i}" for i in range(1, len(steps))), f"x{k + 1}"]
        for step, (x, y) in zip(steps, pairwise(names), strict=True):
            head, operands = step.split("(")
            lines.append(
                f"{y} = {head}(" + re.sub("([wb])", rf"\g<1>{k}", operands).replace("x", x)
            )
    rows = "N" if spelling in MATRICES else "N, 5"
    ports = f"(float[{rows}, {WIDTHS[0]}] x0) => (float[{rows}, {WIDTHS[-1]}] x{len(WEIGHTS)})"
    return parse(f"{ports} {{ {' '.join(lines)} }}", **tensors)


def load(spelling):
    return Model(network(spelling), threads=1)


def matrices(read):
    """What `read` gives for each weight, as [outputs, inputs]. No weight is square."""
    arrays = (read(f"w{k}") for k in range(len(WEIGHTS)))
    return [a if a.shape == w.shape else a.T for a, w in zip(arrays, WEIGHTS, strict=True)]


def forward(x, weights, biases=BIASES):
    for k, (w, b) in enumerate(zip(weights, biases, strict=True)):
        x = (np.maximum(x, 0) if k else x) @ w.T + b
    return x


def run_both(model, spelling, path):
    """ONNX Runtime's answer from the written file, and thinnet's own."""
    inputs = {"x0": samples(spelling)}
    (own,) = model.run(inputs).values()
    return session(checked_save(model, path)).run(None, inputs)[0], own


def count_kernels(model, prefix):
    uses = kernel_uses(model.inspect(batch=64), "inference")
    return sum(count for name, count in uses.items() if name.startswith(prefix))


@every_spelling
def test_the_layers_are_the_same(spelling):
    found = load(spelling).inspect()
    layers = [found.layers[i] for i in range(found.layer_count) if found.layers[i].weights]
    rows = 1 if spelling in MATRICES else 5
    assert [(each.weights, each.macs) for each in layers] == [
        (i * o, rows * i * o) for i, o in SIZES
    ]


def two_of_four(w):
    fours = abs(w).reshape(len(w), -1, 4)
    return (fours >= np.sort(fours)[..., 2:3]).reshape(w.shape)


def larger_blocks(w):
    """The larger half of the blocks of 4 outputs by 2 inputs."""
    means = abs(w).reshape(len(w) // 4, 4, -1, 2).mean(axis=(1, 3))
    return np.kron(means > np.median(means), np.ones((4, 2))).astype(bool)


PATTERNS = {
    "unstructured": (lambda w: abs(w) > np.median(abs(w)), {"sparsity": 0.5}),
    "2:4": (two_of_four, {"pattern": lib.TN_PRUNE_N_OF_M, "n": 2, "m": 4}),
    "blocks": (
        larger_blocks,
        {"pattern": lib.TN_PRUNE_BLOCKS, "block_outputs": 4, "block_inputs": 2, "sparsity": 0.5},
    ),
}


@every_spelling
@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_masks_are_the_same(tmp_path, spelling, pattern):
    mask_of, fields = PATTERNS[pattern]
    model = load(spelling)
    prune(model, **fields)
    for mask, w in zip(matrices(model.mask), WEIGHTS, strict=True):
        np.testing.assert_array_equal(mask, mask_of(w))
    expected = forward(samples(spelling), [w * mask_of(w) for w in WEIGHTS])
    for answer in run_both(model, spelling, tmp_path / "pruned.onnx"):
        assert relative_error(answer, expected) < 1e-5


@every_spelling
def test_pruned_layers_run_on_the_sparse_kernels(spelling):
    model = load(spelling)
    prune(model, sparsity=0.95)
    assert count_kernels(model, "sparse") == len(WEIGHTS)
    (answer,) = model.run({"x0": samples(spelling)}).values()
    assert relative_error(answer, forward(samples(spelling), matrices(model.values))) < 1e-5


@every_spelling
@pytest.mark.parametrize("with_data", [False, True])
def test_the_same_channels_go(tmp_path, spelling, with_data):
    def thinned(name):
        inputs = {"x0": samples(name)}

        def calibrated(model):
            return {"calibration": Loader(model, inputs)} if with_data else {}

        model, _ = assert_removal_matches_masking(
            network(name), inputs, tmp_path, calibrated, sparsity=0.4
        )
        assert [count for count, pinned in groups(model).values() if not pinned] == [32, 24]
        return model.run(inputs)["x3"]

    assert relative_error(thinned(spelling), thinned(plain(spelling))) < 1e-4


def weight_scales(model):
    found = quantizers(model)
    return [found[f"w{k}"]["scale"] for k in range(len(WEIGHTS))]


@functools.cache
def quantized(spelling, clusters=0):
    model = load(spelling)
    if clusters:
        check(lib.tn_model_cluster(model.handle, options("tn_cluster_options", clusters=clusters)))
    return quantize(model, loader_of(model, samples(spelling)), full_range=False)


@every_spelling
def test_the_scales_are_the_same_and_the_file_runs_in_integers(tmp_path, spelling):
    model, other = quantized(spelling), quantized(plain(spelling))
    for scales, w in zip(weight_scales(model), WEIGHTS, strict=True):
        np.testing.assert_allclose(scales, abs(w).max(axis=1) / 63, rtol=1e-6)
    of_activations = [
        sorted(q["scale"][0] for name, q in quantizers(m).items() if not name.startswith("w"))
        for m in (model, other)
    ]
    np.testing.assert_allclose(*of_activations, rtol=1e-5)

    answer, own = run_both(model, spelling, tmp_path / "int8.onnx")
    assert relative_error(answer, forward(samples(spelling), WEIGHTS)) < 0.04
    assert relative_error(own, answer) < 2e-3
    operators = assert_runs_in_integers(tmp_path / "int8.onnx")
    other.save(tmp_path / "plain.onnx")
    assert operators == assert_runs_in_integers(tmp_path / "plain.onnx")
    assert count_kernels(model, "integer_conv") == len(WEIGHTS)


@every_spelling
def test_encodings_load_onto_the_original(tmp_path, spelling):
    path = ffi.new("char[]", bytes(tmp_path / "model.encodings"))
    check(lib.tn_model_save_encodings(quantized(spelling).handle, path))
    model = load(spelling)
    check(
        lib.tn_model_quantize(
            model.handle, ffi.NULL, options("tn_quantize_options", load_encodings=path)
        )
    )
    assert weight_scales(model) == weight_scales(quantized(spelling))
    loaded, _ = run_both(model, spelling, tmp_path / "loaded.onnx")
    np.testing.assert_array_equal(
        loaded, run_both(quantized(spelling), spelling, tmp_path / "first.onnx")[0]
    )


@every_spelling
def test_clusters_survive_quantization(tmp_path, spelling):
    model = quantized(spelling, clusters=16)
    assert [len(np.unique(w)) for w in matrices(model.values)] == [16] * len(WEIGHTS)
    answer, _ = run_both(model, spelling, tmp_path / "int8.onnx")
    assert relative_error(answer, forward(samples(spelling), matrices(model.values))) < 0.04


def with_own_quantizers(spelling):
    """Four bits for each output channel, set on the layers as they are spelled."""
    model = load(spelling)
    axis = 0 if "w" in SPELLINGS[spelling][1] else 1
    for k, w in enumerate(WEIGHTS):
        scales = abs(w).max(axis=1) / 7
        set_quantizer(model, f"w{k}", scales, axis=axis, bits=4, symmetry=lib.TN_SYMMETRIC_STRICT)
    return model


@every_spelling
def test_layers_run_on_the_integer_kernels_as_they_are_spelled(tmp_path, spelling):
    model = with_own_quantizers(spelling)
    for k in range(len(WEIGHTS)):
        set_quantizer(model, f"x{k}", 1 / 16, 0 if k else 128)
    assert count_kernels(model, "integer_conv") == len(WEIGHTS)
    answer, own = run_both(model, spelling, tmp_path / "own.onnx")
    assert relative_error(own, answer) < 2e-3
    optimized = onnxruntime.InferenceSession(tmp_path / "own.onnx")
    assert relative_error(optimized.run(None, {"x0": samples(spelling)})[0], answer) < 0.01


@functools.cache
def refined(spelling, method):
    model = load(spelling) if method == "equalize" else with_own_quantizers(spelling)
    loader = loader_of(model, samples(spelling))
    assert refine(method, model, loader, iterations=50) == len(WEIGHTS)
    return model


@every_spelling
@pytest.mark.parametrize("method", ["equalize", "correct_biases", "adaround"])
def test_refining_gives_the_same(tmp_path, spelling, method):
    model, other = refined(spelling, method), refined(plain(spelling), method)
    for actual, expected in zip(matrices(model.values), matrices(other.values), strict=True):
        assert np.isclose(actual, expected, rtol=1e-4).mean() > 0.995
    exact = forward(samples(spelling), WEIGHTS)
    answer, _ = run_both(model, spelling, tmp_path / "refined.onnx")
    assert relative_error(answer, run_both(other, spelling, tmp_path / "plain.onnx")[0]) < 0.02
    before, _ = run_both(with_own_quantizers(spelling), spelling, tmp_path / "nearest.onnx")
    bound = 1e-5 if method == "equalize" else 0.95 * relative_error(before, exact)
    assert relative_error(answer, exact) < bound


# Keras's attention projects onto heads and back.
HEADS = f"""(float[N, 5, 48] x) => (float[N, 5, 40] y) {{
    h = {einsum("abc,cde->abde", "x, w0")}  r = Tanh(h)  y = {einsum("abde,efd->abf", "r, w1")}
}}"""


def test_an_einsum_with_several_axes_of_channels_gets_a_scale_for_each(tmp_path):
    w0, w1, x = normal(48, 4, 8) / 7, normal(8, 40, 4), normal(64, 5, 48)
    source = parse(HEADS, w0=w0, w1=w1)
    model = Model(source, threads=1)
    quantize(model, loader_of(model, x), full_range=False)
    found = quantizers(model)
    np.testing.assert_allclose(found["w0"]["scale"], abs(w0).max(axis=0).ravel() / 63, rtol=1e-6)
    np.testing.assert_allclose(found["w1"]["scale"], abs(w1).max(axis=(0, 2)) / 63, rtol=1e-6)
    (answer,) = session(checked_save(model, tmp_path / "int8.onnx")).run(None, {"x": x})
    assert relative_error(answer, session(source).run(None, {"x": x})[0]) < 0.04
    assert "Einsum" not in assert_runs_in_integers(tmp_path / "int8.onnx")


@pytest.mark.parametrize(
    ("node", "x", "w", "c"),
    [
        ("Gemm<alpha = 0.5, beta = 2.0, transB = 1>(w, x, c)", (6, 48), (40, 48), (40, 1)),
        ("Gemm<transB = 1>(w, x, c)", (6, 48), (40, 48), (6,)),
        ("Gemm<transB = 1>(w, x, c)", (6, 48), (40, 48), (40, 6)),
        ("MatMul(w, x)", (48,), (40, 48), None),
        ("MatMul(w, x)", (6, 2, 48, 3), (40, 48), None),
        ("MatMul(w, x)", (6, 48, 3), (6, 40, 48), None),
        (einsum("bihw,oi->bohw", "x, w"), (6, 48, 2, 3), (40, 48), None),
        (einsum("bi,oi->bo", "x, w"), (6, 1), (40, 48), None),
        (einsum("bhi,hio->bho", "x, w"), (6, 2, 48), (2, 48, 40), None),
        (einsum("bsi,io->bo", "x, w"), (6, 2, 48), (48, 40), None),
        (einsum("bii,io->bo", "x, w"), (6, 48, 48), (48, 40), None),
    ],
)
def test_folding_keeps_what_odd_products_compute(tmp_path, node, x, w, c):
    graph = f"(float{list(x)} x) => (float[] y) {{ y = {node} }}"
    source = parse(graph, w=w, **({"c": c} if c else {}))
    model, inputs = Model(source, threads=1), {"x": normal(*x)}
    (expected,) = session(source).run(None, inputs)
    assert relative_error(model.run(inputs)["y"], expected) < 1e-5
    check(lib.tn_model_fold_batch_norm(model.handle))
    model.save(tmp_path / "folded.onnx")
    assert relative_error(session(tmp_path / "folded.onnx").run(None, inputs)[0], expected) < 1e-5


@pytest.mark.parametrize(
    "equation",
    [
        "",
        ",",
        "bi,io->bz",
        "b.i,i..o",
        "bi,ioabcdefgh->bo",
        "bi,io->bo,x",
        "...abcdefgh,io",
        "bi->b",
    ],
)
def test_a_malformed_equation_is_named(equation):
    graph = f"(float[6, 48] x) => (float[] y) {{ h = {einsum(equation, 'x, w')} y = Add(h, b) }}"
    model = Model(parse(graph, w=(48, 40), b=(40,)), threads=1)
    with pytest.raises(ThinnetError, match=r"equation|axes"):
        quantize(model)
