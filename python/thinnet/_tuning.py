"""Runs the jobs that make a trainer of their own: pruning, clustering, quantizing, lotteries."""

from collections.abc import Callable, Mapping
from typing import Any

from ._jobs import Collected, check_keywords, run_job
from ._native import StrPath
from ._structs import Struct
from .losses import LossLike, loss_options
from .model import Model
from .optimizers import OptimizerLike, optimizer_options
from .settings import JobSettings


class TuningSettings(JobSettings, total=False):
    """Those of `Trainer.fit`, and of `Trainer` itself."""

    optimizer: OptimizerLike
    loss: LossLike
    dropout: bool
    freeze_statistics: bool
    log_dir: StrPath
    log_gradients: bool
    log_every: int


def trainer_options(optimizer: OptimizerLike, loss: LossLike, **fields: Any) -> Struct:
    chosen = optimizer_options(optimizer)
    return Struct("tn_trainer_options", optimizer=chosen, loss=loss_options(loss), **fields)


def tune(
    function: Any,
    model: Model,
    method: Struct,
    data: Any,
    seed: int,
    settings: Mapping[str, Any],
    collect: Callable[[Any], Collected],
    samples: int | None = None,
) -> Collected:
    check_keywords(settings, TuningSettings)
    names = set(TuningSettings.__annotations__) - set(JobSettings.__annotations__)
    trainer = trainer_options(**{name: settings.get(name) for name in names})
    arguments = [model._handle, method.pointer]
    return run_job(
        function,
        arguments,
        model,
        data,
        settings,
        collect,
        samples=samples,
        trainer=trainer,
        seed=seed,
    )
