"""One call to a server's tool: its questions become pauses, and its result becomes content."""

from __future__ import annotations

import asyncio
import json
from base64 import b64decode
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from mcp import types
from referencing import Registry

from footprint import OutcomeUnknown, Scope
from footprint.asking import pause
from footprint.codec import digest
from footprint.frozen import thaw

from ...context.context import Context
from ...messages import File, Image, Part
from ...models.media import IMAGE_TYPES
from ...tools import ToolError
from ...transcript import text_of
from .connection import CallLost, Link, Round
from .home import at_home

MAX_ROUNDS = 20


async def call_tool(link: Link, name: str, safe: bool, ctx: Context[Any], args: dict[str, Any]) -> Any:
    """After a pause this starts again from its top, and takes the rounds so far from the journal."""
    asked: Round = {}
    answers: dict[str, types.ElicitResult] = {}
    spare: dict[str, types.ElicitResult] = {}  # answers that a lost call never got, by question
    for number in range(MAX_ROUNDS):
        step = f"elicitation_{number}"
        outcome: types.CallToolResult | Round = {}
        lost = False
        if not _is_recorded(ctx.state, step):
            try:
                outcome = await at_home(link.call(name, args, asked, answers))
            except CallLost:  # an empty round: whatever follows it makes the call afresh
                lost = True
        if isinstance(outcome, types.CallToolResult):
            return content_of(outcome)
        before, asked = asked, await _recorded(ctx, step, outcome)
        if lost and not safe:
            raise OutcomeUnknown(f"The call to {name} ended while it waited for an answer.")
        if not asked:
            spare = {digest(before["questions"][key]): answer for key, answer in answers.items()}
        elif not asked["questions"]:
            await asyncio.sleep(0.25)  # the server only asks to be called again
        answers = {}
        for key, question in asked.get("questions", {}).items():
            known = spare.pop(digest(question), None)
            answers[key] = known or await _ask(ctx.state, question)
    raise ToolError(f"The tool asked for more input {MAX_ROUNDS} times, and was given up.")


def _is_recorded(scope: Scope, step: str) -> bool:
    past = scope.frame.run.past.effects.get(f"{scope.path}/{step}")
    return bool(past and past.finish)


async def _recorded(ctx: Context[Any], step: str, outcome: Round) -> Round:
    async def elicitation() -> Any:
        return outcome

    recorded: Round = thaw(await ctx.once(step, elicitation, read_only=True))
    return recorded


async def _ask(scope: Scope, question: dict[str, Any]) -> types.ElicitResult:
    # With a registry of its own, the validator fetches no schema that a server refers to.
    validator = Draft202012Validator(question["schema"], registry=Registry())

    def accept(_: str, value: Any) -> types.ElicitResult:
        if value is None:
            return types.ElicitResult(action="decline")
        if fault := best_match(validator.iter_errors(content := thaw(value))):
            raise ValueError(f"{fault.message}. Give an object that fits the schema, or None to decline.")
        return types.ElicitResult(action="accept", content=content)

    detail = {"question": question["message"], "schema": question["schema"]}
    answer: types.ElicitResult = await pause(
        scope, scope.address(f"?question:{digest(question)}"), "question", detail, accept
    )
    return answer


def content_of(result: types.CallToolResult) -> str | list[Part]:
    parts = [_part(block) for block in result.content]
    structured = result.structured_content
    if structured is not None and not any(_says(part, structured) for part in parts):
        parts.append(text_of(structured))
    text = "\n".join(part if isinstance(part, str) else f"[{part.media_type}]" for part in parts)
    if result.is_error:
        raise ToolError(text)
    return text if all(isinstance(part, str) for part in parts) else parts


def _says(part: Part, structured: Any) -> bool:
    """Servers usually repeat structured content as text, and the model needn't read it twice."""
    if not isinstance(part, str):
        return False
    try:
        return structured == {"result": part} or structured in ((said := json.loads(part)), {"result": said})
    except (ValueError, RecursionError):
        return False


def _part(block: types.ContentBlock) -> Part:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}]({block.uri}) {block.description or ''}".rstrip()
    if not isinstance(block, types.EmbeddedResource):
        return _media(block.data, block.mime_type, None)
    if isinstance(resource := block.resource, types.TextResourceContents):
        return f"{resource.uri}:\n{resource.text}"
    return _media(resource.blob, resource.mime_type or "application/octet-stream", resource.uri)


def _media(encoded: str, media_type: str, name: str | None) -> Part:
    """What models can't take is described instead: once in a transcript, it would fail every request."""
    try:
        data = b64decode(encoded)
    except ValueError:
        return f"[{media_type} content that isn't valid base64]"
    if media_type in IMAGE_TYPES:
        return Image(data, media_type)
    if media_type == "application/pdf":
        return File(data, media_type, name=name)
    if media_type.startswith("text/"):
        return f"{name}:\n{data.decode(errors='replace')}"
    return f"[{len(data):,} bytes of {media_type}{f' at {name}' if name else ''}, which can't be shown]"
