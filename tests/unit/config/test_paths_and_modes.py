import os
from pathlib import Path

import pytest

from ofa.checks.registry import check_names
from ofa.cli.chat import MODES
from ofa.common.cores import polite_cores, usable_cores
from ofa.common.errors import ConfigError
from ofa.config.modes import load_mode, read_layered_text
from ofa.config.paths import Paths, within

SOURCE = Path(__file__).parents[3]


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


@pytest.mark.parametrize("name", MODES.values())
def test_each_mode_flag_has_its_file(name):
    mode = load_mode(name, [SOURCE], check_names())
    assert mode.prompt and mode.collections


def test_a_site_adds_and_replaces_modes_and_texts(tmp_path):
    modes = tmp_path / "prompts/modes"
    modes.mkdir(parents=True)
    (modes / "hpc.toml").write_text('prompt = "Ours."')
    (modes / "chemistry.toml").write_text('colections = ["x"]')
    (tmp_path / "AGENTS.md").write_text("Our rules.\n")
    layers = [SOURCE, tmp_path]
    assert load_mode("hpc", layers, check_names())[:3] == ("hpc", "Ours.", ())
    assert read_layered_text("AGENTS.md", layers) == "Our rules."
    with pytest.raises(ConfigError, match="Did you mean collections"):
        load_mode("chemistry", layers, check_names())
    with pytest.raises(ConfigError, match=r"Choose from: .*chemistry, code"):
        load_mode("../hpc", layers, check_names())


def test_threads_follow_affinity_and_slurm_and_spare_a_login_node(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    assert usable_cores({"SLURM_CPUS_ON_NODE": "24"}) == 24
    assert usable_cores({"SLURM_CPUS_ON_NODE": "128"}) == 64
    assert polite_cores({}) == 4
    assert polite_cores({"SLURMD_NODENAME": "node1"}) == 64
