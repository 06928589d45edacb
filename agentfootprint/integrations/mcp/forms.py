"""Pauses as elicitation forms, which hold only flat fields of simple types."""

from __future__ import annotations

import json
from typing import Any

from jsonschema import Draft202012Validator
from mcp import types

from footprint import Deny, InvalidAnswer, Retry
from footprint.pauses import Pause

from ...transcript import text_of

_SIMPLE = ("string", "number", "integer", "boolean")


class Declined(Exception):
    """The person won't answer a question, so the run can't go on."""


def form_of(pause: Pause) -> types.ElicitRequestFormParams:
    if pause.kind != "question":
        call = f"{pause.tool} with {text_of(pause.args)}"
        if pause.kind == "approval":
            return _form(f"Allow {call}?", "approved", {"type": "boolean"})
        return _form(f"{call} may or may not have run. Run it again?", "retry", {"type": "boolean"})
    message, schema = text_of(pause.question), pause.schema
    if _is_flat(schema):
        flat: dict[str, Any] = {
            name: schema[name] for name in ("type", "properties", "required") if name in schema
        }
        return types.ElicitRequestFormParams(message=message, requested_schema=flat)
    if schema.get("type") in _SIMPLE:
        return _form(message, "answer", schema)
    return _form(message, "answer", {"type": "string", "description": f"JSON that fits {text_of(schema)}"})


def answer_of(pause: Pause, reply: Any) -> Any:
    accepted = isinstance(reply, types.ElicitResult) and reply.action == "accept"
    content = (accepted and reply.content) or {}
    if pause.kind == "approval":
        return content.get("approved") is True
    if pause.kind == "in_doubt":
        return Retry() if content.get("retry") is True else Deny()
    if not accepted:
        raise Declined
    if _is_flat(pause.schema):
        return content
    if pause.schema.get("type") in _SIMPLE:
        return content.get("answer")
    try:
        parsed = json.loads(content["answer"])
    except (KeyError, TypeError, ValueError, RecursionError):
        if not _takes_text(pause.schema):
            raise InvalidAnswer("The answer must be JSON.") from None
        return content.get("answer")
    fits = not _takes_text(pause.schema) or Draft202012Validator(pause.schema).is_valid(parsed)
    return parsed if fits else content["answer"]


def _takes_text(schema: dict[str, Any]) -> bool:
    """A union such as `bool | str`, to which a person's words needn't be quoted."""
    return {"type": "string"} in schema.get("anyOf", ())


def _is_flat(schema: dict[str, Any]) -> bool:
    fields = schema.get("properties")
    return bool(fields) and all(field.get("type") in _SIMPLE for field in schema["properties"].values())


def _form(message: str, name: str, field: dict[str, Any]) -> types.ElicitRequestFormParams:
    schema = {"type": "object", "properties": {name: field}, "required": [name]}
    return types.ElicitRequestFormParams(message=message, requested_schema=schema)
