"""ofa as a Python package, installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.site import BUILD, SOURCE

# The stages that take minutes and that this build would only repeat.
FINISHED_STAGES = ("base", "embedder", "ollama", "python", "vscode")
ONLY_FOR_THOSE = ("export", "node")


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == status, done.stderr
    return done.stdout


@pytest.fixture
def top(site):
    """Beside the build's cache, so that its files can be linked."""
    top = BUILD / "package-test"
    shutil.rmtree(top, ignore_errors=True)
    (top / "project").mkdir(parents=True)
    yield top
    shutil.rmtree(top)


def install(top, name, source):
    run(sys.executable, "-m", "venv", "--without-pip", top / name)
    run(sys.executable, "-m", "pip", "--python", top / name / "bin/python", "install", "--no-compile", source)
    return next((top / name).glob("lib/*/site-packages"))


def files_of(package):
    return {path.relative_to(package): path.read_bytes() for path in package.rglob("*") if path.is_file()}


def test_a_wheel_or_a_git_url_builds_an_image_with_a_sites_knowledge_and_weights(site, top):
    repository = top / "repository"
    for name in run("git", "-C", SOURCE, "ls-files", "-zco", "--exclude-standard").split("\0")[:-1]:
        if (SOURCE / name).exists():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(SOURCE / name, repository / name)
    run("sh", "-c", "git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm all", cwd=repository)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", top, repository)
    packages = install(top, "from-wheel", next(top.glob("*.whl")))
    assert {path.name.partition("-")[0] for path in packages.glob("*.dist-info")} == {"ofa", "spython", "tomli"}
    assert files_of(install(top, "from-git", f"git+file://{repository}") / "ofa") == files_of(packages / "ofa")
    shutil.rmtree(repository)

    cache = top / "home/.local/share/ofa/cache"
    for stage in ONLY_FOR_THOSE:
        (cache / stage).mkdir(parents=True)
    # Under sudo the cache is another user's, and a build maps only its own user id.
    how = "--link" if (BUILD / "cache").stat().st_uid == os.getuid() else "--no-preserve=ownership"
    run("cp", "-a", how, *(BUILD / "cache" / stage for stage in FINISHED_STAGES), cache)
    run("cp", "-a", "--no-preserve=ownership", BUILD / "cache/vectordb", *BUILD.glob("cache/*.done"), cache)
    (top / "site/docs").mkdir(parents=True)
    (top / "site/docs/quota.md").write_text("# Quota\n\nAsk for more quota on Tiny with the embiggen command.\n")
    (top / "site/collections.toml").write_text('[[collections.tiny.sources]]\npath = "docs"\n')
    (top / "site/AGENTS.md").write_text("Never wake the dragon.")
    variables = {"PATH": f"{top}/from-wheel/bin:{site.apptainer.parent}:/usr/bin:/bin", "HOME": str(top / "home")}
    here = {
        "cwd": top / "project",
        "env": {**variables, "OFA_NUM_PREDICT": "5"},
    }
    baked = [f"--config={top}/site/collections.toml", f"--weights={site.prefix}/models"]
    run("ofa", "build", "--gpu=cpu", "--compression=lz4", *baked, **here)
    shutil.rmtree(top / "site")

    try:
        # The reply is cut off, hence the status.
        assert "job_array.html" in run("ofa", "--local", "--hpc", "how do I run a job array?", status=1, **here)
    finally:
        run("ofa", "stop", **here)
    assert "embiggen" in json.loads(run("ofa", "search", "--json", "more quota on Tiny", **here))["context"]
    assert "dragon" in run("ofa", "exec", "--", "cat", "/ofa/AGENTS.md", **here)
    alone = ["apptainer", "run", "--userns", "--no-privs", "--containall", cache.with_name("ofa.sif")]
    assert "smollm2" in run(*alone, "--list-models", **here)
