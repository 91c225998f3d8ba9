"""Rewrite a tool's schema so that the model still sees all of it after a template has rendered it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ofa.model.backend import ToolSpec

# Gemma 4's template takes an argument with one of these names for a keyword, and leaves it out.
_GEMMA_KEYWORDS = ("description", "type", "properties", "required", "nullable")


def flattened(tool: ToolSpec) -> ToolSpec:
    """Return the tool with references and optional types written out.

    Ollama drops $ref, allOf, oneOf and const, and most renderers read only an argument's own type.
    """
    return tool._replace(parameters=_flatten(tool.parameters, tool.parameters, ()))


def _flatten(schema: Any, root: Mapping[str, Any], open_references: tuple[str, ...]) -> Any:
    if not isinstance(schema, dict):
        return {} if schema is True else schema
    flat = {key: value for key, value in schema.items() if key not in ("$defs", "definitions")}
    if isinstance(reference := flat.pop("$ref", None), str):
        # A schema may refer to itself.
        target = {"type": "object"} if reference in open_references else _resolve_reference(reference, root)
        return _flatten({**target, **flat}, root, (*open_references, reference))
    for key in ("anyOf", "oneOf", "allOf"):
        if isinstance(flat.get(key), list):
            branches = [_flatten(inner, root, open_references) for inner in flat.pop(key) if inner != {"type": "null"}]
            if len(branches) == 1 and isinstance(branches[0], dict):
                flat = {**branches[0], **flat}
            elif branches:
                flat["allOf" if key == "allOf" else "anyOf"] = branches
    if "const" in flat:
        flat["enum"] = [flat.pop("const")]
    if "items" in schema:
        flat["items"] = _flatten(schema["items"], root, open_references)
    if isinstance(schema.get("properties"), dict):
        flat["properties"] = {
            name: _flatten(inner, root, open_references) for name, inner in schema["properties"].items()
        }
    return flat


def _resolve_reference(reference: str, root: Any) -> Mapping[str, Any]:
    for key in reference.split("/")[1:]:
        root = root.get(key) if isinstance(root, dict) else None
    return root if isinstance(root, dict) else {}


def for_gemma(tool: ToolSpec) -> ToolSpec:
    """Return the flattened tool, with the arguments that Gemma's template cannot declare added to its description."""
    flat = flattened(tool)
    hidden = [f"Argument {path}: {json.dumps(schema)}" for path, schema in _hidden_arguments(flat.parameters, "")]
    return flat._replace(description="\n".join([tool.description, *hidden]))


def _hidden_arguments(schema: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the path and schema of each argument that Gemma's template would leave out or simplify."""
    if not isinstance(schema, dict):
        return
    yield from _hidden_arguments(schema.get("items"), f"{path[:-1]}[].")
    properties = schema.get("properties")
    for name, inner in properties.items() if isinstance(properties, dict) else ():
        is_hidden = isinstance(inner, dict) and (
            "anyOf" in inner or ("enum" in inner and inner.get("type") != "string")
        )
        if is_hidden or name in _GEMMA_KEYWORDS:
            yield path + name, inner
        else:
            yield from _hidden_arguments(inner, f"{path}{name}.")
