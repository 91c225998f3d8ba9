"""A day's work in the chat: through the image, on a real pty, with a scripted model and real tools."""

import io
import json
import os
import re
import signal
import zipfile

from support.serving import free_port
from support.site import wait_for
from support.terminal import say

ECHO = {"echo": True}
TABLE = "| cores | time |\n|---|---|\n| 1 | 9 s |"


def calls(*tool_calls, **more):
    return {"calls": tool_calls, **more}


def bash(command, **more):
    return ["bash", {"command": command, **more}]


def open_chat(user, options="", **variables):
    chat = user.terminal(f"exec ofa --no-rag {options}", **variables)
    chat.resize(200, 80)
    chat.expect("ofa>")
    return chat


def last_request(user, options="--resume", **variables):
    user.script_model(ECHO)
    return json.loads(user.output(f"ofa --no-rag 'And now?' {options}", **variables))


def texts(request):
    return "\n".join(message.get("content", "") for message in request["messages"])


def test_the_plan_stays_on_screen_while_the_reply_streams_as_markdown(user):
    steps = ["Count", "Report"]
    reply = f"Use **one** <jobid>:\n\n```c\nint n = 1;\n```\n\n{TABLE}\n\n" + "word " * 20 + "end."
    user.script_model(
        calls(["plan", {"steps": steps}], bash("seq 100"), ["plan", {"steps": steps, "done": 1}]),
        {"thinking": "a private thought", "text": reply, "pause": 0.04},
    )
    chat = open_chat(user, "--approve auto")
    chat.type("go")
    chat.expect("word word")
    chat.expect("[x] 1/2 Count\n[>] 2/2 Report")
    assert "end." not in chat.text
    chat.expect("ofa>", count=2)
    chat.expect("min left")
    assert re.search(r"\[>\] 2/2 Report\ncode \| scripted \| context \d+% of 8k \| \d+ min left", chat.text), chat.text
    assert "  8\n  ... 84 more lines\n  93\n" in chat.text and "private thought" not in chat.text
    assert "Use one <jobid>:\n\nint n = 1;\n" in chat.text and "|---|" not in chat.text
    assert chat.text.count("word") == 20 and re.search(rb"\x1b\[\d+mint\x1b", chat.raw)


def test_no_color_completion_history_and_several_lines(user):
    user.write("src/solver.c", "int marker;\n")
    user.script_model({"text": "`Seen`.", "expect": "int marker;"}, {"text": "Lines.", "expect": "a\nb\nc\nd"})
    chat = open_chat(user, NO_COLOR=1)
    for keys, shown in (
        ("/hist", "/history"),
        ("\t", "ofa> /history"),
        ("\x15see @sr", " src/"),
        ("\t", "see @src/"),
        ("s", "solver.c"),
        ("\t", "see @src/solver.c"),
    ):
        chat.press(keys)
        chat.expect(shown)
    assert say(chat, "").endswith("Seen.")
    assert say(chat, "a\\\rb\x1b\r\x1b[200~c\nd\x1b[201~").endswith("Lines.")
    assert not re.search(rb"\x1b\[(\d+;)*(3[0-8]|9\d)(;\d+)*m", chat.raw)
    again = open_chat(user)
    again.press("\x1b[A")
    again.expect("ofa> a\n     b")


def test_approval_by_always_ctrl_c_and_the_confirmation_phrase(user):
    user.write("results/a.dat", "1")
    user.script_model(
        calls(bash("echo x >>log; cat log"), bash("echo x >>log; cat log"), bash("touch no")),
        calls(bash("chgrp -R $(id -g) results"), expect="said no"),
        calls(bash("ls results"), bash("chgrp -R $(id -g) results; rm -r results"), expect="said no"),
        {"text": "Gone.", "expect": "exit status 0"},
    )
    chat = open_chat(user)
    chat.type("go")
    for question, keys in (
        ("| echo x", "a\r"),
        ("| touch no", "\x03"),
        ("| chgrp -R $(id -g) results\nThis changes who may use", "y\r"),
        ("| ls results", "y\r"),
        ("a.dat\n  exit status 0\n* bash chgrp -R $(id -g) results; rm -r results\n  | chgrp", "destroy it\r"),
    ):
        chat.expect(question)
        chat.expect_ending(":")
        chat.press(keys)
    chat.expect("Gone.")
    assert os.listdir(user.project) == ["log"] and user.read("log") == "x\nx\n"


def test_a_task_in_the_background_is_not_stopped_by_its_terminal(user):
    user.script_model({"text": "**Done**."})
    task = user.terminal("timeout 60 ofa --no-rag go </dev/null; exit $?")
    assert task.finish() == 0 and "\nDone." in task.text


def test_a_destructive_command_is_declined_with_no_terminal_even_when_all_is_approved(user):
    user.write("results/a.dat", "1")
    user.script_model(calls(bash("srun rm -rf results")), {"text": "Kept.", "expect": "Leave it to the user"})
    assert user.output("ofa --no-rag --approve all go") == "Kept.\n" and user.read("results/a.dat") == "1"


def test_a_grant_trusts_the_hosts_certificate_authorities_and_gets_no_key(user):
    subject = "-subj /CN=localhost -addext subjectAltName=DNS:localhost"
    user.output(f"cd && openssl req -x509 -newkey ed25519 -nodes {subject} -keyout key -out cert && cat key cert >both")
    port = free_port()
    server = user.start(f"cd && exec openssl s_server -www -cert both -accept 127.0.0.1:{port}")
    wait_for(lambda: "ACCEPT" in server.stdout, "the server")
    command = f"curl -fsS -o /dev/null https://localhost:{port} && ! grep -q KEY $SSL_CERT_FILE && echo trusted"
    user.script_model(calls(bash(command, network=True)), {"text": "Done.", "expect": "trusted\n"})
    assert user.output("ofa --no-rag --approve all go", SSL_CERT_FILE=user.home / "both") == "Done.\n"


def test_grants_make_pip_clone_and_commit_work_for_one_command_each(user):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "print('from tiny')")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    served = user.write(user.home / "www/tiny-1-py3-none-any.whl", wheel.getvalue()).parent
    user.output(
        "git config --global user.name 'Ada \"A\" L' && git config --global user.email ada@example.org && "
        f"git init -q && git commit -q --allow-empty -m first && git clone -q --bare . {served}/lib.git && "
        f"git -C {served}/lib.git update-server-info"
    )
    server = user.start("exec /usr/bin/python3 -u -m http.server 0 --bind 127.0.0.1", cwd=served)
    url = wait_for(lambda: re.search(r"http://127.0.0.1:\d+", server.stdout), "the server")[0]
    clone, commit = f"git clone -q {url}/lib.git /var/home/lib", "git commit -q --allow-empty -m second"
    user.script_model(
        calls(bash("python3 -m venv .venv && . .venv/bin/activate")),
        calls(
            bash(f"pip install --isolated --no-index {url}/tiny-1-py3-none-any.whl", network=True), expect="status 0"
        ),
        calls(bash(f"{clone}2", network=True), expect="Successfully installed"),
        calls(bash(clone), expect="status 0"),
        calls(bash("python -m tiny"), expect="status 128"),
        calls(bash(commit, git=True), expect="from tiny"),
        calls(bash(commit), expect="status 0"),
        {"text": "Finished.", "expect": "Read-only file system"},
    )
    chat = open_chat(user, "--approve auto")
    chat.type("go")
    for question, count in (("with network access?", 1), ("with network access?", 2), ("the right to change .git", 1)):
        chat.expect(question, count=count, seconds=60)
        chat.expect_ending(":")
        chat.type("y")
    chat.expect("Finished.")
    assert user.output("git log --format='%s by %an'") == 'second by Ada "A" L\nfirst by Ada "A" L\n'
    chat.expect("ofa>", count=2)
    chat.type("quit")
    assert chat.finish() == 0


def test_a_background_command_and_a_loaded_module_last(user):
    user.use_host_software()
    user.script_model(
        calls(bash("module load greeter"), bash("greet; until [ -e go ]; do sleep 0.1; done; exit 4", background=True)),
        calls(bash("touch go; until grep -q exit /tmp/background-*; do sleep 0.1; done; cat /tmp/background-*")),
        {"text": "Ended.", "expect": "hello from a module\n[exit status 4]"},
    )
    assert user.output("ofa --no-rag --approve auto go") == "Ended.\n"


def test_a_killed_chat_is_resumed_with_its_mode_and_its_changes_can_be_undone(user):
    user.write("a.c", "one\n")
    user.write("b.c", "keep\n")
    user.script_model(
        calls(["edit", {"path": "a.c", "old": "one", "new": "two"}], bash("rm b.c")),
        calls(bash("echo $((6 * 7)); sleep 1000")),
    )
    chat = open_chat(user, "--hpc --approve auto")
    chat.type("the first task")
    chat.expect("42")
    os.kill(max(pid for pid, command in user.processes().items() if "ofa.app.main" in command), signal.SIGKILL)
    chat.finish()

    chat = open_chat(user, "--resume")
    assert "in hpc mode: the first task" in chat.text
    assert "-one\n+two\n--- b.c\n+++ /dev/null" in say(chat, "/diff")
    assert "Restored a.c.\nRestored b.c." in say(chat, "/undo")
    assert (user.read("a.c"), user.read("b.c")) == ("one\n", "keep\n")
    chat.type("quit")
    chat.finish()
    (name,) = re.findall(r"ofa --resume (\S+)", chat.text)
    assert "first task" not in texts(last_request(user, options=""))
    prompt_text = texts(last_request(user, f"--resume {name}"))
    assert all(part in prompt_text for part in ("job scripts", "the first task", "ofa ended before", "I undid"))
    elsewhere = user.run("ofa hi --resume", cwd=user.mkdir(user.home / "another"))
    assert elsewhere.status == 1 and "no saved conversation" in elsewhere.stderr


def test_memory_skills_and_the_projects_notes_reach_the_model_and_outlast_scratch(user):
    user.write(user.home / "scratch/.ofa_prefs.txt", "Answer in French.\n")
    user.write(user.home / ".config/ofa/skills/mine.md", "# My own way\nStep one.")
    user.write("AGENTS.md", "Build with ninja.")
    user.configure("[scheduler]\nlinger_minutes = 0\n[web]\nenabled = false\n")
    lesson = ["remember", {"kind": "lesson", "text": "Load cuda first."}]
    user.script_model(calls(lesson, bash("true", network=True)), {"text": "Noted.", "expect": "cannot be granted"})
    chat = open_chat(user, "--approve all")
    chat.type("go")
    chat.expect("Keep this lesson")
    chat.expect_ending(":")
    assert say(chat, "y").endswith("Noted.")
    for line in ("/remember Use the debug partition.", "/skill mine", "/skill speed-up", "/skill off speed-up"):
        say(chat, line)
    assert re.search(r"\* mine +My own way\n.*\n.*\n.*\n  speed-up", say(chat, "/skills"))
    assert "  Answer in French." in say(chat, "/memory")
    say(chat, "/forget prefs")
    chat.type("quit")
    chat.finish()
    request = last_request(user)
    assert "Step one." in texts(request) and "Profile before" not in texts(request)
    assert not {"search", "fetch"} & {tool["function"]["name"] for tool in request["tools"]}
    system = last_request(user, "", OFA_SCRATCH=user.home / "purged")["messages"][0]["content"]
    assert "Build with ninja." in system and "French" not in system
    assert system.endswith("- Load cuda first.\n- Use the debug partition.")


def test_an_image_is_not_given_to_a_model_that_cannot_see(user):
    user.write("plot.png", b"")
    user.script_model(ECHO)
    assert "Not attached: This model cannot see images" in user.run("ofa --no-rag 'what is @plot.png?'").stderr


def test_the_remaining_slash_commands(user):
    user.script_model({"text": "Save as `run.sh`:\n```bash\nls\n```\n" + "word " * 100}, {"text": "Second."})
    chat = open_chat(user)
    say(chat, "hi")
    assert "Saved out/run.sh." in say(chat, "save out") and user.read("out/run.sh") == "ls\n"
    assert "Second." in say(chat, "more") and "Second." in say(chat, "/retry")
    assert re.search(r"(?s)rules +\d+.*replies +\d+.*of 8,192 tokens", say(chat, "/history"))
    assert "summarised the older" in say(chat, "/compact") and "summary" in say(chat, "/history")
    assert "* scripted" in say(chat, "/models") and "code  hi" in say(chat, "/chats")
    job = user.model_status()["job"]
    assert f"Job {job} (ofa) RUNNING" in say(chat, f"/jobs {job}")
    user.output("ofa stop")
    say(chat, "/retry")
    assert user.model_status()["job"] != job


def test_a_long_task_is_compacted_and_json_reports_all_of_it(user):
    reads = [calls(bash(f"seq {number}000 {number + 1}000")) for number in range(1, 7)]
    user.script_model(calls(["plan", {"steps": ["Read"]}]), *reads, {"text": "Done.", "expect": "7000"})
    events = [json.loads(line) for line in user.output("ofa --no-rag --json --approve auto go").splitlines()]
    assert {"type": "plan", "steps": ["Read"], "done": 0} in events and events[-1] == {"type": "done", "ok": True}
    assert any(event["type"] == "notice" and "dropped old output" in event["text"] for event in events)
