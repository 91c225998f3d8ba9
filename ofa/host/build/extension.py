"""The VS Code extension's stage of the build."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ofa.host.build.cache import BuildCache

_NODE = "nodejs=22"
_SOURCES = ("src", "test", ".npmrc", "README.md", "biome.json", "package.json", "package-lock.json", "tsconfig.json")


def build_extension(cache: BuildCache) -> Path:
    """Package the extension, and return the path of its .vsix file."""
    node = cache.stage("node", "Installing Node.js", [_NODE], lambda folder: cache.conda_create(folder, _NODE))
    sources = [cache.source / "vscode" / name for name in _SOURCES]

    def package(folder: Path) -> None:
        folder.mkdir()
        for path in sources:
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, folder / path.name)
        npm = ["env", f"--chdir={folder}", f"PATH={node}/bin:{os.environ['PATH']}", "npm"]
        cache.run(*npm, "ci", "--ignore-scripts")
        cache.run(*npm, "run", "package")

    return cache.stage("vscode", "Packaging the VS Code extension", sources, package) / "ofa.vsix"
