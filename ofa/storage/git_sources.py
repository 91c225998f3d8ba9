"""Fetch a collection's git sources. The launcher does this on the host, where the user's credentials are."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from ofa.common.errors import ConfigError, tell
from ofa.config.collections import Source
from ofa.config.paths import within

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 1800


def fetch_git_sources(sources: Iterable[Source], environ: Mapping[str, str]) -> None:
    """Check out each git source at its revision. One that cannot be fetched is reported, and left as it was."""
    from_git = [source for source in sources if source.git]
    for source in {source.checkout: source for source in from_git}.values():
        try:
            _fetch(source, environ)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            cause = (error.stderr or b"no answer").decode(errors="replace").strip().partition("\n")[0]
            tell(f"Cannot fetch {source.rev} of {source.git}: {cause}. Check git, rev and the network.")
    for source in from_git:
        _check_path(source)


def _check_path(source: Source) -> None:
    # Otherwise, whoever can push to the repository could use a link to publish the indexing user's own files.
    if not within(Path(os.path.realpath(source.path)), source.checkout.resolve()):
        raise ConfigError(f"{source} is a link that leads out of the repository. Choose another path.")
    if os.listdir(source.checkout) and not source.path.exists():
        tell(f"There is no {source}. Check the source's path.")


def _fetch(source: Source, environ: Mapping[str, str]) -> None:
    program = shutil.which("git", path=environ.get("PATH"))
    if not program:
        raise ConfigError(f"{source.git} needs git, which is not on PATH. Load it, or use a path source.")
    environment = {name: value for name, value in environ.items() if name != "GIT_INDEX_FILE"}
    environment.update(
        GIT_DIR=str(source.checkout.parent / ".git"), GIT_WORK_TREE=str(source.checkout), GIT_TERMINAL_PROMPT="0"
    )

    def git(*arguments: str, check: bool = True) -> str:
        return subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=source.checkout,
            env=environment,
            timeout=_TIMEOUT_SECONDS,
            check=check,
        ).stdout.decode()

    source.checkout.mkdir(parents=True, exist_ok=True)
    git("init", "--quiet")
    if git("rev-parse", "--verify", "--quiet", "HEAD", check=False).strip() != source.rev:
        log.info("Fetching %s at %s", source.git, source.rev)
        git("fetch", "--quiet", "--depth=1", "--", source.git, source.rev)
        git("checkout", "--quiet", "--force", "--detach", "FETCH_HEAD")
