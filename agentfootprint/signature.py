"""From a signature and a docstring to a JSON Schema, and from a model's arguments to typed values."""

from __future__ import annotations

import functools
import inspect
import json
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, get_args, get_origin

from pydantic_core import ValidationError, to_json

from footprint import InvalidUsage
from footprint.declared import resolve, underlying
from footprint.frozen import thaw

from .context.context import is_context
from .docstrings import read_docstring


def local_names(fn: Callable[..., Any]) -> dict[str, Any]:
    """The types in the function that defined `fn`, which its string annotations may name."""
    enclosing = getattr(underlying(fn), "__qualname__", "").split(".<locals>.")[:-1]
    wanted = " ".join(
        a for a in getattr(underlying(fn), "__annotations__", {}).values() if isinstance(a, str)
    )
    names: dict[str, Any] = {}
    frame = sys._getframe(1) if enclosing and wanted else None
    while frame:
        if any(frame.f_code.co_name == name.rpartition(".")[2] for name in enclosing):
            names = {name: value for name, value in frame.f_locals.items() if name in wanted} | names
        frame = frame.f_back
    return names


def json_schema(adapter: Any) -> dict[str, Any]:
    """A type's schema without the titles that only repeat names, and with its root spelled out."""
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

        def default_schema(self, schema: Any) -> dict[str, Any]:
            described = super().default_schema(schema)
            try:
                json.dumps(described.get("default"), allow_nan=False)
            except ValueError:  # JSON has no infinity
                del described["default"]
            return described

    schema: dict[str, Any] = adapter.json_schema(schema_generator=Untitled)
    if "$ref" in schema:
        schema = schema["$defs"][schema.pop("$ref").rpartition("/")[2]] | schema
    return {key: value for key, value in schema.items() if key != "title"}


def problems(error: ValidationError) -> str:
    found = error.errors(include_url=False)[:10]
    return "; ".join(f"{'.'.join(map(str, e['loc']))}{': ' * bool(e['loc'])}{e['msg']}" for e in found)


def tripped(error: Exception) -> str:
    """For a model whose value broke one of the user's own validators, which pydantic doesn't catch."""
    logging.getLogger("agentfootprint").error("A validator failed on a model's value.", exc_info=error)
    return f"a value could not be checked ({type(error).__name__}), so it may be of the wrong type"


class Signature:
    def __init__(self, fn: Callable[..., Any], name: str, names: Mapping[str, Any]) -> None:
        from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, create_model

        preset = fn.keywords if isinstance(fn, functools.partial) else {}
        declared = inspect.signature(fn).parameters.values()
        if any(p.kind is p.VAR_KEYWORD and "Unpack[" in str(p.annotation) for p in declared):
            raise InvalidUsage(f"Tool {name!r} takes **Unpack[...]. Name its parameters, or take one model.")
        self._parameters = [
            parameter
            for parameter in declared
            if parameter.name not in preset
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        fields: dict[str, Any] = {}  # numbered, since a parameter may be called "schema" or "_id"
        try:
            for number, parameter in enumerate(self._parameters):
                if not is_context(parameter):
                    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
                    default = Field() if parameter.default is parameter.empty else parameter.default
                    fields[f"p{number}"] = _aliased(resolve(annotation, fn, names), parameter.name), default
            self._model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            self.schema = json_schema(TypeAdapter(self._model))
        except (NameError, PydanticUserError) as error:
            raise InvalidUsage(
                f"Can't describe the parameters of tool {name!r} to a model: {str(error).splitlines()[0]}. "
                "Use types that JSON can hold, and pass anything else through ctx.deps."
            ) from error
        self._validate: Callable[[bytes], object] = self._model.__pydantic_validator__.validate_json
        self.description = read_docstring(fn, self.schema["properties"])
        self._slots = [
            ("" if is_context(p) else f"p{n}", p.name, p.kind is p.POSITIONAL_ONLY)
            for n, p in enumerate(self._parameters)
        ]

    def validate(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Typed values, or a ValueError that says what is wrong."""
        try:
            return vars(self._validate(to_json(dict(args))))
        except ValidationError as error:
            mended = thaw(args)
            if sum(_parse_at(mended, problem["loc"]) for problem in error.errors()):
                return self.validate(mended)
            raise ValueError(problems(error)) from None
        except Exception as error:
            raise ValueError(tripped(error)) from None

    def by_name(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: values[slot] for slot, name, _ in self._slots if slot}

    def bind(self, values: Mapping[str, Any], ctx: Any) -> tuple[list[Any], dict[str, Any]]:
        positional, named = [], {}
        for slot, name, by_position in self._slots:
            value = values[slot] if slot else ctx
            if by_position:
                positional.append(value)
            else:
                named[name] = value
        return positional, named


def _aliased(annotation: Any, name: str) -> Any:
    """Our alias goes first, so that one of the parameter's own outranks it."""
    from pydantic import Field

    kind, *extras = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    return Annotated[(kind, Field(alias=name), *extras)]


def _parse_at(holder: Any, place: Sequence[str | int]) -> bool:
    """Put an object or a list in place of the JSON string that a model sent for it. Says whether it did."""
    for step in place:
        try:
            value = holder[step]
        except (LookupError, TypeError):  # the name of a union's member
            continue
        if isinstance(value, str):
            with suppress(ValueError, RecursionError):
                if isinstance(parsed := json.loads(value), dict | list):
                    holder[step] = parsed
                    return True
            break
        holder = value
    return False
