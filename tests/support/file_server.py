"""A web server on loopback that stands in for a registry, a model hub, a release page or an endpoint."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FileServer:
    """`files` maps a path to its bytes, to a status, to (status, headers, bytes), or to a function that gives one."""

    def __init__(self):
        self.files = {}
        self.break_after = {}  # path: how many bytes to send before hanging up, once
        self.honours_ranges = True
        self.requests = []  # (path, headers)
        self.bodies = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.file_server = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.server.file_server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()

    def do_GET(self):
        file_server = self.server.file_server
        file_server.requests.append((self.path, dict(self.headers)))
        content, status = file_server.files.get(self.path, 404), 200
        content, headers = content() if callable(content) else content, {}
        if isinstance(content, tuple):
            status, headers, content = content
        elif isinstance(content, int):
            content, status = b"", content
        elif "Range" in self.headers and file_server.honours_ranges:
            content, status = content[int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) :], 206
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content[: file_server.break_after.pop(self.path, None)])
