"""Showing a job's own folder, script and logs, where Slurm knows only its spool.

A column of a fixed width cuts a path short. So a query for such a column is made to give the job's spool and ids as
well, and the cell is then written anew at the width that the caller asked for.
"""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ofa.common.errors import SlurmError, suppress
from ofa.sandbox.context import Context
from ofa.slurm.grammar import Setting
from ofa.slurm.spool import JobRequest, expand_filename

_FIELDS = ("workdir", "command", "stdin", "stdout", "stderr", "submitline")
_STREAMS = ("stdin", "stdout", "stderr")
_JSON_FIELDS = {
    **dict.fromkeys(("current_working_directory", "working_directory"), "workdir"),
    "command": "command",
    "submit_line": "submitline",
    "standard_input": "stdin",
    "standard_output": "stdout",
    "standard_error": "stderr",
    **{f"{stream}{suffix}": stream for stream in _STREAMS for suffix in ("", "_expanded")},
}
_MARK, _SEPARATOR = "\x1e", "\x1f"


class View:
    """The settings and variables to run a query with, and the way back from its output to what was asked for."""

    def __init__(self, context: Context, settings: Sequence[Setting], variables: Mapping[str, str]) -> None:
        self.settings = list(settings)
        self.variables = dict(variables)
        self._given = dict(settings)
        self._spool = re.escape(str(context.paths.state)) + r"/projects/\w+/jobs/\w+"

    def rewrite(self, text: str) -> str:
        if text.startswith("{") and re.search(self._spool, text.replace("\\/", "/")):
            with suppress(ValueError):
                return json.dumps(json.loads(text, object_hook=self._rewrite_object), indent=2) + "\n"
        return re.sub(self._spool, lambda found: self._own("workdir", found[0], found[0]), self._rewrite_text(text))

    def _rewrite_text(self, text: str) -> str:
        if not re.search(self._spool, text):
            return text
        return "".join(map(self._rewrite_record, re.split(r"(?m)^(?=JobId=)", text)))

    def _own(self, field: str, spool: str, shown: str, job: Sequence[str] = ()) -> str:
        """Return a field's true value, where Slurm has `shown`.

        Given the job's id, its array's id, its index and its name, fill in a stream's pattern.
        """
        request = _load_request(spool) if re.fullmatch(self._spool, spool) else None
        if request is None:
            return shown
        if field == "workdir":
            return request.folder
        if field == "submitline":
            return request.submit_line or shown
        if field == "command":
            if request.submit_line.startswith("srun "):
                return request.argv[0]
            is_named = request.output and request.argv[0] not in ("wrap", "sbatch")
            return os.path.normpath(os.path.join(request.submit_folder, request.argv[0])) if is_named else shown
        name = {"stdin": request.input, "stdout": request.output, "stderr": request.error}[field]
        is_default = name == {"stdin": os.devnull, "stderr": request.output}.get(field)
        if not name or (is_default and not shown.startswith(spool)):
            return shown
        if job:
            variables = ("SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID", "SLURM_JOB_NAME")
            known = {variable: value for variable, value in zip(variables, job) if value not in ("", "N/A")}
            name = expand_filename(name, {"SLURM_JOB_ID": "", **known})
        return os.path.join(request.folder, name)

    def _rewrite_record(self, record: str) -> str:
        """Rewrite one record of `scontrol show job`."""
        spool = re.search(f"WorkDir=({self._spool})", record)
        if not spool:
            return record
        value = r"=(.*?)(?= \w+=|$)"
        found = [
            re.search(rf"\b{key}{value}", record, re.M) for key in ("JobId", "ArrayJobId", "ArrayTaskId", "JobName")
        ]
        job = [match[1] if match else "" for match in found]

        def replacement(match: re.Match[str]) -> str:
            return f"{match[1]}={self._own(match[1].lower(), spool[1], match[2], job)}"

        return re.sub(rf"(?m)(?<= )(Command|StdIn|StdOut|StdErr|SubmitLine){value}", replacement, record)

    def _rewrite_object(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Rewrite one object of --json, if it is a job."""
        spool = fields.get("current_working_directory") or fields.get("working_directory")
        if isinstance(spool, str):
            array = fields.get("array") or {}
            numbers = [fields.get(f"array_{key}", array.get(key)) for key in ("job_id", "task_id")]
            numbers = [each.get("set") and each.get("number") if isinstance(each, dict) else each for each in numbers]
            job = [str(each) for each in (fields.get("job_id"), *(numbers if numbers[0] else ["", ""]))]
            # Versions differ in which fields have their patterns filled in. The spool's log shows it.
            is_filled_in = "%j" not in (fields.get("standard_output") or "%j")
            for key in _JSON_FIELDS.keys() & fields.keys():
                fill_in = key.endswith("_expanded") or is_filled_in
                ids = [*job, str(fields.get("name"))] if fill_in else []
                fields[key] = self._own(_JSON_FIELDS[key], spool, fields[key] or "", ids) or fields[key]
        return fields


class _QueueView(View):
    """squeue. Each cell that may hold a path is printed whole between marks, with its field, its width and its job."""

    def __init__(self, context: Context, settings: Sequence[Setting], variables: Mapping[str, str]) -> None:
        super().__init__(context, settings, variables)
        if "steps" in self._given:
            return
        marked = {"format": self._mark_letters, "Format": self._mark_names}
        self.settings = [(name, marked[name](value) if value and name in marked else value) for name, value in settings]
        for variable, name in (("SQUEUE_FORMAT", "format"), ("SQUEUE_FORMAT2", "Format")):
            if variable in variables:
                self.variables[variable] = marked[name](variables[variable])

    @staticmethod
    def _mark_letters(layout: str) -> str:
        def cell(match: re.Match[str]) -> str:
            field = "command" if match[2] == "o" else "workdir"
            return f"%1t{_MARK}{_SEPARATOR.join([field, match[1], f'%{match[2]}', '%Z'])}{_MARK}"

        return re.sub(r"%(\.?[0-9]{0,4})([oZ])", cell, layout)

    @staticmethod
    def _mark_names(layout: str) -> str:
        def cell(match: re.Match[str]) -> str:
            field, width = match[1].lower(), "20" if match[2] is None else match[2]
            columns = [f"{name}:" for name in (field, "WorkDir", "JobID", "ArrayJobID", "ArrayTaskID", "Name")]
            start = f"StateCompact:1{_MARK}{field}{_SEPARATOR}{width}{_SEPARATOR}"
            return f"{start},{f'{_SEPARATOR},'.join(columns)}{_MARK}"

        return re.sub(rf"(?i)(?<![^,])({'|'.join(_FIELDS[:5])})(?::(\.?[0-9]{{0,4}})|(?![^,]))", cell, layout)

    def _rewrite_text(self, text: str) -> str:
        def cell(match: re.Match[str]) -> str:
            field, width, value, spool, *job = match[1].split(_SEPARATOR)
            own = self._own(field, spool, value, job if "expand-patterns" in self._given else [])
            return _fit(own, int(width.lstrip(".") or 0), width.startswith("."))

        # A suffix is the only literal text that --Format has, so a cell starts with one character that is dropped.
        return re.sub(
            f".{_MARK}((?:{'|'.join(_FIELDS)})\x1f\\.?[0-9]{{0,4}}(?:\x1f[^\x1e\x1f]*){{2,6}}){_MARK}", cell, text
        )


class _AccountingView(View):
    """sacct. It is asked for leading columns with each job's spool and ids, and for the header, which names all."""

    _LEADING = ("WorkDir%-1000", "JobIDRaw", "JobID", "JobName")

    def __init__(self, context: Context, settings: Sequence[Setting], variables: Mapping[str, str]) -> None:
        super().__init__(context, settings, variables)
        self._is_parsable = bool(self._given.keys() & {"parsable", "parsable2"})
        if not self._given.keys() & {"format", "brief", "long"}:
            settings = [*settings, ("format", variables["SACCT_FORMAT"])]
        # sacct keeps one width for each field, so the caller's for WorkDir is applied here.
        self._folder_width = 20
        self.settings = [("format", ",".join(self._LEADING)), ("delimiter", _SEPARATOR)]
        for name, value in settings:
            if name == "format":
                self.settings.append(
                    (name, re.sub(r"(?i)\b(work[a-z]*)%(-?[0-9]{1,4})", self._take_width, value or ""))
                )
            elif name not in ("noheader", "delimiter"):
                self.settings.append((name, value))

    def _take_width(self, match: re.Match[str]) -> str:
        self._folder_width = int(match[2]) or self._folder_width
        return match[1]

    def _rewrite_text(self, text: str) -> str:
        lines = text.split("\n")[:-1]
        if not lines:
            return text
        if self._is_parsable:
            rows = [line.split(_SEPARATOR) for line in lines]
        else:  # the second line underlines each column
            spans = [match.span() for match in re.finditer("-+", "".join(lines[1:2]))]
            rows = [[os.fsdecode(os.fsencode(line)[start:end]) for start, end in spans] + [""] for line in lines]
        header_lines = 1 if self._is_parsable else 2
        header = list(rows[0])
        for number, row in enumerate(rows):
            if len(row) == len(header) > len(self._LEADING):
                self._rewrite_row(header, row, is_job=number >= header_lines)
        delimiter = self._given.get("delimiter", "|") if self._is_parsable else " "
        shown = rows[header_lines:] if "noheader" in self._given else rows
        # A row with too few cells is the rest of a value that holds a line end.
        return "".join(f"{(delimiter or '').join(row[4:] if len(row) > 4 else row)}\n" for row in shown)

    def _rewrite_row(self, header: Sequence[str], row: list[str], is_job: bool) -> None:
        spool, own_id, shown_id, name = (cell.strip() for cell in row[:4])
        array, _, index = shown_id.partition("_")
        job = [own_id, array, index, name] if "expand-patterns" in self._given else []
        for number, title in enumerate(header[4:], start=4):
            word = title.strip().lower()
            for field in (field for field in _FIELDS if field != "command" and word[3:] and field.startswith(word)):
                value = self._own(field, spool, row[number] if self._is_parsable else row[number].strip(), job)
                if not self._is_parsable:
                    signed = -len(title) if title.endswith(" ") else len(title)
                    width = self._folder_width if field == "workdir" else signed
                    cut = f"{value[: abs(width) - 1]}+" if is_job and len(value) > abs(width) else value
                    value = _fit(cut, abs(width), width > 0)
                row[number] = value


def own_files_view(context: Context, command: str, settings: Sequence[Setting], variables: Mapping[str, str]) -> View:
    """Return the view for one query."""
    names = {name for name, _ in settings}
    if command == "squeue":
        return _QueueView(context, settings, variables)
    if command == "sacct" and not names & {"json", "yaml", "helpformat", "helpreason", "helpstate", "completion"}:
        layouts = [value or "" for name, value in settings if name == "format"]
        if not names & {"format", "brief", "long"}:
            layouts = [variables.get("SACCT_FORMAT", "")]
        if re.search(r"(?i)(?<![^, ])(work|std|submitl|all(?![a-z]))", ",".join(layouts)):
            return _AccountingView(context, settings, variables)
    return View(context, settings, variables)


def _fit(value: str, width: int, is_right_justified: bool) -> str:
    """Cut or pad a value to a width. 0 leaves it as it is."""
    width = width or len(value)
    return value[:width].rjust(width) if is_right_justified else value[:width].ljust(width)


@functools.lru_cache(maxsize=1000)
def _load_request(spool: str) -> JobRequest | None:
    with suppress(OSError, SlurmError):
        return JobRequest.load(Path(spool))
    return None
