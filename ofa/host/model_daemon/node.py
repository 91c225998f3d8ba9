"""Runs on the model's node, where its GPUs can be seen, and becomes the model's container."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from ofa.common.errors import SandboxError, exit_status
from ofa.sandbox.apptainer import apptainer_argv, apptainer_environment, has_network_namespaces
from ofa.sandbox.gpu import visible_gpus, worker_variables
from ofa.sandbox.mounts import Mount

_WEIGHTS = Path("/weights")


def main() -> int:
    places = {name: Path(path) for name, path in json.loads(sys.argv[1]).items()}
    shares_network = not has_network_namespaces()
    if shares_network and "--may-share-network" not in sys.argv:
        raise SandboxError(
            "This node forbids network namespaces, so other users could reach the model. Take a whole node "
            '(scheduler.extra_args = ["--exclusive"]), set OFA_ENDPOINT, or have the site set model.allow_shared_port.'
        )
    for name, path in places.items():
        if not path.exists():
            raise SandboxError(f"The {name}, {path}, is not on this node. Keep it on a shared file system.")
    gpus = visible_gpus(os.environ)
    mounts = [Mount(places["weights"], _WEIGHTS)]
    command = apptainer_argv(places["apptainer"], places["image"], mounts, network=shares_network, gpus=gpus)
    command += ["-m", "ofa.model.ollama.worker", json.dumps(worker_variables(os.environ, _WEIGHTS))]
    os.execve(command[0], command, apptainer_environment(places["apptainer"], os.environ))


if __name__ == "__main__":
    sys.exit(exit_status(main))
