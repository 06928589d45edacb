"""A model call inside hooks, which may change the request, the model and the reply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from footprint import InvalidUsage, Scope, Usage
from footprint.effects import Effect
from footprint.frozen import freeze

from .context.prompt import Prompt
from .events import ModelReplaced, Token
from .messages import Entry, Message, ToolCall, ToolSpec, entry_of
from .middleware.hooks import Hook, ModelContext, onion
from .model_call import LiveStream, effect_for, send
from .models.protocol import Provider, Reply, Request
from .models.registry import provider_for
from .models.wrapper import capabilities_of, name_of
from .transcript import reply_entry


async def send_through(
    hooks: Sequence[Hook], scope: Scope, usual: Provider, request: Request, prompt: Prompt
) -> Entry:
    """The transcript entry of the reply that counts."""
    ctx = ModelContext(scope, request, usual)
    answers: list[Entry] = []

    async def proceed() -> Reply:
        provider, outgoing, amended = ctx.provider, request, None
        if "request" in vars(ctx):
            outgoing = replace(ctx.request)
        if provider is not usual:
            provider = provider_for(provider)
            outgoing = outgoing.rewritten(capabilities_of(provider))
        if outgoing is not request:
            amended = _amend(scope, request, outgoing)
        if answers:
            LiveStream(scope).reset()
        effect = effect_for(provider, amended, ctx.timeout)
        stand_in = "" if ctx.provider is usual else name_of(provider)
        entry = await send(scope, provider, outgoing, prompt, effect, ctx.screens, stand_in)
        answers.append(entry)
        return _reply_of(entry, effect)

    reply = await onion(hooks, ctx, proceed)
    if answers and (reply is None or _says(reply, answers[-1])):
        return answers[0] if len(answers) == 1 else _in_place_of_others(scope, answers[-1])
    if not isinstance(reply, Reply | str):
        raise InvalidUsage(
            f"A model hook returns the Reply of next(), another Reply or text, not {reply!r:.80}."
        )
    entry = next((entry for entry in answers if _says(reply, entry)), None) or reply_entry(
        Reply(reply) if isinstance(reply, str) else replace(reply, native=None),
        prompt.call_ids,
        scope.frame.scrub,
    )
    stream = LiveStream(scope)  # whoever watches must end up with the text that counts
    if answers:
        stream.reset()
    if entry["content"]:
        stream.publish(Token(text=entry["content"]))
    return _in_place_of_others(scope, entry)


def _in_place_of_others(scope: Scope, entry: Entry) -> Entry:
    scope.note(ModelReplaced.type, freeze({"text": entry["content"], "calls": entry.get("calls", ())}))
    return entry


def _reply_of(entry: Entry, effect: Effect) -> Reply:
    get = entry.get
    calls = [ToolCall(call["name"], call["args"], call["id"]) for call in get("calls", ())]
    usage = Usage(*effect.usage or ())
    return Reply(entry["content"], calls, usage, get("stop", "end"), get("native"), get("model", ""))


def _says(reply: Any, entry: Entry) -> bool:
    """Whether a hook's reply is still the recorded one, which it may have changed in place."""
    return (
        isinstance(reply, Reply)
        and reply.text == entry["content"]
        and reply.stop == entry.get("stop", "end")
        and [{"id": c.id, "name": c.name, "args": c.args} for c in reply.calls] == entry.get("calls", [])
    )


def _amend(scope: Scope, laid_out: Request, sent: Request) -> Mapping[str, Any] | None:
    """Redact what hooks changed in a request, and describe it so that the journal shows what went out."""
    scrub, changes = scope.frame.scrub, dict[str, Any]()
    if sent.system != laid_out.system:
        sent.system = changes["system"] = scrub(sent.system)
    if list(sent.tools) != list(laid_out.tools):
        changes["tools"] = [
            {"name": t.name, "description": scrub(t.description), "parameters": t.parameters}
            for t in sent.tools
        ]
        sent.tools = [ToolSpec(**spec) for spec in changes["tools"]]
        sent.declared, sent.deferred, sent.restricted = None, (), False
        sent.messages = [message for message in sent.messages if message.role != "tools"]
    if sent.messages != laid_out.messages:
        positions = {id(message): position for position, message in enumerate(laid_out.messages)}
        sent.messages = [m if id(m) in positions else _redacted(m, scope) for m in sent.messages]
        pieces: list[Any] = []  # ranges of the laid-out messages, and new entries
        for message in sent.messages:
            if (at := positions.get(id(message))) is None:
                pieces.append(entry_of(message))
            elif pieces and isinstance(pieces[-1], list) and pieces[-1][1] == at:
                pieces[-1][1] += 1
            else:
                pieces.append([at, at + 1])
        changes["messages"] = pieces
    amended: Mapping[str, Any] | None = freeze(changes) if changes else None
    return amended


def _redacted(message: Message, scope: Scope) -> Message:
    scrub, content = scope.frame.scrub, message.content
    parts: list[Any] = [scrub(part) if isinstance(part, str) else part for part in message.parts]
    calls = [replace(call, args=scrub(freeze(call.args))) for call in message.calls] or message.calls
    return replace(message, content=parts[0] if isinstance(content, str) else parts, calls=calls)
