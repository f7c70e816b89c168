"""Which columns of a table are the inputs and which is the label, from files and DataFrames."""

import json

import numpy as np
import pandas as pd
import pytest
from cli_support import save_graph
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import thinnet as tn

pytestmark = pytest.mark.filterwarnings("ignore:.*lack a value")
ONE_THREAD = tn.Context(threads=1)
ROWS = 60


def network(inputs, outputs):
    return tn.new(f"dense:{outputs}", [inputs], context=ONE_THREAD)


def loaded(data, model, **columns):
    dataset = tn.Dataset(data, context=ONE_THREAD, **columns)
    (batch,) = dataset.loader(model, batch=1000, shuffle=False)
    return batch[model.inputs[0].name], batch.get("@target")


def with_gaps(random, values, share):
    return pd.Series(values).mask(random.random(ROWS) < share)


def titanic(random):
    table = {
        "PassengerId": np.arange(1, ROWS + 1),
        "Survived": random.integers(0, 2, ROWS),
        "Pclass": random.integers(1, 4, ROWS),
        "Name": [f'Smith, Mrs. John (Ann "Annie" {i})' for i in range(ROWS)],
        "Sex": random.choice(["male", "female"], ROWS),
        "Age": with_gaps(random, random.integers(2, 140, ROWS) / 2, 0.2),
        "SibSp": random.integers(0, 4, ROWS),
        "Ticket": random.choice(["A/5 21171", "113803", "373450", "330877"], ROWS),
        "Fare": random.uniform(5, 90, ROWS).round(4),
        "Cabin": with_gaps(random, [f"C{i}" for i in range(ROWS)], 0.8),
        "Embarked": with_gaps(random, random.choice(list("SCQ"), ROWS), 0.05),
    }
    return pd.DataFrame(table), ["Pclass", "Age", "SibSp", "Fare"], "Survived", 2, ""


def penguins(random):
    lengths = with_gaps(random, random.uniform(30, 60, ROWS).round(1), 0.05)
    table = {
        "species": random.choice(["Adelie", "Chinstrap", "Gentoo"], ROWS),
        "island": random.choice(["Biscoe", "Dream"], ROWS),
        "bill_length_mm": lengths,
        "body_mass_g": (lengths * 100).round(),
        "sex": with_gaps(random, random.choice(["male", "female"], ROWS), 0.1),
        "year": random.integers(2007, 2010, ROWS),
    }
    return pd.DataFrame(table), ["bill_length_mm", "body_mass_g"], "species", 3, "NA"


def housing(random):
    table = {
        "longitude": random.uniform(-124, -114, ROWS).round(2),
        "total_bedrooms": with_gaps(random, random.integers(1, 3000, ROWS), 0.05),
        "median_income": random.uniform(0.5, 15, ROWS).round(4),
        "median_house_value": random.integers(150, 5000, ROWS) * 100.0,
        "ocean_proximity": random.choice(["<1H OCEAN", "INLAND", "NEAR BAY"], ROWS),
    }
    return pd.DataFrame(table), list(table)[:3], "median_house_value", 1, ""


@pytest.mark.parametrize("make", [titanic, penguins, housing])
def test_tables_as_they_are_downloaded(thinnet, tmp_path, make):
    random = np.random.default_rng(1)
    frame, inputs, label, outputs, gap = make(random)
    table, fresh, model = tmp_path / "table.csv", tmp_path / "fresh.onnx", tmp_path / "model.onnx"
    frame.to_csv(table, index=False, na_rep=gap)
    complete = frame[inputs].notna().all(axis=1).to_numpy()
    assert not complete.all()
    others = [name for name in frame if name not in [*inputs, label]]
    network(len(inputs), outputs).save(fresh)

    job = ("train", fresh, "--data", table, "--label", label, "--steps", 2, "-o", model)
    refusal = thinnet(*job, status=1).stderr
    texts = frame[others].select_dtypes(exclude="number")
    assert "--ignore" in refusal and all(f'"{name}"' in refusal for name in texts)
    thinnet(*job, *(word for name in others for word in ("--ignore", name)))

    trained = tn.load(model, context=ONE_THREAD)
    expected = trained(frame.loc[complete, inputs].to_numpy(np.float32))
    scored = thinnet.json("eval", model, "--data", table)
    assert (scored["samples"], scored["skipped"]) == (complete.sum(), (~complete).sum())
    shuffled = frame.assign(notes="checked")[random.permutation([*frame, "notes"])]
    shuffled.rename(columns=str.upper).to_csv(table)
    assert scored["labels"].split(",")[0] == f'the column "{label}"'
    renamed = {"labels": scored["labels"].replace(f'"{label}"', f'"{label.upper()}"')}
    assert thinnet.json("eval", model, "--data", table) == scored | renamed
    assert tn.evaluate(trained, shuffled).loss == pytest.approx(scored["loss"])

    shuffled.drop(columns=label).to_csv(table, index=False)
    done = thinnet("predict", model, table, "--json")
    rows = json.loads(done.stdout)["predictions"]
    assert [row["index"] for row in rows] == list(np.flatnonzero(complete))
    assert f"skipped {(~complete).sum()} of {ROWS} rows" in done.stderr
    for data in table, shuffled:
        predicted = tn.predict(trained, data)
        assert_allclose(predicted[complete], expected, rtol=1e-5)
        assert np.isnan(predicted[~complete]).all()


@pytest.mark.parametrize("make", [titanic, penguins, housing])
def test_a_frame_and_its_file_give_what_pandas_does(tmp_path, make):
    frame, inputs, label, outputs, gap = make(np.random.default_rng(2))
    frame.to_csv(tmp_path / "table.csv", index=False, na_rep=gap)
    expected = frame[[*inputs, label]].dropna()
    labels = expected[label] if outputs == 1 else pd.factorize(expected[label], sort=True)[0]
    ignore = [name for name in frame if name not in expected]
    for data in frame, tmp_path / "table.csv":
        x, y = loaded(data, network(len(inputs), outputs), label=label, ignore=ignore)
        assert_array_equal(x, expected[inputs].to_numpy(np.float32))
        assert_array_equal(y, labels)


def test_a_frame_beside_its_labels_goes_by_name():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 3)), columns=list("abc"))
    y, model = (x.a > x.c).to_numpy(np.int64), network(3, 2)
    tn.Trainer(model, tn.Adam(0.1)).fit((x, y), steps=60)
    score = tn.evaluate(model, (x, y))
    assert score.accuracy > 0.9
    assert tn.evaluate(model, (x[["c", "b", "a"]], y)) == score
    assert tn.evaluate(model, (x.to_numpy(), y)) == score
    assert_array_equal(model(x[["c", "b", "a"]]), model(x.to_numpy()))
    with pytest.raises(tn.MismatchError, match='no column "b", which the model takes'):
        tn.evaluate(model, (x.rename(columns={"b": "d"}), y))


def test_a_series_of_words_is_stored_as_the_label():
    frame, inputs, label, outputs, _ = penguins(np.random.default_rng(3))
    model = network(len(inputs), outputs)
    tn.Trainer(model).fit((frame[inputs].astype(object), frame[label]), steps=1)
    loader = tn.Dataset(frame, context=ONE_THREAD).loader(model, batch=ROWS, shuffle=False)
    assert loader.label == label
    expected = pd.factorize(frame.dropna(subset=inputs)[label], sort=True)[0]
    assert_array_equal(next(iter(loader))["@target"], expected)


@pytest.mark.parametrize(
    "order, label",
    [
        ("age fare sex", "sex"),
        ("sex age fare", "sex"),
        ("age sex fare", None),
        ("sex age survived", None),
        ("survived sex age", None),
    ],
)
def test_words_are_the_label_unless_they_may_be_an_input(order, label):
    table = {"age": [3, 40, 21], "fare": [7.5, 1, 0], "sex": list("mfm"), "survived": [1, 0, 0]}
    dataset = tn.Dataset(pd.DataFrame(table)[order.split()], context=ONE_THREAD)
    if label:
        assert dataset.loader(network(2, 2)).label == label
        return
    with pytest.raises(tn.MismatchError, match=r'could be column "sex" or .*--label'):
        dataset.loader(network(2, 2))


@pytest.mark.parametrize(
    "header, inputs, label",
    [
        ("a,b,c,d", 3, 3),
        ("a,Target,c,d", 3, 1),
        ("y,x1,x2,x3", 3, 0),
        ("x,z,w,y", 3, 3),
        ("label,x,y,z", 3, 0),
        ("a,b,c,d", 4, None),
        ("x,y,z,w", 4, None),
        ("x,y,z,price", 3, '"y" or column "price"; name it with --label'),
        ("y,x,depth,price", 3, '"y" or column "price"'),
        ("class,b,c,target", 3, '"class" or column "target"'),
        ("a,b,c,d", 2, 'samples of .2., and with column "d" as the label the table has 3 inputs'),
        ("price,b,c,ID", 3, "the last column is an id"),
        ("a,b,c,label", 4, "has 3 inputs"),
    ],
)
def test_the_label_is_found_or_asked_for(tmp_path, header, inputs, label):
    cells = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)
    np.savetxt(tmp_path / "t.csv", cells, delimiter=",", header=header, comments="")
    if isinstance(label, str):
        with pytest.raises(tn.MismatchError, match=label):
            loaded(tmp_path / "t.csv", network(inputs, 1))
        return
    x, y = loaded(tmp_path / "t.csv", network(inputs, 1))
    assert_array_equal(x, cells if label is None else np.delete(cells, label, 1))
    assert y is None if label is None else (y == cells[:, label]).all()


@pytest.mark.parametrize(
    "last, message",
    [([0] * 12, "column 3 .* is constant"), ([0] * 11 + [1], "could be column 0 .* or column 3")],
)
def test_digits_with_the_label_first_and_no_header(tmp_path, last, message):
    cells = np.column_stack([np.arange(12) % 3, np.arange(24).reshape(12, 2), last])
    table, model = tmp_path / "t.csv", network(3, 3)
    np.savetxt(table, cells, "%d", ",")
    with pytest.raises(tn.MismatchError, match=message):
        loaded(table, model)
    tn.Trainer(model).fit(tn.Dataset(table, label=0, context=ONE_THREAD), steps=1)
    assert_array_equal(np.column_stack(loaded(table, model)[::-1]), cells)
    assert_allclose(tn.predict(model, [table]), model(cells[:, 1:]), rtol=1e-5)


def test_one_class_can_be_scored_but_not_learned(tmp_path):
    (tmp_path / "t.csv").write_text("a,label\n1,1\n2,1\n")
    with pytest.raises(tn.MismatchError, match='"label", is constant'):
        loaded(tmp_path / "t.csv", network(1, 2))
    dataset = tn.Dataset(test=tmp_path / "t.csv", context=ONE_THREAD)
    assert tn.evaluate(network(1, 2), dataset).samples == 2


@pytest.mark.parametrize("cell", ["#DIV/0!", "about 5", "unknown"])
@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("ignore", [None, "price"])
def test_a_bad_first_cell_does_not_shift_the_inputs(tmp_path, cell, rows, ignore):
    (tmp_path / "t.csv").write_text(f"a,b,price\n{cell},2,3\n" + "4,5,6\n" * rows)
    with pytest.raises(tn.FormatError, match=f'line 2, column "a": "{cell}" is not a number'):
        tn.predict(network(2, 1), [tmp_path / "t.csv"], ignore=ignore)


def test_the_columns_that_the_first_release_stored(tmp_path):
    model = network(2, 1)
    model.set_metadata("thinnet.columns", '{"version":1,"names":["a","b"]}')
    (tmp_path / "t.csv").write_text("b,price,a\n1,2.5,3\n4,5.5,6\n")
    x, y = loaded(tmp_path / "t.csv", model)
    assert (x.tolist(), y.tolist()) == ([[3, 1], [6, 4]], [2.5, 5.5])


def test_a_competitions_test_file_is_not_scored_on(tmp_path):
    (tmp_path / "train.csv").write_text("a,Survived,b\n1,0,2\n3,1,4\n")
    (tmp_path / "test.csv").write_text("a,b\n5,6\n")
    dataset = tn.Dataset(tmp_path, label="Survived", context=ONE_THREAD)
    assert tn.evaluate(network(2, 2), dataset).samples == 2
    assert len(tn.predict(network(2, 2), tmp_path)) == 1


def test_a_column_for_each_input(tmp_path):
    nodes = [helper.make_node("Sub", ["age", "fare"], ["y"])]
    ports = {"age": ["n", 1], "fare": ["n", 1]}
    model = tn.load(save_graph(tmp_path / "m.onnx", nodes, ports, {"y": ["n", 1]}))
    (tmp_path / "t.csv").write_text("fare,name,age\n1,Ann,30\n2,Bo,50\n")
    assert tn.predict(model, tmp_path / "t.csv").tolist() == [[29], [48]]
    frame = pd.read_csv(tmp_path / "t.csv")
    for data in frame, (frame, np.zeros(2)), (frame[["age"]], frame[["fare"]]):
        assert tn.predict(model, data).tolist() == [[29], [48]]


@pytest.mark.parametrize(
    "columns, message",
    [
        ({"ignore": "d"}, 'no column "d" to ignore; there are "a", "b", "c"'),
        ({"label": "d"}, 'no column "d" for the label'),
        ({"label": "c", "ignore": 2}, "cannot be the label and be ignored"),
    ],
)
def test_names_that_cannot_be_followed(tmp_path, columns, message):
    (tmp_path / "t.csv").write_text("a,b,c\n1,2,0\n3,4,1\n")
    with pytest.raises(tn.Error, match=message):
        loaded(tmp_path / "t.csv", network(2, 2), **columns)


@pytest.mark.parametrize("labels", ["0 1 0", "cat dog cat"])
def test_a_classifier_is_no_autoencoder_where_its_label_is_missing(thinnet, tmp_path, labels):
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [6, 5, 4], "kind": labels.split()})
    table, model = tmp_path / "t.csv", tmp_path / "m.onnx"
    frame.to_csv(table, index=False)
    network(2, 2).save(model)
    thinnet("train", model, "--data", table, "--steps", 1, "-o", tmp_path / "trained.onnx")
    frame[["a", "b"]].to_csv(table, index=False)
    refusal = thinnet("eval", tmp_path / "trained.onnx", "--data", table, status=1)
    assert "no labels" in refusal.stderr
