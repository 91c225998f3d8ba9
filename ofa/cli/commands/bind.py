"""ofa bind: list or remember extra folders for this project."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ofa.cli.parser import Parser
from ofa.common.errors import ConfigError, printable, tell
from ofa.common.state_files import write_state
from ofa.sandbox.context import Context, binds_file, damaged_binds_notice, remembered_binds
from ofa.sandbox.mounts import Mount, first_link_within


def add_arguments(parser: Parser) -> None:
    parser.add_argument("folder", nargs="?", metavar="DIR[:ro]")
    parser.add_argument("--remove", action="store_true", help="forget the folder")


def run(arguments: argparse.Namespace) -> int:
    # Without the remembered binds, one of which may be what stops every start.
    context = Context(os.environ, with_remembered_binds=False)
    if context.view.project is None:
        raise ConfigError(context.view.notices[0])
    record, remembered = binds_file(context.paths, context.folder), remembered_binds(context.paths, context.folder)
    if remembered is None and (arguments.folder is None or arguments.remove):
        raise ConfigError(damaged_binds_notice(context.paths, context.folder))
    binds = {str(mount.source): mount.writable for mount in remembered or ()}
    if arguments.folder is None:
        if arguments.remove:
            raise ConfigError("Name the folder to forget: `ofa bind --remove DIR`.")
        for path, writable in binds.items():
            print(printable(path if writable else f"{path}:ro"))
        return 0
    name, _, option = (
        arguments.folder.rpartition(":") if arguments.folder[-3:] in (":ro", ":rw") else (arguments.folder, "", "")
    )
    typed = context.folder / os.path.expanduser(name)
    folder = Path(os.path.realpath(typed))
    if arguments.remove:
        known = [path for path in (os.path.normpath(typed), str(folder)) if path in binds]
        if not known:
            raise ConfigError(f"{folder} is not bound for this project. `ofa bind` lists what is.")
        del binds[known[0]]
    else:
        _check(context, typed, folder, [Path(path) for path, writable in binds.items() if writable])
        reason = "" if option == "ro" else context.view.policy.why_read_only(folder)
        writable = binds[str(folder)] = option != "ro" and not reason
        access = "writable" if writable else f"read-only, since it {reason}" if reason else "read-only"
        tell(f"New chats and jobs of this project see {folder} ({access}).")
    context.project_state()
    if remembered is None:
        tell(f"The damaged list is kept as {record.replace(record.with_suffix('.damaged'))}.")
    write_state(record, binds)
    return 0


def _check(context: Context, typed: Path, folder: Path, writable: list[Path]) -> None:
    """Refuse a folder that is missing, is reached through a link that a workbench controls, or is off limits."""
    if not folder.exists():
        raise ConfigError(f"There is no {folder}. Check the path.")
    if link := first_link_within(typed, [*writable, *context.view.writable_sources()]):
        raise ConfigError(f"{link} is a link that the assistant could have made. If you mean {folder}, name that.")
    mount = Mount.in_place(folder)
    if reason := context.view.policy.refusal(mount):
        raise ConfigError(f"{folder} {reason}. Bind only the folder that the work needs.")
    mount.argument()  # refuses a name that Apptainer cannot take
