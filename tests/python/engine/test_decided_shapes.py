"""Shapes that the values of inputs, or of tensors computed from them, decide."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_files import assert_all_close, normal, parse, session

import thinnet as tn


def ints(*numbers):
    return np.array(numbers, np.int64)


def load(proto, threads=1):
    return tn.load(proto.SerializeToString(), context=tn.Context(threads=threads))


def assert_agrees(model, runtime, inputs):
    assert_all_close(list(model.run(inputs).values()), runtime.run(None, inputs), 1e-4)


@pytest.mark.parametrize(
    ("node", "operands"),
    [
        ("Reshape(x, n)", [ints(6, 4), ints(-1, 3), ints(2, 3, 4), ints(6, 4)]),
        ("Expand(x, n)", [ints(2, 1, 1), ints(3, 4, 6), ints(2, 1, 1)]),
        ("Tile(x, n)", [ints(1, 2), ints(3, 1), ints(0, 1)]),
        ("Slice(x, n, far)", [ints(1, 2), ints(-1, 0), ints(4, 6), ints(1, 2)]),
        ("Pad(x, n)", [ints(0, 1, 2, 0), ints(1, 1, 1, 1)]),
        ("ReduceSum(x, n)", [ints(0), ints(1), ints(0, 1)]),
    ],
)
def test_an_operand_may_be_an_input(node, operands):
    proto = parse(f"(float[A, B] x, int64[K] n) => (float[] y) {{ y = {node} }}", far=ints(9, 9))
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    model, runtime = load(proto), session(proto)
    for n in operands:
        assert_agrees(model, runtime, {"x": normal(4, 6), "n": n})


def stages(count, batch="N"):
    """Each layer keeps as many rows as the one before it says."""
    text = "".join(
        f"""
        h{i} = MatMul(x{i}, w{i})
        t{i} = Tanh(h{i})
        all{i} = ReduceMax<keepdims = 0>(h{i})
        some{i} = Mul(all{i}, factor)
        whole{i} = Cast<to = 7>(some{i})
        few{i} = Mod(whole{i}, three)
        more{i} = Add(few{i}, one)
        twice{i} = Concat<axis = 1>(t{i}, x{i}, t{i})
        x{i + 1} = Slice(twice{i}, zero, more{i}, one)"""
        for i in range(count)
    )
    return parse(
        f"(float[{batch}, 3, 16] x0) => (float[{batch}, L, 16] x{count}) {{ {text} }}",
        factor=np.float32(5),
        zero=ints(0),
        one=ints(1),
        three=ints(3),
        **{
            f"w{i}": np.float32(np.random.default_rng(i).normal(0, 0.3, (16, 16)))
            for i in range(count)
        },
    )


def samples(count, batch=1):
    return [{"x0": x} for x in normal(count, batch, 3, 16)]


def test_computed_shapes_are_checked_on_each_run():
    proto = stages(6)
    model, runtime, lengths = load(proto), session(proto), set()
    for inputs in samples(60, batch=2) * 2:
        assert_agrees(model, runtime, inputs)
        lengths.add(model(inputs["x0"]).shape[1])
    assert lengths == {1, 2, 3}


def test_threads_share_a_model_whose_shapes_vary():
    proto = stages(5)
    model, runtime = load(proto), session(proto)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda inputs: assert_agrees(model, runtime, inputs), samples(100) * 3))


def test_each_layer_runs_once_however_many_shapes_depend_on_it():
    model = load(stages(40))
    model.begin_profile()
    model.run(samples(1)[0])
    products = [row for row in model.end_profile().kernels if row.op_type == "MatMul"]
    assert sum(row.calls for row in products) == 40


def test_a_changed_weight_changes_the_shapes(tmp_path):
    model = load(stages(3))
    for inputs in samples(8):
        model.run(inputs)
    model.parameters["w0"].values = normal(16, 16)
    model.save(path := tmp_path / "changed.onnx")
    runtime = session(path)
    for inputs in samples(8):
        assert_agrees(model, runtime, inputs)


def test_a_file_with_a_fixed_batch_runs_only_at_that():
    proto = stages(2, batch=1)
    model = load(proto)
    assert_agrees(model, session(proto), samples(1)[0])
    with pytest.raises(
        tn.UnsupportedError, match="only on the batch of 1 that it was exported for"
    ):
        model.run(samples(1, batch=3)[0])


def test_the_number_of_decided_shapes_has_a_limit():
    with pytest.raises(tn.UnsupportedError, match=r"Slice .* the data decides; the limit is 4096"):
        load(stages(4097)).run(samples(1)[0])


def test_a_length_from_the_data_cannot_exhaust_memory():
    proto = parse("(int64 n) => (int64[L] y) { y = Range(a, n, b) }", a=np.int64(0), b=np.int64(1))
    model = load(proto)
    assert model.run({"n": np.array(5)})["y"].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(tn.Error, match="Range"):
        model.run({"n": np.array(2**40)})


def test_gradients_pass_a_shape_that_the_data_decides():
    """The same layers, with the lengths that they chose written in, are the judge."""
    proto, (inputs,) = stages(3), samples(1, batch=4)
    probed = stages(3)
    probed.graph.output.extend(helper.make_empty_tensor_value_info(f"more{i}") for i in range(3))
    y, *lengths = session(probed).run(None, inputs)
    fixed = stages(3)
    for i, length in enumerate(lengths):
        fixed.graph.initializer.append(numpy_helper.from_array(length, f"length{i}"))
        next(n for n in fixed.graph.node if n.output[0] == f"x{i + 1}").input[2] = f"length{i}"
    models = load(proto), load(fixed)
    for model in models:
        tn.Trainer(model, tn.SGD(0.1), loss="mse").step((inputs["x0"], -y))
    for name, parameter in models[0].parameters.items():
        assert not np.array_equal(parameter.values, load(proto).parameters[name].values)
        np.testing.assert_allclose(parameter.values, models[1].parameters[name].values, atol=1e-6)
