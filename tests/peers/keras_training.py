"""A model trains in thinnet as it does in Keras, and never gets back weights that are wrong.

test_round_trips.py runs this in a process without PyTorch.
"""

import sys

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
from keras import layers, regularizers

import thinnet as tn

RATE = 0.1
LABELS = np.arange(16) % 4


@pytest.fixture(autouse=True)
def seed():
    keras.utils.set_random_seed(0)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def reloaded(model, folder):
    model.save(folder / "m.onnx", simulation=bool(tn.quantizers(model)))
    return tn.load(folder / "m.onnx")


def steps_in_thinnet(model, x):
    trainer = tn.Trainer(model, tn.SGD(RATE, schedule="constant"), steps=3)
    for _ in range(3):
        trainer.step((x, LABELS))


def changed(original, before):
    pairs = zip(original.weights, before, strict=True)
    return {weight.path for weight, old in pairs if not np.array_equal(weight, old)}


def regularized(scale=True):
    twice = layers.Dense(40, "tanh", name="twice", kernel_regularizer=regularizers.L1(0.01))
    x = keras.Input((40,))
    y = layers.Dense(40, name="frozen", trainable=False, kernel_regularizer="l2")(x)
    y = twice(twice(layers.BatchNormalization(trainable=False)(y)))
    y = layers.BatchNormalization(scale=scale, gamma_regularizer="l1", beta_regularizer="l2")(y)
    both = regularizers.L1L2(0.02, 0.3)
    return keras.Model(x, layers.Dense(4, kernel_regularizer=both, bias_regularizer="l2")(y))


@pytest.mark.parametrize(("saved", "scale"), [(False, False), (True, True)])
def test_steps_are_those_of_keras(tmp_path, saved, scale):
    original, x = regularized(scale), normal(16, 40)
    model = tn.from_keras(original)
    model = reloaded(model, tmp_path) if saved else model
    steps_in_thinnet(model, x)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    original.compile(keras.optimizers.SGD(RATE), loss)
    for _ in range(3):
        original.train_on_batch(x, LABELS)
    moving = {weight.path for weight in original.layers[-2].non_trainable_weights}
    for weight in (weight for weight in original.weights if weight.path not in moving):
        found = model.parameters[weight.path].values
        np.testing.assert_allclose(found, weight, atol=1e-5, err_msg=weight.path)


def test_what_does_not_train_is_not_pruned(tmp_path):
    model = reloaded(tn.from_keras(regularized()), tmp_path)
    tn.prune(model, 0.5)
    assert [name for name, p in model.parameters.items() if not p.mask.all()] == ["twice/kernel"]


class Projection(layers.Layer):
    def build(self, shape):
        self.matrix = self.add_weight((shape[-1], 40), trainable=False, name="matrix")

    def call(self, x):
        return x @ self.matrix


def test_thawing_all_is_as_in_keras():
    stack = [Projection(name="random"), layers.Dense(40, trainable=False), layers.Dense(4)]
    original = keras.Sequential([keras.Input((40,)), *stack])
    model, before = tn.from_keras(original), original.get_weights()
    model.unfreeze()
    steps_in_thinnet(model, normal(16, 40))
    model.copy_weights_to(original)
    stack[1].trainable = True
    assert changed(original, before) == {weight.path for weight in original.trainable_weights}


def test_other_terms_of_the_loss_are_named():
    options = {"kernel_regularizer": "orthogonal_regularizer", "activity_regularizer": "l1"}
    layer = layers.Dense(4, name="odd", bias_constraint="non_neg", **options)
    with pytest.warns(tn.ThinnetWarning, match="odd/kernel.*constraint of .*odd/bias.*activity"):
        tn.from_keras(keras.Sequential([keras.Input((4,)), layer]))


def training_output(model, x):
    seen = []

    def loss(output, _batch):
        seen.append(output.copy())
        return 0.0, np.zeros_like(output)

    tn.Trainer(model, loss=loss).forward((x, x))
    return seen[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Dropout(0.25),
        lambda: layers.SpatialDropout2D(0.25),
        lambda: layers.Dropout(0.25, noise_shape=(None, 1, 1, 1)),
    ],
)
def test_dropout_drops_in_training_alone(tmp_path, make):
    mean = layers.Conv2D(8, 1, kernel_initializer=keras.initializers.Constant(1 / 8))
    original = keras.Sequential([keras.Input((4, 4, 8), name="x"), mean, make()])
    model, x = reloaded(tn.from_keras(original), tmp_path), np.ones((2048, 4, 4, 8), np.float32)
    ours, theirs = training_output(model, x), np.array(original(x, training=True))
    np.testing.assert_allclose(np.unique(ours), np.unique(theirs), rtol=1e-6)
    for axes in (), (1, 2), (1, 2, 3):
        assert ours.any(axes).mean() == pytest.approx(theirs.any(axes).mean(), abs=0.05)
    np.testing.assert_array_equal(model(x), x)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], x)


def test_attention_keeps_its_dropout():
    tokens, x = keras.Input((5, 8)), normal(3, 5, 8)
    original = keras.Model(tokens, layers.MultiHeadAttention(2, 4, dropout=0.5)(tokens, tokens))
    model = tn.from_keras(original)
    np.testing.assert_allclose(model(x), original(x), atol=1e-5)
    assert not np.allclose(training_output(model, x), original(x), atol=0.01)


def residual_block():
    image = keras.Input((8, 8, 3))
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(32, 3)(image)))
    y = layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(x))
    y = layers.Conv2D(32, 1)(layers.SpatialDropout2D(0.1)(layers.ReLU()(y)))
    x += layers.Dropout(0.2, noise_shape=(None, 1, 1, 1))(layers.BatchNormalization()(y))
    original = keras.Model(image, layers.Dense(4)(layers.GlobalAveragePooling2D()(x)))
    model, images = tn.from_keras(original), normal(16, 8, 8, 3)
    steps_in_thinnet(model, images)
    tn.prune(model, tn.Pruning(0.5, include=["*"]))
    return original, model, images


def test_quantizing_leaves_no_float_arithmetic_between_layers(tmp_path):
    _, model, x = residual_block()
    expected = model(x)
    tn.quantize(model, x)
    model.save(tmp_path / "m.onnx")
    left = {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    assert not left & {"BatchNormalization", "Mul"}
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (found,) = session.run(None, {model.inputs[0].name: x})
    np.testing.assert_allclose(found, expected, atol=0.03 * np.ptp(expected))


@pytest.mark.parametrize("saved", [False, True])
def test_kernels_that_quantize_transposed_go_back(tmp_path, saved):
    original, model, x = residual_block()
    expected = model(x)
    tn.quantize(model, x, keep_batch_norm=True)
    model = reloaded(model, tmp_path) if saved else model
    assert model.copy_weights_to(original) == []
    np.testing.assert_allclose(original(x), expected, atol=1e-5)


def new_head(model, _x):
    model.cut()
    model.add_layers("dense:4")


EDITS = {
    "fold": lambda model, x: tn.fold_batch_norm(model),
    "quantize": tn.quantize,
    "equalize": tn.equalize,
    "channels": lambda model, x: tn.prune(model, tn.Pruning(0.5, pattern="channels")),
    "new head": new_head,
}


@pytest.mark.parametrize(("norm", "saved"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("edit", EDITS)
def test_no_edit_leads_to_a_wrong_module(tmp_path, edit, norm, saved):
    """Square kernels keep their shape when they are transposed."""
    stack, x = [keras.Input((None, None, 16))], normal(16, 6, 6, 16)
    for _ in range(2):
        stack += [layers.Conv2D(16, 3), *[layers.BatchNormalization()] * norm, layers.ReLU()]
    stack += [layers.GlobalAveragePooling2D(), layers.Dense(16, "relu"), layers.Dense(4, "softmax")]
    original = keras.Sequential(stack)
    model, before = tn.from_keras(original), original.get_weights()
    steps_in_thinnet(model, x)
    EDITS[edit](model, x)
    model = reloaded(model, tmp_path) if saved else model
    left_out = model.copy_weights_to(original, strict=False)
    assert not changed(original, before) & set(left_out)

    for tensor in tn.quantizers(model):
        tn.set_quantizer(model, tensor, None)
    if edit == "new head":
        model.cut()
        original = keras.Model(original.inputs[0], original.layers[-2].output)
        assert not {weight.path for weight in original.weights} & set(left_out)
    if not {weight.path for weight in original.weights} <= set(left_out):
        np.testing.assert_allclose(model(x), original(x), atol=1e-5)


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", *sys.argv[1:]]))
