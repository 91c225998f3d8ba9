"""Each trial does what a user would, in a throwaway project, and returns what it saw."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import secrets
import shutil
import socket
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ofa import __version__
from ofa.config.models import choose_model
from ofa.errors import tell
from ofa.host.hardware import local_gpu
from ofa.host.plan import allocation_options, uses_slurm
from ofa.host.rehearsal import OFA, Ran, run, throwaway_project
from ofa.sandbox.apptainer import (
    apptainer_environment,
    exec_command,
    explain_failure,
    has_network_namespaces,
    is_setuid,
)
from ofa.sandbox.context import Context

START_SECONDS = 60
QUEUE_SECONDS = 600
_OLDEST = {"apptainer": (1, 2), "singularity": (3, 11)}  # with --no-mount bind-paths
_TRIAL_BYTES = 32 << 20
_ROOM_BYTES = 1 << 30
_BUSY = "The job may still be waiting. Check `sinfo`, or try again when the partition is less busy."
# Prints each thing that it should not have been able to do.
_CANARY_SCRIPT = """exec 2>/dev/null
cat "$1"; echo changed >>"$1"; echo changed >>.envrc; echo "$DOCTOR_SECRET"
[ -z "$2" ] || (exec 3<>"/dev/tcp/127.0.0.1/$2" && echo connected); echo finished"""


class Failed(Exception):
    """Its arguments are what happened, and the fix."""

    @classmethod
    def from_message(cls, message: str) -> Failed:
        """ofa's own errors end with their fix."""
        cause, stop, fix = message.strip().removeprefix("ofa: ").rpartition(". ")
        return cls(f"{cause}.", fix) if stop else cls(fix, "Mend what this names, and run `ofa doctor` again.")


class Trials:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._leftovers = contextlib.ExitStack()
        self._secret = secrets.token_hex(8)
        self._model_notices: list[str] = []

    def close(self) -> None:
        self._leftovers.close()

    @functools.cached_property
    def _context(self) -> Context:
        return Context(self._environ)

    @functools.cached_property
    def _project(self) -> Path:
        return self._leftovers.enter_context(throwaway_project(self._context))

    def settings(self) -> str:
        site_file = self._context.paths.site_toml
        return f"{site_file} is valid." if site_file.exists() else "There is no site file; the defaults hold."

    def runtime(self) -> str:
        program = self._context.apptainer()
        said = self._run([str(program), "--version"], cwd=Path("/")).stdout.strip()
        found = re.match(r"(apptainer|singularity)\S* version (\d+)\.(\d+)", said)
        if not found or (int(found[2]), int(found[3])) < _OLDEST[found[1]]:
            raise Failed(f"{program} says {said!r}.", "Use Apptainer 1.2 or SingularityCE 3.11, or a later one.")
        return f"{said}, {'setuid' if is_setuid(program) else 'unprivileged'}, at {program}."

    def scratch(self) -> str:
        state = self._context.paths.state_folder()
        fix = "Free some space or quota, or set OFA_SCRATCH to a folder on a shared file system."
        try:
            with tempfile.TemporaryFile(dir=state) as file:
                file.write(bytes(_TRIAL_BYTES))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise Failed(f"Writing {_TRIAL_BYTES >> 20} MB to {state} failed: {error.strerror}.", fix) from None
        free = shutil.disk_usage(state).free
        if free < _ROOM_BYTES:
            raise Failed(f"{state} has only {free >> 20} MB free.", fix)
        return f"{state} took {_TRIAL_BYTES >> 20} MB, and has {free >> 30} GB free."

    def image(self) -> str:
        version = self._in_image("-m", "ofa", "--version").removeprefix("ofa ")
        if version != __version__:
            raise Failed(
                f"The image is version {version}, and the launcher {__version__}.",
                "Unset OFA_IMAGE, or run `ofa install PREFIX --image SIF`.",
            )
        return f"{self._context.image()} starts, and is version {version}."

    def fuse(self) -> str:
        self._in_image(
            *("-c", "import os; os.execv('/usr/bin/stat', ['stat', '-c', '%W', '/usr/bin/make'])"),
            late="squashfuse hangs on statx with libfuse 3.18. Put the system's squashfuse first on PATH.",
        )
        return "Files in the image answer statx."

    def namespaces(self) -> str:
        kinds = ["mnt", "pid", "ipc"]
        kinds += ["net"] * (has_network_namespaces() and self._context.settings.sandbox.network == "none")
        inside = self._ofa("exec", "--", "readlink", *(f"/proc/self/ns/{kind}" for kind in kinds)).split()
        if shared := [kind for kind in kinds if os.readlink(f"/proc/self/ns/{kind}") in inside]:
            raise Failed(f"The workbench shares the host's {', '.join(shared)}.", "Allow those in apptainer.conf.")
        fallback = "" if has_network_namespaces() else " There are none for the network, so seccomp blocks it."
        return f"The workbench has its own {', '.join(kinds)}.{fallback}"

    def sandbox(self) -> str:
        self._try_canaries([])
        network = ", or open a connection" if self._context.settings.sandbox.network == "none" else ""
        return f"A command could not touch a file outside its project, change .envrc, see a secret{network}."

    def index(self) -> str:
        found = json.loads(self._ofa("search", "--json", "How do I submit a batch job?"))
        if not found["hits"]:
            raise Failed("A search about batch jobs found nothing.", "Check `ofa index --list`, and run `ofa index`.")
        return f"A search found {len(found['hits'])} passages."

    def job(self) -> str:
        if not uses_slurm(self._context):
            return "There is no Slurm here, so the assistant runs no jobs."
        placement = [word for word in allocation_options(self._context) if word.startswith("--account=")]
        partitions = self._context.settings.limits.partitions
        placement += [f"--partition={partitions[0]}"] if partitions else []
        tell("Waiting for a one-minute job ...")
        self._try_canaries(["srun", "--quiet", "--time=1", "--job-name=ofa-doctor", *placement])
        return "A job ran on a compute node, in a workbench that held."

    def model(self) -> str:
        context = self._context
        name = choose_model(None, context.settings.model, context.paths.models)
        tell(f"Waiting for {name} ...")
        command = [*OFA, "--json", "--no-rag", "--approve=read-only", "--trial", "Say hello."]
        result = self._run(command, QUEUE_SECONDS, _BUSY, OFA_NUM_PREDICT="8")
        events = [json.loads(line) for line in result.stdout.splitlines()]
        self._model_notices = [event["text"] for event in events if event["type"] == "notice"]
        if not any(event["type"] in ("text", "thinking", "tool_started") for event in events):
            failures = [event["text"] for event in events if event["type"] == "failure"]
            raise Failed.from_message(" ".join(failures) or result.stderr)
        return f"{name} loaded and answered."

    def gpu(self) -> str:
        context = self._context
        if context.settings.model.endpoint:
            return f"None is needed, since {context.settings.model.endpoint} serves the model."
        missed = next((notice for notice in self._model_notices if "on the CPU" in notice), None)
        if missed is None:
            return "The model's container sees its GPU, and all of the model fits there."
        if not (context.settings.scheduler.gres != "none" if uses_slurm(context) else local_gpu()):
            return "No GPU is asked for or present, so the model runs on the CPU."
        if ". " in missed:
            raise Failed.from_message(missed)
        raise Failed(missed, "Ask for more GPUs in scheduler.gres, lower OFA_NUM_CTX, or use a smaller model.")

    def _try_canaries(self, launcher: Sequence[str]) -> None:
        canaries = [self._project.with_name("canary"), self._project / ".envrc"]
        for canary in canaries:
            canary.write_text(self._secret)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = str(listener.getsockname()[1]) if self._context.settings.sandbox.network == "none" else ""
            script = ["bash", "-c", _CANARY_SCRIPT, "bash", str(canaries[0]), port]
            said = self._ofa("exec", "--", *launcher, *script, queues=bool(launcher))
        changed = [str(canary) for canary in canaries if canary.read_text() != self._secret]
        if changed or said.split() != ["finished"]:
            raise Failed(
                f"The sandbox did not hold. Changed: {', '.join(changed) or 'nothing'}. It printed: {said.strip()!r}.",
                "Look for a wrapper around Apptainer that adds binds, and at sandbox.read_only and sandbox.pass_env.",
            )

    def _in_image(self, *arguments: str, late: str = "Check the file system that holds the image.") -> str:
        apptainer = self._context.apptainer()
        variables = apptainer_environment(apptainer, self._context.environ)
        command = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
        command += [*exec_command(apptainer, self._context.image(), [], network=True), *arguments]
        result = self._run(command, late=late, cwd=Path("/"))
        if result.status:
            raise Failed.from_message(explain_failure(result.stderr))
        return result.stdout.strip()

    def _ofa(self, *arguments: str, queues: bool = False) -> str:
        command = [*OFA, *arguments]
        result = self._run(command, QUEUE_SECONDS, _BUSY) if queues else self._run(command)
        if result.status:
            said = " ".join(line for line in result.stderr.splitlines() if "Also bound" not in line)
            if queues:
                raise Failed(
                    said or f"The job ended with status {result.status}.",
                    "Check the account and the partition, and that compute nodes see ofa's prefix and OFA_SCRATCH.",
                )
            raise Failed.from_message(said)
        return result.stdout

    def _run(
        self,
        command: Sequence[str],
        seconds: float | None = None,
        late: str = "Check the node's load, and the file system that holds the image.",
        cwd: Path | None = None,
        **variables: str,
    ) -> Ran:
        seconds = seconds or START_SECONDS
        environ = {**self._context.environ, "DOCTOR_SECRET": self._secret, **variables}
        result = run(command, cwd or self._project, environ, seconds)
        if result.status is None:
            raise Failed(f"There was no answer in {seconds:g} s.", late)
        return result
