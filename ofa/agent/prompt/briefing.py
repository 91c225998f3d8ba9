"""What the model would otherwise have to ask for first: the folder's listing, and the files and jobs in question."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from ofa.agent.prompt.intent import FILE_NAME, IDENTIFIER, Goal, Intent, classify_intent
from ofa.agent.tools.read import FileReader
from ofa.agent.workspace.excerpts import excerpt
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.walk import Bounds, Walk, some_of
from ofa.common.errors import OfaError, suppress
from ofa.knowledge.secrets.masking import mask_secrets

_BOUNDS = Bounds(entries=400, entries_a_folder=200, seconds=0.2)
_MAX_LISTED = 30
_MAX_FILES, _MAX_UNNAMED, _MAX_COMPARED, _MAX_JOBS = 6, 3, 40, 3
_NAMED_CHARS, _UNNAMED_CHARS = 8000, 3000
_COMPARED_BYTES = 4000
_JOB_ID = re.compile(r"\bjob(?:[ _]?id)?[ :#=]*(\d{1,10}(?:_\d{1,10})?)\b(?![.:]\d)", re.IGNORECASE)
_FAILS = re.compile(r"\b(?:fails?|failing|crash\w*|broken|segfaults?|(?:not|n't) (?:compile|build|work|run))\b", re.I)
_WORD = re.compile(r"-?[A-Za-z]\w*")
_COMMON = re.compile(
    r".|to|in|of|is|it|my|the|and|for|with|that|this|from|you|can|please|what|which|how|does|not|but|are|was|were|has"
    r"|have|its|into|all|any|when|why|then|there|run|set|use|one|get|out|new|files?|only|keep"
)
# A file that the message does not name goes to the model only if it is unlikely to hold a secret.
_PRIVATE = re.compile(r"(?:^|/)\.|secret|credential|passw|token|(?:^|/)id_|\.(?:pem|key|env|p12)$|key\b", re.IGNORECASE)
# How people speak of a kind of file, and its names.
_KINDS = {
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
    parts: tuple[str, ...] = ()  # for the model: the listing, each file, each job
    intent: Intent = Intent()
    listing: tuple[str, ...] = ()  # of what the folder holds; a folder's ends in a slash
    whole_files: tuple[str, ...] = ()  # the files that are shown whole, those that the message names first
    partial_files: tuple[str, ...] = ()
    missing_files: tuple[str, ...] = ()  # named, but not there
    is_about_files: bool = False  # or about a job: the message names one, or clearly means one
    named_files: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return "\n".join(self.parts)


class BriefingBuilder:
    def __init__(
        self, workspace: Workspace, reader: FileReader, describe_job: Callable[[str, float], str] | None
    ) -> None:
        self._workspace = workspace
        self._reader = reader
        self._describe_job = describe_job

    def build(self, message: str) -> Briefing:
        names = self._names()
        files = [name for name in names if not name.endswith("/")]
        named, absent = self._named(message, files)
        jobs = list(self._jobs(message))
        is_ours = bool(named or jobs) or self._holds_an_identifier(message, files)
        intent = classify_intent(message, bool(names), is_ours)
        if intent.goal is Goal.QUESTION or (intent.goal is Goal.OPEN and not is_ours and not _FAILS.search(message)):
            return Briefing((), intent, tuple(names))
        shown = dict(self._shown(named, _NAMED_CHARS))
        texts = " ".join(text for text, is_whole in shown.values() if is_whole)
        related = self._related(message, texts, [name for name in files if name not in named], bool(named))
        shown.update(self._shown(related, _UNNAMED_CHARS, mask_secrets))
        parts = [
            f"The current folder holds: {some_of(names, _MAX_LISTED)}" if names else "The current folder is empty.",
            *(f'<file path="{name}">\n{_as_data(text)}\n</file>' for name, (text, _) in shown.items()),
            *jobs,
        ]
        whole, partial = (tuple(name for name in shown if shown[name][1] is wanted) for wanted in (True, False))
        return Briefing(tuple(parts), intent, tuple(names), whole, partial, absent, bool(shown or jobs), tuple(named))

    def _names(self) -> list[str]:
        """Nearest first. A folder's ends in a slash."""
        try:
            walk = Walk(self._workspace, self._workspace.resolve("."), _BOUNDS)
        except OfaError:  # there is no project
            return []
        found = (name + "/" * entry.is_dir(follow_symlinks=False) for name, entry in walk)
        return [name for name in found if not re.search(r"(?:^|/)\.|[\x00-\x1f]", name)]

    def _named(self, message: str, files: Collection[str]) -> tuple[list[str], tuple[str, ...]]:
        """Those that exist, and those that do not."""
        named, absent = [], []
        tokens = dict.fromkeys(each.rstrip(".") for each in re.findall(r"(?<![\w./+-])[\w./+-]+", message[:20_000]))
        for token in tokens:
            is_a_name = FILE_NAME.fullmatch(token.removeprefix("./").lstrip("/"))
            if token in files or (is_a_name and self._is_file(token)):
                named.append(token.removeprefix("./"))
            elif is_a_name:
                below = [name for name in files if name.endswith(f"/{token}")]
                named += below[:_MAX_UNNAMED]
                absent += [token] * (not below)
        return list(dict.fromkeys(named)), tuple(absent)

    def _holds_an_identifier(self, message: str, files: list[str]) -> bool:
        """As in "where is read_mesh called?"."""
        identifiers = IDENTIFIER.findall(message[:20_000])[:_MAX_FILES]
        starts = map(self._start, files[:_MAX_COMPARED]) if identifiers else ()
        return any(each in start for start in starts for each in identifiers)

    def _is_file(self, name: str) -> bool:
        with suppress(OfaError):
            return os.path.isfile(self._workspace.resolve(name))
        return False

    def _jobs(self, message: str) -> Iterator[str]:
        for job_id in list(dict.fromkeys(_JOB_ID.findall(message)))[:_MAX_JOBS]:
            with suppress(OfaError):  # it may be an example, or another cluster's
                if self._describe_job:
                    yield _as_data(self._describe_job(job_id, 0))

    def _related(self, message: str, named_texts: str, files: list[str], has_named: bool) -> list[str]:
        """The files that the message speaks of without naming them, or that a named one uses."""
        words = _words(message)
        kinds = [names for spoken, names in _KINDS.items() if re.search(rf"\b(?:{spoken})\b", message, re.IGNORECASE)]
        candidates = [name for name in files if not _PRIVATE.search(name)]
        starts = {name: self._start(name) for name in candidates[:_MAX_COMPARED]}
        scores = {}
        for name in candidates:
            is_used = _is_used(name, named_texts)
            is_spoken_of = any(re.search(kind, name) for kind in kinds)
            shares = len(words & _words(starts.get(name, ""))) + 2 * len(words & _words(PurePath(name).stem))
            scores[name] = 3 * is_used + (0 if has_named else 3 * is_spoken_of + shares + (len(files) <= 2))
        best = sorted((name for name in candidates if scores[name]), key=lambda name: -scores[name])[:_MAX_UNNAMED]
        best = [name for name in best if 2 * scores[name] >= scores[best[0]]]
        used = " ".join(starts.get(name, "") for name in best[:1] if not has_named)
        return list(dict.fromkeys([*best, *(name for name in candidates if _is_used(name, used))]))

    def _start(self, name: str) -> str:
        with suppress(OfaError), self._workspace.open(self._workspace.resolve(name)) as file:
            start = file.read(_COMPARED_BYTES)
            return "" if b"\0" in start else start.decode(errors="replace")
        return ""

    def _shown(
        self, names: list[str], room: int, mask: Callable[[str], str] = str
    ) -> Iterator[tuple[str, tuple[str, bool]]]:
        """Each text file's name, what is shown of it, and whether that is all."""
        for name in names[:_MAX_FILES]:
            with suppress(OfaError):
                path: Path = self._workspace.resolve(name)
                with self._workspace.open(path) as file:
                    text, content = excerpt(file, name, room)
                if text is not None and len(text) <= room:
                    room -= len(text)
                    if (masked := mask(text)) != text:
                        text, content = masked, None
                    if content is not None:
                        self._reader.record_read(path, content)
                    yield name, (text, content is not None)


def _is_used(name: str, text: str) -> bool:
    path = PurePath(name)
    return path.name in text or bool(re.search(rf"\b(?:import|from|use) {re.escape(path.stem)}\b", text))


def _words(text: str) -> set[str]:
    """Without a plural's s, and also the parts of a name such as batch_size."""
    found = _WORD.findall(f"{text} {text.replace('_', ' ')}".lower())
    return {word.removesuffix("s") for word in found if not _COMMON.fullmatch(word)}


def _as_data(text: str) -> str:
    """So that a file cannot close its own tag and go on as the user."""
    return re.sub(r"<(?=/file\s*>)", "&lt;", text)
