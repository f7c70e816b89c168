"""ONNX Runtime's quantizers and NNCF, at the settings that their manuals advise for a CPU.

Run as `python -m pretrained.peers PEER SUBJECT CACHE DATA OUT`, so that each has its own process.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from speed.programs import processor
from speed.runtime_timing import open_session

from .feeds import Feed, feed_of, samples
from .files import Files
from .subjects import SUBJECTS

CALIBRATION_SAMPLES = 256
CHANNELS_OPSET, INT4_OPSET = 13, 21  # The first with a scale for each channel, and with 4 bits.
# Without VNNI, products of full 8-bit weights saturate, and both manuals advise 7 bits.
NEEDS_NARROW_WEIGHTS = "VNNI" not in processor()


def calibration_feeds(files: Files) -> list[Feed]:
    session = open_session(files.model())
    return [feed_of(session, sample) for sample in samples(files, False, CALIBRATION_SAMPLES)]


class Reader:
    def __init__(self, feeds: list[Feed]) -> None:
        self.get_next = partial(next, iter(feeds), None)


def at_least(opset: int, files: Files) -> onnx.ModelProto:
    model = onnx.load(files.model())
    is_old = next(o.version for o in model.opset_import if not o.domain) < opset
    return onnx.version_converter.convert_version(model, opset) if is_old else model


def runtime_static(files: Files, out: Path) -> None:
    from onnxruntime import quantization

    source, prepared = out.with_name("source.onnx"), out.with_name("prepared.onnx")
    onnx.save(at_least(CHANNELS_OPSET, files), source)
    quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        out,
        Reader(calibration_feeds(files)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=NEEDS_NARROW_WEIGHTS,
    )


def runtime_dynamic(files: Files, out: Path) -> None:
    """Its dynamic convolutions are slower than float ones, and so are left out."""
    from onnxruntime import quantization

    quantization.quantize_dynamic(
        files.model(),
        out,
        op_types_to_quantize=["MatMul", "Gather"],
        per_channel=True,
        reduce_range=NEEDS_NARROW_WEIGHTS,
    )


def runtime_4_bits(files: Files, out: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        at_least(INT4_OPSET, files),
        block_size=32,
        accuracy_level=4,  # Multiplies in integers.
        op_types_to_quantize=("MatMul", "Gather"),
    )
    quantizer.process()
    onnx.save(quantizer.model.model, out)


def import_nncf() -> Any:
    os.environ["NNCF_CI"] = "1"  # It then sends no telemetry.
    import nncf

    return nncf


def nncf_static(files: Files, out: Path) -> None:
    nncf, model, feeds = import_nncf(), at_least(CHANNELS_OPSET, files), calibration_feeds(files)
    attends = any(node.op_type == "Softmax" for node in model.graph.node)
    overflow_fix = nncf.OverflowFix.ENABLE if NEEDS_NARROW_WEIGHTS else nncf.OverflowFix.DISABLE
    quantized = nncf.quantize(
        model,
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        preset=nncf.QuantizationPreset.MIXED,
        model_type=nncf.ModelType.TRANSFORMER if attends else None,
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=overflow_fix),
    )
    onnx.save(quantized, out)


def nncf_weights(mode: str, files: Files, out: Path, **settings: int) -> None:
    """For an older opset it writes 4 bits as a MatMulNBits that ONNX Runtime refuses."""
    nncf, model = import_nncf(), at_least(INT4_OPSET, files)
    onnx.save(nncf.compress_weights(model, mode=nncf.CompressWeightsMode[mode], **settings), out)


PEERS: dict[str, tuple[str, Callable[[Files, Path], None]]] = {
    "ort-static": ("ONNX Runtime, static int8", runtime_static),
    "ort-dynamic": ("ONNX Runtime, dynamic int8", runtime_dynamic),
    "ort-4-bit": ("ONNX Runtime, 4 bits", runtime_4_bits),
    "nncf": ("NNCF, static int8", nncf_static),
    "nncf-8-bit": ("NNCF, 8-bit weights", partial(nncf_weights, "INT8_ASYM")),
    # Its usual groups of 128 do not divide SmolLM2's 576 channels.
    "nncf-4-bit": ("NNCF, 4 bits", partial(nncf_weights, "INT4_ASYM", group_size=64)),
}

if __name__ == "__main__":
    peer, subject, cache, data, out = sys.argv[1:]
    PEERS[peer][1](Files(SUBJECTS[subject], Path(cache), Path(data)), Path(out))
