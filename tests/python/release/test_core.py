"""The inference core, by way of examples/core/run_model.c, which links nothing else."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from binding import BUILD, ROOT
from onnx_files import normal, parse, session

import thinnet as tn

LAYERS = "conv:32:3,bn,relu,conv:64:3,relu,maxpool:2,flatten,dense:48,relu,dense:5"
SAMPLES = normal(6, 3, 12, 12)
RELEASED = Path(__file__).with_name("released") / "0.1.0"
LIBC_AND_LIBM = r"linux-vdso|ld-linux.*|lib(c|m|dl|pthread)"


def output_of(*command, **settings):
    done = subprocess.run(command, capture_output=True, timeout=120, **settings)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def run_model(path, samples, folder, from_memory=False):
    samples.tofile(folder / "samples")
    command = (BUILD / "run_model", "-" if from_memory else path, folder / "samples")
    results = output_of(*command, input=path.read_bytes() if from_memory else b"")
    return np.frombuffer(results, np.float32).reshape(len(samples), -1)


def assert_needs_only_libc_and_libm(path):
    lines = output_of("ldd", path).decode().splitlines()
    names = {Path(line.split()[0]).name.partition(".so")[0] for line in lines}
    assert "libc" in names
    assert [name for name in names if not re.fullmatch(LIBC_AND_LIBM, name)] == []


@pytest.mark.parametrize("name", ["run_model", "libthinnet_core.so"])
def test_it_needs_only_libc_and_libm(name):
    assert_needs_only_libc_and_libm(BUILD / name)


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "packed"])
@pytest.mark.parametrize("quantized", [False, True], ids=["float", "int8"])
@pytest.mark.parametrize("sparsity", [0, 0.9])
def test_outputs_are_the_runtimes(sparsity, quantized, packed, tmp_path):
    path, model = tmp_path / "m.onnx", tn.new(LAYERS, input_shape=SAMPLES.shape[1:])
    if sparsity:
        tn.prune(model, sparsity)
    if quantized:
        tn.quantize(model, SAMPLES, weight_bits=8, activation_bits=8)
    model.save(path, packed=packed)
    assert any(node.op_type == "QuantizeLinear" for node in onnx.load(path).graph.node) == quantized

    results = run_model(path, SAMPLES, tmp_path)
    (expected,) = session(path).run(None, {model.inputs[0].name: SAMPLES})
    # Another order of sums may tip a rounding, which is worth a step of the output's 255.
    assert np.abs(results - expected).max() <= (2 / 255 if quantized else 1e-5) * np.ptp(expected)
    np.testing.assert_array_equal(run_model(path, SAMPLES, tmp_path, from_memory=True), results)
    np.testing.assert_array_equal(tn.load(path)(SAMPLES), results)


def test_a_file_with_deflated_names(tmp_path):
    path = RELEASED / "aliases_packed.onnx"
    assert "thinnet.names" in {entry.key for entry in onnx.load(path).metadata_props}
    model = tn.load(path)
    samples = normal(2, *model.inputs[0].shape[1:])
    np.testing.assert_array_equal(run_model(path, samples, tmp_path), model(samples))


def test_products_of_two_activations_and_external_data(tmp_path):
    network = parse(
        """(float[N, 7, 24] x) => (float[N, 7, 24] y) {
            q = MatMul(x, w)
            k = Transpose<perm = [0, 2, 1]>(x)
            scores = MatMul(q, k)
            y = MatMul(scores, x)
        }""",
        w=(24, 24),
    )
    samples = normal(3, 7, 24)
    (expected,) = session(network).run(None, {"x": samples})
    onnx.save(network, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    results = run_model(tmp_path / "m.onnx", samples, tmp_path)
    assert np.abs(results - expected.reshape(3, -1)).max() <= 1e-5 * np.ptp(expected)


@pytest.mark.parametrize(("ending", "which"), [("so", "-D"), ("a", "-g")])
def test_it_exports_the_calls_that_the_manual_lists(ending, which):
    manual = (ROOT / "docs" / "embedding.md").read_text()
    listed = re.findall(r"`(tn_\w+)`", "".join(re.findall(r"^\|.*", manual, re.M)))
    lines = output_of("nm", which, "--defined-only", BUILD / f"libthinnet_core.{ending}").decode()
    assert sorted(re.findall(r"^\w+ \w (\S+)$", lines, re.M)) == sorted(listed)


def test_it_goes_into_a_small_shared_object(tmp_path):
    plugin = tmp_path / "plugin.so"
    link = ("-shared", "-Wl,-z,defs,--undefined=tn_model_run", BUILD / "libthinnet_core.a")
    output_of("cc", *link, "-pthread", "-ldl", "-lm", "-o", plugin)
    assert_needs_only_libc_and_libm(plugin)
    assert 100_000 < plugin.stat().st_size < 5_000_000
