"""The routes, behind the guard, under uvicorn."""

from __future__ import annotations

import logging
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from ofa.common.protocol import AuthPolicy
from ofa.serve.completions import Completions
from ofa.serve.docs_mcp import docs_server
from ofa.serve.embeddings import Embeddings
from ofa.serve.errors import ApiError
from ofa.serve.generation import ServedModel
from ofa.serve.guard import Guard
from ofa.serve.prompts import ServedMode

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library

_KEEP_ALIVE_SECONDS = 75  # longer than clients keep a connection, or one is closed just as it is used


def api_routes(
    personas: Mapping[str, ServedMode],
    model: ServedModel,
    tools_enabled: bool,
    library: Callable[[], Library],
    facts: Mapping[str, object],
) -> list[Route]:
    """`facts` joins each entry of the model list, and may be filled in later."""
    completions = Completions(personas, model, tools_enabled, facts)
    return [
        Route("/v1/chat/completions", completions, methods=["POST"]),
        Route("/v1/embeddings", Embeddings(library).answer, methods=["POST"]),
        Route("/v1/models", completions.list_models),
        Route("/v1/models/{name}", completions.show_model),
    ]


def build_app(routes: Sequence[BaseRoute], library: Callable[[], Library], door: AuthPolicy, quiet: bool) -> ASGIApp:
    docs = docs_server(library).streamable_http_app(
        json_response=True,
        stateless_http=True,
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),  # the guard's job
    )
    router = Router([*routes, *docs.routes], redirect_slashes=False, lifespan=docs.router.lifespan_context)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await router({**scope, "app": router}, receive, send)  # with an app, the router raises its refusals
        except HTTPException as error:
            known = ", ".join(each.path for each in router.routes if isinstance(each, Route))
            raise ApiError(error.status_code, f"{error.detail}. This server has: {known}.") from None

    return Guard(route, door, quiet)


def run(
    routes: Sequence[BaseRoute], library: Callable[[], Library], listener: socket.socket, door: AuthPolicy, quiet: bool
) -> int:
    logging.disable()  # the libraries would quote requests, and anyone on the node can send one
    config = uvicorn.Config(
        build_app(routes, library, door, quiet),
        log_config=None,
        lifespan="on",
        ws="none",
        proxy_headers=False,  # they would let a caller choose whose connection it seems to be
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([listener])
    return 0
