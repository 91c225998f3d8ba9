"""The built image, deployed on the test cluster as a site would, and a user of it."""

import contextlib
import copy
import json
import os
import pwd
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from support.terminal import Terminal

SOURCE = Path(__file__).parents[2]
BUILD = SOURCE / "build"
DEMO_MODEL = "smollm2-135m-instruct"
LMOD = "/usr/share/lmod/lmod/init/bash"
TIMEOUT = 120
# MPI keeps to loopback, and to the transports that every machine has.
_MODULE_SETTINGS = {
    "greeter": {"GREETING": "hello from a module"},
    "openmpi": {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,vader,tcp",
        "OMPI_MCA_btl_tcp_if_include": "lo",
        "OMPI_MCA_oob_tcp_if_include": "lo",
    },
    "mpich": {"UCX_TLS": "self,sm,tcp", "UCX_NET_DEVICES": "lo"},
}


def wait_for(condition, what, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


class Site:
    def __init__(self):
        self.was_up = Path(f"/var/lib/{os.environ.get('OFA_TEST_CLUSTER', 'ofa-test')}-cluster/run").exists()
        exports = subprocess.check_output([SOURCE / "tests/cluster", "up"], text=True)
        self.variables = dict(line.removeprefix("export ").split("=") for line in exports.splitlines())
        self.top = Path(self.variables["SLURM_CONF"]).parents[1]
        self.prefix = self.top / "site"
        self.slurm_version = tuple(map(int, self.variables["OFA_TEST_SLURM"].split(".")[:2]))
        self.has_cgroups = self.variables["OFA_TEST_CGROUPS"] == "1"
        self.is_setuid = self.variables["OFA_TEST_SETUID"] == "1"
        self.has_munge = self.variables["OFA_TEST_AUTH"] == "munge"
        self.auth_socket = self.top / "run/munge/socket" if self.has_munge else Path("/run/slurm/sack.socket")
        self.apptainer = self.top / ("run" if self.is_setuid else "") / "apptainer/bin/apptainer"
        if not self.apptainer.exists():
            self.apptainer = Path(shutil.which("apptainer"))

    def deploy(self):
        environment = {**os.environ, "OFA_APPTAINER": str(self.apptainer)}
        if not (self.prefix / "versions" / (BUILD / "current").resolve().name).exists():
            for earlier in ("versions", "modulefiles"):
                shutil.rmtree(self.prefix / earlier, ignore_errors=True)
        subprocess.run([BUILD / "bin/ofa", "install", self.prefix, "--non-interactive"], env=environment, check=True)
        if not any((self.prefix / "models").glob(f"manifests/*/*/{DEMO_MODEL}")):
            pull = [self.prefix / "bin/ofa", "models", "pull", "hf:HuggingFaceTB/SmolLM2-135M-Instruct"]
            subprocess.run(pull, cwd=self.top, check=True, timeout=600)
        # Apptainer, with the scripted server laid over Ollama.
        scripted = self.prefix / "scripted"
        scripted.mkdir(exist_ok=True)
        shutil.copyfile(Path(__file__).with_name("scripted_ollama.py"), scripted / "ollama")
        (scripted / "apptainer").write_text(
            f"#!/bin/sh\nexport APPTAINER_BIND={scripted}/ollama:/ofa/ollama/bin/ollama:ro\n"
            f'PATH={self.apptainer.parent}:$PATH exec {self.apptainer} "$@"\n'
        )
        for path in (scripted, *scripted.iterdir()):
            path.chmod(0o755)

        self._deploy_modules()

    def _deploy_modules(self):
        """Make a software tree, with a tool and the machine's two MPIs as modules."""
        self.software = self.prefix.with_name("software")
        shutil.rmtree(self.software, ignore_errors=True)
        programs = {"greeter": {"greet": "echo $GREETING"}}
        for mpi in ("openmpi", "mpich"):
            programs[mpi] = {name: shutil.which(f"{name}.{mpi}") for name in ("mpicc", "mpirun")}
        for module, targets in programs.items():
            folder = self.software / module / "bin"
            folder.mkdir(parents=True)
            for name, target in targets.items():
                (folder / name).write_text(f'#!/bin/sh\nexec {target} "$@"\n')
            modulefile = self.software / "modules" / module / "1.lua"
            modulefile.parent.mkdir(parents=True)
            settings = "".join(f'setenv("{name}", "{value}")\n' for name, value in _MODULE_SETTINGS[module].items())
            modulefile.write_text(f'prepend_path("PATH", "{folder}")\n{settings}')
        subprocess.run(["chmod", "-R", "a+rx", self.software], check=True)

    def from_conda(self, package, version):
        """Install a conda-forge package where the test users can reach it, and return its prefix."""
        prefix = self.top / package
        if not (prefix / "conda-meta/history").exists():
            options = ["--yes", "--quiet", "--always-copy", "--override-channels", "--channel=conda-forge"]
            options += [f"--root-prefix={BUILD}/cache/conda", f"--prefix={prefix}"]
            subprocess.run([BUILD / "tools/bin/micromamba", "create", *options, f"{package}={version}"], check=True)
        return prefix

    def require_pmix(self):
        if "pmix" not in subprocess.check_output(
            ["srun", "--mpi=list"], env={**os.environ, **self.variables}, text=True, stderr=subprocess.STDOUT
        ):
            pytest.skip("This Slurm was built without PMIx.")

    def down(self):
        subprocess.run([SOURCE / "tests/cluster", "down"], check=True)


@contextlib.contextmanager
def deployed_site():
    site = Site()
    try:
        site.deploy()
        yield site
    finally:
        if not site.was_up:
            site.down()


@contextlib.contextmanager
def deployed_user():
    with deployed_site() as site, contextlib.closing(User(site)) as user:
        yield user


class User:
    """An ordinary account, with a new home, project, scratch and site file."""

    def __init__(self, site, variable="OFA_TEST_USER"):
        self.site = site
        self.name = site.variables[variable]
        self.account = pwd.getpwnam(self.name)
        self.home = Path(self.account.pw_dir)
        for leftover in self.home.iterdir():
            subprocess.run(["rm", "-rf", leftover], check=True)
        self.project = self.mkdir(self.home / "project")
        self.environment = {
            "HOME": str(self.home),
            "USER": self.name,
            "TERM": "xterm",
            "LANG": "C.UTF-8",
            "PATH": f"{site.prefix}/bin:/usr/local/bin:/usr/bin:/bin",
            "SLURM_CONF": site.variables["SLURM_CONF"],
            "OFA_SCRATCH": str(self.home / "scratch"),
        }
        self.state = self.home / "scratch/.ofa"
        self._running = []
        self._prefix = []
        self.configure("[scheduler]\nlinger_minutes = 0\n")

    def mkdir(self, folder):
        if not folder.exists():
            self.mkdir(folder.parent)
            folder.mkdir()
            os.chown(folder, self.account.pw_uid, self.account.pw_gid)
        return folder

    def write(self, name, content, mode=0o644):
        path = self.project / name
        self.mkdir(path.parent)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        os.chown(path, self.account.pw_uid, self.account.pw_gid)
        path.chmod(mode)
        return path

    def read(self, name):
        return (self.project / name).read_text()

    def configure(self, site_toml):
        self.environment["OFA_SITE_TOML"] = str(self.write(self.home / "site.toml", site_toml))

    def use_host_software(self, more=""):
        self.configure(f'[sandbox]\nsoftware = "host"\nread_only = ["{self.site.software}"]\n{more}')
        self.environment.update(BASH_ENV=LMOD, MODULEPATH=f"{self.site.software}/modules")

    def script_model(self, *steps, tools=True, vision=False, window=1_000_000, **more):
        """Replace the model by one that takes these steps, which scripted_ollama.py describes."""
        weights = self.home / "weights"
        script = json.dumps({"tools": tools, "vision": vision, "window": window, "steps": steps, **more})
        self.write(weights / "manifests/registry.ollama.ai/library/scripted/latest", script)
        self.environment["OLLAMA_MODELS"] = str(weights)
        self.environment["OFA_APPTAINER"] = str(self.site.prefix / "scripted/apptainer")

    def behind(self, prefix):
        """Return the same user, with root running this in front of each command."""
        other = copy.copy(self)
        other._prefix = prefix
        return other

    def _command(self, command, variables):
        argv = ["bash", "-c", command] if isinstance(command, str) else list(map(str, command))
        environment = {**self.environment, **variables}
        settings = [f"{name}={value}" for name, value in environment.items() if value is not None]
        identity = [f"--reuid={self.account.pw_uid}", f"--regid={self.account.pw_gid}", "--init-groups"]
        return [*self._prefix, "setpriv", *identity, "env", "-i", *settings, *argv]

    def start(self, command, cwd=None, stdin=subprocess.DEVNULL, **variables):
        """Start a command. Its output goes to files, so a process that is left behind cannot hold the test up."""
        files = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115 (close() does it)
        process = subprocess.Popen(
            self._command(command, variables),
            cwd=cwd or self.project,
            stdin=stdin,
            stdout=files[0],
            stderr=files[1],
            start_new_session=True,
        )
        self._running.append(Running(process, *files))
        return self._running[-1]

    def run(self, command, input=None, timeout=TIMEOUT, **options):
        with tempfile.TemporaryFile() as stdin:
            stdin.write(input.encode() if isinstance(input, str) else input or b"")
            stdin.seek(0)
            return self.start(command, stdin=stdin, **options).finish(timeout)

    def output(self, command, **options):
        """Run a command, assert that it succeeds, and return its stdout."""
        result = self.run(command, **options)
        assert result.status == 0, result
        return result.stdout

    def inside(self, script, **options):
        """Run a shell script in the workbench."""
        return self.run(f"exec ofa exec -- bash -c {shlex.quote(script)}", **options)

    def job(self, script, options="", **variables):
        """Run a bash script as a job, from the workbench, and return its log."""
        self.write("job.sh", f"#!/bin/bash\n{script}\n")
        submitted = self.inside(f"sbatch --wait -o job.out {options} job.sh", **variables)
        assert "Submitted" in submitted.stdout, submitted
        return self.read("job.out")

    def terminal(self, command, **variables):
        self._running.append(Terminal(self._command(command, variables), self.project))
        return self._running[-1]

    def queue(self, fields="%i"):
        return self.output(["squeue", "--me", "-h", "-o", fields]).splitlines()

    def model_status(self):
        return json.loads(self.output("ofa status --json"))

    def conversation_files(self):
        lasting = Path(self.environment.get("XDG_STATE_HOME", self.home / ".local/state"), "ofa/conversations")
        return [*lasting.glob("*/*/*.jsonl"), *self.state.glob("projects/*/agent/conversations/*/*.jsonl")]

    def processes(self):
        listing = subprocess.run(["ps", "-wwu", self.name, "-ostat=,pid=,args="], capture_output=True).stdout
        rows = [line.split(None, 2) for line in listing.decode(errors="replace").splitlines()]
        return {int(pid): command for state, pid, command in rows if not state.startswith("Z")}

    def assert_nothing_is_left(self, but_sockets=False):
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not self.processes() and not self.queue(), "", seconds=20)
        assert self.processes() == {}
        assert self.queue() == []
        assert but_sockets or [path for path in self.state.rglob("*") if path.is_socket()] == []
        assert str(self.home) not in Path("/proc/self/mountinfo").read_text()

    def close(self):
        for running in self._running:
            running.close()
        self.project = self.home  # the test's project may have been on a disk that is now unmounted
        self.run("scancel --user=$USER")
        subprocess.run(["pkill", "-KILL", "-u", self.name], check=False)  # the account is the tests' alone
        wait_for(lambda: not self.queue(), "an empty queue")


class Running:
    """A started command, and its output so far."""

    def __init__(self, process, stdout, stderr):
        self.process = process
        self._files = (stdout, stderr)
        self.status = None

    def _text(self, index):
        return os.pread(self._files[index].fileno(), 1 << 26, 0).decode(errors="replace")

    stdout = property(lambda self: self._text(0))
    stderr = property(lambda self: self._text(1))

    @property
    def has_answered(self):
        """Whether the real model replied. Tests give it few tokens, and a reply that is cut off exits with 1."""
        return bool(self.stdout.strip()) and self.status == ("reached the limit" in self.stderr)

    def finish(self, timeout=TIMEOUT):
        try:
            self.status = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running: {self!r}") from None
        assert "Traceback" not in self.stderr, self.stderr
        return self

    def close(self):
        self.process.kill()
        self.process.wait()
        for file in self._files:
            file.close()

    def __repr__(self):
        command = shlex.join(self.process.args[-3:])
        return f"{command}\nstatus {self.status}\nstdout: {self.stdout[-3000:]}\nstderr: {self.stderr[-3000:]}"
