"""Channel removal for tests, and ONNX Runtime's verdict on it."""

import numpy as np
import onnx
from binding import Model, check, create, ffi, lib, text
from onnx_files import session
from training import settings


def pruning(keep, targets=None, calibration=None, **fields):
    """tn_prune_options, with `targets` as a dictionary."""
    if targets:
        names = [ffi.new("char[]", name.encode()) for name in targets]
        array = ffi.new("tn_prune_target[]", list(zip(names, targets.values(), strict=True)))
        keep.append(names)
        fields |= {"targets": array, "target_count": len(names)}
    if calibration:
        keep.append(calibration)
        fields["calibration"] = calibration.handle
    return settings("tn_prune_options", keep, **fields)


def prune(model, **fields):
    keep = []
    check(lib.tn_model_prune(model.handle, pruning(keep, **fields)))


def remove(model, **fields):
    prune(model, pattern=lib.TN_PRUNE_CHANNELS, **fields)


def mask(model, **fields):
    keep = []
    check(lib.tn_model_mask_channels(model.handle, pruning(keep, **fields)))


def groups(model, **fields):
    """Each group's channels and the reason why they stay, by name."""
    keep = []
    found = create(
        "tn_channel_groups", lib.tn_channel_groups_new, model.handle, pruning(keep, **fields)
    )
    return {text(g.name): (g.channels, text(g.pinned)) for g in found.groups[0 : found.count]}


def heads(model):
    """The number in each group that can lose some, by name."""
    found = create("tn_channel_groups", lib.tn_channel_groups_new, model.handle, ffi.NULL)
    return {
        text(g.name): g.heads for g in found.groups[0 : found.count] if g.heads and not g.pinned
    }


def parameter_count(model):
    infos = model.parameters().values()
    return sum(info.count for info in infos if info.kind != lib.TN_PARAMETER_STATISTIC)


def assert_removal_matches_masking(source, inputs, folder, options=lambda model: {}, **fields):
    """Gives the smaller model and the one with its original shapes."""
    thin, masked = Model(source, threads=1), Model(source, threads=1)
    remove(thin, **fields, **options(thin))
    mask(masked, **fields, **options(masked))
    thin.save(folder / "thin.onnx")
    masked.save(folder / "masked.onnx")
    onnx.checker.check_model(folder / "thin.onnx", full_check=True)
    expected = session(folder / "masked.onnx").run(None, inputs)
    for outputs in session(folder / "thin.onnx").run(None, inputs), thin.run(inputs).values():
        for got, wanted in zip(outputs, expected, strict=True):
            assert got.shape == wanted.shape
            assert np.abs(got - wanted).max() <= 1e-4 * np.abs(wanted).max()
    assert parameter_count(thin) < parameter_count(masked)
    return thin, masked
