"""The host's certificate authorities, since a site's proxy, mirror or inference service may have its own."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

CONTAINER_PATH = "/var/certificates.pem"
_USUAL_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")


def ca_bundle(environ: Mapping[str, str]) -> Path | None:
    """Return the file of certificates that the host trusts."""
    return next(
        (Path(name).resolve() for name in (environ.get("SSL_CERT_FILE", ""), *_USUAL_BUNDLES) if os.path.isfile(name)),
        None,
    )
