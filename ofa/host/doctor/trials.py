"""Each trial does what a user would, and returns what it saw."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from ofa import __version__
from ofa.common.errors import tell
from ofa.config.models import choose_model
from ofa.host.doctor.canaries import try_canaries
from ofa.host.doctor.failure import Failed
from ofa.host.doctor.runner import BUSY, QUEUE_SECONDS, Runner
from ofa.host.hardware import local_gpu
from ofa.host.model_daemon.plan import allocation_options, uses_slurm
from ofa.host.trial_project import OFA
from ofa.sandbox.apptainer import can_join, has_network_namespaces, is_setuid
from ofa.sandbox.context import Context
from ofa.sandbox.repacked import quickest_image

_OLDEST = {"apptainer": (1, 2), "singularity": (3, 11)}  # with --no-mount bind-paths
_TRIAL_BYTES = 32 << 20
_ROOM_BYTES = 1 << 30


class Trials:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._model_notices: list[str] = []

    @property
    def _context(self) -> Context:
        return self._runner.context

    def settings(self) -> str:
        site_file = self._context.paths.site_toml
        return f"{site_file} is valid." if site_file.exists() else "There is no site file; the defaults hold."

    def runtime(self) -> str:
        program = self._context.apptainer()
        output = self._runner.run([str(program), "--version"], cwd=Path("/")).stdout.strip()
        found = re.match(r"(apptainer|singularity)\S* version (\d+)\.(\d+)", output)
        if not found or (int(found[2]), int(found[3])) < _OLDEST[found[1]]:
            raise Failed(f"{program} says {output!r}.", "Use Apptainer 1.2 or SingularityCE 3.11, or a later one.")
        if not is_setuid(program, self._context.environ):
            return f"{output}, unprivileged, at {program}."
        tasks = "share one workbench" if can_join(program, self._context) else "each get a workbench of their own"
        return f"{output}, setuid, at {program}. On a node like this one, a job's tasks {tasks}."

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
        version = self._runner.in_image("-m", "ofa", "--version").removeprefix("ofa ")
        if version != __version__:
            raise Failed(
                f"The image is version {version}, and the launcher {__version__}.",
                "Unset OFA_IMAGE, or run `ofa install PREFIX --image SIF`.",
            )
        context = self._context
        image = context.image()
        is_repacked = quickest_image(context.apptainer(), image, context.paths, context.environ) != image
        copy = "its quicker copy" if is_repacked else "no quicker copy; `ofa install` makes one where it can"
        return f"{image} starts, and is version {version}. This node uses {copy}."

    def fuse(self) -> str:
        self._runner.in_image(
            *("-c", "import os; os.execv('/usr/bin/stat', ['stat', '-c', '%W', '/usr/bin/make'])"),
            timeout_fix="squashfuse hangs on statx with libfuse 3.18. Put the system's squashfuse first on PATH.",
        )
        return "Files in the image answer statx."

    def namespaces(self) -> str:
        kinds = ["mnt", "pid", "ipc"]
        if has_network_namespaces() and self._context.settings.sandbox.network == "none":
            kinds.append("net")
        inside = self._runner.ofa("exec", "--", "readlink", *(f"/proc/self/ns/{kind}" for kind in kinds)).split()
        if shared := [kind for kind in kinds if os.readlink(f"/proc/self/ns/{kind}") in inside]:
            raise Failed(f"The workbench shares the host's {', '.join(shared)}.", "Allow those in apptainer.conf.")
        fallback = "" if has_network_namespaces() else " There are none for the network, so seccomp blocks it."
        return f"The workbench has its own {', '.join(kinds)}.{fallback}"

    def sandbox(self) -> str:
        try_canaries(self._runner, [])
        network = ", or open a connection" if self._context.settings.sandbox.network == "none" else ""
        return f"A command could not touch a file outside its project, change .envrc, see a secret{network}."

    def index(self) -> str:
        found = json.loads(self._runner.ofa("search", "--json", "How do I submit a batch job?"))
        if not found["hits"]:
            raise Failed("A search about batch jobs found nothing.", "Check `ofa index --list`, and run `ofa index`.")
        return f"A search found {len(found['hits'])} passages."

    def job(self) -> str:
        if not uses_slurm(self._context):
            return "There is no Slurm here, so the assistant runs no jobs."
        placement = [option for option in allocation_options(self._context) if option.startswith("--account=")]
        partitions = self._context.settings.limits.partitions
        placement += [f"--partition={partitions[0]}"] if partitions else []
        tell("Waiting for a one-minute job ...")
        try_canaries(self._runner, ["srun", "--quiet", "--time=1", "--job-name=ofa-doctor", *placement])
        return "A job ran on a compute node, in a workbench that held."

    def model(self) -> str:
        context = self._context
        name = choose_model(None, context.settings.model, context.paths.models)
        tell(f"Waiting for {name} ...")
        command = [*OFA, "--json", "--no-rag", "--approve=read-only", "--trial", "Say hello."]
        result = self._runner.run(command, QUEUE_SECONDS, BUSY, OFA_NUM_PREDICT="8")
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
        raise Failed(missed, "Check scheduler.gres, and the node's driver.")

    def tools(self) -> str:
        command = [*OFA, "--no-rag", "--approve=read-only", "--trial", "--tool-trial", "Call a tool."]
        result = self._runner.run(command, QUEUE_SECONDS, BUSY, OFA_NUM_PREDICT="400")
        if result.status:
            raise Failed.from_message(result.stderr.strip().rpartition("\n")[2])
        return result.stdout.strip()
