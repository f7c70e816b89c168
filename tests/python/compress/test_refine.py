"""Equalization, bias correction, AdaRound and sensitivity. ONNX Runtime runs the written files."""

import numpy as np
import onnx
import pytest
from binding import Model, ThinnetError, check, ffi, lib, options, text
from cli_support import read_idx
from loading import Dataset, c_text, ports
from onnx_files import normal, parse, session
from refining import job_5, loader_of, quantize, refine, relative_error, sensitivity

ZERO, SIX = np.float32(0), np.float32(6)


def uneven(*shape, axis=0):
    """Weights whose channels differ in size by up to 30 times."""
    sizes = np.random.default_rng(shape).permutation(np.geomspace(1 / 30, 1, shape[axis]))
    sizes = sizes.reshape([-1 if i == axis else 1 for i in range(len(shape))])
    return (normal(*shape) * sizes / np.sqrt(np.prod(shape) / shape[axis])).astype(np.float32)


def smooth(count, *shape, seed=0):
    """Samples with a mean, whose elements go together as those of real data do."""
    random = np.random.default_rng(seed)
    basis = np.random.default_rng(shape).standard_normal((4, *shape))
    mixed = np.tensordot(random.standard_normal((count, 4)), basis, 1)
    return (0.5 + 0.4 * mixed + 0.1 * random.standard_normal(mixed.shape)).astype(np.float32)


def network(inputs, outputs, body, **initializers):
    return parse(f"(float[N,{inputs}] x) => (float[N,{outputs}] y) {{ {body} }}", **initializers)


def two_dense(middle="r = Relu(h)", **initializers):
    body = f"h = Gemm<transB=1>(x, a, b) {middle} y = Gemm<transB=1>(r, c)"
    given = {"a": uneven(24, 16), "b": np.zeros(24, np.float32), "c": (6, 24)}
    return network(16, 6, body, **given | initializers)


NETWORKS = {
    "dense": two_dense(),
    "depthwise": network(
        "3,6,6",
        "5,6,6",
        "h = Conv(x, a, b) r = Relu(h) d = Conv<group=8, pads=[1,1,1,1]>(r, c) s = Relu(d)"
        " y = Conv(s, e)",
        **{"a": uneven(8, 3, 1, 1), "b": uneven(8), "c": uneven(8, 1, 3, 3), "e": (5, 8, 1, 1)},
    ),
    "grouped": network(
        "12,9",
        "6,3",
        "h = Conv<group=2, dilations=[2], pads=[1,2]>(x, a) r = LeakyRelu(h)"
        " y = Conv<group=3, strides=[2]>(r, c)",
        **{"a": uneven(24, 6, 3), "c": (6, 8, 3)},
    ),
    "transposed": network(
        "4,4,4",
        "3,16,16",
        "h = ConvTranspose<strides=[2,2], pads=[1,1,1,1], group=2>(x, a, b) r = Relu(h)"
        " y = ConvTranspose<strides=[2,2]>(r, c)",
        **{"a": uneven(4, 5, 4, 4, axis=1), "b": uneven(10), "c": (10, 3, 2, 2)},
    ),
    "flattened": network(
        "2,6,6",
        4,
        "h = Conv(x, a, b) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(h) r = Relu(p)"
        " f = Flatten(r) y = Gemm(f, c)",
        **{"a": uneven(8, 2, 3, 3), "b": uneven(8), "c": (32, 4)},
    ),
    "keras": network(
        "6,6,2",
        4,
        "t = Transpose<perm=[0,3,1,2]>(x) h = Conv(t, a) u = Transpose<perm=[0,2,3,1]>(h)"
        " m = Sub(u, mean) v = Mul(m, gain) w = Add(v, b) r = Relu(w) p = Pad(r, pads)"
        " f = Flatten(p) g = MatMul(f, c) y = Add(g, d)",
        **{"a": uneven(8, 2, 3, 3), "mean": uneven(1, 1, 1, 8, axis=3), "gain": (1, 1, 1, 8)},
        **{"b": uneven(8), "pads": np.array([0, 1, 0, 0, 0, 0, 1, 0]), "c": (200, 4), "d": (4,)},
    ),
    "tokens": network(
        "5,12",
        "5,4",
        "g = MatMul(x, a) h = Add(b, g) r = Relu(h) m = MatMul(r, c) y = Add(m, d)",
        **{"a": uneven(12, 20, axis=1), "b": uneven(20), "c": (20, 4), "d": (4,)},
    ),
    "pooled": network(
        "3,5,5",
        4,
        "h = Conv(x, a, b) r = Relu(h) p = GlobalAveragePool(r) f = Flatten(p) y = Gemm(f, c)",
        **{"a": uneven(16, 3, 3, 3), "b": uneven(16), "c": (16, 4)},
    ),
}
each_network = pytest.mark.parametrize("name", NETWORKS)


def samples(proto, count=256, seed=0):
    dims = proto.graph.input[0].type.tensor_type.shape.dim[1:]
    return smooth(count, *(dim.dim_value for dim in dims), seed=seed)


def run(source, x):
    runtime = session(source)
    return runtime.run(None, {runtime.get_inputs()[0].name: x})[0]


@pytest.fixture
def written(tmp_path):
    """What ONNX Runtime makes of a model as it is saved."""

    def outputs(model, x):
        model.save(tmp_path / "written.onnx")
        return run(tmp_path / "written.onnx", x)

    return outputs


def weights_of(model):
    kinds = model.parameters().items()
    return {name: model.values(name) for name, p in kinds if p.kind == lib.TN_PARAMETER_WEIGHT}


def spread(ratios):
    return ratios.max() / ratios.min()


@each_network
@pytest.mark.parametrize("with_data", [True, False])
def test_equalization_keeps_outputs(written, name, with_data):
    proto, model = NETWORKS[name], Model(NETWORKS[name], threads=1)
    check(lib.tn_model_fold_batch_norm(model.handle))
    before = weights_of(model)
    assert refine("equalize", model, with_data and loader_of(model, samples(proto))) == len(before)
    assert not any(np.allclose(w, before[key]) for key, w in weights_of(model).items())
    unseen = samples(proto, 16, seed=1)
    assert relative_error(written(model, unseen), run(proto, unseen)) < 1e-5


def test_a_pair_gets_the_square_root_of_its_ranges():
    model = Model(NETWORKS["dense"], threads=1)
    a, c = weights_of(model).values()
    refine("equalize", model, None)
    factors = (a / model.values("a"))[:, 0]
    assert spread(factors / np.sqrt(abs(a).max(1) / abs(c).max(0))) < 1.01


def test_a_depthwise_triple_gets_the_cube_root():
    sizes = np.geomspace(0.05, 1, 8, dtype=np.float32).reshape(8, 1, 1, 1)
    a, c = np.sign(normal(8, 3, 1, 1)) * sizes, np.sign(normal(8, 1, 3, 3)) * sizes**2
    e = np.sign(normal(5, 8, 1, 1)) * np.sqrt(sizes).reshape(1, 8, 1, 1)
    body = "h = Conv(x, a) r = Relu(h) d = Conv<group=8>(r, c) s = Relu(d) y = Conv(s, e)"
    model = Model(network("3,6,6", "5,4,4", body, a=a, c=c, e=e), threads=1)
    ranges = [abs(a).max((1, 2, 3)), abs(c).max((1, 2, 3)), abs(e).max((0, 2, 3))]
    refine("equalize", model, None)
    for w, axes in zip(weights_of(model).values(), [(1, 2, 3)] * 2 + [(0, 2, 3)], strict=True):
        assert spread(abs(w).max(axes) / np.cbrt(np.prod(ranges, 0))) < 1.02


def test_relu6_stays_and_channels_that_reach_it_are_not_rescaled(written):
    proto = two_dense("r = Clip(h, zero, six)", a=8 * uneven(24, 16), zero=ZERO, six=SIX)
    model, x = Model(proto, threads=1), samples(proto)
    a = model.values("a")
    assert refine("equalize", model, None) == 0
    assert "ReLU6" in model.context.messages[-1]
    assert refine("equalize", model, loader_of(model, x)) == 2
    kept = (model.values("a") == a).all(1)
    reaches = (x @ a.T).max(0) >= 6
    assert reaches.any() and kept[reaches].all() and not kept.all()
    unseen = samples(proto, 16, seed=1)
    assert relative_error(written(model, unseen), run(proto, unseen)) < 1e-5


@pytest.mark.parametrize("padding", [0, 1])
def test_high_biases_move_on_unless_padding_would_show_it(written, padding):
    body = f"h = Conv(x, a, b) r = Relu(h) y = Conv<pads=[{padding},{padding}]>(r, c)"
    high = np.full(8, 50, np.float32)
    proto = network("3,6", f"4,{4 + 2 * padding}", body, a=uneven(8, 3, 1), b=high, c=(4, 8, 3))
    model, x = Model(proto, threads=1), samples(proto)
    refine("equalize", model, loader_of(model, x))
    assert (model.values("b").max() < 10) == (padding == 0)
    assert relative_error(written(model, x), run(proto, x)) < 1e-5


@pytest.mark.parametrize(
    "middle",
    [
        "r = Sigmoid(h)",
        "s = Relu(h) r = Add(s, h)",
        "r = Clip(h, six)",
        "s = Relu(h) t = Gemm<transB=1>(x, a) r = Mul(s, t)",
    ],
)
def test_what_a_factor_would_upset_is_not_equalized(middle):
    proto = two_dense(middle, six=SIX)
    model = Model(proto, threads=1)
    assert refine("equalize", model, loader_of(model, samples(proto))) == 0
    assert "nothing to equalize" in model.context.messages[-1]


def test_a_quantized_model_is_not_equalized():
    with pytest.raises(ThinnetError, match="quantized already"):
        refine("equalize", quantize(Model(NETWORKS["dense"], threads=1)), None)


def test_equalization_cuts_the_per_tensor_error_of_a_mobilenet(shared, written):
    proto = onnx.load(shared / "models" / "vww_mobilenetv1_mlperf.onnx")
    softmax = proto.graph.node.pop()
    proto.graph.output[0].name = softmax.input[0]
    plain, equalized = Model(proto, threads=1), Model(proto, threads=1)
    x, _ = Dataset(shared / "flowers" / "val").load(ports((96, 96, 3)), shuffle=True)
    seen, unseen = loader_of(plain, x[:128]), x[128:]
    exact = run(proto, unseen)
    assert refine("equalize", equalized, seen) == 28
    assert relative_error(written(equalized, unseen), exact) < 1e-4
    before, after = (
        relative_error(written(quantize(model, seen, per_tensor=True), unseen), exact)
        for model in (plain, equalized)
    )
    print(f"per-tensor int8 error: {before:.4f}, and {after:.4f} once equalized")
    assert after < 0.75 * before


@pytest.mark.parametrize(
    ("inputs", "outputs", "body", "shape"),
    [
        (16, 6, "y = Gemm(x, a)", (16, 6)),
        ("4,7", "6,4", "y = Conv<group=2, strides=[2], pads=[2,0]>(x, a, b)", (6, 2, 3)),
        ("4,3,3", "6,5,7", "y = ConvTranspose<strides=[2,2], pads=[1,0,1,0]>(x, a)", (4, 6, 3, 3)),
        ("5,16", "5,6", "h = MatMul(x, a) y = Add(h, b)", (16, 6)),
    ],
)
def test_bias_correction_restores_each_channels_mean(written, inputs, outputs, body, shape):
    proto = network(inputs, outputs, body, a=shape, b=(6,))
    model, x = quantize(Model(proto, threads=1), weight_bits=3), samples(proto, 100)
    channels = -1 if "MatMul" in body else 1

    def shift():
        error = np.moveaxis(written(model, x) - run(proto, x), channels, -1)
        return abs(error.reshape(-1, 6).mean(0)).max()

    assert shift() > 0.05
    assert refine("correct_biases", model, loader_of(model, x)) == 1
    assert shift() < 1e-4


def scales_of(model, name):
    q, rank = lib.tn_model_find_quantizer(model.handle, name.encode()), model.values(name).ndim
    shape = [q.channels if axis == q.axis else 1 for axis in range(rank)]
    return np.array(list(q.scale[0 : q.channels]), np.float32).reshape(shape)


@each_network
@pytest.mark.parametrize("per_tensor", [False, True])
def test_adaround_beats_nearest_with_neighbours_on_the_grid(written, name, per_tensor):
    proto = NETWORKS[name]
    model = quantize(Model(proto, threads=1), weight_bits=4, per_tensor=per_tensor)
    before, unseen = weights_of(model), samples(proto, 64, seed=1)
    nearest = relative_error(written(model, unseen), run(proto, unseen))
    loader = loader_of(model, samples(proto))
    assert refine("adaround", model, loader, iterations=300) == len(before)
    assert relative_error(written(model, unseen), run(proto, unseen)) < 0.9 * nearest
    for key, w in weights_of(model).items():
        codes = w / scales_of(model, key)
        np.testing.assert_allclose(codes, np.round(codes), atol=1e-5)
        assert abs(codes - before[key] / scales_of(model, key)).max() < 1 + 1e-5


def test_adaround_keeps_zeros_and_clusters_and_repeats_itself():
    pruned = c_text("a")
    excluded = ffi.new("char *[]", [pruned])

    def rounded(seed):
        model = Model(NETWORKS["dense"], threads=1)
        model.set_mask("a", normal(24, 16) > 0)
        chosen = options("tn_cluster_options", clusters=4, exclude=excluded, exclude_count=1)
        check(lib.tn_model_cluster(model.handle, chosen))
        clustered = quantize(model, weight_bits=4).values("c")
        loader = loader_of(model, samples(NETWORKS["dense"]))
        assert refine("adaround", model, loader, iterations=50, seed=seed) == 1
        assert "1 of 2 quantized weight tensors are clustered" in model.context.messages[-1]
        assert np.array_equal(model.values("c"), clustered)
        assert not model.values("a")[normal(24, 16) <= 0].any()
        return model.values("a")

    assert np.array_equal(rounded(1), rounded(1))


@pytest.mark.parametrize("name", ["fashion_cnn_torch", "fashion_cnn_keras"])
@pytest.mark.slow
def test_adaround_wins_back_half_of_what_calibration_loses(shared, fashion, tmp_path, name):
    path = shared / "models" / f"{name}.onnx"
    shape = (-1, 28, 28, 1) if "keras" in name else (-1, 1, 28, 28)
    (train, _), (test, labels) = read_idx(fashion, "train"), read_idx(fashion, "t10k")
    train, test = (x.reshape(shape).astype(np.float32) / 255 for x in (train[:512], test))
    model = Model(path, threads=1)
    loader = loader_of(model, train)

    def accuracy():
        model.save(tmp_path / "model.onnx")
        runtime = session(tmp_path / "model.onnx")
        scores = [runtime.run(None, {"input": part})[0] for part in np.split(test, 250)]
        return np.mean(np.concatenate(scores).argmax(1) == labels)

    exact = accuracy()
    quantize(model, loader, weight_bits=3, per_tensor=True)
    nearest = accuracy()
    refine("adaround", model, loader)
    learned = accuracy()
    print(f"{name}: float {exact:.4f}, 3 bits {nearest:.4f}, with AdaRound {learned:.4f}")
    assert exact - nearest > 0.02
    assert learned - nearest >= (exact - nearest) / 2


def test_sensitivity_agrees_with_rounding_each_layer_by_hand():
    proto = NETWORKS["dense"]
    model, x = quantize(Model(proto, threads=1), weight_bits=3), samples(proto, 100)
    exact, weights = run(proto, x), weights_of(model)
    labels = exact.argmax(1)
    loader = loader_of(model, x, labels)
    alone, without = sensitivity(model, loader), sensitivity(model, loader, leave_out=True)
    assert (alone.layer_count, alone.none.metrics.accuracy) == (2, 1)
    assert alone.none.sqnr == alone.activations.sqnr == np.inf
    for i, (name, w) in enumerate(weights.items()):
        scales = scales_of(model, name)
        y = run(two_dense(**{name: np.round(w / scales) * scales}), x)
        assert text(alone.layers[i].tensors[0]) == name
        for score in (alone.layers[i], without.layers[1 - i]):
            assert score.sqnr == pytest.approx(-20 * np.log10(relative_error(y, exact)), abs=0.01)
            assert score.metrics.accuracy == pytest.approx(np.mean(y.argmax(1) == labels))


@each_network
def test_sensitivity_gives_each_quantizer_to_one_layer(written, name):
    proto, model = NETWORKS[name], Model(NETWORKS[name], threads=1)
    x = samples(proto, 64)
    loader = loader_of(model, x)
    quantized = written(quantize(model, loader, weight_bits=4), x)
    found = sensitivity(model, loader)

    def tensors(*scores):
        return sorted(text(s.tensors[i]) for s in scores for i in range(s.tensor_count))

    assert found.all.tensor_count == lib.tn_model_quantizer_count(model.handle)
    assert tensors(*found.layers[0 : found.layer_count]) == tensors(found.all)
    assert tensors(found.weights, found.activations) == tensors(found.all)
    for weight in weights_of(model):
        (own,) = (s for s in found.layers[0 : found.layer_count] if weight in tensors(s))
        assert text(own.name) == text(model.parameters()[weight].layer)
    assert found.all.metrics == ffi.NULL
    error = relative_error(quantized, run(proto, x))
    assert found.all.sqnr == pytest.approx(-20 * np.log10(error), abs=0.1)
    assert np.array_equal(written(model, x), quantized)


@pytest.mark.parametrize("call", ["equalize", "correct_biases", "adaround"])
def test_activations_that_overflow_are_refused(call):
    proto = two_dense(a=np.abs(normal(24, 16)))
    model, x = Model(proto, threads=1), samples(proto)
    x[40] = 3e38
    if call != "equalize":
        quantize(model)
    with pytest.raises(ThinnetError, match="finite"):
        refine(call, model, loader_of(model, x))
    assert all(np.isfinite(model.values(name)).all() for name in model.parameters())


def test_the_example_fine_tunes_a_simulation_in_another_process(shared, fashion, tmp_path):
    (images, labels), data = read_idx(fashion, "t10k"), tmp_path / "data.npz"
    np.savez(data, x=images[:200], y=labels[:200])
    simulation, tuned = tmp_path / "simulation.onnx", tmp_path / "tuned.onnx"
    config = shared / "aimet-configs" / "default_config.json"
    wrapped = job_5("wrap", shared / "models" / "fashion_cnn_keras.onnx", data, simulation, config)
    scores = job_5("tune", simulation, data, tuned, 200)
    assert scores["loaded"] == wrapped["saved"]
    assert scores["saved"].loss < scores["loaded"].loss
    model = Model(simulation)
    kinds = [info.kind for info in model.parameters().values()]
    assert lib.TN_PARAMETER_STATISTIC in kinds
    y = run(tuned, images[:200].reshape(-1, 28, 28, 1).astype(np.float32) / 255)
    assert np.mean(y.argmax(1) == labels[:200]) == pytest.approx(scores["saved"].accuracy, abs=0.01)
