"""What a service asks of the engine: changing lengths, a quick start, and threads side by side.

Each figure is a ratio of two things that take turns, so a change in the machine's load falls on
both. Whatever depends on a fresh process gets one.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from speed.cases import RESNET_50
from speed.models import Models
from speed.programs import CACHE, ROOT, THINNET, processor, run
from speed.samples import Array
from speed.tables import table, verdict

sys.path.insert(0, str(ROOT / "python"))
import thinnet as tn

LENGTHS = [int(length) for length in np.linspace(4, 128, 50)]
USUAL_LENGTH = LENGTHS[len(LENGTHS) // 2]
ROUNDS = 7
RUNTIME_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_ALL")

Row = list[str]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def at_most(name: str, figure: float, limit: float) -> Row:
    return [name, f"{figure:.2f}", f"at most {verdict(limit, figure <= limit)}"]


def sentence(length: int) -> dict[str, Array]:
    words = np.random.default_rng(length).integers(1000, 20000, (1, length))
    return {"input_ids": words, "attention_mask": words * 0 + 1, "token_type_ids": words * 0}


def in_new_process(task: str, *arguments: object) -> float:
    return float(run(sys.executable, __file__, "--task", json.dumps([task, *map(str, arguments)])))


def resident_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith("VmRSS"))


def memory_taken(path: str, which: str) -> float:
    """By the model alone: what the interpreter had before is left out."""
    inputs = [sentence(length) for length in (LENGTHS if which == "all" else [USUAL_LENGTH])]
    before = resident_bytes()
    model = tn.load(path)
    for each in 2 * inputs:
        model.run(each)
    return resident_bytes() - before


def first_answer(path: str, engine: str) -> float:
    import onnxruntime

    inputs = {"input": np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}
    kept: list[Any] = []  # Or freeing it would be timed too.
    start = time.perf_counter()
    if engine == "thinnet":
        kept.append(tn.load(path))
        kept[0].run(inputs)
    else:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, engine)
        kept.append(onnxruntime.InferenceSession(path, options))
        kept[0].run(None, inputs)
    return time.perf_counter() - start


def changing_lengths(name: str, path: Path) -> list[Row]:
    order = [sentence(int(length)) for length in np.random.default_rng(0).permutation(LENGTHS)]
    unseen, in_turn, repeated = [], [], []
    for _ in range(ROUNDS):
        model = tn.load(path)
        model.run(sentence(USUAL_LENGTH + 1))
        calls = [partial(model.run, inputs) for inputs in order]
        unseen.append([seconds(call) for call in calls])
        in_turn.append([seconds(call) for call in calls])
        repeated.append([[seconds(call) for _ in range(3)][-1] for call in calls])
    first, turn, again = (np.median(times, axis=0) for times in (unseen, in_turn, repeated))
    memory = in_new_process("memory", path, "all") / in_new_process("memory", path, "one")
    return [
        at_most(f"{name}: 50 lengths in turn, over each repeated", turn.sum() / again.sum(), 1.2),
        at_most(f"{name}: the same for the worst length", max(turn / again), 1.2),
        at_most(f"{name}: ms more for a length never seen", 1000 * median(first - again), 2),
        at_most(f"{name}: the same for the worst length", 1000 * max(first - again), 2),
        at_most(f"{name}: memory after 50 lengths, over one", memory, 1.2),
    ]


def starting(path: Path) -> list[Row]:
    engines = ("thinnet", *RUNTIME_LEVELS)
    rounds = [[in_new_process("start", path, engine) for engine in engines] for _ in range(ROUNDS)]
    ours, *theirs = np.median(rounds, axis=0)
    name = "ResNet-50: loading and one answer, over ONNX Runtime's"
    return [
        at_most(f"{name} as it comes", ours / theirs[-1], 1.2),
        at_most(f"{name} quickest level of optimization", ours / min(theirs), 1.2),
    ]


def two_callers(name: str, path: Path) -> Row:
    model, inputs = tn.load(path, context=tn.Context(threads=1)), sentence(USUAL_LENGTH)

    def serve(callers: int) -> None:
        list(pool.map(lambda _: [model.run(inputs) for _ in range(30)], range(callers)))

    with ThreadPoolExecutor(2) as pool:
        serve(2)
        gain = median(
            2 * seconds(partial(serve, 1)) / seconds(partial(serve, 2)) for _ in range(ROUNDS)
        )
    name = f"{name}: throughput of two callers with a thread each, over one"
    return [name, f"{gain:.2f}", f"at least {verdict(1.7, gain >= 1.7)}"]


def two_trainings(path: Path, steps: int) -> Row:
    def both(*flags: object) -> None:
        command = [str(word) for word in (THINNET, "bench", path, "--train", "--steps", steps)]
        command += ["--batch", "64", *map(str, flags)]
        jobs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
        if any([job.wait() for job in jobs]):
            sys.exit(f"{' '.join(command)} failed")

    half = ("--threads", max(tn.Context().threads // 2, 1))
    ratio = median(seconds(both) / seconds(partial(both, *half)) for _ in range(ROUNDS))
    name = f"{path.stem}: two trainings at once, default threads over half the cores each"
    return at_most(name, ratio, 1.5)


def fetch_minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minilm", type=Path, help="its ONNX file; by default it is downloaded")
    parser.add_argument("--task", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.task:
        task, path, setting = arguments.task
        print((memory_taken if task == "memory" else first_answer)(path, setting))
        return
    models, dense = Models(CACHE / "models", THINNET), arguments.minilm or fetch_minilm()
    pruning = (THINNET, "prune", dense, "--sparsity", 0.9, "--epochs", 0, "-o")
    pruned = models.cached("minilm-90.onnx", partial(run, *pruning))
    rows = []
    for name, path in (("MiniLM", dense), ("MiniLM, 90% pruned", pruned)):
        rows += [*changing_lengths(name, path), two_callers(name, path)]
    rows += starting(models.dense(RESNET_50))
    for name, steps in (("lenet-300-100", 1000), ("small-cnn", 60)):
        path = models.cached(f"{name}.onnx", partial(run, THINNET, "new", "--arch", name, "-o"))
        rows.append(two_trainings(path, steps))
    print(f"{processor()}, {tn.Context().threads} threads\n")
    print(table(["What", "Figure", "Limit"], rows))


if __name__ == "__main__":
    main()
