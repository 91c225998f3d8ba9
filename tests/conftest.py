import fcntl

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """The wait for the lock comes before a test's timeout starts."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        try:
            return (yield)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a process that a test forked may still hold the file


@pytest.fixture
def oldest_ollama(tmp_path_factory, monkeypatch):
    """The file in which an image records its Ollama's version."""
    folder = tmp_path_factory.mktemp("ollama")
    monkeypatch.setattr("ofa.model.ollama.server.OLLAMA", folder / "bin/ollama")
    (folder / "VERSION").write_text("0.24.0\n")
    return folder / "VERSION"
