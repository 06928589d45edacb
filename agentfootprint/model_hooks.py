"""A model call inside hooks, which may change the request, the model and the reply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from footprint import InvalidUsage, Scope, Usage
from footprint.effects import Effect
from footprint.frozen import freeze

from .amendments import bound_to, describe_changes, drop_unbound_reasoning, edits_in
from .context.prompt import Prompt
from .events import ModelReplaced, Token
from .messages import Entry, ToolCall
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
            amended = describe_changes(scope, request, outgoing)
        if (edits := edits_in(request, amended)) or prompt.has_edited_reasoning:
            drop_unbound_reasoning(outgoing := replace(outgoing), edits)
        if answers:
            LiveStream(scope).reset()
        effect = effect_for(provider, amended, ctx.timeout)
        stand_in = "" if ctx.provider is usual else name_of(provider)
        entry = await send(scope, provider, outgoing, prompt, effect, ctx.screens, stand_in)
        answers.append(bound_to(entry, edits) if outgoing.capabilities.bound_reasoning else entry)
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
