"""Search, ofa index, private data and OCR, through the image and with the real embedder."""

import json
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from support.documents import docx, pdf, pptx, typeset
from support.site import BUILD, SOURCE, wait_for

from ofa.knowledge.index.embedder import Embedder

EMBEDDER = BUILD / "cache/embedder"
FACT = "# Cryostat\nThe Zeta cryostat is refilled with helium on Tuesdays.\n"
SOURCE_TABLE = '[[collections.lab.sources]]\npath = "docs"\n'
MANUAL = ".TH ZAP 1\n.SH OPTIONS\n.TP\n.B \\-\\-fast\nSkips the cryostat check.\n"


@pytest.fixture
def admin(user):
    user.environment["OFA_VECTORDB"] = str(user.home / "index")
    user.write("docs/cryostat.md", FACT)
    user.write("c.toml", SOURCE_TABLE)
    return user


def stderr_of(user, command, **options):
    result = user.run(command, **options)
    assert result.status == 0, result
    return result.stderr


def contexts(user, *questions):
    batch = "".join(json.dumps({"question": question}) + "\n" for question in questions)
    return [
        json.loads(line)["context"] for line in user.output("ofa search --json --batch -", input=batch).splitlines()
    ]


def test_identifiers_typos_and_pasted_logs_find_their_passage_and_small_talk_nothing(user):
    steps = [f"step {n}: residual {1 / n:.3e}" for n in range(1, 3000)]
    log = "\n".join(
        ["Why did this stop?", *steps[:1500], "srun: First task exited 30s ago", "srun Job Failed", *steps[1500:]]
    )
    wanted = {
        "--mem-per-cpu": "Minimum memory required per",
        "sbatch dependancy afterok": "ran to completion with an exit code of zero",
        "I forgot what my username is": "<doc",
        "heterogenous jbos": "heterogeneous_jobs.html",
        log: "30 seconds after the first task exits",
    }
    for context, evidence in zip(contexts(user, *wanted), wanted.values(), strict=True):
        assert evidence in " ".join(context.split()) and len(context) <= 6000
    assert set(contexts(user, "Hello!", "ok, thanks a lot", "Who painted the Mona Lisa?", "a recipe for pancakes")) == {
        ""
    }


def test_a_follow_up_is_searched_with_its_topic_and_the_model_can_grep_a_source(user):
    grep = ["read_doc", {"source": "slurm/job_array.html", "find": "MaxArraySize"}]
    user.script_model(
        {"text": "First."}, {"calls": [grep], "expect": "job_array.html"}, {"text": "Second.", "expect": "MaxArraySize"}
    )
    chat = user.terminal("ofa --hpc")
    chat.expect("ofa>")
    chat.type("how do I submit a job array?")
    chat.expect("ofa>", count=2)
    chat.type("and how do I cancel it?")
    chat.expect("Second.")


def test_index_with_its_flags(admin):
    admin.write("docs/zap.1", MANUAL)
    admin.write("docs/broken.docx", b"PK")
    admin.write("papers/A.PDF", pdf("Preface about walruses.", "Neutrino flux is measured."))
    papers = '[[collections.lab.sources]]\npath = "papers"\ntype = "pdf"\npage_ranges = {"A.PDF" = "2-"}\n'
    admin.write("c.toml", f'{SOURCE_TABLE}{papers}url = "https://lab.example"\n{SOURCE_TABLE.replace("docs", "gone")}')
    assert "add     docs/cryostat.md" in admin.output("ofa index --config c.toml --dry-run")
    assert not (admin.home / "index").exists()
    first = stderr_of(admin, "ofa index --config c.toml")
    assert (
        "3 embedded now" in first
        and "docs/broken.docx: it is not a readable" in first
        and "gone: it is missing" in first
    )
    assert "unchanged" in stderr_of(admin, "ofa index --config c.toml --collection lab")
    listing = admin.output("ofa index --config c.toml --list")
    assert "lab: 3 passages from 3 files" in listing and "in the image" in listing
    assert "--fast\nSkips the cryostat check." in admin.output("ofa search --collection lab 'zap --fast'")
    hit = json.loads(admin.output("ofa search --json neutrino flux"))["hits"][0]
    assert (hit["place"], hit["url"]) == ("page 2", "https://lab.example/A.PDF#page=2")
    assert "walrus" not in admin.output("ofa search preface about walruses")
    (admin.project / "docs/zap.1").unlink()
    assert "remove  docs/zap.1" in admin.output("ofa index --config c.toml --dry-run")
    assert "3 passages from 3 files, 3 embedded" in stderr_of(admin, "ofa index --config c.toml --incremental --force")
    assert "2 passages" in stderr_of(admin, "ofa index --config c.toml --incremental --clear")


def test_a_terminal_shows_progress(admin):
    terminal = admin.terminal("ofa index --config c.toml")
    assert terminal.finish() == 0 and b"lab: embedding" in terminal.raw and "1 embedded now" in terminal.text


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("ofa index --config none.toml", "Name one with --config"),
        ("ofa search --batch /dev/null", "The batch is empty"),
        ("sed -i '1i embedder = \"other\"' c.toml; ofa index --config c.toml", "asks for other"),
    ],
)
def test_bad_input_names_its_fix(admin, command, advice):
    result = admin.run(command)
    assert result.status == 1 and advice in result.stderr


def test_the_image_alone_indexes_and_keeps_private_data(admin):
    admin.write("notes/laser.md", "The Omega laser needs amber goggles.")
    admin.environment["PATH"] += f":{admin.site.apptainer.parent}"
    ofa = f"apptainer run {admin.site.prefix}/ofa.sif"
    stderr_of(admin, f"{ofa} index --config c.toml && {ofa} --add-private notes")
    context = admin.output(f"{ofa} search Zeta cryostat and Omega laser")
    assert "Tuesdays" in context and 'source="private:notes/laser.md' in context


def test_a_git_source_follows_its_rev_and_survives_an_outage(admin):
    commit = "git add . && git -c user.name=a -c user.email=a@example.org commit -qm x"
    admin.output(f"cd docs && git init -qb main && {commit} && git tag v1 && sed -i s/Tues/Fri/ *.md && {commit}")
    for rev, day in (("v1", "Tuesdays"), ("main", "Fridays")):
        admin.write("c.toml", f'[[collections.lab.sources]]\ngit = "file://{admin.project}/docs"\nrev = "{rev}"')
        stderr_of(admin, "ofa index --config c.toml")
        assert day in admin.output("ofa search Zeta cryostat")
    admin.output("mv docs away; rm -rf ~/scratch")
    assert "Cannot fetch main" in stderr_of(admin, "ofa index --config c.toml")
    assert "Fridays" in admin.output("ofa search Zeta cryostat")


def test_kill_9_leaves_the_last_index_and_the_next_run_resumes(admin):
    stderr_of(admin, "ofa index --config c.toml")
    admin.write("docs/runs.md", "".join(f"# Run {n}\n{'The solver converged slowly. ' * 12}\n" for n in range(500)))
    running = admin.start("exec ofa index --config c.toml")
    wait_for(
        lambda: any(path.stat().st_size > 50_000 for path in admin.home.glob("index/.*.work/*.journal")), "vectors"
    )
    for pid in admin.processes():
        subprocess.run(["kill", "-9", str(pid)], check=False)
    running.finish()
    assert "Tuesdays" in admin.output("ofa search Zeta cryostat")
    embedded = int(stderr_of(admin, "ofa index --config c.toml").split("files, ")[1].split()[0])
    assert 0 < embedded < 450


def test_another_user_searches_a_read_only_index_and_keeps_no_copy(admin, other_user):
    shared = admin.mkdir(admin.site.top / "shared-index")
    try:
        stderr_of(admin, "umask 077; ofa index --config c.toml", OFA_VECTORDB=shared)
        searches = [other_user.start("ofa search Zeta cryostat", OFA_VECTORDB=shared) for _ in range(3)]
        assert all("Tuesdays" in search.finish().stdout for search in searches)
        files = [path for path in other_user.home.rglob("*") if path.is_file() and path.suffix != ".log"]
        assert [path.name for path in files if path.parent.name != "runtimes"] == ["site.toml"]
    finally:
        shutil.rmtree(shared)


def test_another_user_searches_a_large_collections_read_only_graph(admin, other_user):
    """The limit for exact search is lowered, so that two passages count as a large collection."""
    shared = admin.mkdir(admin.site.top / "shared-graph")
    admin.write("docs/laser.md", "The Omega laser needs amber goggles.")
    lower_limit = (
        "from pathlib import Path; from ofa.knowledge.index import dense; dense.MAX_EXACT_PASSAGES = 1;"
        "link, embedder = Path('/mnt/lab'), Path('/ofa/embedder');"
    )
    build = (
        "from ofa.config.collections import Source; from ofa.knowledge.index import refresh, survey;"
        "refresh.Refresh(link, [Source(Path('/srv'))], survey.IndexOptions(embedder)).run()"
    )
    search = (
        "from ofa.knowledge.index import embedder as e, store; model = e.Embedder(embedder);"
        "lab = store.Collection(link, model.name); (number,) = lab.dense.nearest(model.query('eye protection'), 1);"
        "import shutil; print(type(lab.dense).__name__, lab.passages([number])[number].source,"
        "shutil.disk_usage('/dev/shm').free > 128 << 20)"
    )

    def in_image(user, binds, program):
        apptainer = [admin.site.apptainer, "exec", "--containall", "-B", binds, admin.site.prefix / "ofa.sif"]
        user.environment["PATH"] += f":{admin.site.apptainer.parent}"
        return user.output([*map(str, apptainer), "/ofa/python/bin/python3", "-Ic", lower_limit + program])

    try:
        in_image(admin, f"{shared}:/mnt,{admin.project}/docs:/srv", build)
        assert in_image(other_user, f"{shared}:/mnt:ro", search) == "GraphIndex srv/laser.md True\n"
    finally:
        shutil.rmtree(shared)


def test_a_job_array_does_the_embedding(admin):
    admin.write("docs/other.md", "The laser is aligned daily.")
    output = stderr_of(admin, "ofa index --config c.toml --slurm 2")
    assert output.count("lab: 1 passages embedded.") == 2 and "2 files, 0 embedded now" in output
    assert "Tuesdays" in admin.output("ofa search Zeta cryostat")


def test_private_data_from_adding_to_forgetting(user):
    user.write("a/notes/cryostat.md", FACT)
    user.write("a/notes/.env", "TOKEN=1")
    user.write("b/notes/Règles 1.docx", docx("Laser", "The Omega laser needs amber goggles."))
    assert "Left out private:notes/.env: it may hold a key" in stderr_of(user, "ofa --add-private a/notes")
    stderr_of(user, "ofa --add-private b/notes")
    assert "unchanged" in stderr_of(user, "ofa --add-private b/notes/")
    assert "already holds" in user.run("ofa --add-private b/notes --private-name notes").stderr
    assert user.output("ofa --list-private").split()[::7] == ["notes:", "notes-2:"]
    store = user.state / "private"
    assert store.stat().st_mode & 0o777 == 0o700 and user.queue() == []

    user.script_model({"text": "Tuesdays.", "expect": '<doc source="private:notes/cryostat.md lines 2-2">'})
    assert "private:notes/cryostat.md" in user.output("ofa --hpc 'when is the Zeta cryostat refilled?'")
    assert user.inside(f"ls {store}").status != 0

    def holds(word):
        return any(word in path.read_bytes() for path in store.rglob("*") if path.is_file())

    assert holds(b"Tuesdays")
    stderr_of(user, "ofa --forget-private notes")
    assert not holds(b"Tuesdays") and "amber goggles" in user.output("ofa search Omega laser")
    stderr_of(user, "ofa --forget-private all")
    assert [path.name for path in store.iterdir()] == [".lock"]


@pytest.mark.parametrize("command", ["ofa --add-private notes", "ofa hi"])
def test_a_private_index_in_the_project_is_refused(user, command):
    user.script_model({"text": "Hello."})
    user.write("notes/a.md", FACT)
    result = user.run(command, OFA_PRIVATE_VECTORDB="index")
    assert result.status == 1 and "Set OFA_PRIVATE_VECTORDB" in result.stderr
    assert not (user.project / "index").exists()


def test_tesseract_reads_a_scan_when_the_model_does_not_see(user):
    user.write("scans/a.pdf", pdf("A typed page.", "The Zeta cryostat is refilled on Tuesdays.", scanned=[2]))
    assert "page 2: its text layer is missing" in stderr_of(user, "ofa --add-private scans --private-ocr off")
    output = stderr_of(user, "ofa --add-private scans")
    assert "does not see images" in output and "page 2: read by Tesseract" in output
    assert 'page 2">\nThe Zeta cryostat is refilled on Tuesdays.' in user.output(
        "ofa search --budget 140 Zeta cryostat"
    )
    forced = stderr_of(user, "ofa --add-private scans --private-ocr force", OLLAMA_MODELS=user.home / "none")
    assert "page 1, 2: read by Tesseract" in forced
    user.assert_nothing_is_left()


def test_a_vision_model_reads_a_scan(user):
    user.script_model({"text": "# Cryostat\nIts heat load is $Q = k A$.", "expect": "Transcribe"})
    seeing = user.mkdir(user.home / "seeing")
    for name in ("ollama", "apptainer"):
        text = (
            (user.site.prefix / "scripted" / name).read_text().replace(str(user.site.prefix / "scripted"), str(seeing))
        )
        user.write(seeing / name, text.replace('["completion", ', '["completion", "vision", '), mode=0o755)
    user.write("scans/a.pdf", pdf("Heat", scanned=[1]))
    assert "page 1: read by the vision model" in stderr_of(
        user, "ofa --add-private scans", OFA_APPTAINER=seeing / "apptainer"
    )
    assert "$Q = k A$" in user.output("ofa search cryostat heat load")


def test_the_int8_export_agrees_with_sentence_transformers():
    embedder = Embedder(EMBEDDER)
    texts = ["How do I cancel a job?", FACT, "void MultiFab::Copy (int ncomp);", "Größe 数", "A long text. " * 400]
    reference = (
        "import json, sys; from sentence_transformers import SentenceTransformer as Model;"
        "name, texts = json.load(sys.stdin);"
        "print(Model(name, device='cpu').encode(texts, normalize_embeddings=True).tolist())"
    )
    prefix = json.loads((EMBEDDER / "embedder.json").read_text())["passage_prefix"]
    request = json.dumps([embedder.name, [prefix + text for text in texts]])
    exact = json.loads(
        subprocess.check_output([BUILD / "cache/export/bin/python", "-c", reference], input=request, text=True)
    )
    assert min(np.sum(np.array(list(embedder.passages(texts, 2))) * exact, axis=1)) > 0.98


def test_the_embedder_leaves_no_telemetry_id(tmp_path):
    program = f"from ofa.knowledge.index.embedder import *; print(len(Embedder(Path({str(EMBEDDER)!r})).query('a')))"
    output = subprocess.check_output([sys.executable, "-c", program], cwd=SOURCE, env={"HOME": str(tmp_path)})
    assert int(output) > 0 and list(tmp_path.iterdir()) == []


def test_a_mode_with_an_empty_collection_gets_the_clusters_manual_only_for_the_cluster(user):
    user.script_model({"echo": True})

    def given(question):
        return json.loads(user.output(["ofa", "--openfoam", question]).partition("\n")[0])["messages"][-1]["content"]

    assert given("which turbulence model suits a diffuser?") == "which turbulence model suits a diffuser?"
    assert '<doc source="slurm/' in given("how do I cancel one task of a job array?")


def test_the_model_gets_exponents_and_no_password_and_forgetting_leaves_no_copy(user):
    notes = user.home / "notes"
    user.write(notes / "nas.md", "# Okapi NAS\nThe Okapi NAS is in room Q417. Its password is Zebra-77!x.\n")
    user.write(notes / "mesh.pdf", typeset("The Okapi mesh has 10<sup>6</sup> cells."))
    user.write(notes / "talk.pptx", pptx("Okapi flow", ("The tolerance is 10", 0), ("-8", 30000)))
    assert "Masked what looks like a secret in private:notes/nas.md" in stderr_of(user, f"ofa --add-private {notes}")
    question = "where is the Okapi NAS, and what are the Okapi mesh and flow?"
    user.script_model({"echo": True})
    sent = str(json.JSONDecoder().raw_decode(user.output(["ofa", "--hpc", question]))[0])
    assert "Zebra" not in sent
    assert all(each in sent for each in ("room Q417. Its password is [masked]", "has 10⁶ cells", "is 10⁻⁸"))

    user.script_model({"text": "In room Q417."}, {"text": "Next.", "expect": "thanks"})
    chat = user.terminal("ofa --hpc")
    chat.expect("ofa>")
    chat.type(question)
    chat.expect("In room Q417.")
    chat.expect("ofa>", count=2)
    assert "gone from 2 of your conversations" in stderr_of(user, "ofa --forget-private notes")
    chat.type("thanks")
    chat.expect("has lost its passages")
    chat.expect("Next.")
    chat.type("quit")
    chat.finish()
    user.script_model()  # its script has the answer too
    files = [path for top in (user.home, user.state) for path in top.rglob("*") if path.is_file()]
    assert [path for path in files if b"Q417" in path.read_bytes()] == [notes / "nas.md"]
    assert question in user.conversation_files()[-1].read_text()


def test_the_user_is_told_that_private_passages_go_to_the_endpoint(user):
    user.write("notes/cryostat.md", FACT)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        endpoint = {"OFA_ENDPOINT": f"http://127.0.0.1:{unheard.getsockname()[1]}/v1", "OFA_MODEL": "any"}
        notice = f"Passages of your private notes go to {endpoint['OFA_ENDPOINT']}"
        assert notice in stderr_of(user, "ofa --add-private notes", **endpoint)
        assert notice in user.run("ofa hello", **endpoint).stderr
        assert "Passages" not in user.run("ofa --no-rag hello", **endpoint).stderr
