"""srun: what each component is to run, in which job, and with which files. step.py runs it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from ofa.common.errors import SlurmError
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.broker.multi_prog import multi_prog_command
from ofa.slurm.broker.sbatch import job_name
from ofa.slurm.broker.sbcast import bcast_command
from ofa.slurm.broker.step import Part, Placement, place_step, run_step
from ofa.slurm.broker.step_fit import fits_in_job
from ofa.slurm.grammar import Grammar, Options, merge_options
from ofa.slurm.heterogeneous import carried_on, joined, split_commands
from ofa.slurm.spool import JobRequest, expand_filename

# The values of --input, --output and --error that do not name a file.
_KEYWORDS = {"input": r"(?i:all|none)|[0-9]+", "output": r"(?i:all|none)", "error": r"(?i:all|none)"}


def srun(
    broker: BrokerContext, caller: Caller, grammar: Grammar, given_options: Options, operands: Sequence[str]
) -> int:
    """Carry out a caller's srun, as a step of an existing job or as a new job, and return its exit status."""
    given, commands = zip(*split_commands(grammar, given_options, operands))
    inherited = grammar.variables(caller.environment)
    if any("test-only" in options for options in given):
        trials = (merge_options(inherited, options, {"test-only": None}) for options in given)
        return broker.forward(caller, "srun", joined(map(grammar.command_line, trials)))
    if not all(commands):
        raise SlurmError("No command given to execute.")
    named = [merge_options({"job-name": job_name(commands[0][0])}, options) for options in carried_on(given)]
    if any("multi-prog" in options for options in named) and (named[1:] or re.search("[,-]", _group(named[0]))):
        raise SlurmError("--multi-prog cannot span the components of a heterogeneous job. Give each its own command.")
    table = caller.read_file(commands[0][0]) if "multi-prog" in named[0] else ""
    shown = "\n".join(filter(None, [" : ".join(map(shlex.join, commands)), table]))
    placement = place_step(broker, caller, merge_options(*given).get("jobid") or "", shown)
    parts = []
    for options, command in zip(named, commands):
        resolved = merge_options(inherited, options)
        if "multi-prog" in options:
            asked = resolved.get("ntasks")
            command, tasks = multi_prog_command(command[0], table, command[1:], int(asked) if asked else None)
            options["ntasks"] = resolved["ntasks"] = str(tasks)
        elif "bcast" in resolved:
            command = bcast_command(broker, caller, placement, resolved, command)
        # In a job whose variables we have, srun reads its input variables itself, as it would without ofa.
        passed = options if placement and placement.variables else resolved
        parts.append(_part(broker, caller, passed, resolved, command))
    if placement:
        parts = [_as_step(broker, caller, part, inherited, placement) for part in parts]
        return _run(broker, caller, grammar, parts, placement)
    with broker.hooks.borrow_model_job() as model:
        request, options, stream_arguments = parts[0]
        as_step = {**options, **broker.memory.for_step(options)}
        if model and not parts[1:] and fits_in_job(broker.slurm, model.id, model.gpus, as_step):
            placement = Placement(model.id, [1])
            part = Part(placement.applied_to(request), {**as_step, "overlap": None}, stream_arguments)
            return _run(broker, caller, grammar, [part], placement)
    network = broker.admission.approve_job(grammar, [part.options for part in parts], shown)
    return _run(broker, caller, grammar, [_as_job(broker, part, network) for part in parts], None)


def _group(options: Options) -> str:
    return options.get("het-group") or ""


def _part(broker: BrokerContext, caller: Caller, options: Options, resolved: Options, command: Sequence[str]) -> Part:
    files = dict(resolved)
    keywords = [name for name, pattern in _KEYWORDS.items() if re.fullmatch(pattern, files.get(name) or "")]
    stream_arguments = [f"--{name}={files.pop(name)}" for name in keywords]
    request = broker.build_request(caller, files, command)
    if "pty" in options and "TERM" in caller.environment:
        request.environment["TERM"] = caller.environment["TERM"]
    return Part(request, options, stream_arguments)


def _as_step(broker: BrokerContext, caller: Caller, part: Part, inherited: Options, placement: Placement) -> Part:
    request, options = placement.applied_to(part.request), part.options
    if placement.variables:
        request = request._replace(submit_folder=caller.environment.get("SLURM_SUBMIT_DIR", caller.folder))
        # On the batch script's node, the tasks share its wrapper. A heterogeneous step gets each component's memory.
        has_own_wrapper = placement.nodes[0] > 1 or placement.job_id in broker.allocations
        if has_own_wrapper and not placement.nodes[1:]:
            options = {**options, **broker.memory.for_step(merge_options(inherited, options), placement.variables)}
    return part._replace(request=request, options=options)


def _as_job(broker: BrokerContext, part: Part, may_have_network: bool) -> Part:
    options, asked_memory = broker.memory.for_job(part.options)
    request = part.request._replace(may_have_network=may_have_network, slurm_overrides=asked_memory)
    return part._replace(request=request, options=options)


def _run(
    broker: BrokerContext, caller: Caller, grammar: Grammar, parts: Sequence[Part], placement: Placement | None
) -> int:
    """Have the caller open the files whose names are known now, and run the step. Each task opens the others."""
    split = [_split_files(part.request, placement.variables if placement else {}) for part in parts]
    names = split[0][0]
    if any(each != names for each, _ in split):  # the components have files of their own
        names = ["", "", ""]
        split = [(names, request._replace(error=request.error or request.output)) for request, _, _ in parts]
    parts = [part._replace(request=request) for part, (_, request) in zip(parts, split)]
    streams = caller.open_streams(names, parts[0].request.append)
    return run_step(broker, caller, grammar, parts, placement, streams, caller.environment)


def _split_files(request: JobRequest, variables: Mapping[str, str]) -> tuple[list[str], JobRequest]:
    """Return the three files' names where they are known now, and a request with only the others."""
    known_letters = r"[jxuAa%]" if "SLURM_JOB_ID" in variables else "(?!)"
    names, for_each_task = [], {}
    for stream, pattern in (("input", request.input), ("output", request.output), ("error", request.error)):
        pattern = pattern or (request.output if stream == "error" else "")
        for_tasks = "%" in re.sub(rf"%[0-9]*{known_letters}", "", pattern)
        for_each_task[stream] = pattern if for_tasks else ""
        name = expand_filename(pattern, {"SLURM_JOB_ID": "", **variables})
        names.append(os.path.join(request.folder, name) if pattern and not for_tasks else "")
    return names, request._replace(
        input=for_each_task["input"], output=for_each_task["output"], error=for_each_task["error"]
    )
