"""A model exported for one batch size gives at any other what ONNX Runtime gives run by run."""

import numpy as np
import onnx
import pytest
from binding import TARGET, Model, ThinnetError, kernel_uses, lib
from onnx_files import normal, parse, session
from training import Trainer, blobs

LISTS = {"zero": [0], "one": [1], "two": [2], "all": [-1], "far": [-99], "rows": [-1, 4]}
# Each makes y of h, which is [batch, 6, 4].
BODIES = {
    "squeeze of the batch": "s = Squeeze(h, zero)  y = MatMul(s, w)",
    "all squeezed": "m = ReduceMean<axes=[1]>(h)  s = Squeeze(m)  p = MatMul(s, w)  y = Add(p, b)",
    "softmax after a squeeze": "s = Squeeze(h)  y = Softmax<axis=1>(s)",
    "vector on the right": "m = ReduceMax<axes=[0, 1], keepdims=0>(h)  y = MatMul(w, m)",
    "flat rows": "y = Reshape(h, rows)",
    "softmax over flat rows": "r = Reshape(h, rows)  y = Softmax<axis=0>(r)",
    "all in one vector": "r = Reshape(h, all)  y = LogSoftmax(r)",
    "flatten from the start": "f = Flatten<axis=0>(h)  y = Softmax(f)",
    "mean of everything": "m = ReduceMean<keepdims=0>(h)  y = Sub(h, m)",
    "one number": "y = ReduceSum<keepdims=0>(h)",
    "mean over the batch": "m = ReduceMean<axes=[0]>(h)  y = Mul(h, m)",
    "norm over the batch": "y = LayerNormalization<axis=0>(h, b)",
    "running sum": "a = Squeeze(zero)  y = CumSum(h, a)",
    "first sample": "a = Squeeze(zero)  g = Gather(h, a)  y = Add(h, g)",
    "backwards": "y = Slice(h, all, far, zero, all)",
    "twice and averaged": "n = Neg(h)  c = Concat<axis=0>(h, n)  r = Relu(c)  p, q = Split(r)"
    "  y = Sum(p, q, q)",
    "gram matrix": "r = Reshape(h, rows)  t = Transpose(r)  y = MatMul(t, r)",
    "pairs of samples": "f = Flatten(h)  t = Transpose(f)  g = MatMul(f, t)  y = MatMul(g, f)",
    "size as a number": "n = Size(h)  f = Cast<to=1>(n)  y = Div(h, f)",
    "time first": "t = Transpose<perm=[1, 0, 2]>(h)  y = MatMul(t, w)",
    "time first, and flat": "t = Transpose<perm=[1, 0, 2]>(h)  r = Reshape(t, rows)  y = Tanh(r)",
    "rows as images": "r = Reshape(h, rows)  u = Unsqueeze(r, one)  y = Conv(u, kernel)",
    "nothing of the data": "s = Shape(h)  c = ConstantOfShape(s)  y = Add(c, b)",
}
ONLY_SINGLES = ["squeeze of the batch"]


def exported(body, batch):
    lists = {name: np.int64(numbers) for name, numbers in LISTS.items()}
    graph = f"(float[{batch}, 6, 4] x) => (float[] y) {{ h = MatMul(x, v)  {body} }}"
    weights = {"v": normal(4, 4) / 2, "w": normal(4, 4).T / 3, "b": (4,), "kernel": (2, 1, 3)}
    return parse(graph, **weights, **lists)


def run_by_run(proto, x, batch):
    judge = session(proto)
    name = judge.get_inputs()[0].name
    runs = [judge.run(None, {name: x[i : i + batch]})[0] for i in range(0, len(x), batch)]
    if batch == 1 and runs[0].shape[:1] != (1,):
        return np.stack(runs)
    return np.concatenate([np.atleast_1d(run) for run in runs])


@pytest.mark.parametrize("case", BODIES)
@pytest.mark.parametrize("count", [2, 4, 6, 24])
def test_a_batch_of_one(case, count):
    proto, x = exported(BODIES[case], 1), normal(count, 6, 4)
    model, expected = Model(proto, 1), run_by_run(proto, x, 1)
    np.testing.assert_allclose(model.run({"x": x})["y"], expected, atol=1e-4, strict=True)
    (single,) = session(proto).run(None, {"x": x[:1]})
    np.testing.assert_allclose(model.run({"x": x[:1]})["y"], single, atol=1e-4, strict=True)


@pytest.mark.parametrize("case", sorted(BODIES.keys() - ONLY_SINGLES - {"nothing of the data"}))
def test_a_batch_of_three(case):
    proto, x = exported(BODIES[case], 3), normal(12, 6, 4)
    got, expected = Model(proto, 1).run({"x": x})["y"], run_by_run(proto, x, 3)
    if case == "time first":  # The samples have an axis of their own.
        expected = np.concatenate(np.split(expected, 4), axis=1)
    if case == "time first, and flat":
        expected = np.concatenate(np.split(expected.reshape(-1, 3, 4), 4), axis=1).reshape(-1, 4)
    np.testing.assert_allclose(got, expected, atol=1e-4, strict=True)


def test_a_short_last_run_is_filled_up():
    proto, x = exported(BODIES["mean over the batch"], 3), normal(4, 6, 4)
    expected = run_by_run(proto, x[[0, 1, 2, 3, 3, 3]], 3)[:4]
    np.testing.assert_allclose(Model(proto).run({"x": x})["y"], expected, atol=1e-5)
    with pytest.raises(ThinnetError, match="only multiples of that batch and not 4"):
        Model(exported(BODIES["one number"], 3)).run({"x": x})


@pytest.mark.parametrize("case", sorted(BODIES.keys() - {"nothing of the data"}))
def test_the_gradient_is_the_mean_of_the_samples(case):
    proto, x = exported(BODIES[case], 1), normal(5, 6, 4)
    target = np.sin(run_by_run(proto, x, 1)) + 2
    trainer = Trainer(Model(proto, 1), loss={"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR})

    def gradient(samples):
        trainer.call("clear_gradients")
        trainer.backward({"x": x[samples], TARGET: target[samples]})
        return trainer.gradient("v")

    expected = np.mean([gradient([i]) for i in range(5)], axis=0)
    tolerance = 1e-4 * abs(expected).max() + 1e-6
    np.testing.assert_allclose(gradient(slice(None)), expected, atol=tolerance)


def squeezed_classifier():
    return parse(
        """(float[1, 40] input) => (float[4] y) { s = Squeeze(input)  h = MatMul(s, v)  r = Relu(h)
            p = MatMul(r, w)  logits = Add(p, b)  y = Softmax(logits) }""",
        v=normal(40, 32) / 6,
        w=normal(32, 4) / 6,
        b=np.zeros(4, np.float32),
    )


def test_a_squeezed_classifier_trains_with_a_last_batch_of_one():
    model, data = Model(squeezed_classifier(), 1), blobs(65)
    trainer = Trainer(model, {"learning_rate": 0.01}, {"kind": lib.TN_LOSS_CROSS_ENTROPY})
    for start in [0, 32, 64] * 10:
        trainer.step({name: array[start : start + 32] for name, array in data.items()})
    assert (model.run(data)["y"].argmax(1) == data[TARGET]).all()


def test_layers_still_see_the_whole_batch():
    used = kernel_uses(Model(squeezed_classifier()).inspect(batch=16), "inference")
    assert sum(count for name, count in used.items() if "conv" in name) == 2


def test_inputs_must_agree_on_the_batch():
    proto = parse("(float[1, 3] a, float[1, 3] b) => (float[1, 3] y) { y = Add(a, b) }")
    with pytest.raises(ThinnetError, match=r'"b" has the shape \[3, 3\].* batch of 2'):
        Model(proto).run({"a": normal(2, 3), "b": normal(3, 3)})


STEPS = [
    "Transpose({})",
    "Reshape({}, rows)",
    "Reshape({}, all)",
    "Flatten<axis=0>({})",
    "Flatten({})",
    "Squeeze({})",
    "Unsqueeze({}, zero)",
    "Unsqueeze({}, one)",
    "Softmax<axis=0>({})",
    "Softmax({})",
    "ReduceMean<axes=[0]>({})",
    "ReduceMax<axes=[-1], keepdims=0>({})",
    "Concat<axis=0>({0}, {0})",
    "Concat<axis=-1>({0}, {0})",
    "Slice({}, zero, two, zero)",
    "Gather({}, zero)",
    "MatMul({}, w)",
    "MatMul(w, {})",
    "MatMul({0}, {1})",
    "Add({0}, {1})",
    "Mul({}, b)",
]


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs(seed):
    rng, x = np.random.default_rng(seed), normal(4, 6, 4)
    for _ in range(15):
        names, body = ["h"], ""
        while len(names) < 8:
            step = rng.choice(STEPS).format(names[-1], rng.choice(names))
            longer = f"{body} t{len(names)} = {step}"
            proto = exported(f"{longer}  y = Identity(t{len(names)})", 1)
            try:
                expected = run_by_run(proto, x, 1)
                Model(proto, 1).run({"x": x[:1]})
            except Exception:  # The step does not suit the shape.
                continue
            names, body = [*names, f"t{len(names)}"], longer
            got = Model(proto, 1).run({"x": x})["y"]
            np.testing.assert_allclose(got, expected, 1e-3, 1e-4, err_msg=body, strict=True)


@pytest.mark.parametrize("flags", [(), ("--batch", 1)])
def test_the_commands_take_a_squeezed_classifier(thinnet, tmp_path, flags):
    source, data, out = tmp_path / "in.onnx", tmp_path / "data.npz", tmp_path / "out.onnx"
    proto, x = squeezed_classifier(), normal(33, 40)
    onnx.save(proto, source)
    np.savez(data, x=x, y=run_by_run(proto, x, 1).argmax(1))
    assert thinnet.json("eval", source, "--data", data, *flags)["accuracy"] == 1
    thinnet("quantize", source, "--data", data, "--weight-bits", 8, *flags, "-o", out)
    thinnet("predict", out, data, *flags, "-o", tmp_path / "y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), run_by_run(out, x, 1), atol=0.01)
    np.testing.assert_allclose(run_by_run(out, x, 1), run_by_run(proto, x, 1), atol=0.05)
