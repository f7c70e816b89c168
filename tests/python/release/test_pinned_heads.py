"""A run that removed a transformer's channels while its heads were pinned goes on as it began.

`pinned_heads.checkpoint` is start() after three steps, saved by a build that did not follow heads.
"""

from pathlib import Path

import numpy as np
import pytest
from attention_graphs import WIDTH, inputs_for, transformer
from binding import TARGET, Model, ThinnetError, check, ffi, lib
from channel_support import groups, pruning
from training import Trainer

CHECKPOINT = bytes(Path(__file__).with_name("pinned_heads.checkpoint"))


def start():
    source = transformer("bert")
    for port in source.graph.input:
        port.type.tensor_type.shape.dim[1].dim_value = 5
    model, data = Model(source, threads=1), inputs_for(source, 4, 5)
    trainer = Trainer(model, steps=12)
    trainer.call("prune", pruning(trainer.keep, pattern=lib.TN_PRUNE_CHANNELS, sparsity=0.75))
    return model, trainer, data | {TARGET: np.tanh(data["x"])}


def removable(model):
    return [
        channels for channels, pinned in groups(model, channel_multiple=1).values() if not pinned
    ]


def test_the_heads_stay():
    model, trainer, data = start()
    check(lib.tn_checkpoint_load(trainer.handle, ffi.NULL, CHECKPOINT))
    assert removable(model) == [WIDTH, 16]
    for _ in range(9):
        trainer.step(data)
    assert removable(model) == [WIDTH, 8]


def test_heads_that_are_gone_do_not_come_back():
    _, trainer, data = start()
    for _ in range(6):
        trainer.step(data)
    with pytest.raises(ThinnetError, match="load the model again"):
        check(lib.tn_checkpoint_load(trainer.handle, ffi.NULL, CHECKPOINT))
    trainer.step(data)
