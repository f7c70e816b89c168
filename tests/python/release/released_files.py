"""The jobs behind the files in released/, and what is recorded of them.

At a release, running this adds that version's folder. One that exists is never written again, and a
job may change only in ways that leave the earlier folders' tests whole.
"""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import thinnet as tn

RELEASED = Path(__file__).with_name("released")
CONTEXT = tn.Context(threads=1)
LAYERS = "conv:8:3,bn,relu,maxpool:2,flatten,dense:16,relu,dropout:0.1,dense:3"
SAVED_STEP = 9
FORMS = {
    "float": {},
    "float_packed": {"packed": True},
    "simulation": {"simulation": True},
    "integer": {},
    "integer_packed": {"packed": True},
    "aliases_packed": {"packed": True},
}


def load(folder, form):
    return tn.load(folder / f"{form}.onnx", context=CONTEXT)


def data_of(folder):
    return tn.Dataset(folder / "data.npz", context=CONTEXT)


def state_of(model):
    """All that a file holds of the parameters and quantizers, as arrays by name."""
    state = {}
    for name, p in model.parameters.items():
        state |= {
            f"{name} values": p.values,
            f"{name} mask": p.mask,
            f"{name} clusters": p.clusters,
        }
    for name, q in tn.quantizers(model).items():
        state[f"{name} grid"] = f"{q.bits} {q.symmetry} {q.range} {q.lowest} {q.highest}"
        state |= {f"{name} scale": q.scale, f"{name} zero point": q.zero_point}
    return state


def own_loop(folder):
    """Adam on a clustered and quantized model, while it is pruned further."""
    model = load(folder, "simulation")
    trainer = tn.Trainer(model, steps=20, seed=3)
    trainer.prune(tn.Pruning(0.8, include="conv1.weight", begin_step=0, end_step=16, frequency=4))
    return trainer, data_of(folder).loader(model, batch=8, seed=5)


def update_with_known_gradients(trainer, loader):
    """No kernel has a part in this result, which shows the optimizer's state on any processor."""
    batch = next(iter(loader))
    trainer.forward(batch)
    trainer.backward()
    moved = trainer.gradients()
    for name, gradient in moved.items():
        trainer.set_gradient(name, np.linspace(-0.01, 0.02, gradient.size).reshape(gradient.shape))
    trainer.update()
    values = {name: trainer.model.parameters[name].values for name in moved}
    return values | {"labels": batch[tn.TARGET]}


def fit_with_channels(folder, steps=12):
    """SGD with early stopping, while channels are removed."""
    model = load(folder, "dense")
    trainer = tn.Trainer(model, tn.SGD(0.05, momentum=0.9))
    trainer.prune(tn.Pruning(0.5, pattern="channels", channel_multiple=2, end_step=4, frequency=2))
    settings = {"steps": steps, "batch": 8, "patience": 9, "validate_every": 3, "resume": True}
    return model, trainer.fit(data_of(folder), checkpoint=folder / "fit.checkpoint", **settings)


def lottery_rounds(folder, count):
    lottery = tn.Lottery(load(folder, "dense"), rate=0.5, rewind_step=2)
    settings = {"folder": folder / "lottery", "steps": 6, "batch": 8, "resume": True}
    return [lottery.next(data_of(folder), **settings) for _ in range(count)]


def pixels_of(folder):
    return np.load(folder / "data.npz")["x_val"]


def write_data(folder):
    random, arrays = np.random.default_rng(0), {}
    for split, count in ("train", 48), ("val", 12):
        y = random.integers(3, size=count)
        x = (
            random.integers(160, size=(count, 3, 6, 6))
            + 90 * np.eye(3, dtype=int)[y, :, None, None]
        )
        arrays |= {f"x_{split}": x.astype(np.uint8), f"y_{split}": y.astype(np.uint8)}
    np.savez_compressed(folder / "data.npz", **arrays)


def with_long_names(folder, model):

    model.save(folder / "long.onnx")
    proto = onnx.load(folder / "long.onnx")
    for node in proto.graph.node:
        node.name = f"/backbone/stages/stages.0/blocks/blocks.0/residual/branch/{node.name}" * 3
    onnx.save(proto, folder / "long.onnx")
    renamed = load(folder, "long")
    (folder / "long.onnx").unlink()
    return renamed


def write_models(folder):
    model = tn.new(LAYERS, [3, 6, 6], context=CONTEXT)
    model.set_preprocess("imagenet", crop=0.875)
    model.classes = ["red", "grün", "青"]
    model.save(folder / "dense.onnx")
    tn.Trainer(model).fit(data_of(folder), steps=40, batch=8)
    tn.prune(model, tn.Pruning(targets={"fc1.weight": 0.7}))
    tn.cluster(model, 8, exclude="conv1.weight")
    plain = model.clone()
    overrides = {"conv1": (4, 0), "fc2": (6, 6)}
    tn.quantize(
        model, data_of(folder), overrides=overrides, learn_ranges=True, keep_batch_norm=True
    )
    models = {"float": plain, "aliases": with_long_names(folder, plain)}
    for form, options in FORMS.items():
        models.get(form.removesuffix("_packed"), model).save(folder / f"{form}.onnx", **options)


def write(folder):
    folder.mkdir(parents=True)
    write_data(folder)
    write_models(folder)
    records = {}
    for form in FORMS:
        model = load(folder, form)
        (batch,) = data_of(folder).loader(model, "validation")
        session = onnxruntime.InferenceSession(folder / f"{form}.onnx")
        records[form] = state_of(model)
        records[f"{form} run"] = {"output": session.run(None, {"input": batch["input"]})[0]}

    trainer, loader = own_loop(folder)
    trainer.fit(loader, steps=SAVED_STEP)
    trainer.save_checkpoint(folder / "loop.checkpoint", loader)
    records["loop"] = state_of(trainer.model)
    records["loop update"] = update_with_known_gradients(trainer, loader)
    model, result = fit_with_channels(folder)
    records["fit"] = state_of(model)
    records["fit result"] = {"best_step": result.best_step, "loss": result.best.loss}
    for finished in lottery_rounds(folder, 2):
        records[f"round {finished.index}"] = state_of(finished.model)
    flat = {f"{part}|{name}": x for part, record in records.items() for name, x in record.items()}
    np.savez_compressed(folder / "expected.npz", **flat)


if __name__ == "__main__":
    write(RELEASED / tn.__version__)
