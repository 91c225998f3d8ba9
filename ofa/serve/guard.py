"""What every request passes before it reaches a route."""

from __future__ import annotations

import hmac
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

MAX_BODY_BYTES = 32 << 20
_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "openai-api-key")
_LOOPBACK = re.compile(r"localhost|127(\.[0-9]+){3}|\[::1\]|host\.docker\.internal")
_NUMERIC = re.compile(r"[0-9.]+|\[[0-9a-f:.]+\]")
_ROUTES = ("/v1/models", "/v1/chat/completions", "/v1/embeddings", "/mcp")
_CLIENT_LEFT = 499


class Guard:
    def __init__(self, app: ASGIApp, door: AuthPolicy, quiet: bool) -> None:
        self._app = app
        self._door = door
        self._quiet = quiet

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, received = time.monotonic(), None, 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            _check_size(received)
            return message

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            app = self._admit(scope, Headers(scope=scope))
            await app(scope, counting, noting)
        except ClientDisconnect:
            pass
        except Exception as error:
            refusal = as_api_error(error).response()
            if status is None:
                await refusal(scope, receive, noting)
        if not self._quiet and scope["path"] != "/healthz":
            path = scope["path"] if scope["path"] in _ROUTES else "(another path)"  # which could hold the key
            tell(f"{scope['method']} {path} {status or _CLIENT_LEFT} {time.monotonic() - started:.2f} s")
        return None

    def _admit(self, scope: Scope, headers: Headers) -> ASGIApp:
        host, port = _split(headers.get("host", ""))
        if not self._is_ours(host):  # a web page's name, pointed at this address
            raise ApiError(403, "The Host header does not name this server. Use the URL that it printed.")
        if "origin" in headers:
            page_host, page_port = _split(headers["origin"].removeprefix("http://"))
            if page_port != port or not (page_host == host or all(map(_LOOPBACK.fullmatch, (host, page_host)))):
                raise ApiError(403, "Web pages may not call this server. Use a client that sends no Origin header.")
        if scope["path"] == "/healthz":
            return JSONResponse({"status": "ok"}, headers=self._proof(scope, headers.get("x-ofa-challenge")))
        if self._door.admits == "owner" and not is_own_process(scope["client"], scope["server"]):
            raise ApiError(403, "This server answers only its owner. Start your own with `ofa --serve`.")
        if self._door.admits == "key" and not self._has_key(headers):
            advice = "Send the one in the file that the server named, as `Authorization: Bearer KEY`."
            raise ApiError(401, f"The API key is missing or wrong. {advice}", "invalid_api_key")
        _check_size(int(headers.get("content-length", 0)))
        return self._app

    def _is_ours(self, host: str) -> bool:
        names = self._door.names
        return bool(_LOOPBACK.fullmatch(host) or host in names or (names and _NUMERIC.fullmatch(host)))

    def _has_key(self, headers: Headers) -> bool:
        offered = (re.sub(r"(?i)^bearer +", "", value) for name in _KEY_HEADERS for value in headers.getlist(name))
        return any(hmac.compare_digest(value.strip().encode(), self._door.key.encode()) for value in offered)

    def _proof(self, scope: Scope, challenge: str | None) -> dict[str, str]:
        """Shows ofa_client that this server has the key.

        A stranger on a stale port could pass the challenge on to us. So a proof for anyone but the owner
        (and the owner's ssh tunnel) holds only for a client that is connected to this very address.
        """
        if not challenge or not self._door.key:
            return {}
        place = "owner" if is_own_process(scope["client"], scope["server"]) else "{} {}".format(*scope["server"])
        return {
            "X-Ofa-Proof": hmac.new(self._door.key.encode(), f"{place}\n{challenge}".encode(), "sha256").hexdigest()
        }


def _split(authority: str) -> tuple[str, str]:
    host, _, port = authority.lower().rpartition(":")
    return (host, port) if port.isdecimal() else (authority.lower(), "")


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise ApiError(413, f"The body is over {MAX_BODY_BYTES >> 20} MB. Send less text, or smaller images.")
