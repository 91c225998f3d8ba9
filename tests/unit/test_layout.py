"""Imports point one way, so the trusted host side stays small."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "ofa"
SHARED = {"__version__", "common"}
TRUSTED = {
    "common": set(),
    "config": set(),
    "storage": {"config"},
    "listener": {"config"},
    "sandbox": {"storage", "config"},
    "slurm": {"sandbox", "config"},
    "host": {"slurm", "sandbox", "listener", "storage", "config"},
    "cli": {"host", "slurm", "sandbox", "listener", "storage", "config"},
}
_BELOW_THE_AGENT = {"model", "knowledge", "checks", "storage", "config"}
MAY_IMPORT = {
    **TRUSTED,
    **{name: {"config"} for name in ("model", "knowledge", "checks")},
    "agent": _BELOW_THE_AGENT,
    **{name: {"agent", *_BELOW_THE_AGENT} for name in ("ui", "serve")},
    "app": {"ui", "serve", "agent", "sandbox", "listener", *_BELOW_THE_AGENT},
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
    assert "common/errors.py" in graphlib.TopologicalSorter(graph).static_order()


def test_the_trusted_parts_need_only_spython_and_tomli():
    files = [*PACKAGE.glob("*.py"), *(file for part in TRUSTED for file in (PACKAGE / part).rglob("*.py"))]
    assert {name[0] for _, name in imports(files)} - sys.stdlib_module_names == {"ofa", "spython", "tomli"}


@pytest.mark.parametrize("package", sorted(PACKAGE.glob("*/**/__init__.py")), ids=lambda path: path.parent.name)
def test_each_package_says_where_it_runs(package):
    places = "on the host|agent's container|model's container|inside a workbench|every process"
    assert re.search(places, " ".join(ast.get_docstring(ast.parse(package.read_text())).split()))


def test_a_workbench_starts_without_slow_imports():
    modules = ", ".join(f"ofa.sandbox.guest.{name}" for name in ("init", "exec_command"))
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-Sc", program], cwd=PACKAGE.parent, text=True).split()
    assert "ofa.common.protocol" in loaded and not {"typing", "logging", "pathlib", "dataclasses"} & set(loaded)


def test_no_process_is_forked_with_preexec_fn():
    assert [file.name for file in PACKAGE.rglob("*.py") if "preexec_fn=" in file.read_text()] == []


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_map_names_only_files_that_exist(page):
    root = PACKAGE.parent
    named = re.findall(r"`([a-z_]+/[a-z_/]*(?:\.py|\.c)?)`", (root / page).read_text())
    places = (root, PACKAGE, PACKAGE / "model", root / "tests/unit")
    missing = {name for name in named if not any((place / name).exists() for place in places)}
    assert len(named) > 10 and missing <= {"ofa/cli/commands/quota.py", "auth/slurm"}  # an example, and a plug-in
