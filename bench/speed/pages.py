"""Puts the results into the manual and the README."""

from pathlib import Path

from . import plot, tables
from .figures import Results
from .programs import BenchError

BEGIN, END = "<!-- bench/run.py writes from here -->", "<!-- to here -->"
PLOT = "speed.svg"


def replace_marked(page: Path, text: str, begin: str = BEGIN) -> None:
    before, _, rest = page.read_text(encoding="utf-8").partition(begin)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchError(f"{page} lacks the markers {begin} and {END}")
    page.write_text(f"{before}{begin}\n\n{text}\n\n{END}{after}", encoding="utf-8")


def write(results: Results, root: Path) -> None:
    plot.draw(results, root / "docs" / PLOT)
    replace_marked(root / "docs" / "benchmarks.md", tables.manual(results, PLOT))
    replace_marked(root / "README.md", tables.headline(results))
