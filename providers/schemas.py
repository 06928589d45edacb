"""JSON Schema in the dialects that the APIs accept. The agent still validates against the full schema."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .spelling import json_text

Schema = Mapping[str, Any]

_STRICT_KEYWORDS = {"type", "properties", "items", "enum", "const", "anyOf", "$ref", "$defs", "description"}
_DROPPED = {"title", "discriminator", "required", "additionalProperties", "$schema"}
_MAX_INLINED = 1000


class _NotStrict(Exception):
    pass


def _mapped(schema: Schema, change: Callable[[Schema], Any]) -> dict[str, Any]:
    """A copy with `change` applied to each direct subschema."""
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "definitions"):
            copy[keyword] = {k: change(v if isinstance(v, Mapping) else {}) for k, v in value.items()}
        elif keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
            copy[keyword] = [change(v if isinstance(v, Mapping) else {}) for v in value]
        elif keyword in ("items", "additionalProperties") and isinstance(value, Mapping):
            copy[keyword] = change(value)
    return copy


def _followed(node: Schema, root: Schema) -> dict[str, Any]:
    """The node with its reference replaced by what that names, or by nothing if it leads outside."""
    target: Any = root if node["$ref"].startswith("#") else {}
    for step in node["$ref"].split("/")[1:]:
        target = target.get(step, {}) if isinstance(target, Mapping) else {}
    return {**target, **{keyword: value for keyword, value in node.items() if keyword != "$ref"}}


def as_object(schema: Schema) -> dict[str, Any]:
    """A tool's parameters with a plain object at the root, which every API demands."""
    root = _followed(schema, schema) if "$ref" in schema else dict(schema)
    properties = dict(root.get("properties", {}))
    for keyword in ("anyOf", "oneOf", "allOf"):
        for choice in root.pop(keyword, ()):
            choice = _followed(choice, schema) if "$ref" in choice else choice
            for name, field in choice.get("properties", {}).items():
                known = properties.setdefault(name, field)
                properties[name] = known if known == field else {"anyOf": [known, field]}
    return {**root, "type": "object", "properties": properties}


def inlined(schema: Schema) -> tuple[dict[str, Any], bool]:
    """The schema without references, and whether it is whole: a recursion is cut to "any object"."""
    followed, whole = 0, True

    def inline(node: Schema, trail: tuple[str, ...]) -> dict[str, Any]:
        nonlocal followed, whole
        if "$ref" not in node:
            node = {k: v for k, v in node.items() if k not in ("$defs", "definitions")}
            return _mapped(node, lambda child: inline(child, trail))
        followed += 1
        if node["$ref"] in trail or followed > _MAX_INLINED:
            whole = False
            return {"type": "object"}
        return inline(_followed(node, schema), (*trail, node["$ref"]))

    return inline(schema, ()), whole


def strict(schema: Schema, *, recursion: bool, max_unions: int | None = None) -> dict[str, Any] | None:
    """The form that a service can enforce: closed objects, every field required, constraints as prose.

    None if there is no such form, as for a dict with free keys.
    """
    unions = 0

    def close(node: Schema) -> dict[str, Any]:
        nonlocal unions
        if "$ref" in node:
            return {"$ref": node["$ref"]}
        node = {"anyOf" if keyword == "oneOf" else keyword: value for keyword, value in node.items()}
        is_open = node.get("type") == "object" and (
            node.get("additionalProperties") or "properties" not in node
        )
        if is_open or node.keys() & {"prefixItems", "allOf"} or not node.keys() & {"type", "anyOf", "enum"}:
            raise _NotStrict
        unions += "anyOf" in node or isinstance(node.get("type"), list)
        closed = _mapped({k: v for k, v in node.items() if k in _STRICT_KEYWORDS}, close)
        if notes := {k: v for k, v in node.items() if k not in _STRICT_KEYWORDS | _DROPPED}:
            closed["description"] = f"{node.get('description', '')} {json_text(notes)}".strip()
        if "properties" in node:
            closed |= {"required": list(node["properties"]), "additionalProperties": False}
        return closed

    flat, whole = inlined(schema)
    if not whole and not recursion:
        return None
    try:
        closed = close(flat if whole else _followed(schema, schema) if "$ref" in schema else schema)
    except _NotStrict:
        return None
    return closed if max_unions is None or unions <= max_unions else None
