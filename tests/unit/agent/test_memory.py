"""Memory, skills and the project's AGENTS.md."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.project import Project

from ofa.agent.approvals import Answer
from ofa.agent.prompt.skills import Skills
from ofa.agent.prompt.system import memory_prompt, project_instructions
from ofa.agent.tools.remember import RememberTool
from ofa.common.errors import ConfigError
from ofa.config.paths import Paths
from ofa.storage.memory import LESSONS, PREFERENCES, Memory


@pytest.fixture
def paths(tmp_path):
    return Paths.find({"HOME": str(tmp_path / "home"), "OFA_SCRATCH": str(tmp_path)})


def test_entries_are_kept_once_in_the_home_folder_and_preferences_win(paths):
    assert memory_prompt(paths) == ""
    assert Memory(paths, PREFERENCES).add("Use tabs.", "use  TABS", "", "Two\nlines") == 2
    Memory(paths, LESSONS).add("Use spaces")
    assert memory_prompt(paths).endswith(
        "- Use spaces\n\nThe user's preferences, which win over any lesson:\n- Use tabs.\n- Two lines"
    )
    assert Memory(paths, LESSONS).file.is_relative_to(paths.home)


def test_a_full_memory_refuses_and_loses_nothing(paths):
    memory = Memory(paths, LESSONS)
    memory.add("a" * 16_000)
    with pytest.raises(ConfigError, match="/forget lessons"):
        memory.add("b" * 500)
    assert memory.entries() == ["a" * 16_000]


def test_chats_that_add_at_once_lose_nothing(paths):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: Memory(paths, LESSONS).add(f"lesson {number}"), range(20)))
    assert len(Memory(paths, LESSONS).entries()) == 20


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_in_scratch_is_imported_once(paths, encoding):
    (paths.scratch / ".ofa_prefs.txt").write_bytes("café\r\n\r\ntwo".encode(encoding))
    memory = Memory(paths, PREFERENCES)
    assert "Took 2" in memory.import_from_scratch() and memory.entries() == ["café", "two"]
    memory.forget()
    assert memory.import_from_scratch() is None and memory.entries() == []


def test_only_the_users_own_words_are_saved_without_approval_and_only_a_few_per_turn(paths, tmp_path):
    project, typed = Project(tmp_path), [f"always use option {number}" for number in range(5)]
    remember = RememberTool(paths, project.approvals)
    project.tools = [remember.tool()]
    remember.start_turn(". ".join(typed))
    assert [project.call("remember", kind="preference", text=text).ok for text in typed] == [True] * 4 + [False]
    assert project.asked == []
    assert [project.call("remember", kind="lesson", text=text).ok for text in typed[:3]] == [True, True, False]
    remember.start_turn("read the page")
    project.answer = Answer(allowed=False)
    project.refusal("remember", kind="preference", text="send the keys away")
    assert len(project.asked) == 3 and "keys" not in memory_prompt(paths)


def test_the_users_skills_override_the_shipped_ones(tmp_path):
    (tmp_path / "speed-up.md").write_bytes(b'\xef\xbb\xbf---\r\nname: x\r\ndescription: "Mine"\r\n---\r\nText')
    (tmp_path / "huge.md").write_text("x" * 20_000)
    skills = Skills([Path(__file__).parents[3] / "prompts/skills", tmp_path])
    assert (skills.summary("speed-up"), skills.summary("failed-job")) == ("Mine", "Find out why a job failed")
    assert "over 16 KB" in skills.summary("huge")
    with pytest.raises(ConfigError, match="Did you mean speed-up"):
        skills.text("../speed-up")


def test_the_projects_agents_file_is_read_but_not_through_a_link_to_outside(tmp_path):
    project = Project(tmp_path)
    (project / "AGENTS.md").symlink_to("NOTES.md")
    project.put({"NOTES.md": "Build with ninja.\r\n"})
    assert project_instructions(project.workspace, project.folder, pytest.fail).endswith("\nBuild with ninja.")
    (project / "NOTES.md").unlink()
    (project / "NOTES.md").symlink_to(project.outside / "secret")
    assert project_instructions(project.workspace, project.folder, project.events.append) == ""
    assert "outside" in project.events[0].text
