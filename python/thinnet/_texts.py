"""Hands text to the library, and lends it the tokenizer."""

from typing import Any

import numpy as np

from ._native import StrPath, decode, ffi
from ._tokenizer import Sample, text_of, tokenize
from .errors import FormatError
from .model import Model


def text_options(
    model: Model | None, tokenizer: StrPath | None, most_tokens: int | None
) -> dict[str, Any]:
    """Fields of a tn_dataset_options."""
    kept: list[Any] = []

    def call(path: Any, texts: Any, pairs: Any, count: int, most: int, results: Any) -> None:
        samples: list[Sample] = []
        for i in range(count):
            text = text_of(ffi.string(texts[i]))
            samples.append((text, text_of(ffi.string(pairs[i]))) if pairs[i] else text)
        try:
            kept[:] = [ffi.from_buffer("int32_t[]", tokenize(decode(path), samples, most))]
        except ValueError as error:
            raise FormatError(str(error)) from None
        at = kept[0] + 0
        for i in range(count):
            results[i] = at[0], at + 1, at + 1 + at[0]
            at += 1 + 2 * at[0]

    return {
        "model": model and model._handle,
        "tokenizer": tokenizer,
        "tokenize": call,
        "most_tokens": most_tokens,
    }


def is_texts(thing: Any) -> bool:
    """Whether it is a list, an array or a column of strings, or of pairs of them."""
    if not (isinstance(thing, list) or getattr(thing, "shape", None)) or hasattr(thing, "columns"):
        return False
    if hasattr(thing, "dtype") and getattr(thing.dtype, "kind", "") not in ("O", "U", "T"):
        return False
    first = next(iter(thing), None)
    is_pair = isinstance(first, tuple | list | np.ndarray) and len(first) == 2
    return isinstance(first, str) or (is_pair and all(isinstance(x, str) for x in first))  # type: ignore[union-attr]


class Texts:
    """Strings or pairs of them, with as much of a DataFrame as `_frames` asks for."""

    def __init__(self, samples: Any) -> None:
        rows = [(sample,) if isinstance(sample, str) else sample for sample in samples]
        for i, row in enumerate(rows):
            is_alike = hasattr(row, "__len__") and len(row) == len(rows[0])
            if not is_alike or not all(isinstance(text, str) for text in row):
                kind = "a string" if len(rows[0]) == 1 else "a pair of strings"
                raise FormatError(f"sample {i} is not {kind}, as the first one is")
        self.columns = ["text", "text_pair"][: len(rows[0])]
        self.shape = len(rows), len(self.columns)
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def items(self) -> list[tuple[str, "TextColumn"]]:
        return [
            (name, TextColumn(row[i] for row in self.rows)) for i, name in enumerate(self.columns)
        ]


class TextColumn(list[str]):
    """NumPy's own strings would each take the room of the longest."""

    def __array__(self, *_arguments: Any, **_keywords: Any) -> Any:
        return np.array(list(self), object)

    def factorize(self) -> tuple[Any, list[str]]:
        return np.arange(len(self)), self
