"""Rewriting a tool's schema so that the model still sees all of it after a template has rendered it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ofa.model.backend import ToolSpec

# Gemma 4's template takes an argument with one of these names for a keyword, and leaves it out.
_GEMMA_KEYWORDS = ("description", "type", "properties", "required", "nullable")


def flattened(tool: ToolSpec) -> ToolSpec:
    """Ollama drops $ref, allOf, oneOf and const, and most renderers read only an argument's own type."""
    return tool._replace(parameters=_flat(tool.parameters, tool.parameters, ()))


def _flat(schema: Any, root: Mapping[str, Any], within: tuple[str, ...]) -> Any:
    if not isinstance(schema, dict):
        return {} if schema is True else schema
    flat = {key: value for key, value in schema.items() if key not in ("$defs", "definitions")}
    if isinstance(reference := flat.pop("$ref", None), str):
        target = {"type": "object"} if reference in within else _referred(reference, root)  # a schema may hold itself
        return _flat({**target, **flat}, root, (*within, reference))
    for key in ("anyOf", "oneOf", "allOf"):
        if isinstance(flat.get(key), list):
            branches = [_flat(each, root, within) for each in flat.pop(key) if each != {"type": "null"}]
            if len(branches) == 1 and isinstance(branches[0], dict):
                flat = {**branches[0], **flat}
            elif branches:
                flat["allOf" if key == "allOf" else "anyOf"] = branches
    if "const" in flat:
        flat["enum"] = [flat.pop("const")]
    if "items" in schema:
        flat["items"] = _flat(schema["items"], root, within)
    if isinstance(schema.get("properties"), dict):
        flat["properties"] = {name: _flat(each, root, within) for name, each in schema["properties"].items()}
    return flat


def _referred(reference: str, root: Any) -> Mapping[str, Any]:
    for key in reference.split("/")[1:]:
        root = root.get(key) if isinstance(root, dict) else None
    return root if isinstance(root, dict) else {}


def for_gemma(tool: ToolSpec) -> ToolSpec:
    """The arguments that its template cannot declare go into the tool's description."""
    flat = flattened(tool)
    lost = [f"Argument {path}: {json.dumps(schema)}" for path, schema in _undeclared(flat.parameters, "")]
    return flat._replace(description="\n".join([tool.description, *lost]))


def _undeclared(schema: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(schema, dict):
        return
    yield from _undeclared(schema.get("items"), f"{path[:-1]}[].")
    properties = schema.get("properties")
    for name, inner in properties.items() if isinstance(properties, dict) else ():
        is_lost = isinstance(inner, dict) and ("anyOf" in inner or ("enum" in inner and inner.get("type") != "string"))
        if is_lost or name in _GEMMA_KEYWORDS:
            yield path + name, inner
        else:
            yield from _undeclared(inner, f"{path}{name}.")
