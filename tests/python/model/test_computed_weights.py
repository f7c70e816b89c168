"""Weights that a file computes from parameters are compressed, or else counted and named."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_files import normal, parse, session

import thinnet as tn

CONTEXT = tn.Context(threads=1)
X = normal(64, 48)
DATA = X, np.arange(64) % 32
KEPT = normal(64, 48, 1)[..., 0] > -0.5
TENSORS = {
    "v": normal(64, 48, 2)[..., 0] / 7,
    "g": normal(64, 1) ** 2 + 0.1,
    "mask": np.float32(KEPT),
    "bool_mask": KEPT,
    "up": normal(64, 2) / 9,
    "down": normal(2, 48) / 9,
    "left": normal(1, 64) / 8,
    "right": normal(48, 1) / 7,
    "top": normal(40, 48) / 7,
    "bottom": normal(24, 48) / 7,
    "c": np.float32(0.5),
    "head": normal(64, 32) / 8,
}
# Each makes w, of 64 outputs.
FOLDED = {
    "weight_norm": "n = ReduceL2<axes=[1]>(v)  u = Div(v, n)  w = Mul(u, g)",
    "weight_norm, scale first": "n = ReduceL2<axes=[1]>(v)  s = Div(g, n)  w = Mul(v, s)",
    "prune": "w = Mul(mask, v)",
    "prune with a cast": "m = Cast<to=1>(bool_mask)  w = Mul(m, v)",
    "both": "p = Mul(mask, v)  n = ReduceL2<axes=[1]>(p)  u = Div(p, n)  w = Mul(u, g)",
    "spectral_norm": "a = MatMul(v, right)  s = MatMul(left, a)  w = Div(v, s)",
    "standardization": "m = ReduceMean<axes=[1]>(v)  w = Sub(v, m)",
    "equalized rate": "w = Mul(v, c)",
    "lora": "d = MatMul(up, down)  w = Add(v, d)",
    "joined": "w = Concat<axis=0>(top, bottom)",
}
LAYER = "h = Gemm<transB=1>(x, w)"


def write(folder, body, layer=LAYER, dtype=np.float32):
    kind = "float" if dtype == np.float32 else "float16"
    graph = f"({kind}[n, 48] x) => ({kind}[n, 32] y) {{ {body}  {layer}  r = Relu(h)"
    tensors = {n: t if t.dtype == bool else t.astype(dtype) for n, t in TENSORS.items()}
    onnx.save(parse(f"{graph}  y = MatMul(r, head) }}", **tensors), folder / "in.onnx")
    return folder / "in.onnx"


def load(path):
    return tn.load(path, context=CONTEXT)


def runtime(path, x=X):
    return session(path).run(None, {"x": x})[0]


def weight_in(path):
    """What the first layer gets, by ONNX Runtime."""
    proto = onnx.load(path)
    (layer,) = (node for node in proto.graph.node if node.op_type == "Gemm")
    proto.graph.output.insert(0, onnx.ValueInfoProto(name=layer.input[1]))
    return runtime(proto)


@pytest.mark.parametrize("case", FOLDED)
def test_folding_keeps_the_outputs_and_the_zeros(case, tmp_path):
    source = write(tmp_path, FOLDED[case])
    model, weight = load(source), weight_in(source)
    model.fold_weights()
    model.save(tmp_path / "out.onnx")
    assert_allclose(runtime(tmp_path / "out.onnx"), runtime(source), 1e-4, 1e-4)
    assert len(onnx.load(tmp_path / "out.onnx").graph.node) == 3
    folded, _ = model.parameters.values()
    assert folded.kind == "weight"
    assert_array_equal(folded.mask, weight != 0)


@pytest.mark.parametrize("case", FOLDED)
@pytest.mark.parametrize("data", [None, DATA], ids=["at once", "trained"])
def test_the_stated_sparsity_is_true(case, data, tmp_path):
    source = write(tmp_path, FOLDED[case])
    model, before = load(source), weight_in(source)
    tn.prune(model, 0.75, data, **({"steps": 10} if data else {}))
    model.save(tmp_path / "out.onnx")
    after = weight_in(tmp_path / "out.onnx")
    assert model.sparsity == np.mean(after == 0) == 0.75
    assert not after[before == 0].any()
    assert data or abs(before[after == 0]).max() <= abs(before[after != 0]).min() + 1e-6


@pytest.mark.parametrize("case", ["weight_norm", "prune"])
def test_the_other_commands_take_them(thinnet, case, tmp_path):
    source, out, data = write(tmp_path, FOLDED[case]), tmp_path / "out.onnx", tmp_path / "data.npz"
    np.savez(data, x=DATA[0], y=runtime(source).argmax(1))
    job = source, "--data", data, "--threads", 1
    thinnet("quantize", *job, "--weight-bits", 8, "-o", out)
    types = {tuple(t.dims): t.data_type for t in onnx.load(out).graph.initializer}
    assert types[64, 48] == onnx.TensorProto.INT8
    thinnet("cluster", *job, "--steps", 2, "--clusters", 8, "-o", out)
    assert len(np.unique(weight_in(out))) <= 8
    thinnet("prune", *job, "--steps", 4, "--pattern", "channels", "--sparsity", 0.5, "-o", out)
    assert weight_in(out).shape == (32, 48)
    lottery = "lottery", *job, "--steps", 2, "--rate", 0.5, "-o", tmp_path / "rounds"
    thinnet(*lottery, "--rounds", 1)
    thinnet(*lottery, "--rounds", 2, "--resume")
    kept = [np.mean(weight_in(path) != 0) for path in (source, tmp_path / "rounds/round-02.onnx")]
    assert kept[1] == pytest.approx(kept[0] / 4, abs=1e-3)


def test_the_search_folds_a_copy(tmp_path):
    model = load(write(tmp_path, FOLDED["weight_norm"]))
    found = tn.compress(model, normal(2000, 48), 50, effort=0.001)
    assert "g" in model.parameters and "g" not in found.model.parameters


def test_a_weight_inherits_from_its_source(tmp_path):
    source = write(tmp_path, FOLDED["weight_norm"], dtype=np.float16)
    model = load(source)
    model.freeze("v")
    model.fold_weights()
    assert list(model.parameters) == ["v", "head"] and model.parameters["v"].frozen
    model.save(tmp_path / "out.onnx")
    x = np.float16(X)
    assert_allclose(runtime(tmp_path / "out.onnx", x), runtime(source, x), atol=0.02)


def test_the_parts_of_one_parameter_are_pruned_each(tmp_path):
    layer = "a = Gemm<transB=1>(x, q)  b = Gemm<transB=1>(x, k)  h = Concat<axis=1>(a, b)"
    model = load(write(tmp_path, "q, k = Split(v)", layer))
    tn.prune(model, 0.75)
    assert [np.mean(p.mask) for p in model.parameters.values()] == [0.25] * 3


@pytest.mark.parametrize(
    ("body", "layer"),
    [
        ("w = Mul(g, down_row)", LAYER),
        ("w = Mul(v, c)  t = Tanh(v)", "a = Gemm<transB=1>(x, w)  h = Gemm<transB=1>(x, t, a)"),
    ],
    ids=["expanded", "used twice"],
)
def test_those_that_would_grow_are_counted_and_named(body, layer, tmp_path):
    body = f"down_row = ReduceMean<axes=[0]>(down)  {body}"
    model = load(write(tmp_path, body, layer))
    left = tn.prune(model, 0.5).details["left_dense"]
    assert left and all("computed in the graph" in entry["reason"] for entry in left)
    assert model.sparsity == 1024 / (2048 + 3072 * len(left))


def test_a_trainer_keeps_the_form_and_tells_of_it(tmp_path):
    model = load(write(tmp_path, FOLDED["prune"]))
    assert model.sparsity == (~KEPT).sum() / 5120
    trainer = tn.Trainer(model, steps=4)
    with pytest.warns(UserWarning, match="fold_weights"):
        trainer.prune(0.5)
    trainer.fit(DATA)
    assert model.sparsity == ((~KEPT).sum() + 1024) / 5120
    assert [entry.name for entry in tn.selection(model).left_dense] == ["v"]


@pytest.mark.filterwarnings("ignore:.*fold_weights")
@pytest.mark.parametrize("folded", [False, True])
def test_a_run_is_resumed_in_the_form_that_it_began_in(folded, tmp_path):
    source = write(tmp_path, FOLDED["weight_norm"])
    settings = {"steps": 6, "checkpoint": tmp_path / "run.checkpoint"}
    first, second = load(source), load(source)
    if folded:
        tn.prune(first, 0.5, DATA, **settings)
    else:
        trainer = tn.Trainer(first, steps=6)
        trainer.prune(0.5)
        trainer.fit(DATA, **settings)
    tn.prune(second, 0.5, DATA, resume=True, **settings)
    assert ("g" not in second.parameters) == folded
    assert_array_equal(second.parameters["v"].values, first.parameters["v"].values)
