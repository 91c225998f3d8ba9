"""Workloads that refresh an index which exists already."""

import re

from support.faults.terminal_session import TerminalSession

_ROUNDS = 4  # for a fault that has had no target yet


class SharedIndex:
    command = "ofa index --config c.toml"

    def __init__(self, run):
        self.run = run
        self._refreshes = []

    def prepare(self):
        user = self.run.user
        user.environment["OFA_VECTORDB"] = str(user.home / "scratch/index")
        user.write("c.toml", '[[collections.lab.sources]]\npath = "docs"\n')
        user.write("docs/cryostat.md", "# Cryostat\nThe Zeta cryostat is refilled with helium on Tuesdays.\n")
        user.output(self.command)

    def trigger_texts(self):
        return ["", "reading", "embedding", "embedding"]

    def work(self):
        for number in range(_ROUNDS):
            self.run.between_sessions()
            if number and self.run.is_injected():
                return
            runs = "".join(f"# Run {number}.{step}\nThe solver converged slowly.\n" for step in range(30))
            self.run.user.write(f"docs/{number}.md", f"# Laser\nThe Omega laser needs amber goggles.\n{runs}")
            self._refreshes.append(TerminalSession(self.run, self.command))
            self._refreshes[-1].finish()
            self.run.after_turn()

    def check(self):
        user = self.run.user
        found = user.run("ofa search Zeta cryostat")
        self.run.other_output.append(found.stderr)
        if "Tuesdays" not in found.stdout and not self.run.purges:
            yield f"index: the last good one does not answer: {found!r}"
        if found.status and not re.search("--forget-private|--clear", found.stderr):
            yield f"message: a damaged index is not explained: {found!r}"
        again = user.run(self.command)
        context = user.run("ofa search Zeta cryostat and Omega laser").stdout
        if again.status or "Tuesdays" not in context or "amber goggles" not in context:
            yield f"index: the next refresh does not make it whole: {again!r}"

    def completed_all_work(self):
        return all("passages from" in refresh.screen_text for refresh in self._refreshes)


class PrivateIndex(SharedIndex):
    command = "ofa --add-private docs"
