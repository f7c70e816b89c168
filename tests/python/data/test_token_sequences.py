"""Sequences of tokens from JSON Lines, their batches, and decoders."""

import json

import numpy as np
import pytest
from mpirun import PROGRAM, finish, launch, needs_mpi
from onnx_files import session
from text_models import (
    POSITIONS,
    VOCABULARY,
    WIDTH,
    alone,
    save_decoder,
    save_encoder,
    sequences,
    write_lines,
)

import thinnet as tn


def numbered(tmp_path, count, **encoder):
    """Each sample's label tells which it is."""
    model = tn.load(save_encoder(tmp_path / "m.onnx", "score", **encoder))
    rows = sequences(count)
    lines = [{"id": "x", "input_ids": row, "label": i + 0.5} for i, row in enumerate(rows)]
    return model, rows, tn.Dataset(write_lines(tmp_path / "d.jsonl", lines))


def order_of(batches):
    return [int(label) for batch in batches for label in batch["@target"]]


@pytest.mark.parametrize("mask", [True, False])
def test_an_epoch_has_each_sequence_once_with_little_padding(tmp_path, mask):
    model, rows, data = numbered(tmp_path, 1500, mask=mask)
    loader = data.loader(model, batch=16, seed=3)
    epochs = [list(loader) for _ in range(2)]
    assert order_of(epochs[0]) != order_of(epochs[1])
    for batches in epochs:
        assert len(batches) == len(loader)
        assert sorted(order_of(batches)) == list(range(len(rows)))
        for batch in batches:
            for at, ids in enumerate(batch["input_ids"]):
                row = rows[int(batch["@target"][at])]
                assert ids.tolist() == row + [0] * (len(ids) - len(row))
                assert not mask or batch["attention_mask"][at].tolist() == (ids > 0).tolist()
            assert not batch["token_type_ids"].any()
        fed = sum(batch["input_ids"].size for batch in batches)
        assert fed <= sum(map(len, rows)) * (1.06 if mask else 1)
    again = data.loader(model, batch=16, seed=3)
    again._seek(1, 7)
    assert order_of(again) == order_of(epochs[1][7:])


def test_the_first_samples_are_a_fair_draw(tmp_path):
    model, rows, data = numbered(tmp_path, 1500, mask=False)
    lengths, means = np.array([len(row) for row in rows]), []
    for seed in range(12):
        first = []
        for batch in data.loader(model, batch=16, seed=seed):
            first += order_of([batch])
            if len(first) >= 256:
                break
        means.append([lengths[first[:48]].mean(), lengths[first[:256]].mean()])
    error = np.array(means) - lengths.mean()
    assert abs(error[:, 0].mean()) < 2
    assert abs(error[:, 1]).max() < 4 * lengths.std() / 256**0.5


def test_held_out_samples_are_in_one_split(tmp_path):
    model, rows, data = numbered(tmp_path, 100)
    data.cut_validation(0.2)
    parts = [order_of(data.loader(model, split)) for split in ("train", "validation")]
    assert len(parts[1]) == 20
    assert sorted(parts[0] + parts[1]) == list(range(len(rows)))


def test_a_batch_has_a_bounded_number_of_tokens(tmp_path):
    model, _, data = numbered(tmp_path, 3000)
    sizes = [batch["input_ids"].size for batch in data.loader(model, batch=3000)]
    assert 3000 < max(sizes) <= 4096


@pytest.mark.parametrize("encoder", [{}, {"mask": False}, {"length": 20}, {"head": "tags"}])
def test_predict_keeps_the_order_and_the_answers(thinnet, tmp_path, encoder):
    rows = sequences(30)
    path = save_encoder(tmp_path / "m.onnx", **encoder)
    expected = alone(save_encoder(tmp_path / "open.onnx", **encoder | {"length": "L"}), rows)
    data = write_lines(tmp_path / "d.jsonl", rows)
    thinnet("predict", path, data, "-o", tmp_path / "out.npy")
    for found in np.load(tmp_path / "out.npy"), tn.predict(tn.load(path), data):
        for row, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(row[: len(wanted)], wanted, atol=1e-4)
            assert not row[len(wanted) :].any()


def test_labels_are_numbers_names_or_one_for_each_token(tmp_path):
    rows, random = sequences(60), np.random.default_rng(0)
    path = save_encoder(tmp_path / "m.onnx")
    labels = random.integers(0, 2, len(rows))
    expected = np.mean(np.argmax(alone(path, rows), 1) == labels)
    for names in [0, 1], ["bad", "good"]:
        lines = [{"input_ids": x, "label": names[y]} for x, y in zip(rows, labels, strict=True)]
        found = tn.evaluate(tn.load(path), write_lines(tmp_path / "d.jsonl", lines))
        assert found.accuracy == pytest.approx(expected)

    path = save_encoder(tmp_path / "m.onnx", "tags")
    tags = [[-100, *random.integers(0, 3, len(row) - 1).tolist()] for row in rows]
    hits = [s.argmax(1)[1:] == y[1:] for s, y in zip(alone(path, rows), tags, strict=True)]
    lines = [{"input_ids": x, "labels": y} for x, y in zip(rows, tags, strict=True)]
    found = tn.evaluate(tn.load(path), write_lines(tmp_path / "d.jsonl", lines))
    assert found.accuracy == pytest.approx(np.concatenate(hits).mean())


def test_a_folder_has_a_file_for_each_split(tmp_path):
    for name, count in ("train", 9), ("validation", 4), ("test", 2):
        write_lines(tmp_path / f"{name}.jsonl", sequences(count))
    data = tn.Dataset(tmp_path)
    assert [data.count(split) for split in ("train", "validation", "test")] == [9, 4, 2]


@pytest.mark.parametrize(
    ("line", "encoder", "message"),
    [
        ('{"input_ids": [4, 40]}', {}, "line 3: the model has no token 40"),
        ('{"input_ids": [4, -1]}', {}, "line 3: the model has no token -1"),
        ('{"input_ids": [4, 1.5]}', {}, "line 3: the model has no token 1.5"),
        ('{"input_ids": []}', {}, "line 3 has no tokens"),
        ('{"input_ids": [4, "a"]}', {}, 'line 3: "input_ids" holds something other'),
        ('{"ids": [4]}', {}, 'line 3: "input_ids" is missing'),
        ('{"input_ids": [4', {}, "line 3 is not a sample in JSON"),
        (
            json.dumps([4] * 25),
            {},
            f"line 3 has 25 tokens, and the model takes at most {POSITIONS}",
        ),
        (
            json.dumps([4] * 23),
            {"first_position": 2},
            "has 23 tokens, and the model takes at most 22",
        ),
        ("[4, 5]", {"length": 3, "mask": False}, "line 3 has 2 tokens, .* padding would change"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, encoder, message):
    model = tn.load(save_encoder(tmp_path / "m.onnx", **encoder))
    (tmp_path / "d.jsonl").write_text(f'{{"input_ids": [4, 5, 6]}}\r\n\r\n{line}\r\n')
    with pytest.raises(tn.Error, match=f"d.jsonl: .*{message}"):
        tn.predict(model, tmp_path / "d.jsonl")


def padded(rows, length=POSITIONS):
    ids = np.array([row + [0] * (length - len(row)) for row in rows])
    return {"input_ids": ids, "attention_mask": (ids > 0) * 1, "token_type_ids": 0 * ids}


@pytest.mark.parametrize("head", ["classes", "unmasked mean"])
def test_arrays_lose_their_padding_only_where_it_changes_nothing(tmp_path, head):
    path = save_encoder(tmp_path / "m.onnx", head)
    arrays = padded(sequences(40, longest=6))
    scores = session(str(path)).run(None, arrays)[0]
    labels = np.arange(len(scores)) % 2
    found = tn.evaluate(tn.load(path), arrays | {"y": labels})
    loss = np.log(np.exp(scores).sum(1)) - scores[np.arange(len(labels)), labels]
    assert found.loss == pytest.approx(loss.mean(), rel=1e-4)


def test_trimmed_arrays_train_as_their_sequences_do(tmp_path):
    rows, path, trained = sequences(40, longest=6), save_encoder(tmp_path / "m.onnx"), []
    labels = [row[0] % 2 for row in rows]
    lines = [{"input_ids": x, "label": y} for x, y in zip(rows, labels, strict=True)]
    for data in padded(rows) | {"y": np.array(labels)}, write_lines(tmp_path / "d.jsonl", lines):
        model = tn.load(path)
        tn.Trainer(model).fit(data, steps=3, progress=False)
        trained.append(tn.predict(model, padded(rows)))
    np.testing.assert_array_equal(*trained)


def test_arrays_that_look_padded_need_their_mask(tmp_path):
    model = tn.load(save_encoder(tmp_path / "m.onnx"))
    with pytest.raises(tn.MismatchError, match="looks like padding"):
        tn.predict(model, {"input_ids": padded(sequences(8))["input_ids"]})


def test_a_teacher_has_no_say_on_padding(tmp_path):
    teacher = tn.load(save_encoder(tmp_path / "t.onnx", "tags"))
    student = tn.load(save_encoder(tmp_path / "s.onnx", "tags", first_position=2))
    rows, loss = sequences(4, longest=6), tn.losses.Loss(teacher=teacher)
    losses = [tn.Trainer(student, loss=loss).forward(padded(rows, n)) for n in (6, 20)]
    assert losses[0] > 0.01
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.parametrize(
    ("head", "metric"),
    [("score", "snr"), ("tags", "accuracy"), ("spans", "accuracy"), ("hidden", "cosine")],
)
def test_each_kind_of_model_has_a_metric_without_labels(tmp_path, head, metric):
    original = tn.load(save_encoder(tmp_path / "a.onnx", head))
    other = tn.load(save_encoder(tmp_path / "b.onnx", head, first_position=1))
    data = write_lines(tmp_path / "d.jsonl", sequences(80))
    found = tn.compare(original, other, data).fidelity
    assert found.metric.endswith(metric)
    assert found.samples == 80
    assert found.drop > 1
    assert tn.compare(original, original, data).fidelity.drop == pytest.approx(0, abs=1e-6)


def test_calibration_sees_no_padding_of_a_loader_s(tmp_path):
    path, rows = save_encoder(tmp_path / "m.onnx", "hidden"), sequences(60)
    data, written = tn.Dataset(write_lines(tmp_path / "d.jsonl", rows)), []
    for unpadded in True, False:
        model = tn.load(path)
        loader = data.loader(model, batch=16, unpadded=unpadded)
        tn.quantize(model, loader, scheme="min_max", weight_bits=8, activation_bits=8)
        written.append(tn.predict(model, data))
    np.testing.assert_allclose(*written, atol=1e-5)


def labelled_file(tmp_path, count):
    lines = [{"input_ids": row, "label": row[0] % 2} for row in sequences(count)]
    return write_lines(tmp_path / "d.jsonl", lines)


def test_a_resumed_run_ends_as_a_whole_one_does(tmp_path):
    path, data, ends = (
        save_encoder(tmp_path / "m.onnx", mask=False),
        labelled_file(tmp_path, 60),
        [],
    )

    def stop(progress):
        if progress.step == 30:
            raise KeyboardInterrupt

    settings = dict(
        steps=45, batch=8, progress=False, checkpoint=tmp_path / "c", checkpoint_every=7
    )
    with pytest.raises(KeyboardInterrupt):
        tn.Trainer(tn.load(path)).fit(data, callbacks=[stop], **settings)
    for how in "resume", "overwrite":
        model = tn.load(path)
        tn.Trainer(model).fit(data, **settings, **{how: True})
        ends.append(tn.predict(model, data))
    np.testing.assert_array_equal(*ends)


@needs_mpi
def test_ranks_share_each_batch_of_sequences(thinnet, tmp_path):
    path, data = save_encoder(tmp_path / "m.onnx", mask=False), labelled_file(tmp_path, 60)
    flags = "train", path, "--data", data, "--epochs", 1, "--threads", 1, "-o"
    thinnet(*flags, tmp_path / "one.onnx", "--batch", 4)
    job = launch(
        [tmp_path / "a", tmp_path / "b"], PROGRAM, *flags, tmp_path / "two.onnx", "--batch", 2
    )
    _, errors = finish(job)
    assert job.returncode == 0, errors
    before, one, two = (
        tn.predict(tn.load(tmp_path / f"{x}.onnx"), data) for x in ("m", "one", "two")
    )
    assert abs(one - two).max() < abs(one - before).max() / 100


def test_a_language_model_s_long_sequences_become_windows(tmp_path):
    model, row = tn.load(save_decoder(tmp_path / "m.onnx")), list(range(40)) + list(range(20))
    data = tn.Dataset(write_lines(tmp_path / "d.jsonl", [row, [5, 6]]), model=model)
    batches = data.loader(model, shuffle=False, unpadded=True)
    found = [ids.tolist() for batch in batches for ids in batch["input_ids"]]
    assert found == [row[:24], row[24:48], row[48:], [5, 6]]


def test_ratings_on_another_scale_are_left_unread(tmp_path):
    path = save_encoder(tmp_path / "m.onnx", "score", trained=True)
    rows = sequences(80)
    for offset, labelled in (0, True), (50, False):
        ratings = [
            float(score[0]) + offset + i % 2 / 9 for i, score in enumerate(alone(path, rows))
        ]
        lines = [{"input_ids": x, "score": y} for x, y in zip(rows, ratings, strict=True)]
        data = write_lines(tmp_path / "d.jsonl", lines)
        assert tn.compare(tn.load(path), tn.load(path), data).fidelity.labelled == labelled


def decode_stepwise(path, row):
    runtime, logits = session(str(path)), []
    names = [port.name for port in runtime.get_inputs()]
    cache = [np.zeros((1, 1, 0, WIDTH), np.float32)] * 2
    for at, token in enumerate(row):
        given = np.array([[token]]), np.ones((1, at + 1), np.int64), np.array([[at]]), *cache
        step, *cache = runtime.run(None, dict(zip(names, given, strict=True)))
        logits.append(step[0, 0])
    return np.array(logits)


@pytest.mark.parametrize("names", [(), ("kv_cache_in", "kv_cache_out")])
def test_a_decoder_is_given_positions_and_an_empty_cache(thinnet, tmp_path, names):
    path, rows = save_decoder(tmp_path / "m.onnx", *names), sequences(20)
    losses = []
    for row, logits in zip(rows, alone(path, rows), strict=True):
        shares = logits - np.log(np.exp(logits).sum(1, keepdims=True))
        losses += list(-shares[np.arange(len(row) - 1), row[1:]])
    data = write_lines(tmp_path / "d.jsonl", [{"input_ids": x, "labels": x} for x in rows])
    found = tn.compare(tn.load(path), tn.load(path), data).fidelity
    assert (found.metric, len(found.outputs)) == ("perplexity", 1)
    assert found.before == pytest.approx(np.exp(np.mean(losses)), rel=1e-4)
    unlabelled = write_lines(tmp_path / "d.jsonl", rows)
    assert "Perplexity" in thinnet("compare", path, path, "--data", unlabelled).stdout
    assert "MatMul" in thinnet("inspect", path, "--input-shape", 8).stdout


def test_an_embedders_budget_holds_for_the_worse_half_of_the_texts(thinnet, tmp_path):
    path, written = save_encoder(tmp_path / "m.onnx", "hidden"), tmp_path / "out.onnx"
    data = write_lines(tmp_path / "d.jsonl", sequences(1500))
    thinnet("compress", path, "--max-drop", 5, "--effort", 0.01, "--data", data, "-o", written)
    was, now = (
        np.array([tokens.mean(0) for tokens in alone(file, sequences(500, 1))])
        for file in (path, written)
    )
    cosines = (was * now).sum(1) / np.linalg.norm(was, axis=1) / np.linalg.norm(now, axis=1)
    assert 2 < np.sort(100 * (1 - cosines))[250:].mean() <= 5


def test_a_decoders_budget_holds_on_more_tokens_than_chose_its_widths(thinnet, tmp_path):
    def divergence(*flags):
        thinnet("quantize", path, "--weight-bits", 2, *flags, "--data", data, "-o", written)
        was, now = (np.concatenate(alone(file, sequences(500, 1))) for file in (path, written))
        was, now = (x - np.log(np.exp(x).sum(1, keepdims=True)) for x in (was, now))
        return 100 * np.expm1((np.exp(was) * (was - now)).sum(1).mean())

    path, written = save_decoder(tmp_path / "m.onnx"), tmp_path / "out.onnx"
    data = write_lines(tmp_path / "d.jsonl", sequences(700))
    assert 0 < divergence("--max-drop", 2) <= 2 < divergence()


@pytest.mark.parametrize(
    "command",
    [
        ("prune", "--sparsity", 0.3, "--steps", 4, "--include", "w[qkv]"),
        ("quantize", "--activations", "float"),
        ("quantize",),
    ],
)
def test_a_written_decoder_still_decodes_with_its_cache(thinnet, tmp_path, command):
    path, rows, written = save_decoder(tmp_path / "m.onnx"), sequences(40), tmp_path / "out.onnx"
    data = write_lines(tmp_path / "d.jsonl", rows)
    thinnet(command[0], path, *command[1:], "--data", data, "-o", written)
    (whole,), (before,) = alone(written, rows[:1]), alone(path, rows[:1])
    assert whole.shape == (len(rows[0]), VOCABULARY)
    assert 0 < abs(whole - before).mean() < abs(before).mean() / 2
    stepwise = decode_stepwise(written, rows[0])
    if command == ("quantize",):  # A dynamic range depends on the tokens that run together.
        assert abs(stepwise - before).mean() < 1.5 * abs(whole - before).mean()
    else:
        np.testing.assert_allclose(stepwise, whole, atol=2e-3)
