"""Short tasks for Granite 3.3 2B, imported from its publisher's safetensors."""

import json
import os
import subprocess

import pytest

pytestmark = [pytest.mark.alone, pytest.mark.timeout(1200)]
SOURCE = "ibm-granite/granite-3.3-2b-instruct"


@pytest.fixture(scope="module")
def weights(site):
    folder = site.top / "granite"  # outlasts the cluster, so that it is downloaded once
    if not any(folder.glob("manifests/*/*/*/*")):
        pull = [site.prefix / "bin/ofa", "models", "pull", f"hf:{SOURCE}"]
        subprocess.run(pull, cwd=site.top, env={**os.environ, "OLLAMA_MODELS": str(folder)}, check=True, timeout=900)
    return folder


@pytest.fixture
def user(user, weights):
    user.environment["OLLAMA_MODELS"] = str(weights)
    user.configure("")
    return user


def test_the_model_fixes_a_program_submits_it_waits_and_reports_the_output(user):
    user.write("area.py", 'import math\n\nradius = 3\nprint(f"area {math.pi * radius**2:.2f}"\n')
    user.write("job.sh", "#!/bin/bash\n#SBATCH --time=1\n#SBATCH --output=area.out\npython3 area.py\n")
    task = "area.py crashes. Mend it, submit job.sh, wait for the job and tell me what it printed."
    result = user.run(["ofa", "--approve", "all", task], timeout=600)
    assert result.status == 0 and "area 28.27" in result.stdout and "Changed: area.py" in result.stderr, result
    assert user.read("area.out") == "area 28.27\n"


def test_the_model_changes_a_value_counts_in_a_log_and_looks_up_a_fact(user):
    tasks = ["namelist-time-step", "log-count-warnings", "ini-look-up"]
    report = json.loads(user.output(["ofa", "eval", "--local", "--json", *tasks], timeout=900))
    assert [(result["task"], result["ok"], result["status"]) for result in report["tasks"]] == [
        (t, True, 0) for t in tasks
    ]
