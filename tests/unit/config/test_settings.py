"""site.toml, the user's settings.toml and the variables over them."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.common.errors import ConfigError
from ofa.config.paths import Paths
from ofa.config.settings import Limits, Settings, load_settings
from ofa.config.toml_files import parse_toml, validate_table

SHIPPED = Path(__file__).parents[3] / "site.toml"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    paths = Paths.find({"HOME": str(home), "OFA_ROOT": str(home)})
    paths.user_config.mkdir(parents=True)

    def load(site="", user="", **environ):
        paths.site_toml.write_bytes(site if isinstance(site, bytes) else site.encode())
        (paths.user_config / "settings.toml").write_text(user)
        return load_settings(paths, environ)

    return load


def test_the_shipped_file_changes_no_default(load):
    assert load(SHIPPED.read_text()) == Settings()


def test_the_environment_overrides_the_user_who_overrides_the_site(load):
    scheduler = load(
        '[scheduler]\npartition = "site"\nmem = "1G"\ngres = "gpu:2"',
        '[scheduler]\npartition = "user"\nmem = "2G"',
        OFA_PARTITION="variable",
        OFA_GRES="",
    ).scheduler
    assert (scheduler.partition, scheduler.mem, scheduler.gres) == ("variable", "2G", "gpu:2")


def test_a_file_saved_on_windows_is_read(load):
    assert load('\ufeff[site]\r\nname = "Zürich"\r\n').site.name == "Zürich"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[scheduler", "not valid TOML: .*line 1|end of document"),
        ("[schedular]", "unknown key schedular. Did you mean scheduler?"),
        ("[limits]\nmax_node = 2", "unknown key limits.max_node. Did you mean max_nodes?"),
        ("scheduler = 3", "scheduler must be a table"),
        ('limits.max_nodes = "2"', "must be a whole number"),
        ("limits.max_nodes = true", "must be a whole number"),
        ("limits.max_nodes = -1", "0 or more"),
        ("scheduler.idle_minutes = nan", "must be a number"),
        ('limits.partitions = "debug"', "must be a list of text"),
        ('scheduler.kind = "pbs"', "Use 'slurm' or 'none'"),
        ('limits.max_time = "1h"', "is not a time"),
        ('site.protected_roots = ["apps"]', "Start each with /"),
        ('model.endpoint = "node1:8000"', "is not a URL"),
        ("[site]".encode("utf-16"), "Save it again as UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_fix(load, content, message):
    with pytest.raises(ConfigError, match=message) as error:
        load(content)
    assert "site.toml" in str(error.value)


limits = st.builds(
    Limits,
    partitions=st.just(()),
    max_nodes=st.integers(0, 99),
    max_time=st.sampled_from(["5", "1:00:00", "2-0", "UNLIMITED", "0"]),
    max_gpus=st.integers(0, 99),
    max_active_jobs=st.integers(0, 99),
    max_jobs_per_day=st.integers(0, 9999),
    max_node_hours_per_day=st.floats(0, 1e6),
)


@given(limits, limits)
def test_each_limit_is_the_lower_of_the_sites_and_the_users(load, site, user):
    files = [
        "\n".join(f"limits.{key} = {json.dumps(value)}" for key, value in each._asdict().items())
        for each in (site, user)
    ]
    result = load(*files).limits
    for name in ("max_nodes", "max_minutes", "max_gpus", "max_active_jobs", "max_node_hours_per_day"):
        assert getattr(result, name) == min(getattr(site, name), getattr(user, name))


def test_a_user_cannot_add_partitions_lift_protection_or_turn_the_web_on(load):
    site = 'limits.partitions = ["a", "b"]\nsite.protected_roots = ["/apps"]\nweb.enabled = false'
    user = 'limits.partitions = ["b", "c"]\nsite.protected_roots = []\nweb.enabled = true'
    settings = load(site, user, OFA_PROTECTED_PREFIXES="/x:/y")
    assert settings.limits.partitions == ("b",)
    assert settings.site.protected_roots == ("/apps", "/x", "/y")
    assert not settings.web.enabled
    assert load(site, "limits.partitions = []").limits.partitions == ("a", "b")
    with pytest.raises(ConfigError, match="among the site's: a, b"):
        load(site, 'limits.partitions = ["c"]')


values = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@given(st.sampled_from([True, 1, 1.5, "", (), {}]), values | st.just(10**400))
def test_a_validated_value_has_its_defaults_type_or_is_refused(default, value):
    try:
        entries = validate_table({"key": value}, {"key": default}, "file", "table")
    except ConfigError as error:
        assert str(error).startswith("file: table.key must be")
    else:
        assert type(entries["key"]) is type(default)


@given(st.text("[]{}=\"'.,#\\\n a1-:", max_size=20))
def test_any_text_is_a_table_or_a_config_error(text):
    try:
        assert isinstance(parse_toml(text, Path("f.toml")), dict)
    except ConfigError as error:
        assert "f.toml" in str(error)


@pytest.mark.parametrize(("line", "advice"), [('name =\u00a0"x"', "plain space"), ("name = \u201cx\u201d", "straight")])
def test_a_pasted_character_is_named(load, line, advice):
    with pytest.raises(ConfigError, match=f"line 2.*{advice}"):
        load(f"[site]\r\n{line}\r\n")


@pytest.mark.parametrize(
    ("lock", "user", "environ"),
    [
        ("sandbox.network", '[sandbox]\nnetwork = "host"', {}),
        ("sandbox", '[sandbox]\npass_env = ["*"]', {}),
        ("model.endpoint", '[model]\nendpoint = ""', {}),
        ("model.endpoint", "", {"OFA_ENDPOINT": "http://elsewhere/v1"}),
        ("mcp", '[mcp.mine]\nurl = "http://elsewhere/mcp"', {}),
        ("mcp.ours.url", '[mcp.ours]\nurl = "http://elsewhere/mcp"', {}),
        ("web.enabled", "[site]\nlocked = []", {}),
    ],
)
def test_a_locked_setting_cannot_be_changed_but_others_can(load, lock, user, environ):
    site = f'[site]\nlocked = ["{lock}"]\n[model]\nendpoint = "http://ours/v1"\n[mcp.ours]\nurl = "http://ours/mcp"'
    with pytest.raises(ConfigError, match=r"(settings.toml|OFA_ENDPOINT) changes .* locked"):
        load(site, user, **environ)
    assert load(site, '[sandbox]\nnetwork = "none"\n[scheduler]\nmem = "2G"').scheduler.mem == "2G"


def test_a_mistyped_lock_is_refused(load):
    with pytest.raises(ConfigError, match=r"Did you mean sandbox.network\?$"):
        load('[site]\nlocked = ["sandbox.netwrok"]')
