"""Small models and data for the program's tests, and the outside judges of what it writes."""

import functools
import gzip
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from PIL import Image


class RealModel(NamedTuple):
    file: str
    accuracy: float  # ONNX Runtime's, on the 10,000 test images.
    mean: float = 0
    std: float = 1

    @property
    def flags(self):
        return ("--mean", self.mean, "--std", self.std) if self.mean else ()

    def path(self, shared):
        return shared / "models" / self.file

    def data(self, shared, fashion):
        return fashion if self.file.startswith("fashion") else shared / "mnist"

    def prepare(self, pixels):
        return (pixels / np.float32(255) - np.float32(self.mean)) / np.float32(self.std)


REAL_MODELS = {
    "torch": RealModel("fashion_cnn_torch.onnx", 0.9045),
    "keras": RealModel("fashion_cnn_keras.onnx", 0.8684),
    "cntk": RealModel("mnist_zoo8_cntk.onnx", 0.9890),
    "burn": RealModel("mnist_burn_torch.onnx", 0.9916, 0.1307, 0.3081),
    "rten": RealModel("mnist_rten_external/mnist.onnx", 0.9466, 0.1307, 0.3081),
    "espdl": RealModel("mnist_espdl.onnx", 0.9770),
}
COLOURS = {"blue": (40, 40, 210), "green": (40, 210, 40), "red": (210, 40, 40)}


@functools.cache
def read_idx(folder, split):
    """`split` is "train" or "t10k"."""
    images, labels = (
        gzip.decompress((folder / f"{split}-{part}-ubyte.gz").read_bytes())
        for part in ("images-idx3", "labels-idx1")
    )
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
    return pixels, np.frombuffer(labels, np.uint8, offset=8)


def blobs(count, seed=0):
    """Points in 40 dimensions around the four classes' centres, which the seed does not move."""
    centres = np.random.default_rng(1234).normal(size=(4, 40))
    random = np.random.default_rng(seed)
    labels = random.integers(4, size=count)
    return (centres[labels] + random.normal(size=(count, 40))).astype(np.float32), labels


def write_blobs(path, train=256, test=128):
    (x_train, y_train), (x_test, y_test) = blobs(train, 1), blobs(test, 2)
    np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    return path


def write_photos(folder, each):
    """A folder per class, of noisy pictures in its colour."""
    random = np.random.default_rng(each)
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for i in range(each):
            pixels = np.clip(random.normal(colour, 25, (20 + i, 24, 3)), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{i}.{'png' if i % 2 else 'jpg'}")
    return folder


def save_graph(path, nodes, inputs, outputs, **initializers):
    """`inputs` and `outputs` map names to shapes. Those that start with "ids" hold integers."""

    def ports(shapes):
        return [
            helper.make_tensor_value_info(
                name, TensorProto.INT64 if name.startswith("ids") else TensorProto.FLOAT, shape
            )
            for name, shape in shapes.items()
        ]

    tensors = [numpy_helper.from_array(array, name) for name, array in initializers.items()]
    graph = helper.make_graph(nodes, "test", ports(inputs), ports(outputs), tensors)
    opsets = [
        helper.make_opsetid(domain, 1 if domain else 17) for domain in {n.domain for n in nodes}
    ]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(0, 0.1, shape).astype(np.float32)


def save_headless(path):
    """Two convolutions, with height and width left open."""
    nodes = [
        helper.make_node("Conv", ["x", "stem"], ["a"], strides=[4, 4]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "body"], ["c"], strides=[2, 2], pads=[1] * 4),
        helper.make_node("Relu", ["c"], ["y"]),
    ]
    ports = {"x": ["n", 3, "h", "w"]}, {"y": ["n", 16, "p", "q"]}
    return save_graph(path, nodes, *ports, stem=normal(8, 3, 4, 4), body=normal(16, 8, 3, 3))


def initializers(path):
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def runtime_outputs(path, samples):
    """Checks the file, and gives ONNX Runtime's first output for each sample."""
    onnx.checker.check_model(str(path), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    port = session.get_inputs()[0]
    if all(isinstance(size, int) for size in port.shape[1:]):
        samples = samples.reshape(-1, *port.shape[1:])
    batch = port.shape[0] if isinstance(port.shape[0], int) else 250
    feeds = ({port.name: samples[i : i + batch]} for i in range(0, len(samples), batch))
    return np.concatenate([session.run(None, feed)[0] for feed in feeds])


def runtime_accuracy(path, samples, labels):
    return np.mean(runtime_outputs(path, samples).argmax(1) == labels)


def assert_pruned(path, result, target):
    """Counts the zeros in the file itself."""
    weights = initializers(path)
    chosen = [weights[tensor["name"]] for tensor in result["selected"]]
    share = sum(int((w == 0).sum()) for w in chosen) / sum(w.size for w in chosen)
    assert target <= share < target + 0.002
    assert abs(result["after"]["selected_sparsity"] - share) < 1e-9


def assert_memory_is_foretold(thinnet, path, batch, *flags):
    step = ("--batch", batch, "--optimizer", "sgd", "--momentum", 0.9, "--threads", 2, *flags)
    estimate = thinnet.json("inspect", path, *step)["training_bytes"]
    peak = thinnet.json("bench", path, "--train", "--steps", 1, *step)["peak_bytes"]
    print(f"{path.name} at batch {batch}: {estimate / 1e6:.0f} MB said, {peak / 1e6:.0f} MB taken")
    assert abs(estimate - peak) <= 0.15 * peak
