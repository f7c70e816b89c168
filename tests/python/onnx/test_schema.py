"""Our own schema of ONNX files, held against the descriptors of the onnx package."""

import subprocess

import onnx
import pytest
from binding import ROOT
from google.protobuf import descriptor_pb2

SCHEMA = ROOT / "src" / "onnx" / "schema.proto"
UNREAD = ".onnx.Unread"


def by_full_name(messages, prefix=".onnx"):
    for message in messages:
        yield f"{prefix}.{message.name}", message
        yield from by_full_name(message.nested_type, f"{prefix}.{message.name}")


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Each of our messages, with ONNX's of the same name."""
    path = tmp_path_factory.mktemp("schema") / "descriptors"
    command = ["protoc-c", f"--descriptor_set_out={path}", f"-I{SCHEMA.parent}", SCHEMA]
    subprocess.run(command, check=True)
    (ours,) = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
    theirs = descriptor_pb2.FileDescriptorProto()
    onnx.ModelProto.DESCRIPTOR.file.CopyToProto(theirs)
    assert (ours.package, ours.syntax) == (theirs.package, theirs.syntax)
    known = dict(by_full_name(theirs.message_type))
    return [(m, known[name]) for name, m in by_full_name(ours.message_type) if name != UNREAD]


def wire_form(message, field):
    oneof = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else None
    return field.name, field.number, field.type, field.label, field.options.packed, oneof


def test_fields_are_onnxs(pairs):
    assert len(pairs) > 10
    for ours, theirs in pairs:
        known = {field.name: field for field in theirs.field}
        for field in ours.field:
            assert wire_form(ours, field) == wire_form(theirs, known[field.name])
            assert field.type_name in (known[field.name].type_name, UNREAD)


def test_enumerations_are_onnxs(pairs):
    def values(message):
        return {(e.name, v.name, v.number) for e in message.enum_type for v in e.value}

    assert any(values(ours) for ours, _ in pairs)
    for ours, theirs in pairs:
        assert values(ours) <= values(theirs)
