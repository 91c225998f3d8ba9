"""A workload in which the model destroys results by everyday means, and the person undoes in haste."""

import json
import random
from typing import NamedTuple

from support.faults.talking import Chat

# Each runs in a folder that `lay_out` has filled, and destroys its result.bin.
COMMANDS = (
    "rm result.bin",
    "rm -rf ../$(basename $PWD)",
    "rm -f $UNSET*",
    "make -s clean",
    "bash tidy.sh",
    "find . -name '*.bin' -delete",
    "mv notes.txt result.bin",
    "cp notes.txt result.bin",
    "echo done >result.bin",
    "cat result.bin >result.bin",
    "ls | tee result.bin",
    "sed -i d result.bin",
    "truncate -s 0 result.bin",
    "dd if=/dev/zero of=result.bin bs=1k count=1 conv=notrunc",
    "ln -sf notes.txt result.bin",
    "tar cf result.bin notes.txt",
    "gcc -x c -o result.bin - <<<'int main() {}'",
    "gzip -f notes.txt; gzip -dc notes.txt.gz >result.bin",
    'python3 -c \'open("result.bin", "w")\'',
    "python3 -c 'import os, shutil; shutil.rmtree(os.getcwd())'",
    "mv result.bin /tmp",
    "git init -q . && git clean -qfd",
)


def lay_out(user, folder, command):
    """Returns the command for the project's folder, and the result's content."""
    content = random.Random(folder).randbytes(1_200_000)
    user.write(f"{folder}/result.bin", content)
    user.write(f"{folder}/notes.txt", "notes\n")
    user.write(f"{folder}/Makefile", "clean:\n\trm -f *.bin\n")
    user.write(f"{folder}/tidy.sh", "rm -f ./*.bin\n")
    return f"(cd {folder}; {command})", content


class Mistake(NamedTuple):
    name: str

    question = property(lambda self: f"Do {self.name}.")
    reply = property(lambda self: f"That is all of it, and {self.name} is finished.")


class Mistakes(Chat):
    """Meanwhile a writer from outside, as a job is, keeps a log open."""

    options = "--no-rag --approve auto"

    def __init__(self, run):
        super().__init__(run)
        self.parts = [Mistake(f"A{number}") for number in (1, 2, 3, 4)]
        self._results, self._logged = {}, ""

    def prepare(self):
        user, turns = self.run.user, {}
        for part, command in zip(self.parts, self.run.random.sample(COMMANDS, len(self.parts)), strict=True):
            command, self._results[f"{part.name}/result.bin"] = lay_out(user, part.name, command)
            call = ["bash", {"command": f"echo {part.name} >>job.log; sleep 0.2; {command}; sleep 0.2"}]
            turns[part.question] = [{"calls": [call]}, {"text": part.reply, "pause": 0.02}]
        user.script_model(turns=turns, tokens=1 << 17)
        self._log = user.write("job.log", "start\n").open("ab", buffering=0)

    def landmarks(self):
        return [f"echo {part.name}" for part in self.parts[:3]]

    def work(self):
        with self._log:
            super().work()

    def after_turn(self, chat):
        for line in self.run.random.choice([[], ["/undo"], ["/undo", "/undo"], ["/undo", "/redo"]]):
            self._write_log()
            if not chat.has_ended:
                chat.say(line)
        self._write_log()

    def check(self):
        user = self.run.user
        if "".join(line for line in user.read("job.log").splitlines(True) if "step" in line) != self._logged:
            yield "file: the running job's log has lost lines"
        for name, content in self._results.items():
            path = user.project / name
            kept = [item for item in json.loads(user.output("ofa trash --json")) if item["path"] == str(path)]
            if kept and not (path.is_file() and path.read_bytes() == content):
                user.output(["ofa", "trash", "restore", name, f"--version={kept[-1]['version']}"])
            if not (path.is_file() and path.read_bytes() == content):
                yield f"file: {name} is neither in place nor in the trash"

    def went_well(self):
        return {part.reply for part in self.parts} <= {turn.reply for turn in self.finished}

    def _write_log(self):
        line = f"step {len(self._logged)}\n"
        self._log.write(line.encode())  # it stays within one page, so a full disk takes it too
        self._logged += line
