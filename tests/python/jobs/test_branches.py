"""Jobs on a streaming model: a setting picks the branch, and a state has its samples second."""

import numpy as np
import onnx
import pytest
from flow_graphs import initializers_of
from onnx_files import normal, parse, session
from refining import relative_error

import thinnet as tn

SAMPLES, WIDTH = 400, 48


def streaming(batch="N"):
    branch = """() => (float[N, {w}] r) {{
        a = MatMul(x, {0}1) p = Relu(a) q = MatMul(p, {0}2) s = Add(q, h) r = Tanh(s) }}"""
    random = np.random.default_rng(0)
    names = ["fast1", "fast2", "slow1", "slow2"]
    return parse(
        f"""(float[{batch}, {WIDTH}] x, float[2, {batch}, {WIDTH}] state, int64 rate)
            => (float[{batch}, {WIDTH}] y, float[2, {batch}, {WIDTH}] next) {{
        is_fast = Equal(rate, high) h = ReduceMean<axes=[0], keepdims=0>(state)
        y = If(is_fast) <then_branch = t {branch.format("fast", w=WIDTH)},
                         else_branch = e {branch.format("slow", w=WIDTH)}>
        next = Mul(state, y) }}""",
        high=np.int64(16000),
        **{name: np.float32(random.normal(0, 0.15, (WIDTH, WIDTH))) for name in names},
    )


def data(rate=16000):
    return {"x": normal(SAMPLES, WIDTH), "state": normal(SAMPLES, 2, WIDTH), "rate": np.int64(rate)}


def loaded(proto):
    return tn.load(proto.SerializeToString())


def error_at(rate, path):
    inputs = data() | {"state": data()["state"].transpose(1, 0, 2), "rate": np.array(rate)}
    got, expected = (session(model).run(["y"], inputs)[0] for model in (path, streaming()))
    return relative_error(got, expected)


@pytest.mark.parametrize("batch", ["N", 1])
def test_a_state_is_stored_with_its_samples_first(batch):
    samples = data()
    with pytest.warns(tn.ThinnetWarning, match="slow1"):
        tn.quantize(model := loaded(streaming(batch)), samples)
    assert {"fast1", "slow1"} <= set(tn.quantizers(model))
    with pytest.raises(tn.MismatchError, match=rf"samples first: \[{SAMPLES}, 2, {WIDTH}\]"):
        tn.quantize(loaded(streaming(batch)), samples | {"state": normal(SAMPLES, 3, WIDTH)})


@pytest.mark.parametrize(("rate", "unreached"), [(16000, "slow"), (8000, "fast")])
def test_both_branches_are_quantized_and_the_unmeasured_one_is_named(rate, unreached, tmp_path):
    model = loaded(streaming())
    with pytest.warns(tn.ThinnetWarning, match=f'no sample takes the branch of "{unreached}1"'):
        tn.quantize(model, data(rate))
    model.save(tmp_path / "saved.onnx")
    assert 0 < error_at(16000, tmp_path / "saved.onnx") < 0.05
    assert 0 < error_at(8000, tmp_path / "saved.onnx") < 0.05


def test_a_branch_that_no_sample_takes_keeps_its_channels(tmp_path):
    model = loaded(streaming())
    with pytest.warns(tn.ThinnetWarning, match="no sample takes"):
        tn.prune(model, tn.Pruning(0.5, pattern="channels"), data(), epochs=0)
    model.save(tmp_path / "saved.onnx")
    shapes = {t.name: t.dims for t in initializers_of(onnx.load(tmp_path / "saved.onnx").graph)}
    assert shapes["fast1"] == [WIDTH, WIDTH // 2]
    assert error_at(8000, tmp_path / "saved.onnx") == 0
    assert not any(p.frozen for p in model.parameters.values())


def two_sizes():
    """Each branch fits only images of its own size, so the other's layers have no shapes."""
    branch = """() => (float[N, 10] r) {{
        a = Conv<pads=[1, 1, 1, 1]>(x, {0}1) p = Relu(a) f = Flatten(p) h = Gemm<transB=1>(f, {0}2)
        cube = Reshape(h, sides) turned = Transpose<perm=[0, 2, 3, 1]>(cube)
        again = Transpose<perm=[0, 2, 3, 1]>(turned) g = Flatten(again)
        t = Transpose({0}3) u = MatMul(g, t) r = Mul(u, gain) }}"""
    shapes = {"big1": (8, 3, 3, 3), "big2": (64, 512), "big3": (10, 64)}
    shapes |= {"small1": (4, 3, 3, 3), "small2": (64, 64), "small3": (10, 64)}
    return parse(
        f"""(float[N, 3, H, W] x) => (float[N, 10] y) {{
        s = Shape<start=3>(x) c = Equal(s, eight)
        y = If(c) <then_branch = t {branch.format("big")},
                   else_branch = e {branch.format("small")}> }}""",
        eight=np.int64([8]),
        sides=np.int64([-1, 4, 4, 4]),
        gain=(10,),
        **{name: normal(*shape) / 8 for name, shape in shapes.items()},
    )


@pytest.mark.parametrize(("side", "unreached"), [(8, "small"), (4, "big")])
def test_a_branch_that_does_not_fit_the_samples_has_its_weights_quantized(
    side, unreached, tmp_path
):
    model = loaded(two_sizes())
    with pytest.warns(tn.ThinnetWarning, match=unreached):
        tn.quantize(model, normal(200, 3, side, side))
    assert f"{unreached}2" in tn.quantizers(model)
    model.save(tmp_path / "saved.onnx")
    for inputs in ({"x": normal(20, 3, n, n)} for n in (4, 8)):
        got, expected = (
            session(m).run(None, inputs)[0] for m in (tmp_path / "saved.onnx", two_sizes())
        )
        assert 0 < relative_error(got, expected) < 0.06


def with_expert():
    return parse(
        """(float[N, 32] x) => (float[N, 32] y) {
            first = Gather<axis = 1>(x, zero)  routed = Greater(first, far)
            found = NonZero(routed)  rows = Transpose(found)  picked = GatherND(x, rows)
            a = MatMul(picked, up)  r = Relu(a)  b = MatMul(r, down)
            mixed = ScatterND(x, rows, b)
            c = MatMul(mixed, wide)  s = Relu(c)  y = MatMul(s, narrow)
        }""",
        zero=np.int64(0),
        far=np.float32(9),
        **dict.fromkeys(["up", "wide"], (32, 64)),
        **dict.fromkeys(["down", "narrow"], (64, 32)),
    )


def test_the_search_leaves_8_bits_to_an_expert_that_gets_no_rows():
    model = tn.load(with_expert().SerializeToString())
    with pytest.warns(tn.ThinnetWarning, match='branch of "up"'):
        found = tn.compress(model, normal(256, 32), max_drop=5, effort=0.01)
    assert [tn.quantizers(found.model)[name].bits for name in ("up", "down")] == [8, 8]


def test_an_expert_that_gets_no_rows_counts_as_such_a_branch():
    model = tn.load(with_expert().SerializeToString())
    with pytest.warns(tn.ThinnetWarning, match=r'branch of "up" \(2 weight tensors'):
        tn.prune(model, tn.Pruning(0.25, pattern="channels"), normal(64, 32), epochs=0)
    assert [model.parameters[name].shape for name in ("up", "wide")] == [(32, 64), (32, 48)]


def test_a_layer_behind_a_squeeze_keeps_taking_either_rank(tmp_path):
    proto = parse(
        """(float[N, T, 32] x) => (float[] y) {
            s = Shape<start = 1, end = 2>(x)  c = Equal(s, one)
            h = If(c) <then_branch = t () => (float[] r) { r = Squeeze(x, one) },
                       else_branch = e () => (float[] r) { r = Identity(x) }>
            p = MatMul(h, w)  y = Add(p, b)
        }""",
        one=np.int64([1]),
        w=(32, 48),
        b=(48,),
    )
    model = loaded(proto)
    tn.quantize(model, normal(200, 1, 32))
    model.save(tmp_path / "saved.onnx")
    for inputs in ({"x": normal(4, steps, 32)} for steps in (1, 5)):
        got, expected = (session(m).run(None, inputs)[0] for m in (tmp_path / "saved.onnx", proto))
        assert 0 < relative_error(got, expected) < 0.06


def test_equalizing_pairs_no_layers_across_a_loop(tmp_path):
    proto = parse(
        """(float[N, 32] x) => (float[N, 32] y) {
            a = MatMul(x, first)  r = Relu(a)
            h = Loop(three, "", r) <body = b (int64 i, bool on, float[] s) => (bool go, float[] n) {
                go = Identity(on)  p = MatMul(s, inner)  n = Relu(p) }>
            y = MatMul(h, last)
        }""",
        three=np.int64(3),
        first=normal(32, 48) * np.float32(np.geomspace(0.1, 10, 48)),
        inner=normal(48, 48) / 5,
        last=(48, 32),
    )
    model, inputs = loaded(proto), {"x": normal(200, 32)}
    tn.quantize(model, inputs["x"], weight_bits=16, activations="float", equalize=True)
    model.save(tmp_path / "saved.onnx")
    got, expected = (session(m).run(None, inputs)[0] for m in (tmp_path / "saved.onnx", proto))
    assert relative_error(got, expected) < 1e-3
