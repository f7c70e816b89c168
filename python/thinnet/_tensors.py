"""Between NumPy's arrays and the library's tensors and batches."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._frames import in_stored_order, is_frame
from ._native import check, create, decode, encode, ffi, lib
from ._structs import shape_fields
from .errors import MismatchError

Array = NDArray[Any]
Floats = NDArray[np.float32]

TARGET = "@target"
LABEL_KEYS = ("y", "label", "labels", "target", "targets")
DTYPES = {
    number: np.dtype(decode(lib.tn_dtype_name(number)))
    for number in ffi.typeof("tn_dtype").elements
    if number != lib.TN_UNDEFINED
}
NUMBERS = {dtype: number for number, dtype in DTYPES.items()}


def as_array(tensor: Any) -> Array:
    """Takes PyTorch's and TensorFlow's tensors too."""
    array = np.asarray(tensor.detach().cpu() if hasattr(tensor, "detach") else tensor, order="C")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def view(pointer: Any, dtype: Any, shape: tuple[int, ...]) -> Array:
    """The library's own memory, valid only for as long as its header says."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(ffi.buffer(pointer, size) if size else bytearray(), dtype).reshape(shape)


def tensor_view(tensor: Any) -> Array:
    return view(tensor.data, DTYPES[tensor.dtype], tuple(tensor.shape.dims)[: tensor.shape.rank])


def copy_batch(batch: Any) -> dict[str, Array]:
    return {
        decode(lib.tn_batch_name(batch, i)): tensor_view(lib.tn_batch_tensor(batch, i)).copy()
        for i in range(lib.tn_batch_tensor_count(batch))
    }


def floats_for(values: Any, name: str, shape: tuple[int, ...]) -> Floats:
    array = as_array(values).astype(np.float32, copy=False)
    if array.shape != shape:
        raise MismatchError(f'"{name}" has the shape {shape}, not {array.shape}')
    return array


def pointer_to(array: Array) -> Any:
    return ffi.cast("void *", ffi.from_buffer(array))


class NativeBatch:
    """A tn_batch over arrays, which it keeps alive."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays = arrays
        self.handle = create("tn_batch", lib.tn_batch_new, keep=arrays.values())
        for name, array in arrays.items():
            if array.dtype not in NUMBERS:
                way_out = "; number the classes, as np.unique(y, return_inverse=True) does"
                raise MismatchError(
                    f'"{name}" holds {array.dtype}, and not plain numbers'
                    + (way_out if name == TARGET else "")
                )
            fields = [NUMBERS[array.dtype], 0, shape_fields(array.shape), pointer_to(array)]
            check(lib.tn_batch_set(self.handle, encode(name), ffi.new("tn_tensor *", fields)))


def name_parts(batch: Any, inputs: list[str]) -> dict[str, Any]:
    """Finds the inputs and labels in x, (x, y), (x1, x2, y), ((x1, x2), y) or a mapping."""
    if isinstance(batch, Mapping):
        aliases: dict[str, str] = dict.fromkeys(LABEL_KEYS, TARGET) | {
            "x": inputs[0] if inputs else "x"
        }
        return {key if key in inputs else aliases.get(key) or key: x for key, x in batch.items()}
    if not isinstance(batch, tuple | list):
        batch = (batch,)
    if len(batch) == 2 and isinstance(batch[0], Mapping | tuple | list):
        parts, rest = name_parts(batch[0], inputs), batch[1:]
    else:
        parts, rest = dict(zip(inputs, batch, strict=False)), batch[len(inputs) :]
    if len(rest) > 1:
        raise MismatchError(
            f"a batch has {len(batch)} parts, but the model takes {', '.join(inputs)} and labels"
        )
    for labels in rest:
        parts |= labels if isinstance(labels, Mapping) else {TARGET: labels}
    return parts


def feed(batch: Any, inputs: Mapping[str, np.dtype[Any]], model: Any) -> NativeBatch:
    """One batch in the types of the tn_model's inputs. Fractions are never cut off to fit an
    integer input. A frame's columns go by their names."""
    arrays = {}
    for name, part in name_parts(batch, list(inputs)).items():
        by_name = name in inputs and len(inputs) == 1 and is_frame(part)
        array = as_array(in_stored_order(part, model) if by_name else part)
        if name in inputs and np.can_cast(array.dtype, inputs[name], "same_kind"):
            arrays[name] = array.astype(inputs[name], copy=False)
        elif name in inputs or name == TARGET or array.dtype in NUMBERS:
            arrays[name] = array
    return NativeBatch(arrays)
