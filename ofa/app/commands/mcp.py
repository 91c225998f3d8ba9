"""ofa mcp, in the image."""

from __future__ import annotations

import functools
import os
import socket

from ofa.app.launcher_client import LauncherClient
from ofa.app.library import hide_private_index, open_library
from ofa.common.errors import report_failure
from ofa.common.ipc import in_background
from ofa.common.once import once
from ofa.common.protocol import ServerSocket
from ofa.common.requests import McpRequest
from ofa.config.paths import Paths
from ofa.config.settings import load_settings
from ofa.listener.ports import serve_mcp
from ofa.serve import app
from ofa.serve.docs_mcp import docs_server


def run(request: McpRequest, launcher: LauncherClient | None) -> int:
    if request.is_public:
        hide_private_index()
    library = once(functools.partial(open_library, None))
    in_background(report_failure, library)
    if not request.over_http:
        docs_server(library).run()
        return 0

    def run_server(server: ServerSocket) -> int:
        return app.run([], library, socket.socket(fileno=server.socket_fd), server.auth, quiet=False)

    if launcher and launcher.server:
        return run_server(launcher.server)
    paths = Paths.find(os.environ)
    return serve_mcp(request, paths, load_settings(paths, os.environ), run_server)
