"""What keeps the packed form of a small model small, with ONNX Runtime as the judge."""

import base64
import zlib

import numpy as np
import onnx
import pytest
from binding import Model, ThinnetError
from onnx_files import checked_save, normal, parse, session
from quantizers import quantizers, track

LAYERS = 12
X = {"x": normal(2, 24, 3, 3)}


def chain(prefix="", bits=0):
    """Convolutions that are pruned to a tenth, with every default spelled out."""
    rng = np.random.default_rng(0)
    defaults = 'auto_pad = "NOTSET", strides = [1, 1], pads = [0, 0, 0, 0], group = 1'
    ends = ["x", *(f"t{i}" for i in range(1, LAYERS)), "y"]
    nodes = [f"{ends[i + 1]} = Conv <{defaults}> ({ends[i]}, w{i})" for i in range(LAYERS)]
    weights = {f"w{i}": np.float32(rng.normal(size=(24, 24, 1, 1))) for i in range(LAYERS)}
    ports = "(float[N, 24, 3, 3] x) => (float[N, 24, 3, 3] y)"
    source = parse(f"{ports} {{ {' '.join(nodes)} }}", **weights)
    for i, (node, weight) in enumerate(
        zip(source.graph.node, source.graph.initializer, strict=True)
    ):
        node.name = f"{prefix}{i}"
        node.input[1] = weight.name = prefix + weight.name
    model = Model(source, threads=1)
    for weight in source.graph.initializer:
        model.set_mask(weight.name, rng.random((24, 24, 1, 1)) < 0.1)
        if bits:
            track(model, weight.name, bits=bits)
    return model


def assert_same_output(first, second, feed=X):
    assert (
        session(first).run(None, feed)[0].tobytes() == session(second).run(None, feed)[0].tobytes()
    )


def layers_of(saved):
    return [(n.name, n.input[1]) for n in saved.graph.node if n.op_type == "Conv"]


def test_small_tensors_share_the_nodes_that_rebuild_them(tmp_path):
    model = chain()
    plain = checked_save(model, tmp_path / "plain.onnx")
    packed = checked_save(model, tmp_path / "packed.onnx", packed=True)
    assert_same_output(packed, plain)
    assert sum(n.op_type == "ScatterElements" for n in packed.graph.node) <= 2
    assert not any(n.attribute for n in packed.graph.node if n.op_type == "Conv")
    assert layers_of(packed) == layers_of(plain)
    for _, weight in layers_of(plain):
        assert np.array_equal(Model(packed).values(weight), model.values(weight))


@pytest.mark.parametrize("form", [{}, {"simulation": True}])
@pytest.mark.parametrize("bits", [0, 6])
def test_long_names_are_put_away_and_come_back(bits, form, tmp_path):
    model = chain("model/bloc\u00e9/batch_normalization/FusedBatchNormV3;" * 3, bits)
    plain = checked_save(model, tmp_path / "plain.onnx", **form)
    packed = checked_save(model, tmp_path / "packed.onnx", packed=True, **form)
    assert_same_output(packed, plain)
    assert max(len(name) for layer in layers_of(packed) for name in layer) <= 2

    (entry,) = (e.value for e in packed.metadata_props if e.key == "thinnet.names")
    size, digits = entry.split(":")
    pairs = zlib.decompress(base64.b64decode(digits + "=="))
    assert len(pairs) == int(size) and layers_of(plain)[0][0].encode() in pairs.split(b"\0")[1::2]

    again = checked_save(Model(packed), tmp_path / "again.onnx", **form)
    assert layers_of(again) == layers_of(plain)
    assert quantizers(Model(packed)) == quantizers(Model(plain))
    assert "thinnet.names" not in {e.key for e in again.metadata_props}


def deflated(pairs, size=None):
    digits = base64.b64encode(zlib.compress(pairs)).decode().rstrip("=")
    return f"{len(pairs) if size is None else size}:{digits}"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("", "must start with a size"),
        ("99999999999:AAAA", "must start with a size"),
        ("4:*", "is damaged"),
        (deflated(b"a\0b\0", 3), "is damaged"),
        (deflated(b"a\0b\0", 5), "is damaged"),
        (deflated(b"a\0b\0c"), "an alias without a name"),
        (deflated(b"gone\0other\0x\0port\0w0\0w1\0"), None),
    ],
)
def test_names_that_are_wrong(entry, message, tmp_path):
    saved = checked_save(chain(), tmp_path / "packed.onnx", packed=True)
    saved.metadata_props.append(onnx.StringStringEntryProto(key="thinnet.names", value=entry))
    if message:
        with pytest.raises(ThinnetError, match=f"thinnet.names.*{message}"):
            Model(saved)
    else:
        again = checked_save(Model(saved), tmp_path / "again.onnx")
        assert layers_of(again) == layers_of(saved)
        assert_same_output(again, saved)


@pytest.mark.parametrize("odd_one", [1, -0.0, 3e38, -1.2e-38, 1e-40, np.inf, np.nan])
def test_float_survivors_lose_no_bit(odd_one, tmp_path):
    weights = normal(100000)
    mask = np.abs(weights) > np.quantile(np.abs(weights), 0.9)
    weights[mask.argmax()] = odd_one
    model = Model(parse("(float[100000] x) => (float[100000] y) { y = Mul(x, w) }", w=weights))
    model.set_mask("w", mask)
    plain = checked_save(model, tmp_path / "plain.onnx")
    packed = checked_save(model, tmp_path / "packed.onnx", packed=True)
    assert_same_output(packed, plain, {"x": np.ones_like(weights)})
    assert Model(packed).values("w").tobytes() == Model(plain).values("w").tobytes()
    is_ordinary = np.isfinite(odd_one) and odd_one != 1e-40
    assert 8 * packed.ByteSize() / mask.sum() < (33.5 if is_ordinary else 39)


@pytest.mark.parametrize("name_length", [4, 200])
@pytest.mark.parametrize("form", [[], ["--simulation"]])
def test_encodings_apply_to_the_packed_file(thinnet, name_length, form, tmp_path):
    first, second = "f" * name_length, "s" * name_length
    nodes = f"t = Conv(x, v) {first} = Relu(t) {second} = Conv({first}, w) y = Conv({second}, u)"
    ports = "(float[N, 24, 3, 3] x) => (float[N, 24, 3, 3] y)"
    weights = {name: normal(24, 24, 1, 1) * (i + 1) for i, name in enumerate("uvw")}
    source, packed, again = (tmp_path / f"{name}.onnx" for name in ("source", "packed", "again"))
    data, encodings = tmp_path / "x.npz", tmp_path / "q.encodings"
    onnx.save(parse(f"{ports} {{ {nodes} }}", **weights), source)
    np.savez(data, x=normal(32, 24, 3, 3))
    flags = "--data", data, "--packed", *form, "--encodings", encodings
    thinnet("quantize", source, *flags, "-o", packed)
    assert (first.encode() in packed.read_bytes()) == (name_length == 4)

    for model in (source, packed):
        thinnet("quantize", model, "--load-encodings", encodings, *form, "-o", again)
        assert quantizers(Model(onnx.load(again))) == quantizers(Model(onnx.load(packed)))
        assert_same_output(onnx.load(again), onnx.load(packed))
