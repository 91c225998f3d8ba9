"""salloc. The real one would run its command on the host, so the caller runs that itself, inside its workbench.

The real salloc runs a placeholder, which prints the allocation's variables and then waits for its input to close. So
the allocation ends with the command, with the workbench, or with this process, however that ends.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from ofa.common.errors import SlurmError, suppress
from ofa.common.ipc import in_background
from ofa.slurm.broker.admission import Component
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import Allocation, BrokerContext
from ofa.slurm.broker.parent_death import terminate_with_parent
from ofa.slurm.broker.sbatch import job_name
from ofa.slurm.broker.step import admit_once_queued
from ofa.slurm.commands import log_call
from ofa.slurm.environment import variables_from_slurm
from ofa.slurm.grammar import Grammar, Options, merge_options
from ofa.slurm.heterogeneous import carried_on, joined, split_options
from ofa.slurm.usage import METER_SECONDS, UsageMeter

_PLACEHOLDER = ["/bin/sh", "-c", r"/usr/bin/env -0 && printf '\0' && read -r _; exit 0"]
_RELEASE_SECONDS = 60


def salloc(
    broker: BrokerContext, caller: Caller, grammar: Grammar, given_options: Options, operands: Sequence[str]
) -> int:
    """Carry out a caller's salloc. The caller itself exits with its command's status."""
    given, command = split_options(grammar, given_options, operands)
    defaults = {"job-name": job_name(command[0]) if command else "interactive", **grammar.variables(caller.environment)}
    components = [merge_options(defaults, options) for options in carried_on(given)]
    options = merge_options(*components)
    kill_signal = _kill_signal(options)
    command = command or [caller.environment.get("SHELL") or "/bin/bash"]
    request = broker.build_request(caller, options, command)
    shown = "# each srun in this allocation runs unasked\n" + ("" if "no-shell" in options else shlex.join(command))
    network = broker.admission.approve_job(grammar, components, shown)
    if caller.has_disconnected(0):
        return 1
    raised = [broker.memory.for_job(each) for each in components]
    spool = request._replace(may_have_network=network).write_spool(broker.context)
    with contextlib.ExitStack() as stack:
        # With --kill-command the placeholder ends when Slurm revokes the allocation, which is how we learn of that.
        arguments = joined([*grammar.command_line(each), "--kill-command=TERM"] for each, _ in raised)
        # Later components take --chdir from the first. If they have their own, salloc loses their working directory.
        process, leave_unsignalled = _start(
            broker, caller, [f"--chdir={spool}", *arguments, *_PLACEHOLDER], spool, stack
        )
        admit_once_queued(broker, caller, process, [Component(spool, each) for each, _ in raised], network)
        variables = _wait_for_grant(caller, process)
        if not variables:
            return 1
        leave_unsignalled()  # the placeholder's end is enough now, and a signal at the same moment can hang salloc
        stack.callback(_relinquish, process)
        job_id = variables["SLURM_JOB_ID"]
        variables["SLURM_SUBMIT_DIR"] = caller.folder
        broker.queue_changes += 1
        broker.allocations[job_id] = Allocation(variables, network, functools.partial(_relinquish, process))
        stack.callback(broker.allocations.pop, job_id, None)
        meter = UsageMeter(broker.context, variables)
        if "no-shell" in options:
            in_background(_hold, process, meter, stack.pop_all())
            return 0
        caller.run(command, request.folder, {**variables, **raised[0][1]})
        was_revoked = _hold(process, meter, stack.pop_all(), caller)
    if was_revoked and kill_signal:
        caller.kill_command(kill_signal)
    caller.has_disconnected(None)
    return 0


def _kill_signal(options: Options) -> int | None:
    if "kill-command" not in options:
        return None
    name = (options["kill-command"] or "TERM").upper().removeprefix("SIG")
    for number in signal.Signals:
        if name in (number.name.removeprefix("SIG"), str(number.value)):
            return number.value
    raise SlurmError(f"--kill-command must be a signal, such as TERM or 15, not {name!r}.")


def _start(
    broker: BrokerContext, caller: Caller, arguments: Sequence[str], spool: Path, stack: contextlib.ExitStack
) -> tuple[subprocess.Popen[bytes], Callable[[], None]]:
    """Start the real salloc, which ends with the stack. Return it, and a function that calls off our death's signal."""
    argv, started = [broker.slurm.path("salloc"), *arguments], time.monotonic()
    pipe, environment = subprocess.PIPE, broker.slurm.environment
    process = subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=pipe, cwd=spool, env=environment, start_new_session=True, bufsize=0
    )
    stack.enter_context(process)
    relay = in_background(_relay_messages, process.stderr, caller)
    leave_unsignalled = stack.enter_context(terminate_with_parent(process.pid))

    def withdraw() -> None:
        process.terminate()  # for a request that still waits
        _relinquish(process)
        process.kill()
        log_call(argv, process.wait(), started)
        relay.join(_RELEASE_SECONDS)

    stack.callback(withdraw)
    return process, leave_unsignalled


def _relinquish(process: subprocess.Popen[bytes]) -> None:
    """End the placeholder, and wait for salloc to give the allocation back."""
    assert process.stdin
    process.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_RELEASE_SECONDS)


def _relay_messages(messages: IO[bytes], caller: Caller) -> None:
    for line in messages:
        with suppress(OSError):  # under --no-shell, the caller has gone
            caller.write(stderr=os.fsdecode(line))


def _wait_for_grant(caller: Caller, process: subprocess.Popen[bytes]) -> dict[str, str]:
    """Return the allocation's variables, or none if salloc or its caller ends first."""
    assert process.stdout
    printed = b""
    while not printed.endswith(b"\0\0"):
        if _first_to_speak(process, caller, None) != [process.stdout.fileno()]:
            return {}
        if not (more := process.stdout.read(1 << 16)):
            return {}
        printed += more
    # A site's plug-ins may have printed lines before the first variable.
    found = re.findall(r"(?:^|(?<=\0))(?:[^=\0]*\n)?(\w+)=([^\0]*)", os.fsdecode(printed))
    return variables_from_slurm(dict(found))


def _hold(
    process: subprocess.Popen[bytes], meter: UsageMeter, stack: contextlib.ExitStack, caller: Caller | None = None
) -> bool:
    """Meter the allocation until it or the caller's command ends. Release it, and return whether it ended first."""
    assert process.stdout
    with stack:
        stack.callback(meter.tick)
        while True:
            ready = _first_to_speak(process, caller, METER_SECONDS)
            if caller and caller.connection.fileno() in ready:
                return False
            if ready and not process.stdout.read(1 << 16):
                return True
            meter.tick()


def _first_to_speak(process: subprocess.Popen[bytes], caller: Caller | None, seconds: float | None) -> list[int]:
    assert process.stdout
    poller = select.poll()
    poller.register(process.stdout, select.POLLIN)
    if caller:
        poller.register(caller.connection, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(seconds and seconds * 1000)]
