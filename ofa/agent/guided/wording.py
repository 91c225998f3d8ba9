"""What the wording of a request says about its files and values."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

_NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:[eEdD][-+]?\d+)?"
_FAULT = re.compile(
    r"\b(?:fail|crash|error|bug|broke|wrong|incorrect|fix|mend|repair|debug (?:it|this|my|\S+\.\w)"
    r"|correct (?:it|the|this)|segfault|sort (?:it|this) out|n[o']t (?:compile|build|work|run)|make it right"
    r"|should (?:print|give|return|output)|(?:get|make) (?:\S+ ){1,3}(?:to )?(?:build|compil|work|pass)|off.by.one"
    r"|(?:gives|prints|returns) \S+ (?:instead|but))"
    r"|[a-z]Error\b",
    re.IGNORECASE,
)
_GIVES_A_VALUE = re.compile(r"\b(?:set|change|raise|increase|lower|reduce|bump|drop|switch)\b[^.?!]* to \S*\d", re.I)
_OUTPUT_KINDS = re.compile(
    r"\.(?:py|sh|bash|c|cpp|h|f90|r|jl|m|gp|txt|csv|tsv|dat|json|ya?ml|toml|md|log|out|slurm|sbatch"
    r"|ini|cfg|nml|tex|in|\w+ignore)$"
    r"|^[^.]*$",
    re.IGNORECASE,
)
_PRODUCES = (
    r"\b(?:writ|creat|mak|generat|sav|put|stor|need|want|new|convert|translat|extract|merg|combin"
    r"|output|produc|export|record|concat|duplicat)"
)
_SUBSTITUTION = re.compile(
    r"\b(replace|rename)\b[^,;\n]*? [`'\"]?([^\s`'\"]+)[`'\"]? (?:with|to|by) [`'\"]?([^\s`'\"]+?)[`'\"]?"
    r"(?=[.,]?(?:\s+(?:in|everywhere|throughout|across)\b|\s*$)|[.,] )",
    re.IGNORECASE,
)


def words(text: str) -> set[str]:
    """With the parts of a name such as batch_size, and without the shortest."""
    return set(re.findall(r"[a-z]\w+", f"{text} {text.replace('_', ' ')}".lower())) - {"to", "in", "the", "of", "and"}


def numbers(text: str) -> set[float]:
    return {float(re.sub("[dD]", "e", each.replace(",", ""))) for each in re.findall(_NUMBER, text)}


def reports_a_fault(message: str) -> bool:
    return bool(_FAULT.search(message)) and not _GIVES_A_VALUE.search(message)


def states_a_change(message: str) -> bool:
    """As "tolerance -> 1e-8" and "it gives 45 instead of 55" do, with no verb that asks for one."""
    return reports_a_fault(message) or bool(re.search(r"(?:->|=>|\N{RIGHTWARDS ARROW}|, not|instead of) *\S", message))


def complains_of_output(message: str) -> bool:
    return bool(re.search(r"\b(?:prints?|result|output|answer|gives?|off.by.one)\b", message, re.IGNORECASE))


def expected_number(message: str) -> float | None:
    lead = r"should (?:print|be|give|output|return)|expect(?:ed)?|which is|answer(?: is)?|instead of"
    match = re.search(rf"\b(?:{lead}):? ({_NUMBER})(?![\d.]*\w| (?:to|times|lines))", message, re.IGNORECASE)
    return numbers(match[1]).pop() if match else None


def missing_value(message: str, old: str, new: str) -> str:
    """A number that the request sets something to, and that no changed line holds."""
    added = numbers("\n".join(set(new.split("\n")) - set(old.split("\n"))))
    values = re.findall(rf"\bto ({_NUMBER})(?=[.,;]?(?:\s*$|[.,;] | (?:in|and|for)\b))", message)
    return next((value for value in values if not numbers(value) <= added), "")


def protects(message: str, name: str) -> bool:
    lead = r"(?:without (?:chang|touch|edit|modify)ing|(?:don'?t|do not) (?:change|touch|edit|modify)|leave)"
    return bool(re.search(rf"\b{lead} `?{re.escape(name)}", message, re.IGNORECASE))


def only_runs(message: str, name: str) -> bool:
    """As job.sh in "fix a.py and submit job.sh"."""
    return bool(re.search(rf"(?:,|\band|\bthen|\.) (?:(?:re)?submit|run|sbatch)\b[^.]* `?{re.escape(name)}", message))


def output_file(message: str, absent: Collection[str]) -> str:
    """The new file that the request asks for."""
    names = [name for name in absent if _OUTPUT_KINDS.search(name) and f"<{name}" not in message]
    wanted = [
        name for name in names if re.search(rf"(?:{_PRODUCES}|\b(?:in)?to `?(?={re.escape(name)}))", message, re.I)
    ]
    preferred = [name for name in wanted if re.search(rf"\b(?:to|into|as|called|named) `?{re.escape(name)}", message)]
    return next(iter([*preferred, *wanted]), "")


def missing_input(message: str, absent: Collection[str], output: str) -> str:
    names = (name for name in absent if name != output and _OUTPUT_KINDS.search(name) and "." in name)
    lead = r"(?:\b(?:in|of|from|fix|run|submit|edit|compile)|^) ?`?"
    return next((name for name in names if re.search(lead + re.escape(name), message, re.IGNORECASE)), "")


def substitution(message: str) -> Callable[[str], str] | None:
    """For "replace /old/path with /new/path" and "rename calc to pressure", which need no model."""
    match = _SUBSTITUTION.search(message)
    if not match or (match[1].lower() == "replace" and match[2].isalpha() and not re.search(r"[`'\"]", match[0])):
        return None
    old, new = match[2], match[3]
    pattern = re.compile(r"(?<!\w)" * old[0].isalnum() + re.escape(old) + r"(?!\w)" * old[-1].isalnum())
    return lambda text: pattern.sub(lambda _: new, text)
