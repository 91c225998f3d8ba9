"""The broker's server, which answers a workbench's Slurm commands.

Each command is parsed against the allowlist, checked, written anew and recorded in the audit log. Limits on the number
and the rate of calls keep a workbench from exhausting the host or Slurm's controller.
"""

from __future__ import annotations

import contextlib
import logging
import resource
import socket
import threading

from ofa.common.errors import OfaError, SlurmError, explained, suppress
from ofa.common.ipc import accept_forever, hang_up
from ofa.sandbox.context import Context
from ofa.slurm.broker.audit import AuditLog
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext, ChatHooks
from ofa.slurm.broker.control import scancel, scontrol_arguments
from ofa.slurm.broker.queries import Queries, RateLimiter
from ofa.slurm.broker.salloc import salloc
from ofa.slurm.broker.sbatch import sbatch
from ofa.slurm.broker.sbcast import sbcast
from ofa.slurm.broker.srun import srun
from ofa.slurm.broker.update import update_job
from ofa.slurm.commands import home_cluster
from ofa.slurm.grammar import USAGE_STATUS, Grammar, Options, UsageError, combine, merge_options
from ofa.slurm.options import OPTIONS

log = logging.getLogger(__name__)
_MAX_CALLS = 1000  # a script may start an srun for each core of its job
_MAX_UNREAD = 200
_DESCRIPTORS_PER_CALL = 8


class Broker:
    """Serves the Slurm commands of one workbench, each in its own thread."""

    def __init__(self, context: Context, hooks: ChatHooks | None = None, may_give_network: bool = True) -> None:
        self._context = context
        self._broker = BrokerContext(context, hooks or ChatHooks(), may_give_network)
        self._queries = Queries(self._broker)
        self._change_limiter = RateLimiter()
        self._audit = AuditLog(context)
        self._slots = threading.Semaphore(_MAX_CALLS)
        self._unread: dict[socket.socket, None] = {}  # oldest first
        self._unread_lock = threading.Lock()

    def serve(self, listener: socket.socket) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_CALLS * _DESCRIPTORS_PER_CALL)), hard))
        accept_forever(listener, self.answer)
        for broker in self._broker.all_clusters():  # the workbench has ended
            for allocation in list(broker.allocations.values()):
                allocation.release()

    def answer(self, connection: socket.socket) -> None:
        """Carry out one call, and send its output and its exit status."""
        with contextlib.closing(Caller(connection)) as caller, suppress(OSError):
            try:
                self._read_request(caller)
                status = self._run_if_not_busy(caller)
            except (OfaError, OSError) as error:
                status = USAGE_STATUS if isinstance(error, UsageError) and caller.command in ("sbatch", "srun") else 1
                # The reason and an unknown name are the workbench's text, so only the audit log gets them.
                log.info("Refused %s", caller.command if caller.command in OPTIONS else "an unknown command")
                self._record_end(caller, "refused", reason=explained(error)[:1000])
                caller.write(stderr=f"{caller.command[:20]}: error: {explained(error)}\n")
            else:
                self._record_end(caller, "done", status=status, job=caller.job_id)
            caller.finish(status)

    def _record_end(self, caller: Caller, verdict: str, **details: object) -> None:
        """Record the outcome. If that fails the caller must still hear it, or it would submit the same job again."""
        try:
            self._audit.record(caller, verdict, **details)
        except (OfaError, OSError) as error:
            log.warning("Could not write the audit log", exc_info=True)
            caller.write(stderr=f"{caller.command[:20]}: ofa: This is not in the audit log. {explained(error)}\n")

    def _read_request(self, caller: Caller) -> None:
        """Read the request. When too many are unread, drop the oldest, so that stalled callers block nobody."""
        with self._unread_lock:
            self._unread[caller.connection] = None
            if len(self._unread) > _MAX_UNREAD:
                oldest = next(iter(self._unread))
                del self._unread[oldest]
                hang_up(oldest)
        try:
            caller.read_request()
        finally:
            with self._unread_lock:
                self._unread.pop(caller.connection, None)

    def _run_if_not_busy(self, caller: Caller) -> int:
        if not self._slots.acquire(blocking=False):
            raise SlurmError(f"{_MAX_CALLS} Slurm commands are running already. Wait for some to end.")
        try:
            return self._run(caller)
        finally:
            self._slots.release()

    def _run(self, caller: Caller) -> int:
        command, scheduler = caller.command, self._context.settings.scheduler
        if command not in OPTIONS:
            raise SlurmError(
                f"not available in ofa's sandbox, which has {', '.join(OPTIONS)}. Run work with sbatch or srun."
            )
        if scheduler.kind == "none":
            raise SlurmError('the site file says that there is no Slurm here (scheduler.kind = "none").')
        grammar = Grammar(command, scheduler.plugin_options, caller.read_file)
        settings, operands = grammar.parse_in_order(caller.arguments)
        options = combine(settings)
        if asked := [name for name in options if name in ("help", "usage", "version")]:
            return self._describe(caller, grammar, asked[0])
        if options.get("mpi") == "list":
            return self._queries.answer(caller, ["--mpi=list"])
        if command == "sbatch":
            self._begin_change(caller)
            return sbatch(self._broker, caller, grammar, options, operands)
        if command == "salloc":
            self._begin_change(caller)
            broker = self._broker.for_new_job(merge_options(grammar.variables(caller.environment), options))
            return salloc(broker, caller, grammar, options, operands)
        if command in ("srun", "sbcast"):
            self._begin_change(caller)
            broker = self._cluster_of_step(caller, grammar, options)
            return (srun if command == "srun" else sbcast)(broker, caller, grammar, options, operands)
        if command in ("scancel", "scontrol"):
            return self._control(
                caller, grammar, merge_options(grammar.variables(caller.environment), options), operands
            )
        return self._queries.run(caller, grammar, settings, operands)

    def _describe(self, caller: Caller, grammar: Grammar, option: str) -> int:
        """Pass on the real command's own text, since tools look there for what this Slurm can do."""
        status = self._queries.answer(caller, [f"--{option}"])
        if option != "version" and grammar.refusals:
            names = " ".join(f"--{name}" for name in grammar.refusals if name not in grammar.options)
            caller.write(stderr=f"{caller.command}: ofa: The sandbox refuses {names}\n")
        return status

    def _cluster_of_step(self, caller: Caller, grammar: Grammar, options: Options) -> BrokerContext:
        """Return the context for an srun. A step of the broker's own job is on that job's cluster."""
        environ = self._context.environ
        for broker in self._broker.all_clusters():
            if options.get("jobid", caller.environment.get("SLURM_JOB_ID")) in broker.allocations:
                return broker
        if (own := environ.get("SLURM_JOB_ID")) and options.get("jobid", own) == own:
            return self._broker.on_clusters({"clusters": home_cluster(environ)})[0]
        options = merge_options(grammar.variables(caller.environment), options)
        return self._broker.on_clusters(options)[0] if "jobid" in options else self._broker.for_new_job(options)

    def _control(self, caller: Caller, grammar: Grammar, options: Options, operands: list[str]) -> int:
        """Carry out scancel or scontrol."""
        arguments = grammar.command_line(options)
        if caller.command == "scancel":
            self._begin_change(caller)
            return scancel(self._broker, caller, arguments, options, operands)
        broker, *others = self._broker.on_clusters(options)
        if others:
            raise SlurmError("Only one cluster can be used at a time with scontrol")
        if operands and operands[0].lower() == "update":
            self._begin_change(caller)
            return update_job(broker, caller, arguments, operands[1:])
        checked_operands, only_reads = scontrol_arguments(broker, caller, operands)
        if only_reads:
            cluster = [f"--clusters={broker.slurm.cluster}"] if broker.slurm.cluster else []
            return self._queries.answer(caller, [*cluster, *arguments, *checked_operands])
        self._begin_change(caller)
        return broker.forward(caller, "scontrol", [*arguments, *checked_operands])

    def _begin_change(self, caller: Caller) -> None:
        """Refuse a change in a read-only chat. Otherwise record it, and wait for the rate limit."""
        if self._context.read_only:
            raise SlurmError("this chat is read-only. Start ofa with another --approve to run or change jobs.")
        self._audit.record(caller, "received")  # the command can take long, or outlive us
        in_allocation = caller.environment.get("SLURM_JOB_ID") in self._broker.allocations
        is_step = in_allocation or "SLURM_JOB_ID" in self._context.environ
        if caller.command != "srun" or not is_step:
            self._change_limiter.wait_turn(caller)
