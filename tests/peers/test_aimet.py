"""The real aimet-onnx, on the same model, data and configuration."""

import json
import logging

import numpy as np
import onnx
import pytest
from aimet_onnx.batch_norm_fold import fold_all_batch_norms_to_weight
from aimet_onnx.common.defs import QuantScheme
from aimet_onnx.quantsim import QuantizationSimModel, load_encodings_to_sim
from cli_support import REAL_MODELS, read_idx
from onnx_files import session
from PIL import Image

logging.disable(logging.WARNING)

SCHEMES = {
    "min_max": (QuantScheme.min_max, 0.01),
    "tf_enhanced": (QuantScheme.post_training_tf_enhanced, 0.10),
}
CONFIGS = ["default_config", "default_config_per_channel", "htp_quantsim_config_v73"]
MODELS = ["torch", "rten", "espdl", "vww"]
SAMPLES = 64


class Case:
    def __init__(self, name, config, shared, fashion, folder):
        self.config = shared / "aimet-configs" / f"{config}.json"
        self.folder = folder
        if name == "vww":
            self.path = shared / "models" / "vww_mobilenetv1_mlperf.onnx"
            photos = sorted((shared / "flowers").rglob("*.jpg"))[:: 600 // SAMPLES][:SAMPLES]
            samples = (
                np.stack([Image.open(p).convert("RGB").resize((96, 96)) for p in photos]) / 255
            )
        else:
            real = REAL_MODELS[name]
            self.path = real.path(shared)
            samples = real.prepare(read_idx(real.data(shared, fashion), "t10k")[0][:SAMPLES])
        port = onnx.load(self.path).graph.input[0]
        shape = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
        self.samples = samples.reshape(-1, *shape[1:]).astype(np.float32)
        rows = shape[0] or SAMPLES
        self.feeds = [{port.name: self.samples[i : i + rows]} for i in range(0, SAMPLES, rows)]
        np.savez(folder / "data.npz", x=self.samples)

    def simulation(self, scheme="min_max"):
        model = onnx.load(self.path)
        fold_all_batch_norms_to_weight(model)
        return QuantizationSimModel(
            model, config_file=str(self.config), quant_scheme=SCHEMES[scheme][0]
        )

    def export(self, simulation, version="1.0.0"):
        simulation.export(str(self.folder), "aimet", export_model=False, encoding_version=version)
        return self.folder / "aimet.encodings"

    def quantize(self, thinnet, *flags):
        written = self.folder / "thinnet.encodings"
        outputs = "-o", self.folder / "out.onnx", "--encodings", written
        thinnet("quantize", self.path, *flags, *outputs, "--threads", 1)
        return written

    def calibrate(self, thinnet, scheme="min_max"):
        data = self.folder / "data.npz"
        flags = "--config", self.config, "--scheme", scheme, "--held-out", 0
        return self.quantize(thinnet, "--data", data, *flags)

    def assert_same_outputs(self, simulation):
        """Rounding may differ by a step here and there."""
        theirs = np.concatenate([simulation.session.run(None, feed)[0] for feed in self.feeds])
        runtime = session(self.folder / "out.onnx")
        ours = np.concatenate([runtime.run(None, feed)[0] for feed in self.feeds])
        assert np.abs(ours - theirs).mean() < 0.01 * np.abs(theirs).max()


def entries(path):
    file = json.loads(path.read_text())
    return {e["name"]: e for e in file["activation_encodings"] + file["param_encodings"]}


@pytest.fixture
def case(request, shared, fashion, tmp_path):
    return Case(*request.param, shared, fashion, tmp_path)


def cases(models, configs):
    pairs = [(model, config) for model in models for config in configs]
    return pytest.mark.parametrize("case", pairs, indirect=True, ids="-".join)


@cases(MODELS, CONFIGS)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_same_tensors_get_like_scales(case, scheme, thinnet):
    simulation = case.simulation(scheme)
    simulation.compute_encodings(case.feeds)
    theirs, ours = entries(case.export(simulation)), entries(case.calibrate(thinnet, scheme))
    assert ours.keys() == theirs.keys()
    for name, wanted in theirs.items():
        assert all(ours[name][key] == wanted[key] for key in ("bw", "is_sym", "enc_type")), name
        np.testing.assert_allclose(
            ours[name]["scale"], wanted["scale"], rtol=SCHEMES[scheme][1], err_msg=name
        )


@cases(MODELS, CONFIGS[:2])
def test_aimet_loads_ours(case, thinnet):
    simulation = case.simulation()
    assert not load_encodings_to_sim(simulation, str(case.calibrate(thinnet)), strict=True)
    case.assert_same_outputs(simulation)


@cases(MODELS, CONFIGS[1:2])
@pytest.mark.parametrize("version", ["0.6.1", "1.0.0", "2.0.0"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_we_load_aimets(case, version, thinnet):
    simulation = case.simulation()
    simulation.compute_encodings(case.feeds)
    ours = entries(case.quantize(thinnet, "--load-encodings", case.export(simulation, version)))
    for name, wanted in entries(case.export(simulation)).items():
        np.testing.assert_allclose(ours[name]["scale"], wanted["scale"], rtol=1e-6)
        assert ours[name]["offset"] == wanted["offset"]
    case.assert_same_outputs(simulation)
