"""If, Loop and Scan, with ONNX Runtime and the same networks written out flat as the judges."""

import numpy as np
import onnx
import onnxruntime
import pytest
from binding import TARGET, Model, ThinnetError, Trainer, lib
from channel_support import prune
from flow_graphs import initializers_of
from onnx_files import assert_all_close, checked_save, normal, parse, session
from refining import loader_of, quantize, refine, relative_error
from training import Loader

import thinnet

NUMBERS = {"zero": np.float32(0), "half": np.float32(0.5), "three": np.int64(3), "yes": np.True_}


def model_of(graph, **initializers):
    return parse(graph, **NUMBERS, **initializers)


def assert_runs_as_in_runtime(proto, *batches):
    model, runtime = Model(proto, threads=1), session(proto)
    for inputs in batches:
        assert_all_close(model.run(inputs).values(), runtime.run(None, inputs))


def test_a_condition_on_a_shape_follows_the_sizes_and_the_file_keeps_them_open(tmp_path):
    proto = model_of(
        """(float[N, 3, L] x) => (float[N, 2] y) {
        s = Shape<start=2>(x) c = Equal(s, one)
        m = If(c) <then_branch = t () => (r) { r = Squeeze(x, two) },
                   else_branch = e () => (r) { r = ReduceMax<axes=[2], keepdims=0>(x) }>
        y = MatMul(m, w) }""",
        one=np.int64([1]),
        two=np.int64([2]),
        w=(3, 2),
    )
    batches = [{"x": normal(2, 3, length)} for length in (1, 5, 1)]
    assert_runs_as_in_runtime(proto, *batches)
    saved = checked_save(Model(proto), tmp_path / "saved.onnx")
    assert saved.graph.input == proto.graph.input
    assert_runs_as_in_runtime(saved, *batches)


def two_rates(width=40):
    """The mean of the input picks the branch, and each has weights of its own."""
    branch = (
        "() => (float[N, 8] r) {{ a = Gemm(h, {0}, b) p = Relu(a) t = Transpose({0}2) "
        "r = MatMul(p, t) }}"
    )
    return model_of(
        f"""(float[N, {width}] x) => (float[N, 8] y) {{
        m = ReduceMean<keepdims=0>(x) c = Greater(m, zero) h = Tanh(x)
        y = If(c) <then_branch = t {branch.format("u")},
                   else_branch = e {branch.format("v")}> }}""",
        u=normal(width, 64) / 6,
        v=normal(64, width).T / 6,
        u2=normal(8, 64) / 8,
        v2=normal(64, 8).T / 8,
        b=(64,),
    )


def test_the_data_picks_the_branch_in_each_run():
    assert_runs_as_in_runtime(two_rates(), *({"x": normal(3, 40) + s} for s in (1, -1, 2, -2)))


WHILE = """(float[N, 4] x) => (float[N, 4] y, float[T, N, 4] every) {
    most = ReduceMax<keepdims=0>(x) start = Greater(most, half)
    y, every = Loop("", start, x) <body = b (int64 i, bool c, float[N, 4] h) =>
            (bool go, float[N, 4] next, float[2, 4] seen) {
        next = Mul(h, half) seen = Identity(h)
        m = ReduceMax<keepdims=0>(next) go = Greater(m, half) }> }"""


def test_the_data_decides_how_many_trips_a_loop_makes():
    scales = (100, 0.01, 3, 100, 1e30)
    assert_runs_as_in_runtime(model_of(WHILE), *({"x": normal(2, 4) * s} for s in scales))


def counting(trips, nodes=1):
    most = '""' if trips is None else "trips"
    chain = " ".join(f"h{i + 1} = Neg(h{i})" for i in range(nodes))
    return model_of(
        f"""(float[2] x) => (float[2] y) {{
        y = Loop({most}, yes, x) <body = b (int64 i, bool c, float[2] h0) =>
            (bool go, float[2] h{nodes}) {{ go = Identity(c) {chain} }}> }}""",
        trips=np.int64(trips or 0),
    )


@pytest.mark.parametrize("trips", [-1, 0, 1, 4095, 4096])
def test_a_loop_runs_up_to_its_limit(trips):
    assert_runs_as_in_runtime(counting(trips), {"x": normal(2)})


@pytest.mark.parametrize(
    ("proto", "words"),
    [
        (counting(4097), "4096 trips"),
        (counting(2**62), "4096 trips"),
        (counting(None), "4096 trips"),
        (counting(4000, nodes=30), "limit of 100000"),
    ],
)
def test_a_loop_past_a_limit_is_refused(proto, words):
    with pytest.raises(ThinnetError, match=f"Loop.*{words}") as refusal:
        Model(proto).run({"x": normal(2)})
    assert refusal.value.status == lib.TN_ERROR_UNSUPPORTED


def test_a_loop_that_the_data_never_ends_is_refused():
    with pytest.raises(ThinnetError, match="4096"):
        Model(model_of(WHILE)).run({"x": np.full((2, 4), np.inf, np.float32)})


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ("If(yes) <then_branch = t () => (r) { r = Neg(x) }>", "else_branch"),
        (
            "If(yes) <then_branch = t () => (r, s) { r = Neg(x) s = Abs(x) },"
            "else_branch = e () => (r) { r = Neg(x) }>",
            "2 outputs",
        ),
        ("Loop(three, yes, x) <body = b (i, c) => (c) { r = Neg(x) }>", "3 inputs"),
        ("Loop(three, yes, x) <body = b (i, c, h) => (c) { r = Neg(x) }>", "1 states"),
        ("Scan(x) <num_scan_inputs = 2, body = b (h) => (r) { r = Neg(h) }>", "to scan"),
        ("Scan(x, z) <num_scan_inputs = 2, body = b (h, k) => (r) { r = Neg(h) }>", "2 and 3"),
        (
            "Loop(three, yes) <body = b (i, c) => (c, r) { r = Range(i, three, one) }>",
            "cannot stack",
        ),
        ("Neg(x) <body = b () => (r) { r = Neg(x) }>", "has a graph"),
    ],
)
def test_a_malformed_node_is_refused(node, words):
    proto = model_of(f"(float[2] x) => (float[2] y) {{ y = {node} }}", z=(3,), one=np.int64(1))
    with pytest.raises(ThinnetError, match=words):
        Model(proto).run({"x": normal(2)})


@pytest.mark.parametrize("declared", [1, 2])
def test_a_scan_along_a_fixed_batch_runs_once_for_each_batch_of_the_file(declared):
    proto = model_of(
        f"""(float[{declared}, 4] x) => (float[{declared}, 4] y) {{
        last, y = Scan(start, x) <num_scan_inputs = 1, body = b (float[4] h, float[4] row) =>
            (float[4] next, float[4] out) {{ next = Add(h, row) out = MatMul(next, w) }}> }}""",
        start=(4,),
        w=(4, 4),
    )
    x = normal(6, 4)
    expected = [session(proto).run(None, {"x": part})[0] for part in np.split(x, 6 // declared)]
    assert_all_close(Model(proto).run({"x": x}).values(), [np.vstack(expected)])


CELL = "p = MatMul(h, w) q = Add(p, step) next = Tanh(q)"
RECURRENT = {
    "flat": "h0 = ReduceMean<axes=[1], keepdims=0>(x)"
    + "".join(
        f" i{i} = Constant<value_int={i}>() s{i} = Gather<axis=1>(x, i{i}) p{i} = MatMul(h{i}, w)"
        f" q{i} = Add(p{i}, s{i}) h{i + 1} = Tanh(q{i})"
        for i in range(3)
    ),
    "Loop": f"""h0 = ReduceMean<axes=[1], keepdims=0>(x)
        h3 = Loop(three, yes, h0) <body = b (int64 i, bool c, float[N, 32] h) =>
            (bool go, float[N, 32] next) {{
                go = Identity(c) step = Gather<axis=1>(x, i) {CELL} }}>""",
    "Scan": f"""h0 = ReduceMean<axes=[1], keepdims=0>(x)
        h3 = Scan(h0, x) <num_scan_inputs = 1, scan_input_axes = [1],
            body = b (float[N, 32] h, float[N, 32] step) => (float[N, 32] next) {{ {CELL} }}>""",
}


def recurrent(form):
    graph = f"(float[N, 3, 32] x) => (float[N, 5] y) {{ {RECURRENT[form]} y = MatMul(h3, head) }}"
    return model_of(graph, w=normal(32, 32) / 6, head=(32, 5))


def gradients(proto, x, target, *names):
    trainer = Trainer(Model(proto, threads=1), loss={"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR})
    trainer.backward({"x": x, TARGET: target})
    return [trainer.gradient(name) for name in names]


@pytest.mark.parametrize("form", ["Loop", "Scan"])
def test_a_loop_has_the_gradients_of_its_trips_written_out(form):
    arguments = normal(4, 3, 32), normal(4, 5), "w", "head"
    expected = gradients(recurrent("flat"), *arguments)
    assert all(gradient.any() for gradient in expected)
    assert_all_close(gradients(recurrent(form), *arguments), expected)


def test_a_step_trains_the_branch_that_it_takes_and_no_other():
    model = Model(two_rates(), threads=1)
    trainer = Trainer(model, loss={"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR})
    for shift, moves, stays in [(1, "u", "v"), (-1, "v", "u"), (1, "u", "v")]:
        before = {name: model.values(name) for name in "uv"}
        trainer.step({"x": normal(4, 40) + shift, TARGET: normal(4, 8)})
        assert (model.values(moves) != before[moves]).any()
        assert (model.values(stays) == before[stays]).all()


@pytest.mark.parametrize("form", ["Loop", "Scan"])
def test_a_body_is_calibrated_on_all_its_trips(form, tmp_path):
    x = normal(64, 3, 32)
    model = Model(recurrent(form), threads=1)
    quantize(model, loader_of(model, x))
    saved = checked_save(model, tmp_path / "saved.onnx")
    (got,), (floats,) = (session(p).run(None, {"x": x}) for p in (saved, recurrent(form)))
    assert 0 < relative_error(got, floats) < 0.04
    assert relative_error(model.run({"x": x})["y"], got) < 0.01


def operators_in(graph):
    return [node.op_type for node in graph.node]


def optimized_by_runtime(path):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    onnxruntime.InferenceSession(path, settings)
    return onnx.load(settings.optimized_model_filepath)


def assert_both_branches_are_near(path, tolerance):
    for x in (normal(128, 40) + 1, normal(128, 40) - 1):
        (got,), (floats,) = (session(p).run(None, {"x": x}) for p in (path, two_rates()))
        assert relative_error(got, floats) < tolerance


@pytest.mark.parametrize("shift", [1, -1])
@pytest.mark.parametrize("refinement", [None, "adaround", "correct_biases"])
def test_a_branch_that_no_sample_takes_gets_only_its_weights_quantized(shift, refinement, tmp_path):
    model, path = Model(two_rates(), threads=1), tmp_path / "saved.onnx"
    loader = loader_of(model, normal(128, 40) + shift)
    quantize(model, loader)
    if refinement:
        refine(refinement, model, loader)
    saved = checked_save(model, path)
    assert (
        sum(t.data_type == t.INT8 and len(t.dims) == 2 for t in initializers_of(saved.graph)) >= 4
    )
    assert_both_branches_are_near(path, 0.04)
    branches = {
        a.name: operators_in(a.g) for a in optimized_by_runtime(path).graph.node[-1].attribute
    }
    assert "QGemm" in branches["then_branch" if shift > 0 else "else_branch"]
    assert "QuantizeLinear" not in branches["else_branch" if shift > 0 else "then_branch"]


@pytest.mark.parametrize("bits", [8, 4])
def test_the_job_rounds_the_weights_of_both_branches(bits, tmp_path):
    onnx.save(two_rates(), tmp_path / "model.onnx")
    model = thinnet.load(tmp_path / "model.onnx")
    with pytest.warns(thinnet.ThinnetWarning, match="no sample takes"):
        thinnet.quantize(model, normal(128, 40) + 1, weight_bits=bits)
    model.save(tmp_path / "saved.onnx")
    assert_both_branches_are_near(tmp_path / "saved.onnx", 0.04 if bits == 8 else 0.25)


def test_a_branch_that_no_sample_takes_is_pruned_by_magnitude():
    model = Model(two_rates(), threads=1)
    loader = Loader(model, {"x": normal(128, 40) + 1}, batch=32)
    before = model.values("v")
    prune(model, sparsity=0.5, calibration=loader, include=["u", "v"])
    kept = model.mask("v")
    assert 0.2 < kept.mean() < 0.8
    assert relative_error(model.values("v"), before * kept) < 0.1
    assert abs(before[kept]).mean() > 2 * abs(before[~kept]).mean()
