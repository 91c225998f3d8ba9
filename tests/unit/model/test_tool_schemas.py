"""Rewriting a tool's schema for a chat template."""

from ofa.model.backend import (
    ToolSpec,
)
from ofa.model.tool_schemas import flattened


def test_references_and_optional_types_are_written_out_even_in_a_schema_that_holds_itself():
    node = {"type": "object", "properties": {"kind": {"const": "leaf"}, "next": {"$ref": "#/$defs/Node"}}}
    root = {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}], "description": "The tree."}
    tool = ToolSpec("grow", "", {"type": "object", "$defs": {"Node": node}, "properties": {"root": root}})
    inner = {"kind": {"enum": ["leaf"]}, "next": {"type": "object"}}
    expected = {"root": {"type": "object", "properties": inner, "description": "The tree."}}
    assert flattened(tool).parameters == {"type": "object", "properties": expected}
