"""The `thinnet` command: it hands the process over to the native program, with a tokenizer."""

import os
import shlex
import sys
from typing import NoReturn

from ._library import NATIVE, PACKAGE


def main() -> NoReturn:
    script = [sys.executable, str(PACKAGE / "_tokenizer.py")]
    os.environ.setdefault("THINNET_TOKENIZE", shlex.join(script))
    os.execv(NATIVE / "thinnet", ["thinnet", *sys.argv[1:]])


if __name__ == "__main__":
    main()
