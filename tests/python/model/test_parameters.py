"""What trains, and the calls that read and constrain it."""

import json

import numpy as np
import pytest
from binding import Model, ThinnetError, check, create, ffi, floats, lib, text
from onnx import helper, numpy_helper
from onnx_files import assert_all_close, checked_save, normal, parse, round_trip

KINDS = ["weight", "embedding", "bias", "scale", "statistic", "other"]
KEY = "thinnet.parameters"


def kinds(source):
    model = Model(source, 1)
    return {name: KINDS[info.kind] for name, info in model.parameters().items()}


def image_model(body, **initializers):
    return parse(f"(float[N, 3, 8, 8] x) => (float[N, ?, ?, ?] y) {{ {body} }}", **initializers)


def two_layers(dtype=np.float32, **changes):
    kind = "float" if dtype == np.float32 else "float16"
    shapes = {"w1": (40, 30), "b1": (30,), "w2": (30, 4)}
    return parse(
        f"""({kind}[N, 40] x) => ({kind}[N, 4] y) {{
            [first] h = Gemm(x, w1, b1)  [second] y = MatMul(h, w2) }}""",
        **{name: normal(*shape, dtype=dtype) for name, shape in shapes.items()} | changes,
    )


def test_keras_batch_norm_has_fixed_statistics(shared):
    block = ["weight", "bias", "statistic", "scale", "bias"]
    found = kinds(shared / "models/fashion_cnn_keras.onnx")
    assert list(found.values()) == block * 2 + ["weight", "bias"] * 2


def test_a_weight_behind_a_reshape_is_a_weight(shared):
    assert list(kinds(shared / "models/mnist_zoo8_cntk.onnx").values()) == ["weight", "bias"] * 3


def test_normalization_scalars_and_settings_do_not_train():
    model = image_model(
        """a = Sub(x, mean)  b = Div(a, std)  c = Conv(b, w)  d = Mul(c, half)  e = Mul(d, gain)
           s = Concat<axis=0>(keep, twice)  y = Resize(e, , s)""",
        mean=(1, 3, 1, 1),
        std=(3, 1, 1),
        w=(4, 3, 1, 1),
        half=(1,),
        gain=(4, 1, 1),
        keep=np.ones(2, np.float32),
        twice=np.full(2, 2, np.float32),
        unused=(5,),
    )
    assert kinds(model) == {"w": "weight", "gain": "scale"}


def test_unfolded_batch_norm_arithmetic_keeps_its_statistics():
    model = image_model(
        """c = Conv(x, w)  a = Sub(c, mean)  e = Add(var, eps)  s = Sqrt(e)  d = Div(a, s)
           m = Mul(d, gamma)  y = Add(m, beta)""",
        w=(4, 3, 1, 1),
        eps=np.float32(1e-3),
        **dict.fromkeys(["mean", "var", "gamma", "beta"], (4, 1, 1)),
    )
    assert list(kinds(model).values()) == ["weight", "statistic", "statistic", "scale", "bias"]


@pytest.mark.parametrize("blocked", [-np.inf, -1e4, -100, 0])
def test_attention_masks_do_not_train(blocked):
    model = parse(
        """(int64[N, 4] x) => (float[N, 4, 4] y) { e = Gather(table, x)  p = Add(e, positions)
           q = MatMul(p, w)  s = Add(q, mask)  y = Softmax(s) }""",
        table=(9, 6),
        positions=np.zeros((1, 4, 6), np.float32),
        w=(6, 4),
        mask=np.triu(np.full((1, 4, 4), blocked, np.float32), 1),
    )
    assert kinds(model) == {"table": "embedding", "positions": "bias", "w": "weight"}


@pytest.mark.parametrize("body", ["y = Gemm(x, w, b)", "m = MatMul(x, w) y = Add(b, m)"])
def test_the_bias_of_a_single_output_trains(body):
    model = parse(f"(float[N, 5] x) => (float[N, 1] y) {{ {body} }}", w=(5, 1), b=(1,))
    assert kinds(model) == {"w": "weight", "b": "bias"}


def test_merged_initializers_are_parted_and_shared_ones_are_not(tmp_path):
    model = image_model(
        """var = Identity(gamma)  mean = Identity(beta)  a = Conv(x, w)  b = Conv(a, w)
           y = BatchNormalization(b, gamma, beta, mean, var)""",
        w=(3, 3, 1, 1),
        gamma=np.ones(3, np.float32),
        beta=np.zeros(3, np.float32),
    )
    assert list(kinds(model).values()) == ["weight", "scale", "bias", "statistic", "statistic"]
    round_trip(model, tmp_path)


def test_fresh_tensors_merged_without_identity_are_parted(tmp_path):
    model = image_model(
        "y = BatchNormalization(x, ones, zeros, zeros, ones)",
        ones=np.ones(3, np.float32),
        zeros=np.zeros(3, np.float32),
    )
    assert list(kinds(model).values()) == ["scale", "bias", "statistic", "statistic"]
    round_trip(model, tmp_path)


def test_weights_in_constant_nodes_train(tmp_path):
    model = two_layers()
    nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in model.graph.initializer]
    nodes += list(model.graph.node)
    constants = helper.make_graph(nodes, "g", model.graph.input, model.graph.output)
    model.graph.CopyFrom(constants)
    assert kinds(model) == {"w1": "weight", "b1": "bias", "w2": "weight"}
    assert len(round_trip(model, tmp_path).graph.node) == 2


def test_dense_reasons():
    model = Model(
        image_model(
            """a = Conv(x, stem)  t = Transpose<perm=[3, 2, 0, 1]>(hwio)  b = Conv<group=128>(a, t)
               c = Conv(b, wide)  y = Conv(c, small)""",
            stem=(128, 3, 3, 3),
            hwio=(3, 3, 1, 128),
            wide=(8, 128, 1, 1),
            small=(8, 8, 1, 1),
        )
    )
    assert [text(info.dense_reason) for info in model.parameters().values()] == [
        "a convolution with at most 4 input channels",
        "a depthwise kernel",
        None,
        "under 1,024 weights",
    ]


def test_masks_hold_against_writes_and_reach_the_outputs():
    model, mask = Model(two_layers()), normal(40, 30) > 0.5
    x = normal(3, 40)
    model.run({"x": x})
    model.set_mask("w1", mask)
    model.set_values("w1", np.full((40, 30), 2))
    np.testing.assert_array_equal(model.mask("w1"), mask)
    assert model.parameters()["w1"].survivors == mask.sum()
    assert lib.tn_model_sparsity(model.handle) == (~mask).sum() / (1200 + 120)
    expected = (x @ (2 * mask) + normal(30)) @ normal(30, 4)
    assert_all_close(model.run({"x": x}).values(), [expected], 1e-4)
    check(lib.tn_model_set_mask(model.handle, b"w1", ffi.NULL, 0))
    assert model.mask("w1").all()
    np.testing.assert_array_equal(model.values("w1"), 2 * mask)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_masks_and_penalties_are_saved_but_frozen_is_not(dtype, tmp_path):
    model, mask = Model(two_layers(dtype)), normal(40, 30) > 0
    model.set_mask("w1", mask)
    model.set_values("w1", np.where(normal(40, 30) > 1, 0, 0.5))  # Some survivors are zero.
    check(lib.tn_model_set_penalty(model.handle, b"second", 0.1, 5e-4))
    check(lib.tn_model_set_frozen(model.handle, b"*", True))
    saved = checked_save(model, tmp_path / "saved.onnx")
    assert json.loads(saved.metadata_props[0].value)["masked"] == ["w1"]
    np.testing.assert_array_equal(
        numpy_helper.to_array(saved.graph.initializer[0]), model.values("w1")
    )
    again = Model(tmp_path / "saved.onnx")
    np.testing.assert_array_equal(again.mask("w1"), mask)
    w2 = again.parameters()["w2"]
    assert (w2.l1, w2.l2, w2.frozen) == (np.float32(0.1), np.float32(5e-4), False)
    assert not again.context.messages


@pytest.mark.parametrize(("zeros", "pruned"), [(60, False), (61, True), (1200, False)])
def test_zeros_from_elsewhere_count_as_pruned(zeros, pruned):
    w1 = normal(40, 30)
    w1.flat[:zeros] *= 0
    model = Model(two_layers(w1=w1))
    assert model.parameters()["w1"].survivors == (1200 - zeros if pruned else 1200)
    assert ["already pruned" in note for note in model.context.messages] == [True] * pruned


def test_unmasked_zeros_stay_unmasked_once_saved(tmp_path):
    model = Model(two_layers())
    model.set_values("w1", normal(40, 30) > 0)
    model.save(tmp_path / "saved.onnx")
    assert Model(tmp_path / "saved.onnx").mask("w1").all()


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ('{"version": 2}', "newer thinnet"),
        ("[", "not JSON"),
        ("[]", "must be an object"),
        ('{"version": 1, "masked": [3]}', "list of names"),
        ('{"version": 1, "penalties": {"w1": {"l2": -1}}}', "penalties"),
    ],
)
def test_bad_metadata_is_refused(entry, words):
    model = two_layers()
    helper.set_model_props(model, {KEY: entry})
    with pytest.raises(ThinnetError, match=f"{KEY}.*{words}"):
        Model(model)


def test_a_clone_is_alike_and_apart(tmp_path):
    model = Model(two_layers())
    model.set_mask("w1", normal(40, 30) > 0)
    check(lib.tn_model_set_frozen(model.handle, b"fir*", True))
    model.save(tmp_path / "model.onnx")
    clone = create("tn_model", lib.tn_model_clone, model.handle)
    model.set_values("w2", np.ones((30, 4)))
    model.handle = clone
    model.save(tmp_path / "clone.onnx")
    assert (tmp_path / "clone.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()
    assert [info.frozen for info in model.parameters().values()] == [True, True, False]


def test_wrong_calls_are_explained():
    model = Model(two_layers())
    handle, few = model.handle, floats(normal(3))
    for call, words in [
        (lambda: lib.tn_model_get_values(handle, b"w9", few, 3), 'no parameter "w9"'),
        (lambda: lib.tn_model_set_values(handle, b"w1", few, 3), "1200 elements"),
        (lambda: lib.tn_model_set_frozen(handle, b"conv*", True), "matches no parameter"),
        (lambda: lib.tn_model_set_penalty(handle, b"*", float("nan"), 0), "finite"),
        (lambda: lib.tn_model_set_metadata(handle, KEY.encode(), b"{}"), KEY),
    ]:
        with pytest.raises(ThinnetError, match=words):
            check(call())
