import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from ofa.sandbox.shield import start_shielded

REAL_PYTHON = sys.executable
# Like Apptainer, it gives the signals their default action again.
PROGRAM = """
import os, signal, sys
for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
opened = [os.path.exists(f"/proc/self/fd/{number}") for number in sys.argv[1:]]
print(os.getcwd(), os.getsid(0) == os.getpid(), signal.pthread_sigmask(0, []), *opened)
sys.exit(3)
"""
# Stands in for `python -I -m MODULE` with an install's Python, since the tests' own may not have ofa installed.
PYTHON = f"""#!{sys.executable} -I
import runpy, sys
sys.path.insert(0, {str(Path(__file__).parents[3])!r})
del sys.argv[:3]
runpy.run_module(sys.argv[0], run_name="__main__")
"""
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture(params=[1, 2], ids=["by fork", "by interpreter"], autouse=True)
def thread_count(request, monkeypatch, tmp_path):
    (tmp_path / "python").write_text(PYTHON)
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setattr(threading, "active_count", lambda: request.param)
    monkeypatch.setattr(os, "fork", os.fork if request.param == 1 else None)


def run(tmp_path, argv, pass_fds=()):
    with open(os.devnull) as stdin, (tmp_path / "output").open("w") as output:
        process = start_shielded(argv, (stdin.fileno(), output.fileno(), output.fileno()), {"A": "1"}, pass_fds)
    return process.wait(20), (tmp_path / "output").read_text()


def test_the_program_outlives_a_jobs_signals_and_inherits_only_the_given_descriptors(tmp_path):
    with open(os.devnull) as passed, open(os.devnull) as other:
        os.set_inheritable(other.fileno(), True)
        argv = [REAL_PYTHON, "-c", PROGRAM, str(passed.fileno()), str(other.fileno())]
        assert run(tmp_path, argv, [passed.fileno()]) == (3, "/ True set() True False\n")
    assert signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_the_program_gets_exactly_the_given_environment(tmp_path):
    assert run(tmp_path, ["/usr/bin/env"]) == (0, "A=1\n")


def test_a_missing_program_is_named(tmp_path):
    assert run(tmp_path, ["/absent"]) == (126, "/absent: No such file or directory\n")


def test_a_program_that_hangs_can_be_killed():
    process = start_shielded(["/bin/sleep", "60"], (0, 1, 2), {}, ())
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.05)
    process.kill()
    assert process.wait() == -signal.SIGKILL
