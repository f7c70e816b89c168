"""Jobs on models with nodes that thinnet cannot run, or whose results the least change moves."""

import json

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper
from onnx_files import normal, parse, session

import thinnet as tn

WIDTH = 48
X = normal(160, WIDTH)


def weights(names, columns=WIDTH):
    return {
        name: np.float32(
            np.random.default_rng(list(name.encode())).normal(0, 0.15, (WIDTH, columns))
        )
        for name in names.split()
    }


def named(proto):
    for node in proto.graph.node:
        node.name = f"{node.output[0]}_node"
    return proto


def with_middle(middle, **initializers):
    """Two layers, then `middle` from h to m, and two more beside a skip connection."""
    proto = parse(
        f"""(float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{
            a = MatMul(x, w1)
            r = Relu(a)
            h = MatMul(r, w2)
            {middle}
            b = MatMul(m, w3)
            joined = Add(b, r)
            y = MatMul(joined, w4)
        }}""",
        **weights("w1 w2 w3 w4"),
        **initializers,
    )
    del proto.opset_import[1:]
    for domain in {node.domain for node in proto.graph.node} - {""}:
        proto.opset_import.append(helper.make_opsetid(domain, 1))
    return named(proto)


MADE_UP = 'm = made.up.Wobble<mode = "sideways", rate = 0.5>(h, own)'
MIDDLES = {
    "made up": lambda: with_middle(MADE_UP, own=normal(40, 40)),
    "runtime's": lambda: with_middle(
        'm = com.microsoft.CDist<metric = "euclidean">(h, own)', own=normal(WIDTH, WIDTH)
    ),
    "strings": lambda: with_middle("text = Cast<to = 8>(h)  m = Cast<to = 1>(text)"),
    "lowering fails": lambda: with_middle(
        "wide = Cast<to = 11>(h)  even = LayerNormalization(wide, gain)  m = Cast<to = 1>(even)",
        gain=np.ones(WIDTH),
    ),
}


def replace_made_up(graph):
    """It gets a meaning, so that ONNX Runtime can judge."""
    for node in graph.node:
        for attribute in node.attribute:
            replace_made_up(attribute.g)
        if node.op_type == "Wobble":
            node.CopyFrom(helper.make_node("Sin", node.input[:1], node.output))


def in_runtime(proto, x=X):
    proto = onnx.load(proto) if not isinstance(proto, onnx.ModelProto) else proto
    runnable = onnx.ModelProto()
    runnable.CopyFrom(proto)
    replace_made_up(runnable.graph)
    return session(runnable).run(None, {"x": x})


def error(path, proto):
    (got,), (wanted,) = in_runtime(path), in_runtime(proto)
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def load(proto):
    return tn.load(proto.SerializeToString(), context=tn.Context(threads=1))


def names(findings):
    return sorted(finding["name"] for finding in findings)


def integer_matrices(path):
    stored = onnx.load(path).graph.initializer
    return sum(t.data_type in (2, 3) and np.prod(t.dims) >= WIDTH * 4 for t in stored)


@pytest.mark.parametrize("kind", MIDDLES)
def test_layers_on_both_sides_are_quantized(kind, tmp_path):
    proto, path = MIDDLES[kind](), tmp_path / "out.onnx"
    model = load(proto)
    result = tn.quantize(model, X, output=path)
    passed = result.details["passed_through"]
    assert names(passed["unmeasured_weights"]) == ["w3", "w4"]
    assert len(passed["nodes"]) >= 1
    assert {output.output for output in result.fidelity.outputs} == set(passed["judged_tensors"])
    assert "r" in passed["judged_tensors"]
    assert 0 < result.fidelity.drop < 1
    assert passed["nodes"][0]["name"] in result.summary
    assert "w3" in result.summary
    assert integer_matrices(path) == 4
    assert 0 < error(path, proto) < 0.05
    assert [port.name for port in model.outputs] == ["y"]
    model.save(again := tmp_path / "again.onnx")
    assert again.read_bytes() == path.read_bytes()
    compared = tn.compare(load(proto), tn.load(path), X)
    assert compared.fidelity.drop == pytest.approx(result.fidelity.drop, rel=0.5)


JOBS = {
    "quantize": lambda model, **more: tn.quantize(model, X, **more),
    "prune": lambda model, **more: tn.prune(model, 0.3, X, steps=4, **more),
    "channels": lambda model, **more: tn.prune(
        model, tn.Pruning(0.3, pattern="channels"), X, epochs=0, **more
    ),
    "cluster": lambda model, **more: tn.cluster(model, 64, X, steps=4, **more),
    "compress": lambda model, **more: tn.compress(model, X, 5, effort=0.02, **more),
}


@pytest.mark.filterwarnings("ignore::thinnet.ThinnetWarning")
@pytest.mark.parametrize("job", JOBS)
def test_the_node_and_its_own_tensors_stay_untouched(job, tmp_path):
    proto, path = MIDDLES["made up"](), tmp_path / "out.onnx"
    if job == "channels":  # A skip connection would pin the only ones that can go.
        proto.graph.node[-2].input[1] = "b"
    result = JOBS[job](load(proto), output=path)
    saved = onnx.load(path)
    (before,), (after,) = (
        [n for n in m.graph.node if n.domain == "made.up"] for m in (proto, saved)
    )
    assert after.attribute == before.attribute
    own = next(t for t in saved.graph.initializer if t.name == after.input[1])
    assert np.array_equal(numpy_helper.to_array(own), normal(40, 40))
    assert [port.name for port in saved.graph.output] == ["y"]
    assert not any(entry.key == "thinnet.output_roles" for entry in saved.metadata_props)
    unmeasured = names(result.details["passed_through"]["unmeasured_weights"])
    assert unmeasured == ([] if job == "channels" else ["w3", "w4"])
    assert 0 < error(path, proto) < 0.6


def test_patterns_reach_either_side():
    model = load(MIDDLES["made up"]())
    with pytest.warns(tn.ThinnetWarning, match='1 weight tensor after "m_node" cannot be tuned'):
        tn.prune(model, tn.Pruning(0.5, exclude=["w1", "w4"]), X, epochs=0)
    shares = {name: float(np.mean(p.values == 0)) for name, p in model.parameters.items()}
    assert shares == {"w1": 0, "w2": 0.5, "w3": 0.5, "w4": 0}
    with pytest.raises(tn.ArgumentError, match='"w5" matches no weight'):
        tn.prune(model, tn.Pruning(0.5, exclude=["w5"]))
    result = tn.quantize(model, X, overrides={"w4": (32, 0)})
    assert names(result.details["passed_through"]["unmeasured_weights"]) == ["w3"]


@pytest.mark.filterwarnings("ignore::thinnet.ThinnetWarning")
@pytest.mark.parametrize("job", ["quantize", "prune", "cluster", "compress"])
def test_a_model_that_starts_with_such_a_node_needs_no_data(job, tmp_path):
    proto, path = MIDDLES["made up"](), tmp_path / "out.onnx"
    proto.graph.node.insert(0, helper.make_node("Wobble", ["x"], ["x2"], "first", domain="made.up"))
    proto.graph.node[1].input[0] = "x2"
    result = JOBS[job](load(proto), output=path)
    assert result.fidelity is None
    assert result.summary.startswith("Nothing was measured: no layer that was changed can be run.")
    assert len(result.details["passed_through"]["unmeasured_weights"]) == 4
    assert 0 < error(path, proto) < 0.6


def test_the_command_line_passes_through_but_cannot_run_or_train(thinnet, tmp_path):
    onnx.save(MIDDLES["runtime's"](), model := tmp_path / "model.onnx")
    np.savez(data := tmp_path / "data.npz", x=X, y=X)
    done = thinnet("quantize", model, "--data", data, "-o", out := tmp_path / "out.onnx", "--json")
    assert names(json.loads(done.stdout)["passed_through"]["nodes"]) == ["m_node"]
    assert "are not compared" in thinnet("compare", model, out, "--data", data).stdout
    for command in (["predict", model, data], ["train", model, "--data", data, "-o", out]):
        assert 'com.microsoft.CDist ("m_node")' in thinnet(*command, status=1).stderr


def test_a_final_selection_is_judged_by_the_tensor_that_it_selects_from(tmp_path):
    proto = parse(
        f"""(float[N, {WIDTH}] x) => (float[N, 3, 4] y) {{
            h = MatMul(x, w1)
            rows = Reshape(h, shape)
            scores = ReduceMax<axes = [2]>(rows)
            best, places = TopK<axis = 1>(scores, k)
            wide = Expand(places, across)
            y = GatherElements<axis = 1>(rows, wide)
        }}""",
        **weights("w1"),
        shape=np.int64([0, 12, 4]),
        k=np.int64([3]),
        across=np.int64([1, 1, 4]),
    )
    result = tn.quantize(load(named(proto)), X, output=(path := tmp_path / "out.onnx"))
    assert result.details["passed_through"]["judged_tensors"] == ["rows"]
    assert not result.raised_layers
    assert integer_matrices(path) == 1
    (got,), (wanted,) = in_runtime(path), in_runtime(proto)
    assert 0.8 < np.mean(np.abs(got - wanted).max((1, 2)) < 0.2) < 1


@pytest.mark.parametrize("batch", ["N", 1])
def test_layers_after_a_selection_see_the_originals_rows(batch, tmp_path):
    proto = parse(
        f"""(float[{batch}, {WIDTH}] x) => (float[{batch}, 3, {WIDTH}] y) {{
            h = MatMul(x, w1)
            best, places = TopK<axis = 1>(h, k)
            rows = Gather(w2, places)
            column = Unsqueeze(best, last)
            weighted = Mul(rows, column)
            y = MatMul(weighted, w3)
        }}""",
        **weights("w1 w2 w3"),
        k=np.int64([3]),
        last=np.int64([2]),
    )
    path, report = tmp_path / "out.onnx", tmp_path / "report.html"
    result = tn.quantize(load(named(proto)), X, output=path, report=report)
    passed = result.details["passed_through"]
    assert (passed["held_tensors"], passed["judged_tensors"]) == (["places"], ["h"])
    assert 0 < result.fidelity.drop < 0.2
    assert integer_matrices(path) == 3
    runtimes = session(proto), session(path)
    moved = [np.ptp([r.run(None, {"x": x[None]})[0] for r in runtimes], 0).max() > 0.2 for x in X]
    assert 0 < np.mean(moved) < 0.2
    compared = tn.compare(load(proto), tn.load(path), X)
    assert 1 / 3 <= compared.details["passed_through"]["changed_choices"] / np.mean(moved) <= 1
    assert "makes its own" in compared.summary


def test_a_routers_changed_choices_count_as_loss(tmp_path):
    proto = parse(
        f"""(float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{
            h = MatMul(x, w1)
            best, places = TopK<axis = 1>(h, k)
            experts = Gather(w2, places)
            mixed = ReduceSum<keepdims = 0>(experts, one)
            y = MatMul(mixed, w3)
        }}""",
        **weights("w1 w2 w3"),
        k=np.int64([2]),
        one=np.int64([1]),
    )
    tn.quantize(load(proto), X, weight_bits=8, output=(path := tmp_path / "out.onnx"))
    compared = tn.compare(load(proto), tn.load(path), X)
    (got,), (wanted,) = in_runtime(path), in_runtime(proto)
    assert "passed_through" not in compared.details
    assert compared.fidelity.drop > 0.5
    assert compared.fidelity.drop == pytest.approx(
        100 * np.mean((got - wanted) ** 2) / wanted.var(0).mean(), rel=0.1
    )


def test_a_loop_that_the_data_ends_is_run_at_the_files_batch():
    proto = parse(
        f"""(float[1, {WIDTH}] x) => (float[1, {WIDTH}] y) {{
            h = MatMul(x, w1)
            y = Loop(most, yes, h) <body = b (int64 i, bool on, float[1, 48] s)
                => (bool more, float[1, 48] t) {{
                t = Mul(s, half)
                top = ReduceMax<keepdims = 0>(t)
                more = Greater(top, half)
            }}>
        }}""",
        **weights("w1"),
        most=np.int64(9),
        yes=np.array(True),
        half=np.float32(0.5),
    )
    wanted = np.concatenate([session(proto).run(None, {"x": x[None]})[0] for x in X[:20]])
    np.testing.assert_allclose(tn.predict(load(proto), X[:20]), wanted, atol=1e-5)


def test_a_detector_that_ends_in_suppression(thinnet, tmp_path):
    proto = parse(
        f"""(float[1, {WIDTH}] x) => (int64[M, 3] kept) {{
            h = MatMul(x, w1)
            rows = Reshape(h, shape)
            boxes, logits = Split<axis = 2>(rows, sizes)
            scores = Transpose<perm = [0, 2, 1]>(logits)
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
        }}""",
        **weights("w1"),
        shape=np.int64([1, 8, 6]),
        sizes=np.int64([4, 2]),
        most=np.int64([8]),
        overlap=np.float32([0.5]),
        least=np.float32([0.5]),
    )
    onnx.save(named(proto), model := tmp_path / "model.onnx")
    np.savez(data := tmp_path / "data.npz", x=X[:40])
    result = thinnet.json("quantize", model, "--data", data, "-o", out := tmp_path / "out.onnx")
    assert result["passed_through"]["judged_tensors"] == ["rows"]
    assert 0 < result["fidelity"]["drop"] < 1
    wanted = [session(model).run(None, {"x": x[None]})[0].tolist() for x in X[:40]]
    got = [session(out).run(None, {"x": x[None]})[0].tolist() for x in X[:40]]
    assert sum(a == b for a, b in zip(got, wanted, strict=True)) >= 30
    predictions = thinnet.json("predict", model, data)["predictions"]
    assert [np.ravel(p["outputs"]["kept"]).tolist() for p in predictions] == [
        np.ravel(rows).tolist() for rows in wanted
    ]


def test_a_shape_that_is_an_input_does_not_stop_a_job(thinnet, tmp_path):
    proto = parse(
        f"""(float[N, {WIDTH}] x, int64[3] shape) => (float[N, A, B] y) {{
            h = MatMul(x, w1)
            y = Reshape(h, shape)
        }}""",
        **weights("w1"),
    )
    onnx.save(named(proto), model := tmp_path / "model.onnx")
    np.savez(data := tmp_path / "data.npz", x=X, shape=[-1, 6, 8])
    assert thinnet.json("inspect", model)["unsupported"] == []
    result = thinnet.json("quantize", model, "--data", data, "-o", tmp_path / "out.onnx")
    assert result["quantized_weights"] == 1
    assert 0 < result["fidelity"]["drop"] < 1


def speaker():
    """As a speech synthesizer: a layer says how long the output is, and noise is added."""
    proto = parse(
        f"""(float[N, {WIDTH}] x, float[2] scales) => (float[N, T, {WIDTH}] y) {{
            h = MatMul(x, w1)
            raw = MatMul(h, w2)
            positive = Abs(raw)
            pace = Gather(scales, one)
            durations = Mul(positive, pace)
            whole = Ceil(durations)
            total = ReduceSum<keepdims = 0>(whole)
            length = Cast<to = 7>(total)
            steps = Range(zero, length, one)
            times = Cast<to = 1>(steps)
            column = Unsqueeze(times, last)
            waves = Sin(column)
            row = Unsqueeze(h, last)
            frames = Mul(row, waves)
            noise = RandomNormalLike(frames)
            loudness = Gather(scales, zero)
            soft = Mul(noise, loudness)
            noisy = Add(frames, soft)
            y = MatMul(noisy, w3)
        }}""",
        **weights("w1 w2 w3"),
        zero=np.int64(0),
        one=np.int64(1),
        last=np.int64([1]),
    )
    return named(proto)


@pytest.mark.filterwarnings("ignore::thinnet.ThinnetWarning")
@pytest.mark.parametrize("job", ["quantize", "prune", "compress"])
def test_outputs_of_a_length_that_layers_decide_are_lined_up(job, tmp_path):
    proto, path = speaker(), tmp_path / "out.onnx"
    np.savez(data := tmp_path / "data.npz", x=X[:64], scales=np.float32([0.5, 3]))
    result = {
        "quantize": lambda model: tn.quantize(model, data, output=path),
        "prune": lambda model: tn.prune(model, 0.1, data, steps=4, output=path),
        "compress": lambda model: tn.compress(model, data, 5, effort=0.02, output=path),
    }[job](load(proto))
    passed = result.details["passed_through"]
    assert (passed["held_tensors"], passed["judged_tensors"]) == (["whole"], ["durations"])
    assert [output.output for output in result.fidelity.outputs] == ["y", "durations"]
    assert all(
        0 < output.drop < (1 if job == "quantize" else 5) for output in result.fidelity.outputs
    )
    runtimes, quiet = (session(proto), session(path)), np.float32([0, 3])
    lengths = np.array(
        [
            [r.run(None, {"x": x[None], "scales": quiet})[0].shape[1] for r in runtimes]
            for x in X[:64]
        ]
    )
    assert (lengths[:, 0] != lengths[:, 1]).any()
    np.testing.assert_allclose(lengths[:, 1], lengths[:, 0], rtol=0.15)


def test_an_input_without_a_batch_axis_is_the_same_for_all_samples(tmp_path):
    proto = parse(
        f"(float[N, {WIDTH}] x, float[{WIDTH}] shift, int64 rate) => (float[N, {WIDTH}] y)"
        "{ r = Cast<to = 1>(rate)  a = Add(x, shift)  y = Mul(a, r) }"
    )
    shift, x = normal(WIDTH), X[:100]
    np.savez(once := tmp_path / "once.npz", x=x, shift=shift, rate=3)
    np.savez(each := tmp_path / "each.npz", x=x, shift=[shift] * 100, rate=[3] * 100)
    for data in (once, each):
        np.testing.assert_allclose(tn.predict(load(proto), data), 3 * (x + shift), rtol=1e-6)
    np.savez(each, x=x, shift=shift, rate=[3] * 99 + [4])
    with pytest.raises(tn.MismatchError, match=r"differs in sample 99, but .* has no batch axis"):
        tn.predict(load(proto), each)


def test_a_branch_with_such_a_node_takes_its_whole_if_along(tmp_path):
    middle = """m = If(flag) <
        then_branch = a () => (float[N, 48] t) { p = MatMul(h, w5)  t = made.up.Wobble(p) },
        else_branch = b () => (float[N, 48] e) { e = MatMul(r, w6) }>"""
    proto = with_middle(middle, flag=np.array(True), **weights("w5 w6"))
    proto.opset_import.append(helper.make_opsetid("made.up", 1))
    result = tn.quantize(load(proto), X, output=(path := tmp_path / "out.onnx"))
    assert names(result.details["passed_through"]["unmeasured_weights"]) == ["w3", "w4", "w5", "w6"]
    assert 0 < error(path, proto) < 0.05


def test_labels_count_where_the_main_output_is_in_front():
    proto = named(
        parse(
            f"(float[N, {WIDTH}] x) => (float[N, 4] logits, float[N, 4] odd)"
            "{ logits = MatMul(x, w1)  odd = made.up.Wobble(logits) }",
            **weights("w1", columns=4),
        )
    )
    labels = (X @ weights("w1", columns=4)["w1"]).argmax(1)
    fidelity = tn.quantize(load(proto), (X, labels)).fidelity
    assert (fidelity.labelled, fidelity.output, fidelity.before) == (True, "logits", 1)
    assert not tn.quantize(load(MIDDLES["made up"]()), (X, labels)).fidelity.labelled


def test_float16_and_packed_files_come_through(tmp_path):
    proto, x = MIDDLES["made up"](), X.astype(np.float16)
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(
            numpy_helper.from_array(np.float16(numpy_helper.to_array(tensor)), tensor.name)
        )
    for port in (*proto.graph.input, *proto.graph.output):
        port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    result = tn.quantize(load(proto), X, output=(path := tmp_path / "out.onnx"), packed=True)
    assert 0 < result.fidelity.drop < 1
    np.testing.assert_allclose(in_runtime(path, x)[0], in_runtime(proto, x)[0], atol=0.15)


def oscillator(pitch):
    return parse(
        """(float[N, 4] x, int64[N] length) => (float[N, T] y) {
            longest = ReduceMax<keepdims = 0>(length)
            steps = Range(zero, longest, one)
            times = Cast<to = 1>(steps)
            rate = MatMul(x, pitch)
            phases = Mul(rate, times)
            y = Sin(phases)
        }""",
        pitch=np.full((4, 1), pitch, np.float32),
        zero=np.int64(0),
        one=np.int64(1),
    )


def test_generated_sound_is_judged_without_its_phases():
    x, lengths = np.abs(normal(6, 4)) + 0.2, np.int64([5000, 6000, 7000, 8000, 5500, 4500])
    protos, data = (oscillator(0.05), oscillator(0.05002)), {"x": x, "length": lengths}
    window, noise, signal = np.hanning(513)[:-1], 0, 0
    for i in range(len(x)):
        waves = [
            session(p).run(None, {k: v[i : i + 1] for k, v in data.items()})[0][0] for p in protos
        ]
        frames = sliding_window_view(np.pad(waves, [(0, 0), (256, 512)]), 512, axis=1)[:, ::256]
        was, now = np.abs(np.fft.rfft(frames * window))
        noise, signal = noise + np.sum((now - was) ** 2), signal + np.sum(was**2)
    fidelity = tn.compare(*map(load, protos), data).fidelity
    assert fidelity.metric == "spectrum"
    assert fidelity.drop == pytest.approx(100 * noise / signal, rel=0.01)
    assert tn.compare(*map(load, protos), data, metric="snr").fidelity.drop > 100 * fidelity.drop
