"""Running other programs, keeping what they make, and naming the machine."""

import os
import platform
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("THINNET_BUILD", ROOT / "build"))
THINNET = BUILD / "thinnet"
CACHE = ROOT / "build" / "bench"


class BenchError(Exception):
    """A measurement could not be made, or cannot be trusted."""


def module_command(module: str) -> list[str]:
    return [sys.executable, "-m", f"speed.{module}"]


def environment() -> dict[str, str]:
    paths = [str(ROOT / "bench"), str(ROOT / "python"), os.environ.get("PYTHONPATH", "")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def run(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, env=environment())
    if done.returncode:
        raise BenchError(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def cached(path: Path, make: Callable[[Path], object]) -> Path:
    """Makes a file once. A run that is cut short leaves nothing at `path`."""
    if not path.exists():
        note(f"making {path}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as scratch:
            make(unfinished := Path(scratch) / path.name)
            unfinished.rename(path)
    return path


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): text.strip() for key, _, text in (line.partition(":") for line in lines)}
    names = {"avx512_vnni": "AVX-512 and VNNI", "avx512f": "AVX-512", "avx2": "AVX2"}
    found = [f"with {names[flag]}" for flag in names if flag in facts.get("flags", "").split()]
    return " ".join([facts.get("model name", platform.machine()), *found[:1]])
