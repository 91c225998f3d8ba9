import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def oldest_ollama(tmp_path_factory, monkeypatch):
    """The file in which an image records its Ollama's version."""
    folder = tmp_path_factory.mktemp("ollama")
    monkeypatch.setattr("ofa.model.server.OLLAMA", folder / "bin/ollama")
    (folder / "VERSION").write_text("0.24.0\n")
    return folder / "VERSION"
