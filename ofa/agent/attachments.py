"""Files into a question, by @PATH, and out of a reply, by `save DIR`."""

from __future__ import annotations

import os
import re
from pathlib import PurePath
from typing import NamedTuple

from markdown_it import MarkdownIt

from ofa.agent import events
from ofa.agent.saving import save_files
from ofa.agent.tools.reading import Reader
from ofa.agent.undo import Undo
from ofa.agent.workspace import Workspace

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
_NAME = r"[\w+-][\w.+-]*(?:/[\w.+-]+)*"
_FILE_NAME = re.compile(r".*\.[A-Za-z]\w*|.*/.*|Makefile|Allrun|INCAR|POSCAR|KPOINTS")
# A name that ends the line before a block of code, or is that whole line.
_LEAD_IN = re.compile(rf"(?:[`*]({_NAME})[`*]|^(?:[Ff]ile: )?({_NAME}))[`*:]*\Z", re.MULTILINE)


class Attached(NamedTuple):
    text: str
    images: list[bytes]


def attachments(typed: str, workspace: Workspace, reader: Reader, emit: events.Emit) -> Attached:
    """A mention of no file, such as @property, stays text."""
    texts, images = [], list[bytes]()
    for mention in dict.fromkeys(quoted or bare for quoted, bare in _MENTION.findall(typed)):
        names = [
            name for name in (mention, mention.rstrip(".,;:!?)")) if name and os.path.lexists(workspace.folder / name)
        ]
        if not names:
            if re.search(r"/|\.\w", mention):
                emit(events.Notice(f"Not attached: there is no {mention} in the bound folders."))
            continue
        outcome = reader.tool().run({"path": names[0]})
        if outcome.ok:
            texts.append(f'<file path="{names[0]}">\n{outcome.for_model}\n</file>')
            images += outcome.images
        else:
            emit(events.Notice(f"Not attached: {outcome.for_person}"))
    return Attached("\n".join(texts), images)


def files_in(reply: str) -> dict[str, str]:
    """The blocks of code that the reply gives a file's name, on the fence or just before it."""
    files, lead_in = {}, ""
    for token in MarkdownIt().parse(reply):
        if token.type == "inline":
            lead_in = token.content
        elif token.type == "fence":
            before = _LEAD_IN.search(lead_in)
            names = [*re.findall(_NAME, token.info)[-1:], *([before[1] or before[2]] if before else [])]
            for name in [name for name in names if _FILE_NAME.fullmatch(name) and ".." not in PurePath(name).parts][:1]:
                files[name] = token.content
            lead_in = ""
    return files


def save_reply(reply: str, folder: str, workspace: Workspace, undo: Undo) -> str:
    return save_files(files_in(reply) or {"reply.md": f"{reply}\n"}, folder, workspace, undo)
