"""The commands and flags that a user can type."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import NoReturn

from ofa import __version__
from ofa.config.models import THINKING_LEVELS
from ofa.config.modes import DEFAULT_BUDGET
from ofa.host.evaluation.suite import LEVELS

_NAMED_AS_THEIR_FLAGS = ("code", "hpc", "openfoam", "amrex", "marbles", "quantum-computing", "vasp")
MODES = {**{name: name for name in _NAMED_AS_THEIR_FLAGS}, "rhel9_reframe": "reframe"}  # by flag
APPROVAL_MODES = ("read-only", "ask", "auto", "all")
SUMMARIES = {
    "exec": "run one command in the workbench",
    "jobs": "list this project's jobs, or say why one waits or failed",
    "bind": "list or remember extra folders for this project",
    "chats": "list or delete saved conversations",
    "trash": "list or restore what commands deleted or replaced",
    "search": "show what retrieval would give the model",
    "index": "refresh the shared collections",
    "check": "verify a job script, a case or an input file",
    "mcp": "serve the documentation to other agents",
    "status": "show the model's allocation and the server",
    "stop": "end the server and release the model's allocation now",
    "models": "get a model, or list them",
    "eval": "score a model on real tasks, or retrieval on questions",
    "doctor": "try each part of this deployment",
    "build": "build the image",
    "install": "deploy an image, its launcher and a modulefile",
    "unpack": "write the launcher out of the image",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ofa: {message}. See `{self.prog} --help`.\n")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 65536:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def _path(text: str) -> Path:
    if not text:  # an unset variable must not mean the current folder
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def chat_parser() -> _Parser:
    listing = "\n".join(f"  ofa {name:8} {summary}" for name, summary in SUMMARIES.items())
    parser = _Parser(
        prog="ofa",
        description="An AI assistant for Slurm clusters. It sees only the current folder.",
        epilog=f"other commands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("question", nargs="*", help="one task, then exit; piped input joins it (default: chat)")
    add("--mode", default="code", metavar="NAME", help="a mode of the image or the site (default: code)")
    for flag, mode in MODES.items():
        add(f"--{flag}", dest="mode", action="store_const", const=mode, help=f"the same as --mode {mode}")
    add("--list-modes", action="store_true", help="list the modes, the site's own included")
    add("--resume", nargs="?", const="", metavar="ID", help="go on with the project's latest chat, or with that one")
    add("--model", metavar="ID", help="the model to use")
    add("--think", choices=THINKING_LEVELS, default="", help="how much the model thinks (default: its own way)")
    add("--list-models", action="store_true", help="list the installed models")
    add("--approve", choices=APPROVAL_MODES, default="ask", help="what needs no asking (default: ask)")
    add("--no-rag", action="store_true", help="do not add documentation to questions")
    add("--no-checks", action="store_true", help="do not verify the files that the model writes")
    add("--local", action="store_true", help="run the model here, without an allocation")
    add("--json", action="store_true", help="print a task's events as JSON Lines")
    add("--trial", action="store_true", help=argparse.SUPPRESS)  # for eval: no memory, and jobs need no asking
    add("--tool-trial", action="store_true", help=argparse.SUPPRESS)  # for doctor
    case = parser.add_argument_group("OpenFOAM cases").add_argument
    case("--save", type=_path, metavar="DIR", help="write the case into this new or empty folder")
    case("--fast", action="store_true", help="write it in one pass, without a plan")
    private = parser.add_argument_group("your own documents, which every mode then searches")
    one_of = private.add_mutually_exclusive_group().add_argument
    one_of("--add-private", type=_path, metavar="DIR", help="index a folder, or refresh it")
    one_of("--list-private", action="store_true", help="list your private collections")
    one_of("--forget-private", metavar="NAME", help="remove one from the index, or all")
    private.add_argument("--private-name", metavar="NAME", help="its name (default: the folder's)")
    private.add_argument(
        "--private-ocr", choices=("auto", "force", "off"), help="read PDF pages as images (default: auto)"
    )
    server = parser.add_argument_group("an OpenAI-compatible server").add_argument
    server("--serve", action="store_true", help="serve each mode as a model")
    server("--serve-port", type=_port, metavar="N", help="default: one that is stable for you")
    server("--serve-local-port", type=_port, metavar="N", help="the laptop's end of the printed tunnel")
    server("--serve-host", metavar="ADDR", help="the address to listen on (default: loopback)")
    server("--serve-api-key-file", type=_path, metavar="PATH", help="default: $OFA_SCRATCH/.ofa_api_key")
    server("--serve-no-auth", action="store_true", help="need no key, and answer only your own processes")
    server("--serve-quiet", action="store_true", help="print no line for each request")
    server("--serve-enable-tools", action="store_true", help="pass clients' tools to the model")
    add("--version", action="version", version=f"ofa {__version__}")
    return parser


def command_parser(command: str) -> _Parser:
    parser = _Parser(prog=f"ofa {command}", description=SUMMARIES[command], allow_abbrev=False)
    add = parser.add_argument
    if command == "exec":
        add("--with-model", action="store_true", help="give it the model and the documentation on its loopback")
        add("--model", metavar="ID", help="the model to use")
        add("program", nargs=argparse.REMAINDER, metavar="-- CMD...")
    elif command == "jobs":
        add("id", nargs="?", help="any job of yours, also one that you submitted by hand")
        add("--json", action="store_true")
    elif command == "check":
        add("path", nargs="+", type=_path, metavar="PATH")
        add("--json", action="store_true", help="print an object for each check")
    elif command == "bind":
        add("folder", nargs="?", metavar="DIR[:ro]")
        add("--remove", action="store_true", help="forget the folder")
    elif command == "chats":
        add("action", nargs="?", choices=("delete",))
        add("id", nargs="?", metavar="ID|all", help="any unambiguous part of an id")
        add("--all-projects", action="store_true", help="default: only this project's")
        add("--json", action="store_true")
    elif command == "trash":
        add("action", nargs="?", choices=("restore", "empty"))
        add("path", nargs="?", type=_path, metavar="PATH", help="a file or a folder to restore")
        add("--version", type=_positive, metavar="N", help="as the listing numbers them; 1 is the newest")
        add("--json", action="store_true")
    elif command == "search":
        add("query", nargs="*")
        add("--collection", action="append", metavar="NAME", help="search only this one (default: all)")
        add("--budget", type=_positive, default=DEFAULT_BUDGET, metavar="CHARS")
        add("--batch", type=Path, metavar="FILE", help='JSON Lines, each with a "question"')
        add("--json", action="store_true")
    elif command == "index":
        add("--config", type=Path, metavar="FILE", help="default: $OFA_ROOT/collections.toml")
        add("--collection", action="append", metavar="NAME", help="refresh only this one")
        add("--force", action="store_true", help="embed everything again")
        add("--clear", action="store_true", help="start from nothing, so that kept passages go too")
        add("--incremental", action="store_true", help="keep the passages of deleted files")
        add("--list", action="store_true", help="show the collections and their sources")
        add("--dry-run", action="store_true", help="show which files would be added, updated or removed")
        add("--slurm", type=_positive, nargs="?", const=1, metavar="N", help="embed in N jobs (default: 1)")
        add("--checkouts", type=Path, help=argparse.SUPPRESS)  # git sources are there already
        add("--share", type=int, nargs=2, help=argparse.SUPPRESS)  # job I of N: embed, but do not publish
    elif command == "mcp":
        add("--http", action="store_true", help="listen on a port, in place of stdio")
        add("--public", action="store_true", help="need no key, and serve only the shared collections")
        add("--host", metavar="ADDR", help="default: loopback")
        add("--port", type=_port, metavar="N")
    elif command in ("status", "doctor"):
        add("--json", action="store_true")
    elif command == "eval":
        add("tasks", nargs="*", metavar="TASK", help="default: all")
        add("--list", action="store_true", help="show the tasks")
        add("--model", metavar="ID", help="the model to score")
        add("--no-checks", action="store_true", help="without the modes' checks of what the model writes")
        add("--local", action="store_true", help="run the model here, without an allocation")
        add("--minutes", type=_positive, default=10, metavar="N", help="for each task (default: 10)")
        add("--suite", type=_path, action="append", metavar="FILE", help="tasks of your own")
        add("--level", choices=LEVELS, help="only the tasks of this level")
        add("--split", choices=("tuning", "held-out"), help="only the tasks that ofa was tuned on, or the others")
        add("--repeat", type=_positive, default=1, metavar="N", help="try each task N times")
        add("--agent", metavar="COMMAND", help='score another agent: a shell command that gets the task as "$1"')
        add("--transcripts", type=_path, metavar="DIR", help="save what the agent printed in each attempt")
        add("--control", choices=("reference", "nothing"), help="in place of a model: each solution, or nothing")
        add("--retrieval", type=_path, metavar="FILE", help='score retrieval on lines with "question" and "evidence"')
        add("--collection", action="append", metavar="NAME", help="with --retrieval: search only this one")
        add("--budget", type=_positive, default=DEFAULT_BUDGET, metavar="CHARS", help="with --retrieval")
        add("--json", action="store_true")
    elif command == "models":
        actions = parser.add_subparsers(dest="action", required=True)
        pull = actions.add_parser("pull", help="get a named model")
        pull.add_argument("name", help="an Ollama name, hf:ORG/REPO, a GGUF file or a safetensors folder")
        actions.add_parser("list", help="list the installed ones, best first")
        setup = actions.add_parser("setup", help="get one that suits the hardware, unless one is installed")
        setup.add_argument("--memory-gb", type=_positive, help="the memory to fit (default: detected)")
    elif command == "build":
        add("--source", type=_path, metavar="DIR", help="a checkout (default: here, or else the installed package)")
        add("--output", type=_path, metavar="DIR", help="default: the checkout's build, or else $OFA_ROOT")
        add("--config", type=_path, metavar="FILE", help="bake in these collections, and the prompts beside the file")
        add("--weights", type=_path, metavar="DIR", help="bake in this folder of models")
        add("--only-vscode", action="store_true", help="build only the VS Code extension")
        add("--gpu", choices=("auto", "cuda", "rocm", "cpu"), default="auto")
        add("--base", default="docker://debian:bookworm-slim", metavar="URI", help="a Debian base image")
        add("--compression", choices=("lz4", "gzip", "zstd"), default="lz4")
    elif command in ("install", "unpack"):
        add("prefix", type=_path)
        if command == "install":
            add("--image", type=Path, metavar="SIF", help="default: the one in use")
            add("--non-interactive", action="store_true", help="take every proposal for site.toml")
    return parser
