"""From a model's answer to a typed output."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

from pydantic_core import ValidationError

from footprint import FootprintError, InvalidUsage, MissingExtra
from footprint.declared import declare
from footprint.frozen import freeze

from .signature import json_schema, problems, tripped

_FENCED = re.compile(r"```(?:json)?\s*\n(.*?)```", re.DOTALL | re.IGNORECASE)


class Revise(FootprintError):
    """Raise it from a validator to send the output back to the model with this feedback."""


class OutputType:
    """A type that pydantic takes, or a JSON Schema as a dict, which gives plain data."""

    def __init__(self, given: Any) -> None:
        self._check = _schema_checker(given) if isinstance(given, Mapping) else None
        self.annotation = Any if self._check else given
        self.schema: Any = None
        """The JSON Schema of an object, since APIs take no other. None for plain text."""
        self._wrapped = False
        if given is not str:
            schema = dict(given) if self._check else _schema_of(given)
            if schema.get("type") != "object":
                self._wrapped = True
                shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
                schema = {"type": "object", "properties": {"value": schema}, "required": ["value"], **shared}
            self.schema = freeze(schema)

    @cached_property
    def instruction(self) -> str:
        return f"Your final answer must be only a JSON object that fits: {json.dumps(self.schema)}"

    def parse(self, text: str) -> Any:
        if self.schema is None:
            return text
        text = text.strip()
        if not text.startswith(("{", "[", '"')) and (fenced := _FENCED.search(text)):
            text = fenced[1]
        try:
            value = declare(self.annotation).parse(_unwrapped(text) if self._wrapped else text)
        except ValidationError as error:
            wrong = problems(error)
        except Revise:
            raise
        except Exception as error:
            wrong = tripped(error)
        else:
            if not (wrong := self._check(value) if self._check else ""):
                return value
        raise Revise(f"That answer is invalid: {wrong}.\n{self.instruction}")


def _schema_of(annotation: Any) -> dict[str, Any]:
    from pydantic import PydanticUserError

    try:
        return json_schema(declare(annotation).adapter)
    except PydanticUserError as error:
        raise InvalidUsage(
            f"output_type={annotation!r} must be a type that JSON can hold: {str(error).splitlines()[0]}"
        ) from error


def _schema_checker(schema: Mapping[str, Any]) -> Callable[[Any], str]:
    """Says what is wrong with a value, if anything."""
    try:
        import jsonschema
        import referencing
    except ImportError:
        raise MissingExtra("A JSON Schema as the output type", "jsonschema") from None
    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        kind.check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        raise InvalidUsage(
            f"The output's JSON Schema is invalid at {error.json_path}: {error.message}"
        ) from None
    validator = kind(schema, registry=referencing.Registry())  # an empty registry fetches no remote $ref
    return lambda value: "; ".join(
        f"{e.json_path}: {e.message:.300}" for e in islice(validator.iter_errors(value), 10)
    )


def _unwrapped(text: str) -> str:
    """The JSON of the value, which a model may also give bare."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text if text.startswith(("{", "[")) else json.dumps(text)
    return json.dumps(value["value"]) if isinstance(value, dict) and list(value) == ["value"] else text
