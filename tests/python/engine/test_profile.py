"""`bench --profile`, and the calls behind it."""

import onnx
import pytest
from binding import Model, ThinnetError, check, ffi, lib, text
from onnx_files import normal, parse

GRAPH = """(float[N, 8, 6, 6] x) => (float[N, 5] y) {
    [first] c = Conv <pads = [1, 1, 1, 1]> (x, w)  r = Relu(c)
    f = Flatten(r)  [second] y = MatMul(f, v) }"""


def network():
    return parse(GRAPH, w=(16, 8, 3, 3), v=(576, 5))


@pytest.mark.parametrize("mode", [[], ["--train"]])
def test_bench_lists_each_kernel_with_its_work(thinnet, tmp_path, mode):
    onnx.save(network(), tmp_path / "m.onnx")
    call = ["bench", tmp_path / "m.onnx", "--batch", 4, "--steps", 3, "--threads", 1, *mode]
    assert "profile" not in thinnet.json(*call)
    result = thinnet.json(*call, "--profile")
    rows = result["profile"]
    forward = [(r["layer"], r["macs"]) for r in rows if r["macs"] and r["phase"] == "forward"]
    assert forward == [("first", 4 * 36 * 16 * 72), ("second", 4 * 576 * 5)]
    assert {r["phase"] for r in rows} == {"forward", *(["backward", "update"] if mode else [])}
    for row in rows:
        assert row["min_ms"] <= row["ms"] * (1 + 1e-6)
        done = row["share_of_peak"] * result["float_peak_macs"] * row["min_ms"] / 1000
        assert done == pytest.approx(row["macs"], rel=1e-4)
    assert "Of the peak" in thinnet(*call, "--profile").stdout


def test_a_profile_spans_plans_and_outlives_its_model():
    model = Model(network(), threads=1)
    out = ffi.new("tn_profile **")
    with pytest.raises(ThinnetError, match="no profile to end"):
        check(lib.tn_model_end_profile(out, model.handle))
    check(lib.tn_model_begin_profile(model.handle))
    for batch in 2, 3, 2, 4, 5, 6, 7, 2:
        model.run({"x": normal(batch, 8, 6, 6)})
    check(lib.tn_model_end_profile(out, model.handle))
    del model
    times = out[0].kernels[0 : out[0].kernel_count]
    calls = {t.macs // (576 * 5): t.calls for t in times if text(t.layer) == "second" and t.macs}
    lib.tn_profile_free(out[0])
    assert calls == {2: 3, 3: 1, 4: 1, 5: 1, 6: 1, 7: 1}
