"""The agent's file tools on a real folder, with a user who answers as a test tells them to."""

from ofa.agent.approvals import Answer, Approvals
from ofa.agent.tools.edit import FileEditor
from ofa.agent.tools.read import FileReader
from ofa.agent.tools.search_files import FileSearcher
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.outputs import OutputStore
from ofa.agent.workspace.read_tracker import ReadTracker
from ofa.agent.workspace.undo import UndoClient
from ofa.config.settings import TrashSettings
from ofa.storage.trash.history import UndoHistory
from ofa.storage.trash.store import Trash


class Project:
    def __init__(self, top, **settings):
        self.folder, self.outside, self.data = top / "project", top / "project-other", top / "project/data"
        self.state = top / "state"
        for folder in (self.folder, self.outside, self.data, self.state):
            folder.mkdir()
        (self.outside / "secret").write_text("secret")
        self.asked, self.events = [], []
        self.while_asking = lambda: None
        self.answer = Answer(allowed=True)
        self.approvals = Approvals("ask", self._ask)
        self.workspace = Workspace({self.folder: True, self.data: False}, self.folder)
        self.outputs = OutputStore(self.state)
        self.read_tracker = ReadTracker()
        self.places = [self.state / "home", self.state / "scratch"]
        self.settings = TrashSettings(**settings)
        self.trash = Trash(self.places, "key", [self.folder], self.settings, [self.data])
        self.history = UndoHistory(self.trash, {}, self.state / "conversations")
        self.undo = UndoClient(self.workspace, self.history.call, lambda: "chat", self.events.append)
        self.tools = [
            FileReader(self.workspace, self.outputs, self.read_tracker).tool(),
            *FileEditor(self.workspace, self.read_tracker, self.undo, self.approvals).tools(),
            *FileSearcher(self.workspace, self.outputs).tools(),
        ]

    def _ask(self, request):
        self.asked.append(request)
        self.while_asking()
        return self.answer

    def __truediv__(self, name):
        return self.folder / name

    def put(self, files):
        for name, content in files.items():
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            (self / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def call(self, tool, **arguments):
        return next(candidate for candidate in self.tools if candidate.name == tool).run(arguments)

    def result(self, tool, **arguments):
        outcome = self.call(tool, **arguments)
        assert outcome.ok, outcome
        return outcome.for_model

    def refusal(self, tool, **arguments):
        outcome = self.call(tool, **arguments)
        assert not outcome.ok, outcome
        return outcome.for_model
