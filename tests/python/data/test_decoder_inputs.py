"""Decoders that take a `cache_position`, or switch on `use_cache_branch`."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_files import session
from text_models import VOCABULARY, save_decoder

import thinnet as tn


def take_cache_position(model):
    graph = model.graph
    graph.input.remove(next(port for port in graph.input if port.name == "position_ids"))
    graph.input.append(helper.make_tensor_value_info("cache_position", TensorProto.INT64, ["L"]))
    for node in graph.node:
        node.input[:] = [name.replace("position_ids", "cache_position") for name in node.input]


def merge(model):
    """As Optimum does: two branches that share their weights."""
    graph = model.graph

    def branch(prefix):
        own = {name for node in graph.node for name in node.output}
        copy = helper.make_graph(graph.node, prefix, [], graph.output)
        for node in copy.node:
            node.input[:] = [prefix + name if name in own else name for name in node.input]
            node.output[:] = [prefix + name for name in node.output]
        for port in copy.output:
            port.name = prefix + port.name
        return copy

    branches = {"then_branch": branch("with_past."), "else_branch": branch("no_past.")}
    del graph.node[:]
    outputs = [port.name for port in graph.output]
    graph.node.append(helper.make_node("If", ["use_cache_branch"], outputs, **branches))
    graph.input.append(helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))


FORMS = {"places": [take_cache_position], "merged": [merge], "both": [take_cache_position, merge]}


@pytest.fixture(params=FORMS)
def decoder(request, tmp_path):
    model = onnx.load(save_decoder(tmp_path / "plain.onnx"))
    for edit in FORMS[request.param]:
        edit(model)
    onnx.save(model, tmp_path / "decoder.onnx")
    return tmp_path / "decoder.onnx"


@pytest.fixture
def lines(tmp_path):
    random = np.random.default_rng(0)
    rows = [random.integers(4, VOCABULARY, n).tolist() for n in random.integers(3, 14, 80)]
    path = tmp_path / "tokens.jsonl"
    path.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))
    return path


def decode(path, tokens):
    """In ONNX Runtime: three tokens at once, and then one at a time with the cache."""
    runtime, cache, logits = session(path), [np.zeros((1, 1, 0, 16), np.float32)] * 2, []
    for start, end in [(0, 3), *((i, i + 1) for i in range(3, len(tokens)))]:
        feeds = {
            "input_ids": np.array([tokens[start:end]]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
            "cache_position": np.arange(start, end),
            "use_cache_branch": np.array([start > 0]),
            "past_key_values.0.key": cache[0],
            "past_key_values.0.value": cache[1],
        }
        scores, *cache = runtime.run(None, {x.name: feeds[x.name] for x in runtime.get_inputs()})
        logits.extend(scores[0])
    return np.array(logits)


def test_they_are_supplied(decoder, lines, thinnet, tmp_path):
    plain, model = tn.load(tmp_path / "plain.onnx"), tn.load(decoder)
    np.testing.assert_allclose(tn.predict(model, lines), tn.predict(plain, lines), atol=1e-4)
    batches = [{"input_ids": np.array([[5, 6, 7], [8, 9, 10]])}]
    np.testing.assert_allclose(tn.predict(model, batches), tn.predict(plain, batches), atol=1e-4)
    assert thinnet.json("inspect", decoder)["call"] == "for a token after 32"
    assert thinnet.json("inspect", decoder, "--input-shape", 8)["macs"]
    assert thinnet.json("bench", decoder, "--input-shape", 8, "--steps", 1)["steps"]


@pytest.mark.parametrize(
    "job",
    [
        ("quantize",),
        ("quantize", "--activations", "static"),
        ("prune", "--include", "*", "--sparsity", 0.05, "--epochs", 0),
        ("prune", "--include", "w?", "--sparsity", 0.05, "--epochs", 1),
    ],
)
def test_the_written_file_decodes_step_by_step(job, decoder, lines, thinnet, tmp_path):
    out = tmp_path / "out.onnx"
    result = thinnet.json(job[0], decoder, *job[1:], "--data", lines, "--threads", 1, "-o", out)
    assert result["fidelity"]["metric"] == "perplexity"
    before, after = (decode(path, [5, 9, 30, 7, 12, 21, 8]) for path in (decoder, out))
    assert 0 < np.linalg.norm(after - before) < 0.1 * np.linalg.norm(before)
