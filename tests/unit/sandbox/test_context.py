"""What is protected within the bound folders, and what the host refuses to take from them."""

import pytest

from ofa.common.errors import SandboxError
from ofa.sandbox.apptainer import effective_mounts
from ofa.sandbox.autorun.git_grant import git_grant
from ofa.sandbox.context import binds_file
from ofa.sandbox.mounts import Mount


def access(context, path, granted=()):
    """Return what a container with the context's mounts can do with a path."""
    above = [mount for mount in effective_mounts(context.mounts(granted)) if path.is_relative_to(mount.target)]
    if not above or above[-1].source.is_relative_to(context.paths.state):
        return "hidden"
    return "writable" if above[-1].writable else "read-only"


@pytest.mark.parametrize("name", [".envrc", ".git/config", "a/b/.vscode/tasks.json"])
def test_auto_run_files_are_read_only(account, name):
    path = account.write(f"home/project/{name}")
    assert access(account.context(), path) == "read-only"
    assert access(account.context(), account.project / "a/main.c") == "writable"


def test_a_protected_files_parents_cannot_be_renamed(account):
    path = account.write("home/project/env/site/setup.sh")
    account.write("home/.bashrc", "[ -f x ] && . ~/project/env/site/setup.sh\n")
    context = account.context()
    assert access(context, path) == "read-only"
    assert {Mount.in_place(folder, writable=True) for folder in path.parents[:2]} <= set(context.mounts())


def test_a_protected_file_is_read_only_at_each_place_where_it_is_bound(account):
    account.write("home/project/.envrc")
    context = account.context(APPTAINER_BIND=f"{account.project}:{account.top}/again")
    assert access(context, account.top / "again/.envrc") == "read-only"


def test_settings_that_lie_in_the_project_are_read_only(account):
    linked, named = account.write("home/project/dotfiles/vimrc"), account.write("home/project/startup.py")
    (account.home / ".vimrc").symlink_to(linked)
    context = account.context(PYTHONSTARTUP=named, XDG_CONFIG_HOME=account.folder("home/project/config"))
    for path in (linked, named, account.project / "config/ofa/settings.toml"):
        assert access(context, path) == "read-only"


def test_keys_and_conversations_in_the_project_are_hidden(account):
    linked, named = account.write("home/project/keys/id"), account.write("home/project/kube.yaml")
    (account.home / ".ssh").symlink_to(linked.parent)
    context = account.context(KUBECONFIG=named, XDG_STATE_HOME=account.project / "state")
    for path in (linked, named, account.project / "state/ofa/conversations/later"):
        assert access(context, path) == "hidden"


def test_the_git_grant_opens_history_but_not_hooks_or_settings(account):
    git = account.write("home/project/.git/HEAD").parent
    account.write("home/project/.git/config", "[core]\nhooksPath = tools/hooks\n")
    context = account.context()
    with git_grant(context, is_granted=True) as granted:
        assert access(context, git / "objects", granted) == "writable"
        for path in (git / "config", git / "hooks/pre-commit", git / "commondir", account.project / "tools/hooks/a"):
            assert access(context, path, granted) == "read-only"
    assert access(context, git / "objects") == "read-only"


def test_the_host_finds_no_program_that_a_workbench_can_write(account):
    planted = account.write("home/project/venv/bin/planted")
    planted.chmod(0o755)
    tools, data = account.folder("tools"), account.folder("data")
    (account.top / "into").symlink_to(planted.parent)
    (account.project / "out").symlink_to(tools)
    path = f"{planted.parent}:{account.top}/into:{account.project}/out:{data}/bin:.::{tools}"
    context = account.context(PATH=path, LD_LIBRARY_PATH=path, APPTAINER_BIND=data)
    assert context.find_program("planted") is None and context.environ["LD_LIBRARY_PATH"] == str(tools)


def test_a_setting_through_a_link_in_the_project_is_an_error(account):
    (account.project / "link").symlink_to(account.folder("images"))
    with pytest.raises(SandboxError, match="OFA_IMAGE passes through"):
        account.context(OFA_IMAGE=account.project / "link/ofa.sif")


def test_the_sites_scratch_through_a_link_in_the_project_is_an_error(account):
    (account.project / "link").symlink_to(account.folder("fast"))
    site_file = account.write("scratch.toml", f'[site]\nscratch = "{account.project}/link/$USER"')
    with pytest.raises(SandboxError, match="OFA_SCRATCH passes through"):
        account.context(OFA_SITE_TOML=site_file, OFA_SCRATCH="")


def test_an_image_in_the_project_is_read_only(account):
    image = account.write("home/project/ofa.sif")
    assert access(account.context(OFA_IMAGE=image), image) == "read-only"


def test_remembered_binds_pass_the_policy_and_a_damaged_list_binds_nothing(account):
    record, data = binds_file(account.context().paths, account.project), account.folder("data")
    account.write(record, f'{{"{data}": false, "{account.home}": true}}')
    assert account.context().view.folders[1:] == [Mount.in_place(data)]
    account.write(record, f'{{"{data}": false, "relative": true}}')
    view = account.context().view
    assert view.folders[1:] == [] and "damaged" in view.notices[0]
