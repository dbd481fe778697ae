"""Build a Model from a .tflite file."""

import mmap
import os
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from runtime.errors import InvalidModelError
from runtime.format.constants import Sparse, read_constant
from runtime.format.flatbuffer import Table, decode
from runtime.format.identify import require_tflite
from runtime.format.schema import BUILTIN_NAMES, SCHEMA
from runtime.format.validate import validate
from runtime.graph import (
    DTYPES,
    Array,
    Kind,
    Model,
    Node,
    Packed,
    Quantization,
    Shape,
    Signature,
    SparseDimension,
    Sparsity,
    Subgraph,
    Tensor,
)

T = TypeVar("T")

_CODES = {name: code for code, name in BUILTIN_NAMES.items()}


def load(source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> Model:
    """Read and validate a model. A file is mapped, so it must not be rewritten while the model is in use."""
    if isinstance(source, bytes | bytearray | memoryview):
        content = memoryview(bytes(source))
    else:
        with open(source, "rb") as file:
            empty = os.fstat(file.fileno()).st_size == 0
            content = memoryview(b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    require_tflite(content)
    model = _Reader(content).model()
    validate(model)
    return model


def _pick(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise InvalidModelError(f"there is no {what} {index}; the file has {len(items)}")
    return items[index]


def _integers(vector: Any) -> Shape:
    return tuple(vector.tolist()) if len(vector) else ()


class _Reader:
    def __init__(self, content: memoryview) -> None:
        self.content = content
        self.root = decode(content, SCHEMA, "Model")

    def model(self) -> Model:
        if self.root["version"] != 3:
            raise InvalidModelError(f"the file has schema version {self.root['version']}; only version 3 is read")
        if not self.root["subgraphs"]:
            raise InvalidModelError("the model has no subgraph")
        subgraphs = tuple(self.subgraph(index, table) for index, table in enumerate(self.root["subgraphs"]))
        signatures = [_signature(table, subgraphs) for table in self.root["signature_defs"]]
        return Model(
            self.root["description"],
            subgraphs,
            MappingProxyType({s.key: s for s in signatures or [_default_signature(subgraphs[0])]}),
            MappingProxyType({entry["name"]: self.buffer(entry["buffer"]).data for entry in self.root["metadata"]}),
            self.content,
        )

    def span(self, inline: Any, offset: int, size: int) -> Array:
        """Bytes that sit in the flatbuffer or, in large files, behind it. An offset of 1 is a placeholder."""
        if offset <= 1:
            return np.asarray(inline, np.uint8)
        if offset + size > len(self.content):
            raise InvalidModelError(f"the file is truncated: it has {len(self.content)} of {offset + size} bytes")
        return np.frombuffer(self.content, np.uint8, size, offset)

    def buffer(self, index: int) -> Array:
        if index == 0 and not self.root["buffers"]:
            return np.empty(0, np.uint8)
        table = _pick(self.root["buffers"], index, "buffer")
        return self.span(table["data"], table["offset"], table["size"])

    def subgraph(self, index: int, table: Table) -> Subgraph:
        written = {*_integers(table["inputs"]), *(n for op in table["operators"] for n in _integers(op["outputs"]))}
        tensors = []
        for position, entry in enumerate(table["tensors"]):
            try:
                state_key = f"tensor/{index}/{position}" if entry["is_variable"] else None
                tensors.append(self.tensor(entry, table["tensors"], state_key, position in written))
            except InvalidModelError as error:
                raise InvalidModelError(f'subgraph {index}, tensor {position} "{entry["name"]}": {error}') from None
        return Subgraph(
            table["name"],
            tuple(tensors),
            _tensors(tensors, table["inputs"]),
            _tensors(tensors, table["outputs"]),
            tuple(self.node(index, position, entry, tensors) for position, entry in enumerate(table["operators"])),
        )

    def tensor(self, table: Table, siblings: list[Table], state_key: str | None, written: bool) -> Tensor:
        type, shape = table["type"], _integers(table["shape"])
        if type not in DTYPES:
            raise InvalidModelError(f"its type, number {type}, is newer than this reader")
        if table["external_buffer"]:
            raise InvalidModelError("its data is in another file; export the model with its weights inside")
        signature = _integers(table["shape_signature"]) or shape
        if min(shape, default=0) < 0:  # Some writers mark dynamic dimensions in the shape itself.
            shape = tuple(1 if size == -1 else size for size in shape)
        if min(shape, default=0) < 0 or len(signature) != len(shape):
            raise InvalidModelError(f"its shape {list(shape)} with signature {list(signature)} is not valid")
        raw, sparsity = self.buffer(table["buffer"]), None
        stored: Array | Packed | None = None
        if table["sparsity"] and not written:
            sparsity = _sparsity(table["sparsity"], raw, type)
            stored = Sparse(sparsity, shape)
        elif raw.size and not written:
            stored = read_constant(raw, type, shape)
        elif 0 in shape and not written and not state_key:
            stored = np.empty(shape, DTYPES[type])
        quantization = self.quantization(table["quantization"], shape, siblings)
        has_rank = bool(shape) or table["has_rank"]
        return Tensor(table["name"], type, shape, signature, quantization, sparsity, has_rank, state_key, stored)

    def quantization(self, table: Table | None, shape: Shape, siblings: list[Table]) -> Quantization | None:
        if table is None:
            return None
        if table["details"] and table["details"].kind != "CustomQuantization":
            return self.block_quantization(table["details"], shape, siblings)
        scale, zero_point = np.asarray(table["scale"], np.float32), np.asarray(table["zero_point"], np.int64)
        if not scale.size:
            return None
        if zero_point.size <= 1:
            zero_point = np.broadcast_to(zero_point if zero_point.size else np.int64(0), scale.shape)
        # Old converters copied a filter's axis to its one-dimensional bias.
        return Quantization(scale, zero_point, table["quantized_dimension"] if len(shape) > 1 else 0)

    def block_quantization(self, table: Table, shape: Shape, siblings: list[Table]) -> Quantization:
        """Scales and zero points that are tensors of their own, spread over every axis that they vary along."""
        block = table["block_size"]
        axes = _integers(table["quantized_dimensions"]) if "quantized_dimensions" in table else range(len(shape))
        if not shape or block < 0 or (block and shape[-1] % block):
            raise InvalidModelError(f"blocks of {block} do not divide its shape {list(shape)}")
        blocks = [size if axis in axes else 1 for axis, size in enumerate(shape)]
        blocks[-1] = shape[-1] // block if block else blocks[-1]

        def parameter(index: int) -> Array:
            entry = _pick(siblings, index, "tensor")
            if entry["type"] not in DTYPES or DTYPES[entry["type"]].kind in "Oc":
                raise InvalidModelError("its quantization parameters are not real numbers")
            return _array(read_constant(self.buffer(entry["buffer"]), entry["type"], tuple(blocks)))

        scale = parameter(table["scales"]).astype(np.float32)
        zero_point = parameter(table["zero_points"]) if table["zero_points"] >= 0 else np.int64(0)
        zero_point = np.broadcast_to(zero_point.astype(np.int64), scale.shape)
        return Quantization(scale, zero_point, len(shape) - 1, shape[-1] // max(blocks[-1], 1))

    def node(self, subgraph: int, index: int, table: Table, tensors: list[Tensor]) -> Node:
        opcode = _pick(self.root["operator_codes"], table["opcode_index"], "operator code")
        options = table["builtin_options"] or table["builtin_options_2"] or {}
        custom = self.span(
            table["custom_options"], table["large_custom_options_offset"], table["large_custom_options_size"]
        )
        return Node(
            index,
            *_operator(opcode),
            opcode["version"],
            tuple(None if n == -1 else _pick(tensors, n, "tensor") for n in _integers(table["inputs"])),
            _tensors(tensors, table["outputs"]),
            MappingProxyType({name: _option(value) for name, value in options.items()}),
            custom.tobytes(),
            _tensors(tensors, table["intermediates"]),
            subgraph,
        )


def _array(stored: Array | Packed) -> Array:
    return stored.unpack() if isinstance(stored, Packed) else stored


def _tensors(tensors: Sequence[Tensor], indices: Any) -> tuple[Tensor, ...]:
    return tuple(_pick(tensors, index, "tensor") for index in _integers(indices))


def _operator(opcode: Table) -> tuple[Kind, str]:
    code = max(_CODES.get(opcode["builtin_code"], opcode["builtin_code"]), opcode["deprecated_builtin_code"])
    name, custom = BUILTIN_NAMES.get(code, f"BUILTIN_{code}"), opcode["custom_code"]
    if name != "CUSTOM" or not custom:
        return "builtin", name
    return ("flex", custom.removeprefix("Flex")) if custom.startswith("Flex") else ("custom", custom)


def _option(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.dtype == np.uint8 else tuple(value.tolist())
    return tuple(value) if isinstance(value, list) else value


def _sparsity(table: Table, raw: Array, type: str) -> Sparsity:
    dimensions, count = [], 1
    for level in table["dim_metadata"]:
        if level["format"] == "DENSE":
            dimensions.append(SparseDimension(level["dense_size"], None, None))
            count *= max(level["dense_size"], 0)
        elif level["array_segments"] and level["array_indices"]:
            segments, indices = (np.asarray(level[name]["values"]) for name in ("array_segments", "array_indices"))
            dimensions.append(SparseDimension(level["dense_size"], segments, indices))
            count = indices.size
        else:
            raise InvalidModelError("a sparse dimension lacks its segments or indices")
    values = _array(read_constant(raw, type, (count,)))
    return Sparsity(_integers(table["traversal_order"]), _integers(table["block_map"]), tuple(dimensions), values)


def _signature(table: Table, subgraphs: Sequence[Subgraph]) -> Signature:
    tensors = _pick(subgraphs, table["subgraph_index"], "subgraph").tensors
    inputs, outputs = (
        MappingProxyType({entry["name"]: _pick(tensors, entry["tensor_index"], "tensor") for entry in table[side]})
        for side in ("inputs", "outputs")
    )
    return Signature(table["signature_key"], table["subgraph_index"], inputs, outputs)


def _default_signature(main: Subgraph) -> Signature:
    return Signature("serving_default", 0, _named(main.inputs, "input"), _named(main.outputs, "output"), declared=False)


def _named(tensors: Iterable[Tensor], stem: str) -> Mapping[str, Tensor]:
    """Tensors by their own names; one with no name, or a name already taken, is named by its position."""
    named: dict[str, Tensor] = {}
    for position, tensor in enumerate(tensors):
        name = tensor.name or f"{stem}_{position}"
        while name in named:
            name += f"_{position}"
        named[name] = tensor
    return MappingProxyType(named)
