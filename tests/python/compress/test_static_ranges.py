"""What the default `quantize` does so that a static range is spent on values that count."""

import numpy as np
import onnx
import pytest
from cli_support import runtime_outputs
from onnx_files import normal, parse, session
from qdq_files import assert_runs_in_integers

WIDTH = 64


@pytest.fixture
def quantize(thinnet, tmp_path):
    def run(model, x, *flags):
        """Gives the summary, and the relative error in ONNX Runtime."""
        source, data, out = (tmp_path / name for name in ("float.onnx", "x.npz", "out.onnx"))
        onnx.save(model, source)
        np.savez(data, x=x)
        flags = "--data", data, "--metric", "snr", "--threads", 1, *flags
        result = thinnet.json("quantize", source, *flags, "-o", out)
        expected = session(model).run(None, {"x": x})[0]
        return result, np.linalg.norm(runtime_outputs(out, x) - expected) / np.linalg.norm(expected)

    return run


def with_outliers(groups):
    """Two channels are 60 times the rest. It takes long enough for thinnet to choose its forms."""
    loud = np.float32(np.where(np.arange(WIDTH) % 32 == 5, 60, 1))
    of_groups = np.repeat(loud.reshape(groups, -1), WIDTH // groups, axis=0)[..., None, None]
    return parse(
        f"""(float[n, 32, 64, 64] x) => (float[n, {WIDTH}, 30, 30] y) {{
        c = Conv<pads = [1, 1, 1, 1]>(x, stem, b) r = Relu(c)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
        d = Conv<group = {groups}>(p, grouped) e = Conv(p, whole) y = Add(d, e) }}""",
        stem=normal(WIDTH, 32, 3, 3) / 17 * loud[:, None, None, None],
        b=normal(WIDTH) * loud / 4,
        grouped=normal(WIDTH, WIDTH // groups, 3, 3) / 12 / of_groups,
        whole=normal(WIDTH, WIDTH, 3, 3)[::-1] / 24 / loud[:, None, None],
    )


@pytest.mark.parametrize("groups", [1, 4, WIDTH])
def test_outliers_between_convolutions_are_smoothed(quantize, tmp_path, groups):
    model, x = with_outliers(groups), normal(20, 32, 64, 64)
    result, rough = quantize(model, x, "--weight-bits", 8)
    assert not result["smoothed_layers"]
    result, error = quantize(model, x)
    assert result["smoothed_layers"] == 2 and error < rough / 4
    assert assert_runs_in_integers(tmp_path / "out.onnx")["QLinearConv"] == 3


@pytest.mark.parametrize(("activation", "is_fine"), [("Relu", True), ("Abs", False)])
def test_a_term_has_no_range_for_what_a_relu_cuts_off(quantize, tmp_path, activation, is_fine):
    model = parse(
        f"""(float[n, 8, 6, 6] x) => (float[n, 8, 6, 6] y) {{
        c = Conv(x, first, b) s = Add(x, c) r = {activation}(s) y = Conv(r, second) }}""",
        first=normal(8, 8, 1, 1) / 3,
        b=np.float32([-300, 0, 0, 0, 0, 0, 0, 0]),
        second=normal(8, 8, 1, 1).transpose(1, 0, 2, 3)
        * (np.arange(8) > 0)[:, None, None].astype("f"),
    )
    _, error = quantize(model, normal(96, 8, 6, 6), "--weight-bits", 8)
    assert (error < 0.06) == is_fine


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("axis", [1, 2])
def test_an_old_softmax_is_flattened_only_where_it_must_be(quantize, tmp_path, operator, axis):
    model = parse(
        f"""(float[n, 5, 16] x) => (float[n, 5, 16] y) {{
        m = MatMul(x, w) s = {operator}<axis = {axis}>(m) y = Neg(s) }}""",
        11,
        w=normal(16, 16) / 4,
    )
    _, error = quantize(model, normal(96, 5, 16))
    written = {node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node}
    assert error < 0.05 and ("Flatten" in written) == (axis == 1)
