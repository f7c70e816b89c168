"""The parts of bench/run.py that need no large framework. Nothing here depends on a time."""

import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
sys.path.append(str(ROOT / "bench"))
from speed import agreement, figures, pages, tables  # noqa: E402
from speed.cases import CASES  # noqa: E402
from speed.job import Job  # noqa: E402
from speed.programs import BUILD, BenchError  # noqa: E402
from speed.worker import Worker  # noqa: E402

CASE = CASES["train-small-cnn"]


def test_speed_is_the_median_of_paired_rounds_against_the_faster_peer():
    heat = {"pytorch": [50, 90, 90], "keras": [20, 60, 45], "0": [10, 40, 45], "90": [5, 20, 9]}
    row = {"peers": {"pytorch": {}, "keras": {}}, "main": {"ms": heat}}
    assert figures.speeds(row) == {0: 1.5, 90: 4}
    line = tables.speed_table({CASE.name: row}).splitlines()[-1]
    assert line.endswith("| **1.50 < 1.7** |  |  |  | 4.00 ≥ 3 |  |")


@pytest.mark.parametrize("losses", [[2.01, 1.91], [2.0, 2.0], [float("nan"), 1.9]])
def test_another_loss_or_update_fails_the_row(losses):
    expected = [[2.0], [1.9]]
    assert agreement.check(CASE, "side", [[2.0], [1.901]], expected) == 0
    with pytest.raises(BenchError, match="side: "):
        agreement.check(CASE, "side", [[loss] for loss in losses], expected)


@pytest.mark.parametrize("name", ["README.md", "docs/benchmarks.md"])
def test_only_the_marked_part_of_a_page_is_rewritten(name, tmp_path):
    page, original = tmp_path / "page.md", (ROOT / name).read_text(encoding="utf-8")
    page.write_text(original, encoding="utf-8")
    pages.replace_marked(page, "figures")
    before, after = page.read_text(encoding="utf-8").split("\n\nfigures\n\n")
    assert before.endswith(pages.BEGIN) and original.startswith(before)
    assert after.startswith(pages.END) and original.endswith(after)


def test_a_worker_trains_and_says_why_it_ended(thinnet, tmp_path):
    thinnet("new", "--arch", "lenet-300-100", "-o", tmp_path / "net.onnx")
    with Worker("thinnet", 1, BUILD) as worker:
        worker.load(Job("train-lenet-300-100", str(tmp_path / "net.onnx")))
        worker.turn(0)
        worker.turn(0)
        first, second = worker.report()["outputs"]
        assert second < first
        assert worker.version.startswith("oneDNN ")

        worker.load(Job("train-lenet-300-100", str(tmp_path / "absent.onnx")))
        with pytest.raises(BenchError, match=r"absent\.onnx"):
            worker.turn(0)
