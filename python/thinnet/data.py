"""Data sets, and the loaders that turn them into batches."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ._frames import as_table, holds_words, is_frame, is_named_column, label_heading
from ._native import (
    StrPath,
    changing,
    check,
    create,
    decode,
    encode,
    ffi,
    lib,
    resources,
)
from ._structs import Struct, enum_number, enum_words
from ._tensors import TARGET, Array, NativeBatch, as_array, copy_batch, name_parts
from ._texts import Texts, is_texts, text_options
from .context import Context, default_context
from .errors import ArgumentError, BusyError, refuse_unused
from .model import Model

Columns = str | int | Sequence[str | int]


def column_options(label: str | int | None, ignore: Columns | None) -> dict[str, Any]:
    ignored = [ignore] if isinstance(ignore, str | int) else list(() if ignore is None else ignore)
    return {
        "label_column": None if label is None else str(label),
        "ignored_columns": [str(column) for column in ignored],
        "ignored_column_count": len(ignored),
    }


class Dataset:
    """Samples in up to three splits: "train", "validation" and "test".

    `source` is a path, as the command line's --data takes, or arrays whose first axis counts
    samples: x, (x, y), or a mapping from the model's input names and "y", or from "x_train",
    "y_test" and so on. The other arguments are single splits in the same form. Arrays are not
    copied. x may be a pandas DataFrame, whose columns go by their names, as a CSV's do: `label`
    and `ignore` name some of them. Beside a frame or rows of numbers, y may hold words.

    x may also be a list of three or more arrays, which are one sample each and may differ in shape.

    x may also be a list of strings, or of pairs of them. Text, in files too, goes through the
    `tokenizer`, a tokenizer.json, which by default is the one beside the `model`. It is cut to
    what that model takes, or to `most_tokens`.
    """

    def __init__(
        self,
        source: Any = None,
        *,
        train: Any = None,
        validation: Any = None,
        test: Any = None,
        label: str | int | None = None,
        ignore: Columns | None = None,
        model: Model | None = None,
        tokenizer: StrPath | None = None,
        most_tokens: int | None = None,
        context: Context | None = None,
    ) -> None:
        self.context = context or default_context()
        reading = column_options(label, ignore) | text_options(model, tokenizer, most_tokens)
        given = [part for part in (source, train, validation, test) if part is not None]
        if all(isinstance(part, str | os.PathLike) for part in given):
            options = Struct(
                "tn_dataset_options",
                train_path=train,
                validation_path=validation,
                test_path=test,
                **reading,
            )
            path = ffi.NULL if source is None else encode(source)
            self._handle = create(
                "tn_dataset", lib.tn_dataset_open, self.context._handle, path, options.pointer
            )
            return
        if train is not None:
            refuse_unused("beside the arrays of `train`", source=source)
        splits = [parts_of(s) for s in (source if train is None else train, validation, test)]
        if any(is_frame(parts.get("x")) or is_table_with_words(parts) for parts in splits):
            self._handle = self._of_tables(splits, reading)
            return
        refuse_unused("on arrays", label=label, ignore=ignore, tokenizer=tokenizer)
        self._arrays = [native_batch(parts) for parts in splits]
        handles = (split.handle if split else ffi.NULL for split in self._arrays)
        self._handle = create("tn_dataset", lib.tn_dataset_new, self.context._handle, *handles)

    def _of_tables(self, splits: list[dict[str, Any]], columns: dict[str, Any]) -> Any:
        frames = [parts.pop("x", None) for parts in splits]
        labels: list[Any] = [None] * len(splits)
        if columns["label_column"] is None and all(map(is_label_column, frames, splits)):
            labels = [parts.pop(TARGET, None) for parts in splits]
            first, label = next(
                pair for pair in zip(frames, labels, strict=True) if pair[1] is not None
            )
            columns["label_column"] = label_heading(first, label) or str(first.shape[1])
        self._arrays = [native_batch(parts) for parts in splits]
        tables = [
            None if frame is None else as_table(frame, label, targets.handle if targets else None)
            for frame, label, targets in zip(frames, labels, self._arrays, strict=True)
        ]
        options = Struct("tn_dataset_options", **columns)
        pointers = (struct.pointer if struct else ffi.NULL for struct in [*tables, options])
        return create("tn_dataset", lib.tn_dataset_new_tables, self.context._handle, *pointers)

    def count(self, split: str = "train") -> int:
        """The samples of a split; 0 if there is no such split."""
        return int(
            lib.tn_dataset_sample_count(self._handle, enum_number("tn_split", split, "split"))
        )

    @property
    def classes(self) -> list[str]:
        """Folder names or label words; empty if the labels are numbers."""
        with changing(self._handle):
            found = lib.tn_dataset_classes(self._handle)
            return [decode(found.names[i]) for i in range(found.count)]

    def cut_validation(self, share: float = 0.1, *, seed: int = 0) -> None:
        """Moves a random share of the training samples into a validation split, if it has none."""
        check(lib.tn_dataset_cut_validation(self._handle, share, seed))

    def loader(
        self,
        model: Model,
        split: str = "train",
        *,
        batch: int | None = None,
        shuffle: bool | None = None,
        drop_last: bool = False,
        flip: bool = False,
        random_crop: bool = False,
        seed: int = 0,
        input_shape: Sequence[int] | None = None,
        without_labels: bool = False,
        float64_targets: bool = False,
        unpadded: bool = False,
        trims_padding: bool = False,
    ) -> "Loader":
        """Batches for the model, with its preprocessing. Only "train" is shuffled by default."""
        options = Struct(
            "tn_loader_options",
            split=split,
            batch=batch,
            shuffle=split == "train" if shuffle is None else shuffle,
            drop_last=drop_last,
            flip=flip,
            random_crop=random_crop,
            seed=seed,
            input_shape=input_shape,
            without_labels=without_labels,
            float64_targets=float64_targets,
            unpadded=unpadded,
            trims_padding=trims_padding,
        )
        handle = create(
            "tn_loader", lib.tn_loader_new, self._handle, model._handle, options.pointer
        )
        return Loader(handle, self)

    def _scoring_split(self) -> str:
        return enum_words(ffi.typeof("tn_split"))[lib.tn_dataset_eval_split(self._handle)]


def parts_of(split: Any) -> dict[str, Any]:
    if isinstance(split, str | os.PathLike):
        raise ArgumentError("the splits of a data set must be all paths or all arrays")
    if is_texts(split):
        return {"x": Texts(split)}
    if isinstance(split, tuple) and len(split) == 2 and is_texts(split[0]):
        labels = split[1]
        return {"x": Texts(split[0]), TARGET: np.array(labels) if type(labels) is list else labels}
    samples, *labels = split if isinstance(split, tuple) and len(split) == 2 else (split,)
    if is_array_list(samples) and len(samples) > 2:  # Two are the inputs and their labels.
        return numbered(samples) | dict(zip([TARGET], labels, strict=False))
    return {} if split is None else name_parts(split, ["x"])


def is_array_list(data: Any) -> bool:
    return isinstance(data, list) and bool(data) and all(getattr(x, "ndim", 0) for x in data)


def numbered(samples: list[Any]) -> dict[str, Any]:
    """Under the names by which the library knows arrays for one sample each."""
    if len(samples) == 1:
        return {"x": as_array(samples[0])[None]}
    return {f"arr_{i}": sample for i, sample in enumerate(samples)}


def is_label_column(frame: Any, parts: dict[str, Any]) -> bool:
    """Whether a split's labels can join its frame, where they keep their name and may be words."""
    labels: Any = parts.get(TARGET)
    if is_frame(frame) and (is_named_column(labels) or holds_words(labels)):
        return label_heading(frame, labels) not in frame.columns
    return frame is None or is_table_with_words(parts | {"x": frame})


def is_table_with_words(parts: dict[str, Any]) -> bool:
    """Bytes are pixels, which a table would leave unscaled."""
    x = parts.get("x")
    is_rows = isinstance(x, np.ndarray) and x.ndim == 2 and x.dtype != np.uint8
    return is_rows and holds_words(parts.get(TARGET))


def native_batch(parts: dict[str, Any]) -> NativeBatch | None:
    return NativeBatch({name: as_array(x) for name, x in parts.items()}) if parts else None


class Loader:
    """Each iteration gives one epoch of batches, as mappings from names to arrays."""

    def __init__(self, _handle: Any, _source: object) -> None:
        self._handle, self._source = _handle, _source
        self._is_partway = False  # Through an iteration, and not by a checkpoint or `fit`.

    def __len__(self) -> int:
        return int(lib.tn_loader_batch_count(self._handle))

    @property
    def has_labels(self) -> bool:
        return bool(lib.tn_loader_has_labels(self._handle))

    @property
    def label(self) -> str | None:
        """The column or the array that the labels come from."""
        with changing(self._handle):
            name = lib.tn_loader_label_name(self._handle)
            return decode(name) if name else None

    @property
    def skipped(self) -> int:
        """How many incomplete rows, and different unreadable photos so far, were left out."""
        return int(lib.tn_loader_skipped_count(self._handle))

    def _incomplete_rows(self) -> list[int]:
        count = ffi.new("size_t *")
        with changing(self._handle):
            places = lib.tn_loader_incomplete_rows(self._handle, count)
            return ffi.unpack(places, count[0]) if places else []

    def _next(self, next_batch: Any) -> Any:
        """A tn_batch that lasts until the loader moves again, or None after an epoch's last."""
        batch = ffi.new("const tn_batch **")
        if (status := next_batch(self._handle, batch)) == lib.TN_END:
            return None
        check(status)
        return batch[0]

    def _position(self) -> tuple[int, int]:
        epoch, batch = ffi.new("uint64_t *"), ffi.new("size_t *")
        lib.tn_loader_position(self._handle, epoch, batch)
        return epoch[0], batch[0]

    def _seek(self, epoch: int, batch: int) -> None:
        check(lib.tn_loader_seek(self._handle, epoch, batch))

    def _drop_unfinished_epoch(self) -> None:
        if self._is_partway:
            self._seek(self._position()[0] + 1, 0)
        self._is_partway = False

    def __iter__(self) -> Iterator[dict[str, Array]]:
        """A whole epoch, or the rest of the one in which a checkpoint or `fit` left off."""
        resource, left_at, handovers = resources[self._handle], None, 0
        while True:
            with changing(self._handle):
                if left_at is None:
                    self._drop_unfinished_epoch()
                    self._is_partway = True
                elif resource.handovers != handovers and self._position() != left_at:
                    raise BusyError(
                        "another thread has moved the loader in the middle of this epoch; "
                        "give each thread a loader of its own"
                    )
                if (batch := self._next(lib.tn_loader_next)) is None:
                    self._is_partway = False
                    return
                arrays = copy_batch(batch)
                left_at, handovers = self._position(), resource.handovers
            yield arrays
