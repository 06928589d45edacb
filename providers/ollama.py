"""Ollama's own chat API, which unlike its OpenAI-style one lets a request size the context window."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from agentfootprint.messages import Image, Message, ToolCall, ToolSpec
from agentfootprint.models.errors import ContextOverflow, ModelNotFound, ProviderError
from agentfootprint.models.protocol import Reply, Request
from agentfootprint.models.schema_prompt import asking_for
from footprint.errors import InvalidUsage
from footprint.limits import Usage

from . import schemas
from .adapter import CONNECT_SECONDS
from .failures import error_for, transport_error
from .http_adapter import HttpAdapter
from .reading import Draft, Slot
from .spelling import arguments_of, base64_of, body_of, encode, in_order, json_text, parts_of, unsendable

if TYPE_CHECKING:
    import httpx

_SMALLEST_WINDOW = 4096
_ROOM_TO_ANSWER = 1024
_IMAGE_TOKENS = 1024


class OllamaDraft(Draft):
    def line(self, line: bytes) -> None:
        if line.strip():
            self.parse(line)

    def read(self, event: Any) -> None:
        if event.get("error"):
            raise error_for(event)
        message = event.get("message") or {}
        if thought := message.get("thinking"):
            self.slots.setdefault("thinking", Slot("block")).pieces.append(thought)
            self.think(thought)
        if text := message.get("content"):
            self.say("text", text)
        for call in message.get("tool_calls") or ():
            name, arguments = call["function"]["name"], call["function"].get("arguments")
            self.add(Slot("call", [json_text(arguments)], name, call.get("id") or ""))
        if event.get("done"):
            if thinking := self.slots.get("thinking"):
                thinking.extras["thinking"] = "".join(thinking.pieces)
            self.usage = Usage(event.get("prompt_eval_count") or 0, event.get("eval_count") or 0)
            self.stop = "length" if event.get("done_reason") == "length" else "end"


class Ollama(HttpAdapter):
    """`"ollama/<model>"`. It reads OLLAMA_HOST and OLLAMA_API_KEY."""

    prefix = sdk = extra = "ollama"
    api = "ollama"
    path = "/api/chat"
    draft = OllamaDraft
    key_variable = "OLLAMA_API_KEY"

    def configure(self) -> None:
        self.base_url = self.base_url or os.environ.get("OLLAMA_HOST") or "127.0.0.1"
        self.api_key = self.api_key or os.environ.get(self.key_variable)
        self._model_options = dict(self.settings.pop("options", {}))
        if "max_tokens" in self.options:
            self._model_options["num_predict"] = self.options["max_tokens"]
        fixed = self._model_options.get("num_ctx", 0)
        self.row = self.row.but(window=fixed or None)
        self._window = self._largest_window = fixed

    def make_client(self, sdk: Any) -> Any:
        import httpx

        timeout = httpx.Timeout(self.timeout, connect=CONNECT_SECONDS)
        client = sdk.AsyncClient(self.base_url, timeout=timeout)
        # The SDK reads the environment now, which may hold another agent's key.
        headers = _http_of(client).headers
        headers.pop("authorization", None)
        if self.api_key:
            headers["authorization"] = f"Bearer {self.api_key}"
        return client

    async def send(self, request: Request) -> Reply:
        """Grow the window until the prompt fits. It never shrinks, since each change reloads the model."""
        if not self._largest_window:
            await self._look_up_windows(self.headers(request))
        room = max(self._model_options.get("num_predict", 0), _ROOM_TO_ANSWER)
        wanted = self._estimate(request) + room
        while True:
            while self._window < min(wanted, self._largest_window):
                self._window = min(self._window * 2, self._largest_window)
            window = self._window
            try:
                return await self.exchange(request, self.body(request))
            except ModelNotFound as error:
                self._largest_window = self._model_options.get("num_ctx", 0)  # look again once it is there
                error.args = (f"{error} Run `ollama pull {self.model}`.",)
                raise
            except ContextOverflow:
                if window >= self._largest_window:
                    raise
                wanted = window + 1

    async def _look_up_windows(self, headers: Mapping[str, str]) -> None:
        question = encode({"model": self.model})
        try:
            async with aclosing(self._stream("/api/show", question, headers)) as chunks:
                shown = from_json(b"".join([chunk async for chunk in chunks]))
        except (ProviderError, ValueError) as error:
            if getattr(error, "transient", False):
                raise
            shown = {}  # a gateway may pass on only the chat, which will report any real fault
        facts = shown.get("model_info") or {}
        chosen = re.search(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE)
        start = int(chosen[1]) if chosen else _SMALLEST_WINDOW
        self._largest_window = facts.get(f"{facts.get('general.architecture')}.context_length") or 2**17
        self._window = min(max(start, 1), self._largest_window)

    def _estimate(self, request: Request) -> int:
        tools = sum(len(self.once(_tool, spec)) for spec in request.head_tools)
        messages = sum(message.cached(self.name, self._message)[1] for message in request.messages)
        return (len(request.system) + tools) // 3 + messages

    def body(self, request: Request) -> bytes:
        # Left to itself, Ollama drops the oldest messages of a long prompt and says nothing.
        fields = {"model": self.model, "stream": True, "truncate": False, "shift": False, **self.settings}
        fields["options"] = {**self._model_options, "num_ctx": self._window}
        system = request.system
        if request.output_schema:  # the server enforces it, but doesn't show it to the model
            fields["format"] = request.output_schema
            system = asking_for(system, request.output_schema)
        tools = [
            *map(encode, fields.pop("tools", ())),
            *(self.once(_tool, spec) for spec in request.head_tools),
        ]
        messages = [encode({"role": "system", "content": system})] if system.strip() else []
        messages += [message.cached(self.name, self._message)[0] for message in request.messages]
        return body_of(fields, tools=tools, messages=messages)

    def _message(self, message: Message) -> tuple[bytes, int]:
        """The message, and a generous guess at its tokens."""
        spelled: dict[str, Any] = {"role": message.role}
        images = []
        if message.role == "assistant":
            spelled["content"] = message.text
            for item, _ in in_order(message, self.name):
                if isinstance(item, ToolCall):
                    function = {"name": item.name, "arguments": arguments_of(item)}
                    spelled.setdefault("tool_calls", []).append({"id": item.id, "function": function})
                elif not isinstance(item, str):
                    spelled.update(item)
        else:
            texts = []
            for part in parts_of(message):
                if isinstance(part, Image) and part.data:
                    images.append(base64_of(part))
                else:
                    cure = "It takes text, text files, and images as bytes."
                    texts.append(part if isinstance(part, str) else unsendable(part, message, cure))
            spelled["content"] = "\n".join(texts)
        if message.role == "tool":
            spelled |= {"tool_name": message.name, "tool_call_id": message.call_id}
        text_only = encode(spelled)
        tokens = len(text_only) // 3 + len(images) * _IMAGE_TOKENS
        return encode({**spelled, "images": images}) if images else text_only, tokens

    def post(self, body: bytes, headers: Mapping[str, str]) -> AsyncGenerator[bytes, None]:
        return self._stream(self.path, body, headers)

    async def _stream(
        self, path: str, body: bytes, headers: Mapping[str, str]
    ) -> AsyncGenerator[bytes, None]:
        http = _http_of(await self.client())
        import httpx

        answering, timeout = False, self.options.get("timeout", httpx.USE_CLIENT_DEFAULT)
        try:
            async with http.stream("POST", path, content=body, headers=headers, timeout=timeout) as response:
                if response.is_error:
                    await response.aread()
                    raise error_for(_parsed(response.text), response.status_code, response.headers)
                answering = True
                async for chunk in response.aiter_bytes():
                    yield chunk
        except httpx.HTTPError as error:
            raise transport_error(error, answering=answering) from error


def _http_of(client: Any) -> httpx.AsyncClient:
    """The HTTP client inside the SDK's. It is private, so the extra names the versions known to have it.

    The SDK has no public raw call, and its `chat` can't send `truncate` and strips nested types from schemas.
    """
    import httpx

    http = getattr(client, "_client", None)
    if not isinstance(http, httpx.AsyncClient):
        raise InvalidUsage("Ollama needs an ollama.AsyncClient, of a version that its extra allows.")
    return http


def _parsed(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return text


def _tool(spec: ToolSpec) -> bytes:
    schema = schemas.inlined(schemas.as_object(spec.parameters))[0]  # the server drops references
    function = {"name": spec.name, "description": spec.description, "parameters": schema}
    return encode({"type": "function", "function": function})
