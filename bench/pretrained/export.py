"""Downloads a model from Hugging Face and writes it as ONNX, as its users would.

Run as `python -m pretrained.export KIND SOURCE FOLDER`, so that PyTorch's memory goes with the
process. The folder gets model.onnx and, for text, tokenizer.json.
"""

import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

OPSET = 17
TOKENS = {0: "batch_size", 1: "sequence_length"}
BATCH = {0: "batch_size"}

Axes = Mapping[int, str]


def write(
    network: Any,
    call: Callable[..., Any],
    inputs: Mapping[str, tuple[Any, Axes]],
    outputs: Mapping[str, Axes],
    folder: Path,
) -> None:
    """`call` takes the inputs by name. Each comes with an example and its open axes."""

    def forward(_: object, *tensors: Any) -> Any:
        return call(**dict(zip(inputs, tensors, strict=True)))

    wrapper = type("Wrapper", (torch.nn.Module,), {"forward": forward})()
    wrapper.model = network
    with torch.no_grad():
        torch.onnx.export(
            wrapper.eval(),
            tuple(example for example, _ in inputs.values()),
            folder / "model.onnx",
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={**{name: axes for name, (_, axes) in inputs.items()}, **outputs},
            opset_version=OPSET,
            dynamo=False,
        )


def save_tokenizer(source: str, folder: Path) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def image_classifier(source: str, folder: Path) -> None:
    network = timm.create_model(source, pretrained=True)
    inputs = {"image": (torch.zeros(2, 3, 224, 224), BATCH)}
    write(network, lambda image: network(image), inputs, {"logits": BATCH}, folder)


def embedder(source: str, folder: Path) -> None:
    """Its publisher has exported it."""
    shutil.copyfile(hf_hub_download(source, "onnx/model.onnx"), folder / "model.onnx")
    shutil.copyfile(hf_hub_download(source, "tokenizer.json"), folder / "tokenizer.json")


def encoder(network: Any, source: str, logits: Axes, folder: Path) -> None:
    tokenizer = save_tokenizer(source, folder)
    # With padding, lest the exporter trace a path that ignores the mask.
    example = tokenizer(["A short one.", "This one is a little longer."], padding=True)
    names = ["input_ids", "attention_mask"]
    if getattr(network.config, "type_vocab_size", 0):
        names.append("token_type_ids")
    zeros = [[0] * len(row) for row in example["input_ids"]]
    inputs = {name: (torch.tensor(example.get(name, zeros)), TOKENS) for name in names}
    write(network, lambda **given: network(**given).logits, inputs, {"logits": logits}, folder)


def text_classifier(source: str, folder: Path) -> None:
    network = transformers.AutoModelForSequenceClassification.from_pretrained(source)
    encoder(network, source, BATCH, folder)


def token_classifier(source: str, folder: Path) -> None:
    network = transformers.AutoModelForTokenClassification.from_pretrained(source)
    encoder(network, source, TOKENS, folder)


def load_decoder(source: str, folder: Path) -> Any:
    save_tokenizer(source, folder)
    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)


def decoder_inputs(past: int) -> dict[str, tuple[Any, Axes]]:
    batch, length = 2, 5
    mask = torch.ones(batch, past + length, dtype=torch.int64)
    mask[0, 0] = 0
    attended = "past_sequence_length + sequence_length" if past else "sequence_length"
    return {
        "input_ids": (torch.ones(batch, length, dtype=torch.int64), TOKENS),
        "attention_mask": (mask, {**BATCH, 1: attended}),
        "position_ids": (torch.arange(past, past + length).repeat(batch, 1), TOKENS),
    }


def decoder(source: str, folder: Path) -> None:
    network = load_decoder(source, folder)

    def call(**given: Any) -> Any:
        return network(**given, use_cache=False).logits

    write(network, call, decoder_inputs(0), {"logits": TOKENS}, folder)


def cached_decoder(source: str, folder: Path) -> None:
    """With the names that Optimum gives the cache of keys and values."""
    network, past = load_decoder(source, folder), 3
    config, parts = network.config, ("key", "value")
    layers = range(config.num_hidden_layers)
    inputs, outputs = decoder_inputs(past), {"logits": TOKENS}
    for name in (f"{layer}.{part}" for layer in layers for part in parts):
        example = torch.zeros(2, config.num_key_value_heads, past, config.head_dim)
        inputs[f"past_key_values.{name}"] = (example, {**BATCH, 2: "past_sequence_length"})
        outputs[f"present.{name}"] = {**BATCH, 2: "past_sequence_length + sequence_length"}

    def call(**given: Any) -> Any:
        cache = transformers.DynamicCache(config=config)
        for layer, held in zip(layers, cache.layers, strict=True):
            keys, values = (given.pop(f"past_key_values.{layer}.{part}") for part in parts)
            # update() would leave a Concat with an empty tensor in the graph, and copy for it.
            held.lazy_initialization(keys, values)
            held.keys, held.values = keys, values
        logits = network(**given, past_key_values=cache, use_cache=True).logits
        return logits, *(tensor for held in cache.layers for tensor in (held.keys, held.values))

    write(network, call, inputs, outputs, folder)


def speech_encoder(source: str, folder: Path) -> None:
    network = transformers.WhisperModel.from_pretrained(source, dtype=torch.float32).encoder
    frames = 2 * network.config.max_source_positions
    inputs = {"input_features": (torch.zeros(1, network.config.num_mel_bins, frames), BATCH)}

    def call(input_features: Any) -> Any:
        return network(input_features).last_hidden_state

    write(network, call, inputs, {"last_hidden_state": BATCH}, folder)


EXPORTERS: dict[str, Callable[[str, Path], None]] = {
    "image classifier": image_classifier,
    "embedder": embedder,
    "text classifier": text_classifier,
    "reranker": text_classifier,
    "token classifier": token_classifier,
    "decoder": decoder,
    "cached decoder": cached_decoder,
    "speech encoder": speech_encoder,
}

if __name__ == "__main__":
    kind, source, folder = sys.argv[1:]
    EXPORTERS[kind](source, Path(folder))
