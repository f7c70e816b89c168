"""Passes that start at cached inner tensors give what passes from the inputs do."""

import numpy as np
import pytest
from binding import Model
from onnx_files import normal, parse
from refining import loader_of, quantize, refine, sensitivity

# The shortcut and the shape cross several cuts, and `tied` is read again at the end.
GRAPH = """(float[n,4,6,6] x) => (float[n,4] y, float[n,8,6,6] early) {
    turned = Transpose(tied)
    a = Conv<pads=[1,1,1,1]>(x, wa, ba)
    early = Relu(a)
    b = Conv<pads=[1,1,1,1]>(early, wb)
    r = Relu(b)
    c = Conv(r, wc)
    shortcut = Conv(early, ws)
    sum = Add(c, shortcut)
    pooled = MaxPool<kernel_shape=[6,6]>(sum)
    count = Shape<end=1>(a)
    shape = Concat<axis=0>(count, rest)
    flat = Reshape(pooled, shape)
    d = MatMul(flat, tied)
    e = MatMul(d, we)
    f = MatMul(e, turned)
    y = MatMul(f, wy)
}"""
WEIGHTS = {
    **{"wa": (8, 4, 3, 3), "ba": (8,), "wb": (8, 8, 3, 3), "wc": (8, 8, 1, 1)},
    **{"ws": normal(8, 8).T.reshape(8, 8, 1, 1), "tied": (8, 5), "we": (5, 5), "wy": (8, 4)},
}


@pytest.mark.parametrize("leave_out", [False, True])
@pytest.mark.parametrize("memory", [100_000, 1 << 30], ids=["some batches", "all"])
def test_sensitivity(memory, leave_out):
    model = Model(parse(GRAPH, rest=np.int64([-1]), **WEIGHTS), threads=1)
    loader = loader_of(model, normal(70, 4, 6, 6), batch=16)
    quantize(model, loader, weight_bits=4)

    def ratios(memory):
        found = sensitivity(model, loader, memory_bytes=memory, leave_out=leave_out)
        return [layer.sqnr for layer in found.layers[0 : found.layer_count]]

    assert len(ratios(0)) > 6
    assert ratios(memory) == pytest.approx(ratios(0), abs=0.01)


def test_adaround():
    """A file that fixes its batch size gets no cache."""

    def rounded(batch):
        graph = GRAPH.replace("[n,", f"[{batch},")
        model = Model(parse(graph, rest=np.int64([-1]), **WEIGHTS), threads=1)
        loader = loader_of(model, normal(64, 4, 6, 6), batch=16)
        assert refine("adaround", quantize(model, weight_bits=3), loader, iterations=50) == 6
        return np.concatenate([model.values(name).ravel() for name in WEIGHTS])

    np.testing.assert_array_equal(rounded("n"), rounded(16))
