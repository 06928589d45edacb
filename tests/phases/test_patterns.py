import asyncio
import json

import pytest
from pydantic import BaseModel

from agentfootprint import (
    Agent,
    Conditional,
    Image,
    InvalidUsage,
    Loop,
    Phases,
    Revise,
    mock,
    patterns,
    tool_call,
)


class Count(BaseModel):
    n: int


class Cast:
    """Makes agents whose reply is a function of their input, and keeps every request."""

    def __init__(self):
        self.asked = []

    def model(self, name, reply):
        async def answer(request):
            self.asked.append((name, request.messages[0].text))
            await asyncio.sleep(0)
            return reply(request.messages[0].text)

        return mock(answer)

    def builder(self, name, reply, **options):
        return Agent.create(self.model(name, reply), name=name, **options)

    def __call__(self, name, reply, **options):
        return self.builder(name, reply, **options).build()


def writer(cast):
    return cast("writer", lambda text: "polite" if "Say please" in text else "rude")


def critic(cast):
    return cast("critic", lambda text: "APPROVED." if "polite" in text else "Not approved. Say please")


def swarm(cast, billing=lambda text: f"Refunded: {text.splitlines()[-1]}"):
    triage = cast.builder("triage", lambda text: tool_call("transfer_to_billing", note="double charge"))
    return patterns.swarm({triage: "Routes.", cast.builder("billing", billing): "Refunds."}, handoffs=3)


CASES = {
    "reflection": (lambda c: patterns.reflection(writer(c), critic(c)), "polite", 4),
    "self_consistency": (
        lambda c: patterns.self_consistency(c("s", lambda t: '{"n": 4}', output_type=Count), samples=3),
        Count(n=4),
        3,
    ),
    "debate": (
        lambda c: patterns.debate(
            [c("pro", lambda t: "Yes!"), c("con", lambda t: f"No to {t.count('Yes!')}")],
            c("judge", lambda t: t.split("## con\n")[-1].splitlines()[0]),
        ),
        "No to 1",
        5,
    ),
    "tree_of_thoughts": (
        lambda c: patterns.tree_of_thoughts(
            c("t", lambda t: "42" if "final" in t else "step"),
            c("s", lambda t: "0.5", output_type=float),
            depth=2,
            breadth=2,
        ),
        "42",
        12,
    ),
    "map_reduce": (
        lambda c: patterns.map_reduce(
            c("m", lambda t: json.dumps({"n": len(t)}), output_type=Count),
            lambda counts: [x.n for x in counts],
            split=str.split,
            limit=2,
        ),
        [2, 3, 4],
        3,
    ),
    "swarm": (swarm, "Refunded: triage: double charge", 2),
    "constitutional": (
        lambda c: patterns.constitutional(writer(c), critic(c), ["Kind", "True"]),
        "polite",
        6,
    ),
    "phases": (
        lambda c: (
            Phases.create(c.model("m", lambda t: str(t.count("##"))))
            .phase("a", "A")
            .phase("b", "B")
            .phase("c", "C")
            .build()
        ),
        "2",
        3,
    ),
}


@pytest.mark.parametrize("name", CASES)
async def test_a_pattern_cut_anywhere_goes_on_and_replays_with_no_repeated_call(name):
    make, output, calls = CASES[name]
    result = await make(whole := Cast()).run("do the task")
    assert (result.output, len(whole.asked)) == (output, calls)
    checkpoint, records = result.checkpoint(), result.trace.records

    for length in range(2, len(records), max(len(records) // 8, 1)):
        runnable = make(cast := Cast())
        resumed = await runnable.recover(
            {**checkpoint, "length": length, "records": checkpoint["records"][:length]}
        )
        replayed = await runnable.replay(json.loads(json.dumps(resumed.checkpoint())))
        finished = sum(r.tag == "finish" and r.path.endswith("/model") for r in records[:length])
        assert (resumed.output, replayed.output, len(cast.asked)) == (output, output, calls - finished)


async def test_self_consistency_takes_the_commonest_answer():
    answers = iter(["a", "B", "c", "b ", "d"])
    result = await patterns.self_consistency(Cast()("s", lambda text: next(answers))).run("go")
    assert (result.output, result.state["agreement"]) == ("B", 0.4)


async def test_a_tree_of_thoughts_grows_only_its_best_chains():
    cast, thoughts = Cast(), iter(["bad", "good", "end", "good end"])
    scorer = cast("s", lambda text: str(text.count("good")), output_type=float)
    result = await patterns.tree_of_thoughts(
        cast("t", lambda t: next(thoughts)), scorer, depth=2, breadth=2, beam=1
    ).run("go")
    assert result.state["thoughts"] == ["good", "good end"]


async def test_map_reduce_bounds_its_concurrency_and_gives_an_agent_every_output():
    live, peaks = [], []

    async def slow(request):
        live.append(1)
        await asyncio.sleep(0.001)
        peaks.append(len(live))
        live.pop()
        return request.messages[0].text.upper()

    pattern = patterns.map_reduce(Agent.create(mock(slow)).build(), Cast()("r", lambda text: text), limit=3)
    assert (await pattern.run(list("abcdefg"))).output.split() == list("ABCDEFG") and max(peaks) == 3


async def test_endless_hand_offs_and_unmet_principles_stop_rather_than_pass_for_an_answer():
    bouncing = swarm(Cast(), lambda text: tool_call("transfer_to_triage", note="not mine"))
    stubborn = patterns.constitutional(Cast()("w", lambda text: "rude"), critic(Cast()), ["Kind"])
    assert [(await each.run("go")).reason for each in (bouncing, stubborn)] == ["steps", "principles"]


PICTURE = Image(data=b"pixels", media_type="image/png")


@pytest.mark.parametrize(
    "make",
    [
        lambda agent: patterns.reflection(agent(), agent(), rounds=1),
        lambda agent: patterns.self_consistency(agent()),
        lambda agent: patterns.debate([agent(), agent()], agent()),
        lambda agent: patterns.tree_of_thoughts(agent(), agent(output_type=float), depth=1),
        lambda agent: patterns.constitutional(agent(), agent(), ["Be kind."], rounds=1),
    ],
)
async def test_every_member_sees_the_tasks_image_as_an_image(make):
    asked = []
    model = mock(lambda request: asked.append(request.messages[0]) or "1")
    pattern = make(lambda **options: Agent.create(model, **options).build())
    await pattern.replay((await pattern.run(["What is this?", PICTURE])).trace)
    assert len(asked) > 2
    assert all(PICTURE in m.parts and "What is this?" in m.text and "image/png" not in m.text for m in asked)


async def test_map_reduce_maps_each_of_a_list_of_images():
    counter = Agent.create(mock(lambda request: str(request.messages[0].parts.count(PICTURE)))).build()
    assert (await patterns.map_reduce(counter, " ".join).run([PICTURE, "text", PICTURE])).output == "1 0 1"


def test_an_agent_that_should_or_should_not_be_built_is_named():
    builder = Agent.create(mock("hi"))
    with pytest.raises(InvalidUsage, match=r"Call \.build"):
        patterns.reflection(builder.build(), builder)
    with pytest.raises(InvalidUsage, match=r"without \.build"):
        patterns.swarm({builder.build(): "Greets."})


@pytest.mark.parametrize(
    "make",
    [
        lambda needy, plain: patterns.reflection(plain, needy.build()),
        lambda needy, plain: Loop.create().repeat(plain).until(needy.build()).build(),
        lambda needy, plain: Conditional.create().when(needy.build(), plain).otherwise(plain).build(),
        lambda needy, plain: patterns.self_consistency(needy.build()),
        lambda needy, plain: patterns.debate([needy.build()], plain),
        lambda needy, plain: patterns.tree_of_thoughts(
            needy.build(), Agent.create(mock("1"), output_type=float).build()
        ),
        lambda needy, plain: patterns.map_reduce(needy.build(), plain),
        lambda needy, plain: patterns.swarm({needy: "Works."}),
        lambda needy, plain: patterns.constitutional(plain, needy.build(), ["Be kind."]),
    ],
)
def test_a_members_missing_deps_are_refused_before_the_run(make):
    pattern = make(Agent.create(mock("Hi."), name="needy", deps_type=dict), Agent.create(mock("Hi.")).build())
    with pytest.raises(InvalidUsage, match="'needy' needs deps"):
        pattern.run("Go.")


async def test_a_hand_off_meets_no_validator_and_streams_no_text():
    def cited(answer):
        if "[1]" not in answer:
            raise Revise("Cite a source.")

    front = Agent.create(mock([tool_call("transfer_to_back", note="Yours.")]), name="front").validate(cited)
    swarm = patterns.swarm({front: "Greets.", Agent.create(mock("Done."), name="back"): "Works."})
    async with swarm.run("Hi") as run:
        events = [event async for event in run]
    assert "".join(e.text for e in events if e.type == "stream.token") == run.result.output == "Done."
    assert not [e for e in events if e.type.startswith("error.")]
    assert (await swarm.replay(run.result.trace)).output == "Done."


def test_a_swarm_refuses_a_typed_member():
    with pytest.raises(InvalidUsage, match="answer in text"):
        patterns.swarm({Agent.create(mock("{}"), output_type=Count): "Counts."})


async def test_a_swarm_hands_off_past_a_members_own_hooks_and_takes_names_in_any_script():
    async def signed(ctx, next):
        return f"{await next()} (signed)"

    async def excuse(ctx, next):
        try:
            return await next()
        except Exception:
            return "Sorry."

    def hand_on(request):
        return tool_call(next(tool.name for tool in request.tools if "Bills" in tool.description), note="Hm.")

    front = Agent.create(mock(hand_on), name="销售").use(signed).use(excuse, level="model")
    tech = Agent.create(mock("Fixed."), name="技术")
    bills = Agent.create(mock("Paid."), name="账单").use(signed)
    swarm = patterns.swarm({front: "Sales", tech: "Faults", bills: "Bills"})
    result = await swarm.run("Hi")
    assert result.output == (await swarm.replay(result.trace)).output == "Paid. (signed)"
