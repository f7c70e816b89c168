"""The files that are timed. Each is made once, and kept in a folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from .cases import Case, Network
from .programs import cached, module_command, run
from .samples import Array, draw_inputs, draw_labels, write_photos

CALIBRATION_SAMPLES = 8
# Below this, thinnet fine-tunes on the running statistics, which is less work than the peers do.
SMALLEST_MEASURED_BATCH = 8
RUNTIME_FORMS = ("QDQ", "QOperator")


class Feeds:
    """What quantize_static() calibrates on."""

    def __init__(self, images: Array) -> None:
        self.feeds = iter({"input": image[None]} for image in images)

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


@dataclass(frozen=True)
class Models:
    folder: Path
    program: Path

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        return cached(self.folder / name, make)

    def dense(self, network: Network) -> Path:
        export = (*module_command("torch_networks"), network.name)
        return self.cached(f"{network.name}.onnx", lambda out: run(*export, out))

    def pruned(self, network: Network, level: int, pattern: str, out: Path) -> Path:
        scope = "global" if network.pretrained else "layer"
        flags = ("--sparsity", level / 100, "--pattern", pattern, "--scope", scope, "--epochs", 0)
        run(self.program, "prune", self.dense(network), *flags, "-o", out)
        return out

    def floats(self, network: Network, level: int) -> Path:
        if not level:
            return self.dense(network)
        name = f"{network.name}-{level}.onnx"
        return self.cached(name, lambda out: self.pruned(network, level, "unstructured", out))

    def quantized(self, network: Network, level: int, *flags: str) -> Path:
        def make(out: Path) -> None:
            data, source = out.with_name("data.npz"), self.dense(network)
            images = draw_inputs(network, CALIBRATION_SAMPLES)["input"]
            np.savez(data, x=images, y=draw_labels(network, CALIBRATION_SAMPLES))
            if level:
                source = self.pruned(network, level, "block:1x4", out.with_name("blocks.onnx"))
            run(self.program, "quantize", source, "--data", data, *flags, "-o", out)

        return self.cached(f"{network.name}-int8-{level}{''.join(flags)}.onnx", make)

    def runtime_quantized(self, network: Network, form: str) -> Path:
        """ONNX Runtime's own int8, with the unsigned activations that it runs fastest."""

        def make(out: Path) -> None:
            from onnxruntime import quantization

            prepared = out.with_name("prepared.onnx")
            quantization.quant_pre_process(self.dense(network), prepared, skip_symbolic_shape=True)
            quantization.quantize_static(
                prepared,
                out,
                Feeds(draw_inputs(network, CALIBRATION_SAMPLES)["input"]),
                quant_format=quantization.QuantFormat[form],
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                reduce_range=True,  # As fast, and it cannot saturate without VNNI.
            )

        return self.cached(f"{network.name}-int8-{form}.onnx", make)

    def with_batch_statistics(self, source: Path) -> Path:
        def make(out: Path) -> None:
            model = onnx.load(source)
            for node in model.graph.node:
                if node.op_type == "BatchNormalization":
                    others = [a for a in node.attribute if a.name != "training_mode"]
                    del node.attribute[:]
                    node.attribute.extend([*others, onnx.helper.make_attribute("training_mode", 1)])
                    node.output.extend(f"{node.output[0]}_{part}" for part in ("mean", "variance"))
            onnx.save(model, out)

        return self.cached(f"{source.stem}-training.onnx", make)

    def of(self, case: Case, level: int = 0) -> Path:
        if case.trains and case.batch < SMALLEST_MEASURED_BATCH:
            return self.with_batch_statistics(self.floats(case.network, level))
        return (self.quantized if case.work == "int8" else self.floats)(case.network, level)

    def photos(self) -> Path:
        return self.cached("photos", write_photos)
