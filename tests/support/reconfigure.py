"""Changing the test cluster's settings for a block. Other test files share the cluster, so all is put back."""

import contextlib
import os
import signal
import subprocess

from support.site import wait_for


def as_root(site, *argv):
    environment = {**os.environ, "SLURM_CONF": site.variables["SLURM_CONF"]}
    return subprocess.run(argv, env=environment, capture_output=True, text=True, timeout=60, check=False)


def daemon_pid(site, name):
    return int((site.top / f"run/{name}.pid").read_text())


@contextlib.contextmanager
def reconfigured(site, files):
    """Append text to files in the cluster's etc, which are made if need be."""
    paths = {site.top / "etc" / name: text for name, text in files.items()}
    before = {path: path.read_text() if path.exists() else None for path in paths}
    try:
        for path, text in paths.items():
            path.write_text((before[path] or "") + text)
        _reload(site, files)
        yield
    finally:
        for path, text in before.items():
            if text is not None:
                path.write_text(text)
        _reload(site, files)
        for path in (path for path, text in before.items() if text is None):
            path.unlink()


def _reload(site, files):
    if "slurmdbd.conf" in files:
        os.kill(daemon_pid(site, "slurmdbd"), signal.SIGHUP)
    result = as_root(site, "scontrol", "reconfigure")
    assert result.returncode == 0, result
    wait_for(lambda: as_root(site, "sinfo", "-hN", "-pmain", "-r", "-tidle,mix,alloc").stdout.count("\n") == 2, "nodes")
