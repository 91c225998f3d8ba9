"""What a user has stored with a release. Running this file records it, from the built image, in tests/stored/."""

import contextlib
import shutil
import sys
import tarfile
from pathlib import Path

import pymupdf
from support.site import SOURCE, deployed_user

ARCHIVES = SOURCE / "tests/stored"
PLACE = Path("/var/lib/ofa-stored")  # state is filed under the project's path, so that must never change
PREFERENCE, LESSON = "Write Fortran in lower case", "The solver needs 4 GB a rank"
SHARED_FACT, PRIVATE_FACT = "The quota of the flash tier is 7 TB.", "The beam is aligned with mirror M3."
QUESTIONS = ["Write a.txt, see @dot.png, and run a job", f"Remember: {PREFERENCE}", "Und noch eine Frage: 流体?"]
STEPS = [
    {"thinking": "First a plan.", "calls": [["plan", {"steps": ["Write", "Run"], "done": 1}]]},
    {"calls": [["write", {"path": "a.txt", "content": "new\n"}], ["bash", {"command": "echo changed >old.txt"}]]},
    {"calls": [["bash", {"command": "sbatch -W -t 1 -o job.out --wrap 'echo $((6 * 7))'"}]]},
    {"text": "The job ran."},
    {"calls": [["remember", {"kind": "preference", "text": PREFERENCE}]]},
    {"text": "Noted."},
    {"text": "Die Antwort: ✓"},
]


@contextlib.contextmanager
def at_fixed_location(user):
    shutil.rmtree(PLACE, ignore_errors=True)
    user.project, user.state = user.mkdir(PLACE / "project"), PLACE / "scratch/.ofa"
    user.environment.update(
        OFA_SCRATCH=PLACE / "scratch", XDG_CONFIG_HOME=PLACE / "config", OFA_VECTORDB=PLACE / "vectordb"
    )
    try:
        yield user
    finally:
        user.project = user.home
        shutil.rmtree(PLACE)


def store(user):
    user.write(PLACE / "guide/storage.md", f"# Storage\n\n{SHARED_FACT}\n")
    user.write(PLACE / "guide/collections.toml", '[[collections.guide.sources]]\npath = "storage.md"\n')
    user.write(PLACE / "notes/beam.md", f"# Beam\n\n{PRIVATE_FACT}\n")
    user.write(PLACE / "data/mesh", "cells\n")
    user.output("ofa index --config ../guide/collections.toml && ofa --add-private ../notes && ofa bind ../data:ro")
    for sources in ("guide", "notes"):  # so that only the indices can answer
        shutil.rmtree(PLACE / sources)
    user.write("old.txt", "original\n")
    user.write("dot.png", pymupdf.Pixmap(pymupdf.csGRAY, 1, 1, b"\0", False).tobytes("png"))
    user.script_model(*STEPS, vision=True, tokens=100_000)
    chat = user.terminal("ofa --hpc --no-rag --approve all")
    for line, answer in (
        ("/skill speed-up", "is on"),
        (QUESTIONS[0], "The job ran."),
        (QUESTIONS[1], "Noted."),
        (f"/remember {LESSON}", "Kept."),
    ):
        chat.type(line)
        chat.expect(answer)
    chat.type("quit")
    assert chat.finish() == 0
    user.output(["ofa", QUESTIONS[2], "--no-rag", "--resume"])
    user.output("ofa stop")
    user.assert_nothing_is_left()


def _without_owner(member):
    is_of_this_host = member.name.endswith(("/.ofa/audit", "/.ofa/run"))
    return None if is_of_this_host else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def record(user, name):
    with at_fixed_location(user):
        store(user)
        with tarfile.open(ARCHIVES / f"{name}.tar.xz", "x:xz") as archive:
            archive.add(PLACE, ".", filter=_without_owner)


if __name__ == "__main__":
    with deployed_user() as recorder:
        record(recorder, sys.argv[1])
