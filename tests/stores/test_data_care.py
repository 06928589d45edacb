import asyncio
import random
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from agentfootprint import Agent, Conflict, Context, Identity, NotFound, mock, tool_call
from agentfootprint.memory import MemoryRecord, Shelf, memory_stores_of
from agentfootprint.stores import care
from footprint import InMemoryStore, InvalidUsage
from footprint.store import Log
from tests.stores.raw import raw
from tests.stores.shop import CHAT, WHO, call, shop, support_desk
from tests.support.standins import Anthropic, Reply

NOW = timedelta(0)
OWNERS = [
    CHAT,
    Identity("acme", "u7", "c2"),
    WHO,
    Identity("acme", "u8", "c1"),
    Identity("acme"),
    Identity("other", "u7", "c1"),
    Identity(user="u7"),
    Identity(),
]


def echo(request):
    """Repeats all that the user has said."""
    return " ".join(message.content for message in request.messages if message.role == "user")


async def owners_in(store, kind=None):
    return {each.log.owner for each in await store.find(kind)}


@pytest.mark.parametrize(
    ("delete", "whose", "gone"),
    [
        (care.delete_conversation, CHAT, OWNERS[:1]),
        (care.delete_user, CHAT, OWNERS[:3]),
        (care.delete_tenant, "acme", OWNERS[:5]),
    ],
)
async def test_deleting_takes_all_that_is_theirs_and_nothing_else(delete, whose, gone, store, ledger):
    talker, refunder = shop(store, ledger, echo), shop(store, ledger, [call("refund")], name="refunder")
    (memories,) = memory_stores_of(store)

    async def fill(owner):
        await talker.run("before", identity=owner)
        paused = await refunder.run("Help", identity=owner)
        await refunder.send(paused.run_id, "Hurry", identity=owner)
        await store.append(Log("my-own-kind", repr(owner), owner), 0, ["note"])
        await memories.put(Shelf("facts", owner), [MemoryRecord("m", "likes tea", owner=owner)])

    await asyncio.gather(*map(fill, OWNERS))
    kept = [each for each in await store.find() if each.log.owner not in gone]

    assert await delete(talker, whose) == 2 * len(gone)

    assert await store.find() == kept
    remembered = [owner for owner in OWNERS if await memories.get(Shelf("facts", owner), ["m"])]
    assert remembered == OWNERS[len(gone) :]
    assert (await talker.run("after", identity=CHAT)).output == "after"
    assert (await talker.run("after", identity=OWNERS[5])).output == "before after"


async def test_deleting_stops_live_runs_and_leaves_no_row_or_key(store, opened, location, ledger):
    agent = shop(opened(location), ledger, [call("ship"), call("lookup"), "Done."])
    owners = {"in a chat": CHAT, "alone": WHO}
    runs = [asyncio.create_task(agent.run("Help", identity=who, run_id=id)) for id, who in owners.items()]
    while len(ledger.lines) < 2:
        await asyncio.sleep(0.01)
    await agent.send("alone", "Hurry", identity=WHO)

    assert await care.delete_user(store, WHO) == 2

    assert [result.reason for result in await asyncio.gather(*runs)] == ["cancelled"] * 2
    assert ledger.lines == ["ship A"] * 2
    assert raw(store).contents() == []


@pytest.mark.parametrize("which", [0, 1, 2])
async def test_a_conversation_goes_on_without_a_deleted_run_in_every_process(which, opened, location, ledger):
    agent, words = shop(opened(location), ledger, echo), ["one", "two", "three"]
    for word in words:
        await agent.run(word, identity=CHAT, run_id=word)
    (memories,), shelf = memory_stores_of(agent.store), Shelf("facts", WHO)
    await memories.put(shelf, [MemoryRecord(word, word, owner=CHAT, run_id=word) for word in words])
    gone = words.pop(which)

    with pytest.raises(NotFound):
        await care.delete_run(location, gone, identity=Identity("acme", "u8"))
    await care.delete_run(location, gone, identity=WHO)

    with pytest.raises(NotFound):
        await agent.get(gone, identity=WHO)
    assert {record.id for record in await memories.recent(shelf, None)} == set(words)
    assert (await agent.run("four", identity=CHAT)).output == " ".join([*words, "four"])
    for word in words:
        run = await agent.get(word, identity=WHO)
        assert run.trace.request(1).messages[-1].content == word
        assert gone not in [message.content for message in run.messages if message.role == "user"]


async def test_a_damaged_run_can_be_deleted_and_its_conversation_goes_on(store, ledger):
    await shop(store, ledger, echo).run("one", identity=CHAT, run_id="hurt")
    raw(store).replace_chunk(max(raw(store).chunks(), key=len), b"garbage")
    await care.delete_run(store, "hurt", identity=CHAT)
    assert (await shop(store, ledger, echo).run("two", identity=CHAT)).output == "two"


async def test_pruning_keeps_whatever_is_recent_unfinished_or_needed(store, ledger):
    talker, old_chat = shop(store, ledger, echo), Identity("acme", "u7", "old")
    await talker.run("old", identity=old_chat)
    await talker.run("old", identity=WHO, run_id="old")
    await talker.run("old", identity=Identity("other"), run_id="elsewhere")
    await talker.run("old", identity=CHAT, run_id="needed")
    await shop(store, ledger, [call("refund")]).run("Help", identity=WHO, run_id="paused")
    live = asyncio.create_task(
        shop(store, ledger, [call("ship"), "Done."]).run("Go", identity=WHO, run_id="live")
    )
    await ledger.until("ship A")
    assert await care.prune(store, timedelta(hours=1)) == 0
    raw(store).age_by(7200)
    await talker.run("new", identity=CHAT, run_id="new")

    async def run_ids():
        return {each.log.id for each in await store.find("run")}

    assert await care.prune(store, timedelta(hours=1), within=Identity("acme")) == 2
    assert await run_ids() == {"elsewhere", "needed", "new", "paused", "live"}
    assert await owners_in(store, "conversation") == {CHAT}
    assert (await shop(store, ledger, echo).run("newer", identity=CHAT)).output == "old new newer"
    assert (await talker.run("again", identity=old_chat)).output == "again"

    await care.prune(store, NOW, unfinished=True)
    assert await run_ids() == {"live"}
    ledger.write("go A")
    assert (await live).output == "Done."


async def test_pruning_spares_a_conversation_that_wakes_while_it_works(ledger):
    class Wakes(InMemoryStore):
        async def acquire(self, log, holder):
            if messages:
                await agent.run(messages.pop(), identity=CHAT)
            return await super().acquire(log, holder)

    messages, agent = [], shop(Wakes(), ledger, echo)
    await agent.run("old", identity=CHAT)
    messages.append("new")
    assert await care.prune(agent, NOW) == 0
    assert (await shop(agent.store, ledger, echo).run("newer", identity=CHAT)).output == "old new newer"


async def test_no_byte_of_a_deleted_user_stays_in_the_sqlite_files(opened, tmp_path, ledger):
    store = opened(str(path := tmp_path / "runs.db"))
    secret, chance = Identity("acme", "quokka", "quokka-chat"), random.Random(4)
    await shop(store, ledger, echo).run("quokka", identity=secret)
    logs = [Log("run", f"r{number}", secret if number % 3 else WHO) for number in range(60)]
    for turn in range(10):  # interleaved, so that pages split and rows move
        await asyncio.gather(
            *(store.append(log, turn, [log.owner.user * chance.randrange(1, 30)], "done") for log in logs)
        )
    (memories,) = memory_stores_of(store)
    await memories.put(Shelf("facts", secret), [MemoryRecord("m", "a quokka fan", owner=secret)])
    chunks = set(raw(store).chunks())

    def on_disk():
        return b"".join(file.read_bytes() for file in tmp_path.glob("runs.db*"))

    with closing(sqlite3.connect(path)) as other_process:  # so that no last close tidies up for us
        other_process.execute("SELECT * FROM agentfootprint_logs").fetchall()
        await care.delete_user(store, secret, scrub=False)
        assert b"quokka" in on_disk()
        await care.scrub_files(store)
        left = on_disk()
    deleted = chunks - set(raw(store).chunks())
    assert len(deleted) > 400
    assert b"quokka" not in left
    assert not [chunk for chunk in deleted if chunk in left]
    assert len(await store.read(logs[0])) == 10


async def test_the_default_store_can_be_cleared_too():
    agent = Agent.create(mock(echo)).build()
    await agent.run("one", identity=CHAT)
    assert await care.delete_user(agent, WHO) == 1
    assert (await agent.run("two", identity=CHAT)).output == "two"


async def test_a_deleted_run_takes_no_answer_and_no_message(store, ledger):
    agent = shop(store, ledger, [call("refund"), "Done."])
    paused = await agent.run("Help", identity=CHAT)
    sent, _ = await asyncio.gather(
        agent.send(paused.run_id, "Hurry", identity=CHAT),
        care.delete_run(agent, paused.run_id, identity=CHAT),
        return_exceptions=True,
    )
    assert isinstance(sent, Conflict | NotFound | None)
    with pytest.raises(NotFound):
        await agent.resume(paused.run_id, {paused.pauses[0].id: True}, identity=CHAT)
    assert [each.log.kind for each in await store.find()] == ["conversation"]
    assert (await shop(store, ledger, echo).run("Hello", identity=CHAT)).output == "Hello"


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (care.delete_conversation, WHO),
        (care.delete_user, Identity("acme")),
        (care.delete_tenant, None),
        (care.delete_tenant, ""),
        (care.prune, 30),
        (care.prune, timedelta(days=-1)),
    ],
)
async def test_a_request_that_would_delete_more_than_it_says_is_refused(function, argument):
    with pytest.raises(InvalidUsage):
        await function(InMemoryStore(), argument)


@pytest.mark.parametrize("gone", ["one", "two"])
async def test_after_a_run_is_deleted_no_reasoning_bound_to_it_is_sent(gone, monkeypatch):
    with Anthropic(lambda request: Reply("Noted.", reasoning=f"Heard {request.texts('user')}.")) as service:
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)
        async with support_desk(InMemoryStore()) as agent:
            for word in ("one", "two", "three"):
                await agent.run(f"secret {word}", identity=CHAT, run_id=word)
            await care.delete_run(agent, gone, identity=CHAT)
            await agent.run("four", identity=CHAT)
    before, after = service.requests[-2:]
    assert not service.refusals
    assert f"secret {gone}" in before.reasoning[-1]
    assert f"secret {gone}".encode() not in after.raw
    assert "support assistant" in after.text and "secret three" in after.text


async def test_a_summary_of_a_deleted_run_is_never_sent_again():
    async def summarise(ctx, prompt, working):
        said = [message.content for message in prompt.history]
        return {"cause": "compaction", "keep": 1, "summary": said[0]} if said[-1] == "two" else None

    builder = Agent.create(mock(echo))
    builder.compactors.append(summarise)
    agent = builder.build()
    await agent.run("secret", identity=CHAT, run_id="first")
    assert "secret" in (await agent.run("two", identity=CHAT)).output
    await care.delete_run(agent, "first", identity=CHAT)
    assert (await agent.run("three", identity=CHAT)).output == "two three"


async def test_pruning_reads_pages_and_a_conversation_that_spans_them_goes_whole_or_stays(monkeypatch):
    class Counting(InMemoryStore):
        async def find(self, *kind, **filters):
            found = await super().find(*kind, **filters)
            sizes.append(len(found))
            return found

    monkeypatch.setattr("footprint.store._PAGE", 4)
    store, sizes, old = Counting(), [], Identity("acme", "u7", "old")
    agent = Agent.create(mock(echo)).store(store).build()
    for _ in range(3):
        for who in (CHAT, old, *[WHO] * 5):
            await agent.run("Hi", identity=who)
    await store.append(Log("run", "unlisted", Identity("acme", "u7", "lost"), "agent"), 0, ["x"], "done")
    await store.append(Log("run", "waits", CHAT, "agent"), 0, ["x"], "paused")
    assert await care.prune(store, NOW) == 19 and max(sizes) <= 5
    assert [each.log.owner for each in await store.find()] == [CHAT] * 5


@pytest.mark.parametrize(
    "delete",
    [
        lambda agent, ctx: agent.session(CHAT).clear(),
        lambda agent, ctx: care.delete_run(agent, "earlier", identity=CHAT),
        lambda agent, ctx: care.delete_run(agent, ctx.run_id, identity=CHAT),
        lambda agent, ctx: care.delete_user(agent.store.location, CHAT),
    ],
)
async def test_a_run_that_deletes_its_own_data_is_refused_and_does_not_hang(delete, opened, tmp_path):
    async def forget_me(ctx: Context) -> str:
        with pytest.raises(InvalidUsage, match="once the run has returned"):
            await delete(agent, ctx)
        return f"Deleted {await care.delete_tenant(agent, 'other')} of another's."

    agent = Agent.create(mock("Hi.")).tool(forget_me).store(opened(f"sqlite:///{tmp_path}/runs.db")).build()
    await agent.run("Hello", identity=CHAT, run_id="earlier")
    await agent.run("Hello", identity=Identity("other"))
    run = agent.run("Forget me", identity=CHAT, model=mock([tool_call("forget_me"), "No."]))
    assert (await asyncio.wait_for(run, 20)).messages[-2].text == "Deleted 1 of another's."


async def test_deleting_stops_a_live_run_of_an_agent_that_has_no_store():
    began = asyncio.Event()

    async def think(request):
        began.set()
        await asyncio.sleep(20)

    agent = Agent.create(mock(think)).build()
    run = asyncio.create_task(agent.run("Hello", identity=WHO))
    await began.wait()
    assert await care.delete_user(agent, WHO) == 1
    assert (await run).reason == "cancelled" and await agent.store.find() == []
