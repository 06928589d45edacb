"""The type of a Conditional's output, which may be that of any branch."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Union

from footprint import InvalidValue
from footprint.declared import declare, needs_declaring

_BRANCH = "@branch"


def either(types: Mapping[str, Any]) -> Any:
    """Where plain data can't tell two types apart, a value is stored with the name of a branch."""
    declared = [kind for kind in types.values() if needs_declaring(kind)]
    if not declared:
        return Any
    if len(declared) == len(types) and all(kind == declared[0] for kind in declared):
        return declared[0]
    from pydantic import Field, WrapSerializer, WrapValidator

    union: Any = Union[(*declared,)]
    if len(declared) < len(types):  # plain data comes last, so that it doesn't take a model's place
        known: Any = Annotated[Union[(*declared, str)], Field(union_mode="smart")]
        union = Annotated[known | Any, Field(union_mode="left_to_right")]
    untagged, kinds = declare(union), {name: declare(kind) for name, kind in types.items()}

    def is_tagged(data: Any) -> bool:
        return isinstance(data, dict) and data.keys() == {_BRANCH, "value"} and data[_BRANCH] in kinds

    def dump(value: Any, handler: Any, info: Any) -> Any:
        if info.round_trip:
            with suppress(InvalidValue):
                if not is_tagged(data := untagged.dump(value)):
                    return data
            for name, kind in kinds.items():
                with suppress(InvalidValue):
                    return {_BRANCH: name, "value": kind.dump(value)}
        return handler(value)

    def load(data: Any, handler: Any) -> Any:
        return kinds[data[_BRANCH]].copy(data["value"]) if is_tagged(data) else handler(data)

    return Annotated[union, WrapValidator(load), WrapSerializer(dump)]
