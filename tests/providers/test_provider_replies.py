"""Reading what models send, and failing in the same terms on every API."""

import asyncio
import json
import random

import httpx
import ollama
import pytest
from agentfootprint.providers import Ollama
from provider_cases import APIS, LOOKUP, every_api, served, talking

from agentfootprint import Agent, mock, tool_call
from agentfootprint.messages import Message
from agentfootprint.models import errors
from agentfootprint.models.protocol import Request, Stream
from agentfootprint.testing.providers import Trial
from tests.support.servers import free_port
from tests.support.standins import Broken, Call, HttpError, Raw, Reply, Silence, Slow, StreamError


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(arguments, name=None, **where):
    return chunk(tool_calls=[{**where, "function": {"name": name, "arguments": arguments}}])


ONE, TWO = '{"id": 1}', '{"id": 2}'


@pytest.mark.parametrize(
    "fragments",
    [
        pytest.param(
            [fragment(ONE, "f", index=0, id="a"), fragment(TWO, "f", index=0, id="b")], id="one index"
        ),
        pytest.param([fragment(ONE, "f", index=0), fragment(TWO, "f", index=0)], id="one index and no id"),
        pytest.param([fragment(ONE, "f"), fragment(TWO[:3], "f"), fragment(TWO[3:])], id="neither"),
        pytest.param([fragment(ONE, "f", index=0, id="a"), fragment(TWO, "f", index=1, id="a")], id="one id"),
        pytest.param(
            [fragment(ONE, "f", index=0, id="a"), fragment(TWO, "f", index=0, id="a")], id="one of each"
        ),
        pytest.param(
            [
                *(fragment('{"id"', "f", index=index, id=id) for index, id in enumerate("ab")),
                *(fragment(f": {index + 1}}}", index=index) for index in (1, 0)),
            ],
            id="interleaved",
        ),
        pytest.param(
            [fragment(piece, "f", index=0, id="a") for piece in (ONE[:4], ONE[4:], "")]
            + [fragment({"id": 2}, "f", index=1, id="b")],
            id="the name repeated, and parsed arguments",
        ),
        pytest.param(
            [
                fragment(ONE[:4], "f", index=0, id="a"),
                fragment(ONE[4:], index=0, id="b"),
                fragment(TWO, "f", index=1),
            ],
            id="a new id in each fragment",
        ),
    ],
)
async def test_streamed_calls_stay_separate(fragments):
    with talking("openai-chat", [Raw([*fragments, chunk("tool_calls")])]) as (_, trial):
        reply = await trial.ask("Go.")
    assert [(call.name, call.args) for call in reply.calls] == [("f", {"id": 1}), ("f", {"id": 2})]


async def test_a_call_that_ends_while_text_is_still_streaming_is_kept():
    call = {"type": "function_call", "call_id": "a", "name": "lookup", "arguments": ONE}
    message = {"type": "message", "content": [{"type": "output_text", "text": "One moment."}]}
    events = [
        {"type": "response.output_text.delta", "delta": "One moment."},
        *({"type": "response.output_item.done", "item": item} for item in (call, message)),
        {"type": "response.completed", "response": {}},
    ]
    with talking("openai", [Raw(events)]) as (_, trial):
        reply = await trial.ask("Go.")
    assert (reply.text, [call.args for call in reply.calls]) == ("One moment.", [{"id": 1}])


@every_api
@pytest.mark.parametrize("clean", [False, True])
async def test_a_stream_that_breaks_off_is_a_transient_error(api, clean):
    with (
        talking(api, [Broken("Half an answer", clean=clean)]) as (_, trial),
        pytest.raises(errors.StreamBroken) as e,
    ):
        await trial.ask("Go.")
    assert e.value.transient and trial.tokens.pieces == ["Half"]


@every_api
async def test_an_error_in_mid_stream_is_raised_with_its_reason(api):
    script = [StreamError("Half an answer", status=429, message="Slow down.")]
    kind = errors.Unavailable if api == "ollama" else errors.RateLimited  # Ollama's errors have no type
    with talking(api, script) as (_, trial), pytest.raises(kind, match="Slow down") as caught:
        await trial.ask("Go.")
    assert caught.value.transient


async def test_a_stream_reads_the_same_however_its_bytes_are_split():
    events = [chunk(content="naïve "), chunk(content="🙂\u2028"), chunk("stop")]
    events.append({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}})
    lines = [f": ping\r\n\r\ndata:{json.dumps(event, ensure_ascii=False)}\r\n\r\n" for event in events]
    data, rng = "".join(lines).rstrip().encode(), random.Random(1)
    cuts = [[0, *sorted(rng.sample(range(1, len(data)), 60)), len(data)] for _ in range(10)]
    script = [Raw([data[a:b] for a, b in zip(at, at[1:], strict=False)]) for at in cuts]  # noqa: RUF007
    with talking("openai-chat", script) as (_, trial):
        for _ in script:
            reply = await trial.ask("Go.")
            assert trial.tokens.pieces == ["naïve ", "🙂\u2028"] and reply.usage.total_tokens == 9


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-chat", "ollama"])
async def test_an_unreadable_event_is_a_provider_error(api):
    with (
        talking(api, [Raw([b"data: [1, {\n\n"])]) as (_, trial),
        pytest.raises(errors.StreamBroken, match="read"),
    ):
        await trial.ask("Go.")


@every_api
async def test_a_reply_cut_off_by_the_token_limit_says_so(api):
    with talking(api, [Reply(calls=[Call("lookup", '{"id": 1')], stop="length")]) as (_, trial):
        assert (await trial.ask("Go.", tools=[LOOKUP])).stop == "length"


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-chat", "bedrock"])
async def test_a_refusal_or_a_full_window_is_not_an_answer(api):
    script = [Reply("No.", stop=stop) for stop in ("refusal", "filter", "overflow")]
    with talking(api, script) as (_, trial):
        assert [(await trial.ask("Go.")).stop for _ in script] == ["refusal", "refusal", "length"]


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-chat", "bedrock"])
async def test_odd_arguments_are_read_where_there_is_no_doubt_and_can_be_sent_back(api):
    sent = ["", "null", json.dumps(ONE), '{"id": ', "[1]", '{"id": NaN}']
    with talking(api, [Reply(calls=[Call("lookup", text) for text in sent]), "Sorry."]) as (_, trial):
        reply = await trial.ask("Go.", tools=[LOOKUP])
        await trial.ask(*trial.results("Wrong."), tools=[LOOKUP])
    assert [call.args for call in reply.calls] == [{}, {}, {"id": 1}, *sent[3:]]


@every_api
async def test_reasoning_streams_apart_from_the_answer(api):
    class Heard(Stream):
        def __init__(self):
            self.said, self.thought = [], []
            self.token, self.reasoning = self.said.append, self.thought.append

    settings = {"reasoning": {"summary": "auto"}} if api == "openai" else {}
    model, heard = "a-reasoner" if api == "openai-chat" else None, Heard()
    with served(api, [Reply("It is so.", reasoning="Let me see.")], model, settings=settings) as (
        _,
        provider,
    ):
        await provider.complete(Request(messages=[Message("user", "Go.")], stream=heard))
    assert (heard.said, heard.thought) == (["It", " is", " so."], ["Let", " me", " see."])


@every_api
async def test_http_errors_are_typed_and_the_sdk_never_retries(api):
    expected = {
        400: (errors.BadRequest, False),
        401: (errors.AuthenticationFailed, False),
        404: (errors.ModelNotFound, False),
        429: (errors.RateLimited, True),
        503: (errors.Unavailable, True),
    }
    with talking(api, [HttpError(status, "Because.", retry_after=7) for status in expected]) as (
        service,
        trial,
    ):
        for status, (kind, transient) in expected.items():
            with pytest.raises(kind, match=f"^{trial.provider.name}: Because") as caught:
                await trial.ask("Go.")
            assert (caught.value.status, caught.value.transient, caught.value.retry_after) == (
                status,
                transient,
                7,
            )
    assert len(service.requests) == len(expected)


@every_api
async def test_a_prompt_beyond_the_window_is_a_context_overflow(api):
    with (
        talking(api, [], service_options={"window": 100}) as (_, trial),
        pytest.raises(errors.ContextOverflow),
    ):
        await trial.ask("word " * 200)


@every_api
async def test_a_service_that_is_down_is_unavailable(api):
    with (
        talking(api, [], base_url=f"http://127.0.0.1:{free_port()}") as (_, trial),
        pytest.raises(errors.Unavailable, match="can't be reached"),
    ):
        await trial.ask("Go.")


@every_api
async def test_the_timeout_is_on_silence_and_not_on_length(api):
    async def long_reply():
        with talking(api, [Slow("word " * 24, 0.1)], timeout=2) as (_, trial):
            assert (await trial.ask("Go.")).text == "word " * 24

    async def silent_reply():
        stand_in, adapter, model = APIS[api]
        with stand_in([Silence("Half an answer")]) as service, pytest.raises(errors.TimedOut):
            await Trial(adapter(model, base_url=service.url, timeout=0.3)).ask("Go.")

    await asyncio.gather(long_reply(), silent_reply())


@every_api
async def test_cancelling_a_call_hangs_up(api):
    with talking(api, [Slow("word " * 3000, 0.01)]) as (service, trial):
        call = asyncio.create_task(trial.ask("Go."))
        while not trial.tokens.pieces:
            await asyncio.sleep(0.01)
        call.cancel()
        async with asyncio.timeout(20):
            while not service.requests[0].abandoned:
                await asyncio.sleep(0.01)


async def test_ollama_gets_a_window_that_fits_and_never_a_smaller_one():
    with talking("ollama", ["Yes."] * 3) as (service, trial):
        await trial.ask("Short.")
        await trial.ask("word " * 8000)
        await Trial(trial.provider).ask("Short.")
    assert [request.body["options"]["num_ctx"] for request in service.requests] == [4096, 16384, 16384]
    assert not any(request.dropped for request in service.requests)


def behind(gateway, **options):
    """A provider whose requests a function answers."""
    client = ollama.AsyncClient("http://127.0.0.1", transport=httpx.MockTransport(gateway))
    return Trial(Ollama("qwen3", client=client, **options))


async def test_ollama_asks_for_the_models_window_with_the_users_headers():
    def gateway(request):
        if request.headers.get("x-pass") != "yes":
            return httpx.Response(401)
        if request.url.path == "/api/show":
            return httpx.Response(200, json={"parameters": "num_ctx 9000"})
        window = json.loads(request.content)["options"]["num_ctx"]
        return httpx.Response(200, json={"message": {"content": str(window)}, "done": True})

    assert (await behind(gateway, headers={"X-Pass": "yes"}).ask("Go.")).text == "9000"


async def test_an_ollama_error_that_only_claims_to_be_json_is_still_typed():
    trial = behind(lambda _: httpx.Response(502, text="Bad gateway", headers={"content-type": "text/json"}))
    with pytest.raises(errors.Unavailable, match="Bad gateway"):
        await trial.ask("Go.")


async def test_real_ollama_refuses_a_prompt_that_it_would_have_cut(ollama_server):
    provider = Ollama("smol", base_url=ollama_server.url, settings={"options": {"num_ctx": 4096}})
    with pytest.raises(errors.ContextOverflow):
        await Trial(provider).ask("word " * 3000, Message("assistant", "Yes."), "word " * 3000)


async def test_real_ollama_says_how_to_get_a_missing_model(ollama_server):
    with pytest.raises(errors.ModelNotFound, match="ollama pull absent"):
        await Trial(Ollama("absent", base_url=ollama_server.url)).ask("Go.")


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-chat"])
async def test_real_llama_cpp_reports_a_context_overflow(api, llama_server):
    url = llama_server.url + ("" if api == "anthropic" else "/v1")
    with pytest.raises(errors.ContextOverflow):
        await Trial(APIS[api][1]("smol", base_url=url)).ask("word " * 5000)


@every_api
async def test_leaving_a_stream_hangs_up_on_a_sub_agents_model_and_leaves_no_task(api):
    with served(api, [Slow("word " * 3000, 0.01)]) as (service, provider):
        writer = Agent.create(provider, name="writer").build()
        agent = Agent.create(mock([tool_call("writer", input="Go.")])).tool(writer.as_tool()).build()
        tasks = asyncio.all_tasks()
        async with agent.run("Go.") as run:
            async for event in run:
                if event.type == "stream.token":
                    break
        async with asyncio.timeout(20):
            while not service.requests[0].abandoned or asyncio.all_tasks() - tasks:
                await asyncio.sleep(0.01)
    assert (await agent.get(run.run_id)).reason == "cancelled"
