"""What the user asked for, for each command that runs in the image.

ofa/cli parses the command line into one of these, once. `handler` names the module in ofa/app/commands that runs it.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ofa.common.struct import Struct

THINKING_LEVELS = ("off", "low", "medium", "high")


class Request(Struct):
    handler = ""


class ChatRequest(Request):
    handler = "chat"

    question: Sequence[str]  # empty for a chat
    mode: str
    resume: str | None  # empty for the latest conversation
    model: str | None
    think: str
    approve: str
    retrieves: bool
    runs_checks: bool
    is_local: bool
    as_json: bool
    save_to: Path | None
    is_fast: bool
    is_trial: bool  # for eval and doctor: no memory, and jobs need no approval
    is_tool_trial: bool  # for doctor: try one tool call, and nothing else


class ServeRequest(Request):
    handler = "serve"

    model: str | None = None
    think: str = ""
    retrieves: bool = True
    is_local: bool = False
    host: str | None = None
    port: int | None = None
    local_port: int | None = None
    key_file: Path | None = None
    needs_key: bool = True
    is_quiet: bool = False
    enables_tools: bool = False


class McpRequest(Request):
    handler = "mcp"

    over_http: bool
    is_public: bool
    host: str | None
    port: int | None


class PrivateRequest(Request):
    """Add a private collection, forget one, or with neither list them."""

    handler = "private"

    add: Path | None
    forget: str | None
    name: str | None
    ocr: str
    model: str | None
    is_local: bool


class ListModesRequest(Request):
    handler = "modes"


class SearchRequest(Request):
    handler = "search"

    query: str
    batch: Path | None  # "-" for standard input
    collections: Sequence[str] | None
    budget: int
    as_json: bool


class IndexRequest(Request):
    handler = "index"

    config: Path | None
    collections: Sequence[str] | None
    checkouts: Path | None  # where git sources have been fetched already
    force: bool
    clear: bool
    incremental: bool
    only_lists: bool
    is_dry_run: bool
    jobs: int | None  # how many Slurm jobs to embed in
    share: Sequence[int] | None  # job I of N: embed, but do not publish


class CheckRequest(Request):
    handler = "check"

    paths: Sequence[Path]
    as_json: bool


class ModelsRequest(Request):
    handler = "models"

    action: str  # "list", "pull" or "setup"
    name: str = ""
    memory_gb: int | None = None


class UnpackRequest(Request):
    handler = "unpack"

    prefix: Path
    bash_completion: str
