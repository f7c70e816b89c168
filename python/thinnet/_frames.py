"""Hands the columns of a pandas DataFrame to the library, with their names."""

from typing import Any

import numpy as np

from ._native import create, decode, ffi, lib, reading
from ._structs import Struct
from .errors import MismatchError


def is_frame(thing: Any) -> bool:
    """One whose columns are only numbered is as good as an array."""
    names = getattr(thing, "columns", ()) if hasattr(thing, "items") else ()
    return any(isinstance(name, str) for name in names)


def has_columns(thing: Any, names: list[str]) -> bool:
    return is_frame(thing) and all(name in thing.columns for name in names)


def is_named_column(thing: Any) -> bool:
    return hasattr(thing, "factorize") and isinstance(getattr(thing, "name", None), str)


def holds_words(thing: Any) -> bool:
    """Whether it is one column, and not of a type for numbers."""
    return getattr(getattr(thing, "dtype", None), "kind", "") in ("O", "U") and thing.ndim == 1


def factorize(column: Any) -> tuple[Any, Any]:
    if hasattr(column, "factorize"):
        codes, found = column.factorize()
    else:
        found, codes = np.unique(np.asarray(column, str), return_inverse=True)
    return codes, found


def column_fields(heading: Any, column: Any) -> dict[str, Any]:
    if hasattr(column, "infer_objects"):
        column = column.infer_objects()
    elif isinstance(column, np.ndarray) and column.dtype == object:
        column = np.array(column.tolist())
    cells, words = np.asarray(column), []
    if cells.dtype.kind not in "biuf":
        codes, found = factorize(column)
        cells, words = np.where(codes < 0, np.nan, codes), [str(word) for word in found]
    return {
        "heading": heading if heading is None else str(heading),
        "cells": ffi.from_buffer("double[]", np.ascontiguousarray(cells, np.float64)),
        "words": words,
        "word_count": len(words),
    }


def label_heading(samples: Any, label: Any) -> str | None:
    """Rows of numbers have no headings."""
    if not is_frame(samples):
        return None
    return str(label.name) if is_named_column(label) else "label"


def as_table(samples: Any, label: Any, targets: Any) -> Struct:
    """A tn_table of a frame, or of rows of numbers. The labels may come as one more column, or as a
    tn_batch."""
    if is_frame(samples):
        columns = [column_fields(heading, column) for heading, column in samples.items()]
    else:
        columns = [column_fields(None, column) for column in np.asarray(samples, np.float64).T]
    if label is not None:
        if len(label) != len(samples):
            raise MismatchError(f"there are {len(label)} labels for {len(samples)} rows")
        columns.append(column_fields(label_heading(samples, label), label))
    return Struct(
        "tn_table",
        columns=columns,
        column_count=len(columns),
        row_count=len(samples),
        targets=targets,
    )


def in_stored_order(frame: Any, model: Any) -> Any:
    """The columns that the tn_model was trained on, if it stores any."""
    with reading(model):
        stored = create("tn_classes", lib.tn_columns_new, model)
        names = [decode(stored.names[i]) for i in range(stored.count)]
    missing = [name for name in names if name not in frame.columns]
    if len(missing) == len(names):
        return frame
    if missing:
        raise MismatchError(f'there is no column "{missing[0]}", which the model takes')
    return frame[names]
