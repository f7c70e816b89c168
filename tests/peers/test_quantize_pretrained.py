"""Default `quantize` on pretrained models that plain int8 ruins, from 400 unlabelled photos."""

import csv

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from cli_support import runtime_outputs
from PIL import Image
from torch_exports import EXPORTS, export

pytestmark = pytest.mark.slow

CELLS = np.array([(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex(416 // s, 416 // s)])


def quantize(thinnet, shared, source, out, *flags):
    data = shared / "photos" / "calibration"
    result = thinnet.json("quantize", source, "--data", data, *flags, "-o", out)
    assert result["raised_layers"] and out.stat().st_size < source.stat().st_size / 3


def test_efficientnet_loses_at_most_two_points(thinnet, shared, tmp_path):
    network = timm.create_model("efficientnet_b0.ra_in1k", pretrained=True).eval()
    example, out = {"image": torch.zeros(1, 3, 224, 224)}, tmp_path / "int8.onnx"
    source = export(network, example, EXPORTS / "efficientnet-b0-ra.onnx", "legacy-folded")
    quantize(thinnet, shared, source, out, "--preprocess", "imagenet", "--crop", 0.875)

    paths = {path.name: path for path in (shared / "photos").rglob("*.jpg")}
    rows = list(csv.DictReader((shared / "photos" / "credits.csv").read_text().splitlines()))
    pixels = np.stack([Image.open(paths[row["file"]]).convert("RGB") for row in rows])
    x = pixels[:, 16:240, 16:240] / np.float32(255) - np.float32([0.485, 0.456, 0.406])
    x = (x / np.float32([0.229, 0.224, 0.225])).transpose(0, 3, 1, 2)
    labels = [int(row["class"]) for row in rows]
    before, after = (np.mean(runtime_outputs(p, x).argmax(1) == labels) for p in (source, out))
    print(f"top-1 {before:.1%} to {after:.1%}")
    assert before > 0.9 and after >= before - 0.02


def overlaps(box, others):
    """Rows are x1, y1, x2, y2, score and class. Other classes overlap by nothing."""
    sides = np.minimum(box[2:4], others[:, 2:4]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(1) * (others[:, 5] == box[5])
    areas = (box[2:4] - box[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(1)
    return shared / (areas - shared)


def detect(path, photos):
    runtime = onnxruntime.InferenceSession(path)
    for pixels in photos:
        x = np.float32(pixels[None, ..., ::-1].transpose(0, 3, 1, 2))
        y = runtime.run(None, {runtime.get_inputs()[0].name: x})[0][0]
        centres, sizes = (y[:, :2] + CELLS[:, :2]) * CELLS[:, 2:], np.exp(y[:, 2:4]) * CELLS[:, 2:]
        scores = y[:, 4] * y[:, 5:].max(1)
        left = np.c_[centres - sizes / 2, centres + sizes / 2, scores, y[:, 5:].argmax(1)]
        left, kept = left[np.argsort(-scores)][: np.sum(scores > 0.05)], []
        while len(left):
            kept.append(left[0])
            left = left[1:][overlaps(left[0], left[1:]) < 0.45]
        yield np.reshape(kept, (-1, 6))


def average_precision(truths, detections):
    """At an overlap of a half, over all classes together."""
    ranked, objects = [], 0
    for truth, found in zip(truths, detections, strict=True):
        objects += len(truth)
        for box in found:
            overlap = overlaps(box, truth)
            hit = overlap.max(initial=0) >= 0.5
            ranked.append((box[4], hit))
            truth = np.delete(truth, overlap.argmax(), 0) if hit else truth
    hits = np.array(sorted(ranked, reverse=True))[:, 1]
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    return 100 * np.maximum.accumulate(precision[::-1]) @ hits[::-1] / objects


def test_yolox_keeps_its_boxes(thinnet, shared, tmp_path):
    source, out = shared / "models" / "yolox_nano.onnx", tmp_path / "int8.onnx"
    quantize(thinnet, shared, source, out, "--preprocess", "raw", "--bgr", "--resize", "letterbox")
    paths = sorted((shared / "photos" / "test").rglob("*.jpg"))
    photos = [
        np.asarray(Image.open(p).convert("RGB").resize((416, 416), Image.BILINEAR)) for p in paths
    ]
    truths = [boxes[boxes[:, 4] > 0.3] for boxes in detect(source, photos)]
    found = average_precision(truths, detect(out, photos))
    print(f"AP50 {found:.1f} on {sum(map(len, truths))} boxes")
    assert found >= 85
