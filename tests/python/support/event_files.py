"""Reads a folder of logs: the event files with TensorBoard's own reader, and the JSON Lines."""

import json
from collections import defaultdict

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def read_events(folder):
    # Purging would hide points that a resumed run wrote twice.
    reader = EventAccumulator(
        str(folder), {"scalars": 0, "histograms": 0}, purge_orphaned_data=False
    )
    return reader.Reload()


def read_scalars(folder):
    """Gives (step, value) lists by tag, once both forms agree. What is not finite is None."""
    events, lines = read_events(folder), defaultdict(list)
    scalars = {
        tag: [(e.step, e.value if np.isfinite(e.value) else None) for e in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }
    for line in (folder / "scalars.jsonl").read_bytes().splitlines():
        point = json.loads(line.decode(), parse_constant=int)
        number = point["value"]
        lines[point["tag"]].append((point["step"], number and float(np.float32(number))))
    assert scalars == lines
    return scalars
