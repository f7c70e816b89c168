"""CSV as Python's csv module, spreadsheets and people write it."""

import csv
import gzip
import io

import numpy as np
import pytest
from binding import TARGET, ThinnetError, lib
from loading import TEST, Dataset, Loader, ports
from numpy.testing import assert_array_equal

HEADER = ["länge", "mass, in g", 'the "rest"', "label"]
INPUTS = [[1.5, -2.25, 1234.5], [0.125, 3e-07, 7], [4.125, 0, -8.5], [1e20, 5, 6]]
WORDS = ["zébu", "ant; red", "zébu", 'a "bee"\nqueen']
BODY = [[*row, word] for row, word in zip(INPUTS, WORDS, strict=True)]
ROWS = [HEADER, *BODY]


def written(rows=ROWS, encoding="utf-8", **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue().encode(encoding)


def respelled(spell):
    return [HEADER, *([*map(spell, row[:3]), row[3]] for row in BODY)]


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "plain": written(),
    "semicolons": written(delimiter=";"),
    "tabs": written(delimiter="\t"),
    "bars": written(delimiter="|"),
    "spaces": written(delimiter=" "),
    "decimal commas": written(respelled(german), delimiter=";"),
    "quoted decimal commas": written(respelled(german)),
    "thousands": written(respelled("{:,}".format)),
    "padded": written(respelled(" {} ".format)),
    "lf": written(lineterminator="\n"),
    "cr": written(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "no last line end": written().rstrip(),
    "excel's hint": b"sep=;\r\n" + written(delimiter=";"),
    "titles": written([["Survey of 2024"], ["Exported", 5], [], *ROWS]),
    "padded titles": written([["Survey", "", "", ""], [""] * 4, *ROWS, [""] * 4]),
    "a year for a title": written([[2024], ["Rows", 4, 2], *ROWS]),
    "a title as wide as the table": written([["Ants", "bees", "and", "zebus"], *ROWS]),
    "blank rows": written([row for each in ROWS for row in (each, [])]),
    "margins": written([["", *row, ""] for row in ROWS]),
    "no header": written(BODY),
    "numbered header": written([["", 0, 1, 2, 3], *([i, *row] for i, row in enumerate(BODY))]),
    "index": written([["", *HEADER], *([i, *row] for i, row in enumerate(BODY))]),
    "label first": written([[row[3], *row[:3]] for row in ROWS]),
    "words first, no header": written([[row[3], *row[:3]] for row in BODY]),
    "units": written([HEADER, ["cm", "g", "-", "-"], *BODY]),
    "units of dashes": written([HEADER, ["-"] * 4, *BODY]),
    "units of dashes and gaps": written([HEADER, ["", "-", "-", ""], *BODY]),
    "footnotes": written([*ROWS, ["Total", 2.75], [], ["Source: a survey"], ["```"]]),
    "remarks": written([[*HEADER, "Remarks"], *([*row, "checked"] for row in BODY)]),
    "groups": written([["body", "body", "other", "other"], *ROWS]),
    "money": written(respelled("${:,}".format)),
    "euros": written(respelled(lambda number: german(number) + " €"), delimiter=";"),
    "totals": written([*ROWS, ["Total", 2.75, 1239]]),
    "r's row names": written([HEADER, *([f"r{i}", *row] for i, row in enumerate(BODY))]),
    "gzip": gzip.compress(written()),
} | {
    encoding: written(encoding=encoding)
    for encoding in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
}


def read(tmp_path, contents, columns, width=10, **fields):
    (tmp_path / "table.csv").write_bytes(contents)
    dataset = Dataset(tmp_path / "table.csv", **fields)
    return *dataset.load(ports([columns], width)), dataset.classes()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(tmp_path, form):
    inputs, labels, classes = read(tmp_path, FORMS[form], 3, 3)
    assert_array_equal(inputs, np.float32(INPUTS))
    assert classes == sorted(set(WORDS))
    assert [classes[label] for label in labels] == WORDS


def test_numbers_read_back_exactly(tmp_path):
    random = np.random.default_rng(0)
    table = random.normal(size=(200, 6)) * 10.0 ** random.integers(-30, 30, (200, 6))
    np.savetxt(tmp_path / "numpy.txt", table, header="a b c d e f")
    for contents in [written(table.tolist()), (tmp_path / "numpy.txt").read_bytes()]:
        inputs, targets, _ = read(tmp_path, contents, 5, 1)
        assert_array_equal(np.column_stack([inputs, targets]), np.float32(table), strict=True)


def test_a_long_line_counts_once(tmp_path):
    row = b"1.25," * 30_000
    with pytest.raises(ThinnetError, match="line 3, column 30000"):
        read(tmp_path, row + b"0\r\n" + row + b"1\r\n" + row + b"1x\r\n", 30_000)


def test_a_row_of_units_does_not_hide_the_label(tmp_path):
    inputs, labels, _ = read(tmp_path, b"label,a,b\ncode,cm,kg\n1,5,0\n0,6,1\n", 2)
    assert (inputs.tolist(), labels.tolist()) == ([[5, 0], [6, 1]], [1, 0])


@pytest.mark.parametrize("contents", ["x\n5\n6\n", "Title\nx\n5\n6\n", ",x\n0,5\n1,6\n"])
def test_a_single_column_to_predict_on(tmp_path, contents):
    (tmp_path / "table.csv").write_text(contents)
    inputs, _ = Dataset(inputs=[tmp_path / "table.csv"]).load(ports([1]), split=TEST)
    assert inputs.tolist() == [[5], [6]]


@pytest.mark.parametrize("heading", ["kind", "label"])
def test_a_class_may_be_called_target(tmp_path, heading):
    contents = f"a,b,{heading}\n7,2,target\n0,4,target\n5,6,other\n".encode()
    assert read(tmp_path, contents, 2, 2)[1].tolist() == [1, 1, 0]


@pytest.mark.parametrize("seed", range(25))
def test_incomplete_rows_are_skipped_and_counted(tmp_path, seed):
    random = np.random.default_rng(seed)
    cells = np.column_stack([random.integers(-99, 99, (30, 3)) / 4, np.arange(30) % 3])
    gaps = random.random(cells.shape) < 0.12
    spelled = np.where(
        gaps, random.choice(["", "NA", "?", "nan", "n/a"], gaps.shape), cells.astype(str)
    )
    (tmp_path / "t.csv").write_bytes(written([HEADER] * (seed % 2) + spelled.tolist()))
    dataset = Dataset(tmp_path / "t.csv", label_column="3")
    for _ in range(2):
        loader = Loader(dataset, ports([3], 3), batch=4)
        epoch = loader.epoch()
        assert_array_equal(np.column_stack([epoch["input"], epoch[TARGET]]), cells[~gaps.any(1)])
        assert lib.tn_loader_skipped_count(loader.handle) == gaps.any(1).sum()
    (message,) = dataset.context.messages
    assert f"skipped {gaps.any(1).sum()} of 30 rows" in message


@pytest.mark.parametrize("width, labels", [(2, [0, 1]), (10, [0, 1]), (3, [1, 0, 2])])
def test_none_is_a_class_if_the_model_has_a_score_for_it(tmp_path, width, labels):
    contents = b"a,disorder\n1,apnea\n2,None\n3,insomnia\n"
    assert read(tmp_path, contents, 1, width)[1].tolist() == labels


def test_a_word_that_is_typed_wrong_is_shown(tmp_path):
    contents = b"a,kind\n1,setosa\n2,iris\n3,setsoa\n4,iris\n5,setosa\n"
    with pytest.raises(ThinnetError, match='line 4, column "kind": "setsoa" is the rarest'):
        read(tmp_path, contents, 1, 2)


@pytest.mark.parametrize("column", ["Kind", "1"])
def test_the_label_column_by_name_or_number(tmp_path, column):
    inputs, labels, _ = read(tmp_path, b"a,Kind,b\n5,1,TRUE\n6,2.0,false\n", 2, label_column=column)
    assert inputs.tolist() == [[5, 1], [6, 0]]
    assert_array_equal(labels, np.int64([1, 2]), strict=True)


@pytest.mark.parametrize(
    "contents, message",
    [
        (b"a,b,label\n1,,0\n3,,1\n", 'every row .* lacks a value, as at line 2, column "b"'),
        (b"a,b,label\n#DIV/0!,2,0\n3,4,1\n", 'line 2, column "a": "#DIV/0!" is not a number'),
        (b"#REF!,2,0\n3,4,1\n", 'line 1, column 0 .from 0.: "#REF!" is not a number'),
        (b"a,b,label\n1,2,0\n3,4,12\n", 'line 3, column "label": the label 12 is out of range'),
        (b"a,b,label\n1,2,0\n1,2,1\n3,4,1x\n", 'line 4, column "label": "1x" is not a number'),
        (b"a,b,label\n1,red,0\n", '"red" is not a number'),
        (b"a,b,label\n1,01.02.2024,0\n", '"01.02.2024" is not a number'),
        (b"a,b,label\n1,2,0\n1,2,0\n3,4,5,6\n", "line 4 has 4 cells"),
        (b'a,b,label\n1,"1,234",0\n', "may mark decimals or thousands"),
        (b"a,b,label\n1,1e99,0\n", "too large"),
        (b'a,b,label\n1,2,0\n1,"2,0\n', "never closed"),
        (b"a,b,label\n", "no rows of numbers"),
        (b"\x89HDF\r\n\x1a\n\0\0\0\0", "not IDX, .npy, .npz or CSV"),
        (b"a,b,label\n1,2,c\0t\n", "line 2 has a NUL byte"),
        (b"a,b,kind\n1,2,cat\n3,4,cat\n", 'column "kind", is constant'),
        (b"", "empty"),
    ],
)
def test_refusals_name_the_place(tmp_path, contents, message):
    with pytest.raises(ThinnetError, match=f"table.csv: .*{message}"):
        read(tmp_path, contents, 2)


@pytest.mark.parametrize(
    "contents, message",
    [
        ("0,1,2\n5,6,1\n", "line 1 as a sample, not a header"),
        ("0,1,2,3\n5,6,7,1\n", "line 1 as the header"),
    ],
)
def test_doubtful_readings_are_named(tmp_path, contents, message):
    (tmp_path / "table.csv").write_text(contents)
    assert any(message in said for said in Dataset(tmp_path / "table.csv").context.messages)


def test_pandas_numbers_above_fractions_are_a_header(tmp_path):
    (tmp_path / "table.csv").write_text("0,1,2\n0.5,6,1\n7,8,0\n")
    dataset = Dataset(tmp_path / "table.csv")
    assert dataset.counts() == [2, 0, 0] and not dataset.context.messages


@pytest.mark.parametrize("odd", ["S\u00c9TOSA", "se\u0301tosa", "s\u00e9tosa.", "\uff53\u00e9tosa"])
@pytest.mark.parametrize("width", [1, 2, 10])
def test_spellings_of_a_word_are_one_class(tmp_path, odd, width):
    rows = [["a", "kind"], [1, odd], [2, "s\u00e9tosa"], [3, "iris"], [4, "s\u00e9tosa"]]
    _, labels, classes = read(tmp_path, written(rows), 1, width)
    assert (labels.tolist(), classes) == ([1, 1, 0, 1], ["iris", "s\u00e9tosa"])


@pytest.mark.parametrize(
    "words, width", [(["AA", "Aa", "aa"], 3), (["A", "a", "\u00c9", "\u00e9"], 9)]
)
def test_case_may_tell_classes_apart(tmp_path, words, width):
    rows = [["a", "kind"], *([5, word] for word in words)]
    assert read(tmp_path, written(rows), 1, width)[1].tolist() == list(range(len(words)))


def test_letters_and_a_plain_table_are_not_doubtful(tmp_path):
    (tmp_path / "table.csv").write_text("a,b,label\n1,2,a\n3,4,A\n")
    assert not Dataset(tmp_path / "table.csv").context.messages


def test_splits_share_classes_and_columns(tmp_path):
    (tmp_path / "train.csv").write_text("a,b,class\n1,2,cat\n3,4,dog\n")
    (tmp_path / "test.csv").write_text("a,b,class\n5,6,dog\n")
    assert list(Dataset(tmp_path).load(ports([2], 2), split=TEST)[1]) == [1]
    (tmp_path / "test.csv").write_text("b,a,class\n5,6,dog\n")
    assert Dataset(tmp_path).load(ports([2], 2), split=TEST)[0].tolist() == [[6, 5]]
    (tmp_path / "test.csv").write_text("b,c,class\n5,6,dog\n")
    with pytest.raises(ThinnetError, match=r'test\.csv: there is no column "a"'):
        Dataset(tmp_path).load(ports([2], 2))
