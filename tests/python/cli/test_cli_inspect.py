"""The overview of a model, and the names in it."""

import shlex
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from random_graphs import GraphBuilder

import thinnet as tn

WIDTH, BLOCKS = 32, 12
PARTS = "attention.output.dense", "output.dense"


def torch_path(module):
    return "/" + module.replace(".", "/").replace("layer/", "layer.")


# For a module and a serial number: the names of the node, the weight and the bias.
EXPORTERS = {
    "legacy": lambda m, i: (f"{torch_path(m)}/MatMul", f"onnx::MatMul_{i}", f"onnx::Add_{i}"),
    "numbered nodes": lambda m, i: (f"MatMul_{i}", f"{i + 900}", f"{m}.bias"),
    "named weights": lambda m, i: (f"node_linear_{i}", f"{m}.weight", f"val_{i}"),
    "tensorflow": lambda m, i: (
        f"StatefulPartitionedCall/{m}/MatMul",
        f"const_fold_opt__{i}",
        f"{m}/BiasAdd/ReadVariableOp:0",
    ),
    "dynamo": lambda m, i: (f"node_MatMul_{i}", f"val_{i}", f"val_{i + 900}"),
    "tflite": lambda m, i: (f"act/Relu;{m}/MatMul;other/BiasAdd", f"w{i}", f"b{i}"),
}


def save_blocks(path, exporter):
    net, x = GraphBuilder(), "x"
    modules = [f"encoder.layer.{i}.{part}" for i in range(BLOCKS) for part in PARTS]
    for i, module in enumerate(modules):
        node, *names = EXPORTERS[exporter](module, i)
        net.weight(WIDTH, WIDTH), net.normal(WIDTH)
        net.initializers[-2].name, net.initializers[-1].name = names
        x = net.op("MatMul", x, names[0])
        net.nodes[-1].name = node
        x = net.op("Add", x, names[1])
        for own in net.nodes[-2:] if exporter == "dynamo" else ():
            scopes = str(["", "encoder", module, f"linear_{i}"])
            own.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
        x = net.op("Tanh", x)
    onnx.save(net.model(["batch", WIDTH], x), path)
    return path


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_blocks_fold_under_their_authors_names(exporter, thinnet, tmp_path):
    path = save_blocks(tmp_path / "m.onnx", exporter)
    result, shown = thinnet.json("inspect", path), thinnet("inspect", path).stdout
    names = [f"encoder.layer.{{0..11}}.{part}" for part in PARTS]
    assert [(b["name"], b["layers"]) for b in result["blocks"]] == [(n, BLOCKS) for n in names]
    assert all(name in shown for name in names) and len(shown.splitlines()) < 24
    assert shown == str(tn.load(path).inspect()) and result["suggestion"] in shown
    assert sum(x["bytes"] for x in result["layers"]) == 4 * result["parameters"]
    assert 0 < sum(x["seconds"] for x in result["layers"]) <= result["seconds"]
    assert "Tanh2" not in shown and "Tanh2" in thinnet("inspect", path, "--all").stdout


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_flags_take_the_names_that_are_shown(exporter, thinnet, tmp_path):
    path, out = save_blocks(tmp_path / "m.onnx", exporter), tmp_path / "out.onnx"
    pattern, data = "encoder.layer.{2..10}.output.dense", tmp_path / "x.npy"
    np.save(data, np.random.default_rng(0).normal(size=(64, WIDTH)).astype(np.float32))
    named = [f"encoder.layer.{i}.output.dense" for i in range(2, 11)]

    def modules_where(test):
        layers = thinnet.json("inspect", out)["layers"]
        return [x["module"] for x in layers if x["op_type"] in ("MatMul", "Gemm") and test(x)]

    thinnet("prune", path, "--sparsity", 0.5, "--epochs", 0, "--exclude", pattern, "-o", out)
    assert modules_where(lambda x: x["sparsity"] == 0) == named
    thinnet("quantize", path, "--data", data, "--weight-bits", 8, "--exclude", pattern, "-o", out)
    assert modules_where(lambda x: x["weight_bits"] == 0) == named
    tensors = thinnet.json("inspect", path, "--freeze", pattern)["tensors"]
    assert [t["module"] for t in tensors if t["frozen"] and len(t["shape"]) == 2] == named
    thinnet("new", "--from", path, "--cut", named[0], "--layers", "dense:3", "-o", out)
    assert modules_where(lambda x: True)[-2] == named[0]


def test_a_long_model_without_names_shows_its_heaviest_layers(thinnet, tmp_path):
    net, x, widths = GraphBuilder(), "x", [8] * 30 + [256] + [8] * 30
    for inputs, outputs in pairwise(widths):
        x = net.op("MatMul", x, net.weight(inputs, outputs))
    onnx.save(net.model(["batch", 8], x), tmp_path / "m.onnx")
    shown = thinnet("inspect", tmp_path / "m.onnx").stdout
    assert "MatMul29 " in shown and "MatMul30 " in shown and "MatMul58" not in shown
    assert "(smaller layers)" in shown and len(shown.splitlines()) < 32


def test_open_sizes_are_assumed_and_said(thinnet, tmp_path):
    net = GraphBuilder()
    model = net.model(["batch", 3, "height", "width"], net.conv("x", 3, 8))
    onnx.save(model, tmp_path / "m.onnx")
    usual = thinnet.json("inspect", tmp_path / "m.onnx")
    large = thinnet.json("inspect", tmp_path / "m.onnx", "--input-shape", "3x448x448")
    assert (usual["call"], large["call"]) == ("on 1x3x224x224", "on 1x3x448x448")
    assert usual["shapes_unknown"] and 3 < large["seconds"] / usual["seconds"] < 5
    assert usual["description"].startswith("A convolutional network for images")
    assert (
        f"{224 * 224 * 8 * 27:,} on 1x3x224x224" in thinnet("inspect", tmp_path / "m.onnx").stdout
    )


def test_the_suggested_commands_run(thinnet, tmp_path):
    path = save_blocks(tmp_path / "a model.onnx", "legacy")
    rows = np.random.default_rng(0).normal(size=(200, WIDTH))
    np.savetxt(tmp_path / "table.csv", rows, delimiter=",")
    for verb in "quantize", "compress":
        _, *words = shlex.split(thinnet.json("inspect", path)["suggestion"])
        path = tmp_path / f"{verb}.onnx"
        own = {"table.csv": tmp_path / "table.csv", "small.onnx": path}
        assert words[0] == verb
        thinnet(*(own.get(word, word) for word in words), "--threads", 1)


def test_a_graph_without_weights(thinnet, tmp_path):
    port = [helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in "xy"]
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "g", port[:1], port[1:])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m")
    result = thinnet.json("inspect", tmp_path / "m")
    assert result["blocks"] == [] and result["suggestion"] is None


def test_sensitivity_lists_the_worst_first(thinnet, tmp_path):
    path, data = save_blocks(tmp_path / "m.onnx", "legacy"), tmp_path / "x.npy"
    np.save(data, np.random.default_rng(0).normal(size=(64, WIDTH)).astype(np.float32))
    call = "quantize", path, "--data", data, "--sensitivity", "-o", tmp_path / "out.onnx"
    call += "--weight-bits", 8, "--override", "encoder.layer.11.attention.output.dense=2"
    layers = thinnet.json(*call)["sensitivity"]["layers"]
    noise = [layer["sqnr"] for layer in layers if layer["sqnr"] is not None]
    assert noise == sorted(noise) and "layer.11/attention" in layers[0]["name"]
    lines = thinnet(*call).stdout.splitlines()
    first = next(i for i, line in enumerate(lines) if line.startswith("all ")) + 1
    assert lines[first].startswith("encoder.layer.11.attention.output.dense ")
