import logging
import os
import time

import pytest

from ofa.common import log
from ofa.common.errors import ConfigError, exit_status, suppress
from ofa.common.ipc import in_background

logger = logging.getLogger("ofa.example")


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Start the log, and return a function that reads it."""

    def start(debug=""):
        monkeypatch.setenv("OFA_DEBUG", debug)
        log.start_file_log(tmp_path, "a test")
        return lambda: log.log_path(tmp_path).read_text().splitlines()[1:]

    return start


@pytest.mark.parametrize(("debug", "count"), [("", 0), ("0", 0), ("1", 1)])
def test_a_suppressed_exception_is_logged_when_debugging(start, debug, count):
    lines = start(debug)
    with suppress(OSError):
        os.stat("/nowhere/secret-name")
    assert len(lines()) == count
    assert all("FileNotFoundError (No such file" in line and __name__ in line for line in lines())
    assert "secret-name" not in "".join(lines())


def test_a_failure_is_logged_without_the_users_text(start, capsys):
    lines = start()

    def fail():
        raise ConfigError("'my question' is left over.")

    assert exit_status(fail) == 1 and "my question" in capsys.readouterr().err
    (line,) = lines()
    assert "ERROR" in line and "ConfigError at" in line and "my question" not in line


def test_a_record_is_one_line_and_holds_no_password_from_a_url(start):
    lines = start()
    logger.info("GET %s", "https://me:hunter2@example.org/v1?key=sesame\n2027-01-01 1 ERROR forged\x1b[2J")
    (line,) = lines()
    assert "example.org/v1" in line and not any(part in line for part in ("hunter2", "sesame", "\x1b"))


@pytest.mark.parametrize("url", ["https://me:hun/ter2@example.org/v1", "https://example.org/v1#token=hunter2"])
def test_an_unusual_url_loses_its_secret_too(url):
    masked = log.without_url_secrets(url)
    assert "example.org/v1" in masked and "ter2" not in masked


def test_a_thread_that_crashes_is_logged(start):
    lines = start()
    in_background(lambda: 1 / 0).join()
    assert "CRITICAL" in lines()[0] and "ZeroDivisionError" in lines()[0]


def test_the_log_is_private_and_bounded(start, tmp_path, monkeypatch):
    (old := tmp_path / "2020-01-01-login1.log").touch()
    os.utime(old, (0, time.time() - 8 * 86400))
    start()
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600]
    monkeypatch.setattr(log, "MAX_BYTES", 1000)
    logger.info("x" * 1000)
    assert start()() == [] and len(list(tmp_path.iterdir())) == 2


def test_a_full_disk_disturbs_nothing(capsys):
    with suppress(OSError), open("/dev/full", "w") as full:
        log.start_stream_log(full, "a test")
        logger.warning("lost")
    assert capsys.readouterr() == ("", "")
