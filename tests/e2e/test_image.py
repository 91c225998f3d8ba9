"""The image by itself: what is in it, and `apptainer run` without the launcher."""

import json
import os
import re
from pathlib import Path

import pytest
from support.site import BUILD, DEMO_MODEL, SOURCE

from ofa import __version__
from ofa.host.build.cache import BuildCache
from ofa.host.build.definitions import image_labels
from ofa.sandbox.context import Context


@pytest.fixture
def user(user):
    """A user who has Apptainer and the image, but no launcher."""
    user.environment["PATH"] = f"{user.site.apptainer.parent}:/usr/bin:/bin"
    user.environment["IMAGE"] = str(user.site.prefix / "ofa.sif")
    user.environment["WEIGHTS"] = str(user.site.prefix / "models")
    return user


def test_the_labels_name_the_version_and_the_cpu_image_is_under_1_gb(site, tmp_path):
    context = Context({**os.environ, "OFA_APPTAINER": str(site.apptainer)}, folder=Path("/"))
    labels = image_labels(BuildCache(context, SOURCE, tmp_path), BUILD / "ofa.sif")
    assert (labels["ofa.version"], labels["ofa.gpu"]) == (__version__, "cpu")
    assert (BUILD / "ofa.sif").stat().st_size < 10**9


def test_the_slurm_manual_is_no_older_than_any_slurm_that_the_tests_run(user):
    version = user.output("apptainer -q exec -C $IMAGE cat /ofa/docs/slurm/VERSION")
    assert tuple(map(int, version.split(".")[:2])) >= max(user.site.slurm_version, (24, 11))


def test_no_mirror_proxy_or_certificate_of_the_building_machine_is_inside(user):
    def inside(script):
        return user.output(["apptainer", "-q", "exec", "-C", user.environment["IMAGE"], "bash", "-c", script])

    settings = r"-name '*.list' -o -name '*.sources' -o -name pip.conf -o -name '*condarc' -o -name '*mambarc'"
    assert inside(rf"find /etc /root /ofa /.singularity.d -type f \( {settings} \); ls -d /build /seed; :") == ""
    assert not re.search(r"::Proxy |CaInfo|_proxy=|_CERT|_BUNDLE|INDEX_URL", inside("apt-config dump; env"), re.I)
    assert inside("find /usr/local/share/ca-certificates -type f") == ""
    bundle, debians = (
        set(re.findall(r"(?s)BEGIN CERTIFICATE-+(.*?)-", inside(f"cat {files}")))
        for files in ("/etc/ssl/certs/ca-certificates.crt", "/usr/share/ca-certificates/mozilla/*")
    )
    assert bundle and bundle <= debians


def test_the_image_alone_can_search(user):
    found = json.loads(user.output("apptainer run $IMAGE search --json 'how do I run a job array?'"))
    assert any("job_array" in hit["source"] for hit in found["hits"])


def test_the_command_suggested_for_hidden_weights_works(user):
    variables = {"OLLAMA_MODELS": user.environment["WEIGHTS"], "OFA_NUM_PREDICT": 20, "OFA_TEMPERATURE": 0}
    refused = user.run("apptainer -q run $IMAGE hi", **variables)
    assert refused.status == 1 and "No weights are visible" in refused.stderr, refused
    advice = refused.stderr.partition("Run: ")[2].strip()
    answered = user.run(f"{advice} --no-rag 'Say hello.'", **variables)
    assert answered.has_answered, answered
    assert f"Loading {DEMO_MODEL}" in answered.stderr
    user.assert_nothing_is_left()


def test_a_chat_has_file_tools_held_to_the_project_and_runs_no_command(user):
    user.write(user.home / "secret", "secret")
    user.script_model(
        {"calls": [["bash", {"command": "touch ran"}]]},
        {"calls": [["write", {"path": "a.txt", "content": "text"}]], "expect": "No such tool"},
        {"calls": [["read", {"path": "../secret"}]], "expect": "Wrote"},
        {"text": "Finished.", "expect": "outside the bound folders"},
    )
    chat = user.terminal("$OFA_APPTAINER run $IMAGE --no-rag --approve all")
    chat.expect("No command can run without the launcher")
    chat.expect("ofa>")
    chat.type("go")
    chat.expect("Finished.")
    chat.expect("ofa>", count=2)
    chat.type("$ touch ran")
    chat.expect("Commands need the launcher")
    chat.expect("ofa>", count=3)
    chat.type("quit")
    assert chat.finish() == 0
    assert os.listdir(user.project) == ["a.txt"]
    user.assert_nothing_is_left()


def test_exec_is_refused_and_the_unpacked_launcher_does_it(user):
    refused = user.run("apptainer -q run $IMAGE exec -- true")
    assert refused.status == 1 and "unpack PREFIX" in refused.stderr
    user.output("mkdir ~/'my ofa' && apptainer run -B ~/'my ofa' $IMAGE unpack ~/'my ofa'")
    assert user.output("OFA_IMAGE=$IMAGE ~/'my ofa'/bin/ofa exec -- echo inside") == "inside\n"
