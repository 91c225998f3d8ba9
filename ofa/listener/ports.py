"""A server's port, key and banner, the same under the launcher and under `apptainer run`."""

from __future__ import annotations

import errno
import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Callable
from pathlib import Path

from ofa.common.atomic_write import atomic_write
from ofa.common.errors import ConfigError, suppress, tell
from ofa.common.protocol import AuthPolicy, ServerSocket
from ofa.common.requests import McpRequest, ServeRequest
from ofa.config.paths import Paths, user_name
from ofa.config.settings import Settings
from ofa.listener.registry import registered_server

KEY_FILE, PORT_FILE = ".ofa_api_key", ".ofa_serve_port"
_FIRST_PORT, _PORTS = 20000, 10000  # below those that the kernel hands out
_PORTS_APART = 7  # so that a move does not take the next user's port
_TRIES = 200


# Serves on the socket until it is told to end, and returns an exit status.
Serve = Callable[[ServerSocket], int]


def serve_api(request: ServeRequest, paths: Paths, settings: Settings, serve: Serve) -> int:
    """Open the port, record it for scripts and `ofa status`, print how to connect, and call `serve`."""
    with open_port(request.host, request.port, "--serve-") as listener:
        names = _host_names(listener, request.host, settings)
        if not request.needs_key and names:
            raise ConfigError("--serve-no-auth works only on loopback. Drop it, or drop --serve-host.")
        key_file = _key_file(paths, request.key_file)
        auth = AuthPolicy(key=read_or_make_key(key_file), admits="key" if request.needs_key else "owner", names=names)
        url = f"{_url(listener)}/v1"
        port_file, port = paths.scratch / PORT_FILE, f"{listener.getsockname()[1]}\n"
        with registered_server(paths, url, key_file) as stopped:
            atomic_write(port_file, port.encode())
            try:
                _banner(f"Serving at {url}", listener, auth, key_file, settings, request.local_port)
                status = serve(ServerSocket(socket_fd=listener.detach(), auth=auth))
            finally:
                with suppress(OSError):  # scripts must not be sent to a port that anyone can now take
                    if port_file.read_text() == port:
                        port_file.unlink()
        return 0 if stopped.is_set() else status


def serve_mcp(request: McpRequest, paths: Paths, settings: Settings, serve: Serve) -> int:
    with open_port(request.host, request.port, "--", offset=_PORTS // 2) as listener:
        names, key_file = _host_names(listener, request.host, settings), paths.scratch / KEY_FILE
        if request.is_public:
            auth = AuthPolicy(key="", admits="anyone", names=names)
        else:
            auth = AuthPolicy(key=read_or_make_key(_key_file(paths)), admits="key", names=names)
        _banner(f"Serving the documentation at {_url(listener)}/mcp", listener, auth, key_file, settings)
        return serve(ServerSocket(socket_fd=listener.detach(), auth=auth))


def open_port(host: str | None, port: int | None, flag_prefix: str, offset: int = 0) -> socket.socket:
    """Listen on the given port, or else on one that follows from the user's id, or the next free one."""
    stable = [_FIRST_PORT + (os.getuid() + offset + _PORTS_APART * step) % _PORTS for step in range(_TRIES)]
    host = host or "127.0.0.1"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for number in [port] if port else stable:
        try:
            return socket.create_server((host, number), family=family, backlog=1024)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise ConfigError(
                    f"Cannot listen on {host}. Give {flag_prefix}host an address of this machine."
                ) from None
    raise ConfigError(f"Port {number} is taken or reserved. Choose another with {flag_prefix}port.")


def read_or_make_key(path: Path) -> str:
    try:
        if path.parent.is_dir() and not path.exists():
            with suppress(FileExistsError):  # another server has just made it
                atomic_write(path, f"ofa-{secrets.token_urlsafe(32)}\n".encode(), overwrite=False)
        with path.open("rb") as file:
            found, key = os.fstat(file.fileno()), file.read(1024).strip()
    except OSError as error:
        raise ConfigError(
            f"Cannot use {path} for the key: {error.strerror}. Name a file in a folder of yours."
        ) from None
    if found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise ConfigError(f"Others can use the key in {path}. Delete it to get a new one, or `chmod 600` it.")
    if not re.fullmatch(rb"[!-~]{8,512}", key):
        raise ConfigError(f"{path} must hold one key of 8 or more characters, with no spaces. Delete it to get one.")
    return key.decode()


def _key_file(paths: Paths, named: Path | None = None) -> Path:
    paths.state_folder()  # which makes scratch, or says why not
    return named.expanduser().absolute() if named else paths.scratch / KEY_FILE


def _host_names(listener: socket.socket, asked: str | None, settings: Settings) -> list[str]:
    if ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        return []
    known = (
        asked,
        socket.gethostname(),
        socket.gethostname().split(".")[0],
        socket.getfqdn(),
        settings.site.login_host,
    )
    return [name.lower() for name in known if name]


def _host(listener: socket.socket, if_any: str) -> str:
    address = ipaddress.ip_address(listener.getsockname()[0])
    return if_any if address.is_unspecified else f"[{address}]" if address.version == 6 else str(address)


def _url(listener: socket.socket) -> str:
    return f"http://{_host(listener, socket.gethostname())}:{listener.getsockname()[1]}"


def tunnel_command(listener: socket.socket, login_host: str, local_port: int | None) -> str:
    """Return the ssh command for a laptop. It names this very machine, since a login name may stand for several."""
    here, port = socket.gethostname(), listener.getsockname()[1]
    if login_host.split(".")[0] == here.split(".")[0]:
        here, login_host = login_host, ""
    if not login_host and "SLURMD_NODENAME" in os.environ:
        login_host = os.environ.get("SLURM_SUBMIT_HOST", "")
    jump = f"-J {user_name()}@{login_host} " if login_host not in ("", here) else ""
    return f"ssh -N -L {local_port or port}:{_host(listener, 'localhost')}:{port} {jump}{user_name()}@{here}"


def _banner(
    title: str,
    listener: socket.socket,
    auth: AuthPolicy,
    key_file: Path,
    settings: Settings,
    local_port: int | None = None,
) -> None:
    access = {
        "key": f"The key is in {key_file}",
        "owner": "No key is needed, and only your own processes are answered.",
        "anyone": "No key is needed, and only the shared collections are served.",
    }
    lines = [
        title,
        access[auth.admits],
        f"From a laptop: {tunnel_command(listener, settings.site.login_host, local_port)}",
    ]
    if auth.names:
        lines.append("Other machines can connect, and the traffic is not encrypted.")
    tell("\n     ".join(lines))
