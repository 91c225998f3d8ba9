"""A chat or a task, on the host: what its container gets to see, and the launcher's services for it."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from ofa.common.errors import tell
from ofa.common.protocol import ProjectView
from ofa.common.requests import ChatRequest
from ofa.config.paths import within
from ofa.host.autorun_notices import reporting_changes
from ofa.host.launcher import memory_mounts, run_agent, select_model
from ofa.host.rpc_server import RpcServer
from ofa.sandbox.context import Context, project_key
from ofa.sandbox.mounts import Mount
from ofa.sandbox.supervisor.notifications import can_watch_files
from ofa.storage.conversations import make_persistent_folder, rebalance_chats
from ofa.storage.memory import memory_folder

_AGENT_STATE, _CONVERSATIONS = Path("/var/state"), Path("/var/conversations")


def launch_chat(request: ChatRequest) -> int:
    context = Context(os.environ, read_only=request.approve == "read-only")
    paths, project = context.paths, context.view.project
    model = select_model(context, request.model)
    project_mounts = context.mounts()
    mounts = [*project_mounts, Mount(context.project_state("agent"), _AGENT_STATE, writable=True)]
    conversations = None
    if not request.is_trial:
        mounts += memory_mounts(context)
        if conversations := make_persistent_folder(paths, project_key(project), tell):
            mounts.append(Mount(conversations, _CONVERSATIONS, writable=True))
        if (skills := paths.user_config / "skills").is_dir():
            mounts.append(Mount(skills.resolve(), skills))
    view = ProjectView(
        project=project,
        folders=_folders_for_file_tools(context),
        protected=[
            str(mount.target) for mount in project_mounts if not mount.writable and mount not in context.view.folders
        ],
        state=_AGENT_STATE,
        conversations=_CONVERSATIONS if conversations else None,
        has_slurm=context.settings.scheduler.kind != "none" and bool(context.find_program("sbatch")),
        covers_commands=can_watch_files(),
    )
    asks_for_jobs = request.approve != "all" and not request.is_trial
    with reporting_changes(context), contextlib.ExitStack() as stack:
        if conversations:
            stack.callback(rebalance_chats, paths, tell)
        rpc = stack.enter_context(contextlib.closing(RpcServer(context, request.is_local, asks_for_jobs)))
        return run_agent(context, request, mounts, rpc=rpc, model=model, view=view)


def _folders_for_file_tools(context: Context) -> dict[str, bool]:
    """Return whether the model's tools may write each folder.

    A project may hold the user's memory, which the agent's container can write and the tools must not.
    """
    folders = {str(folder.target): folder.writable for folder in context.view.folders}
    memory = memory_folder(context.paths)
    if any(within(memory, folder.target) for folder in context.view.folders):
        folders[str(memory)] = False
    return folders
