"""Captured requests, the model that calls every tool, cassettes, snapshots and scorers."""

import asyncio
import datetime
import enum
import json
import random
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import jsonschema
import pytest
from pydantic import BaseModel, Field, HttpUrl

from agentfootprint import (
    Agent,
    Context,
    Diverged,
    Identity,
    Image,
    InvalidUsage,
    NotFound,
    Parallel,
    RunFailed,
    Tool,
    Trace,
    mock,
    router,
    tool_call,
    with_fallback,
)
from agentfootprint.memory import OpenAIEmbedder
from agentfootprint.middleware import pii
from agentfootprint.observe import Summary
from agentfootprint.runtimes import Codex
from agentfootprint.testing import (
    Case,
    Cassette,
    RealProviderReached,
    Score,
    assert_snapshot,
    call_every_tool,
    called,
    capture,
    contains,
    equals,
    evaluate,
    judge,
    no_real_providers,
    scoring,
    snapshot_of,
)
from tests.support.standins import Chat


class Colour(enum.Enum):
    RED = "red"


class Tree(BaseModel):
    label: Annotated[str, Field(min_length=9, max_length=12)]
    parent: "Tree | None"
    children: list["Tree"]


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


TYPES = [
    *(str, int, float, bool, bytes, Decimal, UUID, HttpUrl, Colour, Tree, Literal["a", "b"], int | None),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, dict[str, int], tuple[int, str]),
    Annotated[int, Field(gt=10, multiple_of=7)],
    Annotated[float, Field(gt=0, lt=0.01)],
    Annotated[Decimal, Field(le=-5)],
    Annotated[str, Field(pattern=r"^[A-Z]-\d{4}$")],
    Annotated[set[str], Field(min_length=3)],
    Annotated[dict[str, int], Field(min_length=2)],
    Annotated[Cat | Dog, Field(discriminator="kind")],
]


def shop(ran, script=None, system="Be kind.", **options):
    def look(order: str) -> str:
        """Find an order."""
        ran.append(order)
        return "shipped"

    model = capture(mock(script or [tool_call("look", order="A1"), "It has shipped."]))
    return model, Agent.create(model).system(system).tool(look, **options)


async def test_requests_are_captured_as_they_were_when_sent():
    model, builder = shop([])
    await builder.build().run("Where is it?")
    assert [[m.role for m in request.messages] for request in model.requests] == [
        ["user"],
        ["user", "assistant", "tool"],
    ]


async def test_a_captured_router_still_routes():
    model = capture(router({"small": mock("s"), "large": mock("l")}, by=lambda ctx: "large"))
    assert (await Agent.create(model).build().run("go")).output == "l" and len(model.requests) == 1


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: str(kind)[:50])
async def test_made_up_arguments_and_outputs_pass_validation(kind):
    got = []

    def take(value: kind, other: int = 0) -> None:
        got.append(value)

    result = await Agent.create(call_every_tool(), output_type=kind).tool(take).build().run("go")
    assert len(got) == 1 and result.status == "done"


def random_schema(chance, depth=0):
    low = chance.randint(-20, 20)
    choices = [
        lambda: {"type": "integer", chance.choice(["minimum", "exclusiveMinimum"]): low, "maximum": low + 6},
        lambda: {"type": "integer", "exclusiveMaximum": low, "multipleOf": chance.randint(1, 9)},
        lambda: {"type": "number", "exclusiveMinimum": low, "exclusiveMaximum": low + chance.random() + 0.01},
        lambda: {
            "type": ["null", "string"],
            "minLength": abs(low),
            "maxLength": abs(low) + chance.randint(0, 2),
        },
        lambda: {
            "type": "array",
            "items": random_schema(chance, depth + 1),
            "minItems": chance.randint(0, 3),
        },
        lambda: {"anyOf": [{"type": "null"}, random_schema(chance, depth + 1)]},
        lambda: {
            "allOf": [{"properties": {k: random_schema(chance, depth + 1)}, "required": [k]} for k in "ab"]
        },
    ]
    return chance.choice(choices[: 4 if depth > 2 else None])()


async def test_made_up_arguments_fit_random_schemas():
    chance, checked = random.Random(1), []

    def checking(n):
        schema = {"type": "object", "properties": {"x": random_schema(chance)}, "required": ["x"]}

        async def check(ctx, args):
            checked.append(jsonschema.Draft202012Validator(schema).is_valid(args) or (schema, args))

        return Tool.from_schema(f"t{n}", "", schema, check)

    await Agent.create(call_every_tool()).tool(*map(checking, range(200))).build().run("go")
    assert checked == [True] * 200


async def test_every_tool_is_called_once_a_run_in_skills_too():
    ran = []

    def refund(order: str, amount: int) -> str:
        ran.append((order, amount))
        return "refunded"

    def wipe() -> None:
        ran.append("wipe")

    agent = shop(ran)[1].skill("billing", description="Money", body="Care.", tools=[refund, wipe]).build()
    model = call_every_tool(args={"refund": {"order": "A1"}}, skip=["wipe"])
    for _ in range(2):
        ran.clear()
        result = await agent.run("go", model=model, identity=Identity(conversation="c"))
        assert (
            sorted(ran, key=str) == [("A1", 1), "text"] and json.loads(result.output)["refund"] == "refunded"
        )


@pytest.mark.parametrize("value", [{"$ref": "#"}, {"type": "array", "minItems": 10**9}])
async def test_a_schema_with_no_small_value_is_named(value):
    odd = Tool.from_schema("odd", "", {"properties": {"x": value}, "required": ["x"]}, lambda ctx, args: None)
    with pytest.raises(RunFailed, match=r"value for odd.*args="):
        await Agent.create(call_every_tool()).tool(odd).build().run("go")


async def test_a_cassette_records_once_through_a_pause_and_then_calls_nothing(tmp_path):
    ran, cassette = [], Cassette(tmp_path / "new" / "run.json")
    model, builder = shop(ran, approval=True)
    outputs = [
        (await cassette.run(builder.build(), "Where?", answer=lambda pause: True)).output for _ in range(2)
    ]
    assert outputs == ["It has shipped."] * 2 and ran == ["A1"] and len(model.requests) == 2
    assert Trace.load(cassette.path).request(1).system == "Be kind."
    Cassette(cassette.path, record="always").run_sync(builder.build(), "Where?", answer=lambda pause: True)
    assert ran == ["A1", "A1"]


async def test_a_cassette_notices_another_prompt_or_input(tmp_path):
    cassette = Cassette(tmp_path / "run.json")
    await cassette.run(shop([])[1].build(), "Where?")
    with pytest.raises(Diverged, match=r"(?s)Be curt.*delete"):
        await cassette.run(shop([], system="Be curt.")[1].build(), "Where?")
    with pytest.raises(Diverged, match=r"input is .*Where"):
        await cassette.run(shop([])[1].build(), "When?")


async def test_a_failed_run_is_not_kept_and_recording_can_be_off(tmp_path):
    with pytest.raises(RunFailed):
        await Cassette(tmp_path / "run.json").run(Agent.create(mock(lambda request: 1 / 0)).build(), "go")
    with pytest.raises(NotFound, match="recording is off"):
        await Cassette(tmp_path / "run.json", record="never").run(shop([])[1].build(), "go")


async def test_a_snapshot_shows_what_was_sent_and_fails_on_a_change(tmp_path):
    path, result = tmp_path / "run.txt", await shop([])[1].build().run("Where?")
    with pytest.raises(AssertionError, match="no snapshot"):
        assert_snapshot(result, path)
    assert_snapshot(result, path, update=True)
    assert [line[:34] for line in path.read_text().splitlines()] == [
        *("== agent, iteration 1", "system: Be kind.", 'offered look: Find an order. {"add', "user: Where?"),
        *('assistant calls look {"order":"A1"', "== agent, iteration 2", "look returned: shipped"),
        *("assistant: It has shipped.", "== done", "output: It has shipped."),
    ]
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert_snapshot(await shop([])[1].build().run("Where?"), path)
    with pytest.raises(AssertionError, match=r"-system: Be kind.\n\+system: Be curt."):
        assert_snapshot(await shop([], system="Be curt.")[1].build().run("Where?"), path)


async def test_a_snapshot_does_not_depend_on_which_branch_is_faster():
    async def snapshot(*delays):
        def branch(name, delay):
            return (
                Agent.create(mock("hi"), name=name).fact("f", lambda ctx: asyncio.sleep(delay, "x")).build()
            )

        a, b = map(branch, "ab", delays)
        return snapshot_of(await Parallel.create().branch(a).branch(b).build().run("go"))

    assert await snapshot(0, 0.02) == await snapshot(0.02, 0)


async def test_scorers_emit_events_once_and_cannot_fail_the_run():
    referee = capture(mock('{"reason": "polite", "passed": true}'))

    def brief(sample):
        return Score(0.4, f"asked {sample.input}", passed=True)

    scorers = [
        contains("SHIPPED"),
        called("look", order="B2"),
        brief,
        judge(referee, "It is polite"),
        lambda s: 7,
    ]
    agent = shop([])[1].use(scoring(*scorers)).build()
    result = await agent.run("Where?")
    assert (await agent.replay(result.trace)).output == "It has shipped." and len(referee.requests) == 1
    assert "It has shipped." in referee.requests[0].messages[0].text
    assert [
        (e.scorer, e.score, e.passed, e.reason) for e in result.trace.events if e.type == "eval.score"
    ] == [
        ("contains", 1, True, ""),
        ("called_look", 0, False, ""),
        ("brief", 0.4, True, "asked Where?"),
        ("judge", 1, True, "polite"),
    ]
    assert ["from 0 to 1" in e.error for e in result.trace.events if e.type == "error.eval"] == [True]


async def test_an_evaluation_scores_each_case_and_counts_a_failed_run_as_zero():
    def divide(ctx: Context[int], by: int) -> int:
        return ctx.deps // by

    def reply(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else tool_call("divide", by=int(last.text))

    agent, summary = Agent.create(mock(reply), deps_type=int).tool(divide).build(), Summary()
    cases = [Case("2", "6"), Case("3", "5"), Case("x", "0"), Case("4", "3")]
    report = await evaluate(agent, cases, equals, called("divide"), deps=12, recorder=summary)
    assert report.means == {"equals": 0.5, "called_divide": 0.75} and not report
    assert "2 of 4 cases passed" in repr(report) and "'x' failed equals: the run is failed" in repr(report)
    assert summary.runs == {"done": 3, "failed": 1}
    with pytest.raises(InvalidUsage):
        await evaluate(agent, [], equals, deps=12)


@pytest.fixture
def service(monkeypatch):
    """A loopback stand-in that takes the real provider's place, and counts what reaches it."""
    with Chat(["real"]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


async def test_the_guard_refuses_a_real_provider_even_where_the_error_is_swallowed(service, tmp_path):
    agent = Agent.create(with_fallback("openai-chat/gpt-4o", mock("spare"), when=lambda error: True)).build()
    with pytest.raises(RealProviderReached, match="openai-chat/gpt-4o"), no_real_providers():
        await agent.run("go")
    with pytest.raises(RealProviderReached), no_real_providers():
        await OpenAIEmbedder().embed(["text"])
    with pytest.raises(RealProviderReached, match="Codex"), no_real_providers():
        await Codex(cwd=tmp_path, program=tmp_path / "none").thread().run("go")
    assert not service.requests
    with no_real_providers():
        assert (await agent.run("go", model=mock("fake"))).output == "fake"
        outputs = [(await Cassette(tmp_path / "run.json").run(agent, "go")).output for _ in range(2)]
    assert outputs == ["real", "real"] and len(service.requests) == 1


async def test_the_model_under_test_does_not_replace_the_judge():
    referee = judge(mock('{"reason": "Rude.", "passed": false}'), "It is polite.")
    flatterer = mock('{"reason": "I did well.", "passed": true}')
    report = await evaluate(Agent.create(mock("Hi.")).build(), ["Hello"], referee, model=flatterer)
    assert report.outcomes[0].scores["judge"] == Score(0, "Rude.", False)
    assert "I did well." in report.outcomes[0].result.trace.request(1, "agent").reply.text


async def test_a_judge_gets_a_case_redacted_and_its_images_as_images():
    referee, photo = capture(mock('{"reason": "Fine.", "passed": true}')), Image(b"\x89PNG", "image/png")
    agent = Agent.create(mock("Sent.")).redact(pii()).build()
    report = await evaluate(agent, [Case(["Mail ada@example.com", photo])], judge(referee, "It is polite."))
    [[text, image]] = [request.messages[0].parts for request in referee.requests]
    assert (json.loads(text)["input"], image) == (["Mail [email]"], photo)
    assert report.passed and "ada@" not in json.dumps(report.outcomes[0].result.checkpoint())


async def test_a_snapshot_shows_the_reply_that_a_hook_chose():
    async def hush(ctx, next):
        await next()
        return "Hushed."

    result = await Agent.create(mock("Loud.")).use(hush, level="model").build().run("Hi")
    assert "assistant: Loud.\n(a hook replied instead)\nassistant: Hushed.\n" in snapshot_of(result)
