"""The ready-made loop."""

import numpy as np
import pytest
from binding import TARGET, ThinnetError, lib
from training import Loader, Network, Trainer, all_values, blobs, evaluate, same_values, select

DATA = blobs(50)
# The more a network learns of DATA, the worse it does on this.
CONTRARY = DATA | {TARGET: (DATA[TARGET] + 1) % 4}


def start(threads=1, **fields):
    model = Network((40,), "dense:32,bn,relu,dropout:0.2,dense:4", threads)
    return Trainer(model, **fields), Loader(model, DATA, batch=10, shuffle=True)


@pytest.mark.parametrize(
    ("fields", "ends"),
    [
        ({}, [5]),
        ({"epochs": 2}, [5, 10]),
        ({"steps": 12}, [5, 10, 12]),
        ({"epochs": 2, "steps": 7}, [5, 7]),
        ({"epochs": 3, "accumulate": 2}, [3, 6, 9]),
    ],
)
def test_steps_and_epochs(fields, ends):
    trainer, loader = start()
    events = []
    result = trainer.fit(
        loader, lambda p: events.append((p.event, p.step, p.steps, p.epochs)), **fields
    )
    assert [step for event, step, *_ in events if event == lib.TN_FIT_EPOCH] == ends
    assert sum(event == lib.TN_FIT_STEP for event, *_ in events) == ends[-1]
    assert {event[2:] for event in events} == {(ends[-1], len(ends))}
    assert (result.steps, result.epochs) == (ends[-1], len(ends))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_cancelled_run_goes_on_to_the_same_bytes(threads):
    (whole, loader), (broken, other_loader) = start(threads), start(threads)
    for trainer in (whole, broken):
        trainer.prune(sparsity=0.8)
    whole.fit(loader, epochs=3)
    with pytest.raises(ThinnetError) as error:
        broken.fit(other_loader, lambda p: p.step == 7 and lib.TN_CANCELLED, epochs=3)
    assert error.value.status == lib.TN_CANCELLED
    assert broken.fit(other_loader).steps == 8
    assert same_values(all_values(whole.model), all_values(broken.model))


def test_early_stopping_restores_the_best():
    trainer, loader = start()
    validation, losses = Loader(trainer.model, CONTRARY), []

    def watch(progress):
        if progress.event == lib.TN_FIT_EPOCH:
            losses.append(progress.validation.loss)

    result = trainer.fit(loader, watch, epochs=20, validation=validation, patience=3)
    assert result.stopped_early and result.epochs == np.argmin(losses) + 4
    assert result.best_step == 5 * (np.argmin(losses) + 1)
    assert evaluate(trainer.model, validation).loss == result.best.loss == min(losses)


def test_early_stopping_waits_for_the_target_sparsity():
    trainer, loader = start()
    trainer.prune(sparsity=0.75, end_step=30)
    validation = Loader(trainer.model, CONTRARY)
    result = trainer.fit(loader, epochs=20, validation=validation, patience=1, validate_every=2)
    assert result.stopped_early and result.best_step >= 30
    assert list(select(trainer.model)[0].values()) == [960]


def test_refusals_come_before_the_first_step():
    trainer, loader = start()
    with pytest.raises(ThinnetError, match="need validation data"):
        trainer.fit(loader, patience=2)
    trainer.prune(end_step=11)
    with pytest.raises(ThinnetError, match="run ends at step 10"):
        trainer.fit(loader, epochs=2)
    assert trainer.state.step == 0
