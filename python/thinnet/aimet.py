"""The names and arguments of AIMET's quantization simulation."""

from enum import Enum
from pathlib import Path
from typing import Any

from ._native import StrPath
from ._tensors import Array
from .errors import ArgumentError, UnsupportedError
from .frameworks import as_model
from .model import Model
from .quantization import place_quantizers, save_encodings


class QuantScheme(str, Enum):
    min_max = "min_max"
    post_training_tf = "min_max"
    post_training_tf_enhanced = "tf_enhanced"
    post_training_percentile = "percentile"
    training_range_learning_with_tf_init = "learned_min_max"
    training_range_learning_with_tf_enhanced_init = "learned_tf_enhanced"

    @classmethod
    def _missing_(cls, value: object) -> "QuantScheme | None":
        return cls.__members__.get("min_max" if value == "tf" else str(value))


class Session:
    """Runs a model as ONNX Runtime's InferenceSession, or a framework's model, is called."""

    def __init__(self, model: Model, seen: list[dict[str, Array]] | None = None) -> None:
        self._model, self._seen = model, seen

    def run(self, output_names: list[str] | None, input_feed: Any) -> list[Array]:
        arrays = self._model._feed(input_feed).arrays
        if self._seen is not None:
            self._seen.append({name: array.copy() for name, array in arrays.items()})
        outputs = self._model.run(arrays)
        return [outputs[name] for name in output_names or outputs]

    def __call__(self, *inputs: Any) -> Array:
        return self.run(None, inputs)[0]

    def eval(self) -> "Session":
        """Callbacks for PyTorch begin with this. A session never trains."""
        return self

    def get_inputs(self) -> list[Any]:
        return self._model.inputs

    def get_outputs(self) -> list[Any]:
        return self._model.outputs


NOT_GIVEN = object()


class QuantizationSimModel:
    """`model` is the simulation: after `compute_encodings`, fine-tune it with a Trainer.

    It is a copy of the model that was given, and keeps its batch norm.
    """

    def __init__(
        self,
        model: Any,
        dummy_input: Any = None,
        quant_scheme: QuantScheme | str = QuantScheme.post_training_tf_enhanced,
        *,
        rounding_mode: str = "nearest",
        default_param_bw: int = 8,
        default_output_bw: int = 8,
        default_activation_bw: int | None = None,
        param_type: object = None,
        activation_type: object = None,
        config_file: StrPath | None = None,
    ) -> None:
        if rounding_mode != "nearest":
            raise UnsupportedError('ONNX knows only the rounding mode "nearest"')
        self.model = model.clone() if isinstance(model, Model) else as_model(model, dummy_input)
        self._is_calibrated = False
        scheme = QuantScheme(quant_scheme).value
        self._settings: dict[str, Any] = {
            "scheme": scheme.removeprefix("learned_"),
            "learn_ranges": scheme.startswith("learned_"),
            "weight_bits": bits_of(param_type) or default_param_bw,
            "activation_bits": bits_of(activation_type)
            or default_activation_bw
            or default_output_bw,
            "config": config_file,
        }

    @property
    def session(self) -> Session:
        return Session(self.model)

    def set_percentile_value(self, percentile_value: float) -> None:
        self._settings["percentile"] = percentile_value

    def compute_encodings(
        self,
        forward_pass_callback: Any = None,
        forward_pass_callback_args: Any = NOT_GIVEN,
        *,
        inputs: Any = None,
    ) -> None:
        """Calibrates on data, or on all that a function passes to the session that it is given."""
        if (forward_pass_callback is None) == (inputs is None):
            raise ArgumentError("give either a callback or inputs")
        data = forward_pass_callback if inputs is None else inputs
        settings: dict[str, Any] = self._settings | {"keep_batch_norm": True}
        if callable(forward_pass_callback):
            data, settings["samples"] = [], 0
            more = () if forward_pass_callback_args is NOT_GIVEN else (forward_pass_callback_args,)
            forward_pass_callback(Session(self.model, data), *more)
            if not data:
                raise ArgumentError(
                    "the callback ran no data through the session that it was given"
                )
        place_quantizers(self.model, data, **settings)
        self._is_calibrated = True

    def export(
        self,
        path: StrPath,
        filename_prefix: str,
        dummy_input: Any = None,
        *,
        export_model: bool = True,
    ) -> None:
        """Writes PREFIX.onnx, which keeps the Q/DQ pairs and can train on, and PREFIX.encodings."""
        if not self._is_calibrated:
            raise ArgumentError("there are no encodings yet; call compute_encodings() first")
        Path(path).mkdir(parents=True, exist_ok=True)
        if export_model and dummy_input is not False:  # AIMET for ONNX has export_model third.
            self.model.save(Path(path) / f"{filename_prefix}.onnx", simulation=True)
        save_encodings(self.model, Path(path) / f"{filename_prefix}.encodings")


def bits_of(kind: object) -> int | None:
    """Takes a name, or one of AIMET's own types, which print as theirs."""
    if kind is None:
        return None
    type_name = str(kind)
    if not type_name.removeprefix("int").isdigit():
        raise ArgumentError(f"the type is {type_name!r}; it must be one such as int8")
    return int(type_name.removeprefix("int"))
