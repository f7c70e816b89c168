"""`thinnet quantize` on small models, with NumPy and ONNX Runtime as the judges."""

import copy
import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from cli_support import runtime_outputs
from event_files import read_scalars
from onnx_files import normal, parse, session
from onnxruntime.quantization import quantize_static
from PIL import Image
from qdq_files import assert_runs_in_integers, integer_weights, optimized_operators

NORM = {"g": normal(4, 8)[0], "b": normal(4, 8)[1], "m": normal(4, 8)[2], "v": normal(8) ** 2 + 1}
RESIDUAL = parse(
    """(float[n, 5, 6, 6] x) => (float[n, 4] y) {
    c = Conv(x, stem) n = BatchNormalization(c, g, b, m, v) r = Relu(n)
    d = Conv<group = 8, pads = [1, 1, 1, 1]>(r, depth) s = Add(d, r) t = Relu(s)
    p = GlobalAveragePool(t) f = Flatten(p) z = MatMul(f, head)
    l = Add(z, shift) y = Softmax(l) }""",
    stem=normal(8, 5, 3, 3) / 6,
    depth=normal(8, 1, 3, 3) / 3,
    head=(8, 4),
    shift=(4,),
    **NORM,
)
ATTENTION = parse(
    """(float[n, 6, 30] x) => (float[n, 6, 8] y) {
    t = Transpose(w) a = MatMul(x, t) q = Add(a, b) k = Transpose<perm = [0, 2, 1]>(q)
    s = MatMul(q, k) p = Softmax(s) o = MatMul(p, q) e = LayerNormalization(o, g, m)
    h = MatMul(e, u) y = Add(h, v) }""",
    w=normal(8, 30) / 12,
    u=(8, 8),
    **NORM,
)
DENSE = parse("(float[n, 180] x) => (float[n, 3] y) { y = Gemm(x, w) }", w=(180, 3))
CONFIG = {
    "defaults": {
        "ops": {"is_output_quantized": "True"},
        "params": {"is_quantized": "True", "is_symmetric": "True"},
    },
    "params": {"bias": {"is_quantized": "False"}},
    "op_type": {},
    "supergroups": [{"op_list": ["Conv", "Relu"]}, {"op_list": ["Add", "Relu"]}],
    "model_input": {"is_input_quantized": "True"},
    "model_output": {},
}


class Bench:
    def __init__(self, thinnet, folder):
        self.thinnet, self.folder = thinnet, folder
        self.source, self.out = folder / "float.onnx", folder / "out.onnx"
        self.data = "--data", folder / "data.npz", "--held-out", 0
        self.use(RESIDUAL)

    def use(self, model, x=None):
        onnx.save(model, self.source)
        shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim[1:]]
        self.x = normal(96, *shape) if x is None else x
        self.expected = session(model).run(None, {"x": self.x})[0]
        labels = {"y": self.expected.argmax(1)} if self.expected.ndim == 2 else {}
        np.savez(self.data[1], x=self.x, **labels)

    def file(self, name, contents):
        (self.folder / name).write_text(json.dumps(contents))
        return self.folder / name

    def quantize(self, *flags, source=None, data=True):
        """Gives the encodings by name."""
        written = self.folder / "out.encodings"
        flags = *flags, *(self.data if data else ()), "-o", self.out, "--encodings", written
        self.result = self.thinnet.json("quantize", source or self.source, *flags, "--threads", 1)
        self.encodings = json.loads(written.read_text())
        entries = self.encodings["activation_encodings"] + self.encodings["param_encodings"]
        return {entry["name"]: entry for entry in entries}

    def refusal(self, *flags, status=1):
        done = self.thinnet("quantize", self.source, *flags, "-o", self.out, status=status)
        assert not self.out.exists()
        return done.stderr

    def keep(self, name):
        return self.out.rename(self.folder / name)

    def error(self, path=None):
        noise = runtime_outputs(path or self.out, self.x) - self.expected
        return np.linalg.norm(noise) / np.linalg.norm(self.expected)


@pytest.fixture
def bench(thinnet, tmp_path):
    return Bench(thinnet, tmp_path)


def changed(contents, path, value):
    """A copy with `value` at a path of keys and indices; None removes what is there."""
    contents = holder = copy.deepcopy(contents)
    for step in path[:-1]:
        holder = holder[step] if isinstance(holder, list) else holder.setdefault(step, {})
    if value is None:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return contents


def path_text(path):
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)


def test_the_default_leaves_only_softmax_in_float(bench):
    bench.quantize("--max-drop", 10)
    operators = assert_runs_in_integers(bench.out)
    assert operators["QuantizeLinear"] == 1 and operators["QLinearAdd"] == 1
    assert [layer["reason"] for layer in bench.result["float_layers"]] == [
        "Softmax has no integer form"
    ]
    assert [min(np.abs(w).max(), 127) for w in integer_weights(bench.out)] == [63, 127, 63]
    assert bench.error() < 0.03
    bench.quantize("--full-range")
    assert all(np.abs(w).max() >= 127 for w in integer_weights(bench.out))


def test_attention_runs_in_integers_and_needs_no_labels(bench):
    bench.use(ATTENTION)
    bench.quantize()
    assert_runs_in_integers(bench.out)
    assert bench.error() < 0.06 and bench.result["after"]["accuracy"] is None


@pytest.mark.parametrize("layer", ["Gemm", "MatMul"])
@pytest.mark.parametrize("clamp", ["Relu(a)", "Clip(a, low, high)"])
@pytest.mark.parametrize("end", ["y = Identity(c)", "y = Tanh(c)"])
def test_a_layer_before_a_clamp_runs_in_integers(bench, layer, clamp, end):
    text = f"(float[n, 30] x) => (float[n, 8] y) {{ a = {layer}(x, w) c = {clamp} {end} }}"
    bench.use(parse(text, w=normal(30, 8) / 9, low=np.float32(0), high=np.float32(2)))
    bench.quantize()
    assert_runs_in_integers(bench.out)
    assert bench.error() < 0.03


@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, w) y = Add(a, x)",
        "a = Gemm(x, w) d = Dropout(a) y = Relu(d)",
        "y = Gemm<alpha = -0.5, beta = 2.0>(x, w, b)",
    ],
)
@pytest.mark.parametrize("simulates", [False, True])
def test_rarer_dense_layers_run_in_integers(bench, body, simulates):
    bench.use(parse(f"(float[n, 8] x) => (float[n, 8] y) {{ {body} }}", w=(8, 8), b=(8,)))
    bench.quantize("--weight-bits", 8, *["--simulation"] * simulates)
    if simulates:
        bench.quantize(source=bench.keep("simulation.onnx"))
    assert_runs_in_integers(bench.out)
    assert bench.error() < 0.03


def test_batch_norm_behind_an_activation_trains_as_it_is_written(bench):
    model = parse(
        """(float[n, 5, 4, 4] x) => (float[n, 4] y) {
        c = Conv(x, stem) r = Relu(c) s = BatchNormalization(r, g, b, m, v)
        d = Conv(s, mix) f = Flatten(d) h = Gemm(f, hidden) t = Relu(h)
        u = BatchNormalization(t, g2, b2, m2, v2) y = Gemm(u, head) }""",
        stem=normal(8, 5, 3, 3) / 6,
        mix=normal(2, 8, 1, 1) / 3,
        hidden=normal(8, 8) / 3,
        head=(8, 4),
        **NORM,
        **{f"{name}2": values for name, values in NORM.items()},
    )
    bench.use(model)
    bench.quantize("--simulation", "--weight-bits", 8)
    simulation = bench.keep("simulation.onnx")
    idle = "--epochs", 1, "--batch", 1, "--lr", 1e-12, "--log-dir", bench.folder / "logs"
    result = bench.thinnet.json("train", simulation, *bench.data, *idle, "-o", bench.out)
    assert assert_runs_in_integers(bench.out)["BatchNormalization"] == 2
    logits = session(bench.out).run(None, {"x": bench.x})[0]
    chosen = np.take_along_axis(logits, bench.expected.argmax(1)[:, None], 1)[:, 0]
    loss = np.mean(np.log(np.exp(logits).sum(1)) - chosen)
    assert result["after"]["loss"] == pytest.approx(loss, rel=1e-3)
    ((_, in_training),) = read_scalars(bench.folder / "logs")["epoch/loss"]
    assert in_training == pytest.approx(loss, rel=1e-3)


@pytest.mark.parametrize("clamp", ["Relu(c)", "Clip(c, low, high)"])
@pytest.mark.parametrize(
    "flags",
    [(), ("--weight-bits", 8), ("--scheme", "min_max"), ("--equalize",), ("--correct-biases",)],
    ids=str,
)
def test_an_activation_that_another_tool_left_to_its_quantizer_stays(bench, clamp, flags):
    text = f"""(float[n, 5, 3, 3] x) => (float[n, 4] y) {{ c = Conv(x, stem) r = {clamp}
        s = BatchNormalization(r, g, b, m, v) f = Flatten(s) y = Gemm(f, head) }}"""
    bounds = {"low": np.float32(0), "high": np.float32(6)}
    bench.use(parse(text, stem=(8, 5, 3, 3), head=(8, 4), **bounds, **NORM))
    feeds, foreign = iter([{"x": bench.x}]), bench.folder / "foreign.onnx"
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantize_static(bench.source, foreign, reader, reduce_range=True)
    assert not {"Relu", "Clip"} & {node.op_type for node in onnx.load(foreign).graph.node}
    bench.quantize(*flags, source=foreign)
    assert_runs_in_integers(bench.out)
    assert bench.error() < 2 * bench.error(foreign) < 0.15


def test_a_table_read_at_fixed_rows_becomes_integers(bench):
    text = "(float[n, 3, 8] x) => (float[n, 3, 8] y) { p = Gather(table, rows) y = Add(x, p) }"
    bench.use(parse(text, table=(64, 8), rows=np.arange(3)))
    bench.quantize()
    assert [w.shape for w in integer_weights(bench.out)] == [(64, 8)] and bench.error() < 0.01


@pytest.mark.parametrize(
    "gate, operators",
    [
        ("k = Clip(a, zero, six) q = Mul(sixth, k) h = Mul(c, q)", {"HardSwish"}),
        ("r = Relu(a) k = Clip(r, zero, six) q = Mul(k, c) h = Div(q, six)", {"HardSwish"}),
        ("k = Clip(a, zero, six) q = Div(k, six) h = Sub(c, q)", {"HardSigmoid", "Sub"}),
        ("k = Clip(a, zero, six) h = Mul(c, k)", {"Add", "Clip", "Mul"}),
        ("k = Clip(a, zero, six) q = Mul(a, k) h = Div(q, six)", {"Clip", "Mul", "Div"}),
    ],
)
def test_spelled_out_operators_get_their_kernels(bench, gate, operators):
    text = f"""(float[n, 5, 6, 6] x) => (float[n, 4] y) {{
        c = Conv(x, stem, b) a = Add(c, three) {gate} d = Conv(h, mix) p = ReduceMean(d, axes)
        f = Flatten(p) y = Gemm(f, head) }}"""
    numbers = {"zero": 0, "six": 6, "sixth": 1 / 6, "three": [[[[3]]]]}
    numbers = {name: np.array(number, np.float32) for name, number in numbers.items()}
    weights = {"stem": normal(8, 5, 3, 3) / 3, "b": (8,), "mix": (8, 8, 1, 1), "head": (8, 4)}
    bench.use(parse(text, 18, axes=np.array([-1, 2]), **numbers, **weights))
    bench.quantize("--weight-bits", 8)
    assert {layer["reason"].split()[0] for layer in bench.result["float_layers"]} == operators
    assert assert_runs_in_integers(bench.out)["QLinearGlobalAveragePool"] and bench.error() < 0.05
    first = bench.keep("first.onnx")
    bench.quantize("--load-encodings", bench.file("first.json", bench.encodings), data=False)
    assert optimized_operators(bench.out) == optimized_operators(first)


@pytest.mark.parametrize("folders", [["."], ["train", "val"], ["train/a", "train/b", "train/c"]])
def test_photos_calibrate_without_labels_that_fit(bench, folders):
    text = "(float[n, 3, 4, 4] x) => (float[n, 2] y) { f = Flatten(x) y = Gemm(f, w) }"
    bench.use(parse(text, w=(48, 2)))
    photos = bench.folder / "photos"
    for folder in folders:
        (photos / folder).mkdir(parents=True, exist_ok=True)
        shade = 255 if folder == "val" else 51
        Image.new("RGB", (4, 4), (shade,) * 3).save(photos / folder / "photo.png")
    found = bench.quantize("--data", photos, "--scheme", "min_max", data=False)
    assert found["x"]["scale"] == pytest.approx([0.2 / 255])
    assert bench.result["after"]["accuracy"] is None


def test_tf_enhanced_chooses_among_aimets_steps_for_a_tiny_weight(bench):
    w = normal(180, 3) * np.float32([1e-3, 1e-4, 1e-30])
    bench.use(parse("(float[n, 180] x) => (float[n, 3] y) { y = Gemm(x, w) }", w=w))
    flags = "--scheme", "tf_enhanced", "--full-range", "--weight-bits", 8
    scales = bench.quantize(*flags)["w"]["scale"]
    percents = 100 * np.array(scales) * 127.5 / (0.01 + w.min(0))
    np.testing.assert_allclose(percents, np.round(percents), atol=0.1)
    assert round(percents[2]) == 1


@pytest.mark.parametrize("bits", [2, 3, 5, 12, 16])
def test_min_max_follows_the_formulas(bench, bits):
    bench.use(DENSE)
    found = bench.quantize("--scheme", "tf", "--weight-bits", bits, "--activation-bits", bits)
    step = (bench.x.max() - bench.x.min()) / (2**bits - 1)
    assert found["x"]["scale"] == pytest.approx([step])
    assert found["x"]["offset"] == [round(bench.x.min() / step)]
    w, half = normal(180, 3), 2 ** (bits - 1)
    assert found["w"]["scale"] == pytest.approx(np.maximum(w.max(0) / (half - 1), -w.min(0) / half))


def test_percentile_and_tf_enhanced_leave_out_the_tails_of_a_growing_stream(bench):
    x = np.random.default_rng(0).laplace(size=(512, 180)) * np.geomspace(0.01, 1, 512)[:, None]
    bench.use(DENSE, x := x.astype(np.float32))

    def ends_and_error(*flags):
        entry = bench.quantize(*flags, "--activation-bits", 4)["x"]
        (step,), (offset,) = entry["scale"], entry["offset"]
        rounded = np.clip(np.round(x / step), offset, offset + 15) * step
        return 15 * step, np.mean((rounded - x) ** 2)

    width, _ = ends_and_error("--percentile", 99)
    assert width == pytest.approx(np.ptp(np.percentile(x, [1, 99])), rel=0.02)
    plain = ends_and_error("--scheme", "min_max")[1]
    assert ends_and_error("--scheme", "tf_enhanced")[1] < plain / 2
    assert ends_and_error()[1] < plain / 2


def test_overrides_reach_single_layers(bench):
    found = bench.quantize("--override", "st*=4/6", "--override", "Add=/16", "--exclude", "head")
    assert {name: entry["bw"] for name, entry in found.items()} == {
        **{"x": 8, "stem": 4, "r": 6, "depth": 8, "d": 8, "t": 16, "p": 8}
    }
    assert "Gemm has a float weight" in str(bench.result["float_layers"])


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--override", "nothing=4"], '"nothing" matches no layer'),
        (["--override", "stem=1"], "GLOB=W"),
        (["--weight-bits", 17], "2 to 16"),
        (["--scheme", "best"], "tf_enhanced"),
        (["--scheme", "min_max", "--percentile", 99], "no effect"),
        (["--learn-ranges"], "no effect"),
    ],
)
def test_wrong_calls(bench, flags, message):
    assert message in bench.refusal(*flags, *bench.data, status=2)


def test_only_weights_need_no_data(bench):
    assert "needs --data" in bench.refusal(status=2)
    assert bench.quantize("--activation-bits", 32, data=False).keys() == {"stem", "depth", "head"}


@pytest.mark.parametrize("command", ["quantize", "train"])
def test_a_simulation_keeps_batch_norm_and_later_becomes_integers(bench, thinnet, command):
    bench.quantize("--simulation", "--weight-bits", 8)
    simulation = bench.keep("simulation.onnx")
    assert optimized_operators(simulation)["BatchNormalization"] == 1
    training = (*bench.data, "--steps", 4, "--batch", 1, "--lr", 1e-9) * (command == "train")
    thinnet(command, simulation, *training, "-o", bench.out)
    assert not assert_runs_in_integers(bench.out)["BatchNormalization"]
    bench.expected = session(simulation).run(None, {"x": bench.x})[0]
    assert bench.error() < 0.003


@pytest.mark.parametrize("flags", [(), ("--learn-ranges",)])
def test_training_recovers_and_keeps_zeros(bench, thinnet, flags):
    bench.use(DENSE, normal(600, 180))
    pruned = bench.folder / "pruned.onnx"
    thinnet("prune", bench.source, "--sparsity", 0.5, "--epochs", 0, "--include", "w", "-o", pruned)
    flags = *flags, "--weight-bits", 3, "--epochs", 6, "--lr", 0.003, "--val", bench.data[1]
    start = bench.quantize("--weight-bits", 3, source=pruned)
    before = bench.result["after"]["loss"]
    end = bench.quantize(*flags, source=pruned)
    assert bench.result["best_step"] > 0 and bench.result["after"]["loss"] < before
    assert (start["w"]["scale"] != end["w"]["scale"]) == ("--learn-ranges" in flags)
    assert start["x"]["scale"] == end["x"]["scale"]
    zeros = onnx.numpy_helper.to_array(onnx.load(pruned).graph.initializer[0]) == 0
    assert zeros.mean() >= 0.5 and not integer_weights(bench.out)[0][zeros].any()


def test_ruinous_training_leaves_the_start(bench):
    bench.quantize("--val", bench.data[1])
    start = integer_weights(bench.out)
    bench.quantize("--val", bench.data[1], "--epochs", 1, "--lr", 5)
    assert bench.result["steps"] > 0 and bench.result["best_step"] == 0
    assert all(map(np.array_equal, start, integer_weights(bench.out)))


def test_clusters_stay(bench, thinnet):
    clustered = bench.folder / "clustered.onnx"
    flags = "--clusters", 4, "--epochs", 0, "--include", "stem", "--include", "head"
    thinnet("cluster", bench.source, *flags, "-o", clustered)
    bench.quantize(source=clustered)
    assert not assert_runs_in_integers(bench.out)["BatchNormalization"]
    stem, _, head = integer_weights(bench.out)
    assert len(np.unique(stem * np.sign(NORM["g"])[:, None, None, None])) <= 4
    assert len(np.unique(head)) <= 4
    bench.quantize("--steps", 3, source=clustered)
    assert all(len(np.unique(channel)) <= 4 for channel in integer_weights(bench.out)[0])


def test_each_section_of_a_configuration_counts(bench):
    def quantize(path=("op_type",), value={}):  # noqa: B006
        config = bench.file("config.json", changed(CONFIG, path, value))
        return bench.quantize("--config", config, "--scheme", "min_max")

    usual = quantize()
    assert usual.keys() == {"x", "r", "d", "t", "p", "z", "y", "stem", "depth", "head"}
    assert usual["stem"]["enc_type"] == "PER_TENSOR" and usual["stem"]["offset"] == [-128]
    assert quantize(("defaults", "strict_symmetric"), "True")["stem"]["offset"] == [-127]
    assert len(quantize(("defaults", "per_channel_quantization"), "True")["stem"]["scale"]) == 8
    assert quantize(("defaults", "ops", "is_symmetric"), "True")["r"]["is_sym"]
    assert not quantize(("params", "weight", "is_symmetric"), "False")["head"]["is_sym"]
    assert "p" not in quantize(("op_type", "GlobalAveragePool", "is_output_quantized"), "False")
    assert "head" not in quantize(("op_type", "Gemm", "params", "weight", "is_quantized"), "False")
    limits = ("op_type", "Softmax", "encoding_constraints"), {"min": 0, "max": 2}
    assert quantize(*limits)["y"]["scale"] == pytest.approx([2 / 255])
    assert quantize(("supergroups",), []).keys() - usual.keys() == {"c", "s"}
    assert "x" not in quantize(("model_input",), {})


@pytest.mark.parametrize(
    "path, value",
    [
        (("extra",), {}),
        (("params",), None),
        (("defaults", "ops", "is_input_quantized"), "True"),
        (("defaults", "ops", "is_output_quantized"), "False"),
        (("defaults", "params", "is_symmetric"), True),
        (("defaults", "supported_kernels"), []),
        (("params", "bias", "is_quantised"), "True"),
        (("op_type", "Conv", "params", "weight", "is_symmetric"), "yes"),
        (("op_type", "Relu", "encoding_constraints", "min"), "0"),
        (("supergroups", 1, "op_list"), ["Add"]),
        (("supergroups", 0, "op_list", 1), 7),
        (("model_output",), []),
    ],
)
def test_a_fault_in_a_configuration_is_named_by_its_path(bench, path, value):
    config = bench.file("config.json", changed(CONFIG, path, value))
    assert f"config.json: {path_text(path)}: " in bench.refusal("--config", config, *bench.data)


@pytest.mark.parametrize("flags", [(), ("--simulation",), ("--weight-bits", 4)])
def test_encodings_give_the_same_model_again(bench, flags):
    bench.quantize("--weight-bits", 8, *flags)
    first, encodings = bench.keep("first.onnx"), bench.file("first.json", bench.encodings)
    bench.quantize("--load-encodings", encodings, data=False)
    assert bench.encodings["version"] == "1.0.0"
    bench.expected = session(first).run(None, {"x": bench.x})[0]
    assert bench.error() < 0.003


OLD = {"bitwidth": 8, "dtype": "int", "min": -2.0, "max": 23.5}
NEW = {"bw": 8, "dtype": "INT", "enc_type": "PER_TENSOR"}
SCALES = [0.02, 0.03, 0.04]
FILES = {
    "0.6.1": {
        "activation_encodings": {
            "x": [{**OLD, "is_symmetric": "False", "scale": 0.1, "offset": -20}],
            "y": [{"bitwidth": 16, "dtype": "float"}],
        },
        "param_encodings": {
            "w": [{**OLD, "is_symmetric": "True", "scale": s, "offset": -128} for s in SCALES]
        },
    },
    "1.0.0": {
        "activation_encodings": [
            {**NEW, "name": "x", "is_sym": False, "scale": [0.1], "offset": [-20.0]}
        ],
        "param_encodings": [
            {**NEW, "name": "w", "is_sym": True, "scale": SCALES, "offset": [-128] * 3}
            | {"enc_type": "PER_CHANNEL"}
        ],
    },
    "2.0.0": {
        "encodings": [
            {"name": "x", "output_dtype": "int8", "y_scale": 0.1, "y_zero_point": -108},
            {"name": "w", "output_dtype": "int8", "y_scale": SCALES, "axis": 1},
        ]
    },
}


@pytest.mark.parametrize("version", FILES)
def test_each_version_of_encodings_means_the_same(bench, version):
    bench.use(DENSE)
    encodings = bench.file("e.json", {"version": version, **FILES[version]})
    bench.quantize("--load-encodings", encodings, data=False)
    x = np.clip(np.round(bench.x / np.float32(0.1)), -20, 235) * 0.1
    w = np.clip(np.round(normal(180, 3) / np.float32(SCALES)), -128, 127) * SCALES
    np.testing.assert_allclose(session(bench.out).run(None, {"x": bench.x})[0], x @ w, atol=1e-4)


@pytest.mark.parametrize(
    "version, path, value, message",
    [
        ("1.0.0", ("version",), "2.1.0", "2.1.0 is not supported"),
        ("1.0.0", ("param_encodings", 0, "enc_type"), "LPBQ", "LPBQ"),
        ("1.0.0", ("param_encodings", 0, "scale", 2), -1, "positive"),
        ("1.0.0", ("param_encodings", 0, "offset", 1), -3, "symmetric"),
        ("1.0.0", ("param_encodings", 0, "offset"), [0], "as long as"),
        ("1.0.0", ("activation_encodings", 0, "bw"), None, "missing"),
        ("1.0.0", ("activation_encodings", 0, "is_sym"), "False", "true or false"),
        ("1.0.0", ("activation_encodings", 0, "sclae"), 1, "unknown key"),
        ("0.6.1", ("activation_encodings", "x", 0, "offset"), 1, "-255 to 0"),
        ("0.6.1", ("activation_encodings", "z"), [{"bitwidth": 16, "dtype": "float"}], "no tensor"),
        ("2.0.0", ("encodings", 1, "block_size"), 4, "blockwise"),
        ("2.0.0", ("encodings", 0, "output_dtype"), "float8e4m3fn", "float8e4m3fn"),
        ("2.0.0", ("encodings", 0, "y_zero_point"), 200, "-128 to 127"),
        ("2.0.0", ("encodings", 1), {**FILES["2.0.0"]["encodings"][1], "axis": 0}, "3 scales"),
    ],
)
def test_a_fault_in_encodings_is_named_by_its_path(bench, version, path, value, message):
    bench.use(DENSE)
    encodings = bench.file("e.json", changed({"version": version, **FILES[version]}, path, value))
    complaint = bench.refusal("--load-encodings", encodings)
    assert f"e.json: {path_text(path)}: " in complaint and message in complaint
