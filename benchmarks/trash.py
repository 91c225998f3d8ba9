"""What the trash adds to commands that change many files, and what a snapshot before each command would cost."""

import statistics

from support.site import deployed_user

ROUNDS = 5
WORK = {
    "create and delete 5,000 temporary files": (
        "",
        "python3 -c 'import os\nfor n in range(5000): open(str(n), \"w\").close(); os.remove(str(n))'",
    ),
    "rm -r of 5,000 files": ("mkdir old; (cd old; seq 5000 | split -l1 -a4)", "rm -r old"),
    "compile 50 C files": ('for n in $(seq 50); do echo "int f$n() {}" >$n.c; done', "gcc -c *.c"),
    "rm of a 1 GB file": ("fallocate -l 1G big", "rm big"),
    "> over a 1 GB file": ("fallocate -l 1G big", "echo >big"),
}


def seconds(user, preparation, command, inside=False):
    user.output(f"rm -rf ./*; ofa trash empty\n{preparation}", timeout=600)
    timed = f"start=$EPOCHREALTIME; {command}; echo $start $EPOCHREALTIME"
    start, end = (user.inside(timed) if inside else user.run(timed)).stdout.split()[-2:]
    return float(end) - float(start)


def main():
    with deployed_user() as user:
        user.use_host_software()
        print(f"{'':44} {'without ofa':>12} {'in ofa':>10}")
        for label, (preparation, command) in WORK.items():
            pairs = [[seconds(user, preparation, command, inside) for inside in (False, True)] for _ in range(ROUNDS)]
            bare, watched = (statistics.median(side) * 1000 for side in zip(*pairs, strict=True))
            print(f"{label:44} {bare:9.1f} ms {watched:7.1f} ms", flush=True)
        files = "for n in $(seq 100); do mkdir -p p/$n; (cd p/$n; seq 1000 | split -l1 -a4); done"
        for label, command in {"link": "cp -al p q", "stat": "find p -printf %T@ >/dev/null"}.items():
            print(f"{f'{label} each of 100,000 files':44} {seconds(user, files, command) * 1000:9.1f} ms", flush=True)


if __name__ == "__main__":
    main()
