"""Runs a command, and prints what it printed and what it used as JSON.

A child's peak memory starts from its parent's, so this small process stands between the two.
"""

import json
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.monotonic()
    done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    figures = {
        "output": done.stdout,
        "seconds": time.monotonic() - start,
        "core_seconds": used.ru_utime + used.ru_stime,
        "peak_bytes": 1024 * used.ru_maxrss,
    }
    print(json.dumps(figures))
    sys.exit(done.returncode)
