"""Where the log is kept."""

from __future__ import annotations

import os

from ofa.common.errors import OfaError, explained, tell
from ofa.common.log import log_path, start_file_log
from ofa.config.paths import Paths


def start_log(process: str, announce: bool = False) -> None:
    """Start this process's log, in scratch. If that cannot be written, the process runs without one."""
    try:
        folder = Paths.find(os.environ).state_folder("logs")
        start_file_log(folder, process)
    except (OfaError, OSError) as error:
        if announce:
            tell(f"There is no log. {explained(error)}")
    else:
        if announce:
            tell(f"The log is {log_path(folder)}.")
