"""Lottery tickets: train, prune the smallest survivors, rewind the rest, and repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from typing_extensions import Unpack

from ._jobs import plain_result
from ._native import (
    StrPath,
    changing,
    check,
    create,
    ffi,
    lib,
)
from ._structs import Struct, enum_number, read
from ._tuning import TuningSettings, trainer_options, tune
from .fitting import fit_options, load_splits
from .losses import LossLike
from .model import Model
from .optimizers import OptimizerLike
from .pruning import Pruning
from .records import FitResult, Result
from .settings import FitSettings


@dataclass(frozen=True)
class Round:
    index: int
    remaining: float
    fit: FitResult
    trained: bool
    model: Model
    path: str | None
    ticket_path: str | None


class Lottery:
    """Works on copies of the model. `rewind` is "weights" or "learning_rate"."""

    def __init__(
        self,
        model: Model,
        optimizer: OptimizerLike = None,
        loss: LossLike = None,
        *,
        rate: float = 0.2,
        output_rate: float | None = None,
        scope: str = "layer",
        include: str | Sequence[str] = (),
        exclude: str | Sequence[str] = (),
        embeddings: bool = False,
        rewind: str = "weights",
        rewind_step: int = 0,
        seed: int = 0,
        log_dir: StrPath | None = None,
    ) -> None:
        chosen = Pruning(scope=scope, include=include, exclude=exclude, embeddings=embeddings)
        options = Struct(
            "tn_lottery_options",
            rate=rate,
            output_rate=output_rate,
            selection=chosen._options(model),
            rewind=rewind,
            rewind_step=rewind_step,
            seed=seed,
        )
        self._model, self._seed = model, seed
        self._training = trainer_options(optimizer, loss, seed=seed, log_dir=log_dir)
        self._handle = create("tn_lottery", lib.tn_lottery_new, model._handle, options.pointer)

    def next(
        self, data: Any, *, folder: StrPath | None = None, **settings: Unpack[FitSettings]
    ) -> Round:
        """Trains the next round as `Trainer.fit` would. `folder` keeps each round's files."""
        return self._train([lib.tn_lottery_next, self._handle], data, folder, settings)

    def control(
        self,
        kind: str,
        data: Any,
        *,
        folder: StrPath | None = None,
        **settings: Unpack[FitSettings],
    ) -> Round:
        """Trains the last round's "reinit" or "random_mask" control."""
        call = [lib.tn_lottery_control, self._handle, enum_number("tn_control", kind, "kind")]
        return self._train(call, data, folder, settings)

    def _train(
        self, call: list[Any], data: Any, folder: StrPath | None, settings: FitSettings
    ) -> Round:
        function, *leading = call
        out = ffi.new("const tn_round **")
        loader, validation = load_splits(self._model, data, self._seed, settings)
        loaders = [one._handle for one in (loader, validation) if one is not None]
        with changing(self._handle, self._training.pointer, *loaders):
            loader._drop_unfinished_epoch()
            with fit_options(self._model, validation, settings) as fit:
                how = Struct("tn_round_options", trainer=self._training, fit=fit, folder=folder)
                check(function(*leading, loader._handle, how.pointer, out))
            finished: Round = read(Round, out[0], model=self._model._adopt(out[0].model))
        return finished


def find_tickets(
    model: Model,
    data: Any,
    rounds: int,
    *,
    rate: float | None = None,
    output_rate: float | None = None,
    scope: str = "layer",
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    embeddings: bool = False,
    rewind: str | None = None,
    rewind_step: int | None = None,
    control: str | None = None,
    tickets: StrPath | None = None,
    seed: int = 0,
    **settings: Unpack[TuningSettings],
) -> Result:
    """All the rounds at once, as `thinnet lottery` runs them, into the folder `output`."""
    chosen = Pruning(scope=scope, include=include, exclude=exclude, embeddings=embeddings)
    options = Struct(
        "tn_lottery_options",
        rate=rate,
        output_rate=output_rate,
        selection=chosen._options(model),
        rewind=rewind,
        rewind_step=rewind_step,
        seed=seed,
    )
    method = Struct(
        "tn_lottery_method",
        lottery=options,
        rounds=rounds,
        with_controls=control is not None,
        control=control,
        tickets=tickets,
    )
    return tune(lib.tn_job_lottery, model, method, data, seed, settings, plain_result)
