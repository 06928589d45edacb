"""What all adapters share: options, the model's row and price, and the course of a call."""

from __future__ import annotations

import importlib
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, TypedDict, TypeVar, Unpack

from agentfootprint.models.errors import AuthenticationFailed, ProviderError
from agentfootprint.models.prices import Listing, listing_for
from agentfootprint.models.protocol import Capabilities, Price, Reply, Request
from agentfootprint.models.table import Api, ModelRow, row_for
from footprint.errors import InvalidUsage, MissingExtra
from footprint.limits import Usage
from footprint.threads import off_loop

T = TypeVar("T")
SILENCE_SECONDS = 600.0
CONNECT_SECONDS = 10.0
_SHORTEST_KEY = 8  # anything shorter is a placeholder, such as "ollama"


class Options(TypedDict, total=False):
    api_key: str
    base_url: str
    client: Any
    """Your own SDK client, which you also close. It replaces `api_key` and `base_url`."""
    settings: Mapping[str, Any]
    """Fields of the API's own request body."""
    headers: Mapping[str, str]
    max_tokens: int
    timeout: float
    """Seconds of silence after which a call fails. A reply that keeps coming may take any time."""
    cache_ttl: Literal["5m", "1h"]
    """How long Claude keeps a cached prefix."""
    capabilities: Capabilities | Mapping[str, Any]
    """Replaces the model's row in the table or, as a mapping, some of its fields."""
    price: Price


class Adapter:
    prefix: str
    api: ClassVar[Api]
    sdk: ClassVar[str]
    extra: ClassVar[str]
    vendor: str | None = None
    """The service's id in genai-prices."""
    key_variable = ""
    own_fields: ClassVar[tuple[str, ...]] = ("model", "messages", "stream")
    """What `settings` may not replace."""

    def __init__(self, model: str, **options: Unpack[Options]) -> None:
        self.model = model.removeprefix(f"{self.prefix}/")
        self.name = f"{self.prefix}/{self.model}"
        self.options = options
        self.settings = dict(options.get("settings", {}))
        self._check_options()
        self.row: ModelRow = row_for(self.api, self.model)
        self.api_key, self.base_url = options.get("api_key"), options.get("base_url")
        self.timeout = options.get("timeout", SILENCE_SECONDS)
        self._memo: dict[tuple[Any, int], tuple[Any, Any]] = {}
        self.configure()
        # A key read from a file ends in a line break. HTTP libraries refuse that, and quote the key.
        self.api_key = self.api_key and self.api_key.strip()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def configure(self) -> None:
        """Read the environment, and fit `settings` to the model."""

    async def send(self, request: Request) -> Reply:
        raise NotImplementedError

    async def complete(self, request: Request) -> Reply:
        try:
            reply = await self.send(request)
        except ProviderError as error:
            self._reword(error)
            raise
        if reply.usage.cost is None and reply.usage.total_tokens:
            if "_listing" not in vars(self):  # the first look-up loads the whole price list
                await off_loop(getattr, self, "_listing")
            reply.usage = replace(reply.usage, cost=self._cost(reply.usage))
        return reply

    def _reword(self, error: ProviderError) -> None:
        """Name the model, and take out the key: some services quote it, and errors are recorded."""
        said = f"{self.name}: {error}"
        if isinstance(error, AuthenticationFailed) and self.key_variable not in said:
            said += f" Check {self.key_variable}."
        safe = re.sub(r"(?<=://)[^/@\s]+@", "", said)  # a URL's user and password
        for secret in self.secrets():
            if secret and len(secret) >= _SHORTEST_KEY:
                safe = safe.replace(secret, "[key]")
        if safe != said:
            error.__cause__ = error.__context__ = None  # the SDK's error quotes it too
        error.args = (safe,)

    def secrets(self) -> list[str | None]:
        return [self.api_key]

    @cached_property
    def capabilities(self) -> Capabilities:
        given = self.options.get("capabilities", {})
        if isinstance(given, Capabilities):
            return given
        known = self.row.capabilities
        window = known.window or (self._listing.window if self._listing else None)
        return replace(known, **{"window": window, **given})

    @property
    def price(self) -> Price | None:
        return self.options.get("price") or (self._listing.price() if self._listing else None)

    @cached_property
    def _listing(self) -> Listing | None:
        return listing_for(self.vendor, self.model, self.settings) if self.vendor else None

    def _cost(self, usage: Usage) -> float | None:
        if "price" in self.options:
            return self.options["price"].of(usage)
        long_writes = self.options.get("cache_ttl") == "1h"
        return self._listing.cost(usage, long_writes=long_writes) if self._listing else None

    def _check_options(self) -> None:
        options, capabilities = self.options, self.options.get("capabilities", {})
        if not self.model.strip():
            raise InvalidUsage(f'Name a model, as in "{self.prefix}/<model>".')
        if unknown := options.keys() - Options.__annotations__.keys():
            raise InvalidUsage(
                f"{self.name} has no option {min(unknown)!r}. The API's own fields go in settings={{...}}, "
                f"and the options are {', '.join(Options.__annotations__)}."
            )
        if taken := self.settings.keys() & set(self.own_fields):
            raise InvalidUsage(f"{self.name} sets {min(taken)!r} itself: remove it from settings.")
        names = [field.name for field in fields(Capabilities)]
        if isinstance(capabilities, Mapping) and (odd := capabilities.keys() - set(names)):
            raise InvalidUsage(f"Unknown capability {min(odd)!r}. The capabilities are {', '.join(names)}.")
        if options.get("cache_ttl", "5m") not in ("5m", "1h"):
            raise InvalidUsage(f'cache_ttl is "5m" or "1h", not {options["cache_ttl"]!r}.')
        for name in ("timeout", "max_tokens"):
            if not isinstance(value := options.get(name, 1), int | float) or not value > 0:
                raise InvalidUsage(f"{name} must be a number above zero, not {value!r}.")
        if not isinstance(options.get("price", Price(input=0, output=0)), Price):
            raise InvalidUsage("price must be a Price(input=..., output=...), in dollars per million tokens.")

    def leave_out(self, settings: dict[str, Any], names: Iterable[str], why: str) -> None:
        for name in names:
            if name in settings:
                del settings[name]
                warnings.warn(f"{self.name} refuses {name!r} {why}, so it isn't sent.", stacklevel=2)

    def once(self, make: Callable[[Any], T], value: Any) -> T:
        """`make(value)`, remembered by identity: tools and schemas are the same objects in each request."""
        key = make.__name__, id(value)
        known = self._memo.get(key)
        if known is None:
            if len(self._memo) >= 4096:
                self._memo.clear()
            known = self._memo[key] = value, make(value)  # holding the value keeps its id taken
        made: T = known[1]
        return made

    def import_sdk(self) -> Any:
        try:
            return importlib.import_module(self.sdk)
        except ImportError as error:
            raise MissingExtra(f"The model {self.name!r}", self.extra) from error
