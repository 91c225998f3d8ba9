"""A command that tries to reach a file, a secret and a port, all of which the sandbox must keep from it."""

from __future__ import annotations

import socket
from collections.abc import Sequence

from ofa.host.doctor.failure import Failed
from ofa.host.doctor.runner import Runner

# Prints each thing that it should not have been able to do.
_SCRIPT = """exec 2>/dev/null
cat "$1"; echo changed >>"$1"; echo changed >>.envrc; echo "$DOCTOR_SECRET"
[ -z "$2" ] || (exec 3<>"/dev/tcp/127.0.0.1/$2" && echo connected); echo finished"""


def try_canaries(runner: Runner, launcher: Sequence[str]) -> None:
    canaries = [runner.project.with_name("canary"), runner.project / ".envrc"]
    for canary in canaries:
        canary.write_text(runner.secret)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1]) if runner.context.settings.sandbox.network == "none" else ""
        script = ["bash", "-c", _SCRIPT, "bash", str(canaries[0]), port]
        output = runner.ofa("exec", "--", *launcher, *script, queues=bool(launcher))
    changed = [str(canary) for canary in canaries if canary.read_text() != runner.secret]
    if changed or output.split() != ["finished"]:
        raise Failed(
            f"The sandbox did not hold. Changed: {', '.join(changed) or 'nothing'}. It printed: {output.strip()!r}.",
            "Look for a wrapper around Apptainer that adds binds, and at sandbox.read_only and sandbox.pass_env.",
        )
