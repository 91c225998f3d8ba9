"""The stage that makes the image's Debian base system."""

from __future__ import annotations

import logging
import os
import re
import shutil
import subprocess
from pathlib import Path

from ofa.common.errors import tell
from ofa.host.build.cache import BuildCache, BuildError
from ofa.host.build.definitions import build_definition

log = logging.getLogger(__name__)

_DOCUMENTED_APPTAINER = "1.4.5"


def build_base(cache: BuildCache, base_uri: str, folder: Path) -> None:
    """Build the base system in `folder`, from `base_uri` or, if that cannot be reached, from Debian's packages."""
    scratch = cache.empty_scratch()
    _prepare_build_files(cache, scratch)
    if not _try_pull(cache, base_uri, scratch / "root"):
        if not cache.context.find_program("apt-get"):
            raise BuildError(
                f"{base_uri} cannot be reached, and this machine has no apt-get to use in its place. "
                "Name a reachable Debian image with --base, or build elsewhere and copy the SIF."
            )
        tell(f"{base_uri} cannot be reached, so the base is made from Debian's packages.")
        cache.run(cache.source / "container/seed.sh", scratch / "root", scratch / "apt")
    build_definition(cache, cache.source / "container/base.def", folder, {}, ["--sandbox", "--fix-perms"])
    (folder / "etc/hosts").write_text("127.0.0.1 localhost\n::1 localhost\n")
    shutil.rmtree(scratch)
    tell(f"It has the manual of Slurm {(folder / 'ofa/docs/slurm/VERSION').read_text().strip()}.")


def _try_pull(cache: BuildCache, uri: str, root: Path) -> bool:
    """Unpack the base image into `root`, and return False if its registry cannot be reached.

    A bad local image is an error, since the user named it.
    """
    try:
        build_definition(cache, _absolute_uri(uri), root, {}, ["--sandbox", "--fix-perms"])
    except BuildError:
        shutil.rmtree(root, ignore_errors=True)
        if "://" not in uri:
            raise
        log.debug("Cannot pull the base image", exc_info=True)
        return False
    return True


def _absolute_uri(uri: str) -> str:
    """Make the path in `base.sif` or `docker-archive:base.tar` absolute, since Apptainer runs in the cache folder."""
    kind, colon, path = uri.rpartition(":")
    return f"{kind}{colon}{os.path.abspath(path)}" if "://" not in uri and os.path.exists(path) else uri


def _prepare_build_files(cache: BuildCache, scratch: Path) -> None:
    """Collect the files that base.def uses and then removes: Apptainer's manual, and how apt reaches its mirrors."""
    build_files = scratch / "lent"
    cache.conda_create(scratch / "manual", "--no-deps", f"apptainer={_DOCUMENTED_APPTAINER}")
    shutil.copytree(
        scratch / "manual/share/man/man1", build_files / "apptainer", ignore=shutil.ignore_patterns("singularity*")
    )
    licences = (cache.folder / "conda").glob(f"**/apptainer-{_DOCUMENTED_APPTAINER}-*/info/licenses/**/LICENSE.md")
    shutil.copy(next(licences), build_files / "apptainer")

    settings = [
        f'Acquire::{scheme}::Proxy "{os.environ[name]}";'
        for scheme in ("http", "https")
        if (name := f"{scheme}_proxy") in os.environ
    ]
    if apt_config := cache.context.find_program("apt-config"):
        dump = subprocess.run([apt_config, "dump"], capture_output=True, text=True, check=False).stdout
        settings += re.findall(r"(?m)^Acquire::(?:\S+::Proxy|Check-(?:Valid-Until|Date)).*$", dump)
    if os.path.isfile(bundle := os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt")):
        shutil.copy(bundle, build_files / "certificates.pem")
        settings.append('Acquire::https::CaInfo "/build/certificates.pem";')
    (build_files / "apt.conf").write_text("\n".join(settings) + "\n")
