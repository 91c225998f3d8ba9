"""ofa --list-modes."""

from __future__ import annotations

import os

from ofa.app.launcher_client import LauncherClient
from ofa.app.library import empty_collection_notices
from ofa.checks.registry import check_names
from ofa.common.errors import printable
from ofa.common.requests import ListModesRequest
from ofa.config.modes import load_mode, mode_files
from ofa.config.paths import IMAGE_ROOT, Paths


def run(request: ListModesRequest, launcher: LauncherClient | None) -> int:
    paths = Paths.find(os.environ)
    layers = [IMAGE_ROOT, paths.root]
    for mode in (load_mode(name, layers, check_names()) for name in sorted(mode_files(layers))):
        print(
            printable(
                "\n    ".join([f"{mode.name:18} {mode.description}".strip(), *empty_collection_notices(mode, paths)])
            )
        )
    return 0
