"""What an install of Apptainer or SingularityCE reports of itself: how it was built, and how it is configured."""

from __future__ import annotations

import hashlib
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import suppress
from ofa.common.state_files import read_state, write_state

_ANSWER_SECONDS = 30
_DEFAULT_BINARY_PATH = "$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
log = logging.getLogger(__name__)


class Runtime(NamedTuple):
    """An install's `buildcfg` and its configuration. Both are empty if it gave no answer."""

    build: Mapping[str, str]
    directives: Mapping[str, str]

    @classmethod
    def from_build(cls, build: Mapping[str, str]) -> Runtime:
        """Read the configuration file that `buildcfg` names."""
        with suppress(OSError):
            return cls(build, parse_directives(Path(_parameter(build, "CONF_FILE")).read_text(errors="replace")))
        return cls(build, {})

    @property
    def is_apptainer(self) -> bool:
        return self.build.get("PACKAGE_NAME") == "apptainer"

    @property
    def is_setuid(self) -> bool:
        """Whether a user's container starts through the setuid starter, unless it asks for a user namespace."""
        return _parameter(self.build, "SUID_INSTALL") == "1" and self.allows("setuid")

    def allows(self, what: str) -> bool:
        """Return the value of an `allow ...` directive whose default is yes."""
        return self.directives.get(f"allow {what}", "yes") == "yes"

    def find_helper(self, name: str, search_path: str) -> str | None:
        """Find a program such as squashfuse where Apptainer looks for it: its own folder, then `binary path`."""
        own = f"{self.build.get('LIBEXECDIR', '')}/{'apptainer' if self.is_apptainer else 'singularity'}/bin"
        configured = self.directives.get("binary path", _DEFAULT_BINARY_PATH)
        return shutil.which(name, path=f"{own}:{configured.replace('$PATH', search_path)}")


def parse_directives(text: str) -> dict[str, str]:
    """Return the directives of apptainer.conf or singularity.conf. As there, the first of a repeated one counts."""
    found = re.findall(r"(?m)^[ \t]*([A-Za-z][A-Za-z _-]*?)[ \t]*=[ \t]*(\S.*?)[ \t\r]*$", text)
    return dict(reversed(found))


def ask_runtime(program: Path, environment: Mapping[str, str]) -> Runtime:
    """Run `buildcfg`, which takes some tens of milliseconds."""
    try:
        output = subprocess.run(
            [program, "buildcfg"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            env=environment,
            timeout=_ANSWER_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        log.warning("%s buildcfg gave no answer", program, exc_info=True)
        return Runtime({}, {})
    return Runtime.from_build(dict(re.findall(r"(?m)^(\w+)=(.*)$", os.fsdecode(output))))


def recall_runtime(program: Path, environment: Mapping[str, str], records: Path) -> Runtime:
    """Do as `ask_runtime`, but keep the answer in `records` for as long as the program's file is unchanged.

    Do not trust `is_setuid` of the result: the setuid starter is a package of its own, which a node may have or lack.
    """
    status = program.stat()
    name = hashlib.sha256(os.fsencode(f"{program} {status.st_size} {status.st_mtime_ns}")).hexdigest()[:16]
    if build := read_state(records / f"{name}.json", {str: str}):
        return Runtime.from_build(build)
    runtime = ask_runtime(program, environment)
    if runtime.build:
        with suppress(OSError):
            write_state(records / f"{name}.json", runtime.build)
    return runtime


def _parameter(build: Mapping[str, str], name: str) -> str:
    return build.get(f"APPTAINER_{name}") or build.get(f"SINGULARITY_{name}", "")
