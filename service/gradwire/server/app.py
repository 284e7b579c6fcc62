"""The ASGI application, for `gradwire serve` or any other host."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response

from gradwire.server import routes
from gradwire.server.gateway import Gateway
from gradwire.server.metrics import Metrics
from gradwire.server.service import Service


def create_app(service: Service) -> Gateway:
    """The caller owns `service`, and closes it once the host has stopped."""

    @asynccontextmanager
    async def lifespan(api: FastAPI) -> AsyncIterator[None]:
        tidying = asyncio.create_task(service.keep_tidy())
        yield
        tidying.cancel()

    metrics = Metrics(service)
    api = FastAPI(openapi_url=None, lifespan=lifespan, exception_handlers={Exception: _pass_on})
    routes.add_listings(api, service)
    routes.add_probes(api, service, metrics)
    routes.add_models(api, service)
    routes.add_docs(api)
    return Gateway(service, metrics, api)


async def _pass_on(request: Request, error: Exception) -> Response:
    """FastAPI would answer with a plain 500. The gateway answers with a problem."""
    raise error
