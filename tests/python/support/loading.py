"""Data sets and loaders for tests, with models that only declare their inputs and outputs."""

import os

import numpy as np
from binding import TARGET, Context, Model, check, create, ffi, lib, options, text, to_arrays
from onnx import helper

TRAIN, VALIDATION, TEST = range(3)


def ports(inputs, outputs=None):
    """`inputs` is a sample's shape, or maps names to (shape, dtype). None is an open size."""
    if not isinstance(inputs, dict):
        inputs = {"input": (inputs, np.float32)}
    outputs = outputs if isinstance(outputs, dict) else {"scores": outputs or 10}

    def port(name, shape, dtype=np.float32):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, ["N", *shape])

    nodes = [helper.make_node("Opaque", inputs, [name], domain="test") for name in outputs]
    graph = helper.make_graph(
        nodes,
        "ports",
        [port(name, *form) for name, form in inputs.items()],
        [port(name, np.atleast_1d(width).tolist()) for name, width in outputs.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("test", 1)]
    return Model(helper.make_model(graph, opset_imports=opsets))


def preprocess(model, preset=None, **fields):
    chosen = options("tn_preprocess", **fields)
    if preset:
        check(lib.tn_preprocess_preset(chosen, preset.encode()))
    check(lib.tn_model_set_preprocess(model.handle, chosen))
    return model


def c_text(value):
    return ffi.new("char[]", os.fsencode(value))


def class_names(classes):
    return [text(classes.names[i]) for i in range(classes.count)]


def with_classes(model, names):
    texts = [c_text(name) for name in names]
    array = ffi.new("char *[]", texts)
    check(lib.tn_model_set_classes(model.handle, ffi.new("tn_classes *", [len(names), array])))
    return model


class Dataset:
    def __init__(self, path=None, *, inputs=None, threads=1, **fields):
        self.context = Context(threads)
        if inputs:
            paths = [c_text(each) for each in inputs]
            arguments = (
                lib.tn_dataset_open_unlabelled,
                self.context.handle,
                paths,
                len(paths),
                ffi.NULL,
            )
        else:
            fields = {name: c_text(value) for name, value in fields.items()}
            chosen = options("tn_dataset_options", **fields)
            path = c_text(path) if path else ffi.NULL
            arguments = lib.tn_dataset_open, self.context.handle, path, chosen
        self.handle = create("tn_dataset", *arguments)

    def counts(self):
        return [lib.tn_dataset_sample_count(self.handle, split) for split in range(3)]

    def classes(self):
        return class_names(lib.tn_dataset_classes(self.handle))

    def load(self, model, **fields):
        """The inputs and labels of a whole epoch."""
        epoch = Loader(self, model, **fields).epoch()
        return epoch["input"], epoch.get(TARGET)


class Loader:
    def __init__(self, dataset, model, **fields):
        self.dataset = dataset
        chosen = options("tn_loader_options", **fields)
        self.handle = create("tn_loader", lib.tn_loader_new, dataset.handle, model.handle, chosen)

    def __iter__(self):
        batch = ffi.new("const tn_batch **")
        while (status := lib.tn_loader_next(self.handle, batch)) != lib.TN_END:
            check(status)
            yield to_arrays(batch[0])

    def epoch(self):
        batches = list(self)
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
