"""YOLOX's boxes, and how far two sets of them agree. A box is x1, y1, x2, y2, score and class."""

from collections.abc import Sequence

import numpy as np
from speed.samples import Array

from .feeds import DETECTOR_SIDE

# The column, row and stride of each of the model's rows.
CELLS = np.array(
    [(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex(DETECTOR_SIDE // s, DETECTOR_SIDE // s)]
)
LEAST_SCORE, KEPT_SCORE, FOUND_SCORE = 0.05, 0.15, 0.3
SUPPRESSING_OVERLAP, MATCHING_OVERLAP = 0.45, 0.5


def overlaps(box: Array, others: Array) -> Array:
    """Intersection over union, which is 0 for another class."""
    sides = np.minimum(box[2:4], others[:, 2:4]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(1) * (others[:, 5] == box[5])
    areas = (box[2:4] - box[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(1)
    return np.asarray(shared / (areas - shared))


def decode(rows: Array) -> Array:
    """After non-maximum suppression, the best first."""
    strides, scores = CELLS[:, 2:], rows[:, 4] * rows[:, 5:].max(1)
    centres, sizes = (rows[:, :2] + CELLS[:, :2]) * strides, np.exp(rows[:, 2:4]) * strides
    left = np.c_[centres - sizes / 2, centres + sizes / 2, scores, rows[:, 5:].argmax(1)]
    left, kept = left[np.argsort(-scores)][: np.sum(scores > LEAST_SCORE)], []
    while len(left):
        kept.append(left[0])
        left = left[1:][overlaps(left[0], left[1:]) < SUPPRESSING_OVERLAP]
    return np.reshape(kept, (-1, 6))


def found(boxes: Array, score: float = FOUND_SCORE) -> Array:
    return np.asarray(boxes[boxes[:, 4] > score])


def average_precision(originals: Sequence[Array], others: Sequence[Array]) -> float:
    """AP50 in percent, over all classes together, with what the original found as the truth."""
    ranked, objects = [], 0
    for truth, boxes in zip(map(found, originals), others, strict=True):
        objects += len(truth)
        for box in boxes:
            overlap = overlaps(box, truth)
            hit = overlap.max(initial=0) >= MATCHING_OVERLAP
            ranked.append((box[4], hit))
            truth = np.delete(truth, overlap.argmax(), 0) if hit else truth
    hits = np.reshape(sorted(ranked, reverse=True), (-1, 2))[:, 1]
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    return float(100 * np.maximum.accumulate(precision[::-1]) @ hits[::-1] / objects)


def unmatched(boxes: Array, others: Array) -> int:
    """How many that one side found the other does not keep."""
    kept = found(others, KEPT_SCORE)
    return sum(overlaps(box, kept).max(initial=0) < MATCHING_OVERLAP for box in found(boxes))
