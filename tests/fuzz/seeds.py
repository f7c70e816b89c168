"""seeds.py FOLDER: writes each fuzz target's seeds to FOLDER/TARGET, and its dictionary beside."""

import gzip
import io
import json
import re
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "tests" / "python" / "support"))
from node_cases import node_cases  # noqa: E402
from random_graphs import GraphBuilder, random_network  # noqa: E402

LABELS = b"<labels>"
IMAGES = np.arange(4 * 32).reshape(4, 2, 4, 4)
CLASSES = np.array([0, 1, 2, 1])


def words_in(*patterns):
    """The short strings in some of the sources."""
    files = sorted(file for pattern in patterns for file in (ROOT / "src").glob(pattern))
    texts = re.findall(r'"([\w .@<>/#?-]{2,60})"', "".join(file.read_text() for file in files))
    return sorted({word for text in texts for word in text.split() if not word.endswith(".h")})


def operator_cases():
    """ONNX's own. The first input stays one; in a second form none does, and all is folded."""
    operators, counts = (
        {word.split(".")[-1] for word in words_in("ops/*/*.c", "onnx/opset_expansions.c")},
        {},
    )
    for case in node_cases():
        model = onnx.load_from_string(case.model.SerializeToString())
        graph = model.graph
        kinds = tuple(sorted({node.op_type for node in graph.node}))
        form = kinds, len(graph.input), tuple(a.name for a in graph.node[0].attribute)
        tensors = all(p.type.HasField("tensor_type") for p in [*graph.input, *graph.output])
        if not operators.issuperset(kinds) or not tensors:
            continue
        inputs, _ = next(case.data_sets())
        size = model.ByteSize() + sum(x.nbytes for x in inputs.values())
        counts[form] = counts.get(form, 0) + 1
        if size > 3000 or counts[form] > 2:
            continue
        for fed in (1, 0) if counts[form] == 1 else (1,):
            while len(graph.input) > fed:
                name = graph.input.pop().name
                graph.initializer.append(numpy_helper.from_array(inputs[name], name))
            yield f"{case.name}-{fed}", model


def networks():
    """fuzz_onnx compresses these."""
    for last in ("Gemm", "MatMul"):
        for wide in (False, True):
            net = GraphBuilder()
            x = net.op("Relu", net.batch_norm(net.conv("x", 2, 4), 4))
            x = net.op("Clip", net.op("Add", x, net.conv(x, 4, 4, group=4)), 0.0, 6.0)
            x = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
            x = net.op("Reshape", x, [-1, 16] if wide else [1, -1])
            x = net.op("Softmax", net.op(last, x, net.weight(16, 96 if wide else 3)))
            for node in net.nodes:  # A packed file has aliases for long names.
                node.name = "encoder/block/" * (0 if wide else 20) + node.name
            yield f"network-{last}-{wide}", net.model(["n" if wide else 1, 2, 4, 4], x)


def unusual_models():
    def parse(graph, opset=17):
        return onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> g {graph}'
        )

    plain = "(float[n,2,4,4] x) => (float[n,32] y) { y = Flatten(x) }"
    for key, contents in {
        "preprocess": {"version": 1, "scale": 0.5, "mean": [1, 2], "std": [2], "resize": "crop"}
        | {"crop": 0.875, "filter": "bicubic", "height": 4, "width": 4},
        "classes": {"version": 1, "names": ["a", "b", "c"]},
        "columns": {"version": 1, "names": ["a", "b"]},
    }.items():
        model = parse(plain)
        helper.set_model_props(model, {f"thinnet.{key}": json.dumps(contents)})
        yield key, model

    model = parse("(float[n,4] x) => (float[n,4] y) { y = MatMul(x, w) }")
    weight = numpy_helper.from_array(np.ones((4, 4), np.float32), "w")
    onnx.external_data_helper.set_external_data(weight, "weights.data", 8, 64)
    weight.ClearField("raw_data")
    model.graph.initializer.append(weight)
    yield "external", model

    forms = """(int64[n,2] ids) => (float[n,2,4] y)
        <uint8[4,2] t = {1, 2, 35, 4, 5, 96, 7, 8}, float[4,2] s = {1, 2, 3, 4, 5, 6, 7, 8},
         int8[4,4] w = {1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5, 6, 7, 8}, float[4] c = {1, 2, 3, 4},
         int32 base = {16}, int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 four = {4}> {
        g = Gather(t, ids) i = Cast<to = 6>(g) low = Mod(i, base) high = Div(i, base)
        d = Concat<axis = -1>(low, high) f = Cast<to = 1>(d) rows = Gather(s, ids)
        r = Range(zero, four, one) b = Div(r, two) e = Gather<axis = -1>(rows, b) x = Mul(f, e)
        q, step, z = DynamicQuantizeLinear(x) v = Transpose(w) m = MatMulInteger(q, v, z)
        sums = Cast<to = 1>(m) steps = Mul(step, c) h = Mul(sums, steps)
        u = Transpose(w) k = Transpose(s) a = DequantizeLinear<axis = 0, block_size = 2>(u, k)
        p = MatMul(h, a) y = Max(p) }"""
    groups = [{"bits": 4, "symmetry": "unsigned", "tensors": ["t"]}]
    groups.append({"bits": 8, "symmetry": "symmetric", "tensors": ["w"]})
    model = parse(forms, 21)
    notes = json.dumps({"version": 1, "groups": groups})
    helper.set_model_props(model, {"thinnet.quantizers": notes})
    yield "layer-forms", model

    functions = """(float[n,4] x) => (float[n,4] y) { y = local.outer<a = 0.5>(x) }
        <domain: "local", opset_import: ["" : 17, "local" : 1]>
        outer<a>(p) => (q) { r = local.inner<b: float = @a>(p) q = Add(r, p) }
        <domain: "local", opset_import: ["" : 17]>
        inner<b>(p) => (q) { q = LeakyRelu<alpha: float = @b>(p) }"""
    yield "functions", parse(functions)
    for number, (opset, body) in enumerate(
        [
            (7, 'y = Upsample<scales = [1.0, 1.0, 2.0, 2.0], mode = "linear">(x)'),
            (9, "s = Slice<starts = [1], ends = [3], axes = [2]>(x) y = Softmax<axis = 1>(s)"),
            (9, "p = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1]>(x) y = Clip<min = 0.0, max = 6.0>(p)"),
            (10, "s = Constant<value = float[4] {1, 1, 2, 2}>() y = Resize(x, s)"),
            (11, "u = Unsqueeze<axes = [1]>(x) s = Squeeze<axes = [1]>(u) y = Dropout(s)"),
            (11, "a, b = Split<axis = 1, split = [1, 1]>(x) y = ReduceSum<axes = [2]>(a)"),
            (17, "i = Constant<value = int64[1] {0}>() g = Gather(x, i) y = Add(g, x)"),
            (17, "s = Shape(x) c = ConstantOfShape(s) m = MatMul(c, c) y = Add(m, x)"),
        ]
    ):
        yield f"old-{number}", parse(f"(float[1,2,4,4] x) => (float[] y) {{ {body} }}", opset)


def subgraphs():
    """fuzz_onnx compresses those that are called networks."""
    weights = "<float[4,4] w = {1, 2, 3, 4, 5, 6, 7, 8, 8, 7, 6, 5, 4, 3, 2, 1}, int64 most = {3}>"
    layer = "() => (float[] r) { p = MatMul(x, w) r = Relu(p) }"
    choice = f"If(c) <then_branch = t {layer}, else_branch = e () => (float[] r) {{ r = Neg(x) }}>"
    bodies = {
        "network-if": f"s = Size(x) c = Less(most, s) y = {choice}",
        "network-scan": """h = ReduceMean<axes = [2], keepdims = 0>(x)
            last, y = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [2],
                scan_output_axes = [-2], scan_input_directions = [1],
                body = b (float[] a, float[] row) => (float[] n, n) {
                p = MatMul(row, w) n = Add(p, a) }>""",
        "while": f"""m = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(m)
            y, all = Loop(most, "", x) <body = b (int64 i, bool on, float[] h) =>
                (bool go, float[] n, float[2] k) {{
                q = {choice} n = Add(q, h) k = Neg(m) most2 = ReduceMax<keepdims = 0>(n)
                go = Equal(most2, m) }}>""",
        "foreign": """s = Constant<value = string[2] {"a", "b"}>()
            y = local.Search(x, s) <names = ["a", "b"], part = p (float[] x) => (float[] y) {
                y = MatMul(x, w) }>""",
    }
    header = '<ir_version: 10, opset_import: ["" : 17, "local" : 1]> g'
    for name, body in bodies.items():
        for batch in ("n", 1):
            ports = f"(float[{batch},2,4,4] x) => (float[] y)"
            yield (
                f"{name}-{batch}",
                onnx.parser.parse_model(f"{header} {ports} {weights} {{ {body} }}"),
            )


def onnx_seeds():
    for source in (operator_cases, networks, unusual_models, subgraphs):
        yield from ((name, model.SerializeToString()) for name, model in source())
    for seed in range(40):
        contents = random_network(seed).SerializeToString()
        if len(contents) < 8000:
            yield f"random-{seed}", contents


def idx_seeds():
    def idx(array, code):
        header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
        return header + array.astype(types[code]).tobytes()

    types = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
    for code in types:
        yield f"images-{code}", idx(IMAGES, code) + LABELS + idx(CLASSES, code)
        yield f"rows-{code}", idx(IMAGES[:, 0, 0, :2], code) + LABELS + idx(np.eye(4, 3), code)
    packed = [gzip.compress(idx(array, 8), mtime=0) for array in (IMAGES, CLASSES)]
    yield "gzip", LABELS.join(packed)
    yield "masks", idx(IMAGES, 8) + LABELS + idx(IMAGES[:, 0] % 3, 8)


def numpy_seeds():
    def npy(array, version=None):
        file = io.BytesIO()
        np.lib.format.write_array(file, array, version)
        return file.getvalue()

    def npz(method, zip64=False, **arrays):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                entry = zipfile.ZipInfo(f"{name}.npy")  # Without today's date.
                entry.compress_type = method
                with archive.open(entry, "w", force_zip64=zip64) as member:
                    member.write(npy(array))
        return file.getvalue()

    small, last = IMAGES.astype("u1"), IMAGES.transpose(0, 2, 3, 1).astype("f2")
    for code in ("u1", ">i2", "f2", "f4", ">f8", "u8", "?"):
        rows = IMAGES[:, 0, 0, :2].astype(code)
        yield f"rows-{code}", npy(rows) + LABELS + npy(CLASSES.astype(code))
    yield "fortran", npy(np.asfortranarray(small), (2, 0)) + LABELS + npy(CLASSES[:, None], (3, 0))
    yield "one-hot", npy(last) + LABELS + npy(np.eye(4, 3, dtype="f4"))
    yield "masks", npy(small) + LABELS + npy(small[:, 0] % 3)
    yield "words", npy(small) + LABELS + npy(np.array(["a", "b", "c", "a"]))
    yield "stored", npz(zipfile.ZIP_STORED, x=small, y=CLASSES)
    yield "zip64", npz(zipfile.ZIP_STORED, True, arr_0=last, arr_1=CLASSES)
    splits = {"x_train": small, "y_train": CLASSES, "x_test": small, "y_test": CLASSES}
    yield "splits", npz(zipfile.ZIP_DEFLATED, **splits)
    yield "named", npz(zipfile.ZIP_DEFLATED, input=small, output=np.eye(4, 3), extra=CLASSES)


def text_seeds():
    texts = [
        '{"input_ids": [1, 2, 3], "label": 1}\n{"input_ids": [4], "label": 0, "id": "a"}\n',
        '{"input_ids": [1, 2, 0], "attention_mask": [1, 1, 0], "labels": [2, -100, -100]}\n' * 2,
        '[{"text": "one two", "label": "yes"},\n {"text": "three", "label": "no"}]',
        "[1, 2, 3, 4, 5, 6, 7, 8, 9]\n[3, 2]\n",
        'sentence\tlabel\n"a" b\t1\nc d e\t0\n',
        'one two,"three, four",2.5\nfive,six seven,1\n',
        "A line of text.\r\n\r\n  Another.\r\n",
    ]
    for number, text in enumerate(texts):
        for spare in range(3):
            yield f"{number}-{spare}", (text + "\n" * spare).encode()


def csv_seeds():
    tables = [
        "a,b,label\n1,2,0\n3.5,-4e2,1\n5,6,2\n",
        'A title\r\n\r\n;a;b;kind\r\n0;1,5;"2.000,5";cat\r\n1;3;4;"d""\u00f6g"\r\n',
        "# a b c y\n1 2 3 0.5\n4  5 6 1.5\n",
        "id\tkind\tp\tq\n7\ttrue\t1 000\t\u22122\n8\tfalse\t2\tNA\n",
        "0|1|2|3\r1|2|3|4\r5|6|7|8\r",
    ]
    for number, table in enumerate(tables):
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"):
            yield f"{number}-{encoding}", table.encode(encoding, "replace")
    yield "gzip", gzip.compress(tables[0].encode(), mtime=0)


def config_seeds():
    precision = {"bitwidth": 8, "dtype": "int"}
    kernels = [{"activation": precision, "param": precision}]
    weight = {"is_quantized": "True", "is_symmetric": "True"}
    plain = {
        "defaults": {"ops": {"is_output_quantized": "True"}, "params": weight},
        "params": {"bias": {"is_quantized": "False"}},
        "op_type": {},
        "supergroups": [{"op_list": ["Conv", "Relu"]}, {"op_list": ["MaxPool", "Flatten", "Gemm"]}],
        "model_input": {"is_input_quantized": "True"},
        "model_output": {},
    }
    switches = ["strict_symmetric", "unsigned_symmetric", "per_channel_quantization"]
    rich = plain | {
        "defaults": plain["defaults"]
        | dict.fromkeys(switches, "False")
        | {"hw_version": "V73", "supported_kernels": kernels},
        "op_type": {
            "Softmax": {"encoding_constraints": {"min": 0.0, "max": 1.0}},
            "Gemm": {"per_channel_quantization": "True", "params": {"weight": weight}},
            "Conv": {"is_input_quantized": "True", "supported_kernels": kernels},
            "MaxPool": {"is_output_quantized": "False", "is_symmetric": "True"},
        },
        "supergroup_pass_list": ["MatmulAdd", "LayerNormalization"],
        "model_output": {"is_output_quantized": "True"},
    }
    yield from (("plain", json.dumps(plain).encode()), ("rich", json.dumps(rich).encode()))


def encodings_seeds():
    old = {"bitwidth": 8, "dtype": "int", "min": -2.0, "max": 23.5, "scale": 0.1}
    new = {"bw": 8, "dtype": "INT", "enc_type": "PER_TENSOR", "is_sym": False}
    scales = [0.02, 0.03, 0.04]
    files = {
        "0.6.1": {
            "activation_encodings": {
                "input": [old | {"is_symmetric": "False", "offset": -20}],
                "relu1": [{"bitwidth": 16, "dtype": "float"}],
            },
            "param_encodings": {"fc1.weight": [old | {"is_symmetric": "True", "offset": -128}] * 3},
            "quantizer_args": {"param_bitwidth": 8, "is_symmetric": "True", "dtype": "int"},
        },
        "1.0.0": {
            "activation_encodings": [
                new | {"name": name, "scale": [0.1], "offset": [-20.0]}
                for name in ("input", "relu1", "conv2", "pool1", "output")
            ],
            "param_encodings": [
                new
                | {"name": name, "is_sym": True, "scale": scales, "offset": [-128] * 3}
                | {"enc_type": "PER_CHANNEL"}
                for name in ("conv2.weight", "fc1.weight")
            ],
            "excluded_layers": ["bn1", "conv1.weight", "conv2.bias"],
        },
        "2.0.0": {
            "encodings": [
                {"name": "input", "output_dtype": "uint8", "y_scale": 0.1, "y_zero_point": 100},
                {"name": "conv1.weight", "output_dtype": "int4", "y_scale": 0.1},
                {"name": "fc1.weight", "output_dtype": "int8", "y_scale": scales, "axis": 0},
                {"name": "fc1.bias", "output_dtype": "int32", "y_scale": scales, "axis": 0},
            ]
        },
    }
    for version, contents in files.items():
        yield version, json.dumps({"version": version} | contents).encode()


def layers_seeds():
    lists = [
        "conv:4:3:stride=2:padding=1:dilation=2:groups=2,bn,relu6,maxpool:2,flatten,dense:3",
        "gap,dense:4:init=glorot_uniform:l1=0.1:l2=5e-4,dropout:0.2,dense:3:bias=false,softmax",
        "avgpool:3:stride=1:padding=same,silu,leakyrelu:0.1:name=own,gmp,logsoftmax",
        "dense:2:name=output,gelu,bn,tanh",
    ]
    for number, layers in enumerate(lists):
        for spaces in range(5):  # The length picks the input's shape.
            yield f"{number}-{spaces}", (layers + " " * spaces).encode()


TARGETS = {
    "onnx": (onnx_seeds, ["ops/*/*.c", "onnx/*.[ch]", "model/constraints.c", "data/preprocess.c"]),
    "idx": (idx_seeds, ["data/formats/idx.c"]),
    "numpy": (numpy_seeds, ["data/formats/np*.c", "data/names.c"]),
    "csv": (csv_seeds, ["data/table/*.c"]),
    "text": (text_seeds, ["data/tokens/*.[ch]"]),
    "config": (config_seeds, ["compress/quantize/*config.c", "model/layers/kinds.c"]),
    "encodings": (encodings_seeds, ["compress/quantize/encodings*"]),
    "checkpoint": (list, ["train/checkpoint/sections.c"]),
    "layers": (layers_seeds, ["model/layers/*.c"]),
}

if __name__ == "__main__":
    for target, (seeds, sources) in TARGETS.items():
        folder = Path(sys.argv[1]) / target
        folder.mkdir(parents=True)
        for name, contents in seeds():
            (folder / name).write_bytes(contents)
        words = [LABELS.decode(), *words_in(*sources)]
        folder.with_suffix(".dict").write_text("".join(f'"{word}"\n' for word in words))
