import json

import pytest
from pydantic import BaseModel

from agentfootprint import Agent, Image, InvalidUsage, Message, Phases, RunFailed, SideQuest, mock, tool_call
from agentfootprint.memory import Documents
from agentfootprint.presets import support_bot
from agentfootprint.toolkit import ask_user, query_llm, user_output


class Cause(BaseModel):
    file: str


def scripted(*replies):
    """Gives these replies in turn, whichever agent asks."""
    requests, replies = [], iter(replies)
    made = mock(lambda request: requests.append(request) or next(replies))
    made.requests = requests
    return made


def whole(request):
    return "\n".join([request.system, *(message.text for message in request.messages)])


def read_log() -> str:
    return "CHATTER in the log"


async def test_a_phase_sees_the_task_and_earlier_deliverables_but_not_their_chat():
    llm, other = scripted(tool_call("read_log"), "{}", '{"file": "a.py"}'), scripted(" ", "Patch a.py")
    picture = Image(b"1", "image/png")
    pipeline = (
        Phases.create(llm)
        .system("Be exact.")
        .phase("find", "FIND it.", output_type=Cause, tools=[read_log])
        .phase("fix", "FIX it.", model=other)
        .build()
    )
    result = await pipeline.run(["It crashes.", picture])
    second = other.requests[0]

    assert (result.output, result.state["find"]) == ("Patch a.py", Cause(file="a.py"))
    assert second.system == "Be exact.\n\nFIX it." and not second.tools
    assert [m.content for m in second.messages] == [
        ("It crashes.", picture, '## Deliverable of find\n{"file":"a.py"}')
    ]


async def test_a_deliverable_must_fit_its_json_schema():
    llm = scripted('{"n": 0}', '{"n": 2}')
    schema = {"type": "object", "properties": {"n": {"$ref": "#/$defs/N"}}, "$defs": {"N": {"minimum": 1}}}
    assert (await Phases.create(llm).phase("a", "Count.", output_type=schema).build().run("go")).output == {
        "n": 2
    }
    assert "$.n: 0 is less than the minimum" in llm.requests[1].messages[-1].text


async def test_a_hook_or_a_person_extends_the_turn_budget():
    llm, grants = scripted(*[tool_call("read_log")] * 4, "done"), iter([1, 0, 0])
    builder = Phases.create(llm).phase(
        "a", "Dig.", tools=[read_log], turns=2, extend=lambda ctx: next(grants)
    )
    pipeline = builder.build()
    stopped = await pipeline.run("go")

    assert (stopped.reason, len(llm.requests)) == ("turns", 3)
    assert (await pipeline.recover(stopped.run_id)).output == "done"


async def test_the_checklist_and_then_a_person_send_work_back_with_reasons():
    def judge(request):
        passed = "first" not in request.messages[0].text or request.messages[0].text.endswith("Is short")
        return json.dumps({"evidence": "seen" if passed else "No test is named.", "passed": passed})

    llm = scripted("first", "second", "third")
    options = {"checklist": ["Is short", "Names a test"], "judge": mock(judge), "review": True}
    pipeline = Phases.create(llm).phase("a", "Write.", **options).build()
    result = await pipeline.run("go")
    assert result.pauses[0].question.endswith("second")
    for answer in ("Add the file name.", True):
        result = await pipeline.resume(result.run_id, {result.pauses[0].id: answer})

    assert result.output == (await pipeline.replay(result.trace)).output == "third"
    assert llm.requests[1].messages[-1].text.endswith("again.\n- Names a test: No test is named.")
    assert llm.requests[2].messages[-1].text.endswith("Add the file name.")
    assert [e.passed for e in result.trace.events if e.type == "eval.checklist"] == [True, False, *[True] * 4]


@pytest.mark.parametrize(("approved", "told"), [(True, '{"file":"b.py"}'), (False, "denied")])
async def test_a_side_quest_runs_only_if_approved(approved, told):
    llm, worker = scripted(tool_call("bisect", input="since v2"), "done"), scripted('{"file": "b.py"}')
    quest = SideQuest("bisect", "Find the commit.", output_type=Cause, model=worker)
    pipeline = Phases.create(llm).side_quest(quest).phase("a", "Dig.").build()
    paused = await pipeline.run("go")
    assert (paused.pauses[0].tool, worker.requests) == ("bisect", [])
    await pipeline.resume(paused.run_id, {paused.pauses[0].id: approved})
    assert told in llm.requests[1].messages[-1].text and len(worker.requests) == approved


DATA = {
    "model": "main",
    "side_quests": [{"name": "bisect", "description": "Find the commit."}],
    "phases": [
        {"name": "find", "prompt": "Find.", "tools": ["read_log", "helper"], "side_quests": []},
        {"name": "rate", "prompt": "Rate.", "output_schema": {"type": "integer"}},
    ],
}


def from_data(data, llm):
    tools = {"read_log": read_log, "helper": Agent.create(llm).build()}
    return Phases.from_data(data, tools=tools, models={"main": llm})


async def test_a_pipeline_can_be_plain_data():
    llm = scripted("a.py", "3")
    assert (await from_data(DATA, llm).build().run("go")).output == 3
    assert [[tool.name for tool in r.tools] for r in llm.requests] == [["read_log", "helper"], ["bisect"]]


@pytest.mark.parametrize(
    ("last", "named"),
    [
        ({"promt": "x"}, "phases.2.promt"),
        ({"tools": ["grep"]}, "grep"),
        ({"name": "find"}, "find"),
        ({"model": "nope"}, "nope"),
        ({"side_quests": ["nap"]}, "nap"),
        ({"output_schema": {"type": "whole"}}, "whole"),
    ],
)
def test_plain_data_is_validated_whole_before_any_call(last, named):
    with pytest.raises(InvalidUsage, match=named):
        from_data(DATA | {"phases": [*DATA["phases"], {"name": "z", "prompt": "Z.", **last}]}, scripted())


async def test_ask_user_pauses_with_its_options_or_is_answered_by_a_callback():
    call = tool_call("ask_user", question="Size?", options=["S", "M"])
    agent = Agent.create(llm := scripted(call, "ok", call, "ok")).tool(ask_user()).build()
    paused = await agent.run("go")
    assert paused.pauses[0].schema["enum"] == ["S", "M"]
    await agent.resume(paused.run_id, {paused.pauses[0].id: "M"})
    await Agent.create(llm).tool(ask_user(lambda question, options: options[0])).build().run("go")
    assert [llm.requests[n].messages[-1].text for n in (1, 3)] == ["M", "S"]


async def test_user_output_reaches_the_user_and_query_llm_sees_only_its_question():
    told, side = [], scripted("Paris")
    llm = scripted(
        [tool_call("user_output", text="Looking."), tool_call("query_llm", input="Capital?")], "ok"
    )
    result = await Agent.create(llm).tool(user_output(told.append), query_llm(side)).build().run("secret")

    assert told == [e.text for e in result.trace.events if e.type == "agent.say"] == ["Looking."]
    assert "secret" not in whole(side.requests[0]) and llm.requests[1].messages[-1].text == "Paris"


async def test_the_support_bot_searches_redacts_and_escalates():
    knowledge = Documents()
    await knowledge.add("Returns are free for 30 days.", source="returns.md")
    llm = scripted(
        tool_call("search_knowledge", query="returns"), tool_call("escalate", summary="Day 31."), "Sure."
    )
    bot = support_bot(llm, knowledge=knowledge, tone="Be warm.").build()
    paused = await bot.run("Card 4111 1111 1111 1111, can I return this?")
    await bot.resume(paused.run_id, {paused.pauses[0].id: "Allow it."})

    sent = whole(llm.requests[-1])
    assert all(text in sent for text in ("Be warm.", "free for 30 days", "Allow it.")) and "4111" not in sent
    assert bot.plan.limits.cost == 0.5


@pytest.mark.parametrize(("typed", "status"), [("True", "done"), ("yes", "done"), ("Yes, but...", "paused")])
async def test_a_reviewer_can_accept_in_text(typed, status):
    pipeline = Phases.create(mock("Draft.")).phase("write", "Write.", review=True).build()
    paused = await pipeline.run("go")
    assert (await pipeline.resume(paused.run_id, {paused.pauses[0].id: typed})).status == status


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"tools": print}, "tools= as a list"),
        ({"agents": [Agent.create(mock("hi"))]}, "build"),
        ({"judge": mock("hi")}, "checklist"),
    ],
)
def test_a_phases_mistaken_option_is_named(options, cure):
    with pytest.raises(InvalidUsage, match=cure):
        Phases.create(mock("hi")).phase("write", "Write.", **options)


async def test_a_task_that_is_a_conversation_keeps_both_sides():
    model = scripted("Done.")
    task = [Message("user", "Options?"), Message("assistant", "Tea or rum."), Message("user", "The second.")]
    await Phases.create(model).phase("order", "Order it.").build().run(task)
    assert (
        model.requests[0].messages[0].text == "user: Options?\n\nassistant: Tea or rum.\n\nuser: The second."
    )


async def test_an_extension_that_is_no_number_says_how_to_ask_for_one():
    pipeline = Phases.create(mock([tool_call("look"), "Done."])).phase(
        "a", "Go.", turns=1, extend=lambda _: "5"
    )
    with pytest.raises(RunFailed, match=r"ctx.ask\(question, int\)"):
        await pipeline.build().run("Hi")
