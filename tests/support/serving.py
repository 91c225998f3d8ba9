"""A user's running server, and the third-party clients that talk to it."""

import asyncio
import json
import re
import socket

import httpx
import httpx2
import openai
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from support.site import BUILD, wait_for

CLIENTS = BUILD / "clients"
SECRET = "The beamline's alignment code word is heliotrope."


class Server:
    def __init__(self, user, command="ofa --serve", **options):
        self.user = user
        self.running = user.start(f"exec {command}", **options)
        self.wait_until_said("From a laptop")
        self.url = re.search(r"at (http://\S+?)/(v1|mcp)\n", self.running.stderr)[1]
        self.port = int(self.url.rpartition(":")[2])
        named = re.search(r"The key is in (.*)", self.running.stderr)
        self.key = user.read(named[1]).strip() if named else "none"
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=100, verify=False)
        self.authorized = {"Authorization": f"Bearer {self.key}"}
        direct = openai.DefaultHttpxClient(trust_env=False)
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.key, max_retries=0, http_client=direct)
        assert self.http.get("/healthz").json() == {"status": "ok"}

    def wait_until_said(self, text):
        wait_for(lambda: text in self.running.stderr or self.running.process.poll() is not None, text, seconds=100)
        assert text in self.running.stderr, self.running

    def chat(self, messages="hi", model="ofa-code", **options):
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self.openai.chat.completions.create(model=model, messages=messages, **options)

    def text(self, *arguments, **options):
        return self.chat(*arguments, **options).choices[0].message.content

    def echoed(self, *arguments, **options):
        """Return the request that a model which is scripted to echo was sent."""
        return json.loads(self.text(*arguments, **options))

    def retrieve(self, query, **more):
        async def call():
            async with httpx2.AsyncClient(headers=self.authorized, trust_env=False, timeout=60) as http:
                return await retrieve(streamable_http_client(f"{self.url}/mcp", http_client=http), query, **more)

        return asyncio.run(call())


async def retrieve(transport, query, **more):
    async with Client(transport) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["retrieve_docs"]
        result = await client.call_tool("retrieve_docs", {"query": query, **more})
    assert not result.is_error, result
    found = result.structured_content
    return found["result"] if isinstance(found, dict) else found


def add_private_note(user):
    note = user.write(user.home / "notes/beamline.md", f"# Beamline alignment\n\n{SECRET}\n")
    user.output(["ofa", "--add-private", note.parent, "--private-ocr", "off"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def pid_of(user, text):
    return max(pid for pid, command in user.processes().items() if text in command)
