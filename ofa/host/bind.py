"""ofa bind: the extra folders that this project's chats and jobs see."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

from ofa.errors import ConfigError, printable, tell
from ofa.sandbox.context import BINDS_FILE, Context, remembered_binds
from ofa.sandbox.mounts import Mount, link_within
from ofa.sandbox.view import off_limits


def bind(arguments: argparse.Namespace) -> int:
    # Without the remembered binds, one of which may be what stops every start.
    context = Context(os.environ, with_remembered_binds=False)
    if context.view.project is None:
        raise ConfigError(context.view.notices[0])
    binds = {str(mount.source): mount.writable for mount in remembered_binds(context.paths, context.folder)}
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
        binds[str(folder)] = option != "ro"
        tell(f"New chats and jobs of this project see {folder} ({'read-only' if option == 'ro' else 'writable'}).")
    record = context.project_state() / BINDS_FILE
    record.with_suffix(".new").write_text(json.dumps(binds))
    record.with_suffix(".new").replace(record)
    return 0


def _check(context: Context, typed: Path, folder: Path, writable: list[Path]) -> None:
    if not folder.exists():
        raise ConfigError(f"There is no {folder}. Check the path.")
    if link := link_within(typed, [*writable, *context.view.writable_sources()]):
        raise ConfigError(f"{link} is a link that the assistant could have made. If you mean {folder}, name that.")
    mount = Mount.in_place(folder)
    if reason := off_limits(mount, context.paths):
        raise ConfigError(f"{folder} {reason}. Bind only the folder that the work needs.")
    mount.argument()  # refuses a name that Apptainer cannot take
