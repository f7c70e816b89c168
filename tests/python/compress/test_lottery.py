"""`thinnet lottery`, judged by the files that it writes."""

import json
import signal
import subprocess
import time

import numpy as np
import pytest
from binding import BUILD
from cli_support import blobs, initializers, normal, runtime_accuracy, save_graph, write_blobs
from event_files import read_scalars
from onnx.helper import make_node

HIDDEN, OUTPUT = ["fc1.weight", "fc2.weight"], "fc3.weight"
WEIGHTS = [*HIDDEN, OUTPUT]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("data") / "blobs.npz")


@pytest.fixture(scope="module")
def fresh(thinnet, data):
    path, layers = data.parent / "fresh.onnx", "dense:64,bn,relu,dense:32,relu,dropout:0.1,dense:4"
    thinnet("new", "--input", 40, "--layers", layers, "-o", path)
    return path


@pytest.fixture(scope="module")
def arguments(fresh, data):
    def make(folder, *flags, model=fresh):
        usual = "--rounds", 3, "--steps", 24, "--batch", 16, "--threads", 1
        return ["lottery", model, "--data", data, *usual, "-o", folder, *flags]

    return make


@pytest.fixture(scope="module")
def lottery(thinnet, arguments):
    return lambda *flags, **model: thinnet.json(*arguments(*flags, **model))["rounds"]


def read(rounds, key):
    return [initializers(r[key]) for r in rounds]


def files(folder):
    """Without the hidden ones that a kill during a write may leave."""
    found = folder.rglob("[!.]*")
    return {str(p.relative_to(folder)): p.read_bytes() for p in found if p.is_file()}


def assert_rewound(ticket, point):
    for name, values in ticket.items():
        kept = values != 0 if name in WEIGHTS else ...
        assert values[kept].tobytes() == point[name][kept].tobytes(), name


def assert_smallest_went(trained, ticket, names, rate):
    """One threshold for these tensors."""
    before = np.abs(np.concatenate([trained[name].ravel() for name in names]))
    kept = np.concatenate([ticket[name].ravel() for name in names]) != 0
    assert kept.sum() == int((1 - rate) * np.count_nonzero(before) + 0.5)
    assert before[kept].min() >= before[~kept].max()
    assert before[kept].min() > 0  # The masks are nested.


def test_tickets_are_the_start_under_nested_masks(lottery, fresh, tmp_path):
    rounds = lottery(tmp_path / "new" / "folder", "--rate", 0.3, "--output-rate", 0.1)
    assert sorted(files(tmp_path / "new" / "folder")) == [
        f"{kind}-0{i}.onnx" for kind in ("round", "ticket") for i in range(4)
    ]
    trained, tickets = read(rounds, "path"), read(rounds, "ticket_path")
    for i, result in enumerate(rounds):
        assert_rewound(tickets[i], initializers(fresh))
        assert all(np.array_equal(trained[i][n] == 0, tickets[i][n] == 0) for n in WEIGHTS)
        assert not np.array_equal(trained[i][OUTPUT], tickets[i][OUTPUT])
        survivors = np.concatenate([trained[i][name].ravel() != 0 for name in WEIGHTS])
        assert (result["round"], result["remaining"]) == (i, pytest.approx(survivors.mean()))
        assert result["accuracy"] == runtime_accuracy(result["path"], *blobs(128, 2)) > 0.9
        assert 0 < result["best_step"] <= result["steps"] == 24
    for before, ticket in zip(trained, tickets[1:], strict=False):
        for name in WEIGHTS:
            assert_smallest_went(before, ticket, [name], 0.1 if name == OUTPUT else 0.3)


@pytest.mark.parametrize(
    ("flags", "together"),
    [
        ((), HIDDEN),
        (("--include", "*"), WEIGHTS),
        (("--include", "*", "--output-rate", 0), HIDDEN),
    ],
)
def test_one_threshold_for_all(lottery, tmp_path, flags, together):
    rounds = lottery(tmp_path, "--scope", "global", *flags)
    trained, tickets = read(rounds, "path"), read(rounds, "ticket_path")
    for before, ticket in zip(trained, tickets[1:], strict=False):
        assert_smallest_went(before, ticket, together, 0.2)
    assert tickets[-1][OUTPUT].all() == (OUTPUT not in together)
    assert rounds[-1]["remaining"] == pytest.approx(0.8**3, abs=1e-3)


def test_the_output_layer_is_found_through_views(lottery, tmp_path):
    nodes = [
        make_node("MatMul", ["x", "first"], ["a"]),
        make_node("Relu", ["a"], ["b"]),
        make_node("Transpose", ["last"], ["turned"]),
        make_node("MatMul", ["b", "turned"], ["c"]),
        make_node("Softmax", ["c"], ["y"]),
    ]
    ports = {"x": ["n", 40]}, {"y": ["n", 4]}
    model = save_graph(tmp_path / "m.onnx", nodes, *ports, first=normal(40, 50), last=normal(4, 50))
    rounds = lottery(tmp_path / "out", "--rounds", 1, "--output-rate", 0.5, model=model)
    zeros = {w.size: np.mean(w == 0) for w in initializers(rounds[1]["path"]).values()}
    assert zeros == {2000: 0.2, 200: 0.5}


def rates_of(folder):
    return dict(read_scalars(folder)["learning_rate"])


def test_rewinding_to_a_step(thinnet, lottery, fresh, data, tmp_path):
    rate = "--lr", 0.01, "--lr-schedule", "step", "--decay-steps", 5, "--decay-factor", 0.5
    given = "--val", data.parent / "val.npz"
    np.savez(given[1], **dict(zip("xy", blobs(32, 3), strict=True)))
    logs, early = tmp_path / "logs", tmp_path / "early.onnx"
    rounds = lottery(tmp_path / "out", "--rewind-step", 7, "--log-dir", logs, *rate, *given)
    short = "--steps", 7, "--batch", 16, "--threads", 1
    thinnet("train", fresh, "--data", data, *short, *rate, *given, "-o", early)
    for ticket in read(rounds[1:], "ticket_path"):
        assert_rewound(ticket, initializers(early))
    assert [r["steps"] for r in rounds] == [24, 17, 17, 17]
    first, later = (rates_of(logs / f"round-0{i}") for i in (0, 2))
    assert min(later) >= 7 and len(set(later.values())) > 2
    assert all(later[step] == first[step] for step in later.keys() & first.keys())


def test_automatic_rates_are_the_same_in_every_round(lottery, tmp_path):
    lottery(tmp_path / "out", "--rate", 0.5, "--log-dir", tmp_path)
    rates = [rates_of(tmp_path / f"round-0{i}") for i in range(4)]
    assert rates[0] and all(later == rates[0] for later in rates)


def test_rewinding_only_the_learning_rate(lottery, tmp_path):
    rounds = lottery(tmp_path, "--rewind", "lr")
    for before, ticket in zip(read(rounds, "path"), read(rounds[1:], "ticket_path"), strict=False):
        assert_rewound(ticket, before)
        assert_smallest_went(before, ticket, HIDDEN[:1], 0.2)


def test_reinitialized_controls(lottery, fresh, tmp_path):
    plain = lottery(tmp_path / "plain")
    rounds = lottery(tmp_path / "out", "--control", "reinit")
    assert files(tmp_path / "out" / "tickets") == files(tmp_path / "plain")
    assert [r["winning"]["loss"] for r in rounds] == [r["loss"] for r in plain]
    assert rounds[0]["loss"] == plain[0]["loss"]
    start = initializers(fresh)["fc1.weight"]
    earlier = start
    pairs = zip(read(rounds[1:], "ticket_path"), read(plain[1:], "ticket_path"), strict=True)
    for control, ticket in pairs:
        drawn, kept = control["fc1.weight"], ticket["fc1.weight"] != 0
        assert np.array_equal(drawn != 0, kept)
        assert abs(np.corrcoef(drawn[kept], start[kept])[0, 1]) < 0.1
        assert abs(np.corrcoef(drawn[kept], earlier[kept])[0, 1]) < 0.1
        assert drawn[kept].std() == pytest.approx(start.std(), rel=0.05)
        earlier = drawn


def test_random_masks_beside_an_earlier_run(thinnet, arguments, lottery, fresh, tmp_path):
    plain = lottery(tmp_path / "plain", "--scope", "global")
    flags = "--scope", "global", "--control", "random-mask", "--tickets", tmp_path / "plain"
    done = thinnet(*arguments(tmp_path / "out", *flags))
    assert done.stderr.count("from an earlier run") == 4
    assert done.stdout.splitlines()[3].split()[-4:-2] == ["Random", "mask"]
    earlier = True
    for i, ticket in enumerate(read(plain, "ticket_path")):
        control = initializers(tmp_path / "out" / f"ticket-0{i}.onnx")
        assert_rewound(control, initializers(fresh))
        assert all(np.count_nonzero(control[n]) == np.count_nonzero(ticket[n]) for n in WEIGHTS)
        ours, theirs = control["fc1.weight"] != 0, ticket["fc1.weight"] != 0
        assert np.mean(ours & theirs) == pytest.approx(theirs.mean() ** 2, abs=0.03)
        assert np.all(ours <= earlier)
        earlier = ours


def test_early_stopping(thinnet, arguments, lottery, tmp_path):
    flags = "--steps", 500, "--validate-every", 4, "--patience", 2, "--min-delta", 10
    for result in lottery(tmp_path / "a", *flags):
        assert (result["best_step"], result["steps"], result["stopped_early"]) == (4, 12, True)
    done = thinnet(*arguments(tmp_path / "b", *flags, "--rewind-step", 13), status=1)
    assert "round 0 stopped early, at step 12" in done.stderr


@pytest.mark.parametrize("flags", [("--rewind-step", 5, "--control", "reinit"), ("--rewind", "lr")])
def test_more_rounds_can_be_added(lottery, tmp_path, flags):
    whole = lottery(tmp_path / "whole", *flags)
    lottery(tmp_path / "parts", *flags, "--rounds", 1)
    written = (tmp_path / "parts" / "round-01.onnx").stat().st_mtime_ns
    parts = lottery(tmp_path / "parts", *flags, "--resume")
    assert files(tmp_path / "parts") == files(tmp_path / "whole")
    assert json.dumps(parts).replace("/parts/", "/whole/") == json.dumps(whole)
    assert (tmp_path / "parts" / "round-01.onnx").stat().st_mtime_ns == written


def test_a_broken_run_resumes_to_the_same_bytes(lottery, arguments, tmp_path):
    flags = "--rounds", 2, "--steps", 150, "--rewind-step", 9, "--checkpoint-every", 20
    lottery(tmp_path / "whole", *flags)
    folder = tmp_path / "broken"
    command = [BUILD / "thinnet", *map(str, arguments(folder, *flags, "--resume"))]
    moments = [
        ("rewind.onnx", signal.SIGINT, 130),
        ("round-01.checkpoint", signal.SIGKILL, -signal.SIGKILL),
        ("round-01.onnx", signal.SIGKILL, -signal.SIGKILL),
    ]
    for name, number, status in moments:
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
            while not (folder / name).exists() and run.poll() is None:
                time.sleep(0.0005)
            run.send_signal(number)
            errors = run.communicate()[1]
        assert run.returncode in (status, 0), errors
    lottery(folder, *flags, "--resume")
    assert files(folder) == files(tmp_path / "whole")


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (("--rate", 0.5), "its rate was 0.2, and is 0.5 now"),
        (("--lr", 0.1), "learning rate"),
        (("--seed", 1), "seed"),
        (("--control", "reinit"), "control"),
    ],
)
def test_another_lottery_is_not_mixed_in(thinnet, arguments, lottery, tmp_path, flags, reason):
    lottery(tmp_path)
    before = files(tmp_path)
    for more in (("--resume",), ()):
        assert reason in thinnet(*arguments(tmp_path, *flags, *more), status=1).stderr
        assert before.items() <= files(tmp_path).items()
    lottery(tmp_path, *flags, "--overwrite", "--rounds", 1)
    assert sorted(p.name for p in tmp_path.glob("round-*")) == ["round-00.onnx", "round-01.onnx"]


def test_a_damaged_round_is_named(thinnet, arguments, lottery, tmp_path):
    lottery(tmp_path)
    damaged = tmp_path / "round-02.onnx"
    damaged.write_bytes(damaged.read_bytes()[:1000])
    assert str(damaged) in thinnet(*arguments(tmp_path, "--resume"), status=1).stderr


def test_wrong_calls(thinnet, arguments, lottery, tmp_path):
    ticket = lottery(tmp_path)[1]["ticket_path"]
    before = files(tmp_path)
    for words, call in {
        "never changes": arguments(tmp_path, "--overwrite", model=ticket),
        "leaves nothing": arguments(tmp_path / "x", "--rewind-step", 24),
        "at least one step": arguments(tmp_path / "x", "--steps", 0),
        "would replace": arguments(tmp_path, "--control", "reinit", "--tickets", tmp_path),
    }.items():
        assert words in thinnet(*call, status=2).stderr
    assert "nothing to prune" in thinnet(*arguments(tmp_path, "--exclude", "*"), status=1).stderr
    assert files(tmp_path) == before


def test_a_pruned_and_clustered_model_stays_so(thinnet, lottery, fresh, tmp_path):
    thin, clustered = tmp_path / "thin.onnx", tmp_path / "clustered.onnx"
    thinnet("prune", fresh, "--sparsity", 0.5, "--epochs", 0, "-o", thin)
    thinnet("cluster", thin, "--clusters", 8, "--epochs", 0, "-o", clustered)
    rounds = lottery(tmp_path / "out", "--control", "reinit", model=clustered)
    assert [r["remaining"] for r in rounds] == pytest.approx([0.5, 0.4, 0.32, 0.256], abs=1e-3)
    zeros = initializers(clustered)["fc1.weight"] == 0
    for result in (rounds[-1], rounds[-1]["winning"]):
        weights = initializers(result["path"])["fc1.weight"]
        assert not weights[zeros].any() and len(np.unique(weights)) <= 8
