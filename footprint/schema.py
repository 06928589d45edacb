"""The keys that a `state=` class declares."""

from __future__ import annotations

import dataclasses
from functools import partial
from inspect import signature
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin, get_type_hints

from typing_extensions import ReadOnly

from .declared import Declared
from .errors import InvalidUsage
from .frozen import thaw


def schema_of(model: type | None) -> dict[str, Declared]:
    if model is None:
        return {}
    if not isinstance(model, type):
        raise InvalidUsage(f"state= takes a pydantic model, a dataclass or a TypedDict, not {model!r:.80}.")
    if fields := getattr(model, "model_fields", None):
        return {name: _model_key(model, name, field) for name, field in fields.items()}
    hints = get_type_hints(model, include_extras=True)
    schema = {name: Declared(_unqualified(hint)) for name, hint in hints.items()}
    for field in dataclasses.fields(model) if dataclasses.is_dataclass(model) else ():
        if field.default_factory is not dataclasses.MISSING:
            schema[field.name].default = field.default_factory
        elif field.default is not dataclasses.MISSING:
            schema[field.name].default = partial(thaw, field.default)
    return schema


def _model_key(model: Any, name: str, field: Any) -> Declared:
    import pydantic

    decorators, annotation = model.__pydantic_decorators__, field.rebuild_annotation()
    own = [each for each in decorators.field_validators.values() if {name, "*"} & set(each.info.fields)]
    takes_info = any(len(signature(each.func).parameters) > 1 + (each.info.mode == "wrap") for each in own)
    if decorators.model_validators or takes_info or field.default_factory_takes_validated_data:
        raise InvalidUsage(
            f"Each key of a state stands alone, so no validator or default of {model.__name__} can read "
            "other fields or take `info`. Do that in a stage, or keep the whole model under one key."
        )
    for each in own:
        annotation = Annotated[annotation, getattr(pydantic, f"{each.info.mode.title()}Validator")(each.func)]
    declared = Declared(
        annotation, None if field.is_required() else partial(field.get_default, call_default_factory=True)
    )
    declared.normalises = bool(own)
    return declared


def _unqualified(hint: Any) -> Any:
    while get_origin(hint) in (Required, NotRequired, ReadOnly):
        hint = get_args(hint)[0]
    return hint
