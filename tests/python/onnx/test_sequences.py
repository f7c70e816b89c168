"""Sequences that a graph makes only to take them apart again."""

import pytest
from binding import Model, ThinnetError
from onnx_files import assert_all_close, parse, random_inputs, round_trip, session

NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "last": -1, "sizes": [1, 4, 2]}
COMPUTED = "shape = Shape(x) n = Gather(shape, one)"


def model_of(body, rank):
    output = ", ".join("?" * rank)
    return parse(f"(float[N, 3, 7] x) => (float[{output}] y) {{ {body} }}", 18, **NUMBERS)


@pytest.mark.parametrize(
    ("body", "rank"),
    [
        ("s = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(s, last)", 2),
        ("s = SplitToSequence<axis=-1>(x) y = SequenceAt(s, two)", 3),
        ("s = SplitToSequence<axis=2>(x, three) y = SequenceAt(s, two)", 3),
        ("s = SplitToSequence<axis=2>(x, sizes) y = SequenceAt(s, one)", 3),
        ("s = SplitToSequence<axis=2>(x, sizes) y = SequenceAt(s, last)", 3),
        (f"{COMPUTED} s = SplitToSequence<axis=2>(x, n) y = SequenceAt(s, two)", 3),
        ("n = Mul(sizes, one) s = SplitToSequence<axis=2>(x, n) y = SequenceAt(s, one)", 3),
        ("r = Relu(x) s = SequenceConstruct(x, r) y = SequenceAt(s, last)", 3),
        ("r = Relu(x) s = SequenceConstruct(x, r, x) y = ConcatFromSequence<axis=1>(s)", 3),
        (
            "r = Relu(x) e = SequenceEmpty() s = SequenceInsert(e, x) t = SequenceInsert(s, r) "
            "y = ConcatFromSequence<axis=-1, new_axis=1>(t)",
            4,
        ),
    ],
)
def test_a_sequence_is_read_as_slices_and_joins(body, rank, tmp_path):
    model = model_of(body, rank)
    inputs = random_inputs(model)
    assert_all_close(Model(model, 1).run(inputs).values(), session(model).run(None, inputs))
    assert not any("Sequence" in node.op_type for node in round_trip(model, tmp_path).graph.node)


def test_another_use_is_kept_but_does_not_run(tmp_path):
    body = "s = SplitToSequence<axis=1>(x) t = SequenceErase(s, zero) a = SequenceAt(s, one)"
    model = model_of(f"{body} b = SequenceAt(t, one) y = Sub(a, b)", 3)
    round_trip(model, tmp_path)
    with pytest.raises(ThinnetError, match="SplitToSequence"):
        Model(model, 1).run(random_inputs(model))
