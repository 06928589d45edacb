"""One suite, on the strict stand-ins and on real llama.cpp and Ollama servers."""

import asyncio
import base64
import os
import sys

import pytest
from agentfootprint.providers import Anthropic, Ollama, OpenAIChat, OpenAIResponses
from provider_cases import served

from agentfootprint import Agent
from agentfootprint.models.protocol import Reply as Answer
from agentfootprint.testing.providers import PROVIDER_CHECKS, check_provider
from tests.support.standins import Call, Reply


def attentive_model(request):
    """Answers the suite's questions, but only from what reached it."""
    text, media = request.text, request.of_kind("image", "file")
    data = b"".join(base64.b64decode(part.text.rpartition(",")[2]) for part in media)
    if request.parts[-1].kind == "result":
        reasoned = request.reasoning == ["Look it up."] or not request.thinking
        return request.parts[-1].text if reasoned else "My reasoning is gone."
    if "get_weather" in request.callable:
        calls = [Call("get_weather", {"city": city}) for city in ("Oslo", "Paris") if city in text]
        return Reply(calls=calls, reasoning="Look it up.")
    if "JSON" in text:
        return Reply(json={"city": "Paris"})
    return "It is red." if data.startswith(b"\x89PNG") else f"Paris. {text[-200:]} {data}"


@pytest.mark.parametrize(
    ("api", "model"),
    [
        ("anthropic", "claude-opus-5-6"),
        ("anthropic", "claude-sonnet-5"),
        ("anthropic", "claude-haiku-4-5-20251001"),
        ("anthropic", "claude-next"),
        ("openai", "gpt-6.2-sol"),
        ("openai", "gpt-4.1"),
        ("openai-chat", "gpt-4o"),
        ("openai-chat", "a-local-model"),
        ("bedrock", "global.anthropic.claude-fable-5-2"),
        ("bedrock", "us.amazon.nova-micro-v1:0"),
        ("bedrock", "meta.llama3-3-70b-instruct-v1:0"),
        ("ollama", "qwen3"),
    ],
)
async def test_conforms_on_a_strict_stand_in(api, model):
    checks = [check for check in PROVIDER_CHECKS if (api, check.__name__) != ("ollama", "reads_a_pdf")]
    with served(api, attentive_model, model) as (service, _):
        await check_provider(f"{api}/{model}", checks=checks)
    assert not any(request.dropped for request in service.requests)


# The small model has no eyes and makes one call at a time, and its servers promise no cache.
BEYOND_THE_MODEL = (
    "sees_an_image",
    "reads_a_pdf",
    "calls_tools_in_parallel",
    "reads_a_repeated_prefix_from_the_cache",
)
REAL_CHECKS = [check for check in PROVIDER_CHECKS if check.__name__ not in BEYOND_THE_MODEL]


@pytest.mark.parametrize(  # the inner loop, so that a server has each prompt in its cache
    ("server", "adapter"),
    [
        *(("llama_server", adapter) for adapter in (OpenAIChat, OpenAIResponses, Anthropic)),
        *(("ollama_server", adapter) for adapter in (Ollama, OpenAIChat, OpenAIResponses, Anthropic)),
    ],
)
@pytest.mark.parametrize("check", REAL_CHECKS)
async def test_conforms_on_a_real_server(check, server, adapter, request, monkeypatch):
    for name, value in request.getfixturevalue(server).env.items():
        monkeypatch.setenv(name, value)
    options = {"settings": {"temperature": 0}} if adapter is not Ollama else {}
    if adapter is OpenAIChat:
        options["capabilities"] = {"output_schema": True}
    await check_provider(adapter("smol", max_tokens=48, **options), checks=[check])


async def test_an_agent_calls_a_tool_and_streams_its_answer_on_real_llama_cpp(llama_server, monkeypatch):
    asked = []

    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        asked.append(city)
        return "17 degrees and sunny"

    for name, value in llama_server.env.items():
        monkeypatch.setenv(name, value)
    agent = Agent.create("openai-chat/smol").tool(get_weather).limits(iterations=3).build()
    run = agent.run("What is the weather in Paris?")
    tokens = [event.text async for event in run if event.type == "stream.token"]
    assert asked == ["Paris"] and "17" in run.result.output
    assert len(tokens) > 1 and "".join(tokens) == run.result.output
    assert run.result.trace.request(2).cache.outcome == "hit"


async def test_the_suite_names_what_a_provider_gets_wrong():
    class Mute:
        async def complete(self, request):
            if "colour" in request.messages[-1].text:
                raise KeyError("image")
            return Answer("Paris")

    with pytest.raises(AssertionError) as failure:
        await check_provider(Mute())
    assert "streams an answer and counts its tokens: AssertionError: the stream was []" in str(failure.value)
    assert "calls tools in parallel: AssertionError: expected two calls" in str(failure.value)
    assert "sees an image: KeyError" in str(failure.value) and "reads a pdf" in str(failure.value)


async def test_the_live_command_runs_the_suite_against_the_service_in_the_environment():
    with served("ollama", attentive_model):
        command = [sys.executable, "-m", "agentfootprint.testing.providers", "ollama/qwen3"]
        process = await asyncio.create_subprocess_exec(*command, env=os.environ, stdout=-1)
        lines = (await process.communicate())[0].decode().splitlines()
    failed = [line for line in lines if not line.startswith("ok")]
    assert process.returncode == 1 and len(lines) == len(PROVIDER_CHECKS)
    assert len(failed) == 1 and "reads_a_pdf" in failed[0] and "can't be sent" in failed[0]
