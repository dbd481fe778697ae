"""The rules that a model meets as a whole, beyond what reading it has checked."""

from runtime.errors import InvalidModelError
from runtime.graph import Model, Subgraph, Tensor


def validate(model: Model) -> None:
    for index, subgraph in enumerate(model.subgraphs):
        try:
            for tensor in subgraph.tensors:
                _check_quantization(tensor)
            _check_data_flow(subgraph)
        except InvalidModelError as error:
            raise InvalidModelError(f"subgraph {index}: {error}") from None


def _check_quantization(tensor: Tensor) -> None:
    quantization = tensor.quantization
    if quantization is None or quantization.block_size:
        return
    if quantization.zero_point.size != quantization.scale.size:
        raise InvalidModelError(f'tensor "{tensor.name}" has unequal numbers of scales and zero points')
    if not quantization.per_tensor and tensor.shape[quantization.axis :][:1] != quantization.scale.shape:
        raise InvalidModelError(f'tensor "{tensor.name}" does not have one scale per index of its quantized axis')


def _check_data_flow(subgraph: Subgraph) -> None:
    """One producer per tensor, and no read before a write."""
    ready = {tensor for tensor in subgraph.tensors if tensor.is_constant or tensor.state_key} | {*subgraph.inputs}
    for node in subgraph.nodes:
        # An accelerator's custom op takes scratch tensors that nothing writes; its kernel sees them as absent.
        for tensor in () if node.kind == "custom" else node.inputs:
            if tensor is not None and tensor not in ready:
                raise InvalidModelError(f'node {node.index}, {node.code}: reads "{tensor.name}" before it is written')
        for tensor in node.outputs:
            if tensor in ready and not tensor.state_key:
                raise InvalidModelError(f'node {node.index}, {node.code}: writes "{tensor.name}" a second time')
            ready.add(tensor)
    for tensor in subgraph.outputs:
        if tensor not in ready:
            raise InvalidModelError(f'nothing writes the output "{tensor.name}"')
