import json
from enum import Enum

import pytest
from pydantic import BaseModel

from agentfootprint import (
    Agent,
    Conditional,
    Context,
    Flowchart,
    Image,
    InvalidUsage,
    Loop,
    Parallel,
    Reply,
    RunFailed,
    Sequence,
    Usage,
    mock,
)


class Plan(BaseModel):
    steps: int


def says(name, template="{name}({text})", **options):
    def reply(request):
        return Reply(template.format(name=name, text=request.messages[0].text), usage=Usage(10, 1))

    return Agent.create(mock(reply), name=name, **options).build()


def broken(text):
    raise OSError("down")


PLANNER = says("planner", '{{"steps": 2}}', output_type=Plan)


async def test_a_sequence_hands_each_output_on():
    result = await Sequence.create().step(says("a")).step(str.upper).step(says("b")).build().run("x")
    assert (result.output, result.state["a"], result.usage.input_tokens) == ("b(A(X))", "a(x)", 20)
    assert result.trace.request(1, agent="b").messages[0].text == "A(X)"


async def test_typed_outputs_and_images_pass_through_any_nesting(model):
    def count(plan: Plan) -> int:
        return plan.steps

    inner = Parallel.create().branch(count).branch(says("reader")).branch(PLANNER).build()
    result = await Sequence.create().step(PLANNER).step(inner).build().run("x")
    assert result.output == {"count": 2, "reader": 'reader({"steps":2})', "planner": Plan(steps=2)}

    llm, parts = model("ok"), ("See", Image(b"1", "image/png"))
    await (
        Sequence.create()
        .step(Sequence.create().step(Agent.create(llm).build()).build())
        .build()
        .run(list(parts))
    )
    assert llm.requests[0].messages[0].content == parts


async def test_branches_merge_by_a_function_or_an_agent():
    both = Parallel.create().branch(says("a")).branch(says("b"))
    assert (
        await both.merge(lambda outputs: "+".join(outputs.values())).build().run("x")
    ).output == "a(x)+b(x)"
    merged = (await both.merge(says("m")).build().run("x")).output
    assert merged == "m(## Input\nx\n\n## a\na(x)\n\n## b\nb(x))"


async def test_parallel_fails_fast_or_keeps_what_succeeded():
    with pytest.raises(RunFailed, match="down"):
        await Parallel.create().branch(says("a")).branch(broken).build().run("x")
    lenient = Parallel.create(fail_fast=False).branch(says("a")).branch(broken).build()
    result = await lenient.run("x")

    assert (result.output, result.state["errors"]) == ({"a": "a(x)"}, {"broken": "OSError: down"})
    assert (await lenient.replay(result.trace)).output == result.output
    with pytest.raises(RunFailed, match="down"):
        await Parallel.create(fail_fast=False).branch(broken).build().run("x")


async def test_a_conditional_takes_the_first_branch_that_holds():
    router = Conditional.create().when(lambda text: "plan" in text, PLANNER).otherwise(says("chat")).build()
    assert [(await router.run(text)).output for text in ("plan it", "hi")] == [Plan(steps=2), "chat(hi)"]
    with pytest.raises(InvalidUsage, match="otherwise"):
        Conditional.create().when(bool, PLANNER).build()


async def test_a_loop_ends_on_its_condition_or_its_count_and_stops_if_it_never_would():
    def loop():
        return Loop.create().repeat(says("a"))

    assert (await loop().until(lambda text: len(text) > 5).build().run("x")).output == "a(a(x))"
    assert (await loop().times(3).build().run("x")).output == "a(a(a(x)))"
    endless = await loop().until(lambda text: False).build().run("x")
    assert (endless.status, endless.reason, endless.state["rounds"]) == ("stopped", "steps", 50)


async def test_limits_and_events_pass_through_nesting():
    heard = []
    inner = Agent.create(mock(Reply("hi", usage=Usage(10, 1)))).on("model.end", heard.append).build()
    nested = Sequence.create().step(says("first")).step(Loop.create().repeat(inner).times(5).build())
    runnable = nested.limits(tokens=30).build()
    run = runnable.run("x")
    tokens = [event.text async for event in run if event.type == "stream.token"]

    assert (run.result.reason, tokens, len(heard)) == ("tokens", ["first(x)", "hi", "hi"], 2)
    checkpoint = json.loads(json.dumps(run.result.checkpoint()))
    assert (await runnable.recover(checkpoint, limits={"tokens": 999})).usage.input_tokens == 60


async def test_an_agent_is_a_stage_of_a_chart():
    chart = Flowchart.create().stage(PLANNER, input=lambda scope: scope["task"], into="plan").build("plan")
    result = await chart.run({"task": "x"})
    assert result.output == Plan(steps=2) and "the model answered" in result.trace.why()


async def test_a_predicate_that_answers_in_text_is_refused_since_no_would_be_true():
    with pytest.raises(RunFailed, match="output_type=bool"):
        await Loop.create().repeat(str.upper).until(says("judge", "No.")).build().run("x")
    wrapped = Sequence.create().step(says("judge", "No.")).build()
    with pytest.raises(RunFailed, match="output_type=bool"):
        await Conditional.create().when(wrapped, str.upper).otherwise(str.lower).build().run("x")

    judge = says("judge", '{{"value": false}}', output_type=bool)
    loop = Loop.create().repeat(lambda text: text + "!").until(judge).times(3).build()
    assert (await loop.run("x")).output == "x!!!"


class Draft(BaseModel):
    steps: int


class Colour(Enum):
    RED = "red"


@pytest.mark.parametrize("wanted", [Plan(steps=2), Draft(steps=2), {"steps": 2}, Colour.RED, "red"], ids=repr)
async def test_branches_whose_outputs_look_alike_keep_their_types_through_a_pause(wanted):
    def red(_) -> Colour:
        return Colour.RED

    async def hand_on(ctx: Context, value):
        await ctx.ask("Go on?")
        return repr(value)

    inner = Conditional.create().when(lambda kind: kind == "Plan", PLANNER, name="first")
    inner.otherwise(says("drafter", '{{"steps": 2}}', output_type=Draft), name="second")
    router = (
        Conditional.create()
        .when(lambda kind: kind == "dict", lambda _: {"steps": 2}, name="second")
        .when(lambda kind: kind == "Colour", red)
        .when(lambda kind: kind == "str", says("text", "red"))
        .otherwise(inner.build())
        .build()
    )
    assert (await router.run(type(wanted).__name__)).output == wanted

    def build():
        return Sequence.create().step(router).step(hand_on).build()

    paused = await build().run(type(wanted).__name__)
    result = await build().resume(json.loads(json.dumps(paused.checkpoint())), {paused.pauses[0].id: "y"})
    assert result.output == (await build().replay(result.trace)).output == repr(wanted)


async def test_an_annotated_function_gets_an_enum_or_parts_as_they_were_given():
    def colour(given: Colour):
        return repr(given)

    def parts(given: list[str | Image]):
        return repr(given)

    for step, given in [(colour, Colour.RED), (parts, ["See", Image(b"1", "image/png")])]:
        assert (await Sequence.create().step(step).build().run(given)).output == repr(given)


async def test_a_merging_agent_sees_an_image_and_not_its_base64(model):
    llm, image = model("ok"), Image(b"picture", "image/png")
    both = Parallel.create().branch(says("Input", "A cat.")).merge(Agent.create(llm).build()).build()
    await both.run(["What is it?", image])
    text = "## Input\nWhat is it?\n(Attached.)\n\n## Input\nA cat."
    assert llm.requests[0].messages[0].content == (text, image)


async def test_a_failed_branch_is_left_out_even_if_its_name_is_redacted_or_its_error_is_falsy():
    class Errors(Exception):
        def __len__(self):
            return 0

    def ann(_):
        raise Errors

    both = Parallel.create(fail_fast=False).branch(ann).branch(str.upper)
    result = await both.redact(lambda text: text.replace("ann", "[name]")).build().run("x")
    assert result.output == {"upper": "X"}
