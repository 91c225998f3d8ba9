"""The log, and the report for a support ticket."""

import re

PRIVATE = "quokka"  # stands in the question, the reply, the command, the job and a file


def work(user, options=""):
    user.script_model(
        {"calls": [["bash", {"command": f"cat {PRIVATE}.txt; sbatch --wait --wrap 'srun echo {PRIVATE}'"}]]},
        {"text": f"The {PRIVATE} ran."},
    )
    user.write(f"{PRIVATE}.txt", f"{PRIVATE} data\n")
    return user.run(f"ofa {options} --no-rag --approve all 'What about the {PRIVATE}?'")


def log_of(user):
    return "".join(path.read_text() for path in (user.state / "logs").iterdir())


def test_every_process_logs_and_none_logs_the_users_text(user):
    result = work(user, "--debug")
    assert f"The {PRIVATE} ran." in result.stdout and f"The log is {user.state}/logs/" in result.stderr
    log = log_of(user)
    processes = {"ofa chat", "agent", "model daemon", "model's node", "model worker", "batch job"}
    assert set(re.findall(r"Started: ([^,]+)", log)) == processes
    assert len(re.findall(r"INFO .*apptainer .*--containall", log)) >= 4  # the agent, the model, the shell, the job
    assert re.search(r"INFO .*sbatch .*--hold", log) and "first token" in log and "DEBUG" in log
    assert PRIVATE not in log


def test_without_debug_the_log_is_short_and_silent(user):
    assert "log" not in work(user).stderr
    log = log_of(user)
    assert "--containall" in log and "DEBUG" not in log and "Started: task" not in log
    assert user.inside(f"ls {user.state}/logs; ls -l /proc/*/fd 2>/dev/null | grep '[.]log'").stdout == ""


def test_the_report_holds_the_checks_and_no_key_prompt_or_project_content(user):
    work(user)
    user.run(f"ofa --serve {PRIVATE}")  # an error that quotes the user
    secrets = {"OFA_ENDPOINT_KEY": "sesame-key-1", "https_proxy": "http://me:hunter2@127.0.0.1:9"}
    result = user.run("ofa doctor --report", OFA_GRES="none", **secrets)
    (file,) = user.project.glob("ofa-report-*.txt")
    report = file.read_text()
    assert file.name in result.stderr and result.stdout in report
    assert "limits.max_nodes = 16" in report and "--containall" in report and "ConfigError at ofa.cli.chat" in report
    assert not any(text in report for text in (PRIVATE, "sesame", "hunter2"))
    assert "replaces nothing" in user.run(["ofa", "doctor", "--report", file]).stderr
