"""python: a few lines of Python, which a small model cannot quote for a shell."""

from __future__ import annotations

import shlex

from ofa.agent.tools.base import Arguments, Outcome, Tool


class PythonArguments(Arguments):
    code: str


def python_tool(bash: Tool) -> Tool:
    def run(arguments: PythonArguments) -> Outcome:
        return bash.run({"command": f"python3 -c {shlex.quote(arguments.code)}"})

    return Tool("python", "Run Python code.", PythonArguments, run)
