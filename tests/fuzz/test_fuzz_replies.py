"""Damaged replies from models: each API's stream, and tool calls written as text."""

import json
from contextlib import contextmanager

from agentfootprint import Agent, RunFailed, Trace, mock
from agentfootprint.models.errors import ProviderError
from agentfootprint.models.resilience import with_retry
from agentfootprint.models.text_calls import CLOSE, OPEN
from agentfootprint.models.text_tools import with_text_tools
from tests.fuzz.mutation import Findings, garbled, mutated, rounds
from tests.providers.provider_cases import every_api, served
from tests.support.standins import Call, Reply

SCRIPT = [Reply("One moment.", calls=[Call("lookup", {"id": 7})], reasoning="Look it up."), "It shipped."]


async def lookup(id: int) -> str:
    return "shipped"


@contextmanager
def unwrapped():
    """A run turns any exception into `RunFailed`, so look at its cause."""
    try:
        yield
    except RunFailed as failure:
        raise failure.__cause__ from None


async def run_and_use(model):
    """What a reply leaves in the transcript must also stream, go out again, be saved and be read."""
    with unwrapped():
        async with (
            Agent.create(with_retry(model, attempts=1))
            .tool(lookup)
            .limits(iterations=3)
            .build()
            .run("Where is 7?") as run
        ):
            async for event in run:
                if event.type in ("stream.token", "stream.reasoning"):
                    assert type(event.text) is str
    assert run.result.usage.total_tokens >= 0
    try:
        Trace.from_dict(json.loads(json.dumps(run.result.checkpoint()))).narrative()
    except Exception as error:
        raise AssertionError(error) from error


class HttpTap:
    """Records a provider's real exchanges with its stand-in, and then answers in the stand-in's place."""

    def __init__(self, service, provider):
        self.recorded, self.answers = [], None
        self._frame, self._post = service.frame, provider.post
        provider.post = self.post

    async def post(self, body, headers):
        if self.answers is None:
            whole = b"".join([chunk async for chunk in self._post(body, headers)])
            lines = [line.removeprefix(b"data: ") for line in whole.splitlines()]
            self.recorded.append([json.loads(line) for line in lines if line.startswith(b"{")])
            yield whole
        else:
            for chunk in self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]:
                yield chunk

    def damage(self, rng):
        first, last = self.recorded
        whole = self._stream(first)
        if rng.random() < 0.8:
            damaged = self._stream(mutated(first, rng))
        else:
            damaged = garbled(whole.decode(), rng, ["data:", "\n\n", "[DONE]"]).encode(errors="surrogatepass")
        size = rng.choice([7, 100, 10_000])
        self.answers = [
            [damaged[at : at + size] for at in range(0, len(damaged), size)],
            [self._stream(last)],
        ]

    def _stream(self, events):
        before, after = self._frame({}).split(b"{}")
        return b"".join(before + json.dumps(event).encode() + after for event in events)


class BedrockTap:
    """The same for boto3, which hands over parsed events."""

    def __init__(self, service, provider):
        self.recorded, self.answers = [], None
        self._client = provider._connect()
        provider._client.close()
        provider._connect = lambda: self

    def converse_stream(self, **arguments):
        if self.answers is None:
            self.recorded.append(events := list(self._client.converse_stream(**arguments)["stream"]))
        else:
            events = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        return {"stream": (event for event in events)}

    def damage(self, rng):
        self.answers = [mutated(self.recorded[0], rng), self.recorded[1]]

    def close(self):
        self._client.close()


@every_api
async def test_a_damaged_stream_gives_a_usable_reply_or_a_provider_error(api):
    findings = Findings()
    with served(api, SCRIPT) as (service, provider):
        tap = (BedrockTap if api == "bedrock" else HttpTap)(service, provider)
        await run_and_use(provider)
        for seed, rng in rounds(100):
            tap.damage(rng)
            with findings.trying("stream", seed, ours=ProviderError):
                await run_and_use(provider)
        await provider.aclose()
    findings.check("stream")


async def test_a_garbled_text_call_gives_a_usable_reply_or_a_provider_error():
    findings, call = Findings(), {"name": "lookup", "arguments": {"id": 7}}
    forms = [f"One moment.\n{OPEN}%s{CLOSE}", "%s", "```json\n%s\n```", f"{OPEN}[%s]{CLOSE}<tool_result>"]
    for seed, rng in rounds(300):
        text = rng.choice(forms) % json.dumps(mutated(call, rng) if rng.random() < 0.5 else call)
        text = garbled(text, rng, [OPEN, CLOSE, "```", "~~~"]) if rng.random() < 0.6 else text
        model = mock(lambda request, text=text: text if request.iteration == 1 else "It shipped.")
        with findings.trying("text", seed, ours=ProviderError):
            await run_and_use(with_text_tools(model))
    findings.check("text")
