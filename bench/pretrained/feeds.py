"""Samples as ONNX Runtime takes them, one at a time. They are prepared without thinnet."""

import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from speed.samples import Array

from .files import FASHION, Files
from .texts import lines_of, spread

TIMED_TOKENS = 32
PHOTO_SIDE, DETECTOR_SIDE = 224, 416
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Feed = dict[str, Array]


@dataclass(frozen=True)
class Sample:
    values: Array  # The main input, with its batch of one.
    label: int | None = None
    token_types: Array | None = None


def centre_of(photo: Image.Image) -> Array:
    """The photos are squares of 256 pixels."""
    edge = (photo.width - PHOTO_SIDE) // 2
    pixels = np.asarray(photo)[edge : edge + PHOTO_SIDE, edge : edge + PHOTO_SIDE]
    return np.asarray((pixels / 255 - MEAN) / DEVIATION)


def for_detector(photo: Image.Image) -> Array:
    return np.asarray(photo.resize((DETECTOR_SIDE,) * 2, Image.Resampling.BILINEAR))[..., ::-1]


def photos(files: Files, held_out: bool) -> Iterator[Sample]:
    prepare = for_detector if files.subject.kind == "detector" else centre_of
    for path in sorted(files.given("photos", "test" if held_out else "calibration").rglob("*.jpg")):
        with Image.open(path) as photo:
            pixels = prepare(photo.convert("RGB")).transpose(2, 0, 1)[None]
        label = int(path.parent.name) if held_out else None
        yield Sample(np.ascontiguousarray(pixels, np.float32), label)


def fashion(held_out: bool) -> Iterator[Sample]:
    def read(name: str, header: int) -> Array:
        path = FASHION / f"{'t10k' if held_out else 'train'}-{name}-ubyte.gz"
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 1, 1, 28, 28)
    for image, label in zip(images, read("labels-idx1", 8), strict=True):
        yield Sample(image / np.float32(255), int(label))


def token_rows(path: Path, most: int | None) -> Iterator[Sample]:
    lines = lines_of(path)
    for record in map(json.loads, spread(lines, most or len(lines))):
        types = np.array([record["token_type_ids"]]) if "token_type_ids" in record else None
        yield Sample(np.array([record["input_ids"]]), record.get("label"), types)


def samples(files: Files, held_out: bool, most: int | None = None) -> Iterator[Sample]:
    if files.reads_text:
        return token_rows(files.tokens(held_out), most)
    if files.subject.kind == "speech encoder":
        return map(Sample, np.load(files.features(held_out))["input_features"][:most, None])
    is_fashion = files.subject.kind == "fashion classifier"
    return islice(fashion(held_out) if is_fashion else photos(files, held_out), most)


def cache_ports(session: Any) -> list[Any]:
    return [port for port in session.get_inputs() if port.name.startswith("past_key_values")]


def feed_of(session: Any, sample: Sample, cache: list[Array] | None = None) -> Feed:
    """`cache` is what the last call of a decoder gave after its logits."""
    names = [port.name for port in session.get_inputs()]
    if "input_ids" not in names:
        return {names[0]: sample.values}
    ids, ports = sample.values, cache_ports(session)
    held = cache or [np.zeros((1, p.shape[1], 0, p.shape[3]), np.float32) for p in ports]
    past = held[0].shape[2] if held else 0
    known = {
        "input_ids": ids,
        "attention_mask": np.ones((1, past + ids.shape[1]), np.int64),
        "position_ids": past + np.arange(ids.shape[1])[None],
        "token_type_ids": np.zeros_like(ids) if sample.token_types is None else sample.token_types,
        **{port.name: tensor for port, tensor in zip(ports, held, strict=True)},
    }
    return {name: known[name] for name in names}


def timed_feed(files: Files, session: Any) -> Feed:
    """One sample, or 32 tokens. A decoder with a cache gets the token after those."""
    if not files.reads_text:
        return feed_of(session, next(samples(files, True)))
    tokens = chain.from_iterable(sample.values[0] for sample in samples(files, True))
    ids = np.array([list(islice(tokens, TIMED_TOKENS + 1))])
    prompt = feed_of(session, Sample(ids[:, :-1]))
    if not cache_ports(session):
        return prompt
    return feed_of(session, Sample(ids[:, -1:]), session.run(None, prompt)[1:])
