"""Exact identifiers, which similarity search gets wrong: to it, loan 42 and loan 24 are nearly one thing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from .words import COMMON_WORDS, UNSPACED, fold, words

_MAX_CHARACTERS = 20_000
_TOKEN = re.compile(r"[^\W_]+(?:(?:[-_./:@+]|(?<=\d),(?=\d{3}\b))[^\W_]+)*|[.;?!\n]")
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")
_RUNS = re.compile(r"\d+|[^\W\d_]+")
_FILLERS = frozenset(["id", "ids", "no", "nr", "num", "number", "ref", "reference"])
_JOINERS = frozenset(["and", "or", "vs", "versus", "not"])
_DURATION = re.compile(r"(second|minute|hour|day|week|month|year|time|word|sentence|line|bullet)s?")
_YEAR_OR_DATE = re.compile(r"(19|20)\d\d(-\d\d-\d\d)?")
_QUANTITY = re.compile(r"[$€£¥₹] ?\d[\d,.]*[km]?\b|\b\d[\d.]{0,8} ?%|\b\d\d?(?:st|nd|rd|th)\b")
_CALENDAR = """january february march april may june july august september october november december
monday tuesday wednesday thursday friday saturday sunday"""
_MEASURE_WORDS = "age aged amount balance cost income limit price rate ratio score total"
_MEASURES = frozenset(_MEASURE_WORDS.split())
_DATE_WORDS = frozenset(_CALENDAR.split())
_BEFORE_DATES = _DATE_WORDS | {"in", "on", "since", "during", "from"}


class Identifier(NamedTuple):
    label: str
    """What it identifies, such as "loan", if the text says."""
    value: str

    @property
    def tag(self) -> str:
        return f"{self.label} {self.value}"

    @property
    def is_distinctive(self) -> bool:
        """Whether it means one thing whatever it is called, as "LN-42" does and "42" doesn't."""
        return not self.value.isdigit() or len(self.value) > 5


def identifiers(text: str) -> list[Identifier]:
    """Tokens that have a digit or an @, labelled by the word before. Not dates, durations or measures."""
    spaced = _UNSPACED_RUN.sub(" ; ", fold(text[:_MAX_CHARACTERS]))  # or a whole clause would be one token
    tokens = _TOKEN.findall(_QUANTITY.sub(" ", spaced))
    found: list[Identifier] = []
    label = ""
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if "@" in token or any(map(str.isdigit, token)):
            is_date = before in _BEFORE_DATES and _YEAR_OR_DATE.fullmatch(token)
            if not is_date and not (_DURATION.fullmatch(after) and not label):
                found += _read(label, token)
        elif token in _JOINERS and any(map(str.isdigit, before)):
            continue  # "loans 42 and 24"
        elif token not in _FILLERS and not (token == "." and before in _FILLERS):
            label = _label(token)
    return [each for each in dict.fromkeys(found) if each.label not in _MEASURES]


def _read(label: str, token: str) -> Iterator[Identifier]:
    if "@" in token:
        yield Identifier("", token)
        return
    runs = [run.lstrip("0") or "0" for run in _RUNS.findall(token.replace(",", ""))]
    if len(runs) == 2 and len(runs[0]) > 3 and runs[0].isalpha():  # "loan-42", "loan_42"
        yield Identifier(_label(runs[0]), runs[1])
    else:
        yield Identifier(label, "-".join(runs))


def _label(name: str) -> str:
    """The same for "Loans", "loan_id" and "loanNumber"."""
    parts = [word for word in words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)) if word not in _FILLERS]
    return parts[-1].removesuffix("s") if parts and parts[-1] not in COMMON_WORDS else ""


def identifiers_in(value: Any, key: str = "") -> Iterator[Identifier]:
    """Those in a tool's arguments, where a field's name is the label."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from identifiers_in(inner, _label(str(name)) or key)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from identifiers_in(inner, key)
    elif value is not None and not isinstance(value, bool):
        yield from identifiers(f"{key} {value}")


def values_by_label(found: Iterable[Identifier]) -> dict[str, set[str]]:
    grouped: dict[str, set[str]] = {}
    for label, value in found:
        if label:
            grouped.setdefault(label, set()).add(value)
    return grouped


def names(text: str) -> set[str]:
    """Capitalised words that don't begin a sentence, such as a person's name."""
    capitalised = re.findall(r"(?<=[\w,] )[^\W\d_a-z][^\W\d_A-Z]+", text[:_MAX_CHARACTERS])
    found = {word for name in capitalised if name.istitle() for word in words(name)}
    return set() if text.istitle() else found - COMMON_WORDS - _DATE_WORDS
