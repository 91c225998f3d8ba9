"""Reads and parses the files of an OpenFOAM case."""

from __future__ import annotations

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from ofa.checks.environment import MAX_FILE_BYTES, CheckEnvironment
from ofa.checks.openfoam.allrun import keeps_patches, preparations
from ofa.checks.openfoam.dictionary import Dictionary, FoamSyntaxError, parse
from ofa.checks.results import CannotCheckError, Finding

INPUT_FOLDERS = ("system", "constant", "0", "0.orig")
_HEADER = re.compile(r"(?m)^\s*FoamFile\b")
_TEMPLATES = (".m4", ".template", ".tmpl", ".org", ".bak", ".old")
_BLOCK_MESHES = ("system/blockMeshDict", "constant/polyMesh/blockMeshDict")
_MAX_FILES = 500


def find_case(path: Path, environment: CheckEnvironment) -> Path | None:
    """Return the case that the path is, or is one of the inputs of."""
    for folder in [path, *path.parents[:4]]:
        inside = path.relative_to(folder).parts
        if (not inside or inside[0] in INPUT_FOLDERS) and "polyMesh" not in inside:
            system = {name.removesuffix(".gz") for name in environment.list_folder(folder / "system")}
            if system & {"controlDict", "fvSchemes", "fvSolution", "blockMeshDict"}:
                return folder
    return None


def read_dictionary(path: Path, environment: CheckEnvironment) -> str:
    """Return a dictionary's text, unpacked if it is gzipped."""
    content = environment.read(path) or b""
    if path.suffix == ".gz":
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise CannotCheckError(f"{path} cannot be unpacked.") from None
    if len(content) > MAX_FILE_BYTES or re.search(rb"format\s+binary;.*\0", content, re.DOTALL):
        raise CannotCheckError(f"{path} is binary or too large.")
    return content.decode("utf-8-sig", errors="replace")


class Case:
    """A case's input files, parsed."""

    def __init__(self, folder: Path, environment: CheckEnvironment) -> None:
        self.folder = folder
        self.top_names = environment.list_folder(folder)
        self.paths: dict[str, Path] = {}  # by the name that OpenFOAM asks for, such as 0/U for 0.orig/U.gz
        self.texts: dict[str, str] = {}
        self.dictionaries: dict[str, Dictionary] = {}
        self.syntax_errors: list[Finding] = []
        self.unread: list[str] = []
        for part in INPUT_FOLDERS:
            for path in _files(folder / part, environment):
                name = re.sub(
                    r"^0\.orig/|(\.orig)?(\.gz)?$", lambda m: "0/" if m[0].endswith("/") else "", self._name(path)
                )
                if name not in self.paths and len(self.paths) < _MAX_FILES:
                    self.paths[name] = path
                    self._read(name, environment)
        self.control = self.dictionaries.get("system/controlDict", Dictionary(is_partial=True))
        self.block_mesh = next(filter(None, map(self.dictionaries.get, _BLOCK_MESHES)), None)
        self.solver = self.control["solver"].word or self.control["application"].word
        self.preparations = preparations(folder, self.solver, environment)

    @property
    def has_regions(self) -> bool:
        return "constant/regionProperties" in self.paths or "regionSolvers" in self.control.entries

    @property
    def remeshing(self) -> list[str]:
        """Return the steps after which the patches may no longer be the block mesh's."""
        return [step for step in self.preparations if not keeps_patches(step)]

    def fields(self) -> Iterator[tuple[Path, Dictionary]]:
        """Yield the path and dictionary of each initial field."""
        for name, dictionary in self.dictionaries.items():
            kind = dictionary["FoamFile"].body["class"].word
            if re.fullmatch("0/[^/]+", name) and re.fullmatch(r"(vol|surface|point)\w+Field", kind):
                yield self.paths[name], dictionary

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.folder))

    def _read(self, name: str, environment: CheckEnvironment) -> None:
        path = self.paths[name]
        if name.endswith(_TEMPLATES) or re.search(r"/polyMesh/(?!boundary$|blockMeshDict$)", name):
            return
        try:
            text = self.texts[name] = read_dictionary(path, environment)
            if _HEADER.search(text) or re.fullmatch(r"system/(\w+Dict|fvSchemes|fvSolution)|0/(U|p)", name):
                self.dictionaries[name] = parse(text)
        except FoamSyntaxError as error:
            self.syntax_errors.append(Finding(path, error.line, str(error)))
        except CannotCheckError:  # `check_case` names these files
            self.unread.append(name)


def _files(folder: Path, environment: CheckEnvironment, depth: int = 3) -> Iterator[Path]:
    for name in environment.list_folder(folder):
        if not name.endswith("/"):
            yield folder / name
        elif depth and name not in ("triSurface/", "geometry/", "boundaryData/", "sets/"):
            yield from _files(folder / name, environment, depth - 1)
