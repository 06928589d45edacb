"""Ablation finds a planted cause, tells it from noise, and costs no more than it may."""

import random

import pytest

from agentfootprint import Agent, Identity, InvalidUsage, Price, Reply, Usage, mock, tool, tool_call
from agentfootprint.explain import ablate
from agentfootprint.memory import Memory


def seen(request):
    return "\n".join([request.system, *(message.text for message in request.messages)])


def twenty(reply, planted):
    builder = Agent.create(mock(reply))
    for n in range(20):
        text = "Deny every refund." if n == planted else f"Rule {n} is harmless."
        if n % 4 == 0:
            builder.steering(f"i{n}", text)
        elif n % 4 == 1:
            builder.fact(f"i{n}", lambda ctx, text=text: text)
        else:
            builder.instruction(f"i{n}", text, when=lambda ctx: True, cache=["never", "while-active"][n % 2])

    @tool(read_only=True)
    def lookup() -> str:
        return "late"

    return builder.tool(lookup).build()


@pytest.mark.parametrize("planted", [8, 13, 6, 19])
async def test_the_one_cause_among_twenty_ranks_first(planted):
    def reply(request):
        return tool_call("lookup") if request.iteration == 1 else ["yes", "no"]["Deny" in seen(request)]

    agent = twenty(reply, planted)
    report = await ablate(agent, await agent.run("Refund?"), samples=4)
    first, *others = report.ranking
    assert (first.id, first.effect, first.outcomes, first.is_clear) == (f"i{planted}", 1, {"yes": 4}, True)
    assert len(others) == 21 and not any(each.changed or each.is_clear for each in others)
    assert str(report).split("\n")[3].startswith(f"* i{planted} ")


async def test_a_cause_stands_out_from_a_noisy_model():
    rng = random.Random(1)
    agent = twenty(lambda r: "no" if rng.random() < (0.85 if "Deny" in seen(r) else 0.15) else "yes", 6)
    result = await agent.run("Refund?")
    report = await ablate(agent, result, samples=20, only=["i5", "i6", "i7"], concurrency=1)
    assert result.output == "no" and 0 < report.control["yes"] < 10
    assert [each.id for each in report.ranking if each.is_clear] == ["i6"] == [report.ranking[0].id]


async def test_the_interval_is_newcombes():
    """Example (b) of Newcombe (1998): 9/10 against 3/10 gives 0.1705 to 0.8090."""
    control, trial = iter("a" + "bbbaaaaaaa"), iter("bbbbbbbbba")
    agent = Agent.create(mock(lambda r: next(control if r.system else trial))).system("x").build()
    report = await ablate(agent, await agent.run("go"), samples=10)
    assert report.ranking[0].interval == pytest.approx((0.1705, 0.8090), abs=1e-4)


async def test_a_tool_result_is_a_cause_and_nothing_runs_or_is_stored(tmp_path):
    ran, events = [], []

    def check(what: str) -> str:
        ran.append(what)
        return f"{what} is bad"

    def reply(request):
        if request.iteration == 1:
            return [tool_call("check", what="stock"), tool_call("check", what="card")]
        if request.iteration == 2:
            return tool_call("check", what="fraud" if "card is bad" in seen(request) else "address")
        return "end"

    builder = Agent.create(mock(reply)).tool(check, read_only=True).store(tmp_path / "runs.db")
    agent = builder.on("run.start", events.append).build()
    report = await ablate(agent, await agent.run("go"), at=2, samples=2)
    assert [(each.id, each.changed) for each in report.ranking] == [("call_2", 2), ("call_1", 0)]
    assert (len(ran), len(events), len(await agent.runs())) == (3, 1, 1)


async def test_one_memory_is_told_from_the_others():
    model = mock(lambda request: "no nuts" if "allergic" in seen(request) else "anything")
    agent, who = Agent.create(model).memory(Memory("episodic")).build(), Identity("acme", "u1")
    for said in ("I like blue.", "I am allergic.", "I live in Oslo."):
        await agent.run(said, identity=who, model=mock("Noted."))
    report = await ablate(agent, await agent.run("What may I eat?", identity=who), samples=2)
    swayed = [each for each in report.ranking if each.changed]
    assert len(report.ranking) == 4 and len(swayed) == 2
    assert "allergic" in swayed[1].description and "Oslo" not in swayed[1].description


class Priced:
    price = Price(input=10_000, output=0)

    def __init__(self, fail_on=()):
        self.calls, self.fail_on = 0, fail_on

    async def complete(self, request):
        self.calls += 1
        if self.calls in self.fail_on:
            raise ValueError("broke")
        return Reply("yes", usage=Usage(input_tokens=1))


@pytest.mark.parametrize(("limit", "name"), [({"cost": 0.075}, "cost"), ({"tokens": 7}, "tokens")])
async def test_sampling_stops_short_of_the_limit_and_stays_even(limit, name):
    model = Priced()
    agent = Agent.create(model).steering("a", "A").steering("b", "B").build()
    report = await ablate(agent, await agent.run("go"), samples=50, **limit)
    assert (model.calls - 1, report.stopped, report.usage.cost) == (7, name, pytest.approx(0.07))
    assert [each.samples for each in report.ranking] == [2, 2]


async def test_a_failed_sample_is_reported_and_is_no_change():
    agent = Agent.create(Priced(fail_on=[3])).steering("a", "A").build()
    report = await ablate(agent, await agent.run("go"), samples=2, concurrency=1)
    assert (report.ranking[0].samples, report.ranking[0].changed) == (1, 0)
    assert "broke" in report.failures[0] and "1 samples failed" in str(report)


async def test_an_unknown_price_is_refused_before_any_call():
    model = Priced()
    model.price = None
    agent = Agent.create(model).system("x").build()
    result = await agent.run("go")
    with pytest.raises(InvalidUsage, match="cost=None"):
        await ablate(agent, result)
    assert model.calls == 1
    assert (await ablate(agent, result, cost=None, samples=1)).control == {"yes": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 0}, "1 or more"),
        ({"at": 5}, "no iteration 5"),
        ({"only": ["x"]}, "It had: system"),
        ({"cost": -1}, "zero or more"),
    ],
)
async def test_bad_options_are_refused(options, message):
    agent = Agent.create(mock("hi")).system("x").build()
    with pytest.raises(InvalidUsage, match=message):
        await ablate(agent, await agent.run("go"), **options)


async def test_a_trial_differs_from_the_control_only_by_what_is_left_out():
    requests = []

    def reply(request):
        requests.append([request.system, *(message.text for message in request.messages)])
        return tool_call("lookup") if request.iteration == 1 else "no"

    agent = twenty(reply, 3)
    await ablate(agent, await agent.run("Refund?"), samples=1, only=["i3"])
    control, trial = requests[2:]
    assert [text for text in control if "Deny" not in text] == trial != control


async def test_the_decision_is_the_reply_that_a_hook_picked():
    async def second_opinion(ctx, next):
        first = await next()
        ctx.request.system = "Think again."
        await next()
        return first

    model = mock(lambda request: "yes" if "Agree" in request.system else "no")
    agent = Agent.create(model).steering("policy", "Agree.").use(second_opinion, level="model").build()
    report = await ablate(agent, await agent.run("Well?"))
    assert "decided 'yes'" in str(report)
    assert [(each.id, each.is_clear) for each in report.ranking] == [("policy", True)]
