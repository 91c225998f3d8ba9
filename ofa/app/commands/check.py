"""ofa check, in the image."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from ofa.agent.approvals import Approvals
from ofa.agent.workspace.check_environment import ProjectCheckEnvironment
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.shell import Shell
from ofa.app.launcher_client import LauncherClient
from ofa.checks.environment import CheckEnvironment
from ofa.checks.registry import Check, check_names, describe_checks, find_case_check, find_file_check
from ofa.checks.results import Result
from ofa.common.errors import ConfigError, printable
from ofa.common.requests import CheckRequest


def run(request: CheckRequest, launcher: LauncherClient | None) -> int:
    workspace, shell = Workspace({Path("/"): False}, Path.cwd()), None
    if launcher:
        environment = launcher.environment()
        workspace = Workspace(environment.folders, environment.project or Path("/"))
        shell = Shell(environment.open_workbench)
    bench = ProjectCheckEnvironment(workspace, shell, Approvals("auto", None))  # typing the command is approving it
    paths = [workspace.resolve(str(path)) for path in request.paths]
    checks = dict.fromkeys(_chosen(path, bench) for path in paths)
    if all(each.verifier is _unfit for each in checks):
        raise ConfigError(f"No check fits {paths[0]}. Name a file or a case's folder: ofa checks {describe_checks()}.")
    status = 0
    for result in (result for each in checks for result in each.run(bench)):
        as_json = json.dumps(result.as_json(workspace.display_path))
        print(as_json if request.as_json else printable(result.as_text(workspace.display_path)), flush=True)
        status |= result.state == "failed"
    return status


def _chosen(path: Path, bench: CheckEnvironment) -> Check:
    if not path.exists():
        raise ConfigError(f"There is no {path}. Check the name.")
    chosen = find_case_check(path, bench, check_names()) or (
        None if path.is_dir() else find_file_check(path, bench, check_names())
    )
    return chosen or Check(_unfit, path)


def _unfit(path: Path, _: CheckEnvironment) -> Iterator[Result]:
    """So that one such file does not stop `ofa check *`."""
    yield Result("kind of file", path, [], "No check fits it.")
