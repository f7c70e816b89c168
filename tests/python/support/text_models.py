"""Small transformers and a tokenizer, for the tests of text."""

import json

import numpy as np
import onnx
from onnx_files import normal, parse, session

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "café", '"', ",", "total"]
WORDS += [f"w{i}" for i in range(30)]
VOCABULARY, POSITIONS, WIDTH = len(WORDS), 24, 16
INTEGERS = {
    name: np.array(number, np.int64)
    for name, number in dict(zero=0, one=1, at0=[0], at1=[1], at2=[2], at12=[1, 2]).items()
}
HEADS = {
    "classes": (
        "float[N,2] logits",
        "first = Gather<axis=1>(h, zero)\nlogits = MatMul(first, two)",
    ),
    "score": ("float[N,1] logits", "first = Gather<axis=1>(h, zero)\nlogits = MatMul(first, own)"),
    "tags": ("float[N,L,3] logits", "logits = MatMul(h, three)"),
    "hidden": ("float[N,L,16] last_hidden_state", "last_hidden_state = Tanh(h)"),
    "unmasked mean": (
        "float[N,2] logits",
        "mean = ReduceMean<axes=[1], keepdims=0>(h)\nlogits = MatMul(mean, two)",
    ),
    "spans": (
        "float[N,L] start_logits, float[N,L] end_logits",
        """both = MatMul(h, two)
        start_logits = Gather<axis=2>(both, zero)
        end_logits = Gather<axis=2>(both, one)""",
    ),
}


def save(model, path):
    used = {name for node in model.graph.node for name in node.input}
    kept = [tensor for tensor in model.graph.initializer if tensor.name in used]
    del model.graph.initializer[:]
    model.graph.initializer.extend(kept)
    onnx.save(model, path)
    return path


def weights():
    random = np.random.default_rng(0)
    shapes = dict(wq=WIDTH, wk=WIDTH, wv=WIDTH, own=1, two=2, three=3, head=VOCABULARY)
    made = {name: random.standard_normal((WIDTH, n), np.float32) / 4 for name, n in shapes.items()}
    tables = dict(words=(VOCABULARY, WIDTH), places=(POSITIONS, WIDTH), kinds=(2, WIDTH))
    tables = {name: normal(*shape) for name, shape in tables.items()}
    return made | tables | INTEGERS | dict(unit=np.float32(1), far=np.float32(1e4))


def save_encoder(path, head="classes", length="L", mask=True, first_position=0, trained=False):
    outputs, ending = HEADS[head]
    inputs = ["input_ids", "token_type_ids", *["attention_mask"] * mask]
    masking = """flags = Cast<to=1>(attention_mask)
        gaps = Sub(flags, unit)
        bias = Mul(gaps, far)
        biases = Unsqueeze(bias, at1)
        masked = Add(scores, biases)"""
    graph = f"""({", ".join(f"int64[N,{length}] {name}" for name in inputs)}) => ({outputs}) {{
        shape = Shape(input_ids)
        count = Gather(shape, one)
        end = Add(count, start)
        positions = Range(start, end, one)
        w = Gather(words, input_ids)
        t = Gather(kinds, token_type_ids)
        p = Gather(places, positions)
        wt = Add(w, t)
        x = Add(wt, p)
        q = MatMul(x, wq)
        k = MatMul(x, wk)
        v = MatMul(x, wv)
        kt = Transpose<perm=[0,2,1]>(k)
        scores = MatMul(q, kt)
        {masking if mask else "masked = Identity(scores)"}
        shares = Softmax(masked)
        mixed = MatMul(shares, v)
        h = Add(mixed, x)
        {ending}
    }}"""
    numbers = weights()
    for name in ("wq", "wk", "wv") if trained else ():  # Training makes a layer's rows alike.
        numbers[name] = numbers[name] / 2 + 4 * numbers[name][:1] * numbers[name][:, :1]
    return save(parse(graph, start=np.int64(first_position), **numbers), path)


def save_decoder(path, past="past_key_values.0", present="present.0"):
    """One causal layer with a cache, under Optimum's names."""
    graph = f"""(int64[N,L] input_ids, int64[N,T] attention_mask, int64[N,L] position_ids,
                 float[N,1,P,16] old_k, float[N,1,P,16] old_v)
        => (float[N,L,{VOCABULARY}] logits, float[N,1,T,16] new_k, float[N,1,T,16] new_v) {{
        w = Gather(words, input_ids)
        p = Gather(places, position_ids)
        x = Add(w, p)
        q0 = MatMul(x, wq)
        k0 = MatMul(x, wk)
        v0 = MatMul(x, wv)
        q = Unsqueeze(q0, at1)
        k = Unsqueeze(k0, at1)
        v = Unsqueeze(v0, at1)
        new_k = Concat<axis=2>(old_k, k)
        new_v = Concat<axis=2>(old_v, v)
        kt = Transpose<perm=[0,1,3,2]>(new_k)
        scores = MatMul(q, kt)
        before = Shape<start=2, end=3>(old_k)
        all = Shape<start=2, end=3>(new_k)
        first = Squeeze(before)
        end = Squeeze(all)
        asking = Range(first, end, one)
        asked = Range(zero, end, one)
        rows = Unsqueeze(asking, at1)
        is_earlier = LessOrEqual(asked, rows)
        earlier = Cast<to=1>(is_earlier)
        flags = Cast<to=1>(attention_mask)
        columns = Unsqueeze(flags, at12)
        seen = Mul(earlier, columns)
        gaps = Sub(seen, unit)
        bias = Mul(gaps, far)
        masked = Add(scores, bias)
        shares = Softmax(masked)
        mixed = MatMul(shares, new_v)
        flat = Squeeze(mixed, at1)
        h = Add(flat, x)
        logits = MatMul(h, head)
    }}"""
    model = parse(graph, **weights())
    names = {
        f"{old}_{part[0]}": f"{new}.{part}"
        for old, new in (("old", past), ("new", present))
        for part in ("key", "value")
    }
    for port in (*model.graph.input, *model.graph.output):
        port.name = names.get(port.name, port.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return save(model, path)


def save_tokenizer(path, closes=True):
    """Of whole words, with padding and truncation of its own that must not apply."""
    bert = {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}
    vocabulary = {word: i for i, word in enumerate(WORDS)}
    cutting = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_to_multiple_of": None}
    description = {
        "version": "1.0",
        "truncation": cutting,
        "padding": padding | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"},
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": bert if closes else None,
        "decoder": None,
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    path.write_text(json.dumps(description))
    return path


def sequences(count, seed=0, longest=20):
    random = np.random.default_rng(seed)
    lengths = random.integers(2, longest + 1, count)
    return [random.integers(4, VOCABULARY, length).tolist() for length in lengths]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def alone(path, rows, types=None):
    """ONNX Runtime's first output for each sequence on its own."""
    runtime, found = session(str(path)), []
    for i, row in enumerate(rows):
        ids = np.array([row])
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.array([types[i]]) if types else np.zeros_like(ids),
            "position_ids": np.arange(ids.size)[None],
        }
        empty = np.zeros((1, 1, 0, WIDTH), np.float32)
        feed = {port.name: known.get(port.name, empty) for port in runtime.get_inputs()}
        found.append(runtime.run(None, feed)[0][0])
    return found
