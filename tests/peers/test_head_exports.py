"""Attention as PyTorch's exporters write it loses heads, and still takes any batch and length."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from binding import Model, check, lib
from channel_support import assert_removal_matches_masking, heads
from torch import nn
from torch_exports import EXPORTS

WIDTH, HEADS = 32, 4
SMALL = {"vocab_size": 50, "num_hidden_layers": 2, "num_attention_heads": HEADS}
USUAL = SMALL | {"hidden_size": WIDTH, "intermediate_size": 48}


class Language(nn.Module):
    def __init__(self, kind, config):
        super().__init__()
        self.inner = kind(config)

    def forward(self, input_ids, attention_mask):
        return self.inner(input_ids=input_ids, attention_mask=attention_mask)[0]


class Multihead(nn.Module):
    """Self-attention with and without its weights, and then cross-attention."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, WIDTH)
        self.layers = nn.ModuleList(nn.MultiheadAttention(WIDTH, HEADS) for _ in range(3))

    def forward(self, input_ids, attention_mask):
        x = memory = self.table(input_ids).transpose(0, 1)
        mask = {"key_padding_mask": attention_mask == 0}
        x = x + self.layers[0](x, x, x, **mask, need_weights=False)[0]
        x = x + self.layers[1](x, x, x, **mask)[0]
        return (x + self.layers[2](x, memory, memory, need_weights=False)[0]).transpose(0, 1)


def language(family, **settings):
    config = getattr(transformers, f"{family}Config")(**settings, use_cache=False)
    return Language(getattr(transformers, f"{family}Model"), config)


# Each with the heads of its groups. In "multihead" the dynamo exporter shares one mask between two
# layers, which then lose the same heads, and the legacy one slices the third's weights at run time.
NETWORKS = {
    "multihead": (Multihead, [HEADS] * 2),
    "gpt2": (lambda: language("GPT2", **SMALL, n_embd=WIDTH), [HEADS] * 2),
    "neox": (lambda: language("GPTNeoX", **USUAL), [HEADS] * 2),
    "llama": (lambda: language("Llama", **USUAL, num_key_value_heads=2), [2, 2]),
}


def tokens(batch, length):
    random = np.random.default_rng(length)
    lengths = random.integers(1, length + 1, (batch, 1))
    return {
        "input_ids": random.integers(0, 50, (batch, length)),
        "attention_mask": (np.arange(length) < lengths).astype(np.int64),
    }


def exported(name, dynamo):
    path = EXPORTS / f"heads-{name}-{'dynamo' if dynamo else 'legacy'}.onnx"
    if path.exists():
        return path
    EXPORTS.mkdir(exist_ok=True)
    torch.manual_seed(0)
    network = NETWORKS[name][0]().eval()
    for parameter in network.parameters():
        nn.init.normal_(parameter, float(parameter.detach().mean()), 0.2)
    inputs = {key: torch.from_numpy(array) for key, array in tokens(2, 9).items()}
    axes = {key: {0: "batch", 1: "length"} for key in inputs}
    open_sizes = {"dynamic_shapes" if dynamo else "dynamic_axes": axes}
    arguments = tuple(inputs.values())
    torch.onnx.export(
        network, arguments, path, input_names=list(inputs), dynamo=dynamo, **open_sizes
    )
    return path


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_half_the_heads_go(name, dynamo, tmp_path):
    model, path = Model(exported(name, dynamo)), tmp_path / "folded.onnx"
    check(lib.tn_model_fold_weights(model.handle))
    model.save(path)
    assert list(heads(model).values()) == NETWORKS[name][1]
    assert_removal_matches_masking(path, tokens(2, 9), tmp_path, sparsity=0.5)
    thin, masked = (
        onnxruntime.InferenceSession(tmp_path / f"{n}.onnx") for n in ("thin", "masked")
    )
    # The legacy exporter writes the length into torch.nn.MultiheadAttention.
    inputs = tokens(5, 9 if name == "multihead" and not dynamo else 14)
    np.testing.assert_allclose(thin.run(None, inputs)[0], masked.run(None, inputs)[0], atol=1e-4)
