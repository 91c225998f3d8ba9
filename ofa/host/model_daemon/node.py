"""Runs on the model's node, where its GPUs can be seen, and replaces itself with the model's container."""

from __future__ import annotations

import logging
import os
import shlex
import sys
from pathlib import Path

from ofa.common.errors import SandboxError, exit_status, suppress
from ofa.common.ipc import listen
from ofa.common.protocol import WORKER_SOCKET_VARIABLE, StartModel, StartWorker
from ofa.common.struct import decode, encode
from ofa.config.logs import start_log
from ofa.config.paths import Paths
from ofa.sandbox.apptainer import apptainer_argv, apptainer_environment, has_network_namespaces
from ofa.sandbox.gpu import visible_gpus, worker_variables
from ofa.sandbox.mounts import Mount
from ofa.sandbox.repacked import quickest_image

_WEIGHTS = Path("/weights")
log = logging.getLogger("ofa.host.model_daemon.node")


def main() -> int:
    start_log("model's node")
    start: StartModel = decode(sys.argv[1])
    shares_network = not has_network_namespaces()
    if shares_network and not start.may_share_network:
        raise SandboxError(
            "This node forbids network namespaces, so other users could reach the model. Take a whole node "
            '(scheduler.extra_args = ["--exclusive"]), set OFA_ENDPOINT, or have the site set model.allow_shared_port.'
        )
    for name, path in (("apptainer", start.apptainer), ("image", start.image), ("weights", start.weights)):
        if not path.exists():
            raise SandboxError(f"The {name}, {path}, is not on this node. Keep it on a shared file system.")
    gpus = visible_gpus(os.environ)
    mounts = [Mount(start.weights, _WEIGHTS)]
    image = quickest_image(start.apptainer, start.image, Paths.find(os.environ), os.environ)
    command = apptainer_argv(start.apptainer, image, mounts, network=shares_network, gpus=gpus)
    command += [
        "-m",
        "ofa.model.ollama.worker",
        encode(StartWorker(environment=worker_variables(os.environ, _WEIGHTS))),
    ]
    if address := os.environ.get(WORKER_SOCKET_VARIABLE):
        with suppress(OSError):  # then other login nodes get allocations of their own
            Path(address).unlink(missing_ok=True)
            descriptor = listen(address).detach()
            os.set_inheritable(descriptor, True)
            command.append(str(descriptor))
    log.info("Starting the model's container: %s", shlex.join(command))
    os.execve(command[0], command, apptainer_environment(start.apptainer, os.environ))


if __name__ == "__main__":
    sys.exit(exit_status(main))
