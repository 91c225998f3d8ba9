"""One ofa command, typed into a shell that outlives it."""

import re
import time

SHELL = "sleep 86400"
TIMEOUT_SECONDS = 180
_CRASH_OUTPUT_SECONDS = 2
CRASH = re.compile(r"Traceback|\.py\", line \d|Unhandled exception|\[Errno \d+\]|os error \d+|panicked")
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")


class TerminalSession:
    def __init__(self, run, command):
        self._run = run
        self._terminal = run.user.terminal(f'{command}; echo "[ended with $?]"; exec {SHELL}')
        self._prompts = self._seen = 0
        self.screen_text = ""
        self.is_dropped = False
        run.sessions.append(self)

    @property
    def status(self):
        ending = re.search(r"\[ended with (\d+)\]", self.screen_text)
        return ending and int(ending[1])

    @property
    def has_ended(self):
        return self.is_dropped or self.status is not None

    def read(self):
        """Read more of the screen, and return whether there was any."""
        before = len(self._terminal.raw)
        if self._run.drop.is_set() and not self.has_ended:
            self._terminal.child.ptyproc.fileobj.close()
            self.is_dropped = True
            self._run.drop.clear()
        if not self.is_dropped:
            self._terminal.read()
            self.screen_text = " ".join(_ESCAPES.sub(" ", self._terminal.raw.decode(errors="replace")).split())
            self._run.observe_screen(self.screen_text)
        return len(self._terminal.raw) > before

    def prompt(self):
        """Wait for the next prompt. Return False if the command ends first."""
        self._until(self._has_new_prompt)
        return not self.has_ended

    def say(self, line):
        self._terminal.type(line)
        return self.prompt()

    def finish(self):
        self._until(lambda: False)
        return self.status == 0

    def _has_new_prompt(self):
        if self._seen == len(self._terminal.raw):  # drawing the screen is slow
            return False
        self._seen, before, self._prompts = len(self._terminal.raw), self._prompts, self._terminal.text.count("ofa>")
        return self._prompts > before

    def _until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not self.has_ended and (self.read() or not condition()):
            if CRASH.search(self.screen_text):
                deadline = min(deadline, time.monotonic() + _CRASH_OUTPUT_SECONDS)
                assert time.monotonic() < deadline, "message: a traceback or a bare errno"
            assert time.monotonic() < deadline, "hang: the command neither ended nor showed a prompt"
