import json
import random
import re
from dataclasses import replace
from itertools import pairwise

import pytest

from agentfootprint import (
    Agent,
    Capabilities,
    File,
    Identity,
    Image,
    Injection,
    InvalidUsage,
    Limits,
    Message,
    Price,
    Reply,
    RunFailed,
    ToolCall,
    Trace,
    Usage,
    mock,
    tool,
    tool_call,
)
from agentfootprint.memory import Budget, ClearToolResults, Hybrid, Memory, Summarize, Truncate, Window
from agentfootprint.models.errors import BadRequest, ContextOverflow
from tests.support import standins
from tests.support.standins import Anthropic, Call, Converse, Responses

CLAUDE = "anthropic/claude-opus-5-6"
TASK = "Read every page."
SERVICES = [
    (Anthropic, CLAUDE),
    (Anthropic, "anthropic/claude-sonnet-4-5"),
    (Responses, "openai/gpt-6.2-sol"),
    (Converse, "bedrock/global.anthropic.claude-sonnet-4-6"),
]


def page(n, tokens=400):
    return f"<page {n}>".ljust(tokens * 4 - 1, ".") + "$"


def read(n: int, tokens: int = 400) -> str:
    """Read a page."""
    return page(n, tokens)


class Model:
    """Follows `script`, and then reads pages until iteration `steps`. Keeps the requests."""

    def __init__(self, steps=0, *, script=(), tokens=400, summary="SUMMARY", window=None, price=None):
        self.steps, self.script, self.tokens, self.summary, self.price = steps, script, tokens, summary, price
        self.capabilities = Capabilities(window=window)
        self.requests, self.summarized = [], []

    async def complete(self, request):
        if request.system.startswith("Summarise"):
            self.summarized.append(request.messages[0].text)
            if isinstance(self.summary, Exception):
                raise self.summary
            return self.summary
        self.requests.append(request)
        n = request.iteration
        if n in self.script:
            return Reply("", self.script[n])
        return Reply("", [tool_call("read", n=n, tokens=self.tokens)]) if n <= self.steps else Reply("Done.")

    def text(self, n=-1):
        return "\n".join(message.text for message in self.requests[n].messages)

    def pages(self, n=-1):
        return [int(number) for number in re.findall(r"<page (\d+)>", self.text(n))]


def builder(model, strategy=None):
    made = Agent.create(model).tool(read).limits(iterations=500)
    return made.memory(Memory("episodic", strategy=strategy)) if strategy else made


def events(result, type):
    return [event for event in result.trace.events if event.type == type]


def reading(steps, width=1):
    """A stand-in's script."""
    done = []

    def script(request):
        if not request.tools:
            return "SUMMARY"
        if len(done) >= steps * width:
            return "Done."
        done.extend(new := range(len(done), len(done) + width))
        return standins.Reply(reasoning="Next.", calls=[Call("read", {"n": n}) for n in new])

    return script


async def test_old_results_are_cleared_seldom_and_the_run_keeps_the_originals():
    model = Model(60)
    result = await builder(model, ClearToolResults()).build().run(TASK)
    assert 2 <= len(events(result, "context.rewrite")) <= 7
    for n in range(3, 61):
        assert model.pages(n)[-3:] == [n - 2, n - 1, n] and len(model.pages(n)) < 20
    assert [m.text for m in result.messages if m.role == "tool"] == [page(n) for n in range(1, 61)]
    assert result.trace.request(61).messages == model.requests[-1].messages


async def test_the_dearer_a_cache_miss_the_longer_clearing_waits():
    rewrites = []
    for cache_read in (None, 0.1, 0.01, 0):
        model = Model(60, price=Price(input=1, output=5, cache_read=cache_read))
        rewrites.append(
            len(events(await builder(model, ClearToolResults()).build().run(TASK), "context.rewrite"))
        )
    assert rewrites == sorted(set(rewrites), reverse=True) and rewrites[-1] == 0


async def test_a_short_run_and_excluded_tools_are_left_alone():
    for steps, strategy in (8, ClearToolResults()), (40, ClearToolResults(exclude=["read"])):
        await builder(model := Model(steps), strategy).build().run(TASK)
        assert model.pages() == list(range(1, steps + 1))


@pytest.mark.parametrize(("kind", "name"), SERVICES)
async def test_clearing_misses_the_cache_only_from_where_the_last_clearing_ended(serve, kind, name):
    service = serve(kind(reading(35)))
    async with builder(name, ClearToolResults(keep=1)).system("Be thorough. " * 400).build() as agent:
        result = await agent.run(TASK)
    reads = [request.usage.read for request in service.requests]
    misses = [read for before, read in pairwise(reads) if read < before]
    assert not service.refusals and len(misses) == len(events(result, "context.rewrite")) >= 2
    assert misses == sorted(set(misses)) and misses[0] > 1200


async def test_the_model_fetches_a_cleared_result_without_running_its_tool_again():
    model = Model(30, script={31: [tool_call("fetch_result", number=2)]})
    result = await builder(model, ClearToolResults()).build().run(TASK)
    assert model.requests[30].messages[4].text == "[Cleared: fetch_result(number=2)]"
    assert model.requests[31].messages[-1].text == page(2)
    assert sum(event.name == "read" for event in events(result, "tool.start")) == 30


@pytest.mark.parametrize("args", [{"number": 0}, {"number": 9}, {"number": 1, "offset": -1}])
async def test_a_fetch_of_nothing_tells_the_model_what_there_is(args):
    model = Model(1, script={2: [tool_call("fetch_result", **args)]})
    await builder(model, Truncate()).build().run(TASK)
    told = model.requests[-1].messages[-1]
    assert told.is_error and re.search("from 1 to 1|has 1600 characters", told.text)


async def test_an_oversized_result_is_cut_and_its_notes_lead_to_all_of_the_rest():
    text, seen = "".join(random.Random(1).choices("aé漢🙂\n", k=20_000)), []

    def reply(request):
        if request.iteration == 1:
            return tool_call("dump")
        seen.append(request.messages[-1].text)
        note = re.search(r"number=(\d+), offset=(\d+)", seen[-1])
        return tool_call("fetch_result", number=int(note[1]), offset=int(note[2])) if note else "Done."

    await builder(mock(reply), Truncate(500)).tool(lambda: text, name="dump").build().run(TASK)
    assert len(seen[0].encode()) <= 2000 and seen[0].endswith(text[-50:])
    assert "".join(part.partition("\n[")[0] for part in seen) == text


async def test_a_cleared_image_comes_back():
    image = Image(b"\x89PNG", "image/png")
    model = Model(script={1: [tool_call("look")], 2: [tool_call("fetch_result", number=1)]})
    await builder(model, Truncate(100)).tool(lambda: ["A cat.", image], name="look").build().run(TASK)
    assert [image in request.messages[-1].parts for request in model.requests[1:]] == [False, True]


async def test_cutting_a_new_result_keeps_the_cache_and_the_reasoning(serve):
    service = serve(Anthropic(reading(5)))
    async with builder(CLAUDE, Truncate(200)).system("Be thorough. " * 400).build() as agent:
        result = await agent.run(TASK)
    before, last = service.requests[-2:]
    assert last.usage.read == before.usage.input and last.reasoning == ["Next."] * 5
    assert max(part.tokens for part in last.results) <= 200
    assert (len(events(result, "context.shorten")), events(result, "context.rewrite")) == (5, [])


async def test_a_window_keeps_the_request_and_the_latest_exchanges_and_says_what_went():
    model = Model(30)
    await builder(model, Window(4)).build().run(TASK)
    for n in range(8, 31):
        assert 4 <= len(model.pages(n)) < 8 and model.pages(n)[-1] == n
        assert TASK in model.text(n) and model.text(n).count("were removed") == 1


async def test_a_budget_holds():
    model = Model(30)
    await builder(model, Budget(3000)).build().run(TASK)
    assert 2000 < max(len(model.text(n)) for n in range(31)) / 4 <= 3000


@pytest.mark.parametrize("memory", [Memory("episodic"), Memory("episodic", Window(2), compact=False)])
async def test_memory_that_only_recalls_leaves_the_conversation_whole(memory):
    await builder(model := Model(15)).memory(memory).build().run(TASK)
    assert len(model.pages()) == 15


@pytest.mark.parametrize("seed", range(8))
async def test_no_cut_separates_a_call_from_its_result(serve, seed):
    rng = random.Random(seed)
    kind, name = SERVICES[seed % 4]
    choices = [
        Window(2),
        Budget(1200),
        Summarize(1),
        Hybrid(Truncate(300), ClearToolResults(1, 100), Window(3)),
    ]

    def script(request):
        if not request.tools or rng.random() < 0.25:
            return "Done."
        sizes = rng.choices([5, 200, 900], k=rng.randint(1, 4))
        return standins.Reply(reasoning="Next.", calls=[Call("read", {"n": 1, "tokens": n}) for n in sizes])

    service = serve(kind(script, window=5000))
    made = builder(name, rng.choice([*choices, None])).fact("step", lambda ctx: f"Step {ctx.iteration}.")
    made.instruction("odd", "Mind the odd step.", when=lambda ctx: ctx.iteration % 2, cache="while-active")
    rewrites = 0
    async with made.build() as agent:
        for turn in range(6):
            result = await agent.run(f"Question {turn}.", identity=Identity(conversation="c"))
            rewrites += len(events(result, "context.rewrite"))
            assert f"Question {turn}." in [request for request in service.requests if request.tools][-1].text
    for request in service.requests:
        if request.refusal:
            assert re.search("too long|context", request.refusal)
        else:
            assert [call.id for call in request.calls] == [result.id for result in request.results]
    assert rewrites


async def test_a_summary_stands_for_the_old_exchanges_and_is_paid_for():
    summarizer = Model(summary=Reply("SUMMARY", usage=Usage(cost=0.5)))
    model = mock(
        lambda r: seen.append(r) or (tool_call("read", n=r.iteration) if r.iteration < 10 else "Done.")
    )
    seen = []
    async with builder(model, Summarize(3, model=summarizer)).build().run(TASK) as run:
        streamed = "".join([event.text async for event in run if event.type == "stream.token"])
    first, second = summarizer.summarized
    assert re.findall(r"<page (\d)>", first) == ["1", "2", "3"] and "result 2 of read" in first
    assert "SUMMARY" in second and "<page 3>" not in second
    summary, request, *rest = [message for message in seen[-1].messages if message.role != "tools"]
    assert (summary.role, request.text, len(rest)) == ("user", TASK, 6) and "SUMMARY" in summary.text
    assert (streamed, run.result.usage.cost) == ("Done.", 1.0)


@pytest.mark.parametrize(
    "summary", [BadRequest("No."), ValueError("Bug."), " \n", Reply("Half of", stop="length")], ids=repr
)
async def test_a_failed_or_empty_summary_replaces_nothing(summary):
    model = Model(20, summary=summary)
    result = await builder(model, Summarize(2)).build().run(TASK)
    assert result.output == "Done." and model.pages() == list(range(1, 21))
    assert 1 < len(model.summarized) == len(events(result, "error.summary")) <= 4


async def test_a_loaded_skill_outlives_a_cut():
    model = Model(12, script={1: [tool_call("read_skill", name="law")]})
    await builder(model, Window(2)).skill("law", description="Law", body="Cite cases.").build().run(TASK)
    assert model.text().count("Cite cases.") == 1 and "is loaded" not in model.text()


async def test_by_default_nothing_changes_until_the_window_nears():
    model = Model(60, window=10_000)
    await builder(model).build().run(TASK)
    assert model.pages(15) == list(range(1, 16))
    assert [[spec.name for spec in model.requests[n].tools] for n in (15, 60)] == [
        ["read"],
        ["read", "fetch_result"],
    ]
    assert max(len(model.text(n)) for n in range(61)) / 4 < 7000 and not model.summarized


async def test_by_default_a_long_chat_is_summarised_and_gets_no_tools():
    model = Model(window=3000)
    agent = Agent.create(model).build()
    for n in range(20):
        await agent.run(page(n), identity=Identity(conversation="c"))
    assert max(len(model.text(n)) for n in range(20)) / 4 < 2100 and "SUMMARY" in model.text()
    assert all(len(text) / 4 < 3000 for text in model.summarized)
    seen = model.text() + "".join(model.summarized)
    assert all(f"<page {n}>" in seen for n in range(20)) and not model.requests[-1].tools


async def test_by_default_a_result_larger_than_the_window_is_cut_not_fatal():
    model = Model(3, tokens=500_000, window=8000)
    assert (await builder(model).build().run(TASK)).output == "Done."
    assert len(model.text()) / 4 < 5600 and "characters left out" in model.text()


@pytest.mark.parametrize(("kind", "name"), SERVICES)
async def test_a_window_that_is_smaller_than_listed_is_learned_from_one_refusal(serve, kind, name):
    service = serve(kind(reading(20, width=2), window=6000))
    async with builder(name).build() as agent:
        result = await agent.run(TASK)
        assert (await agent.replay(result.trace)).output == result.output == "Done."
    assert len(service.refusals) == 1 and page(39) in service.requests[-1].text


async def test_without_a_summary_history_goes_only_when_it_cannot_be_sent():
    model = Model(window=3000, summary="")
    agent = Agent.create(model).build()
    for n in range(8):
        result = await agent.run(page(n), identity=Identity(conversation="c"))
    assert model.pages(6) == list(range(7))
    assert model.pages() == [7] and "were removed" in model.text()
    assert [event.cause for event in events(result, "context.rewrite")] == ["window"]


@pytest.mark.parametrize("earlier", [0, 1])
async def test_a_message_that_can_never_fit_fails_soon_and_spoils_nothing(serve, earlier):
    service = serve(Anthropic(lambda request: "Done.", window=3000))
    who = Identity(conversation="c")
    async with Agent.create(CLAUDE).build() as agent:
        for _ in range(earlier):
            await agent.run("Hi", identity=who)
        with pytest.raises(RunFailed) as caught:
            await agent.run(page(1, tokens=8000), identity=who)
        assert isinstance(caught.value.__cause__, ContextOverflow) and len(service.refusals) <= 2
        assert (await agent.run("Never mind.", identity=who)).output == "Done."


async def test_a_history_given_as_input_is_compacted_too():
    history = [Message("user", "Start.")]
    for n in range(30):
        call = ToolCall("read", {"n": n}, id=f"c{n}")
        history += [Message("assistant", calls=[call]), Message("tool", page(n), call_id=call.id)]
    model = Model(window=5000)
    await builder(model).build().run([*history, Message("user", TASK)])
    assert len(model.text()) / 4 < 3500 and model.pages()[-1] == 29


@pytest.mark.parametrize("strategy", [ClearToolResults(), Truncate(100), Summarize(3), None], ids=repr)
async def test_pausing_anywhere_changes_no_request_and_a_replay_calls_nothing(strategy):
    def made():
        model = Model(25, script={26: [tool_call("fetch_result", number=1)]}, window=8000)
        return model, builder(model, strategy).build()

    whole, agent = made()
    await agent.run(TASK)
    stepped, agent = made()
    result = await agent.run(TASK, limits=Limits(iterations=1))
    for most in range(2, 28):
        agent = builder(stepped, strategy).build()
        result = await agent.resume(
            json.loads(json.dumps(result.checkpoint())), {}, limits=Limits(iterations=most)
        )
    assert [replace(r, stream=None) for r in stepped.requests] == [
        replace(r, stream=None) for r in whole.requests
    ]
    assert stepped.summarized == whole.summarized

    idle, agent = made()
    idle.price = Price(input=1, output=1, cache_read=0)
    assert (await agent.replay(Trace.from_dict(result.trace.to_dict()))).output == "Done."
    assert not idle.requests and not idle.summarized


async def test_a_fetch_beside_a_paused_call_survives_the_resume():
    @tool(approval=True)
    def sign() -> None:
        """Sign."""

    model = Model(
        1,
        script={2: [tool_call("sign"), tool_call("fetch_result", number=1, length=8)]},
        tokens=9000,
        window=8000,
    )
    paused = await builder(model).tool(sign).build().run(TASK)
    await builder(model).tool(sign).build().resume(paused.checkpoint(), {paused.pauses[0].id: True})
    assert model.requests[-1].messages[-1].text.startswith("<page 1>\n[")


async def test_a_fork_shows_a_changed_result_that_had_been_cut():
    agent = builder(model := Model(2), Truncate(100)).build()
    result = await agent.run(TASK)
    await agent.fork(result.trace, at=3, results={result.messages[2].call_id: "Another page."})
    assert model.requests[-1].messages[2].text == "Another page."


async def test_a_fork_without_some_data_keeps_what_a_cut_had_spared():
    notes = [Injection(id, messages=f"Note {id}.", cache="while-active") for id in "ab"]
    agent = builder(model := Model(10), Window(2)).inject(*notes).build()
    result = await agent.run(TASK)
    original = [message for message in model.requests[-1].messages if message.injection != "a"]
    await agent.fork(result.trace, at=11, without=["a"])
    assert model.requests[-1].messages == original and "Note b." in model.text()


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: ClearToolResults(keep=0), "keep=0"),
        (lambda: ClearToolResults(exclude="read"), "list of tool names"),
        (lambda: Truncate(5), "no room"),
        (lambda: Memory("semantic", strategy=Truncate()), "episodic"),
    ],
)
def test_bad_settings_are_refused_by_name(make, complaint):
    with pytest.raises(InvalidUsage, match=complaint):
        make()


@pytest.mark.parametrize("window", [None, 1000])  # the small one makes it a summary of several calls
async def test_no_model_is_called_once_a_summary_has_reached_the_cost_limit(window):
    free = Price(input=0, output=0)
    summarizer = Model(summary=Reply("SUMMARY", usage=Usage(cost=1.0)), window=window, price=free)
    model = Model(6, price=free)
    agent = builder(model, Summarize(3, model=summarizer)).limits(cost=0.5).build()
    stopped = await agent.run(TASK)
    assert (stopped.reason, len(summarizer.summarized), len(model.requests)) == ("cost", 1, 6)
    assert (await agent.replay(stopped.trace)).reason == "cost"

    done = await agent.recover(stopped.run_id, limits={"cost": 10})
    assert done.output == "Done." and "SUMMARY" in model.text()
    assert len(set(summarizer.summarized)) == len(summarizer.summarized) == done.usage.cost
    assert (await agent.replay(done.trace)).output == "Done."


async def test_the_journal_keeps_what_a_summary_replaced():
    result = await builder(model := Model(10), Summarize(2)).build().run(TASK)
    assert "SUMMARY" in model.text() and 1 not in model.pages()
    saved = Trace.from_dict(json.loads(json.dumps(result.checkpoint())))
    assert [m.text for m in saved.messages if m.role == "tool"] == [page(n) for n in range(1, 11)]


@pytest.mark.parametrize("media_type", ["text/csv", "application/json"])
async def test_a_text_file_is_cut_and_fetched_a_page_at_a_time_like_any_text(media_type):
    rows = "".join(f"row {n}\n" for n in range(2000))

    def export() -> File:
        """Export the table."""
        return File(rows.encode(), media_type=media_type, name="table")

    script = {1: [tool_call("export")], 2: [tool_call("fetch_result", number=1, offset=8000, length=50)]}
    await builder(model := Model(script=script), Truncate(1000)).tool(export).build().run(TASK)
    cut, fetched = (message for message in model.requests[-1].messages if message.role == "tool")
    assert "row 0\n" in cut.text and "row 1999\n" in cut.text and len(cut.text) <= 4000
    assert isinstance(fetched.content, str) and fetched.text[:50] in rows


async def test_a_summary_is_made_from_what_an_attached_text_file_says():
    agent, who = builder(model := Model(), Summarize(keep=1)).build(), Identity(conversation="c")
    for message in (["Notes.", File(b"The code is 7731.", media_type="text/plain")], "Two.", "Three."):
        await agent.run(message, identity=who)
    assert "The code is 7731." in model.summarized[0]
