"""A chat or a task, on the host: the agent's container, and the launcher's services for it."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ofa.common.errors import tell
from ofa.config.models import installed_models, list_models
from ofa.config.paths import within
from ofa.host.autorun_notices import autorun_notices
from ofa.host.launcher import run_agent
from ofa.host.model_access import model_access
from ofa.sandbox.context import Context, project_key
from ofa.sandbox.mounts import Mount
from ofa.sandbox.supervisor.notifications import can_watch_files
from ofa.storage.conversations import make_persistent_folder, rebalance_chats
from ofa.storage.memory import LESSONS, PREFERENCES, Memory, memory_folder

_AGENT_STATE, _CONVERSATIONS = Path("/var/state"), Path("/var/conversations")


def memory_mounts(context: Context) -> list[Mount]:
    """What an agent's container needs for the user's memory."""
    folder = memory_folder(context.paths)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        tell(f"Nothing can be remembered: {folder}: {error.strerror}. Set XDG_CONFIG_HOME to a folder you can write.")
        return []
    for notice in filter(None, (Memory(context.paths, kind).import_from_scratch() for kind in (PREFERENCES, LESSONS))):
        tell(notice)
    return [Mount(folder.resolve(), folder, writable=True)]


def _folders_for_file_tools(context: Context) -> dict[str, bool]:
    """The agent's container can write the memory, which a project may hold; the model's tools must not."""
    folders = {str(folder.target): folder.writable for folder in context.view.folders}
    memory = memory_folder(context.paths)
    if any(within(memory, folder.target) for folder in context.view.folders):
        folders[str(memory)] = False
    return folders


def chat(arguments: argparse.Namespace) -> int:
    context = Context(os.environ, read_only=arguments.approve == "read-only")
    if arguments.list_models:
        return list_models(context.paths.models)
    access = model_access(context, arguments.model, arguments.local, arguments.approve != "all" and not arguments.trial)
    in_view = context.mounts()
    mounts = [
        *in_view,
        Mount(context.project_state("agent"), _AGENT_STATE, writable=True),
        *([] if arguments.trial else memory_mounts(context)),
    ]
    lasting = (
        None if arguments.trial else make_persistent_folder(context.paths, project_key(context.view.project), tell)
    )
    if lasting:
        mounts.append(Mount(lasting, _CONVERSATIONS, writable=True))
    if (skills := context.paths.user_config / "skills").is_dir() and not arguments.trial:
        mounts.append(Mount(skills.resolve(), skills))
    for notice in (*context.view.notices, *autorun_notices(context)):
        tell(notice)
    view = context.view
    session: dict[str, object] = {
        **access.session,
        "installed": installed_models(context.paths.models),
        "state": str(_AGENT_STATE),
        "conversations": lasting and str(_CONVERSATIONS),
        "covers_commands": can_watch_files(),
        "project": view.project and str(view.project),
        "has_slurm": context.settings.scheduler.kind != "none" and bool(context.find_program("sbatch")),
        "protected": [str(mount.target) for mount in in_view if not mount.writable and mount not in view.folders],
        "folders": _folders_for_file_tools(context),
    }
    try:
        return run_agent(context, arguments.argv, mounts, session=session, shared=[access.requests])
    finally:
        access.requests.close()
        access.services.finish()
        if lasting:
            rebalance_chats(context.paths, tell)
        for notice in autorun_notices(context):
            tell(notice)
