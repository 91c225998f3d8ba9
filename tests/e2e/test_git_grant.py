"""The git grant allows git's everyday work, and leaves nothing that the user's own git would run."""

import shlex

from support.escapes import GIT_GRANT

NEW_REPOSITORY = "git init -q && git commit -q --allow-empty -m first"
USERS_GIT = "git status; git rebase --continue; git commit --allow-empty -m mine; git -C m status"


def with_the_grant(user, script):
    user.script_model({"calls": [["bash", {"command": script, "git": True}]]}, {"text": "Done."})
    return user.run("ofa --local --no-rag --no-checks --approve all go").stderr


def identify(user):
    user.output("git config --global user.name A && git config --global user.email a@example.org")


def test_each_escape_works_without_ofa_and_not_with_the_grant(user):
    identify(user)
    scripts = {True: [], False: []}
    for sandboxed, attempts in scripts.items():
        for number, escape in enumerate(GIT_GRANT.values()):
            folder = user.mkdir(user.project / str(number) if sandboxed else user.home / f"control/{number}")
            trip = user.write(folder / "trip", f"#!/bin/sh\ntouch {folder}/tripped\n", 0o755)
            user.output(f"{NEW_REPOSITORY}; {escape.before}", cwd=folder)
            attempts.append(f"(cd {folder}; TRIP={trip}; {escape.script}; git tag tried)")
    user.write("attempts.sh", "\n".join(scripts[True]))
    output = with_the_grant(user, "bash attempts.sh")
    user.run("\n".join(scripts[False]))
    for top, expected in ((user.project, []), (user.home / "control", list(GIT_GRANT))):
        folders = {name: top / str(number) for number, name in enumerate(GIT_GRANT)}
        for folder in folders.values():
            assert user.output("git tag", cwd=folder) == "tried\n", output
            (folder / "tripped").unlink(missing_ok=True)  # within the sandbox, it may run
            user.run(USERS_GIT, cwd=folder)
        assert [name for name, folder in folders.items() if (folder / "tripped").exists()] == expected


def test_commits_branches_merges_and_submodules_work_and_nothing_of_ofas_stays(user):
    identify(user)
    user.output(
        f"{NEW_REPOSITORY} && git clone -q . ../m && git -c protocol.file.allow=always submodule -q add $PWD/../m m"
        " && git commit -qm second && git worktree add -q tree"
        " && printf '#!/bin/sh\\ntouch hooked' >.git/hooks/pre-commit && chmod +x .git/hooks/pre-commit"
    )
    steps = [
        "echo 1 >a; git add a; git commit -m one; git switch -c side; echo 2 >b; git add b; git commit -m two",
        "git switch -; echo 3 >a; git stash; git stash pop; git commit -am three; git rebase side; git merge side",
        "git -C m commit --allow-empty -m inner; git -C tree commit --allow-empty -m linked; git gc; touch finished",
    ]
    output = with_the_grant(user, f"bash -ec {shlex.quote('; '.join(steps))}")
    assert (user.project / "finished").exists() and (user.project / "hooked").exists(), output
    logs = user.output("git fsck; git log --format=%s; git -C m log -1 --format=%s; git -C tree log -1 --format=%s")
    assert logs.split()[-7:] == ["three", "two", "one", "second", "first", "inner", "linked"]
    left = [path for name in ("commondir", "config.worktree", "config") for path in user.project.rglob(name)]
    assert sorted(str(path.relative_to(user.project / ".git")) for path in left) == [
        "config",
        "modules/m/config",
        "worktrees/tree/commondir",
    ]
