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
from ._layouts import as_exported
from ._native import check, lib
from ._origin import Origin
from ._places import Mask, Place, is_keras, places_of, unwrapped
from ._tensors import Floats
from .errors import Error, MismatchError
from .frameworks import from_keras, from_torch
from .model import Model
from .quantization import quantizers, set_quantizer

Tensors = dict[str, tuple[Floats, Mask]]


def export_like(model: Model, original: Any) -> Model:
    example = random_inputs(model, np.random.default_rng(0), OPEN_SIZES[-1])
    if not is_keras(original):
        from ._torch import as_arguments

        return from_torch(original, as_arguments(original, example), context=model.context)
    arrays = list(example.values())
    given = arrays[0] if len(arrays) == 1 else arrays
    return from_keras(
        original, None if getattr(original, "inputs", None) else given, context=model.context
    )


def find_origin(model: Model, original: Any) -> Origin:
    """Another object than the one that the model came from may compute something else, so it is
    exported now."""
    if model._origin and model._origin.original() is original:
        return model._origin
    try:
        origin = export_like(model, original)._origin
    except Exception as error:
        raise MismatchError(
            f"nothing was copied, as the original could not be run on the model's inputs: {error}"
        ) from error
    assert origin
    return origin


def match(model: Model, origin: Origin, places: dict[str, Place]) -> tuple[Tensors, dict[str, str]]:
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


def as_copied(origin: Origin, places: dict[str, Place], tensors: Tensors) -> Model:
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


def without_quantizers(model: Model) -> Model:
    plain = model.clone()
    for tensor in quantizers(plain):
        set_quantizer(plain, tensor, None)
    return plain


def verified_names(twin: Model, model: Model, has_own_head: bool) -> set[str]:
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


def find_fit(model: Model, origin: Origin, places: dict[str, Place], strict: bool) -> Fit:
    """The model may be cut."""
    tensors, problems = match(model, origin, places)
    if problems and strict:
        return Fit({}, list(tensors), problems)
    twin = as_copied(origin, places, tensors)
    names = verified_names(twin, model, has_own_head=bool(problems))
    verified = {name: tensor for name, tensor in tensors.items() if name in names}
    return Fit(verified, [name for name in tensors if name not in names], problems)


def best_fit(model: Model, origin: Origin, places: dict[str, Place], strict: bool) -> Fit:
    """Training may have standardized columns and targets, by nodes that the original lacks. Nodes
    are told by their names, which in a file of another exporter mean nothing."""
    folded = without_quantizers(model)
    with suppress(Error):
        check(lib.tn_model_fold_scaling(folded._handle, origin.skeleton._handle))
    fit = find_fit(folded, origin, places, strict)
    if not fit.unverified or model._origin:
        return fit
    as_it_is = replace(origin, uses=replace(origin.uses, transposes={}))
    plain = find_fit(without_quantizers(model), as_it_is, places, strict)
    return plain if len(plain.verified) > len(fit.verified) else fit


def copy_weights(model: Model, original: Any, strict: bool) -> list[str]:
    original = unwrapped(original)
    places = places_of(original)
    fit = best_fit(model, find_origin(model, original), places, strict)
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
