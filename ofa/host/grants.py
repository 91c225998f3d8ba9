"""What a workbench gets beyond the usual, for the one command for which the user has approved a grant."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ofa.host import certificates
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount
from ofa.sandbox.workbench_files import generated_file

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
_AUTHORITY_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_GIT_DEFAULTS = "/var/gitconfig"


class Privileges(NamedTuple):
    network: bool
    unprotected: Sequence[str]  # auto-run names that become writable
    mounts: Sequence[Mount]
    variables: Mapping[str, str]


def privileges(context: Context, grants: Sequence[str]) -> Privileges:
    """Return what the "network" and "git" grants add to a workbench."""
    network, git = "network" in grants, "git" in grants
    variables = {
        name: value
        for name, value in context.environ.items()
        if network and name.lower() in _PROXY_VARIABLES and "@" not in value  # a password stays outside
    }
    mounts = []
    if network and (bundle := certificates.ca_bundle(context.environ)):
        public = _CERTIFICATE.findall(bundle.read_text("ascii", "ignore"))  # such a file can also hold a key
        mounts.append(generated_file(context, certificates.CONTAINER_PATH, "\n".join([*public, ""])))
        variables.update(dict.fromkeys(_AUTHORITY_VARIABLES, certificates.CONTAINER_PATH))
    if git:
        # As the lowest layer of git's settings, so that a repository's own name and address win.
        mounts.append(generated_file(context, _GIT_DEFAULTS, _git_identity(context)))
        variables["GIT_CONFIG_SYSTEM"] = _GIT_DEFAULTS
    return Privileges(network, [".git"] if git else [], mounts, variables)


def _git_identity(context: Context) -> str:
    """Return the user's name and address as git settings. Read them outside the project, whose own can run programs."""
    lines = ["[user]"]
    for key in ("name", "email") if (git := context.find_program("git")) else ():
        command = [str(git), "config", "--global", "--includes", f"user.{key}"]
        result = subprocess.run(command, capture_output=True, cwd="/", env=context.environ, check=False)
        if value := os.fsdecode(result.stdout).strip().replace("\\", "\\\\").replace('"', '\\"'):
            lines.append(f'{key} = "{value}"')
    return "\n".join([*lines, ""])
