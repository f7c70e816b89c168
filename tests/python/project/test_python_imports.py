"""The modules of the Python package form layers: no import leads back to where it began."""

import ast
import graphlib

from binding import ROOT

MODULES = {p.stem: ast.parse(p.read_text()) for p in (ROOT / "python" / "thinnet").glob("*.py")}
FRAMEWORKS = {"torch", "keras"}


def imported(nodes):
    """The first part of each name that they import, with a dot before the package's modules."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from ("." * node.level + name.split(".")[0] for name in names)


def test_the_imports_have_no_cycle():
    graph = {f".{name}": set(imported(ast.walk(tree))) for name, tree in MODULES.items()}
    assert "._native" in graph[".model"]
    assert not any("thinnet" in names for names in graph.values())
    graphlib.TopologicalSorter(graph).prepare()


def test_only_the_optional_frameworks_are_imported_late():
    optional = {f".{name}" for name, tree in MODULES.items() if FRAMEWORKS & {*imported(tree.body)}}
    for name, tree in MODULES.items():
        late = imported(node for node in ast.walk(tree) if node not in tree.body)
        assert set(late) <= optional, name


def test_each_module_says_what_it_is_for():
    assert not [name for name, tree in MODULES.items() if not ast.get_docstring(tree)]
