"""Keys, clients, options, the table of models, and prices."""

import asyncio
import itertools
import json
import random
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from agentfootprint.providers import Anthropic, OpenAIResponses
from agentfootprint.providers.compatible import SERVICES
from provider_cases import APIS, LOOKUP, every_api, served, talking

from agentfootprint import Agent, RunFailed, providers, with_retry
from agentfootprint.messages import Message, ToolCall
from agentfootprint.models.errors import AuthenticationFailed
from agentfootprint.models.prices import listing_for
from agentfootprint.models.protocol import Capabilities, Price
from agentfootprint.models.registry import provider_for
from agentfootprint.models.table import row_for
from agentfootprint.testing.providers import Trial
from footprint.errors import InvalidUsage, MissingExtra
from footprint.limits import Usage
from tests.support.servers import free_port
from tests.support.standins import Call, Chat, Converse, HttpError, Raw, Reply
from tests.support.standins.models import PRICES, Claude, Gpt

LONG = "Be careful with every order. " * 700


@pytest.mark.parametrize("name", SERVICES)
async def test_a_service_gets_its_own_key_and_nothing_of_any_other(name, monkeypatch):
    for variable in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{variable}", "foreign-secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: foreign-secret\nauthorization: foreign-secret")
    for other, row in SERVICES.items():
        monkeypatch.setenv(f"{row.stem}_API_KEY", "own-key" if other == name else "foreign-secret")
    row = SERVICES[name]
    with Chat(["Hello."], key="own-key", late_system=False) as service:
        monkeypatch.setenv(row.url_variable or f"{row.stem}_BASE_URL", service.origin)
        assert (await Trial(provider_for(f"{name}/some/model")).ask("Hi.")).text == "Hello."
    request = service.requests[0]
    assert request.model == "some/model" and request.path == f"{row.url_path}/chat/completions"
    assert "foreign-secret" not in str(request.headers)


async def test_a_service_without_its_key_never_borrows_openais(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "foreign-secret")
    with Chat(["Hello."], key=None) as service:
        for variable in ("OPENAI_BASE_URL", "VLLM_BASE_URL", "XAI_BASE_URL"):
            monkeypatch.setenv(variable, service.url)
        await Trial(provider_for("vllm/model")).ask("Hi.")
        with pytest.raises(AuthenticationFailed, match="XAI_API_KEY"):
            await Trial(provider_for("xai/model")).ask("Hi.")
    assert len(service.requests) == 1 and "foreign-secret" not in str(service.requests[0].headers)


async def test_mistral_gets_ids_and_turns_of_the_shape_that_it_demands(monkeypatch):
    with Chat(["Hello."]) as service:
        monkeypatch.setenv("MISTRAL_BASE_URL", service.url)
        monkeypatch.setenv("MISTRAL_API_KEY", service.key)
        trial = Trial(provider_for("mistral/mistral-large-latest"))
        trial.messages += [
            Message("user", "Go."),
            Message("assistant", "", [ToolCall("lookup", {}, "toolu_1")]),
        ]
        await trial.ask(*trial.results("Found."), "One.", "Two.", tools=[LOOKUP])
    request = service.requests[0]
    assert len(request.calls[0].id) == 9 and request.calls[0].id.isalnum()
    assert [message["role"] for message in request.body["messages"]][-3:] == ["tool", "assistant", "user"]


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-chat"])
async def test_a_missing_key_is_named_when_the_client_is_needed_and_not_before(api):
    provider = provider_for(f"{api}/{APIS[api][2]}")
    with pytest.raises(AuthenticationFailed, match=r"Set \w+_API_KEY"):
        await provider.client()


async def test_a_key_that_the_service_quotes_is_kept_out_of_the_error():
    script = [HttpError(401, "Bad key test-key.")]
    with talking("openai", script) as (_, trial), pytest.raises(AuthenticationFailed) as caught:
        await trial.ask("Hi.")
    assert "OPENAI_API_KEY" in str(caught.value)
    assert "test-key" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-chat", "ollama"])
async def test_a_key_read_from_a_file_is_sent_without_its_line_break(api):
    with talking(api, ["Hello."], api_key="test-key\r\n") as (service, trial):
        await trial.ask("Hi.")
    assert {"test-key", "Bearer test-key"} & set(service.requests[0].headers.values())


async def test_ollama_never_sends_a_key_that_was_set_for_a_later_agent(monkeypatch):
    with talking("ollama", ["Hello."]) as (service, trial):
        monkeypatch.setenv("OLLAMA_API_KEY", "foreign-secret")
        await trial.ask("Hi.")
    assert "foreign-secret" not in str(service.requests[0].headers)


async def test_ollama_refuses_a_client_that_is_not_its_sdks_async_one():
    import ollama

    with ollama.Client() as blocking:
        for client in (blocking, object()):
            with talking("ollama", [], client=client) as (_, t), pytest.raises(InvalidUsage, match="Async"):
                await t.ask("Hi.")


@every_api
async def test_the_environment_is_read_when_the_provider_is_made(api):
    with talking(api, ["First."]) as (_, first), talking(api, ["Second."]) as (_, second):
        assert [(await trial.ask("Hi.")).text for trial in (first, second)] == ["First.", "Second."]


@every_api
async def test_a_users_own_client_is_used_and_left_open(api):
    import anthropic
    import boto3
    import ollama
    import openai

    mine = {"X-Mine": "yes"}
    with served(api, ["One.", "Two."]) as (service, _):
        if api == "bedrock":
            client = boto3.Session().client("bedrock-runtime")
            client.meta.events.register("before-send", lambda request, **_: request.headers.update(mine))
        elif api == "ollama":
            client = ollama.AsyncClient(headers=mine)
        else:
            client = (anthropic.AsyncAnthropic if api == "anthropic" else openai.AsyncOpenAI)(
                default_headers=mine
            )
        trial = Trial(APIS[api][1](APIS[api][2], client=client))
        await trial.ask("Hi.")
        await trial.provider.aclose()
        await trial.ask("Hi.")
    assert [request.headers["x-mine"] for request in service.requests] == ["yes", "yes"]


@every_api
def test_one_provider_serves_many_loops_and_reuses_each_loops_connection(api):
    async def twice(provider):
        return [(await Trial(provider).ask("Hi.")).text for _ in range(2)]

    with served(api, lambda request: "Hello.") as (service, provider), ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: asyncio.run(twice(provider)), range(4))) == [["Hello."] * 2] * 4
    assert len({request.connection for request in service.requests}) <= 4


@every_api
async def test_a_missing_sdk_names_its_extra(api, monkeypatch):
    with talking(api, []) as (_, trial), pytest.raises(MissingExtra, match=api.removesuffix("-chat")):
        monkeypatch.setitem(sys.modules, trial.provider.sdk, None)
        await trial.ask("Hi.")


def test_making_providers_loads_no_sdk_and_no_prices():
    program = f"""
import sys
from agentfootprint.models.registry import provider_for
for name in {[f"{api}/{model}" for api, (_, _, model) in APIS.items()]}:
    provider_for(name).capabilities
print(sys.modules.keys() & {{"anthropic", "openai", "boto3", "ollama", "genai_prices"}})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"temperature": 0}, "go in settings"),
        ({"settings": {"messages": []}}, "sets 'messages' itself"),
        ({"capabilities": {"clear": True}}, "Unknown capability 'clear'"),
        ({"timeout": 0}, "above zero"),
        ({"cache_ttl": "2h"}, '"5m" or "1h"'),
        ({"price": 3}, "dollars per million"),
    ],
)
def test_a_wrong_option_is_refused_with_its_cure(options, complaint):
    with pytest.raises(InvalidUsage, match=complaint):
        Anthropic("claude-opus-5-6", **options)


def test_an_unknown_model_gets_the_safe_row_and_users_can_change_it():
    assert OpenAIResponses("mystery").capabilities == Capabilities()
    changed = Anthropic("claude-opus-5-6", capabilities={"clear_at": False}).capabilities
    assert changed.system_messages and not changed.clear_at
    assert Anthropic("claude-opus-5-6", capabilities=Capabilities()).capabilities == Capabilities()


@pytest.mark.parametrize("model", PRICES)
def test_the_table_agrees_with_the_stand_ins_rules(model):
    if model.startswith("claude"):
        row, rules = row_for("messages", model), Claude.named(model)
        able = row.capabilities
        assert (able.system_messages, able.bound_reasoning) == (rules.system_messages, rules.binds_thinking)
        assert (able.min_cache_tokens, able.window) == (rules.cache_minimum, rules.window)
        assert (row.reasoning == "always", row.forced_tools) == (
            rules.always_thinks,
            not rules.refuses_forced_tools,
        )
        assert row_for("converse", f"us.anthropic.{model}-20260101-v1:0").capabilities.window == able.window
    elif model.startswith("gpt"):
        row, rules = row_for("responses", model), Gpt.named(model)
        assert (row.reasoning == "always", row.reasoning == "never") == (
            rules.always_reasons,
            not rules.can_reason,
        )
        assert bool(row.capabilities.breakpoints) == rules.breakpoints


@pytest.mark.parametrize(
    ("api", "ttl"),
    [*((api, "5m") for api in APIS if api != "ollama"), ("anthropic", "1h"), ("bedrock", "1h")],
)
async def test_usage_has_one_meaning_and_the_cost_is_the_bill(api, ttl):
    with talking(api, ["One.", "Two."], cache_ttl=ttl) as (service, trial):
        replies = [await trial.ask("Hi.", system=LONG) for _ in range(2)]
    for reply, request in zip(replies, service.requests, strict=True):
        billed = request.usage
        assert reply.usage == Usage(
            billed.input, billed.output, billed.read, billed.written, pytest.approx(request.cost)
        )
    assert replies[1].usage.cache_read_tokens > 4000


@every_api
async def test_an_unknown_price_is_none_until_the_user_gives_one(api):
    with talking(api, ["One."], "mystery") as (_, trial):
        assert (await trial.ask("Hi.")).usage.cost is None and trial.provider.price is None
    with talking(api, ["One."], "mystery", price=Price(input=1e6, output=2e6)) as (_, trial):
        usage = (await trial.ask("Hi.")).usage
    assert usage.cost == usage.input_tokens + 2 * usage.output_tokens


@pytest.mark.parametrize("rate", ["3", -1, float("nan")])
def test_a_price_that_would_defeat_a_cost_limit_is_refused(rate):
    with pytest.raises(InvalidUsage, match="zero or more"):
        Price(input=1, output=1, cache_read=rate)


async def test_a_reply_without_usage_has_an_unknown_cost():
    script = [Raw([{"choices": [{"delta": {"content": "Hello."}, "finish_reason": "stop"}]}])]
    with talking("openai-chat", script) as (_, trial):
        assert (await trial.ask("Hi.")).usage.cost is None


def test_costs_equal_genai_prices_own_at_every_tier():
    import genai_prices

    rng = random.Random(7)
    models = [
        ("anthropic", "claude-haiku-5-5"),
        ("openai", "gpt-6.2-sol"),
        ("aws", "us.amazon.nova-micro-v1:0"),
    ]
    models += [("google", "gemini-2.5-pro"), ("deepseek", "deepseek-chat"), ("x-ai", "grok-3")]
    for (vendor, model), size in itertools.product(models, [1000, 100_000, 100_001, 300_000]):
        read, written = rng.randrange(size // 2), rng.randrange(size // 2)
        counts = {
            "input_tokens": size,
            "output_tokens": 77,
            "cache_read_tokens": read,
            "cache_write_tokens": written,
        }
        expected = genai_prices.calc_price(
            genai_prices.Usage(**counts), model, provider_id=vendor
        ).total_price
        assert listing_for(vendor, model, {}).cost(Usage(**counts)) == pytest.approx(float(expected))


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-chat"])
async def test_no_checkpoint_holds_the_key_even_if_the_service_quotes_it(api):
    with served(api, [Reply(calls=[Call("ping")]), HttpError(401, "Bad key test-key.")]) as (
        service,
        provider,
    ):
        with pytest.raises(RunFailed) as failure:
            await Agent.create(provider).tool(lambda: "pong", name="ping").build().run("Go.")
        saved = json.dumps(failure.value.result.checkpoint())
    assert "test-key" in str(service.requests[0].headers) and "Bad key" in saved and "test-key" not in saved


@every_api
def test_a_stored_conversation_goes_on_by_sync_calls_from_notebook_cells_and_threads(api, tmp_path):
    async def cell():
        return [chat.run_sync("Hi.").output, (await chat.run("Hi.")).output]

    with served(api, lambda request: "Hello.") as (service, provider), ThreadPoolExecutor(3) as pool:
        chat = Agent.create(provider).store(tmp_path / "runs.db").build().session()
        assert asyncio.run(cell()) == asyncio.run(cell()) == ["Hello."] * 2
        list(pool.map(chat.run_sync, "abc"))
    assert [len(request.texts("user")) for request in service.requests] == list(range(1, 8))


@pytest.mark.parametrize(
    "secret", ["test-key", "hunter2"], ids=["quoted access key id", "password in base_url"]
)
async def test_bedrocks_errors_put_no_credential_in_the_checkpoint(secret, monkeypatch):
    options = {"base_url": f"http://me:hunter2@127.0.0.1:{free_port()}"} if secret == "hunter2" else {}
    with Converse([HttpError(401, "Bad key test-key.")]) as service, pytest.raises(RunFailed) as failure:
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)
        model = providers.Bedrock("us.amazon.nova-micro-v1:0", **options)
        await Agent.create(with_retry(model, attempts=1)).build().run("Go.")
    assert secret not in json.dumps(failure.value.result.checkpoint())
