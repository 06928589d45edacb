"""The data that each live model was made from.

A model whose validators convert, or whose serializers round, doesn't come back from its own dump.
It does from that data.
"""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

from .frozen import FrozenDict, plain

_sources: dict[int, tuple[weakref.ref[Any], Any]] = {}


def remember(value: Any, data: Any) -> None:
    if known := _sources.get(id(data)):  # it is a copy of another model
        data = known[1]
    if isinstance(value, list | tuple) and isinstance(data, list | tuple):
        for item, its_data in zip(value, data, strict=False):
            remember(item, its_data)
    elif isinstance(value, dict) and isinstance(data, dict):
        for key in value.keys() & data.keys():
            remember(value[key], data[key])
    elif type(data) is FrozenDict:  # recorded already, so no secret of a caller's can come in this way
        address = id(value)
        with contextlib.suppress(TypeError):  # it takes no weak reference
            _sources[address] = weakref.ref(value, lambda _: _sources.pop(address, None)), data


def as_given(value: Any) -> Any:
    """Frozen data, with each model's source in its place where that is known."""
    if known := _sources.get(id(value)):
        return plain(known[1])
    if isinstance(value, dict):
        return plain({key: as_given(item) for key, item in value.items()})
    return plain([as_given(item) for item in value] if isinstance(value, list) else value)
