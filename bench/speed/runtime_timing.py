"""Timing calls of ONNX Runtime on a machine that may be busy: one thread, in turns, by CPU time."""

import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

VERSION = onnxruntime.__version__

# The first call of a turn finds the last side's weights in the cache.
LEAST_CALLS = 3
TURN_SECONDS = 0.002


def open_session(path: Path, threads: int = 1) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    return onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


def least_of_turn(call: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    while len(times) < LEAST_CALLS or sum(times) < seconds:
        start = time.thread_time()
        call()
        times.append(time.thread_time() - start)
    return min(times)


def time_in_turns(
    calls: Mapping[str, Callable[[], object]], rounds: int, seconds: float = TURN_SECONDS
) -> dict[str, list[float]]:
    """Each side's least seconds, round by round."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    order = list(calls)
    for _ in range(rounds):
        for name in order:
            times[name].append(least_of_turn(calls[name], seconds))
        order.reverse()  # So that a steady drift favours none.
    return times
