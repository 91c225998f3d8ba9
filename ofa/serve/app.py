"""Assemble the routes behind the guard, and run them under uvicorn."""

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

_KEEP_ALIVE_SECONDS = 75  # longer than clients keep a connection, so that none is closed just as it is reused


def api_routes(
    modes: Mapping[str, ServedMode],
    model: ServedModel,
    tools_enabled: bool,
    library: Callable[[], Library],
    model_details: Mapping[str, object],
) -> list[Route]:
    """Return the routes of the OpenAI API.

    `model_details` is added to each entry of the model list, and may be filled in later.
    """
    completions = Completions(modes, model, tools_enabled, model_details)
    return [
        Route("/v1/chat/completions", completions, methods=["POST"]),
        Route("/v1/embeddings", Embeddings(library).answer, methods=["POST"]),
        Route("/v1/models", completions.list_models),
        Route("/v1/models/{name}", completions.show_model),
    ]


def build_app(routes: Sequence[BaseRoute], library: Callable[[], Library], auth: AuthPolicy, quiet: bool) -> ASGIApp:
    """Return the ASGI application: the given routes and the MCP server, all behind the guard."""
    docs = docs_server(library).streamable_http_app(
        json_response=True,
        stateless_http=True,
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),  # Guard does this.
    )
    router = Router([*routes, *docs.routes], redirect_slashes=False, lifespan=docs.router.lifespan_context)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await router({**scope, "app": router}, receive, send)  # With "app" set, a 404 or 405 is raised.
        except HTTPException as error:
            paths = ", ".join(known_route.path for known_route in router.routes if isinstance(known_route, Route))
            raise ApiError(error.status_code, f"{error.detail}. This server has: {paths}.") from None

    return Guard(dispatch, auth, quiet)


def run(
    routes: Sequence[BaseRoute], library: Callable[[], Library], listener: socket.socket, auth: AuthPolicy, quiet: bool
) -> int:
    """Serve on a socket that is listening already, until the process is stopped."""
    _silence_library_logs()
    config = uvicorn.Config(
        build_app(routes, library, auth, quiet),
        log_config=None,
        access_log=False,
        lifespan="on",
        ws="none",
        proxy_headers=False,  # They would let a caller forge its own address.
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([listener])
    return 0


def _silence_library_logs() -> None:
    """Drop every record but ofa's own. The libraries would quote requests, and anyone on the node can send one."""
    logging.basicConfig(handlers=[logging.NullHandler()], level=logging.CRITICAL, force=True)
