"""Two chats that edit the same file."""

import threading
import time

from support.project import Project


def test_an_edit_waits_for_another_chats_and_then_leaves_it_alone(tmp_path, monkeypatch):
    project, waiting, outcomes = Project(tmp_path), threading.Event(), []
    project.put({"a": "one two"})
    monkeypatch.setattr(time, "sleep", lambda _: waiting.set())
    edit = threading.Thread(target=lambda: outcomes.append(project.call("edit", path="a", old="one", new="1")))
    with project.workspace.lock_folder_of(project / "a"):
        edit.start()
        assert waiting.wait(60)
        project.put({"a": "one 2"})
    edit.join()
    assert "changed meanwhile" in outcomes[0].for_model and (project / "a").read_text() == "one 2"
