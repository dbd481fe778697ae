"""Liveness, readiness and metrics."""

import asyncio

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client.exposition import generate_latest

from service.errors import ServiceError
from service.metrics.exposition import Exposition
from service.services import Services
from service.web import schemas
from service.web.routes.parameters import Parts

router = APIRouter(tags=["Health"])


def require_started(services: Services) -> None:
    if not services.index.ready:
        raise ServiceError(503, "starting", "the models in the store are still being read; try again shortly")


@router.get("/healthz")
@router.head("/healthz", include_in_schema=False)
async def liveness() -> schemas.Health:
    return schemas.Health()


@router.get("/readyz")
@router.head("/readyz", include_in_schema=False)
async def readiness(services: Parts) -> schemas.Health:
    """Ready once the newest version of each stored model has been admitted or refused."""
    require_started(services)
    return schemas.Health()


@router.get("/metrics", response_class=PlainTextResponse)
@router.get("/monitoring/prometheus/metrics", include_in_schema=False)
async def metrics(services: Parts) -> PlainTextResponse:
    """Prometheus metrics, added up over the workers."""
    versions = services.index.everything()

    def render() -> bytes:
        totals = services.counters.totals()
        return generate_latest(Exposition(services.board, versions, totals, services.sequences.count()))

    return PlainTextResponse(await asyncio.to_thread(render), media_type="text/plain; version=0.0.4")
