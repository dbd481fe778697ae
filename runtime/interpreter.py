"""A stand-in for LiteRT's Interpreter: change the import, and the rest of a program stays as it is."""

import enum
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.binding import Binding, LiveState
from runtime.compiler.program import Options
from runtime.engine import Engine
from runtime.errors import ExecutionError, InputError
from runtime.executor import read_variable
from runtime.format.reader import load
from runtime.format.validate import check_signature
from runtime.graph import Array, Shape, Signature, Tensor
from runtime.inputs import as_type, choose_signature, fits, typed_inputs

_OBJECT = np.dtype(object)
_NOT_ALLOCATED = "the tensors are not allocated; call allocate_tensors() first"


class OpResolverType(enum.Enum):
    """BUILTIN_REF keeps to the NumPy kernels; the others compile."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """Like LiteRT's, it keeps its state between invocations and serves one thread at a time."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        *,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
    ) -> None:
        source = model_content if model_path is None else model_path
        if source is None or (model_path is not None and model_content is not None):
            raise InputError("give either model_path or model_content")
        try:
            self._model = load(source)
        except OSError as error:  # LiteRT's callers expect a ValueError.
            raise InputError(f"cannot open the model: {error}") from error
        self._main = self._model.subgraphs[0]
        compiled = experimental_op_resolver_type is not OpResolverType.BUILTIN_REF
        self._engine = Engine(self._model, Options(max(num_threads or 1, 1)) if compiled else None)
        self._indices = {tensor: n for graph in self._model.subgraphs for n, tensor in enumerate(graph.tensors)}
        self._shapes = {tensor: tensor.shape for tensor in self._main.inputs}
        self._output_positions = {self._indices[tensor]: n for n, tensor in enumerate(self._main.outputs)}
        self._state = LiveState()
        self._binding: Binding | None = None
        self._inputs: dict[int, Array] = {}

    def allocate_tensors(self) -> None:
        if self._binding is None:
            self._binding = Binding(self._engine, 0, [self._shapes[t] for t in self._main.inputs], self._state)
            self._inputs = {self._indices[t]: x for t, x in zip(self._main.inputs, self._binding.inputs, strict=True)}

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        tensor, shape = self._tensor(input_index), tuple(int(size) for size in tensor_size)
        if (
            tensor not in self._shapes
            or not all(0 <= size < 2**63 for size in shape)
            or (strict and not fits(shape, tensor))
        ):
            raise ExecutionError(f'tensor "{tensor.name}" cannot be resized to {list(shape)}')
        if shape != self._shapes[tensor]:
            self._shapes[tensor], self._binding, self._inputs = shape, None, {}

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        place = self._inputs.get(tensor_index)
        if place is not None and type(value) is np.ndarray:
            dtype = value.dtype
            if dtype is place.dtype and value.shape == place.shape and dtype is not _OBJECT:
                place[...] = value
                return
        tensor = self._tensor(tensor_index)
        array = np.asarray(value) if tensor.type != "string" else as_type(tensor.name, value, tensor)
        shape = self._shapes.get(tensor, tensor.shape)
        if array.dtype != tensor.dtype or array.shape != shape:
            got = f"{array.dtype} {list(array.shape)}"
            raise InputError(f'cannot set tensor "{tensor.name}": got {got}, expected {tensor.type} {list(shape)}')
        if tensor.state_key and tensor not in self._shapes:
            self._state.write({**self._state.read(), tensor.state_key: array.copy()})
        elif tensor.is_constant:
            raise InputError(f'cannot set tensor "{tensor.name}": it is a constant')
        else:
            self._value(tensor_index)[...] = array

    def get_tensor(self, tensor_index: int) -> Array:
        return self._value(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        return lambda: self._value(tensor_index)

    def invoke(self) -> None:
        if self._binding is None:
            raise ExecutionError(_NOT_ALLOCATED)
        self._binding.run()

    def reset_all_variables(self) -> None:
        self._state.write({})

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._details(tensor) for tensor in self._main.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._details(tensor) for tensor in self._main.outputs]

    def get_tensor_details(self) -> list[dict[str, Any]]:
        return [self._details(tensor) for tensor in self._main.tensors]

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        declared = (signature for signature in self._model.signatures.values() if signature.declared)
        return {s.key: {"inputs": sorted(s.inputs), "outputs": sorted(s.outputs)} for s in declared}

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        return SignatureRunner(self, choose_signature(self._model, signature_key))

    def _tensor(self, index: int) -> Tensor:
        if not 0 <= index < len(self._main.tensors):
            raise InputError(f"there is no tensor {index}; the model has {len(self._main.tensors)}")
        return self._main.tensors[index]

    def _value(self, index: int) -> Array:
        if self._binding and index in self._output_positions and self._binding.outputs:
            return self._binding.outputs[self._output_positions[index]]
        if index in self._inputs:
            return self._inputs[index]
        tensor = self._tensor(index)
        if tensor.data is not None:
            return tensor.data
        if self._binding is None:
            raise ExecutionError(_NOT_ALLOCATED)
        if tensor.state_key:
            return read_variable(tensor, self._state.read())
        if index in self._output_positions:
            return np.zeros(tensor.shape, tensor.dtype)
        raise InputError(f'tensor "{tensor.name}" has no value: only inputs, outputs and constants are kept')

    def _details(self, tensor: Tensor) -> dict[str, Any]:
        computed = dict(zip(self._main.outputs, self._binding.outputs if self._binding else (), strict=False))
        shape: Shape = self._shapes.get(tensor, computed[tensor].shape if tensor in computed else tensor.shape)
        quantization = tensor.quantization
        return {
            "name": tensor.name,
            "index": self._indices[tensor],
            "shape": np.array(shape, np.int32 if max(shape, default=0) < 2**31 else np.int64),
            "shape_signature": np.array(tensor.shape_signature, np.int32),
            "dtype": np.bytes_ if tensor.type == "string" else tensor.dtype.type,
            "quantization": (tensor.scale, tensor.zero_point) if quantization and quantization.per_tensor else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(quantization.scale if quantization else (), np.float32),
                "zero_points": np.array(quantization.zero_point if quantization else (), np.int32),
                "quantized_dimension": quantization.axis if quantization else 0,
                "block_size": quantization.block_size if quantization else 0,
            },
            "sparsity_parameters": {},
        }


class SignatureRunner:
    """Calls one signature by the names of its inputs, on its interpreter's state."""

    def __init__(self, interpreter: Interpreter, signature: Signature) -> None:
        check_signature(interpreter._model, signature)
        self._interpreter = interpreter
        self._signature = signature
        graph = interpreter._model.subgraphs[signature.subgraph]
        names = {tensor: name for name, tensor in signature.inputs.items()}
        self._input_names = [names[tensor] for tensor in graph.inputs]
        positions = {tensor: position for position, tensor in enumerate(graph.outputs)}
        self._output_positions = {name: positions[tensor] for name, tensor in signature.outputs.items()}
        self._binding: Binding | None = None

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        arrays, binding = typed_inputs(self._signature, inputs), self._binding
        shapes = [arrays[name].shape for name in self._input_names]
        if binding is None or binding.shapes != shapes:
            owner = self._interpreter
            binding = self._binding = Binding(owner._engine, self._signature.subgraph, shapes, owner._state)
        for place, name in zip(binding.inputs, self._input_names, strict=True):
            place[...] = arrays[name]
        binding.run()
        return {name: binding.outputs[position].copy() for name, position in self._output_positions.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._details(tensor) for name, tensor in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._details(tensor) for name, tensor in self._signature.outputs.items()}
