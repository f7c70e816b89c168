"""Masks against NumPy's stable sort, and schedules against their formula."""

import numpy as np
import pytest
from binding import ThinnetError, check, lib
from training import Loader, Network, Trainer, blobs, prune, schedule, select, weight_names

DATA = blobs(20)


def network():
    """Two weights that are pruned by default, and one too small for that."""
    model = Network((40,), "dense:37,relu,dense:61,relu,dense:4")
    return model, weight_names(model)


def sparsity(model, *names):
    return (np.concatenate([model.values(name).ravel() for name in names]) == 0).mean()


def best(values, target):
    zeros = next(z for z in range(values.size + 1) if z / values.size >= target)
    mask = np.zeros(values.size, bool)
    mask[np.argsort(-abs(values), kind="stable")[: values.size - zeros]] = True
    return mask


@pytest.mark.parametrize("scope", [lib.TN_PRUNE_PER_LAYER, lib.TN_PRUNE_GLOBAL])
@pytest.mark.parametrize("target", [0, 0.1, 0.35, 0.7, 0.9])
@pytest.mark.parametrize("decimals", [1, 7])
def test_the_largest_survive_with_ties_by_index(scope, target, decimals):
    model, names = network()
    rng = np.random.default_rng(0)
    values = [np.float32(rng.normal(size=model.values(n).size).round(decimals)) for n in names[:2]]
    for name, array in zip(names, values, strict=False):
        model.set_values(name, array)
    prune(model, sparsity=target, scope=scope)
    groups = [np.concatenate(values)] if scope == lib.TN_PRUNE_GLOBAL else values
    np.testing.assert_array_equal(
        np.concatenate([model.mask(name).ravel() for name in names[:2]]),
        np.concatenate([best(group, target) for group in groups]),
    )
    assert model.mask(names[2]).all()


@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_global_scope_survives_layers_of_any_scale(factor):
    model, names = network()
    model.set_values(names[0], model.values(names[0]) * factor)
    prune(model, sparsity=0.9, scope=lib.TN_PRUNE_GLOBAL)
    assert sparsity(model, *names[:2]) >= 0.9
    assert max(sparsity(model, name) for name in names[:2]) < 0.98
    assert "norm of its own tensor" in model.context.messages[-1]


def test_masks_only_shrink_and_frozen_weights_are_pruned():
    model, names = network()
    own = np.random.default_rng(0).random(model.values(names[0]).shape) < 0.4
    model.set_mask(names[0], own)
    check(lib.tn_model_set_frozen(model.handle, b"*", True))
    prune(model, sparsity=0.3)
    assert np.array_equal(model.mask(names[0]), own)
    prune(model, sparsity=0.8)
    assert not (model.mask(names[0]) & ~own).any()
    assert 0.8 <= sparsity(model, names[0]) < 0.801


def test_patterns():
    model, names = network()
    zeros, dense = select(model)
    assert list(zeros) == names[:2] and list(dense) == names[2:]
    assert list(select(model, include=["*"], exclude=[names[0]])[0]) == names[1:]
    assert list(select(model, include=[names[2]], exclude=["*"])[0]) == names[2:]
    prune(model, exclude=[names[1]])
    assert select(model)[0] == {names[0]: 740, names[1]: 0}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"sparsity": 1}, "below 1"),
        ({"sparsity": np.nan}, "below 1"),
        ({"initial_sparsity": 0.6}, "initial sparsity"),
        ({"include": ["nothing*"]}, '"nothing.*" matches no weight'),
        ({"exclude": ["nothing*"]}, '"nothing.*" matches no weight'),
        ({"exclude": ["*"]}, "nothing to prune"),
        ({"begin_step": 5, "end_step": 4}, "before it begins"),
        ({"end_step": 11}, "at step 11, but the run ends at step 10"),
        ({"begin_step": 11}, "begin pruning sooner"),
        ({"begin_step": 2000, "schedule": lib.TN_PRUNE_CONSTANT}, "begin pruning sooner"),
    ],
)
def test_refusals(fields, words):
    with pytest.raises(ThinnetError, match=words):
        Trainer(network()[0], steps=10).prune(**fields)


def trace(steps, **fields):
    """The sparsity with which each step runs, and then the final one."""
    model, names = network()
    trainer, seen = Trainer(model, steps=steps), []
    trainer.prune(**fields)
    for _ in range(steps):
        trainer.backward(DATA)
        seen.append(sparsity(model, names[0]))
        trainer.call("update")
    return np.array([*seen, sparsity(model, names[0])])


def test_polynomial_schedule():
    seen = trace(12, sparsity=0.8, initial_sparsity=0.5, begin_step=2, end_step=12, frequency=3)
    due = [0.8 - 0.3 * (1 - (step - 2) / 10) ** 3 for step in (2, 2, 2, 5, 5, 5, 8, 8, 8, 11, 12)]
    excess = seen - [0, 0, *due]
    assert (excess > -1e-12).all() and (excess < 1 / 1479).all()


def test_constant_and_custom_schedules():
    assert list(trace(3, sparsity=0.75, schedule=lib.TN_PRUNE_CONSTANT, begin_step=2)) == [
        0,
        0,
        0.75,
        0.75,
    ]
    function = schedule(lambda step: [0.25, 0.5, 0.1][step])
    seen = trace(3, sparsity=0.75, schedule_function=function, end_step=3, frequency=1)
    assert list(seen) == [0.25, 0.5, 0.5, 0.75]


@pytest.mark.parametrize("steps", [1, 2, 3, 7, 40, 400])
def test_the_schedule_fits_any_run(steps):
    seen = trace(steps, sparsity=0.9)
    assert np.argmax(seen >= 0.9) <= 0.6 * steps and seen[-1] >= 0.9
    assert seen[steps // 4] < 0.9 or steps == 1
    assert len(set(seen)) <= 25


def test_a_fitted_schedule_needs_the_length_of_the_run():
    model, names = network()
    trainer = Trainer(model)
    trainer.prune(sparsity=0.9)
    with pytest.raises(ThinnetError, match="length is unknown"):
        trainer.step(DATA)
    trainer.fit(Loader(model, DATA, batch=7), epochs=2)
    assert sparsity(model, names[0]) >= 0.9


def test_removing_a_mask_does_not_escape_the_schedule():
    model, names = network()
    trainer = Trainer(model, steps=2)
    trainer.prune(sparsity=0.9)
    trainer.step(DATA)
    model.set_mask(names[0], np.ones_like(model.mask(names[0])))
    trainer.step(DATA)
    assert sparsity(model, names[0]) >= 0.9


def test_saving_short_of_the_target_warns(tmp_path):
    model, _ = network()
    trainer = Trainer(model, steps=10)
    trainer.prune(sparsity=0.9)
    for warnings in (1, 1):
        for _ in range(4):
            trainer.step(DATA)
        model.save(tmp_path / "thin.onnx")
        assert len(model.context.messages) == warnings
    assert "before pruning had reached its target sparsity of 0.9" in model.context.messages[0]
