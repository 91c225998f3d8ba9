"""srun --multi-prog. slurmstepd would run the file's programs unconfined, so Slurm never hears of the option.

The caller reads the file. Each task gets the same command, which picks its own program inside the workbench.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ofa.common.errors import SlurmError

_MAX_FILE_CHARS = 60_000  # Slurm's own limit
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_PIECE = re.compile(r"'(?P<quoted>[^']*)'|\\(?P<escaped>.?)|%(?P<letter>.?)|(?P<space>\s+)|(?P<plain>[^\s\\%']+)|'")
_ANY_RANK = 10**9
# Each argument is a rule, since Linux limits the size of one argument. With -p, this bash does not read BASH_ENV.
_CHOOSE = 'for _rule; do eval "$_rule"; done; echo "No executable program specified for this task" >&2; exit 1'


class _Line(NamedTuple):
    ranges: list[tuple[int, int]]  # the first and the last rank of each; none for *
    words: list[str]  # quoted for the shell


def multi_prog_command(name: str, text: str, arguments: Sequence[str], tasks: int | None) -> tuple[list[str], int]:
    """Return the command for every task, and the number of tasks, which the file sets if `tasks` is None."""
    if len(text) > _MAX_FILE_CHARS:
        raise SlurmError(f"Multi_prog config file {name} is too large")
    lines = list(_lines(name, text))
    if any(not line.ranges for line in lines[:-1]):
        raise SlurmError("Task range specification with asterisk must be last")
    ranges = sorted(each for line in lines for each in line.ranges)
    highest = max((last for _, last in ranges), default=0)
    if tasks is not None and highest >= tasks:
        raise SlurmError(f"Invalid task id, {highest} >= ntasks")
    tasks = tasks or highest + 1
    has_default = bool(lines) and not lines[-1].ranges
    expected = 0
    for first, last in [*ranges, (tasks, tasks)]:
        if first < expected:
            raise SlurmError(f"Duplicate record for task {first}")
        if first > expected and not has_default:
            raise SlurmError(f"Configuration file {name} invalid, no record for task id {expected}")
        expected = last + 1
    rules = ["_t=$SLURM_PROCID", f"_more=({shlex.join(arguments)})", *map(_rule, lines)]
    return ["/bin/bash", "-p", "-c", _CHOOSE, "srun", *rules], tasks


def _rule(line: _Line) -> str:
    """Return shell text that runs the line's program if it is for rank $_t, with the rank's offset in $_o."""
    tests, passed = [], 0
    for first, last in line.ranges or [(0, _ANY_RANK)]:
        tests.append(f"(_t>={first}&&_t<={last}&&(_o=_t+{passed - first},1))")
        passed += last - first + 1
    return f'if (({"||".join(tests)})); then exec -- {" ".join(line.words)} "${{_more[@]}}"; fi'


def _lines(name: str, text: str) -> Iterator[_Line]:
    for number, line in enumerate(text.replace("\\\n", "").split("\n"), start=1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            ranks, command = line.split(None, 1)
            yield _Line([] if ranks == "*" else [_range(each) for each in ranks.split(",")], _words(command))
        except ValueError:
            raise SlurmError(f"Line {number} of configuration file {name} invalid") from None


def _range(text: str) -> tuple[int, int]:
    match = _RANGE.fullmatch(text)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise ValueError(text)
    return int(match[1]), int(match[2] or match[1])


def _words(command: str) -> list[str]:
    """Split a command as slurmstepd does: only single quotes and backslashes quote, and %t and %o are numbers."""
    words = [""]
    for piece in _PIECE.finditer(command):
        if piece.lastgroup is None:  # a quote that is not closed
            raise ValueError(command)
        if piece.lastgroup == "space":
            words.append("")
        elif piece.lastgroup == "letter":
            words[-1] += {"t": '"$_t"', "o": '"$_o"'}.get(piece["letter"], "''")
        else:
            words[-1] += shlex.quote(piece[piece.lastgroup])
    return [word for word in words if word]
