"""Spans and metrics, through the real SDK, under the names that the conventions package gives."""

import asyncio
import json
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics

from agentfootprint import (
    Agent,
    Completed,
    Deny,
    FootprintError,
    Identity,
    Parallel,
    Reply,
    RunFailed,
    Usage,
    mock,
    tool_call,
)
from agentfootprint.observe import OpenTelemetry
from agentfootprint.testing import contains, scoring


class Sdk:
    def __init__(self):
        self.exporter, self.reader, self.tracers = (
            InMemorySpanExporter(),
            InMemoryMetricReader(),
            TracerProvider(),
        )
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters, self.tracer = MeterProvider([self.reader]), self.tracers.get_tracer("host")

    def recorder(self, **options):
        return OpenTelemetry(tracer_provider=self.tracers, meter_provider=self.meters, **options)

    def spans(self, prefix=""):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(prefix)]

    def tree(self, parent=None):
        """Each span's name with those inside it, sorted."""
        found = [span for span in self.spans() if (span.parent and span.parent.span_id) == parent]
        return sorted((span.name, *self.tree(span.context.span_id)) for span in found)

    def metrics(self):
        scopes = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name: metric.data.data_points for scope in scopes for metric in scope.metrics}


@pytest.fixture
def sdk(caplog):
    yield Sdk()
    assert not [r for r in caplog.get_records("call") if r.name.startswith(("footprint", "opentelemetry"))]


CHAT = ("chat mock",)


def clerk(name="clerk", body=None, **options):
    async def look(order: str) -> str:
        await asyncio.sleep(0)
        return body() if body else "parcel shipped"

    return Agent.create(mock([tool_call("look", order="order-17"), "all fine"]), name=name).tool(
        look, **options
    )


def boss(*clerks):
    calls = [tool_call(each.name, input="check") for each in clerks]
    return Agent.create(mock([calls, "done"]), name="boss").tool(*(each.as_tool() for each in clerks))


async def test_spans_nest_from_the_host_through_concurrent_sub_agents_to_a_tools_own(sdk):
    def query():
        with sdk.tracer.start_as_current_span("SELECT"):
            return "row"

    inner = [clerk("a", query).build(), clerk("b", query).recorder(sdk.recorder()).build()]
    agent = boss(*inner).recorder(sdk.recorder()).build()
    with sdk.tracer.start_as_current_span("request") as request:
        await agent.run("go")
        assert trace.get_current_span() is request
    look = ("execute_tool look", ("SELECT",))
    calls = [(f"execute_tool {name}", (f"invoke_agent {name}", CHAT, CHAT, look)) for name in "ab"]
    assert sdk.tree() == [("request", ("invoke_agent boss", CHAT, CHAT, *calls))]


async def test_a_composition_is_a_workflow_and_concurrent_runs_stay_apart(sdk):
    team = Parallel.create("team").branch(clerk("a").build()).branch(clerk("b").build())
    team = team.recorder(sdk.recorder()).build()
    await asyncio.gather(*(team.run("go", run_id="same", identity=Identity(tenant)) for tenant in "xy"))
    agents = [(f"invoke_agent {name}", CHAT, CHAT, ("execute_tool look",)) for name in "ab"]
    assert sdk.tree() == [("invoke_workflow team", *agents)] * 2


async def test_a_sub_agent_can_be_traced_alone(sdk):
    agent = boss(clerk(approval=True).recorder(sdk.recorder()).build()).build()
    paused = await agent.run("go")
    await agent.resume(paused.run_id, {paused.pauses[0].id: True})
    assert sdk.tree() == [("invoke_agent clerk", CHAT), ("invoke_agent clerk", CHAT, ("execute_tool look",))]
    first, second = sdk.spans("invoke_agent")
    assert second.links[0].context.span_id == first.context.span_id


async def test_a_resume_elsewhere_links_to_the_span_that_paused_and_repeats_none(sdk):
    def build(sdk):
        return boss(clerk(approval=True).build()).recorder(sdk.recorder()).build()

    paused, later = await build(sdk).run("go"), Sdk()
    checkpoint = json.loads(json.dumps(paused.checkpoint()))
    result = await build(later).resume(checkpoint, {paused.pauses[0].id: True})
    await build(later).replay(result.trace)
    [before], [after] = sdk.spans("invoke_agent boss"), later.spans("invoke_agent boss")
    assert [(link.context.trace_id, link.context.span_id) for link in after.links] == [before.context[:2]]
    assert before.attributes["agentfootprint.run.status"] == "paused"
    assert [event.name for event in sdk.spans("execute_tool clerk")[0].events] == []
    assert [event.name for event in sdk.spans("invoke_agent clerk")[0].events] == ["pause.request"]
    inner = ("execute_tool clerk", ("invoke_agent clerk", CHAT, ("execute_tool look",)))
    assert later.tree() == [("invoke_agent boss", CHAT, inner)]


async def test_attributes_and_metrics_follow_the_conventions(sdk):
    model = mock([tool_call("look", order="o"), Reply("fine", usage=Usage(100, 7, 60, 30, 0.5))])
    model.name = "bedrock/claude-x"
    agent = clerk().use(scoring(contains("fine"))).recorder(sdk.recorder(content=True)).build()
    await agent.run("go", model=model, identity=Identity(conversation="c1"))
    chat = sdk.spans("chat claude-x")[-1]
    assert chat.kind is trace.SpanKind.CLIENT
    assert {k.removeprefix("gen_ai."): v for k, v in chat.attributes.items() if len(str(v)) < 20} == {
        "operation.name": "chat",
        "provider.name": "aws.bedrock",
        "conversation.id": "c1",
        "request.model": "claude-x",
        "response.model": "claude-x",
        "response.finish_reasons": ("stop",),
        "usage.input_tokens": 100,
        "usage.output_tokens": 7,
        "usage.cache_read.input_tokens": 60,
        "usage.cache_creation.input_tokens": 30,
        "agentfootprint.cost": 0.5,
    }
    [score] = sdk.spans("invoke_agent")[0].events
    assert (score.name, score.attributes["gen_ai.evaluation.score.label"]) == (
        "gen_ai.evaluation.result",
        "pass",
    )
    metrics = sdk.metrics()
    used = {*metrics, *score.attributes, *(name for span in sdk.spans() for name in span.attributes)}
    known = {
        v for module in (gen_ai_attributes, gen_ai_metrics) for v in vars(module).values() if type(v) is str
    }
    assert {name for name in used if not name.startswith("agentfootprint.")} <= known
    tokens = {
        point.attributes["gen_ai.token.type"]: point.sum for point in metrics["gen_ai.client.token.usage"]
    }
    assert tokens == {"input": 100, "output": 7} and metrics["agentfootprint.cost"][0].value == 0.5
    timed = {
        p.attributes["gen_ai.operation.name"]: p.count for p in metrics["gen_ai.client.operation.duration"]
    }
    assert timed == {"chat": 2, "execute_tool": 1, "invoke_agent": 1}
    assert metrics["gen_ai.client.operation.time_to_first_chunk"][0].count == 1


@pytest.mark.parametrize("content", [False, True])
async def test_prompts_and_results_are_in_spans_only_if_asked_for(sdk, content):
    agent = clerk().system("be discreet").recorder(sdk.recorder(content=content)).build()
    await agent.run("my question")
    await clerk(body=lambda: {}["bad key"]).recorder(sdk.recorder(content=content)).build().run("go")
    exported = "".join(span.to_json() for span in sdk.spans())
    words = ["be discreet", "my question", "order-17", "parcel shipped", "all fine", "bad key"]
    assert [word for word in words if word in exported] == (words if content else [])
    if content:
        sent = json.loads(sdk.spans("chat")[1].attributes["gen_ai.input.messages"])
        assert [part["type"] for each in sent for part in each["parts"]] == [
            "text",
            "tool_call",
            "tool_call_response",
        ]


async def test_failures_mark_their_spans_and_each_attempt_has_its_own(sdk):
    await clerk(body=lambda: 1 / 0, read_only=True, retries=1).recorder(sdk.recorder()).build().run("go")
    assert [span.attributes["error.type"] for span in sdk.spans("execute_tool")] == ["ZeroDivisionError"] * 2
    assert sdk.spans("invoke_agent")[0].status.is_ok
    sdk.exporter.clear()
    with pytest.raises(RunFailed):
        await clerk().recorder(sdk.recorder()).build().run("go", model=mock(lambda request: [][0]))
    assert [(s.status.is_ok, s.attributes["error.type"]) for s in sdk.spans()] == [(False, "IndexError")] * 2


async def test_a_cancelled_run_leaves_no_span_open_or_current(sdk):
    async def hang(request):
        await asyncio.Event().wait()

    async with Agent.create(mock(hang)).recorder(sdk.recorder()).build().run("go") as run:
        async for event in run:
            if event.type == "model.start":
                break
    assert sdk.tree() == [("invoke_agent agent", CHAT)] and not trace.get_current_span().is_recording()
    assert sdk.spans("chat")[0].attributes["agentfootprint.unfinished"]


async def test_without_an_sdk_the_journal_is_untouched():
    result = await clerk().recorder(OpenTelemetry()).build().run("go")
    assert len(result.trace.records) == len((await clerk().build().run("go")).trace.records)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "agentfootprint.observe.spans", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(FootprintError, match=r"agentfootprint\[otel\]"):
        OpenTelemetry()


@pytest.mark.parametrize("answer", [Completed("Sent."), Deny()])
async def test_a_call_in_doubt_that_a_person_settles_ends_its_own_span_and_not_the_agents(sdk, answer):
    def send() -> str:
        raise TimeoutError

    model = mock([tool_call("send"), "Over."])
    agent = Agent.create(model).tool(send).recorder(sdk.recorder(content=True)).build()
    paused = await agent.run("Hi")
    sdk.exporter.clear()
    await agent.resume(paused.run_id, {paused.pauses[0].id: answer})
    assert sdk.tree() == [("invoke_agent agent", CHAT, ("execute_tool send",))]
    [root], [call] = sdk.spans("invoke"), sdk.spans("execute")
    assert root.status.is_ok and root.attributes["agentfootprint.run.status"] == "done"
    assert call.status.is_ok == isinstance(answer, Completed)


async def test_a_model_call_in_doubt_that_a_person_settles_has_a_span(sdk):
    class Acting:
        acts, name = True, "mock"

        async def complete(self, request):
            raise TimeoutError

    agent = Agent.create(Acting()).recorder(sdk.recorder(content=True)).build()
    paused = await agent.run("Hi")
    sdk.exporter.clear()
    await agent.resume(paused.run_id, {paused.pauses[0].id: Completed("Over.")})
    assert sdk.tree() == [("invoke_agent agent", CHAT)]
