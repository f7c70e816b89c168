"""Each folder includes only what lies below it in the table of docs/architecture.md."""

import re

from binding import ROOT

TABLE = (ROOT / "docs" / "architecture.md").read_text()
FROM_THE_TOP = re.findall(r"^\| `src/(\w+)/` \|", TABLE, re.M)


def includes(folder):
    for path in sorted((ROOT / folder).rglob("*.[ch]")):
        for header in re.findall(r'^#\s*include ["<](.*)[">]', path.read_text(), re.M):
            yield path.relative_to(ROOT), header


def test_the_table_has_every_folder():
    assert sorted(FROM_THE_TOP) == sorted(p.name for p in (ROOT / "src").iterdir() if p.is_dir())


def test_no_include_points_upward():
    upward = [
        f"{path}: {header}"
        for level, folder in enumerate(FROM_THE_TOP)
        for path, header in includes(f"src/{folder}")
        if header.split("/")[0] in [*FROM_THE_TOP[:level], ".."]
    ]
    assert not upward


def test_only_one_folder_knows_protobuf():
    assert {path.parts[1] for path, header in includes("src") if "pb-c" in header} == {"onnx"}


def test_programs_and_public_headers_see_nothing_inside():
    inside = [
        f"{path}: {header}"
        for folder in ("include", "cli", "examples", "bench")
        for path, header in includes(folder)
        if header.split("/")[0] in FROM_THE_TOP or "src/" in header
        if not (folder == "cli" and header.startswith("text/"))
    ]
    assert not inside


def test_no_include_of_the_program_points_upward():
    from_the_top = ["commands", "results", "session", "arguments", "terminal", "system"]
    assert sorted(from_the_top) == sorted(p.name for p in (ROOT / "cli").iterdir() if p.is_dir())
    upward = [
        f"{path}: {header}"
        for level, folder in enumerate(from_the_top)
        for path, header in includes(f"cli/{folder}")
        if header.split("/")[0] in [*from_the_top[:level], ".."]
    ]
    assert not upward
