"""TensorFlow Serving's :predict, in its row and column forms."""

from typing import Any

import numpy as np
import orjson
import simdjson

from service.codecs.json_document import Document, members, optional
from service.codecs.json_tensors import is_named, read_tensor, write_tensor
from service.errors import invalid_input, too_large
from service.inference import tensors
from service.inference.call import Array, Call, Message, Reply, Target, Tensors
from service.protocols.native import json_inputs
from service.protocols.options import path_version

_CHEAP_INSTANCES = 64


class PredictCall(Call):
    def __init__(self, message: Message) -> None:
        self.model, self.version = message.path["name"], path_version(message.path.get("version"))
        self.document = Document(message.body, message.settings.max_json_depth)
        fields = members(self.document.root, "the body")
        self.signature = optional(fields, "signature_name", str) or None
        if ("instances" in fields) == ("inputs" in fields):
            raise invalid_input('the body needs exactly one of "instances" and "inputs"')
        instances = optional(fields, "instances", simdjson.Array)
        self.rows = None if instances is None else len(instances)
        self.value: Any = fields["inputs"] if instances is None else instances
        if self.rows == 0:
            raise invalid_input('"instances" is empty')
        if self.rows and self.rows > message.settings.max_rows:
            raise too_large("the number of instances", message.settings.max_rows, "TFLSERVE_MAX_ROWS")
        self.costly = (self.rows or 0) > _CHEAP_INSTANCES

    def decode(self, target: Target) -> list[Tensors]:
        if self.rows and is_named(self.value[0]):
            inputs = self._named_instances(target)
        else:
            inputs = json_inputs(self.document, self.value, target)
        for name, array in inputs.items():
            if self.rows and array.shape[:1] != (self.rows,):
                wanted = list(target.signature.inputs[name].shape_signature)
                raise invalid_input(f'the {self.rows} instances are not rows of input "{name}", which takes {wanted}')
        del self.document, self.value
        return [inputs]

    def _named_instances(self, target: Target) -> Tensors:
        signature = target.signature
        columns: dict[str, list[Array]] = {name: [] for name in signature.inputs}
        for instance in self.value:
            named = members(instance, "each instance")
            tensors.require_inputs(signature, named)
            for name, value in named.items():
                columns[name].append(read_tensor(self.document, value, name, signature.inputs[name]))
        for name, rows in columns.items():
            if len({row.shape for row in rows}) > 1:
                raise invalid_input(f'input "{name}" is ragged: its shape differs between instances')
        # Each row is typed on its own first, since stacking signed with unsigned 64-bit integers would round them.
        return {
            name: tensors.checked(
                signature, name, np.stack([tensors.typed(name, x, signature.inputs[name]) for x in rows])
            )
            for name, rows in columns.items()
        }

    def encode(self, target: Target, results: list[Tensors]) -> Reply:
        result = results[0]
        if self.rows is None:
            return Reply(orjson.dumps({"outputs": _bare_or_named(result)}))
        for name, array in result.items():
            if array.shape[:1] != (self.rows,):
                problem = (
                    f'output "{name}" has shape {list(array.shape)}, not one row for each of {self.rows} instances'
                )
                raise invalid_input(f'{problem}; send "inputs" instead')
        if len(result) == 1:
            return Reply(orjson.dumps({"predictions": _bare_or_named(result)}))
        rows = [_bare_or_named({name: x[row, ...] for name, x in result.items()}) for row in range(self.rows)]
        return Reply(orjson.dumps({"predictions": rows}))


def _bare_or_named(result: Tensors) -> Any:
    written = {name: write_tensor(array, all_base64=name.endswith("_bytes")) for name, array in result.items()}
    return next(iter(written.values())) if len(written) == 1 else written
