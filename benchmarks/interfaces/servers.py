"""The HTTP API, its Python client and MCP, with the scripted model and real retrieval."""

import asyncio
import json
import time

from cases import END_MARKER, case, command, markdown, script, source_code, timed
from mcp import StdioServerParameters
from support.serving import Server, retrieve
from support.site import SOURCE

QUESTIONS = [
    json.loads(line)["question"]
    for line in (SOURCE / "benchmarks/retrieval_questions/slurm.jsonl").read_text().splitlines()
]


def loaded_server(user, text=END_MARKER):
    script(user, {"text": text})
    server = Server(user, "ofa --serve --serve-quiet")
    server.text()
    return server


def posting(server, path, **body):
    return lambda: timed(lambda: server.http.post(path, json=body, headers=server.authorized).raise_for_status())


@case("HTTP", "Start, until the first answer; the model is held already")
def _(user, _size):
    script(user, {"text": END_MARKER})
    user.output("ofa hello")

    def trial():
        start = time.perf_counter()
        server = Server(user, "ofa --serve --serve-quiet")
        assert server.text(QUESTIONS[0]) == END_MARKER
        seconds = time.perf_counter() - start
        server.running.process.terminate()
        server.running.finish()
        return seconds

    return trial


@case("HTTP", "The next answer of a conversation, turns", 1, 20, 200)
def _(user, size):
    server, asked = loaded_server(user), iter(range(1000))
    history = [
        {"role": role, "content": content}
        for n in range(size - 1)
        for role, content in (("user", f"{QUESTIONS[n % len(QUESTIONS)]} ({n})"), ("assistant", markdown(1)))
    ]

    def trial():
        question = {"role": "user", "content": QUESTIONS[next(asked)]}
        return posting(server, "/v1/chat/completions", model="ofa-hpc", messages=[*history, question])()

    return trial


@case("HTTP", "Stream a reply, KB", 1, 20, 200)
def _(user, size):
    body = {"model": "ofa-code", "messages": [{"role": "user", "content": "hi"}], "stream": True}
    return posting(loaded_server(user, markdown(size)), "/v1/chat/completions", **body)


@case("HTTP", "Embeddings, questions", 1, 100, 1000)
def _(user, size):
    return posting(loaded_server(user), "/v1/embeddings", input=[QUESTIONS[n % 40] for n in range(size)])


@case("Client", "A new Python asks about a whole file, KB", 1, 100, 1000)
def _(user, size):
    loaded_server(user)
    user.write("code.py", source_code(size))
    user.environment["PYTHONPATH"] = user.site.prefix / "current/client"
    program = "import ofa_client; print(ofa_client.ask('explain', file='code.py', full_file=True))"
    return command(user, ["python3", "-c", program], END_MARKER)


@case("MCP", "Over stdio: start, list the tools, retrieve and end")
def _(user, _size):
    program, *arguments = user._command(["ofa", "mcp"], {})
    parameters = StdioServerParameters(command=program, args=arguments, cwd=user.project)
    return lambda: timed(lambda: asyncio.run(retrieve(parameters, QUESTIONS[0]))[0])


@case("MCP", "Over HTTP: connect, list the tools and retrieve, passages", 1, 5, 50)
def _(user, size):
    server = Server(user, "ofa mcp --http")
    return lambda: timed(lambda: server.retrieve(QUESTIONS[0], k=size)[0])
