"""LSTM, GRU and RNN against ONNX Runtime."""

import numpy as np
import pytest
from binding import Model, ThinnetError, kernel_uses, lib
from onnx_files import assert_all_close, normal, parse, round_trip, session
from operator_cases import Case
from recurrent_graphs import random_case


def assert_runs_as_the_runtime(model, inputs, threads=1):
    outputs = Model(model, threads).run(inputs)
    assert_all_close(outputs.values(), session(model).run(None, inputs), 1e-4)


@pytest.mark.parametrize("seed", range(150))
def test_a_random_configuration_gives_the_runtimes_results(seed):
    assert_runs_as_the_runtime(*random_case(seed).model(fed=1 if seed % 2 else 8))


@pytest.mark.parametrize("samples", [1, 50])
@pytest.mark.parametrize("seed", range(6))
def test_threads_change_no_bit(seed, samples):
    model, inputs = random_case(seed, units=370, samples=samples).model()
    assert_runs_as_the_runtime(model, inputs, threads=3)
    one, three = (Model(model, threads).run(inputs) for threads in (1, 3))
    assert all(np.array_equal(one[name], three[name]) for name in one)


@pytest.mark.parametrize("seed", range(12))
def test_samples_first_is_the_same_in_another_order(seed):
    """ONNX Runtime has no kernel for that layout."""
    case = random_case(seed)
    model, inputs = case.model()
    y, *states = session(model).run(None, inputs)
    case.attributes["layout"] = 1
    for name in {"x0", "x5", "x6"} & case.operands.keys():
        case.operands[name] = case.operands[name].swapaxes(0, 1)
    model, inputs = case.model()
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_all_close(Model(model, 1).run(inputs).values(), expected, 1e-4)


def streaming_lstm():
    return parse(
        """(float[T, N, 5] x, float[1, N, 8] h, float[1, N, 8] c)
            => (float[T, 1, N, 8] y, float[1, N, 8] hn, float[1, N, 8] cn) {
            y, hn, cn = LSTM <hidden_size = 8> (x, w, r, b, "", h, c)
        }""",
        w=(1, 32, 5),
        r=(1, 32, 8),
        b=(1, 64),
    )


def test_carrying_the_state_equals_one_long_run():
    model, x = Model(streaming_lstm(), 1), normal(7, 3, 5)
    state = {"h": normal(1, 3, 8), "c": -normal(1, 3, 8)}
    whole = model.run({"x": x} | state)
    for step in range(7):
        outputs = model.run({"x": x[step : step + 1]} | state)
        state = {"h": outputs["hn"], "c": outputs["cn"]}
        assert_all_close(outputs["y"], whole["y"][step : step + 1])
    assert_all_close(state.values(), [whole["hn"], whole["cn"]])


def static_export():
    """As PyTorch writes one for a single sample, with constant states."""
    return parse(
        """(float[1, 6, 5] x) => (float[1, 16] y) {
            steps = Transpose <perm = [1, 0, 2]> (x)
            "", last = GRU <hidden_size = 8, direction = "bidirectional",
                            linear_before_reset = 1> (steps, w, r, b, "", zeros)
            both = Transpose <perm = [1, 0, 2]> (last)
            y = Reshape(both, flat)
        }""",
        w=(2, 24, 5),
        r=(2, 24, 8),
        b=(2, 48),
        zeros=np.zeros((2, 1, 8), np.float32),
        flat=np.array([1, 16]),
    )


def test_a_static_export_takes_a_whole_batch_at_once():
    x, model = normal(5, 6, 5), Model(static_export(), 1)
    each = [session(static_export()).run(None, {"x": sample[None]})[0] for sample in x]
    assert_all_close([model.run({"x": x})["y"]], [np.concatenate(each)])
    kernels = kernel_uses(model.inspect(batch=5), "inference")
    assert [uses for name, uses in kernels.items() if name.startswith("recurrence")] == [1]


def test_it_is_written_back_as_the_same_operator(tmp_path):
    saved = round_trip(static_export(), tmp_path)
    assert [node.op_type for node in saved.graph.node] == [
        "Transpose",
        "GRU",
        "Transpose",
        "Reshape",
    ]


def test_multiply_adds_are_those_of_both_matrices_at_each_step():
    assert Model(static_export(), 1).inspect().macs == 6 * 2 * 24 * (5 + 8)


def test_a_zero_state_is_no_parameter():
    assert Model(static_export(), 1).parameters().keys() == {"w", "r", "b"}


X, W, R = normal(4, 2, 5), normal(1, 3, 5), normal(1, 3, 3)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("RNN", X[0], W, R), "needs steps, samples and features"),
        (Case("GRU", X, W, R), r"weights W of shape \[1, 3, 5\], and needs \[1, 9, 5\]"),
        (Case("RNN", X, W, R, direction="bidirectional"), r"needs \[2, 3, 5\]"),
        (Case("RNN", X, W, R, direction="sideways"), '"sideways", not forward'),
        (Case("RNN", X, W, R, hidden_size=0), "hidden size of 0"),
        (Case("RNN", X, W, R, normal(1, 3)), "biases of shape"),
        (Case("RNN", X, W, R, None, None, normal(1, 3, 3)), "initial hidden state of shape"),
        (Case("RNN", X, W, R, None, np.int32([4, 5])), "sample 1 has the length 5"),
        (Case("RNN", X, W, R, None, np.int32([-1, 2])), "sample 0 has the length -1"),
        (Case("RNN", X, W, R, activations=["Gelu"]), '"Gelu", which ONNX does not define'),
        (Case("LSTM", X, W, R, activations=["Tanh"]), "lists 1 activations, and needs 3"),
        (Case("RNN", X, W, R, clip=-1.0), "not positive"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_faulty_node_is_named_with_its_cause(case, message):
    model, inputs = case.model()
    with pytest.raises(ThinnetError, match=f'{case.op} "it".*{message}') as refusal:
        Model(model, 1).run(inputs)
    assert refusal.value.status == lib.TN_ERROR_MISMATCH
