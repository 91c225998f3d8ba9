"""Files that join a question, by @PATH."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from ofa.agent import events
from ofa.agent.tools.read import FileReader
from ofa.agent.workspace.files import Workspace

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')


class Attached(NamedTuple):
    text: str
    images: list[bytes]


def attachments(typed: str, workspace: Workspace, reader: FileReader, emit: events.Emit) -> Attached:
    """A mention of no file, such as @property, stays text."""
    texts, images = [], list[bytes]()
    for mention in dict.fromkeys(quoted or bare for quoted, bare in _MENTION.findall(typed)):
        names = [
            name for name in (mention, mention.rstrip(".,;:!?)")) if name and os.path.lexists(workspace.cwd / name)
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
            emit(events.Notice(f"Not attached: {outcome.for_user}"))
    return Attached("\n".join(texts), images)
