"""The Python package: that it passes things to the library and back faithfully."""

import copy
import dataclasses
import gc
import io
import itertools
import os
import signal
import subprocess
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
from binding import ROOT, ffi
from cli_support import write_photos

import thinnet as tn

LAYERS = "dense:64,bn,relu,dense:32,relu,dense:4"
ONE_THREAD = tn.Context(threads=1)


def fresh():
    return tn.new(LAYERS, [40], context=ONE_THREAD)


def samples(count=256):
    x = np.random.default_rng(count).standard_normal((count, 40)).astype(np.float32)
    return x, x[:, :4].argmax(1)


def batches(size=32):
    x, y = samples()
    return [(x[i : i + size], y[i : i + size]) for i in range(0, len(x), size)]


def weights(model):
    return np.concatenate([p.values.ravel() for p in model.parameters.values()])


def runtime_output(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"input": x})[0]


def test_every_struct_lies_as_the_compiler_lays_it_out(tmp_path):
    types = [ffi.typeof(name) for name in ffi.list_types()[0]]
    structs = [t for t in types if t.kind == "struct" and t.fields]
    lines = ["#include <thinnet/thinnet.h>"]
    for struct in structs:
        lines.append(f'_Static_assert(sizeof({struct.cname}) == {ffi.sizeof(struct)}, "");')
        for name, field in struct.fields:
            lines.append(f'_Static_assert(offsetof({struct.cname}, {name}) == {field.offset}, "");')
    assert len(structs) > 30
    (tmp_path / "layout.c").write_text("\n".join(lines))
    subprocess.run(["cc", "-fsyntax-only", f"-I{ROOT}/include", tmp_path / "layout.c"], check=True)


def test_preprocessing_reads_back_as_its_keywords():
    model, other = fresh(), fresh()
    assert model.preprocess == tn.Preprocess(None, (), (), False, None, "crop", "bilinear", 1)
    model.set_preprocess("caffe", std=2, size=(32, 48), resize="stretch", crop=0.5)
    stored = model.preprocess
    assert stored.mean == pytest.approx((103.939, 116.779, 123.68))
    assert (stored.scale, stored.std, stored.bgr, stored.size) == (1, (2,), True, (32, 48))
    other.set_preprocess(**vars(stored))
    assert other.preprocess == stored


def test_json_may_start_with_a_byte_order_mark(tmp_path):
    first, second, path = fresh(), fresh(), tmp_path / "ranges.encodings"
    tn.quantize(first, samples(), round_to_nearest=True)
    tn.save_encodings(first, path)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    tn.quantize(second, load_encodings=path)
    np.testing.assert_allclose(second(samples()[0]), first(samples()[0]), atol=1e-5)


def test_operators_and_kernels_are_listed():
    known, found = tn.operators(), fresh().inspect()
    assert known["Relu"] is None and "Det" not in known and any(known.values())
    assert {layer.op_type for layer in found.layers} <= known.keys()
    counts = [
        sum(use.nodes for use in k) for k in (found.inference_kernels, found.training_kernels)
    ]
    assert 0 < counts[0] < counts[1]


def test_a_loader_counts_the_photos_that_it_skips(tmp_path):
    write_photos(tmp_path, 2)
    (tmp_path / "red" / "torn.png").write_bytes(b"\x89PNG")
    model = tn.new("flatten,dense:3", [3, 8, 8], context=ONE_THREAD)
    loader = tn.Dataset(tmp_path, context=ONE_THREAD).loader(model)
    with pytest.warns(tn.ThinnetWarning, match="torn.png"):
        assert tn.evaluate(model, loader).samples == 6
    assert loader.skipped == 1


def test_arrays_of_any_type_and_order_give_onnx_runtimes_output(tmp_path):
    model, (x, _) = fresh(), samples(5)
    model.save(tmp_path / "net.onnx")
    expected = runtime_output(tmp_path / "net.onnx", x)
    for given in (x, x.astype(">f8"), np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2]):
        np.testing.assert_allclose(model(given), expected, atol=1e-5)
    np.testing.assert_allclose(model(input=x), expected, atol=1e-5)
    np.testing.assert_allclose(tn.predict(model, x, batch=2), expected, atol=1e-5)
    np.save(tmp_path / "x.npy", x)
    np.testing.assert_allclose(tn.predict(model, [tmp_path / "x.npy"]), expected, atol=1e-5)


def test_a_path_to_predict_on_needs_no_labels(tmp_path):
    model = tn.new("gap,dense:3", (3, 8, 8), context=ONE_THREAD)
    photos = write_photos(tmp_path / "photos", 2)
    expected = tn.predict(model, tn.Dataset(photos, context=ONE_THREAD))
    np.testing.assert_array_equal(tn.predict(model, photos), expected)
    np.testing.assert_allclose(tn.predict(model, photos / "blue"), expected[:2], atol=1e-6)
    np.testing.assert_allclose(tn.predict(model, photos / "blue/0.jpg"), expected[:1], atol=1e-6)
    x, y = samples(5)
    for table in (x, np.column_stack([x, y])):
        np.savetxt(tmp_path / "table.csv", table)
        np.testing.assert_allclose(
            tn.predict(fresh(), tmp_path / "table.csv"), fresh()(x), atol=1e-5
        )


class Unsized:
    def __iter__(self):
        return ({"x": x.astype(float), "labels": y.astype("i4"), "id": "a"} for x, y in batches())


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        (batches, {"epochs": 2}),
        (Unsized, {"epochs": 2}),
        (lambda: iter(batches()), {"epochs": 2}),
        (lambda: itertools.cycle(batches()), {"steps": 16}),
    ],
)
def test_fit_on_any_iterable_equals_a_loop(data, settings):
    looped, fitted = fresh(), fresh()
    trainer = tn.Trainer(looped, tn.Adam(0.01))
    for batch in batches() * 2:
        trainer.step(batch)
    assert tn.Trainer(fitted, tn.Adam(0.01)).fit(data(), **settings).steps == 16
    np.testing.assert_array_equal(weights(fitted), weights(looped))
    assert tn.evaluate(fitted, Unsized()) == tn.evaluate(looped, samples(), batch=32)


def test_fit_reports_validates_and_shows_a_bar(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := io.StringIO())
    seen, trainer = [], tn.Trainer(fresh(), tn.Adam(0.02))
    result = trainer.fit(samples(), epochs=99, patience=2, callbacks=[seen.append], progress=True)
    scores = [p.validation.loss for p in seen if p.event == "epoch"]
    assert result.stopped_early and result.best.loss == min(scores)
    assert f"epoch {result.epochs}/99" in terminal.getvalue()


def test_python_optimizers_losses_and_schedules_equal_the_built_in_ones():
    class Momentum(tn.CustomOptimizer):
        state_slots = 1

        def update(self, update):
            update.state[0] = 0.9 * update.state[0] + update.gradient
            update.values[:] -= update.rate * update.state[0]

    def cross_entropy(logits, batch):
        shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        wanted = np.eye(4)[batch[tn.TARGET]]
        return -np.mean(np.log((shares * wanted).sum(1))), (shares - wanted) / len(logits)

    ours, theirs = fresh(), fresh()
    for model, optimizer, loss in (
        (ours, Momentum(0.1, schedule=lambda step: 0.5), cross_entropy),
        (theirs, tn.SGD(0.05, momentum=0.9), "cross-entropy"),
    ):
        tn.prune(model, 0.5)
        trainer = tn.Trainer(model, optimizer, loss)
        gc.collect()
        trainer.fit(batches())
    np.testing.assert_allclose(weights(ours), weights(theirs), atol=1e-5)


def test_gradients_masks_and_snapshots():
    model = fresh()
    start, weight = tn.Snapshot(model), model.parameters["fc2.weight"]
    initial = weight.values
    weight.mask = initial > 0
    trainer = tn.Trainer(model, tn.SGD(1))
    trainer.forward(batches()[0])
    trainer.backward()
    assert not trainer.gradients()["fc2.weight"][initial <= 0].any()
    trainer.set_gradient("fc2.weight", np.ones(weight.shape))
    trainer.update()
    np.testing.assert_array_equal(weight.values, np.where(initial > 0, initial - 1, 0))
    model.rewind(start)
    np.testing.assert_array_equal(weight.values, np.maximum(initial, 0))
    with pytest.raises(tn.MismatchError, match="shape"):
        weight.values = initial.T


def test_failures_carry_the_c_message_and_callbacks_their_own(tmp_path):
    with pytest.raises(OSError, match=r"absent\.onnx"):
        tn.load(tmp_path / "absent.onnx")
    trainer, (x, y) = tn.Trainer(fresh()), samples(8)
    with pytest.raises(tn.MismatchError, match="17"):
        trainer.step((x, y * 0 + 17))
    with pytest.raises(tn.ArgumentError, match="per_layer, global"):
        trainer.prune(tn.Pruning(scope="net"))
    with pytest.raises(ZeroDivisionError):
        trainer.fit(batches(), callbacks=[lambda progress: 1 / 0])
    with pytest.raises(TypeError, match="'epoch'"):
        trainer.fit(batches(), epoch=2)
    assert trainer.fit(batches(), steps=3).steps == 3


def test_warnings_point_at_the_caller(tmp_path):
    model = fresh()
    tn.Trainer(model, steps=100).prune(0.9)
    with pytest.warns(tn.ThinnetWarning, match="target sparsity") as caught:
        model.save(tmp_path / "early.onnx")
    assert caught[0].filename == __file__


def test_ctrl_c_leaves_a_checkpoint_that_resumes_to_the_same_weights(tmp_path, ctrl_c):
    def interrupt(progress):
        if progress.step == 5:
            os.kill(os.getpid(), signal.SIGINT)

    whole, resumed = fresh(), fresh()
    tn.Trainer(whole).fit(samples(), epochs=2)
    settings = {"epochs": 2, "checkpoint": tmp_path / "run"}
    with pytest.raises(KeyboardInterrupt):
        tn.Trainer(fresh()).fit(samples(), callbacks=[interrupt], **settings)
    seen = []
    tn.Trainer(resumed).fit(samples(), resume=True, callbacks=[seen.append], **settings)
    assert seen[0].step == 7
    np.testing.assert_array_equal(weights(resumed), weights(whole))


def test_ctrl_c_reaches_a_call_with_no_callback(ctrl_c):
    model = tn.new("dense:4000,dense:4000,dense:2", [1], context=ONE_THREAD)
    hours_of_data = np.zeros((10**7, 1), np.float32), np.zeros(10**7, np.uint8)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        tn.evaluate(model, hours_of_data, batch=1)


def test_tfmot_names():
    model = tn.prune_low_magnitude(fresh(), tn.PolynomialDecay(0.25, 0.75, 0, 6, frequency=2))
    with pytest.raises(tn.ArgumentError, match="short of"):
        tn.strip_pruning(model)
    tn.Trainer(model).fit(batches())
    model = tn.cluster_weights(tn.strip_pruning(model), 8, tn.CentroidInitialization.LINEAR)
    tn.Trainer(model).fit(batches())
    values = model.parameters["fc1.weight"].values
    assert np.mean(values == 0) == 0.75 and len(np.unique(values)) <= 8


@pytest.mark.parametrize(
    ("arguments", "kept"), [({"block_size": (4, 1)}, {0, 4}), ({"sparsity_m_by_n": (1, 4)}, {3})]
)
def test_tfmot_patterns_keep_their_meaning(arguments, kept):
    model = tn.prune_low_magnitude(fresh(), **arguments)
    tn.Trainer(model).fit(batches())
    assert set(model.parameters["fc1.weight"].mask.reshape(64, 10, 4).sum(2).flat) == kept


def test_aimet_names(tmp_path):
    def forward_pass(session, count):
        for x, _ in batches()[:count]:
            session.run(None, {"input": x})

    original, (x, _) = fresh(), samples(9)
    by_callback, by_data = (tn.QuantizationSimModel(original, None, "tf") for _ in range(2))
    by_callback.compute_encodings(forward_pass, 3)
    by_data.compute_encodings({"input": x} for x, _ in batches()[:3])
    assert tn.quantizers(by_callback.model) == tn.quantizers(by_data.model) != {}
    assert not tn.quantizers(original)
    by_data.export(tmp_path, "sim")
    step = tn.quantizers(by_data.model).get("output")
    tolerance = 1.01 * step.scale[0] if step else 1e-2
    expected = runtime_output(tmp_path / "sim.onnx", x)
    np.testing.assert_allclose(by_data.session(x), expected, atol=tolerance)
    tn.quantize(original, load_encodings=tmp_path / "sim.encodings")
    assert tn.quantizers(original)["input"].scale == tn.quantizers(by_data.model)["input"].scale


def test_quantizing_and_refining(tmp_path):
    model = fresh()
    tn.equalize(model, batches())
    done = tn.quantize(model, batches(), overrides={"fc1*": (3, 0)}, round_to_nearest=True)
    assert done.weight_count == 3
    before = tn.sensitivity(model, batches())
    assert "fc1" in min(before.layers, key=lambda score: score.sqnr).name
    assert tn.adaround(model, batches(), iterations=200) == 3
    with pytest.warns(tn.ThinnetWarning, match="on their grids already"):
        assert tn.sensitivity(model, batches()).all.sqnr > before.all.sqnr
    model.save(tmp_path / "small.onnx", packed=True)
    onnx.checker.check_model(tmp_path / "small.onnx")


def test_channels_shrink_a_model():
    model = fresh()
    tn.prune(model, tn.Pruning(0.5, pattern="channels", calibration=samples()))
    assert model.parameters["fc2.weight"].shape == (16, 32)


def test_lottery(tmp_path):
    lottery = tn.Lottery(fresh(), tn.Adam(0.01), rate=0.5)
    rounds = [lottery.next(samples(), steps=4, folder=tmp_path) for _ in range(3)]
    assert [r.remaining for r in rounds] == [1, 0.5, 0.25]
    np.testing.assert_array_equal(weights(tn.load(rounds[1].path)), weights(rounds[1].model))
    assert lottery.control("reinit", samples(), steps=4).remaining == 0.25


def test_compress_holds_its_budget():
    model, data = fresh(), tn.Dataset(samples(4000), validation=samples(2000))
    tn.Trainer(model).fit(data, epochs=3)
    found = tn.compress(model, data, 3, effort=0.02)
    assert found.ending == "finished" and found.best.bytes < found.trials[0].bytes / 3
    assert tn.evaluate(found.model, data).accuracy >= tn.evaluate(model, data).accuracy - 0.03


def test_a_look_at_a_loader_costs_no_samples():
    model = fresh()
    loader = tn.Dataset(samples()).loader(model)
    next(iter(loader))
    assert len(tn.predict(model, loader)) == 256
    assert len(list(loader)) == 8
    next(iter(loader))
    assert tn.Trainer(model).fit(loader, epochs=1).steps == 8


def test_a_loader_goes_on_from_a_checkpoint(tmp_path):
    trainer = tn.Trainer(fresh())
    loader = tn.Dataset(samples()).loader(trainer.model)
    trainer.step(next(iter(loader)))
    trainer.save_checkpoint(tmp_path / "run", loader)
    trainer.load_checkpoint(tmp_path / "run", loader)
    assert len(list(loader)) == 7


def test_an_update_can_be_assigned_to_and_kept():
    seen = []

    class Plain(tn.CustomOptimizer):
        def update(self, update):
            update.values = update.values - update.rate * update.gradient
            seen.append((update.gradient, update.gradient.copy()))

    ours, theirs = fresh(), fresh()
    # A power of two gives the same steps with a fused multiply-add and without.
    tn.Trainer(ours, Plain(0.125)).fit(batches())
    tn.Trainer(theirs, tn.SGD(0.125)).fit(batches())
    np.testing.assert_allclose(weights(ours), weights(theirs), atol=1e-5)
    assert all(np.array_equal(kept, then) for kept, then in seen)


def test_backward_does_not_read_the_callers_arrays():
    gradients = []
    for spoil in (False, True):
        trainer, (x, y) = tn.Trainer(fresh()), samples(8)
        trainer.forward((x, y))
        if spoil:
            x[:], y[:] = 0, 0
        trainer.backward()
        gradients.append(trainer.gradient("fc1.weight"))
    np.testing.assert_array_equal(*gradients)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: tn.Trainer(model, tn.SGD(0)),
        lambda model: tn.Trainer(model, tn.Adam),
        lambda model: tn.Trainer(model, tn.Adam(decay_steps=3)),
        lambda model: tn.Trainer(model, loss=tn.Loss(temperature=3)),
        lambda model: tn.Dataset(samples(), label=0),
        lambda model: tn.Dataset(samples(), train=samples()),
        lambda model: tn.prune(model, tn.Pruning(begin_step=0)),
        lambda model: tn.prune(model, tn.Pruning(calibration=samples())),
        lambda model: tn.quantize(model, samples(), percentile=99),
        lambda model: tn.quantize(model, weight_bits=4, load_encodings="any"),
        lambda model: tn.cluster_weights(model, 8, cluster_per_channel=True),
        lambda model: model(samples()[0], training=True),
    ],
)
def test_no_argument_does_nothing(call):
    with pytest.raises((tn.ArgumentError, tn.MismatchError, tn.UnsupportedError)):
        call(fresh())


def test_habits_from_keras_and_aimet(tmp_path):
    model = fresh()
    dense = copy.deepcopy(model)
    trainer = tn.Trainer(model, "adam", "sparse_categorical_crossentropy")
    tn.prune_low_magnitude(model, tn.ConstantSparsity(0.5, np.ceil(1.5)))
    trainer.fit(samples(), steps=None, callbacks=None)
    assert tn.selection(model).sparsity == 0.5 and dense.sparsity == 0
    sim = tn.QuantizationSimModel(tn.cluster_weights(model, 8, "linear"), rounding_mode="nearest")
    sim.compute_encodings(lambda session: session.eval()(samples()[0]))
    sim.compute_encodings(inputs=batches())
    sim.export(tmp_path, "sim", export_model=False)
    assert [file.name for file in tmp_path.iterdir()] == ["sim.encodings"]


def test_single_quantizers_channel_groups_and_profiles():
    model = fresh()
    assert [group.channels for group in tn.channel_groups(model)][:2] == [64, 32]
    tn.mask_channels(model, 0.5)
    assert model.parameters["fc1.weight"].mask.any(1).sum() == 32
    model.begin_profile()
    model(samples()[0])
    assert {kernel.phase for kernel in model.end_profile().kernels} == {"forward"}
    tn.quantize(model, samples())
    coarse = dataclasses.replace(tn.quantizers(model)["input"], scale=(0.5,))
    tn.set_quantizer(model, "input", coarse)
    assert tn.quantizers(model)["input"] == coarse
    tn.set_quantizer(model, "input", None)
    assert "input" not in tn.quantizers(model)


def test_a_custom_optimizer_may_run_the_model():
    model, (x, y) = fresh(), samples(8)

    class Looking(tn.CustomOptimizer):
        def update(self, update):
            model(x)
            update.values -= update.rate * update.gradient

    model.freeze()
    model.unfreeze("fc1.weight")
    tn.Trainer(model, Looking(0.5)).step((x, y))
    np.testing.assert_array_equal(model(x), model.clone()(x))


def test_a_clone_made_during_an_update_is_not_updated():
    class Keeping(tn.CustomOptimizer):
        def update(self, update):
            clones.append(model.clone())
            update.values += 1

    model, clones = fresh(), []
    tn.Trainer(model, Keeping(0.5)).step(samples(8))
    trained = np.isclose(weights(model) - weights(fresh()), 1)  # All but the running statistics.
    assert trained.mean() > 0.9
    np.testing.assert_array_equal(weights(clones[0])[trained], weights(fresh())[trained])


def test_a_custom_metric_may_run_the_models():
    original, (x, y) = fresh(), samples(64)
    pruned = original.clone()
    tn.prune(pruned, 0.5)

    def plain(outputs, originals, _batch):
        return -np.abs(outputs["output"] - originals["output"]).max(1)

    def looking(*arguments):
        score = plain(*arguments)
        pruned(np.tile(x, (3, 1))), original(x[:1])
        return score

    one, other = (tn.compare(original, pruned, (x, y), metric=f) for f in (plain, looking))
    assert one.fidelity.drop == other.fidelity.drop > 0


@pytest.mark.parametrize("added_later", [False, True])
def test_a_teacher_outlives_a_trainer_that_is_collected_in_a_cycle(added_later, monkeypatch):
    class Recording(dict):
        def __delitem__(self, out):
            freed.append(tn._native.ffi.typeof(out).cname)
            super().__delitem__(out)

    freed = []
    monkeypatch.setattr(tn._native, "parents", Recording())
    loss = tn.Loss(teacher=fresh())
    trainer = tn.Trainer(fresh()) if added_later else tn.Trainer(fresh(), loss=loss)
    if added_later:
        trainer.add_loss(loss)
    trainer.step(samples(8))
    trainer.cycle = trainer
    del trainer, loss
    gc.collect()
    kinds = [name.split()[0] for name in freed if "model" in name or "trainer" in name]
    assert kinds == ["tn_trainer", "tn_model", "tn_model"]
