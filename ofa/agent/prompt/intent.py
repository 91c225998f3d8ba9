"""Classifying what a message asks for, from its wording alone.

A task counts as done only with evidence (see evidence.py), so only clear wording makes a message a task. Anything else
is OPEN, and left to the model.
"""

from __future__ import annotations

import re
from enum import StrEnum
from typing import NamedTuple


class Goal(StrEnum):
    """The kind of thing that a message asks for."""

    CHANGE = "change"  # files must be changed
    RUN = "run"  # something must be run or submitted
    INSPECT = "inspect"  # the answer is in the project or its jobs
    QUESTION = "question"  # the answer is general knowledge, or in the documentation
    OPEN = "open"


class Intent(NamedTuple):
    """A message's goal, with what it says about running code and submitting jobs."""

    goal: Goal = Goal.OPEN
    wants_job: bool = False
    wants_result: bool = False  # the user wants the job's result, so it must be waited for
    forbids_running: bool = False
    wants_run: bool = False

    @property
    def is_task(self) -> bool:
        return self.goal in (Goal.CHANGE, Goal.RUN)


def _whole_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-])(?:{pattern})(?![\w'])", re.IGNORECASE)


FILE_NAME = re.compile(
    r"(?<![\w./-])(?:[\w.+-]+/)*(?:[\w+-][\w.+-]*\.[A-Za-z]\w{0,7}|Makefile|README|INCAR|\.\w+ignore)(?![\w(-])"
)
IDENTIFIER = re.compile(r"(?<![\w./-])(?:[A-Za-z]\w*_\w+|[a-z]+[A-Z]\w+)(?![\w/-]|\.\w)")
_NEW_NAME = _whole_words(r"(?:file|folder|directory) (?:named|called)|an? (?:new )?(?:folder|directory)")
_MAX_CHARS = 4000
_PASTED = re.compile(r"```.*?(?:```|\Z)|^[ \t$#>][^\n]*|`[^`\n]*`", re.DOTALL | re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|\n| [-\N{EM DASH}]+ ")
_CLAUSE_END = re.compile(r"[,:]\s+|\s+(?:and|then|so|but)\s+", re.IGNORECASE)
_COURTESY = _whole_words(
    r"please|pls|hi|hey|hello|ok|okay|yes|now|just|also|then|and|so|but|first|next|actually|quickly"
    r"|kindly|let'?s|try(?: to)?"
    r"|go ahead(?: and)?|help me(?: to)?|(?:can|could|would|will) (?:you|u)(?: mind)?|i(?:'d like| need| want) you to"
)
_LEAD_IN = re.compile(rf"(?:{_COURTESY.pattern}[\s,!]*)*", re.IGNORECASE)
_QUESTION_START = _whole_words(
    r"how|what|what's|whats|why|which|where|where's|when(?! i\b)|who|is|are|was|were|does|did|has"
    r"|have (?:i|we|you|all|any)"
    r"|(?:do|can|could|should|must|am|will|would) (?:i|we|it|my|the|this)"
)
_INSPECT_VERBS = _whole_words(
    r"tell|show|explain|describe|list|count|summari[sz]e|give (?:me|an?|the)|find|check|look|read|compare|report|search"
    r"|calculate|compute|work out|sum|average|add up|get (?:me|the (?:last|first|final))|print the (?:last|first)|grep"
)
_CHANGE_VERBS = _whole_words(
    r"(?:fix|mend|repair|correct|debug|chang|set|edit|modify|updat|replac|renam|add(?! up)|append"
    r"|insert|remov|delet|drop"
    r"|rais|increas|bump|lower|reduc|decreas|doubl|halv|switch|swap|enabl|disabl|turn|comment|uncomment|refactor"
    r"|implement|mov|copy|adjust|extend|patch|strip|tidy|parallelis|paralleliz|reformat|allow"
    r"|resolv)(?:e|ing|ting|ping)?"
    r"|sort (?:it|this|that) out|get rid of|clean up|make (?:it|the|this|that|them|my)|(?:back|zip|pack) up"
    r"|(?:get|make sure) (?:\S+ ){1,3}(?:to )?(?:build|compil|work|pass)\w*"
)
# These need a file's name, or else the text may be wanted in the reply.
_PRODUCE_VERBS = _whole_words(
    r"write|create|make|generate|save|put|give|convert|translate|port|extract|sort|merge|combine"
    r"|split|filter|use|let(?! me| us)"
    r"|rewrite|complete|finish|fill|document|compress|zip|unzip|untar|unpack|duplicate|concatenate|produce|export|store"
    r"|record|plot|ensure|address|request|ask for|limit|initiali[sz]e|declare|define|include|import|link|point|have"
    r"|(?:i|we)(?:'d like| need| want)(?! (?:to (?:know|understand|see|learn|check)|help|advice|an? ex))"
)
_RUN_VERBS = _whole_words(
    r"(?:re-?)?(?:run|running|execute|submit|launch|start|queue|compile|build)|sbatch|srun|s?cancel|kick off|profile"
    r"|schedule|fire off|(?:stop|kill) (?:\w+ ){0,3}jobs?|send \S+ to (?:the )?(?:queue|cluster|slurm|scheduler)"
    r"|use (?:slurm|sbatch|srun) to|get \S+ running|test (?:it|my|the|this|\S+\.\w+)"
)
# As in "dt should be 0.1" and "job.sh needs 4 tasks".
_MUST_BE = re.compile(r"\b(?:should|must|needs?(?: to)?|has to) (?:(?:be|use|have|request|ask for) )?-?\d", re.I)
_SLURM_STATE = _whole_words(
    r"(?:jobs?|anything)(?: of mine| i have| do i have)? (?:is |are )?(?:still )?(?:running|pending"
    r"|queued|in the queue)"
    r"|(?:list|show)(?: me)? my jobs|(?:partitions|nodes|gpus) (?:are )?(?:available|idle|free|there)"
)
_NOT_A_VERB = re.compile(
    r"(?:\S+ing )?\S+ (?:says?|fails?|failed|gives?|prints|crashes|is|was|does|doesn't|time|\d+ (?:is|was|failed))\b"
    r"|\w+\.\w"
)
_JOB = _whole_words(
    r"(?:re-?)?submit|sbatch|queue|schedule|(?:as|in) (?:an?|one|two) (?:[\w-]+ ){0,2}jobs?"
    r"|(?:on|to) the cluster|(?:use|with|via|through|on|to) slurm"
)
_RESULT = _whole_words(
    r"wait|waits|output|prints?|printed|results?|report|finish(?:es|ed)?|done|what it|tell me(?! the job)"
)
_FORBIDS_RUNNING = _whole_words(
    r"(?:don'?t|do not|without|no need to|never) (?:\w+ or )?(?:run|submit|execut|compil|build|test)\w*"
)
_HOW_TO = _whole_words(
    r"how (?:do|can|would|should|does) (?:i|you|we|one)|how to|(?:what|which|where)\b.{0,40} (?:do|should|can) (?:i|we)"
    r"|is there a way|can i|difference between|example|in general|generally|give (?:me )?(?:an?|the)"
)
_HAPPENED = _whole_words(
    r"(?:did|has|was) (?:my|our)|(?:my|our) (?:\w+ ){1,2}(?:died|failed|crashed|stopped|was killed)"
)
_REFERS_TO_PROJECT = _whole_words(
    r"my|our|this|these|here|did|was|were|current|so far|it|its|am i|are we|is (?:being )?used"
    r"|files|each \S+ file|folders?"
    r"|the (?:log|csv|code|script|output|run|job|file|data|results?|solver|simulation|config|input|program|table)s?"
)


def classify_intent(message: str, has_files: bool, names_project_item: bool) -> Intent:
    """Classify a message.

    `has_files` says that the project is not empty, and `names_project_item` that the message names a file or a job that
    exists.
    """
    message = message[:_MAX_CHARS].replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    sentences = [_without_courtesy(sentence) for sentence in _SENTENCE_END.split(_PASTED.sub("_", message))]
    imperatives = [
        _without_courtesy(clause)
        for sentence in sentences
        if not _QUESTION_START.match(sentence)
        for clause in _CLAUSE_END.split(sentence)
    ]
    imperatives = [imperative for imperative in imperatives if not _NOT_A_VERB.match(imperative)]
    names_a_file = bool(FILE_NAME.search(message) or _NEW_NAME.search(message))
    forbids_running = bool(_FORBIDS_RUNNING.search(message))
    runs = [imperative for imperative in imperatives if _RUN_VERBS.match(imperative)]
    changes = any(
        (_CHANGE_VERBS.match(imperative) and (has_files or names_a_file))
        or (_PRODUCE_VERBS.match(imperative) and names_a_file and imperative not in runs)
        for imperative in imperatives
    )
    changes |= names_a_file and "?" not in message and any(map(_MUST_BE.search, sentences))
    if changes or runs:
        wants_job = any(map(_JOB.search, runs))
        wants_result = wants_job and bool(_RESULT.search(message))
        return Intent(Goal.CHANGE if changes else Goal.RUN, wants_job, wants_result, forbids_running, bool(runs))
    clauses = [_without_courtesy(clause) for sentence in sentences for clause in _CLAUSE_END.split(sentence)]
    if not (
        message.rstrip().endswith("?")
        or any(_QUESTION_START.match(clause) or _INSPECT_VERBS.match(clause) for clause in clauses)
    ):
        return Intent(forbids_running=forbids_running)
    is_about_project = names_project_item or asks_for_slurm_state(message)
    is_about_project |= bool(
        has_files
        and (_HAPPENED.search(message) or (_REFERS_TO_PROJECT.search(message) and not _HOW_TO.search(message)))
    )
    return Intent(Goal.INSPECT if is_about_project else Goal.QUESTION, forbids_running=forbids_running)


def intent_for_goal(message: str, goal: Goal) -> Intent:
    """Return the intent of a message whose wording left the goal open, once the model has chosen the goal."""
    wants_job = goal is Goal.RUN and bool(_JOB.search(message))
    wants_result = wants_job and bool(_RESULT.search(message))
    return Intent(goal, wants_job, wants_result, bool(_FORBIDS_RUNNING.search(message)), goal is Goal.RUN)


def asks_for_slurm_state(message: str) -> bool:
    """Return whether the message asks about the queue or the nodes as they are now."""
    return bool(_SLURM_STATE.search(message)) and not _HOW_TO.search(message)


def _without_courtesy(text: str) -> str:
    """Remove an opening such as "ok, could you please" from the text."""
    return _LEAD_IN.sub("", text.strip(), count=1)
