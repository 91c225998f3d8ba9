"""Secrets are masked as people write them down, and ordinary text is left alone."""

import base64
import json
import random
import string
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.project import Project

from ofa.agent.prompt.system import memory_prompt, project_instructions
from ofa.config.paths import Paths
from ofa.knowledge.secrets.masking import mask_secrets, masker_for
from ofa.storage.memory import PREFERENCES, Memory

# With % where the secret goes.
ANY_PASSWORD = [
    "The password is %.",
    "My VPN password is %",
    "the password for the lab's NAS is %, and it expires in May",
    "The wiki password was changed to %.",
    "the root password is\n%\nand nothing else",
    'The passphrase is "%" until June.',
    "The password is “%”.",
    "Password: %",
    "- **Password:** %",
    "**Password**: `%`",
    "password (admin): %",
    "Password for db01: %\nPort: 5432",
    "pw: %",
    "the password is % for all three machines",
    "| **Password** | `%` |",
    'client_secret = "%"',
    "New password from IT: %",
    "The database password, which Anna set last week, is %.",
    "Passphrase for the backup disk -- %",
    'I set the password to "%"',
    "Shared account: chemlab (password %)",
    "Passwort: %",
    "password -> %",
    "export DB_PASSWORD='%'",
    "PGPASSWORD=% psql -h db",
    "SMTP_PASS=%\nSMTP_PORT=25",
    '{"user": "kim", "password": "%", "port": 22}',
    'conn = connect(user="kim", passwd="%")',
    "Server=db;Uid=kim;Pwd=%;Database=runs",
    "db:\n  password: %\n  host: db01",
    "machine data.example.org login kim password % for the archive",
    "machine data.example.org\n  login kim\n  password %\n",
    "db.example.org:5432:runs:kim:%",
    "postgresql://kim:%@db.example.org:5432/runs",
    "redis://:%@cache:6379",
    "sshpass -p % ssh kim@host",
    "mysql -u kim -p% runs",
    "curl -s -u kim:% https://example.org",
    "docker login -u kim -p % registry",
    "CREATE USER kim IDENTIFIED BY '%';",
    "| Service | User | Password |\n|---|---|---|\n| NAS | kim | % |\n\nThe end.",
    "| User | kim |\n| Password | % |",
    "Service;Password;Notes\nNAS;%;shared",
    'host,notes,password\nnas,"two\nlines, here",%\n',
    "user\tpassword\nkim\t%",
]
STRONG_PASSWORD = [
    "Log in as kim with password % and accept the key.",
    "tool --password % --verbose",
    "I changed the password to % yesterday",
    "The password expired on Monday, so use % from now on.",
    "% is the password for the portal",
    "Use % as the admin password.",
    "## Password\n\n%\n\nMore text.",
    "Password:\n```\n%\n```",
    "<password>%</password>",
    "<b>Password:</b> <code>%</code>",
    "login: kim / %",
    "NAS: admin / %",
    "AccountingStoragePass=%",
    "token: %",
    "user/password: kim/%",
    "user: kim  pass: %",
    "credentials: kim:%",
    "password,%",
    "Host    User   Password\nnas     kim    %\n",
    "Password: %\n\nThen type % at the second prompt.",
    "密码：%",  # noqa: RUF001
]
ORDINARY = [
    "The password is required.",
    "Your password is stored in a hashed form, and the password is never sent.",
    "If the password is incorrect, ask the help desk. The password is case-sensitive.",
    "The password must be 12 characters long. Reset your password at https://id.example.org/reset2.",
    "Password: the one that you chose at sign-up",
    "Enter passphrase (empty for no passphrase):\nEnter same passphrase again:",
    "kim@login's password:\nLast login: Mon Jan 4 10:22:01",
    "The password is hashed with SHA256 or PBKDF2.",
    "PasswordAuthentication no\nStoragePass=/var/run/munge/munge.socket.2",
    "password: <your password>\npassword=$DB_PASSWORD\ntoken: ${{ secrets.TOKEN }}\npassword: ********",
    "https://user:password@host/ and https://$USER:$TOKEN@host/ and ssh://git@host:2222/a@b",
    'password = getpass("Password: ")\nself.password = password\nconnect(user=user, password=pw)',
    "def login(user: str, password: str, token=None):\n    pass\n\nx2 = 1",
    'password = os.environ["DB_PASSWORD"]',
    "max_tokens = 4096; token = 'identifier'; key = 'temperature_2m_above_ground'",
    "commit 9fceb02d0ae598e95dc970b74767f19372d61af8 fixes the password prompt",
    "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    "id 123e4567-e89b-12d3-a456-426614174000, public key: AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoq",
    "primer ACCAGTTGCATGCAAGTCGA binds MKTAYIAKQRAKIAQISFVKSHFSRQLEERLGLIEVQ",
    "PWD=/home/kim/run2\ncd $(pwd)\npass 2 of 3; first pass: 1200 steps; pin: GPIO17",
    "| Option | Meaning |\n|---|---|\n| password | The password to use |\n| host | Where to connect |",
    "| token | count |\n|---|---|\n| the | 52 |",
    "A key file starts with -----BEGIN OPENSSH PRIVATE KEY-----\nand must be kept safe.",
    'Client(\n    api_key=access_token,\n    base_url="https://example.org/v1"\n)',
    "- Enter your password on the next page\n    - Select the Allow button.",
    "login: kim2024\nsbatch -p gpu job.sh",
    "&SYSTEM ecutwfc = 60 /\npw.x -in scf.in",
]


def letters(count, alphabet=string.ascii_letters + string.digits, seed=0):
    return "".join(random.Random(seed).choices(alphabet, k=count))


def tokens(seed):
    """Made here, since a scanner would refuse a file that spelled them out."""
    claims = (base64.urlsafe_b64encode(json.dumps(each).encode()).decode() for each in ({"alg": "HS256"}, {"u": seed}))
    lengths = {"ghp_": 36, "hf_": 34, "glpat-": 20, "sk-ant-api03-": 93, "sk-proj-": 80, "github_pat_": 82, "AIza": 35}
    return [
        *(prefix + letters(count, seed=seed) for prefix, count in lengths.items()),
        "AKIA" + letters(16, string.ascii_uppercase + "234567", seed),
        "xoxb-" + "1234567890-" * 2 + letters(24, seed=seed),
        ".".join([*(each.rstrip("=") for each in claims), letters(43, seed=seed)]),
    ]


@pytest.mark.parametrize("note", ANY_PASSWORD)
@pytest.mark.parametrize(
    "password", ["hunter2", "Tr0ub4dor&3", "sunshine", "correct-horse-battery", "8841920", "Größe9!"]
)
def test_a_stated_password_is_masked_and_the_rest_is_kept(note, password):
    assert mask_secrets(note.replace("%", password)) == note.replace("%", "[masked]")


@pytest.mark.parametrize("note", STRONG_PASSWORD)
@pytest.mark.parametrize("password", ["Tr0ub4dor&3", "Winter2026", "xK9#mP2$vL"])
def test_a_password_that_looks_like_one_needs_only_a_hint(note, password):
    assert mask_secrets(note.replace("%", password)) == note.replace("%", "[masked]")


@pytest.mark.parametrize("note", ["The password is %.", "Password: %", "DB_PASSWORD=%"])
@pytest.mark.parametrize("password", ["my_dog_rex", "Summer(2026)", "blue.fish42", "12.05.1987", "$ecr3tZ", "a/b#1@x"])
def test_a_password_may_look_like_code_or_a_date(note, password):
    assert mask_secrets(note.replace("%", password)) == note.replace("%", "[masked]")


@pytest.mark.parametrize("note", ["The passphrase is %.", "password: %", 'PASSWORD="%"', "| Password | % |"])
def test_a_passphrase_is_masked_whole(note):
    assert mask_secrets(note.replace("%", "correct horse battery staple")) == note.replace("%", "[masked]")


@pytest.mark.parametrize("note", ["Use %.", "`%`", "https://%@example.org/a.git", "X=%\n", "(%)"])
def test_a_token_is_known_by_its_form(note):
    for token in (token for seed in range(20) for token in tokens(seed)):
        assert mask_secrets(note.replace("%", token)) == note.replace("%", "[masked]")


@pytest.mark.parametrize(
    "note",
    [
        "WANDB_API_KEY=%",
        "aws_secret_access_key = %",
        "My Zenodo token is %.",
        "API key: %",
        'curl -H "Authorization: Bearer %" https://example.org',
        "http://localhost:8888/lab?token=%&x=1",
        "| Service | API key |\n| MP | % |",
    ],
)
def test_any_other_token_is_known_by_its_label(note):
    for token in (letters(40, "0123456789abcdef"), letters(32)):
        assert mask_secrets(note.replace("%", token)) == note.replace("%", "[masked]")


@pytest.mark.parametrize("gap", ["\n", "\\n", "\n> ", "\n    ", " "])
@pytest.mark.parametrize("fields", [[], ["Proc-Type: 4,ENCRYPTED", ""]])
def test_a_private_key_is_masked_and_its_note_is_kept(gap, fields):
    def note(body):
        lines = ["-----BEGIN RSA PRIVATE KEY-----", *fields * (gap != " "), *body, "-----END RSA PRIVATE KEY-----"]
        return f"Before.\n{gap.join(lines)}\nAfter."

    assert mask_secrets(note([letters(64), letters(64, seed=1), "Zm9v"])) == note(["[masked]"] * 3)


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_untouched(text):
    assert mask_secrets(text) == text


def test_a_piece_is_masked_although_its_label_was_cut_off():
    assert masker_for("user,password\nkim,sunshine\nlee,rainbow")("lee,rainbow") == "lee,[masked]"


PIECES = ["password", "token", " is ", ": ", "=", "\n", "|", ",", '"', " ", "\t", "x9!Kq2", "İ", "://a:", "@h", "word"]


@settings(max_examples=500, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_every_line_keeps_its_number(text):
    assert mask_secrets(text).count("\n") == text.count("\n")


def test_memory_and_the_projects_notes_are_masked_since_they_go_with_every_request(tmp_path):
    paths, project = Paths.find({"HOME": str(tmp_path)}), Project(tmp_path)
    Memory(paths, PREFERENCES).add("my NAS password is Zebra-77")
    project.put({"AGENTS.md": "Run make. DB_PASSWORD=Zebra-77"})
    assert memory_prompt(paths).endswith("my NAS password is [masked]")
    assert project_instructions(project.workspace, project.folder, pytest.fail).endswith(
        "Run make. DB_PASSWORD=[masked]"
    )


def test_the_detector_is_not_loaded_for_ordinary_text():
    code = "import sys, ofa.knowledge.secrets.masking as m; m.mask_secrets('password: a1b2c3'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "ofa.knowledge.secrets.masking" in loaded and not {"detect_secrets", "numpy", "bs4"} & set(loaded)
