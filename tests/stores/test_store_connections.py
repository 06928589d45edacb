import asyncio
import gc
import signal
import sqlite3
import threading
import time
import traceback
from contextlib import closing

import psutil
import pytest

from footprint.errors import InvalidUsage, StoreError
from footprint.store import Log, open_store
from tests.stores.children import child, eventually, freeze, with_settings
from tests.stores.raw import raw
from tests.support.servers import PostgresServer, RedisServer, free_port

LOG = Log("run", "r")


async def test_many_workers_can_start_on_an_empty_database_at_once(opened, location):
    stores = [opened(location) for _ in range(12)]
    await asyncio.gather(*(each.append(Log("run", str(n)), 0, [n]) for n, each in enumerate(stores)))
    assert len(await stores[0].find()) == 12


async def test_concurrent_appends_share_a_commit(opened, tmp_path):
    store = opened(str(tmp_path / "runs.db"))
    await store.read(LOG)
    with closing(sqlite3.connect(store.location)) as reader:  # it keeps the log from being reused
        reader.execute("BEGIN").execute("SELECT * FROM agentfootprint_logs").fetchall()
        await asyncio.gather(*(store.append(Log("run", str(n)), 0, [n]) for n in range(200)))
    # In the write-ahead log, the second field of a frame's header is set only on a commit.
    log = (tmp_path / "runs.db-wal").read_bytes()
    commits = sum(log[at + 4 : at + 8] != bytes(4) for at in range(32, len(log), 24 + 4096))
    assert 1 <= commits < 100


async def test_an_append_that_the_database_rejects_fails_no_other(opened, postgres_server):
    store = opened(postgres_server.new_database())
    logs = [Log("run", str(n), runnable="nul\0" if n == 5 else "fine") for n in range(10)]
    outcomes = await asyncio.gather(*(store.append(log, 0, ["a"]) for log in logs), return_exceptions=True)
    assert isinstance(outcomes.pop(5), StoreError)
    assert outcomes == [None] * 9
    assert len(await store.find()) == 9


async def test_a_lease_is_renewed_while_its_loop_is_blocked_and_lapses_when_its_process_freezes(
    store, location
):
    holder = """
        store = open_store(location)
        say(await store.acquire(Log("run", "r"), "child"))
        sys.stdin.readline()
        say(await store.acquire(Log("run", "r"), "child"))
    """
    async with child(holder, with_settings(location, lease_seconds=1)) as worker:
        assert await worker.said()
        await asyncio.sleep(1.3)
        assert not await store.acquire(LOG, "parent")
        await freeze(worker.process, store)
        await eventually(lambda: store.acquire(LOG, "parent"))
        worker.process.send_signal(signal.SIGCONT)
        worker.go()
        assert await worker.said() is False


async def test_a_cancelled_acquire_leaves_no_lease_behind(store):
    task = asyncio.create_task(store.acquire(LOG, "gone"))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await store.acquire(LOG, "next")


async def test_closing_gives_up_leases_and_the_store_still_works(store, opened, location):
    assert await store.acquire(LOG, "first")
    await store.close()
    assert await opened(location).acquire(LOG, "second")
    assert not await store.acquire(LOG, "first")


async def test_parent_and_child_both_go_on_after_a_fork(store, location):
    forks = """
        store, log = open_store(location), Log("run", "r")
        await store.append(log, 0, ["before"])
        await store.acquire(log, "parent")
        (in_child, to_child), (in_parent, to_parent) = os.pipe(), os.pipe()
        if not os.fork():
            from footprint.blocking import block_on
            block_on(store.append(log, 1, ["child"]))
            say(block_on(store.acquire(log, "child")))
            os.write(to_parent, b".")
            os.read(in_child, 1)
            block_on(store.append(log, 3, ["child, after its parent closed"]))
            os._exit(0)
        os.read(in_parent, 1)
        await store.append(log, 2, ["parent"])
        await store.close()
        os.write(to_child, b".")
        say(os.wait()[1])
    """
    async with child(forks, location) as worker:
        assert [await worker.said(), await worker.said()] == [False, 0]
    assert await store.read(LOG) == ["before", "child", "parent", "child, after its parent closed"]


async def test_a_process_that_exits_leaves_one_file(tmp_path):
    body = "global store; store = open_store(location); await store.append(Log('run', 'r'), 0, ['a'])"
    async with child(body, tmp_path / "runs.db") as worker:
        assert await worker.process.wait() == 0
    assert [path.name for path in tmp_path.iterdir()] == ["runs.db"]


async def test_a_forgotten_store_ends_its_thread(location):
    before = set(threading.enumerate())
    store = open_store(location)
    assert set(threading.enumerate()) <= before
    await store.read(LOG)
    (thread,) = [each for each in set(threading.enumerate()) - before if each.name == "agentfootprint-store"]
    del store
    gc.collect()
    await asyncio.to_thread(thread.join, 30)
    assert not thread.is_alive()


@pytest.mark.parametrize("server_class", [RedisServer, PostgresServer])
async def test_a_short_outage_is_ridden_out_and_a_long_one_is_an_error(server_class, opened):
    with server_class() as server:
        patient, hasty = opened(server.url, timeout_seconds=60), opened(server.url, timeout_seconds=0.5)
        await patient.append(LOG, 0, ["before"])
        assert await hasty.acquire(LOG, "first")
        server.kill()
        waiting = asyncio.create_task(patient.append(LOG, 1, ["during"]))
        calls = [hasty.release(LOG, "first"), *(hasty.read(LOG) for _ in range(20))]
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            assert isinstance(outcome, StoreError)
            assert server.address in str(outcome)
        await asyncio.to_thread(server.start)
        await waiting
        assert await hasty.read(LOG) == ["before", "during"]
        assert await hasty.acquire(LOG, "second")

        frozen = psutil.Process(server.process.pid)
        processes = [frozen, *frozen.children()]
        for process in processes:
            process.suspend()
        with pytest.raises(StoreError):
            await hasty.append(LOG, 2, ["frozen"])
        for process in processes:
            process.resume()
        await patient.append(LOG, 2, ["frozen"])
        assert await patient.read(LOG) == ["before", "during", "frozen"]
        await asyncio.gather(patient.close(), hasty.close())


async def test_a_locked_file_is_waited_for_and_then_an_error(opened, tmp_path):
    store = opened(f"sqlite:///{tmp_path}/runs.db", timeout_seconds=0.5)
    await store.append(LOG, 0, ["a"])
    with closing(sqlite3.connect(store.location)) as other:
        other.execute("BEGIN IMMEDIATE")
        began = time.monotonic()
        with pytest.raises(StoreError, match="locked"):
            await store.append(LOG, 1, ["b"])
        assert time.monotonic() - began > 0.4
    await store.append(LOG, 1, ["b"])


async def test_a_full_redis_refuses_appends_whole_and_can_still_be_read_and_pruned(opened, caplog):
    with RedisServer("--appendonly", "no") as server:
        store = opened(server.url)
        await store.append(LOG, 0, ["a"])
        assert "appendonly off" in caplog.text
        raw(store).client.config_set("maxmemory", 1)
        with pytest.raises(StoreError, match="maxmemory"):
            await store.append(LOG, 1, ["b"])
        assert await opened(server.url).read(LOG) == ["a"]
        await store.delete(LOG)
        assert raw(store).contents() == []


@pytest.mark.parametrize("scheme", ["redis", "rediss", "postgresql", "postgres"])
@pytest.mark.parametrize(
    "address",
    ["me:hunter2@{}", "me:hun%74er2@{}", "me:hunter2%zz@{}", "me:hunter2@{}x", "{}?password=hunter2"],
)
async def test_a_password_is_in_no_error_or_repr(scheme, address, opened):
    store = opened(f"{scheme}://" + address.format(f"127.0.0.1:{free_port()}"))
    with pytest.raises(StoreError, match=r"127\.0\.0\.1") as caught:
        await store.read(LOG)
    shown = "".join(traceback.format_exception(caught.value)) + repr(store)
    assert "er2" not in shown


async def test_a_wrong_password_is_an_error_and_the_right_one_works(opened):
    with RedisServer() as server:
        raw(opened(server.url)).client.config_set("requirepass", "p@ss/word")
        with pytest.raises(StoreError, match="Authentication"):
            await opened(f"redis://:wrong@{server.address}").read(LOG)
        assert await opened(f"redis://:p%40ss%2Fword@{server.address}").read(LOG) == []


def test_paths_and_urls_name_the_same_file_and_touch_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "runs.db"
    for spelling in (
        "runs.db",
        path,
        "runs.db?timeout_seconds=2",
        "sqlite://runs.db",
        "SQLite:///runs.db",
        f"sqlite:///{path}?lease_seconds=2",
    ):
        assert open_store(spelling).location == str(path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("location", "cure"),
    [
        (":memory:", "InMemoryStore"),
        ("sqlite://", "needs a file"),
        ("sqlite:///a.db?lease=3", "takes only"),
        ("redis://127.0.0.1?lease_seconds=soon", "lease_seconds must be a number"),
        ("postgres://127.0.0.1?timeout_seconds=0", "timeout_seconds must be a number"),
    ],
)
def test_a_location_that_cannot_work_is_refused_with_its_cure(location, cure):
    with pytest.raises(InvalidUsage, match=cure):
        open_store(location)


async def test_a_missing_folder_is_named(opened, tmp_path):
    with pytest.raises(StoreError, match=f"create the folder {tmp_path / 'data'}"):
        await opened(str(tmp_path / "data" / "runs.db")).read(LOG)
