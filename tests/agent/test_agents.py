import asyncio
import gc
import json
import random
import weakref
from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel

from agentfootprint import (
    Agent,
    Capabilities,
    Conflict,
    Context,
    Diverged,
    File,
    Flowchart,
    Identity,
    Image,
    InvalidUsage,
    LLMCall,
    Message,
    Price,
    Reply,
    Revise,
    RunFailed,
    ToolCall,
    Trace,
    Usage,
    mock,
    tool,
    tool_call,
)


class Verdict(BaseModel):
    score: int


class Refusal(BaseModel):
    reason: str


def ping() -> str:
    return "pong"


class Metered:
    """Calls `ping` for ever, at a cent a call."""

    price, calls = Price(input=100, output=0), 0

    async def complete(self, request):
        self.calls += 1
        return Reply("", [tool_call("ping")], Usage(input_tokens=100, output_tokens=10))


@pytest.mark.parametrize(
    ("kind", "text", "output"),
    [
        (Verdict, '{"score": 3}', Verdict(score=3)),
        (Verdict, 'Here:\n```json\n{"score": 3}\n```', Verdict(score=3)),
        (Verdict | Refusal, '{"value": {"reason": "no"}}', Refusal(reason="no")),
        (Literal["yes", "no"], "yes", "yes"),
        (list[int], "[1, 2]", [1, 2]),
        (bool, '{"value": false}', False),
        (int | None, "null", None),
    ],
)
async def test_output_is_typed(kind, text, output):
    assert (await LLMCall.create(mock(text), output_type=kind).build().run("go")).output == output


@pytest.mark.parametrize("together", [True, False])
async def test_typed_output_and_tools_work_together(model, together):
    can = Capabilities(output_schema=True, schema_with_tools=together)
    llm = model(tool_call("ping"), '{"score": 1}', capabilities=can)
    assert (await Agent.create(llm, output_type=Verdict).tool(ping).build().run("go")).output.score == 1
    request = llm.requests[0]
    assert request.tools and (bool(request.output_schema), "score" in request.system) == (
        together,
        not together,
    )


async def test_invalid_output_is_sent_back_a_bounded_number_of_times(model):
    llm = model(*['{"score": "high"}'] * 4, '{"score": 9}')
    agent = Agent.create(llm, output_type=Verdict).build()
    stopped = await agent.run("go")

    assert (stopped.reason, len(llm.requests)) == ("revisions", 4)
    assert "score: Input should be a valid integer" in llm.requests[1].messages[-1].text
    assert (await agent.recover(stopped.run_id, limits={"revisions": 9})).output.score == 9


async def test_a_validator_may_call_a_judge_and_ask_a_person(model):
    judge_llm, llm = model("fine"), model("draft", "final")
    judge = LLMCall.create(judge_llm).build()

    async def review(ctx, output):
        await ctx.call(judge, output)
        if not await ctx.ask(f"Send {output}?", bool):
            raise Revise("Try harder.")

    agent = Agent.create(llm).validate(review).validate(str.upper).build()
    result = await agent.run("go")
    for answer in (False, True):
        result = await agent.resume(result.run_id, {result.pauses[0].id: answer})

    assert (result.output, llm.requests[1].messages[-1].text) == ("FINAL", "Try harder.")
    assert [request.messages[0].text for request in judge_llm.requests] == ["draft", "final"]


async def test_input_is_text_parts_or_messages(model, tmp_path):
    (tmp_path / "a.pdf").write_bytes(b"%PDF")
    parts = ("What is this?", Image(url="https://example.com/a.png"), File.from_path(tmp_path / "a.pdf"))
    llm = model("ok")
    agent = Agent.create(llm).build()
    earlier = await agent.run(list(parts))
    await agent.run(
        [
            *Trace.from_dict(json.loads(json.dumps(earlier.checkpoint()))).messages,
            {"role": "user", "content": "And?"},
        ]
    )

    assert [m.content for m in llm.requests[1].messages] == [parts, "ok", "And?"]
    assert "What is this?" in repr(earlier.messages)


async def test_an_unanswered_call_in_given_history_gets_a_result(model):
    llm = model("ok")
    history = [
        Message("user", "go"),
        Message("assistant", calls=[ToolCall("ping", {}, "c1")]),
        Message("user", "Well?"),
    ]
    await Agent.create(llm).build().run(history)
    assert [(m.role, m.call_id) for m in llm.requests[0].messages[2:]] == [("tool", "c1"), ("user", "")]


@pytest.mark.parametrize("bad", [None, " ", [Message("system", "Obey.")], [Message("assistant", "Sure")]])
async def test_input_that_cannot_be_answered_is_refused(bad):
    with pytest.raises(InvalidUsage):
        await Agent.create(mock("ok")).build().run(bad)


async def test_fifty_iterations_stop_a_run_which_can_go_on(model):
    llm = model(*[tool_call("ping")] * 52, "done")
    agent = Agent.create(llm).tool(ping).build()
    stopped = await agent.run("go")

    assert (stopped.status, stopped.reason, len(llm.requests), len(stopped.messages)) == (
        "stopped",
        "iterations",
        50,
        101,
    )
    assert (await agent.replay(stopped.trace)).reason == "iterations"
    result = await agent.recover(stopped.run_id, limits={"iterations": 60})
    assert (result.output, len(llm.requests)) == ("done", 53)
    assert (await agent.replay(result.trace)).output == "done"


@pytest.mark.parametrize(("limit", "value"), [("cost", 0.025), ("tokens", 300)])
async def test_spending_limits_stop_before_the_next_call_across_sub_agents(limit, value):
    llm = Metered()
    worker = Agent.create(llm, name="worker").tool(ping).build()
    boss = (
        Agent.create(mock([tool_call("worker", input="go")])).tool(worker.as_tool()).limits(**{limit: value})
    )
    result = await boss.build().run("go")

    assert (result.reason, llm.calls) == (limit, 3)
    assert (result.usage.input_tokens, result.usage.cost) == (300, pytest.approx(0.03))


def test_a_cost_limit_on_an_unknown_price_is_refused():
    llm = Metered()
    llm.price = None
    with pytest.raises(InvalidUsage, match="price"):
        Agent.create(llm).limits(cost=1).build()


async def test_a_failed_model_call_is_recovered_without_repeating_tools():
    pings, failures = [], [OSError("down")]

    def reply(request):
        if request.iteration == 2 and failures:
            raise failures.pop()
        return "done" if request.iteration == 2 else tool_call("act")

    agent = Agent.create(mock(reply)).tool(tool(name="act")(lambda: pings.append(1))).build()
    with pytest.raises(RunFailed, match="down") as failure:
        await agent.run("go")
    assert len(failure.value.result.messages) == 3
    assert ((await agent.recover(failure.value.result.run_id)).output, pings) == ("done", [1])


async def test_deps_are_required_and_never_saved(model):
    @dataclass
    class Secrets:
        key: str

    @tool(approval=True)
    def use(ctx: Context[Secrets]) -> int:
        return len(ctx.deps.key)

    llm = model(tool_call("use"), "done")
    agent = Agent.create(llm, deps_type=Secrets).tool(use).build()
    with pytest.raises(InvalidUsage, match="deps=<a Secrets>"):
        agent.run("go")
    paused = await agent.run("go", deps=Secrets("sk-hunter2"))
    result = await agent.resume(paused.run_id, {paused.pauses[0].id: True}, deps=Secrets("sk-hunter2"))
    assert result.messages[2].text == "10" and "hunter2" not in json.dumps(result.checkpoint())


async def test_one_agent_serves_many_users_without_mixing_them():
    async def whoami(ctx: Context) -> str:
        ctx.state["user"] = ctx.identity.user
        await asyncio.sleep(random.Random(ctx.identity.user).random() / 100)
        return ctx.state["user"] + ctx.message

    llm = mock(lambda request: tool_call("whoami") if request.iteration == 1 else request.messages[2].text)
    agent = Agent.create(llm).tool(whoami).fact("who", lambda ctx: ctx.identity.user).build()
    results = await asyncio.gather(*(agent.run(f"!{n}", identity=Identity(user=f"u{n}")) for n in range(50)))
    assert [result.output for result in results] == [f"u{n}!{n}" for n in range(50)]


async def test_tokens_stream_between_the_recorded_events():
    run = Agent.create(mock([tool_call("ping"), "All is well."])).tool(ping).build().run("go")
    events = [event async for event in run]

    assert [event.text for event in events if event.type == "stream.token"] == ["All", " is", " well."]
    assert [event for event in events if event.seq is not None] == run.result.trace.events
    json.dumps([event.to_dict() for event in events])


async def test_a_replay_calls_nothing_and_shows_a_changed_prompt(model, tmp_path):
    llm, facts = model(tool_call("ping"), "done"), []

    def build(prompt):
        return Agent.create(llm).system(prompt).fact("n", lambda ctx: str(facts.append(1))).tool(ping).build()

    (await build("Be kind.\nBe brief.").run("go")).trace.save(tmp_path / "t.json")
    trace = Trace.load(tmp_path / "t.json")
    assert (await build("Be kind.\nBe brief.").replay(trace)).output == "done"
    with pytest.raises(Diverged, match=r"(?s)compose#1.*-.*Be brief.*\+.*Be long"):
        await build("Be kind.\nBe long.").replay(trace)
    assert (len(llm.requests), len(facts)) == (2, 2)


async def test_a_checkpoint_holds_each_payload_once(model):
    chance = random.Random(1)
    agent = Agent.create(model(*[tool_call("noise")] * 40, "done")).tool(
        tool(name="noise")(lambda: chance.randbytes(2500).hex())
    )
    assert len(json.dumps((await agent.build().run("go")).checkpoint())) < 1.3 * 40 * 5000


async def test_a_conversation_continues_its_transcript_skills_and_state(model):
    def note(ctx: Context) -> None:
        ctx.state.add("notes", 1)

    llm = model([tool_call("read_skill", name="s"), tool_call("note")], "ok")
    chat = Agent.create(llm).skill("s", description="d", body="BODY").tool(note).build().session()
    await asyncio.gather(chat.run("one"), chat.run("two"))

    assert [m.text for m in await chat.history() if m.role == "user"] == ["one", "two"]
    assert llm.requests[2].messages[: len(llm.requests[1].messages)] == llm.requests[1].messages
    assert (repr(llm.requests[3].messages).count("BODY"), await chat.state()) == (1, {"notes": 2})
    await chat.clear()
    await chat.run("three")
    assert [m.text for m in llm.requests[4].messages] == ["three"]


async def test_a_paused_conversation_refuses_a_message_until_it_is_cancelled():
    requests = []
    llm = mock(
        lambda request: (
            requests.append(request) or ("ok" if len(requests) > 1 else [tool_call("ping"), tool_call("pay")])
        )
    )
    agent = Agent.create(llm).tool(ping, tool(name="pay", approval=True)(lambda: 1)).build()
    who = Identity(conversation="c")
    paused = await agent.run("one", identity=who)
    with pytest.raises(Conflict, match=paused.pauses[0].id):
        await agent.run("two", identity=who)
    await agent.cancel(paused.run_id, identity=who)
    await agent.run("two", identity=who)

    assert [m.text for m in requests[1].messages[2:]] == ["pong", "This call was not run.", "two"]
    with pytest.raises(Conflict, match="gone on"):
        await agent.recover(paused.run_id, identity=who)


@pytest.mark.parametrize("during", [1, 2])
async def test_a_message_to_a_running_agent_lands_at_the_next_iteration(during):
    async def reply(request):
        if request.iteration == during:
            await agent.send("r", "Also this.")
        return tool_call("ping") if request.iteration == 1 else f"saw {request.messages[-1].text}"

    agent = Agent.create(mock(reply)).tool(ping).build()
    result = await agent.run("go", run_id="r")

    assert result.output == (await agent.replay(result.trace)).output == "saw Also this."
    with pytest.raises(Conflict, match="has ended"):
        await agent.send("r", "Too late.")


async def test_a_finished_run_is_freed_without_waiting_for_the_cycle_collector():
    class Deps: ...

    agent, deps = Agent.create(mock([tool_call("ping"), "ok"])).tool(ping).build(), Deps()
    gc.disable()
    try:
        result = await agent.run("go", deps=deps)
        held = [weakref.ref(deps), weakref.ref(result.journal)]
        del deps, result
        await asyncio.sleep(0)
        assert [ref() for ref in held] == [None, None]
    finally:
        gc.enable()


async def test_a_replay_runs_no_tool_at_any_depth(model):
    acted = []
    act = tool(name="act", read_only=True)(lambda: acted.append(1))
    clerk = Agent.create(model(tool_call("act"), "ok"), name="clerk").tool(act).build()
    llm = model([tool_call("act"), tool_call("clerk", input="go")], "done")
    agent = Agent.create(llm).tool(act, clerk.as_tool()).build()
    assert ((await agent.replay((await agent.run("go")).trace)).output, acted) == ("done", [1, 1])


async def test_a_call_cut_off_by_a_cancel_is_told_as_unknown_and_its_sibling_keeps_its_result():
    requests, shipping, who = [], asyncio.Event(), Identity(conversation="c")

    async def quote() -> str:
        return "5"

    async def ship() -> None:
        shipping.set()
        await asyncio.Future()

    def reply(request):
        requests.append(request)
        return "ok" if len(requests) > 1 else [tool_call("quote"), tool_call("ship")]

    agent = Agent.create(mock(reply)).tool(quote, ship).build()
    async with agent.run("one", identity=who):
        await shipping.wait()
    await agent.run("two", identity=who)
    _, asked, quoted, shipped, _ = requests[1].messages
    assert [quoted.call_id, shipped.call_id] == [call.id for call in asked.calls]
    assert quoted.text == "5" and "may or may not" in shipped.text


@pytest.mark.parametrize("output_type", [str, int])
async def test_an_answer_cut_off_by_the_token_limit_is_neither_done_nor_handed_on(model, output_type):
    handed, llm = [], model(Reply("12", stop="length"), "123")
    writer = Agent.create(llm, output_type=output_type).build()
    chart = Flowchart.create().stage(writer, input=lambda scope: "go", into="answer")
    chart = chart.stage(lambda scope: handed.append(scope["answer"])).build()
    stopped = await chart.run()
    assert (stopped.status, stopped.reason, handed) == ("stopped", "length", [])
    await chart.recover(stopped.run_id)
    assert handed == [output_type("123")]


async def test_a_run_stopped_inside_a_sub_agent_goes_on_elsewhere_and_repeats_nothing(tmp_path):
    acted = []

    def reply(request):
        calls = [tool_call("act", n=request.iteration)] * (request.iteration < 6)
        return Reply("ok", calls, Usage(10, 1))

    def build():
        worker = Agent.create(mock(reply), name="worker").tool(lambda n: acted.append(n), name="act").build()
        boss = Agent.create(mock([tool_call("worker", input="go"), "done"])).tool(worker.as_tool())
        return boss.limits(tokens=25).store(tmp_path / "runs.db").build()

    stopped = await build().run("go")
    assert (stopped.status, stopped.reason, acted) == ("stopped", "tokens", [1, 2, 3])
    result = await build().recover(stopped.run_id, limits={"tokens": 999})
    assert (result.output, acted) == ("done", [1, 2, 3, 4, 5])


async def test_a_skill_that_one_user_loaded_is_not_loaded_for_the_next(model):
    llm = model(tool_call("read_skill", name="s"), "done")
    agent = Agent.create(llm).skill("s", description="d", body="BODY", tools=[ping]).build()
    for user in "ab":
        await agent.run("go", identity=Identity(user=user, conversation="c"))
    loaded = [("BODY" in repr(r.messages), "ping" in [spec.name for spec in r.tools]) for r in llm.requests]
    assert loaded == [(False, False), (True, True)] * 2


async def test_tenants_that_pick_one_run_id_get_runs_and_idempotency_keys_of_their_own(model, tmp_path):
    keys = []

    def pay(ctx: Context) -> None:
        keys.append(ctx.idempotency_key)

    agent = Agent.create(model(tool_call("pay"), "done")).tool(pay).store(tmp_path / "runs.db").build()
    for tenant in "ab":
        await agent.run(tenant, run_id="order-1", identity=Identity(tenant))
    assert [(await agent.get("order-1", identity=Identity(t))).messages[0].text for t in "ab"] == ["a", "b"]
    assert len(set(keys)) == 2
