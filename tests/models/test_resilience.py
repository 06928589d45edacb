import asyncio
import re
import time

import pytest
from pydantic import BaseModel

from agentfootprint import (
    Agent,
    RunFailed,
    mock,
    resilient,
    tool_call,
    with_fallback,
    with_retry,
    with_text_tools,
)
from agentfootprint.models.errors import BadRequest, RateLimited, Unavailable
from agentfootprint.models.protocol import Price, Reply
from agentfootprint.models.resilience import CircuitOpen
from footprint.errors import InvalidUsage, OutcomeUnknown
from footprint.limits import Usage
from tests.support import standins
from tests.support.standins import Anthropic, Broken, Call, Converse, HttpError, Responses, StreamError

CLAUDE, GPT = "anthropic/claude-opus-5-6", "openai/gpt-6.2-sol"
SERVICES = [
    (Anthropic, CLAUDE),
    (Responses, GPT),
    (Converse, "bedrock/us.amazon.nova-micro-v1:0"),
    (standins.Ollama, "ollama/qwen3"),
]
every_service = pytest.mark.parametrize(("kind", "model"), SERVICES, ids=lambda v: getattr(v, "__name__", ""))


class Flaky:
    """A user's provider: one method. Each step is an answer, or an exception to raise; the last repeats."""

    def __init__(self, *steps, **attributes):
        self.steps, self.requests = steps, []
        vars(self).update(attributes)

    async def complete(self, request):
        step = self.steps[min(len(self.requests), len(self.steps) - 1)]
        self.requests.append(request)
        await asyncio.sleep(0)
        if isinstance(step, Exception):
            raise step
        return Reply(step, usage=Usage(input_tokens=1_000_000))


def lookup(order: int) -> str:
    """Find an order."""
    return f"order {order} has shipped"


def events(result, type):
    return [event for event in result.trace.events if event.type == type]


async def failure(agent):
    with pytest.raises(RunFailed) as caught:
        await agent.run("Hi")
    return caught.value.__cause__


@every_service
async def test_a_transient_error_is_retried_with_no_setup(serve, kind, model):
    service = serve(kind([HttpError(503), "Hello."]))
    async with Agent.create(model).build() as agent:
        result = await agent.run("Hi")
    assert result.output == "Hello."
    assert service.requests[0].raw == service.requests[1].raw
    assert [event.attempt for event in events(result, "model.retry")] == [1]


@every_service
async def test_retries_are_not_multiplied_by_the_sdk_or_the_default(serve, kind, model):
    service = serve(kind(lambda request: HttpError(503)))
    async with Agent.create(with_retry(model, attempts=4, delay=0)).build() as agent:
        assert isinstance(await failure(agent), Unavailable)
    assert len(service.requests) == 4


async def test_retries_are_not_multiplied_by_a_users_own_client(serve):
    import anthropic
    from agentfootprint.providers.anthropic import Anthropic as Provider

    service = serve(Anthropic(lambda request: HttpError(503)))
    async with anthropic.AsyncAnthropic(max_retries=5) as client:
        model = with_retry(Provider("claude-opus-5-6", client=client), attempts=2, delay=0)
        await failure(Agent.create(model).build())
    assert len(service.requests) == 2


@every_service
@pytest.mark.parametrize("status", [400, 401, 404])
async def test_a_refused_request_is_not_retried(serve, kind, model, status):
    service = serve(kind(lambda request: HttpError(status)))
    async with Agent.create(model).build() as agent:
        assert (await failure(agent)).status == status
    assert len(service.requests) == 1


@pytest.mark.parametrize(("kind", "model"), SERVICES[:2])
async def test_a_retry_waits_as_long_as_the_service_asks(serve, kind, model):
    times = []

    def script(request):
        times.append(time.monotonic())
        return "Hello." if request.number else HttpError(429, retry_after=0.3)

    serve(kind(script))
    async with Agent.create(with_retry(model, delay=0)).build() as agent:
        await agent.run("Hi")
    assert times[1] - times[0] >= 0.3


async def test_a_wait_beyond_the_limit_fails_at_once_and_lets_the_fallback_answer():
    first = Flaky(RateLimited("Come back tomorrow.", retry_after=86_400))
    assert (await Agent.create(resilient(first, mock("Hello."))).build().run("Hi")).output == "Hello."
    assert len(first.requests) == 1


async def test_waits_double_up_to_the_limit():
    model = with_retry(
        Flaky(*[ConnectionResetError()] * 5, "Hello."), attempts=6, delay=0.001, max_delay=0.004
    )
    result = await Agent.create(model).build().run("Hi")
    for event, full in zip(events(result, "model.retry"), [1, 2, 4, 4, 4], strict=True):
        assert 0.75 * full <= event.delay * 1000 <= full


@every_service
@pytest.mark.parametrize("fault", [Broken, StreamError])
async def test_text_from_a_broken_attempt_is_withdrawn_before_the_retry(serve, kind, model, fault):
    serve(kind([fault("It has not shipped yet.", after=3), "It has shipped."]))
    screens = [""]
    async with Agent.create(with_retry(model, delay=0)).build() as agent, agent.run("Hi") as run:
        async for event in run:
            if event.type == "stream.token":
                screens[-1] += event.text
            elif event.type == "stream.reset":
                screens.append("")
    assert screens == ["It has not", "It has shipped."]


async def test_a_run_can_be_stopped_while_it_waits_to_retry():
    model = Flaky(RateLimited("Wait.", retry_after=50))
    async with asyncio.timeout(20), Agent.create(model).build().run("Hi") as run:
        async for event in run:
            if event.type == "model.retry":
                break
    assert len(model.requests) == 1


async def test_a_provider_that_acts_is_never_tried_twice():
    coder = Flaky(Unavailable("Lost."), "Done.", acts=True)
    await failure(Agent.create(coder).build())
    assert len(coder.requests) == 1
    for wrap in (with_retry, lambda model: with_fallback(model, mock("x"))):
        with pytest.raises(InvalidUsage, match="act twice"):
            wrap(coder)


@pytest.mark.parametrize("cut_off", [TimeoutError(), OutcomeUnknown("It died.")])
async def test_a_last_fallback_that_may_have_acted_is_in_doubt(cut_off):
    chain = with_fallback(Flaky(Unavailable("Busy.")), Flaky(cut_off, acts=True), when=lambda _: True)
    assert (await Agent.create(chain).build().run("Hi")).pauses[0].kind == "in_doubt"


async def test_a_provider_that_returns_bare_text_works_inside_any_wrapper():
    class Terse:
        async def complete(self, request):
            return "Hello."

    for model in (Terse(), with_fallback(Flaky(BadRequest("No.")), Terse()), with_text_tools(Terse())):
        assert (await Agent.create(model).build().run("Hi")).output == "Hello."


async def test_a_fallback_gets_legal_and_stable_call_ids_and_no_foreign_reasoning(serve):
    odd = ["functions.lookup:0", "functions:lookup.0"]
    calls = [Call("lookup", {"order": n}, id=id) for n, id in enumerate(odd)]
    serve(Responses([standins.Reply(reasoning="Look.", calls=calls), HttpError(500), HttpError(500)]))
    claude = serve(Anthropic([standins.Reply(calls=[Call("lookup", {"order": 9})]), "All shipped."]))
    async with Agent.create(with_fallback(GPT, CLAUDE)).tool(lookup).build() as agent:
        result = await agent.run("Where are my orders?")
    assert result.output == "All shipped." and not claude.refusals
    first, second = ([call.id for call in request.calls] for request in claude.requests)
    assert first == second[:2] and len(set(first)) == 2
    assert all(re.fullmatch(r"[\w-]+", id) for id in first)
    assert [part.id for part in claude.requests[0].results] == first
    assert b"Look." not in claude.requests[0].raw


@pytest.mark.parametrize("other", [GPT, "anthropic/claude-sonnet-5-6", "anthropic/claude-haiku-4-5"])
async def test_a_run_goes_back_to_its_first_model_after_a_fallback(serve, other):
    def thought(n):
        return standins.Reply(reasoning=f"Thought {n}.", calls=[Call("lookup", {"order": n})])

    own = iter([thought(1), HttpError(529), thought(3), "Done."])
    claude = serve(Anthropic(lambda request: next(own) if "opus" in request.model else thought(2)))
    gpt = serve(Responses([thought(2)]))
    builder = Agent.create(with_fallback(CLAUDE, other)).tool(lookup)
    async with builder.fact("step", lambda ctx: f"This is step {ctx.iteration}.").build() as agent:
        result = await agent.run("Where are my orders?")
    assert result.output == "Done." and not claude.refusals and not gpt.refusals
    assert claude.requests[-1].reasoning == ["Thought 1.", "Thought 3."]
    stand_in = gpt.requests[0] if gpt.requests else claude.requests[2]
    assert "step 2" in stand_in.text and "step 1" not in stand_in.text
    assert result.usage.cost == pytest.approx(claude.bill + gpt.bill)


async def test_a_fallback_that_cannot_enforce_a_schema_is_asked_for_it(serve):
    class Verdict(BaseModel):
        approved: bool

    serve(Anthropic([HttpError(529)]))
    plain = Flaky('{"approved": true}')
    async with Agent.create(with_fallback(CLAUDE, plain), output_type=Verdict).build() as agent:
        assert (await agent.run("Hi")).output == Verdict(approved=True)
    assert plain.requests[0].output_schema is None and "approved" in plain.requests[0].system


async def test_each_reply_is_priced_as_the_model_that_gave_it():
    dear = Flaky(Unavailable("Down."), "Dear.", name="dear", price=Price(input=10, output=0))
    cheap = Flaky("Cheap.", name="cheap", price=Price(input=1, output=0))
    agent = Agent.create(with_fallback(dear, cheap)).build()
    first, second = await agent.run("Hi"), await agent.run("Hi")
    assert (first.usage.cost, second.usage.cost) == (1, 10)
    assert [(event.model, event.to) for event in events(first, "model.fallback")] == [("dear", "cheap")]


async def test_a_cost_limit_is_refused_if_a_fallback_has_no_price():
    with pytest.raises(InvalidUsage, match="price"):
        await Agent.create(with_fallback(mock("x"), Flaky("y"))).limits(cost=1).build().run("Hi")


async def test_when_every_model_fails_the_error_names_them_all():
    chain = with_fallback(Flaky(BadRequest("No."), name="a"), Flaky(ValueError("Bug."), name="b"))
    error = await failure(Agent.create(chain).build())
    assert isinstance(error, BadRequest) and error.__notes__ == ["b failed too: ValueError"]


async def test_a_chain_is_retried_as_a_whole_unless_its_models_retry_themselves():
    first, second = Flaky(BadRequest("No.")), Flaky(Unavailable("Down."), "Hello.")
    assert (await Agent.create(with_fallback(first, second)).build().run("Hi")).output == "Hello."
    first, second = Flaky(Unavailable("Down.")), Flaky(Unavailable("Down."))
    await failure(Agent.create(resilient(first, second, attempts=2, delay=0)).build())
    assert (len(first.requests), len(second.requests)) == (2, 2)


async def test_a_failing_model_is_rested_then_tried_by_one_call_then_restored(monkeypatch):
    first = Flaky(*[Unavailable("Down.")] * 2, "First.")
    agent = Agent.create(resilient(first, mock("Second."), attempts=1, failures=2, cooldown=600)).build()
    results = [await agent.run("Hi") for _ in range(4)]
    assert {result.output for result in results} == {"Second."} and len(first.requests) == 2
    assert [event.state for event in events(results[1], "model.circuit")] == ["open"]

    now = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + 601)
    answer, trying, go_on = first.complete, asyncio.Event(), asyncio.Event()

    async def held(request):
        trying.set()
        await go_on.wait()
        return await answer(request)

    first.complete = held
    trial = asyncio.create_task(agent.run("Hi"))
    await trying.wait()
    assert (await agent.run("Hi")).output == "Second."
    go_on.set()
    assert (await trial).output == "First."
    assert (await agent.run("Hi")).output == "First."


async def test_bad_requests_do_not_open_the_circuit_and_an_open_one_fails_fast():
    model = Flaky(BadRequest("No."), BadRequest("No."), Unavailable("Down."))
    agent = Agent.create(resilient(model, attempts=1, failures=1)).build()
    kinds = [type(await failure(agent)) for _ in range(4)]
    assert kinds == [BadRequest, BadRequest, Unavailable, CircuitOpen] and len(model.requests) == 3


async def test_a_replay_shows_the_retries_without_calling_the_model():
    model = Flaky(Unavailable("Down."), "Hello.")
    agent = Agent.create(with_retry(model, delay=0)).build()
    replayed = await agent.replay((await agent.run("Hi")).trace)
    assert replayed.output == "Hello." and len(model.requests) == 2
    assert len(events(replayed, "model.retry")) == 1


async def test_tools_do_not_run_again_when_a_later_model_call_is_retried():
    ran, steps = [], iter([tool_call("act"), Unavailable("Down."), "Done."])

    def reply(request):
        if isinstance(step := next(steps), Exception):
            raise step
        return step

    def act() -> None:
        """Act."""
        ran.append(1)

    result = await Agent.create(with_retry(mock(reply), delay=0)).tool(act).build().run("Go")
    assert result.output == "Done." and ran == [1]


async def test_closing_the_agent_closes_every_model_in_the_chain():
    closed = []

    async def aclose():
        closed.append(1)

    async with Agent.create(resilient(Flaky("a", aclose=aclose), Flaky("b", aclose=aclose))).build():
        pass
    assert closed == [1, 1]


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: with_retry(mock("x"), attempts=0), "attempts=0"),
        (lambda: with_retry(mock("x"), delay=float("nan")), "delay=nan"),
        (lambda: resilient(mock("x"), cooldown="1m"), "cooldown='1m'"),
        (lambda: with_fallback(mock("x")), "fall back to"),
        (lambda: with_fallback(mock("x"), [mock("y")]), "complete"),
    ],
)
def test_bad_settings_are_refused_by_name(make, complaint):
    with pytest.raises(InvalidUsage, match=complaint):
        make()


async def test_a_cost_limit_names_the_fallback_whose_price_is_unknown():
    with pytest.raises(InvalidUsage, match="price of vllm/local is unknown"):
        await Agent.create(with_fallback(mock("Hi."), "vllm/local")).limits(cost=1).build().run("Hi.")


@pytest.mark.parametrize(
    "broken", [standins.Reply("It has not shipped."), standins.Reply(reasoning="It has not shipped.")]
)
def test_a_sub_agents_broken_text_or_reasoning_is_withdrawn_before_its_fallback_speaks(serve, broken):
    serve(Anthropic([Broken(broken, after=2)]))
    clerk = Agent.create(with_fallback(CLAUDE, mock("Shipped.")), name="clerk").build()
    agent = Agent.create(mock([tool_call("clerk", input="Where?"), "Done."])).tool(clerk.as_tool()).build()
    shown = [e for e in agent.run("Hi") if e.type.startswith("stream.") and "clerk" in e.path]
    assert [getattr(event, "text", event.type) for event in shown] == [
        "It",
        " has",
        "stream.reset",
        "Shipped.",
    ]
