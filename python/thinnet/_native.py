"""Calls into the C library: how handles are shared among threads and freed, and how exceptions
cross it.

Every call through `lib` first claims the handles among its arguments and in its option structs. It
needs them alone unless MODES says otherwise. Memory that the library lends lasts only as long as a
claim, so code that reads it, or makes several calls that belong together, stands in a `reading` or
`changing` block.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterable
from functools import cache
from time import monotonic
from typing import Any

from . import errors
from ._claims import (
    CHANGE,
    KEEP,
    READ,
    Claim,
    Resource,
    callback_starts,
    free_garbage,
    garbage,
    is_claimed,
)
from ._library import ffi as ffi
from ._library import lib as unguarded

# The other handles never change, or never leave the call that made them.
CLAIMED_KINDS = {
    f"tn_{k}" for k in ("context", "model", "dataset", "loader", "trainer", "lottery", "job")
}
MODES: dict[str, int | None] = {
    "tn_context_ranks": None,
    "tn_context_threads": None,
    "tn_job_get_result": None,
    "tn_model_run": READ,
    "tn_model_input_count": READ,
    "tn_model_input": READ,
    "tn_model_output_count": READ,
    "tn_model_output": READ,
    "tn_model_main_output": READ,
    "tn_model_parameter_count": READ,
    "tn_model_parameter": READ,
    "tn_model_find_parameter": READ,
    "tn_model_metadata": READ,
    "tn_model_supply_inputs": READ,
    "tn_model_supplies_input": READ,
    "tn_dataset_open": READ,
    "tn_dataset_open_unlabelled": READ,
    "tn_dataset_new_tables": READ,
    "tn_classes_new": READ,
    "tn_columns_new": READ,
    "tn_preprocess_new": READ,
    "tn_loader_try_for_inference": READ,
}

# By the handle's address.
resources: dict[Any, Resource] = {}


@cache
def paths_to_handles(ctype: Any) -> list[tuple[str, ...]]:
    """The chains of fields that lead from a value of this type to a handle."""
    if ctype.kind != "pointer" or ctype.item.kind != "struct":
        return []
    if ctype.item.cname.removeprefix("struct ") in CLAIMED_KINDS:
        return [()]
    fields = ctype.item.fields or ()
    return [(name, *rest) for name, field in fields for rest in paths_to_handles(field.type)]


def resources_in(arguments: Iterable[Any]) -> set[Resource]:
    found = set()
    for argument in arguments:
        if isinstance(argument, ffi.CData):
            for path in paths_to_handles(ffi.typeof(argument)):
                pointer = argument
                for name in path:
                    pointer = pointer and getattr(pointer, name)
                if resource := resources.get(pointer):
                    found.add(resource)
    return found


def reading(*handles: Any) -> Claim:
    return Claim(READ, resources_in(handles))


def changing(*handles: Any) -> Claim:
    """Takes pointers to option structs too."""
    return Claim(CHANGE, resources_in(handles))


def keeping(*handles: Any) -> Claim:
    return Claim(KEEP, resources_in(handles))


def guarded(name: str) -> Any:
    """The library's constant, or its function with a claim around each call."""
    function, mode = getattr(unguarded, name), MODES.get(name, CHANGE)
    if not callable(function) or mode is None or name.endswith("_init"):
        return function
    signature = ffi.typeof(function)
    paths = [paths_to_handles(ctype) for ctype in signature.args]
    takes_one_handle = paths[:1] == [[()]] and not any(paths[1:])
    lends = signature.result.kind == "pointer"

    def call(*arguments: Any) -> Any:
        if takes_one_handle:  # The usual case, made quick.
            resource = resources.get(arguments[0])
            needed = {resource} if resource else set()
        else:
            needed = resources_in(arguments)
        if not needed or is_claimed(mode, needed):
            return function(*arguments)
        assert not lends, f"what {name}() lends may be read only inside a claim"
        with Claim(mode, needed):
            return function(*arguments)

    return call if any(paths) else function


class Library:
    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := guarded(name))
        return found


lib: Any = Library()

ERRORS: dict[int, type[errors.Error]] = {
    lib.TN_ERROR_ARGUMENT: errors.ArgumentError,
    lib.TN_ERROR_IO: errors.FileError,
    lib.TN_ERROR_FORMAT: errors.FormatError,
    lib.TN_ERROR_UNSUPPORTED: errors.UnsupportedError,
    lib.TN_ERROR_MISMATCH: errors.MismatchError,
    lib.TN_ERROR_MEMORY: errors.OutOfMemoryError,
    lib.TN_ERROR_NUMERIC: errors.NumericError,
    lib.TN_ERROR_DEVICE: errors.DeviceError,
}

StrPath = str | os.PathLike[str]


class Pending(threading.local):
    """What a callback raised, until the library has returned."""

    exception: BaseException | None = None


def immortal(thing: Any) -> Any:
    """Keeps it out of the garbage that a module's globals become when the interpreter exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


pending = Pending()
# Python finalizes a garbage cycle in any order, so a handle's parents are held from outside.
parents: dict[Any, tuple[Any, ...]] = immortal({})


def encode(words: StrPath) -> bytes:
    encoded = os.fsencode(words)
    if b"\0" in encoded:
        raise errors.ArgumentError(f"{words!r} has a null character")
    return encoded


def decode(pointer: Any) -> str:
    return os.fsdecode(ffi.string(pointer)) if pointer else ""


def check(status: int) -> None:
    raised, pending.exception = pending.exception, None
    if raised is not None:
        raise raised
    if status != lib.TN_OK:
        raise ERRORS.get(status, errors.Error)(decode(lib.tn_last_error()))


def with_their_uses(arguments: Iterable[Any]) -> set[Resource]:
    return changing(*arguments).needs()


def register(kind: str, pointer: Any, arguments: Iterable[Any]) -> None:
    """A context is claimed only as a rank among others, whose calls must not overlap. Of the other
    handles, only trainers and jobs go on using a model that they were made with."""
    if kind == "tn_context" and unguarded.tn_context_ranks(pointer).count == 1:
        return
    uses = with_their_uses(arguments)
    if kind not in ("tn_trainer", "tn_job"):
        uses = {resource for resource in uses if resource.kind != "model"}
    resources[pointer] = Resource(kind.removeprefix("tn_"), uses)


def keep_using(handle: Any, options: Any) -> None:
    """From now on, a claim on the handle takes in those that the options name."""
    resources[handle].uses |= with_their_uses([options])


def create(
    kind: str, constructor: Callable[..., int], *arguments: Any, keep: Iterable[Any] = ()
) -> Any:
    """A handle that frees itself, before any handle among `arguments` and anything in `keep`."""
    out = ffi.new(f"{kind} **")
    status = constructor(out, *arguments)
    pointer, release, held, known = out[0], getattr(unguarded, f"{kind}_free"), parents, resources

    def free_now() -> None:
        known.pop(pointer, None)
        release(pointer)
        del held[out]

    def free(_pointer: Any) -> None:
        if pointer in known:
            garbage[free_now] = known[pointer]
            free_garbage()
        else:
            free_now()

    held[out] = (*(argument for argument in arguments if isinstance(argument, ffi.CData)), *keep)
    handle = ffi.gc(pointer, free)
    if pointer and kind in CLAIMED_KINDS:
        register(kind, pointer, arguments)
    check(status)
    return handle


def callback(kind: str | Any, function: Callable[..., int | None]) -> Any:
    """A C function that calls `function` without the payload. An exception, Ctrl-C included,
    cancels the library's call and is raised again from there."""
    ctype = ffi.typeof(kind) if isinstance(kind, str) else kind
    has_status = ctype.result.kind != "void"

    def call(*arguments: Any) -> int | None:
        if has_status and pending.exception is not None:
            return int(lib.TN_CANCELLED)
        thread = threading.get_ident()
        is_outermost = thread not in callback_starts
        try:
            callback_starts.setdefault(thread, monotonic())
            status = function(*arguments[:-1])
        finally:
            if is_outermost:
                callback_starts.pop(thread, None)
        return (status or lib.TN_OK) if has_status else None

    def keep(_kind: object, exception: BaseException, traceback: Any) -> None:
        pending.exception = pending.exception or exception.with_traceback(traceback)

    return ffi.callback(ctype, call, lib.TN_CANCELLED if has_status else None, keep)
