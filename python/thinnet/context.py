"""Where work runs and where the library's messages go."""

import atexit
import logging
import warnings
from functools import cache
from inspect import currentframe
from pathlib import Path
from traceback import walk_stack
from typing import Any

from ._library import PACKAGE
from ._native import callback, check, create, decode, ffi, immortal, lib
from ._structs import Struct
from .errors import ThinnetWarning

logger = logging.getLogger("thinnet")


def warn(message: str) -> None:
    """Blames the first line outside this package."""
    files = (Path(frame.f_code.co_filename).resolve() for frame, _ in walk_stack(currentframe()))
    level = next((i for i, file in enumerate(files) if file.parent != PACKAGE), 0)
    warnings.warn(message, ThinnetWarning, stacklevel=level + 1)


def log(level: int, message: Any) -> None:
    (warn if level == lib.TN_LOG_WARNING else logger.info)(decode(message))


def let_signals_through() -> None:
    """Python handles Ctrl-C only while Python code runs."""


LOG = immortal(callback("tn_log_callback", log))
POLL = immortal(callback("tn_poll_callback", let_signals_through))


class Context:
    """A number of threads; by default, one for each core.

    Under mpirun it joins the other ranks, unless `mpi` is False. All must then make the same calls.
    """

    def __init__(self, threads: int | None = None, *, mpi: bool = True) -> None:
        options = Struct("tn_context_options", threads=threads, log=LOG, poll=POLL, mpi=mpi)
        self._handle = create("tn_context", lib.tn_context_new, options.pointer)
        if self.ranks > 1:
            atexit.register(lib.tn_context_leave, self._handle, lib.TN_OK, ffi.NULL)

    @property
    def rank(self) -> int:
        return int(lib.tn_context_ranks(self._handle).rank)

    @property
    def ranks(self) -> int:
        return int(lib.tn_context_ranks(self._handle).count)

    def on_any_rank(self, truth: bool) -> bool:
        """For a decision, such as to stop, that all ranks must make alike."""
        status = lib.tn_context_agree(self._handle, lib.TN_END if truth else lib.TN_OK, b"")
        if status != lib.TN_END:
            check(status)
        return bool(status == lib.TN_END)

    @property
    def threads(self) -> int:
        return int(lib.tn_context_threads(self._handle))


@cache
def default_context() -> Context:
    return Context()
