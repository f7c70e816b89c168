"""The public model, with its files, metadata and preprocessing, and the ways to make one."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from typing_extensions import Self

from ._copying import copy_weights
from ._native import (
    StrPath,
    changing,
    check,
    create,
    decode,
    encode,
    ffi,
    lib,
    reading,
)
from ._network import Network
from ._origin import Origin
from ._structs import Struct, read, shape_fields
from .context import Context, default_context
from .errors import ArgumentError
from .records import Inspection, Preprocess, Profile


class Snapshot:
    """A copy of a model's values, statistics and masks, to go back to."""

    def __init__(self, model: "Model") -> None:
        self._handle = create("tn_snapshot", lib.tn_snapshot_new, model._handle)


class PruningSchedule(Protocol):
    """What a model keeps of `prune_low_magnitude`, for its trainers."""

    def _options(self, model: "Model") -> Struct:
        """A tn_prune_options."""


class Model(Network):
    """An ONNX graph, its parameters and the constraints on them. See `load` and `new`."""

    def __init__(self, _handle: Any, _context: Context) -> None:
        super().__init__(_handle, _context)
        self._origin: Origin | None = None
        self._schedule: PruningSchedule | None = None

    def _adopt(self, handle: Any) -> Self:
        model = super()._adopt(handle)
        model._origin, model._schedule = self._origin, self._schedule
        return model

    def save(
        self,
        path: StrPath,
        *,
        packed: bool = False,
        simulation: bool = False,
        external_data: bool = False,
    ) -> None:
        """Writes ONNX. A file already at `path` is replaced whole or not at all."""
        options = Struct(
            "tn_save_options", packed=packed, simulation=simulation, external_data=external_data
        )
        check(lib.tn_model_save(self._handle, encode(path), options.pointer))

    @property
    def sparsity(self) -> float:
        """The share of exact zeros among the weights."""
        return float(lib.tn_model_sparsity(self._handle))

    def inspect(self, *, batch: int = 1, input_shape: Sequence[int] | None = None) -> Inspection:
        """What the model is, where its bytes and time go, and what is unsupported."""
        options = Struct("tn_inspect_options", batch=batch, input_shape=input_shape)
        with changing(self._handle):
            found = create("tn_inspection", lib.tn_inspection_new, self._handle, options.pointer)
            inspection: Inspection = read(Inspection, found)
        return inspection

    def begin_profile(self) -> None:
        """From now on, times each kernel that runs for the model or its trainer."""
        check(lib.tn_model_begin_profile(self._handle))

    def end_profile(self) -> Profile:
        with changing(self._handle):
            found = create("tn_profile", lib.tn_model_end_profile, self._handle)
            profile: Profile = read(Profile, found)
        return profile

    def fold_weights(self) -> None:
        """Makes plain parameters of computed weights, such as weight_norm's, for a `Trainer` to
        prune. `prune`, `quantize` and the other jobs do this by themselves."""
        check(lib.tn_model_fold_weights(self._handle))

    def restore(self, snapshot: Snapshot) -> None:
        check(lib.tn_model_restore(self._handle, snapshot._handle))

    def rewind(self, snapshot: Snapshot) -> None:
        """Restores the values under today's masks, as a lottery ticket needs."""
        check(lib.tn_model_rewind(self._handle, snapshot._handle))

    def metadata(self, key: str) -> str | None:
        with reading(self._handle):
            found = lib.tn_model_metadata(self._handle, encode(key))
            return decode(found) if found else None

    def set_metadata(self, key: str, text: str | None) -> None:
        words = ffi.NULL if text is None else encode(text)
        check(lib.tn_model_set_metadata(self._handle, encode(key), words))

    @property
    def classes(self) -> list[str]:
        """The names behind the scores, which are saved with the model."""
        with reading(self._handle):
            found = create("tn_classes", lib.tn_classes_new, self._handle)
            return [decode(found.names[i]) for i in range(found.count)]

    @classes.setter
    def classes(self, names: Sequence[str]) -> None:
        texts = [ffi.new("char[]", encode(name)) for name in names]
        array = ffi.new("char *[]", texts)
        check(lib.tn_model_set_classes(self._handle, ffi.new("tn_classes *", [len(texts), array])))

    @property
    def preprocess(self) -> Preprocess:
        found = create("tn_preprocess", lib.tn_preprocess_new, self._handle)
        stored: Preprocess = read(
            Preprocess,
            found,
            scale=found.scale or None,
            mean=tuple(found.mean[i] for i in range(found.mean_count)),
            std=tuple(found.std[i] for i in range(found.std_count)),
            size=(found.height, found.width) if found.height else None,
        )
        return stored

    def set_preprocess(
        self,
        preset: str | None = None,
        *,
        scale: float | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        bgr: bool | None = None,
        size: tuple[int, int] | None = None,
        resize: str | None = None,
        filter: str | None = None,
        crop: float | None = None,
    ) -> None:
        """How data sets become the input: (x * scale - mean) / std. It is saved with the model.

        A preset is "unit", "raw", "imagenet", "inception" or "caffe". `size` is the height and
        width of photos, where the model leaves them open. `resize` is "crop", "stretch",
        "letterbox", "fit" or "none", and `filter` "bilinear", "bicubic" or "opencv".
        """
        fields: dict[str, Any] = {"scale": scale, "resize": resize, "filter": filter, "crop": crop}
        fields["bgr"] = bgr
        fields["height"], fields["width"] = size or (None, None)
        for name, numbers in (("mean", mean), ("std", std)):
            if numbers is not None:
                fields |= {name: np.ravel(numbers).tolist(), f"{name}_count": np.size(numbers)}
        chosen = Struct("tn_preprocess")
        if preset:
            check(lib.tn_preprocess_preset(chosen.pointer, encode(preset)))
        chosen.fill(chosen.pointer[0], fields)
        check(lib.tn_model_set_preprocess(self._handle, chosen.pointer))

    def copy_weights_to(self, original: Any, *, strict: bool = True) -> list[str]:
        """Brings the weights back into the module of `from_torch` or the model of `from_keras`.

        If a tensor cannot be placed, or the original would not compute what this model does,
        nothing is copied and the error says why. With `strict=False`, the part before a new head
        is copied if it computes the same, and the names of all tensors left out are returned.
        """
        with changing(self._handle):
            return copy_weights(self, self._origin, original, strict)


def operators() -> dict[str, str | None]:
    """The ONNX operators that thinnet runs, each with what is left out of its definition."""
    return {
        decode(lib.tn_operator_name(i)): decode(lib.tn_operator_limits(i)) or None
        for i in range(lib.tn_operator_count())
    }


def load(
    path: StrPath | bytes | bytearray | memoryview, *, context: Context | None = None
) -> Model:
    """Reads an ONNX file, given its path or its bytes."""
    return Model._load(path, context)


def new(
    layers: str,
    input_shape: Sequence[int] | None = None,
    *,
    classes: int | None = None,
    initializer: str | None = None,
    seed: int = 0,
    context: Context | None = None,
) -> Model:
    """A fresh network: "lenet-300-100", "small-cnn", "resnet-18", or a list of layers such as
    "conv:32:3,relu,flatten,dense:10". `input_shape` is one sample's, with channels first."""
    context = context or default_context()
    options = Struct("tn_layers_options", initializer=initializer, seed=seed)
    shape = ffi.NULL if input_shape is None else ffi.new("tn_shape *", shape_fields(input_shape))
    if ":" in layers or "," in layers:
        if input_shape is None or classes is not None:
            raise ArgumentError("a list of layers needs an input shape, and sets its own classes")
        arguments: list[Any] = [lib.tn_model_new, context._handle, shape, encode(layers)]
    else:
        named = lib.tn_model_new_architecture
        arguments = [named, context._handle, encode(layers), shape, classes or 0]
    return Model(create("tn_model", *arguments, options.pointer), context)
