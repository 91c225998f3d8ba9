"""Files in /etc that are links out of the system's folders, as systemd-resolved makes resolv.conf.

In a workbench with the host's software such a link would lead nowhere. So the one file is put where the link points.
Its folder stays out, since that may hold a service's socket.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ofa.config.paths import within
from ofa.sandbox.context import Context
from ofa.sandbox.host_software import SYSTEM_FOLDERS
from ofa.sandbox.mounts import MAX_LINKS, Mount, first_link_within

_FOR_ALL = (
    *("localtime", "timezone", "nsswitch.conf", "os-release", "ld.so.cache", "services", "protocols"),
    *("ssl/certs", "ssl/certs/ca-certificates.crt", "ssl/ca-bundle.pem", "ssl/cert.pem"),
    *("pki/tls/certs/ca-bundle.crt", "pki/tls/cert.pem"),
)
_FOR_A_NETWORK = ("resolv.conf", "hosts", "host.conf", "gai.conf")


def with_link_targets(context: Context, mounts: Sequence[Mount], network: bool) -> list[Mount]:
    """Add the files that such links lead to. Move a mount that is meant for such a link to where that points."""
    placed = [
        mount._replace(target=_place(context, mount.target)) if mount.target.parent == Path("/etc") else mount
        for mount in mounts
    ]
    added: list[Mount] = []
    for name in (*_FOR_ALL, *(_FOR_A_NETWORK if network else ())):
        link = Path("/etc", name)
        if (target := _place(context, link)) == link or any(within(target, mount.target) for mount in added):
            continue
        mount, writable = Mount(Path(os.path.realpath(link)), target), context.view.writable_sources()
        is_redirectable = first_link_within(link, writable) or any(within(mount.source, path) for path in writable)
        if os.path.exists(link) and not is_redirectable and not context.view.policy.refusal(mount):
            added.append(mount)
    return [*added, *placed]


def _place(context: Context, path: Path) -> Path:
    """Return where a path leaves the system's folders for a place that nothing is bound at, or else the path itself."""
    reached, remaining, links = Path("/"), list(path.parts), 0
    while remaining and links < MAX_LINKS:
        step = Path(os.path.normpath(reached / remaining.pop(0)))
        if len(step.parts) > 1 and f"/{step.parts[1]}" not in SYSTEM_FOLDERS:
            outside = Path(os.path.normpath(step.joinpath(*remaining)))
            return path if any(within(outside, folder.target) for folder in context.view.folders) else outside
        if len(step.parts) > 2 and os.path.islink(step):  # inside, each system folder is a real one
            remaining[:0] = Path(os.readlink(step)).parts
            links += 1
        else:
            reached = step
    return path
