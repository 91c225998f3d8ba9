"""Each mistake gets one message with the fix, and a status other than 0."""

import pytest

CASES = {
    "no Apptainer": ("OFA_APPTAINER=/nowhere/apptainer ofa hi", "module load apptainer"),
    "no image": ("OFA_IMAGE=/nowhere.sif ofa hi", "ofa install"),
    "damaged image": ("echo text >~/x.sif; OFA_IMAGE=~/x.sif ofa hi", "Copy it again"),
    "no model": ("OLLAMA_MODELS=~/none ofa hi", "ofa models setup"),
    "unknown model": ("ofa --model gemma4:31b hi", "ofa models pull gemma4:31b"),
    "site file syntax": ("echo '[scheduler' >~/site.toml; ofa hi", "site.toml is not valid TOML"),
    "site file key": ("echo scheduler.partiton = 1 >~/site.toml; ofa hi", "Did you mean partition?"),
    "missing site file": ("OFA_SITE_TOML=/nowhere.toml ofa hi", "Cannot read /nowhere.toml"),
    "bad walltime": ("OFA_WALLTIME=soon ofa hi", "hours:minutes:seconds"),
    "bad number": ("OFA_TEMPERATURE=warm ofa hi", "Use a number"),
    "unwritable scratch": ("OFA_SCRATCH=/usr/scratch ofa hi", "Set OFA_SCRATCH"),
    "bad bind": ("SINGULARITY_BIND=/a:b ofa hi", "src[:/dest[:ro]]"),
    "unknown flag": ("ofa --hcp hi", "ofa --help"),
    "unknown mode": ("ofa --mode chemistry hi", "Choose from"),
    "chat without a terminal": ("ofa", "Give a task"),
    "huge pipe": ("head -c 2000000 /dev/zero | tr '\\0' a | ofa hi", "over 1 MB"),
    "exec without a command": ("ofa exec", "ofa exec -- "),
    "exec of nothing": ("ofa exec -- no-such-program", "No such file"),
    "unknown collection": ("ofa search --collection nope x", "hpc_docs"),
    "bad batch": ("echo '{' >q.jsonl; ofa search --batch q.jsonl", "Line 1"),
    "shared weights": ("ofa models pull phi4:14b", "set OLLAMA_MODELS"),
    "missing weights file": ("OLLAMA_MODELS=~/w ofa models pull ./x.gguf", "Check the path"),
    "not a GGUF": ("echo x >x.gguf; OLLAMA_MODELS=~/w ofa models pull x.gguf", "Get it again"),
}


@pytest.mark.parametrize(("command", "advice"), CASES.values(), ids=CASES)
def test_one_message_names_the_fix(user, command, advice):
    result = user.run(command)
    assert result.status != 0 and result.stdout == ""
    assert len(result.stderr.splitlines()) == 1 and advice in result.stderr, result
    assert user.queue() == []


@pytest.mark.parametrize(
    ("variable", "cause"),
    [("OFA_PARTITION=nope", "invalid partition"), ("OFA_GRES=gpu:9", "node configuration is not available")],
)
def test_a_refused_allocation_names_slurms_reason_and_the_setting(user, variable, cause):
    user.script_model({"text": "Hello."})
    result = user.run(f"{variable} ofa hi")
    assert result.status == 1
    (message,) = [line for line in result.stderr.splitlines() if "Asking Slurm" not in line]
    assert cause in message and variable.partition("=")[0] in message
    user.assert_nothing_is_left()


def test_exec_of_a_shell_line_shows_how_to_run_it(user):
    result = user.run("ofa exec -- 'ls | wc'")
    assert result.status == 127 and "ofa exec -- bash -c 'ls | wc'" in result.stderr
