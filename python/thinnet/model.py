"""A network and its parameters."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._native import StrPath, check, create, decode, encode, ffi, lib
from ._structs import Struct, enum_words, read, shape_fields
from ._tensors import DTYPES, Array, Floats, NativeBatch, copy_batch, feed, floats_for, pointer_to
from .context import Context, default_context
from .errors import ArgumentError, MismatchError
from .records import Inspection, Port, Preprocess, Profile

if TYPE_CHECKING:
    from ._origin import Origin
    from .pruning import Pruning


class Parameter:
    """A tensor that trains, in its file's layout. Reading gives a copy, so assign to change it."""

    def __init__(self, model: "Model", name: str) -> None:
        self._model = model
        self.name = name

    @property
    def _info(self) -> Any:
        if info := lib.tn_model_find_parameter(self._model._handle, encode(self.name)):
            return info
        raise ArgumentError(f'the model no longer has a parameter "{self.name}"')

    def _transfer(self, function: Any, array: Array | None) -> None:
        elements = ffi.NULL if array is None else pointer_to(array)
        check(function(self._model._handle, encode(self.name), elements, self._info.count))

    @property
    def layer(self) -> str:
        return decode(self._info.layer)

    @property
    def kind(self) -> str:
        """weight, embedding, bias, scale, statistic, range or other."""
        return enum_words(ffi.typeof("tn_parameter_kind"))[self._info.kind]

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self._info.shape
        return tuple(shape.dims)[: shape.rank]

    @property
    def survivors(self) -> int:
        """How many elements the mask keeps."""
        return int(self._info.survivors)

    @property
    def frozen(self) -> bool:
        return bool(self._info.frozen)

    @property
    def clusters(self) -> int:
        """The most distinct values that it takes, or 0 if it is not clustered."""
        return int(self._info.clusters)

    @property
    def values(self) -> Floats:
        """Pruned elements stay zero, whatever is assigned."""
        values = np.empty(self.shape, np.float32)
        self._transfer(lib.tn_model_get_values, values)
        return values

    @values.setter
    def values(self, values: Any) -> None:
        self._transfer(lib.tn_model_set_values, floats_for(values, self.name, self.shape))

    @property
    def mask(self) -> NDArray[np.bool_]:
        """True where an element survives. Assign None to remove the mask."""
        mask = np.empty(self.shape, np.bool_)
        self._transfer(lib.tn_model_get_mask, mask)
        return mask

    @mask.setter
    def mask(self, mask: Any) -> None:
        kept = None if mask is None else np.asarray(floats_for(mask, self.name, self.shape) != 0)
        self._transfer(lib.tn_model_set_mask, kept)

    def __repr__(self) -> str:
        return f"<Parameter {self.name!r}: {self.kind} of {self.shape}>"


class Snapshot:
    """A copy of a model's values, statistics and masks, to go back to."""

    def __init__(self, model: "Model") -> None:
        self._handle = create("tn_snapshot", lib.tn_snapshot_new, model._handle)


class Model:
    """An ONNX graph, its parameters and the constraints on them. See `load` and `new`."""

    def __init__(self, _handle: Any, _context: Context) -> None:
        self._handle, self.context = _handle, _context
        self._origin: Origin | None = None
        self._schedule: Pruning | None = None  # Of prune_low_magnitude(), for its trainers.

    def clone(self) -> "Model":
        return self._adopt(self._handle)

    def __copy__(self) -> "Model":
        return self.clone()

    def __deepcopy__(self, _memo: object) -> "Model":
        return self.clone()

    def _adopt(self, handle: Any) -> "Model":
        """A copy of a model that the library made from this one."""

        def copy(out: Any, _context: Any) -> int:
            return int(lib.tn_model_clone(out, handle))

        model = Model(create("tn_model", copy, self.context._handle), self.context)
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

    def _ports(self, count: Any, get: Any) -> list[Any]:
        return [get(self._handle, i) for i in range(count(self._handle))]

    @property
    def inputs(self) -> list[Port]:
        return [read(Port, p) for p in self._ports(lib.tn_model_input_count, lib.tn_model_input)]

    @property
    def outputs(self) -> list[Port]:
        return [read(Port, p) for p in self._ports(lib.tn_model_output_count, lib.tn_model_output)]

    @property
    def main_output(self) -> Port:
        """The one that labels are for: of (features, logits), the second."""
        return self.outputs[int(lib.tn_model_main_output(self._handle))]

    @property
    def parameters(self) -> dict[str, Parameter]:
        infos = self._ports(lib.tn_model_parameter_count, lib.tn_model_parameter)
        return {(name := decode(info.name)): Parameter(self, name) for info in infos}

    @property
    def sparsity(self) -> float:
        """The share of exact zeros among the weights."""
        return float(lib.tn_model_sparsity(self._handle))

    def inspect(self, *, batch: int = 1, input_shape: Sequence[int] | None = None) -> Inspection:
        """Layers, multiply-adds, memory, and what is unsupported or cannot train."""
        options = Struct("tn_inspect_options", batch=batch, input_shape=input_shape)
        found = create("tn_inspection", lib.tn_inspection_new, self._handle, options.pointer)
        inspection: Inspection = read(Inspection, found)
        return inspection

    def begin_profile(self) -> None:
        """From now on, times each kernel that runs for the model or its trainer."""
        check(lib.tn_model_begin_profile(self._handle))

    def end_profile(self) -> Profile:
        found = create("tn_profile", lib.tn_model_end_profile, self._handle)
        profile: Profile = read(Profile, found)
        return profile

    def _feed(self, batch: Any) -> NativeBatch:
        ports = self._ports(lib.tn_model_input_count, lib.tn_model_input)
        types = {decode(p.name): DTYPES.get(p.dtype, np.dtype("V")) for p in ports}
        return feed(batch, types, self._handle)

    def _run(self, batch: Any) -> dict[str, Array]:
        outputs = ffi.new("const tn_batch **")
        check(lib.tn_model_run(self._handle, batch, outputs))
        return copy_batch(outputs[0])

    def run(self, inputs: Any) -> dict[str, Array]:
        """Every output for one batch, which gets no preprocessing."""
        batch = self._feed(inputs)
        return self._run(batch.handle)

    def __call__(self, *inputs: Any, **named: Any) -> Array:
        """The main output."""
        names = [port.name for port in self.inputs]
        if len(inputs) > len(names) or not named.keys() <= set(names[len(inputs) :]):
            raise MismatchError(f"the model takes only {', '.join(names)}, once each")
        given = dict(zip(names, inputs, strict=False)) | named if named else inputs
        return self.run(given)[self.main_output.name]

    def cut(self, tensor: str | None = None) -> None:
        """Makes `tensor` the only output; by default, what goes into the classifier."""
        check(lib.tn_model_cut(self._handle, ffi.NULL if tensor is None else encode(tensor)))

    def add_layers(self, layers: str, *, initializer: str | None = None, seed: int = 0) -> None:
        """Adds a list such as "gap,dense:1024,relu,dense:3". Their names start with "head."."""
        options = Struct("tn_layers_options", initializer=initializer, seed=seed)
        check(lib.tn_model_add_layers(self._handle, encode(layers), options.pointer))

    def fold_weights(self) -> None:
        """Makes plain parameters of computed weights, such as weight_norm's, for a `Trainer` to
        prune. `prune`, `quantize` and the other jobs do this by themselves."""
        check(lib.tn_model_fold_weights(self._handle))

    def freeze(self, glob: str = "*") -> None:
        """By a shell pattern on a parameter's name or its layer's."""
        check(lib.tn_model_set_frozen(self._handle, encode(glob), True))

    def unfreeze(self, glob: str = "*") -> None:
        check(lib.tn_model_set_frozen(self._handle, encode(glob), False))

    def set_penalty(self, glob: str, *, l1: float = 0, l2: float = 0) -> None:
        check(lib.tn_model_set_penalty(self._handle, encode(glob), l1, l2))

    def restore(self, snapshot: Snapshot) -> None:
        check(lib.tn_model_restore(self._handle, snapshot._handle))

    def rewind(self, snapshot: Snapshot) -> None:
        """Restores the values under today's masks, as a lottery ticket needs."""
        check(lib.tn_model_rewind(self._handle, snapshot._handle))

    def metadata(self, key: str) -> str | None:
        found = lib.tn_model_metadata(self._handle, encode(key))
        return decode(found) if found else None

    def set_metadata(self, key: str, text: str | None) -> None:
        words = ffi.NULL if text is None else encode(text)
        check(lib.tn_model_set_metadata(self._handle, encode(key), words))

    @property
    def classes(self) -> list[str]:
        """The names behind the scores, which are saved with the model."""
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
        width of photos, where the model leaves them open.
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
        from ._copying import copy_weights

        return copy_weights(self, original, strict)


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
    context = context or default_context()
    if isinstance(path, bytes | bytearray | memoryview):
        with ffi.from_buffer(path) as view:
            handle = create("tn_model", lib.tn_model_load_memory, context._handle, view, len(view))
    else:
        handle = create("tn_model", lib.tn_model_load, context._handle, encode(path))
    return Model(handle, context)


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
