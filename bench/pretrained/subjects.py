"""The models that are compressed: where each comes from, and how its input is prepared."""

from dataclasses import dataclass

PHOTO_FLAGS = ("--preprocess", "imagenet", "--crop", "0.875")
DETECTOR_FLAGS = ("--preprocess", "raw", "--bgr", "--resize", "letterbox")
UNIT_FLAGS = ("--preprocess", "unit")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Subject:
    name: str  # Of its folder.
    title: str
    kind: str
    source: str  # Its name on Hugging Face or in timm, or its file in the data's `models` folder.
    flags: tuple[str, ...] = ()

    @property
    def is_downloaded(self) -> bool:
        return not self.source.endswith(".onnx")


def timm_classifier(name: str, title: str, source: str) -> Subject:
    return Subject(name, title, "image classifier", source, PHOTO_FLAGS)


SUBJECTS = {
    subject.name: subject
    for subject in (
        timm_classifier("resnet18", "ResNet-18", "resnet18.a1_in1k"),
        timm_classifier("resnet50", "ResNet-50", "resnet50.a1_in1k"),
        timm_classifier("mobilenetv3", "MobileNetV3", "mobilenetv3_large_100.ra_in1k"),
        timm_classifier("efficientnet-b0", "EfficientNet-B0", "efficientnet_b0.ra_in1k"),
        timm_classifier("deit-tiny", "DeiT-tiny", "deit_tiny_patch16_224.fb_in1k"),
        Subject("yolox-nano", "YOLOX-nano", "detector", "yolox_nano.onnx", DETECTOR_FLAGS),
        Subject(
            "fashion-cnn", "Fashion CNN", "fashion classifier", "fashion_cnn_torch.onnx", UNIT_FLAGS
        ),
        Subject("minilm", "MiniLM", "embedder", "Xenova/all-MiniLM-L6-v2"),
        Subject(
            "distilbert",
            "DistilBERT",
            "text classifier",
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        ),
        Subject("smollm2", "SmolLM2", "decoder", SMOLLM2),
        Subject("smollm2-cache", "SmolLM2 with a cache", "cached decoder", SMOLLM2),
        Subject("reranker", "MiniLM reranker", "reranker", "cross-encoder/ms-marco-MiniLM-L6-v2"),
        Subject("bert-ner", "BERT for entities", "token classifier", "dslim/bert-base-NER"),
        Subject(
            "whisper-encoder", "Whisper-tiny's encoder", "speech encoder", "openai/whisper-tiny"
        ),
    )
}
