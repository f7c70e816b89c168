"""Driving the trainer by hand."""

import re
import resource

import numpy as np
import pytest
from binding import ThinnetError, check, create, lib
from training import (
    Loader,
    Network,
    Trainer,
    all_values,
    blobs,
    custom_sgd,
    evaluate,
    labelled,
    offset_model,
    prune,
    same_values,
    schedule,
    settings,
    weight_names,
)

SGD = {"kind": lib.TN_OPTIMIZER_SGD, "learning_rate": 0.1}
DATA = blobs(48)


def plain():
    return Network((40,), "dense:32,relu,dense:4")


def normalized():
    return Network((40,), "dense:32,bn,relu,dense:4")


def part(arrays, rows):
    return {name: array[rows] for name, array in arrays.items()}


def assert_close(a, b):
    for name in a:
        np.testing.assert_allclose(a[name], b[name], atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    "optimizer",
    [
        {},
        {"kind": lib.TN_OPTIMIZER_ADAMW},
        {"kind": lib.TN_OPTIMIZER_RMSPROP},
        {"kind": lib.TN_OPTIMIZER_SGD, "momentum": 0.9},
    ],
)
@pytest.mark.parametrize("input_scale", [1, 255])
def test_automatic_rates_train_at_any_scale(optimizer, input_scale):
    model = plain()
    first = weight_names(model)[0]
    model.set_values(first, model.values(first) / input_scale)
    data = DATA | {"input": DATA["input"] * input_scale}
    trainer = Trainer(model, optimizer, steps=100)
    losses = [trainer.step(data) for _ in range(100)]
    assert losses[-1] < losses[0] / 5
    assert evaluate(model, Loader(model, data)).accuracy == 1


def test_accumulation_weighs_batches_by_their_samples():
    whole, pieces = Trainer(plain(), SGD), Trainer(plain(), SGD)
    for _ in range(2):
        whole.step(DATA)
        for rows in (slice(0, 5), slice(5, 37), slice(37, 48)):
            pieces.backward(part(DATA, rows))
        pieces.call("update")
    assert_close(all_values(whole.model), all_values(pieces.model))


def test_gradients_over_a_data_set_change_nothing():
    model = normalized()
    before, trainer = all_values(model), Trainer(model)
    trainer.prune(sparsity=0.5, schedule=lib.TN_PRUNE_CONSTANT)
    loader = Loader(model, DATA, batch=32)
    loss = trainer.measure("accumulate", loader.handle)
    assert same_values(before, all_values(model))
    other, name = Trainer(normalized()), weight_names(model)[0]
    first, second = (other.backward(part(DATA, rows)) for rows in (slice(32), slice(32, 48)))
    assert loss == pytest.approx((2 * first + second) / 3)
    np.testing.assert_allclose(trainer.gradient(name), other.gradient(name), atol=1e-6)


def test_gradients_can_be_replaced_and_clipped():
    trainer = Trainer(offset_model((2,)), SGD)
    trainer.backward(labelled([[0, 0]], np.array([0])))
    trainer.set_gradient("offset", [3, 4])
    assert trainer.measure("clip_gradients", 1) == 5
    trainer.call("update")
    np.testing.assert_allclose(trainer.model.values("offset"), [-0.06, -0.08], rtol=1e-5)


def test_penalties_enter_the_loss_and_the_update():
    model = offset_model((3,))
    model.set_values("offset", [2, -1, 0])
    check(lib.tn_model_set_penalty(model.handle, b"offset", 0.5, 0.25))
    loss = Trainer(model, SGD).step(labelled([[0, 0, 0]], np.float32([[2, -1, 0]])))
    assert loss == pytest.approx(0.5 * 3 + 0.25 * 5)
    np.testing.assert_allclose(model.values("offset"), [1.85, -0.9, 0])


def test_a_custom_sgd_equals_the_built_in_one_while_pruning():
    shared = SGD | {"weight_decay": 0.01, "clip_norm": 0.5}
    trainers = [
        Trainer(plain(), shared | own, steps=10) for own in ({"momentum": 0.9}, custom_sgd(0.9))
    ]
    for trainer in trainers:
        trainer.prune(sparsity=0.7)
        for _ in range(10):
            trainer.step(DATA)
    assert_close(*(all_values(trainer.model) for trainer in trainers))


@pytest.mark.parametrize(
    ("fields", "factors"),
    [
        ({}, [1] * 6),
        ({"warmup_steps": 4}, [0.25, 0.5, 0.75, 1, 1, 1]),
        ({"schedule": lib.TN_RATE_STEP}, [1, 1, 0.1, 0.1, 0.01, 0.01]),
        ({"schedule": lib.TN_RATE_COSINE, "warmup_steps": 3}, [1 / 3, 2 / 3, 1, 1, 0.75, 0.25]),
        ({"schedule_function": schedule(lambda step: 2 * step)}, [0, 2, 4, 6, 8, 10]),
    ],
)
def test_rate_schedules(fields, factors):
    trainer = Trainer(offset_model((2,)), SGD | fields, steps=6)
    for factor in factors:
        before = trainer.model.values("offset")
        trainer.set_gradient("offset", [1, 1])
        trainer.call("update")
        assert trainer.state.learning_rate == pytest.approx(0.1 * factor)
        np.testing.assert_allclose(before - trainer.model.values("offset"), 0.1 * factor, atol=1e-6)


def test_freezing_and_masks_between_steps():
    model = plain()
    first, last = weight_names(model)
    trainer = Trainer(model)
    mask = np.random.default_rng(0).random(model.values(last).shape) < 0.5
    for frozen in (True, False, True):
        check(lib.tn_model_set_frozen(model.handle, first.encode(), frozen))
        before = all_values(model)
        trainer.step(DATA)
        assert np.array_equal(model.values(first), before[first]) == frozen
        assert lib.tn_trainer_has_gradient(trainer.handle, first.encode()) != frozen
        assert not np.array_equal(model.values(last), before[last])
        model.set_mask(last, mask)
    trainer.step(DATA)
    assert np.array_equal(model.values(last) != 0, mask)
    assert not trainer.gradient(last)[~mask].any()
    check(lib.tn_model_set_frozen(model.handle, b"*", True))
    with pytest.raises(ThinnetError, match="nothing can train"):
        trainer.step(DATA)


def test_nan_in_the_data_harms_nothing():
    model = normalized()
    trainer = Trainer(model)
    trainer.step(DATA)
    before, poisoned = all_values(model), DATA | {"input": DATA["input"].copy()}
    poisoned["input"][3, 7] = np.nan
    with pytest.raises(ThinnetError, match=r'step 1 .*NaN.* in "input"') as error:
        trainer.step(poisoned)
    assert error.value.status == lib.TN_ERROR_NUMERIC
    assert same_values(before, all_values(model))
    assert np.isfinite(trainer.step(DATA))


def test_divergence_stops_with_finite_weights():
    trainer = Trainer(plain(), SGD | {"learning_rate": 1e6})
    with pytest.raises(ThinnetError, match=r"at step \d+ .*NaN.*lower the learning rate"):
        for _ in range(100):
            trainer.step(DATA)
    assert all(np.isfinite(values).all() for values in all_values(trainer.model).values())


def test_nan_weights_are_named_even_behind_a_relu():
    model = plain()
    first, trainer = weight_names(model)[0], Trainer(model)
    trainer.step(DATA)
    model.set_values(first, model.values(first) * np.nan)
    with pytest.raises(ThinnetError, match=f'"{first}" holds a NaN'):
        trainer.step(DATA)


def test_calls_out_of_order():
    trainer = Trainer(plain())
    with pytest.raises(ThinnetError, match="needs a backward pass"):
        trainer.call("update")
    trainer.backward(DATA)
    with pytest.raises(ThinnetError, match="needs a forward pass"):
        trainer.call("backward")
    trainer.forward(DATA)
    prune(trainer.model)
    with pytest.raises(ThinnetError, match="changed after the forward pass"):
        trainer.call("backward")


def test_a_newer_trainer_takes_over():
    model = plain()
    old = Trainer(model)
    old.step(DATA)
    new = Trainer(model)
    with pytest.raises(ThinnetError, match="newer trainer"):
        old.step(DATA)
    del old
    new.step(DATA)


def test_restoring_and_swapping_repeat_a_fresh_run():
    fresh = Trainer(normalized(), {"learning_rate": 0.01})
    used = Trainer(normalized(), SGD)
    start = create("tn_snapshot", lib.tn_snapshot_new, used.model.handle)
    used.step(DATA)
    prune(used.model)
    check(lib.tn_model_restore(used.model.handle, start))
    used.call("set_optimizer", settings("tn_optimizer_options", [], learning_rate=0.01))
    for _ in range(3):
        assert fresh.step(DATA) == used.step(DATA)
    assert same_values(all_values(fresh.model), all_values(used.model))
    other = plain()
    with pytest.raises(ThinnetError, match="snapshot"):
        check(lib.tn_model_restore(other.handle, start))


def test_rewinding_keeps_the_masks():
    model = plain()
    first, before = weight_names(model)[0], all_values(model)
    start = create("tn_snapshot", lib.tn_snapshot_new, model.handle)
    Trainer(model).step(DATA)
    prune(model)
    check(lib.tn_model_rewind(model.handle, start))
    assert model.mask(first).mean() == 0.5
    assert same_values(all_values(model), before | {first: before[first] * model.mask(first)})


@pytest.mark.parametrize(
    "fields",
    [
        {"learning_rate": -1},
        {"learning_rate": np.nan},
        {"momentum": 1},
        {"nesterov": True},
        {"kind": 4},
    ],
)
def test_wrong_optimizer_options(fields):
    with pytest.raises(ThinnetError) as error:
        Trainer(plain(), fields)
    assert error.value.status == lib.TN_ERROR_ARGUMENT


def test_a_batch_too_large_for_memory_names_one_that_fits():
    trainer = Trainer(Network((1, 64, 64), "conv:64:3,relu,conv:8:1,relu,gap,dense:4"))
    data = blobs(1000, (1, 64, 64))
    limits = resource.getrlimit(resource.RLIMIT_AS)
    with open("/proc/self/statm") as sizes:
        in_use = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 300_000_000, limits[1]))
    try:
        with pytest.raises(ThinnetError, match=r"batch of 1000 needs \d+ MB") as error:
            trainer.step(data)
        fits = int(re.search(r"batch of (\d+) would fit", str(error.value))[1])
        trainer.step(part(data, slice(fits)))
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert fits > 30
