"""Weights in blocks and dynamic ranges: setting them, and NumPy's account of what they do."""

import numpy as np
from binding import lib
from quantizers import quantizers, set_quantizer


def in_blocks(model, tensor, axis, size, **fields):
    """A quantizer that spans each block of a weight; of 4 symmetric bits, unless told otherwise."""
    shape = list(model.values(tensor).shape)
    shape[axis] = -(-shape[axis] // size)
    fields = {"bits": 4, "symmetry": lib.TN_SYMMETRIC, "range": lib.TN_RANGE_TRACKED, **fields}
    set_quantizer(model, tensor, channels=np.prod(shape), axis=axis, block_size=size, **fields)


def dynamic(model, tensor):
    set_quantizer(model, tensor, range=lib.TN_RANGE_DYNAMIC)


def rounded_weight(model, tensor):
    """What the quantizer makes of a parameter, whatever its granularity."""
    w, q = model.values(tensor), quantizers(model)[tensor]
    axis, size = q["axis"], q["block_size"]

    def spread(each):
        if not size:
            return each.reshape([-1 if i == axis else 1 for i in range(w.ndim)])
        blocks = each.reshape([-1 if i == axis else n for i, n in enumerate(w.shape)])
        return blocks.take(np.arange(w.shape[axis]) // size, axis)

    scale, zero = spread(np.float32(q["scale"])), spread(np.float32(q["zero_point"]))
    return (np.clip(np.rint(w / scale) + zero, q["lowest"], q["highest"]) - zero) * scale


def rounded_dynamically(x):
    low, high = min(x.min(), 0), max(x.max(), 0)
    scale = np.float32((high - low) / 255)
    zero = np.rint(-low / scale)
    return (np.clip(np.rint(x / scale) + zero, 0, 255) - zero) * scale
