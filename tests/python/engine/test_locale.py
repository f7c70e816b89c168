"""A host program's locale changes nothing that the library reads, writes or says."""

import json
import locale
import subprocess
from contextlib import contextmanager, nullcontext

import pytest
from cli_support import blobs

import thinnet as tn

NAME = "tr_TR.ISO-8859-9"  # It has a decimal comma, and a capital I that is no i.


@pytest.fixture
def turkish(tmp_path, monkeypatch):
    command = ["localedef", "-i", "tr_TR", "-f", "ISO-8859-9", tmp_path / NAME]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("the sources of locales are absent")
    monkeypatch.setenv("LOCPATH", str(tmp_path))

    @contextmanager
    def entered():
        usual = locale.setlocale(locale.LC_ALL)
        locale.setlocale(locale.LC_ALL, NAME)
        try:
            yield
            assert locale.localeconv()["decimal_point"] == ","
        finally:
            locale.setlocale(locale.LC_ALL, usual)

    return entered


def whole_job(folder, setting):
    """Gives each file that is written, and a message."""
    folder.mkdir()
    x, y = blobs(64)
    rows = [",".join([str(i), *map(str, x[i]), "aIbi"[y[i]]]) for i in range(len(x))]
    table = folder / "table.csv"
    table.write_text("\n".join(["ID," + ",".join(f"x{i}" for i in range(40)) + ",LABEL", *rows]))
    with setting():
        layers = "dense:32:l2=0.0015,relu,dropout:0.25,dense:4"
        model = tn.new(layers, [40], context=tn.Context(threads=1))
        model.set_preprocess(scale=0.5, mean=0.25, std=1.5)
        tn.Lottery(model, rate=0.25).next(table, steps=2, folder=folder)
        tn.Trainer(model, log_dir=folder / "logs").fit(table, steps=2)
        trainer = tn.Trainer(model, tn.Adam(0.015))  # Logs would put the time in its checkpoint.
        trainer.prune(0.55)
        trainer.fit(table, steps=6)
        trainer.save_checkpoint(folder / "run.checkpoint")
        tn.quantize(model, table, activation_bits=6)
        tn.save_encodings(model, folder / "ranges.encodings")
        model.save(folder / "packed.onnx", packed=True)
        model.save(folder / "integers.onnx")
        again = tn.load(folder / "integers.onnx", context=model.context)
        tn.quantize(again, load_encodings=folder / "ranges.encodings")
        again.save(folder / "again.onnx", simulation=True)
        with pytest.raises(tn.ArgumentError) as refusal:
            tn.prune(model, 1.5)
    lines = (folder / "logs" / "scalars.jsonl").read_text().splitlines()
    logged = [(row["tag"], row["value"]) for row in map(json.loads, lines)]
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    return files, logged, str(refusal.value)


def test_a_whole_job_gives_the_same_bytes(turkish, tmp_path):
    plain = whole_job(tmp_path / "plain", nullcontext)
    assert len(plain[0]) >= 7 and plain[1] and "1.5" in plain[2]
    files, *rest = whole_job(tmp_path / "other", turkish)
    assert [name for name in plain[0] if files[name] != plain[0][name]] == []
    assert rest == list(plain[1:])
