"""Makes a Loader of whatever is given as data."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ._frames import has_columns, is_frame
from ._native import StrPath, check, create, lib
from ._structs import Struct
from ._tensors import Array, NativeBatch, name_parts
from ._texts import is_texts
from .data import Dataset, Loader, is_array_list, numbered
from .errors import ArgumentError, MismatchError, refuse_unused
from .model import Model


def count_batches(batches: Iterable[Any]) -> int | None:
    """None where they cannot be counted without using them up, or never end."""
    try:
        return len(batches)  # type: ignore[arg-type]
    except TypeError:
        is_endless = hasattr(batches, "cardinality") and batches.cardinality() == -1
        return None if is_endless or isinstance(batches, Iterator) else sum(1 for _ in batches)


class BatchSource:
    """Serves an iterable to the library, which asks for batches by their number."""

    def __init__(self, model: Model, batches: Iterable[Any], is_stream: bool) -> None:
        self.model, self.batches, self.is_stream = model, batches, is_stream
        rest = iter(batches)
        try:
            first = next(rest)
        except StopIteration:
            raise MismatchError("the data has no batches") from None
        self.current = self.complete(first)
        self.iterator: Iterator[Any] = itertools.chain([first], rest)
        self.place = (0, 0)

    def complete(self, batch: Any) -> NativeBatch:
        native = self.model._feed(batch)
        check(lib.tn_model_supply_inputs(self.model._handle, native.handle))
        return native

    def get(self, epoch: int, index: int, out: Any) -> None:
        if (epoch, index + 1) == self.place:  # A job looks at the first batch before it trains.
            out[0] = self.current.handle
            return
        if (epoch, index) != self.place and not self.is_stream:
            self.iterator = itertools.islice(self.batches, index, None)
        try:
            self.current = self.complete(next(self.iterator))
        except StopIteration:
            raise MismatchError(f"the data ended after {index} batches of an epoch") from None
        self.place = (epoch, index + 1)
        out[0] = self.current.handle


def sample_count(batch: NativeBatch) -> int:
    return next((len(array) for array in batch.arrays.values() if array.ndim), 1)


def first_batches(model: Model, batches: Iterable[Any], samples: int) -> list[dict[str, Array]]:
    kept = []
    for batch in map(model._feed, batches):
        kept.append({name: array.copy() for name, array in batch.arrays.items()})
        if (samples := samples - sample_count(batch)) <= 0:
            break
    return kept


def iterable_loader(model: Model, batches: Iterable[Any], stream_length: int | None) -> Loader:
    count = count_batches(batches)
    if count is None and stream_length is None:
        if not isinstance(batches, Iterator):
            raise ArgumentError("the data never ends, so give a number of steps")
        batches = list(batches)
        count = len(batches)
    source = BatchSource(model, batches, is_stream=count is None)
    table = Struct(
        "tn_custom_loader",
        batch_count=count or stream_length,
        batch=sample_count(source.current),
        get=source.get,
        is_stream=source.is_stream,
    )
    handle = create("tn_loader", lib.tn_loader_new_custom, model.context._handle, table.pointer)
    return Loader(handle, table)


def as_dataset(
    model: Model,
    data: Any,
    tokenizer: StrPath | None = None,
    input_shape: Sequence[int] | None = None,
) -> Dataset | None:
    """None for data that comes in batches."""
    if isinstance(data, Dataset):
        refuse_unused("on a Dataset, which is tokenized already", tokenizer=tokenizer)
        return data
    inputs = [port.name for port in model.inputs]
    if is_array_list(data) and all(x.ndim == len(model.inputs[0].shape) - 1 for x in data):
        data = numbered(data)  # Without a batch axis, they are samples and not batches.
    samples = data[0] if isinstance(data, tuple) and data else data
    may_hold_text = is_texts(samples) or (is_frame(samples) and takes_tokens(model))
    is_parts = isinstance(data, tuple) and len(inputs) > 1 and not may_hold_text
    if is_parts and not has_columns(samples, inputs):
        data = name_parts(data, inputs)
    is_whole = isinstance(data, str | os.PathLike | tuple | Mapping) or hasattr(data, "__array__")
    if not is_whole and not may_hold_text:
        refuse_unused("on data that comes in batches", tokenizer=tokenizer)
        return None
    most_tokens = input_shape[0] if input_shape and len(input_shape) == 1 else None
    return Dataset(
        data, model=model, tokenizer=tokenizer, most_tokens=most_tokens, context=model.context
    )


def takes_tokens(model: Model) -> bool:
    return any(lib.tn_model_supplies_input(model._handle, i) for i in range(len(model.inputs)))


def as_loader(
    model: Model,
    data: Any,
    split: str | None,
    *,
    batch: int | None = None,
    seed: int = 0,
    stream_length: int | None = None,
    samples: int | None = None,
) -> Loader:
    """`split` None is the one to report on. With `samples`, the first so many of an iterable are
    kept, for calls that read the same ones several times."""
    if dataset := as_dataset(model, data):
        chosen = split or dataset._scoring_split()
        return dataset.loader(model, chosen, batch=batch, shuffle=split == "train", seed=seed)
    if batch is not None:
        raise ArgumentError("batch has no effect on data that comes in batches already")
    if isinstance(data, Loader):
        return data
    if samples:
        data = first_batches(model, data, samples)
    return iterable_loader(model, data, stream_length)


def validation_loader(
    model: Model, data: Any, *, batch: int | None = None, shuffle: bool = False, seed: int = 0
) -> Loader:
    if dataset := as_dataset(model, data):
        split = "validation" if dataset.count("validation") else dataset._scoring_split()
        return dataset.loader(model, split, batch=batch, shuffle=shuffle, seed=seed)
    return as_loader(model, data, None)
