"""Compresses pretrained models with thinnet and its peers, judges the files in stock ONNX Runtime,
and writes the tables of docs/pretrained.md.

A step that has been taken is not taken again, so the rows can be run a few at a time. Rows that
the cache lacks stay as the page has them, if that is for default flags on the same kind of machine.
"""

import argparse
import os
import sys
from fnmatch import fnmatch
from pathlib import Path

from pretrained import tables
from pretrained.peers import PEERS
from pretrained.rows import ROWS
from pretrained.steps import STEPS, Trial
from speed.pages import replace_marked
from speed.programs import CACHE, ROOT, BenchError, note

BEGIN = "<!-- bench/run_pretrained.py writes from here -->"
STEPS_HELP = """`peers` makes and judges the float model's and the peers' files, `run` runs thinnet,
`judge` measures its file's quality, and `time` the speed of all. With none, only the page is
written (default: all four)"""


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Rows: {', '.join(ROWS)}.")
    parser.add_argument("rows", nargs="*", default=["*"], help="names or patterns (default: all)")
    parser.add_argument("--steps", nargs="*", choices=STEPS, default=list(STEPS), help=STEPS_HELP)
    parser.add_argument(
        "--without", nargs="+", choices=PEERS, default=[], help="peers to leave out"
    )
    parser.add_argument("--again", action="store_true", help="take the steps even so")
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("THINNET_TEST_DATA", ROOT.parent / "shared" / "data"),
        help="the folder of photos, text and small models (default: $THINNET_TEST_DATA)",
    )
    parser.add_argument("--cache", type=Path, default=CACHE / "pretrained")
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "pretrained.md")
    parser.add_argument("--flags", default="", help="more for thinnet, which the tables then show")
    arguments = parser.parse_args(words)
    for pattern in arguments.rows:
        if not any(fnmatch(name, pattern) for name in ROWS):
            parser.error(f"no row is called {pattern}; --help lists them")
    return arguments


def main(words: list[str]) -> int:
    arguments = parse(words)
    cache, data, flags = (
        arguments.cache.resolve(),
        arguments.data.resolve(),
        arguments.flags.split(),
    )
    trials = {name: Trial(row, cache, data, flags, arguments.without) for name, row in ROWS.items()}
    failed = []
    for name, trial in trials.items():
        try:
            if any(fnmatch(name, pattern) for pattern in arguments.rows):
                for step in (step for step in STEPS if step in arguments.steps):
                    trial.take(step, arguments.again)
        except BenchError as error:
            note(str(error))
            failed.append(name)
    results = {name: trial.result() for name, trial in trials.items()}
    page = arguments.page.read_text(encoding="utf-8")
    replace_marked(arguments.page, tables.manual(results, page), BEGIN)
    note(f"Wrote {arguments.page}." + (f" Failed: {', '.join(failed)}." if failed else ""))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
