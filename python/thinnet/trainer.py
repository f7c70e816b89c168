"""Training, a step at a time or with `fit`."""

from threading import get_ident
from typing import Any

import numpy as np
from typing_extensions import Unpack

from ._jobs import check_keywords, result_fields, run_job
from ._loading import as_loader
from ._native import (
    StrPath,
    changing,
    check,
    create,
    encode,
    ffi,
    keep_using,
    lib,
    reading,
)
from ._network import Parameter
from ._structs import Struct, read
from ._tensors import Floats, as_array, floats_for, pointer_to
from ._tuning import trainer_options
from .data import Loader
from .errors import ArgumentError, BusyError, MismatchError
from .losses import LossLike, loss_options
from .model import Model, PruningSchedule
from .optimizers import Optimizer, OptimizerLike, optimizer_options
from .pruning import Pruning, as_pruning
from .records import FitResult, Metrics, TrainerState
from .settings import JobSettings


class Trainer:
    """A model's losses, optimizer, schedules, logs and step counter.

    A batch is (x, y), (x1, x2, y) or a mapping from input names and "y", of anything that NumPy can
    read. `steps` is the run's length, for schedules that fit themselves to it; `fit` sets it.
    """

    def __init__(
        self,
        model: Model,
        optimizer: OptimizerLike = None,
        loss: LossLike = None,
        *,
        steps: int | None = None,
        seed: int = 0,
        dropout: bool = True,
        freeze_statistics: bool = False,
        log_dir: StrPath | None = None,
        log_gradients: bool = False,
        log_every: int | None = None,
    ) -> None:
        options = trainer_options(
            optimizer,
            loss,
            steps=steps,
            seed=seed,
            dropout=dropout,
            freeze_statistics=freeze_statistics,
            log_dir=log_dir,
            log_gradients=log_gradients,
            log_every=log_every,
        )
        self.model, self._seed = model, seed
        self._teachers = options.models()  # They must outlive it, also in a cycle of garbage.
        self._handle = create(
            "tn_trainer", lib.tn_trainer_new, model._handle, options.pointer, keep=[self._teachers]
        )
        self._kept = [options]  # The callbacks that the library points to.
        self._followed: PruningSchedule | None = None
        self._forward_thread = 0  # Of the last forward pass.
        self._awaiting_backward: set[int] = set()  # Threads.
        self._follow_schedule()

    def _follow_schedule(self) -> None:
        """prune_low_magnitude() may come before or after the trainer is made."""
        if (schedule := self.model._schedule) and schedule is not self._followed:
            with changing(self._handle):
                if schedule is not self._followed:  # Another thread may have come first.
                    self._set(lib.tn_trainer_prune, schedule._options(self.model))
                    self._followed = schedule

    def _set(self, function: Any, options: Struct) -> None:
        self._kept.append(options)
        self._teachers += options.models()
        with changing(self._handle, options.pointer):
            check(function(self._handle, options.pointer))
            keep_using(self._handle, options.pointer)

    def _number(self, function: Any, *arguments: Any) -> float:
        out = ffi.new("double *")
        check(function(self._handle, *arguments, out))
        return float(out[0])

    @property
    def state(self) -> TrainerState:
        with changing(self._handle):
            state: TrainerState = read(TrainerState, lib.tn_trainer_get_state(self._handle))
        return state

    def prune(self, pruning: Pruning | float) -> None:
        """Attaches a schedule, which then advances however the loop is driven."""
        self._set(lib.tn_trainer_prune, as_pruning(pruning)._options(self.model))
        self._followed = self.model._schedule

    def add_loss(self, loss: LossLike) -> None:
        self._set(lib.tn_trainer_add_loss, loss_options(loss))

    def set_optimizer(self, optimizer: Optimizer | str) -> None:
        self._set(lib.tn_trainer_set_optimizer, optimizer_options(optimizer))

    def reset_optimizer(self) -> None:
        check(lib.tn_trainer_reset_optimizer(self._handle))

    def set_run(self, steps: int) -> None:
        """Makes the next `steps` steps a run, over which the rate's schedule starts again."""
        check(lib.tn_trainer_set_run(self._handle, steps))

    def fit(self, data: Any, **settings: Unpack[JobSettings]) -> FitResult:
        """Trains on a Dataset, a path, a tuple of whole arrays, or anything that yields batches,
        as `thinnet train` does."""
        check_keywords(settings, JobSettings)
        if settings.get("epochs") == 0 or settings.get("steps") == 0:
            raise ArgumentError("epochs and steps must be at least 1")
        self._follow_schedule()

        def collect(done: Any) -> FitResult:
            result: FitResult = read(FitResult, done.fit, **result_fields(done))
            return result

        return run_job(lib.tn_job_fit, [self._handle], self.model, data, settings, collect)

    def step(self, batch: Any) -> float:
        """Forward, backward and update. Gives the loss."""
        self._follow_schedule()
        fed = self.model._feed(batch)
        return self._number(lib.tn_trainer_step, fed.handle)

    def forward(self, batch: Any) -> float:
        self._follow_schedule()
        fed = self.model._feed(batch)
        with changing(self._handle):
            self._forward_thread = get_ident()
            self._awaiting_backward.add(self._forward_thread)
            return self._number(lib.tn_trainer_forward, fed.handle)

    def backward(self) -> None:
        """Until the next update, gradients are the mean over all the batches that came here."""
        with changing(self._handle):
            if get_ident() in self._awaiting_backward - {self._forward_thread}:
                raise BusyError(
                    "another thread's forward() came between this thread's forward() and "
                    "backward(); use step(), which does both at once"
                )
            self._awaiting_backward.discard(self._forward_thread)
            check(lib.tn_trainer_backward(self._handle))

    def update(self) -> None:
        check(lib.tn_trainer_update(self._handle))

    def _shape_of(self, name: str) -> tuple[int, ...]:
        with reading(self.model._handle):
            if not lib.tn_model_find_parameter(self.model._handle, encode(name)):
                raise MismatchError(f'the model has no parameter "{name}"')
            return Parameter(self.model, name).shape

    def gradient(self, name: str) -> Floats:
        out = np.empty(self._shape_of(name), np.float32)
        check(lib.tn_trainer_get_gradient(self._handle, encode(name), pointer_to(out), out.size))
        return out

    def set_gradient(self, name: str, gradient: Any) -> None:
        new = floats_for(gradient, name, self._shape_of(name))
        check(lib.tn_trainer_set_gradient(self._handle, encode(name), pointer_to(new), new.size))

    def gradients(self) -> dict[str, Floats]:
        """Those of all the parameters that have one."""
        with changing(self._handle):
            names = self.model.parameters
            reached = (
                name for name in names if lib.tn_trainer_has_gradient(self._handle, encode(name))
            )
            return {name: self.gradient(name) for name in reached}

    def clip_gradients(self, max_norm: float) -> float:
        """Gives the norm from before."""
        return self._number(lib.tn_trainer_clip_gradients, max_norm)

    def clear_gradients(self) -> None:
        check(lib.tn_trainer_clear_gradients(self._handle))

    def accumulate(self, data: Any, *, batch: int | None = None) -> float:
        """Sets the gradients to their mean over an epoch, and changes no weight or statistic."""
        loader = as_loader(self.model, data, "train", batch=batch, seed=self._seed)
        return self._number(lib.tn_trainer_accumulate, loader._handle)

    def evaluate(self, data: Any, *, batch: int | None = None) -> Metrics:
        """As `thinnet.evaluate`, with this trainer's losses."""
        loader, out = as_loader(self.model, data, None, batch=batch), ffi.new("tn_metrics *")
        check(lib.tn_trainer_evaluate(self._handle, loader._handle, out))
        metrics: Metrics = read(Metrics, out)
        return metrics

    def log_scalar(self, tag: str, value: float) -> None:
        check(lib.tn_trainer_log_scalar(self._handle, encode(tag), value))

    def log_histogram(self, tag: str, values: Any) -> None:
        flat = as_array(values).astype(np.float32, copy=False)
        check(lib.tn_trainer_log_histogram(self._handle, encode(tag), pointer_to(flat), flat.size))

    def save_checkpoint(self, path: StrPath, loader: Loader | None = None) -> None:
        place = ffi.NULL if loader is None else loader._handle
        check(lib.tn_checkpoint_save(self._handle, place, encode(path)))

    def load_checkpoint(self, path: StrPath, loader: Loader | None = None) -> None:
        """All must be set up as it was for the run that saved it."""
        place = ffi.NULL if loader is None else loader._handle
        with changing(self._handle, place):
            check(lib.tn_checkpoint_load(self._handle, place, encode(path)))
            if loader is not None:
                loader._is_partway = False
