"""The agent loop: a flowchart like any other."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from footprint import Flowchart, InvalidUsage, Scope
from footprint.frozen import freeze
from footprint.state import Growing
from footprint.threads import resolved

from . import keys
from .context.compaction.window import learn_window
from .context.context import Context
from .context.prompt import prompt_of
from .hearing import hear, left_unheard
from .messages import Entry
from .model_call import effect_for, send
from .model_hooks import send_through
from .models.errors import ContextOverflow
from .models.resilience import StandIn
from .output import Revise
from .spec import Working
from .tool_calls import run_calls

_TRY_AGAIN = {
    "length": "Your answer hit the token limit, and nothing in it was run. Give it again, more briefly.",
    "refusal": "That answer was withheld. Help in any way that you can.",
    "blocked": "That answer was withheld by a check on output. Give a different one.",
}


async def start(scope: Scope) -> None:
    _append(scope, [*await left_unheard(scope), *scope[keys.INPUT]])
    working = Working.of(scope)
    scope.observe(keys.CATALOG, working.spec.composer.catalog)
    if choose := getattr(working.chooser, "choose", None):
        scope.put((keys.ROUTE, "set", await resolved(choose(Context(scope)))))


async def compose(scope: Scope) -> None:
    """Decide afresh what the model should see, and say it as an addition to what it saw last."""
    working = Working.of(scope)
    iteration = scope.get(keys.ITERATION, 0) + 1
    if not scope.frame.run.replay and (
        limit := working.bounds.reached(iteration, scope.get(keys.REVISIONS, 0))
    ):
        await scope.stop(limit[0], frame=limit[1])
    scope.put((keys.ITERATION, "set", iteration))
    _append(scope, await hear(scope))
    layout = working.layout(scope)
    for compact in working.spec.compactors:
        if rewrite := await compact(Context(scope), prompt_of(scope), working):
            _append(scope, [{"role": "rewrite", **rewrite}])

    prompt = prompt_of(scope)
    wanted = await working.spec.composer.compose(scope, prompt, iteration)
    working.tools = wanted.head.tools
    settled = (wanted.head, layout.model, layout.capabilities)
    stale = prompt.settled != settled
    if not (stale or wanted.active or prompt.pinned or scope.get(keys.PASSING)):
        return
    if stale and (head := layout.rewrite(prompt, wanted.head)):
        _append(scope, [head])
        prompt = prompt_of(scope)
    tool_change = stale and layout.tool_change(prompt, wanted.head)
    lasting, passing = layout.context(prompt, wanted)
    data, tools = list(layout.data(prompt, wanted)), [tool_change] if tool_change else []
    tools_first = layout.capabilities.tool_additions == "result"
    _append(scope, [*tools, *data, *lasting] if tools_first else [*data, *tools, *lasting])
    if passing != scope.get(keys.PASSING, []):
        scope.put((keys.PASSING, "set", freeze(passing)))
    prompt_of(scope).settled = settled


async def call_model(scope: Scope) -> str:
    working, prompt = Working.of(scope), prompt_of(scope)
    layout, provider = working.layout(scope), working.provider
    if layout.model != prompt.head.get("model"):  # the run has come to another model since it composed
        provider = StandIn(provider)
    request = prompt.request(scope.get(keys.PASSING, ()), layout.capabilities, scope[keys.ITERATION])
    if working.spec.cache:
        request.cache = working.spec.cache
    try:
        if (hooks := working.hooks["model"]) or prompt.has_edited_reasoning:
            reply = await send_through(hooks, scope, provider, request, prompt)
        else:
            reply = await send(scope, provider, request, prompt, effect_for(provider))
    except ContextOverflow:
        if not learn_window(scope, working):
            raise
        return "too_long"
    scope.put((keys.TRANSCRIPT, "append", reply))
    return "tools" if "calls" in reply else "answer"


async def tools(scope: Scope) -> None:
    results, all_invalid = await run_calls(scope, Working.of(scope), _last_reply(scope)["calls"])
    _append(scope, results)
    _count_revision(scope, all_invalid)


def too_long(scope: Scope) -> None:
    """Go round again: the next compose knows the model's real window, and compacts to fit it."""


async def answer(scope: Scope) -> None:
    spec, reply = Working.of(scope).spec, _last_reply(scope)
    if stop := reply.get("stop"):
        await scope.stop(stop)
        return _append(scope, [{"role": "user", "content": _TRY_AGAIN[stop]}])
    try:
        output = spec.output.parse(reply["content"])
        for validate in spec.validators:
            if (changed := await validate(Context(scope), output)) is not None:
                output = _checked(changed, output, spec.output.schema is None)
    except Revise as revise:
        feedback = scope.frame.scrub(str(revise)) or "That answer wasn't accepted. Try again."
        scope.note("agent.revise", {"feedback": feedback})
        _append(scope, [{"role": "user", "content": feedback}])
        return _count_revision(scope, True)
    if news := await hear(scope, last_chance=True):
        return _append(scope, news)
    scope[keys.OUTPUT] = output


LOOP = (
    Flowchart.create("agent")
    .stage(start)
    .stage(compose)
    .decide(call_model, {"tools": tools, "answer": answer, "too_long": too_long})
    .loop_to("compose", when=lambda scope: keys.OUTPUT not in scope)
    .plan(output=keys.OUTPUT)
)


def _append(scope: Scope, entries: Iterable[Entry]) -> None:
    for entry in entries:
        scope.put((keys.TRANSCRIPT, "append", freeze(entry)))


def _last_reply(scope: Scope) -> Entry:
    reply: Entry = Growing.of(scope.held(keys.TRANSCRIPT)).last
    return reply


def _checked(changed: Any, output: Any, is_text: bool) -> Any:
    kind = str if is_text else bool
    if isinstance(changed, kind) != isinstance(output, kind):
        raise InvalidUsage(
            f"A validator raises Revise(feedback), and returns None or a new output, not {changed!r:.80}."
        )
    return changed


def _count_revision(scope: Scope, sent_back: bool) -> None:
    if (count := scope.get(keys.REVISIONS, 0)) or sent_back:
        scope.put((keys.REVISIONS, "set", count + 1 if sent_back else 0))
