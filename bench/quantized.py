"""Times a quantization-aware step against a float one. Prints a Markdown table.

The two sides take turns, so that a change in the machine's load falls on both.
"""

import argparse
import json
import os
import statistics
from collections.abc import Callable
from pathlib import Path

from speed.cases import CASES, Case
from speed.models import Models
from speed.programs import CACHE, THINNET, note, processor, run
from speed.tables import table, verdict

STEP_CASES = ("train-small-cnn", "train-resnet-18", "train-resnet-50")
MAX_STEP_RATIO = 1.25
COLUMNS = ("Case", "Batch", "Quantized, ms", "Float, ms", "Ratio (range)", "Target")
MODELS = Models(CACHE / "models", THINNET)

Timer = Callable[[], float]  # Gives milliseconds.


def compare(ours: Timer, theirs: Timer, rounds: int) -> list[str]:
    times = [(ours(), theirs()) for _ in range(rounds)]
    ratios = [a / b for a, b in times]
    ratio = statistics.median(ratios)
    medians = (f"{statistics.median(side):.2f}" for side in zip(*times, strict=True))
    spread = f"{ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    return [*medians, spread, verdict(MAX_STEP_RATIO, round(ratio, 2) <= MAX_STEP_RATIO)]


def compare_steps(case: Case, threads: int, rounds: int) -> list[str]:
    def timer(path: Path) -> Timer:
        flags = ("--train", "--batch", case.batch, "--threads", threads, "--json")
        return lambda: json.loads(run(THINNET, "bench", path, *flags))["median_ms"]

    simulation = MODELS.quantized(case.network, 0, "--simulation")
    cells = compare(timer(simulation), timer(MODELS.of(case)), rounds)
    return [f"{case.network.name}, training step", str(case.batch), *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    threads, rounds = arguments.threads, arguments.rounds
    if rounds < 1 or threads < 1:
        parser.error("--rounds and --threads must be at least 1")

    rows = []
    for name in STEP_CASES:
        note(name)
        rows.append(compare_steps(CASES[name], threads, rounds))
    print(table(COLUMNS, rows))
    print(
        f"\n{processor()}; {threads} threads; {run(THINNET, '--version').strip()}. Medians of "
        "interleaved rounds. The ratio is of the times, and the target is its upper limit."
    )


if __name__ == "__main__":
    main()
