"""Runs the library's whole jobs."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from ._loading import as_dataset, as_loader, validation_loader
from ._native import (
    changing,
    check,
    create,
    decode,
    encode,
    ffi,
    lib,
)
from ._progress import held_interrupt, new_bar, show
from ._structs import Struct, read
from ._tensors import copy_batch, view
from .data import Dataset, Loader
from .errors import ArgumentError
from .model import Model
from .records import Fidelity, Progress, Result
from .settings import FitSettings, MetricFunction

Collected = TypeVar("Collected")

FIT_FIELDS = set(FitSettings.__annotations__) - {"batch", "validation", "callbacks", "progress"}
AUGMENTATIONS = {None: "", "flip": "flip", "crop": "crop", "flip,crop": "flip,crop"}


def check_keywords(settings: Mapping[str, Any], kind: type) -> None:
    if unknown := set(settings) - set(kind.__annotations__):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def metric_fields(metric: str | MetricFunction | None) -> dict[str, Any]:
    if not callable(metric):
        return {"metric": metric}

    def call(outputs: Any, original: Any, batch: Any, scores: Any, samples: int) -> None:
        found = np.asarray(metric(*map(copy_batch, (outputs, original, batch))), np.float64)
        if found.shape != (samples,):
            raise ArgumentError(
                f"a metric must give a score for each of the {samples} samples, "
                f"and not the shape {found.shape}"
            )
        view(scores, np.float64, (samples,))[:] = found

    return {"metric_function": call}


def data_fields(
    model: Model, data: Any, settings: Mapping[str, Any], samples: int | None
) -> dict[str, Any]:
    """Data sets and loaders, by the fields that take their handles."""
    validation, fields = settings.get("validation"), {}
    reading = settings.get("tokenizer"), settings.get("input_shape")
    dataset = None if data is None else as_dataset(model, data, *reading)
    if dataset:
        fields["data"] = dataset
    elif data is not None:
        length = (settings.get("steps") or 0) * (settings.get("accumulate") or 1) or None
        batch = settings.get("batch")
        loader = as_loader(model, data, "train", batch=batch, stream_length=length, samples=samples)
        return {"training": loader} | (
            {} if validation is None else {"validation": validation_loader(model, validation)}
        )
    if validation is None:
        return fields
    if isinstance(validation, Dataset | Loader):  # The tokenizer is for the other data.
        reading = None, None
    if dataset and (held_out := as_dataset(model, validation, *reading)):
        return fields | {"validation_data": held_out}
    return fields | {"validation": validation_loader(model, validation)}


def job_options(settings: Mapping[str, Any], sources: Mapping[str, Any], **fields: Any) -> Struct:
    if settings.get("augment") not in AUGMENTATIONS:
        raise ArgumentError(f"augment is {settings['augment']!r}, not flip, crop or flip,crop")
    augment = AUGMENTATIONS[settings.get("augment")]
    saving = {name: settings.get(name) for name in ("packed", "simulation", "external_data")}
    options = Struct(
        "tn_job_options",
        **{name: source._handle for name, source in sources.items()},
        **{name: settings.get(name) for name in ("held_out", "batch", "input_shape", "output")},
        **metric_fields(settings.get("metric")),
        without_labels=settings.get("no_labels"),
        flip="flip" in augment,
        random_crop="crop" in augment,
        fit=Struct("tn_fit_options", **{name: settings.get(name) for name in FIT_FIELDS}),
        without_training=0 in (settings.get("epochs"), settings.get("steps")) or not sources,
        save=Struct("tn_save_options", **saving),
        **fields,
    )
    options.keep(sources)
    return options


def result_fields(done: Any) -> dict[str, Any]:
    """Those of a Result, from a tn_job_result."""
    return {
        "fidelity": read(Fidelity, done.fidelity) if done.fidelity else None,
        "kept_start": done.kept_start,
        "summary": decode(done.summary),
        "details": json.loads(decode(done.json)),
    }


def plain_result(done: Any) -> Result:
    return Result(**result_fields(done))


@contextmanager
def following(
    model: Model, settings: Mapping[str, Any], keeps_best: bool
) -> Iterator[Callable[[Any], int]]:
    """With `keeps_best`, Ctrl-C ends the search and not the job, and is raised after it."""
    callbacks, has_searched = list(settings.get("callbacks") or ()), False
    bars: list[Any] = []

    def draw(now: Any, progress: Progress | None) -> None:
        if not bars:
            unit = {"unit": "step"} if progress else {"unit": "%", "total": 100}
            bars.append(new_bar(model.context, settings.get("progress"), **unit))
        if progress and not bars[0].disable:
            show(bars[0], progress)
        elif not progress:
            bars[0].update(round(100 * now.done) - bars[0].n)

    def report(now: Any) -> int:
        nonlocal has_searched
        is_improving = now.stage == lib.TN_STAGE_IMPROVING
        has_searched |= keeps_best and is_improving
        if not has_searched:
            release()
        if is_improving:
            draw(now, None)
            with suppress(KeyboardInterrupt):
                release()
                return int(lib.TN_OK)
            return int(lib.TN_CANCELLED)
        if now.fit and (callbacks or not bars or not bars[0].disable):
            progress = read(Progress, now.fit)
            draw(now, progress)
            for function in callbacks:
                function(progress)
        return int(lib.TN_OK)

    try:
        with held_interrupt() as release:
            yield report
    finally:
        for bar in bars:
            bar.close()


def run_job(
    function: Any,
    arguments: list[Any],
    model: Model,
    data: Any,
    settings: Mapping[str, Any],
    collect: Callable[[Any], Collected],
    *,
    samples: int | None = None,
    interrupted: Callable[[Any], bool] | None = None,
    **fields: Any,
) -> Collected:
    """`arguments` come before the options, and `fields` go into them. `collect` copies what is
    wanted out of the tn_job_result. After Ctrl-C, `interrupted` says whether that holds something
    worth returning."""
    sources, job = data_fields(model, data, settings, samples), None
    used = [*arguments, *(source._handle for source in sources.values())]
    used += [field.pointer for field in fields.values() if isinstance(field, Struct)]
    with changing(*used), ExitStack() as stack:
        if "training" in sources:
            sources["training"]._drop_unfinished_epoch()
        try:
            with following(model, settings, interrupted is not None) as report:
                options = job_options(settings, sources, callback=report, **fields)
                job = create("tn_job", function, *arguments, options.pointer, keep=used)
                stack.callback(ffi.release, job)
        except KeyboardInterrupt:
            if not (job and interrupted and interrupted(lib.tn_job_get_result(job))):
                raise
        else:
            if (path := settings.get("report")) is not None:
                check(lib.tn_job_write_report(job, encode(path), ffi.NULL))
        return collect(lib.tn_job_get_result(job))
