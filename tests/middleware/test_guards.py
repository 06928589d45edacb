"""Checks, timeouts, permissions and approvals."""

import asyncio
import json

import pytest

from agentfootprint import (
    Agent,
    Approve,
    Completed,
    Deny,
    Identity,
    InvalidUsage,
    LLMCall,
    Message,
    Reply,
    RunFailed,
    ToolError,
    Usage,
    mock,
    tool,
    tool_call,
)
from agentfootprint.middleware import (
    Blocked,
    approve_with,
    check_input,
    check_output,
    permissions,
    rate_limit,
    require_approval,
    timeouts,
)
from agentfootprint.testing import capture

WHO = Identity(tenant="acme", user="ann", conversation="c1")


def no_poison(text):
    if "poison" in text:
        raise Blocked("off limits")


def paying(paid, *steps, **options):
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    model = capture(mock([*(steps or [tool_call("pay", amount=5)]), "done"]))
    return model, Agent.create(model).tool(pay, **options)


def told(model):
    return model.requests[-1].messages[-1].text


async def test_a_blocked_input_reaches_no_model_now_or_on_later_turns():
    model = capture(mock("hi"))
    agent = Agent.create(model).use(check_input(no_poison)).build()
    result = await agent.run("some poison", identity=WHO)
    assert (result.status, result.reason) == ("stopped", "blocked")
    assert [e.reason for e in result.trace.events if e.type == "guard.block"] == ["off limits"]
    assert (await agent.recover(result.run_id, identity=WHO)).reason == "blocked"
    assert (await agent.replay(result.trace)).reason == "blocked" and not model.requests
    await agent.run("hello", identity=WHO)
    assert [message.text for message in model.requests[0].messages] == ["hello"]


async def test_every_user_message_of_a_given_history_is_checked():
    history = [Message("user", "poison"), Message("assistant", "ok"), Message("user", "go on")]
    assert (
        await Agent.create(mock("hi")).use(check_input(no_poison)).build().run(history)
    ).reason == "blocked"


async def test_messages_sent_to_a_run_are_checked_too():
    model, builder = paying([], approval=True)
    agent = builder.use(check_input(no_poison)).use(check_input(str.upper)).build()
    paused = await agent.run("go")
    await agent.send(paused.run_id, "poison")
    await agent.send(paused.run_id, "hurry")
    result = await agent.resume(paused.run_id, {paused.pauses[0].id: True})
    assert [m.text for m in model.requests[-1].messages if m.role == "user"] == ["GO", "HURRY"]
    await agent.replay(result.trace)


async def test_checks_that_call_a_service_are_not_repeated_on_resume_or_replay():
    asked = []

    async def moderate(text):
        asked.append(text)
        return text + "."

    agent = paying([], approval=True)[1].use(check_input(moderate)).use(check_output(moderate)).build()
    paused = await agent.run("go")
    result = await agent.resume(paused.run_id, {paused.pauses[0].id: True})
    assert (await agent.replay(result.trace)).output == "done." and asked == ["go", "done"]


@pytest.mark.parametrize("check", [check_input, check_output])
async def test_a_block_can_answer_in_the_models_place_and_ask_a_judge(check):
    judge = LLMCall.create(mock("bad")).build()

    async def refuse(ctx, text):
        if await ctx.call(judge, text) == "bad":
            raise Blocked("judged", reply='{"value": 0}')

    agent = Agent.create(mock('{"value": 7}'), output_type=int).use(check(refuse)).build()
    result = await agent.run("go")
    assert result.output == (await agent.replay(result.trace)).output == 0


async def test_a_blocked_output_is_never_streamed_recorded_or_acted_on_but_is_paid_for():
    paid = []
    bad = Reply("take the poison", [tool_call("pay", amount=1)], Usage(9, 4, cost=0.25))
    agent = paying(paid, bad)[1].use(check_output(no_poison)).build()
    handle = agent.run("go")
    events = [event.to_dict() async for event in handle]
    result = handle.result
    assert (result.reason, result.usage.cost, paid) == ("blocked", 0.25, [])
    assert "the poison" not in json.dumps([events, result.checkpoint()]) and "take" not in json.dumps(events)
    assert (await agent.recover(result.run_id)).output == "done"


async def test_a_rewritten_output_is_all_that_streams():
    agent = (
        Agent.create(mock("well darn it")).use(check_output(lambda text: text.replace("darn", "*"))).build()
    )
    assert [event.text async for event in agent.run("go") if event.type == "stream.token"] == ["well * it"]


@pytest.mark.parametrize("check", [check_input, check_output])
@pytest.mark.parametrize("broken", [lambda text: False, lambda text: 1 / 0])
async def test_a_broken_check_lets_nothing_through(check, broken):
    with pytest.raises(RunFailed, match=r"raise Blocked|ZeroDivision"):
        await Agent.create(mock("hi")).use(check(broken)).build().run("go")


async def test_a_slow_model_times_out_and_the_run_can_be_recovered():
    slow = [True]

    async def reply(request):
        await asyncio.sleep(60 if slow else 0)
        return "hi"

    with pytest.raises(RunFailed, match="took more than") as failed:
        await Agent.create(mock(reply)).use(timeouts(model=0.02)).build().run("go")
    slow.clear()
    assert (await Agent.create(mock(reply)).build().recover(failed.value.result.checkpoint())).output == "hi"


async def test_a_slow_tool_is_in_doubt_if_it_acts_and_fails_if_it_only_reads():
    async def hang() -> str:
        await asyncio.sleep(60)

    @tool(timeout=60)
    async def patient() -> str:
        await asyncio.sleep(0.05)
        return "made it"

    def build(*tools, **options):
        model = capture(mock([tool_call(tools[0].name if not options else "hang"), "done"]))
        return model, Agent.create(model).tool(*tools, **options).use(timeouts(tool=0.02)).build()

    model, agent = build(hang, read_only=False)
    paused = await agent.run("go")
    assert paused.pauses[0].kind == "in_doubt"
    await agent.resume(paused.run_id, {paused.pauses[0].id: Completed("it went through")})
    assert told(model) == "it went through"
    for (model, agent), expected in [(build(hang, read_only=True), "failed"), (build(patient), "made it")]:
        await agent.run("go")
        assert expected in told(model)


async def test_a_tool_is_hidden_from_and_never_run_for_whoever_may_not_use_it():
    paid = []
    model, builder = paying(paid)
    agent = builder.use(permissions({"pay": lambda who: who.user == "ann"})).build()
    await agent.run("go", identity=Identity(user="bob"))
    assert not paid and not model.requests[0].tools
    await agent.run("go", identity=Identity(user="ann"))
    assert paid == [5] and [spec.name for spec in model.requests[-1].tools] == ["pay"]


async def test_a_tool_in_a_skill_that_matches_no_rule_is_denied():
    ran = []

    def wipe() -> None:
        ran.append("wipe")

    def get_time() -> None:
        ran.append("get_time")

    model = capture(
        mock([tool_call("read_skill", name="ops"), [tool_call("get_time"), tool_call("wipe")], "ok"])
    )
    builder = Agent.create(model).skill("ops", description="Ops", body="Go.", tools=[wipe, get_time])
    await builder.use(permissions({"get_*": True})).build().run("go")
    assert ran == ["get_time"] and "may not use wipe" in told(model)


async def test_a_permission_revoked_during_a_pause_stops_the_waiting_call_only():
    paid, allowed = [], {"ann"}
    calls = [tool_call("pay", amount=1), tool_call("pay", amount=100)]
    model, builder = paying(paid, calls, approval=lambda amount: amount > 10)
    agent = builder.use(permissions({"pay": lambda who: who.user in allowed})).build()
    paused = await agent.run("go", identity=WHO)
    allowed.clear()
    await agent.resume(paused.run_id, {paused.pauses[0].id: True}, identity=WHO)
    results = [message.text for message in model.requests[-1].messages if message.role == "tool"]
    assert paid == [1] and results[0] == "paid" and "may not use" in results[1]


async def test_a_policy_asks_by_validated_arguments_and_an_invalid_call_goes_back_to_the_model():
    paid = []
    calls = [tool_call("pay", amount=1), tool_call("pay", amount="500"), tool_call("pay")]
    agent = paying(paid, calls)[1].use(require_approval("p*", when=lambda args: args["amount"] > 100)).build()
    paused = await agent.run("go")
    assert paid == [1] and [pause.args for pause in paused.pauses] == [{"amount": "500"}]


async def test_a_policy_never_waives_a_tools_own_approval():
    agent = paying([], approval=True)[1].use(require_approval(when=lambda args: False)).build()
    assert (await agent.run("go")).status == "paused"


async def test_a_callback_answers_approvals_once_and_leaves_the_rest_to_a_person():
    paid, asked = [], []
    answers = {1: True, 2: False, 3: Deny("too odd"), 4: Approve(args={"amount": 40}), 5: None}

    async def decide(call):
        asked.append(call.args["amount"])
        return answers[call.args["amount"]]

    calls = [tool_call("pay", amount=amount) for amount in (0, *answers)]
    model, builder = paying(paid, calls, approval=lambda amount: amount > 0)
    agent = builder.use(approve_with(decide)).build()
    paused = await agent.run("go")
    assert sorted(paid) == [0, 1, 40] and [pause.args for pause in paused.pauses] == [{"amount": 5}]
    result = await agent.resume(paused.run_id, {paused.pauses[0].id: True})
    await agent.replay(result.trace)
    assert sorted(paid) == [0, 1, 5, 40] and sorted(asked) == [*answers]
    assert any("too odd" in message.text for message in model.requests[-1].messages)


async def test_a_callback_cannot_let_a_fork_act():
    paid = []
    agent = paying(paid, approval=True)[1].use(approve_with(lambda call: True)).build()
    other = mock([tool_call("pay", amount=6), "done"])
    assert (await agent.fork((await agent.run("go")).trace, model=other)).status == "paused" and paid == [5]


@pytest.mark.parametrize("answer", ["no", 1, Approve(args={"amount": "lots"})])
async def test_an_answer_that_makes_no_sense_approves_nothing(answer):
    paid = []
    with pytest.raises(RunFailed, match="approver"):
        await paying(paid, approval=True)[1].use(approve_with(lambda call: answer)).build().run("go")
    assert not paid


@pytest.mark.parametrize(
    "make",
    [
        lambda: check_input("poison"),
        lambda: timeouts(tool=0),
        lambda: timeouts(model="30"),
        lambda: permissions({"pay": ["ann"]}),
        lambda: permissions(["pay"]),
        lambda: require_approval(lambda args: True),
        lambda: approve_with(True),
        lambda: rate_limit(0),
        lambda: rate_limit(5, per=0),
        lambda: rate_limit(5, of="tokens"),
    ],
)
def test_a_guard_that_could_not_work_is_refused(make):
    with pytest.raises(InvalidUsage):
        make()


async def test_with_every_guard_on_a_crash_at_any_record_recovers_and_nothing_acts_twice():
    def build(paid):
        calls = [tool_call("pay", amount=1), tool_call("pay", amount=2)]
        builder = paying(paid, calls)[1].use(rate_limit(99)).use(rate_limit(99, of="tool_calls"))
        builder.use(check_input(lambda text: text + "!")).use(check_output(str.upper)).use(timeouts(tool=60))
        builder.use(permissions({"pay": lambda who: True})).use(require_approval())
        return builder.use(approve_with(lambda call: call.args["amount"] == 1 or None)).build()

    async def finish(agent, result):
        while result.status == "paused":
            answers = {p.id: True if p.kind == "approval" else Completed("paid") for p in result.pauses}
            result = await agent.resume(result.run_id, answers)
        return result

    agent = build([])
    whole = await finish(agent, await agent.run("go"))
    for length in range(2, len(whole.trace.records)):
        records = whole.trace.records[:length]
        begun = [r.detail["args"]["amount"] for r in records if r.tag == "begin" and r.kind == "tool"]
        agent, saved = build(paid := []), whole.checkpoint()
        cut = {**saved, "length": length, "records": saved["records"][:length]}
        result = await finish(agent, await agent.recover(cut))
        assert (result.output, result.messages[0].text, sorted(begun + paid)) == ("DONE", "go!", [1, 2])
        await agent.replay(result.trace)


@pytest.mark.parametrize("guard", [require_approval("refnd"), permissions({"Refund": False, "*": True})])
def test_a_guard_that_misspells_its_tool_warns(guard):
    with pytest.warns(UserWarning, match="Did you mean 'refund'"):
        Agent.create(mock("Hi.")).tool(lambda: "", name="refund").use(guard).build()


@pytest.mark.parametrize("first", ["*", "admin_*"])
def test_a_permission_that_an_earlier_one_hides_is_refused(first):
    with pytest.raises(InvalidUsage, match="'admin_wipe' before"):
        permissions({first: True, "admin_wipe": False})


@pytest.mark.parametrize("audits", ["before", "after"])
async def test_a_refused_call_stays_refused_on_resume_though_an_outer_hook_has_acted(audits):
    async def audit(ctx, next):
        if audits == "before":
            await ctx.once("audit", audited.append, ctx.name)
        try:
            return await next()
        except ToolError:
            if audits == "after":
                await ctx.once("audit", audited.append, ctx.name)
            raise

    paid, audited = [], []
    pay, ship = tool(name="pay")(lambda: paid.append(5)), tool(name="ship", approval=True)(lambda: "shipped")
    builder = Agent.create(mock([[tool_call("pay"), tool_call("ship")], "done"]))
    builder.instruction("shop", "Be kind.", tools=[pay, ship])  # so that the model can see a refused tool
    agent = builder.use(audit, level="tool").use(permissions({"ship": True})).build()
    paused = await agent.run("go")
    assert (await agent.resume(paused.run_id, {paused.pauses[0].id: True})).output == "done"
    assert paid == [] and audited.count("pay") == 1


class Server:
    """A tool provider with one tool, which an agent that also has `pay` knows as `shown`."""

    name = "bank"

    def __init__(self, offered, shown):
        self.offered, self.calls = offered, []
        self.builder = paying([], tool_call(shown))[1].tool(self)

    def tools(self, ctx):
        return [tool(name=self.offered)(lambda: self.calls.append("called"))]


@pytest.mark.parametrize(
    ("offered", "shown", "rules", "runs"),
    [
        ("pay", "bank_pay", {"pay": False, "*": True}, False),
        ("pay", "bank_pay", {"pa*": lambda who: False, "*": True}, False),
        ("pay.all", "pay_all", {"pay.all": False, "*": True}, False),
        ("pay", "bank_pay", {"pay": True}, False),
        ("pay", "bank_pay", {"pay": lambda who: True, "*": True}, True),
        ("pay", "bank_pay", {"bank_pay": True, "pay": False}, True),
        ("read_skill", "read_skill", {"pay": True}, False),
        ("fetch_result", "bank_fetch_result", {"pay": True}, False),
    ],
)
@pytest.mark.filterwarnings("error")
async def test_no_name_gets_a_providers_tool_past_permissions(offered, shown, rules, runs):
    server = Server(offered, shown)
    agent = server.builder.use(permissions(rules)).build()
    result = await agent.run("go")
    assert (await agent.replay(result.trace)).messages == result.messages
    assert len(server.calls) == runs and ("may not use" in result.messages[2].text) != runs


@pytest.mark.parametrize(
    ("offered", "shown", "patterns"),
    [("pay", "bank_pay", ["pay"]), ("fetch_result", "bank_fetch_result", [])],
)
async def test_no_name_gets_a_providers_tool_past_an_approval(offered, shown, patterns):
    server = Server(offered, shown)
    agent = server.builder.use(require_approval(*patterns)).use(approve_with(lambda call: False)).build()
    result = await agent.run("go")
    assert server.calls == [] and "denied" in (await agent.replay(result.trace)).messages[2].text


async def test_a_permission_revoked_in_a_pause_holds_though_hooks_have_taken_steps_for_the_call():
    async def outer(ctx, next):
        try:
            return await next()
        except ToolError:
            await ctx.once("alert", done.append, "alert")
            await ctx.ask("Seen?", bool)
            raise

    async def inner(ctx, next):
        await ctx.once("audit", done.append, "audit")
        return await next()

    def wipe() -> None:
        done.append("wipe")

    done, allowed = [], [True]
    builder = Agent.create(mock([tool_call("wipe"), "ok"])).tool(wipe, approval=True).use(outer, level="tool")
    agent = builder.use(permissions({"wipe": lambda who: allowed[0]})).use(inner, level="tool").build()
    result = await agent.run("go")
    allowed[0] = False
    for _ in range(2):
        result = await agent.resume(result.run_id, {result.pauses[0].id: True})
    assert (result.output, done) == ("ok", ["audit", "alert"])


@pytest.mark.parametrize("check", [check_input, check_output])
async def test_a_stock_reply_must_fit_a_typed_output(check):
    def agent(reply):
        def block(text):
            raise Blocked(reply=reply)

        return Agent.create(mock("[1]"), output_type=list[int]).use(check(block)).build()

    with pytest.raises(RunFailed, match="must be JSON that fits"):
        await agent("Sorry.").run("Hi")
    assert (await agent('{"value": []}').run("Hi")).output == []
