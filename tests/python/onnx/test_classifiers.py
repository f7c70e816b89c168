"""Perceptrons as skl2onnx writes them: a scaler, the layers, a label and a map of scores."""

import numpy as np
import onnx
import pytest
from binding import Model
from onnx import TensorProto, helper, numpy_helper
from onnx_files import session

LABELS = {
    "binary": np.array([0, 1]),
    "numbers": np.array([-1, 5, 20]),
    "strings": np.array(["cat", 'd"og', "żubr"], object),
}
OFFSET, SCALE = [0.0, 50.0, 9000.0, 1.0], [1.0, 0.1, 0.001, 4.0]


def ml_node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs, [output], domain="ai.onnx.ml", **attributes)


def classifier(labels):
    rng = np.random.default_rng(0)
    binary, strings = len(labels) == 2, labels.dtype == object
    weights = {"w0": (4, 256), "b0": (1, 256), "w1": (256, 1 if binary else len(labels))}
    stored = {name: rng.standard_normal(shape, np.float32) / 3 for name, shape in weights.items()}
    stored |= {"classes": labels, "flat": np.array([-1])}
    head = [helper.make_node("Softmax", ["logits"], ["scores"])]
    if binary:
        stored["unity"] = np.float32(1)
        head = [
            helper.make_node("Sigmoid", ["logits"], ["p"]),
            helper.make_node("Sub", ["unity", "p"], ["q"]),
            helper.make_node("Concat", ["q", "p"], ["scores"], axis=1),
        ]
    keys = {"classlabels_strings" if strings else "classlabels_int64s": labels.tolist()}
    nodes = [
        ml_node("Scaler", ["X"], "scaled", offset=OFFSET, scale=SCALE),
        helper.make_node("Cast", ["scaled"], ["cast"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["cast", "w0"], ["product"]),
        helper.make_node("Add", ["product", "b0"], ["sum"]),
        helper.make_node("Relu", ["sum"], ["hidden"]),
        helper.make_node("MatMul", ["hidden", "w1"], ["logits"]),
        *head,
        helper.make_node("ArgMax", ["scores"], ["best"], axis=1),
        ml_node("ZipMap", ["scores"], "probability", **keys),
        ml_node("ArrayFeatureExtractor", ["classes", "best"], "picked"),
        helper.make_node("Reshape", ["picked", "flat"], ["reshaped"]),
        helper.make_node("Identity", ["reshaped"], ["label"]),
    ]
    key = TensorProto.STRING if strings else TensorProto.INT64
    scores = helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    graph = helper.make_graph(
        nodes,
        "classifier",
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, [None, 4])],
        [
            helper.make_tensor_value_info("label", key, [None]),
            helper.make_value_info("probability", helper.make_sequence_type_proto(scores)),
        ],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in stored.items()],
    )
    imports = [helper.make_opsetid("", 14), helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=8)


def rows(count):
    return (np.random.default_rng(1).standard_normal((count, 4)) / SCALE + OFFSET).astype("f")


@pytest.fixture(params=LABELS)
def labels(request):
    return LABELS[request.param]


def test_a_map_gives_its_scores_and_a_string_its_index(labels):
    model, x = classifier(labels), rows(50)
    chosen, maps = session(model).run(None, {"X": x})
    found = Model(model, 1).run({"X": x})
    expected = [[row[label] for label in labels] for row in maps]
    np.testing.assert_allclose(found["probability"], expected, atol=1e-5)
    answers = labels[found["label"]] if labels.dtype == object else found["label"]
    np.testing.assert_array_equal(answers, chosen)


@pytest.mark.parametrize(
    "job", [["quantize"], ["prune", "--sparsity", "0.2"], ["train", "--epochs", "2"]], ids=str
)
def test_a_job_reads_the_labels_and_keeps_the_outputs(job, labels, thinnet, tmp_path):
    model, x = classifier(labels), rows(600)
    chosen, _ = session(model).run(None, {"X": x})
    onnx.save(model, tmp_path / "model.onnx")
    table = np.column_stack([x.astype(str), [str(y).replace('"', '""') for y in chosen]])
    lines = [",".join(row[:-1]) + f',"{row[-1]}"' for row in table]
    (tmp_path / "data.csv").write_text("\n".join(["a,b,c,d,label", *lines]), encoding="utf-8")
    files = [tmp_path / "model.onnx", "--data", tmp_path / "data.csv", "-o", tmp_path / "out.onnx"]
    assert "100.00%" in thinnet(job[0], *files, *job[1:], "--threads", "1").stdout
    written = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert written.graph.output == model.graph.output
    again, maps = session(written).run(None, {"X": x})
    assert np.mean(again == chosen) > 0.95
    assert set(maps[0]) == set(labels)
