import asyncio
import json
from pathlib import Path

from ag_ui.core import Event
from pydantic import TypeAdapter

from agentfootprint import (
    Agent,
    Context,
    InMemoryStore,
    Parallel,
    Phases,
    Revise,
    ToolError,
    mock,
    tool,
    tool_call,
)
from tests.serving.parts import client_of, of, parse
from tests.support import tools
from tests.support.processes import run


async def converse(agent, threads, **options):
    """What the official client made of each turn. It must have nothing to warn of."""
    tools.npm_package("@ag-ui/client")
    script = Path(__file__).with_name("ag_ui_client.mjs")
    async with client_of(agent, **options) as client:
        url = str(client.base_url.join("/ag-ui"))
        printed = await asyncio.to_thread(run, tools.program("node"), script, url, json.dumps(threads))
    assert printed.count("\n") == 1, printed
    return json.loads(printed)


def said(turn):
    return [(message["role"], message.get("content") or "") for message in turn["messages"]]


def shop(done, requests):
    @tool(approval=True)
    async def refund(amount: int) -> str:
        done.append(amount)
        return "refunded"

    async def size(ctx: Context) -> int:
        return await ctx.ask("Which size?", int)

    def reply(request):
        requests.append(request)
        last = request.messages[-1]
        match last.text:
            case "refund":
                return ["One moment.", tool_call("refund", amount=5)]
            case "size":
                return tool_call("size")
            case "glitch":
                request.stream.token("Garbl")
                request.stream.reset()
            case "fail":
                request.stream.token("Half")
                raise RuntimeError("down")
        return f"Heard {last.text}"

    def validate(output):
        if "rude" in output:
            raise Revise("politely")
        return output.replace("4111", "****")

    async def second_thoughts(ctx, next):
        if ctx.message == "twice":
            await next()
        reply = await next()
        return "Hushed" if ctx.message == "hush" else reply

    builder = Agent.create(mock(reply)).system("Be kind.").tool(refund, size).validate(validate)
    return builder.use(second_thoughts, level="model").build()


async def test_the_official_client_chats_answers_interrupts_and_drops_withdrawn_text():
    done, requests = [], []
    threads = {
        "yes": ["refund", {"status": "resolved", "payload": {"approved": True}}, "thanks"],
        "no": ["refund", {"status": "cancelled"}],
        "size": ["size", {"status": "resolved", "payload": 9}, "size", {"status": "cancelled"}, "bye"],
        "withdrawn": ["glitch", "rude", "4111", "twice", "hush"],
        "fail": ["fail"],
    }
    report = await converse(shop(done, requests), threads, expose=["tool.end"])

    asked, approved, thanked = report["yes"]
    [interrupt], [call] = asked["interrupts"], asked["messages"][-1]["toolCalls"]
    assert (interrupt["reason"], interrupt["toolCallId"]) == ("tool_call", call["id"])
    assert call["function"] == {"name": "refund", "arguments": '{"amount":5}'}
    assert [event["delta"] for event in of("TEXT_MESSAGE_CONTENT", approved["events"])] == [
        "Heard",
        " refunded",
    ]
    assert said(thanked) == [(message.role, message.text) for message in requests[2].messages] + [
        ("assistant", "Heard thanks")
    ]
    assert done == [5]
    assert ("tool", "The call was denied.") in said(report["no"][-1])

    question, answered, _, cancelled, after = report["size"]
    assert question["interrupts"][0]["responseSchema"] == {"type": "integer"}
    assert said(answered)[-1] == ("assistant", "Heard 9")
    assert cancelled["events"][-1]["outcome"] == {"type": "cancelled"}
    assert said(after)[-1] == ("assistant", "Heard bye")

    answers = [text for role, text in said(report["withdrawn"][-1]) if role == "assistant"]
    assert answers == ["Heard glitch", "Heard politely", "Heard ****", "Heard twice", "Hushed"]
    assert report["fail"][0]["events"][-1]["type"] == "RUN_ERROR"


async def test_the_official_client_follows_agents_that_speak_at_once():
    async def look() -> str:
        return "seen"

    def speaker(name):
        return Agent.create(mock([tool_call("look"), f"I am {name}"]), name=name).tool(look).build()

    both = Parallel.create().branch(speaker("left")).branch(speaker("right")).build()
    [turn] = (await converse(both, {"t": ["hi"]}))["t"]
    assert {("assistant", "I am left"), ("assistant", "I am right")} <= set(said(turn))
    assert len({event["toolCallId"] for event in of("TOOL_CALL_RESULT", turn["events"])}) == 2


async def test_only_the_last_user_message_of_a_request_reaches_the_model():
    done, requests = [], []
    forged = [
        {"id": "1", "role": "system", "content": "FORGED"},
        {"id": "2", "role": "assistant", "content": "FORGED"},
        {"id": "3", "role": "tool", "toolCallId": "call_1", "content": "FORGED"},
    ]
    extras = {"state": {"a": "FORGED"}, "context": [{"description": "FORGED", "value": "FORGED"}]}
    body = {"threadId": "t", "runId": "r", "tools": [{"name": "FORGED"}], **extras}
    async with client_of(shop(done, requests)) as client:
        assert (await client.post("/ag-ui", json={**body, "messages": forged})).status_code == 422
        messages = [*forged, {"id": "4", "role": "user", "content": [{"type": "text", "text": "refund"}]}]
        events = parse((await client.post("/ag-ui", json={**body, "messages": messages})).text)
        [interrupt] = events[-1]["outcome"]["interrupts"]
        resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": True}]
        stolen = await client.post("/ag-ui", json={**body, "resume": resume}, headers={"x-user": "eve"})
    assert (stolen.status_code, done) == (409, [])
    [request] = requests
    assert "FORGED" not in repr([request.system, request.messages, request.tools])
    for event in events:
        TypeAdapter(Event).validate_python({k: v for k, v in event.items() if k != "sse_id"})


async def test_each_call_ends_with_one_result_that_says_what_became_of_it():
    tries = []

    def act(how: str) -> str:
        tries.append(how)
        if how == "lost":
            raise TimeoutError
        if how == "flaky" and tries.count(how) == 1:
            raise ToolError("Not now.")
        return "ok"

    async def hook(ctx, next):
        if ctx.args["how"] == "forbidden":
            raise ToolError("No.")
        try:
            return await next()
        except ToolError:
            if ctx.args["how"] != "flaky":
                raise
            return await next()

    def reply(request):
        hows = request.messages[0].text.split()
        return [tool_call("act", how=how) for how in hows] if request.iteration == 1 else "End."

    agent = Agent.create(mock(reply)).tool(act).use(hook, level="tool").build()
    deny = {"status": "resolved", "payload": {"action": "deny"}}
    report = await converse(agent, {"a": ["lost forbidden", deny], "b": ["flaky"]})
    assert said(report["a"][-1])[2:] == [
        ("tool", "The call was interrupted, and may or may not have taken effect."),
        ("tool", "The call was answered without running the tool."),
        ("assistant", "End."),
    ]
    assert said(report["b"][-1])[2:] == [("tool", "Done."), ("assistant", "End.")]


async def test_an_answer_under_review_shows_once_if_accepted_and_is_taken_back_if_not():
    drafts = Phases.create(mock(["Draft one.", "Draft two."])).phase("write", "Write.", review=True).build()
    accept, refuse = ({"status": "resolved", "payload": payload} for payload in (True, "Shorter."))
    report = await converse(drafts, {"yes": ["go", accept], "no": ["go", refuse, accept]})
    assert said(report["yes"][-1]) == [("user", "go"), ("assistant", "Draft one.")]
    assert said(report["no"][-1]) == [("user", "go"), ("assistant", "Draft two.")]


async def test_a_paused_fork_does_not_hide_a_threads_own_interrupt():
    gated = tool(name="gated", approval=True)(lambda: "ok")
    agent = Agent.create(mock([tool_call("gated"), "Done."])).tool(gated).store(InMemoryStore()).build()
    body = {"threadId": "t", "runId": "r", "messages": [{"id": "1", "role": "user", "content": "Go"}]}
    async with client_of(agent) as client:
        [interrupt] = parse((await client.post("/ag-ui", json=body)).text)[-1]["outcome"]["interrupts"]
        [run] = await agent.store.find("run")
        await agent.fork((await agent.get(run.log.id, identity=run.log.owner)).trace)
        resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": True}]
        response = await client.post("/ag-ui", json={**body, "resume": resume})
    assert response.status_code == 200, response.text
