"""bench/run_pretrained.py on a tiny stand-in for ResNet-18, and its measures of quality."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[3]
sys.path.append(str(ROOT / "bench"))
import run_pretrained  # noqa: E402
from pretrained import quality, steps, tables  # noqa: E402
from pretrained.rows import ROWS  # noqa: E402

ROW = "prune-resnet18-50"


def test_a_row_is_run_once_and_only_its_timing_again(thinnet, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "TURN_SECONDS", 0)
    model, page = tmp_path / "cache" / "resnet18" / "model.onnx", tmp_path / "page.md"
    model.parent.mkdir(parents=True)
    thinnet(
        "new",
        "--input",
        "3x224x224",
        "--layers",
        "gap,dense:64,relu,dense:32,relu,dense:2",
        "-o",
        model,
    )
    for i, colour in enumerate(np.random.default_rng(0).integers(256, size=(12, 3))):
        folder = tmp_path / "photos" / ("calibration" if i < 8 else f"test/{i % 2}")
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (256, 256), tuple(colour)).save(folder / f"{i}.jpg")
    shutil.copy(ROOT / "docs" / "pretrained.md", page)

    def run(*more):
        places = "--cache", tmp_path / "cache", "--data", tmp_path, "--page", page
        assert not run_pretrained.main([ROW, *map(str, places), "--flags=--threads 1", *more])
        return json.loads((tmp_path / "cache" / "results" / f"{ROW}.json").read_text())

    first = run()
    assert first["run"]["said"]["after"]["bytes"] == first["judge"]["bytes"]
    assert first["peers"]["float"]["quality"]["agreement"] == 100
    text = page.read_text()
    assert "| `prune --epochs 0 --sparsity 0.5 --threads 1` | ResNet-18 |" in text
    assert f"`{ROW}`" not in text
    assert run() == first
    again = run("--steps", "time", "--again")
    assert again.pop("time") != first.pop("time") and again == first


def test_rows_that_the_cache_lacks_stay_unless_the_machine_is_another():
    page = (ROOT / "docs" / "pretrained.md").read_text()
    nothing = {name: {} for name in ROWS}
    assert tables.manual(nothing, page) in page
    elsewhere = tables.manual(nothing | {ROW: {"time": {"machine": "an abacus"}}}, page)
    assert "`quantize-resnet18`" in elsewhere and "% agree" not in elsewhere


def test_a_broken_budget_or_promise_is_a_miss():
    def verdict(drop=0.5, estimate=2.0, seconds=(2, 1, 1.1)):
        file = {"quality": {"cosine": 1 - drop / 100, "drop": drop, "margin": 0.1}}
        result = {
            "peers": {"float": {"bytes": 400, "loading_bytes": 10}},
            "run": {"said": {"speed": {"speedup": estimate}}, "seconds": 9, "peak_bytes": 1e8},
            "judge": {**file, "bytes": 100, "loading_bytes": 10},
            "time": {"seconds": {s: [t] for s, t in zip(sides, seconds, strict=False)}},
        }
        return tables.verdict(tables.figures_of(row, result), tables.targets_of(row, result))

    row, sides = ROWS["quantize-minilm"], ("float", "thinnet", "ort-dynamic")
    assert verdict(drop=0.4) == "met"
    assert verdict(drop=1.1) == "**missed**: drop, quality"
    assert verdict(drop=0.4, estimate=2.7) == "**missed**: estimate"
    assert verdict(drop=0.4, seconds=(2, 1, 0.9)) == "**missed**: speed over the peer"
    assert verdict(drop=0.4, seconds=()) == "met, as far as measured"


def test_drops_are_in_the_points_of_the_budget():
    classes = quality.compare_classes(
        [[0, 0], [1, 1], [1, 0], [1, 1]], [[1, 0], [1, 1], [2, 0], [1, 1]]
    )
    assert (classes["agreement"], classes["accuracy"], classes["drop"]) == (50, 50, 25)
    losses = np.log([[10, 40], [20, 20]])
    assert quality.compare_losses(losses, losses + np.log(1.05)) == pytest.approx(
        {"perplexity": 21, "perplexity_rise": 5, "drop": 5, "margin": 0}
    )
    assert quality.compare_embeddings([[2, 0]], [[3, 4]])["drop"] == pytest.approx(40)
    kept, lost, new = [0, 0, 9, 9, 0.9, 1], [20, 0, 29, 9, 0.8, 1], [20, 0, 29, 9, 0.5, 2]
    found = quality.compare_boxes([np.array([kept, lost])], [np.array([kept, new])])
    assert (found["ap50"], found["drop"]) == pytest.approx((50, 200 / 3))
