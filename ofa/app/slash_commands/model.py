"""The model and how much it thinks: /models and /think."""

from __future__ import annotations

from ofa.app.session import Session
from ofa.app.slash_commands.registry import slash_command
from ofa.common.errors import ConfigError
from ofa.common.requests import THINKING_LEVELS
from ofa.config.models import describe_models


@slash_command("/models", "list the models", order=160)
def list_models(session: Session, _: str) -> str:
    model, settings = session.model.connection, session.options.settings.model
    names = [model.name] if settings.endpoint else model.installed
    return f"{describe_models(names, model.name, settings.tested)}\nFor another: ofa --resume --model ID"


@slash_command(
    "/think", "show or set how much the model thinks", "[LEVEL]", completions=lambda _: THINKING_LEVELS, order=170
)
def think(session: Session, level: str) -> str:
    if level and level not in THINKING_LEVELS:
        raise ConfigError(f"{level} is not a level. Choose from: {', '.join(THINKING_LEVELS)}.")
    thinking = session.model.thinking
    thinking.level = level or thinking.level
    return f"Thinking is {thinking.level or 'left to the model, and off for a small one'}."
