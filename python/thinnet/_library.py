"""Loads the C library, and declares its functions to cffi. `_native` makes them safe to call."""

import os
import re
from pathlib import Path
from typing import Any

import cffi

PACKAGE = Path(__file__).resolve().parent
if (PACKAGE / "include").is_dir():
    INCLUDE, NATIVE = PACKAGE / "include", PACKAGE / "native"
else:  # A checkout.
    INCLUDE = PACKAGE.parents[1] / "include"
    NATIVE = Path(os.environ.get("THINNET_BUILD", PACKAGE.parents[1] / "build"))


def declarations(header: str, seen: set[str]) -> str:
    """They are read from the library's own headers, so the two cannot drift apart."""
    if header in seen:
        return ""
    seen.add(header)
    source = (INCLUDE / header).read_text(encoding="utf-8")
    source = re.sub(r"#ifdef __cplusplus.*?#endif|/\*.*?\*/", "", source, flags=re.S)
    source = re.sub(r"^#(?!include <thinnet|define \w+ \d+$).*", "", source, flags=re.M)
    source = re.sub(r"#include <(.*)>", lambda match: declarations(match[1], seen), source)
    return source.replace("TN_API", "")


ffi: Any = cffi.FFI()
ffi.cdef(declarations("thinnet/thinnet.h", set()))
lib: Any = ffi.dlopen(str(NATIVE / "libthinnet.so"))
