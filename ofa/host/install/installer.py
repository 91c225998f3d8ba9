"""Adding a version to a prefix, and making it the default.

Each version keeps its own Python and image in PREFIX/versions, so running chats and queued jobs outlive an upgrade.
"""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from ofa.common.atomic_write import atomic_symlink
from ofa.common.errors import ConfigError, SandboxError, tell
from ofa.host.install.placement import refusal
from ofa.host.install.proposal import Proposal
from ofa.host.install.proposals import propose_settings
from ofa.host.install.repack import repack
from ofa.host.install.wizard import confirm_proposals, fill_template, settle_allocation
from ofa.sandbox.apptainer import apptainer_argv, apptainer_environment, explain_failure
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount


def install(prefix: Path, image: Path | None, is_interactive: bool, may_repack: bool) -> None:
    """Install the image in the prefix as its default version, and write site.toml if there is none."""
    context = Context(os.environ, folder=Path("/"))  # the current folder may well be the prefix
    prefix = prefix.expanduser().resolve()
    image = image.resolve() if image else context.image()
    if not image.is_file():
        raise ConfigError(f"There is no image at {image}. Name one with --image.")
    nearest = next(folder for folder in (prefix, *prefix.parents) if os.path.exists(folder))
    if not os.access(nearest, os.W_OK):  # check now, or the wizard's answers would be lost
        raise ConfigError(f"You cannot write to {nearest}. Have {prefix} made for you, or choose another prefix.")
    site_file = prefix / "site.toml"
    proposals = [] if site_file.exists() else _first_settings(context, prefix, is_interactive and sys.stdin.isatty())
    version = add_version(context, image, prefix, shutil.copyfile)
    if site_file.exists():
        tell(f"{site_file} is kept as it is.")
    else:
        template = (version / "site.toml").read_text()
        proposals = [item for item in proposals if f"\n# {item.name} = " in template]  # an older image knows fewer
        site_file.write_text(fill_template(template, proposals), encoding="utf-8")
        tell("".join([f"Wrote {site_file}.", *(f"\n  {item.key} = {item.value}" for item in proposals)]))
    if may_repack:
        repack(context, version / "ofa.sif")
    make_default(version)
    _link(prefix / "ofa.sif", version / "ofa.sif")
    tell(
        f"Installed {version.name}. Next:\n"
        f"  {prefix}/bin/ofa models setup    # or copy weights into {prefix}/models\n"
        f"  {prefix}/bin/ofa doctor\n"
        f"Users type: module use {prefix}/modulefiles && module load assistant && ofa"
    )
    if closed := [folder for folder in (prefix, *prefix.parents) if not folder.stat().st_mode & 0o011]:
        tell(f"Other users cannot enter {closed[-1]}. Open it with chmod, or install elsewhere.")


def _first_settings(context: Context, prefix: Path, may_ask: bool) -> list[Proposal]:
    """Return the settings for a new site.toml: proposed, confirmed, and tried on Slurm."""
    proposals = propose_settings(context, Path(context.environ.get("OLLAMA_MODELS") or prefix / "models"))
    needs_allocation = any(proposal.table == "scheduler" for proposal in proposals)
    if proposals and may_ask:
        proposals = confirm_proposals(proposals)
    return settle_allocation(proposals, functools.partial(refusal, context), may_ask) if needs_allocation else proposals


def add_version(context: Context, image: Path, prefix: Path, copy: Callable[[Path, Path], object]) -> Path:
    """Unpack the image's launcher into the prefix, put the image there with `copy`, and return the version's folder."""
    os.umask(0o022)  # for all of the site's users
    prefix.mkdir(parents=True, exist_ok=True)
    apptainer = context.apptainer()
    command = apptainer_argv(apptainer, image, [Mount.in_place(prefix, writable=True)], network=True)
    result = subprocess.run(
        [*command, "-m", "ofa", "unpack", str(prefix)],
        env=apptainer_environment(apptainer, context.environ),
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode:
        raise SandboxError(f"Could not unpack {image}: {explain_failure(result.stderr)}")
    version = Path(result.stdout.strip())
    _link(version / "libexec/apptainer", apptainer)
    if not (version / "ofa.sif").exists():
        partial = version / ".ofa.sif.partial"
        partial.unlink(missing_ok=True)
        copy(image, partial)
        partial.chmod(0o555)
        partial.replace(version / "ofa.sif")
    return version


def make_default(version: Path) -> None:
    """Point the prefix's modulefile, `current` and bin/ofa at this version."""
    prefix = version.parents[1]
    modules = prefix / "modulefiles/assistant"
    for suffix, name in ((".lua", "assistant.lua"), ("", "assistant.tcl")):
        _link(modules / f"{version.name}{suffix}", version / "modulefiles" / name)
    # Lmod and Environment Modules both read this form.
    (modules / ".version").write_text(f'#%Module\nset ModulesVersion "{version.name}"\n')
    _link(prefix / "current", version)
    _link(prefix / "bin/ofa", version / "bin/ofa")


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    atomic_symlink(link, target)  # users may be starting ofa meanwhile
