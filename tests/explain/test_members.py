"""Forks and ablation reach the agents of phases and patterns."""

import pytest

from agentfootprint import Agent, InvalidUsage, Phases, Sequence, mock, patterns, steering, tool_call
from agentfootprint.explain import ablate
from agentfootprint.observe import Summary

POLICY = steering("policy", "Deny refunds.")


class Desk:
    """Two phases. The first looks an order up, and denies only a late one under the policy."""

    def __init__(self):
        self.seen, self.lookups = [], 0
        self.pipeline = (
            Phases.create(mock(self.rule))
            .phase("rule", "Decide for SECRET.", tools=[self.lookup], injections=[POLICY])
            .phase("write", "Tell them.", model=mock(lambda r: r.messages[0].text[-3:].strip().upper()))
            .redact(lambda text: text.replace("SECRET", "***"))
            .build()
        )

    def lookup(self) -> str:
        self.lookups += 1
        return "late"

    def rule(self, request):
        self.seen.append(seen := " ".join([request.system, *(m.text for m in request.messages)]))
        if request.iteration == 1:
            return tool_call("lookup")
        return "no" if "Deny" in seen and "late" in seen else "yes"


def causes(report):
    return {each.id for each in report.ranking if each.changed}


async def test_a_pipeline_forks_without_an_injection_and_repeats_no_call():
    desk = Desk()
    result = await desk.pipeline.run("Refund?")
    fork = await desk.pipeline.fork(result.trace, without=["policy"])
    later = await desk.pipeline.fork(result.trace, at=2, without=["policy"])
    assert (result.output, fork.output, later.output, desk.lookups) == ("NO", "YES", "NO", 1)
    report = await ablate(desk.pipeline, fork, of="rule", samples=1)
    assert report.control == {"yes": 1} and not causes(report)


async def test_a_phase_is_ablated_under_its_pipelines_redaction():
    desk = Desk()
    result = await desk.pipeline.run("Refund?")
    assert causes(await ablate(desk.pipeline, result, of="rule", samples=1)) == {"policy", "call_1"}
    assert desk.lookups == 1 and not any("SECRET" in seen for seen in desk.seen)
    last = await ablate(desk.pipeline, result, samples=1)
    assert ([each.id for each in last.ranking], last.control) == (["phase"], {"no": 1})


async def test_a_member_is_ablated_through_its_pattern_or_by_itself_and_no_recorder_hears():
    summary = Summary()
    model = mock(lambda request: "no" if request.system else "yes")
    writer = Agent.create(model, name="writer").inject(POLICY).recorder(summary).build()
    pattern = patterns.reflection(writer, Agent.create(mock("APPROVED"), name="critic").build())
    result = await pattern.run("Refund?")
    assert causes(await ablate(pattern, result, of="writer", samples=1)) == {"policy"}
    assert causes(await ablate(writer, result, samples=1)) == {"policy"}
    assert summary.models["mock"].calls == 1
    assert (await pattern.fork(result.trace, without=["policy"])).output == "yes"


async def test_each_refusal_names_its_cure():
    one, other = (Agent.create(mock("Hi.")).build() for _ in range(2))

    async def hidden(ctx, text):
        return await ctx.call(one, text)

    twins, hiding = Sequence.create().step(one).step(other).build(), Sequence.create().step(hidden).build()
    trace, hidden_trace = (await twins.run("Hi")).trace, (await hiding.run("Hi")).trace
    refusals = {
        "its own name=": lambda: ablate(twins, trace),
        "It has: agent": lambda: ablate(twins, trace, of="x"),
        "pass that agent itself": lambda: ablate(hiding, hidden_trace),
        "no injection 'x'": lambda: twins.fork(trace, without=["x"]),
        "use ablate": lambda: twins.fork(trace, results={"call_1": "x"}),
    }
    for cure, attempt in refusals.items():
        with pytest.raises(InvalidUsage, match=cure):
            await attempt()
