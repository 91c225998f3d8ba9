"""A server's key, port and tunnel."""

import socket

import pytest

from ofa.cli import chat
from ofa.cli.main import parse
from ofa.common.errors import ConfigError
from ofa.config.paths import user_name
from ofa.listener.ports import open_port, read_or_make_key, tunnel_command


def test_a_key_is_made_once_and_for_its_owner_alone(tmp_path):
    key = read_or_make_key(tmp_path / "key")
    assert len(key) > 40 and read_or_make_key(tmp_path / "key") == key != read_or_make_key(tmp_path / "other")
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600] * 2


@pytest.mark.parametrize(
    ("content", "mode", "advice"),
    [("a-long-enough-key", 0o640, "chmod 600"), ("", 0o600, "8 or more"), ("two words in it", 0o600, "no spaces")],
)
def test_an_exposed_or_malformed_key_is_refused(tmp_path, content, mode, advice):
    (tmp_path / "key").write_text(content)
    (tmp_path / "key").chmod(mode)
    with pytest.raises(ConfigError, match=advice):
        read_or_make_key(tmp_path / "key")


def test_the_port_is_stable_and_moves_unless_it_was_asked_for():
    with open_port(None, None, "--") as first, open_port(None, None, "--") as second:
        usual = first.getsockname()
        assert usual[0] == "127.0.0.1" and second.getsockname() != usual
        with pytest.raises(ConfigError, match="another with --port"):
            open_port(None, usual[1], "--")
    with open_port(None, None, "--") as again:
        assert again.getsockname() == usual


@pytest.mark.parametrize(
    ("login_host", "in_job", "route"),
    [
        ("", False, "{0}@node7"),
        ("node7.example.org", False, "{0}@node7.example.org"),
        ("login.example.org", False, "-J {0}@login.example.org {0}@node7"),
        ("", True, "-J {0}@login2 {0}@node7"),
    ],
)
def test_the_tunnel_ends_on_this_very_machine(monkeypatch, login_host, in_job, route):
    monkeypatch.setattr(socket, "gethostname", lambda: "node7")
    monkeypatch.setattr("os.environ", {"SLURMD_NODENAME": "node7", "SLURM_SUBMIT_HOST": "login2"} if in_job else {})
    with open_port(None, None, "--") as listener:
        forward = f"8000:127.0.0.1:{listener.getsockname()[1]}"
        assert tunnel_command(listener, login_host, 8000) == f"ssh -N -L {forward} {route.format(user_name())}"


@pytest.mark.parametrize("argv", [["--serve-port", "8000"], ["--serve", "a question"]])
def test_flags_that_would_be_ignored_are_refused(argv):
    with pytest.raises(ConfigError, match="--serve"):
        chat.make_request(parse(argv)[1])
