"""An attempt's score, and the totals of a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ofa.host.evaluation.suite import LEVELS

_ROW = "{:30} {:7} {:>4} {:>6} {:>10} {:>10} {:>8}  {}"
HEADER = _ROW.format("TASK", "RESULT", "EXIT", "STEPS", "TOKENS IN", "TOKENS OUT", "SECONDS", "").rstrip()
_SUMMED_FIELDS = ("steps", "prompt_tokens", "reply_tokens", "seconds")


class Score(NamedTuple):
    """The outcome and cost of one attempt. Its fields are keys in the output of --json."""

    task: str
    level: str
    ok: bool
    status: int | None = 0  # the agent's exit status; None if it ran out of time
    steps: int = 0
    prompt_tokens: int = 0
    reply_tokens: int = 0
    seconds: float = 0.0
    note: str = ""

    @property
    def is_false_success(self) -> bool:
        """Whether the agent exited with 0 although it failed the task."""
        return self.status == 0 and not self.ok


def as_row(score: Score) -> str:
    status = "-" if score.status is None else score.status
    figures = (getattr(score, name) for name in _SUMMED_FIELDS)
    return _ROW.format(score.task, "pass" if score.ok else "FAIL", status, *figures, score.note).rstrip()


def as_json(scores: Sequence[Score]) -> dict[str, Any]:
    levels = {level: _totals(group) for level, group in _by_level(scores).items()}
    return {**_totals(scores), "levels": levels, "tasks": [score._asdict() for score in scores]}


def totals_as_text(scores: Sequence[Score], footer: str) -> str:
    rows = []
    for name, group in {**_by_level(scores), "all": scores}.items():
        totals = _totals(group)
        note = f"{totals['false_successes']} ended with a false 0"
        note += f"; {totals['seconds_a_solved_task']:g} s for each solved" if totals["passed"] else ""
        figures = (totals[field] for field in _SUMMED_FIELDS)
        rows.append(_ROW.format(name, f"{totals['passed']}/{len(group)}", "", *figures, note))
    return "\n".join([*rows, footer])


def _by_level(scores: Sequence[Score]) -> dict[str, Sequence[Score]]:
    groups = {level: [score for score in scores if score.level == level] for level in LEVELS}
    return {level: group for level, group in groups.items() if group}


def _totals(scores: Sequence[Score]) -> dict[str, Any]:
    passed = sum(score.ok for score in scores)
    sums = {name: round(sum(getattr(score, name) for score in scores), 1) for name in _SUMMED_FIELDS}
    return {
        "attempts": len(scores),
        "passed": passed,
        "false_successes": sum(score.is_false_success for score in scores),
        **sums,
        # Failed attempts count too, since the user waits for them as well.
        "seconds_a_solved_task": round(sums["seconds"] / passed, 1) if passed else None,
    }
