"""The loaders and the options of a lottery's round."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._jobs import check_keywords
from ._loading import as_dataset, as_loader, validation_loader
from ._progress import held_interrupt, new_bar, show
from ._structs import Struct, read
from .data import Loader
from .errors import ArgumentError
from .model import Model
from .records import Progress
from .settings import FitSettings


def load_splits(
    model: Model, data: Any, seed: int, settings: FitSettings
) -> tuple[Loader, Loader | None]:
    check_keywords(settings, FitSettings)
    if settings.get("epochs") == 0 or settings.get("steps") == 0:
        raise ArgumentError("epochs and steps must be at least 1")
    validation, batch = settings.get("validation"), settings.get("batch")
    dataset = as_dataset(model, data)
    if dataset and validation is None:
        if settings.get("patience") or settings.get("restore_best"):
            dataset.cut_validation(seed=seed)
        if dataset.count("validation"):
            validation = dataset.loader(model, "validation", batch=batch)
    length = (settings.get("steps") or 0) * (settings.get("accumulate") or 1) or None
    loader = as_loader(
        model, dataset or data, "train", batch=batch, seed=seed, stream_length=length
    )
    return loader, None if validation is None else validation_loader(model, validation, batch=batch)


@contextmanager
def fit_options(model: Model, validation: Loader | None, settings: FitSettings) -> Iterator[Struct]:
    """With a progress bar, and Ctrl-C held back until a step has ended."""
    callbacks = list(settings.get("callbacks") or ())
    with (
        new_bar(model.context, settings.get("progress"), unit="step") as bar,
        held_interrupt() as release,
    ):

        def report(struct: Any) -> None:
            release()
            if bar.disable and not callbacks:
                return
            progress = read(Progress, struct)
            if not bar.disable:
                show(bar, progress)
            for function in callbacks:
                function(progress)

        fields = dict(settings) | {"callback": report, "validation": None}
        fields |= dict.fromkeys(("batch", "callbacks", "progress"))
        if validation is not None:
            fields["validation"] = validation._handle
        yield Struct("tn_fit_options", **fields)
