"""Turns text into token ids with Hugging Face's `tokenizers`.

The native program runs this file as a script, so it imports nothing of the package.
"""

import importlib
import os
import sys
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

Sample = str | tuple[str, str]

# An encoding takes far more memory than its ids, so only so many are alive at once.
AT_ONCE = 1024


def encodings(path: str, samples: Sequence[Sample], most_tokens: int) -> Iterator[Any]:
    """A tokenizer.json has padding and truncation of its own, which give way to the library's."""
    tokenizers = importlib.import_module("tokenizers")
    tokenizer = tokenizers.Tokenizer.from_file(path)
    if hasattr(tokenizer, "compile"):  # From version 1 on.
        tokenizer.padding = None
        tokenizer.truncation = tokenizers.Truncation(most_tokens) if most_tokens else None
        tokenizer = tokenizer.compile()
    else:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if most_tokens:
            tokenizer.enable_truncation(most_tokens)
    for first in range(0, len(samples), AT_ONCE):
        yield from tokenizer.encode_batch(samples[first : first + AT_ONCE])


def tokenize(path: str, samples: Sequence[Sample], most_tokens: int) -> "array[int]":
    """For each sample its number of tokens, its ids and their types. Raises ValueError."""
    numbers = array("i")
    try:
        for encoding in encodings(path, samples, most_tokens):
            ids = encoding.ids
            numbers.extend([len(ids), *ids, *encoding.type_ids])
    except ImportError:
        raise ValueError("text needs the package tokenizers: pip install tokenizers") from None
    except Exception as error:  # It raises nothing narrower.
        raise ValueError(f"{path} does not work as a tokenizer.json: {error}") from None
    return numbers


def text_of(encoded: bytes) -> str:
    return encoded.decode(errors="replace")


def main() -> None:
    fields = iter(sys.stdin.buffer.read().split(b"\0")[:-1])
    path, most_tokens = os.fsdecode(next(fields)), int(next(fields))
    samples: list[Sample] = []
    for count in fields:
        text = text_of(next(fields))
        samples.append((text, text_of(next(fields))) if count == b"2" else text)
    try:
        sys.stdout.buffer.write(tokenize(path, samples, most_tokens))
    except ValueError as error:
        sys.exit(f"thinnet: {error}")


if __name__ == "__main__":
    main()
