"""What a case is, and the inputs that cases share. All are real files that ofa was not tuned to."""

import subprocess
import time
from collections.abc import Callable
from itertools import cycle, islice
from typing import NamedTuple

from support.site import BUILD, SOURCE

SITE_PACKAGES = BUILD / "cache/export/lib/python3.12/site-packages"
END_MARKER = "That-is-all."


class Case(NamedTuple):
    interface: str
    label: str
    sizes: tuple[int, ...]  # small, large, and ten times that
    prepare: Callable  # given a new user and a size, it returns a trial, which returns seconds


CASES = []


def case(interface, label, *sizes):
    return lambda prepare: CASES.append(Case(interface, label, sizes or (1,), prepare))


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def command(user, command_line, expected="", **options):
    """Return a trial that runs the command to its end, and checks its output to prove that it did the work."""

    def run():
        ended = subprocess.run(user._command(command_line, {}), cwd=user.project, capture_output=True, **options)
        assert ended.returncode == 0 and expected.encode() in ended.stdout + ended.stderr, str(ended)[-1500:]

    options.setdefault("input", b"")
    return lambda: timed(run)


def _repeated(paths, kilobytes):
    return "".join(islice(cycle("\n".join(path.read_text() for path in sorted(paths))), kilobytes * 1000))


def markdown(kilobytes):
    """Return whole blocks of ofa's manual: prose, tables and listings."""
    text = _repeated(SOURCE.glob("docs/*.md"), kilobytes).rpartition("\n\n")[0]
    return text + "\n```" * (text.count("```") % 2)


def source_code(kilobytes):
    return _repeated(SITE_PACKAGES.glob("sympy/core/*.py"), kilobytes)


def script(user, *steps):
    """Script the model, with a context window that nothing here fills."""
    user.script_model(*steps, window=10**9, tokens=10**7)
    user.environment["OFA_NUM_CTX"] = 10**7


def source_tree(user, files):
    """Fill the project with that many files of 2 KB, 100 to a folder."""
    code = source_code(200)
    for number in range(files):
        start = number % 100 * 2000
        user.write(f"part{number // 100}/unit{number % 100}.py", code[start : start + 2000])
