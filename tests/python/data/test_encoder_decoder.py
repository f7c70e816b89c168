"""A decoder whose cache also holds an encoder's keys and values."""

import numpy as np
import onnx
import pytest
from onnx_files import normal, parse, session

import thinnet as tn

DECODER = """(int64[N,L] input_ids, float[N,1,P,8] past_decoder, float[N,1,F,8] past_encoder)
    => (float[N,L,40] logits, float[N,1,T,8] present_decoder) {
    x = Gather(words, input_ids)
    q = Unsqueeze(x, second)
    present_decoder = Concat<axis = 2>(past_decoder, q)
    keys = Transpose<perm = [0, 1, 3, 2]>(past_encoder)
    scores = MatMul(q, keys)  shares = Softmax(scores)  mixed = MatMul(shares, past_encoder)
    flat = Squeeze(mixed, second)
    logits = MatMul(flat, head)
}"""


def test_the_data_gives_the_encoders_part_and_the_rest_starts_empty(tmp_path):
    path, data = tmp_path / "m.onnx", tmp_path / "d.npz"
    onnx.save(parse(DECODER, words=(40, 8), head=(8, 40), second=np.int64([1])), path)
    arrays = {"input_ids": np.arange(30).reshape(6, 5), "past_encoder": normal(6, 1, 7, 8)}
    np.savez(data, **arrays)
    empty = np.zeros((6, 1, 0, 8), np.float32)
    logits = session(path).run(None, {**arrays, "past_decoder": empty})[0]
    np.testing.assert_allclose(tn.predict(tn.load(path), data), logits, atol=1e-4)

    np.savez(data, input_ids=arrays["input_ids"])
    with pytest.raises(tn.Error, match='no array for the model\'s input "past_encoder"'):
        tn.predict(tn.load(path), data)
