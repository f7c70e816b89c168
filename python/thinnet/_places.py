"""The tensors of a PyTorch module or a Keras model, by their names in its export."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._layouts import Transposes
from ._tensors import Floats

Mask = NDArray[np.bool_]
# For an embedding's table, the index and the values of a row that the export has as a constant.
Padding = dict[str, tuple[int, Floats]]


@dataclass(frozen=True)
class Export:
    """How an export uses the original's tensors."""

    transposes: Transposes
    padding: Padding


class Place(ABC):
    """One tensor of the original, as its layer uses it."""

    shape: tuple[int, ...]
    trains: bool
    is_buffer: bool = False  # It was never meant to train, as a frozen weight was.
    mask: Mask | None = None
    l1: float = 0
    l2: float = 0

    @abstractmethod
    def read(self) -> Floats: ...

    @abstractmethod
    def assign(self, values: Floats, mask: Mask) -> None: ...

    def takes(self, values: Floats, mask: Mask) -> bool:
        """Whether `read` would give the values after `assign`."""
        return True


def is_keras(original: Any) -> bool:
    return hasattr(original, "stateless_call")


def unwrapped(original: Any) -> Any:
    """The module inside torch.compile() or DataParallel, neither of which can be exported."""
    inner = {
        "OptimizedModule": "_orig_mod",
        "DataParallel": "module",
        "DistributedDataParallel": "module",
    }
    while type(original).__name__ in inner:
        original = getattr(original, inner[type(original).__name__])
    return original
