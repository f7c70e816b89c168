"""Kinds of task with as many samples as a test wants, and their metrics in NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

FEATURES = 24


def accuracy(scores, labels):
    return np.mean(scores.argmax(-1) == labels)


def balanced_accuracy(scores, labels):
    said = scores.argmax(-1)
    return np.mean([np.mean(said[labels == k] == k) for k in np.unique(labels)])


def tag_f1(logits, tags):
    """The mean over the tags that occur."""
    said, right = logits > 0, tags > 0.5
    occurs = right.any(0)
    return np.mean(2 * (said & right).sum(0)[occurs] / (said.sum(0) + right.sum(0))[occurs])


def errors(outputs, targets):
    return np.sqrt(np.mean((np.float64(outputs) - targets) ** 2, 0))


def cosine(a, b):
    return np.mean((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))


def in_points(metric):
    return lambda was, now, labels: 100 * (metric(was, labels) - metric(now, labels))


def error_growth(was, now, targets):
    return 100 * np.max(errors(now, targets) / errors(was, targets) - 1)


class Task(NamedTuple):
    make: Callable  # From a count and a seed to samples and their labels.
    outputs: int
    drop: Callable  # From two models' outputs and the labels to points.


def classes(shares, noise=1.6):
    centres = np.random.default_rng(len(shares)).normal(size=(len(shares), FEATURES))

    def make(count, seed):
        random = np.random.default_rng(seed)
        labels = random.choice(len(shares), count, p=shares)
        return np.float32(centres[labels] + random.normal(0, noise, (count, FEATURES))), labels

    is_even = min(shares) == max(shares)
    return Task(make, len(shares), in_points(accuracy if is_even else balanced_accuracy))


def tags(count, threshold):
    """Each is present where the sample reaches `threshold` deviations in a direction of its own."""
    directions = np.random.default_rng(count).normal(size=(FEATURES, count))
    directions /= np.linalg.norm(directions, axis=0)

    def make(samples, seed):
        random = np.random.default_rng(seed)
        x = random.normal(size=(samples, FEATURES))
        reach = x @ directions + random.normal(0, 0.1, (samples, count))
        return np.float32(x), np.float32(reach > threshold)

    return Task(make, count, in_points(tag_f1))


def regression(sizes):
    def make(count, seed):
        random = np.random.default_rng(seed)
        x = random.normal(size=(count, FEATURES))
        first, second = x[:, : len(sizes)], x[:, -len(sizes) :]
        y = np.sin(first) + 0.5 * second + random.normal(0, 0.2, first.shape)
        return np.float32(x), np.float32(y * sizes)

    return Task(make, len(sizes), error_growth)


def save(path, x, y=None):
    np.savez(path, x=x, **({} if y is None else {"y": y}))
    return path


def train(thinnet, folder, task, data, steps=600, seed=0):
    fresh, model = folder / "fresh.onnx", folder / "model.onnx"
    layers = f"dense:96,relu,dense:48,relu,dense:{task.outputs}"
    thinnet("new", "--input", FEATURES, "--layers", layers, "--seed", seed, "-o", fresh)
    flags = "--steps", steps, "--batch", 64, "--threads", 1
    thinnet("train", fresh, "--train", data, *flags, "-o", model)
    return model
