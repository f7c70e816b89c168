"""The results in Markdown, with each figure held against its target."""

import re
from collections.abc import Mapping
from statistics import median
from typing import Any

from speed.figures import ratios
from speed.tables import paragraph, table

from .peers import PEERS
from .rows import ROWS, Row, Target
from .steps import Result
from .subjects import Subject

MOST_SECONDS, SPARE_BYTES, MODEL_COPIES = 600, 1e9, 4
LIMITS = (
    Target("seconds", MOST_SECONDS, is_upper=True),
    Target("loading", 2, is_upper=True),
    Target("estimate_error", 30, is_upper=True),
)
# How each figure is written, and what a verdict calls it.
FIGURES = {
    "agreement": ("{:.1f}%", "agree"),
    "accuracy": ("{:.1f}%", "right"),
    "ap50": ("{:.1f}", "AP50"),
    "cosine": ("{:.4f}", "cosine"),
    "correlation": ("{:.4f}", "correlation"),
    "perplexity": ("{:.2f}", "perplexity"),
    "perplexity_rise": ("{:+.1f}%", "in perplexity"),
    "drop": ("{:.2f}", "drop"),
    "smaller": ("{:.2f}", "size"),
    "faster": ("{:.2f}", "speed"),
    "against_peer": ("{:.2f}", "speed over the peer"),
    "estimate_error": ("{:.0f}%", "estimate"),
    "loading": ("{:.2f}", "loading"),
    "seconds": ("{:.0f}", "time"),
    "gigabytes": ("{:.2f}", "memory"),
}
QUALITIES = (
    "agreement",
    "accuracy",
    "ap50",
    "cosine",
    "correlation",
    "perplexity",
    "perplexity_rise",
)
OUTCOMES = ("Quality", "Smaller", "Faster", "Over the peer", "All targets")
PROMISES = (
    "Drop, as it said",
    "Drop, held out",
    "Faster, as it said",
    "Off by",
    "Loading",
    "s",
    "GB",
)
FILES = ("Model", "File", "Quality", "MB", "Smaller", "Faster", "Loading")
PEERS_HEADING, NOT_RUN = "The float models and the peers", "not run"

Lines = list[list[str]]  # Of a table, in cells.
Figures = dict[str, float]
Results = Mapping[str, Result]  # By the name of a row.


def speed_over(result: Result, side: str, other: str) -> float | None:
    times = result.get("time", {}).get("seconds", {})
    return median(ratios(times, other, side)) if side in times and other in times else None


def figures_of_file(result: Result, side: str, file: dict[str, Any]) -> dict[str, float | None]:
    original = result["peers"]["float"]
    return {
        **file["quality"],
        "smaller": original["bytes"] / file["bytes"],
        "loading": file["loading_bytes"] / original["loading_bytes"],
        "faster": speed_over(result, side, "float"),
    }


def known(figures: Mapping[str, float | None]) -> Figures:
    return {name: figure for name, figure in figures.items() if figure is not None}


def figures_of(row: Row, result: Result) -> Figures:
    run = result["run"]
    found = figures_of_file(result, "thinnet", result["judge"])
    faster, estimate = found["faster"], (run["said"].get("speed") or {}).get("speedup")
    return known(
        {
            **found,
            "against_peer": speed_over(result, "thinnet", row.peers[0]) if row.peers else None,
            "estimate": estimate,
            "estimate_error": 100 * abs(estimate / faster - 1) if estimate and faster else None,
            "seconds": run["seconds"],
            "gigabytes": run["peak_bytes"] / 1e9,
        }
    )


def targets_of(row: Row, result: Result) -> dict[str, Target]:
    memory = SPARE_BYTES + MODEL_COPIES * result["peers"]["float"]["bytes"]
    budget = [] if row.budget is None else [Target("drop", row.budget, is_upper=True)]
    targets = (*budget, *row.targets, *LIMITS, Target("gigabytes", round(memory / 1e9, 2), True))
    return {target.figure: target for target in targets}


def cell(name: str, figures: Figures, targets: Mapping[str, Target], suffix: str = "") -> str:
    if name not in figures:
        return ""
    text, target = FIGURES[name][0].format(figures[name]) + suffix, targets.get(name)
    if not target:
        return text
    if target.is_met(figures[name]):
        return f"{text} {'≤' if target.is_upper else '≥'} {target.bound:g}"
    return f"**{text} {'>' if target.is_upper else '<'} {target.bound:g}**"


def quality_cell(figures: Figures, targets: Mapping[str, Target]) -> str:
    shown = (name for name in QUALITIES if name in figures)
    return ", ".join(cell(name, figures, targets, f" {FIGURES[name][1]}") for name in shown)


def verdict(figures: Figures, targets: Mapping[str, Target]) -> str:
    missed = [n for n, target in targets.items() if n in figures and not target.is_met(figures[n])]
    if missed:
        names = ("quality" if name in QUALITIES else FIGURES[name][1] for name in missed)
        return f"**missed**: {', '.join(dict.fromkeys(names))}"
    return "met" if targets.keys() <= figures.keys() else "met, as far as measured"


def title_of(row: Row, result: Result) -> list[str]:
    flags = result.get("run", {}).get("flags", ())
    return [f"`{' '.join([*row.command, *flags])}`", row.subject.title]


def outcome_cells(row: Row, result: Result) -> list[str]:
    figures, targets = figures_of(row, result), targets_of(row, result)
    gains = (cell(name, figures, targets) for name in ("smaller", "faster", "against_peer"))
    return [
        *title_of(row, result),
        quality_cell(figures, targets),
        *gains,
        verdict(figures, targets),
    ]


def promise_cells(row: Row, result: Result) -> list[str]:
    figures, targets = figures_of(row, result), targets_of(row, result)
    said, error = result["run"]["said"]["fidelity"], cell("estimate_error", figures, targets)
    return [
        *title_of(row, result),
        f"{said['drop']:.2f} ± {said['margin']:.2f} of `{said['metric']}`" if said else "",
        cell("drop", figures, targets, f" ± {figures['margin']:.2f}"),
        f"{figures['estimate']:.2f}" if "estimate" in figures else "",
        error,
        *(cell(name, figures, targets) for name in ("loading", "seconds", "gigabytes")),
    ]


def peer_cells(row: Row, result: Result, side: str) -> list[str]:
    title = [row.subject.title, "Float" if side == "float" else PEERS[side][0]]
    file = result.get("peers", {}).get(side)
    if not file:
        return [*title, "fails" if side in result.get("peers", ()) else NOT_RUN, "", "", "", ""]
    figures = known(figures_of_file(result, side, file))
    rest = (cell(name, figures, {}) for name in ("smaller", "faster", "loading"))
    return [*title, quality_cell(figures, {}), f"{file['bytes'] / 1e6:.1f}", *rest]


def peer_lines(results: Results, earlier: Lines) -> Lines:
    """Each file once, from the row that knows most of it."""
    found: dict[Subject, dict[str, Lines]] = {}
    for row in ROWS.values():
        for side in ("float", *row.peers):
            cells = peer_cells(row, results[row.name], side)
            found.setdefault(row.subject, {}).setdefault(side, []).append(cells)
    chosen = []
    for lines in (lines for sides in found.values() for lines in sides.values()):
        taken = [cells for cells in lines if NOT_RUN not in cells]
        known_lines = taken or lines_about(lines[0][:2], earlier) or lines
        chosen.append(min(known_lines, key=lambda cells: cells.count("")))
    return chosen


def lines_about(title: list[str], lines: Lines) -> Lines:
    return [cells for cells in lines if cells[:2] == title]


def lines_under(heading: str, page: str) -> Lines:
    section = page.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("| ")]


def manual(results: Results, page: str = "") -> str:
    """What the cache lacks stays as `page` has it, unless that is of another machine."""
    machines = dict.fromkeys(r["time"]["machine"] for r in results.values() if "time" in r)
    said = re.search(r"^Timed in .*?\.$", page, re.MULTILINE | re.DOTALL)
    timed = paragraph(f"Timed in {'; '.join(machines)}.") if machines else said[0] if said else ""
    page = page if timed in page else ""
    parts, absent = [], []
    for heading, columns, cells in (
        ("Results", OUTCOMES, outcome_cells),
        ("Estimates and costs", PROMISES, promise_cells),
    ):
        lines = []
        for row in ROWS.values():
            if results[row.name].keys() >= {"peers", "run", "judge"}:
                lines.append(cells(row, results[row.name]))
            elif kept := lines_about(title_of(row, {}), lines_under(heading, page)):
                lines += kept
            else:
                absent.append(f"`{row.name}`")
        parts += [f"## {heading}", table(("Command", "Model", *columns), lines)]
    names = ", ".join(dict.fromkeys(absent))
    lacking = paragraph(f"These rows were not run: {names}.") if absent else ""
    peers = table(FILES, peer_lines(results, lines_under(PEERS_HEADING, page)))
    return "\n\n".join(filter(None, [timed, lacking, *parts, f"## {PEERS_HEADING}", peers]))
