"""Models that load from the bytes of their file."""

import numpy as np
import onnx
import pytest
from onnx_files import normal, parse, session

import thinnet as tn


def network():
    return parse(
        """(float[N, 40] x) => (float[N, 300] y) {
            s = Constant<value = float[1] {2}>()
            h = Gemm(x, w, b)
            y = Mul(h, s)
        }""",
        w=(40, 300),
        b=(300,),
    )


@pytest.mark.parametrize("kind", [bytes, bytearray, lambda data: memoryview(b"?" + data)[1:]])
def test_bytes_give_the_files_model(kind, tmp_path):
    data = network().SerializeToString()
    (tmp_path / "m.onnx").write_bytes(data)
    tn.load(kind(data)).save(tmp_path / "from_memory.onnx")
    tn.load(tmp_path / "m.onnx").save(tmp_path / "from_file.onnx")
    assert (tmp_path / "from_memory.onnx").read_bytes() == (
        tmp_path / "from_file.onnx"
    ).read_bytes()


def test_the_bytes_may_go_after_loading():
    data, x = bytearray(network().SerializeToString()), normal(3, 40)
    model = tn.load(data)
    data[:] = bytes(len(data))
    data.clear()  # Raises while anything still holds the buffer.
    (expected,) = session(network()).run(None, {"x": x})
    np.testing.assert_allclose(model(x), expected, atol=1e-4)


def test_external_data_is_refused_even_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "m.onnx", save_as_external_data=True, location="m.data")
    words = 'in memory: initializer "w": external data "m.data".*from its path'
    with pytest.raises(tn.UnsupportedError, match=words):
        tn.load((tmp_path / "m.onnx").read_bytes())


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "empty"),
        (b"model.onnx", "not an ONNX file"),
        (b"\x89HDF\r\n\x1a\n" + bytes(99), "Keras"),
        (network().SerializeToString()[:9000], "ends after 9000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_bytes_are_told_apart(data, words):
    with pytest.raises(tn.FormatError, match=f"the model in memory: .*{words}"):
        tn.load(data)


def test_fields_that_thinnet_does_not_know_are_passed_over():
    original, x = network(), normal(3, 40)
    annotated = onnx.shape_inference.infer_shapes(original)
    annotated.graph.initializer[0].doc_string = "long " * 5000
    annotated.graph.node[1].metadata_props.add(key="namespace", value="net")
    of_the_future = b"\xfa\x3f\x03abc"  # Field 1023, of three bytes.
    got = tn.load(annotated.SerializeToString() + of_the_future)(x)
    np.testing.assert_array_equal(got, tn.load(original.SerializeToString())(x))
