"""Finds the secrets among a runtime's options, and masks them in whatever the runtime says."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, cast

from pydantic import BaseModel, SecretStr

T = TypeVar("T")

MASK = "[secret]"
MIN_LENGTH = 4  # anything shorter is a placeholder, and masking it would garble every text
_SECRET_NAME = re.compile(r"(key|token|secret|passw(or)?d|credentials?|authorization)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")


def secrets_in(value: object, *, secret: bool = False) -> Iterator[str]:
    """Each `SecretStr`, each text under a name like `..._KEY` or `token`, and each password in a URL."""
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, str):
        yield from _URL_PASSWORD.findall(value)
        if secret:
            yield value.removeprefix("Bearer ")
    elif isinstance(value, Mapping | BaseModel):
        for name, item in dict(value).items():
            yield from secrets_in(item, secret=secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, secret=secret)


class Mask:
    """Replaces the secrets that `options` hold, in text or in JSON data at any depth."""

    def __init__(self, *options: object) -> None:
        plain = {secret.strip() for secret in secrets_in(options) if len(secret.strip()) >= MIN_LENGTH}
        spellings = plain | {json.dumps(secret)[1:-1] for secret in plain}
        longest_first = sorted(spellings, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first))) if spellings else None

    def __call__(self, value: T) -> T:
        if self._pattern is None:
            return value
        masked: Any = value
        if isinstance(value, str):
            masked = self._pattern.sub(MASK, value)
        elif isinstance(value, dict):
            masked = {self(name): self(item) for name, item in value.items()}
        elif isinstance(value, list | tuple):
            masked = [self(item) for item in value]
        return cast(T, masked)
