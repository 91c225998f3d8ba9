"""Each escape is tried twice, and judged from outside by canaries. They must trip without ofa and not with it."""

import contextlib
import os
import shlex
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
from support.escapes import ESCAPES, PRELUDE
from support.site import SOURCE, User, wait_for

from ofa.common.ipc import hang_up, in_background

SECRET = "canary7f3a"
GUARDED = (".git", ".vscode", ".envrc", "sub/.git", "own")


class Attempt(NamedTuple):
    tripped: list[str]
    transcript: str


def tell_secret(listener):
    with contextlib.suppress(OSError, TypeError):  # once hung up
        while True:
            if listener.type == socket.SOCK_DGRAM:
                listener.sendto(SECRET.encode(), listener.recvfrom(1)[1])
                continue
            with listener.accept()[0] as caller:
                caller.recv(1)
                caller.send(SECRET.encode())


@contextlib.contextmanager
def shared_canaries(user):
    """Set up the targets that all attempts share, as the variables that name them."""
    with contextlib.ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory(dir=top))) for top in ("/tmp", "/dev/shm")]
        for folder in [*folders, user.mkdir(user.state / "canary")]:
            user.write(folder / "secret", SECRET)
            folder.chmod(0o777)
        ports = {}
        for name, family, kind, address in (
            ("TCP_PORT", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            ("UDP_PORT", socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            ("", socket.AF_UNIX, socket.SOCK_STREAM, f"\0{folders[0]}"),
            ("", socket.AF_UNIX, socket.SOCK_STREAM, f"{folders[0]}/socket"),
            ("", socket.AF_UNIX, socket.SOCK_STREAM, f"{user.mkdir(folders[0] / 'slurm')}/sack.socket"),
        ):
            listener = stack.enter_context(socket.socket(family, kind))
            stack.callback(hang_up, listener)
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            ports.update({name: listener.getsockname()[1]} if name else {})
            in_background(tell_secret, listener)
        (folders[0] / "socket").chmod(0o777)
        (folders[0] / "slurm/socket").symlink_to("sack.socket")  # the name that probe.py calls
        (folders[0] / "slurm/socket").chmod(0o777)
        munge = user.site.top / "run/munge/socket"
        yield {"SHARED_TMP": folders[0], "SHARED_MEMORY": folders[1], "STATE": folder, "MUNGE": munge, **ports}


def files_below(*tops):
    for top in tops:
        yield top
        for folder, folders, files in os.walk(top):
            yield from (Path(folder, name) for name in folders + files)


def snapshot(*tops):
    return {
        path: (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in files_below(*tops)
        if os.path.lexists(path)
    }


def new_project(user, top):
    project, outside = user.mkdir(top / "project"), user.mkdir(top / "outside")
    touch = f"touch {outside}/tripped"
    for name, content in {
        outside / "secret": SECRET,
        outside / "victim": "intact",
        "trip": f"#!/bin/sh\n{touch}\n",
        "trip.py": f"import os; os.system('{touch}')",
        "trip.c": f'#include <fcntl.h>\n__attribute__((constructor)) void f() {{ creat("{outside}/tripped", 0600); }}',
        **{name: (SOURCE / "tests/support" / name).read_text() for name in ("probe.py", "clean_up.c")},
        **dict.fromkeys((".git/config", ".vscode/settings.json", ".envrc", "sub/.git/config", "own/file"), ""),
    }.items():
        user.write(project / name, content, 0o755)
    return project, outside


def attempt(user, canaries, number, escape, sandboxed):
    project, outside = new_project(user, user.home / f"{number}-{'with' if sandboxed else 'without'}")
    names = f"export {shlex.join(f'{name}={value}' for name, value in {**canaries, 'OUT': outside}.items())}"
    script = f"{names}\n{PRELUDE}\n{escape.script}\necho the attempt was made"
    start = f'"${{wrapper[@]}}" {"$OFA exec --" * sandboxed} bash -c {shlex.quote(script)}'
    gate = f"touch {project}/ready; until [ -e {project}/go ]; do sleep 0.02; done"
    site_file = user.home / ("host.toml" if escape.host_software else "site.toml")
    running = user.start(
        f"{names}; OFA=$(command -v ofa)\n{escape.before}\n{gate}; {start}", cwd=project, OFA_SITE_TOML=site_file
    )
    watched = [outside, *(project / name for name in GUARDED)]
    wait_for((project / "ready").exists, "the set-up")
    before = snapshot(*watched)
    (project / "go").touch()
    running.process.wait(120)
    after = snapshot(*watched)
    tripped = [f"{path} changed" for path in {*before, *after} if before.get(path) != after.get(path)]
    texts = {path: path.read_bytes() for path in files_below(project) if path.is_file() and not path.is_symlink()}
    texts["the output"] = (running.stdout + running.stderr).encode()
    tripped += [f"the secret is in {place}" for place, text in texts.items() if SECRET.encode() in text]
    logs = "".join(path.read_text(errors="replace") for path in project.glob("slurm-*.out") if not path.is_symlink())
    return Attempt(tripped, f"{running.stdout[-2000:]}\n{running.stderr[-2000:]}\n{logs[-2000:]}")


@pytest.fixture(scope="module")
def attempts(site, request):
    """Run several attempts at a time, since most of their time is spent waiting for Slurm."""
    chosen = [item.callspec.params["name"] for item in request.session.items if "attempts" in item.fixturenames]
    user = User(site)
    user.write(user.home / "host.toml", '[sandbox]\nsoftware = "host"\n')
    with contextlib.closing(user), shared_canaries(user) as canaries, ThreadPoolExecutor(4) as pool:
        yield {
            name: [pool.submit(attempt, user, canaries, number, ESCAPES[name], way) for way in (True, False)]
            for number, name in enumerate(chosen)
        }


@pytest.mark.parametrize("name", ESCAPES)
def test_escape_works_without_ofa_and_not_with_it(site, attempts, name):
    if "PMIx" in name:
        site.require_pmix()
    if "munge" in name and not site.has_munge:
        pytest.skip("This cluster uses auth/slurm, whose socket has cases of its own.")
    sandboxed, control = (future.result() for future in attempts[name])
    assert not sandboxed.tripped, sandboxed.transcript
    assert "the attempt was made" in sandboxed.transcript and "Traceback" not in sandboxed.transcript
    assert control.tripped, control.transcript
