"""Starts the program under a real mpirun, on this machine."""

import shutil
import subprocess

import pytest
from binding import BUILD

PROGRAM = BUILD / "thinnet"
# Shared memory alone, and no spinning, as the ranks may outnumber the cores.
MPIRUN = (
    *("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "mpi_yield_when_idle", 1, "--mca", "pml", "ob1", "--mca", "btl", "self,vader"),
    *("--mca", "btl_vader_single_copy_mechanism", "none"),
)
needs_mpi = pytest.mark.skipif(
    not shutil.which("mpirun") or not (BUILD / "libthinnet_mpi.so").exists(), reason="no MPI"
)


def launch(folders, *program):
    """A rank in each folder. With relative paths, they are as machines that share no files."""
    command = list(MPIRUN)
    for folder in folders:
        folder.mkdir(exist_ok=True)
        command += ["-n", 1, "--wdir", folder, *program, ":"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([str(word) for word in command[:-1]], text=True, **pipes)


def finish(job):
    try:
        return job.communicate(timeout=300)
    finally:
        job.terminate()
