"""One setting that `ofa install` proposes."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple


class Proposal(NamedTuple):
    """A suggested value for one setting, with the question that the wizard asks about it."""

    key: str  # TABLE.NAME
    value: str | int | list[str]
    question: str
    choices: Collection[str] = ()  # if empty, any value is allowed

    @property
    def table(self) -> str:
        return self.key.partition(".")[0]

    @property
    def name(self) -> str:
        return self.key.partition(".")[2]
