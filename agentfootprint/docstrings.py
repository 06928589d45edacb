"""What a function's docstring tells a model."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from footprint.declared import underlying

_PARAMETERS = r"""
    ^(Args|Arguments|Parameters|Params):[ ]*\n(\n*[ \t]+\S.*\n)+      # Google
  | ^Parameters\n-+\n(\n*[ \t]+\S.*\n|\n*[\w*, ]+[ ]:.*\n|\w+:.*\n(?=[ \t])|\w+\n(?!-))+  # NumPy
  | ^[:@](param|parameter|arg|argument|type)[ ].*\n([ \t]+\S.*\n)*     # reST and Epydoc
"""


def read_docstring(fn: Callable[..., Any], properties: Mapping[str, dict[str, Any]]) -> str:
    """Move what it says of each parameter into `properties`, and return all the rest as written."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    is_generated = dataclasses.is_dataclass(fn) and (fn.__doc__ or "").startswith(f"{type(fn).__name__}(")
    text = (
        inspect.getdoc(fn if inspect.isroutine(fn) or (fn.__doc__ and not is_generated) else underlying(fn))
        or ""
    )
    if "\n" not in text:
        return text
    import docstring_parser

    described = docstring_parser.parse(text).params
    for parameter in (each for each in described if each.arg_name in properties and each.description):
        properties[parameter.arg_name].setdefault("description", parameter.description)
    rest = re.sub(_PARAMETERS, "", text + "\n", flags=re.MULTILINE | re.VERBOSE) if described else text
    return re.sub(r"\n{3,}", "\n\n", rest).strip()
