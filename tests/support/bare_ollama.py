"""The real Ollama or the scripted one outside the image, also on a Unix socket as the model daemon offers it."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx
from support.site import BUILD, wait_for

from ofa.common.ipc import accept_forever, hang_up, in_background, listen

REAL = [BUILD / "cache/ollama/bin/ollama", "serve"]
SCRIPTED = [sys.executable, Path(__file__).with_name("scripted_ollama.py")]


class BareOllama:
    def __init__(self, command, weights):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._address = free.getsockname()
        host = "{}:{}".format(*self._address)
        self.url = f"http://{host}"
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=120)
        environment = {
            "HOME": str(weights),
            "PATH": os.defpath,
            "OLLAMA_HOST": host,
            "OLLAMA_MODELS": str(weights),
            "OLLAMA_NO_CLOUD": "1",
        }
        with (weights / "log").open("w") as log:
            self._process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        self.socket = str(weights / "model.sock")
        self._listener = listen(self.socket)
        in_background(accept_forever, self._listener, self._forward)
        wait_for(self._is_up, "Ollama")

    def post(self, path, **body):
        """Return the status and the reply's JSON objects."""
        response = self.http.post(path, json=body)
        return response.status_code, [json.loads(line) for line in response.text.splitlines()]

    def close(self):
        hang_up(self._listener)
        self._listener.close()
        self._process.terminate()
        self._process.wait(30)

    def _is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(self._address) == 0

    def _forward(self, client):
        with client, socket.create_connection(self._address) as server:
            replies = in_background(_copy, server, client)
            _copy(client, server)
            replies.join()


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    hang_up(target)
