"""Running a model on a whole data set."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ._frames import is_frame
from ._loading import as_dataset, as_loader
from ._native import (
    StrPath,
    changing,
    create,
    encode,
    ffi,
    keeping,
    lib,
)
from ._structs import Struct
from ._tensors import Array
from ._texts import is_texts, text_options
from .data import Columns, Dataset, Loader, column_options
from .errors import MismatchError, refuse_unused
from .model import Model


def open_inputs(
    model: Model, files: Sequence[StrPath], ignore: Columns | None, tokenizer: StrPath | None
) -> Dataset:
    paths = [ffi.new("char[]", encode(file)) for file in files]
    options = Struct(
        "tn_dataset_options", **column_options(None, ignore), **text_options(model, tokenizer, None)
    )
    arguments = model.context._handle, paths, len(paths), options.pointer
    dataset = Dataset.__new__(Dataset)
    dataset.context = model.context
    dataset._handle = create("tn_dataset", lib.tn_dataset_open_unlabelled, *arguments)
    return dataset


def is_paths(model: Model, data: Any) -> bool:
    """For a model that takes whole numbers, strings are text unless all of them name files."""
    if not (
        isinstance(data, list) and data and all(isinstance(x, str | os.PathLike) for x in data)
    ):
        return False
    may_be_text = is_texts(data) and any(port.dtype in ("int32", "int64") for port in model.inputs)
    return not may_be_text or all(map(os.path.isfile, data))


def join_rows(parts: list[Array], pads: bool) -> Array:
    """With `pads`, the rows of shorter sequences and smaller samples end in zeros."""
    if pads:
        longest = np.max([part.shape for part in parts], axis=0)
        parts = [np.pad(x, [(0, 0), *((0, n) for n in (longest - x.shape)[1:])]) for x in parts]
    return np.concatenate(parts)


def input_loader(
    model: Model, data: Any, batch: int | None, ignore: Columns | None, tokenizer: StrPath | None
) -> Loader:
    if isinstance(data, str | os.PathLike):
        # What does not fit as inputs alone may do so as a data set, without its labels.
        with contextlib.suppress(MismatchError):
            return input_loader(model, [Path(data)], batch, ignore, tokenizer)
    if is_paths(model, data):
        data = open_inputs(model, data, ignore, tokenizer)
    elif isinstance(data, str | os.PathLike) or is_frame(data):
        data = Dataset(data, ignore=ignore, model=model, tokenizer=tokenizer, context=model.context)
    else:
        refuse_unused("unless the data is a path or a DataFrame", ignore=ignore)
        data = as_dataset(model, data, tokenizer) or data
    if isinstance(dataset := data, Dataset):
        options = Struct("tn_job_options", batch=batch)
        arguments = dataset._handle, model._handle, options.pointer
        handle = create("tn_loader", lib.tn_loader_try_for_inference, *arguments)
        if not handle:  # There is preprocessing to store, which needs the model alone.
            handle = create("tn_loader", lib.tn_loader_new_for_inference, *arguments)
        return Loader(handle, dataset)
    return as_loader(model, data, None, batch=batch)


def predict(
    model: Model,
    data: Any,
    *,
    batch: int | None = None,
    ignore: Columns | None = None,
    tokenizer: StrPath | None = None,
) -> Array:
    """The main output for every sample, in order. Paths, one or a list, need hold no labels.

    A table's row that lacks an input keeps its place, with NaN, or -1 in an integer output.
    An output whose size follows that of the sample is padded with zeros to the largest.
    """
    loader = input_loader(model, data, batch, ignore, tokenizer)
    callers_own = [loader._handle] if loader is data else []
    with changing(*callers_own), keeping(model._handle):
        epoch, place = loader._position()
        loader._seek(epoch, 0)
        try:
            parts, output = [], model.main_output.name
            while (part := loader._next(lib.tn_loader_next_whole)) is not None:
                parts.append(model._run(part)[output])
        finally:
            loader._seek(epoch, place)
    found = join_rows(parts, lib.tn_loader_has_unequal_sizes(loader._handle))
    if gaps := loader._incomplete_rows():
        blank = np.array(np.nan if found.dtype.kind == "f" else -1).astype(found.dtype)
        found = np.insert(found, gaps - np.arange(len(gaps)), blank, axis=0)
    return found
