"""The planner's passes, on whole graphs: results against outside judges, and the kernels left."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest
from binding import TARGET, Model, Trainer, check, kernel_uses, lib, text
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from random_graphs import GraphBuilder, random_network


def one_by_one(proto, x, batch=1):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    parts = [session.run(None, {"x": x[i : i + batch]})[0] for i in range(0, len(x), batch)]
    return np.concatenate(parts)


def only_output(model, x):
    (y,) = model.run({"x": x}).values()
    return y


def samples(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def prune_and_freeze_some(model, proto, random):
    for tensor in proto.graph.initializer:
        info = model.parameters().get(tensor.name)
        if info and info.kind == lib.TN_PARAMETER_WEIGHT and random.random() < 0.6:
            shape = tuple(tensor.dims)
            model.set_mask(tensor.name, random.random(shape) < random.choice([0.15, 0.9]))
            tensor.CopyFrom(numpy_helper.from_array(model.values(tensor.name), tensor.name))
        if info and random.random() < 0.3 and tensor.name != proto.graph.node[-1].input[1]:
            check(lib.tn_model_set_frozen(model.handle, tensor.name.encode(), True))


@pytest.mark.parametrize("seed", range(60))
def test_random_networks_match_onnx_runtime(seed):
    proto = random_network(seed)
    model = Model(proto, threads=1 + seed % 2)
    x = samples(seed, 5, 6, 5, 4)
    for _ in range(2):
        expected = one_by_one(proto, x)
        np.testing.assert_allclose(only_output(model, x), expected, atol=1e-4, rtol=1e-4)
        np.testing.assert_allclose(only_output(model, x[:1]), expected[:1], atol=1e-4, rtol=1e-4)
        prune_and_freeze_some(model, proto, np.random.default_rng(seed))


def in_double_precision(proto, batch, measuring):
    """ONNX's own evaluator, and its feed. `measuring` names the parameters of live batch norms."""
    feed = {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    feed = {name: a.astype(np.float64) if a.dtype == np.float32 else a for name, a in feed.items()}
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in proto.graph.node]
    for node in nodes:
        if node.op_type == "Reshape":
            feed[node.input[1]] = np.array([batch, -1])
        if node.op_type == "BatchNormalization" and set(node.input[1:3]) & set(measuring):
            node.attribute.append(helper.make_attribute("training_mode", 1))
            node.output.extend([f"{node.name}.mean", f"{node.name}.variance"])
    inputs = [helper.make_empty_tensor_value_info(name) for name in ["x", *feed]]
    output = helper.make_tensor_value_info(proto.graph.output[0].name, TensorProto.DOUBLE, None)
    graph = helper.make_graph(nodes, "graph", inputs, [output])
    return ReferenceEvaluator(graph, opsets={"": 18}, new_ops=[Erf]), feed


class Erf(OpRun):
    """The evaluator's own computes in single precision."""

    def _run(self, x):
        return (np.vectorize(math.erf)(x),)


@pytest.mark.parametrize("seed", range(40))
def test_gradients_of_random_networks_match_finite_differences(seed):
    random, batch = np.random.default_rng(seed), (1, 3, 8, 9)[seed % 4]
    proto = random_network(1000 + seed)
    model = Model(proto, threads=1 + seed % 2)
    prune_and_freeze_some(model, proto, random)
    x, target = samples(seed, batch, 6, 5, 4), samples(seed + 1, batch, 3)
    trainer = Trainer(model)
    trainer.backward({"x": x, TARGET: target})

    trained = [
        name
        for name, info in model.parameters().items()
        if not info.frozen and info.kind != lib.TN_PARAMETER_STATISTIC
    ]
    evaluator, feed = in_double_precision(proto, batch, trained if batch >= 8 else [])

    def loss(name, change):
        (y,) = evaluator.run(None, {**feed, "x": x.astype(np.float64), name: feed[name] + change})
        return np.mean((y - target) ** 2)

    for name in trained:
        gradient = trainer.gradient(name).astype(np.float64)
        direction = random.standard_normal(gradient.shape) * model.mask(name)
        slope = (loss(name, 1e-7 * direction) - loss(name, -1e-7 * direction)) / 2e-7
        allowed = 1e-3 * np.linalg.norm(gradient) + 1e-5
        assert np.sum(gradient * direction) == pytest.approx(slope, abs=allowed), name


def attention_like(net, batch):
    """A class token, and the reshapes of PyTorch's multi-head attention, which move the batch."""
    token = net.op("Expand", net.normal(1, 1, 12), [batch, 1, 12])
    x = net.op("Transpose", net.op("Concat", token, "x", axis=1), perm=[1, 0, 2])
    x = net.op("Gemm", net.op("Reshape", x, [6 * batch, 12]), net.weight(12, 12))
    x = net.op("Reshape", net.op("Reshape", x, [6, batch, 12]), [6, batch * 3, 4])
    x = net.op("Reshape", net.op("Transpose", x, perm=[1, 0, 2]), [batch, 3, 6, 4])
    scores = net.op("MatMul", x, net.op("Transpose", x, perm=[0, 1, 3, 2]))
    scores = net.op("Add", scores, net.op("Expand", 0.5, [batch, 1, 6, 6]))
    x = net.op("Transpose", net.op("MatMul", net.op("Softmax", scores), x), perm=[2, 0, 1, 3])
    x = net.op("Reshape", net.op("Reshape", x, [6 * batch, 12]), [6, batch, 12])
    return net.op("Reshape", net.op("Transpose", x, perm=[1, 0, 2]), [batch, -1])


@pytest.mark.parametrize("baked", [1, 2, 3])
def test_a_baked_batch_size_is_followed_through_reshapes(baked):
    net = GraphBuilder()
    proto = net.model([baked, 5, 12], attention_like(net, baked))
    x = samples(0, 6, 5, 12)
    expected = one_by_one(proto, x, baked)
    for count in (6, 4, 1):
        np.testing.assert_allclose(
            only_output(Model(proto), x[:count]), expected[:count], atol=1e-5
        )


@pytest.mark.parametrize("baked", [1, 2, 3])
def test_indices_baked_for_a_batch_serve_each_sample_its_own_data(baked):
    net = GraphBuilder()
    indices = np.arange(baked * 5).reshape(baked, 5)[:, ::-1]
    proto = net.model(
        [baked, 5], net.op("Add", "x", net.op("Gather", net.op("Reshape", "x", [-1]), indices))
    )
    for count in (1, 2, 7):
        x = samples(0, count, 5)
        np.testing.assert_array_equal(only_output(Model(proto), x), x + x[:, ::-1])


def test_baked_sample_indices_suit_a_smaller_batch():
    net = GraphBuilder()
    indices = np.stack(np.broadcast_arrays(np.arange(3)[:, None], np.arange(5)[::-1]), axis=-1)
    proto = net.model([3, 5], net.op("GatherND", "x", indices))
    for count in (1, 2, 7):
        x = samples(0, count, 5)
        np.testing.assert_array_equal(only_output(Model(proto), x), x[:, ::-1])


def test_tensorflows_gelu_runs_as_one_and_saves_as_valid_onnx(tmp_path):
    net = GraphBuilder()
    inner = net.op("Mul", net.op("Neg", "x"), np.float32(0.5**0.5))
    y = net.op("Mul", net.op("Mul", np.float32(0.5), "x"), net.op("Erfc", inner))
    model, x = Model(net.model(["batch", 9], y)), samples(0, 3, 9)
    model.save(tmp_path / "valid.onnx")
    expected = x * (1 + np.vectorize(math.erf)(x * 0.5**0.5)) / 2
    (judged,) = onnxruntime.InferenceSession(tmp_path / "valid.onnx").run(None, {"x": x})
    np.testing.assert_allclose([only_output(model, x), judged], [expected] * 2, atol=1e-6)
    assert sum(kernel_uses(model.inspect(), "inference").values()) == 1


def test_pytorchs_guarded_softmax_runs_as_one_and_zeroes_hidden_rows():
    net = GraphBuilder()
    y = net.op("Softmax", "x")
    proto = net.model(["batch", 4, 19], net.op("Where", net.op("IsNaN", y), np.float32(0), y))
    model, x = Model(proto), samples(0, 3, 4, 19)
    x[0, 1], x[1, 2, 5], x[2, 0, :7] = -np.inf, np.nan, -np.inf
    shifted = np.exp(np.nan_to_num(x, nan=np.inf, posinf=np.inf, neginf=-np.inf))
    with np.errstate(invalid="ignore"):
        expected = np.nan_to_num(shifted / shifted.sum(axis=-1, keepdims=True))
    np.testing.assert_allclose(only_output(model, x), expected, atol=1e-6)
    assert sum(kernel_uses(model.inspect(), "inference").values()) == 1


def test_a_pruned_embedding_trains_without_its_dense_table():
    net = GraphBuilder()
    name = net.weight(3000, 3, 4)
    proto = net.model(
        ["batch", 5], net.op("Gather", name, net.op("Cast", "x", to=TensorProto.INT64))
    )
    model, mask = Model(proto), net.random.random((3000, 3, 4)) < 0.3
    mask[7] = False
    model.set_mask(name, mask)
    rows, target = np.array([[0, 2999, 7, 12, 12], [-1, 12, 8, 6, 1500]]), samples(0, 2, 5, 3, 4)
    trainer = Trainer(model)
    trainer.backward({"x": rows.astype(np.float32), TARGET: target})

    expected = np.zeros(mask.shape)
    np.add.at(expected, rows, 2 * (model.values(name)[rows] - target) / target.size)
    np.testing.assert_allclose(trainer.gradient(name), expected * mask, atol=1e-7)
    assert not any("spread" in name for name in kernel_uses(model.inspect(batch=2), "training"))


def test_a_keras_style_block_runs_as_two_convolutions():
    net, x = GraphBuilder(), "x"
    for last in (False, True):
        x = net.conv(net.op("Transpose", x, perm=[0, 3, 1, 2]), 16, 16)
        x = net.op("Add", net.op("Transpose", x, perm=[0, 2, 3, 1]), net.normal(16))
        x = net.op("Mul", net.op("Sub", x, net.normal(16)), net.normal(16, mean=1))
        x = net.op("Add", net.op("Mul", x, net.normal(16, mean=1)), net.normal(16))
        x = net.op("Relu", net.op("Add", x, "x") if last else x)
    found = Model(net.model(["batch", 8, 8, 16], x)).inspect(batch=4)
    used = kernel_uses(found, "inference")
    assert sum(used.values()) == 2 and all("conv" in name for name in used), used


def test_frozen_layers_cost_no_backward_work():
    net = GraphBuilder()
    x = net.op("Relu", net.batch_norm(net.conv("x", 16, 16), 16))
    head = net.weight(16, 4)
    x = net.op("MatMul", net.op("Flatten", net.op("GlobalAveragePool", x)), head)
    model = Model(net.model(["batch", 16, 8, 8], x))
    check(lib.tn_model_set_frozen(model.handle, b"*", True))
    check(lib.tn_model_set_frozen(model.handle, head.encode(), False))
    found = model.inspect(batch=16)
    forward = sum(kernel_uses(found, "inference").values())
    assert sum(kernel_uses(found, "training").values()) == forward + 1


def test_parameters_with_no_gradient_are_named_with_the_reason():
    net = GraphBuilder()
    stray, hidden, fine = (net.weight(6, 6) for _ in range(3))
    net.op("MatMul", "x", stray)
    choice = net.op("ArgMax", net.op("MatMul", "x", hidden), axis=1)
    y = net.op("Add", net.op("MatMul", "x", fine), net.op("Cast", choice, to=TensorProto.FLOAT))
    found = Model(net.model(["batch", 6], y)).inspect(batch=2)
    reasons = {text(f.name): text(f.reason) for f in found.no_gradient[0 : found.no_gradient_count]}
    assert reasons.keys() == {stray, hidden}
    assert "feeds no output" in reasons[stray]
    assert f'ArgMax "{choice}"' in reasons[hidden]
