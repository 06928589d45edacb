"""The real Claude Code as an agent's model, with a subscription's token and no API key."""

import json

import pytest
from pydantic import BaseModel

from agentfootprint import Agent, Identity, InvalidUsage, Message, Phases, Request, mock, tool, with_fallback
from agentfootprint.models.errors import Unavailable
from agentfootprint.runtimes import Claude, Codex
from tests.runtimes.coding_agents import KEY, rig
from tests.support.standins import Call, HttpError, Reply

pytestmark = [pytest.mark.xdist_group("coding-agents"), pytest.mark.timeout(300)]


class Verdict(BaseModel):
    refunded: int


@pytest.fixture
def claude(tmp_path):
    with rig("claude", tmp_path) as claude:
        claude.runtime = claude.runtime.with_options(api_key=None, secrets={"CLAUDE_CODE_OAUTH_TOKEN": KEY})
        yield claude
    assert claude.outside == []


def calls(name, **args):
    return Reply(calls=[Call(name, args)])


async def test_our_loop_runs_our_tool_once_across_a_pause_and_gets_a_typed_output(claude):
    refunds = []

    @tool(approval=True)
    def refund(order: int) -> str:
        """Refund an order."""
        refunds.append(order)
        return "Receipt R-77"

    def build():
        model = claude.runtime.thread(tools=[]).as_model()
        return Agent.create(model, output_type=Verdict).system("You handle refunds.").tool(refund).build()

    claude.script += [
        calls("mcp__app__refund", order="seven"),
        calls("mcp__app__refund", order=7),
        calls("StructuredOutput", refunded=7),
    ]
    paused = await build().run("Refund order 7.")
    assert (paused.pauses[0].tool, paused.pauses[0].args, refunds) == ("refund", {"order": 7}, [])
    done = await build().resume(paused.checkpoint(), {paused.pauses[0].id: True})
    assert (done.output, refunds) == (Verdict(refunded=7), [7])

    assert "is not of type" in claude.prompts[1]
    last = claude.service.requests[-1]
    assert {tool["name"] for tool in last.body["tools"]} == {"mcp__app__refund", "StructuredOutput"}
    assert all(
        text in claude.prompts[-1] for text in ("You handle refunds.", "Refund order 7.", "Receipt R-77")
    )
    assert last.headers["authorization"] == f"Bearer {KEY}" and "x-api-key" not in last.headers
    assert any(event.type == "runtime.record" for event in done.trace.events)
    assert (await build().replay(done.trace)).output == done.output
    assert (len(claude.prompts), refunds) == (3, [7])


async def test_it_takes_over_a_conversation_and_its_own_tools_still_need_approval(claude, tmp_path):
    who = Identity(conversation="c")
    agent = Agent.create(mock("Noted, Zanzibar.")).tool(island).build()
    await agent.run("Remember my island.", identity=who)
    claude.script += [claude.shell("touch made.txt"), f"I may not. {KEY}", "Still Zanzibar."]
    model = claude.runtime.thread().as_model()
    first = await agent.run("Write it down.", identity=who, model=model)
    second = await agent.run("Which one?", identity=who, model=model)
    assert (first.output, second.output) == ("I may not. [secret]", "Still Zanzibar.")
    assert model.acts and not (claude.work / "made.txt").exists()
    assert claude.prompts[-1].count("Noted, Zanzibar.") == 1 and "touch made.txt" in claude.prompts[-1]
    assert {"Bash", "mcp__app__island"} <= {tool["name"] for tool in json.loads(claude.prompts[-1])["tools"]}


async def test_it_is_a_phases_model_with_our_tool_and_a_typed_deliverable(claude, tmp_path):
    asked = []

    def build():
        model = claude.runtime.thread(tools=[]).as_model()
        return (
            Phases.create(mock(lambda request: asked.append(request.messages) or "Reported."))
            .store(tmp_path / "runs.db")
            .phase("plan", "Plan it.", model=mock("Ask the islanders."))
            .phase("settle", "Settle it.", model=model, tools=[island], output_type=Verdict, review=True)
            .phase("report", "Report it.")
            .build()
        )

    claude.script += [
        calls("mcp__app__island"),
        calls("StructuredOutput", refunded=7),
        calls("StructuredOutput", refunded=8),
    ]
    result = await build().run("Refund the order.")
    for answer in ("It was order 8.", True):
        result = await build().resume(result.run_id, {result.pauses[0].id: answer})
    assert (result.output, result.state["settle"]) == ("Reported.", Verdict(refunded=8))
    assert all(text in claude.prompts[-1] for text in ("Settle it.", "islanders", "Zanzibar", "was order 8"))
    assert (await build().replay(result.trace)).output == "Reported."
    ((brief,),) = asked
    assert '{"refunded":8}' in brief.text and "Zanzibar" not in brief.text
    assert len(claude.prompts) == 3


async def test_its_failure_moves_on_to_a_fallback(claude):
    claude.script += [HttpError(400, "Out of credit.")] * 3
    model = with_fallback(claude.runtime.thread(tools=[]).as_model(), mock("Instead."))
    result = await Agent.create(model).tool(island).build().run("Hi")
    (fell_back,) = [event for event in result.trace.events if event.type == "model.fallback"]
    assert result.output == "Instead." and "Out of credit." in fell_back.error


@pytest.mark.parametrize("script", ["sleep 0.2; exit 3", "exec sleep 60"])
async def test_cut_off_it_is_in_doubt_only_if_it_has_tools_of_its_own(tmp_path, script):
    program = tmp_path / "broken"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    runtime = Claude(program=program, timeout=1)
    assert (await Agent.create(runtime.thread().as_model()).build().run("Hi")).pauses[0].kind == "in_doubt"
    with pytest.raises(Unavailable):
        await runtime.thread(tools=[]).as_model().complete(Request(messages=[Message("user", "Hi")]))


def island() -> str:
    """Name an island."""
    return "Zanzibar"


def test_no_other_runtime_is_a_model():
    with pytest.raises(InvalidUsage, match="Only a Claude thread"):
        Codex().thread().as_model()
