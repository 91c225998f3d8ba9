"""The work of a conversation: what the model does in each turn, and how to see that it was done."""

from typing import NamedTuple

SOURCE = "solver.txt"
ECHO = "Show me all."
_FILLER = "".join(f"line {number} of the solver\n" for number in range(12_000))


class WorkItem(NamedTuple):
    """One turn's work: a write, an edit, a command, a job and a memory entry."""

    name: str  # such as A1
    token: str  # distinguishes this run's jobs from those of earlier runs

    job = property(lambda self: f"{self.token}-{self.name}")
    preference = property(lambda self: f"results of {self.name} go in tables")
    question = property(lambda self: f"Do {self.name}. Remember that {self.preference}.")
    reply = property(lambda self: f"That is all of it, and {self.name} is finished.")
    notes = property(lambda self: f"{self.name}," * 3000)

    def calls(self):
        name = self.name
        wait = "--wait " * name.endswith("3")
        return {
            "write": ["write", {"path": f"{name}.txt", "content": self.notes}],
            "edit": ["edit", {"path": SOURCE, "old": f"{name} is open", "new": f"{name} is shut"}],
            "command": ["bash", {"command": f"sleep 0.2; mktemp && echo ran >>{name}.log"}],
            "job": ["bash", {"command": f"sbatch {wait}-J {self.job} -o {name}.out job.sh"}],
            "memory": ["remember", {"kind": "preference", "text": self.preference}],
        }

    def steps(self):
        write, edit, *others = self.calls().values()
        steps = [{"calls": calls} for calls in ([write, edit], *([call] for call in others))]
        return [{**step, "text": "Next I do this.", "pause": 0.01} for step in steps] + [
            {"text": self.reply, "pause": 0.02}
        ]

    def trigger_texts(self):
        """Return the texts that the screen shows as the turn proceeds."""
        name = self.name
        return [
            f"Do {name}",
            f"write {name}",
            f"Wrote {name}",
            f">>{name}.log",
            *[self.job] * 2,  # twice as likely, since a submission has the most steps
            f"preference: results of {name}",
            f"{name} is finished",
        ]

    def effects(self, user):
        """Return whether each call's effect is present."""
        return {
            "write": read_if_exists(user.project / f"{self.name}.txt") == self.notes,
            "edit": f"{self.name} is shut" in user.read(SOURCE),
            "command": "ran" in read_if_exists(user.project / f"{self.name}.log"),
            "job": "computed" in read_if_exists(user.project / f"{self.name}.out"),
            "memory": self.preference in read_if_exists(user.home / ".config/ofa/memory/prefs.txt"),
        }


def read_if_exists(path):
    return path.read_text() if path.exists() else ""


def source_text(items):
    return "".join(f"{item.name} is open\n" for item in items) + _FILLER


def set_up(user, items):
    user.write(SOURCE, source_text(items))
    user.write("job.sh", "#!/bin/bash\nsleep 0.5\nsqueue -h -j $SLURM_JOB_ID >/dev/null\necho computed\n")
    turns = {item.question: item.steps() for item in items}
    user.script_model(turns={**turns, ECHO: [{"echo": True}]}, tokens=1 << 17)
