"""Running the real srun: on the host, with the caller's streams, and never with the caller's command.

Each task that it starts is a wrapper (node/task.c), which runs that command in a workbench. A step may run only in the
broker's own job, in an allocation that its workbench made, in another job of this project, or in the model's.
"""

from __future__ import annotations

import contextlib
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ofa.common.errors import SlurmError
from ofa.common.ipc import in_background
from ofa.sandbox.gpu import GPU_VARIABLES
from ofa.sandbox.workbench_files import KEPT_TEMPORARY
from ofa.slurm.broker.admission import Component, is_admitted
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.broker.parent_death import terminate_with_parent
from ofa.slurm.commands import log_call
from ofa.slurm.grammar import Grammar, Options
from ofa.slurm.heterogeneous import joined
from ofa.slurm.node.addresses import task_argv, task_variables
from ofa.slurm.options import VARIABLES
from ofa.slurm.spool import JobRequest
from ofa.slurm.submit_filters import refuse_moved_allocation
from ofa.slurm.usage import component_nodes

_USUAL_SUBMISSION_SECONDS, _SUBMISSION_SECONDS = 0.5, 120


class Part(NamedTuple):
    """One component of an srun. Most have only one."""

    request: JobRequest
    options: Options
    stream_arguments: Sequence[str] = ()


class Placement(NamedTuple):
    """The existing job in which a step is to run."""

    job_id: str
    nodes: Sequence[int]  # of each component
    may_have_network: bool = False
    variables: Mapping[str, str] = {}  # as Slurm gave them to us, if it did

    def applied_to(self, request: JobRequest) -> JobRequest:
        return request._replace(is_job=False, may_have_network=self.may_have_network)


def place_step(broker: BrokerContext, caller: Caller, job_id: str, command: str) -> Placement | None:
    """Return the job that is named, or else the caller's, if any. Ask the user if the step would gain a network."""
    environ = broker.context.environ
    job_id = job_id or caller.environment.get("SLURM_JOB_ID") or environ.get("SLURM_JOB_ID", "")
    if not job_id:
        return None
    if allocation := broker.allocations.get(job_id):
        variables = allocation.variables
        return Placement(job_id, component_nodes(variables), allocation.may_have_network, variables)
    if job_id == environ.get("SLURM_JOB_ID"):
        variables, nodes = environ, component_nodes(environ)
    else:
        job = next((job for job in broker.ledger.project_jobs() if job.own_id == job_id and is_admitted(job)), None)
        if job is None:
            raise SlurmError(f"--jobid={job_id[:60]} is not a job that ofa submitted for this project.")
        variables, nodes = {}, [job.nodes]
    return Placement(job_id, nodes, broker.admission.approve_step(sum(nodes), job_id, command), variables)


def run_step(
    broker: BrokerContext,
    caller: Caller,
    grammar: Grammar,
    parts: Sequence[Part],
    placement: Placement | None,
    streams: Sequence[int],
    inputs: Mapping[str, str],
    forwards_signals: bool = True,
) -> int:
    """Run a step, or with no placement a new job, and return its status. `inputs` may hold srun's input variables."""
    variables = {**broker.slurm.environment, **task_variables(broker.context)}
    own_arguments = ["--export=ALL"]
    if placement:
        variables = {**_job_variables(placement.variables, inputs), **variables}
        if kept := broker.kept_temporary.get(placement.job_id) or placement.variables.get(KEPT_TEMPORARY):
            variables[KEPT_TEMPORARY] = kept
        if not placement.variables:
            own_arguments.append(f"--jobid={placement.job_id}")
    with contextlib.ExitStack() as stack:
        components, command_lines = [], []
        for request, options, stream_arguments in parts:
            spool = request.write_spool(broker.context)
            if placement:
                stack.callback(shutil.rmtree, spool, ignore_errors=True)
            components.append(Component(spool, options))
            wrapper = [f"--chdir={spool}", *task_argv(broker.context, spool)]
            command_lines.append([*grammar.command_line(options), *stream_arguments, *own_arguments, *wrapper])
        argv, started = [broker.slurm.path("srun"), *joined(command_lines)], time.monotonic()
        process = subprocess.Popen(
            argv,
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            cwd=components[0].spool,
            env=variables,
            start_new_session=True,
        )
        stack.callback(lambda: log_call(argv, process.wait(), started))
        stack.callback(process.terminate)
        stack.enter_context(terminate_with_parent(process.pid))
        if forwards_signals:
            in_background(_forward_signals, caller, process)
        if placement is None:
            admit_once_queued(broker, caller, process, components, parts[0].request.may_have_network)
        return process.wait()


def admit_once_queued(
    broker: BrokerContext,
    caller: Caller,
    process: subprocess.Popen[bytes],
    components: Sequence[Component],
    may_have_network: bool,
) -> None:
    """Admit the job that an srun or a salloc asks for. Nothing runs before that, and a hold would cost time."""
    started = time.monotonic()
    while process.poll() is None:
        waited = time.monotonic() - started
        if waited > _SUBMISSION_SECONDS:
            raise SlurmError(f"Slurm did not take the job in {_SUBMISSION_SECONDS} s. Try again later.")
        time.sleep(max(0.02, waited / 4))
        job_ids = broker.ledger.ids_of({component.spool for component in components}, polling=True)
        if len(job_ids) == len(components):
            caller.job_id = job_ids[0]
            try:
                broker.admission.admit(job_ids, components, may_have_network)
            except SlurmError:
                broker.slurm.run("scancel", job_ids[:1])  # a signal does not always withdraw a heterogeneous request
                raise
            return
        if waited > _USUAL_SUBMISSION_SECONDS:
            refuse_moved_allocation(broker.slurm, process.pid, components[0].spool)


def _job_variables(job_environment: Mapping[str, str], inputs: Mapping[str, str]) -> dict[str, str]:
    """Return the variables for an srun inside a job: the job's own, as Slurm gave them to us.

    The caller's values are used only for the input variables of options.py, which the grammar has checked.
    """
    if not job_environment:
        return {}
    settable = VARIABLES["srun"]
    fixed = {
        name: value
        for name, value in job_environment.items()
        if (name.startswith("SLURM") or name in GPU_VARIABLES) and name not in settable
    }
    table = Grammar("srun").options
    chosen = {
        name: inputs[name] for name, option in settable.items() if name in inputs and not table[option].handled_by_ofa
    }
    return {**fixed, **chosen}


def _forward_signals(caller: Caller, process: subprocess.Popen[bytes]) -> None:
    while number := caller.next_signal():
        process.send_signal(number)
    process.send_signal(signal.SIGTERM)
