"""The work of a conversation: what the model does in each turn, and how to see that it was done."""

from typing import NamedTuple

SOURCE = "solver.txt"
ECHO = "Show me all."
_FILLER = "".join(f"line {number} of the solver\n" for number in range(12_000))


class Part(NamedTuple):
    name: str  # such as A1
    token: str  # tells this run's jobs from earlier runs'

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

    def landmarks(self):
        """What the screen shows as the turn goes on."""
        name = self.name
        return [
            f"Do {name}",
            f"write {name}",
            f"Wrote {name}",
            f">>{name}.log",
            *[self.job] * 2,  # a submission has the most steps to fall between
            f"preference: results of {name}",
            f"{name} is finished",
        ]

    def effects(self, user):
        """Whether each call's is there."""
        return {
            "write": text_of(user.project / f"{self.name}.txt") == self.notes,
            "edit": f"{self.name} is shut" in user.read(SOURCE),
            "command": "ran" in text_of(user.project / f"{self.name}.log"),
            "job": "computed" in text_of(user.project / f"{self.name}.out"),
            "memory": self.preference in text_of(user.home / ".config/ofa/memory/prefs.txt"),
        }


def text_of(path):
    return path.read_text() if path.exists() else ""


def source_text(parts):
    return "".join(f"{part.name} is open\n" for part in parts) + _FILLER


def set_up(user, parts):
    user.write(SOURCE, source_text(parts))
    user.write("job.sh", "#!/bin/bash\nsleep 0.5\nsqueue -h -j $SLURM_JOB_ID >/dev/null\necho computed\n")
    turns = {part.question: part.steps() for part in parts}
    user.script_model(turns={**turns, ECHO: [{"echo": True}]}, tokens=1 << 17)
