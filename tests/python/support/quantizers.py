"""Sets and reads quantizers through the C API."""

import numpy as np
from binding import check, ffi, lib, options, text


def set_quantizer(model, tensor, scale=1.0, zero_point=0, **fields):
    scale = np.atleast_1d(np.float32(scale))
    zero_point = np.broadcast_to(np.int32(zero_point), scale.shape)
    scales, zero_points = (
        ffi.new("float[]", scale.tolist()),
        ffi.new("int32_t[]", zero_point.tolist()),
    )
    fields = {"channels": scale.size, **fields}
    settings = options("tn_quantizer", scale=scales, zero_point=zero_points, **fields)
    check(lib.tn_model_set_quantizer(model.handle, tensor.encode(), settings))


def track(model, tensor, axis=None, **fields):
    """A symmetric quantizer that follows a weight, with an encoding for each index of `axis`."""
    channels = 1 if axis is None else model.values(tensor).shape[axis]
    fields = {"symmetry": lib.TN_SYMMETRIC_STRICT, "range": lib.TN_RANGE_TRACKED, **fields}
    set_quantizer(model, tensor, channels=channels, axis=axis or 0, **fields)


def quantizers(model):
    found = {}
    for i in range(lib.tn_model_quantizer_count(model.handle)):
        q = lib.tn_model_quantizer(model.handle, i)
        names = ("bits", "symmetry", "range", "lowest", "highest", "axis", "block_size")
        found[text(q.tensor)] = {
            **{name: getattr(q, name) for name in names},
            "scale": list(q.scale[0 : q.channels]),
            "zero_point": list(q.zero_point[0 : q.channels]),
        }
    return found
