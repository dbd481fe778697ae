"""What routes ask FastAPI to hand them."""

from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request

from service.models.catalog import require_ready
from service.models.index import Version
from service.services import Services
from service.store.repository import EXAMPLE
from service.web.exchange import Exchange


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _exchange(request: Request) -> Exchange:
    exchange: Exchange = request.state.exchange
    return exchange


Parts = Annotated[Services, Depends(_services)]
Incoming = Annotated[Exchange, Depends(_exchange)]
Name = Annotated[str, Path(examples=[EXAMPLE])]
VersionQuery = Annotated[int | None, Query(ge=0, description="By default the latest.")]


def facts_of(services: Services, version: Version) -> dict[str, Any]:
    """What admission found, or else the reason why it found nothing."""
    if version.digest is None:
        require_ready(version)
    return services.admission.facts(version.digest or "")
