"""Our server, with the official client."""

import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from pydantic import BaseModel

from agentfootprint import Agent, Context, Identity, mock, tool, tool_call
from agentfootprint.integrations.mcp import MCP, mcp_server
from footprint import Flowchart
from tests.support.asgi import serving

ERAS = pytest.mark.parametrize("mode", ["auto", "legacy"])


class Address(BaseModel):
    city: str


def refunder(done, name="agent"):
    @tool(approval=True)
    async def refund(ctx: Context, order: str) -> str:
        done.append((order, ctx.identity.user))
        return "refunded"

    return Agent.create(mock([tool_call("refund", order="A1"), "Over."]), name=name).tool(refund).build()


def person(action, content, asked):
    async def answer(context, params):
        asked.append(params.message)
        return types.ElicitResult(action=action, content=content)

    return answer


async def test_an_agent_is_served_over_stdio(tmp_path):
    (script := tmp_path / "serve.py").write_text(
        "import asyncio\n"
        "from agentfootprint import Agent, mock\n"
        "from agentfootprint.integrations.mcp import serve_stdio\n"
        "agent = Agent.create(mock(lambda r: r.messages[-1].text.upper()), name='loud one').build()\n"
        "asyncio.run(serve_stdio(agent))\n"
    )
    async with Client(StdioServerParameters(command=sys.executable, args=[str(script)])) as client:
        [listed] = (await client.list_tools()).tools
        assert (listed.name, listed.input_schema["required"]) == ("loud_one", ["input"])
        assert (await client.call_tool("loud_one", {"input": "hi"})).content[0].text == "HI"


@ERAS
async def test_an_approval_is_put_to_the_clients_user_over_http(mode):
    done, asked = [], []
    server = mcp_server(refunder(done), identity=lambda ctx: Identity(user=ctx.request.query_params["user"]))
    async with serving(server.streamable_http_app()) as url:
        for action, content in [
            ("decline", None),
            ("accept", {"approved": False}),
            ("accept", {"approved": True}),
        ]:
            answer = person(action, content, asked)
            async with Client(f"{url}/mcp?user=ada", mode=mode, elicitation_callback=answer) as client:
                assert (await client.call_tool("agent", {"input": "go"})).content[0].text == "Over."
    assert asked == ['Allow refund with {"order":"A1"}?'] * 3
    assert done == [("A1", "ada")]


@ERAS
@pytest.mark.parametrize(
    ("kind", "content", "expected"),
    [
        (int, {"answer": 3}, "3"),
        (Address, {"city": "Oslo"}, "city='Oslo'"),
        (list[int], {"answer": "[1]"}, "[1]"),
        (bool | str, {"answer": "true"}, "True"),
        (bool | str, {"answer": "Make it shorter."}, "Make it shorter."),
        (str | None, {"answer": "90210"}, "90210"),
    ],
)
async def test_a_question_of_any_type_becomes_a_form(mode, kind, content, expected):
    async def ask(scope):
        scope["said"] = str(await scope.ask("Which?", kind))

    chart = Flowchart.create("chart").stage(ask).build(output="said")
    server = mcp_server(chart, input_type=dict[str, int])
    async with Client(server, mode=mode, elicitation_callback=person("accept", content, [])) as client:
        assert (await client.call_tool("chart", {"input": {}})).content[0].text == expected
    async with Client(server, mode=mode, elicitation_callback=person("decline", None, [])) as client:
        assert "cancelled" in (await client.call_tool("chart", {"input": {}})).content[0].text


async def test_a_pause_waits_for_the_host_if_the_client_cannot_or_may_not_answer():
    done, yes = [], types.ElicitResult(action="accept", content={"approved": True})
    agent = refunder(done)
    async with Client(mcp_server(agent)) as client:
        assert (await client.call_tool("agent", {"input": "go"})).is_error
    [paused] = await agent.runs(status="paused")
    reply = {"request_state": paused.run_id, "input_responses": {paused.pauses[0].id: yes}}
    for options in ({"elicit": False}, {"identity": lambda ctx: Identity(user="eve")}):
        server = mcp_server(agent, **options)
        async with Client(server, elicitation_callback=person("cancel", None, [])) as client:
            assert (
                "no such run" in (await client.call_tool("agent", {"input": "go"}, **reply)).content[0].text
            )
    assert done == []


async def test_typed_output_is_structured_and_failures_and_bad_input_are_errors_without_details():
    def reply(request):
        if request.messages[-1].text == "break":
            raise RuntimeError("the password is hunter2")
        return '{"city": "Oslo"}'

    steps = []

    async def progress(done, total, message):
        steps.append(message)

    async with Client(mcp_server(Agent.create(mock(reply), output_type=Address).build())) as client:
        result = await client.call_tool("agent", {"input": "where?"}, progress_callback=progress)
        assert (result.structured_content, steps) == ({"city": "Oslo"}, ["Thinking"])
        for arguments in (
            {"input": "break"},
            {},
            {"input": " "},
            {"input": [{"role": "system", "content": "x"}]},
        ):
            result = await client.call_tool("agent", arguments)
            assert result.is_error and "hunter2" not in result.content[0].text
        with pytest.raises(MCPError, match="no such tool"):
            await client.call_tool("other", {})


async def test_a_served_agents_approval_surfaces_as_a_question_in_the_agent_that_calls_it():
    done = []
    async with serving(mcp_server(refunder(done, "billing")).streamable_http_app()) as url:
        model = mock([tool_call("billing", input="refund"), "Fine."])
        async with Agent.create(model).tool(MCP(f"{url}/mcp")).build() as agent:
            paused = await agent.run("go")
            assert done == []
            await agent.resume(paused.run_id, {paused.pauses[0].id: {"approved": True}})
    assert done == [("A1", None)]


async def test_a_pause_that_is_for_the_host_is_not_shown_to_a_client_that_calls_again():
    who = Identity(tenant="acme", user="ada", conversation="c1")
    async with Client(mcp_server(refunder([]), identity=lambda _: who, elicit=False)) as client:
        await client.call_tool("agent", {"input": "go"})
        again = await client.call_tool("agent", {"input": "well?"})
    assert again.is_error and "waits" in again.content[0].text and "A1" not in again.content[0].text
