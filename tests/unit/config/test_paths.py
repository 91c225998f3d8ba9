from pathlib import Path

import pytest

from ofa.common.errors import ConfigError
from ofa.config.paths import Paths, user_name, within


def test_paths_follow_the_root_with_links_resolved(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    paths = Paths.find({"HOME": str(tmp_path), "OFA_ROOT": str(tmp_path / "link"), "OFA_VECTORDB": "/index"})
    assert (paths.image, paths.models) == (tmp_path / "real/ofa.sif", tmp_path / "real/models")
    assert (paths.vectordb, paths.user_config) == (Path("/index"), tmp_path / ".config/ofa")


def test_paths_survive_the_trip_through_an_environment(tmp_path):
    (tmp_path / "other.toml").touch()
    names = ("HOME", "OFA_ROOT", "OFA_IMAGE", "OFA_SCRATCH", "OLLAMA_MODELS", "XDG_CONFIG_HOME")
    environ = {name: str(tmp_path / name) for name in names}
    paths = Paths.find({**environ, "OFA_SITE_TOML": str(tmp_path / "other.toml")})
    assert Paths.find(paths.as_environment()) == paths


def test_within_compares_whole_names():
    assert within(Path("/a/b"), Path("/a")) and within(Path("/a"), Path("/a"))
    assert not within(Path("/ab"), Path("/a")) and not within(Path("/"), Path("/a"))


def test_the_state_folder_is_made_private(tmp_path):
    paths = Paths.find({"OFA_SCRATCH": str(tmp_path)})
    paths.state.mkdir(mode=0o755)
    assert paths.state_folder("a", "b").is_dir()
    assert paths.state.stat().st_mode & 0o777 == 0o700


def test_a_link_or_a_file_in_place_of_the_state_is_refused(tmp_path):
    (tmp_path / ".ofa").symlink_to(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="is a link"):
        Paths.find({"OFA_SCRATCH": str(tmp_path)}).state_folder()
    with pytest.raises(ConfigError, match="Set OFA_SCRATCH"):
        Paths.find({"OFA_SCRATCH": str(tmp_path / "file")}).state_folder()


def test_the_private_index_is_recognised_without_its_lock(tmp_path):
    paths = Paths.find({"HOME": str(tmp_path), "OFA_SCRATCH": str(tmp_path / "scratch")})
    (paths.private_store() / "notes").mkdir()
    assert paths.private_store() == paths.private_vectordb


@pytest.mark.parametrize(
    ("setting", "variables", "expected"),
    [
        ('"{top}/$USER"', {}, user_name()),
        ('"${{FAST}}/ofa"', {"FAST": ""}, "ofa"),
        ('"{top}/$USER"', {"OFA_SCRATCH": "mine"}, "mine"),
        ('"{top}/$UNSET"', {}, None),
        ('"{top}/missing/$USER"', {}, None),
        ("[1", {}, None),
        ("1", {}, None),
    ],
)
def test_scratch_is_the_users_choice_or_the_sites_where_they_have_it(tmp_path, setting, variables, expected):
    (tmp_path / "site.toml").write_text(f"[site]\nscratch = {setting.format(top=tmp_path)}\n")
    environ = {name: str(tmp_path / value) for name, value in {"HOME": "home", "OFA_ROOT": "", **variables}.items()}
    usual = Paths.find({"HOME": environ["HOME"]}).scratch
    assert Paths.find(environ).scratch == (tmp_path / expected if expected else usual)
