"""Weight clustering (Han et al., 2016): each tensor keeps a few shared values."""

from collections.abc import Sequence
from typing import Any

from typing_extensions import Unpack

from ._jobs import plain_result
from ._native import lib
from ._structs import Struct, patterns
from ._tuning import TuningSettings, tune
from .model import Model
from .records import Result


def cluster(
    model: Model,
    clusters: int = 16,
    data: Any = None,
    *,
    centroids: str = "kmeans",
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    seed: int = 0,
    **settings: Unpack[TuningSettings],
) -> Result:
    """Keeps each weight tensor to a few values. Any trainer then trains them, and zeros stay.

    With data it fine-tunes too, as `thinnet cluster` does.

    `centroids` is "kmeans", "kmeans_plus_plus", "linear", "density" or "random".
    """
    chosen = patterns(include, exclude)
    options = Struct(
        "tn_cluster_options", clusters=clusters, centroids=centroids, seed=seed, **chosen
    )
    return tune(lib.tn_job_cluster, model, options, data, seed, settings, plain_result)
