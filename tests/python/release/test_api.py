"""What a release promised stays: each line of api.txt names a thing and lists what must hold of it.

A release promises what its README, manual and examples show. THINNET_PIN_API=1 adds that to the
file.
"""

import enum
import inspect
import os
import re
from pathlib import Path

from binding import ROOT, ffi, lib
from cli_support import write_blobs

import thinnet as tn
from thinnet.settings import FitSettings

PINNED = Path(__file__).with_name("api.txt")
# Callers allocate these, or arrays of them, and do not tell the library their size.
CANNOT_GROW = "shape tensor classes metrics fit_result compress_result prune_target layer_bits"
KEYED_BY_NAMES = ("kernels", "outputs")
# Python classes that the manual shows only as what a call returns.
RETURNED = "Loader FitResult Inspection Metrics Port Preprocess Profile Quantizer Selection Trial"
MANUAL = ("README.md", "docs/*.md", "examples/**/*.c", "examples/**/*.py")
# The manual describes these as a group, and no program can do without them.
SHOWN_AS_GROUPS = r"tn_(batch_(new|get|set|name|tensor.*)|model_(in|out)put.*|model_\w*quantizer.*)"


def c_api():
    for name in dir(lib):
        thing = getattr(lib, name)
        if name.startswith("tn_"):
            yield name, [ffi.typeof(thing).cname.replace("(*)", "", 1)]
        elif name in ("TN_MAX_RANK", "TN_MAX_CLUSTERS", "TN_STAY_FLOAT"):
            yield name, [str(thing)]
    for name in ffi.list_types()[0]:
        ctype = ffi.typeof(name)
        if ctype.kind == "enum":
            yield name, [f"{word}={number}" for word, number in ctype.relements.items()]
        elif ctype.kind == "struct" and ctype.fields:
            fields = [f"{n}@{f.offset}:{f.type.cname}" for n, f in ctype.fields if n != "reserved"]
            is_fixed = name.removeprefix("tn_") in CANNOT_GROW.split()
            yield name, fields + [f"sizeof={ffi.sizeof(ctype)}"] * is_fixed


def parameters_of(function):
    """Each by name, with its place if it can be positional, and with its default."""
    for place, p in enumerate(inspect.signature(function).parameters.values()):
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind)
        is_plain = p.default is None or type(p.default) in (bool, int, float, str, tuple)
        default = f"={p.default!r}" if is_plain else "" if p.default is p.empty else "=..."
        if p.name != "self":
            yield stars or f"{place}:" * (p.kind != p.KEYWORD_ONLY) + p.name + default


def python_api():
    yield "thinnet", tn.__all__
    yield "thinnet.Trainer.fit(**)", list(FitSettings.__annotations__)
    for name in tn.__all__:
        thing, path = getattr(tn, name), f"thinnet.{name}"
        if inspect.isfunction(thing):
            yield f"{path}()", parameters_of(thing)
        elif isinstance(thing, enum.EnumMeta):
            yield path, thing.__members__
        elif inspect.isclass(thing) and issubclass(thing, BaseException):
            yield path, [base.__name__ for base in thing.__bases__]
        elif inspect.isclass(thing):
            if thing not in (tn.Model, tn.Loader):  # Only the package makes those.
                yield f"{path}()", parameters_of(thing)
            members = {n: getattr(thing, n) for n in dir(thing) if not n.startswith("_")}
            yield path, [n for n, m in members.items() if callable(m) or isinstance(m, property)]
            for member, method in members.items():
                if inspect.isfunction(method):
                    yield f"{path}.{member}()", parameters_of(method)


def keys_of(result, prefix=""):
    for item in result if isinstance(result, list) else [result]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            yield prefix + key
            if key not in KEYED_BY_NAMES:
                yield from keys_of(inner, f"{prefix}{key}.")


def command_line(thinnet, folder):
    net, data = folder / "net.onnx", write_blobs(folder / "data.npz", train=64, test=8)
    job = net, "--data", data, "-o", folder / "out"
    calls = {
        "new": ("--input", 40, "--layers", "dense:32,relu,dense:4", "-o", net),
        "train": (*job, "--steps", 1),
        "prune": (*job, "--steps", 2, "--sparsity", 0.5),
        "quantize": job,
        "cluster": (*job, "--steps", 1, "--clusters", 4),
        "compress": (*job, "--max-drop", 1, "--effort", 0.001),
        "lottery": (*job[:-1], folder / "rounds", "--steps", 1, "--rounds", 1),
        "eval": job[:3],
        "predict": (net, data, "--top", 2),
        "inspect": (net,),
        "bench": (net, "--steps", 1),
    }
    for command, arguments in calls.items():
        usage = thinnet(command, "--help").stdout
        flags = re.findall(r"^  (?:(-\w), )?(--[\w-]+)(?: (\S+\|\S+))?", usage, re.M)
        words = [word for letter, flag, _ in flags for word in (letter, flag) if word]
        choices = [f"{flag}={one}" for _, flag, some in flags if some for one in some.split("|")]
        yield f"{command} flags", words + choices
        yield f"{command} --json", keys_of(thinnet.json(command, *arguments, "--threads", 1))


def promised_in_c(api, words):
    """The functions that are shown, the types that they need, and how those are made and freed."""
    names = set()
    found = {n for n in api if n in words or re.fullmatch(SHOWN_AS_GROUPS, n)}
    while found := found - names:
        names |= found
        types = set(re.findall(r"tn_\w+", " ".join(fact for n in found for fact in api[n])))
        found = api.keys() & {name + end for name in types for end in ("", "_init", "_free")}
    return {name: facts for name, facts in api.items() if name in names}


def promised_in_python(api, words):
    """What is shown by name, with all its positional arguments, and the exceptions."""
    words = words | set(RETURNED.split()) | {name for name in tn.__all__ if name.endswith("Error")}
    for name, facts in api.items():
        if set(re.findall(r"\w+", name)) <= words:
            is_whole = name.endswith(("Error", "Warning"))
            yield (
                name,
                [f for f in facts if is_whole or f[0] in "*0123456789" or f.split("=")[0] in words],
            )


def promised(api, manual):
    """Flags count as keywords too, since Python takes them so."""
    words = set(re.findall(r"\w+", manual + manual.replace("--", " ").replace("-", "_")))
    c = {name: facts for name, facts in api.items() if name.lower().startswith("tn_")}
    python = {name: facts for name, facts in api.items() if name.startswith("thinnet")}
    commands = {name: facts for name, facts in api.items() if name not in c | python}
    return promised_in_c(c, words) | dict(promised_in_python(python, words)) | commands


def test_all_that_was_released_still_holds(thinnet, tmp_path):
    parts = *c_api(), *python_api(), *command_line(thinnet, tmp_path)
    today = {name: [f.replace(" ", "") for f in dict.fromkeys(facts)] for name, facts in parts}
    lines = (line.split(": ", 1) for line in PINNED.read_text().splitlines())
    pinned = {name: facts.split() for name, facts in lines}
    lost = [f"{n}: {fact}" for n in pinned for fact in pinned[n] if fact not in today.get(n, ())]
    assert not lost
    if os.environ.get("THINNET_PIN_API"):
        manual = " ".join(file.read_text() for pattern in MANUAL for file in ROOT.glob(pattern))
        for name, facts in promised(today, manual).items():
            pinned[name] = dict.fromkeys([*pinned.get(name, ()), *facts])
        PINNED.write_text("".join(f"{n}: {' '.join(f)}\n" for n, f in pinned.items() if f))
