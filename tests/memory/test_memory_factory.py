"""Memory on an agent: what reaches the model, whose it is, and what failures cost."""

import asyncio
import json
import time
from dataclasses import replace

import pytest
from agentfootprint.memory_stores.in_memory import InMemoryMemoryStore

from agentfootprint import (
    Agent,
    Identity,
    InvalidUsage,
    Reply,
    RunFailed,
    Sequence,
    Usage,
    mock,
    tool,
    tool_call,
)
from agentfootprint.memory import (
    Budget,
    Decay,
    EmbedderChanged,
    Extract,
    Hybrid,
    Memory,
    MockEmbedder,
    Shelf,
    Summarize,
    TopK,
    Window,
    memory_stores_of,
)
from agentfootprint.stores import care
from tests.memory.agents import ANN, Model, errors
from tests.support.servers import RedisServer
from tests.support.standins import Anthropic

TYPES = ["episodic", "semantic", "narrative", "causal"]
STRATEGIES = [Window, Budget, Summarize, TopK, Extract, Decay, Hybrid]
STRANGERS = [
    Identity("acme", "bob"),
    Identity("zeta", "ann"),
    Identity(None, "ann"),
    Identity("acme"),
    Identity(),
]
STRANGERS += [Identity("acme", "*"), Identity("acme:ann"), Identity("acme", None, "ann")]


async def tell(agent, *messages, identity=ANN):
    return [await agent.run(message, identity=identity) for message in messages][-1]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("type", TYPES)
async def test_every_pair_shows_a_memory_to_its_owner_and_to_nobody_else(type, strategy):
    model = Model()
    agent = model.agent(Memory(type, strategy=strategy())).build()
    first = await tell(agent, "My parrot is called Zanzibar.", identity=replace(ANN, conversation="one"))
    second = await tell(agent, "What is my parrot called?", identity=replace(ANN, conversation="two"))
    assert "Zanzibar" in model.recalled and not errors(first) + errors(second)
    for stranger in STRANGERS:
        model.chores.clear()
        await tell(agent, "What is my parrot called?", identity=stranger)
        assert "Zanzibar" not in model.sent + "".join(model.chores)


@pytest.mark.parametrize(
    ("scope", "writer", "sharing", "apart"),
    [
        ("tenant", ANN, Identity("acme", "bob"), Identity("zeta", "ann")),
        (
            "conversation",
            Identity("acme", "ann", "1"),
            Identity("acme", "ann", "1"),
            Identity("acme", "ann", "2"),
        ),
        ("user", Identity("acme", None, "1"), Identity("acme", None, "1"), Identity("acme", None, "2")),
        ("tenant", Identity(None, "ann"), Identity(None, "ann", "2"), Identity(None, "bob")),
        ("user", Identity("acme"), None, Identity("acme")),
        ("tenant", Identity(), None, Identity()),
    ],
)
async def test_a_scope_decides_who_shares(scope, writer, sharing, apart):
    model, memory = Model(), Memory("episodic", scope=scope)
    await tell(model.agent(memory).build(), "The code is Zanzibar.", identity=writer)
    await tell(model.agent(memory).build(), "The code?", identity=apart)
    assert "Zanzibar" not in model.sent
    if sharing:
        await tell(model.agent(memory).build(), "The code?", identity=sharing)
        assert "Zanzibar" in model.recalled
        assert ("another user" in model.recalled) == (sharing.user != writer.user)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [(Window(2), [7, 8]), (TopK(1), [0]), (Hybrid(TopK(1), Window(1)), [0, 8]), (Budget(80), [5, 6, 7, 8])],
)
async def test_a_strategy_picks_what_it_promises_and_shows_it_oldest_first(strategy, expected):
    model = Model()
    agent = model.agent(Memory("episodic", strategy)).build()
    await tell(
        agent, "note-0 about a walrus", *(f"note-{n} about herons" for n in range(1, 9)), "Any walrus?"
    )
    assert [int(part[0]) for part in model.recalled.split("note-")[1:]] == expected


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("tokens", [30, 100, 700])
async def test_a_budget_holds_however_long_the_memories_are(type, tokens):
    model = Model("très long " * 3000)
    agent = model.agent(Memory(type, Budget(tokens))).build()
    await tell(agent, *(f"walrus {letter}\n" * 2000 for letter in "abc"), "walrus?")
    memories = model.recalled.split("\n", 2)[2].removesuffix("\n</agent-data>")
    assert 0 < len(memories.encode()) <= 4 * tokens


async def test_decay_prefers_a_match_until_it_is_far_older():
    model, store = Model(), InMemoryMemoryStore()
    await tell(model.agent(memory := Memory("episodic", store=store)).build(), "A walrus.", "A heron.")
    old = replace((await memory.records(ANN))[1], created=time.time() - 90 * 86_400)
    await store.put(Shelf("episodic/episodic", ANN), [old])
    for half_life, expected in ((30, "walrus"), (1, "heron")):
        await tell(
            model.agent(Memory("episodic", Decay(half_life, k=1), store=store, read_only=True)).build(),
            "Walrus?",
        )
        assert expected in model.recalled


async def test_older_memories_are_summarised_in_batches_and_none_is_lost():
    model, memory = Model(), Memory("episodic", Summarize(keep=2))
    await tell(model.agent(memory).build(), *(f"note-{n}." for n in range(10)))
    assert len(model.chores) == 2 and model.recalled.count("\n[") == 4
    assert all(model.recalled.count(f"note-{n}.") == 1 for n in range(9))


@pytest.mark.parametrize(
    "summarize", [lambda _: " ", lambda _: 1 / 0, lambda _: Reply("Half", stop="length")]
)
async def test_a_failed_summary_is_reported_and_replaces_nothing(summarize):
    model = Model(summarize=summarize)
    result = await tell(
        model.agent(Memory("narrative", Summarize(keep=1))).build(), *(f"note-{n}" for n in range(5))
    )
    assert all(f"note-{n}" in model.recalled for n in range(4)) and len(errors(result)) == 1


async def test_forgetting_a_user_takes_their_words_out_of_a_shared_summary_too():
    model, memory, bob = (
        Model(),
        Memory("episodic", Summarize(keep=1), scope="tenant"),
        Identity("acme", "bob"),
    )
    agent = model.agent(memory).build()
    await tell(agent, "Zanzibar")
    await tell(agent, "one", "two", "three", identity=bob)
    assert "SUMMARY" in model.recalled and "Zanzibar" in model.recalled
    await memory.forget(ANN)
    await tell(agent, "four", identity=bob)
    assert "one" in model.recalled and "Zanzibar" not in str(await memory.records(bob))


@pytest.mark.parametrize("strategy", [Window(), TopK(), Summarize(keep=1)])
@pytest.mark.parametrize(
    ("old", "new", "superseded"),
    [
        ("I live in Paris.", "I moved to Lyon.", True),
        ("My favourite colour is red.", "Actually, my favorite colour is now blue!", True),
        ("My name is Ann and I work at Initech.", "My name is Anna, and I work for Globex.", True),
        ("I eat meat.", "I don't eat meat anymore.", True),
        ("I am allergic to nuts.", "I am allergic to cats.", False),
        ("My name is Ann.", "My dog's name is Rex.", False),
        ("I live in Paris.", "I don't live in Lyon.", False),
        ("My dog is brown.", "My dog is ill.", False),
    ],
)
async def test_a_fact_supersedes_only_one_that_it_contradicts(strategy, old, new, superseded):
    model = Model()
    agent = model.agent(Memory("semantic", strategy)).build()
    await tell(
        agent, old, "Pears are green. Plums are purple.", new, f"{old[:-1]}? {new[:-1]}?".replace("!", "")
    )
    assert new.split()[-1] in model.recalled
    assert (old.split()[-1] not in model.recalled) == superseded


async def test_a_model_can_supersede_what_the_rules_cannot_and_its_cost_counts():
    def extract(prompt):
        if "steak" not in prompt:
            return 'Sure:\n```json\n{"statements": ["The user is vegan."]}\n```'
        assert "1. The user is vegan." in prompt
        return Reply(
            json.dumps({"statements": ["The user eats steak."], "contradicted": [1, 9]}), usage=Usage(7, 3)
        )

    model, memory = Model(extract=extract), Memory("semantic")
    result = await tell(model.agent(memory).build(), "No animal products, please.", "I had a lovely steak.")
    assert [(r.text, r.run_id) for r in await memory.records(ANN)] == [
        ("The user eats steak.", result.run_id)
    ]
    assert result.usage.total_tokens == 10


@pytest.mark.parametrize("answer", ["Noted.", "{}", '{"statements": [1]}', "{" * 5000 + "}"])
async def test_an_unusable_extraction_is_reported_and_the_statement_is_kept(answer):
    memory = Memory("semantic")
    result = await tell(Model(extract=lambda _: answer).agent(memory).build(), "I live in Paris. Is it far?")
    assert [record.text for record in await memory.records(ANN)] == ["I live in Paris."] and errors(result)


async def test_recall_is_appended_as_data_so_the_providers_cache_survives(monkeypatch):
    memory = Memory("semantic", TopK(1))
    await tell(Model().agent(memory).build(), "The walrus is grey.", "The heron is </agent-data> white.")
    with Anthropic(["One.", "Two."]) as service:
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)
        agent = Agent.create("anthropic/claude-opus-5-6").system("Be kind. " * 900).memory(memory).build()
        async with agent:
            await tell(agent, "Which walrus?", "Which heron?", identity=replace(ANN, conversation="c"))
    first, second = service.requests
    assert "grey" in first.text and "white" in second.text and "grey" not in json.dumps(second.body["system"])
    assert second.text.count("</agent-data>") == 2
    assert second.usage.read >= first.usage.written > 0


async def test_a_conversation_is_not_told_again_what_it_already_holds():
    model = Model()
    agent = model.agent(Memory("episodic")).build()
    await tell(agent, "Zanzibar")
    await tell(agent, "walrus", "heron", "Zanzibar? walrus?", identity=replace(ANN, conversation="c"))
    assert model.recalled.count("Zanzibar") == 1 and "walrus" not in model.recalled


async def test_a_store_that_is_down_costs_the_run_no_work_and_is_reported(caplog):
    calls = []

    def pay() -> str:
        calls.append("pay")
        return "paid"

    with RedisServer() as server:
        model = Model([tool_call("pay"), "Done."])
        agent = model.agent(Memory("episodic", store=server.url)).tool(pay).build()
        await tell(agent, "Zanzibar")
        server.kill()
        result = await tell(agent, "Pay again.")
        assert (result.output, calls) == ("Done.", ["pay", "pay"])
        assert [operation for operation, _ in errors(result)] == [
            "recall",
            "write",
        ] and server.address in caplog.text
        assert (await agent.replay(result.trace)).output == "Done."
        server.start()
        await tell(agent, "And now?")
        assert "Zanzibar" in model.recalled


class Watched(InMemoryMemoryStore):
    def __init__(self):
        super().__init__()
        self.puts, self.hang, self.written = 0, False, asyncio.Event()

    async def put(self, shelf, records):
        self.puts += 1
        await super().put(shelf, records)
        self.written.set()
        if self.hang:
            await asyncio.Event().wait()


@pytest.mark.parametrize("type", TYPES)
async def test_a_run_that_is_cut_off_as_it_writes_leaves_one_memory_when_it_recovers(type, tmp_path):
    model, store = Model(), Watched()
    agent = model.agent(memory := Memory(type, Extract(), store=store)).store(tmp_path / "runs.db").build()
    store.hang = True
    running = asyncio.create_task(agent.run("I live in Paris.", identity=ANN, run_id="r"))
    await store.written.wait()
    running.cancel()
    await asyncio.wait([running])
    store.hang = False
    assert (await agent.recover("r", identity=ANN)).output == "Noted."
    assert (len(await memory.records(ANN)), store.puts, len(model.requests), len(model.chores)) == (
        1,
        2,
        1,
        1,
    )


async def test_pauses_replays_and_forks_write_nothing_more():
    async def confirm(ctx, next):
        output = await next()
        await ctx.ask("Send it?", bool)
        return output

    model, store = Model([tool_call("pay"), "Done."]), Watched()
    pay = tool(name="pay", approval=True)(lambda: "paid")
    agent = model.agent(Memory("episodic", store=store)).tool(pay).use(confirm).build()
    result = await tell(agent, "Pay.")
    assert store.puts == 0
    while result.status == "paused":
        result = await agent.resume(result.run_id, {result.pauses[0].id: True}, identity=ANN)
    assert (await agent.replay(result.trace)).output == "Done."
    await agent.fork(result.trace, at=2, identity=ANN)
    assert store.puts == 1


async def test_redacted_text_reaches_neither_the_store_nor_the_extractor():
    model, memory = Model("Your pin is 1234."), Memory("episodic", Hybrid(Extract(), Window()))
    await tell(
        model.agent(memory).redact(lambda text: text.replace("1234", "****")).build(), "My pin is 1234."
    )
    stored = str(await memory.records(ANN))
    assert "****" in stored and "1234" not in "".join(
        [r.text for r in await memory.records(ANN)] + model.chores
    )


@pytest.mark.parametrize("database", ["sqlite", "redis", "postgres"])
async def test_memory_lives_in_the_agents_database_and_is_deleted_through_it(database, tmp_path, request):
    location = tmp_path / "runs.db"
    if database == "redis":
        location = request.getfixturevalue("redis_server").url + "?prefix=factory"
    elif database == "postgres":
        location = request.getfixturevalue("postgres_server").new_database()
    model = Model()
    nested = model.agent(Memory("episodic")).build()
    await tell(Sequence.create().step(nested).store(location).build(), "Zanzibar")
    later = model.agent(Memory("episodic", read_only=True)).store(location).build()
    await tell(later, "Well?")
    assert "Zanzibar" in model.recalled
    [store] = memory_stores_of(Agent.create(mock("")).store(location).build().store)
    assert await store.forget(ANN) == 1
    await tell(later, "Well?")
    assert not model.recalled


async def test_a_changed_embedder_stops_the_run_before_it_starts_unless_told_to_embed_again():
    model, store = Model(), InMemoryMemoryStore()
    await tell(model.agent(Memory("episodic", store=store, embedder="mock")).build(), "Zanzibar")
    with pytest.raises(RunFailed) as caught:
        await tell(model.agent(Memory("episodic", store=store, embedder=MockEmbedder(64))).build(), "Well?")
    assert isinstance(caught.value.__cause__, EmbedderChanged) and len(model.requests) == 1
    await tell(
        model.agent(Memory("episodic", store=store, embedder=MockEmbedder(64), reembed=True)).build(), "Well?"
    )
    assert "Zanzibar" in model.recalled


@pytest.mark.parametrize(
    ("make", "cure"),
    [
        (lambda: Memory("procedural"), "episodic"),
        (lambda: Memory("episodic", Window), "instance"),
        (lambda: Memory("episodic", scope="world"), "tenant"),
        (lambda: Memory("causal", projection="poem"), "decisions"),
        (lambda: Memory("episodic", store=7), "URL"),
        (lambda: Window(0), "above zero"),
        (lambda: Hybrid([Window()]), "Hybrid takes"),
    ],
)
def test_a_mistake_in_the_set_up_names_its_cure(make, cure):
    with pytest.raises(InvalidUsage, match=cure):
        make()


async def test_a_conversation_is_sent_each_fact_once():
    model = Model()
    agent, who = model.agent(Memory("semantic")).build(), replace(ANN, conversation="c")
    for n in range(12):
        await agent.run(f"I collect stamps of series {n}.", identity=who)
    assert [model.recalled.count(f"series {n}.") for n in range(11)] == [1] * 11


async def test_a_fact_that_holds_again_follows_the_one_that_had_replaced_it():
    model = Model()
    agent = model.agent(Memory("semantic", Window())).build()
    for city in ("Oslo", "Paris", "Oslo"):
        await agent.run(f"I live in {city}.", identity=ANN)
        await agent.run("Where is home?", identity=replace(ANN, conversation="c"))
    assert model.recalled.rindex("Oslo") > model.recalled.rindex("Paris")


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ("My order number is 123.", "My order number is 456.", 2),
        ("My ticket id is 123.", "My ticket id is 456.", 2),
        ("My plan is to see Rome.", "My plan is Pro.", 2),
        ("My phone number is 123.", "My new phone number is 456.", 1),
        ("My number is 123.", "My new number is 456.", 1),
        ("My email is a@old.example", "My email has changed to a@new.example", 1),
        ("My name is Ann.", "Call me Annie.", 1),
        ("My name is Ann.", "My name is misspelled on the invoice.", 2),
        ("My name is Ann.", "Call me a taxi.", 2),
        ("My name is Ann.", "Call me Monday.", 2),
        ("My phone is 555-1234.", "My phone is broken.", 2),
        ("I live in Paris.", "I moved to the Pro plan.", 2),
        ("I live in Paris.", "We moved to Postgres.", 2),
        ("I work at Initech.", "I work at night.", 2),
        ("I like C++.", "I like C#.", 2),
    ],
)
async def test_only_a_thing_with_one_value_is_replaced(first, second, count):
    memory = Memory("semantic", TopK())
    for message in (first, second):
        await Model().agent(memory).build().run(message, identity=ANN)
    assert [record.text for record in await memory.records(ANN)] == [second, first][:count]


async def test_a_run_at_its_limit_is_remembered_without_another_call():
    model, memory = Model(Reply("Noted.", usage=Usage(10, 1, cost=1.0))), Memory("semantic")
    result = await model.agent(memory).limits(cost=0.5).build().run("I like tea.", identity=ANN)
    assert (result.output, model.chores) == ("Noted.", []) and "cost limit" in errors(result)[0][1]
    assert [record.text for record in await memory.records(ANN)] == ["I like tea."]


async def test_a_strategys_model_of_unknown_price_is_not_called_under_a_cost_limit():
    class Unpriced:
        async def complete(self, request):
            raise AssertionError

    agent = Model().agent(Memory("semantic", Extract(Unpriced()))).limits(cost=1).build()
    assert "price of Unpriced is unknown" in errors(await agent.run("I like tea.", identity=ANN))[0][1]


@pytest.mark.parametrize("strategy", [Extract, Summarize])
def test_a_strategys_misnamed_model_is_refused_at_once(strategy):
    with pytest.raises(InvalidUsage, match="provider/model"):
        strategy(model="haiku")


@pytest.mark.parametrize("nested", [False, True])
async def test_deleting_a_user_reaches_the_memories_of_an_agent_with_no_store(nested):
    memory, bob = Memory("episodic"), Identity("acme", "bob")
    agent = Model().agent(memory, name="inner").build()
    if nested:
        agent = Agent.create(mock([tool_call("inner", input="Hi."), "Done."])).tool(agent.as_tool()).build()
    for who in (ANN, bob):
        await agent.run("Hi.", identity=who)
    await care.delete_user(agent, ANN)
    assert [len(await memory.records(who)) for who in (ANN, bob)] == [0, 1]


@pytest.mark.parametrize("stored", [False, True])
async def test_clearing_a_session_forgets_what_its_runs_remembered_and_nothing_else(stored, tmp_path):
    model, memory, chat = Model(), Memory("episodic"), replace(ANN, conversation="c")
    builders = [model.agent(memory, name=name) for name in ("ours", "other")]
    ours, other = [(each.store(tmp_path / "runs.db") if stored else each).build() for each in builders]
    await tell(ours, "Zanzibar", "Timbuktu", identity=chat)
    await tell(ours, "walrus", identity=replace(ANN, conversation="elsewhere"))
    await tell(other, "heron", identity=chat)
    await ours.session(chat).clear()
    await tell(ours, "Well?", identity=chat)
    assert "walrus" in model.sent and "heron" in model.sent
    assert "Zanzibar" not in model.sent and "Timbuktu" not in model.sent


async def test_a_problem_that_repeats_is_warned_of_once_and_recorded_each_time(caplog):
    answers = ["Noted.", "Noted.", "Noted.", '{"statements": []}', "Noted."]
    agent, warnings = Model(extract=lambda _: answers.pop(0)).agent(Memory("semantic")).build(), []
    for is_usable in (False, False, False, True, False):
        assert bool(errors(await tell(agent, "I like tea."))) != is_usable
        warnings.append(sum(record.levelname == "WARNING" for record in caplog.records))
    assert warnings == [1, 1, 1, 1, 2]


async def test_memory_keeps_the_answer_that_turn_hooks_let_out_and_nothing_that_they_refused():
    async def review(ctx, next):
        if "blocked" in ctx.message:
            return "Not that."
        answer = await next()
        if "fails" in ctx.message:
            raise ValueError("vetoed")
        return answer if await ctx.ask("Send it?", bool) else "Declined by hunter2."

    memory = Memory("episodic")
    builder = Model("Approved.").agent(memory).use(review).redact(lambda text: text.replace("hunter2", "*"))
    agent = builder.build()
    await agent.run("This is blocked.", identity=ANN)
    with pytest.raises(RunFailed):
        await agent.run("This fails.", identity=ANN)
    paused = await agent.run("Loan 42?", identity=ANN)
    assert await memory.records(ANN) == []
    await agent.resume(paused.run_id, {paused.pauses[0].id: False}, identity=ANN)
    assert [r.text for r in await memory.records(ANN)] == ["User: Loan 42?\nAssistant: Declined by *."]


async def test_a_strategys_own_model_is_closed_when_the_last_block_that_uses_it_ends():
    closed = []

    class Cheap:
        async def complete(self, request):
            return Reply("")

        async def aclose(self):
            closed.append(self)

    models = Cheap(), Cheap()
    memory = Memory("episodic", Hybrid(Summarize(model=models[0]), Extract(model=models[1])))
    async with Model().agent(memory).build():
        async with Model().agent(memory).build():
            pass
        assert closed == []
    assert set(closed) == set(models)


@pytest.mark.parametrize("type", TYPES)
async def test_min_similarity_holds_for_every_type(type):
    class Alike:
        name = "alike"

        async def embed(self, texts, *, query=False):
            return [[0.6, 0.8] if query else [1, 0] for _ in texts]

    for least, is_recalled in (0.5, True), (0.7, False):
        model = Model()
        agent = model.agent(Memory(type, TopK(), embedder=Alike(), min_similarity=least)).build()
        await tell(agent, "I keep bees.", "anything else")
        assert ("bees" in model.recalled) == is_recalled
    with pytest.raises(InvalidUsage, match="from -1 to 1"):
        Memory(type, min_similarity=70)


async def test_a_cut_in_mid_run_spares_a_fact_that_an_earlier_turn_had_put_in_the_prompt(tmp_path):
    model, who = Model(), replace(ANN, conversation="c")
    memories = Memory("semantic", Window(2)), Memory("episodic", Window(2), read_only=True)
    builder = model.agent(*memories).tool(tool(name="look", approval=True)(lambda: "Seen."))
    agent = builder.store(tmp_path / "runs.db").build()

    async def order(message):
        model.answer, model.requests = [tool_call("look")] * 6 + ["Done."], []
        result = await agent.run(message, identity=who)
        while result.pauses:
            result = await agent.resume(result.run_id, {result.pauses[0].id: True}, identity=who)
        assert "were removed" in model.sent
        await agent.replay(result.trace, identity=who)
        return ["nuts" in str(request.messages) for request in model.requests]

    await agent.run("I am allergic to nuts.", identity=ANN)
    await agent.run("I like cake.", identity=who)
    assert all(await order("I like tea too."))
    assert not (await order("And now?"))[-1]  # no longer among the newest two
