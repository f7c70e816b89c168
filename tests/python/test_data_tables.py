"""CSV as Python's csv module, spreadsheets and people write it."""

import csv
import gzip
import io

import numpy as np
import pytest
from binding import ThinnetError
from loading import TEST, Dataset, ports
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
    with pytest.raises(ThinnetError, match="line 3, column 30001"):
        read(tmp_path, (row + b"0\r\n") * 2 + row + b"NA\r\n", 30_000)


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


@pytest.mark.parametrize("column", ["Kind", "1"])
def test_the_label_column_by_name_or_number(tmp_path, column):
    inputs, labels, _ = read(tmp_path, b"a,Kind,b\n5,1,TRUE\n6,2.0,false\n", 2, label_column=column)
    assert inputs.tolist() == [[5, 1], [6, 0]]
    assert_array_equal(labels, np.int64([1, 2]), strict=True)


@pytest.mark.parametrize(
    "contents, message",
    [
        (b"a,b,label\n1,2,0\n3,,1\n", 'line 3, column "b": the cell is empty'),
        (b"a,b,label\n1,2,0\n3,4\n", 'line 3, column "label": the cell is empty'),
        (b"1,,0\n3,4,1\n5,6,1\n", "column 2: the column is empty at line 1"),
        (b"a,b,label\n1,NA,0\n3,4,1\n", 'line 2, column "b": "NA" is not a finite number'),
        (b"a,b,kind\nNA,NA,cat\n3,4,dog\n", 'line 2, column "a": "NA" is not a finite number'),
        (b"a,b,kind\n,,cat\n3,4,dog\n", 'line 2, column "a": the cell is empty'),
        (b"label,a,b\ncat,,\ndog,3,4\n", 'line 2, column "a": the cell is empty'),
        (b"a,b,label\n1,cat\n3,4,dog\n", 'line 2, column "label": the cell is empty'),
        (b"NaN,NaN,cat\n3,4,dog\n", 'line 1, column 1: "NaN" is not a finite number'),
        (b"a,b,label\n1,2,0\n3,4,NaN\n", 'line 3, column "label": "NaN"'),
        (b"a,b,label\n1,2,0\n1,2,1\n3,4,1x\n", 'line 4, column "label": "1x" is not a number'),
        (b"a,b,label\n1,red,0\n", '"red" is not a number'),
        (b"a,b,label\n1,01.02.2024,0\n", '"01.02.2024" is not a number'),
        (b"a,b,label\n1,2,0\n1,2,0\n3,4,5,6\n", "line 4 has 4 cells"),
        (b'a,b,label\n1,"1,234",0\n', "may mark decimals or thousands"),
        (b"a,b,label\n1,1e99,0\n", "too large"),
        (b'a,b,label\n1,2,0\n1,"2,0\n', "never closed"),
        (b"a,b,label\n", "no rows of numbers"),
        (b"\x89HDF\r\n\x1a\n\0\0\0\0", "not IDX, .npy, .npz or CSV"),
        (b"", "empty"),
    ],
)
def test_refusals_name_the_place(tmp_path, contents, message):
    with pytest.raises(ThinnetError, match=f"table.csv: .*{message}"):
        read(tmp_path, contents, 2)


@pytest.mark.parametrize(
    "contents, message",
    [
        ("a,b,label\n1,2,cat\n3,4,NA\n5,6,dog\n", '"NA" counts as a class'),
        ("400,410,kind\n" + "1,2,cat\n" * 9, 'line 1 counts as the one sample of "kind"'),
        ("7,2,target\n3,4,other\n5,6,target\n", 'line 1 counts as the header, though "target"'),
        ("n,a,label\n" + "".join(f"{i},5,0\n" for i in range(10)), "column 1 only counts the rows"),
        ("".join(f"5,{i},0\n" for i in range(1, 11)), "column 2 only counts the rows"),
        ("0,1,2\n5,6,1\n", "line 1 as a sample, not a header"),
        ("0,1,2,3\n5,6,7,1\n", "line 1 as the header"),
    ],
)
def test_doubtful_readings_are_named(tmp_path, contents, message):
    (tmp_path / "table.csv").write_text(contents)
    assert any(message in said for said in Dataset(tmp_path / "table.csv").context.messages)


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
    with pytest.raises(ThinnetError, match=r'column "a" where .* has "b"'):
        Dataset(tmp_path)
