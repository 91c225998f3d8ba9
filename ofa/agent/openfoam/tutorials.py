"""The installed OpenFOAM, and the tutorial that is nearest to a request."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from ofa.checks.environment import CheckEnvironment
from ofa.checks.results import CannotCheckError
from ofa.common.errors import suppress

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library

_MAX_FILE_CHARS = 6000
_MAX_CASE_CHARS = 24000
_SEARCHED_CHARS = 12000
_INPUT = re.compile(r"(system|constant|0|0\.orig)/[^/]+|Allrun")
_FIRST = ("system/controlDict", "0", "constant", "system/fvS", "system/blockMeshDict", "Allrun")
_DECORATION = re.compile(r"(?s:/\*-----.*?\*/)|// \* \* \*.*|// \*{9}.*|(?<=\S ) +")
_IN_ANY_REQUEST = ("and", "with", "over", "the", "flow", "foam", "case")
_MARK = "ofa-file "
_VERSION = "command -v foamRun >/dev/null && echo foamRun; blockMesh -help 2>&1 | grep ^Using:"
_LIST = 'cd "${FOAM_TUTORIALS:?}" && find . -path "*/system/controlDict*" -type f'
_SHOW = (
    'cd "$FOAM_TUTORIALS"/{} && for file in Allrun system/* constant/* 0/* 0.orig/*; do [ ! -f "$file" ] || '
    '{{ echo "{}${{file%.gz}}"; gzip -dcf "$file" | head -c {}; echo; }}; done'
)


def installed_fork(bench: CheckEnvironment) -> str:
    """What the model must know of it."""
    said = _output(_VERSION, bench)
    version = re.search(r"Using: (.*?)(?: - visit| \(see|$)", said, re.MULTILINE)
    if not version:
        return "No OpenFOAM is installed here. Write for the version that the user names, or else the tutorial's."
    if "foamRun" in said.split():
        return f"{version[1]} is installed, from the Foundation: it runs foamRun, with `solver` in controlDict."
    fork = "ESI (openfoam.com)" if "openfoam.com" in said else "the Foundation"
    return f"{version[1]} is installed, from {fork}: it has no foamRun, so name an `application` in controlDict."


class Tutorials:
    """The installation's own where it has them, since they are of its version; otherwise the indexed ones."""

    def __init__(self, bench: CheckEnvironment, library: Callable[[], Library] | None) -> None:
        self._bench = bench
        listed = [line[2:] for line in _output(_LIST, bench).split("\n") if line.startswith("./")]
        self._library = library() if library and not listed else None
        self._indexed = self._library.sources() if self._library else []
        found = (re.fullmatch(r"(.+)/system/controlDict(\.gz)?", name) for name in listed or self._indexed)
        self.names = sorted(match[1] for match in found if match)

    def nearest_first(self, request: str) -> list[str]:
        """By the words of each one's path, and by how many passages of it a search finds."""
        from rank_bm25 import BM25Plus

        from ofa.knowledge.index.terms import terms

        def words(text: str) -> list[str]:
            return [term for term in terms(text.replace("/", " ")) if len(term) > 2 and term not in _IN_ANY_REQUEST]

        paths = [words(f"{name.lower()} {re.sub('(?<=[a-z])(?=[A-Z0-9])', ' ', name)}") for name in self.names]
        scores = dict(zip(self.names, BM25Plus(paths).get_scores(words(request)), strict=True))
        hits = self._library.search(request, _SEARCHED_CHARS).hits if self._library else []
        found = Counter(name for hit in hits for name in self.names if hit.source.startswith(f"{name}/"))
        plainest_first = sorted(self.names, key=lambda name: ("incompressible" not in name, len(name)))
        return sorted(plainest_first, key=lambda name: -scores[name] - min(found[name], 3))

    def files(self, name: str) -> dict[str, str]:
        """Whole ones only, and those that every case has come first."""
        if self._library:
            inside = [source.removeprefix(f"{name}/") for source in self._indexed if source.startswith(f"{name}/")]
            wanted = filter(_INPUT.fullmatch, inside)
            texts = {
                each.removesuffix(".gz"): "\n".join(self._library.read_document(f"{name}/{each}")[1]) for each in wanted
            }
        else:
            shown = _output(_SHOW.format(shlex.quote(name), _MARK, _MAX_FILE_CHARS), self._bench)
            texts = dict(re.findall(rf"(?ms)^{_MARK}(\S+)\n(.*?)(?=^{_MARK}|\Z)", shown))
        files, room = {}, _MAX_CASE_CHARS
        for path in sorted(texts, key=lambda path: [not path.startswith(start) for start in _FIRST]):
            text = re.sub(r"\n\s*\n", "\n", _DECORATION.sub("", texts[path])).strip()
            if len(texts[path]) < _MAX_FILE_CHARS and len(text) <= room:
                files[re.sub(r"\.orig\b", "", path)], room = text, room - len(text)
        return files


def _output(script: str, bench: CheckEnvironment) -> str:
    with suppress(CannotCheckError):
        return bench.run(script).output
    return ""
