"""The service's own protocol: POST /invoke and POST /models/{name}/invoke."""

from typing import Any

import numpy as np
import orjson
import simdjson

from service.codecs import binary
from service.codecs.images import read_image
from service.codecs.json_document import Document, members, optional, required
from service.codecs.json_tensors import is_named, read_tensor, write_tensor
from service.errors import ServiceError, invalid_input, too_large
from service.inference import ranking, tensors
from service.inference.call import JSON, Array, Call, Message, Reply, Target, Tensors
from service.protocols.media import IMAGE, body_format, reply_format
from service.protocols.options import JSON_OPTIONS, Options

_FIELDS = ("model", "inputs", "batch", *JSON_OPTIONS)
_CHEAP_ITEMS = 64


def native_call(message: Message) -> Call:
    kind = body_format(message) if "name" in message.path else JSON
    return JsonCall(message) if kind == JSON else BinaryCall(message, kind)


def json_inputs(document: Document, value: Any, target: Target, real_values: bool = False) -> Tensors:
    """From an object of named tensors, or from a bare tensor."""
    signature = target.signature
    if is_named(value) or (isinstance(value, simdjson.Object) and "b64" in signature.inputs):
        named = members(value, '"inputs"')
        tensors.require_inputs(signature, named)
    else:
        named = {tensors.only_input(signature, "send an object that names them"): value}
    return {
        name: tensors.checked(signature, name, read_tensor(document, named[name], name, tensor), real_values)
        for name, tensor in signature.inputs.items()
    }


class NativeCall(Call):
    """What the two kinds of body share: the options, and the forms of the answer."""

    is_batch = False

    def __init__(self, message: Message, fields: dict[str, Any]) -> None:
        self.options = options = Options()
        if message.query:
            options.read_query(message.query)
        options.read_json(fields)
        self.model = message.path.get("name") or required(fields, "model", str)
        if fields.get("model", self.model) != self.model:
            raise invalid_input(f'the path names the model "{self.model}" and the body another; leave "model" out')
        self.version, self.signature, self.sequence = options.version, options.signature, options.sequence
        self.format = reply_format(message.headers.get(b"accept", b""))

    def check(self, target: Target) -> None:
        """Refuse an answer that cannot be given before the work is done."""
        tensors.require_outputs(target.signature, self.options.outputs or ())
        if self.format == JSON:
            return
        if self.is_batch or self.options.top_k:
            raise ServiceError(406, "not_acceptable", '"batch" and top_k are answered in JSON only; change Accept')
        if self.format != binary.NPZ and len(names := self.options.outputs or list(target.signature.outputs)) != 1:
            advice = f"accept {binary.NPZ.decode()}, or select one with ?outputs="
            raise ServiceError(406, "not_acceptable", f"this format holds one output, not {names}; {advice}")

    def encode(self, target: Target, results: list[Tensors]) -> Reply:
        options = self.options
        real_values = options.real_values and not options.top_k  # Ranking dequantizes by itself.
        results = [tensors.selected(target.signature, result, options.outputs, real_values) for result in results]
        if self.format != JSON:
            return self._binary_reply(target, results[0])
        outputs = [{name: self._json_output(target, name, x) for name, x in result.items()} for result in results]
        answer = {
            "model": target.model,
            "version": target.version,
            "signature": target.signature.key,
            "outputs": outputs if self.is_batch else outputs[0],
        }
        return Reply(orjson.dumps(answer))

    def _json_output(self, target: Target, name: str, array: Array) -> Any:
        if not (self.options.top_k and ranking.can_rank(array)):
            return write_tensor(array)
        shape, ranked = ranking.top_k(target, name, array, self.options.top_k)
        entries = [{"label": r.label, "index": r.position, "score": write_tensor(np.asarray(r.score))} for r in ranked]
        return np.array(entries, object).reshape(shape).tolist()

    def _binary_reply(self, target: Target, result: Tensors) -> Reply:
        headers = [(b"x-model-version", b"%d" % target.version)]
        if self.format == binary.NPZ:
            return Reply(binary.write_npz(result), binary.NPZ, headers)
        (array,) = result.values()
        if self.format == binary.NPY:
            return Reply(binary.write_npy(array), binary.NPY, headers)
        dtype = "string" if array.dtype.hasobject else array.dtype.name
        headers += [(b"x-dtype", dtype.encode()), (b"x-shape", ",".join(map(str, array.shape)).encode())]
        return Reply(binary.write_values(array), binary.RAW, headers)


class JsonCall(NativeCall):
    def __init__(self, message: Message) -> None:
        self.document = Document(message.body, message.settings.max_json_depth)
        fields = members(self.document.root, "the body", _FIELDS)
        super().__init__(message, fields)
        if ("inputs" in fields) == ("batch" in fields):
            raise invalid_input('the body needs exactly one of "inputs" and "batch"')
        batch = optional(fields, "batch", simdjson.Array)
        self.is_batch = batch is not None
        self.items = [fields["inputs"]] if batch is None else batch
        if not len(self.items):
            raise invalid_input('"batch" is empty')
        if len(self.items) > message.settings.max_rows:
            raise too_large('the number of items in "batch"', message.settings.max_rows, "TFLSERVE_MAX_ROWS")
        self.costly = len(self.items) > _CHEAP_ITEMS

    def decode(self, target: Target) -> list[Tensors]:
        self.check(target)
        decoded: list[Tensors] = []
        try:
            for item in self.items:
                decoded.append(json_inputs(self.document, item, target, self.options.real_values))
        except ServiceError as error:
            if self.is_batch:
                raise ServiceError(error.status, error.code, f"batch item {len(decoded)}: {error}") from None
            raise
        del self.document, self.items  # The parsed body is large, and the request may wait long.
        return decoded


class BinaryCall(NativeCall):
    def __init__(self, message: Message, kind: bytes) -> None:
        super().__init__(message, {})
        self.message = message
        self.kind = kind
        self.costly = kind in (IMAGE, binary.NPZ)

    def decode(self, target: Target) -> list[Tensors]:
        self.check(target)
        signature = target.signature
        if self.kind == binary.NPZ:
            named = binary.read_npz(self.message.body, self.message.settings.max_body_bytes)
            if list(named) == ["arr_0"] and "arr_0" not in signature.inputs:
                named = {tensors.only_input(signature, "name the arrays"): named["arr_0"]}
            tensors.require_inputs(signature, named)
        else:
            name = tensors.only_input(signature, "send JSON or an .npz archive that names them")
            named = {name: self._read_one(target, name)}
        real_values = self.options.real_values and self.kind not in (IMAGE, binary.RAW)
        return [{name: tensors.checked(signature, name, array, real_values) for name, array in named.items()}]

    def _read_one(self, target: Target, name: str) -> Array:
        body, options = self.message.body, self.options
        if self.kind == IMAGE:
            return read_image(body, target, name, options.mean, options.std, self.message.settings.max_image_pixels)
        if self.kind == binary.NPY:
            return binary.read_npy(body)
        return binary.read_raw(body, name, target.signature.inputs[name], options.shape)
