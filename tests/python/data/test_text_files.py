"""Text in files and in lists, through the tokenizer."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx_files import parse
from text_models import POSITIONS, WORDS, alone, save_decoder, save_encoder, save_tokenizer

import thinnet as tn

TEXTS = ["good w1 w2", "bad , café", '" w3 good', "total", 'w4 " bad " w5']
SECONDS = ["w6 w7", "good", "w8 , w9", "bad w1", "w2"]
LABELS = [1, 0, 1, 0, 0]


def ids_of(text, second=None):
    words = ["[CLS]", *text.split(), "[SEP]", *([*second.split(), "[SEP]"] if second else [])]
    return [WORDS.index(word) for word in words]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "onnx").mkdir()
    save_tokenizer(tmp_path / "tokenizer.json")
    return tn.load(save_encoder(tmp_path / "onnx/model.onnx"))


def read(model, source, **options):
    (batch,) = tn.Dataset(source, model=model, **options).loader(model, shuffle=False)
    rows = zip(batch["input_ids"], batch["attention_mask"], strict=True)
    labels = batch["@target"].tolist() if "@target" in batch else None
    return [ids[mask == 1].tolist() for ids, mask in rows], labels


def table(columns, **options):
    return pd.DataFrame(columns).to_csv(**{"index": False} | options)


def unquoted(*columns):
    return "".join("\t".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


NAMES = ["pos" if label else "neg" for label in LABELS]
OBJECTS = [{"id": i, "text": TEXTS[i], "url": "a b", "label": y} for i, y in enumerate(LABELS)]
FILES = {
    "lines.txt": ("\n\n".join(TEXTS), False, False),
    "tabs.txt": (unquoted(TEXTS, LABELS), False, True),
    "glue.tsv": ("sentence\tlabel\n" + unquoted(TEXTS, LABELS), False, True),
    "quoted.tsv": (table({"text": TEXTS, "label": LABELS}, sep="\t"), False, True),
    "one.csv": (table({"text": TEXTS}), False, False),
    "unknown.csv": (table({"Satz": TEXTS, "Urteil": LABELS}, sep=";"), False, True),
    "index.csv": (table({"text": TEXTS, "label": NAMES}, index=True), False, True),
    "words.tsv": (unquoted(NAMES, TEXTS), False, True),
    "pairs.csv": (table({"a": TEXTS, "b": SECONDS, "c": LABELS}, header=False), True, True),
    "bare.csv": (table({"a": TEXTS, "b": SECONDS}, header=False), True, False),
    "answers.csv": (table({"context": SECONDS, "question": TEXTS, "title": TEXTS}), True, False),
    "hits.csv": (table({"query": TEXTS, "hit": SECONDS}), True, False),
    "objects.jsonl": ("\n".join(map(json.dumps, OBJECTS)), False, True),
    "array.json": (json.dumps(OBJECTS, indent=1), False, True),
    "commas.tsv": (table({"text": TEXTS, "label": LABELS}), False, True),
    "strings.jsonl": ("\n".join(map(json.dumps, TEXTS)), False, False),
}


@pytest.mark.parametrize("name", FILES)
def test_files_give_the_tokens_of_their_text(model, tmp_path, name):
    text, has_pairs, has_labels = FILES[name]
    seconds = SECONDS if has_pairs else [None] * len(TEXTS)
    expected = list(map(ids_of, TEXTS, seconds)), LABELS if has_labels else None
    windows = text.replace("\n", "\r\n")
    for contents in text.encode(), windows.encode("utf-8-sig"), windows.encode("utf-16"):
        (tmp_path / name).write_bytes(contents)
        assert read(model, tmp_path / name) == expected
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
    assert read(model, tmp_path / f"{name}.gz") == expected


def test_lists_and_frames_are_read_as_files_are(model):
    singles, pairs = list(map(ids_of, TEXTS)), list(map(ids_of, TEXTS, SECONDS))
    assert read(model, TEXTS) == (singles, None)
    assert read(model, (np.array(TEXTS), LABELS)) == (singles, LABELS)
    assert read(model, (list(zip(TEXTS, SECONDS, strict=True)), NAMES)) == (pairs, LABELS)
    assert read(model, pd.DataFrame({"label": LABELS, "text": TEXTS})) == (singles, LABELS)
    with pytest.raises(tn.FormatError, match="sample 1 is not a string"):
        read(model, ["good", None])


def test_pairs_have_their_types(model, tmp_path):
    rows = list(map(ids_of, TEXTS, SECONDS))
    firsts = [len(ids_of(text)) for text in TEXTS]
    types = [[0] * n + [1] * (len(row) - n) for row, n in zip(rows, firsts, strict=True)]
    expected = np.array(alone(tmp_path / "onnx/model.onnx", rows, types))
    pairs = list(zip(TEXTS, SECONDS, strict=True))
    np.testing.assert_allclose(tn.predict(model, pairs), expected, atol=1e-4)
    assert tn.evaluate(model, (pairs, LABELS)).accuracy == np.mean(expected.argmax(1) == LABELS)


def test_long_text_is_cut_to_the_table_of_positions(model):
    (row,), _ = read(model, ["good " * 99])
    assert row == ids_of("good " * (POSITIONS - 2))
    assert read(model, ["good " * 99], most_tokens=6)[0] == [ids_of("good " * 4)]
    assert tn.predict(model, ["good " * 99, ""]).shape == (2, 2)


def test_rows_without_text_are_skipped_but_keep_their_place_in_a_prediction(model, tmp_path):
    path = tmp_path / "d.csv"
    path.write_text("text,label\ngood w1,1\n,0\nbad w2,0\nw3 w4,\n")
    with pytest.warns(tn.ThinnetWarning, match="skipped 2 of 4 rows .* line 3"):
        assert read(model, path) == ([ids_of("good w1"), ids_of("bad w2")], [1, 0])
    assert len(tn.predict(model, path)) == 4


def test_a_language_model_reads_windows(tmp_path):
    save_tokenizer(tmp_path / "tokenizer.json", closes=False)
    model = tn.load(save_decoder(tmp_path / "model.onnx"))
    tokens = np.random.default_rng(0).integers(10, len(WORDS), 6000).tolist()
    lines = (" ".join(WORDS[i] for i in tokens[at : at + 7]) for at in range(0, len(tokens), 7))
    (tmp_path / "book.txt").write_text("\n".join(lines))
    loader = tn.Dataset(tmp_path / "book.txt", model=model).loader(model, shuffle=False)
    windows = np.concatenate([batch["input_ids"] for batch in loader])
    assert windows.tolist() == np.reshape(tokens, (-1, POSITIONS)).tolist()


def test_one_column_may_have_commas_without_quoting(model, tmp_path):
    texts = ["good , w1", "bad , w2", "w3 , w4"]
    (tmp_path / "d.csv").write_text("\n".join(["text", *texts]))
    assert read(model, tmp_path / "d.csv") == (list(map(ids_of, texts)), None)


def test_queries_that_repeat_are_no_labels(tmp_path):
    tokenizer = save_tokenizer(tmp_path / "words.json")
    model = tn.load(save_encoder(tmp_path / "m.onnx", "score"))
    (tmp_path / "d.tsv").write_text(unquoted(["w1 w2"] * 5, SECONDS))
    expected = [ids_of("w1 w2", second) for second in SECONDS]
    assert read(model, tmp_path / "d.tsv", tokenizer=tokenizer) == (expected, None)


def test_a_data_set_that_knows_no_model_says_so(model, tmp_path):
    (tmp_path / "d.tsv").write_text("sentence\tlabel\ngood w1\t1\nbad w2\t0\n")
    with pytest.raises(tn.Error, match="opened without the model or a tokenizer"):
        tn.evaluate(model, tn.Dataset(tmp_path / "d.tsv"))


def test_a_table_of_ids_is_no_text(tmp_path):
    graph = "(int64[N,3] ids) => (float[N,3,2] y) { y = Gather(table, ids) }"
    onnx.save(parse(graph, table=(9, 2)), tmp_path / "m.onnx")
    (tmp_path / "ids.csv").write_text("a,b,c\n1,2,3\n4,5,6\n")
    assert tn.predict(tn.load(tmp_path / "m.onnx"), tmp_path / "ids.csv").shape == (2, 3, 2)


def test_the_package_s_command_tokenizes_and_the_bare_program_says_so(thinnet, model, tmp_path):
    path, texts = tmp_path / "onnx/model.onnx", tmp_path / "d.txt"
    texts.write_text("\n".join(TEXTS))
    assert "python -m thinnet" in thinnet("predict", path, texts, status=1).stderr

    def run(*flags):
        command = sys.executable, "-m", "thinnet", "predict", path, texts, *flags
        paths = [str(Path(tn.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    moved = (tmp_path / "tokenizer.json").rename(tmp_path / "other.json")
    assert "--tokenizer" in run().stderr
    assert "does not work as a tokenizer.json" in run("--tokenizer", texts).stderr
    assert run("--tokenizer", moved, "-o", tmp_path / "out.npy").returncode == 0
    expected = alone(path, list(map(ids_of, TEXTS)))
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-4)
