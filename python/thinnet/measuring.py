"""Scoring a model against its labels, or against an original."""

from typing import Any

from typing_extensions import Unpack

from ._jobs import check_keywords, plain_result, result_fields, run_job
from ._native import StrPath, lib
from ._structs import read
from ._tuning import trainer_options
from .losses import LossLike
from .model import Model
from .records import Metrics, Result
from .settings import MeasureSettings, MetricFunction


def scores_of(done: Any) -> Metrics:
    details = result_fields(done)["details"]
    metrics: Metrics = read(Metrics, done.after, metric=details["metric"], score=details["score"])
    return metrics


def evaluate(
    model: Model,
    data: Any,
    *,
    loss: LossLike = None,
    batch: int | None = None,
    metric: str | MetricFunction | None = None,
    tokenizer: StrPath | None = None,
) -> Metrics:
    """Scores one epoch: of a data set's test split, else its validation split, else all of it."""
    settings = {"batch": batch, "metric": metric, "tokenizer": tokenizer}
    trainer = trainer_options(None, loss)
    return run_job(
        lib.tn_job_evaluate, [model._handle], model, data, settings, scores_of, trainer=trainer
    )


def compare(
    original: Model,
    other: Model,
    data: Any,
    *,
    loss: str | None = None,
    batch: int | None = None,
    **settings: Unpack[MeasureSettings],
) -> Result:
    """How far any model is from an original, on the samples that `evaluate` reads. Labels are
    optional."""
    check_keywords(settings, MeasureSettings)
    models, trainer = [original._handle, other._handle], trainer_options(None, loss)
    given = {**settings, "batch": batch}
    return run_job(lib.tn_job_compare, models, original, data, given, plain_result, trainer=trainer)
