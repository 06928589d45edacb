"""Tools that providers list at run time, under names that are legal and that stay with their providers."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Mapping
from itertools import chain, count
from operator import attrgetter
from typing import Any

from footprint import Scope
from footprint.compiler import unique
from footprint.frozen import FrozenDict, FrozenList
from footprint.threads import resolved

from .. import keys
from ..tools import Tool, as_tools
from .compaction.fetch import FETCH
from .context import Context
from .injection import Injection


async def list_tools(
    injection: Injection[Any], scope: Scope, fixed: Mapping[str, Tool], others: Iterable[str]
) -> list[Tool]:
    """`others` are the other injections that list tools. A replay reaches no provider."""
    key = keys.LISTING + injection.id
    if scope.frame.run.replay:
        return [Tool.recorded(spec) for spec in scope.observe(key, ())]
    taken = {
        *fixed,
        FETCH.name,
        *(spec["name"] for id in others for spec in scope.get(keys.LISTING + id, ())),
    }
    # A call may be waiting on any name of the last listing, so none of them passes to another tool yet.
    given = {
        (spec.get("source"), spec.get("own_name", spec["name"])): spec["name"]
        for spec in scope.get(key, ())
        if spec["name"] not in taken
    }
    taken.update(given.values())
    tools: list[Tool] = []
    specs: list[Mapping[str, Any]] = []
    sources: list[str] = []
    for provider in injection.providers:
        label = getattr(provider, "name", injection.id)
        sources.append(unique(label, sources))
        source = sources[-1] if len(injection.providers) > 1 else None
        offered = as_tools(await resolved(provider.tools(Context(scope))))
        for tool in sorted(offered, key=attrgetter("name")):  # an order that varies would spoil the cache
            assert isinstance(tool, Tool)
            name = given.pop((source, tool.name), None) or _free_name(tool.name, label, taken)
            taken.add(name)
            tools.append(tool := tool.renamed(name))
            origin = {"own_name": tool.own_name, "source": source}
            known = {fact: value for fact, value in origin.items() if value}
            specs.append(FrozenDict(tool.spec, **known) if known else tool.spec)
    scope.observe(key, FrozenList(specs))
    return tools


def _free_name(name: str, source: str, taken: Container[str]) -> str:
    """The name itself, unless it is taken or a provider would refuse it."""
    candidates = chain([name, f"{source}_{name}"], (f"{source}_{name}_{n}" for n in count(2)))
    legal = (re.sub(r"[^A-Za-z0-9_-]", "_", candidate)[-64:] for candidate in candidates)
    return next(candidate for candidate in legal if candidate and candidate not in taken)
