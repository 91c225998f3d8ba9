"""What `ofa --serve` adds to Ollama, and whether it holds under load. `make bench` runs it."""

import contextlib
import http.client
import json
import os
import re
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.bare_ollama import REAL, BareOllama
from support.serving import Server, pid_of
from support.site import DEMO_MODEL, SOURCE, deployed_user

from ofa.agent.prompt.system import server_system_prompt
from ofa.checks.registry import check_names
from ofa.config.models import model_parameters
from ofa.config.modes import load_mode
from ofa.config.settings import Settings
from ofa.model.backend import Message
from ofa.serve.prompts import ServedMode

FIRST_TOKEN_ROUNDS, SPEED_ROUNDS, SPEED_TOKENS = 41, 11, 100
REQUESTS, STREAMS, REPLIES = 10_000, 32, 97
WINDOW = 8192
STORY = "Write a very long story about a lighthouse keeper."
QUESTIONS = {"1 KB": STORY, "9 KB": "The sea was calm and the lamp was lit. " * 205 + STORY}
PROCESSES = {
    "server": "-I -m ofa.app.main",
    "launcher": "-m ofa --serve",
    "model daemon": "ofa.host.model_daemon.server",
    "worker": "-I -m ofa.model.ollama.worker",
}


def stream(url, path, body, headers=()):
    """Return each event of a reply, with the seconds since the request was sent."""
    with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.connect()
        start = time.perf_counter()
        connection.request("POST", path, json.dumps(body).encode(), dict(headers))
        response = connection.getresponse()
        lines = [(time.perf_counter() - start, line) for line in response]
    assert response.status == 200, lines
    return [(seconds, json.loads(line.removeprefix(b"data: "))) for seconds, line in lines if b"{" in line]


def through_ofa(server, messages, tokens):
    """Return the arrival time of each piece of text, the whole text, and the prompt's token count."""
    body = {"model": "ofa-code", "messages": messages, "max_tokens": tokens, "temperature": 0}
    body.update(stream=True, stream_options={"include_usage": True})
    *pieces, _, (_, last) = stream(server.url, "/v1/chat/completions", body, server.authorized)
    text = "".join(event["choices"][0]["delta"]["content"] for _, event in pieces)
    return [seconds for seconds, _ in pieces], text, last["usage"]["prompt_tokens"]


def through_ollama(ollama, messages, tokens, threads):
    mode = ServedMode(server_system_prompt(load_mode("code", [SOURCE], check_names()), [SOURCE], Settings()), str, None)
    (prompt,) = mode.prompts([Message(**message) for message in messages], WINDOW)
    options = {"temperature": 0, "num_predict": tokens, "num_ctx": WINDOW, "num_thread": threads}
    body = {
        "model": DEMO_MODEL,
        "messages": [{"role": message.role, "content": message.content} for message in prompt],
        "options": {**model_parameters(DEMO_MODEL, {}), **options},
        "truncate": False,
        "shift": False,
    }
    *pieces, (_, last) = stream(ollama.url, "/api/chat", body)
    text = "".join(event["message"]["content"] for _, event in pieces)
    return [seconds for seconds, _ in pieces], text, last["prompt_eval_count"]


def time_both_sides(server, ollama, question, tokens, rounds):
    """Return the timings of ofa and of Ollama, run alternately. An extra first round fills the prompt caches."""
    messages = [{"role": "user", "content": question}]
    pairs = [
        (through_ofa(server, messages, tokens), through_ollama(ollama, messages, tokens, 1)) for _ in range(rounds + 1)
    ]
    assert all(ours[1:] == theirs[1:] for ours, theirs in pairs[1:]), "the two sides were given different prompts"
    return [(ours[0], theirs[0]) for ours, theirs in pairs[1:]]


def compare(user, ollama, label, flags, target_ms):
    server = Server(user, f"ofa --serve --no-rag --serve-quiet {flags}")
    for size, question in QUESTIONS.items():
        firsts = [
            (ours[0], theirs[0]) for ours, theirs in time_both_sides(server, ollama, question, 1, FIRST_TOKEN_ROUNDS)
        ]
        low, added, high = statistics.quantiles(1000 * (ours - theirs) for ours, theirs in firsts)
        direct = 1000 * statistics.median(theirs for _, theirs in firsts)
        print(
            f"  {label}, {size} prompt: first token {added:+.1f} ms (quartiles {low:+.1f} to {high:+.1f}) "
            f"on {direct:.1f} ms; target +{target_ms} ms",
            flush=True,
        )
    before = cpu_seconds(user)
    timings = time_both_sides(server, ollama, STORY, SPEED_TOKENS, SPEED_ROUNDS)
    spent = (cpu_seconds(user) - before) / (len(timings[0][0]) * (SPEED_ROUNDS + 1))
    rates = [[(len(times) - 1) / (times[-1] - times[0]) for times in pair] for pair in timings]
    low, share, high = statistics.quantiles(ours / theirs for ours, theirs in rates)
    direct = statistics.median(theirs for _, theirs in rates)
    print(f"  {label}: {share:.1%} (quartiles {low:.1%} to {high:.1%}) of {direct:.0f} tokens a second; target 98%")
    print(f"  {label}: ofa's own processes take {1000 * spent:.2f} ms of CPU a token", flush=True)
    user.output("ofa stop")


def cpu_seconds(user):
    """Return the CPU time of ofa's processes, which unlike a rate hardly depends on the machine's load."""
    rows = [Path(f"/proc/{pid_of(user, text)}/stat").read_text().split() for text in PROCESSES.values()]
    return sum(int(row[13]) + int(row[14]) for row in rows) / os.sysconf("SC_CLK_TCK")


def megabytes(user):
    status = {name: Path(f"/proc/{pid_of(user, text)}/status").read_text() for name, text in PROCESSES.items()}
    return ", ".join(f"{name} {int(re.search(r'VmRSS:\s+(\d+)', text)[1]) / 1024:.1f}" for name, text in status.items())


def load(user):
    """Check that no reply goes astray under load. Each request's length selects its own scripted reply."""
    replies = [" ".join([f"reply{number}"] * 8) for number in range(REPLIES)]
    user.script_model(*({"text": reply} for reply in replies))
    server = Server(user, "ofa --serve --serve-quiet")

    def is_right(number):
        messages = [{"role": "user", "content": f"How do I cancel job {number} in Slurm?"}]
        messages[:0] = [{"role": "assistant", "content": "."}] * (number % REPLIES)
        return through_ofa(server, messages, 100)[1] == replies[number % REPLIES]

    start, right, done = time.perf_counter(), 0, 0
    with ThreadPoolExecutor(STREAMS) as pool:
        for stage in (REQUESTS // 10, REQUESTS // 2, REQUESTS):
            right, done = right + sum(pool.map(is_right, range(done, stage))), stage
            print(f"  {STREAMS} streams: {right} of {done} replies right; MB: {megabytes(user)}", flush=True)
    print(f"  {REQUESTS / (time.perf_counter() - start):.0f} requests a second, with retrieval")


def main():
    with contextlib.ExitStack() as stack:
        user = stack.enter_context(deployed_user())
        user.environment["SLURM_CPUS_ON_NODE"] = "1"  # as in the allocation; the client needs a core too
        weights = shutil.copytree(
            user.site.prefix / "models", Path(stack.enter_context(tempfile.TemporaryDirectory()), "w")
        )
        cores, busy = len(os.sched_getaffinity(0)), os.getloadavg()[0]
        print(f"Serving, beside Ollama called directly; {cores} cores, load {busy:.1f}, {DEMO_MODEL} on one of them")
        with contextlib.closing(BareOllama(REAL, weights)) as ollama:
            compare(user, ollama, "in place", "--local", target_ms=10)
            compare(user, ollama, "through Slurm", "", target_ms=60)
        load(user)


if __name__ == "__main__":
    main()
