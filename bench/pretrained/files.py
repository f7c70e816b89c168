"""The cache of models and their samples. Each file is made once, in the folder of its model."""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from speed.programs import BenchError, cached, run

from . import speech, texts
from .subjects import Subject

FASHION = Path("/usr/share/datasets/fashion-mnist")


@dataclass(frozen=True)
class Files:
    subject: Subject
    cache: Path
    data: Path  # Has the folders `photos`, `text` and `models`.

    @property
    def folder(self) -> Path:
        return self.cache / self.subject.name

    @property
    def reads_text(self) -> bool:
        return self.subject.kind in (*texts.READERS, *texts.DECODERS)

    def given(self, *names: str) -> Path:
        path = self.data.joinpath(*names)
        if not path.exists():
            raise BenchError(f"{path} is missing; --data names the folder of real data")
        return path

    def model(self) -> Path:
        subject = self.subject
        if not subject.is_downloaded:
            return self.given("models", subject.source)

        def export(out: Path) -> None:
            run(sys.executable, "-m", "pretrained.export", subject.kind, subject.source, out.parent)
            for tokenizer in out.parent.glob("tokenizer.json"):
                tokenizer.rename(self.folder / tokenizer.name)

        return cached(self.folder / "model.onnx", export)

    def tokens(self, held_out: bool) -> Path:
        tokenizer = self.model().with_name("tokenizer.json")
        write = partial(texts.write_tokens, self.subject.kind, self.given("text"), tokenizer)
        name = "held-out.jsonl" if held_out else "calibration.jsonl"
        return cached(self.folder / name, partial(write, held_out))

    def features(self, held_out: bool) -> Path:
        name = "held-out.npz" if held_out else "calibration.npz"
        return cached(self.folder / name, partial(speech.write_features, held_out))

    def calibration(self, labelled: bool = False) -> Path:
        """What thinnet gets as --data. It has none of the held-out samples."""
        kind = self.subject.kind
        if kind == "text classifier" and labelled:
            return self.given("text", "sst2_train.tsv")
        if kind in texts.READERS:
            name = "calibration.csv" if kind == "reranker" else "calibration.txt"
            write = partial(texts.write_calibration, kind, self.given("text"))
            return cached(self.folder / name, write)
        if kind in texts.DECODERS:
            return texts.articles_file(self.given("text"), False)
        if kind == "speech encoder":
            return self.features(False)
        if kind == "fashion classifier":
            return cached(self.folder / "calibration", link_training_images)
        return self.given("photos", "calibration")


def link_training_images(out: Path) -> None:
    out.mkdir()
    for path in FASHION.glob("train-*"):
        (out / path.name).symlink_to(path)
