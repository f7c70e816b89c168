"""The page that --report writes, read back with Python's HTML parser and a real shell."""

import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from binding import BUILD
from cli_support import normal, save_graph, write_blobs
from onnx import helper

SCRIPT = "<script>alert(1)</script>"
AWKWARD = "a 'b\" $c `d` &amp; é.onnx"


class Page(HTMLParser):
    """`texts` has what each kind of element holds, and `rows` the cells of the tables."""

    def __init__(self, path):
        super().__init__()
        self.attributes, self.texts, self.rows, self.open = set(), {}, [], []
        self.source = path.read_text()
        self.feed(self.source)
        assert not self.open

    def handle_starttag(self, tag, attrs):
        self.attributes |= {name for name, _ in attrs}
        self.texts.setdefault(tag, []).append("")
        if tag == "tr":
            self.rows.append([])
        if tag != "meta":
            self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag
        if tag == "td":
            self.rows[-1].append(self.texts[tag][-1])

    def handle_data(self, data):
        for tag in set(self.open):
            self.texts[tag][-1] += data

    def row(self, name):
        return next(row[1:] for row in self.rows if row[:1] == [name])


@pytest.fixture
def net(tmp_path):
    """The second layer has one huge weight for each output, which rounding cannot cope with."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["h"], name=SCRIPT),
        helper.make_node("Relu", ["h"], ["r"]),
        helper.make_node("MatMul", ["r", "u"], ["y"], name="spiky"),
    ]
    w, u = normal(40, 300), normal(300, 4)
    w[:, 0], u[0] = 0, 10
    model = save_graph(tmp_path / AWKWARD, nodes, {"x": ["n", 40]}, {"y": ["n", 4]}, w=w, u=u)
    return model, "--data", write_blobs(tmp_path / "blobs.npz"), "--threads", 1


@pytest.mark.parametrize(
    ("command", "flags", "section"),
    [
        ("train", ("--steps", 700, "--patience", 99), "Training"),
        ("prune", ("--sparsity", 0.8, "--steps", 20), "Where the gain shows"),
        ("cluster", ("--clusters", 8, "--steps", 20, "--packed"), "What was tried"),
        ("quantize", (), "What was tried"),
        ("lottery", ("--rounds", 2, "--steps", 20), "Lottery tickets"),
        ("compress", ("--max-drop", 5, "--effort", 0.0002), "What was tried"),
    ],
)
def test_every_command_writes_a_page_on_its_own(thinnet, net, tmp_path, command, flags, section):
    thinnet(command, *net, *flags, "-o", tmp_path / "out", "--report", tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert {"Before and after", section, "Layers", "Repeat this run"} <= set(page.texts["h2"])
    assert "svg" in page.texts
    assert page.row(SCRIPT)[0] in ("MatMul", "Gemm")
    assert "script" not in page.texts
    assert not page.attributes & {"src", "href"}
    assert not re.search(r"url\(|@import|\b(nan|inf)\b", page.source)


def test_the_figures_are_those_of_the_result(thinnet, net, tmp_path):
    flags = ("--sparsity", 0.75, "--steps", 20, "--report", tmp_path / "r.html")
    result = thinnet.json("prune", *net, *flags, "-o", tmp_path / "out.onnx")
    page = Page(tmp_path / "r.html")
    assert page.row("Accuracy") == [f"{result[end]['accuracy']:.2%}" for end in ("before", "after")]
    first, second = page.row(SCRIPT), page.row("spiky")
    assert first[:4] == ["MatMul", "12,000", "75.0%", "32"]
    assert float(second[4][:-1]) > 3 * float(first[4][:-1]) > 0


@pytest.mark.parametrize("name", ["plain.onnx", "line\nbreak\\ \udcff'.onnx"])
def test_the_command_on_the_page_repeats_the_run(thinnet, net, tmp_path, name):
    out, report = tmp_path / name, tmp_path / "r.html"
    flags = ("--sparsity", 0.5, "--steps", 5, "--exclude", "sp*", "--json", "--report", report)
    thinnet("prune", *net, *flags, "-o", out)
    written = out.read_bytes()
    out.unlink()
    (command,) = Page(report).texts["pre"]
    subprocess.run([shutil.which("bash"), "-c", command], env={"PATH": BUILD}, check=True)
    assert out.read_bytes() == written


def test_the_path_is_checked_before_work_starts(thinnet, net, tmp_path):
    out = tmp_path / "out.onnx"
    for report, status, message in (
        (tmp_path / "absent" / "r.html", 1, "absent"),
        (f"{tmp_path}/./out.onnx", 2, "both name"),
        (net[0], 2, "never changes"),
        (net[2], 2, "never changes"),
    ):
        done = thinnet("train", *net, "-o", out, "--report", report, status=status)
        assert message in done.stderr
        assert "epoch" not in done.stderr
        assert not out.exists()


def test_a_failed_report_does_not_cost_the_model(thinnet, net, tmp_path):
    out = tmp_path / "out.onnx"
    done = thinnet("train", *net, "--steps", 2, "-o", out, "--report", "/dev/full", status=1)
    assert "the model was written, but not its report" in done.stderr
    assert "Wrote" in done.stdout
    assert thinnet.json("inspect", out)["parameters"] == 13200
