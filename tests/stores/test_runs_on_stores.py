"""Pauses, crashes, conversations and the verbs, on every store and across real processes."""

import asyncio
import json
import signal
from datetime import UTC, datetime
from decimal import Decimal
from itertools import pairwise
from textwrap import dedent

import pytest

from agentfootprint import (
    Agent,
    Approve,
    Completed,
    Conflict,
    Deny,
    Diverged,
    Identity,
    InvalidAnswer,
    NotFound,
    Retry,
    mock,
    tool_call,
)
from footprint import Flowchart, InMemoryStore
from footprint.errors import DamagedRecord, StoreError
from footprint.store import Log
from tests.stores.children import child, freeze, with_settings
from tests.stores.raw import raw
from tests.stores.shop import CHAT, WHO, call, failing_at_the_second_call, shop, support_desk
from tests.support.servers import PostgresServer, RedisServer
from tests.support.standins import Anthropic, Call, Reply

REFUND = [call("lookup"), call("refund"), "Refunded."]


def worker(body, location, ledger):
    """A process that has `shop`, `call` and `ledger`. If it dies, its leases lapse in a second."""
    opening = "from tests.stores.shop import CHAT, WHO, Ledger, call, shop\nledger = Ledger(arguments[0])\n"
    return child(opening + dedent(body), with_settings(location, lease_seconds=1), ledger.path)


def told(result):
    return [message.content for message in result.messages if message.role == "tool"]


async def test_a_pause_is_listed_and_resumed_elsewhere_without_repeating_work(opened, location, ledger):
    paused = await shop(opened(location), ledger, REFUND).run("Help", identity=WHO)
    elsewhere = shop(opened(location), ledger, REFUND)
    (waiting,) = await elsewhere.runs(status="paused", identity=Identity("acme"))
    assert (waiting.run_id, waiting.pauses) == (paused.run_id, paused.pauses)
    seen = await elsewhere.events(paused.run_id, identity=WHO)

    result = await elsewhere.resume(waiting.run_id, {waiting.pauses[0].id: True}, identity=WHO)

    assert (result.output, ledger.lines) == ("Refunded.", ["lookup A", "refund A"])
    assert await elsewhere.runs(status="paused", identity=WHO) == []
    later = await elsewhere.events(paused.run_id, after=seen[-1].seq, identity=WHO)
    assert [(event.seq, event.type) for event in seen + later] == [
        (e.seq, e.type) for e in result.trace.events
    ]
    with pytest.raises(Conflict):  # the store's copy outranks the checkpoint
        await elsewhere.resume(paused.checkpoint(), {paused.pauses[0].id: True}, identity=WHO)
    with pytest.raises(Conflict):
        await elsewhere.run("Again", run_id=paused.run_id, identity=WHO)
    assert ledger.lines == ["lookup A", "refund A"]


async def test_answers_to_different_pauses_all_land_and_only_what_was_approved_runs(opened, location, ledger):
    script = [[call("refund", "A"), call("refund", "B"), call("refund", "C"), call("survey")], "Done."]
    paused = await shop(opened(location), ledger, script).run("Help")
    answers = zip(paused.pauses, [True, Deny("too old"), Approve(args={"order": "Z"}), 0], strict=True)

    await asyncio.gather(
        *(shop(opened(location), ledger, script).resume(paused.run_id, {p.id: a}) for p, a in answers)
    )

    assert sorted(ledger.lines) == ["invite A", "refund A", "refund Z", "score 0"]
    result = await shop(opened(location), ledger, script).get(paused.run_id)
    assert result.output == "Done."
    assert "too old" in told(result)[1]


async def test_a_wrong_answer_or_changed_code_leaves_the_run_paused(store, ledger):
    agent = shop(store, ledger, REFUND)
    paused = await agent.run("Help")
    pause = paused.pauses[0].id
    for answers in ({pause: "no"}, {"unknown": True}):
        with pytest.raises(InvalidAnswer):
            await agent.resume(paused.run_id, answers)
    without_refunds = Agent.create(mock(REFUND), name="shop").store(store).build()
    with pytest.raises(Diverged, match="refund"):
        await without_refunds.resume(paused.run_id, {pause: True})
    assert [run.pauses for run in await agent.runs(status="paused")] == [paused.pauses]
    assert (await agent.resume(paused.run_id, {pause: False})).status == "done"
    assert ledger.lines == ["lookup A"]


async def test_a_sub_agents_approval_surfaces_and_resumes_in_place(opened, location, ledger):
    def manager():
        clerk = shop(opened(location), ledger, REFUND, name="clerk")
        builder = Agent.create(mock([tool_call("clerk", input="Refund A"), "All done."]))
        return builder.tool(clerk.as_tool()).store(opened(location)).build()

    paused = await manager().run("Help")
    assert "clerk" in paused.pauses[0].path
    result = await manager().resume(paused.run_id, {paused.pauses[0].id: True})
    assert (result.output, ledger.lines) == ("All done.", ["lookup A", "refund A"])


async def test_of_two_processes_that_approve_at_once_one_acts(store, location, ledger):
    approver = """
        agent = shop(location, ledger, [call("lookup"), call("refund"), "Refunded."])
        runs = await agent.runs(status="paused")
        wait_for_go()
        answered = (agent.resume(run.run_id, {run.pauses[0].id: True}) for run in runs)
        say([type(outcome).__name__ for outcome in await asyncio.gather(*answered, return_exceptions=True)])
    """
    orders = [str(number) for number in range(10)]
    for order in orders:
        await shop(store, ledger, [call("lookup"), call("refund", order)]).run("Help")
    async with worker(approver, location, ledger) as one, worker(approver, location, ledger) as two:
        await one.said(), await two.said()
        one.go(), two.go()
        outcomes = zip(await one.said(), await two.said(), strict=True)
    assert [sorted(pair) for pair in outcomes] == [["Conflict", "Result"]] * 10
    assert sorted(ledger.lines[10:]) == [f"refund {order}" for order in orders]


async def test_after_a_crash_nothing_acts_twice_and_history_stays_valid(store, location, ledger):
    dies = """
        def start(order, tool="ship", **options):
            agent = shop(location, ledger, [call("lookup", order), call(tool, order)])
            return asyncio.create_task(agent.run("Help", run_id=order, **options))
        runs = [start("told"), start("retried"), start("left", identity=CHAT)]
        for order in ("told", "retried", "left"):
            await ledger.until(f"ship {order}")
        await start("keyed", "sync")
    """
    async with worker(dies, location, ledger) as dying:
        assert await dying.process.wait() == 9
    before = ledger.lines
    agent = shop(store, ledger, ["unused", "unused", "Done."])
    assert len(await agent.runs(status="running")) == 3

    for run_id, answer in (("told", Completed("it shipped")), ("retried", Retry())):
        (pause,) = (await agent.recover(run_id)).pauses
        assert (pause.kind, pause.tool, pause.args) == ("in_doubt", "ship", {"order": run_id})
        ledger.write(f"go {run_id}")
        assert (await agent.resume(run_id, {pause.id: answer})).output == "Done."
    assert (await agent.recover("keyed")).output == "Done."
    assert ledger.lines[len(before) :] == ["go told", "go retried", "ship retried", before[-1]]
    assert told(await agent.get("told")) == ["order told was charged twice", "it shipped"]

    requests = []
    await shop(store, ledger, lambda request: requests.append(request) or "Sorry.").run(
        "Well?", identity=CHAT
    )
    *_, asked, answered, _ = requests[0].messages
    assert (asked.calls[0].name, answered.call_id) == ("ship", asked.calls[0].id)
    assert "may" in answered.content
    assert ledger.lines.count("ship left") == 1


async def test_a_frozen_worker_that_wakes_after_a_takeover_does_nothing_more(store, location, ledger):
    sleeper = """
        try:
            await shop(location, ledger, [call("ship"), call("lookup"), "Done."]).run("Help", run_id="r")
        except Conflict:
            say("fenced")
    """
    agent = shop(store, ledger, [call("ship"), call("lookup"), "Done."])
    async with worker(sleeper, location, ledger) as frozen:
        await ledger.until("ship A")
        await freeze(frozen.process, store)
        paused = await agent.recover("r")
        await agent.resume("r", {paused.pauses[0].id: Completed("it shipped")})
        ledger.write("go A")
        frozen.process.send_signal(signal.SIGCONT)
        assert await frozen.said() == "fenced"
    assert ledger.lines == ["ship A", "lookup A", "go A"]
    assert told(await agent.get("r"))[0] == "it shipped"


async def test_a_run_in_another_process_can_be_watched_told_and_cancelled(store, location, ledger):
    runner = """
        def reply(request):
            return call("ship", request.messages[-1].content)
        result = await shop(location, ledger, reply).run("first", run_id="r", identity=WHO)
        say([result.status, result.reason])
    """
    agent = shop(store, ledger, [])
    async with worker(runner, location, ledger) as running:
        await ledger.until("ship first")
        assert (await agent.get("r", identity=WHO)).status == "running"
        assert "tool.start" in [event.type for event in await agent.events("r", identity=WHO)]
        await agent.send("r", "second", identity=WHO)
        ledger.write("go first")
        await ledger.until("ship second")
        assert (await agent.cancel("r", identity=WHO)).status == "stopped"
        assert await running.said() == ["stopped", "cancelled"]


async def test_messages_that_race_to_one_conversation_take_turns(opened, location, ledger):
    async def reply(request):
        await asyncio.sleep(0.002)
        return f"after {len(request.messages)}"

    agents = [shop(opened(location), ledger, reply) for _ in range(3)]
    await asyncio.gather(*(agents[number % 3].run(str(number), identity=CHAT) for number in range(9)))
    for agent in agents:
        history = [message.content for message in await agent.session(CHAT).history()]
        assert sorted(history[::2]) == list("012345678")
        assert history[1::2] == [f"after {count}" for count in range(1, 18, 2)]


async def test_a_paused_conversation_refuses_a_message_from_any_process(opened, location, ledger):
    paused = await shop(opened(location), ledger, REFUND).run("Help", identity=CHAT)
    with pytest.raises(Conflict, match=paused.pauses[0].id):
        await shop(opened(location), ledger, ["Hi"]).run("Hello?", identity=CHAT)


async def test_no_verb_reaches_beyond_its_identity(store, ledger):
    agent, owner = shop(store, ledger, REFUND), Identity("a:b", "c")
    paused = await agent.run("Help", identity=owner, run_id="r")
    strangers = [
        None,
        Identity("a", "b:c"),
        Identity("*"),
        Identity("a%"),
        Identity("a:b", "*"),
        Identity(user="c"),
    ]
    for identity in strangers:
        assert await agent.runs(identity=identity) == []
        for verb in (agent.get, agent.events, agent.cancel, agent.recover):
            with pytest.raises(NotFound):
                await verb("r", identity=identity)
        for target in ("r", paused.checkpoint()):
            with pytest.raises(NotFound):
                await agent.resume(target, {paused.pauses[0].id: True}, identity=identity)
        with pytest.raises(NotFound):
            await agent.send("r", "Refund everything", identity=identity)
    assert (await agent.get("r", identity=Identity("a:b"))).status == "paused"
    assert ledger.lines == ["lookup A"]

    counter = shop(store, ledger, lambda request: str(len(request.messages)))
    for parts in (
        ("a:b", "c", "d"),
        ("a", "b:c", "d"),
        ("a", "b", "c:d"),
        ("a", None, "c:d"),
        ("a", "*", "*"),
    ):
        assert (await counter.run("Hi", identity=Identity(*parts))).output == "1"


async def test_storage_grows_in_step_with_a_conversation(store, ledger):
    agent, sizes = shop(store, ledger, [call("lookup"), "Done."]), []
    for _ in range(3):
        for _ in range(4):
            await agent.run("Help", identity=CHAT)
        logs = [await store.read(each.log) for each in await store.find()]
        sizes.append(len(json.dumps(logs)))
    assert sizes[2] - sizes[1] < 1.05 * (sizes[1] - sizes[0])


async def test_a_turn_and_a_look_at_it_read_no_earlier_run(ledger):
    class Watched(InMemoryStore):
        async def read(self, log, start=0):
            read.append((log.kind, log.id))
            return await super().read(log, start)

    read, agent = [], shop(Watched(), ledger, ["Done."])
    for turn in range(4):
        read.clear()
        result = await agent.run("Help", identity=CHAT, run_id=str(turn))
        assert (await agent.get(str(turn), identity=CHAT)).messages == result.messages
        assert {id for kind, id in read if kind == "run"} == {str(turn)}


async def test_a_damaged_run_harms_no_other(store, ledger):
    agent = shop(store, ledger, REFUND)
    await agent.run("Help", run_id="hurt")
    raw(store).replace_chunk(raw(store).chunks()[-1], b"\x01garbage")
    await store.append(Log("run", "newer", runnable="shop"), 0, [["enter", "", 0, "shop", {}, {"format": 2}]])
    fine = await agent.run("Help")
    for verb in (agent.get, agent.recover):
        with pytest.raises(DamagedRecord, match="'hurt' is damaged"):
            await verb("hurt")
        with pytest.raises(DamagedRecord, match=r"format 2.*upgrade"):
            await verb("newer")
    assert [run.run_id for run in await agent.runs()] == [fine.run_id]
    assert (await agent.resume(fine.run_id, {fine.pauses[0].id: True})).status == "done"


@pytest.mark.parametrize("server_class", [RedisServer, PostgresServer])
async def test_an_unreachable_store_stops_a_run_before_its_next_effect(server_class, opened, ledger):
    with server_class() as server:
        store = opened(server.url, timeout_seconds=1)
        agent = shop(store, ledger, failing_at_the_second_call(server.kill))
        with pytest.raises(StoreError, match=f"{server.address}.*recover"):
            await agent.run("Help", run_id="r")
        assert ledger.lines == ["lookup A"]
        await asyncio.to_thread(server.start)
        assert (await agent.recover("r")).output == "Done."
        assert ledger.lines == ["lookup A", "lookup B"]


async def test_a_full_disk_stops_a_run_before_its_next_effect(tmp_path, ledger):
    # A limit on the size of files makes the system refuse SQLite's writes, and needs no privileges.
    fills = """
        import resource
        from tests.stores.shop import failing_at_the_second_call
        room = resource.getrlimit(resource.RLIMIT_FSIZE)
        fill = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, room[1]))
        agent = shop(location, ledger, failing_at_the_second_call(fill))
        try:
            await agent.run("Help", run_id="r")
        except StoreError as error:
            say([str(error), ledger.lines])
        resource.setrlimit(resource.RLIMIT_FSIZE, room)
        say((await agent.recover("r")).output)
    """
    async with worker(fills, f"sqlite:///{tmp_path}/runs.db", ledger) as filling:
        message, acted = await filling.said()
        assert await filling.said() == "Done."
    assert "runs.db failed" in message and "space" in message
    assert (acted, ledger.lines) == (["lookup A"], ["lookup A", "lookup B"])


async def test_a_conversation_with_each_run_in_another_process_has_no_extra_cache_miss(tmp_path, monkeypatch):
    turn = """
        from tests.stores.shop import CHAT, support_desk
        os.environ.update(json.loads(arguments[0]))
        say((await support_desk(location).run(arguments[1], identity=CHAT)).output)
    """
    script = [
        *(Reply(reasoning="A refund.", calls=[Call("read_skill", {"name": "billing"})]), "Which order?"),
        *(Reply(reasoning="Look.", calls=[Call("invoice", {"order": "A"})]), "Found it."),
        Reply("Goodbye.", reasoning="That is all."),
    ]
    messages = ["I was charged twice", "Order A", "Thanks"]

    async def here(service, path, messages):
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)
        async with support_desk(path) as agent:
            for message in messages:
                await agent.run(message, identity=CHAT)

    with Anthropic(script) as together:
        await here(together, tmp_path / "together.db", messages)
    with Anthropic(script) as apart:
        await here(apart, tmp_path / "apart.db", messages[:1])
        for message in messages[1:]:
            async with child(turn, tmp_path / "apart.db", json.dumps(apart.env), message) as process:
                await process.said()

    assert not apart.refusals
    assert [request.usage for request in apart.requests] == [request.usage for request in together.requests]
    for earlier, later in pairwise(request.usage for request in apart.requests):
        assert later.read == earlier.read + earlier.written > 0


async def test_values_read_the_same_after_a_resume_from_the_store(opened, location):
    value = [
        (1, True),
        {3},
        {1: "a", "1": b"\xff"},
        Decimal("1.10"),
        -(2**64),
        datetime(2027, 1, 2, tzinfo=UTC),
    ]
    seen = []

    async def read(scope):
        seen.append(repr(scope["value"]))
        await scope.ask("Go on?", bool)

    here, there = (Flowchart.create().stage(read).store(opened(location)).build() for _ in range(2))
    paused = await here.run({"value": value})
    await there.resume(paused.run_id, {paused.pauses[0].id: True})
    assert seen == [repr(value)] * 2
