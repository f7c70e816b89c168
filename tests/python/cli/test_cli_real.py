"""The program on real exports, with ONNX's checker and ONNX Runtime as judges."""

import numpy as np
import pytest
from cli_support import REAL_MODELS, assert_pruned, read_idx, runtime_accuracy, runtime_outputs


@pytest.mark.parametrize("name", REAL_MODELS)
def test_eval_gives_the_known_accuracy(thinnet, shared, fashion, name):
    model = REAL_MODELS[name]
    data = model.data(shared, fashion)
    result = thinnet.json("eval", model.path(shared), "--data", data, *model.flags)
    assert result["samples"] == 10000
    assert result["accuracy"] == pytest.approx(model.accuracy, abs=2.001e-4)


@pytest.mark.parametrize("name", REAL_MODELS)
def test_the_pruned_file_is_what_was_reported(thinnet, shared, fashion, tmp_path, name):
    model, data, thin = REAL_MODELS[name], tmp_path / "few.npz", tmp_path / "thin.onnx"
    pixels, labels = read_idx(model.data(shared, fashion), "t10k")
    x, y = pixels[:500], labels[:500]
    np.savez(data, x_train=pixels[500:1000], y_train=labels[500:1000], x_test=x, y_test=y)
    flags = ("--data", data, "--sparsity", 0.8, "--epochs", 1, *model.flags)
    result = thinnet.json("prune", model.path(shared), *flags, "-o", thin)

    assert_pruned(thin, result, 0.8)
    for side, path in (("before", model.path(shared)), ("after", thin)):
        assert result[side]["accuracy"] == pytest.approx(
            runtime_accuracy(path, model.prepare(x), y)
        )
    assert result["after"]["bytes"] == thin.stat().st_size
    # The file remembers its preprocessing.
    again = thinnet.json("eval", thin, "--data", data)
    assert (again["accuracy"], again["loss"]) == (
        result["after"]["accuracy"],
        result["after"]["loss"],
    )


@pytest.mark.parametrize(
    ("file", "shape"), [("vww_mobilenetv1_mlperf", (96, 96, 3)), ("ad_autoencoder_mlperf", (640,))]
)
def test_models_without_data_prune_and_predict(thinnet, shared, tmp_path, file, shape):
    thin, x, y = tmp_path / "thin.onnx", tmp_path / "x.npy", tmp_path / "y.npy"
    source = shared / "models" / f"{file}.onnx"
    result = thinnet.json("prune", source, "--sparsity", 0.9, "--epochs", 0, "-o", thin)
    assert (result["steps"], result["after"]["accuracy"]) == (0, None)
    samples = np.random.default_rng(0).random((5, *shape), np.float32)
    np.save(x, samples)
    thinnet("predict", thin, x, "--batch", 2, "-o", y)
    np.testing.assert_allclose(np.load(y), runtime_outputs(thin, samples), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("file", "cause"), [("mnist_zoo1_cntk", "opset"), ("wrong_bias_length", "bias")]
)
def test_unusable_exports_are_refused(thinnet, shared, file, cause):
    done = thinnet("bench", shared / "models" / f"{file}.onnx", status=1)
    assert cause in done.stderr.replace(file, "")


def test_wrong_preprocessing_gets_a_hint(thinnet, shared):
    call = ("eval", REAL_MODELS["espdl"].path(shared), "--data", shared / "mnist")
    assert "near chance" in thinnet(*call, "--mean", 100).stderr
    assert "near chance" not in thinnet(*call).stderr
