"""Choosing a loss, its gradient against finite differences, metrics, and unfit targets."""

import numpy as np
import pytest
from binding import TARGET, ThinnetError, ffi, lib, to_array
from onnx import helper
from training import Loader, Trainer, array_at, evaluate, graph_model, labelled, offset_model

RNG = np.random.default_rng(0)
LABELS = np.array([2, 0, 1, 1, 2])
PIXELS = RNG.integers(3, size=(5, 2, 4))
BITS = np.float32([[1, 1, 0], [0, 0, 0], [1, 0, 1], [0, 1, 0], [1, 1, 1]])
NUMBERS = np.float32(RNG.normal(size=(5, 3)))


def one_hot(labels, axis=-1):
    return np.moveaxis(np.eye(3, dtype=np.float32)[labels], -1, axis)


def cross_entropy(targets, axis=-1):
    def loss(z):
        log_shares = z - np.log(np.exp(z).sum(axis, keepdims=True))
        return -(targets * log_shares).sum(axis).mean()

    return loss


def binary(targets):
    return lambda z: (np.logaddexp(0, z) - targets * z).mean()


def squared(targets, activate=lambda z: z):
    return lambda z: ((activate(z) - targets) ** 2).mean()


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


MSE = {"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR}
CASES = {
    "labels": ((3,), None, LABELS, {}, cross_entropy(one_hot(LABELS))),
    "float labels": ((3,), None, np.float32(LABELS)[:, None], {}, cross_entropy(one_hot(LABELS))),
    "one-hot": ((3,), None, np.uint8(one_hot(LABELS)), {}, cross_entropy(one_hot(LABELS))),
    "softmax": ((3,), "Softmax", LABELS, {}, cross_entropy(one_hot(LABELS))),
    "log-softmax": ((3,), "LogSoftmax", LABELS, {}, cross_entropy(one_hot(LABELS))),
    "pixels": ((3, 2, 4), None, PIXELS, {}, cross_entropy(one_hot(PIXELS, 1), 1)),
    "one-hot pixels": ((2, 4, 3), None, one_hot(PIXELS), {}, cross_entropy(one_hot(PIXELS))),
    "tokens": ((4, 3), None, PIXELS[:, 0], {}, cross_entropy(one_hot(PIXELS[:, 0]))),
    "smoothed": (
        (3,),
        None,
        LABELS,
        {"label_smoothing": 0.3},
        cross_entropy(0.7 * one_hot(LABELS) + 0.1),
    ),
    "multi-label": ((3,), None, BITS, {}, binary(BITS)),
    "one logit": ((1,), None, LABELS % 2, {}, binary(LABELS[:, None] % 2)),
    "sigmoid": ((3,), "Sigmoid", BITS / 2, {}, binary(BITS / 2)),
    "regression": ((3,), None, NUMBERS, {}, squared(NUMBERS)),
    "whole numbers": ((1,), None, LABELS, {}, squared(LABELS[:, None])),
    "regression after sigmoid": ((3,), "Sigmoid", BITS, MSE, squared(BITS, sigmoid)),
}


def slopes(loss, inputs):
    """For an offset that is added to every sample."""
    steps = np.eye(inputs[0].size).reshape(-1, *inputs.shape[1:]) * 1e-5
    return np.reshape([(loss(inputs + s) - loss(inputs - s)) / 2e-5 for s in steps], steps[0].shape)


@pytest.mark.parametrize("case", CASES)
def test_loss_and_gradient(case):
    shape, activation, targets, chosen, loss = CASES[case]
    inputs = np.random.default_rng(1).normal(size=(5, *shape))
    trainer = Trainer(offset_model(shape, activation), loss=chosen)
    assert trainer.backward(labelled(inputs, targets)) == pytest.approx(loss(inputs), rel=1e-5)
    np.testing.assert_allclose(trainer.gradient("offset"), slopes(loss, inputs), atol=1e-6)


def test_extreme_logits_stay_finite():
    trainer = Trainer(offset_model((2,), "Softmax"))
    assert trainer.backward(labelled([[1e4, -1e4]], np.array([1]))) == pytest.approx(2e4)


@pytest.mark.parametrize(
    ("activation", "targets", "words"),
    [
        (None, np.array([0, 1, 3, 0, 0]), "label 3 is out of range.*3 classes"),
        (None, np.array([0, -1, 0, 0, 0]), "label -1 is out of range"),
        (None, np.float32([0, 0.5, 0, 0, 0]), "0.5 is not a whole number"),
        (None, np.zeros((5, 4), np.float32), r"\[5, 3\].*\[5, 4\]"),
        (None, np.zeros(4, np.int64), r"\[4\] do not fit"),
        (None, NUMBERS * np.nan, "a target is -?nan"),
        ("Softmax", NUMBERS, "sum to 1"),
        ("Sigmoid", BITS * 2, "target 2 is out of range"),
    ],
)
def test_targets_that_do_not_fit(activation, targets, words):
    with pytest.raises(ThinnetError, match=words) as error:
        Trainer(offset_model((3,), activation)).step(labelled(NUMBERS, targets))
    assert error.value.status == lib.TN_ERROR_MISMATCH


def test_labels_for_a_single_score_are_regression_and_say_so():
    model = offset_model((1,))
    Trainer(model).step(labelled(NUMBERS[:, :1], LABELS))
    assert "taken as regression" in model.context.messages[-1]


def test_missing_labels():
    with pytest.raises(ThinnetError, match="no labels"):
        Trainer(offset_model((3,), "Softmax")).step({"input": NUMBERS})


def test_an_autoencoder_needs_no_targets():
    model = offset_model((3,))
    model.set_values("offset", [1, 2, 2])
    assert Trainer(model).step({"input": NUMBERS}) == pytest.approx(3)
    assert "autoencoder" in model.context.messages[-1]


def test_evaluation_counts_every_sample_once():
    inputs, labels = RNG.normal(size=(50, 3)), RNG.integers(3, size=50)
    model = offset_model((3,))
    loader = Loader(model, labelled(inputs, labels), batch=16)
    for _ in range(2):
        metrics = evaluate(model, loader)
        assert metrics.samples == 50
        assert metrics.accuracy == (inputs.argmax(1) == labels).mean()
        assert metrics.loss == pytest.approx(cross_entropy(one_hot(labels))(inputs), rel=1e-5)
        assert np.isnan(metrics.mean_absolute_error)


def test_regression_has_errors_and_no_accuracy():
    model = offset_model((3,))
    metrics = evaluate(model, Loader(model, labelled(BITS, NUMBERS), batch=2))
    assert np.isnan(metrics.accuracy)
    assert metrics.mean_absolute_error == pytest.approx(abs(BITS - NUMBERS).mean())
    assert metrics.root_mean_squared_error == pytest.approx(squared(NUMBERS)(BITS) ** 0.5)


def test_a_custom_term_on_an_inner_tensor():
    @ffi.callback("tn_loss_function")
    def cubes(tensor, _batch, loss, gradient, _):
        z = to_array(tensor)
        loss[0] = (z**3).sum()
        array_at(gradient, z.size)[:] = 3 * z.ravel() ** 2
        return lib.TN_OK

    def total(z):
        return cross_entropy(one_hot(LABELS))(z) + 0.1 * (z**3).sum()

    trainer = Trainer(offset_model((3,), "Softmax"))
    trainer.add_loss(tensor="logits", function=cubes, weight=0.1)
    assert trainer.backward(labelled(NUMBERS, LABELS)) == pytest.approx(total(NUMBERS), rel=1e-5)
    np.testing.assert_allclose(trainer.gradient("offset"), slopes(total, NUMBERS), rtol=1e-4)
    with pytest.raises(ThinnetError, match='no tensor "nowhere"'):
        trainer.add_loss(tensor="nowhere")


def two_heads():
    nodes = [helper.make_node("Add", ["input", f"{h}_offset"], [h]) for h in ("kind", "size")]
    port, zeros = ["N", 3], np.zeros(3)
    outputs = {"kind": port, "size": port}
    return graph_model(nodes, {"input": port}, outputs, kind_offset=zeros, size_offset=zeros)


def test_each_output_with_targets_gets_a_loss():
    loss = Trainer(two_heads()).step({"input": BITS, TARGET: LABELS, "size": NUMBERS})
    assert loss == pytest.approx(cross_entropy(one_hot(LABELS))(BITS) + squared(NUMBERS)(BITS))


def test_an_unreached_parameter_is_named_once_and_the_rest_trains():
    model = two_heads()
    trainer = Trainer(model)
    for _ in range(3):
        trainer.step(labelled(BITS, LABELS))
    [warning] = model.context.messages
    assert '"size_offset"' in warning and "feeds no output" in warning
    assert model.values("kind_offset").all() and not model.values("size_offset").any()


def test_distillation_without_labels_finds_the_teacher():
    student, teacher = offset_model((3,)), offset_model((3,), "Softmax")
    teacher.set_values("offset", [1, 0, -1])
    trainer = Trainer(
        student, {"kind": lib.TN_OPTIMIZER_SGD, "learning_rate": 2}, {"teacher": teacher}
    )
    losses = [trainer.step({"input": NUMBERS}) for _ in range(60)]
    assert losses[0] > 0.1 and abs(losses[-1]) < 1e-4
    np.testing.assert_allclose(student.values("offset"), [1, 0, -1], atol=0.01)


def test_a_teacher_runs_once_for_all_the_losses_of_a_batch():
    """A loss between the other two changes it, which shows only at the next batch."""
    teacher = two_heads()

    @ffi.callback("tn_loss_function")
    def shift_teacher(*_):
        teacher.set_values("size_offset", [3, 3, 3])
        return lib.TN_OK

    taught = {"kind": lib.TN_LOSS_MEAN_SQUARED_ERROR, "teacher": teacher}
    trainer = Trainer(two_heads(), loss={"tensor": "kind", **taught})
    trainer.add_loss(tensor="kind", function=shift_teacher)
    trainer.add_loss(tensor="size", **taught)
    losses = [trainer.forward({"input": NUMBERS}) for _ in range(2)]
    assert losses == pytest.approx([0, 9])
