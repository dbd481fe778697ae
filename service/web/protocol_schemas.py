"""The bodies of the Open Inference Protocol and of TensorFlow Serving's REST API."""

from typing import Any

from pydantic import BaseModel

Parameters = dict[str, str | int | float | bool]


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class InferTensor(TensorMetadata):
    parameters: Parameters | None = None
    data: Any = None


class RequestedOutput(BaseModel):
    name: str
    parameters: Parameters | None = None


class InferRequest(BaseModel):
    id: str | None = None
    parameters: Parameters | None = None
    inputs: list[InferTensor]
    outputs: list[RequestedOutput] | None = None


class InferResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[InferTensor]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ModelReady(BaseModel):
    name: str
    ready: bool


class IndexRequest(BaseModel):
    ready: bool = False


class IndexEntry(BaseModel):
    name: str
    version: str
    state: str
    reason: str


class LoadRequest(BaseModel):
    """A parameter "file:1/model.tflite" holds a model in base64, and uploads it as a new version."""

    parameters: Parameters = {}


class PredictRequest(BaseModel):
    """Exactly one of `instances` (rows) and `inputs` (columns)."""

    signature_name: str | None = None
    instances: list[Any] | None = None
    inputs: Any = None


class PredictResponse(BaseModel):
    predictions: list[Any] | None = None
    outputs: Any = None
