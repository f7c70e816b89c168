"""The rows of the table: a command on a model, and what it should reach."""

from dataclasses import dataclass

from .subjects import SUBJECTS, Subject

DEFAULT_BUDGET = 1  # Of `quantize`, where no widths are given.


@dataclass(frozen=True)
class Target:
    figure: str  # A key of quality.compare(), or "smaller", "faster" or "against_peer".
    bound: float
    is_upper: bool = False

    def is_met(self, figure: float) -> bool:
        return figure <= self.bound if self.is_upper else figure >= self.bound


@dataclass(frozen=True)
class Row:
    name: str
    subject: Subject
    command: tuple[str, ...]
    targets: tuple[Target, ...] = ()
    budget: float | None = None
    peers: tuple[str, ...] = ()  # The first is the one that speed is held against.
    is_labelled: bool = False


PHOTO_PEERS = ("ort-static", "nncf")
ENCODER_PEERS = ("ort-dynamic", "ort-4-bit", "nncf")
AS_FAST_AS_PEER = Target("against_peer", 1)
NEAR_PEER = Target("against_peer", 0.91)  # At most 10% more time.


def quantize(subject: str, peers: tuple[str, ...], *targets: Target) -> Row:
    return Row(
        f"quantize-{subject}", SUBJECTS[subject], ("quantize",), targets, DEFAULT_BUDGET, peers
    )


def quantize_photos(subject: str, agreement: float, *more: Target) -> Row:
    targets = Target("agreement", agreement), Target("smaller", 3), Target("faster", 1)
    peers = (*PHOTO_PEERS, "ort-dynamic") if subject == "deit-tiny" else PHOTO_PEERS
    return quantize(subject, peers, *targets, *more)


def quantize_to_4_bits(subject: str, *more: Target) -> Row:
    targets = Target("perplexity_rise", 8, is_upper=True), Target("smaller", 6), *more
    command, peers = ("quantize", "--weight-bits", "4"), ("ort-4-bit", "nncf-4-bit")
    return Row(f"quantize-{subject}-4-bit", SUBJECTS[subject], command, targets, peers=peers)


def prune(subject: str, percent: int, target: Target) -> Row:
    command = ("prune", "--epochs", "0", "--sparsity", f"{percent / 100:g}")
    return Row(f"prune-{subject}-{percent}", SUBJECTS[subject], command, (target,))


def compress(subject: str, goal: str, budget: int, factor: float | None, *more: Target) -> Row:
    name, model = f"compress-{subject}-{goal}-{budget}", SUBJECTS[subject]
    command = ("compress", "--max-drop", str(budget), "--goal", goal)
    gain = [Target("smaller" if goal == "size" else "faster", factor)] if factor else []
    peer = (
        "ort-static" if model.kind in ("image classifier", "fashion classifier") else "ort-dynamic"
    )
    return Row(name, model, command, (*gain, *more), budget, (peer,), subject == "distilbert")


ROWS = {
    row.name: row
    for row in (
        quantize_photos("resnet18", 96, NEAR_PEER),
        quantize_photos("resnet50", 96.5, NEAR_PEER),
        quantize_photos("mobilenetv3", 93.5),
        quantize_photos("efficientnet-b0", 94.5),
        quantize_photos("deit-tiny", 96),
        quantize("yolox-nano", PHOTO_PEERS, Target("ap50", 92)),
        quantize("minilm", ENCODER_PEERS, Target("cosine", 0.995), AS_FAST_AS_PEER),
        quantize("distilbert", ENCODER_PEERS, Target("agreement", 98.5), AS_FAST_AS_PEER),
        *(
            quantize(name, ("ort-dynamic", "nncf-8-bit"), Target("perplexity_rise", 2, True))
            for name in ("smollm2", "smollm2-cache")
        ),
        quantize_to_4_bits("smollm2"),
        quantize_to_4_bits("smollm2-cache", AS_FAST_AS_PEER),
        prune("resnet18", 50, Target("drop", 3, is_upper=True)),
        prune("resnet18", 75, Target("drop", 10, is_upper=True)),
        prune("minilm", 50, Target("cosine", 0.945)),
        prune("minilm", 70, Target("cosine", 0.88)),
        prune("distilbert", 80, Target("accuracy", 88.5)),
        compress("resnet18", "size", 2, 6.5),
        compress("resnet18", "speed", 2, 2.8),
        compress("distilbert", "speed", 2, 6, Target("accuracy", 89)),
        compress("distilbert", "speed", 1, 4, Target("accuracy", 89.8)),
        compress("minilm", "size", 1, 6),
        compress("minilm", "speed", 1, 2.5),
        compress("fashion-cnn", "size", 1, 180),
        compress("fashion-cnn", "speed", 1, 6),
        compress("minilm", "speed", 10, 3.8),
        # These have no targets of their own: they show whether the defaults serve other models.
        quantize("reranker", ENCODER_PEERS),
        quantize("bert-ner", ENCODER_PEERS),
        quantize("whisper-encoder", ENCODER_PEERS),
        *(compress(name, "speed", 1, None) for name in ("reranker", "bert-ner", "whisper-encoder")),
    )
}
