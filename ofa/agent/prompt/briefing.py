"""The briefing: the folder's listing and the relevant files and jobs, sent with a question to save tool calls."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from ofa.agent.prompt.intent import FILE_NAME, IDENTIFIER, Goal, Intent, classify_intent
from ofa.agent.workspace.excerpts import excerpt
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.read_tracker import ReadTracker
from ofa.agent.workspace.walk import Bounds, Walk, abbreviated_list, folder_suffix
from ofa.common.errors import OfaError, suppress
from ofa.knowledge.secrets.masking import mask_secrets

_BOUNDS = Bounds(entries=400, entries_per_folder=200, seconds=0.2)
_MAX_LISTED = 30
_MAX_FILES, _MAX_UNNAMED, _MAX_COMPARED, _MAX_JOBS = 6, 3, 40, 3
_NAMED_CHARS, _UNNAMED_CHARS = 8000, 3000
_COMPARED_BYTES = 4000
_JOB_ID = re.compile(r"\bjob(?:[ _]?id)?[ :#=]*(\d{1,10}(?:_\d{1,10})?)\b(?![.:]\d)", re.IGNORECASE)
_MENTIONS_FAILURE = re.compile(
    r"\b(?:fails?|failing|crash\w*|broken|segfaults?|(?:not|n't) (?:compile|build|work|run))\b", re.I
)
_WORD = re.compile(r"-?[A-Za-z]\w*")
_STOP_WORD = re.compile(
    r".|to|in|of|is|it|my|the|and|for|with|that|this|from|you|can|please|what|which|how|does|not|but|are|was|were|has"
    r"|have|its|into|all|any|when|why|then|there|run|set|use|one|get|out|new|files?|only|keep"
)
# A file that the message does not name goes to the model only if it is unlikely to hold a secret.
_PRIVATE = re.compile(r"(?:^|/)\.|secret|credential|passw|token|(?:^|/)id_|\.(?:pem|key|env|p12)$|key\b", re.IGNORECASE)
# Each key matches how users describe a kind of file, and its value matches such files' names.
_FILE_KINDS = {
    r"make|build|compiles?|flags?|target": r"[Mm]akefile|CMakeLists\.txt",
    r"logs?|output|finished|die|died|crashed": r"\.(?:log|out|err)$|(?:^|/)log\b",
    r"namelist": r"\.nml$|namelist",
    r"config|configuration|settings|parameters": r"\.(?:ya?ml|ini|cfg|conf|toml|json|nml)$",
    r"docs|documentation|readme|manual": r"README",
    r"job|batch|submit|resubmit": r"\.(?:slurm|sbatch)$|(?:job|submit)\w*\.sh$",
    r"csv|table|columns?|rows?": r"\.[ct]sv$",
    r"tests?|unittest|pytest": r"(?:^|/)test_|_test\.",
}


class Briefing(NamedTuple):
    """What was found in the project for one message."""

    parts: tuple[str, ...] = ()  # for the model: the listing, each file, each job
    intent: Intent = Intent()
    listing: tuple[str, ...] = ()  # the paths in the current folder; a folder's ends in a slash
    whole_files: tuple[str, ...] = ()  # shown whole; those that the message names come first
    partial_files: tuple[str, ...] = ()  # shown only in part
    missing_files: tuple[str, ...] = ()  # named in the message, but not found
    is_about_files: bool = False  # or about a job: the message names one, or clearly means one
    named_files: tuple[str, ...] = ()  # named in the message, and found

    @property
    def text(self) -> str:
        return "\n".join(self.parts)


class BriefingBuilder:
    """Chooses the files and jobs that a message is about."""

    def __init__(
        self, workspace: Workspace, read_tracker: ReadTracker, describe_job: Callable[[str, float], str] | None
    ) -> None:
        self._workspace = workspace
        self._read_tracker = read_tracker
        self._describe_job = describe_job

    def build(self, message: str) -> Briefing:
        names = self._listing()
        files = [name for name in names if not name.endswith("/")]
        named, missing = self._find_named_files(message, files)
        jobs = list(self._job_reports(message))
        is_about_project = bool(named or jobs) or self._mentions_project_identifier(message, files)
        intent = classify_intent(message, bool(names), is_about_project)
        if intent.goal is Goal.QUESTION or (
            intent.goal is Goal.OPEN and not is_about_project and not _MENTIONS_FAILURE.search(message)
        ):
            return Briefing((), intent, tuple(names))
        shown = dict(self._excerpts(named, _NAMED_CHARS))
        texts = " ".join(text for text, is_whole in shown.values() if is_whole)
        related = self._find_related_files(message, texts, [name for name in files if name not in named], bool(named))
        shown.update(self._excerpts(related, _UNNAMED_CHARS, mask_secrets))
        parts = [
            f"The current folder holds: {abbreviated_list(names, _MAX_LISTED)}"
            if names
            else "The current folder is empty.",
            *(f'<file path="{name}">\n{_escape_file_tags(text)}\n</file>' for name, (text, _) in shown.items()),
            *jobs,
        ]
        whole, partial = (tuple(name for name in shown if shown[name][1] is wanted) for wanted in (True, False))
        return Briefing(tuple(parts), intent, tuple(names), whole, partial, missing, bool(shown or jobs), tuple(named))

    def _listing(self) -> list[str]:
        """Return the paths below the current folder, shallowest first, without hidden ones."""
        try:
            walk = Walk(self._workspace, self._workspace.resolve("."), _BOUNDS)
        except OfaError:  # there is no project
            return []
        found = (name + folder_suffix(entry) for name, entry in walk)
        return [name for name in found if not re.search(r"(?:^|/)\.|[\x00-\x1f]", name)]

    def _find_named_files(self, message: str, files: Collection[str]) -> tuple[list[str], tuple[str, ...]]:
        """Return the files that the message names: those that exist, and those that do not."""
        named, missing = [], []
        tokens = dict.fromkeys(token.rstrip(".") for token in re.findall(r"(?<![\w./+-])[\w./+-]+", message[:20_000]))
        for token in tokens:
            is_a_name = FILE_NAME.fullmatch(token.removeprefix("./").lstrip("/"))
            if token in files or (is_a_name and self._is_file(token)):
                named.append(token.removeprefix("./"))
            elif is_a_name:
                below = [name for name in files if name.endswith(f"/{token}")]
                named += below[:_MAX_UNNAMED]
                if not below:
                    missing.append(token)
        return list(dict.fromkeys(named)), tuple(missing)

    def _mentions_project_identifier(self, message: str, files: list[str]) -> bool:
        """Return whether the message has an identifier from the project's code, as in "where is read_mesh called?"."""
        identifiers = IDENTIFIER.findall(message[:20_000])[:_MAX_FILES]
        heads = map(self._head, files[:_MAX_COMPARED]) if identifiers else ()
        return any(identifier in head for head in heads for identifier in identifiers)

    def _is_file(self, name: str) -> bool:
        with suppress(OfaError):
            return os.path.isfile(self._workspace.resolve(name))
        return False

    def _job_reports(self, message: str) -> Iterator[str]:
        for job_id in list(dict.fromkeys(_JOB_ID.findall(message)))[:_MAX_JOBS]:
            with suppress(OfaError):  # it may be an example, or another cluster's
                if self._describe_job:
                    yield _escape_file_tags(self._describe_job(job_id, 0))

    def _find_related_files(self, message: str, named_texts: str, files: list[str], has_named: bool) -> list[str]:
        """Return the files that the message describes without naming them, or that a named file refers to."""
        words = _keywords(message)
        kinds = [
            names
            for description, names in _FILE_KINDS.items()
            if re.search(rf"\b(?:{description})\b", message, re.IGNORECASE)
        ]
        candidates = [name for name in files if not _PRIVATE.search(name)]
        heads = {name: self._head(name) for name in candidates[:_MAX_COMPARED]}
        scores = {}
        for name in candidates:
            is_referenced = _is_referenced(name, named_texts)
            is_described = any(re.search(kind, name) for kind in kinds)
            overlap = len(words & _keywords(heads.get(name, ""))) + 2 * len(words & _keywords(PurePath(name).stem))
            scores[name] = 3 * is_referenced + (0 if has_named else 3 * is_described + overlap + (len(files) <= 2))
        best = sorted((name for name in candidates if scores[name]), key=lambda name: -scores[name])[:_MAX_UNNAMED]
        best = [name for name in best if 2 * scores[name] >= scores[best[0]]]
        used = " ".join(heads.get(name, "") for name in best[:1] if not has_named)
        return list(dict.fromkeys([*best, *(name for name in candidates if _is_referenced(name, used))]))

    def _head(self, name: str) -> str:
        with suppress(OfaError), self._workspace.open(self._workspace.resolve(name)) as file:
            head = file.read(_COMPARED_BYTES)
            return "" if b"\0" in head else head.decode(errors="replace")
        return ""

    def _excerpts(
        self, names: list[str], chars_left: int, mask: Callable[[str], str] = str
    ) -> Iterator[tuple[str, tuple[str, bool]]]:
        """Yield each text file's name, with the text to show and whether that is the whole file."""
        for name in names[:_MAX_FILES]:
            with suppress(OfaError):
                path: Path = self._workspace.resolve(name)
                with self._workspace.open(path) as file:
                    text, content = excerpt(file, name, chars_left)
                if text is not None and len(text) <= chars_left:
                    chars_left -= len(text)
                    if (masked := mask(text)) != text:
                        text, content = masked, None
                    if content is not None:
                        self._read_tracker.record_read(path, content)
                    yield name, (text, content is not None)


def _is_referenced(name: str, text: str) -> bool:
    path = PurePath(name)
    return path.name in text or bool(re.search(rf"\b(?:import|from|use) {re.escape(path.stem)}\b", text))


def _keywords(text: str) -> set[str]:
    """Return the text's significant words without a plural s, and the parts of names such as batch_size."""
    found = _WORD.findall(f"{text} {text.replace('_', ' ')}".lower())
    return {word.removesuffix("s") for word in found if not _STOP_WORD.fullmatch(word)}


def _escape_file_tags(text: str) -> str:
    """Escape </file>, so that a file cannot close its own tag and go on as the user."""
    return re.sub(r"<(?=/file\s*>)", "&lt;", text)
