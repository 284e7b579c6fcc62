"""The routes that carry no tensor data: listings, health, metrics and docs."""

from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST

from gradwire import __version__
from gradwire.core.errors import NotFoundError
from gradwire.core.listings import describe_op, describe_program, describe_stored
from gradwire.server.metrics import Metrics
from gradwire.server.models import Model, describe_model, find_model, list_models
from gradwire.server.openapi import openapi_document
from gradwire.server.service import Service
from gradwire_ops.catalog.registry import OPS, find_op
from gradwire_ops.errors import OverloadedError, unknown_name

_DOCS_ASSETS = {
    "swagger-ui-bundle.js": "text/javascript",
    "swagger-ui.css": "text/css",
    "favicon-32x32.png": "image/png",
}


def add_listings(api: FastAPI, service: Service) -> None:
    @api.get("/v1/ops")
    async def list_ops() -> Response:
        return _json({"ops": [describe_op(op) for op in OPS.values()]})

    @api.get("/v1/ops/{op}")
    async def get_op(op: str) -> Response:
        return _json(describe_op(find_op(op)))

    @api.get("/v1/programs")
    async def list_programs() -> Response:
        return _json({"programs": [describe_program(*item) for item in service.programs.items()]})

    # Not async, so that it runs on a thread: a store can hold a great many names.
    @api.get("/v1/tensors")
    def list_tensors(request: Request) -> Response:
        listing = service.store.listing(_tenant(request))
        return _json({"tensors": [describe_stored(listed) for listed in listing]})

    @api.delete("/v1/tensors/{name}")
    async def delete_tensor(name: str, request: Request) -> Response:
        await service.use_store(lambda: service.store.delete(_tenant(request), name))
        return Response(status_code=204)

    @api.get("/v1/info")
    async def get_info() -> Response:
        return _json(service.info())


def add_probes(api: FastAPI, service: Service, metrics: Metrics) -> None:
    @api.get("/healthz")
    async def health() -> Response:
        _check_live(service)
        return _json({"status": "ok"})

    @api.get("/readyz")
    async def readiness() -> Response:
        _check_ready(service)
        return _json({"status": "ok"})

    @api.get("/v2/health/live")
    async def inference_health() -> Response:
        _check_live(service)
        return _json({"live": True})

    @api.get("/v2/health/ready")
    async def inference_readiness() -> Response:
        _check_ready(service)
        return _json({"ready": True})

    @api.get("/metrics")
    async def get_metrics() -> Response:
        return Response(metrics.render(), media_type=CONTENT_TYPE_LATEST)


def add_models(api: FastAPI, service: Service) -> None:
    """What the Open Inference Protocol asks of a server, beside health and inference itself."""

    def model_of(request: Request) -> Model:
        model = find_model(service.programs, **request.path_params)
        model.check_offered()
        return model

    @api.get("/v2")
    async def get_server() -> Response:
        extensions = ["binary_tensor_data", "parameters"]
        return _json({"name": "gradwire", "version": __version__, "extensions": extensions})

    @api.post("/v2/repository/index")
    async def get_index() -> Response:
        return _json(list_models(service.programs))

    @api.get("/v2/models/{name}")
    @api.get("/v2/models/{name}/versions/{version}")
    async def get_model(request: Request) -> Response:
        return _json(describe_model(model_of(request), service.runtime))

    @api.get("/v2/models/{name}/ready")
    @api.get("/v2/models/{name}/versions/{version}/ready")
    async def model_readiness(request: Request) -> Response:
        model = model_of(request)
        _check_ready(service)
        return _json({"name": model.name, "ready": True})


def add_docs(api: FastAPI) -> None:
    # Every link is relative, so the page also works behind a proxy that adds a prefix.
    @api.get("/")
    async def home() -> Response:
        return RedirectResponse("docs")

    @api.get("/openapi.json")
    async def openapi() -> Response:
        return _json(openapi_document())

    @api.get("/docs")
    async def docs() -> Response:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="Gradwire",
            swagger_js_url="docs/swagger-ui-bundle.js",
            swagger_css_url="docs/swagger-ui.css",
            swagger_favicon_url="docs/favicon-32x32.png",
            swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
        )

    @api.get("/docs/{name}")
    async def docs_asset(name: str) -> Response:
        if name not in _DOCS_ASSETS:
            raise NotFoundError(unknown_name("file", name, _DOCS_ASSETS))
        return Response(_asset(name), media_type=_DOCS_ASSETS[name])


def _check_live(service: Service) -> None:
    if service.runtime.fault is not None:
        raise OverloadedError(f"a GPU has failed, and needs a restart: {service.runtime.fault}")


def _check_ready(service: Service) -> None:
    if service.draining:
        raise OverloadedError("this server is shutting down; use another")
    _check_live(service)


@cache
def _asset(name: str) -> bytes:
    return files("fastapi_swagger.resources").joinpath(name).read_bytes()


def _tenant(request: Request) -> str:
    tenant: str = request.scope["gradwire.exchange"].tenant
    return tenant


def _json(document: Any) -> Response:
    return Response(msgspec.json.encode(document), media_type="application/json")
