"""Files that the user attaches to a question with @PATH."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from ofa.agent import events
from ofa.agent.tools.base import Tool
from ofa.agent.workspace.files import Workspace

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')


class Attached(NamedTuple):
    """The attached files' text, and those that are images."""

    text: str
    images: list[bytes]


def attachments(message: str, workspace: Workspace, read_tool: Tool, emit: events.Emit) -> Attached:
    """Read each file that the message mentions. A mention that names no file, such as @property, is ignored."""
    texts, images = [], list[bytes]()
    for mention in dict.fromkeys(quoted or bare for quoted, bare in _MENTION.findall(message)):
        names = [
            name for name in (mention, mention.rstrip(".,;:!?)")) if name and os.path.lexists(workspace.cwd / name)
        ]
        if not names:
            if re.search(r"/|\.\w", mention):
                emit(events.Notice(f"Not attached: there is no {mention} in the bound folders."))
            continue
        result = read_tool.run({"path": names[0]})
        if result.ok:
            texts.append(f'<file path="{names[0]}">\n{result.for_model}\n</file>')
            images += result.images
        else:
            emit(events.Notice(f"Not attached: {result.for_user}"))
    return Attached("\n".join(texts), images)
