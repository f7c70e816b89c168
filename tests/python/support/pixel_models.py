"""Small classifiers that need one preprocessing and one order of classes, and their data."""

import numpy as np
from cli_support import runtime_accuracy, save_graph
from onnx import helper
from PIL import Image

import thinnet as tn

ONE_THREAD = tn.Context(threads=1)
SIDE = 8
NAMES = ["ant", "bee", "cat", "dog", "eel", "fox"]
RECIPES = {
    "unit": (1 / 255, 0, 1),
    "raw": (1, 0, 1),
    "imagenet": (1 / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "inception": (1 / 255, 0.5, 0.5),
    "caffe": (1, [103.939, 116.779, 123.68], 1),
}


def templates(channels, classes=6):
    """One picture at several levels of brightness, which any wrong scale or mean confuses."""
    random = np.random.default_rng(channels)
    picture = random.uniform(10, 50, (SIDE, SIDE, channels)) * [1, 0.5, 1.5][:channels]
    return picture + 14 * np.arange(classes)[:, None, None, None]


def pixels(count, channels=3, seed=0, classes=6):
    labels = np.arange(count) % classes
    noise = np.random.default_rng(seed).normal(0, 8, (count, SIDE, SIDE, channels))
    return np.clip(templates(channels, classes)[labels] + noise, 0, 255).astype(np.uint8), labels


def prepare(x, recipe, planar=True):
    """What a user's own pipeline would feed the model."""
    if recipe == "own":
        some = pixels(600, x.shape[-1])[0] / 255
        scale, mean, std = 1 / 255, some.mean((0, 1, 2)), some.std((0, 1, 2))
    else:
        scale, mean, std = RECIPES[recipe]
    x = ((x[..., ::-1] if recipe == "caffe" else x) * float(scale) - mean) / std
    return (x.transpose(0, 3, 1, 2) if planar else x).astype(np.float32)


def save_classifier(path, recipe, channels=3, order=range(6), planar=True, front=(), **constants):
    """Picks the nearest template. `front` leads from "x" to "scaled"."""
    means = prepare(templates(channels, len(order)), recipe, planar)[list(order)]
    rows = means.reshape(len(means), -1).astype(np.float64)
    gain = 12 / np.sum((np.sort(rows, 0)[1] - np.sort(rows, 0)[0]) ** 2)
    nodes = [
        *front,
        helper.make_node("Flatten", ["scaled" if front else "x"], ["flat"]),
        helper.make_node("Gemm", ["flat", "w", "b"], ["y"], transB=1),
    ]
    constants["w"] = (gain * rows).astype(np.float32)
    constants["b"] = (-gain * np.sum(rows**2, 1) / 2).astype(np.float32)
    ports = {"x": ["n", *means.shape[1:]]}, {"y": ["n", len(rows)]}
    return save_graph(path, nodes, *ports, **constants)


def write_arrays(path, channels=3, labelled=True):
    x, y = pixels(240, channels)
    np.savez(path, x=x, **({"y": y} if labelled else {}))
    return path


def write_photos(folder, channels=3, names=NAMES, count=120):
    for i, (picture, label) in enumerate(zip(*pixels(count, channels), strict=True)):
        if names is None or label < len(names):
            place = folder / names[label] if names else folder
            place.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture.squeeze()).save(place / f"{i}.png")
    return folder


def true_accuracy(path, recipe, channels=3, planar=True):
    x, y = pixels(300, channels, seed=1)
    return runtime_accuracy(path, prepare(x, recipe, planar), y)


def stored(path):
    return tn.load(path, context=ONE_THREAD).preprocess


def runner(thinnet, tmp_path):
    """Gives the finished process of a command that writes out.onnx, if it writes at all."""

    def call(command, model, data, *flags, status=0):
        own = {
            "train": ["--steps", 2, "--lr", 1e-9],
            "prune": ["--sparsity", 0.02, "--include", "w", "--steps", 4, "--lr", 1e-9],
            "cluster": ["--clusters", 200, "--steps", 2, "--lr", 1e-9],
            "compress": ["--effort", 0.002, "--max-drop", 10, "--metric", "accuracy"],
            "lottery": ["--rounds", 0, "--steps", 2],
            "compare": [model],
        }.get(command, [])
        output = [] if command in ("eval", "compare") else ["-o", tmp_path / "out.onnx"]
        arguments = model, *own, "--data", data, *output, *flags, "--threads", 1
        return thinnet(command, *arguments, status=status)

    return call


# Preprocessing
