"""Brings weights back to the framework's model that an export came from.

That names and shapes fit proves little: a folded or equalized weight has the same ones. So the
values first go into the graph as it was exported, which stands for the original, and they are
copied only if that then computes what the model does.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ._comparing import OPEN_SIZES, compute_the_same, layers_of, random_inputs
from ._exporting import export_on, places_of
from ._layouts import as_exported
from ._native import changing, check, ffi, lib
from ._network import Network
from ._origin import Origin
from ._places import Mask, Place, unwrapped
from ._tensors import Floats
from .errors import Error, MismatchError

Tensors = dict[str, tuple[Floats, Mask]]


def find_origin(model: Network, known: Origin | None, original: Any) -> Origin:
    """Another object than the one that the model came from may compute something else, so it is
    exported now."""
    if known and known.original() is original:
        return known
    try:
        example = random_inputs(model, np.random.default_rng(0), OPEN_SIZES[-1])
        _, origin = export_on(original, example, model.context)
    except Exception as error:
        raise MismatchError(
            f"nothing was copied, as the original could not be run on the model's inputs: {error}"
        ) from error
    return origin


def match(
    model: Network, origin: Origin, places: dict[str, Place]
) -> tuple[Tensors, dict[str, str]]:
    """The tensors that have a place, and why each of the others has none."""
    tensors, problems = {}, {}
    nodes = {name for name, _ in layers_of(model)}
    parameters = {name: p for name, p in model.parameters.items() if p.kind != "range"}
    for name, parameter in parameters.items():
        values, mask = parameter.values, parameter.mask
        if name not in places:
            if name not in origin.constants or not np.array_equal(values, origin.constants[name]):
                problems[name] = "the original has no such tensor"
            continue
        shape, steps = places[name].shape, origin.uses.transposes.get(name)
        if steps is not None and values.size == math.prod(shape):
            values, mask = (
                as_exported(values, steps, nodes, shape),
                as_exported(mask, steps, nodes, shape),
            )
        if values.shape != shape:
            problems[name] = f"it is {values.shape} here and {shape} there"
            continue
        if name in origin.uses.padding:
            index, row = origin.uses.padding[name]
            values[index], mask[index] = row, mask[index] | (row != 0)
        if places[name].takes(values, mask):
            tensors[name] = values, mask
        else:
            problems[name] = "the original computes it, in a way that cannot give these values"
    for name in sorted(origin.exported - parameters.keys()):
        problems[name] = "it was folded into another or cut off"
    return tensors, problems


def as_copied(origin: Origin, places: dict[str, Place], tensors: Tensors) -> Network:
    """What the original would be with these tensors in it."""
    twin = origin.skeleton.clone()
    for name, parameter in twin.parameters.items():
        if name in tensors:
            values, mask = tensors[name]
        elif name in places and places[name].shape == parameter.shape:
            values, mask = places[name].read(), None
        else:
            continue
        parameter.mask = None if mask is None or mask.all() else mask
        parameter.values = values
    return twin


def without_quantizers(model: Network) -> Network:
    plain = model.clone()
    with changing(plain._handle):
        count = lib.tn_model_quantizer_count(plain._handle)
        tensors = [
            ffi.string(lib.tn_model_quantizer(plain._handle, i).tensor) for i in range(count)
        ]
    for tensor in tensors:
        check(lib.tn_model_set_quantizer(plain._handle, tensor, ffi.NULL))
    return plain


def verified_names(twin: Network, model: Network, has_own_head: bool) -> set[str]:
    """The parameters of the part in which the two agree: the whole, or all up to where the model
    was cut. Both may be cut."""
    if compute_the_same(twin, model):
        return set(twin.parameters)
    layers, original_layers = layers_of(model), set(layers_of(twin))
    last = next((layer for layer in reversed(layers) if layer in original_layers), None)
    if not last or not (has_own_head or last == layers[-1]):
        return set()
    try:
        twin.cut(last[0])
        model.cut(last[0])
    except Error:
        return set()
    return set(twin.parameters) if compute_the_same(twin, model) else set()


@dataclass(frozen=True)
class Fit:
    """How a model's tensors fit the original."""

    verified: Tensors
    unverified: list[str]  # They have a place, but the original would compute something else.
    problems: dict[str, str]


def find_fit(model: Network, origin: Origin, places: dict[str, Place], strict: bool) -> Fit:
    """The model may be cut."""
    tensors, problems = match(model, origin, places)
    if problems and strict:
        return Fit({}, list(tensors), problems)
    twin = as_copied(origin, places, tensors)
    names = verified_names(twin, model, has_own_head=bool(problems))
    verified = {name: tensor for name, tensor in tensors.items() if name in names}
    return Fit(verified, [name for name in tensors if name not in names], problems)


def best_fit(
    model: Network, origin: Origin, places: dict[str, Place], strict: bool, is_our_export: bool
) -> Fit:
    """Training may have standardized columns and targets, by nodes that the original lacks. Nodes
    are told by their names, which in a file of another exporter mean nothing."""
    folded = without_quantizers(model)
    with suppress(Error):
        check(lib.tn_model_fold_scaling(folded._handle, origin.skeleton._handle))
    fit = find_fit(folded, origin, places, strict)
    if not fit.unverified or is_our_export:
        return fit
    as_it_is = replace(origin, uses=replace(origin.uses, transposes={}))
    plain = find_fit(without_quantizers(model), as_it_is, places, strict)
    return plain if len(plain.verified) > len(fit.verified) else fit


def copy_weights(model: Network, known: Origin | None, original: Any, strict: bool) -> list[str]:
    """`known` is where the model came from, if thinnet exported it."""
    original = unwrapped(original)
    places = places_of(original)
    fit = best_fit(model, find_origin(model, known, original), places, strict, known is not None)
    if strict and fit.problems:
        lines = "".join(f"\n  {name}: {reason}" for name, reason in fit.problems.items())
        raise MismatchError(f"nothing was copied, as these tensors cannot be placed:{lines}")
    if strict and fit.unverified:
        raise MismatchError(
            "nothing was copied, as the original would not compute what the model does with the "
            "same weights: the model's graph was changed, or it is another network's. Save the "
            "model and run that file instead"
        )
    for name, tensor in fit.verified.items():
        places[name].assign(*tensor)
    return [*fit.problems, *fit.unverified]
