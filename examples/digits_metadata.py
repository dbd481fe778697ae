"""The TFLite metadata of the example model. Field numbers and enum values are those of metadata_schema.fbs."""

import flatbuffers
import numpy as np

LABELS_FILE = "labels.txt"

FEATURE_PROPERTIES = 1
IMAGE_PROPERTIES = 2
GRAYSCALE = 2
NORMALIZATION_OPTIONS = 1
TENSOR_AXIS_LABELS = 2

# A table is a dict by field number, a list holds tables, and an int is an enum or a union's tag.
Field = dict[int, "Field"] | list["Field"] | np.ndarray | str | int

PIXELS: Field = {
    0: "pixels",
    1: "A digit that fills an 8 by 8 grey image, scaled to [0, 1].",
    3: {0: IMAGE_PROPERTIES, 1: {0: GRAYSCALE}},
    4: [{0: NORMALIZATION_OPTIONS, 1: {0: np.float32([0]), 1: np.float32([255])}}],
}
SCORES: Field = {
    0: "scores",
    1: "The probability of each digit.",
    3: {0: FEATURE_PROPERTIES, 1: {}},
    6: [{0: LABELS_FILE, 2: TENSOR_AXIS_LABELS}],
}
MODEL: Field = {
    0: "digits",
    1: "Reads a handwritten digit. Trained on Optical Recognition of Handwritten Digits "
    "(E. Alpaydin and C. Kaynak, UCI Machine Learning Repository, CC BY 4.0).",
    2: "1",
    3: [{2: [PIXELS], 3: [SCORES]}],
    5: "Apache-2.0",
    7: "1.0.0",
}


def build_metadata() -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(write(builder, MODEL), b"M001")
    return bytes(builder.Output())


def write(builder: flatbuffers.Builder, value: Field) -> int:
    """Write a value, children first, and return its offset."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        tables = [write(builder, item) for item in value]
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        return builder.EndVector()
    children = {number: write(builder, field) for number, field in value.items() if not isinstance(field, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for number, field in value.items():
        if number in children:
            builder.PrependUOffsetTRelativeSlot(number, children[number], 0)
        else:
            builder.PrependUint8Slot(number, field, 0)
    return builder.EndObject()
