"""Answering from a data file, or deriving one: the model writes only a function of the data."""

from __future__ import annotations

import ast
import re
import shlex

from ofa.agent.guided import tables
from ofa.agent.guided.turn import GiveUpError, Steps, Turn, clipped, fenced
from ofa.agent.workspace.excerpts import typical_lines
from ofa.config.paths import IMAGE_ROOT

_ATTEMPTS = 3
_SAMPLED_ROWS, _SAMPLE_CHARS = 3, 1200
_KINDS = {"rows": "a list of dicts, one for each row", "values": "a list of numbers", "lines": "a list of strings"}


def compute(turn: Turn, source: str, output: str = "") -> Steps[str]:
    table = tables.load(source, turn.text_of(source, whole=False) or "")
    sample = table.content
    if table.name != "data":
        shown = typical_lines(sample) if table.name == "lines" else sample[:_SAMPLED_ROWS]
        sample = "".join(["[\n", *(f"    {each!r},\n" for each in shown), "    ...\n]"])
    about = f"The data is already loaded into `{table.name}`, {_KINDS.get(table.name, 'from JSON')}"
    # A model that reads the files' names opens them itself.
    request = turn.request.replace(source, f"`{table.name}`")
    if output:
        request = re.sub(rf"(?:an? (?:new )?file )?(?:called |named )?`?{re.escape(output)}`?", "the result", request)
    asked = (
        f"Write a Python function `answer({table.name})` that returns the result. It reads and writes no file, "
        "and uses only the standard library. Reply with the function alone, in one code block."
    )
    parts = [fenced(f"{table.name} = {str(sample)[:_SAMPLE_CHARS]}", about), f"The request: {request}", asked]
    program = shlex.join([f"{IMAGE_ROOT}/python/bin/python3", "-Im", tables.__name__, *filter(None, [source, output])])
    error, tried = "The model wrote no function.", {""}
    for attempt in range(_ATTEMPTS):
        code = _definitions((yield from turn.ask_for_code(parts, attempt)))
        if code not in tried:
            tried.add(code)
            ok, printed = yield from turn.run(f"{program} <<'END OF CODE'\n{code}\nEND OF CODE")
            if ok:
                start = "\n".join(printed.strip().split("\n")[: _SAMPLED_ROWS + 1])
                return (
                    fenced(start, f"I wrote {output}" + ", which starts" * (start != printed.strip()))
                    if output
                    else clipped(printed)
                )
            error = printed.strip().rpartition("\n")[2]
    raise GiveUpError(f"I could not work that out from {source}. {error}")


def _definitions(code: str) -> str:
    """Without the example that such a model adds, whose made-up data would be printed as well."""
    try:
        body = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError):
        return ""
    kept = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef)]
    functions = [node for node in kept if isinstance(node, ast.FunctionDef)]
    if functions and all(each.name != "answer" for each in functions):
        functions[-1].name = "answer"
    text = "\n".join(map(ast.unparse, kept))
    return text if functions and "END OF CODE" not in text and "open(" not in text else ""
