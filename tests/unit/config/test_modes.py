"""The shipped modes, shares of the budget, and saving into a folder."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from support.project import Project

from ofa.agent.tools.base import ToolError
from ofa.agent.workspace.saving import save_files
from ofa.checks.registry import check_names
from ofa.cli.chat import MODES
from ofa.cli.main import parse
from ofa.common.errors import ConfigError
from ofa.config.collections import load_collections
from ofa.config.modes import load_mode, mode_files, read_layered_text
from ofa.knowledge.search.packing import _within_shares

SOURCE = Path(__file__).parents[3]


def test_each_shipped_mode_has_a_flag_and_a_pinned_source_for_each_redistributable_collection(tmp_path):
    assert {parse([f"--{flag}"])[1].mode for flag in MODES} == mode_files([SOURCE]).keys()
    shipped = load_collections(SOURCE / "collections.toml", tmp_path)
    used = {name for mode in MODES.values() for name, _ in load_mode(mode, [SOURCE], check_names()).collections}
    assert used - shipped.sources.keys() == {"vasp_src"}
    assert {len(source.rev) for source in shipped.all_sources() if source.git} == {40}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('checks = ["jobs"]', "Did you mean job"),
        ('tools = ["circuits"]', "Did you mean circuit"),
        ('collections = ["a"]\nshares = { b = 0.5 }', "unknown key shares.b"),
        ('collections = ["a"]\nshares = { a = 30 }', "at most 1"),
    ],
)
def test_a_bad_mode_file_is_explained(tmp_path, text, cause):
    (tmp_path / "prompts/modes").mkdir(parents=True)
    (tmp_path / "prompts/modes/own.toml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        load_mode("own", [tmp_path], check_names())


def test_a_collection_that_has_had_its_share_goes_last():
    homes = ["minor", "minor", "minor", "main", "main"]
    stored = SimpleNamespace(passage=SimpleNamespace(text="x" * 100))
    ranked = [SimpleNamespace(number=number, stored=stored) for number in range(len(homes))]
    ordered = _within_shares(ranked, SimpleNamespace(collection_of=homes.__getitem__), 500, {"minor": 0.3, "main": 1})
    assert [each.number for each in ordered] == [0, 3, 4, 1, 2]


@pytest.mark.parametrize("name", ["../beside", "link/file", "dangling", "old", "old/below"])
def test_saving_stays_in_its_folder_and_replaces_nothing(tmp_path, name):
    project = Project(tmp_path)
    project.put({"out/old": "mine", "other/keep": ""})
    (project / "out/link").symlink_to("../other")
    (project / "out/dangling").symlink_to("../other/new")
    before = sorted(project.folder.rglob("*"))
    with pytest.raises(ToolError, match="Nothing was saved"):
        save_files({"first": "", name: "theirs"}, "out", project.workspace, project.undo)
    assert sorted(project.folder.rglob("*")) == before and (project / "out/old").read_text() == "mine"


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
