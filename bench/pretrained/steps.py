"""The steps of a row. Each adds its figures to the row's file of results."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from speed.programs import THINNET, BenchError, cached, note, processor, run
from speed.runtime_timing import VERSION, open_session, time_in_turns

from . import quality
from .feeds import timed_feed
from .files import Files
from .rows import Row

ROUNDS, TURN_SECONDS = 9, 0.05
LOADING = "import sys, speed.runtime_timing as t; t.open_session(sys.argv[1])"

Result = dict[str, Any]  # By the name of a step.


def run_measured(*command: object) -> dict[str, Any]:
    return dict(json.loads(run(sys.executable, "-m", "pretrained.usage", *command)))


def describe_file(files: Files, model: Path, answers: quality.Answers) -> dict[str, Any]:
    return {
        "quality": quality.compare(files, answers),
        "bytes": model.stat().st_size,
        "loading_bytes": run_measured(sys.executable, "-c", LOADING, model)["peak_bytes"],
    }


@dataclass(frozen=True)
class Trial:
    row: Row
    cache: Path
    data: Path
    flags: Sequence[str] = ()  # For thinnet, beside the row's own.
    left_out: Sequence[str] = ()  # Peers.

    @property
    def wanted_peers(self) -> list[str]:
        return [peer for peer in self.row.peers if peer not in self.left_out]

    @property
    def files(self) -> Files:
        return Files(self.row.subject, self.cache, self.data)

    @property
    def written(self) -> Path:
        return self.cache / "results" / f"{self.row.name}.onnx"

    def result(self) -> Result:
        path = self.written.with_suffix(".json")
        return dict(json.loads(path.read_text())) if path.exists() else {}

    def peer_file(self, peer: str) -> Path:
        command = (sys.executable, "-m", "pretrained.peers", peer, self.row.subject.name)
        make = partial(run, *command, self.cache, self.data)
        return cached(self.files.folder / "peers" / f"{peer}.onnx", make)

    def describe_peer(self, peer: str) -> dict[str, Any]:
        model = self.files.model() if peer == "float" else self.peer_file(peer)
        return describe_file(self.files, model, quality.kept_answers(self.files, model, peer))

    def peers(self) -> dict[str, Any]:
        """The float model's figures, and each peer's. A peer that fails gets None."""
        found: dict[str, Any] = {"float": self.describe_peer("float")}
        for peer in self.wanted_peers:
            try:
                found[peer] = self.describe_peer(peer)
            # The runtime's errors for a file that it refuses have no other base.
            except Exception as error:
                note(f"{peer} failed on {self.row.subject.name}: {str(error)[-2000:]}")
                found[peer] = None
        return found

    def run(self) -> dict[str, Any]:
        files, row = self.files, self.row
        program = (sys.executable, "-m", "thinnet") if files.reads_text else (THINNET,)
        data = ["--data", files.calibration(row.is_labelled), *row.subject.flags]
        data += [] if row.is_labelled else ["--no-labels"]
        words = (row.command[0], files.model(), *row.command[1:], *data, *self.flags)
        used = run_measured(*program, *words, "--json", "-o", self.written)
        return {"said": json.loads(used.pop("output")), "flags": list(self.flags), **used}

    def judge(self) -> dict[str, Any]:
        return describe_file(self.files, self.written, quality.answer(self.files, self.written))

    def time(self) -> dict[str, Any]:
        result = self.result()
        made = [peer for peer in self.row.peers if result.get("peers", {}).get(peer)]
        models = {"float": self.files.model(), **{peer: self.peer_file(peer) for peer in made}}
        if "run" in result:
            models["thinnet"] = self.written
        calls = {}
        for name, model in models.items():
            session = open_session(model)
            calls[name] = partial(session.run, None, timed_feed(self.files, session))
        return {
            "seconds": time_in_turns(calls, ROUNDS, TURN_SECONDS),
            "machine": f"ONNX Runtime {VERSION} on {processor()}",
        }

    def take(self, step: str, again: bool) -> None:
        result = self.result()
        lacks_peers = step == "peers" and not set(self.wanted_peers) <= set(result.get(step, ()))
        if step in result and not again and not lacks_peers:
            return
        if step == "judge" and "run" not in result:
            raise BenchError(f"{self.row.name} has no file to judge; take the step `run` first")
        note(f"{self.row.name}: {step}")
        for outdated in (step, *OUTDATES[step]):
            result.pop(outdated, None)
        self.save(result)
        self.save(result | {step: STEPS[step](self)})

    def save(self, result: Result) -> None:
        self.written.parent.mkdir(parents=True, exist_ok=True)
        self.written.with_suffix(".json").write_text(json.dumps(result, indent=1))


STEPS: dict[str, Callable[[Trial], dict[str, Any]]] = {
    "peers": Trial.peers,
    "run": Trial.run,
    "judge": Trial.judge,
    "time": Trial.time,
}
OUTDATES = {"peers": ("time",), "run": ("judge", "time"), "judge": (), "time": ()}
