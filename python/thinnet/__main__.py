"""The `thinnet` command: it hands the process over to the native program."""

import os
import sys
from typing import NoReturn

from ._library import NATIVE


def main() -> NoReturn:
    os.execv(NATIVE / "thinnet", ["thinnet", *sys.argv[1:]])


if __name__ == "__main__":
    main()
