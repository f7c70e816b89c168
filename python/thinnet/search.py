"""The search for the smallest or fastest model within a budget of accuracy."""

from dataclasses import dataclass
from typing import Any

from typing_extensions import Unpack

from ._jobs import check_keywords, result_fields, run_job
from ._native import StrPath, lib
from ._structs import Struct, read
from ._tuning import trainer_options
from .context import warn
from .model import Model
from .records import Metrics, Result
from .settings import OutputSettings


@dataclass(frozen=True)
class Trial:
    """A model that the search made and scored. thinnet/compress.h describes the fields."""

    index: int
    channels: float
    remaining: float
    bits: float
    integer: bool
    bytes: int
    speedup: float
    metrics: Metrics
    drop: float
    margin: float
    inflation: float
    within_budget: bool


@dataclass(frozen=True)
class Compressed(Result):
    """`ending` is "finished", "out_of_time" or, after Ctrl-C, "cancelled"."""

    model: Model
    best: Trial
    trials: list[Trial]
    ending: str
    packed: bool


def compress(
    model: Model,
    data: Any,
    max_drop: float | None = None,
    *,
    goal: str = "size",
    loss: str = "auto",
    validation: Any = None,
    batch: int | None = None,
    effort: float | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    checkpoint: StrPath | None = None,
    resume: bool = False,
    progress: bool | None = None,
    **settings: Unpack[OutputSettings],
) -> Compressed:
    """As `thinnet compress`: finds a copy that loses at most `max_drop` points, by default 1.
    Save it packed if the result's `packed` says so.

    Ctrl-C ends the search with the best copy so far, and is raised only if there is none yet.
    """
    check_keywords(settings, OutputSettings)
    method = Struct(
        "tn_compress_method", goal=goal, max_drop=max_drop, effort=effort, time_limit=time_limit
    )

    fitting = {"checkpoint": checkpoint, "resume": resume}

    def has_best(done: Any) -> bool:
        if best := done.search.best:
            warn(f"interrupted; this is the best model so far, that of trial {best}")
        return bool(best)

    def collect(done: Any) -> Compressed:
        trials = [read(Trial, done.trials[i]) for i in range(done.trial_count)]
        found = {
            "model": model._adopt(done.model),
            "best": trials[done.search.best],
            "trials": trials,
        }
        result: Compressed = read(Compressed, done.search, **found, **result_fields(done))
        return result

    return run_job(
        lib.tn_job_compress,
        [model._handle, method.pointer],
        model,
        data,
        {**settings, **fitting, "validation": validation, "batch": batch, "progress": progress},
        collect,
        interrupted=has_best,
        trainer=trainer_options(None, loss),
        seed=seed,
    )
