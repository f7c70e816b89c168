"""The installed C library, as a program outside the checkout meets it."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from binding import BUILD, ROOT

PROGRAM = """
#include <stdio.h>
#include <thinnet/thinnet.h>
int main(void) {
    tn_context *context;
    tn_model *model;
    if (tn_context_new(&context, NULL) ||
        tn_model_new_architecture(&model, context, "lenet-300-100", NULL, 0, NULL))
        return 1;
    printf("%d", (int)tn_model_parameter_count(model));
}
"""
CORE_PROGRAM = """
#include <stdio.h>
#include <thinnet/thinnet.h>
int main(void) {
    tn_context *context;
    tn_model *model;
    if (tn_context_new(&context, NULL) || !tn_model_load_memory(&model, context, "<html>", 6))
        return 1;
    puts(tn_last_error());
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(user C)
find_package(thinnet 0.1 REQUIRED)
foreach(kind thinnet static)
  add_executable(with_${kind} main.c)
  target_link_libraries(with_${kind} thinnet::${kind})
endforeach()
foreach(kind core core_static)
  add_executable(with_${kind} core.c)
  target_link_libraries(with_${kind} thinnet::${kind})
endforeach()
"""


def run(*command, **environment):
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder)
    (folder / "main.c").write_text(PROGRAM)
    (folder / "core.c").write_text(CORE_PROGRAM)
    return folder


@pytest.mark.parametrize("compiler", ["cc", "c++"])
def test_pkg_config(prefix, tmp_path, compiler):
    (description,) = prefix.rglob("thinnet.pc")
    flags = run("pkg-config", "--cflags", "--libs", description).split()
    run(compiler, "-Wall", "-pedantic", "-Werror", prefix / "main.c", *flags, "-o", tmp_path / "a")
    assert run(tmp_path / "a", LD_LIBRARY_PATH=str(description.parents[1])) == "6"


def test_pkg_config_of_the_core(prefix, tmp_path):
    (description,) = prefix.rglob("thinnet-core.pc")
    flags = run("pkg-config", "--cflags", "--libs", description).split()
    run("cc", prefix / "core.c", *flags, "-o", tmp_path / "a")
    assert "web page" in run(tmp_path / "a", LD_LIBRARY_PATH=str(description.parents[1]))


def test_find_package(prefix, tmp_path):
    (prefix / "CMakeLists.txt").write_text(PROJECT)
    run("cmake", "-S", prefix, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "with_thinnet") == run(tmp_path / "with_static") == "6"
    assert "web page" in run(tmp_path / "with_core")
    assert "web page" in run(tmp_path / "with_core_static")


def test_the_man_page_has_every_flag(prefix):
    page = (prefix / "share/man/man1/thinnet.1").read_text().replace("\\-", "-")
    flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", run(prefix / "bin/thinnet", "prune", "-h"), re.M)
    assert len(flags) > 40 and all(re.search(rf"^\.B .*{flag}", page, re.M) for flag in flags)


@pytest.mark.parametrize(("library", "which"), [("libthinnet.so", "-D"), ("libthinnet.a", "-g")])
def test_exported_symbols_are_the_listed_ones(library, which):
    listed = Path(__file__).with_name("symbols.txt").read_text().split()
    lines = run("nm", which, "--defined-only", BUILD / library).splitlines()
    assert sorted(line.split()[2] for line in lines if len(line.split()) == 3) == listed
    headers = "".join(path.read_text() for path in (ROOT / "include/thinnet").iterdir())
    assert sorted(re.findall(r"^TN_API [^(]*?(\w+)\(", headers, re.M)) == listed


def test_missing_packages_are_named(tmp_path):
    hidden = ["-DCMAKE_FIND_ROOT_PATH=/absent", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, *hidden, "-DTHINNET_CSV=OFF"]
    message = subprocess.run(command, capture_output=True, text=True).stderr
    assert "apt-get install libdnnl-dev" in message and "libexif-dev" in message
    assert "libcsv-dev" not in message
