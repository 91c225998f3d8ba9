"""Tasks and chats through the image, with a scripted model and real tools."""

import json

import pytest
from support.site import wait_for

ECHO = {"echo": True}


def bash(command, **more):
    return ["bash", {"command": command, **more}]


def results(user, *calls, options="--approve auto", **variables):
    """Return the result that the model gets for each call."""
    user.script_model({"calls": calls}, ECHO)
    request = json.loads(user.run(f"ofa --no-rag {options} go", **variables).stdout)
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def test_the_request_has_the_question_the_pipe_the_documents_and_the_tools(user):
    user.script_model(ECHO)
    question = "what does --mem-per-cpu do? $(touch x) 'é'"
    output = user.output(["ofa", "--hpc", question], input="\ufeffa log\r\nline 2\r\n", OFA_TOP_K=7)
    request = json.loads(output.partition("\n")[0])
    system, asked = (message["content"] for message in request["messages"])
    assert "Slurm" in system and str(user.project) not in system  # or no other project could use the cache
    assert asked.endswith(f"</doc>\n\n{question}\n\na log\nline 2") and "--mem-per-cpu=<size>" in asked
    names = [tool["function"]["name"] for tool in request["tools"]]
    assert names == ["read", "write", "edit", "grep", "bash", "jobs", "search_docs", "more_tools", "read_doc"]
    assert (request["truncate"], request["shift"], request["options"]["top_k"]) == (False, False, 7)
    assert list(user.project.iterdir()) == []


def test_the_rules_and_tools_are_short_and_the_same_in_every_project(user):
    user.script_model(ECHO)
    user.write("other/a.c", "int a;\n")
    folders = (user.project, user.project / "other")
    requests = [json.loads(user.output("ofa --local 'yes, that one'", cwd=folder)) for folder in folders]
    (prefix,) = {request["messages"][0]["content"] + json.dumps(request["tools"]) for request in requests}
    assert len(prefix) < 3600  # 1,000 tokens
    assert [request["messages"][1]["content"] for request in requests] == ["yes, that one"] * 2


def test_the_model_can_search_the_documentation(user):
    search = ["search_docs", {"query": "apptainer overlay create"}]
    user.script_model({"calls": [search]}, {"text": "Found.", "expect": "apptainer overlay create"})
    assert "apptainer_overlay_create.html" in user.output("ofa hello")


def test_file_tools_follow_the_shells_folder(user):
    user.write("src/a.txt", b"one\r\ntwo\r\n", mode=0o755)
    edit = ["edit", {"path": "a.txt", "old": "one\ntwo", "new": "1\n2"}]
    output = results(user, bash("cd src; export N=5"), edit, bash("echo $N; pwd; exit 3"))
    assert output[2] == f"5\n{user.project}/src\n\n[exit status 3]"
    assert (user.project / "src/a.txt").read_bytes() == b"1\r\n2\r\n"


def test_file_tools_reach_nothing_but_the_project(user):
    secret = user.write(user.home / "secret", "hidden")
    user.write(".git/config", "mine")
    (user.project / "link").symlink_to("/var/state")
    reads = [["read", {"path": path}] for path in (str(secret), "link", "/proc/self/environ")]
    output = results(user, *reads[:2], bash("true"), reads[2], ["write", {"path": ".git/config", "content": ""}])
    assert ["outside the bound folders" in text for text in output] == [True, True, False, True, False]
    assert user.read(".git/config") == "mine"


def test_with_no_terminal_what_would_ask_is_declined(user):
    output = results(user, bash("touch made"), ["write", {"path": "made", "content": ""}], options="")
    assert all("--approve auto" in text for text in output) and len(output) == 2
    assert not (user.project / "made").exists()


def test_a_job_needs_its_own_approval_however_deep_it_is_submitted(user):
    user.write("deep.sh", "sh -c 'sbatch -o /dev/null --wrap \"sleep 60\"'")
    assert "--approve all" in results(user, bash("sh deep.sh"))[0]
    assert "wrap" not in user.queue("%j")
    assert "Submitted batch job" in results(user, bash("sh deep.sh"), options="--approve all")[0]


def test_a_refusal_and_its_reason_reach_the_model(user):
    user.script_model({"calls": [bash("touch made # \x1b[2J")]}, {"text": "Fine.", "expect": "no: use make"})
    chat = user.terminal("echo piped | ofa --no-rag go")
    chat.expect("[y]es")
    assert r"touch made # \x1b[2J" in chat.text
    chat.type("n use make")
    assert chat.finish() == 0
    assert not (user.project / "made").exists()


def test_read_only_holds_even_for_an_approved_command(user):
    user.script_model({"calls": [bash("touch made")]}, {"text": "I see.", "expect": "Read-only file system"})
    chat = user.terminal("ofa --no-rag --approve read-only go")
    chat.expect("[y]es")
    chat.type("y")
    chat.expect("I see.")


def test_a_command_cannot_reach_the_terminal_the_model_or_the_agent(user):
    probe = "echo y >/dev/tty; ls /var/state; pgrep -f 'image.launche[d]' || echo alone"
    probe += "; ls -l /proc/*/fd | grep -c model.sock"
    user.script_model({"calls": [bash(probe)]}, ECHO)
    chat = user.terminal("ofa --no-rag --approve auto go >request.json")
    assert chat.finish() == 0
    output = json.loads(user.read("request.json"))["messages"][-1]["content"]
    assert "/dev/tty: No such device" in output and "/var/state': No such file" in output and "alone" in output
    assert "0" in output.splitlines()


def test_a_timeout_ends_the_command_and_long_output_keeps_both_ends(user):
    output = results(user, bash("sleep 100 | cat", timeout=1), bash("pgrep sleep; seq 1000000"))
    assert "timeout of 1 s" in output[0]
    assert output[1].startswith("1\n2\n") and "1000000\n" in output[1] and len(output[1]) < 13000


def test_ctrl_c_ends_the_command_or_the_reply_but_not_the_chat(user):
    user.script_model({"calls": [bash("echo $((6*7)); sleep 1000")]}, {"text": "word " * 500, "pause": 0.1})
    chat = user.terminal(["ofa", "--no-rag", "--approve", "auto"])
    chat.expect("ofa>")
    for number, sign in enumerate(("42", "word word word word word"), start=1):
        chat.type("go")
        chat.expect(sign)
        chat.press("\x03")
        chat.expect("Interrupted.", count=number)
        chat.expect("ofa>", count=number + 1)
    wait_for(lambda: "sleep 1000" not in user.processes().values(), "the command's end")
    chat.press("\x04")
    assert chat.finish() == 0


def test_ctrl_c_ends_a_task_with_130(user):
    user.script_model({"text": "word " * 500, "pause": 0.1})
    task = user.terminal(["ofa", "--no-rag", "go"])
    task.expect("word")
    task.press("\x03")
    assert task.finish() == 130
    user.assert_nothing_is_left()


def test_a_closed_pipe_ends_a_task_quietly(user):
    user.script_model({"text": "word\n" * 500, "pause": 0.05})
    result = user.run("ofa --no-rag go | head -n 1; echo ${PIPESTATUS[0]}")
    assert result.stdout == "word\n141\n"


def test_the_prompt_follows_a_resize(user):
    user.script_model(ECHO)
    chat = user.terminal(["ofa", "--no-rag"])
    chat.expect("ofa>")
    chat.press("x" * 60)
    chat.expect("x" * 60)
    chat.resize(200, 40)
    chat.expect("ofa> " + "x" * 35 + "\n" + "x" * 25)


def test_slash_commands(user):
    user.script_model({"text": "First."}, {"text": "Second."})
    user.write(".envrc", "")
    (user.project / "opencode.json").symlink_to(".envrc")
    chat = user.terminal(["ofa", "--no-rag"])
    exchanges = [
        ("/help", "forget the conversation"),
        ("/sandbox", f"writable   {user.project}\nread-only  {user.project}/.envrc\nCommands"),
        ("$ mkdir sub && cd sub", "exit status 0"),
        ("/cwd", f"{user.project}/sub"),
        ("/claer", "Did you mean /clear?"),
        ("hi", "First."),
        ("hi", "Second."),
        ("/clear", ""),
    ]
    for number, (typed, shown) in enumerate(exchanges, start=1):
        chat.expect("ofa>", count=number)
        chat.type(typed)
        chat.expect(shown)
    chat.expect("ofa>", count=len(exchanges) + 1)
    chat.type("hi")
    chat.expect("First.", count=2)


@pytest.mark.parametrize(("failures", "status"), [(2, 0), (3, 1)])
def test_server_errors_are_retried_a_bounded_number_of_times(user, failures, status):
    user.script_model({"text": "At last.", "fail": failures})
    assert user.run("ofa --no-rag go").status == status


def test_a_request_that_cannot_fit_is_refused_and_never_cut(user):
    user.script_model(ECHO, window=10_000)
    result = user.run("ofa --no-rag go", input="word " * 5000)
    assert (result.status, result.stdout) == (1, "") and "OFA_NUM_CTX" in result.stderr


def test_escape_sequences_never_reach_the_terminal(user):
    user.script_model({"calls": [bash(r"printf '\033]0;a\007'")]}, {"text": "\x1b]52;c;b\x07"})
    task = user.terminal("ofa --no-rag --approve auto go")
    assert task.finish() == 0
    assert b"\x1b]" not in task.raw and r"\x1b]52" in task.text
