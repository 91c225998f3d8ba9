"""A real VS Code, as code-server in a headless browser, with ofa's extension installed from the site's prefix."""

import contextlib
import json
import shutil
import socket
import zipfile

from playwright.sync_api import TimeoutError as PageTimeoutError
from playwright.sync_api import expect, sync_playwright
from support.site import SOURCE, wait_for

_NO_OTHER_HOST = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class Editor:
    def __init__(self, user, page):
        self._user = user
        self.page = page

    def command(self, title):
        """Run a command from the command palette, as a user would."""
        try:
            self._choose(title, seconds=15)
        except PageTimeoutError:  # a page that is still loading takes the focus, which closes the palette
            self._choose(title, seconds=30)

    def _choose(self, title, seconds):
        self.page.keyboard.press("F1")
        self.page.locator(".quick-input-box input").fill(f">{title}", timeout=seconds * 1000)
        self.page.locator(".quick-input-list .monaco-list-row", has_text=title).first.click(timeout=seconds * 1000)

    def expect(self, place, text):
        expect(self.page.locator(place)).to_contain_text(text, timeout=60_000)

    def run(self, script):
        """Run JavaScript in the extension host, and return its result."""
        answer = self._user.home / "answer.json"
        answer.unlink(missing_ok=True)
        self._user.write(self._user.home / "ask.new", script).replace(self._user.home / "ask.js")
        wait_for(answer.exists, "the extension host", seconds=90)
        result = json.loads(answer.read_text())
        assert not isinstance(result, dict), result  # a dictionary holds an error
        return result


@contextlib.contextmanager
def open_editor(user, settings):
    programs = user.site.from_conda("code-server", "4.114.0") / "bin"
    code_server = f"PATH={programs}:$PATH code-server --extensions-dir ~/extensions --user-data-dir ~/editor"
    with zipfile.ZipFile(user.write(user.home / "driver.vsix", ""), "w") as driver:
        for name in ("package.json", "driver.js"):
            driver.write(SOURCE / "vscode/test" / name, f"extension/{name}")
    user.output(
        f"{code_server} --install-extension {user.site.prefix}/current/ofa.vsix --install-extension ~/driver.vsix"
    )
    user.write(user.home / "editor/Machine/settings.json", json.dumps(settings))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = "--disable-telemetry --disable-update-check --disable-workspace-trust"
    server = user.start(f"{code_server} --auth none --bind-addr 127.0.0.1:{port} {quiet}", EXTENSIONS_GALLERY="{}")
    wait_for(lambda: "listening" in server.stdout, "code-server")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium-headless-shell"), args=[_NO_OTHER_HOST, "--no-proxy-server"]
        )
        page = browser.new_page(viewport={"width": 1400, "height": 800})
        page.goto(f"http://127.0.0.1:{port}/?folder={user.project}")
        yield Editor(user, page)
