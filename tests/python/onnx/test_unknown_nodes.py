"""What thinnet cannot run, and the subgraphs of any node, come out of a save as they went in."""

import numpy as np
import onnx
import pytest
from binding import Model, ThinnetError, create, lib
from onnx import TensorProto, helper, numpy_helper
from onnx_files import assert_all_close, normal, parse, round_trip, session


def saved(original, folder, **options):
    """Through a clone, which outlives its source."""
    model = Model(original)
    model.handle = create("tn_model", lib.tn_model_clone, model.handle)
    model.save(folder / "saved.onnx", **options)
    return onnx.load(folder / "saved.onnx")


def imports(model):
    return {entry.domain: entry.version for entry in model.opset_import}


def sparse(name):
    values = numpy_helper.from_array(np.float32([1, 2]), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([0, 5])), [2, 3])


def halves(name):
    return helper.make_tensor(name, TensorProto.BFLOAT16, [700], bytes(range(200)) * 7, raw=True)


def words(name):
    return helper.make_tensor(name, TensorProto.STRING, [2], [b"cat", "h\u00e4st".encode()])


MAPS = helper.make_sequence_type_proto(
    helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(1, []))
)
ATTRIBUTES = {
    "text": "a",
    "blob": b"a\0b\xff",
    "texts": ["a", "", "c"],
    "blobs": [b"a\0b", b"c"],
    "to": 16,
    "halves": halves("h"),
    "words": words("w"),
    "tensors": [halves("h"), numpy_helper.from_array(normal(2, 2))],
    "sparse": sparse("s"),
    "sparses": [sparse("s"), sparse("t")],
    "type": MAPS,
    "types": [MAPS, MAPS],
}


def foreign():
    nodes = [
        helper.make_node(
            "Odd", ["x", "", "h", "w", "s", "q", ""], ["t", "m"], "odd", domain="a.b", **ATTRIBUTES
        ),
        helper.make_node("Relu", ["t"], ["y"], "relu"),
    ]
    port = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes,
        "g",
        [port("x", 1, ["N", 3]), port("q", TensorProto.STRING, ["N"])],
        [port("y", 1, ["N", 3]), helper.make_value_info("m", MAPS)],
        [halves("h"), words("w")],
        value_info=[port("t", 1, ["N", 3])],
        sparse_initializer=[sparse("s")],
    )
    versions = {"": 13, "unused": 1, "a.b": 7}
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*v) for v in versions.items()]
    )


def test_a_foreign_node_keeps_its_attributes_operands_and_domain(tmp_path):
    result = saved(foreign(), tmp_path)
    assert result.graph == foreign().graph
    assert imports(result) == {"": 13, "a.b": 7}


def test_external_data_of_an_unknown_type_moves_into_the_file(tmp_path):
    onnx.save(foreign(), tmp_path / "split.onnx", save_as_external_data=True, location="data")
    assert (tmp_path / "data").stat().st_size == 1400
    assert saved(tmp_path / "split.onnx", tmp_path).graph.initializer[0] == halves("h")


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (20, "s = Cast<to=8>(x) t = StringConcat(s, s) u = Shape(t) y = Reshape(x, u)"),
        (19, "b = Cast<to=17>(x) y = Cast<to=1>(b)"),
        (14, "s = SequenceConstruct(x, x) t = Identity(s) y = ConcatFromSequence<axis=0>(t)"),
    ],
)
def test_an_unknown_standard_node_keeps_its_opset(opset, body, tmp_path):
    result = round_trip(parse(f"(float[2] x) => (float[M] y) {{ {body} }}", opset), tmp_path)
    assert imports(result) == {"": opset}


def test_a_node_whose_meaning_no_written_opset_has_is_not_saved(tmp_path):
    model = Model(parse("(float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) { y = ImageScaler(x) }", 7))
    with pytest.raises(ThinnetError, match=r"ImageScaler.*dropped"):
        model.save(tmp_path / "saved.onnx")
    assert not list(tmp_path.iterdir())


NESTED = """(float[N, 4] x) => (float[N, 4] y, float[3, N, 4] all) {
    m = ReduceMean<keepdims=0>(x)
    c = Greater(m, zero)
    y, all = Loop(three, "", x) <body = b (int64 i, bool go, float[N, 4] h) =>
            (bool go, float[N, 4] next, float[N, 4] next) {
        next = If(c) <
            then_branch = t () => (float[N, 4] r) { p = MatMul(h, w) r = Add(p, x) },
            else_branch = e () => (float[N, 4] r) { p = MatMul(h, v) r = Tanh(p) }>
    }>
}"""


def nested():
    return parse(NESTED, zero=np.float32(0), three=np.int64(3), w=(4, 4), v=-normal(4, 4))


@pytest.mark.parametrize("options", [{}, {"packed": True}])
def test_subgraphs_are_nested_again_with_the_weights_that_only_they_read(options, tmp_path):
    first = saved(nested(), tmp_path, **options)
    again = saved(first, tmp_path, **options)
    for result in (first, again):
        onnx.checker.check_model(result, full_check=True)
        assert [node.op_type for node in result.graph.node] == ["ReduceMean", "Greater", "Loop"]
        branches = [a for node in result.graph.node[2].attribute[0].g.node for a in node.attribute]
        assert [len(branch.g.initializer) for branch in branches] == [1, 1]
        for x in (normal(2, 4), -normal(2, 4)):
            expected = session(nested()).run(None, {"x": x})
            assert_all_close(session(result).run(None, {"x": x}), expected)


def test_the_subgraphs_of_a_foreign_node_keep_the_names_of_their_ports(tmp_path):
    part = "(float[2] x) => (float[2] logits) { logits = %s(x, y) }"
    parts = [onnx.parser.parse_graph(f"g{op} {part % op}") for op in ("Add", "Mul")]
    original = parse("(float[2] x) => (float[2] z) { y = Neg(x) z = local.Search(x) }")
    original.graph.node[1].attribute.append(helper.make_attribute("parts", parts))
    result = saved(original, tmp_path)
    for before, after in zip(parts, result.graph.node[1].attribute[0].graphs, strict=True):
        after.node[0].ClearField("name")
        before.node[0].ClearField("domain")
        assert after == before


def test_functions_and_subgraphs_hold_each_other(tmp_path):
    functions = """<domain: "local", opset_import: ["" : 17, "local" : 1]>
    Pick <k> (a) => (b) {
        s = ReduceSum<keepdims=0>(a) c = Cast<to=9>(s)
        b = If(c) <then_branch = t () => (r) { q = LeakyRelu<alpha: float = @k>(a) r = local.G(q) },
                   else_branch = e () => (r) { r = Neg(a) }>
    }
    <domain: "local", opset_import: ["" : 17]> G (a) => (b) { r = Add(a, a) b = Sin(r) }"""
    body = "t = local.Pick<k=0.5>(x) y = local.Pick<k=0.25>(t)"
    round_trip(parse(f"(float[6] x) => (float[6] y) {{ {body} }}", 17, functions), tmp_path)


def branches(levels):
    inner = "r0 = Neg(x)"
    for i in range(levels):
        inner = (
            f"r{i + 1} = If(c) <then_branch = t () => (float[1] r{i}) {{ {inner} }},"
            "else_branch = e () => (float[1] q) { q = Abs(x) }>"
        )
    return parse(f"(float[1] x) => (float[1] r{levels}) {{ c = Cast<to=9>(x) {inner} }}")


def test_subgraphs_nest_sixteen_deep_and_no_further(tmp_path):
    round_trip(branches(16), tmp_path)
    with pytest.raises(ThinnetError, match="more than 16 levels"):
        Model(branches(17))


def test_a_result_needs_a_name():
    proto = branches(1)
    proto.graph.node[1].attribute[0].g.output[0].name = ""
    with pytest.raises(ThinnetError, match="left out"):
        Model(proto)


@pytest.mark.parametrize(
    ("outside", "inside", "words"),
    [
        ("z = Neg(r)", "r = Neg(x)", "nothing defines"),
        ("z = Neg(y)", "r = Neg(z)", "cycle"),
        ("z = Neg(y)", "r = Neg(x) r = Abs(x)", "defined twice"),
        ("z = Neg(y)", "p = Neg(x)", "nothing defines"),
    ],
)
def test_names_keep_to_their_scopes(outside, inside, words):
    body = (
        f"c = Cast<to=9>(x) y = If(c) <then_branch = t () => (float[1] r) {{ {inside} }},"
        f"else_branch = e () => (float[1] q) {{ q = Abs(x) }}> {outside}"
    )
    with pytest.raises(ThinnetError, match=words):
        Model(parse(f"(float[1] x) => (float[1] z) {{ {body} }}"))
