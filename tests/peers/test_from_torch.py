"""A module trains in thinnet as it does in PyTorch, and never gets back weights that are wrong."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize, prune

import thinnet as tn

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
RATE = 0.1
HAS_JIT = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has dropped it")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def state_of(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def changed(module, before):
    return {name for name, now in module.state_dict().items() if not torch.equal(now, before[name])}


def assert_same_outputs(model, module, x):
    np.testing.assert_allclose(model(x), module.eval()(x).detach(), atol=2e-5)


def steps_in_thinnet(model, x, y, sparsity=None):
    trainer = tn.Trainer(model, tn.SGD(RATE, momentum=0, schedule="constant"), steps=3)
    if sparsity:
        trainer.prune(sparsity)
    for _ in range(3):
        trainer.step((x, y))


def steps_in_torch(module, x, y):
    optimizer = torch.optim.SGD(module.train().parameters(), RATE)
    for _ in range(3):
        optimizer.zero_grad()
        functional.cross_entropy(module(x), y).backward()
        optimizer.step()


def reloaded(model, folder):
    model.save(folder / "m.onnx")
    return tn.load(folder / "m.onnx")


class Tagger(nn.Module):
    def __init__(self, padding_row):
        super().__init__()
        self.words = nn.Embedding(40, 32, padding_idx=3)
        self.words.weight.data[3] = padding_row * torch.randn(32)
        self.register_buffer("projection", torch.randn(32, 48) / 6)
        self.built_in = torch.randn(48, 48) / 7
        self.frozen = nn.Linear(48, 48).requires_grad_(False)
        self.twice, self.norm = nn.Linear(48, 48), nn.LayerNorm(48)
        self.head = nn.Linear(48, 4, bias=False)

    def forward(self, ids):
        x = self.frozen(self.words(ids).mean(1) @ self.projection @ self.built_in)
        return self.head(self.norm(self.twice(self.norm(self.twice(x)).tanh())))


def tagged():
    ids = torch.randint(40, (16, 6))
    ids[:, 4:] = 3
    return ids, torch.arange(16) % 4


@pytest.mark.parametrize("padding_row", [0, 1])
@pytest.mark.parametrize("saved", [False, True])
def test_steps_are_those_of_pytorch(tmp_path, padding_row, saved):
    module, (x, y) = Tagger(padding_row), tagged()
    judge, before = copy.deepcopy(module), state_of(module)
    model = tn.from_torch(module, x[:2])
    model = reloaded(model, tmp_path) if saved else model
    steps_in_thinnet(model, x, y)
    steps_in_torch(judge, x, y)
    for name, expected in judge.state_dict().items():
        np.testing.assert_allclose(model.parameters[name].values, expected, atol=1e-5, err_msg=name)
    assert model.copy_weights_to(module) == []
    assert changed(module, before) == changed(judge, before)
    assert_same_outputs(model, module, x)


def test_what_does_not_train_is_not_pruned(tmp_path):
    module, (x, y) = Tagger(1), tagged()
    model, before = tn.from_torch(module, x), state_of(module)
    for pruned in reloaded(model, tmp_path), model:
        tn.prune(pruned, tn.Pruning(0.5, include=["words.weight"]))
        sparse = {name for name, p in pruned.parameters.items() if not p.mask.all()}
        assert sparse == {"words.weight", "twice.weight"}
    steps_in_thinnet(model, x, y)
    model.copy_weights_to(module)
    assert torch.equal(module.words.weight[3], before["words.weight"][3])
    assert_same_outputs(model, module, x)

    model.unfreeze()
    steps_in_thinnet(model, x, y)
    assert not np.array_equal(model.parameters["frozen.weight"].values, before["frozen.weight"])
    assert np.array_equal(model.parameters["projection"].values, before["projection"])


def test_a_weight_that_looks_designed_trains_if_it_does_in_pytorch(tmp_path):
    module = nn.Sequential(nn.Linear(8, 8, bias=False), nn.Linear(8, 4))
    nn.init.eye_(module[0].weight)
    model, x, y = tn.from_torch(module, torch.zeros(1, 8)), torch.randn(16, 8), torch.arange(16) % 4
    model = reloaded(model, tmp_path)
    steps_in_thinnet(model, x, y)
    steps_in_torch(module, x, y)
    np.testing.assert_allclose(
        model.parameters["0.weight"].values, module[0].weight.data, atol=1e-6
    )


class Gated(nn.Module):
    """In a file, its gate and its gains look like constants."""

    def __init__(self):
        super().__init__()
        self.gains, self.gate = nn.Parameter(torch.ones(8)), nn.Parameter(torch.zeros(()))
        self.block, self.head = nn.Linear(8, 8), nn.Linear(8, 4)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        x = x * self.gains
        return self.head(x + self.gate * self.block(x))


@pytest.mark.parametrize("saved", [False, True])
def test_scalars_train_if_they_do_in_pytorch(tmp_path, saved):
    module, x, y = Gated(), torch.randn(16, 8), torch.arange(16) % 4
    judge, model = copy.deepcopy(module), tn.from_torch(module, x)
    model = reloaded(model.clone(), tmp_path) if saved else model
    steps_in_thinnet(model, x, y)
    steps_in_torch(judge, x, y)
    assert model.copy_weights_to(module) == []
    torch.testing.assert_close(module.state_dict(), judge.state_dict())


@pytest.mark.parametrize(
    ("wrap", "dropouts"),
    [
        (nn.DataParallel, 1),
        (lambda module: torch.compile(module, backend="eager"), 1),
        pytest.param(lambda module: torch.jit.script(module), 1, marks=HAS_JIT),
        pytest.param(lambda m: torch.jit.trace(m.eval(), torch.zeros(2, 8)), 0, marks=HAS_JIT),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:no signature")
def test_a_wrapped_module_is_as_the_module(wrap, dropouts):
    module = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 4))
    wrapper, x = wrap(module), torch.randn(16, 8)
    model = tn.from_torch(wrapper, x)
    assert sum(layer.op_type == "Dropout" for layer in model.inspect().layers) == dropouts
    steps_in_thinnet(model, x, torch.arange(16) % 4)
    assert model.copy_weights_to(wrapper) == []
    assert_same_outputs(model, module, x)


class Modern(nn.Module):
    """Tracing has no RMSNorm and no Fourier transform."""

    def __init__(self):
        super().__init__()
        self.words, self.norm = nn.Embedding(40, 16, padding_idx=3), nn.RMSNorm(16)
        self.mix, self.batch_norm = nn.Conv1d(16, 32, 3, padding=1), nn.BatchNorm1d(32)
        self.drop, self.head = nn.Dropout(0), nn.Linear(16, 4)

    def forward(self, ids):
        x = self.norm(torch.fft.fft(self.words(ids), dim=1).real)
        gate, linear = self.batch_norm(self.mix(x.transpose(1, 2))).chunk(2, dim=1)
        first, *_, last = (functional.silu(gate) * linear).unbind(2)
        return self.head(self.drop(first + last))


@pytest.mark.parametrize("batch", [1, 2])
def test_a_module_that_cannot_be_traced_trains_as_in_pytorch(batch):
    module, (x, y) = Modern(), tagged()
    judge, model = copy.deepcopy(module), tn.from_torch(module, {"ids": x[:batch]})
    steps_in_thinnet(model, x, y)
    steps_in_torch(judge, x, y)
    assert model.copy_weights_to(module) == []
    for name, expected in judge.state_dict().items():
        if "batches" not in name:
            torch.testing.assert_close(module.state_dict()[name], expected, atol=2e-3, rtol=0)


def test_a_module_that_cannot_be_traced_keeps_its_dropout():
    module, x = Modern(), tagged()[0]
    module.drop.p = 0.5
    model = tn.from_torch(module, x)
    assert sum(layer.op_type == "Dropout" for layer in model.inspect().layers) == 1
    assert_same_outputs(model, module, x)


class Around(nn.Module):
    """Its output is the input, but for the dropout."""

    def __init__(self, drop):
        super().__init__()
        self.mix, self.drop = nn.Conv2d(8, 8, 1), drop
        nn.init.dirac_(self.mix.weight)
        nn.init.zeros_(self.mix.bias)

    def forward(self, x):
        x = self.mix(x)
        return self.drop(x) if isinstance(self.drop, nn.Module) else self.drop(self, x)


def attend_to_self(self, x):
    """With one key, attention gives the value."""
    x = x.reshape(-1, 8, 16, 1, 1).flatten(1, 2)
    rate = 0.25 if self.training else 0.0
    return functional.scaled_dot_product_attention(x, x, x, dropout_p=rate).reshape(-1, 8, 4, 4)


DROPOUTS = {
    "module": nn.Dropout(0.25),
    "in place": nn.Dropout(0.25, inplace=True),
    "channels": nn.Dropout2d(0.25),
    "function": lambda self, x: functional.dropout(x, 0.25, self.training),
    "rate by mode": lambda self, x: functional.dropout(x, 0.25 * self.training, self.training),
    "switched off": lambda self, x: functional.dropout(x, 0.25, training=False),
    "attention": attend_to_self,
}


def training_output(model, x):
    seen = []

    def loss(output, _batch):
        seen.append(output.copy())
        return 0.0, np.zeros_like(output)

    tn.Trainer(model, loss=loss).forward((x, x))
    return seen[0]


@pytest.mark.parametrize("kind", DROPOUTS)
def test_dropout_drops_in_training_alone(tmp_path, kind):
    module, x = Around(DROPOUTS[kind]).eval(), torch.ones(256, 8, 4, 4)
    state = torch.get_rng_state()
    model = reloaded(tn.from_torch(module, x[:1]), tmp_path)
    assert torch.equal(state, torch.get_rng_state()) and not module.training

    ours, theirs = training_output(model, x), module.train()(x).detach().numpy()
    np.testing.assert_allclose(np.unique(ours), np.unique(theirs), rtol=1e-6)
    for axes in (), (2, 3):
        assert ours.any(axes).mean() == pytest.approx(theirs.any(axes).mean(), abs=0.04)
    np.testing.assert_array_equal(model(x), x)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    np.testing.assert_array_equal(session.run(None, {"x": x.numpy()})[0], x)


def test_a_transformer_keeps_each_dropout():
    module = nn.Sequential(nn.TransformerEncoderLayer(16, 2, 32, 0.1, batch_first=True))
    x = torch.randn(3, 5, 16)
    model = tn.from_torch(module, x)
    assert sum(layer.op_type == "Dropout" for layer in model.inspect().layers) == 4
    assert_same_outputs(model, module, x)


def test_channels_go_and_layers_are_quantized_around_dropout(tmp_path):
    layers = nn.Conv2d(3, 32, 3), nn.Dropout2d(0.2), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.Dropout()
    x = torch.randn(16, 3, 6, 6)
    model = tn.from_torch(nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 4)), x)
    tn.prune(model, tn.Pruning(0.5, pattern="channels"))
    assert model.parameters["3.weight"].shape == (16, 16, 3, 3)
    expected = model(x)
    assert tn.quantize(model, x.numpy()).weight_count == 3
    model.save(tmp_path / "m.onnx")
    assert "Mul" not in {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"input": x.numpy()})
    np.testing.assert_allclose(found, expected, atol=0.05 * np.ptp(expected))


class Tallying(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, targets=None):
        x = functional.dropout(super().forward(x), 0.5, self.training)
        if self.training:
            self.calls += 1
            return (x - targets).square().mean()
        return x


def test_a_module_that_acts_otherwise_in_training_is_left_as_it_was():
    module, x = Tallying(), torch.randn(2, 4)
    model = tn.from_torch(module, x)
    assert module.calls == 0 and module.training
    assert "Dropout" in [layer.op_type for layer in model.inspect().layers]
    assert_same_outputs(model, module, x)


class Doubled(nn.Module):
    def forward(self, half):
        return 2 * half

    def right_inverse(self, weight):
        return weight / 2


class Symmetric(nn.Module):
    def forward(self, free):
        return free.triu() + free.triu(1).T


WRAPPERS = {
    "weight_norm": parametrizations.weight_norm,
    "weight_norm hook": nn.utils.weight_norm,
    "weight_norm of all": lambda layer: parametrizations.weight_norm(layer, dim=None),
    "prune": lambda layer: prune.l1_unstructured(layer, "weight", 0.3),
    "invertible": lambda layer: parametrize.register_parametrization(layer, "weight", Doubled()),
}
CONSTRAINTS = {
    "spectral_norm": parametrizations.spectral_norm,
    "spectral_norm hook": nn.utils.spectral_norm,
    "orthogonal": parametrizations.orthogonal,
    "symmetric": lambda layer: parametrize.register_parametrization(layer, "weight", Symmetric()),
    "pruned weight_norm": lambda x: prune.l1_unstructured(nn.utils.weight_norm(x), "weight_v", 0.3),
}


def wrapped(wrap):
    module = nn.Sequential(wrap(nn.Linear(48, 48)), nn.Tanh(), nn.Linear(48, 4))
    x, y = torch.randn(16, 48), torch.arange(16) % 4
    module(x)
    before = state_of(module)
    with torch.inference_mode():
        model = tn.from_torch(module, x)
    assert not changed(module, before) and before.keys() == module.state_dict().keys()
    assert model.parameters.keys() == {"0.weight", "0.bias", "2.weight", "2.bias"}
    assert_same_outputs(model, module, x)
    return module, model, x, y


@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_computed_weight_is_pruned_and_goes_back(kind):
    module, model, x, y = wrapped(WRAPPERS[kind])
    weight = model.parameters["0.weight"]
    np.testing.assert_array_equal(weight.mask, getattr(module[0], "weight_mask", 1) != 0)
    steps_in_thinnet(model, x, y, sparsity=0.6)
    weight.mask &= np.arange(48)[:, None] != 7  # A whole filter.
    assert model.copy_weights_to(module) == []
    assert_same_outputs(model, module, x)
    np.testing.assert_array_equal(module[0].weight != 0, weight.mask)
    assert weight.mask.mean() < 0.4
    steps_in_torch(module, x, y)
    assert module(x).isfinite().all()
    assert kind != "prune" or np.array_equal(module[0].weight != 0, weight.mask)


@pytest.mark.parametrize("kind", CONSTRAINTS)
def test_a_weight_that_left_its_constraint_is_named(kind):
    module, model, x, y = wrapped(CONSTRAINTS[kind])
    assert model.copy_weights_to(module) == []
    steps_in_thinnet(model, x, y, sparsity=0.6)
    before = state_of(module)
    with pytest.raises(tn.MismatchError, match=r"0\.weight: the original computes it"):
        model.copy_weights_to(module)
    assert "0.weight" in model.copy_weights_to(module, strict=False)
    assert not changed(module, before)


def network(norm):
    layers = []
    for inputs in 3, 16:
        layers += [nn.Conv2d(inputs, 16, 3), nn.BatchNorm2d(16) if norm else nn.Identity()]
        layers.append(nn.ReLU())
    tail = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4)
    module = nn.Sequential(*layers, *tail)
    steps_in_torch(module, 3 * torch.randn(16, 3, 8, 8) + 1, torch.arange(16) % 4)
    return module


def new_head(model, _x):
    model.cut()
    model.add_layers("dense:4")


def fold_and_new_head(model, x):
    tn.fold_batch_norm(model)
    new_head(model, x)


EDITS = {
    "fold": lambda model, x: tn.fold_batch_norm(model),
    "quantize": tn.quantize,
    "simulate": lambda model, x: tn.quantize(model, x, keep_batch_norm=True),
    "equalize": tn.equalize,
    "channels": lambda model, x: tn.prune(model, tn.Pruning(0.5, pattern="channels")),
    "new head": new_head,
    "fold and new head": fold_and_new_head,
}


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("norm", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_no_edit_leads_to_a_wrong_module(tmp_path, edit, norm, saved):
    module, x = network(norm), torch.randn(16, 3, 8, 8)
    model, before = tn.from_torch(module, x), state_of(module)
    steps_in_thinnet(model, x, torch.arange(16) % 4)
    EDITS[edit](model, x.numpy())
    if saved:
        model.save(tmp_path / "m.onnx", simulation=bool(tn.quantizers(model)))
        model = tn.load(tmp_path / "m.onnx")
    left_out = model.copy_weights_to(module, strict=False)
    assert not changed(module, before) & set(left_out)

    for tensor in tn.quantizers(model):
        tn.set_quantizer(model, tensor, None)
    if edit == "channels" or (norm and edit not in ("simulate", "new head")):
        assert set(left_out) >= {name for name in before if "batches" not in name}
    elif "new head" in edit:
        assert changed(module, before) >= {"0.weight", "8.bias"}
        model.cut()
        assert_same_outputs(model, module[:-1], x)
    else:
        assert left_out == []
        assert_same_outputs(model, module, x)


@pytest.mark.parametrize("saved", [False, True])
def test_weights_that_quantize_transposed_go_back(tmp_path, saved):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    module, x = nn.Sequential(nn.Linear(16, 16), layer), torch.randn(4, 5, 16)
    model = tn.from_torch(module, x)
    tn.prune(model, tn.Pruning(0.5, include=["*"]))
    expected = model(x)
    tn.quantize(model, x.numpy(), keep_batch_norm=True)
    if saved:
        model.save(tmp_path / "m.onnx", simulation=True)
        model = tn.load(tmp_path / "m.onnx")
    assert model.copy_weights_to(module) == []
    np.testing.assert_allclose(module.eval()(x).detach(), expected, atol=2e-5)


def scaled(model, folder, before, after):
    """Puts arithmetic, as pairs of an operator and a constant, at either end of the model."""
    model.save(folder / "m.onnx")
    proto = onnx.load(folder / "m.onnx")
    graph = proto.graph

    def chain(x, steps):
        for operator, constant in steps:
            y = f"{x}/{operator}"
            value = onnx.numpy_helper.from_array(np.asarray(constant, np.float32))
            graph.node.append(onnx.helper.make_node("Constant", [], [f"{y}/by"], value=value))
            graph.node.append(onnx.helper.make_node(operator, [x, f"{y}/by"], [y]))
            x = y
        return x

    own, port = list(graph.node), graph.input[0].name
    standard = chain(port, before)
    for node in own:
        node.input[:] = [standard if name == port else name for name in node.input]
    graph.output[0].name = chain(graph.output[0].name, after)
    onnx.save(proto, folder / "m.onnx")
    return tn.load(folder / "m.onnx")


class WideAndDeep(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.deep, self.head = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(12, 3)

    def forward(self, x):
        return self.head(torch.cat([self.wide(x), self.deep(x).relu()], -1) * 0.5)


def perceptron(*first):
    return nn.Sequential(*first, nn.Linear(6, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 3))


DEVIATIONS = np.array([1e5, 1, 1e-3, 20, 1, 300])
STANDARDIZE = [("Sub", 3 * DEVIATIONS), ("Mul", 1 / DEVIATIONS)]
RESTORE = [("Mul", [1e5, 1, 0.01]), ("Add", [4e5, -2, 0])]


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (perceptron, (16, 6)),
        (lambda: perceptron(nn.Flatten(), nn.Dropout(0.1)), (16, 6)),
        (lambda: nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 3)), (16, 5, 6)),
        (lambda: nn.Linear(6, 3), (16, 6)),
        (WideAndDeep, (16, 6)),
    ],
)
def test_standardizing_is_folded_back(tmp_path, make, shape):
    module, x = make().eval(), (torch.randn(shape) + 3) * torch.Tensor(DEVIATIONS)
    model = scaled(tn.from_torch(module, x), tmp_path, STANDARDIZE, RESTORE)
    weight = next(iter(model.parameters.values()))
    weight.mask = np.random.default_rng(0).random(weight.shape) > 0.3
    expected = model(x)
    assert model.copy_weights_to(module) == []
    np.testing.assert_array_equal(model(x), expected)
    assert (abs(module(x).detach().numpy() - expected) < 1e-4 * np.array(RESTORE[0][1])).all()
    np.testing.assert_array_equal(module.state_dict()[weight.name] != 0, weight.mask)


def saturated():
    module = nn.Sequential(*perceptron(), nn.Softmax(1))
    module[-2].bias.data[0] = 12
    return module


@pytest.mark.parametrize(
    ("make", "before", "after"),
    [
        (lambda: perceptron(nn.Tanh()), [("Div", 1.25)], []),
        (lambda: nn.Sequential(nn.Tanh(), *saturated()), [("Div", 1.25)], []),
        (lambda: perceptron(nn.Linear(6, 6, bias=False)), STANDARDIZE, []),
        (saturated, [], [("Mul", 1.25)]),
    ],
)
def test_arithmetic_that_no_layer_can_take_is_noticed(tmp_path, make, before, after):
    module = make()
    model = scaled(tn.from_torch(module, torch.randn(4, 6)), tmp_path, before, after)
    state = state_of(module)
    for parameter in model.parameters.values():
        parameter.values += 0.1
    with pytest.raises(tn.MismatchError, match="would not compute"):
        model.copy_weights_to(module)
    assert set(model.copy_weights_to(module, strict=False)) == model.parameters.keys()
    assert not changed(module, state)


def test_the_file_of_another_exporter_goes_back(tmp_path):
    module, x = WideAndDeep().eval(), torch.randn(4, 6)
    torch.onnx.export(module, (x,), tmp_path / "m.onnx", dynamo=True, verbose=False)
    model = tn.load(tmp_path / "m.onnx")
    steps_in_thinnet(model, x, torch.arange(4) % 3)
    assert model.copy_weights_to(module) == []
    assert_same_outputs(model, module, x)


def test_another_module_gets_the_weights_only_if_it_is_the_same_network():
    module, x = perceptron(), torch.randn(4, 6)
    model, same, other = tn.from_torch(module, x), perceptron(), perceptron()
    assert model.copy_weights_to(same) == []
    assert_same_outputs(model, same, x)
    other[2] = nn.Tanh()
    with pytest.raises(tn.MismatchError, match="would not compute"):
        model.copy_weights_to(other)
