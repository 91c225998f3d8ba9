"""The commands that need no model: the broker, indexing, checks and installing."""

import itertools
import shutil

from cases import SITE_PACKAGES, case, command, markdown
from support.checking import CAVITY, DEBIAN_OPENFOAM, changed
from support.documents import pdf
from support.site import BUILD

HOLD = "sbatch -Q --hold -t 1 -o /dev/null"


@case("Broker", "`ofa exec -- sbatch`, KB of script", 1, 300, 3000)
def _(user, size):
    user.write("job.sh", "#!/bin/sh\n#SBATCH -N 1\n" + "echo 'the next step'\n" * (size * 48))
    return command(user, f"ofa exec -- {HOLD} job.sh")


@case("Broker", "`ofa exec -- sbatch` in a loop, jobs", 1, 10, 100)
def _(user, size):
    loop = command(user, f"ofa exec -- sh -ec 'for n in $(seq {size}); do {HOLD} --wrap true; done'")
    return lambda: (loop(), user.output("scancel --me"))[0]


@case("Broker", "`ofa exec -- srun`, MB of output", 1, 10, 100)
def _(user, size):
    return command(user, f"ofa exec -- sh -ec 'srun head -c {size}M /dev/zero | wc -c'", str(size << 20))


@case("Broker", "`ofa jobs`, jobs in the queue", 1, 20, 200)
def _(user, size):
    user.inside(f"for n in $(seq {size}); do {HOLD} --wrap true; done")
    return command(user, "ofa jobs", "PENDING")


def indexing(user):
    names = itertools.count()
    return lambda: command(user, f"ofa --add-private notes --private-name n{next(names)}", "embedded now")()


def python_files(user, kilobytes):
    room = kilobytes * 1000
    for path in sorted(SITE_PACKAGES.glob("s[cky]*/**/*.py")):
        if 0 < path.stat().st_size <= room:
            room -= user.write(f"notes/{path.relative_to(SITE_PACKAGES)}", path.read_bytes()).stat().st_size


@case("Index", "`--add-private`, KB of Python", 10, 200, 2000)
def _(user, size):
    python_files(user, size)
    return indexing(user)


@case("Index", "`--add-private`, pages of PDF", 2, 40, 400)
def _(user, size):
    lines = markdown(size * 4).encode("ascii", "ignore").decode().splitlines()
    pages = ("\n".join([f"Leaf {'ab' * (n // 20)} {n}", *lines[40 * n : 40 * n + 40]]) for n in range(size))
    user.write("notes/book.pdf", pdf(*pages))
    return indexing(user)


@case("Index", "Refresh after one file changed, KB of Python", 10, 300, 3000)
def _(user, size):
    python_files(user, size)
    refresh, edits = command(user, "ofa --add-private notes", "embedded now"), itertools.count()
    refresh()
    return lambda: user.write("notes/log.md", f"Run {next(edits)} converged.") and refresh()


@case("Check", "A job script, with Slurm's verdict, KB", 1, 30, 300)
def _(user, size):
    user.write("job.sh", "#!/bin/sh\n#SBATCH -t 5\n" + 'srun ./solve "$INPUT"\n' * (size * 45))
    return command(user, "ofa check job.sh", "passed")


@case("Check", "An OpenFOAM case, meshed and run for a step, cells", 100, 10_000, 100_000)
def _(user, size):
    user.use_host_software('pass_env = ["WM_PROJECT_DIR"]\n')
    user.environment["WM_PROJECT_DIR"] = DEBIAN_OPENFOAM
    side = round(size**0.5)
    for name, text in changed(CAVITY, "system/blockMeshDict", "(8 8 1)", f"({side} {side} 1)").items():
        user.write(f"case/{name}", text)
    return command(user, "ofa check case", "passed: one step")


@case("Install", "`unpack` and `ofa install --no-repack`, from the SIF alone")
def _(user, _size):
    shutil.copyfile(BUILD / "ofa.sif", user.project / "ofa.sif")
    user.environment.update(PATH=f"{user.site.apptainer.parent}:/usr/bin:/bin", OFA_SITE_TOML=None)
    steps = "apptainer run -B $P ofa.sif unpack $P && $P/bin/ofa install $P --image ofa.sif --non-interactive"
    install = command(user, f"P=$HOME/apps; mkdir $P && {steps} --no-repack", "Installed")
    return lambda: (install(), shutil.rmtree(user.home / "apps"))[0]


@case("Install", "`ofa doctor`, with the real model")
def _(user, _size):
    return command(user, "OFA_GRES=none ofa doctor")
