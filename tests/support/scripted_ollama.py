#!/ofa/python/bin/python3
"""A fake `ollama serve` with scripted replies. test_ollama_contract.py checks it against the real one.

A model's manifest file holds its script: {"tools": bool, "vision": bool, "window": characters, "steps": [...]},
and perhaps "tokens", the context that it was trained for, and "thinks".
The step taken is the number of assistant messages so far. With "turns", {question: steps}, it is counted from the
last of those questions, whatever came before it. A step may have:
  text, thinking   what to stream
  calls            [[name, arguments], ...]
  echo             reply with the request itself, as JSON
  expect           text that the last message must hold
  pause            seconds between pieces
  timing           reply with the seconds between each earlier reply and the request after it, as JSON
  fail             how many times to answer 500 first
"""

import collections
import json
import os
import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

EXAMPLE_QUESTION = "Show me how you use a tool."  # ofa answers this itself, for a model without tools
OWN_REQUESTS = {"Say OK.": "OK.", "Write notes from which": "My notes."}  # ofa's, which take no step
CHARS_PER_TOKEN = 4
loaded = set()
replied, gaps = [], []
failures = collections.Counter()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, *objects, pause=0):
        lines = [json.dumps(item).encode() + b"\n" for item in objects]
        self.send_response(status)
        self.send_header("Content-Length", str(sum(map(len, lines))))  # a reply that breaks off must not look whole
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        for line in lines:
            self.wfile.write(line)
            time.sleep(pause)

    def do_GET(self):
        models = [{"name": name, "model": name, "size": 1, "size_vram": 0} for name in loaded]
        self.answer(200, {"models": models})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.received = time.perf_counter()
        name = request["model"]
        manifest = Path(os.environ["OLLAMA_MODELS"], "manifests/registry.ollama.ai/library", name, "latest")
        if not manifest.exists():
            return self.answer(404, {"error": f"model '{name}' not found"})
        script = json.loads(manifest.read_text())
        if self.path == "/api/show":
            facts = {"general.architecture": "llama", "llama.context_length": script.get("tokens", 8192)}
            capabilities = ["completion", "tools"] if script["tools"] else ["completion"]
            capabilities += ["vision"] * script.get("vision", False)
            capabilities += ["thinking"] * script.get("thinks", False)
            return self.answer(200, {"model_info": facts, "capabilities": capabilities})
        return self.chat(request, script)

    def chat(self, request, script):
        name, messages = request["model"], request.get("messages", [])

        def part(done_reason=None, **message):
            ending = {"done": True, "done_reason": done_reason} if done_reason else {"done": False}
            return {"model": name, "message": {"role": "assistant", "content": "", **message}, **ending}

        if request.get("tools") and not script["tools"]:
            problem = f"registry.ollama.ai/library/{name}:latest does not support tools"
            return self.answer(400, {"error": problem})
        loaded.add(f"{name}:latest")
        if not messages:
            return self.answer(200, part("load"))
        length = sum(len(message.get("content", "")) for message in messages)
        if length > script["window"] and request.get("truncate") is False:
            return self.answer(400, {"error": "the input length exceeds the context length"})
        end = {**part("stop"), "prompt_eval_count": int(self.headers["Content-Length"]) // CHARS_PER_TOKEN}
        for start, text in OWN_REQUESTS.items():
            if messages[-1].get("content", "").startswith(start):
                return self.answer(200, part(content=text), end)
        gaps.extend(self.received - reply_time for reply_time in replied[-1:])
        steps, turns = script["steps"], script.get("turns", {})
        questions = [
            message.get("content", "").rpartition("\n\n")[2] for message in messages
        ]  # after what ofa looked up
        if asked := [index for index, question in enumerate(questions) if question in turns]:
            steps, messages = turns[questions[asked[-1]]], messages[asked[-1] :]
        number = sum(message["role"] == "assistant" for message in messages)
        number -= any(message.get("content") == EXAMPLE_QUESTION for message in messages)
        step = steps[min(number, len(steps) - 1)]
        if failures[name, number] < step.get("fail", 0):
            failures[name, number] += 1
            return self.answer(500, {"error": "error parsing tool call"})
        if step.get("expect", "") not in messages[-1].get("content", ""):
            return self.answer(400, {"error": f"expected {step['expect']!r} in {messages[-1]!r}"})
        text = json.dumps(request) if step.get("echo") else step.get("text", "")
        text = json.dumps(gaps, separators=",:") if step.get("timing") else text
        calls = step.get("calls", [])
        if calls and not script["tools"]:
            call = json.dumps({"action": calls[0][0], "arguments": calls[0][1]})
            # Left to itself, such a model gets the JSON wrong.
            text, calls = call if request.get("format") else call.replace('"arguments"', "args"), []
        parts = [part(thinking=step["thinking"])] if "thinking" in step else []
        parts += [part(content=piece) for piece in re.findall(r"\S+\s*|\s+", text)]
        parts += [
            part(tool_calls=[{"id": f"call_{n}", "function": {"index": n, "name": tool, "arguments": given}}])
            for n, (tool, given) in enumerate(calls)
        ]
        replied.append(time.perf_counter())
        return self.answer(200, *parts, end, pause=step.get("pause", 0))


if __name__ == "__main__":
    host, port = os.environ["OLLAMA_HOST"].split(":")
    ThreadingHTTPServer((host, int(port)), Handler).serve_forever()
