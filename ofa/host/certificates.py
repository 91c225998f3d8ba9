"""The host's certificate authorities, since a site's proxy, mirror or inference service may have its own."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

IN_A_CONTAINER = "/var/certificates.pem"
_USUAL = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")


def authorities(environ: Mapping[str, str]) -> Path | None:
    return next(
        (Path(name).resolve() for name in (environ.get("SSL_CERT_FILE", ""), *_USUAL) if os.path.isfile(name)), None
    )
