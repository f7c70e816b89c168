"""`thinnet quantize` holds its budget, with ONNX Runtime's default session as the judge."""

import json

import numpy as np
import onnx
import pytest
from binding import Model, check, lib
from cli_support import initializers, runtime_outputs
from mpirun import PROGRAM, finish, launch, needs_mpi
from onnx_files import normal, parse
from qdq_files import optimized_operators
from quantizers import quantizers
from test_fixed_tensors import dft, mel

LAYERS, WIDTH = 6, 8
HEADS = {
    "numbers": ("float[n, 8] y", "y = Gemm(f, head)", ("--metric", "snr")),
    "logits": ("float[n, 8] y", "y = Gemm(f, head)", ("--metric", "accuracy")),
    "softmax": ("float[n, 8] y", "z = Gemm(f, head) y = Softmax(z)", ()),
    "index": ("int64[n] y", "z = Gemm(f, head) y = ArgMax<axis=1, keepdims=0>(z)", ()),
    "tags": ("float[n, 8] y", "z = Gemm(f, head) y = Sigmoid(z)", ()),
    "embedding": ("float[n, 8] y", "y = Gemm(f, head)", ("--metric", "cosine")),
}


def network(outlier=None, head="numbers"):
    """A chain of convolutions near the identity, of which int8 loses little. One channel of the
    `outlier`'s result is 1,000 times too large, and the next layer's weights undo that."""
    random = np.random.default_rng(0)
    weights = [np.eye(WIDTH) + random.normal(0, 0.1, (WIDTH, WIDTH)) for _ in range(LAYERS)]
    if outlier is not None:
        weights[outlier][0] *= 1000
        weights[outlier + 1][:, 0] /= 1000
    body = " ".join(
        f"[conv{i}] c{i} = Conv({f'r{i - 1}' if i else 'x'}, w{i}) r{i} = Relu(c{i})"
        for i in range(LAYERS)
    )
    port, end, _ = HEADS[head]
    last = random.normal(0, 0.5, (WIDTH * 4, 8))
    return parse(
        f"(float[n, {WIDTH}, 2, 2] x) => ({port}) {{ {body} f = Flatten(r{LAYERS - 1}) {end} }}",
        head=np.float32(last - last.mean(0)),
        **{f"w{i}": np.float32(w)[..., None, None] for i, w in enumerate(weights)},
    )


class Case:
    def __init__(self, thinnet, folder):
        self.thinnet, self.folder = thinnet, folder
        self.source, self.out, self.data = (folder / n for n in ("in.onnx", "out.onnx", "x.npz"))

    def use(self, model, x=None, flags=("--metric", "snr")):
        onnx.save(model, self.source)
        x = normal(2600, WIDTH, 2, 2).clip(0) if x is None else x
        np.savez(self.data, x=x[:600])
        self.unseen, self.flags = x[600:], ("--data", self.data, "--threads", 1, *flags)
        self.expected = runtime_outputs(self.source, self.unseen)

    def quantize(self, *flags):
        """Gives what each raised layer got."""
        call = self.source, *self.flags, *flags, "-o", self.out
        self.result = self.thinnet.json("quantize", *call)
        return {layer["name"]: layer["reason"] for layer in self.result["raised_layers"]}

    def noise(self):
        """Its power in percent of the signal's, for the worst column."""
        error = runtime_outputs(self.out, self.unseen) - self.expected
        return 100 * np.max(np.mean(error**2, 0) / self.expected.var(0))

    def widths(self):
        return {name: q["bits"] for name, q in quantizers(Model(self.out)).items()}


@pytest.fixture
def case(thinnet, tmp_path):
    return Case(thinnet, tmp_path)


def test_a_model_within_the_budget_is_plain_int8(case):
    case.use(network())
    case.quantize("--weight-bits", 8)
    plain = case.out.read_bytes()
    assert not case.quantize()
    assert case.out.read_bytes() == plain and case.noise() < 1


@pytest.mark.parametrize("outlier", [0, 2, 4])
def test_only_the_layers_around_an_outlier_are_raised(case, outlier):
    case.use(network(outlier))
    assert not case.quantize("--weight-bits", 8) and case.noise() > 20
    raised = case.quantize()
    assert case.noise() < 1 and case.result["fidelity"]["drop"] < 1
    assert raised[f"conv{outlier}"] == "float activations"
    assert raised[f"conv{outlier + 1}"] == "float weights"
    assert raised.keys() <= {f"conv{outlier + k}" for k in range(3)}
    assert optimized_operators(case.out)["QLinearConv"] == LAYERS - len(raised)


def test_a_large_convolution_that_8_bits_spoil_gets_16(case):
    """Its output is the small difference of two like halves of its input."""
    half, fine = normal(192, 96, 1, 1), normal(192, 192, 1, 1)[:, :96] / 100
    weights = np.concatenate([half + fine, -half], 1)
    model = parse(
        "(float[n, 192, 2, 2] x) => (float[n, 192, 2, 2] y) { [conv] y = Conv(x, w) }", w=weights
    )
    case.use(model, np.tile(normal(800, 96, 2, 2), (1, 2, 1, 1)))
    assert case.quantize("--round-to-nearest") == {"conv": "16-bit weights"}
    assert case.widths() == {"w": 16} and case.noise() < 0.01
    assert case.out.stat().st_size < 0.55 * weights.nbytes


@pytest.mark.parametrize("head", [name for name in HEADS if name != "numbers"])
def test_the_outlier_is_found_from_any_kind_of_output(case, head):
    case.use(network(1, head), flags=HEADS[head][2])
    raised = case.quantize("--max-drop", 1 if head == "embedding" else 8)
    assert {"conv1", "conv2"} <= raised.keys() <= {"conv1", "conv2", "conv3"}


@pytest.mark.parametrize("joined", [False, True])
def test_the_outlier_is_found_from_a_detectors_rows(case, joined):
    ports = "float[n, 8, 6] y" if joined else "float[n, 8, 2] scores, float[n, 8, 4] boxes"
    decoder = parse(
        f"""(float[n, 32] f) => ({ports}) {{
            z = Gemm(f, w, low) s = Sigmoid(z) scores = Reshape(s, pairs)
            b = Gemm(f, v, cells) boxes = Reshape(b, fours)
            {"y = Concat<axis=2>(boxes, scores)" * joined} }}""",
        w=(normal(32, 16) - normal(32, 16).mean(0)) / 2,
        low=np.full(16, -4, np.float32),
        v=normal(32, 32) / 10,
        cells=np.float32([[40 * k, 0, 40 * k + 30, 30] for k in range(8)]).ravel(),
        pairs=np.array([-1, 8, 2]),
        fours=np.array([-1, 8, 4]),
    ).graph
    model = network(1)
    del model.graph.node[-1], model.graph.output[:], model.graph.initializer[0]
    for part in ("node", "output", "initializer"):
        getattr(model.graph, part).extend(getattr(decoder, part))
    case.use(model, flags=())
    assert {"conv1", "conv2"} <= case.quantize().keys() <= {"conv1", "conv2", "conv3"}
    assert case.result["fidelity"]["metric"] == "detections"


def test_a_small_output_counts_beside_a_large_one(case):
    model = network(3)
    model.graph.node.append(onnx.helper.make_node("Mul", ["r0", "large"], ["big"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1e6), "large"))
    model.graph.output.append(onnx.helper.make_tensor_value_info("big", 1, ["n", WIDTH, 2, 2]))
    case.use(model)
    assert case.quantize().keys() <= {"conv3", "conv4", "conv5"} and case.noise() < 1


def test_the_summary_names_the_layers(case):
    case.use(network(2))
    printed = case.thinnet("quantize", case.source, *case.flags, "-o", case.out).stdout
    assert "conv3" in printed.split("Given more precision")[1].split("Still computed")[0]


def test_a_tighter_budget_takes_more_and_none_takes_all(case):
    case.use(network(2))
    counts = []
    for budget in (1, 0.05, 0):
        counts.append(len(case.quantize("--max-drop", budget)))
        assert case.noise() < 1.1 * budget + 1e-6
    assert counts[0] < counts[1] <= counts[2] and not case.widths()


def test_narrow_weights_get_8_bits_before_floats(case):
    case.use(network())
    raised = case.quantize("--weight-bits", 4, "--max-drop", 3)
    assert set(raised.values()) == {"8-bit weights"} and case.noise() < 3.3
    assert optimized_operators(case.out)["QLinearConv"] > 0
    codes = initializers(case.out)
    assert all(
        abs(codes[f"w{name[4:]}_quantized"]).max() == 63 for name in raised if "conv" in name
    )


def quantize_large(case, model, x, *flags):
    """For a model that is worth its time in ONNX Runtime, and so gets few samples."""
    onnx.save(model, case.source)
    np.savez(case.data, x=x)
    case.flags = "--data", case.data, "--metric", "snr", "--preprocess", "raw"
    return case.quantize(*flags)


def test_layers_that_integers_slow_down_keep_float_activations(case):
    body = """[thin] a = Conv<pads=[1, 1, 1, 1], group=64>(x, depthwise) b = Tanh(a)
        [wide] c = Conv<pads=[1, 1, 1, 1]>(b, full) y = Tanh(c)"""
    model = parse(
        f"(float[n, 64, 32, 32] x) => (float[n, 64, 32, 32] y) {{ {body} }}",
        depthwise=normal(64, 1, 3, 3) / 4,
        full=normal(64, 64, 3, 3) / 24,
    )
    x = normal(8, 64, 32, 32)
    assert not quantize_large(case, model, x, "--activations", "static")
    assert optimized_operators(case.out)["QLinearConv"] == 2
    assert quantize_large(case, model, x).keys() == {"thin"}
    assert optimized_operators(case.out)["QLinearConv"] == 1


def test_no_bytes_are_pooled_behind_a_float_layer(case):
    """ONNX Runtime would take several times as long for that as for the whole model."""
    body = """[first] a = Conv<pads=[1, 1, 1, 1]>(x, u) r = Relu(a)
        p = MaxPool<kernel_shape=[3, 3], strides=[2, 2]>(r) y = Conv(p, w)"""
    sizes = np.float32([1000, 1, 1]).reshape(3, 1, 1)
    model = parse(
        f"(float[n, 3, 64, 64] x) => (float[n, 64, 29, 29] y) {{ {body} }}",
        u=normal(64, 3, 3, 3) / sizes,
        w=normal(64, 64, 3, 3),
    )
    assert "first" in quantize_large(case, model, normal(8, 3, 64, 64) * sizes)
    assert "r" not in case.widths()


def test_overrides_and_exclusions_stand(case):
    case.use(network(2))
    given = "--override", "conv0=6/7", "--exclude", "conv5"
    assert "conv3" in case.quantize(*given, "--max-drop", 2)
    widths = case.widths()
    assert (widths["w0"], widths["r0"]) == (6, 7) and "w5" not in widths

    call = "quantize", case.source, *case.flags, "--override", "conv0=2", "--max-drop", 1
    assert "over the budget" in case.thinnet(*call, "-o", case.out).stderr
    assert case.widths() == {"w0": 2}


def test_shifted_biases_can_be_enough(case):
    text = "(float[n, 64] x) => (float[n, 4] y) { y = Gemm(x, w, b) }"
    case.use(parse(text, w=(64, 4), b=(4,)), normal(2600, 64) + 10)
    assert not case.quantize("--weight-bits", 8, "--round-to-nearest") and case.noise() > 2
    assert not case.quantize() and case.noise() < 1
    once = case.noise()
    case.quantize("--correct-biases")
    assert case.noise() == pytest.approx(once, rel=0.01)


@pytest.mark.parametrize(
    "flags",
    [
        ("--adaround", "--adaround-iterations", 50),
        ("--correct-biases",),
        ("--sensitivity",),
        ("--epochs", 1, "--lr", 1e-6, "--learn-ranges"),
        ("--simulation",),
        ("--packed",),
    ],
    ids=lambda flags: flags[0],
)
def test_other_methods_work_on_the_result(case, flags):
    case.use(network(2))
    assert case.quantize(*flags)["conv3"] == "float weights" and case.noise() < 1


def test_the_file_repeats_and_gives_its_quantizers_back(case):
    case.use(network(2))
    encodings = case.folder / "out.encodings"
    case.quantize("--encodings", encodings)
    first, listed = case.out.read_bytes(), json.loads(encodings.read_text())
    case.quantize("--encodings", encodings)
    assert case.out.read_bytes() == first
    scales = {
        e["name"]: e["scale"] for e in listed["activation_encodings"] + listed["param_encodings"]
    }
    found = quantizers(Model(case.out))
    assert found.keys() == scales.keys() and found["w2"]["highest"] == 127
    for name, scale in scales.items():
        assert found[name]["scale"] == pytest.approx(scale)


@needs_mpi
def test_ranks_choose_as_one_process_does(case):
    case.use(network(2))
    alone = case.quantize()
    call = "quantize", case.source, *case.flags, "-o", case.out, "--json"
    job = launch([case.folder / "rank0", case.folder / "rank1"], PROGRAM, *call)
    output, errors = finish(job)
    assert job.returncode == 0, errors
    assert {layer["name"] for layer in json.loads(output)["raised_layers"]} == alone.keys()
    assert case.noise() < 1


def listener():
    """Tells which of four faint tones sounds beside a loud one, from a log-mel spectrum."""
    random, time = np.random.default_rng(0), np.arange(512)
    labels = random.integers(4, size=1600)
    phases = random.uniform(0, 7, (2, len(labels), 1))
    faint = np.sin((0.9 + 0.5 * labels[:, None]) * time + phases[0])
    x = np.sin(0.2 * time + phases[1]) + 0.003 * faint + random.normal(0, 3e-4, faint.shape)
    front = {"dft": np.float32(dft(128)), "mel": np.float32(np.tile(mel(24, 65), 2).T)}
    frames = np.lib.stride_tricks.sliding_window_view(x, 128, 1)[:, ::64]
    features = np.log((frames @ front["dft"][:, 0].T) ** 2 @ front["mel"] + 1e-7).mean(1)
    centres = np.stack([features[labels == k].mean(0) for k in range(4)], 1)
    towards = (centres - centres.mean(1, keepdims=True)) / 10
    model = parse(
        """(float[n, 1, 512] x) => (float[n, 4] y) {
            [stft] s = Conv<strides=[64]>(x, dft) p = Mul(s, s) t = Transpose<perm=[0, 2, 1]>(p)
            [bank] m = MatMul(t, mel) raised = Add(m, floor) log = Log(raised)
            f = ReduceMean<axes=[1], keepdims=0>(log) z = Gemm(f, w, b) y = Softmax(z) }""",
        floor=np.float32(1e-7),
        w=np.float32(towards),
        b=np.float32(-(towards * (centres + centres.mean(1, keepdims=True))).sum(0) / 2),
        **front,
    )
    return model, np.float32(x[:, None]), labels[600:]


def assert_hears(case, labels, least=0.99):
    assert np.mean(runtime_outputs(case.out, case.unseen).argmax(1) == labels) >= least


@pytest.mark.parametrize("flags", [(), ("--weight-bits", 8), ("--activation-bits", 32)], ids=str)
def test_a_log_mel_front_end_stays_float(case, flags):
    model, x, labels = listener()
    case.use(model, x, ())
    assert not case.quantize(*flags)
    assert case.widths().keys() - {"f"} == {"w"}
    assert_hears(case, labels)


def test_an_override_reaches_a_front_end(case):
    model, x, labels = listener()
    case.use(model, x, ())
    case.quantize("--override", "stft=8", "--override", "bank=8")
    assert {"dft", "mel"} <= case.widths().keys()
    with pytest.raises(AssertionError):
        assert_hears(case, labels, 0.9)


def test_a_front_end_that_was_learned_is_found_by_its_harm(case):
    model, x, labels = listener()
    case.use(model, x, ())
    loaded = Model(case.source)
    for name in (b"dft", b"mel"):
        check(lib.tn_model_mark_learned(loaded.handle, name))
    loaded.save(case.source)
    assert {"stft", "bank"} <= case.quantize().keys()
    assert_hears(case, labels)


def test_a_decoder_stays_float_and_a_filter_between_layers_does_not(case):
    blur = np.tile(np.outer([1, 2, 1], [1, 2, 1]) / 16, (WIDTH, 1, 1, 1))
    model = parse(
        f"""(float[n, {WIDTH}, 2, 2] x) => (float[n, 1, 2, 2] y) {{
            a = Conv(x, w0) b = Conv<group={WIDTH}, pads=[1, 1, 1, 1]>(a, blur) c = Conv(b, w1)
            p = Softmax<axis=1>(c) y = Conv(p, bins) }}""",
        w0=normal(WIDTH, WIDTH, 1, 1) / 4,
        w1=normal(WIDTH, WIDTH, 1, 1)[::-1] / 4,
        blur=np.float32(blur),
        bins=np.float32(np.arange(WIDTH)).reshape(1, -1, 1, 1),
    )
    case.use(model)
    case.quantize("--weight-bits", 8)
    assert case.widths().keys() == {"x", "w0", "a", "blur", "b", "w1", "c"}
