"""Sending a JSON body through an SDK's client, and streaming the reply back."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from agentfootprint.models.errors import ProviderError
from agentfootprint.models.protocol import Reply, Request
from footprint.threads import off_loop

from .adapter import CONNECT_SECONDS, Adapter
from .failures import error_for, transport_error
from .reading import Draft

# The SDKs' description of this machine: half of a request's headers, each copied and checked several times.
_TELEMETRY_HEADERS = [
    f"X-Stainless-{name}"
    for name in ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")
]


@dataclass(slots=True)
class _Connection:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    client: Any = None
    keeper: AsyncGenerator[None, None] | None = None


async def _keep(client: Any) -> AsyncGenerator[None, None]:
    """A loop closes its async generators when it shuts down or they are dropped, and so this client."""
    try:
        yield
    finally:
        await client.close()


class HttpAdapter(Adapter):
    """An API that takes a JSON body and streams its reply. To change the transport, override `post`."""

    path: ClassVar[str]
    draft: ClassVar[type[Draft]]

    def body(self, request: Request) -> bytes:
        raise NotImplementedError

    def headers(self, request: Request) -> dict[str, str]:
        """Those that the request needs, apart from credentials."""
        return {"Content-Type": "application/json", **self.options.get("headers", {})}

    def make_client(self, sdk: Any) -> Any:
        raise NotImplementedError

    async def send(self, request: Request) -> Reply:
        return await self.exchange(request, self.body(request))

    async def exchange(self, request: Request, body: bytes) -> Reply:
        draft = self.draft(self.name, request.stream)
        async with aclosing(self.post(body, self.headers(request))) as chunks:
            async for chunk in chunks:
                draft.feed(chunk)
        return draft.reply()

    async def post(self, body: bytes, headers: Mapping[str, str]) -> AsyncGenerator[bytes, None]:
        """The response's bytes as they come, or a `ProviderError`.

        The SDKs' typed calls would walk the whole history and build a model for each token. Their `post`
        does neither, and still supplies the address, the credentials and the connection pool.
        """
        client, sdk = await self.client(), self.import_sdk()
        import httpx2

        options: dict[str, Any] = {"headers": headers, "max_retries": 0}
        if "client" not in self.options:
            options["headers"] = {**dict.fromkeys(_TELEMETRY_HEADERS, sdk.omit), **headers}
        if "timeout" in self.options or "client" not in self.options:
            options["timeout"] = httpx2.Timeout(self.timeout, connect=CONNECT_SECONDS)
        try:
            response = await client.post(
                self.path, content=body, cast_to=httpx2.Response, options=options, stream=True
            )
        except sdk.APIStatusError as error:
            raise error_for(error.body, error.status_code, error.response.headers) from error
        except sdk.APIConnectionError as error:
            raise transport_error(error, answering=False) from error
        try:
            if "text/event-stream" not in (kind := response.headers.get("content-type", "text/event-stream")):
                yield self.unstreamed(kind, await response.aread())
                return
            async for chunk in response.aiter_bytes():
                yield chunk
        except ProviderError:
            raise
        except Exception as error:
            raise transport_error(error, answering=True) from error
        finally:
            await response.aclose()

    def unstreamed(self, content_type: str, body: bytes) -> bytes:
        """A response that isn't a stream, such as a gateway's error, as a stream of one event."""
        if body.lstrip().startswith((b"data:", b"event:")):
            return body
        if "json" not in content_type:
            raise ProviderError(
                f"the reply is {content_type}, not a model's. Check the base URL: {body[:200]!r}"
            )
        return b"data:%s\n\n" % b" ".join(body.splitlines())

    @cached_property
    def _connections(self) -> dict[asyncio.AbstractEventLoop, _Connection]:
        return {}

    async def client(self) -> Any:
        """The user's client, or ours for this event loop: connections can't move between loops."""
        if "client" in self.options:
            return self.options["client"]
        loop = asyncio.get_running_loop()
        connection = self._connections.get(loop) or self._connections.setdefault(loop, _Connection())
        if connection.client is None:
            for closed in [other for other in list(self._connections) if other.is_closed()]:
                self._connections.pop(closed, None)
            async with connection.lock:
                if connection.client is None:
                    client = await off_loop(lambda: self.make_client(self.import_sdk()))
                    if sys.platform == "emscripten":
                        from .browser import over_fetch

                        client = over_fetch(client, self.sdk)
                    connection.client, connection.keeper = client, _keep(client)
                    await anext(connection.keeper)
        return connection.client

    async def aclose(self) -> None:
        connection = self._connections.pop(asyncio.get_running_loop(), None)
        if connection and connection.keeper:
            await connection.keeper.aclose()
