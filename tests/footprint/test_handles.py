import asyncio
import gc
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from footprint import Event, Flowchart, Identity, InMemoryStore, NotFound, RunFailed


def double(scope):
    scope["n"] *= 2


DOUBLE = Flowchart.create().stage(double).build(output="n")


def hanging():
    async def hang(scope):
        scope.emit("app.waiting", since="now")
        await scope.once("wait", asyncio.sleep, 600, read_only=True)

    return Flowchart.create().stage(double).stage(hang).store(InMemoryStore()).build()


async def test_a_handle_is_a_coroutine_to_asyncio():
    results = await asyncio.gather(DOUBLE.run({"n": 1}), asyncio.create_task(DOUBLE.run({"n": 2})))
    assert [result.output for result in results] == [2, 4]


def test_sync_calls_work_twice_from_many_threads_and_inside_a_running_loop():
    async def notebook_cell():
        return [DOUBLE.run_sync({"n": 1}).output for _ in range(2)]

    assert asyncio.run(notebook_cell()) == [2, 2]
    assert asyncio.run(DOUBLE.run({"n": 3})).output == 6
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: DOUBLE.run_sync({"n": n}).output, range(64))) == list(range(0, 128, 2))


def test_a_handle_that_never_starts_warns():
    with pytest.warns(RuntimeWarning, match="never started"):
        DOUBLE.run({"n": 1})
        gc.collect()


async def test_the_stream_is_the_traces_events():
    async with DOUBLE.run({"n": 1}) as run:
        streamed = [event async for event in run]
    assert streamed == (await run).trace.events
    assert [event.type for event in streamed] == ["run.start", "stage.end", "run.end"]
    json.dumps([event.to_dict() for event in streamed])


def test_sync_code_can_stream():
    run = DOUBLE.run({"n": 1})
    assert [event.type for event in run][-1] == "run.end"
    assert run.result.output == 2


async def test_a_failure_reaches_whoever_streams():
    with pytest.raises(RunFailed):
        async with DOUBLE.run({}) as run:
            async for _ in run:
                pass


async def test_leaving_a_stream_early_stops_records_and_cleans_up():
    chart, tasks = hanging(), asyncio.all_tasks()
    async with chart.run({"n": 1}) as run:
        async for event in run:
            if event.type == "app.waiting":
                break
    await asyncio.sleep(0.01)

    stored = await chart.get(run.run_id)
    assert (stored.status, stored.reason, stored.state) == ("stopped", "cancelled", {"n": 2})
    assert asyncio.all_tasks() == tasks


async def test_a_callers_timeout_stops_and_records_the_run():
    chart = hanging()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(chart.run({"n": 1}, run_id="r"), 0.05)
    assert (await chart.get("r")).reason == "cancelled"


async def test_cancel_reaches_a_run_that_another_runnable_holds():
    chart = hanging()
    other = Flowchart.create().stage(double).store(chart.store).build()
    async with chart.run({"n": 1}) as run:
        await anext(aiter(run))
        assert (await other.cancel(run.run_id)).reason == "cancelled"
        assert (await run).status == "stopped"


async def test_verbs_are_confined_to_their_identity():
    chart = Flowchart.create().stage(lambda scope: scope.ask("?")).build()
    ann = Identity(tenant="acme", user="ann")
    paused = await chart.run(identity=ann)

    for stranger in (None, Identity(tenant="other", user="ann"), Identity(tenant="acme", user="bob")):
        assert await chart.runs(identity=stranger) == []
        for verb in (chart.get, chart.recover, chart.cancel, chart.events):
            with pytest.raises(NotFound):
                await verb(paused.run_id, identity=stranger)
        with pytest.raises(NotFound):
            await chart.recover(paused.checkpoint(), identity=stranger)
    inbox = await chart.runs(status="paused", identity=Identity(tenant="acme"))
    assert [run.pauses for run in inbox] == [paused.pauses]


async def test_a_listener_that_raises_does_not_break_the_run(caplog):
    class Paid(Event, type="test.paid"):
        amount: int

    heard = []

    class Recorder:
        async def record(self, event):
            await asyncio.sleep(0)
            heard.append(event.type)

    chart = (
        Flowchart.create()
        .stage(lambda scope: scope.emit("test.paid", amount=5))
        .on("run.*", lambda event: 1 / 0)
        .on(Paid, lambda event: heard.append(event.amount))
        .recorder(Recorder())
        .build()
    )
    assert (await chart.run()).status == "done"
    assert [h for h in heard if h != 5] == ["run.start", "test.paid", "stage.end", "run.end"] and 5 in heard
    assert "ZeroDivisionError" in caplog.text


def test_leaving_a_sync_stream_early_stops_and_records_the_run():
    run = (chart := hanging()).run({"n": 1})
    for event in run:
        if event.type == "app.waiting":
            break
    assert asyncio.run(chart.get(run.run_id)).reason == "cancelled"


async def test_leaving_a_bare_async_for_early_stops_and_records_the_run():
    run = (chart := hanging()).run({"n": 1})
    async for event in run:
        if event.type == "app.waiting":
            break
    assert (await run).reason == (await chart.get(run.run_id)).reason == "cancelled"
