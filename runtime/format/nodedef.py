"""The attributes of a Flex node: a TensorFlow NodeDef inside a flexbuffer."""

import struct
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from runtime.errors import InvalidModelError
from runtime.format.protobuf import fields, integers
from runtime.graph import DTYPES, Array, Function, Packed, Shape

#: TensorFlow's DataType numbers. The quantized types keep their own names.
TYPE_NAMES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "string", 8: "complex64", 9: "int64",
    10: "bool", 11: "qint8", 12: "quint8", 13: "qint32", 14: "bfloat16", 15: "qint16", 16: "quint16", 17: "uint16",
    18: "complex128", 19: "float16", 20: "resource", 21: "variant", 22: "uint32", 23: "uint64",
}  # fmt: skip


def read_attributes(raw: bytes) -> Mapping[str, Any]:
    """Strings are bytes, types are names, lists are tuples, an unknown shape is None and a tensor a TensorProto."""
    entries = (fields(entry) for entry in fields(_second_string(raw))[5])
    return {entry[1][-1].decode(errors="replace"): _value(fields(entry[2][-1])) for entry in entries if entry[2]}


def _second_string(raw: bytes) -> bytes:
    """The flexbuffer is a vector of two strings, the operator's name and the NodeDef, which is not UTF-8."""

    def number(position: int, width: int) -> int:
        if not 0 <= position <= len(raw) - width:
            raise InvalidModelError("its Flex options are damaged")
        return int.from_bytes(raw[position : position + width], "little")

    root_width, width = number(len(raw) - 1, 1), 1 << (number(len(raw) - 2, 1) & 3)
    root = len(raw) - 2 - root_width
    vector = root - number(root, root_width)
    start = vector + width - number(vector + width, width)
    length_width = 1 << (number(vector + 2 * width + 1, 1) & 3)
    return raw[start : start + number(start - length_width, length_width)]


def _value(message: defaultdict[int, list[Any]]) -> Any:
    if message[1]:
        items = fields(message[1][-1])
        return tuple(_scalars(items, function_field=9))
    return next(iter(_scalars(message, function_field=10)), ())


def _scalars(message: defaultdict[int, list[Any]], function_field: int) -> list[Any]:
    floats = b"".join(message[4])
    return [
        *message[2],
        *integers(message[3]),
        *struct.unpack_from(f"<{len(floats) // 4}f", floats),
        *map(bool, integers(message[5])),
        *(TYPE_NAMES.get(number % 100, "invalid") for number in integers(message[6])),  # References are 100 higher.
        *map(_shape, message[7]),
        *map(TensorProto, message[8]),
        *(Function(b"".join(fields(item)[1]).decode(errors="replace")) for item in message[function_field]),
    ]


def _shape(raw: bytes) -> Shape | None:
    message = fields(raw)
    return None if any(message[3]) else tuple((integers(fields(size)[1]) or [0])[-1] for size in message[2])


@dataclass(frozen=True)
class TensorProto(Packed):
    """A tensor attribute. Its last value repeats to fill its shape, so check `shape` before unpacking it."""

    raw: bytes

    @property
    def shape(self) -> Shape:
        return _shape(b"".join(fields(self.raw)[2])) or ()

    def unpack(self) -> Array:
        message = fields(self.raw)
        type = TYPE_NAMES[integers(message[1])[-1]].removeprefix("q")
        dtype = DTYPES[type]
        if type == "string":
            values = np.array(message[8] or [b""], object)
        elif packed := b"".join([*message[4], *message[5], *message[6], *message[9], *message[12]]):
            values = np.frombuffer(packed, dtype)
        elif message[13]:
            values = np.array(integers(message[13]), np.uint16).view(dtype)
        else:
            numbers = integers([*message[7], *message[10], *message[11], *message[16], *message[17]])
            values = np.array(numbers or [0], np.int64).astype(dtype)
        size = int(np.prod(self.shape))
        return np.concatenate([values[:size], values[-1:].repeat(max(size - values.size, 0))]).reshape(self.shape)
