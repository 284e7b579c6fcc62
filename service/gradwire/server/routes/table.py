"""Every route, and the answer where there is none."""

import re
from itertools import chain, repeat
from typing import Any, NoReturn

from fastapi import FastAPI, Request
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocketClose

from gradwire.core.errors import MethodNotAllowedError, NotFoundError
from gradwire.server.request import SCOPE_KEY
from gradwire.server.routes import (
    bundles,
    cases,
    compute,
    docs,
    inference,
    listings,
    probes,
    tensors,
)
from gradwire.server.routes.endpoint import Endpoint, Handler
from gradwire.server.state import State
from gradwire_ops.errors import quoted
from gradwire_ops.suggestions import nearest_name

_LONGEST_COMPARED = 256
_MODELS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
# They are tried in this order, so the busiest come first.
ROUTES: list[tuple[str, str, Handler]] = [
    ("POST", "/v1/ops/{op}/{mode}", compute.run_op),
    ("POST", "/v1/eval/{mode}", compute.run_eval),
    ("POST", "/v1/programs/{name}/{mode}", compute.run_program),
    *(("POST", f"{model}/infer", inference.infer) for model in _MODELS),
    ("PUT", "/v1/tensors/{name}", tensors.put_tensor),
    ("GET", "/v1/tensors/{name}", tensors.get_tensor),
    ("DELETE", "/v1/tensors/{name}", tensors.delete_tensor),
    ("GET", "/v1/tensors", tensors.list_tensors),
    ("PUT", "/v1/bundles/{name}", bundles.put_bundle),
    ("GET", "/v1/bundles/{name}", bundles.get_bundle),
    ("DELETE", "/v1/bundles/{name}", bundles.delete_bundle),
    ("GET", "/v1/ops/{op}/cases", cases.get_op_cases),
    ("POST", "/v1/cases", cases.post_program_cases),
    ("GET", "/v1/ops", listings.list_ops),
    ("GET", "/v1/ops/{op}", listings.get_op),
    ("GET", "/v1/programs", listings.list_programs),
    ("GET", "/v1/info", listings.get_info),
    ("GET", "/healthz", probes.health),
    ("GET", "/readyz", probes.readiness),
    ("GET", "/v2/health/live", probes.inference_health),
    ("GET", "/v2/health/ready", probes.inference_readiness),
    ("GET", "/metrics", probes.get_metrics),
    ("GET", "/v2", inference.get_server),
    ("POST", "/v2/repository/index", inference.get_index),
    *(("GET", model, inference.get_model) for model in _MODELS),
    *(("GET", f"{model}/ready", inference.model_readiness) for model in _MODELS),
    ("GET", "/", docs.get_home),
    ("GET", "/openapi.json", docs.get_openapi),
    ("GET", "/docs", docs.get_page),
    ("GET", "/docs/{name}", docs.get_asset),
]


def add_routes(app: FastAPI, state: State) -> None:
    for method, path, handler in ROUTES:
        endpoint = Endpoint(state, handler, re.findall(r"{(\w+)}", path))
        app.router.routes.append(Route(path, endpoint, methods=[method], name=handler.__name__))
    app.router.default = _not_found
    app.add_exception_handler(405, _wrong_method)


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] != "http":
        return await WebSocketClose()(scope, receive, send)
    raise NotFoundError(_unknown_route(scope[SCOPE_KEY].path))


async def _wrong_method(asked: Request, error: Any) -> NoReturn:
    """The router names the methods of only the first route that has this path."""
    request = asked.scope[SCOPE_KEY]
    fitting = (r for r in asked.app.routes if r.matches(asked.scope)[0] is not Match.NONE)
    allowed = [method for route in fitting for method in sorted(getattr(route, "methods", ()))]
    allowed = list(dict.fromkeys(allowed)) or error.headers["Allow"].split(", ")
    request.reply_headers.append((b"allow", ", ".join(allowed).encode()))
    raise MethodNotAllowedError(
        f"{quoted(request.path)} takes {' or '.join(allowed)}, not {quoted(asked.method)}"
    )


def _unknown_route(path: str) -> str:
    """Each route is compared with the path's own segments in place of its parameters."""
    routes = [route for _, route, _ in ROUTES]
    lacks_version = any(route.startswith(f"/v1/{path[1:].partition('/')[0]}/") for route in routes)
    meant = f"/v1{path}" if lacks_version else path
    segments = meant[:_LONGEST_COMPARED].split("/")
    filled = {}
    for route in sorted(routes, key=len, reverse=True):  # Of two that come out alike, the shorter.
        parts = zip(route.split("/"), chain(segments, repeat("")), strict=False)
        filled["/".join(sent if "{" in part else part for part, sent in parts).rstrip("/")] = route
    nearest = nearest_name(meant, filter(None, filled))
    advice = "/docs lists them" if nearest is None else f"did you mean {filled[nearest]!r}?"
    return f"unknown route {quoted(path)}; {advice}"
