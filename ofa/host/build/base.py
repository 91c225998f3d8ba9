"""The stage that makes the system under ofa."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from ofa.common.errors import tell
from ofa.host.build.cache import BuildCache, BuildError
from ofa.host.build.definitions import build_definition

_DOCUMENTED_APPTAINER = "1.4.5"


def build_base(workshop: BuildCache, base_uri: str, folder: Path) -> None:
    scratch = workshop.scratch()
    _lend_files(workshop, scratch)
    if not _pulled(workshop, base_uri, scratch / "root"):
        if not workshop.context.find_program("apt-get"):
            raise BuildError(
                f"{base_uri} cannot be reached, and this machine has no apt-get to use in its place. "
                "Name a reachable Debian image with --base, or build elsewhere and copy the SIF."
            )
        tell(f"{base_uri} cannot be reached, so the base is made from Debian's packages.")
        workshop.run(workshop.source / "container/seed.sh", scratch / "root", scratch / "apt")
    build_definition(workshop, workshop.source / "container/base.def", folder, {}, ["--sandbox", "--fix-perms"])
    (folder / "etc/hosts").write_text("127.0.0.1 localhost\n::1 localhost\n")
    shutil.rmtree(scratch)


def _pulled(workshop: BuildCache, uri: str, root: Path) -> bool:
    """False if a registry cannot be reached. A bad local image is an error: the user named it."""
    try:
        build_definition(workshop, _absolute(uri), root, {}, ["--sandbox", "--fix-perms"])
    except BuildError:
        shutil.rmtree(root, ignore_errors=True)
        if "://" not in uri:
            raise
        return False
    return True


def _absolute(uri: str) -> str:
    """Apptainer runs in the cache, where a relative `base.sif` or `docker-archive:base.tar` is not."""
    kind, colon, path = uri.rpartition(":")
    return f"{kind}{colon}{os.path.abspath(path)}" if "://" not in uri and os.path.exists(path) else uri


def _lend_files(workshop: BuildCache, scratch: Path) -> None:
    """Files that base.def uses and then removes."""
    lent = scratch / "lent"
    workshop.conda_create(scratch / "manual", "--no-deps", f"apptainer={_DOCUMENTED_APPTAINER}")
    shutil.copytree(
        scratch / "manual/share/man/man1", lent / "apptainer", ignore=shutil.ignore_patterns("singularity*")
    )
    licences = (workshop.cache / "conda").glob(f"**/apptainer-{_DOCUMENTED_APPTAINER}-*/info/licenses/**/LICENSE.md")
    shutil.copy(next(licences), lent / "apptainer")

    settings = [
        f'Acquire::{scheme}::Proxy "{os.environ[name]}";'
        for scheme in ("http", "https")
        if (name := f"{scheme}_proxy") in os.environ
    ]
    if apt_config := workshop.context.find_program("apt-config"):
        dump = subprocess.run([apt_config, "dump"], capture_output=True, text=True, check=False).stdout
        settings += [line for line in dump.splitlines() if line.startswith("Acquire::") and "::Proxy" in line]
    if os.path.isfile(bundle := os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt")):
        shutil.copy(bundle, lent / "certificates.pem")
        settings.append('Acquire::https::CaInfo "/build/certificates.pem";')
    (lent / "apt.conf").write_text("\n".join(settings) + "\n")
