"""A stand-in for LiteRT's Interpreter: change the import, and the rest of a program stays as it is."""

import enum
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.engine import NO_LIMITS, Engine
from runtime.errors import ExecutionError, InputError
from runtime.executor import read_variable
from runtime.format.reader import load
from runtime.graph import Array, Shape, Signature, Tensor
from runtime.inputs import as_type, choose_signature, fits, typed_inputs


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
        self._engine = Engine(self._model, compiled, max(num_threads or 1, 1))
        self._indices = {tensor: n for graph in self._model.subgraphs for n, tensor in enumerate(graph.tensors)}
        self._shapes = {tensor: tensor.shape for tensor in self._main.inputs}
        self._values: dict[Tensor, Array] = {}
        self._state: dict[str, Any] = {}

    def allocate_tensors(self) -> None:
        self._engine.reachable(0)
        for tensor, shape in self._shapes.items():
            if tensor not in self._values or self._values[tensor].shape != shape:
                self._values[tensor] = np.full(shape, b"" if tensor.type == "string" else 0, tensor.dtype)

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        tensor, shape = self._tensor(input_index), tuple(int(size) for size in tensor_size)
        if tensor not in self._shapes or min(shape, default=0) < 0 or (strict and not fits(shape, tensor)):
            raise ExecutionError(f'tensor "{tensor.name}" cannot be resized to {list(shape)}')
        self._shapes[tensor] = shape

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        tensor = self._tensor(tensor_index)
        array = np.asarray(value) if tensor.type != "string" else as_type(tensor.name, value, tensor)
        shape = self._shapes.get(tensor, tensor.shape)
        if array.dtype != tensor.dtype or array.shape != shape:
            got = f"{array.dtype} {list(array.shape)}"
            raise InputError(f'cannot set tensor "{tensor.name}": got {got}, expected {tensor.type} {list(shape)}')
        if tensor.state_key and tensor not in self._shapes:
            self._state = {**self._state, tensor.state_key: array.copy()}
        else:
            self._value(tensor)[...] = array

    def get_tensor(self, tensor_index: int) -> Array:
        return self._value(self._tensor(tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        return lambda: self._value(self._tensor(tensor_index))

    def invoke(self) -> None:
        inputs = [self._value(tensor) for tensor in self._main.inputs]
        self._values.update(zip(self._main.outputs, self._run(0, inputs), strict=True))

    def reset_all_variables(self) -> None:
        self._state = {}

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

    def _run(self, subgraph: int, inputs: Sequence[Array]) -> list[Array]:
        context = self._engine.context(subgraph, self._state, NO_LIMITS)
        results = self._engine.run(subgraph, [x.copy() for x in inputs], context)
        self._state = context.state
        return results

    def _tensor(self, index: int) -> Tensor:
        if not 0 <= index < len(self._main.tensors):
            raise InputError(f"there is no tensor {index}; the model has {len(self._main.tensors)}")
        return self._main.tensors[index]

    def _value(self, tensor: Tensor) -> Array:
        value = self._values.get(tensor, tensor.data)
        if tensor in self._shapes and (value is None or value.shape != self._shapes[tensor]):
            raise ExecutionError("the tensors are not allocated; call allocate_tensors() first")
        if value is None and tensor.state_key:
            return read_variable(tensor, self._state)
        if value is None:
            raise InputError(f'tensor "{tensor.name}" has no value: only inputs, outputs and constants are kept')
        return value

    def _details(self, tensor: Tensor) -> dict[str, Any]:
        shape: Shape = self._shapes.get(tensor, self._values[tensor].shape if tensor in self._values else tensor.shape)
        quantization = tensor.quantization
        return {
            "name": tensor.name,
            "index": self._indices[tensor],
            "shape": np.array(shape, np.int32),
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
        self._interpreter = interpreter
        self._signature = signature

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        signature = self._signature
        graph = self._interpreter._model.subgraphs[signature.subgraph]
        given = {signature.inputs[name]: value for name, value in typed_inputs(signature, inputs).items()}
        results = self._interpreter._run(signature.subgraph, [given[tensor] for tensor in graph.inputs])
        by_tensor = dict(zip(graph.outputs, results, strict=True))
        return {name: by_tensor[tensor] for name, tensor in signature.outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._details(tensor) for name, tensor in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._details(tensor) for name, tensor in self._signature.outputs.items()}
