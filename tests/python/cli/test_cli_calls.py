"""The help, and wrong calls. Flags are checked first, so no file need exist."""

import re

import pytest
from binding import ROOT

COMMANDS = (
    *("compress", "prune", "quantize", "cluster", "lottery", "train"),
    *("new", "eval", "predict", "inspect", "bench"),
)
PRUNE = "prune m.onnx -o out.onnx --data d --sparsity 0.5"


def test_version_and_help(thinnet):
    assert re.fullmatch(r"thinnet \d+\.\d+\.\d+\n", thinnet("--version").stdout)
    listing = thinnet("--help").stdout
    assert all(f"  {command} " in listing for command in COMMANDS)
    assert thinnet(status=2).stderr == listing


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_every_flag_of_the_help(thinnet, command):
    text = thinnet(command, "--help").stdout
    assert text == thinnet("help", command).stdout
    flags = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.M))
    assert flags >= {"--json", "--quiet", "--threads", "--seed", "--help"}
    assert flags <= set(re.findall(r"--[\w-]+", (ROOT / "docs" / "cli.md").read_text()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("prnue m.onnx", "did you mean prune?"),
        ("--json eval", "a command must come before"),
        ("eval --data d", "too few arguments"),
        ("eval m.onnx extra --data d", '"extra"'),
        ("eval m.onnx", "--data"),
        ("eval m.onnx --data", "--data needs a value"),
        ("eval m.onnx --data --json", "--data needs a value"),
        ("eval m.onnx --data d --json=1", "takes no value"),
        ("eval m.onnx --data d --epochs 1", "only of prune, quantize, cluster, lottery, train"),
        ("eval m.onnx --data d -x", "no flag -x"),
        ("predict m.onnx", "too few arguments"),
        ("predict m.onnx x.npy -o y.csv", ".npy or .npz"),
        ("train m.onnx --data d", "--output"),
        ("train m.onnx -o out.onnx", "needs --data"),
        ("train m.onnx -o out.onnx --test d", "needs --data"),
        ("prune m.onnx -o out.onnx --data d", "--sparsity"),
        (f"{PRUNE} --epoch 1", "did you mean --epochs?"),
        (f"{PRUNE} --weight_decay 1", "did you mean --weight-decay?"),
        (f"{PRUNE} -optimizer sgd", "did you mean --optimizer?"),
        (f"{PRUNE} --optimizer adm", "did you mean adam?"),
        (f"{PRUNE} --sparsity 1", "would leave no weights"),
        (f"{PRUNE} --sparsity 90", "0.9 for 90%"),
        (f"{PRUNE} --sparsity nan", "--sparsity"),
        (f"{PRUNE} --lr 0", "above 0"),
        (f"{PRUNE} --lr 1e-3x", "--lr"),
        (f"{PRUNE} --batch 0", "--batch"),
        (f"{PRUNE} --epochs -1", "--epochs"),
        (f"{PRUNE} --epochs 1.5", "--epochs"),
        (f"{PRUNE} --seed 99999999999999999999", "--seed"),
        (f"{PRUNE} --std 1,0,1", "--std"),
        (f"{PRUNE} --mean 1,,2", "--mean"),
        (f"{PRUNE} --input-shape 3x0x4", "--input-shape"),
        (f"{PRUNE} --input-shape 99999x99999x99999", "too large"),
        (f"{PRUNE} --loss hinge", "cross-entropy"),
        (f"{PRUNE} --initial-sparsity 0.6", "above --sparsity"),
        (f"{PRUNE} --begin-step 9 --end-step 3", "before --begin-step"),
        (f"{PRUNE} --optimizer adam --momentum 0.9", "--momentum has no effect"),
        (f"{PRUNE} --nesterov", "--nesterov has no effect"),
        (f"{PRUNE} --min-delta 0.1", "without --patience"),
        (f"{PRUNE} --decay-steps 5", "without --lr-schedule step"),
        (f"{PRUNE} --schedule constant --power 2", "--power has no effect"),
        (f"{PRUNE} --epochs 0 --lr 0.1", "--lr has no effect"),
        ("prune m.onnx -o out.onnx --sparsity 0.5 --epochs 0 --label y", "without data"),
        ("compress m.onnx -o out.onnx --data d", "--max-drop"),
        ("compress m.onnx -o out.onnx --max-drop 1", "needs --data"),
        ("compress m.onnx -o out.onnx --data d --max-drop 1 --goal sped", "did you mean speed?"),
        ("compress m.onnx -o out.onnx --data d --max-drop 1 --time-limit 0", "above 0"),
        ("bench m.onnx --optimizer adam", "without --train"),
        ("new -o out.onnx", "--arch"),
        ("new -o out.onnx --layers dense:3", "--input"),
        ("new -o out.onnx --arch small-cnn --layers dense:3", "do not go together"),
        ("new -o out.onnx --arch small-cnn --cut x", "without --from"),
        ("new -o out.onnx --arch vgg", "small-cnn"),
        ("new -o out.onnx --input 4 --layers dnese:3", "dnese"),
    ],
)
def test_wrong_call(thinnet, tmp_path, monkeypatch, call, message):
    monkeypatch.chdir(tmp_path)
    done = thinnet(*call.split(), status=2)
    assert message in done.stderr
    assert not done.stdout
    assert not list(tmp_path.iterdir())


def test_the_program_reads_every_flag():
    table = (ROOT / "cli" / "arguments" / "flags.c").read_text()
    others = "".join(f.read_text() for f in (ROOT / "cli").rglob("*.c") if f.name != "flags.c")
    assert set(re.findall(r"FLAG_\w+", table)) <= set(re.findall(r"FLAG_\w+", others))
