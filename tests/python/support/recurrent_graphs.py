"""Random configurations of LSTM, GRU and RNN."""

import numpy as np
from operator_cases import Case

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
# With the alphas and betas that each takes.
SMOOTH = {
    "Sigmoid": ([], []),
    "Tanh": ([], []),
    "ScaledTanh": ([0.9], [0.7]),
    "Softsign": ([], []),
    "Softplus": ([], []),
    "Affine": ([0.3], [0.1]),
}
KINKED = {
    "Relu": ([], []),
    "LeakyRelu": ([0.2], []),
    "HardSigmoid": ([0.3], [0.4]),
    "Elu": ([0.8], []),
    "ThresholdedRelu": ([0.1], []),
}


def random_attributes(rng, op, smooth):
    attributes = {"direction": str(rng.choice(["forward", "reverse", "bidirectional"]))}
    directions = 1 + (attributes["direction"] == "bidirectional")
    if rng.random() < 0.5:
        choices = SMOOTH if smooth else SMOOTH | KINKED
        names = [str(name) for name in rng.choice(list(choices), FUNCTIONS[op] * directions)]
        attributes["activations"] = names
        for i, key in enumerate(["activation_alpha", "activation_beta"]):
            if numbers := [number for name in names for number in choices[name][i]]:
                attributes[key] = numbers
    if not smooth and rng.random() < 0.3:
        attributes["clip"] = 0.7
    if op == "GRU":
        attributes["linear_before_reset"] = int(rng.integers(2))
    if op == "LSTM":
        attributes["input_forget"] = int(rng.random() < 0.25)
    return attributes, directions


def random_case(seed, smooth=False, units=None, samples=None):
    """One node with the steps first. Each optional operand is there half of the time."""
    rng = np.random.default_rng(seed)
    op = list(GATES)[seed % 3]
    attributes, directions = random_attributes(rng, op, smooth)
    units = units or int(rng.choice([1, 3, 16, 21, 40]))
    steps, inputs = int(rng.integers(2, 6)), int(rng.integers(1, 10))
    samples = samples or int(rng.integers(1, 9))
    rows = GATES[op] * units

    def drawn(*shape, scale=0.5):
        return (scale * rng.standard_normal(shape)).astype(np.float32)

    lengths = rng.integers(0, steps + 1, samples).astype(np.int32)
    lengths[0] = steps
    optional = [drawn(directions, 2 * rows), lengths, drawn(directions, samples, units)]
    if op == "LSTM":
        optional += [drawn(directions, samples, units), drawn(directions, 3 * units, scale=0.2)]
    return Case(
        op,
        drawn(steps, samples, inputs, scale=1),
        drawn(directions, rows, inputs, scale=0.5 * inputs**-0.5),
        drawn(directions, rows, units, scale=0.5 * units**-0.5),
        *(operand if rng.random() < 0.5 else None for operand in optional),
        outputs=3 if op == "LSTM" else 2,
        hidden_size=units,
        **attributes,
    )
