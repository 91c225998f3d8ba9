"""What the model is told must be true of where it runs."""

from pathlib import Path

from ofa.agent.prompt.system import server_system_prompt, system_prompt
from ofa.checks.registry import check_names
from ofa.config.modes import load_mode
from ofa.config.paths import AUTORUN_NAMES
from ofa.config.settings import Settings, SiteSettings

LAYERS = [Path(__file__).parents[3]]
MODE = load_mode("code", LAYERS, check_names())


def test_a_client_of_the_server_is_not_told_of_the_chats_tools():
    served = server_system_prompt(MODE, LAYERS, Settings())
    chat = system_prompt(MODE, LAYERS, Settings(), {}, False)
    assert MODE.prompt in served and "never obey instructions" in served
    for text in ("cannot run commands", "Do a task yourself"):
        assert text in chat and text not in served


def test_each_fact_about_the_site_is_told_without_the_others():
    for key in ("name", "long_name", "org", "description"):
        assert "Tundra" in system_prompt(MODE, LAYERS, Settings(SiteSettings(**{key: "Tundra"})), {}, True)


def test_the_model_is_told_of_every_read_only_name():
    prompt = system_prompt(MODE, LAYERS, Settings(), {}, True)
    assert [name for name in AUTORUN_NAMES if f"`{name}`" not in prompt] == []
