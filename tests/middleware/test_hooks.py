"""The onion at each of its five levels: live, on resume, on recovery, in a fork and on replay."""

import asyncio
import operator
from dataclasses import dataclass, field, replace
from typing import Annotated

import pytest
from pydantic import BaseModel

from agentfootprint import (
    Agent,
    Diverged,
    Identity,
    Image,
    InvalidUsage,
    Message,
    Reducer,
    Reply,
    RunFailed,
    ToolError,
    Usage,
    mock,
    tool,
    tool_call,
)
from agentfootprint.testing import capture

WHO = Identity(tenant="acme", user="u1", conversation="c1")


class Onion:
    def __init__(self, log, label=""):
        for level in ("agent", "session", "turn", "model", "tool"):

            async def hook(ctx, next, name=label + level):
                log.append(f"+{name}")
                try:
                    return await next()
                finally:
                    log.append(f"-{name}")

            setattr(self, level, hook)


def paying(paid, *, approval=False, name="agent"):
    @tool(approval=approval)
    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    model = capture(mock([tool_call("pay", amount=5), "done"]))
    return model, Agent.create(model, name=name).tool(pay)


def approve(agent, result, **options):
    return agent.resume(result.run_id, {result.pauses[0].id: True}, **options)


async def streamed(handle):
    text = ""
    async for event in handle:
        if event.type == "stream.reset":
            text = ""
        elif event.type == "stream.token":
            text += event.text
    return text


async def test_the_five_levels_nest_in_order():
    log = []
    agent = paying([])[1].use(Onion(log)).build()
    async with agent:
        await agent.run("go", identity=WHO)
    assert (
        " ".join(log) == "+agent +session +turn +model -model +tool -tool +model -model -turn -session -agent"
    )


async def test_the_first_hook_added_is_outermost():
    log = []
    await Agent.create(mock("hi")).use(Onion(log, "a.")).use(Onion(log, "b.")).build().run("go")
    assert " ".join(log) == "+a.turn +b.turn +a.model +b.model -b.model -a.model -b.turn -a.turn"


async def test_an_open_session_runs_its_hooks_once_around_all_its_turns():
    log = []
    async with Agent.create(mock("hi")).use(Onion(log)).build().session(WHO) as chat:
        await chat.run("one")
        await chat.run("two")
    assert [line for line in log if "model" not in line] == ["+session", *["+turn", "-turn"] * 2, "-session"]


async def test_a_pause_unwinds_the_hooks_and_a_resume_enters_them_again():
    log, paid = [], []
    agent = paying(paid, approval=True)[1].use(Onion(log)).build()
    paused = await agent.run("go", identity=WHO)
    assert log[-4:] == ["+tool", "-tool", "-turn", "-session"] and not paid
    log.clear()
    done = await approve(agent, paused, identity=WHO)
    assert " ".join(log) == "+session +turn +tool -tool +model -model -turn -session"
    log.clear()
    await agent.replay(done.trace)
    assert " ".join(log) == "+turn +model -model +tool -tool +model -model -turn"
    assert paid == [5]


async def test_agent_hooks_see_the_error_of_the_block_and_cannot_swallow_it():
    seen = []

    async def hook(ctx, next):
        try:
            await next()
        except KeyError as error:
            seen.append(error)

    with pytest.raises(KeyError) as raised:
        async with Agent.create(mock("hi")).use(hook, level="agent").build():
            raise KeyError("x")
    assert seen == [raised.value]


async def test_an_agent_hook_that_hangs_in_setting_up_is_cancelled_with_its_caller():
    async def hook(ctx, next):
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01), Agent.create(mock("hi")).use(hook, level="agent").build():
            pass


@pytest.mark.parametrize("level", ["turn", "model", "tool"])
@pytest.mark.parametrize("side", ["before", "after"])
async def test_a_hooks_own_effect_happens_once_across_pauses_and_replay(level, side, tmp_path):
    sent, paid = [], []

    async def hook(ctx, next):
        async def own():
            await ctx.once("audit", sent.append, ctx.iteration)
            await ctx.ask(f"go on {side}?")

        if side == "before":
            await own()
        value = await next()
        if side == "after":
            await own()
        return value

    def build():
        return paying(paid, approval=True)[1].use(hook, level=level).store(tmp_path / "runs.db").build()

    result = await build().run("go")
    while result.status == "paused":
        pause = result.pauses[0]
        result = await build().resume(result.run_id, {pause.id: "yes" if pause.kind == "question" else True})
    assert (await build().replay(result.trace)).output == result.output == "done"
    assert paid == [5] and len(sent) == len(set(sent)) == (2 if level == "model" else 1)


async def test_a_turn_hook_changes_the_input_once_and_the_output():
    async def hook(ctx, next):
        ctx.message += "!"
        return (await next()).upper()

    model, builder = paying([], approval=True)
    agent = builder.use(hook).build()
    picture = Image(b"x", "image/png")
    result = await approve(agent, await agent.run(["go", picture]))
    assert [request.messages[0].content for request in model.requests] == [("go!", picture)] * 2
    assert result.output == (await agent.replay(result.trace)).output == "DONE"
    assert (await agent.fork(result.trace, at=2)).output == "DONE"
    assert model.requests[-1].messages[0].text == "go!"


async def test_a_turn_hook_can_answer_by_itself():
    model = capture(mock("hi"))
    agent = Agent.create(model).use(lambda ctx, next: "cached").build()
    result = await agent.run("go")
    assert result.output == (await agent.replay(result.trace)).output == "cached" and not model.requests


async def test_a_turn_hook_can_stand_in_for_a_failed_run():
    async def hook(ctx, next):
        try:
            return await next()
        except ZeroDivisionError:
            return "sorry"

    agent = Agent.create(mock(lambda request: 1 / 0)).use(hook).build()
    result = await agent.run("go")
    assert result.output == (await agent.replay(result.trace)).output == "sorry"


async def test_recovery_after_a_hook_failed_repeats_no_call():
    paid, broken = [], [True]

    async def hook(ctx, next):
        value = await next()
        if broken:
            raise RuntimeError("audit is down")
        return value

    for level in ("turn", "model", "tool"):
        paid.clear()
        broken[:] = [True]
        model, builder = paying(paid)
        agent = builder.use(hook, level=level).build()
        with pytest.raises(RunFailed, match="audit is down") as failed:
            await agent.run("go")
        broken.clear()
        assert (await agent.recover(failed.value.result.run_id)).output == "done"
        assert paid == [5] and len(model.requests) == 2


async def test_the_journal_shows_the_request_that_a_model_hook_really_sent():
    def adding(text):
        async def hook(ctx, next):
            ctx.request.system += text
            ctx.request.messages.append(Message("user", "ps"))
            ctx.request.tools.clear()
            return await next()

        return hook

    model, builder = paying([])
    result = await builder.system("Be").use(adding(" brief"), level="model").build().run("go")
    for sent, recorded in zip(model.requests, result.trace.requests(), strict=True):
        assert (sent.system, sent.messages[-1].text, sent.tools) == ("Be brief", "ps", [])
        assert (recorded.system, recorded.messages, recorded.tools) == (sent.system, sent.messages, [])
    assert [message.text for message in model.requests[1].messages].count("ps") == 1
    await paying([])[1].system("Be").use(adding(" brief"), level="model").build().replay(result.trace)
    with pytest.raises(Diverged, match="terse"):
        await paying([])[1].system("Be").use(adding(" terse"), level="model").build().replay(result.trace)


async def test_a_model_hook_falls_back_to_another_model_live_and_on_replay():
    spare = capture(mock("from the spare"))
    spare.name = "spare/one"

    async def hook(ctx, next):
        try:
            return await next()
        except ZeroDivisionError:
            ctx.provider = spare
            return await next()

    agent = Agent.create(mock(lambda request: 1 / 0)).use(hook, level="model").build()
    result = await agent.run("go")
    assert result.output == (await agent.replay(result.trace)).output == "from the spare"
    assert len(spare.requests) == 1 and result.trace.request(1).model == "spare/one"


async def test_a_model_hook_sees_the_usage_live_and_on_replay():
    seen = []

    async def hook(ctx, next):
        seen.append((await next()).usage)

    usage = Usage(7, 3, cost=0.5)
    agent = Agent.create(mock(Reply("hi", usage=usage))).use(hook, level="model").build()
    await agent.replay((await agent.run("go")).trace)
    assert seen == [usage, usage]


async def in_place(ctx, next):
    reply = await next()
    reply.text = "final"
    return reply


async def replaced(ctx, next):
    return replace(await next(), text="final")


async def asked_again(ctx, next):
    await next()
    ctx.provider = mock("final")
    return await next()


@pytest.mark.parametrize("hook", [in_place, replaced, asked_again, lambda ctx, next: "final"])
async def test_the_stream_ends_up_with_the_reply_that_a_model_hook_chose(hook):
    handle = Agent.create(mock("a draft")).use(hook, level="model").build().run("go")
    assert await streamed(handle) == handle.result.output == handle.result.messages[-1].text == "final"


async def test_a_tool_hook_changes_the_arguments_that_are_approved_and_the_result():
    async def hook(ctx, next):
        ctx.args["amount"] *= 2
        return await next() + "!"

    paid = []
    model, builder = paying(paid, approval=True)
    agent = builder.use(hook, level="tool").build()
    paused = await agent.run("go")
    assert paused.pauses[0].args == {"amount": 10}
    await agent.replay((await approve(agent, paused)).trace)
    assert paid == [10] and model.requests[1].messages[-1].text == "paid 10!"


async def test_a_tool_hook_can_refuse_answer_or_try_again():
    async def refuse(ctx, next):
        raise ToolError("not today")

    async def twice(ctx, next):
        return [await next(), await next()]

    for hook, told, payments in [
        (refuse, "not today", []),
        (lambda ctx, next: {"cached": True}, '{"cached":true}', []),
        (twice, '["paid 5","paid 5"]', [5, 5]),
    ]:
        paid = []
        model, builder = paying(paid)
        agent = builder.use(hook, level="tool").build()
        await agent.replay((await agent.run("go")).trace)
        assert (model.requests[1].messages[-1].text, paid) == (told, payments)


async def test_an_objects_state_has_defaults_and_reducers_and_survives_a_pause():
    class Meter:
        @dataclass
        class state:
            turns: int = 0
            largest: Annotated[int, Reducer(max)] = 0
            seen: Annotated[list[int], Reducer(operator.add)] = field(default_factory=list)

        async def turn(self, ctx, next):
            ctx.state["turns"] += 1
            return await next()

        async def tool(self, ctx, next):
            ctx.state.add("largest", ctx.args["amount"])
            ctx.state.add("seen", [ctx.args["amount"]])
            return await next()

    def pay(amount: int) -> None: ...

    calls = [tool_call("pay", amount=amount) for amount in (3, 9, 4)]
    agent = (
        Agent.create(mock([calls, "done"]))
        .tool(pay, approval=lambda amount: amount == 9)
        .use(Meter())
        .build()
    )
    result = await approve(agent, await agent.run("go", identity=WHO), identity=WHO)
    assert result.state == {"turns": 1, "largest": 9, "seen": [3, 9, 4]}
    await agent.replay(result.trace)
    result = await approve(agent, await agent.run("again", identity=WHO), identity=WHO)
    assert result.state == {"turns": 2, "largest": 9, "seen": [3, 9, 4] * 2}


async def test_a_sub_agents_hooks_run_in_its_callers_journal():
    log, paid = [], []
    inner = paying(paid, approval=True, name="clerk")[1].use(Onion(log)).build()
    outer = Agent.create(mock([tool_call("clerk", input="go"), "all done"])).tool(inner.as_tool()).build()
    result = await approve(outer, await outer.run("go", identity=WHO), identity=WHO)
    assert log.count("+turn") == 2 and "+session" not in log
    assert (await outer.replay(result.trace)).output == "all done" and paid == [5]


async def test_a_turn_hook_returns_a_typed_output():
    class Answer(BaseModel):
        n: int

    async def hook(ctx, next):
        return Answer(n=(await next()).n + 1)

    agent = Agent.create(mock('{"n": 1}'), output_type=Answer).use(hook).build()
    assert (await agent.replay((await agent.run("go")).trace)).output == Answer(n=2)


async def test_pass_through_hooks_add_nothing_to_the_journal():
    plain, hooked = [
        await builder.build().run("go") for builder in (paying([])[1], paying([])[1].use(Onion([])))
    ]
    assert [r.path for r in plain.trace.records] == [r.path for r in hooked.trace.records]


@pytest.mark.parametrize(
    ("given", "level", "message"),
    [
        (Onion, None, "takes"),
        (3, None, "takes"),
        (lambda ctx: None, None, r"takes \(ctx, next\)"),
        (lambda ctx, next: next(), "step", "must be one of"),
        (Onion([]), "tool", "plain function"),
    ],
)
def test_what_cannot_be_a_hook_is_refused(given, level, message):
    with pytest.raises(InvalidUsage, match=message):
        Agent.create(mock("hi")).use(given, level=level)


@pytest.mark.parametrize("level", ["session", "turn", "model"])
async def test_a_hook_that_forgets_next_is_an_error(level):
    with pytest.raises(RunFailed, match=r"next\(\)"):
        await (
            Agent.create(mock("hi")).use(lambda ctx, next: None, level=level).build().run("go", identity=WHO)
        )


async def test_a_hooks_own_step_is_never_taken_for_the_models_reply():
    async def audit(ctx, next):
        reply = await next()
        await ctx.once("model_audit", lambda: "ok", read_only=True)
        return reply

    result = await Agent.create(mock("Hello.")).use(audit, level="model").build().run("Hi")
    assert result.trace.request(1).reply.text == "Hello."
