import asyncio
import json
from decimal import Decimal

import pytest

from agentfootprint import (
    Agent,
    Approve,
    Completed,
    Context,
    Deny,
    Diverged,
    InvalidAnswer,
    Parallel,
    Retry,
    Sequence,
    tool,
    tool_call,
)

REFUND = tool_call("refund", order="A1", amount=5)


class Shop:
    def __init__(self, **options):
        self.refunds, self.lookups = [], []

        async def refund(order: str, amount: Decimal) -> str:
            self.refunds.append((order, amount))
            await asyncio.sleep(60 * (options.get("timeout") is not None and len(self.refunds) == 1))
            return "refunded"

        def lookup() -> str:
            self.lookups.append(1)
            return "found"

        self.refund, self.lookup = tool(**options or {"approval": True})(refund), lookup

    def agent(self, llm, name="agent"):
        return Agent.create(llm, name=name).tool(self.refund, self.lookup)


def sent(result):
    return json.loads(json.dumps(result.checkpoint()))


async def test_finished_model_and_tool_calls_come_from_the_journal(model):
    shop, llm = Shop(), model([tool_call("lookup"), REFUND], "done")
    paused = await shop.agent(llm).build().run("go")
    (pause,) = paused.pauses
    assert (pause.kind, pause.tool, pause.args, shop.refunds) == ("approval", "refund", REFUND.args, [])

    result = await shop.agent(llm).build().resume(sent(paused), {pause.id: True})
    assert (result.output, shop.refunds, shop.lookups, len(llm.requests)) == ("done", [("A1", 5)], [1], 2)


@pytest.mark.parametrize(
    ("answer", "ran", "told"),
    [
        (False, [], "denied"),
        (Deny("Too much."), [], "Too much."),
        (Approve(args={"order": "A1", "amount": Decimal("2.50")}), [("A1", Decimal("2.50"))], '"2.50"'),
    ],
)
async def test_exactly_what_was_approved_runs_and_the_model_learns_of_it(model, answer, ran, told):
    shop, llm = Shop(), model(REFUND, "done")
    agent = shop.agent(llm).build()
    paused = await agent.run("go")
    result = await agent.resume(paused.run_id, {paused.pauses[0].id: answer})
    await agent.replay(sent(result))

    assert shop.refunds == ran and told in llm.requests[1].messages[-1].text


@pytest.mark.parametrize(
    "answer", ["no", "yes", 1, None, Retry(), Approve(args={"order": "A1", "amount": "lots"})]
)
async def test_a_wrong_answer_is_refused_and_the_run_stays_paused(model, answer):
    shop = Shop()
    agent = shop.agent(model(REFUND, "done")).build()
    paused = await agent.run("go")
    with pytest.raises(InvalidAnswer):
        await agent.resume(paused.run_id, {paused.pauses[0].id: answer})

    assert not shop.refunds and (await agent.get(paused.run_id)).pauses == paused.pauses
    assert (await agent.resume(paused.run_id, {paused.pauses[0].id: True})).output == "done"


async def test_identical_calls_get_a_pause_each(model):
    shop = Shop()
    agent = shop.agent(model([REFUND, REFUND], "done")).build()
    paused = await agent.run("go")
    first, second = paused.pauses

    assert (await agent.resume(paused.run_id, {second.id: True})).pauses == [first]
    assert (await agent.resume(paused.run_id, {first.id: False})).output == "done"
    assert len(shop.refunds) == 1


@pytest.mark.parametrize(
    "predicate",
    [
        lambda amount: amount > 3,
        lambda ctx, args: args["amount"] > 3,
        lambda ctx, order, amount: amount > 3,
        lambda **args: args["amount"] > 3,
    ],
)
async def test_a_predicate_picks_the_calls_that_need_approval(model, predicate):
    shop = Shop(approval=predicate)
    paused = await shop.agent(model([REFUND, tool_call("refund", order="B", amount=1)])).build().run("go")
    assert [pause.args["order"] for pause in paused.pauses] == ["A1"] and shop.refunds == [("B", 1)]


async def test_a_recorded_pause_is_honoured_whatever_the_predicate_says_now(model):
    paused = await Shop().agent(model(REFUND, "done")).build().run("go")
    lenient = Shop(approval=False)
    agent = lenient.agent(model(REFUND, "done")).build()

    assert (await agent.recover(sent(paused))).pauses == paused.pauses
    await agent.resume(paused.run_id, {paused.pauses[0].id: False})
    assert not lenient.refunds


async def test_a_changed_prompt_and_an_added_tool_resume_and_a_missing_tool_is_refused(model):
    def extra(): ...

    shop, llm = Shop(), model(REFUND, "done")
    paused = await shop.agent(llm).system("Old.").build().run("go")
    answers = {paused.pauses[0].id: True}

    with pytest.raises(Diverged, match="'refund'"):
        await Agent.create(llm).tool(shop.lookup).build().resume(sent(paused), answers)
    await shop.agent(llm).system("New.").tool(extra).build().resume(sent(paused), answers)
    assert llm.requests[1].system == "New." and "extra" in [spec.name for spec in llm.requests[1].tools]


async def test_an_approval_deep_inside_surfaces_with_its_path_and_resumes_in_place(model):
    shop, clerk_llm, boss_llm = (
        Shop(),
        model(REFUND, "refunded it"),
        model(tool_call("clerk", input="do it"), "ok"),
    )

    def build():
        boss = (
            Agent.create(boss_llm, name="boss").tool(shop.agent(clerk_llm, "clerk").build().as_tool()).build()
        )
        return Sequence.create().step(Parallel.create().branch(boss).branch(str.upper).build()).build()

    paused = await build().run("go")
    (pause,) = paused.pauses
    result = await build().resume(sent(paused), {pause.id: True})

    assert "/boss/" in pause.path and "/clerk/" in pause.path
    assert (result.output, shop.refunds) == ({"boss": "ok", "upper": "GO"}, [("A1", 5)])
    assert (len(boss_llm.requests), len(clerk_llm.requests)) == (2, 2)
    assert [m.text for m in clerk_llm.requests[0].messages] == ["do it"]
    assert (await build().replay(sent(result))).output == result.output


async def test_a_tool_that_asks_is_entered_again_without_repeating_its_once_steps(model):
    holds = []

    async def book(ctx: Context) -> str:
        seat = await ctx.once("hold", lambda: holds.append(1) or "12A")
        try:
            return f"{seat} {await ctx.ask('Window?', bool)} {await ctx.ask('Meal?')}"
        except Exception:
            return "swallowed"

    llm = model(tool_call("book"), "done")
    result = await Agent.create(llm).tool(book).build().run("go")
    for answer in (False, "fish"):
        result = (
            await Agent.create(llm).tool(book).build().resume(sent(result), {result.pauses[0].id: answer})
        )
    assert (llm.requests[1].messages[-1].text, holds) == ("12A False fish", [1])


@pytest.mark.parametrize(
    ("answer", "attempts", "told"),
    [(Retry(), 2, "refunded"), (Completed({"id": 9}), 1, '{"id":9}'), (Deny("Leave it."), 1, "Leave it.")],
)
async def test_a_call_that_acts_and_times_out_is_in_doubt(model, answer, attempts, told):
    shop, llm = Shop(timeout=0.2), model(REFUND, "done")
    agent = shop.agent(llm).build()
    paused = await agent.run("go")
    (pause,) = paused.pauses
    result = await agent.resume(paused.run_id, {pause.id: answer})
    await agent.replay(result.trace)

    assert (pause.kind, pause.tool, pause.args) == ("in_doubt", "refund", REFUND.args)
    assert len(shop.refunds) == attempts and told in llm.requests[1].messages[-1].text


@pytest.mark.parametrize("level", ["tool", "turn"])
async def test_no_retry_wrapper_swallows_a_sub_agents_pause(model, level):
    async def retrying(ctx, next):
        for _ in range(3):
            try:
                return await next()
            except Exception:
                continue
        return "gave up"

    @tool(idempotent=True, retries=2)
    async def delegate(ctx: Context) -> str:
        return await retrying(ctx, lambda: ctx.call(clerk, "do it"))

    shop, llm = Shop(), model(tool_call("delegate"), "done")
    clerk = shop.agent(model(REFUND, "refunded it"), "clerk").build()
    agent = Agent.create(llm).tool(delegate).use(retrying, level=level).build()
    paused = await agent.run("go")
    assert ([pause.tool for pause in paused.pauses], shop.refunds, len(llm.requests)) == (["refund"], [], 1)
    await agent.resume(paused.run_id, {paused.pauses[0].id: True})
    assert (shop.refunds, llm.requests[1].messages[-1].text) == ([("A1", 5)], "refunded it")


async def test_an_edited_call_that_falls_in_doubt_is_retried_as_edited(model):
    shop, edit = Shop(approval=True, timeout=0.2), {"order": "A1", "amount": 2}
    agent = shop.agent(model(REFUND, "done")).build()
    result = await agent.run("go")
    for answer in (Approve(args=edit), Retry()):
        result = await agent.resume(result.run_id, {result.pauses[0].id: answer})
    assert (result.output, shop.refunds) == ("done", [("A1", 2)] * 2)
