"""What a start asks of the file systems outside the image, where on Lustre each call is a round trip."""

import re

from support.site import deployed_user

STARTS = {
    "ofa --version": "ofa --version",
    "ofa exec -- true": "ofa exec -- true",
    "ofa search": "ofa search arrays",
    "One task, the model held already": "ofa 'what is an array?'",
    **{f"A step of {count}, on its node": f"srun -O -N1 -n{count} --chdir=$SPOOL {{trace}} $TASK" for count in (1, 16)},
}
TRACE = "strace --seccomp-bpf --follow-forks --decode-fds=path --trace=%file --output-append-mode --output=$HOME/trace"


def counts(trace, folders):
    """Return how many files and folders were opened, and how many calls name a path."""
    inside = "|".join(map(re.escape, map(str, folders)))
    calls = [line for line in trace.splitlines() if re.search(rf'"({inside})|<({inside})[^>]*>, "[^/"]', line)]
    return len(set(re.findall(rf"= \d+<((?:{inside})[^>]*)>", trace))), len(calls)


def unpack_image(user):
    """Use the image as a folder, since strace would stop squashfuse and then wait for it to serve a traced program."""
    folder, tools = user.site.top / "run/tmp-node1/image", f"{user.site.apptainer.parent}:/usr/bin:/bin"
    user.output(["apptainer", "build", "--force", "--sandbox", folder, user.site.prefix / "ofa.sif"], PATH=tools)
    user.environment["OFA_IMAGE"] = folder


def main():
    with deployed_user() as user:
        user.configure("[scheduler]\nlinger_minutes = 5\n")
        user.script_model({"text": "Many jobs."})
        unpack_image(user)
        user.output("ofa hello && ofa exec -- srun true")
        (spool,) = user.state.glob("projects/*/jobs/*")
        python = (user.site.prefix / "current/python").resolve()
        user.environment.update(SPOOL=spool, OFA_ROOT=user.site.prefix, OFA_STEP_SOCKET="/dev/shm/ofa-benchmark")
        places = {"the install": [user.site.prefix], "home and scratch": [user.home, "/var/state", "/var/home"]}
        print(f"Files opened / calls that name a path, in {' and in '.join(places)}")
        for label, command in STARTS.items():
            (user.home / "trace").unlink(missing_ok=True)
            command = command.replace("$TASK", f"{python}/libexec/ofa-task {python}/bin/python3 {spool}")
            user.output(command.format(trace=TRACE) if "{trace}" in command else f"{TRACE} {command}")
            trace = (user.home / "trace").read_text(errors="replace")
            cells = ("{} / {}".format(*counts(trace, folders)) for folders in places.values())
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
