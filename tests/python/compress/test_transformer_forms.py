"""`thinnet quantize` picks a form for each layer, and smooths outlier channels. ONNX Runtime's
default session judges the files and tells which kernels they get."""

import numpy as np
import onnx
import pytest
from binding import Model, check, ffi, lib, options
from cli_support import runtime_outputs
from onnx_files import normal, parse
from qdq_files import optimized_operators
from quantizers import quantizers

WORDS, TOKENS, WIDTH, HIDDEN, OUTLIERS = 200, 8, 64, 128, [3, 40]
INTEGER_PRODUCTS = "DynamicQuantizeMatMul", "MatMulIntegerToFloat"
# What leads from the embeddings `e` to the tensor `h` with the outliers, and what else reads it.
SOURCES = {
    "norm": ("h = LayerNormalization(e, gain, shift)", "e"),
    "spelled": ("s = Mul(gain, e) h = Add(s, shift)", "e"),
    "layer": ("s = MatMul(e, loud) t = Add(shift, s) h = Relu(t)", "e"),
    "gate": ("s = MatMul(e, loud) t = Sigmoid(e) h = Mul(t, s)", "e"),
    "residual": ("h = LayerNormalization(e, gain, shift) r = Div(h, gain)", "r"),
}


def transformer(source="norm", outlier=1):
    """Some channels of `h` are `outlier` times too large, which its readers undo."""
    gain = np.ones(WIDTH, np.float32)
    gain[OUTLIERS] = outlier
    random = np.random.default_rng(0)

    def weight(inputs, outputs):
        return np.float32(random.normal(size=(inputs, outputs)) / np.sqrt(inputs))

    lead, skip = SOURCES[source]
    parameters = {
        "table": normal(WORDS, WIDTH),
        "gain": gain * (1 + normal(WIDTH) / 10),
        "shift": normal(WIDTH) / 10,
        "loud": weight(WIDTH, WIDTH) * gain,
        "wq": weight(WIDTH, WIDTH) / gain[:, None] / 4,
        "wv": weight(WIDTH, WIDTH) / gain[:, None],
        "up": weight(WIDTH, HIDDEN),
        "down": weight(HIDDEN, WIDTH),
        "head": weight(WIDTH, 16),
        "b": normal(HIDDEN) / 10,
    }
    body = f"""e = Gather(table, x) {lead} q = MatMul(h, wq) v = MatMul(h, wv)
        k = Transpose<perm=[0, 2, 1]>(v) [scores] z = MatMul(q, k) p = Softmax(z)
        [mix] m = MatMul(p, v) a = Add(m, {skip})
        u = MatMul(a, up) ub = Add(u, b) g = Tanh(ub) d = MatMul(g, down)
        pooled = ReduceMean<axes=[1], keepdims=0>(d) y = Gemm(pooled, head)"""
    used = {name: values for name, values in parameters.items() if name in words(body)}
    return parse(f"(int64[n, {TOKENS}] x) => (float[n, 16] y) {{ {body} }}", **used)


def words(text):
    return "".join(c if c.isalnum() else " " for c in text).split()


class Job:
    def __init__(self, thinnet, folder):
        self.thinnet = thinnet
        self.source, self.out, self.data = (folder / n for n in ("in.onnx", "out.onnx", "x.npz"))

    def use(self, model, x=None):
        onnx.save(model, self.source)
        x = np.random.default_rng(0).integers(WORDS, size=(300, TOKENS)) if x is None else x
        half = len(x) // 2
        np.savez(self.data, x=x[:half])
        self.unseen = x[half:]
        self.expected = runtime_outputs(self.source, self.unseen)

    def quantize(self, *flags, data=True):
        given = ("--data", self.data, "--metric", "snr") if data else ()
        self.result = self.thinnet.json("quantize", self.source, *given, *flags, "-o", self.out)
        return quantizers(Model(self.out))

    def noise(self):
        """In percent of the signal's power."""
        error = runtime_outputs(self.out, self.unseen) - self.expected
        return 100 * np.mean(error**2) / self.expected.var(0).mean()

    def count(self, *operators):
        found = optimized_operators(self.out)
        return sum(found[name] for name in operators)


@pytest.fixture
def job(thinnet, tmp_path):
    return Job(thinnet, tmp_path)


def dynamic_tensors(found):
    return {name for name, q in found.items() if q["range"] == lib.TN_RANGE_DYNAMIC}


def test_dense_layers_among_tokens_are_dynamic_and_nothing_else_is_rounded(job):
    job.use(transformer())
    found = job.quantize()
    assert found.keys() - dynamic_tensors(found) == {"table", "wq", "wv", "up", "down", "head"}
    assert len(dynamic_tensors(found)) == 4 and job.count(*INTEGER_PRODUCTS) == 5
    assert not job.count("QuantizeLinear") and job.noise() < 0.5
    assert len(found["table"]["scale"]) == WORDS and found["up"]["highest"] == 63
    assert {"scores", "mix"} <= {layer["name"] for layer in job.result["float_layers"]}


@pytest.mark.parametrize(
    "flags",
    [
        ("--activations", "static"),
        ("--activation-bits", 8),
        ("--scheme", "min_max"),
        ("--simulation",),
        ("--encodings",),
    ],
    ids=lambda flags: flags[0],
)
def test_what_speaks_of_fixed_ranges_gets_them(job, flags):
    job.use(transformer())
    found = job.quantize(*flags, *[job.out.with_suffix(".encodings")] * ("--encodings" in flags))
    assert "p" in found and not dynamic_tensors(found)


@pytest.mark.parametrize("data", [True, False])
def test_dynamic_and_float_activations_need_no_data(job, data):
    job.use(transformer())
    assert dynamic_tensors(job.quantize("--activations", "dynamic", data=data))
    assert job.count(*INTEGER_PRODUCTS) == 5 and job.noise() < 0.5
    found = job.quantize("--activations", "float", data=data)
    assert len(found) == 6 and found["up"]["highest"] == 127 and job.noise() < 0.2
    assert job.count("MatMulNBits") == 5 and job.result["rounded_layers"] == 5 * data


@pytest.mark.parametrize("flags, size", [((), 32), (("--block-size", 16), 16)])
def test_four_bits_are_in_blocks_with_float_activations(job, flags, size):
    job.use(transformer())
    job.quantize("--weight-bits", 4, "--round-to-nearest", *flags)
    nearest = job.noise()
    found = job.quantize("--weight-bits", 4, *flags)
    assert [(q["bits"], q["block_size"]) for q in found.values()] == [(4, size)] * 6
    assert (found["table"]["axis"], found["down"]["axis"]) == (1, 0)
    assert all(np.array_equal(np.float16(q["scale"]), q["scale"]) for q in found.values())
    assert job.count("MatMulNBits") == 5 and job.noise() < 0.9 * nearest


def test_a_budget_mixes_four_and_eight_bits(job):
    job.use(transformer())
    job.quantize("--weight-bits", 4)
    budget = job.noise() / 2
    found = job.quantize("--weight-bits", 4, "--max-drop", budget)
    assert {q["bits"] for q in found.values()} == {4, 8} and job.noise() < budget


@pytest.mark.parametrize("source", SOURCES)
def test_outliers_are_smoothed_where_they_are_made_or_else_by_a_mul(job, source):
    job.use(transformer(source, outlier=40))
    job.quantize("--activations", "dynamic", data=False)
    rough = job.noise()
    found = job.quantize("--weight-bits", 8)
    assert job.result["smoothed_layers"] >= 2 and job.noise() < min(rough / 5, 0.5)
    assert ("h" in dynamic_tensors(found)) == (source != "residual")
    job.quantize("--max-drop", 0)
    assert job.result["smoothed_layers"] and job.noise() < 1e-6


def test_no_mul_is_added_for_nothing(job):
    job.use(transformer("residual"))
    assert dynamic_tensors(job.quantize()) == {"h", "a", "g", "pooled"}


def test_a_layer_that_loses_too_much_gets_float_activations(job):
    """One word is loud in all channels, which no smoothing helps, and Tanh then hides that."""
    table = normal(WORDS, WIDTH) * np.float32(np.where(np.arange(WORDS) % 8, 1, 300))[:, None]
    body = "e = Gather(table, x) [first] u = MatMul(e, up) g = Tanh(u) [second] y = MatMul(g, down)"
    text = f"(int64[n, {TOKENS}] x) => (float[n, {TOKENS}, {WIDTH}] y) {{ {body} }}"
    model = parse(text, table=table, up=normal(WIDTH, HIDDEN) / 8, down=(HIDDEN, WIDTH))
    job.use(model)
    job.quantize("--weight-bits", 8)
    assert job.noise() > 5
    assert dynamic_tensors(job.quantize()) == {"g"} and job.noise() < 1
    assert job.result["raised_layers"][0] == {"name": "first", "reason": "float activations"}
    assert job.count("MatMulNBits") == job.count(*INTEGER_PRODUCTS) == 1


@pytest.mark.parametrize("flags", [(), ("--weight-bits", 4)], ids=["dynamic", "blocks"])
def test_such_a_model_is_kept_or_quantized_again(job, flags):
    job.use(transformer("residual", outlier=40))
    first, before = job.quantize(*flags), job.noise()
    job.out.replace(job.source)
    assert job.quantize() == first and job.noise() == pytest.approx(before, rel=0.01)
    assert job.quantize("--epochs", 1, "--learn-ranges", "--lr", 1e-6).keys() == first.keys()
    again = job.quantize("--weight-bits", 8)
    assert len(dynamic_tensors(again)) == 4 and job.noise() < 1.5 * before + 0.3


def test_a_table_that_the_last_layer_shares_has_one_form(job):
    body = """e = Gather(table, x) u = MatMul(e, w) g = Tanh(u) t = Transpose(table)
        y = MatMul(g, t)"""
    text = f"(int64[n, {TOKENS}] x) => (float[n, {TOKENS}, {WORDS}] y) {{ {body} }}"
    job.use(parse(text, table=(WORDS, WIDTH), w=normal(WIDTH, WIDTH) / 8))
    assert len(job.quantize()["table"]["scale"]) == WORDS and job.noise() < 0.5
    assert job.quantize("--weight-bits", 4)["table"]["block_size"] == 32 and job.noise() < 5


def test_the_plain_call_stays_static_unless_asked(job):
    job.use(transformer())
    model = Model(job.source)
    assert lib.tn_model_quantize(model.handle, ffi.NULL, ffi.NULL) == lib.TN_ERROR_ARGUMENT
    asked = options("tn_quantize_options", activations=lib.TN_ACTIVATIONS_DYNAMIC)
    check(lib.tn_model_quantize(model.handle, ffi.NULL, asked))
    assert dynamic_tensors(quantizers(model)) == {"h", "a", "g", "pooled"}


@pytest.mark.parametrize(
    "flags, message",
    [
        (("--activations", "dynamic", "--block-size", 32), "do not go with dynamic"),
        (("--activations", "dynamic", "--activation-bits", 16), "only static ones"),
        (("--activations", "dynamic", "--weight-bits", 12), "at most 8 bits"),
        (("--activations", "float", "--override", "up=/8"), "only static ones"),
        (("--block-size", 32, "--per-tensor"), "one scale for each tensor"),
        (("--block-size", 32, "--activations", "float", "--encodings"), "no blocks"),
    ],
)
def test_forms_that_contradict_each_other_are_refused(job, flags, message):
    job.use(transformer())
    flags += (job.out.with_suffix(".encodings"),) * ("--encodings" in flags)
    assert message in job.thinnet("quantize", job.source, *flags, "-o", job.out, status=2).stderr
