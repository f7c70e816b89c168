"""What a file answers to the held-out samples in ONNX Runtime, and how far that is from float."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from speed.programs import cached
from speed.runtime_timing import open_session
from speed.samples import Array

from . import boxes
from .feeds import Sample, cache_ports, feed_of, samples
from .files import Files

# The last tokens of each window go one by one through a decoder that has a cache.
DECODED_TOKENS = 16

# Each has `drop`, in the points of --max-drop, and its `margin` of two standard errors.
Quality = dict[str, float]
Answers = Sequence[Array]  # One for each sample.


def first_output(session: Any, sample: Sample) -> Array:
    return np.asarray(session.run(None, feed_of(session, sample))[0][0])


def best_class(session: Any, sample: Sample) -> Array:
    return np.array([first_output(session, sample).argmax(), sample.label])


def token_losses(session: Any, sample: Sample) -> Array:
    ids, cache = sample.values[:, :-1], None
    cuts = range(ids.shape[1] - DECODED_TOKENS, ids.shape[1]) if cache_ports(session) else []
    parts = []
    for part in np.split(ids, list(cuts), axis=1):
        logits, *cache = session.run(None, feed_of(session, Sample(part), cache))
        parts.append(logits[0] - logits[0].max(1, keepdims=True))
    scores = np.concatenate(parts)
    chosen = scores[np.arange(len(scores)), sample.values[0, 1:]]
    return np.asarray(np.log(np.exp(scores).sum(1)) - chosen)


def mean_drop(terms: Array, weights: Array | None = None) -> Quality:
    """Of a ratio of two sums over the samples, in percent."""
    weights = np.ones(len(terms)) if weights is None else weights
    share = terms.sum() / weights.sum()
    error = np.sqrt(np.square(terms - share * weights).sum()) / weights.sum()
    return {"drop": 100 * share, "margin": 200 * error}


def compare_classes(original: Answers, other: Answers) -> Quality:
    (before, labels), after = np.transpose(original), np.transpose(other)[0]
    lost = np.subtract(before == labels, after == labels, dtype=float)
    agreement, accuracy = (100 * np.mean(after == truth) for truth in (before, labels))
    return {"agreement": agreement, "accuracy": accuracy, **mean_drop(lost)}


def compare_tags(original: Answers, other: Answers) -> Quality:
    """There are no labels, so every changed tag counts as lost."""
    changed = np.array([np.sum(a != b) for a, b in zip(original, other, strict=True)])
    drop = mean_drop(changed, np.array([len(tags) for tags in original]))
    return {"agreement": 100 - drop["drop"], **drop}


def compare_embeddings(original: Answers, other: Answers) -> Quality:
    a, b = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (original, other))
    cosines = np.sum(a * b, 1, dtype=float)
    return {"cosine": cosines.mean(), **mean_drop(1 - cosines)}


def compare_scores(original: Answers, other: Answers) -> Quality:
    a, b = np.ravel(original).astype(float), np.ravel(other)
    return {"correlation": np.corrcoef(a, b)[0, 1], **mean_drop(np.square(a - b) / a.var())}


def compare_losses(original: Answers, other: Answers) -> Quality:
    before, after = (np.mean(side, axis=1, dtype=float) for side in (original, other))
    change = mean_drop(after - before)
    growth = np.exp(change["drop"] / 100)
    rise, margin = 100 * (growth - 1), growth * change["margin"]
    return {
        "perplexity": np.exp(after.mean()),
        "perplexity_rise": rise,
        "drop": rise,
        "margin": margin,
    }


def compare_boxes(original: Answers, other: Answers) -> Quality:
    pairs = list(zip(original, other, strict=True))
    changed = np.array([boxes.unmatched(a, b) + boxes.unmatched(b, a) for a, b in pairs])
    either = np.array([len(boxes.found(a)) + boxes.unmatched(b, a) for a, b in pairs])
    return {"ap50": boxes.average_precision(original, other), **mean_drop(changed, either)}


def mean_embedding(session: Any, sample: Sample) -> Array:
    return np.asarray(first_output(session, sample).mean(0))


Judge = tuple[Callable[[Any, Sample], Array], Callable[[Answers, Answers], Quality]]

JUDGES: dict[str, Judge] = {
    "image classifier": (best_class, compare_classes),
    "fashion classifier": (best_class, compare_classes),
    "text classifier": (best_class, compare_classes),
    "token classifier": (lambda *given: first_output(*given).argmax(1), compare_tags),
    "detector": (lambda *given: boxes.decode(first_output(*given)), compare_boxes),
    "embedder": (mean_embedding, compare_embeddings),
    "speech encoder": (mean_embedding, compare_embeddings),
    "reranker": (first_output, compare_scores),
    "decoder": (token_losses, compare_losses),
    "cached decoder": (token_losses, compare_losses),
}


def answer(files: Files, model: Path) -> Answers:
    session, reduce = open_session(model), JUDGES[files.subject.kind][0]
    return [reduce(session, sample) for sample in samples(files, held_out=True)]


def kept_answers(files: Files, model: Path, name: str) -> Answers:
    def write(out: Path) -> None:
        answers = answer(files, model)
        np.savez(out, joined=np.concatenate(answers), ends=np.cumsum([len(a) for a in answers]))

    with np.load(cached(files.folder / "answers" / f"{name}.npz", write)) as arrays:
        return np.split(arrays["joined"], arrays["ends"][:-1])


def compare(files: Files, answers: Answers) -> Quality:
    original = kept_answers(files, files.model(), "float")
    found = JUDGES[files.subject.kind][1](original, answers)
    return {name: float(figure) for name, figure in found.items()}
