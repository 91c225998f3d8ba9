"""A program on a real pty, and the screen that a user would see."""

import re
import time

import pexpect
import pyte


class Terminal:
    def __init__(self, command, folder, rows=200, columns=100):
        self.child = pexpect.spawn(command[0], command[1:], cwd=folder, dimensions=(rows, columns))
        self.child.delaybeforesend = None
        self.raw = b""
        self._screen = pyte.Screen(columns, rows)
        self._screen.write_process_input = self.child.send  # answers requests for the cursor's position
        self._stream = pyte.ByteStream(self._screen)

    @property
    def text(self):
        return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in self._screen.display))

    def read(self):
        try:
            data = self.child.read_nonblocking(1 << 16, 0.05)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.raw += data
        self._stream.feed(data)
        return True

    def expect(self, text, count=1, seconds=30):
        self._read_until(lambda: self.text.count(text) >= count, text, seconds)

    def expect_ending(self, text, seconds=30):
        self._read_until(lambda: self.text.rstrip().endswith(text), text, seconds)

    def _read_until(self, condition, text, seconds):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.read() and time.monotonic() < deadline, f"no {text!r} on the screen:\n{self.text}"

    def type(self, line):
        self.child.send(line + "\r")

    def press(self, keys):
        self.child.send(keys)

    def resize(self, rows, columns):
        self._screen.resize(rows, columns)
        self.child.setwinsize(rows, columns)

    def finish(self, seconds=30):
        deadline = time.monotonic() + seconds
        while self.read():
            assert time.monotonic() < deadline, f"still running:\n{self.text}"
        self.child.wait()
        assert b"Traceback" not in self.raw, self.text
        return self.child.exitstatus

    def close(self):
        self.child.close(force=True)


def say(chat, line):
    """Type a line, and return what the screen shows between it and the next prompt."""
    prompts = chat.text.count("ofa>")
    chat.type(line)
    chat.expect("ofa>", count=prompts + 1)
    return chat.text.split("ofa>")[-2].partition("\n")[2].strip()
