"""Prints docs/operators.md from the library's own list of operators.

Usage: python3 scripts/operator_table.py build/libthinnet.so > docs/operators.md
"""

import ctypes
import sys

INTRODUCTION = """\
<!-- Written by scripts/operator_table.py. -->
# Operators

thinnet runs these operators. `thinnet inspect` lists any others that a model uses.

- Tensors have at most 8 axes. Their elements are float32, float64, bool, or integers of 8 to 64
  bits. A float16 file is computed in float32.
- Layers such as `Conv`, `Gemm`, the pools and the normalizations take float32, and only float32
  tensors have gradients.

| Operator | Limits |
|---|---|
"""


def page(library_path: str) -> str:
    library = ctypes.CDLL(library_path)
    library.tn_operator_count.restype = ctypes.c_size_t
    for getter in (library.tn_operator_name, library.tn_operator_limits):
        getter.argtypes = [ctypes.c_size_t]
        getter.restype = ctypes.c_char_p
    rows = []
    for index in range(library.tn_operator_count()):
        name = library.tn_operator_name(index).decode()
        limits = (library.tn_operator_limits(index) or b"").decode()
        rows.append(f"| `{name}` | {limits} |\n")
    return INTRODUCTION + "".join(rows)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.stdout.write(page(sys.argv[1]))
