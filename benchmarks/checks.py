"""False alarms on real files, and how many faults planted in them are caught."""

import argparse
import collections
import gzip
import os
import random
import re
import shutil
import sys
import tempfile
from pathlib import Path

from markdown_it import MarkdownIt
from support.checking import DEBIAN_OPENFOAM, LocalShell, check_environment, errors, results_of
from support.site import deployed_user

from ofa.agent.workspace.shell import Finished

TUTORIALS = Path("/usr/share/doc/openfoam-examples/examples")
# Name: the files, what to find in one, and what to put there.
_FIELDS, _DICTIONARIES = r"0(\.orig)?/[^/]+", r"0(\.orig)?/[^/]+|system/(controlDict|fvS\w+|blockMeshDict)"
_PATCH = r"(?m)^    (\w+)\n    \{\n        type +\w+;[^{}]*\}\n"
_STANDS_IN = r'(?m)^    ("|#|wall$)'
CASE_FAULTS = {
    "semicolon dropped": (_DICTIONARIES, r"(?m);$", ""),
    "closing brace dropped": (_DICTIONARIES, r"(?m)^ *\}$", ""),
    "closing bracket dropped": (_DICTIONARIES, r"(?m)\)(?=;$)", ""),
    "patch misspelt": (_FIELDS, _PATCH, lambda match: match[0].replace(match[1], f"{match[1]}x", 1)),
    "patch left out": (_FIELDS, rf"{_PATCH}(?<!empty;\n    \}}\n)", ""),
    "condition without a type": (_FIELDS, r"(?m)(?<=^    \{\n)        type +\w+;", ""),
    "condition misspelt": (_FIELDS, r"(?m)(?<=^    \{\n)(        type +\w+)\w;", r"\1;"),
    "a dimension dropped": (_FIELDS, r"(?m)^(dimensions +\[ ?)-?\d (?=(-?\d ){5}-?\d ?\])", r"\1"),
    "file removed": (r"0(\.orig)?/(U|p|p_rgh|T)|system/fvS(chemes|olution)", r"\A", None),
}
JOB_FAULTS = {
    "option misspelt": (r"(?m)^(#SBATCH --\w)(\w)(\w)", r"\1\3\2\2"),
    "bad time": (r"(?m)^(#SBATCH --time=)\S+", r"\g<1>2h"),
    "unknown partition": (r"(?m)^(#SBATCH --partition=)\S+", r"\1absent"),
    "too many nodes": (r"(?m)^(#SBATCH --nodes=)\S+", r"\g<1>999"),
    "directive misspelt": (r"(?m)^#SBATCH", "#SBACTH"),
    "directive after a command": (r"(?m)^#SBATCH", "date\n#SBATCH"),
    "stray fi": (r"(?m)^srun", "fi\nsrun"),
    "unclosed quote": (r"(?m)^srun ", 'srun "'),
    "unknown module": (r"(?m)^(module load )\S+", r"\1absent"),
}
# The test cluster has 2 nodes of 8 cores, one of them with 2 GPUs.
_FITTED = {
    r"(--account=)\S+": r"\1research",
    r"(--partition=)\S+": r"\1main",
    r"(#SBATCH --(?:nodes|ntasks|ntasks-per-node|cpus-per-task|gpus-per-node)=)\d+": r"\g<1>1",
    r"(?m)^module use .*": "",
    r"(?m)^(module load).*": r"\1 greeter",
    r"<([\w -]+)>": "placeholder",
}


class Score:
    def __init__(self):
        self.counts = collections.defaultdict(collections.Counter)

    def plant(self, fault, path, pattern, replacement, rng, check):
        """Caught: an error in that file. Located: also within the lines of the entry, or the file is gone."""
        text = path.read_text()
        spots = [m for m in re.finditer(pattern, text) if not _in_a_comment(text, m.start())]
        if not spots:
            return False
        spot = rng.choice(spots)
        if replacement is None:
            path.unlink()
        else:
            new = replacement(spot) if callable(replacement) else spot.expand(replacement)
            path.write_text(text[: spot.start()] + new + text[spot.end() :])
        found = [each for each in errors(check()) if each.path.name in (path.name, path.stem)]
        path.write_text(text)
        lines = _lines_of_entry(text, spot, fault)
        if not found:
            print(f"missed: {fault}, {path}:{text.count(chr(10), 0, spot.start()) + 1}", file=sys.stderr)
        self.counts[fault].update(
            planted=1, caught=bool(found), located=any(replacement is None or each.line in lines for each in found)
        )
        return True

    def print(self):
        print(f"{'fault':28} planted  caught  with file and line")
        for fault, count in {**self.counts, "all": sum(self.counts.values(), collections.Counter())}.items():
            share = count["located"] / count["planted"]
            print(f"{fault:28}{count['planted']:8}{count['caught']:8}{count['located']:8} {share:6.1%}", flush=True)


def _in_a_comment(text, position):
    before = text[:position]
    return before.rfind("/*") > before.rfind("*/") or "//" in before.rpartition("\n")[2]


def _lines_of_entry(text, spot, fault):
    """Within two lines of the fault; for what is gone, also the line that opens the block it was in."""
    line = text.count("\n", 0, spot.start()) + 1
    lines = set(range(line - 2, line + 3))
    openers = {"closing brace dropped": "{}", "closing bracket dropped": "()", "patch left out": "{}"}
    if pair := openers.get(fault):
        depth, position = 1, spot.start()
        while depth and position:
            position -= 1
            depth += (text[position] == pair[1]) - (text[position] == pair[0])
        opening = text.count("\n", 0, position) + 1
        lines |= {opening - 1, opening}
    return lines


def report_alarms(all_results, top):
    states = collections.defaultdict(collections.Counter)
    for results in all_results.values():
        for result in results:
            states[re.sub(" of .*", "", result.check)][result.state] += 1
            if result.state == "failed":
                print(result.as_text(lambda path: os.path.relpath(path, top))[:500])
    for check, count in states.items():
        print(f"{check:28}", ", ".join(f"{number} {state}" for state, number in count.most_common()))
    print(f"{sum(map(bool, map(errors, all_results.values())))} of {len(all_results)} raise an alarm.", flush=True)


def cases(source, scratch, runs, faults):
    top = scratch / "cases"
    shutil.rmtree(top, ignore_errors=True)
    shutil.copytree(source, top, symlinks=True)
    for packed in [path for path in top.rglob("*.gz") if not path.is_symlink()]:  # Debian packs the larger files
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    bench = check_environment(top, LocalShell(WM_PROJECT_DIR=DEBIAN_OPENFOAM) if runs else None)
    results = {path.parents[1]: [] for path in sorted(top.rglob("system/controlDict"))}
    results = {case: results_of(case, bench) for case in results}
    report_alarms(results, top)
    score, rng = Score(), random.Random(1)
    sound = [case for case in results if not errors(results[case])]
    for fault, (names, pattern, replacement) in CASE_FAULTS.items():
        for case in rng.sample(sound, len(sound)):
            if score.counts[fault]["planted"] == faults:
                break
            files = [path for path in sorted(case.glob("*/*")) if re.fullmatch(names, str(path.relative_to(case)))]
            files = [path for path in files if _is_dictionary(path)]
            if fault == "patch left out":  # which is no fault where a wildcard, a group or an include may stand in
                files = [path for path in files if not re.search(_STANDS_IN, path.read_text())]
            if files:
                score.plant(fault, rng.choice(files), pattern, replacement, rng, lambda c=case: results_of(c, bench))
    score.print()


def _is_dictionary(path):
    content = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
    return content.isascii() and b"FoamFile" in content and len(content) < 1 << 20 and path.suffix != ".m4"


class Workbench:
    def __init__(self, user):
        self._user = user

    def run(self, command, timeout, on_output, _):
        ran = self._user.inside(f"exec 2>&1; {command}")
        on_output(ran.stdout)
        return Finished(ran.status, "/", timed_out=False)


def jobs(docs):
    blocks = [
        token.content
        for page in sorted(docs.rglob("*.md"))
        for token in MarkdownIt().parse(re.sub(r"(?m)^ +", "", page.read_text()))  # blocks in tabs are indented
        if token.type == "fence" and token.content.startswith("#!") and "#SBATCH" in token.content
    ]
    with deployed_user() as user:
        user.use_host_software()
        bench, score, rng = check_environment(user.project, Workbench(user)), Score(), random.Random(1)
        for pattern, replacement in _FITTED.items():
            blocks = [re.sub(pattern, replacement, block) for block in blocks]
        paths = [user.write(f"job-{number}.sh", block) for number, block in enumerate(blocks)]
        results = {path: results_of(path, bench) for path in paths}
        report_alarms(results, user.project)
        for path in [path for path in paths if errors(results[path])]:
            verdict = user.run(f"bash -n {path} && sbatch --test-only {path}")
            print(f"{path.name}: bash and Slurm themselves {'reject' if verdict.status else 'accept'} it.")
        for path in [path for path in paths if not errors(results[path])]:
            for fault, (pattern, replacement) in JOB_FAULTS.items():
                score.plant(fault, path, pattern, replacement, rng, lambda path=path: results_of(path, bench))
        score.print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, default=TUTORIALS, help="tutorials for the installed OpenFOAM")
    parser.add_argument("--other-cases", type=Path, nargs="+", default=[], help="of other versions: nothing is run")
    parser.add_argument("--job-docs", type=Path, help="Markdown pages that hold job scripts")
    parser.add_argument("--faults", type=int, default=40, help="of each kind, in the cases")
    arguments = parser.parse_args()
    if not arguments.cases.is_dir():
        sys.exit(f"There is no {arguments.cases}. Install Debian's openfoam-examples, or name a folder with --cases.")
    with tempfile.TemporaryDirectory() as folder:
        for tree in (arguments.cases, *arguments.other_cases):
            print(f"\n{tree}")
            cases(tree, Path(folder), tree == arguments.cases, arguments.faults)
    if arguments.job_docs:
        jobs(arguments.job_docs)
