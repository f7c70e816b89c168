"""Quantization. A trainer fine-tunes through the quantizers, and `Model.save` writes integers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from typing_extensions import Unpack

from ._jobs import result_fields
from ._loading import as_loader
from ._native import (
    StrPath,
    changing,
    check,
    create,
    decode,
    encode,
    ffi,
    lib,
)
from ._progress import new_bar
from ._structs import Struct, read
from ._tuning import TuningSettings, tune
from .data import Loader
from .errors import ArgumentError, refuse_unused
from .model import Model
from .records import Finding, Metrics, Result

SAMPLES = 512


@dataclass(frozen=True)
class Quantization(Result):
    weight_count: int
    activation_count: int
    float_layers: list[Finding]
    raised_layers: list[Finding]  # Those that got more precision: needed, or nearly free.


@dataclass(frozen=True)
class Quantizer:
    """A copy of one tensor's settings, with a scale and a zero point for each channel or block."""

    tensor: str
    enabled: bool
    bits: int
    symmetry: str
    range: str
    lowest: int
    highest: int
    axis: int
    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    block_size: int = 0


@dataclass(frozen=True)
class SensitivityScore:
    name: str
    tensors: list[str]
    sqnr: float
    metrics: Metrics | None


@dataclass(frozen=True)
class Sensitivity:
    none: SensitivityScore
    weights: SensitivityScore
    activations: SensitivityScore
    all: SensitivityScore
    layers: list[SensitivityScore]


def sample_loader(model: Model, data: Any, samples: int) -> Loader | None:
    return None if data is None else as_loader(model, data, "train", samples=samples)


def calibration_options(scheme: str, percentile: float | None, samples: int | None) -> Struct:
    if scheme != "percentile":
        refuse_unused('without the scheme "percentile"', percentile=percentile)
    return Struct("tn_calibration_options", scheme=scheme, percentile=percentile, samples=samples)


def handle_of(loader: Loader | None) -> Any:
    return ffi.NULL if loader is None else loader._handle


def fold_batch_norm(model: Model) -> None:
    """Moves each batch norm into the layer before it. Outputs stay the same."""
    check(lib.tn_model_fold_batch_norm(model._handle))


def quantizer_options(
    *,
    overrides: Mapping[str, tuple[int, int]] | None = None,
    scheme: str = "auto",
    percentile: float | None = None,
    samples: int | None = None,
    **fields: Any,
) -> Struct:
    listed = [
        {"glob": glob, "weight_bits": weights, "activation_bits": activations}
        for glob, (weights, activations) in (overrides or {}).items()
    ]
    return Struct(
        "tn_quantize_options",
        overrides=listed,
        override_count=len(listed),
        calibration=calibration_options(scheme, percentile, samples),
        **fields,
    )


def place_quantizers(model: Model, data: Any, samples: int = SAMPLES, **fields: Any) -> None:
    """That step alone, for the calls that stand in for other tools'."""
    options = quantizer_options(samples=samples, **fields)
    loader = sample_loader(model, data, samples)
    check(lib.tn_model_quantize(model._handle, handle_of(loader), options.pointer))


def quantize(
    model: Model,
    data: Any = None,
    *,
    max_drop: float | None = None,
    weight_bits: int | None = None,
    activation_bits: int | None = None,
    activations: str | None = None,
    block_size: int | None = None,
    overrides: Mapping[str, tuple[int, int]] | None = None,
    scheme: str = "auto",
    percentile: float | None = None,
    samples: int | None = None,
    config: StrPath | None = None,
    load_encodings: StrPath | None = None,
    encodings: StrPath | None = None,
    per_tensor: bool = False,
    full_range: bool = False,
    keep_batch_norm: bool = False,
    keep_quantizers: bool = False,
    learn_ranges: bool = False,
    round_to_nearest: bool = False,
    equalize: bool = False,
    adaround: bool = False,
    adaround_iterations: int | None = None,
    correct_biases: bool = False,
    seed: int = 0,
    **settings: Unpack[TuningSettings],
) -> Quantization:
    """As `thinnet quantize`: folds batch norm, places quantizers, calibrates them on `samples`
    of the data and rounds the weights with error feedback. With `epochs` or `steps` it then trains.

    `activations` is "static", "dynamic" or "float", and by default chosen for each layer.
    `round_to_nearest` keeps the float weights, which `sensitivity` and `adaround` start from.
    `overrides` maps a shell pattern to the bits of those layers' weights and outputs. `config` and
    `load_encodings` name AIMET's files.
    """
    if config or load_encodings:
        refuse_unused("beside AIMET's files", per_tensor=per_tensor, full_range=full_range)
    if load_encodings:
        widths = {"weight_bits": weight_bits, "activation_bits": activation_bits}
        unusual = {name: bits not in (None, 8) for name, bits in widths.items()}
        refuse_unused("beside load_encodings", config=config, overrides=overrides, **unusual)
        refuse_unused("beside load_encodings", activations=activations, block_size=block_size)
    options = quantizer_options(
        weight_bits=weight_bits,
        activation_bits=activation_bits,
        activations=activations,
        block_size=block_size,
        overrides=overrides,
        scheme=scheme,
        percentile=percentile,
        samples=samples,
        config=config,
        load_encodings=load_encodings,
        per_tensor=per_tensor,
        full_range=full_range,
        keep_batch_norm=keep_batch_norm or settings.get("simulation"),
        learn_ranges=learn_ranges,
    )
    method = Struct(
        "tn_quantize_method",
        quantizers=options,
        max_drop=max_drop,
        keep_quantizers=keep_quantizers,
        round_to_nearest=round_to_nearest,
        equalize=equalize,
        adaround=adaround,
        adaround_iterations=adaround_iterations,
        correct_biases=correct_biases,
        encodings=encodings,
    )
    trains = settings.get("epochs") or settings.get("steps")
    needed = None if trains else options.pointer.calibration.samples

    def collect(done: Any) -> Quantization:
        raised = [read(Finding, done.raised_layers[i]) for i in range(done.raised_layer_count)]
        found = create("tn_quantization", lib.tn_quantization_new, model._handle)
        result: Quantization = read(
            Quantization, found, raised_layers=raised, **result_fields(done)
        )
        return result

    return tune(lib.tn_job_quantize, model, method, data, seed, settings, collect, needed)


def calibrate(
    model: Model,
    data: Any = None,
    *,
    scheme: str = "auto",
    percentile: float | None = None,
    samples: int = SAMPLES,
) -> None:
    """Finds new ranges for the quantizers that the model has; without data, for weights alone."""
    options = calibration_options(scheme, percentile, samples)
    loader = sample_loader(model, data, samples)
    check(lib.tn_model_calibrate(model._handle, handle_of(loader), options.pointer))


def quantizers(model: Model) -> dict[str, Quantizer]:
    found = {}
    with changing(model._handle):
        for i in range(lib.tn_model_quantizer_count(model._handle)):
            q = lib.tn_model_quantizer(model._handle, i)
            scale, zero_point = (tuple(array[0 : q.channels]) for array in (q.scale, q.zero_point))
            found[decode(q.tensor)] = read(Quantizer, q, scale=scale, zero_point=zero_point)
    return found


def set_quantizer(model: Model, tensor: str, quantizer: Quantizer | None) -> None:
    """Takes one of `quantizers`, changed by dataclasses.replace(), or None to remove it.
    `lowest` and `highest` of 0 stand for all the integers that the bits allow."""
    pointer = ffi.NULL
    if quantizer:
        if len(quantizer.zero_point) != len(quantizer.scale):
            raise ArgumentError("a quantizer needs as many zero points as scales")
        settings = Struct("tn_quantizer", channels=len(quantizer.scale), **vars(quantizer))
        pointer = settings.pointer
    check(lib.tn_model_set_quantizer(model._handle, encode(tensor), pointer))


def save_encodings(model: Model, path: StrPath) -> None:
    """Writes AIMET's .encodings, version 1.0.0."""
    check(lib.tn_model_save_encodings(model._handle, encode(path)))


def refine(
    function: Any, model: Model, data: Any, samples: int, progress: bool | None, **fields: Any
) -> int:
    loader, layers = sample_loader(model, data, samples), ffi.new("size_t *")
    with new_bar(model.context, progress, total=100, unit="%") as bar:

        def report(done: float, _layer: Any) -> None:
            bar.update(round(100 * done) - bar.n)

        options = Struct("tn_refine_options", samples=samples, callback=report, **fields)
        check(function(model._handle, handle_of(loader), options.pointer, layers))
    return int(layers[0])


def equalize(
    model: Model, data: Any = None, *, samples: int = SAMPLES, progress: bool | None = None
) -> int:
    """Cross-layer equalization, before `quantize`. Like the next two, it counts changed layers."""
    return refine(lib.tn_model_equalize, model, data, samples, progress)


def correct_biases(
    model: Model, data: Any, *, samples: int = SAMPLES, progress: bool | None = None
) -> int:
    """After `quantize`, takes the mean error of rounding the weights out of each bias."""
    return refine(lib.tn_model_correct_biases, model, data, samples, progress)


def adaround(
    model: Model,
    data: Any,
    *,
    iterations: int | None = None,
    samples: int = SAMPLES,
    seed: int = 0,
    progress: bool | None = None,
) -> int:
    """After `quantize`, learns for each weight whether to round up or down."""
    function = lib.tn_model_adaround
    return refine(function, model, data, samples, progress, iterations=iterations, seed=seed)


def sensitivity(
    model: Model, data: Any, *, samples: int = SAMPLES, leave_out: bool = False
) -> Sensitivity:
    """Scores the quantizers together, and each layer's alone or, with `leave_out`, left out."""
    loader = sample_loader(model, data, samples)
    options = Struct("tn_refine_options", samples=samples, leave_out=leave_out)
    arguments = (model._handle, handle_of(loader), options.pointer)
    with changing(*arguments):
        found = create("tn_sensitivity", lib.tn_sensitivity_new, *arguments)
        result: Sensitivity = read(Sensitivity, found)
    return result
