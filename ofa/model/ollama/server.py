"""Run Ollama itself, always on a loopback interface that no other user shares."""

from __future__ import annotations

import collections
import fcntl
import logging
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

log = logging.getLogger(__name__)

OLLAMA = IMAGE_ROOT / "ollama/bin/ollama"
_START_SECONDS = 120
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def ollama_version() -> str:
    """Return the version that the build recorded. `ollama --version` would first ask whoever listens on its port."""
    return (OLLAMA.parents[1] / "VERSION").read_text().strip()


def has_ollama(minimum: str) -> bool:
    """Return whether this image's Ollama is that version or a later one."""
    return version_numbers(ollama_version()) >= version_numbers(minimum)


def free_gpu_bytes(output: str) -> int:
    """Return the free memory of the GPUs that Ollama found. It reports this only in its output."""
    matches = re.findall(r'msg="inference compute" (?!id=cpu ).* available="([\d.]+) ([MG])iB"', output)
    return int(sum(float(number) * {"M": 1 << 20, "G": 1 << 30}[unit] for number, unit in matches))


def enter_private_network() -> None:
    """Move this process into a network namespace of its own. The process must have no other thread."""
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
    """An `ollama serve` process. The constructor starts it, and waits until it answers."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        """Start Ollama with `variables`, which has OLLAMA_MODELS and the GPU's.

        Of the rest it gets only the driver's path.
        """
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
            "OLLAMA_KEEP_ALIVE": "-1",  # The model daemon decides when to unload.
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NOPRUNE": "1",
        }
        started = time.monotonic()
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
        output = self.process.stdout.read() or b""
        os.set_blocking(self.process.stdout.fileno(), True)
        self.gpu_bytes = free_gpu_bytes(output.decode(errors="replace"))
        self._last_lines = collections.deque(output.splitlines(), maxlen=1)
        self._reader = in_background(self._last_lines.extend, self.process.stdout)
        seconds = time.monotonic() - started
        if not is_up:
            log.info("Ollama did not come up in %.1f s", seconds)
            self.close()
            raise ModelError(self.describe_exit())
        log.info(
            "Ollama (pid %d) started in %.1f s, with %.1f GB of free GPU memory",
            self.process.pid,
            seconds,
            self.gpu_bytes / 1e9,
        )

    def dial(self) -> socket.socket:
        """Open a connection to Ollama."""
        connection = socket.create_connection(("127.0.0.1", self._port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def describe_exit(self) -> str:
        """Return a message with Ollama's exit status and its last line of output."""
        self._reader.join(timeout=1)
        last_line = b"".join(self._last_lines).decode(errors="replace").strip()
        return f"Ollama ended with status {self.process.poll()}: {last_line[-300:]}"

    def close(self) -> None:
        """Stop Ollama and its runners."""
        if self.process.poll() is None:
            log.info("Stopping Ollama (pid %d)", self.process.pid)
        else:  # Its output is left out, since that may quote a prompt.
            log.info("Ollama (pid %d) died with status %d", self.process.pid, self.process.returncode)
        self.process.terminate()
        try:
            self.process.wait(3)
        except subprocess.TimeoutExpired:
            log.info("Killing Ollama, which did not stop when asked")
            self.process.kill()
        with suppress(ProcessLookupError):  # The runners of a killed Ollama would keep the GPU's memory.
            os.killpg(self.process.pid, signal.SIGKILL)
        self._home.cleanup()

    def _wait_until_up(self) -> bool:
        """Return whether Ollama came up. It listens at once, but answers only when it has looked for GPUs."""
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), self.dial() as connection:
                connection.settimeout(_START_SECONDS)
                connection.sendall(b"GET /api/version HTTP/1.0\r\n\r\n")
                with connection.makefile("rb") as response:
                    if response.read():
                        return True
            time.sleep(0.02)
        return False
