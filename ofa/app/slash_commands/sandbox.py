"""Showing where the agent works and what it may do: /cwd and /sandbox."""

from __future__ import annotations

from pathlib import Path

from ofa.app.session import Session
from ofa.app.slash_commands.registry import slash_command


@slash_command("/cwd", "show the shell's folder", order=180)
def show_cwd(session: Session, _: str) -> str:
    return str(session.agent().workspace.cwd)


@slash_command("/sandbox", "show what the assistant sees and may do", order=190)
def show_sandbox(session: Session, _: str) -> str:
    settings, environment = session.options.settings, session.environment
    folders = [*environment.folders.items(), *((Path(path), False) for path in dict.fromkeys(environment.protected))]
    lines = [f"{'writable ' if writable else 'read-only'}  {path}" for path, writable in folders]
    system = "the node's /usr, /etc and /opt" if settings.sandbox.software == "host" else "the image"
    facts = {
        "Commands also see": f"{system}, read-only, and a /tmp and $HOME of their own",
        "Network for commands": settings.sandbox.network,
        "Web tools": "on" if settings.web.enabled else "off",
        "Approval": session.approvals.mode,
    }
    return "\n".join([*(lines or ["None of your folders."]), *(f"{name}: {fact}" for name, fact in facts.items())])
