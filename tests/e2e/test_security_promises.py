"""The promises of docs/security.md that a canary cannot judge."""

import subprocess

from support.escapes import WITHOUT_NETWORK_NAMESPACES
from support.site import wait_for


def test_new_autorun_files_are_pointed_out_once_also_when_a_job_left_them(user):
    assert f"{user.project}/.envrc is new" in user.inside("echo x >.envrc").stderr
    job = user.inside("sbatch --parsable -H --wrap 'git init -q deep/repository'").stdout.strip()
    user.output(f"scontrol release {job}")
    wait_for(lambda: not user.queue(), "the job's end")
    assert f"{user.project}/deep/repository/.git is new" in user.inside("true").stderr
    assert user.inside("true").stderr == ""


def test_a_look_alike_of_a_nested_repository_is_pointed_out(user):
    user.write("library/.git/config", "")
    swapped = user.inside("mkdir -p a/b/c/d; mv library a/b/c/d; mkdir -p library/.git")
    assert f"{user.project}/library/.git is new" in swapped.stderr


def test_another_user_can_reach_neither_a_broker_nor_a_jobs_files(user, other_user):
    user.home.chmod(0o755)
    user.inside("sbatch --wrap 'chmod 777 /tmp; touch /tmp/private begun; sleep 100'")
    wait_for((user.project / "begun").exists, "the job")
    places = [f"/proc/{pid}/root/dev/shm/.ofa-broker" for pid in user.processes()]
    places += [f"{user.state}/projects", f"/tmp/ofa-tmp-{user.account.pw_uid}-*/tmp/private"]
    look = f"ls -d {' '.join(places)}"
    as_root, as_other = subprocess.run(look, shell=True, capture_output=True, text=True), other_user.run(look)
    user.home.chmod(0o700)
    assert all(name in as_root.stdout for name in (".ofa-broker", "projects", "private"))
    assert as_other.stdout == ""


def test_with_no_network_namespaces_the_model_needs_the_sites_consent(user):
    user.script_model({"text": "Hello."})
    ask = f"{WITHOUT_NETWORK_NAMESPACES} ofa --local --no-rag hi"
    refused = user.run(ask)
    assert refused.status == 1 and "model.allow_shared_port" in refused.stderr
    user.write(user.home / ".config/ofa/settings.toml", "[model]\nallow_shared_port = true\n")
    assert user.run(ask).status == 1
    user.configure("[scheduler]\nlinger_minutes = 0\n[model]\nallow_shared_port = true\n")
    assert user.output(ask) == "Hello.\n"


def test_a_read_only_bind_covers_the_file_systems_below_it(user):
    below = user.mkdir(user.home / "data/below")
    script = f"mount -t tmpfs none {below}; setpriv --ambient-caps=-all ofa exec -- touch {below}/new; ls {below}"
    result = user.run(["unshare", "-Umc", "--keep-caps", "sh", "-c", script], APPTAINER_BIND=f"{below.parent}:ro")
    assert "Read-only file system" in result.stderr and result.stdout == ""
