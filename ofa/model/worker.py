"""The model's container: Ollama at the far end of a tunnel on stdin and stdout. EOF ends it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import sys

from ofa.config.cores import physical_cores
from ofa.errors import ModelError, exit_status
from ofa.model.server import OllamaServer, enter_private_network
from ofa.tunnel import Tunnel, send_greeting
from ofa.wire import in_background


def main() -> int:
    variables = json.loads(sys.argv[1])
    if "--private-network" in sys.argv:  # under `apptainer run`, which has the host's
        enter_private_network()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with contextlib.closing(OllamaServer(variables)) as server:
        gpus = [value for name, value in variables.items() if name.endswith("_VISIBLE_DEVICES")]
        send_greeting(
            sys.stdout.buffer,
            node=variables.get("SLURMD_NODENAME") or socket.gethostname(),
            cores=physical_cores(variables),
            gpus=gpus[0] if gpus else None,
        )
        tunnel = Tunnel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), server.dial)
        carrying = in_background(tunnel.run)
        while carrying.is_alive() and server.process.poll() is None:
            carrying.join(timeout=0.5)
        if server.process.poll() is not None:
            raise ModelError(server.last_words())
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
