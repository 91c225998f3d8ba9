"""ofa mcp, and other people's agents in the workbench."""

import asyncio
import json
import shutil
import socket
from pathlib import Path

import ofa_client
from mcp import StdioServerParameters
from support.serving import CLIENTS, SECRET, Server, add_private_note, retrieve

from ofa.agent.approvals import Approvals
from ofa.agent.tools.mcp_client import mcp_tools
from ofa.config.settings import Settings

PRIVATE_QUESTION = "What is the beamline alignment code word?"
INSIDE = f"""
import json, os, socket, urllib.request
body = {{"model": "ofa-code", "messages": [{{"role": "user", "content": "{PRIVATE_QUESTION}"}}]}}
headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
request = urllib.request.Request(url, json.dumps(body).encode(), headers)
reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
print(json.dumps({{"reply": reply, "networks": socket.if_nameindex(), **os.environ}}))
raise SystemExit(7)
"""


def test_mcp_needs_no_model_and_keeps_private_passages_from_the_public(user):
    add_private_note(user)
    user.environment["OLLAMA_MODELS"] = str(user.home / "no weights")
    program, *arguments = user._command(["ofa", "mcp"], {})
    over_stdio = StdioServerParameters(command=program, args=arguments, cwd=user.project)
    assert SECRET in asyncio.run(retrieve(over_stdio, PRIVATE_QUESTION))[0]["page_content"]

    own = Server(user, "ofa mcp --http")
    assert own.http.post("/mcp", json={}).status_code == 401
    assert SECRET in own.retrieve(PRIVATE_QUESTION)[0]["page_content"]

    bare = f"env PATH={user.site.apptainer.parent}:$PATH apptainer run {user.site.prefix}/ofa.sif"
    for command in ("ofa", bare):
        public = Server(user, f"{command} mcp --http --public")
        assert SECRET not in str(public.retrieve(PRIVATE_QUESTION, k=50))
        (tool,) = mcp_tools(Settings(mcp={"site": f"{public.url}/mcp"}), Approvals("all", None))
        assert "--array" in tool.run({"query": "sbatch job arrays"}).for_model
    assert user.queue() == []


def test_a_command_gets_the_model_on_its_own_loopback_and_nothing_private(user):
    user.script_model({"echo": True})
    add_private_note(user)
    user.write(user.home / ".config/ofa/memory/prefs.txt", "Call me Ishmael.\n")
    result = user.run(["ofa", "exec", "--with-model", "--", "python3", "-c", INSIDE])
    assert result.status == 7, result
    inside = json.loads(result.stdout)
    assert PRIVATE_QUESTION in inside["reply"] and "You are ofa" in inside["reply"]
    assert "heliotrope" not in inside["reply"] and "Ishmael" not in inside["reply"]
    assert [name for _, name in inside["networks"]] == ["lo"]
    assert inside["OFA_BYOK_TOKEN"] not in result.stderr and not (user.home / "scratch/.ofa_api_key").exists()
    user.assert_nothing_is_left()

    refused = user.run("ofa exec --with-model -- touch made", OFA_PARTITION="absent")
    assert refused.status == 1 and "OFA_PARTITION" in refused.stderr and not (user.project / "made").exists()


def test_opencode_reads_the_documentation_and_runs_a_job_through_the_model(user):
    job = {"command": "srun -t 1 hostname >ran; echo ended $?", "description": "Run a job"}
    user.script_model(
        {"calls": [["docs_retrieve_docs", {"query": "sbatch job arrays"}]]},
        {"expect": "--array", "calls": [["grep", {"pattern": "needle"}]]},
        {"expect": "haystack.c", "calls": [["bash", job]]},
        {"expect": "ended 0", "text": "The job has run."},
    )
    # OpenCode's own prompt nearly fills 8,192 tokens, and it would summarise at once.
    (manifest,) = user.home.glob("weights/manifests/*/*/scripted/latest")
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "tokens": 32768}))
    user.write("haystack.c", "int needle;\n")
    installed = user.mkdir(user.home / ".opencode/bin")
    shutil.copy(CLIENTS / "opencode/node_modules/.bin/opencode", installed)
    task = "ofa exec --with-model -- opencode run 'Run a job.'"
    result = user.run(task, APPTAINER_BIND=f"{installed}:/usr/local/bin:ro", timeout=240)
    assert result.status == 0 and "The job has run." in result.stdout, result
    assert user.read("ran").strip() == socket.gethostname()


def test_the_chat_uses_a_remote_servers_tool_only_with_approval(user):
    docs = Server(user, "ofa mcp --http --public")
    user.configure(f'[scheduler]\nlinger_minutes = 0\n[mcp.site]\nurl = "{docs.url}/mcp"\n')
    call = {"calls": [["site__retrieve_docs", {"query": "sbatch job arrays"}]]}
    for mode, result in [("auto", "needs approval"), ("all", "--array")]:
        user.script_model(call, {"expect": result, "text": "Done."})
        assert user.output(f"ofa --no-rag --approve {mode} hi") == "Done.\n"


def test_the_bare_model_gets_only_what_the_client_sends(user):
    user.script_model({"echo": True})
    ask = "from ofa_client import ask; print(ask('How do I use sbatch?', model='ofa-bare'))"
    user.write(user.project / "ofa_client.py", Path(ofa_client.__file__).read_text())
    sent = json.loads(user.output(["ofa", "exec", "--with-model", "--", "python3", "-c", ask]))
    assert sent["messages"] == [{"role": "user", "content": "How do I use sbatch?"}]
