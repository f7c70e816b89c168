"""What an export leaves out of the framework's model, and what is needed to go back to that."""

import glob
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._native import check, encode, lib
from ._network import Network, Parameter
from ._places import Export, Place
from ._tensors import Floats
from .errors import ArgumentError


@dataclass(frozen=True)
class Origin:
    """The model as it was exported, which computes what the original does."""

    original: weakref.ref[Any]
    skeleton: Network  # The original's tensors are masked out of it, so that they take no memory.
    exported: frozenset[str]  # The names of those.
    constants: dict[str, Floats]  # Its other parameters, which the original has built in.
    uses: Export


def fix(model: Network, name: str) -> None:
    check(lib.tn_model_fix(model._handle, encode(name)))


def follow(model: Network, parameter: Parameter, place: Place) -> None:
    if parameter.kind == "statistic":
        return
    if place.is_buffer:
        fix(model, parameter.name)
    elif not place.trains:
        check(lib.tn_model_lock(model._handle, encode(parameter.name)))
    if place.mask is not None:
        parameter.mask = place.mask
    if place.l1 or place.l2:
        model.set_penalty(glob.escape(parameter.name), l1=place.l1, l2=place.l2)


def hold_constant(model: Network, name: str, values: Floats) -> None:
    """Ones that stand for a batch norm's missing scale must not keep its channels from going."""
    if values.ndim == 1 and np.ptp(values) == 0:
        model.freeze(glob.escape(name))
    else:
        fix(model, name)


def adopt(model: Network, original: Any, places: dict[str, Place], uses: Export) -> Origin:
    """Makes a fresh export train as the original does, and records where it came from."""
    for name in (name for name, place in places.items() if place.trains):
        with suppress(ArgumentError):  # The export may not use it.
            check(lib.tn_model_mark_learned(model._handle, encode(name)))
    skeleton, constants = model.clone(), {}
    for name, parameter in model.parameters.items():
        if name in places:
            follow(model, parameter, places[name])
        else:
            constants[name] = parameter.values
            hold_constant(model, name, constants[name])
    for name, parameter in skeleton.parameters.items():
        if name in places and parameter.kind != "statistic":
            parameter.mask = np.zeros(parameter.shape, np.bool_)
    exported = frozenset(model.parameters.keys() & places.keys())
    return Origin(weakref.ref(original), skeleton, exported, constants, uses)
