"""Amazon Bedrock's Converse API. boto3 blocks, so each call is read in a thread."""

from __future__ import annotations

import asyncio
import base64
import json
import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

from agentfootprint.messages import Message, Part, ToolCall, ToolSpec
from agentfootprint.models.clients import LazyClient
from agentfootprint.models.errors import AuthenticationFailed, BadRequest, ProviderError
from agentfootprint.models.media import IMAGE_TYPES
from agentfootprint.models.protocol import HEAD, Reply, Request
from agentfootprint.models.schema_prompt import asking_for
from footprint.errors import InvalidUsage
from footprint.limits import Usage
from footprint.threads import off_loop

from . import claude, schemas
from .adapter import CONNECT_SECONDS, Adapter
from .failures import error_for, transport_error
from .reading import Draft, Slot
from .spelling import (
    GO_ON,
    NO_REPLY,
    NO_TOOL,
    arguments_of,
    encode,
    in_order,
    is_silent,
    json_text,
    legal_id,
    legal_name,
    native_of,
    parts_of,
    unsendable,
)

_OFFICE = "application/vnd.openxmlformats-officedocument"
_FORMATS = {
    **{media_type: ("image", media_type.removeprefix("image/")) for media_type in IMAGE_TYPES},
    "application/pdf": ("document", "pdf"),
    "application/msword": ("document", "doc"),
    "application/vnd.ms-excel": ("document", "xls"),
    f"{_OFFICE}.wordprocessingml.document": ("document", "docx"),
    f"{_OFFICE}.spreadsheetml.sheet": ("document", "xlsx"),
}
_SESSION_VARIABLES = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "profile_name": "AWS_PROFILE",
}
_ID = r"[a-zA-Z0-9_-]{1,64}"


class ConverseDraft(Draft):
    def read(self, event: Any) -> None:
        if change := event.get("contentBlockDelta"):
            self._extend(change["contentBlockIndex"], change["delta"])
        elif (start := event.get("contentBlockStart")) and (call := start["start"].get("toolUse")):
            self.slots[start["contentBlockIndex"]] = Slot("call", [], call["name"], call["toolUseId"])
        elif ending := event.get("messageStop"):
            self.stop = claude.stop_for(ending["stopReason"])
        elif usage := event.get("metadata", {}).get("usage"):
            read, written = usage.get("cacheReadInputTokens", 0), usage.get("cacheWriteInputTokens", 0)
            self.usage = Usage(usage["inputTokens"] + read + written, usage["outputTokens"], read, written)

    def _extend(self, index: int, delta: Mapping[str, Any]) -> None:
        if delta.get("text"):
            self.say(index, delta["text"])
        elif "toolUse" in delta:
            self.slots[index].pieces.append(delta["toolUse"]["input"])
        elif thought := delta.get("reasoningContent"):
            extras = self.slots.setdefault(index, Slot("block")).extras
            for name, piece in thought.items():
                piece = base64.b64encode(piece).decode() if isinstance(piece, bytes) else piece
                extras[name] = extras.get(name, "") + piece
            if thought.get("text"):
                self.think(thought["text"])


class Bedrock(Adapter):
    """`"bedrock/<model id>"`. Credentials, region and endpoint come from boto3's usual places."""

    prefix = extra = "bedrock"
    sdk = "boto3"
    vendor = "aws"
    api = "converse"
    key_variable = "your AWS credentials"
    own_fields = ("modelId", "messages", "system")

    def configure(self) -> None:
        if given := self.options.keys() & {"api_key", "headers"}:
            raise InvalidUsage(
                f"Bedrock takes no {min(given)}=. Use AWS's environment variables, or client=."
            )
        read, settings = os.environ.get, self.settings
        self._session = {name: read(variable) or None for name, variable in _SESSION_VARIABLES.items()}
        self._session["region_name"] = read("AWS_REGION") or read("AWS_DEFAULT_REGION")
        self.base_url = self.base_url or read("AWS_ENDPOINT_URL_BEDROCK_RUNTIME") or read("AWS_ENDPOINT_URL")
        self._client = LazyClient(self.options.get("client"))
        inference = settings["inferenceConfig"] = dict(settings.get("inferenceConfig", {}))
        if limit := self.options.get("max_tokens") or inference.get("maxTokens") or self.row.max_output:
            inference["maxTokens"] = limit
        self._tool_config = dict(settings.pop("toolConfig", {}))
        if self.row.family == "claude":
            native = settings["additionalModelRequestFields"] = dict(
                settings.get("additionalModelRequestFields", {})
            )
            if claude.fit_thinking(self, native) or not self.row.sampling:
                self.leave_out(inference, ("temperature", "topP"), "as it is set up")
                self.leave_out(native, ["top_k"], "as it is set up")
            forced = "auto" not in self._tool_config.get("toolChoice", ["auto"])
            if forced and not claude.may_force_tools(self, native):
                self.leave_out(self._tool_config, ["toolChoice"], "when it forces a call")
        long_lived = self.options.get("cache_ttl") == "1h" and self.row.family == "claude"
        self._marker = {"cachePoint": {"type": "default", **({"ttl": "1h"} if long_lived else {})}}

    def secrets(self) -> list[str | None]:
        return [value for name, value in self._session.items() if name.startswith("aws_")]

    async def send(self, request: Request) -> Reply:
        loop, arguments = asyncio.get_running_loop(), self._arguments(request)
        events: asyncio.Queue[Any] = asyncio.Queue()
        abandoned = threading.Event()

        def hand_over(event: Any) -> bool:
            if not abandoned.is_set():
                loop.call_soon_threadsafe(events.put_nowait, event)
            return not abandoned.is_set()

        draft = ConverseDraft(self.name, request.stream)
        call = asyncio.ensure_future(off_loop(self._call, arguments, hand_over))
        call.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while (event := await events.get()) is not None:
                draft.take(event)
            await call
        finally:
            abandoned.set()
            call.cancel()
        return draft.reply()

    def _call(self, arguments: Mapping[str, Any], hand_over: Callable[[Any], bool]) -> None:
        self.import_sdk()
        from botocore import exceptions
        from urllib3.exceptions import HTTPError

        answering = False
        try:
            with closing(self._client.get(self._connect).converse_stream(**arguments)["stream"]) as stream:
                answering = True
                for event in stream:
                    if not hand_over(event):
                        return
        except exceptions.ClientError as error:
            detail, http = error.response.get("Error", {}), error.response.get("ResponseMetadata", {})
            said = {"message": detail.get("Message"), "type": detail.get("Code")}
            raise error_for(
                said, None if answering else http.get("HTTPStatusCode"), http.get("HTTPHeaders")
            ) from error
        except (exceptions.ConnectionError, exceptions.HTTPClientError, HTTPError) as error:
            raise transport_error(error, answering=answering) from error
        except exceptions.ParamValidationError as error:
            raise BadRequest(str(error)) from error
        except exceptions.NoRegionError as error:
            raise ProviderError("there is no region. Set AWS_REGION.") from error
        except exceptions.BotoCoreError as error:
            raise AuthenticationFailed(f"{error}.") from error

    def _connect(self) -> Any:
        from botocore.config import Config

        config = Config(
            retries={"total_max_attempts": 1},
            read_timeout=self.timeout,
            connect_timeout=CONNECT_SECONDS,
            max_pool_connections=100,
        )
        session = self.import_sdk().Session(**self._session)
        return session.client("bedrock-runtime", endpoint_url=self.base_url, config=config)

    async def aclose(self) -> None:
        self._client.close()

    def _arguments(self, request: Request) -> dict[str, Any]:
        arguments = {"modelId": self.model, **{name: value for name, value in self.settings.items() if value}}
        text, markers = request.system, request.markers
        if request.output_schema:
            if schema := self.once(claude.enforceable, request.output_schema):
                structure = {"jsonSchema": {"name": "output", "schema": json_text(schema)}}
                output = {"textFormat": {"type": "json_schema", "structure": structure}}
                arguments["outputConfig"] = {**arguments.get("outputConfig", {}), **output}
            else:
                text = asking_for(text, request.output_schema)
        tools = [
            *self._tool_config.get("tools", ()),
            *(self.once(_tool, spec) for spec in request.head_tools),
        ]
        if tools:
            arguments["toolConfig"] = {**self._tool_config, "tools": tools}
        elif any(message.calls for message in request.messages):
            arguments["toolConfig"] = {"tools": [_tool(NO_TOOL)]}  # such a history is refused without a list
        if text.strip():
            arguments["system"] = [_text(text), *([self._marker] if HEAD in markers else [])]
        elif tools and HEAD in markers and self.row.family == "claude":
            tools.append(self._marker)
        return {**arguments, "messages": self._turns(request, markers)}

    def _turns(self, request: Request, markers: list[int]) -> list[dict[str, Any]]:
        """Turns must alternate, and begin and end with the user."""
        turns: list[dict[str, Any]] = []

        def add(role: str, blocks: list[Any]) -> None:
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks

        for index, message in enumerate(request.messages):
            blocks = message.cached((self.name, index), partial(self._spelled, index))
            if not blocks:
                continue
            if message.role == "assistant" and not turns:
                add("user", [{"text": GO_ON}])
            elif message.role not in ("assistant", "tool") and self.row.results_alone and _in_results(turns):
                add("assistant", [{"text": NO_REPLY}])
            add("assistant" if message.role == "assistant" else "user", blocks)
            if index in markers:
                turns[-1]["content"].append(self._marker)
        if not turns or turns[-1]["role"] != "user":
            add("user", [{"text": GO_ON}])
        return turns

    def _spelled(self, index: int, message: Message) -> list[dict[str, Any]]:
        """A message's blocks. Its index goes into the names of its documents."""
        if message.role == "assistant":
            is_blank = is_silent(message) and not native_of(message, self.name)
            return [] if is_blank else self._assistant(message)
        blocks = [_block(part, message, f"{index}-{place}") for place, part in enumerate(parts_of(message))]
        if message.role == "tool":
            result = {"toolUseId": legal_id(message.call_id, _ID), "content": blocks}
            has_status = message.is_error and re.search("claude|nova", self.model)
            return [{"toolResult": {**result, "status": "error"} if has_status else result}]
        # A document needs text beside it, and most kinds can't be followed by a marker.
        return [*blocks, {"text": "(attached)"}] if "document" in blocks[-1] else blocks

    def _assistant(self, message: Message) -> list[dict[str, Any]]:
        blocks: list[dict[str, Any]] = []
        for item, _ in in_order(message, self.name):
            if isinstance(item, str):
                blocks.append(_text(item))
            elif isinstance(item, ToolCall):
                call = {"toolUseId": legal_id(item.id, _ID), "name": legal_name(item.name)}
                blocks.append({"toolUse": {**call, "input": _sendable(arguments_of(item))}})
            elif "redactedContent" in item:
                blocks.append(
                    {"reasoningContent": {"redactedContent": base64.b64decode(item["redactedContent"])}}
                )
            elif "signature" in item:  # models that don't sign their reasoning refuse it back
                blocks.append({"reasoningContent": {"reasoningText": {"text": "", **item}}})
        return blocks if blocks and "reasoningContent" not in blocks[-1] else [*blocks, {"text": NO_REPLY}]


def _in_results(turns: list[dict[str, Any]]) -> bool:
    return bool(turns) and any("toolResult" in block for block in turns[-1]["content"])


def _sendable(value: Any) -> Any:
    """Without the lone surrogates that boto3 would pass on."""
    return json.loads(encode(value))


def _text(text: str) -> dict[str, Any]:
    return {"text": _sendable(text)}


def _tool(spec: ToolSpec) -> dict[str, Any]:
    described = {"name": spec.name, "description": spec.description.strip() or spec.name}
    return {"toolSpec": _sendable({**described, "inputSchema": {"json": schemas.as_object(spec.parameters)}})}


def _block(part: Part, message: Message, place: str) -> dict[str, Any]:
    if isinstance(part, str):
        return _text(part)
    if part.media_type not in _FORMATS or (part.url and not part.url.startswith("s3://")):
        cure = "Pass bytes or an s3:// URL, with the media type of an image, a PDF or an Office document."
        return _text(unsendable(part, message, cure))
    kind, format = _FORMATS[part.media_type]
    block = {
        "format": format,
        "source": {"s3Location": {"uri": part.url}} if part.url else {"bytes": part.data},
    }
    # Each document in a request needs a name of its own, in a small alphabet.
    name = " ".join([*re.findall(r"[a-zA-Z0-9]+", (part.name or "document")[:100]), f"({place})"])
    return {kind: {**block, "name": name} if kind == "document" else block}
