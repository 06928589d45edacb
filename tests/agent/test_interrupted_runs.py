"""Runs that are cancelled, fail or move, and what their conversations, replays and forks make of that."""

import asyncio
import json
import operator
import signal
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

import pytest
from pydantic import BaseModel

from agentfootprint import (
    Agent,
    Approve,
    Conflict,
    Context,
    Deny,
    Diverged,
    Flowchart,
    Identity,
    Image,
    InMemoryStore,
    InvalidAnswer,
    InvalidUsage,
    Parallel,
    Reducer,
    RunFailed,
    mock,
    tool,
    tool_call,
)
from agentfootprint.middleware import Blocked, check_input, check_output, pii, rate_limit
from agentfootprint.models.errors import AuthenticationFailed, BadRequest
from agentfootprint.stores import care
from tests.support import standins

CHAT = Identity("acme", "u7", "c1")


@tool(approval=True)
def gated() -> str:
    return "ok"


def first_turn(*calls):
    return mock(lambda request: list(calls) if len(request.messages) == 1 else "Done.")


async def cancelled_then_next_turn(agent):
    paused = await agent.run("One", identity=CHAT)
    await agent.cancel(paused.run_id, identity=CHAT)
    return await agent.run("Two", identity=CHAT)


async def test_recovering_after_a_denied_doubt_does_not_act_again():
    paid = []

    async def pay():
        paid.append(1)
        await asyncio.sleep(5 if len(paid) == 1 else 0)

    async def stage(scope):
        await scope.once("pay", pay, timeout=0.01)

    chart = Flowchart.create().stage(stage).build()
    paused = await chart.run({})
    with pytest.raises(RunFailed):
        await chart.resume(paused.run_id, {paused.pauses[0].id: Deny("It may have gone through.")})
    with pytest.raises(RunFailed, match="may have gone through"):
        await chart.recover(paused.run_id)
    assert paid == [1]


async def test_a_result_that_a_hook_masked_stays_masked_after_a_cancel():
    def record() -> str:
        return "SSN 123"

    async def mask(ctx, next):
        return (await next()).replace("123", "***")

    builder = Agent.create(first_turn(tool_call("record"), tool_call("gated"))).tool(record).tool(gated)
    result = await cancelled_then_next_turn(builder.use(mask, level="tool").build())
    assert result.trace.request(1).messages[2].text == "SSN ***"


async def test_the_model_hears_of_edited_arguments_after_a_cancel():
    @tool(approval=True)
    def refund(amount: int) -> str:
        return "Refunded."

    model = first_turn(tool_call("refund", amount=900), tool_call("gated"))
    agent = Agent.create(model).tool(refund).tool(gated).build()
    paused = await agent.run("One", identity=CHAT)
    await agent.resume(paused.run_id, {paused.pauses[0].id: Approve(args={"amount": 5})}, identity=CHAT)
    await agent.cancel(paused.run_id, identity=CHAT)
    assert "5" in (await agent.run("Two", identity=CHAT)).messages[2].text


async def test_a_sub_agent_that_finished_keeps_its_result_after_a_cancel():
    clerk = Agent.create(mock("Booked."), name="clerk").build()
    model = first_turn(tool_call("clerk", input="Book"), tool_call("gated"))
    result = await cancelled_then_next_turn(Agent.create(model).tool(clerk.as_tool()).tool(gated).build())
    assert result.messages[2].text == "Booked."


async def test_the_writes_of_a_call_whose_result_is_kept_are_kept_after_a_cancel():
    def pay(ctx: Context) -> str:
        ctx.state.add("paid", 5)
        return "Paid."

    agent = Agent.create(first_turn(tool_call("pay"), tool_call("gated"))).tool(pay).tool(gated).build()
    result = await cancelled_then_next_turn(agent)
    assert (result.messages[2].text, result.state) == ("Paid.", {"paid": 5})


async def test_a_conversation_goes_on_after_the_run_that_made_a_value_is_deleted():
    class Cart(BaseModel):
        owner: str
        items: list[str] = []

    class State(BaseModel):
        cart: Cart | None = None

    def add(ctx: Context) -> str:
        cart = ctx.state["cart"] or Cart(owner="ann")
        cart.items.append("tea")
        ctx.state["cart"] = cart
        return "Added."

    agent = Agent.create(mock([tool_call("add"), "Done."]), state=State).tool(add).store(InMemoryStore())
    agent = agent.build()
    await agent.run("Hello", identity=CHAT, model=mock("Hi."))
    for run_id in ("one", "two"):
        await agent.run("Tea", identity=CHAT, run_id=run_id)
    await care.delete_run(agent, "one", identity=CHAT)
    assert (await agent.run("Tea", identity=CHAT)).status == "done"


async def test_recovering_on_another_model_lays_the_prompt_out_for_it(monkeypatch):
    pytest.importorskip("anthropic")
    with standins.Anthropic([standins.HttpError(400), "Done."]) as service:
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)

        def build(model):
            return (
                Agent.create(model).instruction("x", "Be brief.", when=lambda ctx: True).store(store).build()
            )

        store = InMemoryStore()
        async with build("anthropic/claude-opus-5-6") as old, build("anthropic/claude-sonnet-4-5") as new:
            with pytest.raises(RunFailed):
                await old.run("Hi", run_id="r")
            assert (await new.recover("r")).output == "Done."
    assert not service.refusals


async def test_a_run_replays_in_which_a_failure_cut_a_branch_short():
    async def slow(request):
        await asyncio.sleep(5)

    async def down(request):
        await asyncio.sleep(0.02)
        raise OSError("down")

    both = Parallel.create().branch(Agent.create(mock(slow)).build()).branch(Agent.create(mock(down)).build())
    agent = (
        Agent.create(mock([tool_call("parallel", input="x"), "Sorry."])).tool(both.build().as_tool()).build()
    )
    assert (await agent.replay((await agent.run("Go")).trace)).output == "Sorry."


async def test_a_run_replays_that_called_an_unknown_tool_after_a_pause():
    def inner() -> str:
        return "x"

    script = [tool_call("read_skill", name="s"), [tool_call("nope"), tool_call("gated")], "Done."]
    agent = (
        Agent.create(mock(script)).tool(gated).skill("s", description="d", body="b", tools=[inner]).build()
    )
    paused = await agent.run("Go")
    result = await agent.resume(paused.run_id, {paused.pauses[0].id: True})
    assert (await agent.replay(result.trace)).output == "Done."


async def test_a_message_is_heard_after_a_checkpoint_moved_the_run():
    def build():
        return Agent.create(mock([tool_call("gated"), tool_call("gated"), "Done."])).tool(gated).build()

    first, second = build(), build()
    run = await first.run("Go")
    await first.send(run.run_id, "one")
    run = await first.resume(run.run_id, {run.pauses[0].id: True})
    run = await second.resume(run.checkpoint(), {})
    await second.send(run.run_id, "two")
    run = await second.resume(run.run_id, {run.pauses[0].id: True})
    assert "two" in [message.text for message in run.messages]


async def test_a_message_to_a_run_that_then_fails_reaches_the_next_turn():
    async def reply(request):
        if len(request.messages) == 1:
            await agent.send("r", "Don't ship it!", identity=CHAT)
            raise OSError("down")
        return "Done."

    agent = Agent.create(mock(reply)).build()
    with pytest.raises(RunFailed):
        await agent.run("Ship it", identity=CHAT, run_id="r")
    result = await agent.run("Well?", identity=CHAT)
    assert [m.text for m in result.trace.request(1).messages] == ["Ship it", "Don't ship it!", "Well?"]
    assert (await agent.replay(result.trace)).output == "Done."
    assert len((await agent.run("Thanks", identity=CHAT)).messages) == 6


async def test_results_are_not_swapped_between_effects_whose_arguments_redact_alike():
    seen = []

    def balance(email):
        seen.append(email)
        return email[0]

    async def stage(scope):
        async def one(email, late):
            await asyncio.sleep(0.02 * late)
            return await scope.once("balance", balance, email)

        scope["out"] = await asyncio.gather(one("a@x.com", not seen), one("b@x.com", bool(seen)))
        await scope.ask("Go on?")

    chart = Flowchart.create().stage(stage).redact(pii()).build("out")
    with pytest.raises(InvalidUsage, match="could swap"):
        await chart.run({})
    assert seen == ["b@x.com"]


async def test_redaction_keeps_every_entry_of_a_dict_whose_keys_redact_alike():
    def debts() -> dict:
        return {"a@x.com": 1, "b@x.com": 2}

    agent = Agent.create(mock([tool_call("debts"), "Done."])).tool(debts).redact(pii()).build()
    assert list(json.loads((await agent.run("Go")).messages[2].text).values()) == [1, 2]


async def test_an_input_key_that_starts_with_an_at_sign_is_redacted():
    chart = Flowchart.create().stage(lambda scope: None).redact(pii()).build()
    assert "a@x.com" not in json.dumps((await chart.run({"@id": "mailto:a@x.com"})).checkpoint())


async def test_an_approval_waits_for_an_invalid_answer_whose_tool_is_slow_to_ask():
    paid = []

    @tool(approval=True)
    async def pay() -> str:
        paid.append(1)
        return "ok"

    async def count(ctx: Context) -> int:
        await asyncio.sleep(0.05)
        return await ctx.ask("How many?", int)

    agent = (
        Agent.create(mock([[tool_call("pay"), tool_call("count")], "Done."])).tool(pay).tool(count).build()
    )
    paused = await agent.run("Go")
    with pytest.raises(InvalidAnswer):
        await agent.resume(paused.run_id, {paused.pauses[0].id: True, paused.pauses[1].id: "many"})
    assert not paid


async def test_a_fork_is_reached_by_the_identity_that_started_it():
    agent = Agent.create(mock("Done.")).tool(gated).build()
    parent = await agent.run("Go", identity=CHAT)
    fork = await agent.fork(parent.trace, identity=CHAT, model=mock([tool_call("gated"), "Done."]))
    assert (await agent.resume(fork.run_id, {fork.pauses[0].id: True}, identity=CHAT)).status == "done"


async def test_a_function_that_returns_self_has_its_class_as_its_type():
    class Cat(BaseModel):
        name: str

    async def stage(scope):
        scope["name"] = (await scope.once("parse", Cat.model_validate_json, '{"name": "Tom"}')).name

    assert (await Flowchart.create().stage(stage).build("name").run({})).output == "Tom"


async def test_a_fork_adds_nothing_to_its_conversation_and_is_deleted_with_it():
    store = InMemoryStore()
    agent = Agent.create(mock("Done.")).tool(gated).store(store).build()
    parent = await agent.run("Go", identity=CHAT)
    fork = await agent.fork(parent.trace, model=mock([tool_call("gated"), "Forked."]))
    await agent.resume(fork.run_id, {fork.pauses[0].id: True}, identity=fork.identity)
    assert [m.text for m in (await agent.run("More", identity=CHAT)).messages] == [
        "Go",
        "Done.",
        "More",
        "Done.",
    ]
    assert await care.delete_conversation(agent, CHAT) == 3
    assert await store.find() == []


async def test_a_result_that_a_hook_had_yet_to_pass_on_is_withheld_from_the_next_turn():
    def record() -> str:
        return "SSN 123"

    async def review(ctx, next):
        result = await next()
        return result if await ctx.ask("May the model see it?", bool) else "Withheld."

    agent = Agent.create(first_turn(tool_call("record"))).tool(record).use(review, level="tool").build()
    told = (await cancelled_then_next_turn(agent)).trace.request(1).messages[2].text
    assert "ran" in told and "123" not in told


async def test_a_replay_that_waits_for_ever_where_the_recording_was_cut_short_diverges():
    def chart(patience):
        async def stage(scope):
            waiting = asyncio.ensure_future(scope.once("wait", asyncio.sleep, 5, read_only=True))
            await asyncio.wait([waiting], timeout=patience)
            waiting.cancel()

        return Flowchart.create().stage(stage).build()

    with pytest.raises(Diverged, match="'wait'"):
        await chart(None).replay((await chart(0.01).run()).trace)


async def test_a_providers_error_keeps_its_type_under_redaction():
    class Refusing:
        async def complete(self, request):
            raise AuthenticationFailed("Bad key.", status=401)

    with pytest.raises(RunFailed) as caught:
        await Agent.create(Refusing()).redact(lambda text: text.replace("x1", "*")).build().run("Hi")
    assert isinstance(caught.value.__cause__, AuthenticationFailed) and caught.value.__cause__.status == 401


async def test_the_story_of_an_unfinished_run_tells_of_the_call_that_is_under_way():
    @tool(approval=True)
    async def refund() -> str:
        stories.append((await agent.get("r")).trace.narrative())
        return "Refunded."

    stories, agent = [], Agent.create(mock([tool_call("refund"), "Done."])).tool(refund).build()
    paused = await agent.run("Go.", run_id="r")
    await agent.resume("r", {paused.pauses[0].id: True})
    assert stories[0].splitlines()[-3:-1] == ["The run was paused", "refund() began, and hasn't ended"]


def texts(result):
    return [message.text for message in result.messages]


async def leave_a_message(agent):
    paused = await agent.run("Ship", identity=CHAT)
    await agent.send(paused.run_id, "New address", identity=CHAT)
    await agent.cancel(paused.run_id, identity=CHAT)


def test_a_run_sync_that_a_signal_ended_does_not_act_during_the_next_one():
    paid = []

    async def pay() -> str:
        paid.append(1)
        return "ok"

    async def slow(request):
        await asyncio.sleep(0.4)
        return tool_call("pay") if request.iteration == 1 else "Done."

    def out_of_time(*_):
        raise TimeoutError

    first, second = Agent.create(mock(slow)).tool(pay).build(), Agent.create(mock(slow)).build()
    usual = signal.signal(signal.SIGALRM, out_of_time)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(TimeoutError):
            first.run_sync("Pay")
    finally:
        signal.signal(signal.SIGALRM, usual)
    second.run_sync("Someone else's job")
    assert not paid


async def test_a_reducer_combines_the_writes_of_calls_that_are_kept_after_a_cancel():
    @dataclass
    class State:
        spent: Annotated[int, Reducer(operator.add)] = 0

    async def pay(ctx: Context, amount: int) -> str:
        ctx.state.add("spent", amount)
        return "Paid."

    model = first_turn(tool_call("pay", amount=900), tool_call("pay", amount=20), tool_call("gated"))
    agent = Agent.create(model, state=State).tool(pay).tool(gated).build()
    assert (await cancelled_then_next_turn(agent)).state == {"spent": 920}


async def test_a_tool_hooks_count_is_kept_with_the_result_after_a_cancel():
    def pay(amount: int) -> str:
        return "Paid."

    async def count(ctx, next):
        result = await next()
        ctx.state.add("spent", ctx.args["amount"])
        return result

    builder = Agent.create(first_turn(tool_call("pay", amount=900), tool_call("gated"))).tool(pay).tool(gated)
    result = await cancelled_then_next_turn(builder.use(count, level="tool").build())
    assert (result.messages[2].text, result.state) == ("Paid.", {"spent": 900})


async def test_a_write_clash_does_not_reach_the_next_turn_as_a_lost_update():
    async def add(ctx: Context, item: str) -> str:
        ctx.state["cart"] = [*ctx.state["cart"], item]
        return "Added."

    agent = Agent.create(first_turn(tool_call("add", item="tea"), tool_call("add", item="jam"))).tool(add)
    agent = agent.build()
    with pytest.raises(RunFailed, match="WriteClash"):
        await agent.run("One", identity=CHAT, state={"cart": ["egg"]})
    assert (await agent.run("Two", identity=CHAT)).state["cart"] == ["egg"]


async def test_the_last_call_wins_a_key_after_a_cancel_too():
    async def choose(ctx: Context, size: str, wait: float) -> str:
        await asyncio.sleep(wait)
        ctx.state["size"] = size
        return "Chosen."

    calls = tool_call("choose", size="S", wait=0.02), tool_call("choose", size="L", wait=0)
    agent = Agent.create(first_turn(*calls, tool_call("gated"))).tool(choose).tool(gated).build()
    assert (await cancelled_then_next_turn(agent)).state == {"size": "L"}


async def test_a_call_to_an_added_tool_keeps_its_namespace_when_a_check_rewrites_the_text(monkeypatch):
    pytest.importorskip("openai")

    def inner() -> str:
        return "x"

    script = [
        standins.Reply(calls=[standins.Call("read_skill", {"name": "s"})]),
        standins.Reply("I guarantee it.", calls=[standins.Call("inner")]),
        "Done.",
    ]
    with standins.Responses(script) as service:
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)
        builder = Agent.create("openai/gpt-6.2-sol").skill("s", description="d", body="b", tools=[inner])
        builder.use(check_output(lambda text: text.replace("guarantee", "expect")))
        async with builder.build() as agent:
            assert (await agent.run("Go")).output == "Done."
    assert not service.refusals


@pytest.mark.parametrize("reply", [None, "I can't help with that."])
async def test_a_waiting_message_outlasts_a_blocked_turn(reply):
    def on_topic(text):
        if "lottery" in text:
            raise Blocked("off topic", reply=reply)

    agent = Agent.create(first_turn(tool_call("gated"))).tool(gated).use(check_input(on_topic)).build()
    await leave_a_message(agent)
    await agent.run("lottery", identity=CHAT)
    assert "New address" in texts(await agent.run("Well?", identity=CHAT))


async def test_a_waiting_message_reaches_a_turn_that_was_throttled_and_recovered():
    builder = Agent.create(first_turn(tool_call("gated"))).tool(gated)
    agent = builder.use(rate_limit(1, per=1)).build()
    await leave_a_message(agent)
    throttled = await agent.run("Well?", identity=CHAT)
    await asyncio.sleep(1.1)
    assert "New address" in texts(await agent.recover(throttled.run_id, identity=CHAT))


async def test_a_message_to_a_run_that_paused_after_its_answer_is_refused():
    async def review(ctx, next):
        output = await next()
        if ctx.message == "Draft":
            await ctx.ask("Publish it?", bool)
        return output

    agent = Agent.create(mock("Done.")).use(review).store(InMemoryStore()).build()
    paused = await agent.run("Draft", identity=CHAT)
    with pytest.raises(Conflict, match="has its output"):
        await agent.send(paused.run_id, "New address", identity=CHAT)


async def test_a_refused_image_is_left_out_even_if_a_hook_apologised_for_the_failure():
    def reply(request):
        if any(isinstance(part, Image) for message in request.messages for part in message.parts):
            raise BadRequest("Could not process the image.", status=400)
        return "Done."

    async def apologise(ctx, next):
        try:
            return await next()
        except BadRequest:
            return "Sorry."

    agent = Agent.create(mock(reply)).use(apologise).build()
    assert (await agent.run(["Look", Image(b"bad", "image/png")], identity=CHAT)).output == "Sorry."
    assert (await agent.run("Never mind", identity=CHAT)).output == "Done."


@pytest.mark.parametrize("how", ["prune", "clear", "delete_conversation"])
async def test_a_live_fork_is_not_deleted_from_under_itself(how):
    async def slow(request):
        thinking.set()
        await asyncio.sleep(0.6)
        return "Forked."

    thinking, agent = asyncio.Event(), Agent.create(mock("Done.")).store(InMemoryStore()).build()
    parent = await agent.run("Go", identity=CHAT)
    fork = asyncio.ensure_future(agent.fork(parent.trace, model=mock(slow)))
    await thinking.wait()
    if how == "prune":
        await care.prune(agent, timedelta(0), unfinished=True)
    else:
        await (agent.session(CHAT).clear() if how == "clear" else care.delete_conversation(agent, CHAT))
    assert (await fork).status in ("done", "stopped")


async def test_deleting_a_fork_leaves_its_conversations_reasoning_alone(monkeypatch):
    pytest.importorskip("anthropic")
    with standins.Anthropic(lambda request: standins.Reply("Done.", reasoning="Let me see.")) as service:
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)
        async with Agent.create("anthropic/claude-opus-5-6").store(InMemoryStore()).build() as agent:
            fork = await agent.fork((await agent.run("Go", identity=CHAT)).trace)
            await care.delete_run(agent, fork.run_id, identity=CHAT)
            await agent.run("More", identity=CHAT)
    assert b"Let me see." in service.requests[-1].raw


async def test_resuming_a_fork_does_not_wait_for_its_parents_conversation():
    async def slow(request):
        thinking.set()
        await asyncio.sleep(30)

    thinking, agent = asyncio.Event(), Agent.create(mock("Done.")).tool(gated).build()
    parent = await agent.run("Go", identity=CHAT)
    fork = await agent.fork(parent.trace, model=mock([tool_call("gated"), "Forked."]))
    async with agent.run("More", identity=CHAT, model=mock(slow)):
        await thinking.wait()
        await asyncio.wait_for(agent.resume(fork.run_id, {fork.pauses[0].id: True}, identity=CHAT), 1)


async def test_waiting_for_another_answer_does_not_put_a_quick_tool_in_doubt():
    @tool(timeout=0.3)
    async def quick(ctx: Context) -> str:
        return await ctx.ask("Which?")

    async def slow(ctx: Context) -> str:
        await asyncio.sleep(0.6)
        return await ctx.ask("When?")

    model = mock([[tool_call("quick"), tool_call("slow")], "Done."])
    agent = Agent.create(model).tool(quick).tool(slow).build()
    paused = await agent.run("Go")
    assert (await agent.resume(paused.run_id, {pause.id: "x" for pause in paused.pauses})).status == "done"


async def test_a_replay_of_a_run_that_passed_deps_to_once_asks_for_them():
    async def audit(ctx, next):
        await ctx.once("audit", lambda deps, text: None, ctx.deps, ctx.message)
        return await next()

    agent = Agent.create(mock("Done.")).use(audit).build()
    with pytest.raises(Diverged, match="pass deps="):
        await agent.replay((await agent.run("Go", deps=object())).trace)


async def test_the_writes_of_finished_calls_reach_the_next_turn_after_a_crash():
    async def pay(ctx: Context, amount: int) -> str:
        ctx.state.add("spent", amount)
        return "Paid."

    model = first_turn(tool_call("pay", amount=900), tool_call("pay", amount=20), tool_call("gated"))
    first, store = InMemoryStore(), InMemoryStore()
    builder = Agent.create(model).tool(pay).tool(gated)
    await builder.store(first).build().run("One", identity=CHAT)
    for info in await first.find():  # as it stood just before the turn came to rest
        rows = [row for row in await first.read(info.log) if row[0] not in ("note", "end")]
        await store.append(info.log, 0, rows, "running")
    result = await builder.store(store).build().run("Two", identity=CHAT)
    assert (texts(result)[2:4], result.state) == (["Paid.", "Paid."], {"spent": 920})
