"""The calls of refine.h for tests."""

import re
import subprocess
from collections import namedtuple

import numpy as np
from binding import BUILD, TARGET, Batch, check, create, ffi, lib, options, text

Score = namedtuple("Score", "accuracy loss")


def loader_of(model, inputs, labels=None, batch=32):
    """Over arrays in memory, for a model with one input."""
    name = text(lib.tn_model_input(model.handle, 0).name)
    arrays = Batch({name: inputs} | ({} if labels is None else {TARGET: labels}))

    def new(out, kept):
        return lib.tn_dataset_new(out, model.context.handle, kept.handle, ffi.NULL, ffi.NULL)

    data = create("tn_dataset", new, arrays)
    chosen = options("tn_loader_options", batch=batch)
    return create("tn_loader", lib.tn_loader_new, data, model.handle, chosen)


def refine(call, model, loader, **fields):
    """`call` is "equalize", "correct_biases" or "adaround". Gives how many layers changed."""
    layers, chosen = ffi.new("size_t *"), options("tn_refine_options", **fields)
    check(getattr(lib, f"tn_model_{call}")(model.handle, loader or ffi.NULL, chosen, layers))
    return layers[0]


def sensitivity(model, loader, **fields):
    chosen = options("tn_refine_options", **fields)
    return create("tn_sensitivity", lib.tn_sensitivity_new, model.handle, loader, chosen)


def quantize(model, loader=None, scheme=lib.TN_SCHEME_MIN_MAX, **fields):
    """Without a loader, only the weights."""
    calibration = options("tn_calibration_options", scheme=scheme)
    fields = {"activation_bits": 8 if loader else lib.TN_STAY_FLOAT, "full_range": True} | fields
    chosen = options("tn_quantize_options", calibration=calibration, **fields)
    check(lib.tn_model_quantize(model.handle, loader or ffi.NULL, chosen))
    return model


def relative_error(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def job_5(*arguments):
    """Runs examples/fine_tune_simulation.c, and gives its scores for "loaded" and "saved"."""
    command = [BUILD / "fine_tune_simulation", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr
    lines = re.findall(r"(\w+): accuracy (\S+), loss (\S+)", done.stdout)
    return {label: Score(float(accuracy), float(loss)) for label, accuracy, loss in lines}
