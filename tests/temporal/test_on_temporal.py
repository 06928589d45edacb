import asyncio
import sys
import uuid

import pytest
from temporalio.client import Client, WorkflowExecutionStatus

from agentfootprint import (
    Agent,
    Approve,
    Completed,
    Conflict,
    Context,
    Flowchart,
    FootprintError,
    InvalidAnswer,
    InvalidUsage,
    NotFound,
    RunFailed,
    mock,
    tool_call,
)
from agentfootprint.integrations.temporal import Fleet, worker
from agentfootprint.stores import care
from tests.stores.children import eventually
from tests.stores.shop import WHO, Ledger, call, shop
from tests.support.tools import ROOT

pytestmark = pytest.mark.xdist_group("temporal")


@pytest.fixture
async def client(temporal_server):
    return await Client.connect(temporal_server.url)


@pytest.fixture
def queue():
    return {"task_queue": uuid.uuid4().hex}


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db?lease_seconds=1"


async def workflow_of(client, queue):
    async def found():
        return [each async for each in client.list_workflows(f"TaskQueue = '{queue['task_queue']}'")]

    return client.get_workflow_handle((await eventually(found))[0].id)


async def test_a_paused_run_holds_no_worker_and_one_of_two_answers_wins(client, queue, store, ledger):
    script = [call("lookup"), call("refund"), "Done."]
    fleet = Fleet(shop(store, ledger, script), client, **queue)
    async with worker(client, shop(store, ledger, script), **queue):
        paused = await fleet.run("Refund me.", identity=WHO)
    workflow = await workflow_of(client, queue)
    waiting = await workflow.describe()
    assert (
        waiting.status is WorkflowExecutionStatus.RUNNING and not waiting.raw_description.pending_activities
    )

    (pause,) = paused.pauses
    async with worker(client, shop(store, ledger, script), **queue):
        with pytest.raises(NotFound):
            await fleet.resume(paused.run_id, {pause.id: True})
        with pytest.raises(InvalidAnswer):
            await fleet.resume(paused.run_id, {pause.id: Approve(args={"order": 5})}, identity=WHO)
        racing = [fleet.resume(paused.run_id, {pause.id: True}, identity=WHO) for _ in range(2)]
        outcomes = await asyncio.gather(*racing, return_exceptions=True)
        assert await workflow.result() == "done"

    assert sorted(type(outcome).__name__ for outcome in outcomes) == [Conflict.__name__, "Result"]
    assert ledger.lines == ["lookup A", "refund A"]


async def test_failures_are_retried_a_bounded_number_of_times_and_limits_can_be_raised(
    client, queue, store, ledger
):
    failures = []

    def reply(request):
        if request.iteration == 2 and len(failures) < 2:
            failures.append(1)
            raise OSError("down")
        return [call("lookup"), call("lookup", "B"), "Done."][request.iteration - 1]

    agent = shop(store, ledger, reply)
    fleet = Fleet(agent, client, attempts=2, **queue)
    async with worker(client, agent, **queue):
        with pytest.raises(RunFailed, match="down"):
            await fleet.run("Go.", run_id="r", limits={"iterations": 2})
        with pytest.raises(Conflict):
            await fleet.run("Again.", run_id="r")
        assert (await fleet.recover("r")).reason == "iterations"
        assert (await fleet.recover("r", limits={"iterations": 9})).output == "Done."
    assert ledger.lines == ["lookup A", "lookup B"]


async def test_a_run_passes_to_another_worker_when_its_own_shuts_down(client, queue, store, ledger):
    async def reply(request):
        if request.iteration == 2 and "thinking" not in ledger.lines:
            ledger.write("thinking")
            await asyncio.sleep(600)
        return [call("lookup"), "Done."][request.iteration - 1]

    fleet = Fleet(shop(store, ledger, reply), client, **queue)
    async with worker(client, shop(store, ledger, reply), **queue):
        queued = await fleet.start("Go.")
        await ledger.until("thinking")
    async with worker(client, shop(store, ledger, reply), **queue):
        assert (await queued.result()).output == "Done."
    assert ledger.lines == ["lookup A", "thinking"]


async def test_a_killed_workers_call_is_in_doubt_and_never_repeated(
    client, queue, store, ledger, tmp_path, temporal_server
):
    script = [call("ship"), "Done."]
    (tmp_path / "app.py").write_text(
        "from tests.stores.shop import *\n"
        f"agent = shop({store!r}, Ledger({str(ledger.path)!r}), [call('ship'), 'Done.'])"
    )
    words = [
        "worker",
        f"{tmp_path}/app.py:agent",
        "--address",
        temporal_server.url,
        "--task-queue",
        *queue.values(),
    ]
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "agentfootprint.cli", *words, cwd=ROOT
    )
    fleet = Fleet(shop(store, ledger, script), client, heartbeat_seconds=3, **queue)
    try:
        queued = await fleet.start("Ship it.")
        await ledger.until("ship A")
    finally:
        process.kill()
        await process.wait()

    async with worker(client, shop(store, ledger, script), **queue):
        (pause,) = (await queued.result()).pauses
        result = await fleet.resume(queued.run_id, {pause.id: Completed("shipped")})
    assert (pause.kind, result.output, ledger.lines) == ("in_doubt", "Done.", ["ship A"])


async def test_temporal_sees_neither_redacted_text_nor_deps_nor_results(client, queue, store):
    def peek(ctx: Context[str]) -> str:
        return f"RESULT {len(ctx.deps)}"

    builder = Agent.create(mock([tool_call("peek"), "Done."]), deps_type=str).tool(peek).store(store)
    agent = builder.redact(lambda text: text.replace("4111", "[card]")).build()
    async with worker(client, agent, deps="hunter2", **queue):
        result = await Fleet(agent, client, **queue).run("My card is 4111.")
    history = b"".join(
        [e.SerializeToString() async for e in (await workflow_of(client, queue)).fetch_history_events()]
    )

    assert result.messages[2].text == "RESULT 7" and b"My card is [card]." in history
    assert not any(secret in history for secret in (b"is 4111", b"hunter2", b"RESULT"))


def test_a_runnable_without_a_shared_store_is_refused():
    with pytest.raises(InvalidUsage, match="store"):
        Fleet(Agent.create(mock("")).build())


async def test_an_input_is_measured_in_the_bytes_that_would_be_sent(client, queue, store, ledger):
    with pytest.raises(FootprintError, match="Pass files by URL"):
        await Fleet(shop(store, ledger, ["Done."]), client, **queue).start("漢" * 1_000_000)


async def test_dicts_in_inputs_state_and_answers_keep_their_order(client, queue, store):
    async def rank(scope):
        scope["order"] = [list(each) for each in (scope["bids"], scope["asks"], await scope.ask("?", dict))]

    chart, unsorted = Flowchart.create().stage(rank).store(store).build("order"), {"z": 1, "a": 2}
    fleet = Fleet(chart, client, **queue)
    async with worker(client, chart, **queue):
        paused = await fleet.run({"bids": unsorted}, state={"asks": unsorted})
        assert (await fleet.resume(paused.run_id, {paused.pauses[0].id: unsorted})).output == [["z", "a"]] * 3


async def test_a_run_that_is_deleted_between_attempts_does_not_start_again(client, queue, store, ledger):
    def reply(request):
        if request.iteration > 1:
            raise OSError("down")
        return call("lookup")

    agent = shop(store, ledger, mock(reply))
    async with worker(client, agent, **queue):
        queued = await Fleet(agent, client, attempts=5, **queue).start("Refund me.", identity=WHO)
        await eventually(lambda: agent.runs(status="failed", identity=WHO))
        await care.delete_user(agent, WHO)
        with pytest.raises(NotFound):
            await queued.result()
    assert ledger.lines == ["lookup A"] and await agent.store.find() == []
