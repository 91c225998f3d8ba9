"""ofa doctor --report: one file for a support ticket. It holds no key, prompt or project content."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import platform
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ofa import __version__
from ofa.common.atomic_write import atomic_write
from ofa.common.errors import ConfigError, OfaError, printable, suppress, tell
from ofa.common.log import DEBUG_VARIABLE, NAME_VARIABLE, without_url_secrets
from ofa.config.logs import start_log
from ofa.config.paths import Paths
from ofa.config.settings import load_settings
from ofa.host.doctor.checklist import Check
from ofa.listener.ports import KEY_FILE
from ofa.sandbox.context import Context
from ofa.slurm.commands import Slurm

_VARIABLES_OF_INTEREST = re.compile(r"(OFA|OLLAMA|SLURM|SBATCH|SALLOC|APPTAINER|SINGULARITY)_|(?i:\w+_proxy)$")
# Each may hold a command or a URL with a secret anywhere in it.
_ONLY_WHETHER_SET = ("account_discovery", "endpoint", "extra_args")
# Of another run's record, only what ofa's own code determines: its level, its place, and its exception.
_PROBLEM = re.compile(
    r"(\S+ \S+) \d+ ((?:WARNING|ERROR|CRITICAL) ofa[\w.]*:\d+) .*?"
    r"( \[\w+(?: \([A-Za-z /-]+\))? at [\w.]+:\d+(?: < [\w.]+:\d+)*\])?"
)
_MAX_PROBLEMS = 100


@contextlib.contextmanager
def support_report(target: Path) -> Iterator[list[Check]]:
    """Yield a list for the checks, and log this run in detail. Write the report even if the run is interrupted."""
    if target.is_dir():
        target /= f"ofa-report-{time.strftime('%Y%m%d-%H%M%S')}.txt"
    if os.path.lexists(target):
        raise ConfigError(f"{target} exists, and --report replaces nothing. Name a new file.")
    if not os.access(target.absolute().parent, os.W_OK):
        raise ConfigError(f"Cannot write {target}. Name a file in a folder of yours: `ofa doctor --report FILE`.")
    log_name = f"doctor-{os.urandom(4).hex()}"
    os.environ.update({DEBUG_VARIABLE: "1", NAME_VARIABLE: log_name})
    start_log("ofa doctor")
    checks: list[Check] = []
    try:
        yield checks
    finally:
        atomic_write(target, _report(checks, log_name).encode(errors="backslashreplace"), overwrite=False)
        tell(f"Wrote {target}. It names this cluster's paths and hosts, so read it before you send it.")


def _report(checks: Sequence[Check], log_name: str) -> str:
    paths = Paths.find(os.environ)
    logs = sorted((paths.state / "logs").glob("*.log"))
    sections = {
        "Checks": [check.as_text() for check in checks],
        "Machine": _machine(),
        "Paths": [f"{name}: {path}" for name, path in paths._asdict().items()],
        "Settings": _settings(paths),
        "Variables that are set (without their values)": sorted(filter(_VARIABLES_OF_INTEREST.match, os.environ)),
        "Warnings and errors of earlier runs (without their text)": _earlier_problems(
            [log for log in logs if not log.name.startswith("doctor-")]
        ),
        # The checks ran in a project of their own, with prompts of their own.
        "Log of these checks": [line for log in logs if log.name.startswith(log_name) for line in _lines(log)],
    }
    text = "\n".join("\n".join([f"== {title}", *lines, ""]) for title, lines in sections.items())
    for secret in _secrets(paths):
        text = text.replace(secret, "...")
    return printable(without_url_secrets(text))


def _machine() -> list[str]:
    lines = [f"ofa {__version__}, Python {platform.python_version()}", " ".join(os.uname())]
    lines += [line for line in _lines(Path("/etc/os-release")) if line.startswith("PRETTY_NAME")]
    with suppress(OfaError, OSError):
        lines.append(Slurm.for_context(Context(os.environ)).output("sinfo", ["--version"]).strip())
    return lines


def _settings(paths: Paths) -> list[str]:
    try:
        tables = load_settings(paths, os.environ)._asdict()
    except ConfigError:
        return ["They cannot be read. See the first check."]
    lines = [f"mcp.{name} is set" for name in tables.pop("mcp")]
    for table, values in tables.items():
        for key, value in values._asdict().items():
            is_hidden = key in _ONLY_WHETHER_SET and value
            lines.append(f"{table}.{key} is set" if is_hidden else f"{table}.{key} = {json.dumps(value)}")
    return lines


def _earlier_problems(logs: Sequence[Path]) -> list[str]:
    matches = (_PROBLEM.fullmatch(line) for log in logs for line in _lines(log))
    problems = (f"{match[1]} {match[2]}{match[3] or ''}" for match in matches if match)
    return list(collections.deque(problems, maxlen=_MAX_PROBLEMS))


def _secrets(paths: Paths) -> list[str]:
    """Return the keys, and the settings that may hold one, since a check or a logged command line may quote them."""
    values = [value for name, value in os.environ.items() if re.search("KEY$|TOKEN$|JWT$|PASSWORD$|SECRET$", name)]
    with suppress(ConfigError):
        settings = load_settings(paths, os.environ)
        scheduler = settings.scheduler
        values += [settings.model.endpoint.rstrip("/"), scheduler.account_discovery, *scheduler.extra_args]
    return [value for value in (*values, *_lines(paths.scratch / KEY_FILE)) if len(value) >= 8]


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace").splitlines()
    return []
