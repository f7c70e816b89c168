"""The public C API for tests, without the Python package's conveniences.

`ffi` and `lib` reach every call; `Model` wraps the commonest ones.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnx

from thinnet._library import ffi, lib

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("THINNET_BUILD", ROOT / "build"))


TARGET = "@target"
PARENTS = {}


class ThinnetError(Exception):
    def __init__(self, status):
        super().__init__(text(lib.tn_last_error()))
        self.status = status


def text(pointer):
    return ffi.string(pointer).decode(errors="replace") if pointer else None


def check(status):
    if status != lib.TN_OK:
        raise ThinnetError(status)


def create(kind, constructor, *arguments):
    """create("tn_model", lib.tn_model_load, ...) gives a handle that frees itself."""
    out = ffi.new(f"{kind} **")
    check(constructor(out, *arguments))
    free = getattr(lib, f"{kind}_free")
    # Python finalizes a garbage cycle in any order, so what a handle was made from is held from
    # outside, until the handle has been freed.
    PARENTS[out] = arguments

    def release(handle, parents=PARENTS):
        free(handle)
        del parents[out]

    return ffi.gc(out[0], release)


def options(kind, /, **fields):
    struct = ffi.new(f"{kind} *")
    getattr(lib, f"{kind}_init")(struct, ffi.sizeof(kind))
    for name, field in fields.items():
        setattr(struct, name, field)
    return struct


def shape_of(shape):
    return tuple(shape.dims[0 : shape.rank])


def to_array(tensor):
    dtype = np.dtype(text(lib.tn_dtype_name(tensor.dtype)))
    shape = shape_of(tensor.shape)
    raw = ffi.buffer(tensor.data, int(np.prod(shape)) * dtype.itemsize)
    return np.frombuffer(raw, dtype).reshape(shape).copy()


def to_arrays(batch):
    return {
        text(lib.tn_batch_name(batch, i)): to_array(lib.tn_batch_tensor(batch, i))
        for i in range(lib.tn_batch_tensor_count(batch))
    }


def floats(array):
    return ffi.from_buffer("float[]", array)


class Batch:
    def __init__(self, arrays):
        self.arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
        self.handle = create("tn_batch", lib.tn_batch_new)
        for name, array in self.arrays.items():
            tensor = {
                "dtype": onnx.helper.np_dtype_to_tensor_dtype(array.dtype),
                "shape": {"rank": array.ndim, "dims": array.shape},
                "data": ffi.cast("void *", array.ctypes.data),
            }
            check(lib.tn_batch_set(self.handle, name.encode(), ffi.new("tn_tensor *", tensor)))


class Context:
    def __init__(self, threads=0):
        self.messages = messages = []
        self.log = ffi.callback("tn_log_callback", lambda _, line, __: messages.append(text(line)))
        chosen = options("tn_context_options", threads=threads, log=self.log)
        self.handle = create("tn_context", lib.tn_context_new, chosen)


class Model:
    def __init__(self, source, threads=0):
        """`source` is a path or an onnx.ModelProto."""
        self.context = Context(threads)
        with tempfile.TemporaryDirectory() as folder:
            if isinstance(source, onnx.ModelProto):
                path = Path(folder) / "model.onnx"
                path.write_bytes(source.SerializeToString())
                source = path
            self.handle = create(
                "tn_model", lib.tn_model_load, self.context.handle, os.fsencode(source)
            )

    def run(self, inputs):
        batch, outputs = Batch(inputs), ffi.new("const tn_batch **")
        check(lib.tn_model_run(self.handle, batch.handle, outputs))
        return to_arrays(outputs[0])

    def save(self, path, **fields):
        check(
            lib.tn_model_save(self.handle, os.fsencode(path), options("tn_save_options", **fields))
        )

    def parameters(self):
        count = lib.tn_model_parameter_count(self.handle)
        infos = (lib.tn_model_parameter(self.handle, i) for i in range(count))
        return {text(info.name): info for info in infos}

    def empty_like(self, name, dtype=np.float32):
        info = lib.tn_model_find_parameter(self.handle, name.encode())
        assert info, f"no parameter {name}"
        return np.empty(shape_of(info.shape), dtype)

    def values(self, name):
        array = self.empty_like(name)
        check(lib.tn_model_get_values(self.handle, name.encode(), floats(array), array.size))
        return array

    def set_values(self, name, array):
        array = np.ascontiguousarray(array, np.float32)
        check(lib.tn_model_set_values(self.handle, name.encode(), floats(array), array.size))

    def mask(self, name):
        array = self.empty_like(name, np.uint8)
        pointer = ffi.from_buffer("uint8_t[]", array)
        check(lib.tn_model_get_mask(self.handle, name.encode(), pointer, array.size))
        return array.astype(bool)

    def set_mask(self, name, mask):
        array = np.ascontiguousarray(mask, np.uint8)
        pointer = ffi.from_buffer("uint8_t[]", array)
        check(lib.tn_model_set_mask(self.handle, name.encode(), pointer, array.size))

    def inspect(self, **fields):
        chosen = options("tn_inspect_options", **fields)
        return create("tn_inspection", lib.tn_inspection_new, self.handle, chosen)


def kernel_uses(inspection, purpose):
    """How many nodes run on each kernel, for "inference" or "training"."""
    uses = getattr(inspection, f"{purpose}_kernels")
    count = getattr(inspection, f"{purpose}_kernel_count")
    return {text(uses[i].name): uses[i].nodes for i in range(count)}


class Trainer:
    def __init__(self, model, optimizer=None, loss=None, **fields):
        """`optimizer` and `loss` are dictionaries of their options."""
        self.model, self.teachers = model, []  # Both must outlive the trainer.
        parts = {
            "optimizer": options("tn_optimizer_options", **(optimizer or {})),
            "loss": options("tn_loss_options", **(loss or {})),
        }
        chosen = options("tn_trainer_options", **parts, **fields)

        def new(out, model, chosen, _teachers):
            return lib.tn_trainer_new(out, model, chosen)

        self.handle = create("tn_trainer", new, model.handle, chosen, self.teachers)

    def _loss_of(self, call, arrays):
        batch, loss = Batch(arrays), ffi.new("double *")
        check(call(self.handle, batch.handle, loss))
        return loss[0]

    def step(self, arrays):
        return self._loss_of(lib.tn_trainer_step, arrays)

    def backward(self, arrays):
        """With the forward pass before it."""
        loss = self._loss_of(lib.tn_trainer_forward, arrays)
        check(lib.tn_trainer_backward(self.handle))
        return loss

    def gradient(self, name):
        array = self.model.empty_like(name)
        check(lib.tn_trainer_get_gradient(self.handle, name.encode(), floats(array), array.size))
        return array
