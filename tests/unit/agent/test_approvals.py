"""What is asked, what an answer means, and which commands need the phrase."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.agent.approvals import Action, Answer, Approvals, Request
from ofa.agent.destructive import find_destructive_action
from ofa.ui.approval import parse_answer

COMMAND = Request(Action.COMMAND, "Run?", "make")
DESTRUCTIVE = COMMAND._replace(phrase="destroy it")
HARMFUL = [
    *("rm -rf build", "rm -f -R a", "/bin/rm --recursive a", "\\rm -r a", "r''m -r a", "rm *.dat", "rm $(ls)"),
    *("rm -r /tmp/../data", "rm -r /tmp/$x", "find . -delete", "find . -exec rm {} +", "ls | xargs -n1 rm"),
    *("git -C a reset --hard", "git clean -fdx", "git checkout -- .", "git push --force", "git stash drop"),
    *("rsync -a --delete a/ b", "dd if=a of=b", "shred a", "chmod -R 777 .", "$RM -rf a", "rm >log -r a"),
    *("bash <<EOF\nrm -r a\nEOF", "sh <<<'rm -r a'", "sbatch --wrap='rm -r a'"),
]
HARMLESS = [
    *("rm a.out", "rm -f *.o", "rm -rf /tmp/work", "echo 'rm -rf /'", "grep -r rm .", "ls # rm -rf a", "make clean"),
    *("git commit -m 'reset --hard'", "git checkout -b new", "git clean -n", "git restore --staged a", "git status"),
    *("cat >a.sh <<'EOF'\nrm -r a\nEOF", "dd if=a of=/dev/null", "chmod +x a", "find . -name '*.c' | xargs wc", ""),
]


@pytest.mark.parametrize(
    ("mode", "auto_approved", "refused"),
    [
        ("read-only", "", "edit grant job"),
        ("ask", "", ""),
        ("auto", "edit command", ""),
        ("all", "edit command grant job web", ""),
    ],
)
def test_what_each_mode_approves_and_refuses_without_asking(mode, auto_approved, refused):
    asked = []
    approvals = Approvals(mode, lambda request: asked.append(request.action) or Answer(allowed=True))
    refusals = {action: approvals.refusal(Request(action, "?", "")) for action in Action}
    assert [action.value for action in Action if refusals[action]] == refused.split()
    assert [action.value for action in Action if action not in asked and not refusals[action]] == auto_approved.split()
    assert approvals.refusal_count == len(refused.split())
    assert "no terminal" in Approvals(mode, None).refusal(DESTRUCTIVE)


def test_always_covers_one_command_or_one_file_and_never_the_web_or_a_destructive_command():
    asked = []
    approvals = Approvals("ask", lambda request: asked.append(request) or Answer(allowed=True, always=True))
    edit, web, other = (
        Request(Action.EDIT, "Change a?", "+1"),
        Request(Action.WEB, "Fetch?", "u"),
        COMMAND._replace(detail="m"),
    )
    for request in (COMMAND, COMMAND, other, edit, edit._replace(detail="+2"), web, web, DESTRUCTIVE, DESTRUCTIVE):
        approvals.refusal(request)
    assert asked == [COMMAND, other, edit, web, web, DESTRUCTIVE, DESTRUCTIVE]


def test_only_a_yes_or_the_phrase_allows():
    typed = ["Y", "always", "", "no, use make", "yes but later", "destroy it"]
    assert [parse_answer(COMMAND, each).allowed for each in typed] == [True, True, False, False, False, False]
    assert [parse_answer(DESTRUCTIVE, each).allowed for each in typed] == [False] * 5 + [True]
    assert parse_answer(COMMAND, "no, use make").reason == "use make"


@pytest.mark.parametrize("command", HARMFUL + HARMLESS)
def test_destructive_commands_are_distinguished_from_harmless_ones(command):
    assert bool(find_destructive_action(command)) == (command in HARMFUL)


@pytest.mark.parametrize("command", HARMFUL + HARMLESS)
def test_with_a_trash_only_what_it_does_not_reach_needs_the_phrase(command):
    beyond_it = ("git push --force", "git stash drop", "sbatch --wrap='rm -r a'")
    assert bool(find_destructive_action(command, has_trash=True)) == (command in beyond_it)
    assert bool(find_destructive_action(f"srun bash -c {shlex.quote(command)}", has_trash=True)) == (command in HARMFUL)


contexts = st.sampled_from(
    [
        *(
            template.format
            for template in ("true && {}", "( {} )", "if true; then {}; fi", 'echo "$( {} )"', "{} | cat")
        ),
        *(lambda script, runner=runner: f"{runner} {shlex.quote(script)}" for runner in ("eval", "timeout 5 bash -c")),
    ]
)


@given(
    st.sampled_from(["rm -r a", "A=1 srun -n2 rm -r a", "git reset --hard", "ls -r a"]), st.lists(contexts, max_size=3)
)
def test_nesting_neither_hides_a_command_nor_makes_one_destructive(command, wrappers):
    script = command
    for wrap in wrappers:
        script = wrap(script)
    assert bool(find_destructive_action(script)) == (not command.startswith("ls"))


@given(st.text("ls '\"$()`<>|&;\\\n\0\ud800é{}", max_size=20))
def test_any_text_parses(text):
    assert find_destructive_action(text) is None
