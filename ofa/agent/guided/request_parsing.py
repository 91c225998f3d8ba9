"""Finding a request's files, values and kind from its wording, with regular expressions."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

_NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:[eEdD][-+]?\d+)?"
_BUG_REPORT = re.compile(
    r"\b(?:fail|crash|error|bug|broke|wrong|incorrect|fix|mend|repair|debug (?:it|this|my|\S+\.\w)"
    r"|correct (?:it|the|this)|segfault|sort (?:it|this) out|n[o']t (?:compile|build|work|run)|make it right"
    r"|should (?:print|give|return|output)|(?:get|make) (?:\S+ ){1,3}(?:to )?(?:build|compil|work|pass)|off.by.one"
    r"|(?:gives|prints|returns) \S+ (?:instead|but))"
    r"|[a-z]Error\b",
    re.IGNORECASE,
)
_SETS_A_VALUE = re.compile(r"\b(?:set|change|raise|increase|lower|reduce|bump|drop|switch)\b[^.?!]* to \S*\d", re.I)
_OUTPUT_FILE_NAME = re.compile(
    r"\.(?:py|sh|bash|c|cpp|h|f90|r|jl|m|gp|txt|csv|tsv|dat|json|ya?ml|toml|md|log|out|slurm|sbatch"
    r"|ini|cfg|nml|tex|in|\w+ignore)$"
    r"|^[^.]*$",
    re.IGNORECASE,
)
_CREATION_VERBS = (
    r"\b(?:writ|creat|mak|generat|sav|put|stor|need|want|new|convert|translat|extract|merg|combin"
    r"|output|produc|export|record|concat|duplicat)"
)
_SUBSTITUTION = re.compile(
    r"\b(replace|rename)\b[^,;\n]*? [`'\"]?([^\s`'\"]+)[`'\"]? (?:with|to|by) [`'\"]?([^\s`'\"]+?)[`'\"]?"
    r"(?=[.,]?(?:\s+(?:in|everywhere|throughout|across)\b|\s*$)|[.,] )",
    re.IGNORECASE,
)


def keywords(text: str) -> set[str]:
    """Return the text's words and the parts of names such as batch_size, without single letters and stop words."""
    return set(re.findall(r"[a-z]\w+", f"{text} {text.replace('_', ' ')}".lower())) - {"to", "in", "the", "of", "and"}


def numbers_in(text: str) -> set[float]:
    return {float(re.sub("[dD]", "e", number.replace(",", ""))) for number in re.findall(_NUMBER, text)}


def reports_bug(message: str) -> bool:
    return bool(_BUG_REPORT.search(message)) and not _SETS_A_VALUE.search(message)


def implies_change(message: str) -> bool:
    """Return whether a change is wanted though no verb asks for one.

    Examples are "tolerance -> 1e-8" and "it gives 45 instead of 55".
    """
    return reports_bug(message) or bool(re.search(r"(?:->|=>|\N{RIGHTWARDS ARROW}|, not|instead of) *\S", message))


def complains_of_output(message: str) -> bool:
    return bool(re.search(r"\b(?:prints?|result|output|answer|gives?|off.by.one)\b", message, re.IGNORECASE))


def expected_number(message: str) -> float | None:
    """Return the number that the message says a program should print, if it names one."""
    prefix = r"should (?:print|be|give|output|return)|expect(?:ed)?|which is|answer(?: is)?|instead of"
    match = re.search(rf"\b(?:{prefix}):? ({_NUMBER})(?![\d.]*\w| (?:to|times|lines))", message, re.IGNORECASE)
    return numbers_in(match[1]).pop() if match else None


def missing_value(message: str, old: str, new: str) -> str:
    """Return a number that the request sets something to and that no changed line holds, or "" if there is none."""
    added = numbers_in("\n".join(set(new.split("\n")) - set(old.split("\n"))))
    values = re.findall(rf"\bto ({_NUMBER})(?=[.,;]?(?:\s*$|[.,;] | (?:in|and|for)\b))", message)
    return next((value for value in values if not numbers_in(value) <= added), "")


def forbids_changing(message: str, name: str) -> bool:
    prefix = r"(?:without (?:chang|touch|edit|modify)ing|(?:don'?t|do not) (?:change|touch|edit|modify)|leave)"
    return bool(re.search(rf"\b{prefix} `?{re.escape(name)}", message, re.IGNORECASE))


def only_asks_to_run(message: str, name: str) -> bool:
    """Return whether the file is named only to be run, as job.sh is in "fix a.py and submit job.sh"."""
    return bool(re.search(rf"(?:,|\band|\bthen|\.) (?:(?:re)?submit|run|sbatch)\b[^.]* `?{re.escape(name)}", message))


def output_file(message: str, missing_files: Collection[str]) -> str:
    """Return the new file that the request asks for, or "" if there is none."""
    names = [name for name in missing_files if _OUTPUT_FILE_NAME.search(name) and f"<{name}" not in message]
    wanted = [
        name
        for name in names
        if re.search(rf"(?:{_CREATION_VERBS}|\b(?:in)?to `?(?={re.escape(name)}))", message, re.I)
    ]
    preferred = [name for name in wanted if re.search(rf"\b(?:to|into|as|called|named) `?{re.escape(name)}", message)]
    return next(iter([*preferred, *wanted]), "")


def missing_input(message: str, missing_files: Collection[str], output: str) -> str:
    """Return a file that the request takes as input but that does not exist, or "" if there is none."""
    names = (name for name in missing_files if name != output and _OUTPUT_FILE_NAME.search(name) and "." in name)
    prefix = r"(?:\b(?:in|of|from|fix|run|submit|edit|compile)|^) ?`?"
    return next((name for name in names if re.search(prefix + re.escape(name), message, re.IGNORECASE)), "")


def parse_substitution(message: str) -> Callable[[str], str] | None:
    """Return a function that makes the replacement which the message spells out, or None.

    Requests such as "replace /old/path with /new/path" and "rename calc to pressure" need no model.
    """
    match = _SUBSTITUTION.search(message)
    if not match or (match[1].lower() == "replace" and match[2].isalpha() and not re.search(r"[`'\"]", match[0])):
        return None
    old, new = match[2], match[3]
    word_start = r"(?<!\w)" if old[0].isalnum() else ""
    word_end = r"(?!\w)" if old[-1].isalnum() else ""
    pattern = re.compile(word_start + re.escape(old) + word_end)
    return lambda text: pattern.sub(lambda _: new, text)
