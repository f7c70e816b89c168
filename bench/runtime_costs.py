"""Fits the rates of thinnet's cost model to ONNX Runtime on this machine.

Times random networks in each of their forms, asks `thinnet compare` for the work that it counts in
them, and finds the rates by non-negative least squares on the relative errors. Prints the
nanoseconds for each unit of src/model/runtime_rates.c, and how far off the speed-ups over float
are, with those rates and with the ones that thinnet was built with.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from scipy.optimize import nnls
from speed.programs import THINNET, note, processor, run
from speed.runtime_timing import open_session, time_in_turns
from speed.samples import Array
from speed.synthetic import FAMILIES, Family, grow
from speed.tables import table

ROUNDS = 3


@dataclass(frozen=True)
class Timed:
    family: str
    seed: int
    form: str
    seconds: float
    estimate: float
    work: dict[str, float]


def measure(family: Family, seed: int, forms: Sequence[str], folder: Path) -> Iterator[Timed]:
    calls, counted = {}, {}
    model, data = folder / "model.onnx", folder / "data.npz"
    for form in forms:
        network = grow(family, seed, form)
        onnx.save(network.model(), model)
        np.savez(data, allow_pickle=False, **network.feed)
        flags = ("--data", data, "--metric", "snr", "--threads", 1, "--json")
        counted[form] = json.loads(run(THINNET, "compare", model, model, *flags))["speed"]
        calls[form] = partial(open_session(model).run, None, network.feed)
    for form, times in time_in_turns(calls, ROUNDS).items():
        speed = counted[form]
        yield Timed(family.__name__, seed, form, min(times), speed["after_seconds"], speed["work"])


def speedup_errors(all_timed: Sequence[Timed], estimates: Array) -> Array:
    """As factors from 1 up; NaN for the float networks, and for forms that do not differ."""
    ratios = estimates / [timed.seconds for timed in all_timed]
    floats = {(t.family, t.seed): i for i, t in enumerate(all_timed) if t.form == "float"}
    originals = [floats[t.family, t.seed] for t in all_timed]
    ratios = ratios / ratios[originals]
    is_same = [t.work == all_timed[i].work for t, i in zip(all_timed, originals, strict=True)]
    return np.where(is_same, np.nan, np.maximum(ratios, 1 / ratios))


def describe(errors: Array) -> str:
    return ", ".join(f"{error - 1:.0%}" for error in np.nanquantile(errors, [0.5, 0.9]))


def fit(all_timed: Sequence[Timed]) -> None:
    units = list(dict.fromkeys(unit for timed in all_timed for unit in timed.work))
    work = np.array([[timed.work.get(unit, 0) for unit in units] for timed in all_timed])
    shares = work / np.array([[timed.seconds] for timed in all_timed])
    sizes = np.linalg.norm(shares, axis=0)
    rates = nnls(shares / sizes, np.ones(len(shares)))[0] / sizes
    rows = [[unit, f"{1e9 * rate:.3g}"] for unit, rate in zip(units, rates, strict=True)]
    print(table(("Unit", "ns"), rows), end="\n\n")

    built = np.array([timed.estimate for timed in all_timed])
    errors = [speedup_errors(all_timed, estimates) for estimates in (work @ rates, built)]
    families = np.array([timed.family for timed in all_timed])
    rows = [[f, *(describe(e[families == f]) for e in errors)] for f in dict.fromkeys(families)]
    rows.append(["All", *map(describe, errors)])
    print(table(("Error of the speed-up: median, 9 in 10", "Fitted", "As built"), rows))
    print(f"\n{processor()}")


def main() -> None:
    all_timed: list[Timed] = []
    with TemporaryDirectory() as folder:
        for family, (forms, count) in FAMILIES.items():
            note(family.__name__)
            for seed in range(count):
                all_timed += measure(family, seed, forms, Path(folder))
    fit(all_timed)


if __name__ == "__main__":
    main()
