"""A workload in which the model destroys results with everyday commands, and the user undoes hastily."""

import json
import random
from typing import NamedTuple

from support.faults.chat_workloads import Chat

# Each runs in a folder that `prepare_folder` has filled, and destroys its result.bin.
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


def prepare_folder(user, folder, command):
    """Fill the folder, and return the command as run from the project and the content of result.bin."""
    content = random.Random(folder).randbytes(1_200_000)
    user.write(f"{folder}/result.bin", content)
    user.write(f"{folder}/notes.txt", "notes\n")
    user.write(f"{folder}/Makefile", "clean:\n\trm -f *.bin\n")
    user.write(f"{folder}/tidy.sh", "rm -f ./*.bin\n")
    return f"(cd {folder}; {command})", content


class DestructiveItem(NamedTuple):
    name: str

    question = property(lambda self: f"Do {self.name}.")
    reply = property(lambda self: f"That is all of it, and {self.name} is finished.")


class DestructiveCommands(Chat):
    """A chat of destructive commands. Meanwhile an outside writer keeps a log open, as a job would."""

    options = "--no-rag --approve auto"

    def __init__(self, run):
        super().__init__(run)
        self.items = [DestructiveItem(f"A{number}") for number in (1, 2, 3, 4)]
        self._results, self._logged = {}, ""

    def prepare(self):
        user, turns = self.run.user, {}
        for item, command in zip(self.items, self.run.random.sample(COMMANDS, len(self.items)), strict=True):
            command, self._results[f"{item.name}/result.bin"] = prepare_folder(user, item.name, command)
            call = ["bash", {"command": f"echo {item.name} >>job.log; sleep 0.2; {command}; sleep 0.2"}]
            turns[item.question] = [{"calls": [call]}, {"text": item.reply, "pause": 0.02}]
        user.script_model(turns=turns, tokens=1 << 17)
        self._log = user.write("job.log", "start\n").open("ab", buffering=0)

    def trigger_texts(self):
        return [f"echo {item.name}" for item in self.items[:3]]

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

    def completed_all_work(self):
        return {item.reply for item in self.items} <= {turn.reply for turn in self.finished}

    def _write_log(self):
        line = f"step {len(self._logged)}\n"
        self._log.write(line.encode())  # it stays within one page, so a full disk takes it too
        self._logged += line
