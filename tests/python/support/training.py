"""Trainers, loaders and small networks for tests, on top of binding.py."""

import binding
import numpy as np
import onnx
from binding import TARGET, Batch, Context, Model, check, create, ffi, floats, lib, options, text
from onnx import helper, numpy_helper


def converted(keep, fields):
    """The fields of an options struct from Python values. `keep` gets what must outlive them."""
    fields = dict(fields or {})
    for name, field in list(fields.items()):
        if isinstance(field, str):
            fields[name] = ffi.new("char[]", field.encode())
        elif name in ("include", "exclude"):
            globs = [ffi.new("char[]", glob.encode()) for glob in field]
            keep.append(globs)
            fields |= {name: ffi.new("char *[]", globs), f"{name}_count": len(globs)}
        elif name == "class_weights":
            fields |= {name: ffi.new("float[]", list(field)), "class_count": len(field)}
        elif name in ("teacher", "validation"):
            keep.append(field)
            fields[name] = field.handle
    keep.append(fields)
    return fields


def settings(kind, keep, /, **fields):
    return options(kind, **converted(keep, fields))


def schedule(function):
    @ffi.callback("tn_schedule_function")
    def call(step, value, _):
        value[0] = function(step)
        return lib.TN_OK

    return call


def array_at(pointer, count):
    return np.frombuffer(ffi.buffer(pointer, 4 * count), np.float32)


def custom_sgd(momentum):
    """The fields of tn_optimizer_options for an SGD written in Python."""

    @ffi.callback("tn_status(const tn_update *, void *)")
    def update(u, _):
        values, gradient, velocity = (array_at(p, u.count) for p in (u.values, u.gradient, u.state))
        velocity[:] = momentum * velocity + gradient
        values -= np.float32(u.rate) * velocity
        return lib.TN_OK

    table = options("tn_custom_optimizer", state_slots=1, update=update)
    return {"custom": ffi.gc(table, lambda _, _alive=(table, update): None)}


class Network(Model):
    def __init__(self, input_shape, layers, threads=1, seed=0):
        self.context = Context(threads)
        shape = ffi.new("tn_shape *", {"rank": len(input_shape), "dims": input_shape})
        chosen = options("tn_layers_options", seed=seed)
        self.handle = create(
            "tn_model", lib.tn_model_new, self.context.handle, shape, layers.encode(), chosen
        )


def graph_model(nodes, inputs, outputs, **initializers):
    """`inputs` and `outputs` map the names of float tensors to their shapes."""

    def ports(shapes):
        return [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in shapes]

    tensors = [numpy_helper.from_array(np.float32(a), name) for name, a in initializers.items()]
    graph = helper.make_graph(nodes, "test", ports(inputs.items()), ports(outputs.items()), tensors)
    return Model(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), threads=1)


def offset_model(shape, activation=None, **attributes):
    """output = activation(input + offset). The offset is zero, so its gradient is the loss's."""
    nodes = [
        helper.make_node("MatMul", ["input", "identity"], ["same"]),
        helper.make_node("Add", ["same", "offset"], ["logits"]),
        helper.make_node(activation or "Identity", ["logits"], ["output"], **attributes),
    ]
    port = ["N", *shape]
    values = {"identity": np.eye(shape[-1]), "offset": np.zeros(shape)}
    model = graph_model(nodes, {"input": port}, {"output": port}, **values)
    check(lib.tn_model_set_frozen(model.handle, b"identity", True))
    return model


def all_values(model):
    return {name: model.values(name) for name in model.parameters()}


def same_values(a, b):
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)


def weight_names(model):
    return [name for name, p in model.parameters().items() if p.kind == lib.TN_PARAMETER_WEIGHT]


def labelled(inputs, targets):
    return {"input": np.float32(inputs), TARGET: targets}


def blobs(count, shape=(40,), classes=4, seed=0, spread=1.0):
    """Noisy copies of one point for each class."""
    centres = np.random.default_rng(99).normal(size=(classes, *shape))
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    return labelled(centres[labels] + spread * rng.normal(size=(count, *shape)), labels)


def prune(model, **fields):
    keep = []
    check(lib.tn_model_prune(model.handle, settings("tn_prune_options", keep, **fields)))


def select(model, **fields):
    """Gives the selected tensors' zeros and the reasons for the others, by name."""
    keep = []
    chosen = settings("tn_prune_options", keep, **fields)
    found = create("tn_selection", lib.tn_selection_new, model.handle, chosen)
    zeros = {text(t.name): t.zeros for t in found.tensors[0 : found.tensor_count]}
    dense = {text(f.name): text(f.reason) for f in found.left_dense[0 : found.left_dense_count]}
    return zeros, dense


def evaluate(model, loader, **loss):
    keep, metrics = [], ffi.new("tn_metrics *")
    chosen = settings("tn_loss_options", keep, **loss)
    check(lib.tn_model_evaluate(model.handle, loader.handle, chosen, metrics))
    return metrics


class Loader:
    def __init__(self, model, arrays, **fields):
        self.arrays = Batch(arrays)
        splits = self.arrays.handle, ffi.NULL, ffi.NULL
        data = create("tn_dataset", lib.tn_dataset_new, model.context.handle, *splits)
        chosen = options("tn_loader_options", **fields)
        self.handle = create("tn_loader", lib.tn_loader_new, data, model.handle, chosen)

    def __del__(self):
        # Its prefetching thread reads the arrays until it is freed.
        ffi.release(self.handle)


class Trainer(binding.Trainer):
    def __init__(self, model, optimizer=None, loss=None, **fields):
        self.keep = keep = []
        super().__init__(
            model, converted(keep, optimizer), converted(keep, loss), **converted(keep, fields)
        )
        self.teachers.append((loss or {}).get("teacher"))
        self.state = lib.tn_trainer_get_state(self.handle)

    def call(self, name, *arguments):
        check(getattr(lib, f"tn_trainer_{name}")(self.handle, *arguments))

    def measure(self, name, *arguments):
        number = ffi.new("double *")
        self.call(name, *arguments, number)
        return number[0]

    def forward(self, arrays):
        return self._loss_of(lib.tn_trainer_forward, arrays)

    def set_gradient(self, name, array):
        array = np.ascontiguousarray(array, np.float32)
        self.call("set_gradient", name.encode(), floats(array), array.size)

    def add_loss(self, **fields):
        self.teachers.append(fields.get("teacher"))
        self.call("add_loss", settings("tn_loss_options", self.keep, **fields))

    def prune(self, **fields):
        self.call("prune", settings("tn_prune_options", self.keep, **fields))

    def fit(self, loader, watch=lambda progress: None, **fields):
        callback = ffi.callback("tn_fit_callback", lambda p, _: watch(p) or lib.TN_OK)
        chosen = settings("tn_fit_options", self.keep, callback=callback, **fields)
        result = ffi.new("tn_fit_result *")
        check(lib.tn_fit(self.handle, loader.handle, chosen, result))
        return result
