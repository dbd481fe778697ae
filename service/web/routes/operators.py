"""The catalogue of operators."""

from dataclasses import asdict
from functools import cache
from typing import Annotated

from fastapi import APIRouter, Path

import runtime
from service.errors import ServiceError
from service.web import schemas

router = APIRouter(tags=["Operators"])


@cache
def _catalogue() -> dict[str, schemas.CatalogueEntry]:
    return {entry.name: schemas.CatalogueEntry(**asdict(entry)) for entry in runtime.catalogue()}


@router.get("/ops")
def list_operators(status: schemas.Status | None = None) -> schemas.Catalogue:
    return schemas.Catalogue(ops=[entry for entry in _catalogue().values() if status in (None, entry.status)])


@router.get("/ops/{name}")
def describe_operator(name: Annotated[str, Path(examples=["CONV_2D"])]) -> schemas.CatalogueEntry:
    """By its TensorFlow Lite name (CONV_2D), its TensorFlow name (Conv2D) or its Flex name (FlexConv2D)."""
    if entry := _catalogue().get(name) or _catalogue().get(f"Flex{name}"):
        return entry
    message = f'"{name[:200]}" is no builtin, allowlisted Flex or known custom operator; GET /ops lists them'
    raise ServiceError(404, "unknown_op", message)
