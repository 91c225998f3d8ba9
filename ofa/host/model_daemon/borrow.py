"""Stands in for salloc where another login node holds the job: waits for its model, and adds a step to reach it."""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

from ofa.host.model_daemon.plan import STEP_OPTIONS
from ofa.listener.heartbeats import read_peers

_AT_ONCE = ("--overlap", "--immediate=30")  # if there is no room for the step, an allocation of our own is quicker


def main() -> None:
    path, srun, daemon = Path(sys.argv[1]), sys.argv[2], os.getppid()
    lender = next((peer for peer in read_peers(path.parent) if peer.path == path), None)
    while lender and lender.says.model and lender.says.worker_socket and not lender.is_silent:
        if lender.says.model.state == "ready":
            relay = [sys.executable, "-I", "-m", "ofa.host.model_daemon.relay", str(lender.says.worker_socket)]
            os.execv(srun, [srun, f"--jobid={lender.says.model.job}", *_AT_ONCE, *STEP_OPTIONS, *relay])
        time.sleep(0.5)
        lender = lender.again() if os.getppid() == daemon else None
    sys.exit("that node has given it up")


if __name__ == "__main__":
    main()
