"""The TensorFlow messages that kernels read and write, declared here for the protobuf library's native codec."""

from functools import cache
from typing import Any

import numpy as np

from runtime.context import Context
from runtime.format.nodedef import TYPE_NAMES
from runtime.graph import Array
from runtime.kernels.string_tensors import reserve_text
from runtime.registry import BOOL, NUMBERS, STRING, flex

#: Each field is "name number type", with "*" after the type if it repeats. A map is a repeated entry, so that its keys
#: can be any bytes. An Example is a SequenceExample that has only a context.
_MESSAGES = {
    "BytesList": ["value 1 bytes*"],
    "FloatList": ["value 1 float*"],
    "Int64List": ["value 1 int64*"],
    "Feature": ["string 1 BytesList", "float32 2 FloatList", "int64 3 Int64List"],
    "FeatureEntry": ["key 1 bytes", "value 2 Feature"],
    "Features": ["entries 1 FeatureEntry*"],
    "FeatureList": ["steps 1 Feature*"],
    "FeatureListEntry": ["key 1 bytes", "value 2 FeatureList"],
    "FeatureLists": ["entries 1 FeatureListEntry*"],
    "SequenceExample": ["context 1 Features", "feature_lists 2 FeatureLists"],
    "Dimension": ["size 1 int64"],
    "Shape": ["dimensions 2 Dimension*"],
    "Tensor": ["dtype 1 int32", "shape 2 Shape", "content 4 bytes", "strings 8 bytes*"],
}


@cache
def _classes() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="messages.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, number, type in map(str.split, fields):
            field = message.field.add(name=field_name, number=int(number))
            field.label = field.LABEL_REPEATED if type.endswith("*") else field.LABEL_OPTIONAL
            if (type := type.removesuffix("*")) in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{type}"
            else:
                field.type = getattr(field, f"TYPE_{type.upper()}")
            if name == "Feature":
                field.oneof_index = 0
        if name == "Feature":
            message.oneof_decl.add(name="type")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def parse_example(serialized: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return _classes()["SequenceExample"].FromString(serialized)
    except DecodeError:
        raise ValueError(f"the string that starts {serialized[:20]!r} is not a serialized tf.Example") from None


@flex("SerializeTensor", types=NUMBERS | BOOL | STRING)
def serialize_tensor(x: Array, *, T: str, context: Context) -> Array:
    number = next(number for number, name in TYPE_NAMES.items() if name == T)
    message = _classes()["Tensor"](dtype=number, shape={"dimensions": [{"size": size} for size in x.shape]})
    if x.dtype.hasobject:
        reserve_text(sum(map(len, x.flat)), context)
        message.strings.extend(x.flat)
    else:
        message.content = x.tobytes()
    return np.array(message.SerializeToString(), object)
