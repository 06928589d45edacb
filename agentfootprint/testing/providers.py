"""The conformance suite for providers. It makes real calls, about fifteen short ones.

    python -m agentfootprint.testing.providers anthropic/claude-haiku-5-5 --skip reads_a_pdf

Or await `check_provider(provider)`, or make a test of each check with any runner:

    @pytest.mark.parametrize("check", PROVIDER_CHECKS)
    async def test_my_provider(check):
        await check_provider(MyProvider(), checks=[check])
"""

from __future__ import annotations

import argparse
import asyncio
import json
import struct
import sys
import uuid
import zlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from footprint.errors import FootprintError

from ..messages import File, Image, Message, ToolCall, ToolSpec
from ..models.protocol import Capabilities, Provider, Reply, Request, Stream
from ..models.registry import provider_for
from .conformance import run_checks

__all__ = ["PROVIDER_CHECKS", "check_provider"]

_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_WEATHER = ToolSpec("get_weather", "Get the current weather in a city.", _CITY)
_QUESTION = "What is the weather in Paris?"


class _Tokens(Stream):
    def __init__(self) -> None:
        self.pieces: list[str] = []

    def token(self, text: str) -> None:
        self.pieces.append(text)

    def reset(self) -> None:
        self.pieces.clear()


@dataclass
class Trial:
    """One conversation with the provider."""

    provider: Provider
    messages: list[Message] = field(default_factory=list)
    tokens: _Tokens = field(default_factory=_Tokens)

    @property
    def capabilities(self) -> Capabilities:
        return getattr(self.provider, "capabilities", Capabilities())

    async def ask(self, *messages: Message | str, **fields: Any) -> Reply:
        self.messages += [Message("user", m) if isinstance(m, str) else m for m in messages]
        fields = {"system": "You are a helpful assistant.", "capabilities": self.capabilities, **fields}
        self.tokens.reset()
        reply = await self.provider.complete(
            Request(messages=list(self.messages), stream=self.tokens, **fields)
        )
        calls = [ToolCall(c.name, c.args, c.id or uuid.uuid4().hex) for c in reply.calls]
        self.messages.append(Message("assistant", reply.text, calls, native=reply.native))
        return reply

    def results(self, text: str) -> list[Message]:
        return [Message("tool", text, call_id=call.id, name=call.name) for call in self.messages[-1].calls]


Check: TypeAlias = Callable[[Trial], Awaitable[None]]
PROVIDER_CHECKS: list[Check] = []


async def check_provider(model: str | Provider, *, checks: Iterable[Check] | None = None) -> None:
    """Raise an `AssertionError` that names each check that failed."""
    provider = provider_for(model)
    await run_checks(provider, PROVIDER_CHECKS if checks is None else checks, lambda: Trial(provider))


def _check(check: Check) -> Check:
    PROVIDER_CHECKS.append(check)
    return check


def _expect(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def _says(reply: Reply, word: str) -> None:
    _expect(word in reply.text.lower(), f"expected {word!r} in the answer, and got {reply}")


def _cities(reply: Reply) -> list[str]:
    calls = [call for call in reply.calls if call.name == _WEATHER.name]
    return sorted(str(call.args.get("city")) for call in calls if not isinstance(call.args, str))


@_check
async def streams_an_answer_and_counts_its_tokens(trial: Trial) -> None:
    reply = await trial.ask("What is the capital of France?")
    _says(reply, "paris")
    _expect(reply.stop == "end", f"the answer ended with {reply.stop!r}")
    _expect("".join(trial.tokens.pieces) == reply.text, f"the stream was {trial.tokens.pieces}, for {reply}")
    usage = reply.usage
    _expect(usage.input_tokens and usage.output_tokens, f"tokens weren't counted: {usage}")
    _expect(usage.input_tokens >= usage.cache_read_tokens + usage.cache_write_tokens, f"{usage} omits input")


@_check
async def calls_a_tool_and_takes_back_its_reasoning_with_the_result(trial: Trial) -> None:
    reply = await trial.ask(_QUESTION, tools=[_WEATHER])
    _expect(_cities(reply) == ["Paris"], f"expected one call for Paris, and got {reply}")
    _expect(json.loads(json.dumps(reply.native)) == reply.native, "native must be plain JSON")
    _says(await trial.ask(*trial.results("17 degrees and sunny"), tools=[_WEATHER]), "17")


@_check
async def calls_tools_in_parallel(trial: Trial) -> None:
    reply = await trial.ask(
        "Get the weather in Oslo and in Paris, with both calls at once.", tools=[_WEATHER]
    )
    _expect(_cities(reply) == ["Oslo", "Paris"], f"expected two calls, and got {reply}")
    _says(await trial.ask(*trial.results("17 degrees"), tools=[_WEATHER]), "17")


@_check
async def accepts_another_providers_untidy_history(trial: Trial) -> None:
    """Odd ids, blank text, malformed arguments, foreign reasoning, and calls with no tool left to call."""
    calls = [
        ToolCall("get_weather", {"city": "Oslo"}, "functions.get_weather:0|é"),
        ToolCall("a b", "{", "1"),
    ]
    foreign = {"provider": "other/model", "order": [{"block": {"type": "thinking", "signature": "x"}}]}
    reply = await trial.ask(
        "Hello.",
        Message("assistant", " ", calls, native=foreign),
        Message("tool", "", call_id=calls[0].id, name=calls[0].name),
        Message("tool", "No such tool.", call_id="1", name="a b", is_error=True),
        Message("assistant", ""),
        "What is the capital of France?",
    )
    _says(reply, "paris")


@_check
async def follows_context_added_in_mid_conversation(trial: Trial) -> None:
    role: Any = "system" if trial.capabilities.system_messages else "user"
    note = Message(role, "The customer's name is Maria.", injection="name", passing=True)
    _says(await trial.ask("What is the customer's name?", note), "maria")


@_check
async def gives_structured_output(trial: Trial) -> None:
    schema = _CITY if trial.capabilities.output_schema else None
    question = 'What is the capital of France? Answer only with a JSON object that has one key, "city".'
    reply = await trial.ask(question, output_schema=schema)
    try:
        answer = json.loads(reply.text.strip().removeprefix("```json").strip("`"))
    except ValueError:
        answer = None
    _expect(answer == {"city": "Paris"}, f"expected JSON that names Paris, and got {reply}")


@_check
async def reads_a_text_file(trial: Trial) -> None:
    file = File(b"The password is tulip.", "text/plain", name="note.txt")
    _says(await trial.ask(Message("user", [file, "What is the password?"])), "tulip")


@_check
async def sees_an_image(trial: Trial) -> None:
    question = Message("user", [Image(_red_png(), "image/png"), "What colour is this image?"])
    _says(await trial.ask(question), "red")


@_check
async def reads_a_pdf(trial: Trial) -> None:
    file = File(_pdf("The password is tulip."), "application/pdf", name="note.pdf")
    _says(await trial.ask(Message("user", [file, "What is the password?"])), "tulip")


@_check
async def reads_a_repeated_prefix_from_the_cache(trial: Trial) -> None:
    """Only where the capabilities promise a cache."""
    if minimum := trial.capabilities.min_cache_tokens:
        system = "\n".join(f"Shelf {number} is in good order." for number in range(minimum // 4))
        await trial.ask("What is the capital of France?", system=system)
        usage = (await trial.ask("Say that again.", system=system)).usage
        _expect(minimum <= usage.cache_read_tokens <= usage.input_tokens, f"the cache was missed: {usage}")


def _red_png(size: int = 64) -> bytes:
    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\xff\0\0" * size) * size)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")


def _pdf(text: str) -> bytes:
    drawing = f"BT /F1 18 Tf 20 50 Td ({text}) Tj ET"
    font = "/Resources<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 100]/Contents 4 0 R{font}>>",
        f"<</Length {len(drawing)}>>\nstream\n{drawing}\nendstream",
    ]
    body, table = "%PDF-1.4\n", "xref\n0 5\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    return f"{body}{table}trailer\n<</Size 5/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n".encode()


async def _main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        description="Check a provider against its real service. This costs money."
    )
    parser.add_argument("model", help='such as "anthropic/claude-haiku-5-5"')
    names = [check.__name__ for check in PROVIDER_CHECKS]
    parser.add_argument(
        "--skip", nargs="+", default=[], choices=names, metavar="CHECK", help=", ".join(names)
    )
    options, failed = parser.parse_args(arguments), False
    try:
        provider = provider_for(options.model)
    except FootprintError as error:
        parser.error(str(error))
    for check in PROVIDER_CHECKS:
        if check.__name__ not in options.skip:
            try:
                await check_provider(provider, checks=[check])
                print("ok    ", check.__name__)
            except AssertionError as error:
                failed = True
                print("FAILED", f"{check.__name__}: {error.__cause__}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(asyncio.run(_main(sys.argv[1:])))
