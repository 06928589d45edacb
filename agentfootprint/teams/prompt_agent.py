"""An agent that fills a template, and sends it to a thread."""

from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from footprint import Flowchart, InvalidUsage

from ..runnable import Runnable
from ..runtimes import Thread
from .template import render


class PromptAgent(Runnable[str]):
    """Takes a mapping of variables, which win over `constants`, or text, which is the variable `prompt`."""

    def __init__(self, name: str, thread: Thread, template: str, constants: Mapping[str, str] = {}) -> None:
        self.thread = thread

        def start(input: object, _: object) -> dict[str, Any]:
            variables = {"prompt": input} if isinstance(input, str | None) else input
            if isinstance(variables, BaseModel) or is_dataclass(variables):  # an earlier step's typed output
                variables = to_jsonable_python(variables, by_alias=False)
            if not isinstance(variables, Mapping):
                raise InvalidUsage(
                    f"{name!r} takes text or a mapping of variables, not {type(input).__name__}."
                )
            given = {key: value for key, value in variables.items() if value is not None}
            return {"input": render(template, {**constants, **given})}

        chart = Flowchart.create(name).redact(thread.mask).stage(thread, input="input", into="answer")
        super().__init__(replace(chart.plan("answer"), start=start), thread.given_store)
