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

from ofa.common.errors import ConfigError, suppress
from ofa.common.state_files import read_state, write_state
from ofa.config.paths import Paths

SQUASHFUSE = ("squashfuse_ll", "squashfuse")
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
        runtime = cls(build, {})
        with suppress(OSError):
            return cls(build, parse_directives(Path(runtime.configuration_file).read_text(errors="replace")))
        return runtime

    @property
    def configuration_file(self) -> str:
        return _parameter(self.build, "CONF_FILE")

    @property
    def own_programs(self) -> str:
        """The folder of its starters, and of the helpers that came with it."""
        return f"{self.build.get('LIBEXECDIR', '')}/{'apptainer' if self.is_apptainer else 'singularity'}/bin"

    @property
    def is_apptainer(self) -> bool:
        return self.build.get("PACKAGE_NAME") == "apptainer"

    @property
    def version(self) -> tuple[int, ...]:
        """The major and the minor number."""
        return tuple(map(int, re.findall("[0-9]+", self.build.get("PACKAGE_VERSION", ""))[:2]))

    @property
    def is_setuid(self) -> bool:
        """Whether a user's container starts through the setuid starter, unless it asks for a user namespace."""
        return _parameter(self.build, "SUID_INSTALL") == "1" and self.allows("setuid")

    def allows(self, what: str) -> bool:
        """Return the value of an `allow ...` directive whose default is yes."""
        return self.directives.get(f"allow {what}", "yes") == "yes"

    def find_helper(self, name: str, search_path: str) -> str | None:
        """Find a program such as squashfuse where Apptainer looks for it: its own folder, then `binary path`."""
        # The runtime's own folder is first on its PATH, also where a wrapper starts it.
        inherited = ":".join(filter(None, [self.build.get("BINDIR"), search_path]))
        configured = self.directives.get("binary path", _DEFAULT_BINARY_PATH).replace("$PATH", inherited)
        return shutil.which(name, path=f"{self.own_programs}:{configured}")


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


def recall_runtime(program: Path, environment: Mapping[str, str], paths: Paths) -> Runtime:
    """Do as `ask_runtime`, but keep the answer in ofa's state for as long as the program's file is unchanged.

    Do not trust `is_setuid` of the result: the setuid starter is a package of its own, which a node may have or lack.
    """
    status = program.stat()
    name = hashlib.sha256(os.fsencode(f"{program} {status.st_size} {status.st_mtime_ns}")).hexdigest()[:16]
    record = paths.state / "runtimes" / f"{name}.json"
    if build := read_state(record, {str: str}):
        return Runtime.from_build(build)
    runtime = ask_runtime(program, environment)
    if runtime.build:
        with suppress(OSError, ConfigError):  # the model's node need not have scratch
            paths.state_folder()
            write_state(record, runtime.build)
    return runtime


def _parameter(build: Mapping[str, str], name: str) -> str:
    return build.get(f"APPTAINER_{name}") or build.get(f"SINGULARITY_{name}", "")
