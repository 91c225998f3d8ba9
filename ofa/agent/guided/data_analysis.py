"""Answering a question from a data file, or deriving a new file from it. The model writes only a function."""

from __future__ import annotations

import ast
import re
import shlex

from ofa.agent.guided import tables
from ofa.agent.guided.turn import GiveUpError, Steps, Turn, fenced, truncate_middle
from ofa.agent.workspace.excerpts import typical_lines
from ofa.config.paths import IMAGE_ROOT

_MAX_ATTEMPTS = 3
_SAMPLED_ROWS, _SAMPLE_CHARS = 3, 1200
_TYPE_DESCRIPTIONS = {
    "rows": "a list of dicts, one for each row",
    "values": "a list of numbers",
    "lines": "a list of strings",
}


def compute_from_data(turn: Turn, source: str, output: str = "") -> Steps[str]:
    """Have the model write a function of the data in `source`, run it, and return the text for the user.

    With `output`, the result is written to that file.
    """
    table = tables.load(source, turn.read_text(source, whole=False) or "")
    sample = table.content
    if table.name != "data":
        shown = typical_lines(sample) if table.name == "lines" else sample[:_SAMPLED_ROWS]
        sample = "".join(["[\n", *(f"    {item!r},\n" for item in shown), "    ...\n]"])
    description = f"The data is already loaded into `{table.name}`, {_TYPE_DESCRIPTIONS.get(table.name, 'from JSON')}"
    # Hide the files' names, since a model that sees them opens the files itself.
    request = turn.request_text.replace(source, f"`{table.name}`")
    if output:
        request = re.sub(rf"(?:an? (?:new )?file )?(?:called |named )?`?{re.escape(output)}`?", "the result", request)
    instruction = (
        f"Write a Python function `answer({table.name})` that returns the result. It reads and writes no file, "
        "and uses only the standard library. Reply with the function alone, in one code block."
    )
    parts = [
        fenced(f"{table.name} = {str(sample)[:_SAMPLE_CHARS]}", description),
        f"The request: {request}",
        instruction,
    ]
    program = shlex.join([f"{IMAGE_ROOT}/python/bin/python3", "-Im", tables.__name__, *filter(None, [source, output])])
    error, tried = "The model wrote no function.", {""}
    for attempt in range(_MAX_ATTEMPTS):
        code = _keep_definitions((yield from turn.ask_for_code(parts, attempt)))
        if code not in tried:
            tried.add(code)
            ok, printed = yield from turn.run_shell(f"{program} <<'END OF CODE'\n{code}\nEND OF CODE")
            if ok:
                if not output:
                    return truncate_middle(printed)
                head = "\n".join(printed.strip().split("\n")[: _SAMPLED_ROWS + 1])
                return fenced(head, f"I wrote {output}" + (", which starts" if head != printed.strip() else ""))
            error = printed.strip().rpartition("\n")[2]
    raise GiveUpError(f"I could not work that out from {source}. {error}")


def _keep_definitions(code: str) -> str:
    """Return the code's imports and functions, or "" if they are unusable.

    A small model adds an example call, whose made-up data would be printed as well.
    """
    try:
        body = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError):
        return ""
    kept = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef)]
    functions = [node for node in kept if isinstance(node, ast.FunctionDef)]
    if functions and all(function.name != "answer" for function in functions):
        functions[-1].name = "answer"
    text = "\n".join(map(ast.unparse, kept))
    return text if functions and "END OF CODE" not in text and "open(" not in text else ""
