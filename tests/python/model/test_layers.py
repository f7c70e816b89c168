"""Fresh networks, cuts and new heads."""

import numpy as np
import onnx
import pytest
from binding import Context, Model, ThinnetError, check, create, ffi, lib, options, shape_of, text
from onnx_files import assert_all_close, checked_save, normal, parse, random_inputs, session


class Fresh(Model):
    def __init__(self, constructor, *arguments, **fields):
        self.context = Context(1)
        chosen = options("tn_layers_options", **fields)
        self.handle = create("tn_model", constructor, self.context.handle, *arguments, chosen)


def new(shape, layers, **fields):
    sample = ffi.new("tn_shape *", {"rank": len(shape), "dims": shape})
    return Fresh(lib.tn_model_new, sample, layers.encode(), **fields)


def cut(model, tensor=None):
    check(lib.tn_model_cut(model.handle, tensor.encode() if tensor else ffi.NULL))


def add(model, layers):
    check(lib.tn_model_add_layers(model.handle, layers.encode(), ffi.NULL))


def output_shape(model):
    return shape_of(lib.tn_model_output(model.handle, 0).shape)


def judged(model, folder):
    """The model's output on random input, once ONNX Runtime has agreed with it."""
    saved = checked_save(model, folder / "saved.onnx")
    inputs = random_inputs(saved)
    (result,) = model.run(inputs).values()
    assert_all_close([result], session(saved).run(None, inputs), 1e-4)
    return result


@pytest.mark.parametrize(
    ("name", "trained", "example"),
    [
        ("lenet-300-100", 266_610, "fc3.bias"),
        ("small-cnn", 421_834, "bn2.running_var"),
        ("resnet-18", 11_173_962, "layer2.0.downsample.0.weight"),
    ],
)
def test_architectures(name, trained, example, tmp_path):
    model = Fresh(lib.tn_model_new_architecture, name.encode(), ffi.NULL, 0)
    infos = model.parameters()
    assert sum(p.count for p in infos.values() if p.kind != lib.TN_PARAMETER_STATISTIC) == trained
    assert example in infos
    assert output_shape(model) == (-1, 10)
    assert judged(model, tmp_path).shape == (2, 10)


@pytest.mark.parametrize(
    ("shape", "layers", "result"),
    [
        ((1, 9, 9), "conv:4:3,bn,relu,maxpool:2,flatten,dense:8,relu,dense:3", (3,)),
        ((4, 9, 8), "conv:6:3:stride=2:padding=valid:groups=2:bias=false", (6, 4, 3)),
        ((2, 9, 8), "conv:3:2, conv:3:3:dilation=2:padding=1, avgpool:3:stride=1", (3, 5, 4)),
        ((2, 11), "conv:5:4,maxpool:3:stride=2:padding=same,gmp", (5,)),
        ((9, 9, 3), "conv:5:3,gap,dropout:0.25,softmax", (5,)),
        ((2, 3, 3), "dense:7,bn,relu6,leakyrelu:0.2,elu,gelu,silu,hardswish", (7,)),
        ((5,), "softplus,tanh,sigmoid,logsoftmax", (5,)),
        ((5,), "flatten", (5,)),
    ],
)
def test_layers_have_the_shapes_they_declare(shape, layers, result, tmp_path):
    model = new(shape, layers)
    assert output_shape(model) == (-1, *result)
    assert judged(model, tmp_path).shape == (2, *result)


@pytest.mark.parametrize(
    ("method", "variance", "uniform"),
    [
        ("pytorch", 1 / (3 * 360), True),
        ("glorot_uniform", 2 / (360 + 900), True),
        ("glorot_normal", 2 / (360 + 900), False),
        ("he_uniform", 2 / 360, True),
        ("he_normal", 2 / 360, False),
    ],
)
def test_initializers(method, variance, uniform):
    model = new((40, 3, 3), f"conv:100:3:init={method}")
    weights = model.values("conv1.weight")
    assert weights.var() == pytest.approx(variance, rel=0.03)
    assert (np.abs(weights).max() <= np.sqrt(3 * variance) * 1.001) == uniform
    assert model.values("conv1.bias").any() == (method == "pytorch")
    name = ffi.new("char[]", method.encode())
    by_option = new((40, 3, 3), "conv:100:3", initializer=name)
    np.testing.assert_array_equal(by_option.values("conv1.weight"), weights)


def test_seeds_and_layers_draw_differently():
    one, other = (new((9,), "dense:9,dense:9", seed=seed) for seed in (1, 2))
    assert (one.values("fc1.weight") != other.values("fc1.weight")).all()
    assert (one.values("fc1.weight") != one.values("fc2.weight")).all()


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ("relu,lstm:3", 'layer 2, "lstm:3": there is no such layer; choose from conv, dense'),
        ("relu,,relu", "layer 2.*names no layer"),
        ("conv:8", "lacks the number for its kernel"),
        ("dense:0", "units must be a whole number"),
        ("dense:3:4", '"4" is one field too many'),
        ("relu:l2=1", '"l2" is unknown to relu'),
        ("dense:3:l2=nan", "l2 must be a number"),
        ("dense:3:init=best", 'no initializer "best"'),
        ("dense:3:name=a,dense:3:name=a", "is taken"),
        ("dropout:1", "below 1"),
        ("flatten,conv:8:3", r"spatial axes, but its input is \[\?, 48\]"),
        ("maxpool:5", "as large as its window"),
        ("conv:8:3:groups=2", "groups must divide"),
        ("conv:9999999:9999999", r"over 2\^31"),
    ],
)
def test_errors_name_the_item(layers, words):
    with pytest.raises(ThinnetError, match=words):
        new((3, 4, 4), layers)


@pytest.mark.parametrize(
    ("name", "features"),
    [
        ("fashion_cnn_torch.onnx", 128),
        ("fashion_cnn_keras.onnx", 64),
        ("mnist_burn_torch.onnx", 32),
        ("mnist_zoo8_cntk.onnx", 256),
        ("mnist_rten_external/mnist.onnx", 64),
        ("vww_mobilenetv1_mlperf.onnx", 256),
    ],
)
def test_new_head_on_a_real_model(name, features, shared, tmp_path):
    model = Model(shared / "models" / name, 1)
    check(lib.tn_model_set_metadata(model.handle, b"thinnet.classes", b'["a"]'))
    cut(model)
    assert not lib.tn_model_metadata(model.handle, b"thinnet.classes")
    assert judged(model, tmp_path).shape[1:] == (features,)
    add(model, "gap,dense:16,relu,dense:3:init=glorot_uniform:l2=0.0005")
    assert judged(model, tmp_path).shape[1:] == (3,)
    again = Model(tmp_path / "saved.onnx", 1)
    assert again.parameters()["head.fc2.weight"].l2 == np.float32(0.0005)


HEADLESS = {
    "(float[N, 3, H, W] x) => (float[N, 6, ?, ?] y)": "c = Conv<strides=[2, 2]>(x, w) y = Relu(c)",
    "(float[N, H, W, 3] x) => (float[N, ?, ?, 6] y)": """t = Transpose<perm=[0, 3, 1, 2]>(x)
        c = Conv(t, w)  u = Transpose<perm=[0, 2, 3, 1]>(c)  b = Add(u, bias)  y = Relu(b)""",
    "(float[N, 8, 8, 3] x) => (float[N, 6, 6, 6] y)": """t = Transpose<perm=[0, 3, 1, 2]>(x)
        c = Conv(t, w)  y = Transpose<perm=[0, 2, 3, 1]>(c)""",
    "(float[N, T, 5] x) => (float[N, T, 6] y)": "m = MatMul(x, matrix) y = Tanh(m)",
}


@pytest.mark.parametrize("ports", HEADLESS)
def test_a_headless_model_is_pooled_over_its_positions(ports, tmp_path):
    original = parse(f"{ports} {{ {HEADLESS[ports]} }}", w=(6, 3, 3, 3), bias=(6,), matrix=(5, 6))
    (features,) = session(original).run(None, random_inputs(original))
    model = Model(original, 1)
    cut(model)
    add(model, "gap")
    channels_first = "N, 3, H" in ports
    expected = features.mean((2, 3) if channels_first else tuple(range(1, features.ndim - 1)))
    assert_all_close([judged(model, tmp_path)], [expected])


@pytest.mark.parametrize(
    ("classifier", "shape"),
    [
        ("p = GlobalAveragePool(r) c = Conv(p, k) f = Flatten(c) y = Softmax(f)", (-1, 6, 1, 1)),
        ("d = Dropout(r) c = Conv(d, k) p = GlobalAveragePool(c) y = Flatten(p)", (-1, 6, -1, -1)),
        ("c = Conv(r, k) p = GlobalAveragePool(c) y = Flatten(p)", (-1, 4)),
    ],
)
def test_convolutional_classifiers_are_found(classifier, shape):
    graph = (
        f"(float[N, 3, H, W] x) => (float[N, 4] y) {{ a = Conv(x, w) r = Relu(a) {classifier} }}"
    )
    model = Model(parse(graph, w=(6, 3, 3, 3), k=(4, 6, 1, 1)), 1)
    cut(model)
    assert output_shape(model) == shape


def test_a_cut_keeps_what_is_before_it_and_frees_the_names_after_it(tmp_path):
    model = new((1, 8, 8), "conv:4:3,relu,dense:5")
    mask = normal(4, 1, 3, 3) > 0
    model.set_mask("conv1.weight", mask)
    add(model, "dense:3")
    assert text(lib.tn_model_output(model.handle, 0).name) == "output"
    cut(model, "relu1")
    assert output_shape(model) == (-1, 4, 8, 8)
    add(model, "dense:2")
    assert list(model.parameters()) == ["conv1.weight", "conv1.bias"] + [
        f"head.fc1.{what}" for what in ("weight", "bias")
    ]
    np.testing.assert_array_equal(model.mask("conv1.weight"), mask)
    judged(model, tmp_path)


def test_a_float16_model_gets_a_float16_head(tmp_path):
    graph = (
        "(float16[N, 5] x) => (float16[N, 5] y) { m = MatMul(x, w) r = Relu(m) y = MatMul(r, w) }"
    )
    model = Model(parse(graph, w=normal(5, 5, dtype=np.float16)))
    cut(model)
    add(model, "dropout,dense:3,bn,relu6")
    saved = checked_save(model, tmp_path / "saved.onnx")
    assert saved.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16


def test_a_failed_edit_changes_nothing(tmp_path):
    model = new((1, 8, 8), "conv:4:3,relu,dense:5")
    model.save(tmp_path / "before.onnx")
    with pytest.raises(ThinnetError, match='no tensor or layer "nowhere"'):
        cut(model, "nowhere")
    with pytest.raises(ThinnetError, match="does not depend on any input"):
        cut(model, "fc1.weight")
    with pytest.raises(ThinnetError, match="layer 2"):
        add(model, "dense:3,maxpool:2")
    judged(model, tmp_path)
    assert (tmp_path / "saved.onnx").read_bytes() == (tmp_path / "before.onnx").read_bytes()
