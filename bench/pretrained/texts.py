"""The text that models are calibrated and judged on, and its tokens as JSON Lines."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

HELD_OUT_TEXTS = 1000
LONGEST_TEXT = 512  # In tokens, as BERT's table of positions allows.
WINDOW, HELD_OUT_WINDOWS = 512, 16

Item = TypeVar("Item")
Record = dict[str, Any]


@dataclass(frozen=True)
class Text:
    parts: tuple[str, ...]  # One, or a pair.
    label: int | None = None


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Evenly over the whole, as the files are sorted by their sources."""
    count = min(most, len(items))
    return [items[i * len(items) // count] for i in range(count)]


def lines_of(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines()


def reviews(folder: Path, held_out: bool) -> list[Text]:
    lines = lines_of(folder / ("sst2_dev.tsv" if held_out else "sst2_train.tsv"))[1:]
    return [Text((words,), int(label)) for words, label in (line.split("\t") for line in lines)]


def pairs(folder: Path, held_out: bool) -> list[Text]:
    rows = csv.reader(lines_of(folder / ("stsb_dev.csv" if held_out else "stsb_train.csv")))
    return [Text((first, second)) for first, second, _ in rows]


def sentences(folder: Path, held_out: bool) -> list[Text]:
    found = dict.fromkeys(Text((part,)) for pair in pairs(folder, held_out) for part in pair.parts)
    seen = set(sentences(folder, False)) if held_out else set()
    return [text for text in found if text not in seen]


def articles_file(folder: Path, held_out: bool) -> Path:
    return folder / ("wikitext2_test.txt" if held_out else "wikitext2_valid.txt")


def cased_sentences(folder: Path, held_out: bool) -> list[Text]:
    paragraphs = (line.strip() for line in lines_of(articles_file(folder, held_out)))
    prose = (line for line in paragraphs if line.endswith(" ."))
    return [Text((f"{words} .",)) for line in prose for words in line[:-2].split(" . ")]


READERS: dict[str, Callable[[Path, bool], list[Text]]] = {
    "text classifier": reviews,
    "embedder": sentences,
    "reranker": pairs,
    "token classifier": cased_sentences,
}
DECODERS = ("decoder", "cached decoder")


def encode(tokenizer: Any, text: Text) -> Record:
    tokens = tokenizer.encode(*text.parts)
    types = {"token_type_ids": tokens.type_ids} if len(text.parts) > 1 else {}
    label = {} if text.label is None else {"label": text.label}
    return {"input_ids": tokens.ids, **types, **label}


def records(kind: str, folder: Path, tokenizer_file: Path, held_out: bool) -> Iterator[Record]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_padding()
    if kind in DECODERS:
        tokenizer.no_truncation()
        ids = tokenizer.encode(articles_file(folder, held_out).read_text(encoding="utf-8")).ids
        starts = range(0, len(ids) - WINDOW + 1, WINDOW)
        chosen = spread(starts, HELD_OUT_WINDOWS) if held_out else starts
        return ({"input_ids": ids[start : start + WINDOW]} for start in chosen)
    tokenizer.enable_truncation(LONGEST_TEXT)
    texts = READERS[kind](folder, held_out)
    return (encode(tokenizer, t) for t in (spread(texts, HELD_OUT_TEXTS) if held_out else texts))


def write_tokens(kind: str, folder: Path, tokenizer: Path, held_out: bool, out: Path) -> None:
    lines = (json.dumps(record) + "\n" for record in records(kind, folder, tokenizer, held_out))
    out.write_text("".join(lines))


def write_calibration(kind: str, folder: Path, out: Path) -> None:
    """Without labels: a text on each line, or a CSV of pairs."""
    texts = [text.parts for text in READERS[kind](folder, False)]
    with out.open("w", encoding="utf-8", newline="") as file:
        if out.suffix == ".csv":
            csv.writer(file).writerows([("text", "text_pair"), *texts])
        else:
            file.writelines(f"{words.strip()}\n" for (words,) in texts)
