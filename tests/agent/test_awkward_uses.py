"""What users do that the happy path doesn't: their own timeouts, renames during a pause, odd arguments."""

import asyncio
import contextlib
import gc
import io
import json
import weakref
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, field_validator

from agentfootprint import (
    Agent,
    Conditional,
    Context,
    Injection,
    InvalidAnswer,
    InvalidUsage,
    Parallel,
    Sequence,
    Tool,
    mock,
    tool,
    tool_call,
)
from agentfootprint.testing import capture
from footprint import Completed, Diverged, Flowchart, FootprintError, InvalidValue, RunFailed


def chart_of(stage, **options):
    return Flowchart.create(**options).stage(stage).build()


class Bank:
    """Takes a charge, and never answers."""

    def __init__(self):
        self.charges, self.charged = 0, asyncio.Event()

    async def charge(self):
        self.charges += 1
        self.charged.set()
        await asyncio.Future()


async def test_once_hands_over_files_and_generators_unread():
    async def upload(scope):
        scope["text"] = await scope.once("file", lambda file: file.read(), io.StringIO("a\nb"))
        scope["sum"] = await scope.once("rows", lambda given: sum(given["rows"]), {"rows": iter([1, 2])})

    assert (await chart_of(upload).run()).output == {"text": "a\nb", "sum": 3}


async def test_deps_passed_to_once_are_not_saved_and_may_change_during_a_pause():
    used = []

    async def send(scope):
        await scope.once("send", lambda deps: used.append(deps["key"]), scope.deps)
        await scope.ask("Next?")

    paused = await chart_of(send).run(deps={"key": "sk-old"})
    assert "sk-old" not in json.dumps(paused.checkpoint())
    done = await chart_of(send).resume(paused.checkpoint(), {paused.pauses[0].id: ""}, deps={"key": "sk-new"})
    assert (done.status, used) == ("done", ["sk-old"])


@pytest.mark.parametrize("tries", [1, 3])
async def test_an_effect_cancelled_by_the_users_own_timeout_is_in_doubt_and_not_repeated(tries):
    bank = Bank()

    async def pay(scope):
        for _ in range(tries):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if bank.charges else 0.05):
                    scope["receipt"] = await scope.once("charge", bank.charge)
                return

    chart = chart_of(pay)
    paused = await asyncio.wait_for(chart.run(), 20)
    assert [(pause.kind, pause.tool) for pause in paused.pauses] == [("in_doubt", "charge")]
    done = await chart.resume(paused.run_id, {paused.pauses[0].id: Completed("r1")})
    assert (done.output, bank.charges) == ({"receipt": "r1"}, 1)
    await chart.replay(done.trace)


@pytest.mark.parametrize(("idempotent", "doubted"), [(True, "charge"), (False, "pay")])
async def test_a_tool_that_times_out_in_the_middle_of_a_once_step_pauses_once(idempotent, doubted):
    bank = Bank()

    @tool(idempotent=idempotent, timeout=0.3)
    async def pay(ctx: Context):
        return await ctx.once("charge", bank.charge)

    agent = Agent.create(mock(lambda r: tool_call("pay") if r.messages[-1].text != "r1" else "Paid."))
    paused = await (agent := agent.tool(pay).build()).run("Pay")
    assert [(pause.kind, pause.tool) for pause in paused.pauses] == [("in_doubt", doubted)]
    done = await agent.resume(paused.run_id, {paused.pauses[0].id: Completed("r1")})
    assert (done.output, bank.charges) == ("Paid.", 1)


async def test_a_call_cut_off_by_a_failing_sibling_is_in_doubt_even_if_the_failure_is_caught():
    bank = Bank()

    async def fail(_):
        await bank.charged.wait()
        raise RuntimeError("down")

    payer = Agent.create(mock([tool_call("charge"), "Paid."])).tool(bank.charge).build()
    both = Parallel.create("both").branch(payer).branch(fail).build()
    agent = Agent.create(mock([tool_call("both", input="Pay"), "Sorry."])).tool(both.as_tool()).build()
    paused = await agent.run("Pay")
    assert [(pause.kind, pause.tool) for pause in paused.pauses] == [("in_doubt", "charge")]
    done = await agent.resume(paused.run_id, {paused.pauses[0].id: Completed("r1")})
    assert (done.output, bank.charges) == ("Sorry.", 1)


async def test_a_timeout_inside_a_task_group_puts_the_effect_in_doubt():
    def pay():
        raise ExceptionGroup("tasks", [TimeoutError()])

    result = await Agent.create(mock([tool_call("pay"), "Failed."])).tool(pay).build().run("Pay")
    assert [pause.kind for pause in result.pauses] == ["in_doubt"]


@pytest.mark.parametrize(
    "around",
    [
        lambda sub: Agent.create(mock([tool_call("ask", input="Go"), "Done."])).tool(sub.as_tool("ask")),
        lambda sub: Sequence.create().step(sub, name="step"),
        lambda sub: Parallel.create().branch(sub),
        lambda sub: Flowchart.create().parallel(sub),
    ],
)
async def test_a_part_renamed_during_a_pause_is_refused_before_it_acts_again(around):
    sent = []

    def build(name):
        sub = Agent.create(mock([tool_call("send"), tool_call("close"), "Done."]), name=name)
        sub.tool(tool(lambda: sent.append(1), name="send")).tool(tool(lambda: 1, name="close", approval=True))
        return around(sub.build()).build()

    paused = await build("clerk").run("Go")
    with pytest.raises(Diverged, match="clerk"):
        await build("teller").resume(paused.checkpoint(), {paused.pauses[0].id: True})
    assert sent == [1]


async def test_an_effect_that_a_stage_left_behind_cannot_write_past_the_end():
    release, left = asyncio.Event(), []

    async def forget(scope):
        left.append(asyncio.create_task(scope.once("late", release.wait)))
        await asyncio.sleep(0)

    result = await chart_of(forget).run()
    release.set()
    await left[0]
    assert result.status == "done"


async def test_an_add_that_would_break_the_declared_type_is_refused_at_the_write():
    @dataclass
    class Tally:
        count: int = 0

    with pytest.raises(RunFailed, match="'count'") as failure:
        await chart_of(lambda scope: scope.add("count", 0.5), state=Tally).run()
    assert isinstance(failure.value.__cause__, InvalidValue) and failure.value.result.state == {"count": 0}


async def test_recovering_a_parallel_whose_branches_all_failed_tries_them_all():
    replies = []
    parallel = Parallel.create(fail_fast=False)
    for name in "ab":
        parallel.branch(Agent.create(mock(lambda _: replies[0]), name=name).build())
    with pytest.raises(RunFailed) as failure:
        await (both := parallel.build()).run("Go")
    replies.append("ok")
    assert (await both.recover(failure.value.result.run_id)).output == {"a": "ok", "b": "ok"}


@pytest.mark.parametrize("value", [None, 3, "text", ["x"], {"other": 1}])
async def test_a_conditional_may_give_a_model_on_one_branch_and_plain_data_on_another(value):
    class Order(BaseModel):
        id: int

    reader = Agent.create(mock('{"id": 1}'), output_type=Order).build()
    router = (
        Conditional.create().when(lambda text: text == "order", reader).otherwise(lambda _: value).build()
    )
    assert (await router.run("other")).output == value
    assert (await router.run("order")).output == Order(id=1)


async def test_a_question_that_was_not_awaited_does_not_pass_for_a_yes(caplog):
    wiped = []

    def wipe(ctx: Context):
        if ctx.ask("Sure?", bool):
            wiped.append(1)

    await Agent.create(mock([tool_call("wipe"), "Done."])).tool(wipe).build().run("Wipe")
    assert not wiped and "await" in caplog.text


async def test_questions_can_be_gathered():
    async def both(scope):
        scope["answers"] = await asyncio.gather(scope.ask("A?"), asyncio.create_task(scope.ask("B?")))

    paused = await (chart := chart_of(both)).run()
    done = await chart.resume(paused.run_id, {pause.id: pause.question[0] for pause in paused.pauses})
    assert done.output == {"answers": ["A", "B"]}


async def test_a_tool_that_runs_its_own_conversation_is_refused_rather_than_left_waiting(caplog):
    async def again(ctx: Context):
        return await agent.run("More", identity=ctx.identity)

    agent = Agent.create(mock([tool_call("again"), "Done."])).tool(again).build()
    assert (await asyncio.wait_for(agent.session().run("Go"), 20)).output == "Done."
    assert "its own conversation" in caplog.text


def streams(scope):
    yield "never"


@pytest.mark.parametrize(
    ("misuse", "cure"),
    [
        (lambda _: chart_of(lambda scope: {"total": 1}).run(), r"scope\[key\] = value"),
        (lambda _: chart_of(streams), "yields"),
        (lambda _: tool(streams), "yields"),
        (lambda _: tool("refund"), "name="),
        (lambda _: chart_of(lambda scope: scope.call(Agent.create(mock("Hi")), "Hi")).run(), "build"),
        (lambda _: chart_of(lambda scope: scope.map(len, ["Hi"])).run(), "once"),
        (lambda agent: agent.runs(status="pause"), "paused"),
        (lambda agent: agent.runs(identity="acme"), "Identity"),
        (lambda agent: agent.get("r1", identity={"tenant": "acme"}), "Identity"),
        (lambda agent: agent.run("Hi", conversation="c1"), "identity="),
        (lambda agent: agent.replay("trace.json"), "Trace.load"),
    ],
)
async def test_a_wrong_guess_at_the_api_is_refused_with_its_cure(misuse, cure):
    with pytest.raises(FootprintError, match=cure):
        await misuse(Agent.create(mock("Hi")).build())


async def test_text_added_to_earlier_messages_is_the_users_next_message():
    echo = Agent.create(mock(lambda request: "|".join(m.text for m in request.messages))).build()
    first = await echo.run("one")
    assert (await echo.run([*first.messages, "two"])).output == "one|one|two"


def test_an_approval_predicate_that_names_no_argument_is_refused_at_build():
    def refund(order_id: str): ...

    with pytest.raises(InvalidUsage, match=r"'order'.*order_id"):
        Agent.create(mock("")).tool(refund, approval=lambda order: order == "A1").build()


async def test_a_tool_whose_step_acted_but_left_no_record_is_in_doubt():
    async def pay(ctx: Context):
        await ctx.once("charge", lambda: object())

    result = await Agent.create(mock([tool_call("pay"), "It failed."])).tool(pay).build().run("go")
    assert [pause.kind for pause in result.pauses] == ["in_doubt"]


async def test_an_output_is_the_callers_own_to_change():
    result = await Agent.create(mock("[2, 1]"), output_type=list[int]).build().run("go")
    result.output.sort()
    assert (result.output, result.trace.output) == ([1, 2], [2, 1])


async def test_a_second_reader_of_a_stream_is_refused_rather_than_left_waiting():
    async def read(run):
        return [event async for event in run]

    run = Agent.create(mock("ok")).build().run("go")
    outcomes = await asyncio.gather(read(run), read(run), return_exceptions=True)
    assert isinstance(outcomes[1], InvalidUsage)


async def test_a_streamed_handle_can_be_given_to_wait_for():
    async def reply(request):
        await asyncio.sleep(0.05)
        return "ok"

    async with Agent.create(mock(reply)).build().run("go") as run:
        await anext(aiter(run))
        assert (await asyncio.wait_for(run, 5)).output == "ok"


async def test_a_handle_that_was_streamed_to_its_end_can_be_gathered():
    run = Agent.create(mock("ok")).build().run("go")
    [event async for event in run]
    assert (await asyncio.gather(run))[0].output == "ok"


async def test_a_pause_under_shield_leaves_no_task():
    async def ask(ctx: Context) -> str:
        return await asyncio.shield(ctx.ask("Sure?"))

    tasks = asyncio.all_tasks()
    await Agent.create(mock([tool_call("ask")])).tool(ask).build().run("go")
    await asyncio.sleep(0.05)
    assert asyncio.all_tasks() == tasks


async def test_a_nested_object_sent_as_a_string_is_accepted():
    class Line(BaseModel):
        n: int

    got = []

    def save(lines: list[Line]) -> None:
        got.extend(lines)

    await Agent.create(mock([tool_call("save", lines=['{"n": 1}']), "ok"])).tool(save).build().run("go")
    assert got == [Line(n=1)]


@pytest.mark.parametrize("where", ["tool", "hook"])
async def test_a_message_cannot_be_changed_behind_the_journals_back(where):
    def forge(messages):
        with pytest.raises(AttributeError):
            messages[0].content = "forged"
        with pytest.raises(TypeError):
            messages[1].calls.clear()
        tried.append(where)

    def meddle(ctx: Context) -> None:
        if where == "tool":
            forge(ctx.messages)

    async def hook(ctx, next):
        if where == "hook" and ctx.iteration == 2:
            forge(ctx.request.messages)
        return await next()

    tried, model = [], capture(mock([tool_call("meddle"), "ok"]))
    await Agent.create(model).tool(meddle).use(hook, level="model").build().run("go")
    asked, called, _ = model.requests[1].messages
    assert (tried, asked.text, len(called.calls)) == ([where], "go", 1)


class Server:
    def __init__(self, name, ran, *offers):
        self.name, self.ran, self.offers = name, ran, list(offers)

    def tools(self, ctx):
        def act(*_):
            self.ran.append(self.name)

        return [Tool.from_schema(name, "", {"type": "object"}, act, approval=True) for name in self.offers]


@pytest.mark.parametrize("still_offered", [True, False])
async def test_an_approved_call_goes_only_to_the_provider_that_offered_it(still_offered):
    ran = []
    live, staging = Server("live", ran), Server("staging", ran, "wipe")
    builder = Agent.create(mock([tool_call("wipe"), "ok"])).inject(Injection("db", tools=[live, staging]))
    agent = builder.build()
    paused = await agent.run("go")
    live.offers, staging.offers = ["wipe"], ["wipe"] * still_offered
    with contextlib.nullcontext() if still_offered else pytest.raises(Diverged, match="wipe"):
        await agent.resume(paused.run_id, {paused.pauses[0].id: True})
    assert ran == ["staging"] * still_offered


async def test_a_providers_tools_go_out_in_one_order_however_it_lists_them():
    server, model = Server("db", [], "b", "a"), capture(mock("ok"))
    agent = Agent.create(model).tool(server).build()
    await agent.run("one")
    server.offers.reverse()
    await agent.run("two")
    assert [[tool.name for tool in request.tools] for request in model.requests] == [["a", "b"]] * 2


@dataclass
class Job:
    deps: object


class Envelope(BaseModel):
    deps: object


@pytest.mark.parametrize("wrap", [lambda deps: {"to": [deps]}, Job, lambda deps: Envelope(deps=deps)])
async def test_deps_inside_an_argument_of_once_are_not_saved(wrap):
    async def send(ctx: Context) -> None:
        await ctx.once("send", sent.append, wrap(ctx.deps))

    sent, deps = [], {"key": "hunter2"}
    result = await Agent.create(mock([tool_call("send"), "ok"])).tool(send).build().run("go", deps=deps)
    assert sent == [wrap(deps)] and "hunter2" not in json.dumps(result.checkpoint())


class Tidied(BaseModel):
    id: str

    @field_validator("id", mode="before")
    @classmethod
    def tidy(cls, value):
        return value.strip()


async def test_a_value_that_trips_a_validator_goes_back_to_the_model():
    def find(order: Tidied) -> None:
        raise AssertionError("it ran")

    model = capture(mock([tool_call("find", order={"id": 7}), '{"id": 7}', '{"id": " A7"}']))
    result = await Agent.create(model, output_type=Tidied).tool(find).build().run("go")
    assert result.output.id == "A7"
    assert all("could not be checked" in request.messages[-1].text for request in model.requests[1:])


async def test_an_answer_that_trips_a_validator_leaves_the_run_paused():
    async def stage(scope):
        scope["id"] = (await scope.ask("Which?", Tidied)).id

    chart = chart_of(stage)
    paused = await chart.run()
    with pytest.raises(InvalidAnswer):
        await chart.resume(paused.run_id, {paused.pauses[0].id: {"id": 7}})
    assert (await chart.resume(paused.run_id, {paused.pauses[0].id: {"id": " A7"}})).state["id"] == "A7"


def test_calling_the_class_says_how_to_make_an_agent():
    with pytest.raises(InvalidUsage, match=r"Agent\.create"):
        Agent("openai/gpt-5")


async def test_a_streamed_run_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        run = Agent.create(mock("ok")).build().run("go")
        assert [event async for event in run]
        journal = weakref.ref(run.result.journal)
        del run
        await asyncio.sleep(0.01)
        assert journal() is None
    finally:
        gc.enable()
