import pytest

from ofa.sandbox.personal_files import personal_files


def found(account, **variables):
    context = account.context(**variables)
    return personal_files(context.paths, context.environ, account.project)


@pytest.mark.parametrize(
    ("line", "is_run"),
    [
        ("source ~/project/env.sh", True),
        ('if true; then . "$HOME/project/env.sh"; fi', True),
        ('. "${HOME}"/project/env.sh', True),
        ("# source ~/project/env.sh", False),
        ("resource ~/project/env.sh", False),
    ],
)
def test_a_file_that_a_start_up_file_runs_counts_as_settings(account, line, is_run):
    account.write("home/.zshrc", f"{line}\n")
    assert found(account).holds_settings(account.project / "env.sh") is is_run


def test_a_hidden_link_to_a_folder_of_projects_does_not_make_them_settings(account):
    account.project = account.folder("work/project")
    (account.home / ".work").symlink_to(account.project.parent)
    assert not found(account).holds_settings(account.project)


def test_a_variable_cannot_turn_the_home_folder_or_a_device_into_a_key(account):
    files = found(account, ZDOTDIR=account.home, GNUPGHOME=account.home, KUBECONFIG="/dev/null")
    assert files.keys == [] and not files.holds_settings(account.project)
