"""Reading and writing whole files: real models, external data, odd graphs and refusals."""

import io
import os
import resource
import signal
import zipfile

import numpy as np
import onnx
import pytest
from binding import Model, ThinnetError, check, ffi, lib, text
from onnx import TensorProto, helper, numpy_helper
from onnx_files import (
    assert_all_close,
    checked_save,
    normal,
    parse,
    random_inputs,
    round_trip,
    session,
)

REAL = [
    "ad_autoencoder_mlperf.onnx",
    "fashion_cnn_keras.onnx",
    "fashion_cnn_torch.onnx",
    "kws_dscnn_mlperf_int8.onnx",
    "mnist_burn_torch.onnx",
    "mnist_espdl.onnx",
    "mnist_rten_external/mnist.onnx",
    "mnist_zoo8_cntk.onnx",
    "vww_mobilenetv1_mlperf.onnx",
]


def dense():
    return parse("(float[N, 40] x) => (float[N, 30] y) { y = Gemm(x, w, b) }", w=(40, 30), b=(30,))


def ports(model):
    weights = {tensor.name for tensor in model.graph.initializer}
    listed = [*model.graph.input, *model.graph.output]
    return [helper.printable_value_info(port) for port in listed if port.name not in weights]


@pytest.mark.parametrize("name", REAL)
def test_real_model_is_saved_as_it_was(name, shared, tmp_path):
    path = shared / "models" / name
    model, original = Model(path, 1), onnx.load(path)
    saved = checked_save(model, tmp_path / "a.onnx")
    inputs = random_inputs(original)
    assert_all_close(session(saved).run(None, inputs), session(path).run(None, inputs), 0)
    assert ports(saved) == ports(original)
    files = path.parent.glob(f"{path.name}*")
    assert lib.tn_model_file_bytes(model.handle) == sum(file.stat().st_size for file in files)
    Model(tmp_path / "a.onnx", 1).save(tmp_path / "b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_descriptions_and_metadata_survive(tmp_path):
    original = dense()
    original.doc_string, original.domain, original.model_version = "About", "org.example", 7
    helper.set_model_props(original, {"author": "Zoë", "gone": "soon"})
    model = Model(original)
    assert text(lib.tn_model_metadata(model.handle, b"author")) == "Zoë"
    check(lib.tn_model_set_metadata(model.handle, b"gone", ffi.NULL))
    check(lib.tn_model_set_metadata(model.handle, b"new", b""))
    saved = checked_save(model, tmp_path / "saved.onnx")
    assert {p.key: p.value for p in saved.metadata_props} == {"author": "Zoë", "new": ""}
    assert (saved.doc_string, saved.domain, saved.model_version) == ("About", "org.example", 7)


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
)
def test_typed_fields_read_like_raw_data(dtype, tmp_path):
    array = np.array([[0, 1, 100], [-1, -100, 3]]).astype(dtype)
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    graph = helper.make_graph(
        [helper.make_node("Identity", ["t"], ["y"])],
        "g",
        [],
        [helper.make_tensor_value_info("y", kind, [2, 3])],
        [helper.make_tensor("t", kind, [2, 3], array.flatten())],
    )
    saved = checked_save(Model(helper.make_model(graph)), tmp_path / "saved.onnx")
    np.testing.assert_array_equal(
        numpy_helper.to_array(saved.graph.initializer[0]), array, strict=True
    )


def test_float16_is_computed_in_float32_and_written_back(tmp_path):
    w = normal(40, 30, dtype=np.float16)
    original = parse("(float16[N, 40] x) => (float16[N, 30] y) { y = MatMul(x, w) }", w=w)
    saved = round_trip(original, tmp_path, tolerance=0)
    assert saved.graph.initializer[0].data_type == TensorProto.FLOAT16
    assert ports(saved) == ports(original)
    x = normal(2, 40)
    assert_all_close(Model(original).run({"x": x}).values(), [x @ w.astype(np.float32)])


def test_unsorted_nodes_with_one_name_are_mended(tmp_path):
    original = parse("(float[2] x) => (float[2] y) { y = Add(a, b) b = Neg(a) a = Exp(x) }")
    for node in original.graph.node:
        node.name = "same"
    saved = checked_save(Model(original), tmp_path / "saved.onnx")
    assert [node.op_type for node in saved.graph.node] == ["Exp", "Neg", "Add"]
    assert not session(saved).run(None, {"x": normal(2)})[0].any()


def test_a_long_reversed_chain_is_sorted(tmp_path):
    body = " ".join(f"t{i + 1} = Neg(t{i})" for i in reversed(range(20000)))
    Model(parse(f"(float[2] t0) => (float[2] t20000) {{ {body} }}")).save(tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx")


FUNCTION = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'


def test_functions_are_inlined(tmp_path):
    functions = f"""
        {FUNCTION} Inner <slope: float = 0.5> (a, top) => (b) {{
            t = LeakyRelu<alpha: float = @slope>(a)  b = Clip(t, , top) }}
        {FUNCTION} Outer <slope> (a, top) => (b, spare) {{
            t = local.Inner<slope: float = @slope>(a, top)
            spare = Neg(t)  b = local.Inner(spare) }}
    """
    graph = (
        "(float[9] x) => (float[9] y) { t, u = local.Outer<slope=0.1>(x, top) y = local.Outer(t) }"
    )
    model = Model(parse(graph, 17, functions, top=np.float32(0.3)))
    saved = checked_save(model, tmp_path / "saved.onnx")

    def leaky(a, slope):
        return np.where(a < 0, slope * a, a)

    x = normal(9)
    expected = leaky(-leaky(leaky(-np.minimum(leaky(x, 0.1), 0.3), 0.5), 0.5), 0.5)
    assert not saved.functions
    assert_all_close(session(saved).run(None, {"x": x}), [expected])


def doubling_functions(levels):
    return " ".join(
        f"{FUNCTION} F{i} (a) => (b) {{ t = local.F{i + 1}(a) b = local.F{i + 1}(t) }}"
        for i in range(levels)
    )


@pytest.mark.parametrize(
    ("body", "functions", "words"),
    [
        ("a = Neg(y) y = Neg(a)", "", "cycle"),
        ("y = Neg(ghost)", "", '"ghost", which nothing defines'),
        ("z = Neg(x)", "", 'nothing defines the output "y"'),
        ("y = Neg(x) y = Abs(x)", "", '"y" is defined twice'),
        ("x = Neg(y) y = Abs(x)", "", '"x" is defined twice'),
        ("y = local.F(x)", f"{FUNCTION} F (a) => (b) {{ b = local.F(a) }}", "levels deep"),
        ("y = local.F(x)", f"{FUNCTION} F (a) => (b) {{ c = Neg(a) }}", "does not compute"),
        pytest.param("y = local.F0(x)", doubling_functions(40), "the graph", id="doubling"),
    ],
)
def test_broken_graphs_are_refused(body, functions, words):
    with pytest.raises(ThinnetError, match=f"model.onnx: .*{words}"):
        Model(parse(f"(float[2] x) => (float[2] y) {{ {body} }}", 17, functions))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("b = Cast<to=16>(x) y = Cast<to=1>(b)", "bfloat16"),
        ("y = local.Custom(x)", "local"),
    ],
)
def test_what_cannot_be_represented_loads_but_does_not_run(body, words):
    model = Model(parse(f"(float[1] x) => (float[1] y) {{ {body} }}"))
    with pytest.raises(ThinnetError, match=words):
        check(lib.tn_model_check(model.handle))


@pytest.mark.parametrize(
    ("dims", "words"), [([40, 31], "4800 bytes"), ([-40, 30], "negative"), ([2**40] * 2, "large")]
)
def test_tensor_must_fit_its_shape(dims, words):
    model = dense()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(ThinnetError, match=f'initializer "w".*{words}'):
        Model(model)


def archive(member):
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as file:
        file.writestr(member, "{}")
    return contents.getvalue()


def nested(levels):
    """A model whose node has a subgraph, whose node has a subgraph, and so on."""

    def field(tag, contents):
        length, prefix = len(contents), bytearray([tag])
        while length > 127:
            prefix.append(length & 127 | 128)
            length >>= 7
        return bytes(prefix) + bytes([length]) + contents

    graph = b""
    for _ in range(levels):
        graph = field(0x0A, field(0x2A, field(0x32, graph)))
    return b"\x08\x07" + field(0x3A, graph)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "empty"),
        (b"hello, world\n", "not an ONNX file"),
        (dense().SerializeToString()[:1000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x89HDF\r\n\x1a\n" + bytes(99), "Keras.*export"),
        (archive("metadata.json"), "Keras.*export"),
        (archive("model/data.pkl"), "PyTorch.*torch.onnx.export"),
        (b"\x80\x02\x8a\x0a", "PyTorch"),
        ((8).to_bytes(8, "little") + b'{"a":{}}', "safetensors"),
        (b"\x1c\0\0\0TFL3", "tf2onnx"),
        (b"<!DOCTYPE html>", "web page"),
        (nested(5000), "levels deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_told_apart(contents, words, tmp_path):
    (tmp_path / "m.onnx").write_bytes(contents)
    with pytest.raises(ThinnetError, match=f"m.onnx: .*{words}"):
        Model(tmp_path / "m.onnx")


def test_what_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, words in [("absent", "No such file"), (".", "folder"), ("pipe", "not a regular")]:
        with pytest.raises(ThinnetError, match=words):
            Model(tmp_path / name)


@pytest.fixture
def pair(tmp_path):
    (tmp_path / "home").mkdir()
    Model(dense()).save(tmp_path / "home/m.onnx", external_data=True)
    return tmp_path / "home/m.onnx"


def test_dropout_of_a_training_export_is_off_in_the_written_file(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]> g (float[2, 40] x) => (float[2, 40] y)
        <float rate = {0.5}, bool training = {1}> { y = Dropout(x, rate, training) }"""
    Model(onnx.parser.parse_model(text)).save(tmp_path / "m.onnx")
    x = normal(2, 40)
    np.testing.assert_array_equal(session(tmp_path / "m.onnx").run(None, {"x": x})[0], x)
    assert [node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node] == ["Dropout"]


@pytest.mark.parametrize(("producer", "count"), [("another", 2), ("thinnet", 1)])
def test_only_other_exporters_merge_equal_tensors(producer, count):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 5}, float[2] b = {0, 0}>
        { h = Gemm(x, w, b) y = Gemm(h, w, b) }""")
    model.producer_name = producer
    assert len(Model(model).parameters()) == 1 + count


def test_external_data_is_written_and_read(pair):
    onnx.checker.check_model(pair, full_check=True)
    assert pair.with_suffix(".onnx.data").stat().st_size == 40 * 30 * 4
    inputs = {"x": normal(2, 40)}
    assert_all_close(session(pair).run(None, inputs), session(dense()).run(None, inputs), 0)
    np.testing.assert_array_equal(Model(pair).values("w"), normal(40, 30))


def test_external_data_in_a_cache_of_links(pair, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name, blob in [("m.onnx", "1f"), ("m.onnx.data", "2e")]:
        (tmp_path / "snapshot" / name).symlink_to((pair.parent / name).rename(pair.parent / blob))
    np.testing.assert_array_equal(Model(tmp_path / "snapshot/m.onnx").values("w"), normal(40, 30))


@pytest.mark.parametrize(
    ("key", "setting", "words"),
    [
        ("location", "../outside", "inside the model's folder"),
        ("location", "{tmp}/outside", "inside the model's folder"),
        ("location", "link", "leads outside"),
        ("location", "absent", "No such file"),
        ("location", ".", "outside|not a regular"),
        ("offset", "64", "truncated"),
        ("offset", "-1", "not a number"),
        ("offset", "9" * 30, "not a number"),
        ("length", "4", "needs 4800"),
    ],
)
def test_bad_external_data_is_refused(key, setting, words, pair, tmp_path):
    (tmp_path / "outside").write_bytes(bytes(4800))
    (pair.parent / "link").symlink_to(tmp_path / "outside")
    model = onnx.load(pair, load_external_data=False)
    (entry,) = (e for e in model.graph.initializer[0].external_data if e.key == key)
    entry.value = setting.format(tmp=tmp_path)
    pair.write_bytes(model.SerializeToString())
    with pytest.raises(ThinnetError, match=f'initializer "w": external data .*({words})'):
        Model(pair)


@pytest.mark.parametrize(("external", "room"), [(False, 1000), (True, 1000), (True, 5000)])
def test_a_full_disk_leaves_the_earlier_files(external, room, pair):
    before = {file: file.read_bytes() for file in pair.parent.iterdir()}
    model = Model(pair)
    model.set_values("w", np.ones((40, 30)))
    check(lib.tn_model_set_metadata(model.handle, b"padding", b"x" * 6000))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(ThinnetError, match=r"cannot write .*m\.onnx"):
            model.save(pair, external_data=external)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {file: file.read_bytes() for file in pair.parent.iterdir()} == before


def model_giving(output):
    return Model(parse(f"(float[n, 2] x) => (float[n, 2] {output}) {{ {output} = Relu(x) }}"))


def test_writing_follows_links_and_keeps_modes(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    link.symlink_to("real")
    model_giving("first").save(link)
    real.chmod(0o640)
    check(lib.tn_check_writable(bytes(link)))
    model_giving("second").save(link)
    assert (onnx.load(real).graph.output[0].name, real.stat().st_mode & 0o777) == ("second", 0o640)
    assert link.is_symlink()
    assert sorted(tmp_path.iterdir()) == [link, real]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    check(lib.tn_check_writable(bytes(pipe)))
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        model_giving("through").save(pipe)
        assert onnx.load_from_string(reader.read()).graph.output[0].name == "through"
    assert pipe.is_fifo()


@pytest.mark.parametrize(("name", "words"), [("no/file", "folder does not"), (".", "directory")])
def test_an_unwritable_path_is_found_beforehand(name, words, tmp_path):
    with pytest.raises(ThinnetError, match=words):
        check(lib.tn_check_writable(bytes(tmp_path / name)))
