"""Between C structs and Python values, guided by the fields' declared types."""

import dataclasses
import math
import typing
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from ._native import callback, decode, encode, ffi, lib
from .errors import ArgumentError


@cache
def field_types(ctype: Any) -> dict[str, Any]:
    return {name: field.type for name, field in ctype.fields}


@cache
def enum_words(ctype: Any) -> dict[int, str]:
    """TN_SCHEME_MIN_MAX is "min_max"."""
    names = {number: name.lower().split("_") for number, name in sorted(ctype.elements.items())}
    columns = zip(*names.values(), strict=False)
    shared = next(i for i, words in enumerate(columns) if len(set(words)) > 1)
    return {number: "_".join(words[shared:]) for number, words in names.items()}


def enum_number(ctype: Any, word: str, what: str) -> int:
    words = enum_words(ffi.typeof(ctype) if isinstance(ctype, str) else ctype)
    for number, known in words.items():
        if known == word.replace("-", "_"):
            return number
    raise ArgumentError(f"{what} is {word!r}; it must be one of {', '.join(words.values())}")


def shape_fields(sizes: Sequence[int]) -> dict[str, Any]:
    if len(sizes) > lib.TN_MAX_RANK:
        raise ArgumentError(f"the shape {tuple(sizes)} has more than {lib.TN_MAX_RANK} axes")
    return {"rank": len(sizes), "dims": list(sizes)}


class Struct:
    """A C struct with its defaults, and all that it points to. None leaves a field as it is."""

    def __init__(self, kind: str, /, **fields: Any) -> None:
        self.pointer = ffi.new(f"{kind} *")
        self.kept: list[Any] = []
        getattr(lib, f"{kind}_init")(self.pointer, ffi.sizeof(kind))
        self.fill(self.pointer[0], fields)

    def fill(self, struct: Any, fields: Mapping[str, Any]) -> None:
        types = field_types(ffi.typeof(struct))
        for name, given in fields.items():
            if given is None:
                continue
            try:
                setattr(struct, name, self.convert(types[name], given, name))
            except (TypeError, OverflowError, IndexError) as error:
                raise ArgumentError(f"{name} cannot be {given!r}: {error}") from None

    def convert(self, ctype: Any, given: Any, name: str) -> Any:
        if ctype.kind == "enum":
            return enum_number(ctype, given, name)
        if ctype.kind == "function" and not isinstance(given, ffi.CData):
            return self.keep(callback(ctype, given))
        if ctype.kind != "pointer" or isinstance(given, ffi.CData):
            return self.keep(given)
        if isinstance(given, Struct):
            return self.keep(given).pointer
        if ctype.item.cname == "char":
            return self.keep(ffi.new("char[]", encode(given)))
        if ctype.item.cname == "tn_shape":
            return self.keep(ffi.new(ctype, shape_fields(given)))
        array = self.keep(ffi.new(ffi.getctype(ctype.item, "[]"), len(given)))
        for i, item in enumerate(given):
            if isinstance(item, Mapping):
                self.fill(array[i], item)
            else:
                array[i] = self.convert(ctype.item, item, name)
        return array

    def models(self) -> list[Any]:
        """The handles of those that it names, such as teachers."""
        own = [each for each in self.kept if isinstance(each, ffi.CData)]
        inner = [model for each in self.kept if isinstance(each, Struct) for model in each.models()]
        return [each for each in own if ffi.typeof(each) is ffi.typeof("tn_model *")] + inner

    def keep(self, thing: Any) -> Any:
        self.kept.append(thing)
        return thing


def patterns(include: str | Sequence[str], exclude: str | Sequence[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, given in (("include", include), ("exclude", exclude)):
        globs = [given] if isinstance(given, str) else list(given)
        fields |= {name: globs, f"{name}_count": len(globs)}
    return fields


@cache
def hints(record: type) -> dict[str, Any]:
    return typing.get_type_hints(record)


def read_value(hint: Any, ctype: Any, value: Any) -> Any:
    choices = typing.get_args(hint)
    if type(None) in choices:
        is_absent = math.isnan(value) if isinstance(value, float) else value == ffi.NULL
        if is_absent:
            return None
        hint = choices[0]
    if ctype.kind == "enum":
        word = enum_words(ctype)[value]
        return word.replace("_", "-") if ctype.cname == "tn_metric" else word
    if ctype.cname == "tn_shape":
        sizes = list(value.dims)[: max(value.rank, 0)]
        return tuple(size if size >= 0 else None for size in sizes)
    if hint is str:
        return decode(value)
    return read(hint, value) if dataclasses.is_dataclass(hint) else value


def read(record: Any, struct: Any, **given: Any) -> Any:
    """Copies a struct into the dataclass whose fields have the same names. The length of a list
    `layers` is in `layer_count`. Fields that the struct lacks keep their defaults."""
    struct = struct[0] if ffi.typeof(struct).kind == "pointer" else struct
    types = field_types(ffi.typeof(struct))
    for name, hint in hints(record).items():
        if name in given or name not in types:
            continue
        value = getattr(struct, name)
        if typing.get_origin(hint) is list:
            count = getattr(struct, f"{name.removesuffix('s')}_count")
            (item,) = typing.get_args(hint)
            given[name] = [read_value(item, types[name].item, value[i]) for i in range(count)]
        else:
            given[name] = read_value(hint, types[name], value)
    return record(**given)
