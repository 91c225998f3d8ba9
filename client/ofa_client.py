"""Ask a running `ofa --serve` from a script or a notebook. One file, standard library only, Python 3.8+.

from ofa_client import ask, Session

print(ask("Why did this run diverge?", file="solver.log", image="residuals.png"))
"""

from __future__ import annotations

import base64
import codecs
import contextlib
import getpass
import hmac
import http.client
import json
import os
import re
import secrets
import time
from pathlib import Path
from typing import Any, Iterable, Union
from urllib.parse import urlsplit

__all__ = ["Session", "ask"]

PathLike = Union[str, "os.PathLike[str]"]
Image = Union[PathLike, bytes]

_TAIL_BYTES = 32 << 10
_CONNECT_SECONDS = 2.5
_IMAGE_KINDS = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "webp": rb"(?s)RIFF....WEBP"}
_START_ONE = "Start one on this machine with `ofa --serve`, or set OFA_BYOK_URL and OFA_BYOK_TOKEN."


def ask(
    prompt: str,
    *,
    image: Image | None = None,
    images: Iterable[Image] | None = None,
    context: object = None,
    file: PathLike | None = None,
    files: Iterable[PathLike] | None = None,
    model: str = "ofa-code",
    url: str | None = None,
    token: str | None = None,
    timeout: float = 120.0,
    full_file: bool = False,
) -> str:
    """Ask one question, and return the answer. Any failure of the server raises RuntimeError.

    An image is a path or the bytes of a PNG, JPEG or WebP file. `context` is text, or anything that
    prints as text. Of each file the last 32 KB are sent, unless `full_file`.
    """
    session = Session(model=model, url=url, token=token, timeout=timeout, full_file=full_file)
    return session.ask(prompt, image=image, images=images, context=context, file=file, files=files)


class Session:
    """A conversation. It finds the server anew for each question, so it outlives a restart."""

    def __init__(
        self,
        model: str = "ofa-code",
        url: str | None = None,
        token: str | None = None,
        timeout: float = 120.0,
        full_file: bool = False,
    ) -> None:
        self.model = model
        self.timeout = timeout
        self.full_file = full_file
        self.history: list[dict[str, Any]] = []
        self._url = url
        self._token = token

    def ask(
        self,
        prompt: str,
        *,
        image: Image | None = None,
        images: Iterable[Image] | None = None,
        context: object = None,
        file: PathLike | None = None,
        files: Iterable[PathLike] | None = None,
    ) -> str:
        """Ask the next question, and return the answer. If this fails, the history is unchanged."""
        if not isinstance(prompt, str) or not prompt.strip():
            raise ValueError("The prompt must be text that is not empty.")
        parts = [prompt, *([] if context is None else [f"Context:\n{context}"])]
        parts += [_quoted_file(path, self.full_file) for path in _as_list(file, files)]
        text = "\n\n".join(parts).encode(errors="replace").decode()
        pictures = [_image_part(item) for item in _as_list(image, images)]
        question = {"role": "user", "content": [{"type": "text", "text": text}, *pictures] if pictures else text}
        url, token = _find_server(self._url, self._token)
        answer = _complete(url, token, {"model": self.model, "messages": [*self.history, question]}, self.timeout)
        self.history += [question, {"role": "assistant", "content": answer}]
        return answer

    def clear(self) -> None:
        """Forget the conversation."""
        self.history = []

    def __repr__(self) -> str:
        return f"Session(model={self.model!r}, turns={len(self.history) // 2})"


def _as_list(one: Any, several: Any) -> list[Any]:
    if isinstance(several, (str, bytes, os.PathLike)):
        several = [several]
    return [*([] if one is None else [one]), *(several or ())]


def _quoted_file(path: PathLike, whole: bool) -> str:
    with open(os.path.expanduser(path), "rb") as file:
        is_utf16 = file.peek(2)[:2] == codecs.BOM_UTF16_LE
        skipped = 0 if whole else max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES)
        if skipped:
            file.seek(skipped)
        text = file.read().decode("utf-16-le" if is_utf16 else "utf-8", "replace").lstrip("\ufeff\ufffd")
    if "\0" in text:
        raise ValueError(f"{path} is not a text file. Pass a picture as image=, and other data as text.")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{'The end of the file' if skipped else 'The file'} {os.fspath(path)}:\n{fence}\n{text}\n{fence}"


def _image_part(image: Image) -> dict[str, Any]:
    data = image if isinstance(image, bytes) else Path(image).expanduser().read_bytes()
    for kind, start in _IMAGE_KINDS.items():
        if re.match(start, data):
            url = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
            return {"type": "image_url", "image_url": {"url": url}}
    raise ValueError(f"{'The image' if isinstance(image, bytes) else image} is not PNG, JPEG or WebP. Save it as PNG.")


def _find_server(url: str | None, token: str | None) -> tuple[str, str]:
    url, token = url or os.environ.get("OFA_BYOK_URL"), token or os.environ.get("OFA_BYOK_TOKEN")
    if url and token:
        return url, token.strip()
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "ofa")  # on a machine with no /scratch
    for folder in filter(None, [os.environ.get("OFA_SCRATCH"), f"/scratch/{getpass.getuser()}", state]):
        with contextlib.suppress(OSError):  # a port and a key count only as a pair
            found_url = url or f"http://127.0.0.1:{_read_own_file(folder, '.ofa_serve_port')}"
            return found_url, (token or _read_own_file(folder, ".ofa_api_key")).strip()
    if not url:
        raise RuntimeError(f"No ofa server was found. {_START_ONE}")
    raise RuntimeError(f"There is no key for {url}. Pass token= or set OFA_BYOK_TOKEN: the server names its file.")


def _read_own_file(folder: PathLike, name: str) -> str:
    path = Path(folder, name).expanduser()
    if os.name == "posix" and path.stat().st_uid != os.getuid():  # another user's file could point to their server
        raise PermissionError(path)
    return path.read_text(errors="replace").strip()


def _complete(url: str, token: str, request: dict[str, Any], timeout: float) -> str:
    """Send the request straight to the server, using no proxy and following no redirect, and return the answer."""
    connection, prefix = _connection(url)
    with contextlib.closing(connection):
        try:
            connection.connect()
            connection.auto_open = 0  # a second connection could reach somebody else
            if not isinstance(connection, http.client.HTTPSConnection):  # there, the certificate is the proof
                _authenticate_server(connection, prefix, url, token)
        except (OSError, http.client.HTTPException) as error:
            raise RuntimeError(f"No ofa server answers at {url} ({error}). {_START_ONE}") from None
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        started = time.monotonic()
        try:
            connection.sock.settimeout(timeout)
            connection.request("POST", f"{prefix}/v1/chat/completions", json.dumps(request).encode(), headers)
            response = connection.getresponse()
            body = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise RuntimeError(
                f"{url} gave no answer after {time.monotonic() - started:.0f} s ({error}). "
                "`ofa status` shows whether the model is queued; if so, raise timeout=."
            ) from None
    try:
        reply = json.loads(body)
        if response.status == 200:
            return str(reply["choices"][0]["message"]["content"] or "")
        reason = reply["error"]["message"]
    except (ValueError, LookupError, TypeError):
        reason = repr(body[:200])
    raise RuntimeError(f"{url} answered {response.status}: {reason}")


def _connection(url: str) -> tuple[http.client.HTTPConnection, str]:
    kinds = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
    try:
        parts = urlsplit(url.strip())
        connection = kinds[parts.scheme](parts.netloc, timeout=_CONNECT_SECONDS)
    except (ValueError, KeyError, http.client.InvalidURL):
        raise RuntimeError(f"{url!r} is not a server's URL. Use the form http://127.0.0.1:PORT.") from None
    return connection, re.sub(r"(/v1)?/*$", "", parts.path)


def _authenticate_server(connection: http.client.HTTPConnection, prefix: str, url: str, token: str) -> None:
    """Make the server prove that it has the key, since anyone on the machine can take a port that has fallen free."""
    challenge = secrets.token_hex(16)
    places = ("owner", "{} {}".format(*connection.sock.getpeername()))
    connection.request("GET", f"{prefix}/healthz", headers={"X-Ofa-Challenge": challenge})
    response = connection.getresponse()
    proof = response.getheader("X-Ofa-Proof", "").encode()
    valid = [hmac.new(token.encode(), f"{place}\n{challenge}".encode(), "sha256").hexdigest() for place in places]
    if not any(hmac.compare_digest(proof, digest.encode()) for digest in valid):
        raise RuntimeError(
            f"What listens at {url} does not have your key, so nothing was sent to it. "
            "The key is wrong, or the port is now somebody else's: `ofa status` shows your server's URL."
        )
    response.read()
    if response.will_close:
        raise ConnectionError("it closed the connection")
