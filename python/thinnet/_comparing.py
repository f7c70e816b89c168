"""Whether two models compute the same, told by running both on random inputs."""

import numpy as np

from ._native import changing, create, decode, lib
from ._network import Network
from ._structs import Struct
from ._tensors import Array
from .errors import Error
from .records import Port

SAMPLES = 4
OPEN_SIZES = (16, 224)  # The second is for networks that pool the first away.
# A share of how far outputs move with the input, since a saturated one is near 1 whatever is wrong.
TOLERANCE = 1e-3


def layers_of(model: Network) -> list[tuple[str, str]]:
    """Their names and operators."""
    options = Struct("tn_inspect_options", layers_only=True)
    with changing(model._handle):
        found = create("tn_inspection", lib.tn_inspection_new, model._handle, options.pointer)
        return [(decode(x.name), decode(x.op_type)) for x in found.layers[0 : found.layer_count]]


def random_input(port: Port, random: np.random.Generator, open_size: int) -> Array:
    """Integers are 0 or 1, which suits any table and any mask."""
    shape = [size or (open_size if axis else SAMPLES) for axis, size in enumerate(port.shape or ())]
    values = np.asarray(random.random(shape))
    return (values if "float" in port.dtype else np.asarray(values > 0.25)).astype(port.dtype)


def random_inputs(model: Network, random: np.random.Generator, open_size: int) -> dict[str, Array]:
    return {port.name: random_input(port, random, open_size) for port in model.inputs}


def outputs_of(model: Network, inputs: dict[str, Array]) -> list[Array]:
    """Inputs go by name, or else by position."""
    given = dict(zip((port.name for port in model.inputs), inputs.values(), strict=False)) | inputs
    return [np.nan_to_num(y.astype(np.float32)).astype(float) for y in model.run(given).values()]


def outputs_agree(first: Network, second: Network, open_size: int) -> bool | None:
    """None if they agree only in that no output depends on the input."""
    random = np.random.default_rng(0)
    one, other = random_inputs(first, random, open_size), random_inputs(first, random, open_size)
    expected, found = outputs_of(first, one), outputs_of(second, one)
    if [y.shape for y in expected] != [y.shape for y in found]:
        return False
    moves = [
        np.abs(y - z).max(initial=0)
        for y, z in zip(expected, outputs_of(first, other), strict=True)
    ]
    errors = [np.abs(y - z).max(initial=0) for y, z in zip(expected, found, strict=True)]
    if any(error > TOLERANCE * move for error, move in zip(errors, moves, strict=True)):
        return False
    return any(moves) or None


def compute_the_same(first: Network, second: Network) -> bool:
    """For models with the same parameters. Where no run can tell, their layers must be the same."""
    for open_size in OPEN_SIZES:
        try:
            verdict = outputs_agree(first, second, open_size)
        except Error:
            continue
        if verdict is not None:
            return verdict
    return layers_of(first) == layers_of(second)
