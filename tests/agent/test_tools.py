from __future__ import annotations

import asyncio
import contextvars
import functools
import json
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from agentfootprint import (
    Agent,
    Context,
    Image,
    InvalidUsage,
    Reply,
    RunFailed,
    Tool,
    ToolCall,
    ToolError,
    mock,
    tool,
    tool_call,
)


async def told(model, tools, *calls):
    """The results that the model received for one turn of calls."""
    llm = model(list(calls), "done")
    assert (await Agent.create(llm).tool(*tools).build().run("go")).output == "done"
    return [message for message in llm.requests[1].messages if message.role == "tool"]


def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b


async def test_the_schema_comes_from_the_signature_and_docstring(model):
    llm = model("hi")
    await Agent.create(llm).tool(add).build().run("go")
    (spec,) = llm.requests[0].tools

    assert (spec.name, spec.description, spec.parameters["required"]) == ("add", "Add two numbers.", ["a"])
    assert spec.parameters["properties"]["a"] == {"type": "integer", "description": "The first."}


async def test_a_tool_gets_real_typed_values_of_local_nested_and_recursive_types(model):
    class Speed(Enum):
        FAST = "fast"

    class Tree(BaseModel):
        children: list[Tree] = []

    got = []

    def ship(
        tree: Tree, speed: Speed, price: Decimal, day: date | None, schema: Annotated[int, Field(gt=0)] = 1
    ):
        got.extend([tree, speed, price, day, schema])

    await told(
        model, [ship], tool_call("ship", tree={"children": [{}]}, speed="fast", price=19.99, day="2027-01-02")
    )
    assert got == [Tree(children=[Tree()]), Speed.FAST, Decimal("19.99"), date(2027, 1, 2), 1]


async def test_methods_partials_decorators_and_callable_objects_work(model):
    @dataclass
    class Shop:
        name: str

        def plain(self, ctx: Context, n: int) -> str:
            return f"{self.name}{n}@{ctx.iteration}"

        @tool(read_only=True)
        async def marked(self, n: int) -> str:
            return f"{self.name}{n}"

        async def __call__(self, n: int, /) -> int:
            return n

    def logged(fn):
        @functools.wraps(fn)
        def wrapper(*args, **kwargs):
            return fn(*args, **kwargs)

        return wrapper

    @logged
    async def wrapped(n: int) -> int:
        return -n

    shop = Shop("s")
    tools = [shop.plain, shop.marked, shop, wrapped, functools.partial(add, b=10)]
    calls = [
        *(tool_call(name, n=2) for name in ("plain", "marked", "Shop", "wrapped")),
        tool_call("add", a=1),
    ]
    assert [m.content for m in await told(model, tools, *calls)] == ["s2@1", "s2", "2", "-2", "11"]


def test_a_tool_that_no_model_could_call_is_refused_at_build():
    def query(connection: threading.Thread): ...

    for bad, cause in [
        ([query], "ctx.deps"),
        ([lambda: 1], "name="),
        ([add, tool(name="add")(query)], "Two tools"),
    ]:
        with pytest.raises(InvalidUsage, match=cause):
            Agent.create(mock("")).tool(*bad).build()


async def test_the_calls_of_a_turn_run_together_off_the_loop_with_context_variables(model):
    barrier, user = threading.Barrier(40), contextvars.ContextVar("user")
    user.set("ann")

    def block() -> str:
        barrier.wait(30)
        return user.get()

    assert [m.content for m in await told(model, [block], *[tool_call("block")] * 40)] == ["ann"] * 40


async def test_the_model_learns_a_tool_error_but_not_other_exceptions(model, caplog):
    def polite():
        raise ToolError("No such order.")

    def rude():
        raise RuntimeError("password=hunter2")

    results = await told(
        model, [polite, rude, add], tool_call("polite"), tool_call("rude"), tool_call("add", a=1)
    )
    assert [(m.content, m.is_error) for m in results] == [
        ("No such order.", True),
        ("The tool rude failed.", True),
        ("2", False),
    ]
    assert "hunter2" in caplog.text


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (tool_call("add", a="many"), "a: Input should be a valid integer"),
        (tool_call("add", a=1, c=2), "c: Extra inputs"),
        (ToolCall("add", '{"a": '), "one JSON object"),
        (tool_call("subtract"), "The tools are: add"),
    ],
)
async def test_the_model_is_told_what_is_wrong_with_a_call(model, call, says):
    (result,) = await told(model, [add], call)
    assert result.is_error and says in result.content


async def test_a_model_that_keeps_sending_invalid_calls_is_stopped(model):
    llm = model(tool_call("add", a="many"))
    result = await Agent.create(llm).tool(add).build().run("go")
    assert (result.status, result.reason, len(llm.requests)) == ("stopped", "revisions", 4)


async def test_an_object_sent_as_a_string_and_blank_arguments_are_accepted(model):
    def total(numbers: list[int], note: str = "") -> str:
        return f"{sum(numbers)}{note}"

    def ping() -> str:
        return "pong"

    calls = [
        tool_call("total", numbers="[1, 2]", note="[3]"),
        ToolCall("ping", ""),
        ToolCall("total", '{"numbers": [4]}'),
    ]
    assert [m.content for m in await told(model, [total, ping], *calls)] == ["3[3]", "pong", "4"]


async def test_calls_that_share_or_lack_an_id_stay_separate(model):
    results = await told(
        model, [add], *(ToolCall("add", {"a": n}, id) for n, id in enumerate(["x", "x", ""]))
    )
    assert [m.content for m in results] == ["1", "2", "3"] and len({m.call_id for m in results} - {""}) == 3


async def test_a_call_cut_off_by_the_token_limit_never_runs(model):
    ran = []
    llm = model(Reply("", [tool_call("act")], stop="length"), "short")
    agent = Agent.create(llm).tool(tool(name="act")(lambda: ran.append(1))).build()
    stopped = await agent.run("go")

    assert (stopped.status, stopped.reason) == ("stopped", "length")
    assert (await agent.recover(stopped.run_id)).output == "short"
    assert not ran and not any(message.calls for message in llm.requests[1].messages)


async def test_any_result_is_kept_as_the_model_sees_it(model):
    picture, loop = Image(b"\x89PNG", "image/png"), []
    loop.append(loop)
    values = iter([{"day": date(2027, 1, 2)}, ["A chart:", picture], None, loop])

    async def fetch():
        return next(values)

    results = await told(model, [fetch], *[tool_call("fetch")] * 4)
    assert [m.content for m in results] == ['{"day":"2027-01-02"}', ("A chart:", picture), "null", "[[...]]"]


async def test_each_retry_and_the_final_failure_is_an_event(model):
    @tool(read_only=True, retries=1, timeout=0.001)
    async def slow():
        await asyncio.sleep(60)

    result = await Agent.create(model(tool_call("slow"), "sorry")).tool(slow).build().run("go")
    kinds = [event.type for event in result.trace.events if "tool" in event.type]
    assert kinds == ["tool.start", "tool.retry", "tool.start", "error.tool"]


async def test_tools_of_one_turn_may_assign_one_key_but_not_lose_an_update(model):
    async def assign(ctx: Context, n: int):
        await asyncio.sleep(0.01 / n)
        ctx.state["last"] = n

    async def bump(ctx: Context):
        ctx.state["count"] = ctx.state.get("count", 0) + 1

    def agent(*calls):
        return Agent.create(model(list(calls), "done")).tool(assign, bump).build()

    assert (await agent(tool_call("assign", n=1), tool_call("assign", n=2)).run("go")).state == {"last": 2}
    with pytest.raises(RunFailed, match="'count'"):
        await agent(tool_call("bump"), tool_call("bump")).run("go")


async def test_a_tool_provider_is_asked_each_iteration_and_never_on_replay(model):
    class Catalogue:
        name, asked = "shop", 0

        async def tools(self, ctx):
            self.asked += 1
            remote = Tool.from_schema(
                "add", "Theirs.", {"type": "object"}, lambda ctx, args: json.dumps(args), approval=True
            )
            return [remote] if ctx.iteration == 1 else []

    def build():
        return Agent.create(llm).tool(add, catalogue).build()

    llm, catalogue = model(tool_call("shop_add", x=1), "done"), Catalogue()
    paused = await build().run("go")
    result = await build().resume(paused.checkpoint(), {paused.pauses[0].id: True})

    assert [[spec.name for spec in request.tools] for request in llm.requests] == [
        ["add", "shop_add"],
        ["add"],
    ]
    assert result.messages[2].content == '{"x": 1}'
    asked = catalogue.asked
    assert (await build().replay(result.trace)).output == "done" and catalogue.asked == asked


async def test_a_turn_that_fails_keeps_the_results_of_its_other_calls(model):
    ran, faults = [], [OSError("down")]

    async def slow() -> str:
        await asyncio.sleep(0.01)
        ran.append(1)
        return "kept"

    async def flaky(ctx, next):
        if ctx.name == "add" and faults:
            raise faults.pop()
        return await next()

    llm, tasks = model([tool_call("slow"), tool_call("add", a=1)], "done"), asyncio.all_tasks()
    agent = Agent.create(llm).tool(slow, add).use(flaky, level="tool").build()
    with pytest.raises(RunFailed, match="down"):
        await agent.run("go", run_id="r")
    assert asyncio.all_tasks() == tasks
    await agent.recover("r")
    assert ([m.text for m in llm.requests[1].messages[-2:]], ran) == (["kept", "2"], [1])
