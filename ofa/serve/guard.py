"""The checks that every request passes before it reaches a route."""

from __future__ import annotations

import hmac
import logging
import re
import time

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ofa.common.errors import tell
from ofa.common.protocol import AuthPolicy
from ofa.serve.errors import ApiError, as_api_error
from ofa.serve.peers import is_own_process

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 32 << 20
_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "openai-api-key")
_LOOPBACK = re.compile(r"localhost|127(\.[0-9]+){3}|\[::1\]|host\.docker\.internal")
_IP_ADDRESS = re.compile(r"[0-9.]+|\[[0-9a-f:.]+\]")
_LOGGED_ROUTES = ("/v1/models", "/v1/chat/completions", "/v1/embeddings", "/mcp", "/healthz")
_CLIENT_DISCONNECTED = 499


class Guard:
    """ASGI middleware that checks each request's host, origin, key and size, and logs its outcome."""

    def __init__(self, app: ASGIApp, auth: AuthPolicy, quiet: bool) -> None:
        self._app = app
        self._auth = auth
        self._quiet = quiet

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, received, is_admitted = time.monotonic(), None, 0, False

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            _check_size(received)
            return message

        async def send_and_note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            app = self._admit(scope, Headers(scope=scope))
            is_admitted = app is self._app
            await app(scope, receive_within_limit, send_and_note_status)
        except ClientDisconnect:
            log.debug("The client disconnected")
        except Exception as error:
            refusal = as_api_error(error).response()
            if status is None:
                await refusal(scope, receive, send_and_note_status)
        route = scope["path"] if scope["path"] in _LOGGED_ROUTES else "(another path)"  # It could contain the key.
        outcome = f"{scope['method']} {route} {status or _CLIENT_DISCONNECTED} {time.monotonic() - started:.2f} s"
        # Anyone on the node can send the other requests, and must not be able to fill the owner's disk with them.
        log.log(logging.INFO if is_admitted else logging.DEBUG, "%s", outcome)
        if not self._quiet and route != "/healthz":
            tell(outcome)
        return None

    def _admit(self, scope: Scope, headers: Headers) -> ASGIApp:
        """Return the application that is to answer the request, or raise an ApiError to refuse it."""
        host, port = _split_host_port(headers.get("host", ""))
        if not self._is_own_host(host):  # This stops DNS rebinding, where a web page's name points at this address.
            raise ApiError(403, "The Host header does not name this server. Use the URL that it printed.")
        if "origin" in headers:
            page_host, page_port = _split_host_port(headers["origin"].removeprefix("http://"))
            if page_port != port or not (page_host == host or all(map(_LOOPBACK.fullmatch, (host, page_host)))):
                raise ApiError(403, "Web pages may not call this server. Use a client that sends no Origin header.")
        if scope["path"] == "/healthz":
            return JSONResponse({"status": "ok"}, headers=self._proof_header(scope, headers.get("x-ofa-challenge")))
        if self._auth.admits == "owner" and not is_own_process(scope["client"], scope["server"]):
            raise ApiError(403, "This server answers only its owner. Start your own with `ofa --serve`.")
        if self._auth.admits == "key" and not self._has_key(headers):
            advice = "Send the one in the file that the server named, as `Authorization: Bearer KEY`."
            raise ApiError(401, f"The API key is missing or wrong. {advice}", "invalid_api_key")
        _check_size(int(headers.get("content-length", 0)))
        return self._app

    def _is_own_host(self, host: str) -> bool:
        names = self._auth.names
        return bool(_LOOPBACK.fullmatch(host) or host in names or (names and _IP_ADDRESS.fullmatch(host)))

    def _has_key(self, headers: Headers) -> bool:
        offered = (re.sub(r"(?i)^bearer +", "", value) for name in _KEY_HEADERS for value in headers.getlist(name))
        return any(hmac.compare_digest(value.strip().encode(), self._auth.key.encode()) for value in offered)

    def _proof_header(self, scope: Scope, challenge: str | None) -> dict[str, str]:
        """Return the header that proves to ofa_client that this server has the key.

        A stranger who listens on a stale port could relay the challenge to this server. So a proof for anyone but the
        owner (and the owner's ssh tunnel) is valid only for a client that is connected to this very address.
        """
        if not challenge or not self._auth.key:
            return {}
        audience = "owner" if is_own_process(scope["client"], scope["server"]) else "{} {}".format(*scope["server"])
        return {
            "X-Ofa-Proof": hmac.new(self._auth.key.encode(), f"{audience}\n{challenge}".encode(), "sha256").hexdigest()
        }


def _split_host_port(authority: str) -> tuple[str, str]:
    host, _, port = authority.lower().rpartition(":")
    return (host, port) if port.isdecimal() else (authority.lower(), "")


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise ApiError(413, f"The body is over {MAX_BODY_BYTES >> 20} MB. Send less text, or smaller images.")
