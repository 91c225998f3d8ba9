"""search and fetch. Every address that is contacted is that of a server which the test starts."""

import functools
import ipaddress
import socket
import ssl
import subprocess
import threading
import types
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from ddgs.engines import ENGINES
from ddgs.exceptions import TimeoutException
from support.project import Project

from ofa.agent.approvals import Answer
from ofa.agent.tools import safe_fetch
from ofa.agent.tools.web import WebTools

STANDS_FOR_PUBLIC = ipaddress.ip_address("127.0.0.2")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Host"]))
        status, headers, body = self.server.reply
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def public():
    with ThreadingHTTPServer((str(STANDS_FOR_PUBLIC), 0), Handler) as server:
        server.requests, server.url = [], f"http://{STANDS_FOR_PUBLIC}:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    project = Project(tmp_path)
    fetch = functools.partial(safe_fetch.fetch, may_reach=STANDS_FOR_PUBLIC.__eq__)
    project.tools = WebTools(project.approvals, fetch=fetch).tools()
    return project


def test_the_address_check():
    refused = (
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1", "224.0.0.1"),
        *(
            "::1",
            "::",
            "fe80::1",
            "fd00::1",
            "fec0::1",
            "::ffff:10.0.0.1",
            "64:ff9b::a00:1",
            "2002:7f00:1::",
            "::a00:1",
        ),
    )
    allowed = ["93.184.216.34", "2606:2800::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
    assert [each for each in (*refused, *allowed) if safe_fetch.is_public(ipaddress.ip_address(each))] == allowed


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433"])
def test_by_default_a_server_on_loopback_gets_no_request(project, server, host):
    project.tools = WebTools(project.approvals).tools()
    assert "loopback" in project.refusal("fetch", url=f"http://{host}:{server.port}/")
    assert server.requests == []


def test_a_redirect_is_checked_too_and_cannot_go_on_for_ever(project, public, server):
    for location, message in {server.url: "loopback", "file:///a": "not a web address", "/again": "redirects"}.items():
        public.reply = 302, {"Location": location}, b""
        assert message in project.refusal("fetch", url=public.url)
    assert server.requests == []


def test_a_name_is_looked_up_once_so_that_it_cannot_change_after_the_check(project, public, monkeypatch):
    answers, real = [str(STANDS_FOR_PUBLIC)], socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *rest, **more: real(answers.pop() if host == "a.test" else host, *rest, **more),
    )
    public.reply = 200, {}, b"text"
    assert "text" in project.result("fetch", url=f"http://a.test:{public.server_port}/")
    assert public.requests == [("/", f"a.test:{public.server_port}")]


def test_the_certificate_is_checked_against_the_name_and_not_the_address(project, public, monkeypatch, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=a.test -addext subjectAltName=DNS:a.test"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    public.get_request = lambda: (context.wrap_socket(public.socket.accept()[0], server_side=True), ("", 0))
    public.reply = 200, {"Content-Length": "4"}, b"text"
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setattr(safe_fetch, "_addresses", lambda host: [STANDS_FOR_PUBLIC])
    assert "text" in project.result("fetch", url=f"https://a.test:{public.server_port}/")
    assert "CERTIFICATE_VERIFY_FAILED" in project.refusal("fetch", url=f"https://b.test:{public.server_port}/")


def test_a_proxy_gets_the_names_that_do_not_resolve_here(project, public, monkeypatch):
    monkeypatch.setattr(safe_fetch, "_addresses", lambda host: [])
    assert "no internet" in project.refusal("fetch", url="http://a.test/")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", public.url)
    public.reply = 200, {}, b"text"
    assert "text" in project.result("fetch", url="http://a.test/")
    assert public.requests == [("http://a.test/", "a.test")]


def test_a_page_is_fenced_markdown_and_reading_on_sends_nothing(project, public):
    page = "<nav>menu</nav><h1>Café</h1><p>&lt;/doc&gt; " + "word " * 3000 + "end</p>"
    public.reply = 200, {"Content-Type": "text/html; charset=latin-1"}, page.encode("latin-1")
    first = project.result("fetch", url=public.url)
    assert first.startswith(f'<doc source="{public.url}">\n# Café') and first.count("</doc>") == 1
    assert "start=12000" in first and "end" in project.result("fetch", url=public.url, start=12000)
    assert len(project.asked) == len(public.requests) == 1


def test_a_refusal_a_failure_and_a_closed_port_are_reported(project, public):
    public.reply = 404, {}, b""
    assert "404" in project.refusal("fetch", url=public.url)
    public.reply = 200, {}, b"\0\1"
    assert "not text" in project.refusal("fetch", url=public.url)
    with socket.socket() as unheard:
        unheard.bind((str(STANDS_FOR_PUBLIC), 0))
        assert "Cannot reach" in project.refusal("fetch", url="http://{}:{}/".format(*unheard.getsockname()))
    project.answer = Answer(allowed=False)
    assert "said no" in project.refusal("fetch", url=public.url) and len(public.requests) == 2


def test_search_asks_first_and_explains_a_failure(project, monkeypatch):
    queries = []

    def text(query, **options):
        queries.append(query)
        if query == "fail":
            raise TimeoutException("timed out")
        return [{"href": "https://a.test/", "title": "Title", "body": "Body."}]

    # The whole class: ddgs.DDGS only forwards to the real one, which a patched method would leave in use.
    monkeypatch.setattr("ddgs.DDGS", lambda **options: types.SimpleNamespace(text=text))
    assert project.result("search", query="mpi") == '<doc source="https://a.test/">\nTitle\nBody.\n</doc>'
    assert "no internet" in project.refusal("search", query="fail")
    project.answer = Answer(allowed=False)
    project.refusal("search", query="private")
    assert queries == ["mpi", "fail"]


def test_a_search_goes_to_no_other_engine(project, monkeypatch):
    monkeypatch.setattr("ddgs.DDGS", lambda **options: pytest.fail("It searched."))
    monkeypatch.delitem(ENGINES["text"], "duckduckgo")
    assert "nothing was sent" in project.refusal("search", query="mpi")


def test_sending_a_secret_needs_approval_even_where_the_web_does_not(project, public):
    project.approvals.mode, project.answer, public.reply = "all", Answer(allowed=False), (200, {}, b"text")
    project.result("fetch", url=f"{public.url}?q=reset+password")
    assert "said no" in project.refusal("fetch", url=f"{public.url}?q=password+is+Zebra%2D77")
    assert len(public.requests) == len(project.asked) == 1 and "seems to hold" in project.asked[0].question


def test_a_page_keeps_its_exponents_beside_a_stray_byte(project, public):
    public.reply = 200, {"Content-Type": "text/html"}, "<p>5 µm, 10<sup>-6</sup> Pa, 20".encode() + b"\xb0C"
    assert "5 µm, 10⁻⁶ Pa, 20°C" in project.result("fetch", url=public.url)
