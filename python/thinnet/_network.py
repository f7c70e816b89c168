"""The base of `Model`: a graph that can be run, edited and cloned, and its parameters.

The code that compares a model with a framework's original works on this, and `Model` calls it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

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
from ._structs import Struct, enum_words, read
from ._tensors import DTYPES, Array, Floats, NativeBatch, copy_batch, feed, floats_for, pointer_to
from .context import Context, default_context
from .errors import ArgumentError, MismatchError
from .records import Port

Field = TypeVar("Field")


class Parameter:
    """A tensor that trains, in its file's layout. Reading gives a copy, so assign to change it."""

    def __init__(self, model: "Network", name: str) -> None:
        self._model = model
        self.name = name

    def _info(self, field: str, convert: Callable[[Any], Field]) -> Field:
        with reading(self._model._handle):
            if info := lib.tn_model_find_parameter(self._model._handle, encode(self.name)):
                return convert(getattr(info, field))
        raise ArgumentError(f'the model no longer has a parameter "{self.name}"')

    def _get(self, function: Any, dtype: type) -> Array:
        with changing(self._model._handle):
            array: Array = np.empty(self.shape, dtype)
            check(function(self._model._handle, encode(self.name), pointer_to(array), array.size))
        return array

    def _set(self, function: Any, array: Array | None) -> None:
        elements = ffi.NULL if array is None else pointer_to(array)
        check(function(self._model._handle, encode(self.name), elements, self._info("count", int)))

    @property
    def layer(self) -> str:
        return self._info("layer", decode)

    @property
    def kind(self) -> str:
        """weight, embedding, bias, scale, statistic, range or other."""
        return enum_words(ffi.typeof("tn_parameter_kind"))[self._info("kind", int)]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._info("shape", lambda shape: tuple(shape.dims)[: shape.rank])

    @property
    def survivors(self) -> int:
        """How many elements the mask keeps."""
        return self._info("survivors", int)

    @property
    def frozen(self) -> bool:
        return self._info("frozen", bool)

    @property
    def clusters(self) -> int:
        """The most distinct values that it takes, or 0 if it is not clustered."""
        return self._info("clusters", int)

    @property
    def values(self) -> Floats:
        """Pruned elements stay zero, whatever is assigned."""
        return self._get(lib.tn_model_get_values, np.float32)

    @values.setter
    def values(self, values: Any) -> None:
        with changing(self._model._handle):
            self._set(lib.tn_model_set_values, floats_for(values, self.name, self.shape))

    @property
    def mask(self) -> NDArray[np.bool_]:
        """True where an element survives. Assign None to remove the mask."""
        return self._get(lib.tn_model_get_mask, np.bool_)

    @mask.setter
    def mask(self, mask: Any) -> None:
        with changing(self._model._handle):
            kept = (
                None if mask is None else np.asarray(floats_for(mask, self.name, self.shape) != 0)
            )
            self._set(lib.tn_model_set_mask, kept)

    def __repr__(self) -> str:
        return f"<Parameter {self.name!r}: {self.kind} of {self.shape}>"


def name_of(info: Any) -> str:
    return decode(info.name)


def name_and_type(port: Any) -> tuple[str, np.dtype[Any]]:
    return name_of(port), DTYPES.get(port.dtype, np.dtype("V"))


class Network:
    """Owns a tn_model."""

    def __init__(self, _handle: Any, _context: Context) -> None:
        self._handle, self.context = _handle, _context

    def clone(self) -> Self:
        return self._adopt(self._handle)

    def __copy__(self) -> Self:
        return self.clone()

    def __deepcopy__(self, _memo: object) -> Self:
        return self.clone()

    def _adopt(self, handle: Any) -> Self:
        """A copy of a model that the library made from this one."""

        def copy(out: Any, _context: Any) -> int:
            return int(lib.tn_model_clone(out, handle))

        return type(self)(create("tn_model", copy, self.context._handle), self.context)

    @classmethod
    def _load(cls, path: StrPath | bytes | bytearray | memoryview, context: Context | None) -> Self:
        context = context or default_context()
        if isinstance(path, bytes | bytearray | memoryview):
            with ffi.from_buffer(path) as view:
                load = lib.tn_model_load_memory
                return cls(create("tn_model", load, context._handle, view, len(view)), context)
        return cls(create("tn_model", lib.tn_model_load, context._handle, encode(path)), context)

    def _list(self, count: Any, get: Any, convert: Callable[[Any], Field]) -> list[Field]:
        with reading(self._handle):
            return [convert(get(self._handle, i)) for i in range(count(self._handle))]

    @property
    def inputs(self) -> list[Port]:
        return self._list(lib.tn_model_input_count, lib.tn_model_input, partial(read, Port))

    @property
    def outputs(self) -> list[Port]:
        return self._list(lib.tn_model_output_count, lib.tn_model_output, partial(read, Port))

    @property
    def main_output(self) -> Port:
        """The one that labels are for: of (features, logits), the second."""
        with reading(self._handle):
            return self.outputs[int(lib.tn_model_main_output(self._handle))]

    @property
    def parameters(self) -> dict[str, Parameter]:
        count, get = lib.tn_model_parameter_count, lib.tn_model_parameter
        names = self._list(count, get, name_of)
        return {name: Parameter(self, name) for name in names}

    def _feed(self, batch: Any) -> NativeBatch:
        types = self._list(lib.tn_model_input_count, lib.tn_model_input, name_and_type)
        return feed(batch, dict(types), self._handle)

    def _run(self, batch: Any) -> dict[str, Array]:
        outputs = ffi.new("const tn_batch **")
        with reading(self._handle):
            check(lib.tn_model_run(self._handle, batch, outputs))
            return copy_batch(outputs[0])

    def run(self, inputs: Any) -> dict[str, Array]:
        """Every output for one batch, which gets no preprocessing."""
        batch = self._feed(inputs)
        return self._run(batch.handle)

    def __call__(self, *inputs: Any, **named: Any) -> Array:
        """The main output."""
        with reading(self._handle):
            names = self._list(lib.tn_model_input_count, lib.tn_model_input, name_of)
            if len(inputs) > len(names) or not named.keys() <= set(names[len(inputs) :]):
                raise MismatchError(f"the model takes only {', '.join(names)}, once each")
            given = dict(zip(names, inputs, strict=False)) | named if named else inputs
            main = lib.tn_model_output(self._handle, lib.tn_model_main_output(self._handle))
            return self.run(given)[name_of(main)]

    def cut(self, tensor: str | None = None) -> None:
        """Makes `tensor` the only output; by default, what goes into the classifier."""
        check(lib.tn_model_cut(self._handle, ffi.NULL if tensor is None else encode(tensor)))

    def add_layers(self, layers: str, *, initializer: str | None = None, seed: int = 0) -> None:
        """Adds a list such as "gap,dense:1024,relu,dense:3". Their names start with "head."."""
        options = Struct("tn_layers_options", initializer=initializer, seed=seed)
        check(lib.tn_model_add_layers(self._handle, encode(layers), options.pointer))

    def freeze(self, glob: str = "*") -> None:
        """By a shell pattern on a parameter's name or its layer's."""
        check(lib.tn_model_set_frozen(self._handle, encode(glob), True))

    def unfreeze(self, glob: str = "*") -> None:
        check(lib.tn_model_set_frozen(self._handle, encode(glob), False))

    def set_penalty(self, glob: str, *, l1: float = 0, l2: float = 0) -> None:
        check(lib.tn_model_set_penalty(self._handle, encode(glob), l1, l2))
