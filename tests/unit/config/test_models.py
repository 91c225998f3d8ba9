import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.common.errors import ConfigError, ModelError
from ofa.config.models import DEMO_MODEL, ModelName, choose_model, installed_models, model_parameters
from ofa.config.settings import ModelSettings


def install(weights, *names):
    for name in names:
        manifest = ModelName.parse(name).manifest(weights)
        manifest.parent.mkdir(parents=True, exist_ok=True)
        manifest.touch()


@pytest.mark.parametrize(
    ("text", "manifest"),
    [
        ("phi4", "registry.ollama.ai/library/phi4/latest"),
        ("gemma4:31b-it-q8_0", "registry.ollama.ai/library/gemma4/31b-it-q8_0"),
        ("team/coder:7b", "registry.ollama.ai/team/coder/7b"),
        ("models.example:5000/team/coder", "models.example:5000/team/coder/latest"),
    ],
)
def test_names_map_to_ollamas_manifests(text, manifest):
    name = ModelName.parse(text)
    assert name.manifest(Path("/w")) == Path("/w/manifests", manifest)
    assert str(name) == text


@given(st.text("ab1./:_- \n", max_size=12))
def test_a_name_round_trips_and_stays_in_the_weights_or_is_refused(text):
    try:
        name = ModelName.parse(text)
    except ModelError as error:
        assert "Use the form" in str(error)
    else:
        assert ModelName.parse(str(name)) == name
        parts = name.manifest(Path("/w")).relative_to("/w/manifests").parts
        assert len(parts) == 4 and ".." not in parts


def test_the_best_installed_model_is_chosen_and_the_demonstration_last(tmp_path):
    install(tmp_path, DEMO_MODEL, "own", "phi4:14b", "gemma4:26b")
    assert installed_models(tmp_path) == ["gemma4:26b", "phi4:14b", "own", DEMO_MODEL]
    assert choose_model(None, ModelSettings(), tmp_path) == "gemma4:26b"
    assert choose_model(None, ModelSettings(default="own:latest"), tmp_path) == "own"
    assert choose_model("phi4:14b", ModelSettings(default="own"), tmp_path) == "phi4:14b"


def test_a_missing_model_is_never_replaced_by_another(tmp_path):
    with pytest.raises(ModelError, match="ofa models setup"):
        choose_model(None, ModelSettings(), tmp_path)
    install(tmp_path, "own")
    with pytest.raises(ModelError, match=r"ofa models pull phi4:14b.*one of: own"):
        choose_model(None, ModelSettings(default="phi4:14b"), tmp_path)


def test_an_endpoint_takes_any_name_but_needs_one(tmp_path):
    endpoint = ModelSettings(endpoint="http://node1/v1")
    assert choose_model("Org/Model X", endpoint, tmp_path) == "Org/Model X"
    with pytest.raises(ModelError, match="--model or OFA_MODEL"):
        choose_model(None, endpoint, tmp_path)


def from_json(folder, content, name="gemma4:31b", **environ):
    (folder / "m.json").write_text(content if isinstance(content, str) else json.dumps(content))
    return model_parameters(name, {"OFA_MODELS_JSON": str(folder / "m.json"), **environ})


def test_variables_override_the_json_file_which_overrides_the_publisher(tmp_path):
    parameters = from_json(tmp_path, {"gemma4:31b": {"top_k": 1, "temperature": 0}}, OFA_TOP_K="2")
    assert (parameters["top_k"], parameters["temperature"], parameters["top_p"]) == (2, 0, 0.95)
    assert from_json(tmp_path, {"own:latest": {"top_k": 3.0}}, "own") == {"top_k": 3}


@pytest.mark.parametrize(
    ("names", "temperature", "top_p"),
    [
        ("gemma4:e2b gemma4 google/gemma-4-31B-it gemma4-31b", 1, 0.95),
        ("gpt-oss:20b openai/gpt-oss-120b", 1, 1),
        ("granite3.3:2b granite-3.3-2b-instruct:q4_0 ibm-granite/granite-3.3-8b-instruct", 0, None),
        ("smollm3-3b HuggingFaceTB/SmolLM3-3B", 0.6, 0.95),
        ("gemma3:4b granite3.2 phi4:14b", None, None),
    ],
)
def test_a_family_has_its_publishers_settings_and_no_repeat_penalty(names, temperature, top_p):
    for parameters in (model_parameters(name, {}) for name in names.split()):
        assert (parameters.get("temperature"), parameters.get("top_p")) == (temperature, top_p)
        assert not parameters.keys() & {"repeat_penalty", "num_ctx", "num_predict"}


def test_ollamas_minus_one_for_no_limit_is_taken_in_both_places(tmp_path):
    parameters = from_json(tmp_path, {"own": {"num_predict": -1}}, "own", OFA_NUM_GPU="-1")
    assert parameters == {"num_predict": -1, "num_gpu": -1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "must map model ids"),
        ({"gemma4:31b": 3}, "must map model ids"),
        ({"gemma4:31b": {"temprature": 1}}, "Did you mean temperature"),
        ({"gemma4:31b": {"top_k": 0.5}}, "whole number"),
        ('{"gemma4:31b": {"top_p": Infinity}}', "top_p"),
        ({"gemma4:31b": {"num_ctx": 0}}, "num_ctx"),
        ({"temperature": 0.5}, "must map model ids"),
    ],
)
def test_a_bad_json_file_is_explained(tmp_path, content, message):
    with pytest.raises(ConfigError, match=f"m.json.*{message}"):
        from_json(tmp_path, content)


@pytest.mark.parametrize(
    "setting", ["TEMPERATURE=nan", "TEMPERATURE=inf", "TEMPERATURE=0,7", "TOP_P=-1", "NUM_CTX=32k", "NUM_CTX=0"]
)
def test_a_bad_variable_is_explained(setting):
    name, value = f"OFA_{setting}".split("=")
    with pytest.raises(ConfigError, match=f"OFA_{setting} is not valid. Use a"):
        model_parameters("own", {name: value})
