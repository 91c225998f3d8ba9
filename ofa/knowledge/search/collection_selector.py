"""Chooses the collections that a search covers, as they are on disk right now."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import KnowledgeError, did_you_mean
from ofa.knowledge.index.generations import published_collections


class SelectedCollection(NamedTuple):
    """One collection's current folder, and its weight in a search."""

    folder: Path  # a published folder, which never changes
    is_minor: bool
    rebuild_command: str  # shown when the index is damaged
    share: float = 1.0  # its largest fraction of the budget


class CollectionSelector(NamedTuple):
    """The folders to look in, and the collections wanted from them."""

    shared: Sequence[Path]  # a later folder's collection replaces an earlier one's
    private: Path
    names: Sequence[str] | None = None  # None means all
    only: bool = False  # leave out even the private collections that are not named
    minor: Sequence[str] = ()  # searched too, but a passage of these has to be clearly better
    shares: Mapping[str, float] = {}  # a mode's collections, which may not have been filled yet

    def current(self) -> list[SelectedCollection]:
        """Return the wanted collections that exist now. Raise KnowledgeError for an unknown name."""
        shared = {name: link for folder in self.shared for name, link in published_collections(folder).items()}
        private = published_collections(self.private)
        names = list(shared) if self.names is None else self.names
        for name in names:
            if name not in shared and name not in private and name not in self.shares:
                hint = did_you_mean(name, {*shared, *private})
                raise KnowledgeError(f"There is no collection {name}. `ofa index` makes them. {hint}")
        selection = [
            SelectedCollection(
                link.resolve(), name not in names, f"ofa index --clear --collection {name}", self.shares.get(name, 1.0)
            )
            for name, link in shared.items()
            if name in names or (name in self.minor and not self.only)
        ]
        return selection + [
            SelectedCollection(link.resolve(), False, f"ofa --forget-private {name}; ofa --add-private DIR")
            for name, link in private.items()
            if name in names or not self.only
        ]
