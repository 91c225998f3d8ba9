"""Running Ollama itself, always on a loopback that no other user shares."""

from __future__ import annotations

import collections
import fcntl
import os
import re
import signal
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Mapping

from ofa.common.errors import ConfigError, ModelError, SandboxError, suppress
from ofa.common.ipc import in_background
from ofa.config.models import version_numbers
from ofa.config.paths import IMAGE_ROOT

OLLAMA = IMAGE_ROOT / "ollama/bin/ollama"
_START_SECONDS = 120
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def ollama_version() -> str:
    """As the build recorded it. Ollama itself would first ask whoever listens on its port."""
    return (OLLAMA.parents[1] / "VERSION").read_text().strip()


def has_ollama(least: str) -> bool:
    """Whether this image's Ollama is that version or a later one."""
    return version_numbers(ollama_version()) >= version_numbers(least)


def free_gpu_bytes(log: str) -> int:
    """Return the free memory of the GPUs that Ollama found. It tells only its log."""
    found = re.findall(r'msg="inference compute" (?!id=cpu ).* available="([\d.]+) ([MG])iB"', log)
    return int(sum(float(number) * {"M": 1 << 20, "G": 1 << 30}[unit] for number, unit in found))


def enter_private_network() -> None:
    """For a container that has the host's network. The process must have no other thread."""
    try:
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    except OSError as error:
        raise SandboxError(
            f"Ollama cannot have a network of its own ({error.strerror}), and other users could reach it on "
            "the shared one. Ask the administrator to allow user and network namespaces, or set OFA_ENDPOINT."
        ) from None


class OllamaServer:
    def __init__(self, variables: Mapping[str, str]) -> None:
        """`variables` has OLLAMA_MODELS and the GPU's; nothing else is inherited but the driver's path."""
        port = variables.get("OFA_OLLAMA_PORT") or "11434"
        if not port.isdecimal() or not 1024 <= int(port) <= 65535:
            raise ConfigError(f"OFA_OLLAMA_PORT={port} is not valid. Use a number from 1024 to 65535.")
        self._port = int(port)
        self._home = tempfile.TemporaryDirectory(prefix="ofa-ollama-")
        self.environment = {
            **variables,
            "HOME": self._home.name,
            "PATH": os.defpath,
            "LD_LIBRARY_PATH": "/.singularity.d/libs",
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_KEEP_ALIVE": "-1",  # the keeper decides
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NOPRUNE": "1",
        }
        self.process = subprocess.Popen(
            [OLLAMA, "serve"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self.environment,
            process_group=0,
        )
        is_up = self._wait_until_up()
        assert self.process.stdout
        os.set_blocking(self.process.stdout.fileno(), False)
        log = self.process.stdout.read() or b""
        os.set_blocking(self.process.stdout.fileno(), True)
        self.gpu_bytes = free_gpu_bytes(log.decode(errors="replace"))
        self._last_lines = collections.deque(log.splitlines(), maxlen=1)
        self._reader = in_background(self._last_lines.extend, self.process.stdout)
        if not is_up:
            self.close()
            raise ModelError(self.describe_exit())

    def dial(self) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self._port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def describe_exit(self) -> str:
        self._reader.join(timeout=1)
        said = b"".join(self._last_lines).decode(errors="replace").strip()
        return f"Ollama ended with status {self.process.poll()}: {said[-300:]}"

    def close(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(3)
        except subprocess.TimeoutExpired:
            self.process.kill()
        with suppress(ProcessLookupError):  # the runners of a killed Ollama would keep the GPU's memory
            os.killpg(self.process.pid, signal.SIGKILL)
        self._home.cleanup()

    def _wait_until_up(self) -> bool:
        """Ollama listens at once, but answers only when it has looked for GPUs."""
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), self.dial() as connection:
                connection.settimeout(_START_SECONDS)
                connection.sendall(b"GET /api/version HTTP/1.0\r\n\r\n")
                with connection.makefile("rb") as answer:
                    if answer.read():
                        return True
            time.sleep(0.02)
        return False
