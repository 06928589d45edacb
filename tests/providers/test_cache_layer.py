"""Whole agents on the stand-ins: what is cached, what it costs, and what the trace says of both."""

import json
import random
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Literal

import pytest
from provider_cases import APIS, every_api, served
from pydantic import BaseModel

from agentfootprint import (
    Agent,
    FootprintError,
    Identity,
    Image,
    Injection,
    Message,
    RunFailed,
    Trace,
    Trigger,
    tool,
)
from benchmarks.bill import ideal, ours
from benchmarks.bill.measure import MODELS, measure
from tests.support.standins import Call, HttpError, Raw, Reply

LONG = "Be careful with every order. " * 700
CACHING = [
    ("anthropic", "claude-opus-5-6"),
    ("anthropic", "claude-sonnet-4-6"),
    ("anthropic", "claude-sonnet-5"),
    ("bedrock", "global.anthropic.claude-fable-5-2"),
    ("bedrock", "us.amazon.nova-micro-v1:0"),
    ("openai", "gpt-6.2-sol"),
    ("openai", "gpt-5"),
    ("openai-chat", "gpt-4o"),
]


def named(name):
    async def function() -> str:
        return f"The result of {name}. " * 20

    return tool(name=name, description=f"Does {name}.")(function)


def looking(times, answer="Done."):
    return [*(Reply(calls=[Call("lookup")], reasoning="Hm.") for _ in range(times)), answer]


def support(model):
    return Agent.create(model).system(LONG).tool(named("lookup"))


def events(result, prefix):
    return [event for event in result.trace.events if event.type.startswith(prefix)]


def unmarked(messages):
    return takewhile(lambda message: message.passing or message.added, reversed(messages))


def scheduled_agent(rng, model, steps):
    """Injections of random slot, policy and schedule, and for each the steps at which it is active."""
    builder, schedules = support(model), {}
    builder.skill("billing", description="Refunds", body="The billing handbook.", tools=[named("refund")])
    for number in range(rng.randint(2, 5)):
        slot, cache = (
            rng.choice(["system", "system", "messages", "tools"]),
            rng.choice(["never", "while-active"]),
        )
        id, active = f"{slot}_{number}", {step for step in range(1, steps + 1) if rng.random() < 0.5}
        changing = lambda ctx, id=id: f"{id} at {ctx.iteration}."  # noqa: E731
        content = [named(id)] if slot == "tools" else rng.choice([f"{id} holds.", changing])
        trigger = Trigger(when=lambda ctx, active=active: ctx.iteration in active)
        builder.inject(
            Injection(id, **{slot: content}, trigger=trigger, cache="always" if rng.random() < 0.1 else cache)
        )
        schedules[id] = active
    return builder.build(), schedules


@pytest.mark.parametrize(("api", "model"), CACHING)
async def test_each_request_extends_the_last_ones_cached_prefix_unless_a_rewrite_was_recorded(api, model):
    steps, extended, script, runs = 7, 0, [], []
    with served(api, lambda request: script.pop(0), model) as (service, provider):
        for seed in range(10):
            rng = random.Random(seed)
            calls = [[Call("lookup")] * rng.randint(1, 3) for _ in range(steps - 1)]
            rng.choice(calls).insert(0, Call("read_skill", {"name": "billing"}))
            script += [*(Reply(calls=turn, reasoning="Hm.") for turn in calls), "Done."]
            agent, schedules = scheduled_agent(rng, provider, steps)
            runs.append(
                (schedules, list((await agent.run("Go.")).trace.requests()), service.requests[-steps:])
            )
            service.advance(10**6)
    for seed, (schedules, sent, received) in enumerate(runs):
        for step, ((last, request), traced) in enumerate(zip(pairwise(received), sent[1:], strict=True), 2):
            where = f"seed {seed}, step {step}"
            for id in [id for id, active in schedules.items() if step in active]:
                assert id in (request.callable if id.startswith("tools") else request.text), where
            assert (traced.cache.outcome == "miss") == bool(traced.rewrites), where
            if traced.rewrites:
                assert traced.cache.by, where
                continue
            extended += 1
            if provider.capabilities.breakpoints:
                assert request.usage.read == last.usage.read + last.usage.written, where
            # Only passing text and, on OpenAI, a tool that was just added lie behind the last marker.
            passing = sum(len(m.text) // 4 + 1 + 40 * len(m.added) for m in unmarked(sent[step - 2].messages))
            rounding = 0 if provider.capabilities.breakpoints else 128
            assert request.usage.read >= last.usage.input - passing - rounding, where
            assert len(request.reasoning) == len(last.reasoning) + (last.thinking and api != "openai-chat"), (
                where
            )
    assert extended >= 20


@pytest.mark.parametrize("model", MODELS)
def test_the_support_case_is_billed_near_the_floor_with_or_without_a_pause(model):
    floor, plain, paused = (measure(subject, model) for subject in (ideal.run, ours.run, ours.run_with_pause))
    assert [(outcome.failure, outcome.faults) for outcome in (floor, plain, paused)] == [(None, {})] * 3
    assert plain.bill <= floor.bill * 1.03
    assert [request.usage for request in paused.requests] == [request.usage for request in plain.requests]


@pytest.mark.parametrize(("api", "model"), CACHING)
async def test_a_clock_and_a_recalled_memory_spoil_no_hit_across_a_conversation(api, model):
    clock, who = iter(range(100)), Identity(user="u", conversation="c")
    with served(api, [*looking(1), *looking(1)], model) as (service, provider):
        builder = support(provider).fact("clock", lambda ctx: f"It is {next(clock)} past.")
        agent = builder.inject(Injection("recall", messages=lambda ctx: f"Known about {ctx.message}")).build()
        results = [await agent.run(text, identity=who) for text in ("One.", "Two.")]
    assert all(request.usage.read > len(LONG) / 4 - 128 for request in service.requests[1:])
    assert "Known about Two." in service.requests[-1].text
    assert [sent.cache.outcome for r in results for sent in r.trace.requests()] == [
        "cold",
        "hit",
        "hit",
        "hit",
    ]


async def test_a_message_after_a_failed_request_is_accepted_and_shows_no_expired_text():
    clock, who = iter(range(100)), Identity(user="u", conversation="c")
    with served("anthropic", [*looking(1, HttpError(400)), "Done."]) as (service, provider):
        agent = support(provider).fact("clock", lambda ctx: f"It is {next(clock)} past.").build()
        with pytest.raises(RunFailed):
            await agent.run("One.", identity=who)
        await agent.run("Two.", identity=who)
    assert service.requests[-1].text.count("It is") == 1 and service.requests[-1].reasoning == ["Hm."]


@pytest.mark.parametrize("api", ["anthropic", "bedrock"])
async def test_a_changed_head_is_announced_and_drops_the_reasoning_that_was_bound_to_it(api):
    with served(api, looking(3)) as (service, provider):
        rule = Injection("mood", system=lambda ctx: f"Mood {ctx.iteration > 2}.", cache="always")
        result = await support(provider).inject(rule).build().run("Go.")
    assert [len(request.reasoning) for request in service.requests] == [0, 1, 0, 1]
    (miss,) = events(result, "cache.miss")
    assert (miss.cause, list(miss.by), miss.read) == ("system", ["mood"], service.requests[2].usage.read)
    assert "the system prompt changed (mood)" in repr(result.trace.request(3))


async def test_a_saved_trace_shows_each_requests_tokens_and_cost(tmp_path):
    with served("anthropic", looking(2)) as (service, provider):
        result = await support(provider).build().run("Go.")
    result.trace.save(tmp_path / "run.json")
    reports = [sent.cache for sent in Trace.load(tmp_path / "run.json").requests()]
    billed = [request.usage for request in service.requests]
    assert [(r.read, r.written, r.uncached) for r in reports] == [
        (u.read, u.written, u.uncached) for u in billed
    ]
    assert [event.type for event in events(result, "cache.")] == ["cache.write", "cache.hit", "cache.hit"]
    assert events(result, "cost.")[-1].total == pytest.approx(service.bill) == result.usage.cost


@pytest.mark.parametrize(("api", "model"), CACHING)
async def test_the_trace_says_when_a_prefix_is_too_short_to_cache(api, model):
    with served(api, ["Done."], model) as (service, provider):
        result = await Agent.create(provider).system("Be brief.").build().run("Go.")
    (short,) = events(result, "cache.")
    assert (short.type, short.tokens) == ("cache.short", service.requests[0].usage.input)
    assert f"no prefix under {short.minimum:,} tokens" in str(result.trace.request(1).cache)


async def test_misses_that_no_rewrite_explains_are_named_too():
    async def photograph():
        """Take a picture."""
        return Image(b"png", "image/png")

    async def evict():
        """Let the cache lapse."""
        service.advance(600)
        return "Done."

    async def stamp(ctx, next):
        if ctx.request.iteration == 4:
            ctx.request = replace(ctx.request, system=f"Stamped. {ctx.request.system}")
        return await next()

    script = [*(Reply(calls=[Call(name)]) for name in ("photograph", "evict", "lookup")), "Done."]
    with served("anthropic", script, "claude-sonnet-4-6") as (service, provider):
        result = (
            await support(provider).tool(photograph).tool(evict).use(stamp, level="model").build().run("Go.")
        )
    misses = [(event.cause, *event.by) for event in events(result, "cache.miss")]
    assert misses == [("image", "photograph"), ("service",), ("hook",)]
    trace = Trace.from_dict(json.loads(json.dumps(result.trace.to_dict())))
    for record in trace.records[trace.request(3).seq :]:
        record.time += 600
    assert trace.request(3).cache.cause == "expired"


@pytest.mark.parametrize("limit", [{"cost": 0.03}, {"tokens": 6000}])
async def test_a_limit_counts_sub_agents_and_stops_before_the_next_call(limit):
    def model(request):
        return Reply(
            calls=[Call("helper", {"input": "Go."}) if "helper" in request.tools else Call("lookup")]
        )

    with served("anthropic", model) as (service, provider):
        helper = Agent.create(provider, name="helper").system(LONG).tool(named("lookup")).build()
        result = await Agent.create(provider).tool(helper.as_tool()).limits(**limit).build().run("Go.")
    ((name, most),) = limit.items()
    spent = [r.cost if name == "cost" else r.usage.input + r.usage.output for r in service.requests]
    assert (result.status, result.reason) == ("stopped", name) and sum(spent[:-1]) < most <= sum(spent)


async def test_a_cost_limit_on_a_model_of_unknown_price_is_refused_before_any_call():
    with (
        served("openai", [], "mystery") as (service, provider),
        pytest.raises(FootprintError, match="price"),
    ):
        await Agent.create(provider).limits(cost=1).build().run("Go.")
    assert not service.requests


async def test_a_run_whose_server_counts_no_tokens_has_an_unknown_cost():
    script = [Raw([{"choices": [{"delta": {"content": "Hello."}, "finish_reason": "stop"}]}])]
    with served("openai-chat", script) as (_, provider):
        assert (await Agent.create(provider).build().run("Go.")).usage.cost is None


@every_api
async def test_a_cut_off_call_never_runs_and_the_run_can_go_on(api):
    ran = []

    async def pay(amount: int = 0):
        """Pay."""
        ran.append(amount)

    script = [Reply(calls=[Call("pay", '{"amount": 1')], reasoning="Hm.", stop="length"), "Done."]
    with served(api, script) as (_, provider):
        agent = Agent.create(provider).tool(pay).build()
        stopped = await agent.run("Go.")
        assert (stopped.status, stopped.reason) == ("stopped", "length")
        assert (await agent.recover(stopped.run_id)).output == "Done." and not ran


@every_api
async def test_a_run_replays_with_no_key_and_no_service(api):
    name = f"{api}/{APIS[api][2]}"
    with served(api, looking(1)):
        result = await support(name).build().run("Go.")
    assert (await support(name).build().replay(result.trace)).output == "Done."


@every_api
async def test_invalid_arguments_are_explained_to_the_model_a_bounded_number_of_times(api):
    async def pay(amount: int):
        """Pay."""
        raise AssertionError("it ran")

    with served(api, lambda request: Reply(calls=[Call("pay", '{"amount": ')])) as (service, provider):
        result = await Agent.create(provider).tool(pay).limits(revisions=2).build().run("Go.")
    assert (result.status, result.reason, len(service.requests)) == ("stopped", "revisions", 3)
    assert len(service.requests[-1].results) == 2 and not events(result, "tool.start")


async def test_a_strategy_that_names_no_message_is_told_so():
    class Beyond:
        def markers(self, request):
            return [len(request.messages)]

    with served("anthropic", []) as (_, provider), pytest.raises(FootprintError, match="HEAD or an index"):
        await support(provider).cache(Beyond()).build().run("Go.")


class Order(BaseModel):
    state: Literal["open", "shipped"]
    parts: list["Order"] = []


@every_api
async def test_nested_arguments_and_typed_output_work_together(api):
    seen = []

    async def save(order: Order):
        """Save an order."""
        seen.append(order)

    order = {"state": "open", "parts": [{"state": "shipped", "parts": []}]}
    script = [
        Reply(calls=[Call("save", {"order": value}) for value in (order, json.dumps(order))]),
        Reply(json=order),
    ]
    with served(api, script) as (service, provider):
        result = await Agent.create(provider, output_type=Order).tool(save).build().run("Go.")
    assert [*seen, result.output] == [Order(**order)] * 3
    assert service.requests[0].callable == ["save"] and not service.requests[0].forced


@pytest.mark.parametrize(("api", "model"), CACHING)
async def test_tools_declared_in_another_order_keep_a_conversations_cache(api, model, tmp_path):
    with served(api, ["One.", "Two."], model) as (service, provider):
        for order in ("abc", "cba"):
            builder = support(provider).tool(*map(named, order)).store(tmp_path / "runs.db")
            await builder.build().run("Go.", identity=Identity(conversation="c"))
    first, second = service.requests
    assert list(second.tools) == list(first.tools) and second.usage.read > first.usage.input - 128


@pytest.mark.parametrize("api", ["anthropic", "bedrock"])
@pytest.mark.parametrize(("added", "reasoning"), [("", ["Hm."]), ("Be brief.", [])])
async def test_reasoning_outlives_a_stored_pause_unless_its_prefix_changed(api, added, reasoning, tmp_path):
    def build(prompt):
        builder = Agent.create(provider).system(prompt).tool(lambda: "Found.", name="lookup", approval=True)
        return builder.store(tmp_path / "runs.db").build()

    with served(api, looking(1)) as (service, provider):
        paused = await build("Be kind.").run("Go.")
        result = await build(f"Be kind.{added}").resume(paused.run_id, {paused.pauses[0].id: True})
    assert service.requests[1].reasoning == reasoning
    assert [event.cause for event in events(result, "context.rewrite")] == ["system"] * bool(added)


def edit_system(ctx):
    ctx.request.system += " Be brief."


def edit_opening(ctx):
    ctx.request.messages[0] = replace(ctx.request.messages[0], content="Go, briefly.")


def stamp_system(ctx):
    ctx.request.system += f" Step {ctx.iteration}."


def add_reminder(ctx):
    ctx.request.messages.append(Message("user", "Be brief."))


def edit_only_the_second(ctx):
    if ctx.iteration == 2:
        edit_system(ctx)


@pytest.mark.parametrize(
    ("edit", "thoughts_sent"),
    [
        (edit_system, [0, 1, 2, 3]),
        (edit_opening, [0, 1, 2, 3]),
        (stamp_system, [0, 0, 0, 0]),
        (add_reminder, [0, 0, 0, 0]),
        (edit_only_the_second, [0, 0, 0, 1]),
    ],
)
async def test_reasoning_goes_back_only_with_the_prefix_that_hooks_gave_it(edit, thoughts_sent):
    async def hook(ctx, next):
        edit(ctx)
        return await next()

    with served("anthropic", looking(3), "claude-opus-5-6") as (service, provider):
        result = await support(provider).use(hook, level="model").build().run("Go.")
    assert result.output == "Done."
    assert [
        json.dumps(request.body["messages"]).count("Hm.") for request in service.requests
    ] == thoughts_sent
    traced = [sum(bool(m.native) for m in sent.messages) for sent in result.trace.requests()]
    assert traced == thoughts_sent


async def test_a_conversation_goes_on_after_a_hook_that_edited_its_prefix_is_removed():
    async def hook(ctx, next):
        edit_system(ctx)
        return await next()

    who = Identity(conversation="c1")
    with served("anthropic", [*looking(1), "Again."], "claude-opus-5-6") as (_, provider):
        hooked = support(provider).use(hook, level="model").build()
        await hooked.run("Go.", identity=who)
        assert (
            await support(provider).store(hooked.store).build().run("More.", identity=who)
        ).output == "Again."


@pytest.mark.parametrize("media_type", ["image/heic", "image/png"], ids=["by the adapter", "by the service"])
async def test_a_refused_attachment_does_not_break_every_later_turn(media_type):
    def answer(request):
        return (
            HttpError(400, "Could not process image.") if "base64" in json.dumps(request.body) else "Hello."
        )

    with served("anthropic", answer) as (service, provider):
        chat = Agent.create(provider).build().session()
        with pytest.raises(RunFailed):
            await chat.run(["Look", Image(b"x", media_type)])
        assert (await chat.run("Never mind.")).output == "Hello."
    sent = json.dumps(service.requests[-1].body)
    assert "Look" in sent and "could not be read" in sent
