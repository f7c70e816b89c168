"""Small files that ask for much. Each is refused in a process that has little memory to spend."""

import gzip
import io
import json
import os
import resource
import struct
import subprocess
import zipfile

import numpy as np
import onnx
import pytest
from binding import BUILD
from onnx import helper
from onnx_files import parse
from operator_cases import ints, reals

DENSE = parse("(float[N, 2] x) => (float[N, 3] y) { y = MatMul(x, w) }", w=(2, 3))


def refusal(*arguments):
    def restrict():
        resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))

    command = [BUILD / "thinnet", *map(str, arguments), "--threads", "1"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=restrict, timeout=300)
    assert done.returncode > 0
    return done.stderr


@pytest.fixture
def refusal_of_model(tmp_path):
    def run(model):
        onnx.save(model, tmp_path / "model.onnx")
        return refusal("bench", tmp_path / "model.onnx", "--batch", 1)

    return run


@pytest.fixture
def refusal_of_data(tmp_path):
    def run(name, contents):
        onnx.save(DENSE, tmp_path / "model.onnx")
        (tmp_path / name).write_bytes(contents)
        return refusal("eval", tmp_path / "model.onnx", "--data", tmp_path / name)

    return run


CONSTANTS = {
    "ConstantOfShape": ("c = ConstantOfShape(s)", {"s": ints(2**17, 2**17)}),
    "Expand": ("c = Expand(a, s)", {"a": reals(1), "s": ints(2**34)}),
    "Tile": ("c = Tile(a, s)", {"a": reals(1), "s": ints(2**34)}),
    "Range": ("c = Range(a, z, a)", {"a": np.float32(1), "z": np.float32(2**32)}),
    "OneHot": ("c = OneHot(i, d, v)", {"i": ints(0), "d": ints(2**32), "v": reals(0, 1)}),
    "Pad": ("c = Pad(a, p)", {"a": reals(1), "p": ints(0, 2**32)}),
    "Add": (
        "a = ConstantOfShape(s) t = Transpose(a) c = Add(a, t)",
        {"s": ints(2**17, 1)},
    ),
    "MatMul": ("a = ConstantOfShape(s) c = MatMul(a, a)", {"s": ints(2**11, 2**11)}),
    "MaxPool": (
        "a = ConstantOfShape(s) c = MaxPool<kernel_shape = [500, 500]>(a)",
        {"s": ints(1, 1, 1000, 1000)},
    ),
}


def with_constant(nodes, initializers):
    body = f"{nodes} m = ReduceMax<keepdims = 0>(c) y = Add(x, m)"
    return parse(f"(float[N, 2] x) => (float[N, 2] y) {{ {body} }}", **initializers)


@pytest.mark.parametrize("operator", CONSTANTS)
def test_work_on_constants_is_limited(operator, refusal_of_model):
    message = refusal_of_model(with_constant(*CONSTANTS[operator]))
    assert f'{operator} "c" takes the work on constants' in message


def test_a_huge_fixed_batch_is_not_cut_into_samples(refusal_of_model):
    model = parse(
        "(float[1000000000, 2] x) => (float[] y) { i = Range(a, z, s) y = Gather(x, i) }",
        a=np.int64(5),
        z=np.int64(7),
        s=np.int64(1),
    )
    assert 'Gather "y"' in refusal_of_model(model)


@pytest.mark.parametrize("marked", ["packed", "scale"])
def test_reading_alone_unfolds_no_bomb(marked, refusal_of_model):
    model = parse(
        """(float[N, 2] x) => (float[N, 2] y) {
            c = ConstantOfShape(s) d = DequantizeLinear(q, c) y = Add(x, d) }""",
        s=ints(2**32),
        q=np.int8([1, 2]),
    )
    if marked == "packed":
        helper.set_model_props(model, {"thinnet.packed": "1"})
        model.graph.initializer[0].name = model.graph.node[0].input[0] = "^s"
        model.graph.node[1].op_type = "Mul"
    assert 'ConstantOfShape "c" takes the work on constants' in refusal_of_model(model)


@pytest.mark.parametrize(
    ("name", "start", "filler"),
    [
        ("bomb.csv.gz", b"a,b,label\n", b"0,0,0\n"),
        ("images-ubyte.gz", struct.pack(">HBBII", 0, 8, 2, 2**31, 2), bytes(6)),
    ],
    ids=["csv", "idx"],
)
def test_a_gzip_bomb_is_refused(name, start, filler, refusal_of_data):
    bomb = gzip.compress(start) + gzip.compress(filler * 2**18) * 1000
    assert "grows more than 256 times" in refusal_of_data(name, bomb)


@pytest.mark.parametrize(
    ("filler", "message"), [(b",", "more than 1048576 cells"), (b"7", "a cell of over 1 MiB")]
)
def test_an_endless_line_is_not_read_to_its_end(filler, message, refusal_of_data):
    assert f"line 2 has {message}" in refusal_of_data("a.csv", b"a,b,y\n" + filler * 2**22)


def test_members_of_an_archive_cannot_share_their_bytes(refusal_of_data):
    array, contents = io.BytesIO(), io.BytesIO()
    np.save(array, np.zeros(2**20, np.uint8))
    with zipfile.ZipFile(contents, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", array.getvalue())
        archive.filelist *= 1000
    assert "more than the archive can hold" in refusal_of_data("bomb.npz", contents.getvalue())


@pytest.mark.parametrize("owner", ["node", "tensor"])
def test_names_have_a_limit(owner, refusal_of_model):
    model = parse("(float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }", unused=(1,))
    (model.graph.node if owner == "node" else model.graph.initializer)[0].name = "n" * 16385
    assert "has more than 16384 bytes" in refusal_of_model(model)


def test_huge_json_is_not_read(tmp_path):
    onnx.save(DENSE, tmp_path / "model.onnx")
    (tmp_path / "e.json").write_text("[")
    os.truncate(tmp_path / "e.json", 2**28 + 1)
    flags = "--load-encodings", tmp_path / "e.json", "-o", tmp_path / "out.onnx"
    assert "over 256 MiB" in refusal("quantize", tmp_path / "model.onnx", *flags)


def test_many_layers_at_the_end_of_a_long_chain_are_listed_in_linear_time(tmp_path):
    def restrict():
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    count = 20_000
    chain = " ".join(f"w{i + 1} = Transpose(w{i})" for i in range(count))
    layers = " ".join(f"x{i + 1} = MatMul(x{i}, w{count})" for i in range(count))
    graph = f"(float[N, 2] x0) => (float[N, 2] y) {{ {chain} {layers} y = local.Odd(x{count}) }}"
    onnx.save(parse(graph, w0=np.float32([[1, 0], [2, 3]])), tmp_path / "model.onnx")
    command = [BUILD / "thinnet", "inspect", tmp_path / "model.onnx", "--json"]
    done = subprocess.run(command, capture_output=True, check=True, preexec_fn=restrict)
    last = json.loads(done.stdout)["layers"][-2]
    assert (last["parameters"], last["sparsity"]) == (4, 0.25)


@pytest.mark.parametrize("stride", [1, 2])
def test_planning_a_convolution_does_not_walk_its_image(stride, tmp_path):
    def restrict():
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    height = 1 << 36
    window = f"pads = [1, 1, 1, 1], strides = [{stride}, 1]"
    body = f"h = Conv<{window}>(x, w) y = Conv<{window}>(h, w)"
    model = parse(f"(float[N, 2, {height}, 4] x) => (float[] y) {{ {body} }}", w=(2, 2, 3, 3))
    onnx.save(model, tmp_path / "model.onnx")
    command = [BUILD / "thinnet", "inspect", tmp_path / "model.onnx", "--json"]
    done = subprocess.run(command, capture_output=True, check=True, preexec_fn=restrict)
    rows = height // stride + height // stride**2
    assert json.loads(done.stdout)["macs"] == rows * 4 * (2 * 2 * 3 * 3)
