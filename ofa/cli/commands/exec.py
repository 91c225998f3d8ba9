"""ofa exec: run one command in the workbench."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import signal

from ofa.cli.parser import Parser
from ofa.common.errors import ConfigError, tell
from ofa.common.ipc import in_background
from ofa.host.autorun_notices import autorun_notices
from ofa.host.history import open_history
from ofa.host.terminal import in_foreground, private_terminal
from ofa.sandbox.context import Context
from ofa.sandbox.supervisor.file_watch import file_watch
from ofa.sandbox.supervisor.notifications import can_watch_files
from ofa.sandbox.workbench import user_command, workbench

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_NOT_FOUND = 127
_SHELL_BUILTINS = ("module", "ml", "source", ".", "cd")


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("--with-model", action="store_true", help="give it the model and the documentation on its loopback")
    add("--model", metavar="ID", help="the model to use")
    add("program", nargs=argparse.REMAINDER, metavar="-- CMD...")


def run(arguments: argparse.Namespace) -> int:
    argv = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not argv:
        raise ConfigError("Name a command: `ofa exec -- make test`.")
    if arguments.model and not arguments.with_model:
        raise ConfigError("--model goes with --with-model.")
    context = Context(os.environ)
    for notice in (*context.view.notices, *autorun_notices(context)):
        tell(notice)
    if context.settings.trash.ask_if_unavailable and not can_watch_files():
        tell("This kernel cannot report what a command deletes or overwrites, so the trash does not get it.")

    def may_lose(file: str, reason: str) -> bool:
        """Allow it for a command that the user typed, but not for what another agent's model chooses."""
        outcome = "So it stays as it is." if arguments.with_model else "It and others like it cannot be restored."
        tell(f"{file} cannot be kept in the trash: {reason}. {outcome}")
        return not arguments.with_model

    interactive = os.isatty(0) and os.isatty(1) and in_foreground()
    with contextlib.ExitStack() as stack:
        proxy = None
        if arguments.with_model:
            from ofa.host.model_proxy import open_model_proxy

            proxy = stack.enter_context(open_model_proxy(context, arguments.model))
        streams = stack.enter_context(private_terminal()) if interactive else (0, 1, 2)
        history = stack.enter_context(contextlib.closing(open_history(context)))
        history.begin_command(0, f"ofa exec {os.path.basename(argv[0])[:40]}")
        sandbox = stack.enter_context(workbench(context, streams))
        watch = file_watch(history, sandbox.mounts, may_lose)
        container = sandbox.container
        command = user_command(context, argv, own_terminal=interactive)
        if proxy:
            sandbox.start(proxy.with_model(command), proxy.send_listener, watch)
        else:
            sandbox.start(command, watch=watch)
        for number in (*_FORWARDED, *([] if interactive else [signal.SIGWINCH])):
            signal.signal(number, lambda received, _: container.signal(received))
        from ofa.slurm.broker.server import Broker  # only now, so that it loads while the container starts

        in_background(Broker(context).serve, sandbox.broker)
        status = container.wait()
    if status == _NOT_FOUND and (argv[0] in _SHELL_BUILTINS or " " in argv[0]):
        tell(f"Only a shell can run that: `ofa exec -- bash -c {shlex.quote(' '.join(argv))}`.")
    for notice in autorun_notices(context):
        tell(notice)
    return status
