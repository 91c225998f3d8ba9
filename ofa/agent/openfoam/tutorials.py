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
_INPUT_FILE = re.compile(r"(system|constant|0|0\.orig)/[^/]+|Allrun")
_ESSENTIAL_PREFIXES = ("system/controlDict", "0", "constant", "system/fvS", "system/blockMeshDict", "Allrun")
_DECORATION = re.compile(r"(?s:/\*-----.*?\*/)|// \* \* \*.*|// \*{9}.*|(?<=\S ) +")
_STOP_WORDS = ("and", "with", "over", "the", "flow", "foam", "case")
_FILE_MARKER = "ofa-file "
_VERSION_SCRIPT = "command -v foamRun >/dev/null && echo foamRun; blockMesh -help 2>&1 | grep ^Using:"
_LIST_SCRIPT = 'cd "${FOAM_TUTORIALS:?}" && find . -path "*/system/controlDict*" -type f'
_PRINT_SCRIPT = (
    'cd "$FOAM_TUTORIALS"/{} && for file in Allrun system/* constant/* 0/* 0.orig/*; do [ ! -f "$file" ] || '
    '{{ echo "{}${{file%.gz}}"; gzip -dcf "$file" | head -c {}; echo; }}; done'
)


def describe_installation(environment: CheckEnvironment) -> str:
    """Return a sentence for the model on which OpenFOAM is installed and how its cases name a solver."""
    output = _run_script(_VERSION_SCRIPT, environment)
    version = re.search(r"Using: (.*?)(?: - visit| \(see|$)", output, re.MULTILINE)
    if not version:
        return "No OpenFOAM is installed here. Write for the version that the user names, or else the tutorial's."
    if "foamRun" in output.split():
        return f"{version[1]} is installed, from the Foundation: it runs foamRun, with `solver` in controlDict."
    fork = "ESI (openfoam.com)" if "openfoam.com" in output else "the Foundation"
    return f"{version[1]} is installed, from {fork}: it has no foamRun, so name an `application` in controlDict."


class Tutorials:
    """The installation's tutorials if it has any, since they match its version, and otherwise the indexed ones."""

    def __init__(self, environment: CheckEnvironment, library: Callable[[], Library] | None) -> None:
        self._environment = environment
        listed = [line[2:] for line in _run_script(_LIST_SCRIPT, environment).split("\n") if line.startswith("./")]
        self._library = library() if library and not listed else None
        self._indexed = self._library.sources() if self._library else []
        found = (re.fullmatch(r"(.+)/system/controlDict(\.gz)?", name) for name in listed or self._indexed)
        self.names = sorted(match[1] for match in found if match)

    def nearest_first(self, request: str) -> list[str]:
        """Rank the tutorials by the words in their paths, and by how many of their passages a search finds."""
        from rank_bm25 import BM25Plus

        from ofa.knowledge.index.terms import terms

        def words(text: str) -> list[str]:
            return [term for term in terms(text.replace("/", " ")) if len(term) > 2 and term not in _STOP_WORDS]

        paths = [words(f"{name.lower()} {re.sub('(?<=[a-z])(?=[A-Z0-9])', ' ', name)}") for name in self.names]
        scores = dict(zip(self.names, BM25Plus(paths).get_scores(words(request)), strict=True))
        hits = self._library.search(request, _SEARCHED_CHARS).hits if self._library else []
        hit_counts = Counter(name for hit in hits for name in self.names if hit.source.startswith(f"{name}/"))
        simplest_first = sorted(self.names, key=lambda name: ("incompressible" not in name, len(name)))
        return sorted(simplest_first, key=lambda name: -scores[name] - min(hit_counts[name], 3))

    def files(self, name: str) -> dict[str, str]:
        """Return as many whole files of a tutorial as fit, starting with those that every case has."""
        if self._library:
            inside = [source.removeprefix(f"{name}/") for source in self._indexed if source.startswith(f"{name}/")]
            wanted = filter(_INPUT_FILE.fullmatch, inside)
            texts = {
                path.removesuffix(".gz"): "\n".join(self._library.read_document(f"{name}/{path}")[1]) for path in wanted
            }
        else:
            shown = _run_script(
                _PRINT_SCRIPT.format(shlex.quote(name), _FILE_MARKER, _MAX_FILE_CHARS), self._environment
            )
            texts = dict(re.findall(rf"(?ms)^{_FILE_MARKER}(\S+)\n(.*?)(?=^{_FILE_MARKER}|\Z)", shown))
        files, remaining = {}, _MAX_CASE_CHARS
        for path in sorted(texts, key=lambda path: [not path.startswith(start) for start in _ESSENTIAL_PREFIXES]):
            text = re.sub(r"\n\s*\n", "\n", _DECORATION.sub("", texts[path])).strip()
            if len(texts[path]) < _MAX_FILE_CHARS and len(text) <= remaining:
                files[re.sub(r"\.orig\b", "", path)], remaining = text, remaining - len(text)
        return files


def _run_script(script: str, environment: CheckEnvironment) -> str:
    with suppress(CannotCheckError):
        return environment.run(script).output
    return ""
