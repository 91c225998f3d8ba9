"""Imports point one way, so the trusted host side stays small."""

import ast
import graphlib
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "ofa"
SHARED = {"__version__", "errors", "tunnel", "wire"}
TRUSTED = {
    "config": set(),
    "trash": {"config"},
    "sandbox": {"trash", "config"},
    "slurm": {"sandbox", "config"},
    "host": {"slurm", "sandbox", "trash", "config"},
}
_BELOW_THE_AGENT = {"model", "knowledge", "checks", "config"}
MAY_IMPORT = {
    **TRUSTED,
    **{name: {"config"} for name in ("model", "knowledge", "checks")},
    "agent": _BELOW_THE_AGENT,
    **{name: {"agent", *_BELOW_THE_AGENT} for name in ("ui", "serve")},
    "image": {"cli", "ui", "serve", "agent", "sandbox", "trash", *_BELOW_THE_AGENT},
}
PARTS = sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))


def imports(files):
    """(file, the imported name's parts), also for imports inside functions."""
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield str(file.relative_to(PACKAGE)), f"{prefix}{alias.name}".split(".")


@pytest.mark.parametrize("part", PARTS)
def test_a_part_imports_only_what_is_below_it(part):
    allowed = {part, *SHARED, *MAY_IMPORT[part]}
    found = imports((PACKAGE / part).rglob("*.py"))
    assert [(file, name) for file, name in found if name[0] in ("ofa", "") and name[1] not in allowed] == []


def test_no_modules_import_each_other():
    graph = {}
    for file, name in imports(PACKAGE.rglob("*.py")):
        if name[0] == "ofa":  # its last part is a module, or a name in one
            graph.setdefault(file, set()).update(f"{'/'.join(name[1:end])}.py" for end in (-1, None))
    assert "errors.py" in graphlib.TopologicalSorter(graph).static_order()


def test_the_trusted_parts_need_only_spython_and_tomli():
    files = [*PACKAGE.glob("*.py"), *(file for part in TRUSTED for file in (PACKAGE / part).rglob("*.py"))]
    assert {name[0] for _, name in imports(files)} - sys.stdlib_module_names == {"ofa", "spython", "tomli"}
