"""Folding batch norm, with ONNX Runtime on the original file as the judge."""

from collections import Counter

import numpy as np
import onnx
import pytest
from binding import Model, check, lib
from cli_support import REAL_MODELS
from onnx_files import assert_all_close, checked_save, normal, parse, random_inputs, session

TO_FIRST, TO_LAST = "<perm = [0, 3, 1, 2]>", "<perm = [0, 2, 3, 1]>"
NORM = {"g": (6,), "b": normal(2, 6)[0], "m": normal(2, 6)[1], "v": normal(3, 6)[0] ** 2 + 0.5}
IMAGE = "(float[n, 4, 8, 8] x) => (float[n, 6, h, k] y)"
ROWS = "(float[n, 5] x) => (float[n, 6] y)"


def with_norm(ports, layer, **weights):
    return parse(f"{ports} {{ {layer} y = BatchNormalization(a, g, b, m, v) }}", **NORM, **weights)


CASES = {
    "conv": (with_norm(IMAGE, "a = Conv(x, w, c)", w=(6, 4, 3, 3), c=normal(4, 6)[0]), "Conv"),
    "groups": (with_norm(IMAGE, "a = Conv<group = 2>(x, w)", w=(6, 2, 3, 3)), "Conv"),
    "transposed groups": (
        with_norm(IMAGE, "a = ConvTranspose<group = 2>(x, w)", w=(4, 3, 2, 2)),
        "ConvTranspose",
    ),
    "gemm": (
        with_norm(ROWS, "a = Gemm<alpha = 2.0, beta = 0.5>(x, w, c)", w=(5, 6), c=(1, 6)),
        "Gemm",
    ),
    "kernel with channels last": (
        with_norm(IMAGE, "t = Transpose<perm = [3, 2, 0, 1]>(w) a = Conv(x, t)", w=(2, 3, 4, 6)),
        "Conv",
    ),
    "transposed weight": (with_norm(ROWS, "t = Transpose(w) a = MatMul(x, t)", w=(6, 5)), "Gemm"),
    "activation between": (
        with_norm(IMAGE, "c = Conv(x, w) a = Relu(c)", w=(6, 4, 3, 3)),
        "Conv Relu BatchNormalization",
    ),
    "shared weight": (
        with_norm(
            IMAGE, "c = Conv(x, u) d = Conv(c, w) a = Conv(d, w)", u=(6, 4, 1, 1), w=(6, 6, 1, 1)
        ),
        "Conv Conv Conv BatchNormalization",
    ),
    "second reader": (
        parse(
            IMAGE + "{ a = Conv(x, w) n = BatchNormalization(a, g, b, m, v) y = Add(a, n) }",
            w=(6, 4, 3, 3),
            **NORM,
        ),
        "Conv BatchNormalization Add",
    ),
    "along the width": (
        parse(IMAGE + "{ a = Conv(x, w) y = Mul(a, g) }", w=(6, 4, 3, 3), g=(6,)),
        "Conv Mul",
    ),
    "tokens": (
        parse(
            "(float[n, 3, 5] x) => (float[n, 3, 6] y)"
            "{ a = MatMul(x, w) c = Add(b, a) d = Sub(m, c) y = Div(d, v) }",
            w=(5, 6),
            **NORM,
        ),
        "MatMul Add",
    ),
    "keras residual": (
        parse(
            f"""(float[n, 8, 8, 6] x) => (float[n, 8, 8, 6] y) {{
            p = Transpose{TO_FIRST}(x) c = Conv(p, w) t = Transpose{TO_LAST}(c)
            f = Cast<to = 1>(t) s = Sub(f, m) root = Sqrt(v) k = Div(g, root) n = Mul(s, k)
            o = Add(n, b) r = Relu(o)
            q = Transpose{TO_FIRST}(r) d = Conv(q, u) e = Transpose{TO_LAST}(d)
            sum = Add(e, r) last = Relu(sum) y = Identity(last) }}""",
            w=(6, 6, 1, 1),
            u=normal(2, 6, 6, 1, 1)[0],
            **NORM,
        ),
        "Transpose Conv Relu Conv Add Relu Transpose",
    ),
    "padded": (
        parse(
            f"""(float[n, 7, 8, 4] x) => (float[n, 6, h, k] y) {{
            z = Pad(x, amounts) p = Transpose{TO_FIRST}(z)
            y = Conv<pads = [0, 1, 0, 0]>(p, w) }}""",
            w=(6, 4, 3, 3),
            amounts=np.array([0, 1, 0, 0, 0, 2, 1, 0]),
        ),
        "Transpose Conv",
    ),
    "concatenated": (
        parse(
            f"""(float[n, 4, 8, 8] x) => (float[n, 2, 8, 8] y) {{
            a = Conv(x, w) s = Transpose{TO_LAST}(a) t = Transpose{TO_LAST}(x)
            j = Concat<axis = -1>(s, t) p = Transpose{TO_FIRST}(j) y = Conv(p, u) }}""",
            w=(6, 4, 1, 1),
            u=(2, 10, 1, 1),
        ),
        "Conv Concat Conv",
    ),
}


def folded(original, folder, prepare=lambda model: None):
    model = Model(original, threads=1)
    prepare(model)
    model.save(folder / "before.onnx")
    check(lib.tn_model_fold_batch_norm(model.handle))
    saved = checked_save(model, folder / "folded.onnx")
    inputs = random_inputs(saved)
    expected = session(folder / "before.onnx").run(None, inputs)
    assert_all_close(session(saved).run(None, inputs), expected, 2e-4)
    assert_all_close(model.run(inputs).values(), expected, 2e-4)
    return model, [node.op_type for node in saved.graph.node]


@pytest.mark.parametrize("name", CASES)
def test_outputs_stay_and_only_what_can_be_folded_goes(name, tmp_path):
    original, left = CASES[name]
    assert folded(original, tmp_path)[1] == left.split()


@pytest.mark.parametrize("name", ["conv", "transposed groups", "transposed weight"])
def test_masks_stay(name, tmp_path):
    mask = normal(*Model(CASES[name][0]).values("w").shape) > 0
    model, _ = folded(CASES[name][0], tmp_path, lambda model: model.set_mask("w", mask))
    np.testing.assert_array_equal(model.mask("w"), mask.T if name == "transposed weight" else mask)


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models_keep_no_arithmetic_between_layers(name, shared, tmp_path):
    left = Counter(folded(onnx.load(REAL_MODELS[name].path(shared)), tmp_path)[1])
    assert not left.keys() & {"Add", "Sub", "Mul", "MatMul"}
    assert left["BatchNormalization"] == (name == "burn")
    assert left["Transpose"] == 2 * (name == "keras")
